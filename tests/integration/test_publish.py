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


def commit_all(directory):
    run_git(directory, "add", "--all")
    run_git(directory, "-c", "user.name=Teacher", "-c", "user.email=", "commit", "-m", "Edit")


def run_publish(root, remote, directory, *options):
    command = [sys.executable, root / "docs/tools/publish.py", remote, "--out", directory, *options]
    return subprocess.run(command, capture_output=True, text=True)


def publish_and_push(root, bare_directory, directory, *options):
    """Publish, run the command that it prints, and return its output."""
    subprocess.run(["git", "init", "-q", "--bare", "--initial-branch=main", bare_directory], check=True)
    tags = run_git(bare_directory, "tag")
    result = run_publish(root, bare_directory, directory, *options)
    assert result.returncode == 0 and "WARNING" not in result.stderr, result.stderr
    assert run_git(bare_directory, "tag") == tags  # it pushed nothing
    subprocess.run(shlex.split(result.stdout.splitlines()[-1]), check=True)
    return result.stdout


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


@pytest.fixture
def course(tmp_path):
    """A copy of the working tree with a history of its own, whose files a test may edit."""
    directory = tmp_path / "course"
    ignored = shutil.ignore_patterns(".*", "build", "tests", "runs", "__pycache__")
    shutil.copytree(ROOT, directory, ignore=ignored)
    run_git(directory, "init", "-q")
    commit_all(directory)
    return directory


def append_text(path, text):
    path.write_text(path.read_text("utf-8") + text, "utf-8")


def add_private_output(path):
    notebook = nbformat.read(path, 4)
    notebook.cells[1].source = notebook.cells[1].source.replace(
        'AMSA_DATA = ""', 'AMSA_DATA = "PRIVATE_PATH"'
    )
    notebook.cells[1].outputs = [nbformat.v4.new_output("display_data", {"text/plain": "PRIVATE_PHOTO"})]
    nbformat.write(notebook, path)


def test_edition_has_nothing_private_and_keeps_the_teachers_edits(course, tmp_path):
    bare, edition = tmp_path / "class.git", tmp_path / "edition"
    first_lesson, second_lesson, *_ = sorted(course.glob("notebooks/*.ipynb"))
    add_private_output(first_lesson)
    notebook = nbformat.read(second_lesson, 4)
    notebook.metadata.widgets = {"state": "PRIVATE_STATE"}
    nbformat.write(notebook, second_lesson)
    commit_all(course)
    add_private_output(second_lesson)
    nbformat.write(
        nbformat.v4.new_notebook(metadata={"a": "PRIVATE_EXAM"}), course / "notebooks/assignments/exam.ipynb"
    )
    subprocess.run(["git", "init", "-q", edition], check=True)  # an empty repository is used
    output = publish_and_push(course, bare, edition, "--hold", "assignment_4")
    assert (
        re.search("not committed: .*exam.ipynb", output)
        and "Held back: notebooks/assignments/assignment_4" in output
    )
    assert re.findall(r"Without its outputs.*notebooks/(\d\d)", output) == ["00"]
    [first_tag] = run_git(bare, "tag").split()

    (edition / "syllabus.md").write_text("Week 1")
    assert "uncommitted changes" in run_publish(course, bare, edition).stderr
    append_text(edition / "README.md", "\nThe deadline is Friday.\n")
    next(edition.glob("notebooks/assignments/assignment_1*")).unlink()
    commit_all(edition)
    run_git(course, "stash", "--include-untracked")
    append_text(course / "amsa_lib/errors.py", "# edited\n")
    commit_all(course)
    publish_and_push(course, bare, edition, "--hold", "none")

    [tag] = set(run_git(bare, "tag").split()) - {first_tag}
    assert run_git(bare, "rev-list", "--count", "gh-pages").strip() == "2"
    assert "# edited" not in run_git(bare, "show", f"{first_tag}:amsa_lib/errors.py")
    assert run_git(bare, "show", "main:syllabus.md") == "Week 1"
    assert "The deadline is Friday." in run_git(bare, "show", "gh-pages:README.html")
    assert [path.name[11] for path in sorted(edition.glob("notebooks/assignments/*"))] == ["2", "3", "4"]
    notebooks = [nbformat.read(path, 4) for path in edition.glob("notebooks/**/*.ipynb")]
    assert len(notebooks) == 13
    assert all(f'REPO = "{bare.as_uri()}@{tag}"' in notebook.cells[1].source for notebook in notebooks)

    lines = list_private_lines()
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("notebooks/assignments/*.ipynb"))
    assert len(lines) > 300 and find_lines(lines, sources) == lines  # the search finds them where they are
    objects = re.sub(r"[A-Za-z0-9+/]{200,}", "", run_git(bare, "cat-file", "--batch-all-objects", "--batch"))
    assert not find_lines(lines, objects) and "PRIVATE_" not in objects

    site_files = run_git(bare, "ls-tree", "-r", "--name-only", "gh-pages")
    assert "docs/glossary.html" in site_files and "assignments/assignment_2" in site_files
    assert "teaching" not in site_files and "git clone" in (edition / "README.md").read_text("utf-8")

    # A fresh clone has no local gh-pages. A conflicting edit in it is refused by name, and is kept.
    subprocess.run(["git", "clone", "-q", bare, tmp_path / "clone"], check=True)
    publish_and_push(course, bare, tmp_path / "clone")
    for directory, text in [(course, "# the course's\n"), (tmp_path / "clone", "# the teacher's\n")]:
        append_text(directory / "amsa_lib/errors.py", text)
        commit_all(directory)
    assert (
        "conflict with the course's, in amsa_lib/errors.py"
        in run_publish(course, bare, tmp_path / "clone").stderr
    )
    assert (tmp_path / "clone/amsa_lib/errors.py").read_text("utf-8").endswith("# the teacher's\n")


def test_edition_has_badges_and_names_no_command_that_it_lacks(course, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/tools")
    from publish import resolve_url, write_edition

    edition = tmp_path / "edition"
    write_edition(course, edition, resolve_url("https://me:TOKEN@github.com/OWNER/NAME.git"))
    readme = (edition / "README.md").read_text("utf-8")
    for path in edition.glob("notebooks/**/*.ipynb"):
        link = f"/github/OWNER/NAME/blob/main/{path.relative_to(edition).as_posix()})"
        text = path.read_text("utf-8")
        assert link in text and link in readme and "TOKEN" not in text
    assert "grade:" not in (edition / "Makefile").read_text()
    for path in [*edition.rglob("*.md"), *edition.rglob("*.ipynb")]:
        pattern = r"(?m)(?:`|^)make (?!lab|setup)\w+|benchmarks/\w+|docs/tools|tests/\w+|teaching\.md"
        assert not re.findall(pattern, path.read_text("utf-8")), path


def test_wrong_address_and_foreign_directory_are_refused(course, tmp_path):
    directory = tmp_path / "thesis"
    run_git(course, "remote", "add", "origin", "git@github.com:OWNER/COURSE.git")
    for remote, message in [
        ("https://github.com/OWNER/COURSE", "which has the solutions"),
        ("", "public URL"),
        ("https://github.com/OWNER/NAME/tree/main", "and not a page's"),
    ]:
        assert message in run_publish(course, remote, directory).stderr
    directory.mkdir()
    (directory / "thesis.tex").touch()
    result = run_publish(course, "https://github.com/OWNER/NAME", directory)
    assert "neither empty nor an edition" in result.stderr
    assert [path.name for path in directory.iterdir()] == ["thesis.tex"]
