"""Small random images with the spectrum of a photo, and datasets of them."""

import numpy as np
import pandas as pd
from PIL import Image

import amsa_lib as amsa


def create_photo(seed, size=(160, 120)):
    rng = np.random.default_rng(seed)
    coarse, fine = (Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)) for n in (5, 16))
    return Image.blend(coarse.resize(size), fine.resize(size), 0.35)


def write_classes(directory, class_sizes, suffix=".jpg", first_seed=0):
    """Write one directory of distinct photos for each class. A class's photos share a tint."""
    seed = first_seed
    for class_index, (name, size) in enumerate(class_sizes.items()):
        (directory / name).mkdir(parents=True)
        tint = tuple(255 * ((class_index + 1) >> bit & 1) for bit in range(3))
        for _ in range(size):
            photo = create_photo(seed, (64, 64))
            Image.blend(photo, Image.new("RGB", photo.size, tint), 0.4).save(
                directory / name / f"{seed}{suffix}"
            )
            seed += 1
    return directory


def read_images(directory, images, **columns):
    """Save `images`, write a CSV with `columns` and two alternating labels, and read it."""
    filenames = [f"{index}.jpg" for index in range(len(images))]
    for filename, image in zip(filenames, images, strict=True):
        image.save(directory / filename, exif=image.getexif())
    table = pd.DataFrame(
        {"filename": filenames, "label": np.resize(["calm", "tense"], len(images))} | columns
    )
    table.to_csv(directory / "labels.csv", index=False)
    return amsa.read_annotations(directory)
