"""The deletion test: a faithful heat map marks the pixels whose removal lowers the score most."""

import pandas as pd
import torch

from amsa_lib import AMSA, EmotionDataset
from amsa_lib.course.exercises.lesson_03 import delete_top_cells
from amsa_lib.course.lesson_03 import create_center_map
from amsa_lib.explain.gradcam import compute_raw_cams
from amsa_lib.explain.layers import select_best_method
from amsa_lib.inference.features import compute_features

CONTROLS = ["another image's map", "center", "random"]


@torch.no_grad()
def run_deletion_test(model: AMSA, annotations: pd.DataFrame, image_count: int = 100) -> pd.DataFrame:
    """Gray out the top fifth of the context crop by each kind of map, and return the logit's decreases.

    The logit is the one that the scene raises most for a test image's first person, in standard deviations.
    "another image's map" is the previous image's Grad-CAM for the same category.

    Returns:
        A row for each image. The columns are the methods, CONTROLS, and the paired differences, such as
        "Grad-CAM minus center".
    """
    model = model.cpu()
    encoder = model.encoders["context"]
    dataset = EmotionDataset(annotations, "test", model.config)
    is_first_person = ~dataset.annotations["path"].duplicated()
    indices = is_first_person.to_numpy().nonzero()[0][:image_count].tolist()
    features = compute_features(model, dataset, indices)
    has_face = dataset.has_face[indices]

    logits, _ = model.forward_head(features, has_face)
    logit_stds = logits.std(dim=0)
    person_features = {branch: features[branch] for branch in ("face", "body")}
    logits_without_context, _ = model.forward_subset(person_features, has_face)
    categories = ((logits - logits_without_context) / logit_stds).argmax(dim=1)

    methods = sorted({"Grad-CAM", select_best_method(encoder)})
    samples = []
    for row, index in enumerate(indices):
        sample_features = {branch: values[[row]] for branch, values in features.items()}
        inputs = {"context": dataset.crops["context"][[index]], "has_face": has_face[[row]]}
        cams = {name: compute_raw_cams(model, inputs, "context", sample_features, name) for name in methods}
        samples.append((sample_features, inputs, cams))

    generator = torch.Generator().manual_seed(0)
    rows = []
    for row, category in enumerate(categories):
        sample_features, inputs, cams = samples[row]
        _, _, other_cams = samples[row - 1]
        maps = {name: cams[name][category] for name in methods}
        maps["another image's map"] = other_cams["Grad-CAM"][category]
        maps["center"] = create_center_map(14)
        maps["random"] = torch.rand(14, 14, generator=generator)
        decreases = {}
        for name, heat_map in maps.items():
            sample_features["context"] = encoder(delete_top_cells(inputs["context"], heat_map))
            [new_logits], _ = model.forward_head(sample_features, inputs["has_face"])
            decreases[name] = ((logits[row] - new_logits) / logit_stds)[category].item()
        rows.append(decreases)

    table = pd.DataFrame(rows)
    for method in methods:
        for control in CONTROLS:
            table[f"{method} minus {control}"] = table[method] - table[control]
    return table
