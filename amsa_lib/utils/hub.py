"""Downloads from the Hugging Face Hub, and their errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import ProgressBar, is_notebook

HUB_PREFIX = "hf-hub:"
MAX_ETAG_TIMEOUT = 86_400  # seconds. Some mirrors configure years, which overflows the HTTP client


@cache
def download_hub_file(name: str, filename: str) -> Path | None:
    """Return a file of repository `name`, or None if the repository is known to have no such file."""
    repository = name.removeprefix(HUB_PREFIX)
    try:
        return Path(hf_hub_download(repository, filename, tqdm_class=ProgressBar))
    except EntryNotFoundError as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)  # a mirror's 404
        is_known = status == 404 or try_to_load_from_cache(repository, filename)
        if isinstance(error, LocalEntryNotFoundError) and not is_known:
            raise  # the request failed, and the cache has no earlier answer
        return None


@contextmanager
def translate_hub_errors(name: str) -> Iterator[None]:
    """Wrap the loading of model `name`: preserve the RNG state, and convert any failure to AmsaError."""
    timeout = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT = min(timeout, MAX_ETAG_TIMEOUT)
    # In a notebook the Hub's progress bars are widgets, which leave errors in the saved file.
    hide_bars = is_notebook() and not are_progress_bars_disabled()
    try:
        if hide_bars:
            disable_progress_bars()
        with torch.random.fork_rng([]):
            yield
    except AmsaError:
        raise
    except Exception as error:  # the Hub's clients raise many exception types
        raise AmsaError(
            f"Cannot load the pretrained model {name!r}. Check the name, and connect to the internet "
            f"once: it is downloaded from huggingface.co and then works offline. ({type(error).__name__})"
        ) from error
    finally:
        constants.HF_HUB_ETAG_TIMEOUT = timeout
        if hide_bars:
            enable_progress_bars()
