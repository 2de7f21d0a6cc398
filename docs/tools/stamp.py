"""Write the repository's URL and "Open in Colab" badges into the lessons and README: stamp.py URL"""

import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

import nbformat

BADGE = "[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]"
BADGE_PATTERN = re.compile(rf"\s{{1,2}}{re.escape(BADGE)}\(\S+\)")


def get_public_url(remote: str) -> str:
    """Convert an https or ssh `remote` to an https URL, without any user name or token."""
    parts = urlsplit(re.sub(r"^\w+@([^:/]+):", r"ssh://\1/", remote))
    if parts.scheme not in ("https", "ssh") or not re.fullmatch(r"[\w./~-]{2,}", parts.path):
        sys.exit("Give the repository's public URL: REPO=https://HOST/OWNER/NAME")
    if parts.hostname == "github.com" and parts.path.strip("/").count("/") != 1:
        sys.exit("Give the repository's own URL, and not a page's: REPO=https://github.com/OWNER/NAME")
    port = f":{parts.port}" if parts.port and parts.scheme == "https" else ""
    return f"https://{parts.hostname}{port}{parts.path.rstrip('/').removesuffix('.git')}"


def format_badge(url: str, path: str) -> str:
    """Return the badge that opens a notebook of repository `url`, or "": Colab opens only GitHub's."""
    colab_url = url.replace("github.com", "colab.research.google.com/github", 1)
    return f"{BADGE}({colab_url}/blob/main/{path})" if url.startswith("https://github.com/") else ""


def write_repository_url(root: Path, url: str, pattern: str = "notebooks/*.ipynb", tag: str = "") -> None:
    """Make the notebooks that match `pattern` install from `url`, at `tag` if there is one."""
    readme = BADGE_PATTERN.sub("", (root / "README.md").read_text(encoding="utf-8"))
    for path in sorted(root.glob(pattern)):
        notebook, name = nbformat.read(path, as_version=4), path.relative_to(root).as_posix()
        title, setup = notebook.cells[:2]
        title.source = BADGE_PATTERN.sub("", title.source)
        setup.source = re.sub(r'(?m)^REPO = ".*?"', f'REPO = "{url}{tag and f"@{tag}"}"', setup.source)
        if badge := format_badge(url, name):
            title.source = title.source.replace("\n\n", f"\n\n{badge}\n\n", 1)
            readme = readme.replace(f"({name}) |", f"({name}) {badge} |")
        nbformat.write(notebook, path)
    (root / "README.md").write_text(readme, encoding="utf-8")


if __name__ == "__main__":
    write_repository_url(Path.cwd(), url := get_public_url(sys.argv[1]))
    print(f"The lessons now install the course from {url}. Commit and push them.")
    print("That repository holds the assignments' solutions. For a class, use make publish.")
