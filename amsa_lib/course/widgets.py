"""Widgets that connect controls to an image, and that leave a static version in a saved notebook."""

import html
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import anywidget
import ipywidgets
import ipywidgets as widgets
import numpy as np
import traitlets
from IPython.display import display
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from amsa_lib.errors import AmsaError
from amsa_lib.visualization.drawing import encode_image
from amsa_lib.visualization.explorer_page import encode_data_url


class LiveView(anywidget.AnyWidget):
    """Renders the widget `widget_id` inside the element `element_id`, whenever that is in the page."""

    _esm = """
    function initialize({ model }) {
      const mounted = new WeakSet();
      async function mount() {
        const element = document.getElementById(model.get("element_id"));
        if (!element || mounted.has(element)) return;
        mounted.add(element);
        const manager = model.widget_manager;
        const { luminoWidget } = await manager.create_view(await manager.get_model(model.get("widget_id")));
        if (!element.isConnected) return mounted.delete(element);
        element.replaceChildren();
        luminoWidget.constructor.attach(luminoWidget, element);
      }
      const observer = new MutationObserver(mount);
      observer.observe(document.body, { childList: true, subtree: true });
      mount();
      return () => observer.disconnect();
    }
    export default { initialize };
    """
    element_id = traitlets.Unicode().tag(sync=True)
    widget_id = traitlets.Unicode().tag(sync=True)


def display_widget(
    widget: ipywidgets.DOMWidget, still: Image.Image, description: str, page: str = ""
) -> None:
    """Display `widget`. Without a kernel, viewers show the HTML document `page`, or else `still`."""
    element_id = f"amsa-{uuid.uuid4().hex}"
    is_jupyter_lab = "JPY_SESSION_NAME" in os.environ and "google.colab" not in sys.modules
    markup = f'<img src="{encode_data_url(still)}" alt="{html.escape(description)}">'
    if page:  # an untrusted notebook loses the iframe and the style, which leaves the image
        attributes = f'title="{html.escape(description)}" style="width:100%;height:700px;border:0"'
        markup += f'<iframe {attributes} srcdoc="{html.escape(page)}"></iframe>'
        markup += f"<style>#{element_id} > img {{ display: none }}</style>"
    bundle: dict[str, object] = {"image/png": encode_image(still, "png"), "text/plain": description}
    if page or is_jupyter_lab:
        bundle["text/html"] = f'<div id="{element_id}" style="width:100%">{markup}</div>'
    if is_jupyter_lab:
        LiveView(element_id=element_id, widget_id=widget.model_id)
    else:
        view = {"model_id": widget.model_id, "version_major": 2, "version_minor": 0}
        bundle["application/vnd.jupyter.widget-view+json"] = view
    display(bundle, metadata={"image/png": {"alt": description}}, raw=True)


class Explorer:
    """A row of controls above an image.

    Args:
        render: Returns the image for the controls' values. Its docstring is the image's alt text.
        **controls: The control for each parameter of `render`.
    """

    def __init__(self, render: Callable[..., Image.Image], **controls: widgets.ValueWidget) -> None:
        self.render, self.controls = render, controls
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
        self.message.value, self.view.layout.visibility = "", "visible"

    def handle_change(self, change: object = None) -> None:
        with self.report_errors():
            self.update_image()

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show an exception's message and hide the stale image. Jupyter hides exceptions in callbacks."""
        try:
            yield
        except Exception as error:
            self.message.value, self.view.layout.visibility = str(error), "hidden"
            if not isinstance(error, AmsaError):
                raise

    def _ipython_display_(self) -> None:
        display_widget(self.widget, self.image, self.render.__doc__ or "A widget")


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

    def __init__(self, figure: Figure, artists: Iterable[Artist]) -> None:
        self.figure, self.canvas, self.artists = figure, FigureCanvasAgg(figure), list(artists)
        for artist in self.artists:
            artist.set_animated(True)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(figure.bbox)

    def render(self) -> Image.Image:
        self.canvas.restore_region(self.background)
        for artist in self.artists:
            self.figure.draw_artist(artist)
        return Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")
