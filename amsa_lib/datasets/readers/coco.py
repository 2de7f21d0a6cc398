"""COCO JSON, as CVAT and Label Studio export it. A label is a box's category, or one of its attributes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, VAD
from amsa_lib.datasets.readers.custom import LabeledRows, get_split_name
from amsa_lib.errors import AmsaError

NEUTRAL_CATEGORIES = {"person", "people", "human", "body"}
TOOL_ATTRIBUTES = {"occluded", "rotation", "track_id", "keyframe"}


def read_coco(file: Path) -> LabeledRows:
    """Annotations of one image with the same box are one person with several labels."""
    people: dict[tuple[object, ...], dict[str, Any]] = {}
    try:
        content = json.loads(file.read_bytes())
        filenames = {str(image["id"]): image["file_name"] for image in content["images"]}
        names = {str(category["id"]): category["name"] for category in content["categories"]}
        for entry in content["annotations"]:
            x, y, width, height = map(float, entry["bbox"])
            key = filenames[str(entry["image_id"])], x, y, x + width, y + height
            person = people.setdefault(key, {"labels": {}})
            if (name := names[str(entry["category_id"])]).lower() not in NEUTRAL_CATEGORIES:
                person["labels"][name] = True
            add_attributes(person, entry.get("attributes") or {})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise AmsaError(f"{file} is not COCO JSON with images, categories and boxes ({error!r}).") from error
    if not people:
        raise AmsaError(f"{file} has no annotations.")
    rows = pd.DataFrame(list(people), columns=["filename", *BOX]).join(
        pd.DataFrame(people.values(), columns=[*VAD, "age", "gender"]).astype(dict.fromkeys(VAD, float))
    )
    if ((rows[VAD] < 1) | (rows[VAD] > 10)).any(axis=None):
        raise AmsaError(f"{file} has a valence, arousal or dominance that is not from 1 to 10.")
    labels = pd.DataFrame([person["labels"] for person in people.values()], rows.index).eq(True)
    if not all(str(name).strip() for name in labels):
        raise AmsaError(f"{file} has a label with an empty name. Name each category and attribute in use.")
    split = get_split_name(file.stem.removeprefix("instances_"))
    return LabeledRows(rows.assign(split=split, upright=True, path_hint=""), labels)


def add_attributes(person: dict[str, Any], attributes: dict[str, Any]) -> None:
    """A checkbox is the label of its name, and a selection is the label of its value."""
    for name, value in attributes.items():
        if name.lower() in VAD:
            person[name.lower()] = np.nan if value in ("", None) else float(value)
        elif name.lower() in ("age", "gender"):
            person[name.lower()] = str(value).capitalize() or None
        elif name.lower() in TOOL_ATTRIBUTES:
            continue
        elif str(value).lower() in ("true", "false"):
            person["labels"][name] = person["labels"].get(name) or str(value).lower() == "true"
        elif name.lower() in ("emotion", "emotions", "label", "labels") and value not in (
            "",
            "__undefined__",
        ):
            person["labels"] |= dict.fromkeys(value if isinstance(value, list) else [value], True)
