"""Split a table that names no splits: by groups of related images, with every category in every split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from amsa_lib.datasets.copies import match_images
from amsa_lib.datasets.fingerprints import fingerprint_people, identify_images
from amsa_lib.errors import AmsaError
from amsa_lib.utils.hashing import hash_values

MIN_IMAGE_COUNT = 5  # fewer are only read, as no split of them is fair
MAX_GROUP_FRACTION = 0.5
MIN_SPLIT_FRACTION = 1 / 3  # of a split's target size


def partition_rows(rows: pd.DataFrame, categories: Sequence[str], fractions: dict[str, float]) -> pd.Series:
    """Return a split for each of `rows`, which all have an image. Raise AmsaError if it would be unfair.

    Args:
        rows: A table whose column `split_group` names the images that belong together, or is empty.
        categories: The label columns.
        fractions: The target share of each split, starting with train.
    """
    groups = find_groups(rows)
    # The column "people" decides for a group without any label.
    label_counts = rows[categories].astype(int).assign(people=1).groupby(groups).sum()
    splits = groups.map(assign_groups(label_counts, pd.Series(fractions)))

    group_sizes = rows["path"].groupby(groups).nunique()
    shares = splits.value_counts(normalize=True).reindex(fractions, fill_value=0)
    is_unfair = group_sizes.max() > MAX_GROUP_FRACTION * group_sizes.sum()
    is_unfair |= (shares < MIN_SPLIT_FRACTION * pd.Series(fractions)).any()
    if is_unfair and group_sizes.sum() >= MIN_IMAGE_COUNT and group_sizes.max() > 1:
        example = rows["filename"][groups == group_sizes.idxmax()].iloc[0]
        raise AmsaError(
            f"The images cannot be split fairly: they form {len(group_sizes)} groups that stay together, "
            f"and the one with {example} has {group_sizes.max()} of the {group_sizes.sum()} images. A group "
            "is one value of the column 'group', or a chain of nearly identical images. Give each person a "
            "box, add other images, or name the splits yourself, by a column 'split' or by directories "
            "called train, val and test."
        )
    return splits


def find_groups(rows: pd.DataFrame) -> pd.Series:
    """Return each row's group, as a hash of its first file's name. So the row order does not matter."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    ids = identify_images(rows)
    matches = match_images(frozenset(ids), frozenset(fingerprint_people(rows)))
    sets = DisjointSet([image.file_hash for image in ids])
    first_hash_by_group: dict[str, str] = {}
    for image, group_name in zip(ids, rows["split_group"], strict=True):
        for fingerprint in matches[image]:
            sets.merge(image.file_hash, fingerprint.split()[0])
        if group_name:
            sets.merge(image.file_hash, first_hash_by_group.setdefault(group_name, image.file_hash))
    roots = np.array([sets[image.file_hash] for image in ids])
    name_hashes = [hash_values(Path(path).stem.lower()) for path in rows["path"]]
    sort_keys = name_hashes + rows["filename"] + rows["path"]  # the names only break ties
    return sort_keys.groupby(roots).transform("min")


def assign_groups(label_counts: pd.DataFrame, fractions: pd.Series) -> dict[str, str]:
    """Iterative stratification: each group goes to the split that most lacks the group's rarest category.

    Args:
        label_counts: Group x category: the number of people with that label.
        fractions: The target share of each split.
    """
    # Rare categories come first, and among their groups the large ones.
    category_counts = label_counts.sum().sort_index()
    label_counts = label_counts[category_counts.sort_values(kind="stable").index]
    counts = label_counts.to_numpy()
    rarest_indices = (counts > 0).argmax(axis=1)
    totals = np.zeros((len(fractions), counts.shape[1]))  # split x category
    splits = {}
    for group_index in np.lexsort([-label_counts["people"], rarest_indices]):
        category_index = rarest_indices[group_index]
        assigned = totals[:, category_index]
        # A split without the category comes first. Otherwise, compare how full each would be.
        fullness = (assigned + counts[group_index, category_index] / 2) / fractions.to_numpy()
        split_index = np.where(assigned > 0, fullness, 0).argmin()
        totals[split_index] += counts[group_index]
        splits[label_counts.index[group_index]] = fractions.index[split_index]
    return splits
