"""Tell a lesson's outputs that come from the course's own data from those of someone's own run.

refresh.py stores a checksum of a lesson's code and outputs. Running a cell again changes the outputs or their
execution counts, so the checksum no longer matches, and publish.py then omits the outputs.
"""

import hashlib
import json
import re

from nbformat import NotebookNode

CHECKSUM_KEY = "amsa_outputs"
# A string that starts like an absolute path or a URL, or a field of the first cell that names data.
OUTSIDE_DATA = re.compile(
    r"""["'](/\w|~|\w:[\\/]|https?://)|^AMSA_DATA = "[^"]|^GALLERY = True""", re.MULTILINE
)


def list_code(notebook: NotebookNode) -> list[tuple[str, list[NotebookNode]]]:
    """Return each code cell's source and outputs, without the address that stamp.py writes."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [(re.sub(r"(?m)^REPO = .*", "", cell.source), cell.outputs) for cell in cells]


def compute_checksum(notebook: NotebookNode) -> str:
    return hashlib.sha256(json.dumps(list_code(notebook), sort_keys=True).encode()).hexdigest()


def mark_outputs(notebook: NotebookNode) -> None:
    """Store the checksum, unless the code names data outside its empty working directory."""
    notebook.metadata.pop(CHECKSUM_KEY, None)
    if not any(OUTSIDE_DATA.search(source) for source, _ in list_code(notebook)):
        notebook.metadata[CHECKSUM_KEY] = compute_checksum(notebook)


def remove_private_outputs(notebook: NotebookNode) -> bool:
    """Remove any widget state. Unless `mark_outputs` marked the outputs, remove those and return True."""
    notebook.metadata.pop("widgets", None)
    if notebook.metadata.get(CHECKSUM_KEY) == compute_checksum(notebook):
        return False
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.source = re.sub(r'(?m)^AMSA_DATA = r?".*?"', 'AMSA_DATA = ""', cell.source)
            cell.outputs = []
            cell.execution_count = None
    return True
