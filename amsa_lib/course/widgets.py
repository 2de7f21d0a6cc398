"""The lessons' widgets: controls that are connected to an image."""

from collections.abc import Callable, Sequence

import ipywidgets as widgets
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from amsa_lib.errors import AmsaError
from amsa_lib.visualization.display import display_widget
from amsa_lib.visualization.drawing import add_title
from amsa_lib.visualization.rendering import encode_image


class InteractiveImage:
    """A row of controls above an image.

    Args:
        render: Returns the image for the controls' values. Its docstring is the image's alt text.
        **controls: The control for each parameter of `render`.
    """

    def __init__(self, render: Callable[..., Image.Image], **controls: widgets.ValueWidget) -> None:
        self.render = render
        self.controls = controls
        self.view = widgets.Image(format="jpeg", layout={"max_width": "100%", "object_fit": "contain"})
        self.message = widgets.Label()  # a Label does not interpret HTML
        for control in controls.values():
            control.style.description_width = "initial"
            control.observe(self.handle_change, "value")
        toolbar = widgets.Box([*controls.values()], layout={"flex_flow": "row wrap", "grid_gap": "0 12px"})
        self.widget = widgets.VBox([toolbar, self.message, self.view], layout={"align_items": "flex-start"})
        self.update_image()

    def update_image(self) -> None:
        self.image = self.render(**{name: control.value for name, control in self.controls.items()})
        self.view.value = encode_image(self.image, "jpeg", quality=92, subsampling=0)
        self.view.layout.visibility = "visible"
        self.message.value = ""

    def handle_change(self, change: object) -> None:
        """On an error, show its message and hide the stale image. Jupyter hides exceptions in callbacks."""
        try:
            self.update_image()
        except Exception as error:
            self.view.layout.visibility = "hidden"
            self.message.value = str(error)
            if not isinstance(error, AmsaError):
                raise

    def _ipython_display_(self) -> None:
        preview = add_title(self.image, "A static preview. Run the lesson to use its controls.")
        display_widget(self.widget, preview, self.render.__doc__ or "A widget")


def create_dropdown(description: str, options: Sequence[str], default: str = "") -> widgets.Dropdown:
    """The initial value is `default` if it is one of `options`, or else the first option."""
    value = default if default in options else options[0]
    return widgets.Dropdown(options=options, value=value, description=description)


def create_slider(
    description: str, value: float, low: float, high: float, step: float
) -> widgets.ValueWidget:
    """The slider's values are integers if `step` is an int."""
    slider_class = widgets.IntSlider if isinstance(step, int) else widgets.FloatSlider
    return slider_class(value, min=low, max=high, step=step, description=description)


class Blitter:
    """Renders `figure` once. After that, `render` redraws only `artists`."""

    def __init__(self, figure: Figure, artists: Sequence[Artist]) -> None:
        self.figure = figure
        self.canvas = FigureCanvasAgg(figure)
        self.artists = artists
        for artist in self.artists:
            artist.set_animated(True)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(figure.bbox)

    def render(self) -> Image.Image:
        self.canvas.restore_region(self.background)
        for artist in self.artists:
            self.figure.draw_artist(artist)
        return Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")
