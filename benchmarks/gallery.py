"""Find the largest person in each photo of the gallery, and store the boxes: python benchmarks/gallery.py"""

import pandas as pd

from amsa_lib.constants import BOX
from amsa_lib.datasets.gallery import INDEX_PATH, fetch_gallery_file
from amsa_lib.detection.persons import detect_persons
from amsa_lib.ops.boxes import box_area
from amsa_lib.utils.image import read_image


def find_largest_box(path: str) -> list[float]:
    """If the detector finds nobody, the box is the whole photo."""
    image = read_image(fetch_gallery_file(path))
    boxes = detect_persons(image).boxes
    return boxes[box_area(boxes).argmax()].tolist() if len(boxes) else [0, 0, *image.size]


if __name__ == "__main__":
    index = pd.read_csv(INDEX_PATH, index_col="path")[["sha256"]]
    paths = index.index[index.index.str.endswith(".jpg")]
    boxes = pd.DataFrame(map(find_largest_box, paths), paths, BOX)
    index.join(boxes).to_csv(INDEX_PATH, float_format="%g", lineterminator="\n")
