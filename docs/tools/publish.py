"""Write the student edition into a git repository of its own, without solutions or hidden tests.

It pushes nothing. Running it again adds a commit and a tag to the edition's history.
"""

import argparse
import contextlib
import hashlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from assignments import build_assignments
from stamp import format_badge, get_public_url, write_repository_url

ROOT = Path(__file__).resolve().parents[2]
PUBLIC_PATTERNS = [  # of tracked files. * does not cross a directory
    *("amsa_lib/**", "notebooks/*.ipynb", "docs/*.md", "figures/*.png", "figures/explorer.*"),
    *("README.md", "CHANGELOG.md", "LICENSE", "Makefile", "pyproject.toml", "requirements.txt"),
    *("environment.yml", ".python-version", ".gitignore"),
]
MANIFEST = ".edition"  # lists the files that this tool wrote, which are the only ones that it replaces
MAKEFILE_DIVIDER = "# The targets below need the full repository."


def run_git(directory: Path, *arguments: str, check: bool = True) -> str:
    result = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, encoding="utf-8")
    if check and result.returncode:
        sys.exit(f"git {arguments[0]} failed in {directory}: {result.stderr.strip()}")
    return result.stdout.strip() if result.returncode == 0 else ""


def list_files(directory: Path) -> list[str]:
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def resolve_url(remote: str) -> str:
    """Return the address that students install from. A local repository is for trying the edition."""
    if remote.startswith("file://"):
        return remote
    return Path(remote).resolve().as_uri() if remote and Path(remote).is_dir() else get_public_url(remote)


def write_edition(directory: Path, url: str) -> str:
    """Write the edition's files into the empty `directory`, and return its tag: a hash of their content."""
    for name in run_git(ROOT, "ls-files", "-z", *(f":(glob){x}" for x in PUBLIC_PATTERNS)).split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    with contextlib.redirect_stdout(io.StringIO()):
        build_assignments(directory / "notebooks" / "assignments")
    makefile = (directory / "Makefile").read_text("utf-8").partition(MAKEFILE_DIVIDER)[0]
    (directory / "Makefile").write_text(makefile, "utf-8")

    digest = hashlib.sha256(url.encode())
    for name in list_files(directory):
        digest.update(name.encode() + (directory / name).read_bytes())
    tag = f"edition-{digest.hexdigest()[:8]}"
    write_repository_url(directory, url, "notebooks/**/*.ipynb", tag)

    section = "## Assignments\n\nThey are in `notebooks/assignments`.\n\n"
    for path in sorted(directory.glob("notebooks/assignments/*.ipynb")):
        title = nbformat.read(path, 4).cells[0].source.splitlines()[0].lstrip("# ")
        section += f"- {title}: {format_badge(url, path.relative_to(directory).as_posix()) or path.name}\n"
    readme = re.sub(r"(?m)^make test .*\n", "", (directory / "README.md").read_text("utf-8"))
    (directory / "README.md").write_text(readme.replace("## Results", f"{section}\n## Results", 1), "utf-8")
    return tag


def build_site(directory: Path) -> None:
    """Build the site from the edition's own files, so that it can hold nothing else."""
    with tempfile.TemporaryDirectory() as build_directory:
        options = ["-q", "--fail-on-warning", "-c", ROOT / "docs/tools", "-d", f"{build_directory}/doctrees"]
        subprocess.run(
            [sys.executable, "-m", "sphinx", *options, directory, f"{build_directory}/site"], check=True
        )
        shutil.copytree(f"{build_directory}/site", directory / "site")
    (directory / "site" / ".nojekyll").touch()  # GitHub Pages would omit the directories that start with _


def check_output_directory(output_directory: Path) -> None:
    if not (output_directory / MANIFEST).exists():
        if output_directory.exists() and any(output_directory.iterdir()):
            sys.exit(
                f"{output_directory} is neither empty nor an edition. Choose another directory with EDITION=."
            )
    elif not (output_directory / ".git").exists():
        sys.exit(f"{output_directory} has lost its history. Clone the published edition there.")
    elif run_git(output_directory, "status", "--porcelain"):
        sys.exit(f"{output_directory} has uncommitted changes. Commit or discard them first.")


def commit_edition(source_directory: Path, output_directory: Path, tag: str) -> None:
    """Replace the previous edition's files, and commit them to main and the site to gh-pages."""
    if (manifest := output_directory / MANIFEST).exists():
        run_git(output_directory, "rm", "-q", "--ignore-unmatch", f"--pathspec-from-file={MANIFEST}")
    shutil.copytree(source_directory, output_directory, dirs_exist_ok=True)
    manifest.write_text("\n".join(list_files(source_directory)) + "\n", "utf-8")
    run_git(output_directory, "init", "--initial-branch=main")
    if not run_git(output_directory, "config", "user.name", check=False):
        for role in ("AUTHOR", "COMMITTER"):
            os.environ.update({f"GIT_{role}_NAME": "make publish", f"GIT_{role}_EMAIL": ""})
    run_git(output_directory, "add", "--all")
    if not run_git(output_directory, "status", "--porcelain"):
        return
    run_git(output_directory, "commit", "-m", f"Publish {tag}")
    if not run_git(output_directory, "tag", "--list", tag):
        run_git(output_directory, "tag", tag)
    names = ["refs/heads/gh-pages", "refs/remotes/origin/gh-pages"]
    parents = run_git(output_directory, "for-each-ref", "--format=-p %(objectname)", *names).split()[:2]
    commit = run_git(
        output_directory, "commit-tree", "HEAD:site", *parents, "-m", f"Publish the site of {tag}"
    )
    run_git(output_directory, "update-ref", names[0], commit)


def publish(remote: str, output_directory: Path) -> None:
    url = resolve_url(remote)
    for own_remote in run_git(ROOT, "remote").split():
        with contextlib.suppress(SystemExit):  # an address of another form
            if resolve_url(run_git(ROOT, "remote", "get-url", own_remote)) == url:
                url = ""
    if not url:
        sys.exit("REPO is the course's own repository, which has the solutions. Give a new, empty one.")
    check_output_directory(output_directory)
    with tempfile.TemporaryDirectory() as name:
        tag = write_edition(directory := Path(name), url)
        build_site(directory)
        commit_edition(directory, output_directory, tag)
    address = url if remote.startswith("https://") or url.startswith("file://") else remote  # without a token
    print(f"{output_directory} holds {tag}. Nothing was pushed. To publish it, run:\n")
    print(shlex.join(["git", "-C", str(output_directory), "push", "--tags", address, "main", "gh-pages"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo", help="the address of a new, empty repository")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "edition")
    args = parser.parse_args()
    publish(args.repo, args.out.expanduser().resolve())
