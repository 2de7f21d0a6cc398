"""The attention explorer without a kernel: as one HTML page, and as a static image."""

import json
from pathlib import Path

from PIL import Image

from amsa_lib.datasets.regions import Regions
from amsa_lib.explorer.data import Json, decode_maps
from amsa_lib.utils.image import resize_to_fit
from amsa_lib.visualization.drawing import add_title, make_grid, overlay_heat_map

DIRECTORY = Path(__file__).parent
PREVIEW_SIDE = 220


def build_script() -> str:
    """Return the style sheet and the script's files as one JavaScript module, which imports nothing."""
    style_sheet = (DIRECTORY / "explorer.css").read_text(encoding="utf-8")
    parts = [path.read_text(encoding="utf-8") for path in sorted(DIRECTORY.glob("script/*.js"))]
    return "\n".join([f"const STYLE_SHEET = {json.dumps(style_sheet)};", *parts])


def build_page(*examples: Json) -> str:
    """Return a self-contained HTML document. Escaping "<" keeps the data's text from ending its script."""
    data = json.dumps(examples, separators=(",", ":")).replace("<", "\\u003c")
    template = (DIRECTORY / "page.html").read_text(encoding="utf-8")
    return template.format(data=data, script=build_script())


def render_static_preview(data: Json, image: Image.Image, regions: Regions) -> Image.Image:
    """Draw the first model's maps of the most prominent person's first label."""
    thumbnail, _ = resize_to_fit(image, PREVIEW_SIDE, PREVIEW_SIDE)
    panel = data["panels"][0]
    if not panel["people"]:
        return add_title(thumbnail, "Found nobody in this image")
    person_index = data["scene"]["initialPerson"]
    person = panel["people"][person_index]
    labels = person["labels"]["+".join(panel["branches"])] or panel["categories"]
    category_index = panel["categories"].index(labels[0])
    tiles = [thumbnail]
    for branch, maps in person["maps"].items():
        heat_map = decode_maps(maps)[category_index].clip(min=0)
        crop = image.crop(regions[branch][person_index].tolist())
        tile, _ = resize_to_fit(crop, PREVIEW_SIDE, PREVIEW_SIDE)
        tiles.append(overlay_heat_map(tile, heat_map / (heat_map.max() or 1)))
    title = (
        f"Evidence for {labels[0]}. To use the explorer, run the cell or trust the notebook (jupyter trust)."
    )
    return add_title(make_grid(tiles, ["image", *person["maps"]]), title)
