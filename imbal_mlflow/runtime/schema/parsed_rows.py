"""Rows as the schema has parsed them. They hold no fitted state, so all fits and folds can share them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy import sparse

NGRAM_BYTE_LENGTHS = (2, 3, 4)
NGRAM_HASH_BITS = 16
MAX_TEXT_CHARACTERS = 2_000  # a longer text is truncated
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio, for Fibonacci hashing
_CHUNK_TEXTS = 10_000


def hash_keys(keys: Sequence[str] | NDArray) -> NDArray[np.uint32]:
    return hash_array(np.asarray(keys, object), categorize=False).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class Categories:
    """A factorized category column, or a pair of such columns."""

    codes: NDArray[np.int32]  # of each row
    hashes: NDArray[np.uint32]  # of each code
    keys: NDArray | None = None  # the text of each code; None for a pair

    def pair_with(self, other: Categories) -> Categories:
        pair_hashes = self.hashes[self.codes].astype(np.uint64) << np.uint64(32) | other.hashes[other.codes]
        codes, distinct = pd.factorize(pair_hashes)
        return Categories(codes.astype(np.int32), hash_array(distinct).astype(np.uint32))


@dataclass(frozen=True, eq=False, kw_only=True)
class ParsedRows:
    numbers: NDArray[np.float32]  # shape (row_count, number_count), with NaN where a value is missing
    categories: list[Categories]
    pairs: list[Categories]
    texts: list[sparse.csr_array]  # for each text column, each row's indicators of hashed character n-grams
    dates: NDArray[np.float64]  # shape (row_count, date_column_count), in seconds
    raw: pd.DataFrame | None = None  # the input of a user's pipeline

    def __len__(self) -> int:
        return len(self.numbers)

    def select_rows(self, index: NDArray[np.intp] | slice) -> ParsedRows:
        return ParsedRows(
            categories=[replace(column, codes=column.codes[index]) for column in self.categories],
            pairs=[replace(pair, codes=pair.codes[index]) for pair in self.pairs],
            texts=[ngrams[index] for ngrams in self.texts],
            raw=None if self.raw is None else self.raw.iloc[index],
            numbers=self.numbers[index] if isinstance(index, slice) else self.numbers.take(index, axis=0),
            dates=self.dates[index],
        )


def concatenate_rows(parts: Sequence[ParsedRows]) -> ParsedRows:
    """Return the rows of all `parts`, which one schema must have parsed."""
    if len(parts) == 1:
        return parts[0]
    return ParsedRows(
        numbers=np.concatenate([part.numbers for part in parts]),
        categories=[_merge_categories(column) for column in zip(*(part.categories for part in parts), strict=True)],
        pairs=[_merge_categories(column) for column in zip(*(part.pairs for part in parts), strict=True)],
        texts=[sparse.vstack(column, "csr") for column in zip(*(part.texts for part in parts), strict=True)],
        dates=np.concatenate([part.dates for part in parts]),
        raw=None if parts[0].raw is None else pd.concat([part.raw for part in parts], ignore_index=True),
    )


def _merge_categories(parts: Sequence[Categories]) -> Categories:
    """Concatenate the rows of `parts`, with one code for each distinct hash."""
    hashes, first_indices, merged_codes = np.unique(
        np.concatenate([part.hashes for part in parts]), return_index=True, return_inverse=True
    )
    offsets = np.cumsum([0, *(len(part.hashes) for part in parts)])
    codes = np.concatenate([merged_codes[part.codes + offset] for part, offset in zip(parts, offsets, strict=False)])
    keys = None if parts[0].keys is None else np.concatenate([np.asarray(part.keys) for part in parts])[first_indices]
    return Categories(codes.astype(np.int32), hashes, keys)


def hash_character_ngrams(texts: Sequence[str]) -> sparse.csr_array:
    """Return n-gram indicators like scikit-learn's `HashingVectorizer`, without its Python loop over every n-gram."""
    boundaries = [*range(0, len(texts), _CHUNK_TEXTS), len(texts)]
    return sparse.vstack([_hash_chunk(texts[start:stop]) for start, stop in pairwise(boundaries)], "csr")


def _hash_chunk(texts: Sequence[str]) -> sparse.csr_array:
    padded = pa.array(
        [f" {' '.join(text[:MAX_TEXT_CHARACTERS].split())} ".encode(errors="replace") for text in texts], pa.binary()
    )
    offsets = np.frombuffer(padded.buffers()[1], np.int32, len(texts) + 1)
    text_bytes = np.frombuffer(padded.buffers()[2], np.uint8, offsets[-1]).astype(np.uint64)
    text_indices = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(offsets))  # of each byte
    rows, columns, ngrams = [], [], text_bytes
    for length in range(2, max(NGRAM_BYTE_LENGTHS) + 1):
        ngrams = ngrams[:-1] << np.uint64(8) | text_bytes[length - 1 :]
        if length in NGRAM_BYTE_LENGTHS:
            in_one_text = text_indices[: len(ngrams)] == text_indices[length - 1 :]
            rows.append(text_indices[length - 1 :][in_one_text])
            columns.append((ngrams[in_one_text] * _HASH_MULTIPLIER >> np.uint64(64 - NGRAM_HASH_BITS)).astype(np.int32))
    coordinates = np.concatenate(rows), np.concatenate(columns)
    indicators = sparse.csr_array(
        (np.ones(len(coordinates[0]), np.float32), coordinates), (len(texts), 2**NGRAM_HASH_BITS)
    )
    indicators.data[:] = 1
    return indicators
