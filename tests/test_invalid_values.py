"""A value that is not finite, or is outside its stated range, is refused where it enters."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import amsa_lib as amsa
from amsa_lib.__main__ import parse_setting
from amsa_lib.constants import VAD

TO_FLOAT = v2.ToDtype(torch.float32, scale=True)


@pytest.mark.parametrize(
    "transform", [v2.Compose([TO_FLOAT, v2.Normalize([0.5] * 3, [0.25] * 3)]), torch.Tensor.float]
)
def test_floats_outside_0_to_1_are_refused(tiny_annotations, make_config, transform):
    model = amsa.AMSA(make_config())
    with pytest.raises(amsa.AmsaError, match="floats from 0 to 1"):
        amsa.EmotionDataset(tiny_annotations, "train", model.config, transform)[0]
    crops = amsa.EmotionDataset(tiny_annotations, "train", model.config)[[0, 1]]["body"]
    with pytest.raises(amsa.AmsaError, match="floats from 0 to 1"):
        model.encoders["body"](transform(crops))
    torch.testing.assert_close(
        model.encoders["body"](TO_FLOAT(crops)), model.encoders["body"](crops), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("is_exported_with_floats", [False, True])
def test_exported_program_refuses_another_dtype(
    tiny_annotations, tiny_run, tmp_path, is_exported_with_floats
):
    model = amsa.load(tiny_run)
    example, other = (
        tuple(amsa.EmotionDataset(tiny_annotations, "val", model.config, transform)[[0, 1]].values())[:4]
        for transform in ([TO_FLOAT, None] if is_exported_with_floats else [None, TO_FLOAT])
    )
    torch.export.save(torch.export.export(model, example), tmp_path / "amsa.pt2")
    program = torch.export.load(tmp_path / "amsa.pt2").module()
    torch.testing.assert_close(program(*example), model(*example))
    with pytest.raises((RuntimeError, AssertionError), match="dtype"):
        program(*other)


@pytest.mark.parametrize(
    ("column", "value"), [("speed", np.nan), ("speed", np.inf), ("valence", 11), ("Anger", np.nan)]
)
def test_invalid_cell_is_refused_by_its_row(tiny_annotations, make_config, column, value):
    annotations = tiny_annotations.assign(speed=1.0).astype({column: float})
    annotations.loc[5, column] = value
    with pytest.raises(amsa.AmsaError, match=f"Row 5 .* has {column}="):
        amsa.train(annotations, make_config(extra_inputs=["speed"]))


@pytest.mark.parametrize("fusion", ["adaptive", "concat", "ridge"])
def test_extra_inputs_without_a_subclass_are_refused(tiny_annotations, make_config, fusion):
    with pytest.raises(amsa.AmsaError, match="no input for speed"):
        amsa.train(
            tiny_annotations.assign(speed=1.0), make_config("frozen", fusion=fusion, extra_inputs=["speed"])
        )


def test_nan_outputs_are_refused(tiny_annotations, tiny_run):
    model = amsa.load(tiny_run)
    model.head.output.bias.data[0] = torch.nan
    with pytest.raises(amsa.AmsaError, match="returned NaN"):
        amsa.evaluate(model, tiny_annotations)


def test_ratings_on_another_scale_are_refused(tiny_annotations):
    rows = tiny_annotations.query("split == 'test'")
    with pytest.raises(amsa.AmsaError, match="from 1 to 10"):
        amsa.evaluate_scores(tiny_annotations, rows[amsa.CATEGORIES], rows[VAD] / 10)


def test_setting_keeps_the_case_of_its_strings():
    assert parse_setting('extra_inputs=["Speed"]') == ("extra_inputs", ["Speed"])
    assert parse_setting("cbam=False") == ("cbam", False)


def test_hub_model_in_another_format_is_named():
    with pytest.raises(amsa.AmsaError, match="not in timm's format"):
        amsa.AMSA(amsa.Config.preset("frozen", backbone="hf-hub:facebook/dinov2-small"))
