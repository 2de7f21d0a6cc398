"""One row, one face and one caption for each person."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import amsa_lib as amsa
from amsa_lib.constants import BOX, FACE_BOX
from amsa_lib.detection.faces import locate_faces, optimize_face_assignment
from amsa_lib.detection.mtcnn import Detections
from amsa_lib.detection.persons import select_persons
from amsa_lib.ops.boxes import box_intersection, box_iom
from amsa_lib.visualization import annotation
from amsa_lib.visualization.drawing import transliterate_text

LEFT_FACE, RIGHT_FACE = (130, 110, 170, 160, 0.999), (330, 110, 370, 160, 0.999)


def create_candidates(*rows):
    array = np.reshape(rows, (-1, 5)).astype(float)
    return Detections(array[:, :4], array[:, 4])


@pytest.mark.parametrize(
    ("bodies", "faces", "expected_centers"),
    [
        ([(100, 100, 200, 400, 0.95), (75, 100, 200, 400, 0.9)], [LEFT_FACE], [150]),
        ([(100, 100, 200, 400, 0.95), (75, 100, 200, 400, 0.9)], [], [150]),
        ([(100, 100, 200, 400, 0.99), (20, 20, 52, 43, 0.86)], [LEFT_FACE], [150]),
        ([(100, 100, 200, 400, 0.99), (300, 100, 400, 400, 0.4)], [LEFT_FACE], [150]),
        ([(100, 100, 200, 400, 0.99), (300, 100, 400, 400, 0.4)], [LEFT_FACE, RIGHT_FACE], [150, 350]),
        ([(90, 100, 390, 400, 0.99)], [LEFT_FACE, RIGHT_FACE], [240, 350]),
        ([(100, 100, 200, 400, 0.99)], [LEFT_FACE, (330, 110, 345, 130, 0.999)], [150]),
        ([], [(120, 20, 420, 400, 0.999)], [320]),
        ([], [LEFT_FACE], []),
        ([(0, 0, 640, 400, 0.4)], [], [320]),
    ],
    ids=[
        "duplicate",
        "faceless duplicate",
        "tiny",
        "unconfirmed",
        "confirmed",
        "merged",
        "poster",
        "close-up",
        "small face",
        "faceless close-up",
    ],
)
def test_faces_resolve_body_detections(bodies, faces, expected_centers):
    boxes = select_persons(create_candidates(*bodies), create_candidates(*faces), (640, 480)).boxes
    assert boxes[:, [0, 2]].mean(axis=1).tolist() == expected_centers


def test_a_face_is_assigned_to_one_person(astronaut):
    image, box = astronaut
    boxes = np.array([(0, 0, 512, 300), box, np.add(box, 2)], float)
    owner_first = np.array([(120, 50, 330, 400), (0, 0, 512, 512)], float)
    one_person = boxes[1:].clip(max=512)
    cases = [boxes[:1], np.empty((0, 4)), owner_first, one_person]
    faces = [locate_faces(image, case) for case in cases]
    assert [np.isfinite(x[:, 0]).tolist() for x in faces] == [[True], [], [True, False], [True, True]]


@pytest.mark.parametrize("person_count", [1, 5, 8, 40])
@pytest.mark.parametrize("size", [(640, 480), (300, 600)])
def test_captions_cover_no_face_and_no_caption(person_count, size, monkeypatch):
    corners = np.random.default_rng(person_count).uniform(0, np.subtract(size, 40), (person_count, 2))
    faces, captions, place_caption = np.hstack([corners, corners + 40]), [], annotation.place_caption
    table = pd.DataFrame(np.hstack([faces + [-10, 0, 10, 90], faces]), columns=BOX + FACE_BOX)
    table = table.assign(person=table.index + 1, labels=[["Doubt/Confusion", "Fear", "Pain"]] * person_count)
    image = Image.new("RGB", size, "black")
    monkeypatch.setattr(
        annotation, "place_caption", lambda *a: captions.append(place_caption(*a)) or captions[-1]
    )

    annotated = annotation.annotate_image(image, table)
    boxes = np.array([box for box in captions if box is not None])
    assert len(boxes) == person_count and (boxes >= 0).all() and (boxes[:, 2:] <= size).all()
    assert not box_intersection(boxes, faces).any() and np.count_nonzero(
        box_intersection(boxes, boxes)
    ) == len(boxes)
    assert annotated.height > size[1] or person_count <= annotation.MAX_CAPTIONED_PEOPLE


@pytest.fixture
def predict_outside(outside_directory, clip):
    """A function that predicts one of the test photos that lie beside the copy of EMOTIC."""
    return lambda name: amsa.predict(clip, outside_directory / f"{name}.jpg")


@pytest.mark.parametrize(
    ("name", "expected"), [("fearful", {"Fear", "Surprise"}), ("disgusted", {"Aversion", "Disapproval"})]
)
def test_unhappy_faces_get_their_labels(predict_outside, name, expected):
    [labels] = predict_outside(name)["labels"]
    assert expected & set(labels) and "Happiness" not in labels and len(labels) <= 5


@pytest.mark.parametrize(
    ("name", "person_count", "label", "label_counts"),
    [
        ("group_of_five", 5, "Happiness", [5]),
        ("older_couple", 2, "Happiness", [2]),
        ("badminton_shout", 1, "Excitement", [1]),
        ("wedding_cake", 2, "Happiness", [1, 2]),
        pytest.param("solvay_1927", 29, "Happiness", range(8), marks=pytest.mark.release),
    ],
)
def test_each_person_has_one_row_and_an_own_face(predict_outside, name, person_count, label, label_counts):
    table = predict_outside(name)
    faces = table[FACE_BOX].dropna().to_numpy()
    assert table["person"].tolist() == list(range(1, person_count + 1)) and len(faces) >= person_count - 1
    assert (box_iom(faces, faces) > 0.5).sum() == len(faces) and table["detection_score"].between(
        0.2, 1
    ).all()
    assert sum(label in labels for labels in table["labels"]) in label_counts


def test_each_of_a_couple_is_scored_from_their_own_face(predict_outside):
    """The woman's body box is the one that starts lower, and her face is the lower one, on the left."""
    woman, man = (row for _, row in predict_outside("older_couple").sort_values("y1")[::-1].iterrows())
    assert woman["face_x1"] < man["face_x1"] - 50 and woman["face_y1"] > man["face_y1"] + 50


def test_faces_are_exchanged_for_a_higher_total():
    left, right, none = np.array([[0.0, 0, 9, 9], [20, 0, 29, 9], [np.nan] * 4])
    pairs = [(0.9, 0, right), (0.87, 0, left), (0.85, 1, right), (0.8, 2, left), (0.6, 1, left)]
    np.testing.assert_array_equal(
        optimize_face_assignment(np.array([right, left, none]), pairs), [left, right, none]
    )


@pytest.mark.parametrize(("name", "expected"), [("开心", "KaiXin"), ("खुश", "khus")])
def test_names_that_the_font_lacks_are_transliterated(name, expected):
    table = pd.DataFrame([[20, 20, 200, 300, *[np.nan] * 4]], columns=BOX + FACE_BOX).assign(person=1)
    images = [
        annotation.annotate_image(Image.new("RGB", (640, 480)), table.assign(labels=[[x]]))
        for x in (name, expected)
    ]
    assert images[0] == images[1] and transliterate_text("гнев é") == "гнев é"
