"""Sphinx's settings for `make site`. It shows the lessons' stored outputs, and runs nothing."""

import json
import re
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx

EXPLORER_IFRAME = (
    '<iframe src="explorer.html" title="The attention explorer" style="width:100%;border:0"></iframe>'
)

project = html_title = "Emotion recognition in context"
author = "the AMSA course authors"
extensions = ["myst_nb", "sphinx_external_toc"]
external_toc_path = str(Path(__file__).with_name("contents.yml"))
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/*.md", "notebooks", "notebooks/*.ipynb"]
if tags.has("edition"):  # noqa: F821 (Sphinx defines it). Only there do the assignments lack their solutions
    external_toc_path = str(Path(__file__).with_name("edition_contents.yml"))
    include_patterns += ["notebooks/assignments", "notebooks/assignments/*.ipynb"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_render_markdown_format = "myst"
html_theme = "sphinx_book_theme"
html_show_copyright = False
# Any navbar item adds a hidden header, whose buttons take the click handlers of the visible menu buttons.
html_theme_options = {"navbar_persistent": []}
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_extra_path = ["../../figures/explorer.html"]


def embed_explorer(app: Sphinx, docname: str, source: list[str]) -> None:
    """Put the interactive explorer after the README's first paragraph, in place of its animation."""
    if docname == "README":
        text = re.sub(r"(?m)^!\[.*\]\(figures/explorer\.webp\)$", "", source[0])
        title, introduction, remainder = text.split("\n\n", 2)
        front_matter = "---\nhtml_theme.sidebar_secondary.remove: true\n---"
        source[0] = "\n\n".join([front_matter, title, introduction, EXPLORER_IFRAME, remainder])


def copy_alt_text(app: Sphinx, docname: str, source: list[str]) -> None:
    """Copy each image's alt text from the output's metadata to the cell's, where MyST-NB reads it."""
    if docname.startswith("notebooks/"):
        notebook = json.loads(source[0])
        for cell in notebook["cells"]:
            for output in cell.get("outputs", []):
                for mime_type, metadata in output.get("metadata", {}).items():
                    if mime_type.startswith("image/"):
                        cell["metadata"]["mystnb"] = {"image": {"alt": metadata["alt"]}}
        source[0] = json.dumps(notebook)


def unwrap_tagged_equations(app: Sphinx, doctree: nodes.document) -> None:
    r"""Stop Sphinx from wrapping a multi-line equation in `split`, an environment that forbids `\tag`."""
    for node in doctree.findall(nodes.math_block):
        if r"\tag" in node.astext():
            node[:] = [nodes.Text(rf"\[{node.astext()}\]")]
            node["no-wrap"] = True


def setup(app: Sphinx) -> None:
    app.connect("source-read", embed_explorer)
    app.connect("source-read", copy_alt_text)
    app.connect("doctree-read", unwrap_tagged_equations)
