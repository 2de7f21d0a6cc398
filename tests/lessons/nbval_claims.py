"""A pytest plugin for nbval: after a lesson's last cell, its claims run as one more cell in its kernel."""

import os
from collections import defaultdict
from pathlib import Path
from unittest import mock

import nbformat
import pytest
from loopback import serve_directory
from nbval.plugin import IPyNbCell, IPyNbFile

from amsa_lib.datasets.gallery import load_gallery

CLAIMS_DIRECTORY = Path(__file__).parent / "claims"
ENTER_TEMPORARY_DIRECTORY = """
import os as _os, tempfile as _tempfile
_directory = _tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
_os.chdir(_directory.name)
"""


def pytest_addoption(parser):
    parser.addoption("--lesson-data", type=os.path.abspath, help="run the lessons on this copy of EMOTIC")
    parser.addoption("--lesson-gallery", help="tick GALLERY, and download it from this mirror directory")


def pytest_configure(config):
    os.environ["AMSA_DATA"] = config.getoption("--lesson-data") or ""
    mirror = config.getoption("--lesson-gallery")
    if mirror:
        with serve_directory(mirror) as url, mock.patch("amsa_lib.datasets.gallery.GALLERY_URL", url):
            load_gallery()  # the kernels find it in the cache


def create_cell(notebook, name, source):
    cell, options = nbformat.v4.new_code_cell(source), defaultdict(bool)
    return IPyNbCell.from_parent(notebook, name=name, cell_num=-1, cell=cell, options=options)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if isinstance(collector, IPyNbFile):
        claims = (CLAIMS_DIRECTORY / f"lesson_{collector.path.name[:2]}.py").read_text(encoding="utf-8")
        if collector.config.getoption("--lesson-gallery"):
            setup_cell = report.result[0].cell
            setup_cell.source = setup_cell.source.replace("GALLERY = False", "GALLERY = True")
        report.result.insert(0, create_cell(collector, "Working directory", ENTER_TEMPORARY_DIRECTORY))
        report.result.append(create_cell(collector, "Claims", claims))
    return report
