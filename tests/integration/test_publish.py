"""`make publish`: the edition reaches a bare repository with no solution or hidden test in it."""

import html
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
PRIVATE_BLOCK = re.compile(r"(?s)BEGIN (SOLUTION|HIDDEN TESTS).*?END \1")


def run_git(directory, *arguments):
    return subprocess.check_output(["git", "-C", directory, *arguments]).decode(errors="replace")


def run_publish(root, remote, directory):
    command = [sys.executable, root / "docs/tools/publish.py", remote, "--out", directory]
    return subprocess.run(command, capture_output=True, text=True)


def publish_and_push(root, bare_directory, directory):
    """Publish, then run the command that it prints."""
    subprocess.run(["git", "init", "-q", "--bare", "--initial-branch=main", bare_directory], check=True)
    tags, result = run_git(bare_directory, "tag"), run_publish(root, bare_directory, directory)
    assert result.returncode == 0, result.stderr
    assert run_git(bare_directory, "tag") == tags  # it pushed nothing
    subprocess.run(shlex.split(result.stdout.splitlines()[-1]), check=True)


def list_private_lines():
    """Return the lines of solutions, hidden tests and sample answers that no public source has too."""
    private, public = (
        set(),
        [path.read_text("utf-8") for path in [*ROOT.glob("amsa_lib/**/*.py"), *ROOT.glob("docs/*.md")]],
    )
    for path in ROOT.glob("notebooks/**/*.ipynb"):
        for cell in nbformat.read(path, 4).cells:
            is_answer = cell.cell_type == "markdown" and cell.metadata.get("nbgrader", {}).get("solution")
            blocks = (
                [cell.source] if is_answer else [match[0] for match in PRIVATE_BLOCK.finditer(cell.source)]
            )
            private |= {line.strip() for block in blocks for line in block.splitlines()}
            public.append("" if is_answer else PRIVATE_BLOCK.sub("", cell.source))
    text = "\n".join(public)
    return {line for line in private if len(line) > 20 and line not in text}


def find_lines(lines, text):
    """Search plain text, JSON strings, and HTML with highlighted code."""
    text += html.unescape(re.sub(r"</?span[^>]*>", "", text))
    return {line for line in lines if line in text or json.dumps(line, ensure_ascii=False)[1:-1] in text}


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """A copy of the working tree with a history of its own, whose files a test may edit."""
    directory = tmp_path_factory.mktemp("course")
    ignored = shutil.ignore_patterns(".*", "build", "tests", "runs", "__pycache__")
    shutil.copytree(ROOT, directory, ignore=ignored, dirs_exist_ok=True)
    run_git(directory, "init", "-q")
    run_git(directory, "add", "--all")
    return directory


def test_edition_has_no_solution_and_keeps_its_history(course, tmp_path):
    bare, edition = tmp_path / "class.git", tmp_path / "edition"
    publish_and_push(course, bare, edition)
    [first_tag] = run_git(bare, "tag").split()
    (edition / "syllabus.md").write_text("Week 1")
    assert "uncommitted changes" in run_publish(course, bare, edition).stderr
    run_git(edition, "add", "--all")
    run_git(edition, "-c", "user.name=Teacher", "-c", "user.email=", "commit", "-m", "Add a syllabus")
    (course / "amsa_lib/errors.py").write_text((course / "amsa_lib/errors.py").read_text() + "# edited\n")
    publish_and_push(course, bare, edition)

    [tag] = set(run_git(bare, "tag").split()) - {first_tag}
    assert [run_git(bare, "rev-list", "--count", name).strip() for name in ("main", "gh-pages")] == ["3", "2"]
    assert "# edited" not in run_git(bare, "show", f"{first_tag}:amsa_lib/errors.py")
    assert run_git(bare, "show", "main:syllabus.md") == "Week 1" and run_git(
        bare, "show", "gh-pages:index.html"
    )
    notebooks = [nbformat.read(path, 4) for path in edition.glob("notebooks/**/*.ipynb")]
    assert len(notebooks) == 13 and all(
        f'REPO = "{bare.as_uri()}@{tag}"' in x.cells[1].source for x in notebooks
    )

    lines = list_private_lines()
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("notebooks/assignments/*.ipynb"))
    assert len(lines) > 300 and find_lines(lines, sources) == lines  # the search finds them where they are
    objects = run_git(bare, "cat-file", "--batch-all-objects", "--batch")
    assert not find_lines(lines, re.sub(r"[A-Za-z0-9+/]{200,}", "", objects))


def test_each_notebook_on_github_gets_its_badge(course, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/tools")
    from publish import resolve_url, write_edition

    write_edition(tmp_path, resolve_url("https://me:TOKEN@github.com/OWNER/NAME.git"))
    readme = (tmp_path / "README.md").read_text("utf-8")
    for path in tmp_path.glob("notebooks/**/*.ipynb"):
        link, text = (
            f"/github/OWNER/NAME/blob/main/{path.relative_to(tmp_path).as_posix()})",
            path.read_text("utf-8"),
        )
        assert link in text and link in readme and "TOKEN" not in text
    assert "make test" not in readme and "grade:" not in (tmp_path / "Makefile").read_text()


def test_own_repository_and_foreign_directory_are_refused(course, tmp_path):
    run_git(course, "remote", "add", "origin", "git@github.com:OWNER/COURSE.git")
    assert (
        "which has the solutions" in run_publish(course, "https://github.com/OWNER/COURSE", tmp_path).stderr
    )
    assert "public URL" in run_publish(course, "", tmp_path).stderr
    (tmp_path / "thesis.tex").touch()
    assert (
        "neither empty nor an edition"
        in run_publish(course, "https://github.com/OWNER/NAME", tmp_path).stderr
    )
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
