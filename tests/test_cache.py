"""The cache holds its limit, and deletes only what it wrote."""

import os
import zipfile

import pytest

import amsa_lib as amsa
from amsa_lib.datasets.readers.archives import extract_archive
from amsa_lib.utils.cache import FileCache, evict_entries
from amsa_lib.utils.hashing import hash_values


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path))


def test_least_recently_used_entries_are_evicted(monkeypatch):
    cache, keys = FileCache("crops"), list(map(hash_values, range(3)))
    for age, key in enumerate(keys):
        cache.set(key, bytes(1000))
        os.utime(cache.directory / key, (1e9 - age, 1e9 - age))
    monkeypatch.setenv("AMSA_CACHE_GB", "2.6e-6")
    evict_entries()
    assert [key in cache for key in keys] == [True, True, False]


def test_small_limit_is_held_and_other_files_stay(tmp_path, monkeypatch):
    names = ["features/notes.txt", "crops/person.jpg", f"features/mine/{hash_values(0)}", "crops/a/b.npy"]
    for path in (tmp_path / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("the user's")
    monkeypatch.setenv("AMSA_CACHE_GB", "2e-4")
    cache = FileCache(f"features/{hash_values('encoder')}")
    for index in range(600):
        cache.set(hash_values(index), bytes(1000))
        assert 0 < len(list(cache.directory.iterdir())) <= 200
    assert all((tmp_path / name).read_text() == "the user's" for name in names)


@pytest.mark.parametrize("text", ["5GB", "-1", "nan"])
def test_invalid_limit_is_named(monkeypatch, text):
    monkeypatch.setenv("AMSA_CACHE_GB", text)
    with pytest.raises(amsa.AmsaError, match=f"AMSA_CACHE_GB must be a number.*{text}"):
        FileCache("crops").set(hash_values(0), b"")


def test_edited_archive_replaces_its_extraction(tmp_path):
    for text in ("old", "new"):
        with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
            archive.writestr("labels.csv", text)
        extract_archive(tmp_path / "data.zip")
    assert [path.read_text() for path in tmp_path.rglob("labels.csv")] == ["new"]
