"""Display a widget so that a saved notebook keeps a static version of it."""

import html
import os
import sys
import uuid
from pathlib import Path

import anywidget
import ipywidgets
import traitlets
from IPython.display import display
from PIL import Image

from amsa_lib.visualization.rendering import encode_data_url, encode_image


class LiveView(anywidget.AnyWidget):
    """Renders the widget `widget_id` inside the element `element_id`, whenever that is in the page."""

    _esm = Path(__file__).with_name("live_view.js").read_text(encoding="utf-8")
    element_id = traitlets.Unicode().tag(sync=True)
    widget_id = traitlets.Unicode().tag(sync=True)


def display_widget(
    widget: ipywidgets.DOMWidget, preview: Image.Image, description: str, page: str = ""
) -> None:
    """Display `widget`. Without a kernel, viewers show the HTML document `page`, or else `preview`."""
    element_id = f"amsa-{uuid.uuid4().hex}"
    title = html.escape(description)
    markup = f'<img src="{encode_data_url(preview)}" alt="{title}">'
    if page:  # an untrusted notebook loses the iframe and the style, which leaves the image
        markup += (
            f'<iframe title="{title}" style="width:100%;height:700px;border:0" srcdoc="{html.escape(page)}">'
            f"</iframe><style>#{element_id} > img {{ display: none }}</style>"
        )
    bundle: dict[str, object] = {"image/png": encode_image(preview, "png"), "text/plain": description}
    is_jupyter_lab = "JPY_SESSION_NAME" in os.environ and "google.colab" not in sys.modules
    if page or is_jupyter_lab:
        bundle["text/html"] = f'<div id="{element_id}" style="width:100%">{markup}</div>'
    if is_jupyter_lab:
        LiveView(element_id=element_id, widget_id=widget.model_id)
    else:
        view = {"model_id": widget.model_id, "version_major": 2, "version_minor": 0}
        bundle["application/vnd.jupyter.widget-view+json"] = view
    display(bundle, metadata={"image/png": {"alt": description}}, raw=True)
