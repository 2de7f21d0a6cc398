"""COCO JSON, as CVAT, Roboflow and Label Studio export it, converted to a table with a row for each box."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from amsa_lib.datasets.readers.annotation_table import AnnotationTable, get_column_key
from amsa_lib.datasets.table import RESERVED_NAMES, get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import logger

PERSON_CLASSES = {"person", "people", "human", "body", "face"}
TOOL_ATTRIBUTES = {"occluded", "rotation", "track_id", "keyframe"}
SIZE_COLUMNS = ["coco_width", "coco_height"]

type Record = dict[str, str]  # one row's cells, by column name


def read_coco(file: Path, categories: Sequence[str]) -> AnnotationTable:
    """A box's class and its attributes are columns. With `categories`, boxes of other classes are omitted."""
    requested_keys = set(map(get_name_key, categories))
    records = []
    class_counts: Counter[str] = Counter()
    for class_name, record in parse_boxes(file):
        is_label = class_name.lower() not in PERSON_CLASSES
        if is_label:
            record[class_name] = "1"
        is_reserved = is_label and get_column_key(class_name) in RESERVED_NAMES
        if is_reserved or not all(map(str.strip, record)):
            raise AmsaError(
                f"{file} has a label with a reserved or empty name, in class {class_name!r}. Rename it."
            )
        if categories and is_label and requested_keys.isdisjoint(map(get_name_key, record)):
            class_counts[f"{class_name}, left out"] += 1
        else:
            class_counts[class_name] += 1
            records.append(record)
    listing = "; ".join(f"{name}: {count}" for name, count in class_counts.items())
    logger.info(f"Boxes of {file.name} ({listing}). Each is a person, unless categories= omits its class.")
    return build_table(file, records)


def parse_boxes(file: Path) -> Iterator[tuple[str, Record]]:
    """Yield each box's class name and its cells."""
    try:
        content = json.loads(file.read_bytes())
        if isinstance(content, list):
            raise TypeError("it may be Label Studio's own JSON: export as COCO, with a box for each label")
        images = {str(image["id"]): image for image in content["images"]}
        class_names = {str(category["id"]): category["name"].strip() for category in content["categories"]}
        for annotation in content["annotations"]:
            image = images[str(annotation["image_id"])]
            yield class_names[str(annotation["category_id"])], convert_box(annotation, image)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise AmsaError(f"Cannot read {file} as COCO JSON: {reason}.") from error


def convert_box(annotation: dict[str, Any], image: dict[str, Any]) -> Record:
    attributes = annotation.get("attributes") or {}
    rotation = attributes.get("rotation") or annotation.get("rotation") or 0
    if float(rotation) % 360:
        raise ValueError(f"a box in {image['file_name']} is rotated. Draw it upright")
    x, y, width, height = map(float, annotation["bbox"])
    values = {"filename": image["file_name"], "x1": x, "y1": y, "x2": x + width, "y2": y + height}
    values["coco_width"] = image.get("width") or None
    values["coco_height"] = image.get("height") or None
    values |= {name: value for name, value in attributes.items() if name.lower() not in TOOL_ATTRIBUTES}
    return {name: "" if value is None else str(value).strip() for name, value in values.items()}


def build_table(file: Path, records: list[Record]) -> AnnotationTable:
    """Join the entries whose names have one key, such as a class Happy and an attribute happy."""
    header = {get_column_key(name): name for record in records for name in record}
    rows = [list(header.values())]
    for record in records:
        cells = {get_column_key(name): cell for name, cell in record.items()}
        rows.append([cells.get(key, "") for key in header])
    return AnnotationTable(file, dict(enumerate(rows, 1)))
