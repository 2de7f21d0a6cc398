"""The gallery: 48 photos of people from OASIS, which are downloaded from its authors on request."""

import hashlib
from http.client import HTTPException
from pathlib import Path

import pandas as pd

from amsa_lib.constants import BOX, DATA_DIRECTORY
from amsa_lib.errors import AmsaError
from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.download import download_file
from amsa_lib.utils.threads import map_in_threads

GALLERY_NAME = "the OASIS gallery"
GALLERY_URL = "https://raw.githubusercontent.com/bkurdi/shiny-server/1a3bcada01115bbe651bf0e69f7410c8ef63cc94"
GALLERY_CREDIT = (
    "Photos from OASIS (Kurdi, Lozano and Banaji, 2017, doi.org/10.3758/s13428-016-0715-3), which credits "
    "them to Pixabay. Its authors offer it free of charge for research, and state no other licence."
)
# Each file's path and SHA-256. A photo's box is its largest person, model-labelled by `detect_persons`.
INDEX_PATH = DATA_DIRECTORY / "gallery.csv"
GALLERY_INDEX = pd.read_csv(INDEX_PATH, index_col="path")
PHOTO_PATHS = GALLERY_INDEX.index.drop("OASIS.csv").tolist()


def fetch_gallery_file(path: str) -> Path:
    """Return the cached copy of a file in GALLERY_INDEX. It is downloaded once, and checked by its hash."""
    expected_hash = GALLERY_INDEX["sha256"][path]
    cache = FileCache("gallery")
    key = Path(path).name
    if hashlib.sha256(cache.get(key)).hexdigest() != expected_hash:
        try:
            content = download_file(f"{GALLERY_URL}/{path}").getvalue()
            if hashlib.sha256(content).hexdigest() != expected_hash:
                raise OSError("its content is not the expected one")
        except (OSError, HTTPException) as error:
            raise AmsaError(f"Cannot download {key} from the gallery: {error}. Try again later.") from error
        cache.set(key, content)
    return cache.directory / key


def load_gallery() -> pd.DataFrame:
    """Return a row for each photo: filename, path, the box, and its viewers' mean ratings from 1 to 7.

    The viewers rated how the photo made them feel, and not how its person feels.
    """
    paths = map_in_threads(fetch_gallery_file, PHOTO_PATHS, "Downloading the gallery")
    ratings = pd.read_csv(fetch_gallery_file("OASIS.csv"))
    ratings.index = ratings["Theme"].str.strip() + ".jpg"
    photos = GALLERY_INDEX.loc[PHOTO_PATHS, BOX].reset_index(drop=True)
    photos["filename"] = [path.name for path in paths]
    photos["viewer_valence"] = photos["filename"].map(ratings["Valence_mean"])
    photos["viewer_arousal"] = photos["filename"].map(ratings["Arousal_mean"])
    return photos.assign(path=list(map(str, paths)), upright=True, dataset=GALLERY_NAME)
