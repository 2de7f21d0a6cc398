"""Choose the categories among a user's labels, and log what is unusual about them."""

import pandas as pd

from amsa_lib.constants import CATEGORIES
from amsa_lib.datasets.table import RESERVED_NAMES, get_name_key
from amsa_lib.errors import AmsaError
from amsa_lib.utils.logging import format_list, log_count, logger

NEARLY_CONSTANT_RATE = 0.95


def select_categories(
    labels: pd.DataFrame, categories: list[str], refuse_others: bool, source_name: str
) -> pd.DataFrame:
    """Return the bool columns `categories` of `labels`, or all if it is empty. Equivalent names are joined.

    Args:
        labels: A column for each label that the dataset has.
        categories: The requested names. One that the dataset lacks gets a column of False.
        refuse_others: Whether a label that was not requested is an error.
        source_name: The dataset's name in messages.
    """
    # Of the spellings of one name, the requested one wins, then EMOTIC's, and then the file's first.
    canonical_names = {get_name_key(name): name for name in [*labels.columns[::-1], *CATEGORIES, *categories]}
    labels = labels.T.groupby(lambda name: canonical_names[get_name_key(name)], sort=False).any().T
    names = categories or list(labels)
    reserved_keys = set(map(get_name_key, RESERVED_NAMES))
    for name in names:
        if get_name_key(name) in reserved_keys:
            raise AmsaError(
                f"A category cannot be called {name!r}, which is a reserved column name. Rename it."
            )
    others = [name for name in labels if name not in names and labels[name].any()]
    if others and refuse_others:
        raise AmsaError(
            f"{source_name} has the label {others[0]!r}, which is not one of the 26. Use read_annotations."
        )
    if labels.columns.intersection(names).empty:
        raise AmsaError(
            f"{source_name} has no labels. Add columns of 1 and 0, or a column 'labels' of names."
        )
    logger.info(f"Categories: {', '.join(names)}.")
    if others:
        logger.info(f"Unused: {', '.join(others)}.")
    return labels.reindex(columns=names, fill_value=False)


def log_labels(table: pd.DataFrame, categories: list[str]) -> None:
    labels = table[categories]
    log_count("{:,} people have no label, and count as negatives of every category.", ~labels.any(axis=1))
    nearly_constant = labels.columns[labels.mean() >= NEARLY_CONSTANT_RATE]
    if len(nearly_constant):
        logger.warning(
            f"Nearly everyone has the category {format_list(nearly_constant)}. "
            "If that is not a label, pass the others as categories=."
        )
