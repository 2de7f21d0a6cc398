"""Download a file, within limits of size and time."""

import io
import string
import urllib.parse
import urllib.request
from time import monotonic

MAX_DOWNLOAD_BYTES = 100_000_000
MAX_DOWNLOAD_SECONDS = 60


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def download_file(url: str) -> io.BytesIO:
    deadline = monotonic() + MAX_DOWNLOAD_SECONDS
    content = io.BytesIO()
    url = urllib.parse.quote(url, safe=string.punctuation)
    request = urllib.request.Request(url, headers={"User-Agent": "amsa-lib"})
    with urllib.request.urlopen(request, timeout=MAX_DOWNLOAD_SECONDS / 4) as response:
        while chunk := response.read1(1 << 20):
            content.write(chunk)
            if content.tell() + (response.length or 0) > MAX_DOWNLOAD_BYTES:
                raise OSError(f"a download may hold at most {MAX_DOWNLOAD_BYTES / 1e6:g} MB")
            if monotonic() > deadline:
                raise OSError(f"a download may take at most {MAX_DOWNLOAD_SECONDS} seconds")
    return content
