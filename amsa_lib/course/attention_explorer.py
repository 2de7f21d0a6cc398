"""The attention explorer as a notebook widget: the requests that need a kernel."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import anywidget
import numpy as np
import pandas as pd
import traitlets
from numpy.typing import ArrayLike
from PIL import Image

from amsa_lib.course.widgets import display_widget
from amsa_lib.datasets.annotations import read_annotations
from amsa_lib.datasets.preprocessing import Regions, crop_regions
from amsa_lib.datasets.statistics import DATA_DIRECTORY
from amsa_lib.errors import AmsaError
from amsa_lib.explain import summary
from amsa_lib.explain.adapter import METHODS, BranchAdapter
from amsa_lib.explain.gradcam import PersonInputs
from amsa_lib.explain.summary import Json
from amsa_lib.inference.sources import get_image_name
from amsa_lib.models.amsa import AMSA
from amsa_lib.training.checkpoint import load
from amsa_lib.utils.files import write_atomically
from amsa_lib.utils.image import ImageSource, limit_size, read_image
from amsa_lib.visualization.explorer_page import SCRIPT, build_page, draw_still, summarize_image

COCO_URL = "http://images.cocodataset.org"
GALLERY = pd.read_csv(DATA_DIRECTORY / "gallery.csv")
MAX_IMAGE_SIDE = 2048  # a larger image is downscaled, unless boxes are given
MAX_TEXT_LENGTH = 300
LIBRARY_MAP_SIDE = 56


class AttentionExplorer(anywidget.AnyWidget):
    """Explore a model's scores and heat maps for each person in an image.

    Args:
        model: A model, or a name for `load`. To compare models, a list of them, or a dict by title.
        image: A path, a URL, a file's bytes, a PIL image or an array.
        boxes: The body boxes. By default a detector finds the people.
        annotations: A table whose images the explorer offers. The default is that of AMSA_DATA, if it is set.
    """

    _esm = SCRIPT
    data = traitlets.Dict().tag(sync=True)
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
            titles = [
                x if isinstance(x, str) else f"model {i}" * (len(items) > 1) for i, x in enumerate(items, 1)
            ]
            model = dict(zip(titles, items, strict=True))
        self._models = {title: load(x) if isinstance(x, str | Path) else x for title, x in model.items()}
        if annotations is None and os.environ.get("AMSA_DATA"):
            annotations = read_annotations(os.environ["AMSA_DATA"])
        self._rows = None if annotations is None else annotations[annotations["has_image"]]
        self._uploads: dict[str, io.BytesIO] = {}
        data = self._summarize(read_image(image), get_image_name(image), boxes)
        options = {
            "gallery": GALLERY["caption"].tolist(),
            "hasDataset": self._rows is not None and len(self._rows) > 0,
            "supportsText": any(map(summary.supports_text, self._models.values())),
            "panels": [{"methods": list(METHODS)} for _ in self._models],
        }
        super().__init__(data=data, options=options, layout={"width": "100%"})
        self.on_msg(self._handle_request)

    def save_html(self, path: str | Path) -> None:
        """Write the current image and results to `path`, as one page that needs no kernel and no network."""
        write_atomically(Path(path).expanduser(), build_page(self.data).encode())

    def _ipython_display_(self, **options: object) -> None:
        still = draw_still(self.data, self._image, self._regions)
        display_widget(self, still, "The attention explorer", build_page(self.data))

    def _summarize(self, image: Image.Image, name: str, boxes: ArrayLike | None = None) -> Json:
        image = limit_size(image, MAX_IMAGE_SIDE) if boxes is None else image
        data, regions = summarize_image(self._models, image, name, boxes)
        self._image, self._regions, self._panel_models = image, regions, list(self._models.values())
        return data

    def _handle_request(self, widget: object, request: Json, buffers: object) -> None:
        """Reply with the result of `_on_TYPE_request(**payload)`, or with its error."""
        try:
            reply = {"result": getattr(self, f"_on_{request['type']}_request")(**request["payload"])}
        except Exception as error:
            reply = {
                "error": str(error) if isinstance(error, AmsaError) else f"{type(error).__name__}: {error}"
            }
        self.send({"id": request["id"], **reply})

    def _on_chunk_request(self, upload: str, content: str) -> None:
        self._uploads.setdefault(upload, io.BytesIO()).write(base64.b64decode(content))

    def _on_upload_request(self, upload: str, name: str) -> None:
        content = self._uploads.pop(upload, io.BytesIO()).getvalue()
        self.data = self._summarize(read_image(content), name)

    def _on_open_request(self, text: str) -> None:
        source = text.strip().strip("\"'")  # Windows copies a path with quotes
        self.data = self._summarize(read_image(source), get_image_name(source))

    def _on_gallery_request(self, index: int) -> None:
        filename, caption = GALLERY.iloc[index]
        paths = [] if self._rows is None else self._rows["path"][self._rows["filename"] == filename].tolist()
        image = read_image(paths[0] if paths else f"{COCO_URL}/{filename.split('_')[1]}/{filename}")
        self.data = self._summarize(image, f"{caption}. From the COCO dataset (cocodataset.org): {filename}")

    def _on_sample_request(self) -> None:
        assert self._rows is not None
        row = self._rows.sample(random_state=np.random.default_rng()).iloc[0]
        name = f"{row['filename']}, in the {row['split']} split of {row['dataset']}"
        self.data = self._summarize(read_image(row["path"], row["upright"]), name)

    def _on_describe_request(self, text: str) -> None:
        clip_model = next(filter(summary.supports_text, self._models.values()))
        model = summary.build_prompt_model(clip_model, text.strip()[:MAX_TEXT_LENGTH])
        panel = summary.summarize_model("CLIP, zero-shot", model, self._image, self._regions)
        self._panel_models = [*self._models.values(), model]
        self.data = self.data | {"panels": [*self.data["panels"][: len(self._models)], panel]}

    def _on_paint_request(self, person: int, mask: str) -> list[Json]:
        image, regions = self._paint_image(mask), self._get_regions(person)
        return [summary.summarize_people(model, image, regions)[0] for model in self._panel_models]

    def _on_maps_request(
        self, panel: int, person: int, category: int, mask: str | None, method: str, depth: int
    ) -> Json:
        """Return the grad-cam library's map for each branch, `depth` stages before the last."""
        model, regions = self._panel_models[panel], self._get_regions(person)
        if method not in METHODS:
            raise AmsaError(f"{method} exists only at the last layer. Choose another method.")
        inputs = crop_regions(self._paint_image(mask), regions, model.config.sizes)
        inputs = {name: tensor.to(model.device) for name, tensor in inputs.items()}
        features = {name: encoder(inputs[name]).detach() for name, encoder in model.encoders.items()}
        canvas, maps = Image.new("RGB", (LIBRARY_MAP_SIDE,) * 2), {}
        for branch in self.data["panels"][panel]["people"][person]["maps"]:
            subject = PersonInputs(canvas, {branch: np.array([0, 0, *canvas.size])}, inputs)
            adapter = BranchAdapter(model, subject, branch, features)
            layer = list(adapter.layers)[max(len(adapter.layers) - 1 - depth, 0)]
            maps[branch] = summary.quantize(adapter.heat_map(model.categories[category], method, layer)[None])
        return maps

    def _get_regions(self, person: int) -> Regions:
        return {branch: boxes[[person]] for branch, boxes in self._regions.items()}

    def _paint_image(self, mask: str | None) -> Image.Image:
        """Return the image under `mask`, a base64 PNG that is transparent where nothing is painted."""
        if not mask:
            return self._image
        overlay = Image.open(io.BytesIO(base64.b64decode(mask))).convert("RGBA").resize(self._image.size)
        return Image.alpha_composite(self._image.convert("RGBA"), overlay).convert("RGB")
