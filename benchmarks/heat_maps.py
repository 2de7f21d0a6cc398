"""The deletion test: a faithful heat map marks the pixels whose removal lowers the score most."""

import pandas as pd
import torch

from amsa_lib import AMSA, EmotionDataset
from amsa_lib.course.exercises.lesson_03 import delete_top_cells
from amsa_lib.course.lesson_03 import create_center_map
from amsa_lib.explain.gradcam import compute_raw_cams
from amsa_lib.explain.layers import select_best_method
from amsa_lib.inference.features import compute_features


@torch.no_grad()
def run_deletion_test(model: AMSA, annotations: pd.DataFrame, image_count: int = 100) -> pd.DataFrame:
    """Gray out the top fifth of the context crop by each kind of map, and return the logit's decreases.

    The logit is the one that the scene raises most for a test image's first person, in standard deviations.
    """
    dataset, model = EmotionDataset(annotations, "test", model.config), model.cpu()
    indices = (~dataset.annotations["path"].duplicated()).to_numpy().nonzero()[0][:image_count].tolist()
    features, has_face = compute_features(model, dataset, indices), dataset.has_face[indices]
    encoder, generator, rows = model.encoders["context"], torch.Generator().manual_seed(0), []
    logits, _ = model.forward_head(features, has_face)
    without_context, _ = model.forward_subset({x: features[x] for x in ("face", "body")}, has_face)
    for row, category in enumerate(((logits - without_context) / logits.std(dim=0)).argmax(dim=1)):
        sample_features = {name: x[[row]] for name, x in features.items()}
        inputs = {"context": dataset.crops["context"][[indices[row]]], "has_face": has_face[[row]]}
        maps = {
            m: compute_raw_cams(model, inputs, "context", sample_features, m)[category]
            for m in sorted({"Grad-CAM", select_best_method(encoder)})
        }
        maps["center"] = torch.tensor(create_center_map(14, 14), dtype=torch.float32)
        maps["random"] = torch.rand(14, 14, generator=generator)
        logit_decreases = {}
        for name, heat_map in maps.items():
            sample_features["context"] = encoder(delete_top_cells(inputs["context"], heat_map))
            logit = model.forward_head(sample_features, inputs["has_face"])[0][0, category]
            logit_decreases[name] = ((logits[row, category] - logit) / logits[:, category].std()).item()
        rows.append(logit_decreases)
    return pd.DataFrame(rows)
