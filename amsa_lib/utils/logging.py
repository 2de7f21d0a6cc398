"""The package's logger, and progress bars for a terminal or a notebook."""

import logging
import os
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from amsa_lib.utils.cache import FileCache
from amsa_lib.utils.hashing import hash_values

MAX_LISTED_ITEMS = 10


class ProgressBarHandler(logging.Handler):
    """Prints above any active progress bar, and only in the first process of a distributed run."""

    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process():
            tqdm.write(self.format(record))


logger = logging.getLogger("amsa_lib")
logger.addHandler(ProgressBarHandler())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False


def get_rank() -> int:
    """Return this process's index in a distributed run, and otherwise 0."""
    return int(os.environ.get("RANK", 0))


def is_main_process() -> bool:
    return get_rank() == 0


def is_notebook() -> bool:
    return "ipykernel" in sys.modules


class ProgressBar(tqdm):
    """Appears after one second, and is cleared at the end. It is plain text even in a notebook."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        file = sys.stdout if is_notebook() else sys.stderr
        options |= {"file": file, "leave": False, "delay": 1, "mininterval": 0.5}
        super().__init__(*arguments, **options)


def show_progress[T](
    items: Iterable[T], description: str, unit: str, total: int | None = None
) -> Iterable[T]:
    return ProgressBar(items, description, total, unit=unit)


def log_count(message: str, mask: ArrayLike) -> None:
    """Log `message`, formatted with the number of True values in `mask`, unless that is zero."""
    if np.any(mask):
        logger.info(message.format(np.count_nonzero(mask)))


def format_list(items: Iterable[object], separator: str = ", ") -> str:
    """Join the distinct `items`. A long list is cut, and the text names a file that has all of it."""
    texts = list(dict.fromkeys(map(str, items)))
    if len(texts) > MAX_LISTED_ITEMS:
        cache = FileCache("lists")
        key = f"{hash_values(texts)}.txt"
        cache.set(key, "\n".join(texts).encode(errors="backslashreplace"))
        texts[MAX_LISTED_ITEMS:] = [f"... all {len(texts):,} are in {cache.directory / key}"]
    return separator.join(texts)
