"""Write the students' edition into a git repository of its own, without solutions or hidden tests.

It publishes committed files only, and pushes nothing. Each edition is one commit on top of the previous
edition, and is merged into main, so that the teacher's own commits there are kept.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from edition import is_held, list_files, write_edition
from stamp import get_public_url

ROOT = Path(__file__).resolve().parents[2]
MANIFEST = ".edition"  # lists the files that this tool wrote, which are the only ones that it replaces
HELD_LIST = ".held"  # the assignments that are held back


def run_git(directory: Path, *arguments: str | Path, check: bool = True) -> str:
    result = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, encoding="utf-8")
    if check and result.returncode:
        sys.exit(f"git {arguments[0]} failed in {directory}: {result.stderr.strip()}")
    return result.stdout.strip() if result.returncode == 0 else ""


def resolve_url(remote: str) -> str:
    """Return the address that students install from. A local repository is for trying the edition."""
    if remote.startswith("file://"):
        return remote
    return Path(remote).resolve().as_uri() if remote and Path(remote).is_dir() else get_public_url(remote)


def export_commit(repository: Path, directory: Path) -> Path:
    """Extract the files of the repository's HEAD into the new `directory`, and return it."""
    archive = directory.with_suffix(".zip")
    run_git(repository, "archive", "--output", archive, "HEAD")
    shutil.unpack_archive(archive, directory)
    return directory


def check_output_directory(directory: Path) -> None:
    if (directory / MANIFEST).exists():
        if not (directory / ".git").exists():
            sys.exit(f"{directory} has lost its history. Clone the published edition there.")
        if run_git(directory, "status", "--porcelain"):
            sys.exit(f"{directory} has uncommitted changes. Commit or discard them first.")
    elif any(path.name != ".git" for path in directory.glob("*")) or has_commits(directory):
        sys.exit(f"{directory} is neither empty nor an edition. Choose another directory with EDITION=.")


def has_commits(directory: Path) -> bool:
    return (directory / ".git").exists() and bool(run_git(directory, "rev-list", "--all", "-1"))


def list_held_names(course: Path, directory: Path, requested: list[str] | None) -> list[str]:
    """Return the assignments to hold back: `requested`, or else the previous list, and any deleted ones."""
    assignments = [name for name in list_files(course) if name.startswith("notebooks/assignments/")]
    names = set(requested or []) - {"none"}
    for held in names:
        if not any(is_held(name, [held]) for name in assignments):
            sys.exit(
                f"HOLD={held} names no assignment. Give the start of its file name, such as assignment_4."
            )
    if requested is None and (directory / HELD_LIST).exists():
        names.update((directory / HELD_LIST).read_text("utf-8").splitlines())
    if (directory / MANIFEST).exists():
        published = set((directory / MANIFEST).read_text("utf-8").splitlines()) & set(assignments)
        names.update(Path(name).name for name in published if not (directory / name).exists())
    return sorted(names)


def commit_edition(source_directory: Path, directory: Path, tag: str) -> None:
    """Commit the files of `source_directory` on top of the previous edition, and merge that into main."""
    previous = ""
    if has_commits(directory):
        previous = run_git(directory, "log", "-1", "--format=%H", "--grep=^Publish edition-", "main")
        run_git(directory, "switch", "--detach", previous)
        run_git(directory, "rm", "-q", "--ignore-unmatch", f"--pathspec-from-file={MANIFEST}")
    else:
        run_git(directory, "symbolic-ref", "HEAD", "refs/heads/main")
    shutil.copytree(source_directory, directory, dirs_exist_ok=True)
    (directory / MANIFEST).write_text("\n".join(list_files(source_directory)) + "\n", "utf-8")
    run_git(directory, "add", "--force", "--", MANIFEST, *list_files(source_directory))
    if run_git(directory, "diff", "--cached", "--name-only"):
        run_git(directory, "commit", "-m", f"Publish {tag}")
    commit = run_git(directory, "rev-parse", "HEAD")

    run_git(directory, "switch", "main")
    run_git(directory, "merge", "-m", f"Merge {tag}", commit, check=False)
    if run_git(directory, "merge-base", "main", commit) != commit:
        conflicts = run_git(directory, "diff", "--name-only", "--diff-filter=U").splitlines()
        run_git(directory, "merge", "--abort", check=False)
        sys.exit(
            f"Nothing was published: your edits in {directory} conflict with the course's, in "
            f"{', '.join(conflicts)}. Make them in the course instead, or resolve `git merge {commit[:12]}` "
            "there. Then publish again."
        )
    if not run_git(directory, "tag", "--list", tag):
        run_git(directory, "tag", tag, commit)


def commit_site(directory: Path, work_directory: Path, tag: str) -> None:
    """Build the site from the edition's main, so that it can hold nothing else, and commit it to gh-pages."""
    source = export_commit(directory, work_directory / "merged")
    site = work_directory / "site"
    options = ["-q", "--tag=edition", "-c", ROOT / "docs/tools", "-d", work_directory / "doctrees"]
    subprocess.run([sys.executable, "-m", "sphinx", *options, source, site], check=True)
    (site / ".nojekyll").touch()  # GitHub Pages would omit the directories that start with _

    os.environ["GIT_INDEX_FILE"] = str(work_directory / "index")
    run_git(site, f"--git-dir={directory / '.git'}", "--work-tree=.", "add", "--force", "--all")
    tree = run_git(directory, "write-tree")
    del os.environ["GIT_INDEX_FILE"]
    references = ["refs/heads/gh-pages", "refs/remotes/origin/gh-pages"]
    parent = run_git(directory, "for-each-ref", "--count=1", "--format=%(objectname)", *references)
    commit = parent
    if not parent or run_git(directory, "rev-parse", f"{parent}^{{tree}}") != tree:
        parent_options = ["-p", parent] if parent else []
        commit = run_git(directory, "commit-tree", tree, *parent_options, "-m", f"Publish the site of {tag}")
    run_git(directory, "update-ref", references[0], commit)


def publish(remote: str, directory: Path, requested_holds: list[str] | None) -> None:
    url = resolve_url(remote)
    own_urls = []
    for name in run_git(ROOT, "remote").split():
        with contextlib.suppress(SystemExit):  # an address of another form
            own_urls.append(resolve_url(run_git(ROOT, "remote", "get-url", name)))
    if url in own_urls:
        sys.exit("REPO is the course's own repository, which has the solutions. Give a new, empty one.")
    check_output_directory(directory)

    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        course = export_commit(ROOT, work_directory / "course")
        held_names = list_held_names(course, directory, requested_holds)
        edition = work_directory / "edition"
        tag = write_edition(course, edition, url, held_names)
        (edition / HELD_LIST).write_text("".join(f"{held}\n" for held in held_names), "utf-8")
        changes = run_git(ROOT, "status", "--porcelain", "--untracked-files").splitlines()
        if changes:
            print("Left out, as not committed:", ", ".join(line.split(maxsplit=1)[1] for line in changes))

        directory.mkdir(parents=True, exist_ok=True)
        run_git(directory, "init")
        if not run_git(directory, "config", "user.name", check=False):
            for role in ("AUTHOR", "COMMITTER"):
                os.environ.update({f"GIT_{role}_NAME": "make publish", f"GIT_{role}_EMAIL": ""})
        commit_edition(edition, directory, tag)
        commit_site(directory, work_directory, tag)
    address = url if remote.startswith("https://") or url.startswith("file://") else remote  # without a token
    print(f"{directory} holds {tag}. Nothing was pushed. To publish it, run:\n")
    print(shlex.join(["git", "-C", str(directory), "push", "--tags", address, "main", "gh-pages"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo", help="the address of a new, empty repository")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "edition")
    parser.add_argument("--hold", nargs="+", metavar="NAME", help="assignments to hold back, or none")
    args = parser.parse_args()
    publish(args.repo, args.out.expanduser().resolve(), args.hold)
