"""The claims of lesson 02. This runs in its kernel, after the last cell."""

# "The face is about ten times taller than the window"
assert 8 < (result.boxes[0, 3] - result.boxes[0, 1]) / 12 < 12

# "Even the first level is much smaller than the crop, and it has lost its lower part."
assert levels[0].scale < 0.5 and levels[0].image.height < 0.8 * levels[0].scale * crop.height

# "The face lights up on the levels where it fits the window."
assert scores.max() > 0.99 and box_iou(window[None], result.boxes).item() > 0.5

# "a box that is taller than it is wide"
assert box[3] - box[1] > 1.1 * (box[2] - box[0])

# "one face activates many cells"
assert duplicate_count >= 5

# "A high threshold leaves duplicates."
kept_boxes = proposals[apply_nms(proposals, proposal_scores, 0.9)]
assert (box_iou(kept_boxes, result.boxes) > 0.5).sum() > 3

# "Even the lowest threshold leaves several boxes. NMS removes [...] never an isolated false positive."
kept_boxes = proposals[apply_nms(proposals, proposal_scores, 0.1)]
assert len(kept_boxes) >= 3 and box_iou(kept_boxes, result.boxes).min() == 0

# "Each stage leaves fewer boxes, and the last leaves one. O-Net also marks five landmarks"
assert len(stages["P-Net"][0].boxes) > len(stages["R-Net"][0].boxes) > len(result.boxes) == 1
assert result.landmarks.shape == (1, 5, 2) and np.allclose(result.boxes, expected.boxes)

# "Each of the duplicates is on her face"
assert len(duplicates.boxes) > 1 and box_iou(duplicates.boxes, result.boxes).min() > 0.7

# "The detector's score cannot help, since both are perfectly good faces."
assert len(detections.boxes) == 2 and detections.scores.min() > 0.99

# "The lower face has the larger area, but the upper one has the higher assignment score, and
# amsa.find_faces returns that one."
upper_index = detections.boxes[:, 1].argmin()
assert box_area(detections.boxes).argmin() == upper_index
assert assignment_scores.argmax() == upper_index
[selected_face] = amsa.find_faces([two_face_crop])
[face_overlaps] = box_iou(np.array([selected_face.box]), detections.boxes)
assert face_overlaps[upper_index] > 0.7

# "She is found in gray too. But the networks expect an upright, sharp face with visible eyes, and the pyramid
# ignores faces under about 20 pixels."
assert [name for name, boxes in zip(variants, variant_boxes, strict=True) if len(boxes)] == [
    "unchanged",
    "gray",
]
assert (result.boxes[0, 3] - result.boxes[0, 1]) / 10 < mtcnn.MIN_FACE_SIZE == 20

# "with the misses first. The three sample photos have no miss"
assert captions == sorted(captions, reverse=True)
if people["dataset"].iloc[0] == "the three sample photos":
    assert has_face.all() and len(has_face) == 3
else:
    assert captions.count("no face") >= 6 and 0.15 < np.mean(~has_face) < 0.6

# "The recorded rate is well above the paper's 25%"
assert missing_rate > 0.33

# "we take the smallest network, B0, on crops of 96 pixels."
assert amsa.Config().face_backbone.startswith("efficientnet_b0") and amsa.Config().face_size == 96
