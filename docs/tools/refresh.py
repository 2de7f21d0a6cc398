"""Run notebooks without EMOTIC, and store outputs that render on GitHub: refresh.py NOTEBOOK ...

Each lesson's claims, in tests/lessons/claims, are checked too.
"""

import base64
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image
from provenance import mark_outputs

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
CLAIMS_DIRECTORY = Path(__file__).parents[2] / "tests" / "lessons" / "claims"
MAX_PNG_LENGTH = 60_000  # base64 characters. A longer PNG is stored as JPEG if that is smaller


def refresh_notebook(path: Path) -> None:
    notebook, start_time = nbformat.read(path, as_version=4), time.perf_counter()
    claims = (CLAIMS_DIRECTORY / f"lesson_{path.name[:2]}.py").read_text(encoding="utf-8")
    notebook.cells.append(nbformat.v4.new_code_cell(claims, metadata={"tags": ["raises-exception"]}))
    with tempfile.TemporaryDirectory() as directory:
        client = NotebookClient(
            notebook, record_timing=False, store_widget_state=False, coalesce_streams=True
        )
        client.execute(cwd=directory, env=os.environ | {"AMSA_DATA": "", "TQDM_DISABLE": "1"})
    errors = [output for output in notebook.cells.pop().outputs if output.output_type == "error"]
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(map(convert_to_static, cell.outputs))
    mark_outputs(notebook)
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - start_time:.0f} s, {path.stat().st_size / 1e6:.2f} MB")
    if errors:
        sys.exit("\n".join(errors[0].traceback))


def convert_to_static(output: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Remove an image output's widget view, which requires a kernel, and compress a large image."""
    if "image/png" not in output.get("data", {}):
        return output
    output.data.pop(WIDGET_MIME_TYPE, None)
    output.data["text/plain"] = output.metadata["image/png"]["alt"]
    if len(png := output.data["image/png"]) > MAX_PNG_LENGTH:
        file, image = io.BytesIO(), Image.open(io.BytesIO(base64.b64decode(png)))
        image.convert("RGB").save(file, "jpeg", quality=85, subsampling=0)
        if len(jpeg := base64.b64encode(file.getvalue()).decode()) < len(png):
            del output.data["image/png"]
            output.data["image/jpeg"] = jpeg
            output.metadata["image/jpeg"] = output.metadata.pop("image/png")
    return output


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        refresh_notebook(Path(argument))
