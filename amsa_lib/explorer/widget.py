"""The attention explorer as a notebook widget: the requests that need a kernel."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import anywidget
import numpy as np
import pandas as pd
import traitlets
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.checkpoint.load import load
from amsa_lib.datasets.annotations import read_annotations
from amsa_lib.datasets.gallery import GALLERY_CREDIT, PHOTO_PATHS, fetch_gallery_file
from amsa_lib.datasets.regions import Regions, crop_regions, select_person
from amsa_lib.errors import AmsaError
from amsa_lib.explain.adapter import METHODS, BranchAdapter
from amsa_lib.explain.inputs import PersonInputs
from amsa_lib.explorer.data import Json, encode_maps, summarize_image, summarize_models
from amsa_lib.explorer.page import build_page, build_script, render_static_preview
from amsa_lib.explorer.prompt_model import build_prompt_model, supports_text
from amsa_lib.inference.sources import get_image_name
from amsa_lib.models.amsa import AMSA
from amsa_lib.utils.device import move_to_device
from amsa_lib.utils.files import write_atomically
from amsa_lib.utils.image import ImageSource, limit_size, read_image
from amsa_lib.visualization.display import display_widget

MAX_IMAGE_SIDE = 2048  # a larger image is downscaled, unless boxes are given
MAX_TEXT_LENGTH = 300
LIBRARY_MAP_SIDE = 56


class Scene(NamedTuple):
    image: Image.Image
    data: Json
    regions: Regions


class AttentionExplorer(anywidget.AnyWidget):
    """Explore a model's scores and heat maps for each person in an image.

    Args:
        model: A model, or a name for `load`. To compare models, a list of them, or a dict by title.
        image: A path, a URL, a file's bytes, a PIL image or an array.
        boxes: The body boxes. By default a detector finds the people.
        annotations: A table whose images the explorer offers. The default is that of AMSA_DATA, if it is set.
    """

    _esm = build_script()
    data = traitlets.Dict().tag(sync=True)  # a notebook may save this, so a loaded photo never enters it
    options = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        model: AMSA | str | Sequence[AMSA | str] | Mapping[str, AMSA | str],
        image: ImageSource,
        boxes: ArrayLike | None = None,
        annotations: pd.DataFrame | None = None,
    ) -> None:
        self._models = load_models(model)
        if annotations is None and os.environ.get("AMSA_DATA"):
            annotations = read_annotations(os.environ["AMSA_DATA"])
        self._rows = None if annotations is None else annotations[annotations["has_image"]]
        self._uploads: dict[str, io.BytesIO] = {}
        self._scenes: dict[int, Scene] = {}  # by id: the cell's image, and the last one that was loaded
        options = {
            "gallery": [Path(path).stem for path in PHOTO_PATHS],
            "hasDataset": self._rows is not None and len(self._rows) > 0,
            "supportsText": any(map(supports_text, self._models.values())),
            "methods": list(METHODS),
        }
        data = self._add_scene(read_image(image), get_image_name(image), boxes)
        super().__init__(data=data, options=options, layout={"width": "100%"})
        self.on_msg(self._handle_request)

    def save_html(self, path: str | Path) -> None:
        """Write the current image and results to `path`, as one page that needs no kernel and no network."""
        scene = self._scenes[max(self._scenes)]
        write_atomically(Path(path).expanduser(), build_page(scene.data).encode())

    def _ipython_display_(self, **options: object) -> None:
        image, data, regions = self._scenes[0]
        preview = render_static_preview(data, image, regions)
        display_widget(self, preview, "The attention explorer", build_page(data))

    def _add_scene(self, image: Image.Image, name: str, boxes: ArrayLike | None = None) -> Json:
        """Analyze `image`, and return its data. It replaces the image that was loaded before it."""
        if boxes is None:
            image = limit_size(image, MAX_IMAGE_SIDE)
        data, regions = summarize_image(self._models, image, name, boxes)
        scene_id = max(self._scenes, default=-1) + 1
        data["scene"]["id"] = scene_id
        scene = Scene(image, data, regions)
        self._scenes = {0: self._scenes.get(0, scene), scene_id: scene}
        return data

    def _handle_request(self, widget: object, request: Json, buffers: object) -> None:
        """Reply with the result of `_on_TYPE_request(**payload)`, or with its error."""
        try:
            handler = getattr(self, f"_on_{request['type']}_request")
            reply = {"result": handler(**request["payload"])}
        except Exception as error:
            reply = {"error": str(error) if isinstance(error, AmsaError) else repr(error)}
        self.send({"id": request["id"], **reply})

    def _on_ping_request(self) -> None:
        """The page learns from a failure to send this that the kernel is gone."""

    def _on_chunk_request(self, upload: str, content: str) -> None:
        self._uploads.setdefault(upload, io.BytesIO()).write(base64.b64decode(content))

    def _on_upload_request(self, upload: str, name: str) -> Json:
        content = self._uploads.pop(upload, io.BytesIO()).getvalue()
        return self._add_scene(read_image(content), name)

    def _on_open_request(self, text: str) -> Json:
        source = text.strip().strip("\"'")  # Windows copies a path with quotes
        return self._add_scene(read_image(source), get_image_name(source))

    def _on_gallery_request(self, index: int) -> Json:
        path = fetch_gallery_file(PHOTO_PATHS[index])
        return self._add_scene(read_image(path), f"{path.stem}. {GALLERY_CREDIT}")

    def _on_sample_request(self) -> Json:
        assert self._rows is not None
        row = self._rows.sample(random_state=np.random.default_rng()).iloc[0]
        name = f"{row['filename']}, in the {row['split']} split of {row['dataset']}"
        return self._add_scene(read_image(row["path"], row["upright"]), name)

    def _on_score_request(self, **inputs: Any) -> list[Json]:
        return summarize_models(*self._prepare_inputs(**inputs))

    def _on_maps_request(self, category: str, method: str, depth: int, **inputs: Any) -> list[Json]:
        models, image, regions = self._prepare_inputs(**inputs)
        category = inputs["text"][:MAX_TEXT_LENGTH] if inputs["text"] else category
        return [
            compute_library_maps(model, image, regions, category, method, depth) for model in models.values()
        ]

    def _prepare_inputs(
        self, scene: int, person: int, mask: str | None, text: str | None
    ) -> tuple[dict[str, AMSA], Image.Image, Regions]:
        """Return the models, the image and one person's regions.

        Args:
            scene: The image's id.
            person: The person's index.
            mask: What the user painted over the image, as a base64 PNG.
            text: A description, whose zero-shot model replaces the models.
        """
        if scene not in self._scenes:
            raise AmsaError("Another view of this explorer has loaded a newer photo. Load this one again.")
        image, _, regions = self._scenes[scene]
        models = self._models
        if mask:
            strokes = Image.open(io.BytesIO(base64.b64decode(mask)))
            overlay = strokes.convert("RGBA").resize(image.size)
            image = Image.alpha_composite(image.convert("RGBA"), overlay).convert("RGB")
        if text:
            clip_model = next(filter(supports_text, models.values()))
            models = {"CLIP, zero-shot": build_prompt_model(clip_model, text[:MAX_TEXT_LENGTH])}
        return models, image, {branch: boxes[[person]] for branch, boxes in regions.items()}


def load_models(models: Any) -> dict[str, AMSA]:
    """Convert the explorer's first argument to loaded models, by title."""
    if not isinstance(models, Mapping | list | tuple):
        models = {models if isinstance(models, str) else "": models}
    elif not isinstance(models, Mapping):
        titles = [
            item if isinstance(item, str) else f"model {number}" for number, item in enumerate(models, 1)
        ]
        models = dict(zip(titles, models, strict=True))
    return {title: load(item) if isinstance(item, str | Path) else item for title, item in models.items()}


def compute_library_maps(
    model: AMSA, image: Image.Image, regions: Regions, category: str, method: str, depth: int
) -> Json:
    """Return the grad-cam library's map for each branch of one person, `depth` stages before the last."""
    if category not in model.categories:
        return {}
    crops = move_to_device(crop_regions(image, regions, model.config.sizes), model.device)
    features = {branch: encoder(crops[branch]).detach() for branch, encoder in model.encoders.items()}
    # The page draws a map over its own crop, so each is projected onto a small square, and not the image.
    square = Image.new("RGB", (LIBRARY_MAP_SIDE, LIBRARY_MAP_SIDE))
    subject = PersonInputs(square, dict.fromkeys(features, np.array([0, 0, *square.size])), crops)
    maps = {}
    for branch in features.keys() & select_person(regions, 0):
        adapter = BranchAdapter(model, subject, branch, features)
        layers = list(adapter.layers)
        layer = layers[max(len(layers) - 1 - depth, 0)]
        maps[branch] = encode_maps(adapter.heat_map(category, method, layer)[None])
    return maps
