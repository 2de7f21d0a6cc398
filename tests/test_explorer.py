"""The attention explorer's data and requests. tests/integration/test_explorer_browser.py drives its page."""

import base64
import hashlib
import json
import re

import numpy as np
import pandas as pd
import pytest
from conftest import requires_posix
from PIL import Image

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.constants import BRANCHES
from amsa_lib.course import lesson
from amsa_lib.datasets import gallery
from amsa_lib.explain.gradcam import compute_raw_cams
from amsa_lib.explorer import widget
from amsa_lib.explorer.data import decode_maps
from amsa_lib.utils.cache import get_cache_directory
from amsa_lib.visualization.rendering import encode_image

FACELESS_BOX = (0, 300, 200, 500)


@pytest.fixture
def explorer(starter, astronaut):
    return amsa.AttentionExplorer(starter, astronaut[0], [FACELESS_BOX, astronaut[1]])


@pytest.fixture
def gallery_mirror(starter, tiny_annotations, server_url, tmp_path, monkeypatch):
    """The path of the only photo that the gallery's server has. The cache starts empty."""
    path = tmp_path / gallery.PHOTO_PATHS[0]
    path.parent.mkdir(parents=True)
    Image.new("RGB", (90, 60), "skyblue").save(path)
    index = gallery.GALLERY_INDEX.assign(sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setattr(gallery, "GALLERY_INDEX", index)
    monkeypatch.setattr(gallery, "GALLERY_URL", server_url)
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path / "cache"))
    return path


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


@pytest.mark.parametrize("name", ["starter", "clip"])
def test_each_map_sums_to_its_branchs_share(name, request, astronaut):
    [person] = amsa.AttentionExplorer(request.getfixturevalue(name), *astronaut).data["panels"][0]["people"]
    evidence = {key: np.array(values) for key, values in person["evidence"].items()}
    shares = {
        b: evidence["face+body+context"] - evidence["+".join(x for x in BRANCHES if x != b)] for b in BRANCHES
    }
    for branch, share in shares.items():
        np.testing.assert_allclose(decode_maps(person["maps"][branch]).sum(axis=(1, 2)), share, atol=0.03)
    assert not evidence[""].any() and not person["labels"][""]
    assert name != "clip" or np.allclose(sum(shares.values()), evidence["face+body+context"], atol=0.01)
    labels = [
        evidence["face+body+context"][amsa.CATEGORIES.index(x)] for x in person["labels"]["face+body+context"]
    ]
    assert labels == sorted(labels, reverse=True) and labels[0] == evidence["face+body+context"].max()


def test_convolutional_maps_are_grad_cam_plus_a_constant(explorer, starter, astronaut):
    maps = decode_maps(explorer.data["panels"][0]["people"][1]["maps"]["context"])
    expected = compute_raw_cams(starter, amsa.look_at(starter, *astronaut).inputs, "context").numpy()
    assert min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(maps, expected, strict=True)) > 0.99


def test_loaded_photo_never_enters_the_widget_state_or_an_output(explorer, tmp_path, monkeypatch):
    Image.new("RGB", (90, 60), "skyblue").save(tmp_path / "private.png")
    state, outputs = json.dumps(explorer.get_state()), []
    image = send_request(explorer, "open", text=str(tmp_path / "private.png"))["result"]["scene"]["image"]
    monkeypatch.setattr(widget, "display_widget", lambda *arguments: outputs.append(arguments[-1]))
    explorer._ipython_display_()
    explorer.save_html(tmp_path / "page.html")
    assert json.dumps(explorer.get_state()) == state and image not in outputs[0]
    assert image in (tmp_path / "page.html").read_text("utf-8")


def test_painting_equals_predicting_the_painted_image(explorer, starter, astronaut):
    mask, painted = Image.new("RGBA", (512, 512)), astronaut[0].copy()
    for image in (mask, painted):
        image.paste("gray", (370, 0, 512, 512))
    content = base64.b64encode(encode_image(mask, "png")).decode()
    [panel] = send_request(explorer, "score", scene=0, person=1, mask=content, text=None)["result"]
    [result] = panel["people"]
    assert panel["blocks"][-1]["spatial"] != explorer.data["panels"][0]["blocks"][-1]["spatial"]
    expected = amsa.predict(starter, painted, astronaut[1])[amsa.CATEGORIES].iloc[0]
    np.testing.assert_allclose(result["scores"]["face+body+context"], expected, atol=6e-4)


def test_explorer_opens_a_gallery_photo_with_its_credit(explorer, gallery_mirror):
    assert not get_cache_directory().joinpath("gallery").exists()
    scene = send_request(explorer, "gallery", index=0)["result"]["scene"]
    assert explorer._scenes[scene["id"]].image.size == (90, 60) and "OASIS" in scene["name"]
    assert "404" in send_request(explorer, "gallery", index=1)["error"]


def test_gallery_file_is_checked_by_its_hash_and_downloaded_once(gallery_mirror):
    content = gallery_mirror.read_bytes()
    gallery_mirror.write_bytes(content + b"changed")
    with pytest.raises(amsa.AmsaError, match="not the expected one"):
        gallery.fetch_gallery_file(gallery.PHOTO_PATHS[0])
    gallery_mirror.write_bytes(content)
    gallery.fetch_gallery_file(gallery.PHOTO_PATHS[0])
    gallery_mirror.unlink()
    assert gallery.fetch_gallery_file(gallery.PHOTO_PATHS[0]).read_bytes() == content


@pytest.mark.parametrize("use_gallery", [False, True])
def test_lesson_has_photos_without_the_gallery(use_gallery, gallery_mirror, tiny_annotations, capsys):
    photos = lesson.load_photos(tiny_annotations, use_gallery)
    assert photos["filename"].tolist() == list(lesson.SAMPLE_PHOTOS)
    assert ("Cannot download" in capsys.readouterr().out) == use_gallery
    assert use_gallery or not get_cache_directory().joinpath("gallery").exists()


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
            "--branches=face",
            "--out",
            str(tmp_path),
        ]
    )
    page = (tmp_path / f"{name}.annotated.html").read_text("utf-8")
    [data] = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    assert data["scene"]["name"] == name and name not in page and not re.search("https?://", page)
    assert data["scene"]["branches"] == ["face"]
    labels = data["panels"][0]["people"][0]["labels"]["face"]
    assert ", ".join(labels) == pd.read_csv(tmp_path / "predictions.csv")["labels"][0]
