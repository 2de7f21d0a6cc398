"""The attention explorer without a kernel: its data as one HTML page, and as a still image."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.constants import BRANCHES
from amsa_lib.datasets.features import has_standard_forward
from amsa_lib.datasets.preprocessing import Regions, find_regions
from amsa_lib.detection.persons import detect_persons
from amsa_lib.errors import AmsaError
from amsa_lib.explorer.data import Json, summarize_model
from amsa_lib.models.amsa import AMSA
from amsa_lib.ops.boxes import box_area, validate_boxes
from amsa_lib.utils.image import limit_size
from amsa_lib.visualization.rendering import encode_data_url

SCRIPT = (files(__package__) / "explorer.js").read_text(encoding="utf-8")
MAX_DISPLAY_SIDE = 900
MAX_PERSON_COUNT = 30
PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Attention explorer</title></head>
<body><div id="explorer"></div>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}
mountPage(document.getElementById("explorer"), JSON.parse(document.getElementById("data").textContent));
</script></body></html>"""


def summarize_image(
    models: Mapping[str, AMSA],
    image: Image.Image,
    name: str,
    boxes: ArrayLike | None = None,
    branches: Sequence[str] = BRANCHES,
) -> tuple[Json, Regions]:
    """Return the explorer's data for an RGB `image`, and its people's regions. `branches` start on."""
    for model in models.values():
        if not has_standard_forward(model):
            raise AmsaError("The explorer requires AMSA's own forward method, not a custom or hooked one.")
    all_boxes = detect_persons(image).boxes if boxes is None else validate_boxes(boxes, image.size)
    largest = np.sort(np.argsort(-box_area(all_boxes))[:MAX_PERSON_COUNT])
    regions = {branch: x[largest] for branch, x in find_regions(image, all_boxes).items()}
    prominence = box_area(regions["body"]) * np.where(np.isnan(regions["face"][:, 0]), 1, 2)
    relative = {branch: (x / (image.size * 2)).round(4) for branch, x in regions.items()}
    scene = {
        "name": name,
        "branches": list(branches),
        "image": encode_data_url(limit_size(image, MAX_DISPLAY_SIDE)),
        "personCount": len(all_boxes),
        "initialPerson": int(prominence.argmax()) if len(largest) else 0,
        "people": [
            {"number": index + 1}
            | {b: relative[b][row].tolist() for b in BRANCHES if np.isfinite(relative[b][row, 0])}
            for row, index in enumerate(largest.tolist())
        ],
    }
    panels = [summarize_model(title, model, image, regions) for title, model in models.items()]
    return {"scene": scene, "panels": panels}, regions


def build_page(*examples: Json) -> str:
    """Return a self-contained HTML document. Escaping "<" keeps the data's text from ending its script."""
    data = json.dumps(examples, separators=(",", ":"))
    return PAGE.format(data=data.replace("<", "\\u003c"), script=SCRIPT)
