"""The practice set: synthetic scenes in EMOTIC's official format, in which each label's cause is known.

Labels are sampled at EMOTIC's rates. Those in `PLANTED` are visible in the image, and the others are noise.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from amsa_lib.constants import BOX, SPLITS, VAD
from amsa_lib.datasets.statistics import load_emotic_statistics
from amsa_lib.practice.person import BODY_CUES, FACE_CUES
from amsa_lib.practice.scene import HEIGHT, PROPS, WIDTH, Person, draw_scene
from amsa_lib.utils.cache import get_or_build_directory
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.logging import show_progress

PLANTED = {  # branch -> category -> the visual cue
    "face": FACE_CUES,
    "body": BODY_CUES,
    "context": {name: draw.__name__.replace("draw", "a").replace("_", " ") for name, draw in PROPS.items()},
}
CACHE_VERSION = 1  # increment when the generated images or annotations change
IMAGE_COUNTS = (420, 90, 150)  # train, val, test
type Struct = dict[str, object]


def practice_set(image_counts: tuple[int, int, int] = IMAGE_COUNTS, seed: int = 0) -> Path:
    """Return the practice set's directory, for `read_emotic`. It is generated on first use, and cached.

    Args:
        image_counts: The number of images in train, val and test.
        seed: The seed of the random generator.
    """
    key = hash_values(CACHE_VERSION, image_counts, seed)
    return get_or_build_directory("practice", key, lambda path: write_dataset(path, image_counts, seed))


def resolve_data_path(path: str | Path | None = None) -> str | Path:
    """Return `path`, or else the environment variable AMSA_DATA, or else the practice set's directory."""
    return path or os.environ.get("AMSA_DATA") or practice_set()


def write_dataset(directory: Path, image_counts: tuple[int, int, int], seed: int) -> None:
    from scipy.io import savemat

    statistics = load_emotic_statistics()
    rng = np.random.default_rng(seed)
    rates = statistics.rates.to_dict()
    category_vad = statistics.mean_vad
    mean_vad = category_vad.loc["everyone"].to_numpy()
    vad_offsets = {name: row.to_numpy() - mean_vad for name, row in category_vad.iterrows()}
    branch_of = {name: branch for branch, names in PLANTED.items() for name in names}
    image_directory = directory / "emotic" / "practice" / "images"
    image_directory.mkdir(parents=True)

    annotations: dict[str, list[Struct]] = {split: [] for split in SPLITS}
    causes = []
    splits = show_progress(np.repeat(SPLITS, image_counts), "Generating the practice set", "image")
    for image_index, split in enumerate(splits):
        image, people = draw_scene(rates, rng)
        filename = f"practice_{image_index:05}.jpg"
        image.save(image_directory / filename, quality=92)
        structs = []
        for index, person in enumerate(people):
            vad = mean_vad + sum(vad_offsets[name] for name in person.labels) + rng.normal(-0.3, 0.5, 3)
            structs.append(build_person_struct(person, vad.round().clip(1, 10), split, rng))
            causes += [[filename, index, name, branch_of[name], *box] for name, box in person.causes.items()]
        struct: Struct = {"filename": filename, "folder": "practice/images"}
        struct |= {"image_size": {"n_col": WIDTH, "n_row": HEIGHT}, "person": build_struct_array(structs)}
        annotations[split].append(struct)

    (directory / "Annotations").mkdir()
    arrays = {split: build_struct_array(annotations[split]) for split in SPLITS}
    savemat(directory / "Annotations" / "Annotations.mat", arrays)
    columns = ["filename", "person", "category", "branch", *BOX]
    pd.DataFrame(causes, columns=columns).to_csv(directory / "causes.csv", index=False)


def build_person_struct(person: Person, vad: np.ndarray, split: str, rng: np.random.Generator) -> Struct:
    """Return one person's annotation. Age and gender are random, and only fill EMOTIC's fields."""
    labels = np.array(person.labels, dtype=object)
    ratings = dict(zip(VAD, vad, strict=True))
    struct: Struct = {
        "body_bbox": np.array(person.box, np.float32),
        "annotations_categories": {"categories": labels},
        "annotations_continuous": ratings,
        "gender": str(rng.choice(["Female", "Male"])),
        "age": str(rng.choice(["Kid", "Teenager", "Adult"])),
    }
    if split != "train":
        struct |= {"combined_categories": labels, "combined_continuous": ratings}
    return struct


def build_struct_array(structs: list[Struct]) -> np.ndarray:
    """Convert dicts with the same keys to a MATLAB struct array."""
    dtype = [(name, object) for name in structs[0]] if structs else object
    return np.array([tuple(struct.values()) for struct in structs], dtype=dtype)
