"""Read an image, a video or a directory of them as one stream of frames."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from PIL import Image

from amsa_lib.errors import AmsaError
from amsa_lib.inference.video import is_video, read_frames
from amsa_lib.utils.download import is_url
from amsa_lib.utils.image import IMAGE_SUFFIXES, ImageSource, read_image
from amsa_lib.utils.logging import logger, show_progress
from amsa_lib.utils.outputs import walk_inputs


class Frame(NamedTuple):
    image: Image.Image
    name: str  # the file's name, or its path within a directory
    seconds: float | None = None  # the timestamp in a video

    @property
    def file_key(self) -> tuple[str, bool]:
        """The name, and whether the file is an image. It is equal for all frames of one video."""
        return self.name, self.seconds is None


def get_source_type(source: ImageSource) -> Literal["image", "directory", "video"]:
    if not isinstance(source, str | Path) or is_url(source):
        return "image"
    path = Path(source).expanduser()
    if path.is_dir():
        return "directory"
    return "video" if path.suffix.lower() not in IMAGE_SUFFIXES and is_video(path) else "image"


def get_image_name(source: ImageSource) -> str:
    location = str(source) if isinstance(source, str | Path) else ""
    return (PurePosixPath(urlsplit(location).path) if is_url(source) else Path(location)).name or "image"


def read_source(source: ImageSource, fps: float) -> Iterator[Frame]:
    """Yield at least one frame, or raise AmsaError. A video is sampled at `fps` frames per second."""
    if not 0 < fps < math.inf:
        raise AmsaError(f"fps must be finite and above 0, got {fps}.")
    path = Path(source if isinstance(source, str | Path) else "").expanduser()
    match get_source_type(source):
        case "image":
            yield Frame(read_image(source), get_image_name(source))
        case "directory":
            yield from read_directory(path, fps)
        case "video":
            yield from (Frame(image, path.name, seconds) for seconds, image in read_frames(path, fps))


def read_directory(directory: Path, fps: float) -> Iterator[Frame]:
    """Yield the images and videos in `directory` and below it. An unreadable one is logged and skipped."""
    files = filter(Path.is_file, sorted(walk_inputs(directory)))
    paths = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES or is_video(path)]
    is_empty = True
    for path in show_progress(paths, "Predicting", "file"):
        try:
            for frame in read_source(path, fps):
                is_empty = False
                yield frame._replace(name=path.relative_to(directory).as_posix())
        except AmsaError as error:
            logger.warning(f"Skipped. {error}")
    if is_empty:
        suffixes = " ".join(sorted(IMAGE_SUFFIXES))
        raise AmsaError(f"{directory} holds no readable image ({suffixes}) or video.")
