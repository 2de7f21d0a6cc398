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

from amsa_lib.constants import DATA_DIRECTORY
from amsa_lib.datasets.annotations import read_annotations
from amsa_lib.datasets.preprocessing import Regions, crop_regions
from amsa_lib.errors import AmsaError
from amsa_lib.explain.adapter import METHODS, BranchAdapter
from amsa_lib.explain.gradcam import PersonInputs
from amsa_lib.explorer import data as summary
from amsa_lib.explorer.data import Json, decode_maps
from amsa_lib.explorer.page import SCRIPT, build_page, summarize_image
from amsa_lib.inference.sources import get_image_name
from amsa_lib.models.amsa import AMSA
from amsa_lib.training.checkpoint import load
from amsa_lib.utils.files import write_atomically
from amsa_lib.utils.image import ImageSource, limit_size, read_image
from amsa_lib.visualization.display import display_widget
from amsa_lib.visualization.drawing import add_title, make_grid, overlay_heat_map, resize_to_fit

COCO_URL = "http://images.cocodataset.org"
GALLERY = pd.read_csv(DATA_DIRECTORY / "gallery.csv")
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

    _esm = SCRIPT
    data = traitlets.Dict().tag(sync=True)  # a notebook may save this, so a loaded photo never enters it
    options = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        model: AMSA | str | Sequence[AMSA | str] | Mapping[str, AMSA | str],
        image: ImageSource,
        boxes: ArrayLike | None = None,
        annotations: pd.DataFrame | None = None,
    ) -> None:
        if not isinstance(model, Mapping):
            items = [model] if isinstance(model, str) or not isinstance(model, Sequence) else list(model)
            numbered = [f"model {number}" * (len(items) > 1) for number in range(1, len(items) + 1)]
            titles = [x if isinstance(x, str) else title for x, title in zip(items, numbered, strict=True)]
            model = dict(zip(titles, items, strict=True))
        self._models = {title: load(x) if isinstance(x, str | Path) else x for title, x in model.items()}
        if annotations is None and os.environ.get("AMSA_DATA"):
            annotations = read_annotations(os.environ["AMSA_DATA"])
        self._rows = None if annotations is None else annotations[annotations["has_image"]]
        self._uploads: dict[str, io.BytesIO] = {}
        self._scenes: dict[int, Scene] = {}  # by id: the cell's image, and the last one that was loaded
        options = {
            "gallery": GALLERY["caption"].tolist(),
            "hasDataset": self._rows is not None and len(self._rows) > 0,
            "supportsText": any(map(summary.supports_text, self._models.values())),
            "methods": list(METHODS),
        }
        data = self._add_scene(read_image(image), get_image_name(image), boxes)
        super().__init__(data=data, options=options, layout={"width": "100%"})
        self.on_msg(self._handle_request)

    def save_html(self, path: str | Path) -> None:
        """Write the current image and results to `path`, as one page that needs no kernel and no network."""
        write_atomically(Path(path).expanduser(), build_page(self._scenes[max(self._scenes)].data).encode())

    def _ipython_display_(self, **options: object) -> None:
        image, data, regions = self._scenes[0]
        display_widget(
            self, render_static_preview(data, image, regions), "The attention explorer", build_page(data)
        )

    def _add_scene(self, image: Image.Image, name: str, boxes: ArrayLike | None = None) -> Json:
        image = limit_size(image, MAX_IMAGE_SIDE) if boxes is None else image
        scene = Scene(image, *summarize_image(self._models, image, name, boxes))
        scene.data["scene"]["id"] = scene_id = max(self._scenes, default=-1) + 1
        self._scenes = {0: self._scenes.get(0, scene), scene_id: scene}
        return scene.data

    def _handle_request(self, widget: object, request: Json, buffers: object) -> None:
        """Reply with the result of `_on_TYPE_request(**payload)`, or with its error."""
        try:
            reply = {"result": getattr(self, f"_on_{request['type']}_request")(**request["payload"])}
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
        filename, caption = GALLERY.iloc[index]
        paths = [] if self._rows is None else self._rows["path"][self._rows["filename"] == filename].tolist()
        image = read_image(paths[0] if paths else f"{COCO_URL}/{filename.split('_')[1]}/{filename}")
        return self._add_scene(image, f"{caption}. From the COCO dataset (cocodataset.org): {filename}")

    def _on_sample_request(self) -> Json:
        assert self._rows is not None
        row = self._rows.sample(random_state=np.random.default_rng()).iloc[0]
        name = f"{row['filename']}, in the {row['split']} split of {row['dataset']}"
        return self._add_scene(read_image(row["path"], row["upright"]), name)

    def _on_score_request(self, **inputs: Any) -> list[Json]:
        models, image, regions = self._prepare_inputs(**inputs)
        return [summary.summarize_model(name, model, image, regions) for name, model in models.items()]

    def _on_maps_request(self, category: str | None, method: str, depth: int, **inputs: Any) -> list[Json]:
        """Return the grad-cam library's maps by model and branch, `depth` stages before the last."""
        models, image, regions = self._prepare_inputs(**inputs)
        canvas, results = Image.new("RGB", (LIBRARY_MAP_SIDE,) * 2), []
        for model in models.values():
            crops = crop_regions(image, regions, model.config.sizes)
            crops = {name: x.to(model.device) for name, x in crops.items()}
            features, maps = {b: encoder(crops[b]).detach() for b, encoder in model.encoders.items()}, {}
            name = model.categories[0] if inputs["text"] else category
            for branch in (b for b in features if np.isfinite(regions[b]).all() and name in model.categories):
                person = PersonInputs(canvas, {branch: np.array([0, 0, *canvas.size])}, crops)
                adapter = BranchAdapter(model, person, branch, features)
                layer = list(adapter.layers)[max(len(adapter.layers) - 1 - depth, 0)]
                maps[branch] = summary.encode_maps(adapter.heat_map(str(name), method, layer)[None])
            results.append(maps)
        return results

    def _prepare_inputs(
        self, scene: int, person: int, mask: str | None, text: str | None
    ) -> tuple[dict[str, AMSA], Image.Image, Regions]:
        """Return the models or one for `text`, the image under `mask` (a base64 PNG), and the regions."""
        if scene not in self._scenes:
            raise AmsaError("Another view of this explorer has loaded a newer photo. Load this one again.")
        (image, _, regions), models = self._scenes[scene], self._models
        if mask:
            overlay = Image.open(io.BytesIO(base64.b64decode(mask))).convert("RGBA").resize(image.size)
            image = Image.alpha_composite(image.convert("RGBA"), overlay).convert("RGB")
        if text:
            clip_model = next(filter(summary.supports_text, models.values()))
            models = {"CLIP, zero-shot": summary.build_prompt_model(clip_model, text[:MAX_TEXT_LENGTH])}
        return models, image, {branch: boxes[[person]] for branch, boxes in regions.items()}


def render_static_preview(data: Json, image: Image.Image, regions: Regions) -> Image.Image:
    """Draw the first model's maps of the most prominent person's first label."""
    if not data["scene"]["people"]:
        return add_title(resize_to_fit(image, 400, 300)[0], "Found nobody in this image")
    index, panel = data["scene"]["initialPerson"], data["panels"][0]
    person = panel["people"][index]
    labels = person["labels"]["+".join(panel["branches"])] or panel["categories"]
    tiles = [resize_to_fit(image, 220, 220)[0]]
    for branch, maps in person["maps"].items():
        heat_map = decode_maps(maps)[panel["categories"].index(labels[0])].clip(min=0)
        crop, _ = resize_to_fit(image.crop(regions[branch][index].tolist()), 220, 220)
        tiles.append(overlay_heat_map(crop, heat_map / (heat_map.max() or 1)))
    title = f"The attention explorer, showing the evidence for {labels[0]}. Run the cell to use it."
    return add_title(make_grid(tiles, ["image", *person["maps"]]), title)
