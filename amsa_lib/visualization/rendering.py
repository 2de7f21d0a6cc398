"""Convert figures and images to pixels, to the bytes of a file, and to data URLs."""

import base64
import io

from matplotlib.figure import Figure
from PIL import Image


def render_figure(figure: Figure) -> Image.Image:
    """Render `figure` as an RGB image, with its titles in `info["alt"]`."""
    file = io.BytesIO()
    figure.savefig(file, format="png", pil_kwargs={"compress_level": 0})
    image = Image.open(file).convert("RGB")
    axes_titles = [axes.get_title("left") or axes.get_xlabel() for axes in figure.axes]
    image.info["alt"] = "; ".join(filter(None, [figure.get_suptitle(), *axes_titles]))
    return image


def encode_image(image: Image.Image, file_format: str, **options: int) -> bytes:
    """Return `image` as the bytes of a file. `options` go to Pillow's encoder."""
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def encode_data_url(image: Image.Image) -> str:
    content = encode_image(image, "jpeg", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()
