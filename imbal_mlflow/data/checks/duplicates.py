"""Distinguish duplicates of a row from rows that are equal by chance, and link duplicates into units."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtrc

from ...runtime.schema.cells import is_numeric, map_distinct, normalize_category
from ..hashing import Hashes
from .agreement import get_max_cluster_size

SIGNIFICANCE_LEVEL = 0.01
MAX_COPIED_POSITIVE_SHARE = 0.2


def find_duplicates(table: pd.DataFrame, hashes: Hashes, text_columns: Collection[str]) -> Hashes | None:
    """Return an id for each row that only its duplicates share, or None if there are no duplicates.

    `hashes` are equal for rows that are equal in `table`. A cluster of equal rows counts as duplicates if its size is
    improbable under a Poisson model with independent columns. Cells of `text_columns` are never equal by chance.
    """
    repeated_rows = np.flatnonzero(pd.Series(hashes).duplicated(keep=False))
    _, first_indices, cluster_of_row, cluster_sizes = np.unique(
        hashes[repeated_rows], return_index=True, return_inverse=True, return_counts=True
    )
    first_rows = repeated_rows[first_indices]
    expected_sizes = np.full(len(first_rows), float(len(table)))
    for name, column in table.items():
        if not len(first_rows) or expected_sizes.max() < SIGNIFICANCE_LEVEL:
            break
        cells = column if is_numeric(column) else map_distinct(column, normalize_category, "")
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        shares = np.bincount(codes)[codes[first_rows]] / len(table)
        expected_sizes *= np.where(column.iloc[first_rows].notna(), 0, shares) if name in text_columns else shares
    is_significant = pdtrc(cluster_sizes - 2, expected_sizes) < SIGNIFICANCE_LEVEL
    is_duplicate_cluster = is_significant & (cluster_sizes <= get_max_cluster_size(len(table)))
    if not is_duplicate_cluster.any():
        return None
    duplicate_ids, is_duplicate = np.arange(len(table), dtype=np.uint64), is_duplicate_cluster[cluster_of_row]
    duplicate_ids[repeated_rows[is_duplicate]] = first_rows[cluster_of_row[is_duplicate]]
    return duplicate_ids


def has_copied_positives(duplicate_ids: Hashes | None, labels: NDArray[np.bool_]) -> bool:
    """Return whether more than `MAX_COPIED_POSITIVE_SHARE` of the positives repeat another positive."""
    if duplicate_ids is None:
        return False
    return bool(pd.Index(duplicate_ids[labels]).duplicated().sum() > MAX_COPIED_POSITIVE_SHARE * labels.sum())


def link_groups(groups: Hashes | None, duplicate_ids: Hashes | None) -> NDArray[np.uint64] | None:
    """Return a unit id for each row: the finest partition that splits neither `groups` nor `duplicate_ids`."""
    if groups is None or duplicate_ids is None:
        return duplicate_ids if groups is None else groups
    codes, distinct_groups = pd.factorize(groups)
    adjacency = coo_array(
        (np.ones(len(codes), bool), (codes, codes[duplicate_ids.astype(np.intp)])), (len(distinct_groups),) * 2
    )
    components = connected_components(adjacency, directed=False)[1]
    return pd.Series(distinct_groups).groupby(components).transform("min").to_numpy(np.uint64)[codes]
