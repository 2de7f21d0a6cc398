"""The models that the package ships."""

import re
from pathlib import Path

import pandas as pd
import pytest

import amsa_lib as amsa
from amsa_lib.checkpoint.load import SHIPPED_DIRECTORY
from amsa_lib.course.lesson import load_results, load_sample_images

MODEL_CARDS = (Path(__file__).parents[1] / "docs" / "models.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "max_bytes"), [("starter", 3e6), ("clip", 1e6)])
def test_size_limit_and_model_card_match(name, max_bytes):
    assert (SHIPPED_DIRECTORY / name / "model.safetensors").stat().st_size <= max_bytes
    assert (SHIPPED_DIRECTORY / name / "model.json").stat().st_size <= 2e5  # mostly the images' hashes
    card = re.split(r"(?m)^## ", MODEL_CARDS.split(f"## `{name}`")[1])[0]
    for metric, digits in [("mAP", 1), ("macro F1", 1), ("Jaccard", 3), ("VAD MAE", 3)]:
        score, low, high, baseline = (
            f"{x:.{digits}f}" for x in load_results(f"{name}_summary").loc[metric][:4]
        )
        assert f"| {metric} | {score} | {low} to {high} | {baseline} " in card


@pytest.mark.parametrize("name", ["starter", pytest.param("clip", marks=pytest.mark.release)])
def test_recorded_scores_are_reproduced(emotic, name, request):
    report = amsa.evaluate(request.getfixturevalue(name), emotic)
    if len(report.annotations) != load_results("faces")["people"]["test"]:
        pytest.skip("the scores were recorded on another copy of EMOTIC")
    for column in ("score", "baseline"):
        assert report.summary[column].tolist() == pytest.approx(
            load_results(f"{name}_summary")[column], rel=0.01
        )


@pytest.mark.parametrize("name", ["starter", "clip"])
def test_smiling_sample_has_the_highest_happiness(name, request):
    model = request.getfixturevalue(name)
    table = pd.concat({key: amsa.predict(model, *sample) for key, sample in load_sample_images().items()})
    assert table["Happiness"].idxmax() == ("astronaut", 0)
