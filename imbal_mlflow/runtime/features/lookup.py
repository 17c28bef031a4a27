"""Look up each row's category in a sorted array of hashes."""

import numpy as np

from ..metrics.scores import Array
from ..schema.parsed_rows import Categories


def find_category_indices(sorted_hashes: Array, column: Categories) -> Array:
    """Return each row's index in `sorted_hashes`, or `len(sorted_hashes)` if its category is not there."""
    if len(column.codes) < len(column.hashes):  # A subset of rows still carries all of its table's categories.
        return _search_hashes(sorted_hashes, column.hashes[column.codes])
    return _search_hashes(sorted_hashes, column.hashes)[column.codes]


def _search_hashes(sorted_hashes: Array, queries: Array) -> Array:
    order, indices = np.argsort(queries), np.empty(len(queries), np.intp)
    indices[order] = np.searchsorted(sorted_hashes, queries[order])  # Sorted queries keep the search in the CPU cache.
    return np.where(np.append(sorted_hashes, np.uint32(0))[indices] == queries, indices, len(sorted_hashes))
