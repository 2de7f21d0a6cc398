"""A sheet of sample crops, which shows how a dataset was read."""

import textwrap

import pandas as pd
from PIL import Image, ImageOps

from amsa_lib.constants import BOX
from amsa_lib.datasets.table import get_categories
from amsa_lib.errors import AmsaError
from amsa_lib.ops.boxes import validate_boxes
from amsa_lib.utils.image import read_image
from amsa_lib.visualization import drawing


def draw_sample_crops(annotations: pd.DataFrame, count: int = 18) -> Image.Image:
    """Draw the body crops of `count` random people below their labels. A wrong box format shows at once.

    Args:
        annotations: A table from `read_annotations`.
        count: The largest number of people.
    """
    rows = annotations[annotations["has_image"]]
    categories = get_categories(annotations)
    crops = []
    captions = []
    for _, row in rows.sample(min(count, len(rows)), random_state=0).iterrows():
        labels = ", ".join(name for name in categories if row[name]) or "no label"
        try:
            image = read_image(row["path"], row["upright"])
            crop = image.crop(validate_boxes(row[BOX], image.size)[0].tolist())
        except AmsaError:
            crop = Image.new("RGB", (1, 1), "lightgray")
            labels = "invalid box or image"
        crops.append(ImageOps.pad(crop, (160, 160), color="white"))
        captions.append(textwrap.fill(f"{row['split']}: {labels}", 20, max_lines=2, placeholder=" …"))
    if not crops:
        raise AmsaError("No row of the table has an image.")
    sheet = drawing.make_grid(crops, captions, column_count=6)
    return drawing.add_title(sheet, "Sample crops: is each one person, with their labels?")
