import numpy as np
import pytest
from facenet_pytorch import MTCNN
from PIL import Image

import amsa_lib as amsa
from amsa_lib.course.lesson import load_sample_images
from amsa_lib.datasets.splits import select_split
from amsa_lib.detection.faces import compute_assignment_scores
from amsa_lib.detection.mtcnn import run_cascade
from amsa_lib.ops.boxes import box_iou
from amsa_lib.utils.image import read_image


@pytest.fixture
def reference_mtcnn():
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning):
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # its weight files predate the safe loader
        return MTCNN()


@pytest.mark.parametrize("name", ["astronaut", "Grace Hopper"])
def test_box_and_landmarks_match_facenet_pytorch(name, reference_mtcnn):
    image, box = load_sample_images()[name]
    crop = image.crop(box)
    boxes, _, landmarks = reference_mtcnn.detect(crop, landmarks=True)
    [face] = amsa.find_faces([crop])
    assert box_iou(np.array([face.box]), boxes.astype(float)).max() > 0.8
    assert np.abs(face.landmarks - landmarks[0].astype(float)).max() < 0.06 * (face.box[3] - face.box[1])


def test_recall_of_confident_facenet_pytorch_faces(emotic, reference_mtcnn):
    rows = select_split(emotic, "test")[:250]
    crops = [read_image(p.path, False).crop((p.x1, p.y1, p.x2, p.y2)) for p in rows.itertuples()]
    is_matched = [
        len(candidates.boxes) > 0 and box_iou(candidates.boxes, boxes.astype(float)).max() > 0.5
        for candidates, (boxes, scores) in zip(
            run_cascade(crops)["O-Net"], map(reference_mtcnn.detect, crops), strict=True
        )
        if boxes is not None and max(scores) >= 0.95
    ]
    assert len(is_matched) > 100 and np.mean(is_matched) >= 0.95


def test_batching_does_not_change_detections(astronaut):
    image, box = astronaut
    crops = [image.crop(box), Image.new("RGB", (90, 200)), load_sample_images()["Grace Hopper"][0]]
    batched_faces = amsa.find_faces(crops)
    assert [face is not None for face in batched_faces] == [True, False, True]
    for i in (0, 2):
        assert batched_faces[i].box == pytest.approx(amsa.find_faces([crops[i]])[0].box, abs=0.01)


def test_degenerate_crops_have_no_face(astronaut):
    assert (
        amsa.find_faces([astronaut[0].resize(size) for size in [(800, 15), (1, 1), (15, 800)]]) == [None] * 3
    )
    assert amsa.find_faces([]) == []


def test_face_at_top_edge_is_clamped(astronaut):
    [face] = amsa.find_faces([astronaut[0].crop((100, 80, 350, 400))])
    assert face.box[1] == 0 and face.box[3] > 60


def test_large_crop_box_is_in_original_pixels(astronaut):
    small, large = amsa.find_faces([astronaut[0], astronaut[0].resize((2048, 2048))])
    assert box_iou(np.array([small.box]) * 4, np.array([large.box])) > 0.8


def test_ownership_prefers_top_center_over_size_and_score():
    owner_and_bystander = np.array([[40, 2, 60, 28], [60, 90, 100, 140]])
    assert compute_assignment_scores(owner_and_bystander, np.array([0.9, 1.0]), (100, 200)).argmax() == 0
