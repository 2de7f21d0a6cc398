"""Notebook helpers: set-up, sample images, source listings and exercise checks."""

import inspect
import sys
import textwrap
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import matplotlib
import pandas as pd
import skimage.data
from IPython import get_ipython
from IPython.display import HTML, Markdown
from matplotlib.figure import Figure
from PIL import Image
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from amsa_lib.constants import BOX, DATA_DIRECTORY
from amsa_lib.course.checks import Answer, get_exercise, grade_answer
from amsa_lib.datasets.annotations import read_emotic
from amsa_lib.datasets.gallery import GALLERY_CREDIT, load_gallery
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import PRACTICE_SET, get_dataset_name
from amsa_lib.errors import AmsaError
from amsa_lib.practice import resolve_data_path
from amsa_lib.utils.device import select_device
from amsa_lib.utils.image import limit_size, read_image
from amsa_lib.visualization.rendering import encode_image, render_figure

DRIVE_DIRECTORY = Path("/content/drive")
# From scikit-image and matplotlib, each with a body box. The astronaut (NASA) and Grace Hopper are in the
# public domain. The cameraman is by Lav Varshney (CC0).
SAMPLE_PHOTOS = {
    "astronaut": (Path(skimage.data.data_dir, "astronaut.png"), (18, 14, 364, 510)),
    "cameraman": (Path(skimage.data.data_dir, "camera.png"), (0, 62, 335, 512)),
    "Grace Hopper": (Path(matplotlib.get_data_path(), "sample_data/grace_hopper.jpg"), (0, 15, 512, 600)),
}


def setup_notebook(data_path: str | Path | None = None) -> pd.DataFrame:
    """Register the image formatters, print the device, and return the annotation table.

    Args:
        data_path: A copy of EMOTIC. The default is the environment's AMSA_DATA, or else the practice set.
    """
    register_formatters()
    print(f"Device: {select_device()}.")
    if Path(data_path or "").is_relative_to(DRIVE_DIRECTORY):
        mount_drive()
    return read_emotic(resolve_data_path(data_path))


def register_formatters() -> None:
    """Make IPython display figures and PIL images as PNG, with their titles as alt text."""
    if shell := get_ipython():
        formatters = shell.display_formatter.formatters
        formatters["image/png"].for_type(Figure, lambda figure: format_png(render_figure(figure)))
        formatters["image/png"].for_type(Image.Image, format_png)
        formatters["image/jpeg"].for_type(Image.Image, lambda image: None)  # omit Pillow's second copy


def format_png(image: Image.Image) -> tuple[bytes, dict[str, str]]:
    return encode_image(image, "png"), {"alt": " ".join(image.info.get("alt", "An image").split())}


def get_runs_directory() -> Path:
    """Return the parent directory for long runs. In Colab it is on Drive, which survives a disconnect."""
    if "google.colab" not in sys.modules:
        return Path("runs")
    mount_drive()
    return DRIVE_DIRECTORY / "MyDrive" / "amsa_runs"


def mount_drive() -> None:
    if not (DRIVE_DIRECTORY / "MyDrive").exists() and "google.colab" in sys.modules:
        import_module("google.colab.drive").mount(str(DRIVE_DIRECTORY))


def load_sample_images() -> dict[str, tuple[Image.Image, tuple[int, int, int, int]]]:
    """Return each of SAMPLE_PHOTOS by name: the image and a body box."""
    return {name: (read_image(path), box) for name, (path, box) in SAMPLE_PHOTOS.items()}


def load_photos(annotations: pd.DataFrame, use_gallery: bool) -> pd.DataFrame:
    """Return real photos to look at: EMOTIC's test people, or else the gallery, or else SAMPLE_PHOTOS.

    Each row is a person, with the columns filename, path, upright, x1, y1, x2, y2 and dataset.
    """
    if get_dataset_name(annotations) != PRACTICE_SET:
        return select_split(annotations, "test")
    if use_gallery:
        try:
            photos = load_gallery()
            print(GALLERY_CREDIT)
            return photos
        except AmsaError as error:
            print(f"{error} The lesson continues with three sample photos.")
    rows = [[name, str(path), *box] for name, (path, box) in SAMPLE_PHOTOS.items()]
    photos = pd.DataFrame(rows, columns=["filename", "path", *BOX])
    return photos.assign(upright=True, dataset="the three sample photos")


def show_diagram(name: str, description: str) -> Image.Image:
    """Return the diagram "model", "cbam_block" or "cascade", with `description` as its alt text."""
    image = limit_size(read_image(DATA_DIRECTORY / "diagrams" / f"{name}.png"), 1000)
    image.info["alt"] = description
    return image


def show_source(*definitions: Callable[..., object]) -> Markdown:
    """Return the source code of functions or classes, for display."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(definition)) for definition in definitions)
    return Markdown(f"```python\n{code}```")


def check_answer(exercise: str, answer: Answer) -> HTML:
    """Print the feedback on `answer` to an `exercise` such as "4.1", and return the solution, folded."""
    print(grade_answer(exercise, answer))
    code = highlight(inspect.getsource(get_exercise(exercise).solution), PythonLexer(), HtmlFormatter())
    return HTML(f"<details><summary>Solution</summary>{code}</details>")


def choose_answer(exercise: str, answer: Answer) -> Answer:
    """Return `answer` if it passes the check of `exercise`, and otherwise the solution. Print which."""
    is_correct = grade_answer(exercise, answer) == "Correct."
    print(f"Using {'your code' if is_correct else 'the solution'} for exercise {exercise}.")
    return answer if is_correct else get_exercise(exercise).solution


def load_results(table: str, data: str = "partial_emotic") -> pd.DataFrame:
    """A table of results on "partial_emotic" or "practice". benchmarks/record.py writes them."""
    return pd.read_csv(DATA_DIRECTORY / "results" / data / f"{table}.csv", index_col=0)


def load_published_scores(metric: str) -> pd.DataFrame:
    """Published scores on full EMOTIC's test split: "map" by method, or "ap" by category and method."""
    return pd.read_csv(DATA_DIRECTORY / f"published_{metric}.csv", index_col=0)
