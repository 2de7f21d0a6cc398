"""COCO JSON, as CVAT, Roboflow and Label Studio export it, converted to a table with a row for each box."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from amsa_lib.constants import BOX
from amsa_lib.datasets.readers.csv_table import AnnotationTable, get_column_key
from amsa_lib.datasets.table import RESERVED_NAMES, get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import logger

PERSON_CLASSES = {"person", "people", "human", "body", "face"}
TOOL_ATTRIBUTES = {"occluded", "rotation", "track_id", "keyframe"}
SIZE_COLUMNS = ["coco_width", "coco_height"]


def read_coco(file: Path, categories: Sequence[str] | None) -> AnnotationTable:
    """A box's class and its attributes are columns. With `categories`, boxes of other classes are omitted."""
    try:
        if isinstance(content := json.loads(file.read_bytes()), list):
            raise TypeError("it may be Label Studio's own JSON: export as COCO, with a box for each label")
        images = {str(image["id"]): image for image in content["images"]}
        names = {str(category["id"]): category["name"].strip() for category in content["categories"]}
        classes = [names[str(box["category_id"])] for box in content["annotations"]]
        boxes = [convert_box(box, images[str(box["image_id"])]) for box in content["annotations"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise AmsaError(f"Cannot read {file} as COCO JSON: {reason}.") from error

    keys = set(map(get_name_key, categories or []))
    rows = []
    counts = Counter[str]()
    for name, row in zip(classes, boxes, strict=True):
        is_label = name.lower() not in PERSON_CLASSES
        if not all(map(str.strip, [name, *row])) or (is_label and get_column_key(name) in RESERVED_NAMES):
            raise AmsaError(f"{file} has a label with a reserved or empty name, in class {name!r}.")
        is_person = not (keys and is_label) or bool(keys & set(map(get_name_key, [name, *row])))
        counts[name if is_person else f"{name}, left out"] += 1
        rows += [row | {name: "1"} if is_label else row] * is_person
    listing = "; ".join(f"{name}: {count}" for name, count in counts.items())
    logger.info(f"Boxes of {file.name} ({listing}). Each is a person, unless categories= omits its class.")
    return AnnotationTable.from_records(file, rows)


def convert_box(annotation: dict[str, Any], image: dict[str, Any]) -> dict[str, str]:
    attributes = annotation.get("attributes") or {}
    if float(attributes.get("rotation") or annotation.get("rotation") or 0) % 360:
        raise ValueError(f"a box in {image['file_name']} is rotated. Draw it upright")
    x, y, width, height = map(float, annotation["bbox"])
    row = {"filename": image["file_name"], **dict(zip(BOX, [x, y, x + width, y + height], strict=True))}
    row |= {column: image.get(column.removeprefix("coco_")) or None for column in SIZE_COLUMNS}
    row |= {name: value for name, value in attributes.items() if name.lower() not in TOOL_ATTRIBUTES}
    return {name: "" if value is None else str(value).strip() for name, value in row.items()}
