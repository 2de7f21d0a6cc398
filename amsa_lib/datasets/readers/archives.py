"""Zip archives, which are extracted once into the cache."""

import shutil
import zipfile
import zlib
from pathlib import Path

from amsa_lib.errors import AmsaError
from amsa_lib.utils.cache import get_or_build_directory, is_cache_key
from amsa_lib.utils.hashing import hash_values
from amsa_lib.utils.logging import show_progress

MAX_FILE_COUNT = 500_000
MAX_EXTRACTED_BYTES = 40_000_000_000
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError  # the last: encrypted or unsupported


def list_members(archive: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(archive) as zip_file:
            return zip_file.infolist()
    except (*ZIP_ERRORS, OSError) as error:
        raise AmsaError(f"{archive} is not a complete zip archive ({error}). Download it again.") from error


def extract_archive(archive: Path) -> Path:
    """Extract the archive once into the cache, and return that directory."""
    members = list_members(archive)
    if len(members) > MAX_FILE_COUNT or sum(member.file_size for member in members) > MAX_EXTRACTED_BYTES:
        raise AmsaError(
            f"{archive} is too large to extract: the limits are {MAX_EXTRACTED_BYTES / 1e9:g} GB "
            f"and {MAX_FILE_COUNT:,} files. Extract it yourself, and pass the directory."
        )

    def extract_members(directory: Path) -> None:
        try:
            with zipfile.ZipFile(archive) as zip_file:
                for member in show_progress(members, f"Extracting {archive.name}", "file"):
                    member.filename = member.filename.replace("\\", "/")  # PowerShell writes backslashes
                    zip_file.extract(member, directory)  # removes "..", drive letters and leading slashes
        except NotImplementedError as error:
            raise AmsaError(
                f"{archive} uses an unsupported compression, such as Windows Explorer's Deflate64. "
                "Extract it yourself, and pass the directory."
            ) from error
        except ZIP_ERRORS as error:
            raise AmsaError(f"Cannot extract {archive} ({error}). Download it again.") from error

    key = hash_values([(member.filename, member.file_size, member.CRC) for member in members])
    directory = get_or_build_directory(f"archives/{hash_values(archive.resolve())}", key, extract_members)
    for other in directory.parent.iterdir():  # extracted before the archive was edited
        if other != directory and is_cache_key(other.name):
            shutil.rmtree(other, ignore_errors=True)
    return directory
