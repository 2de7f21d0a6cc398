"""Read any supported image source as an RGB image."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import Image

from amsa_lib.errors import AmsaError
from amsa_lib.utils.download import download_file, is_url

pillow_heif.register_heif_opener()

type ImageSource = str | Path | bytes | Image.Image | np.ndarray
IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif", ".tif", ".tiff",
    ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga",
}  # fmt: skip
ORIENTATION_TAG = Image.ExifTags.Base.Orientation
TRANSPOSITIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(AmsaError):
    """The file is missing, damaged, too large or not an image."""


def read_image(source: ImageSource, upright: bool = True) -> Image.Image:
    """Read an image as RGB.

    Args:
        source: A path, a URL, a file's bytes, a PIL image, or an (H, W, 3) array.
        upright: Apply the EXIF orientation. Pass False for boxes that refer to the stored pixels.
    """
    if isinstance(source, np.ndarray):
        return convert_to_rgb(convert_array(source))
    if not isinstance(source, str | Path | bytes | Image.Image):
        raise AmsaError(f"An image is a path, a URL, a PIL image or an array, not {type(source).__name__}.")
    with translate_image_errors(source if isinstance(source, str | Path) else "the image"):
        image = source if isinstance(source, Image.Image) else Image.open(open_source(source))
        return convert_to_rgb(decode_image(image, upright))


def read_reduced_image(
    path: str, min_size: tuple[int, int], upright: bool = True
) -> tuple[Image.Image, float]:
    """Like `read_image`, but a JPEG is decoded at a fraction of its size, which is much faster.

    Returns:
        The image, and its scale relative to the file's.
    """
    with translate_image_errors(path), Image.open(path) as file:
        original_width = file.width
        file.draft("RGB", min_size)
        scale = file.width / original_width
        return convert_to_rgb(decode_image(file, upright)), scale


def decode_image(image: Image.Image, upright: bool) -> Image.Image:
    """Load the pixels, with or without the EXIF orientation applied."""
    stored_orientation = image.info.get("original_orientation") or image.getexif().get(ORIENTATION_TAG, 1)
    image.load()
    orientation = image.getexif().get(ORIENTATION_TAG, 1)
    # The HEIC and TIFF decoders apply the orientation themselves, so it must be undone.
    if not upright and orientation != stored_orientation:
        inverse_orientation = {6: 8, 8: 6}.get(stored_orientation, stored_orientation)
        image = image.transpose(TRANSPOSITIONS[inverse_orientation])
    elif orientation in TRANSPOSITIONS:
        image = image.transpose(TRANSPOSITIONS[orientation]) if upright else image.copy()
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
        image.getexif().clear()  # or a crop of the result would be rotated again
    return image


@contextmanager
def translate_image_errors(name: str | Path) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImageError(f"Cannot read {name}: it is not an image in a known format.") from None
    except Exception as error:  # a malformed file raises many exception types
        raise UnreadableImageError(
            f"Cannot read {name}: {getattr(error, 'strerror', None) or error}"
        ) from error


def open_source(source: str | Path | bytes) -> Path | io.BytesIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return download_file(str(source)) if is_url(source) else Path(source).expanduser()


def convert_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size and (array.ndim == 2 or array.shape[2:] in [(3,), (4,)]):
        if array.dtype == np.uint8:
            return Image.fromarray(array)
        if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
            return Image.fromarray((array * 255).round().astype(np.uint8))
    raise AmsaError(
        "An array must be (height, width, 3) RGB, as uint8 from 0 to 255 or floats from 0 to 1. "
        f"Got {array.shape} {array.dtype}."
    )


def convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grayscale, which Pillow's conversion would saturate
        values = np.asarray(image)
        bit_count = next((n for n in (8, 10, 12, 14) if values.max() < 2**n), 16)  # a sensor may fill fewer
        image = Image.fromarray((values >> (bit_count - 8)).clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        image = convert_array(np.asarray(image))
    if image.has_transparency_data:  # composite on white, as image viewers do
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(foreground, mask=foreground)
    return image if image.mode == "RGB" else image.convert("RGB")


def resize_image(
    image: Image.Image, size: tuple[int, int], box: Iterable[float] | None = None
) -> Image.Image:
    """Resize the image, or its region `box`, to `size` (width, height), ignoring the aspect ratio."""
    region: Any = None if box is None else tuple(box)
    return image.resize(size, Image.Resampling.BILINEAR, region, reducing_gap=3)


def resize_to_fit(image: Image.Image, width: int, height: int) -> tuple[Image.Image, float]:
    """Return the largest copy that fits in `width` x `height`, and its scale factor."""
    scale = min(width / image.width, height / image.height)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return resize_image(image, size), scale


def limit_size(image: Image.Image, max_side: int) -> Image.Image:
    """Downscale the image, if necessary, so that no side exceeds `max_side` pixels."""
    return resize_to_fit(image, max_side, max_side)[0] if max(image.size) > max_side else image
