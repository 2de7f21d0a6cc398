"""The attention explorer's data and requests. tests/integration/test_explorer_browser.py drives its page."""

import base64
import json
import re

import numpy as np
import pytest
from conftest import requires_posix
from PIL import Image

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.course import attention_explorer
from amsa_lib.explain.summary import dequantize
from amsa_lib.visualization.drawing import encode_image

FACELESS_BOX = (0, 300, 200, 500)


@pytest.fixture
def explorer(starter, astronaut):
    return amsa.AttentionExplorer(starter, astronaut[0], [FACELESS_BOX, astronaut[1]])


def send_request(explorer, request_type, **payload):
    replies, explorer.send = [], lambda reply: replies.append(json.loads(json.dumps(reply, allow_nan=False)))
    explorer._handle_request(explorer, {"id": "a", "type": request_type, "payload": payload}, [])
    return replies[0]


def test_scores_and_labels_equal_predict_for_every_subset(explorer, starter, astronaut):
    assert explorer.data["scene"]["initialPerson"] == 1 and explorer.data["scene"]["personCount"] == 2
    people = explorer.data["panels"][0]["people"]
    assert len(people[0]["scores"]) == 8 and list(people[0]["maps"]) == ["body", "context"]
    for key in filter(None, people[0]["scores"]):
        table = amsa.predict(starter, astronaut[0], [FACELESS_BOX, astronaut[1]], branches=key.split("+"))
        np.testing.assert_allclose(
            [person["scores"][key] for person in people], table[amsa.CATEGORIES], atol=6e-4
        )
        assert [person["labels"][key] for person in people] == table["labels"].tolist()


def test_maps_equal_grad_cam_and_keep_their_sign(explorer, starter, astronaut):
    maps = dequantize(explorer.data["panels"][0]["people"][1]["maps"]["context"])
    expected, index = amsa.grad_cam(starter, *astronaut), amsa.CATEGORIES.index("Happiness")
    resized = Image.fromarray(maps[index].clip(min=0).astype("float32")).resize(
        (512, 512), Image.Resampling.BILINEAR
    )
    assert maps.min() < 0 and np.corrcoef(np.ravel(resized), expected[index].ravel())[0, 1] > 0.99


def test_painting_equals_predicting_the_painted_image(explorer, starter, astronaut):
    mask, painted = Image.new("RGBA", (512, 512)), astronaut[0].copy()
    for image in (mask, painted):
        image.paste("gray", (370, 0, 512, 512))
    [result] = send_request(
        explorer, "paint", person=1, mask=base64.b64encode(encode_image(mask, "png")).decode()
    )["result"]
    expected = amsa.predict(starter, painted, astronaut[1])[amsa.CATEGORIES].iloc[0]
    np.testing.assert_allclose(result["scores"]["face+body+context"], expected, atol=6e-4)


def test_gallery_fetches_only_on_request_and_prefers_local_images(
    starter, astronaut, tiny_annotations, server_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(attention_explorer, "COCO_URL", server_url)
    first, second = attention_explorer.GALLERY["filename"][:2]
    (tmp_path / first.split("_")[1]).mkdir()
    Image.new("RGB", (90, 60), "skyblue").save(tmp_path / first.split("_")[1] / first)
    explorer = amsa.AttentionExplorer(starter, *astronaut, tiny_annotations[:1].assign(filename=second))
    assert "404" in send_request(explorer, "gallery", index=2)["error"]
    for index, size in enumerate([(90, 60), (432, 336)]):
        assert "error" not in send_request(explorer, "gallery", index=index)
        assert explorer._image.size == size and "cocodataset.org" in explorer.data["scene"]["name"]


def test_gallery_images_are_in_the_test_split(emotic):
    splits = (
        emotic[emotic["filename"].isin(attention_explorer.GALLERY["filename"])]
        .groupby("filename")["split"]
        .max()
    )
    assert splits.tolist() == ["test"] * 20


@requires_posix
def test_command_writes_a_page_in_which_names_stay_text(astronaut, tmp_path):
    name = "<!--<script>.png"
    astronaut[0].save(tmp_path / name)
    main(
        [
            "predict",
            "starter",
            str(tmp_path / name),
            "--box",
            "18",
            "14",
            "364",
            "510",
            "--explore",
            "--out",
            str(tmp_path),
        ]
    )
    page = (tmp_path / f"{name}.annotated.html").read_text("utf-8")
    data = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    assert data["scene"]["name"] == name and name not in page and not re.search("https?://", page)
