"""The files of the students' edition, made from a copy of the committed course."""

import fnmatch
import hashlib
import re
import shutil
from collections.abc import Collection
from pathlib import Path

import nbformat
from assignments import create_student_copy
from provenance import remove_private_outputs
from stamp import format_badge, write_repository_url

PUBLIC_PATTERNS = [
    *("amsa_lib/**", "notebooks/*.ipynb", "notebooks/assignments/*.ipynb", "docs/*.md"),
    *("figures/context.png", "figures/explorer.html", "figures/explorer.webp"),
    *("README.md", "LICENSE", "Makefile", "pyproject.toml", "requirements.txt"),
    *("environment.yml", ".python-version", ".gitignore"),
]
TEACHER_PAGES = ["docs/teaching.md", "docs/development.md"]
MAKEFILE_DIVIDER = "# The targets below need the full repository."
# Text for teachers and developers. Around whole lines, the markers stand on their own lines.
SOURCE_ONLY_TEXT = re.compile(r"(?s)<!-- source only -->.*?<!-- end -->")
SOURCE_ONLY_ROW = re.compile(r"(?m)^\|.*\((docs/(teaching|development)|CHANGELOG)\.md\).*\n")


def list_files(directory: Path) -> list[str]:
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def is_held(name: str, held_names: Collection[str]) -> bool:
    """Whether `name` is an assignment whose file name starts with one of `held_names`."""
    return any(fnmatch.fnmatch(name, f"notebooks/assignments/{held}*") for held in held_names)


def write_edition(course: Path, directory: Path, url: str, held_names: Collection[str] = ()) -> str:
    """Write the edition of `course` into the empty `directory`, and list its content.

    Returns:
        The edition's tag, which is a hash of its files.
    """
    left_out = []
    for name in list_files(course):
        is_public = any(map(Path(name).full_match, PUBLIC_PATTERNS)) and name not in TEACHER_PAGES
        if is_held(name, held_names):
            print(f"Held back: {name}")
        elif is_public:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            convert_file(course, name, directory / name)
        else:
            left_out.append(name)
    print(f"Published: {summarize_files(list_files(directory))}")
    print(f"Left out: {summarize_files(left_out)}")

    digest = hashlib.sha256(url.encode())
    for name in list_files(directory):
        digest.update(name.encode() + (directory / name).read_bytes())
    tag = f"edition-{digest.hexdigest()[:8]}"
    write_repository_url(directory, url, "notebooks/**/*.ipynb", tag)
    complete_readme(directory, url)
    return tag


def convert_file(course: Path, name: str, target: Path) -> None:
    """Write the students' version of the file `name` of `course` to `target`."""
    source = course / name
    if name.endswith(".ipynb"):
        notebook = nbformat.read(source, 4)
        if name.startswith("notebooks/assignments/"):
            notebook = create_student_copy(notebook, course / "notebooks")
            remove_private_outputs(notebook)
        elif remove_private_outputs(notebook):
            print(f"Without its outputs, which are not those of `make notebooks`: {name}")
        nbformat.write(notebook, target)
    elif name.endswith(".md"):
        text = SOURCE_ONLY_ROW.sub("", SOURCE_ONLY_TEXT.sub("", source.read_text("utf-8")))
        target.write_text(re.sub(r"(?m)^make test .*\n", "", text), "utf-8")
    elif name == "Makefile":
        target.write_text(source.read_text("utf-8").partition(MAKEFILE_DIVIDER)[0], "utf-8")
    else:
        shutil.copy(source, target)


def summarize_files(names: list[str]) -> str:
    """List `names`, with a directory of code as one entry."""
    entries = [re.sub(r"^(amsa_lib|tests|benchmarks|docs/tools)/.*", r"\1/", name) for name in names]
    return ", ".join(dict.fromkeys(entries))


def complete_readme(directory: Path, url: str) -> None:
    """Add the commands that get the course, and the list of assignments."""
    section = "## Assignments\n\n"
    for path in sorted(directory.glob("notebooks/assignments/*.ipynb")):
        name = path.relative_to(directory).as_posix()
        title = nbformat.read(path, 4).cells[0].source.splitlines()[0].lstrip("# ")
        section += f"- [{title}]({name}) {format_badge(url, name)}".rstrip() + "\n"
    readme = (directory / "README.md").read_text("utf-8")
    readme = readme.replace("make lab ", f"git clone {url} course\ncd course\nmake lab ", 1)
    (directory / "README.md").write_text(readme.replace("## Results", f"{section}\n## Results", 1), "utf-8")
