"""Identify rows by hashes, so that two runs can determine whether they scored the same rows."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.util import hash_array

from ..runtime.errors import InputError
from ..runtime.schema.cells import is_numeric, map_distinct, normalize_category, normalize_id, normalize_name
from ..runtime.schema.numbers import read_numbers
from ..runtime.schema.parsed_rows import ParsedRows

Hashes = NDArray[np.uint64]
BLOCK_CELLS = 200_000  # a block fits in the CPU cache
NAN_SENTINEL = -1e300  # hashed instead of NaN, which has many bit patterns
DIGEST_LENGTH = 32  # hexadecimal digits


def hash_ids(ids: ArrayLike) -> Hashes:
    column = pd.Series(ids)
    text = column.astype(str).to_numpy(object) if column.dtype.kind in "iu" else map_distinct(column, normalize_id, "")
    return hash_array(text, categorize=False)


def hash_unique_ids(ids: ArrayLike) -> Hashes:
    """Return `hash_ids(ids)`, or raise `InputError` if an id repeats."""
    hashes = hash_ids(ids)
    if duplicate_count := int(pd.Series(hashes).duplicated().sum()):
        raise InputError(
            f"{duplicate_count:,} row ids repeat or are missing. `id` must be unique for each row; use `group` for a "
            "column whose values repeat.",
            code="duplicate_ids",
        )
    return hashes


def hash_row_contents(table: pd.DataFrame) -> Hashes:
    """Return a hash of each row that is independent of column order, dtypes and cell formats.

    The hash is a sum over the columns, so the hash of a subset of the columns can be subtracted from it.
    """
    row_hashes = np.zeros(len(table), np.uint64)
    for name, column in table.items():
        salt = hash_array(np.array([normalize_name(name)], object))
        # A text column is one block, since its other cells determine how a cell such as 1,234 is parsed.
        block_rows = BLOCK_CELLS if is_numeric(column) else 1 + len(column)
        for start in range(0, len(column), block_rows):
            block = slice(start, start + block_rows)
            row_hashes[block] += hash_array(_hash_cells(column.iloc[block]) ^ salt)
    return row_hashes


def _hash_cells(column: pd.Series) -> Hashes:
    numbers = read_numbers(column)
    bits, is_text = _convert_to_bits(numbers.values), numbers.is_invalid | numbers.is_ambiguous
    if is_text.any():
        codes, distinct_cells = pd.factorize(column[is_text])
        keys = np.array(list(map(normalize_category, distinct_cells.tolist())), object)
        bits[is_text] = hash_array(keys, categorize=False)[codes]
    return bits


def _convert_to_bits(numbers: NDArray[np.float64]) -> Hashes:
    """Return the bits of `numbers`, with fractions rounded to float32: parsers disagree on a float64's last digit."""
    with np.errstate(over="ignore"):
        rounded = np.where(numbers == np.rint(numbers), numbers, numbers.astype(np.float32))
    return (np.nan_to_num(rounded, nan=NAN_SENTINEL) + 0.0).view(np.uint64)


def hash_parsed_rows(rows: ParsedRows) -> Hashes:
    """Return a hash of each row's parsed features, which is independent of the cell formats in the file."""
    column_hashes: list[NDArray] = [column.hashes[column.codes] for column in rows.categories]
    column_hashes += [_convert_to_bits(np.rint(seconds)) for seconds in rows.dates.T]
    column_hashes += [ngrams.astype(np.uint64) @ hash_array(np.arange(ngrams.shape[1])) for ngrams in rows.texts]
    row_hashes, column_count = np.empty(len(rows), np.uint64), rows.numbers.shape[1]
    multipliers = hash_array(np.arange(1, column_count + 1)) | np.uint64(1)
    block_rows = 1 + BLOCK_CELLS // (column_count + 1)
    for start in range(0, len(rows), block_rows):
        block = slice(start, start + block_rows)
        numbers = rows.numbers[block]
        row_hashes[block] = np.where(np.isnan(numbers), np.inf, numbers + 0).view(np.uint32) @ multipliers
    for hashes in column_hashes:
        row_hashes = hash_array(row_hashes) + hashes
    return hash_array(row_hashes)


def sort_unique(hashes: Hashes) -> Hashes:
    """Return the distinct `hashes`, ascending. On millions, sorting is ten times as fast as `np.unique`'s hashing."""
    ascending = np.sort(hashes)
    return ascending[np.diff(ascending, prepend=~ascending[:1]) != 0]


def build_content_ids(hashes: Hashes) -> NDArray[np.object_]:
    """Return a printable id for each row. Identical rows are distinguished by their order."""
    occurrence = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
    return np.array([f"r{value:016x}" for value in (hashes + occurrence).tolist()], object)


def infer_row_ids(table: pd.DataFrame) -> NDArray[np.object_] | None:
    """Return content ids, or None if at most half of the rows are distinct, so that only labels would pair two runs."""
    hashes = hash_row_contents(table)
    return build_content_ids(hashes) if len(pd.unique(hashes)) > len(table) / 2 else None


def compute_fingerprint(keys: Hashes, labels: NDArray[np.bool_]) -> str:
    """Return a digest of `keys` and `labels` that is independent of row order."""
    order = np.argsort(keys)
    return compute_digest(keys[order], labels[order])


def compute_digest(*arrays: NDArray | None) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:DIGEST_LENGTH]
