"""A target encoding and a count for each high-cardinality category column, and for each pair of categories."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..metrics.scores import Array
from ..schema.parsed_rows import Categories, ParsedRows
from ..schema.table_schema import Schema
from .base import FEATURE_BLOCKS, Feature, FeatureBlock
from .encoding_fold import EncodingFold
from .lookup import find_category_indices

PRIOR_POSITIVES = 0.5  # pseudo-count that shrinks a category's lift toward 1; chosen with `benchmarks.peers`
CROSS_FIT_SPLITS = 10


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    hashes: Array  # of the categories seen in training, ascending
    values: Array  # shape (2, len(hashes)): the log of the lift in positives, and the log of one plus the count

    def transform(self, column: Categories) -> Array:
        """An unseen category gets zeros."""
        return np.pad(self.values, ((0, 0), (0, 1)))[:, find_category_indices(self.hashes, column)].T


@FEATURE_BLOCKS.register
@dataclass(frozen=True, eq=False)
class TargetEncodingBlock(FeatureBlock):
    kind = "target_encodings"
    order = 10

    encodings: list[TargetEncoding]

    @classmethod
    def list_features(cls, schema: Schema) -> list[Feature]:
        return [
            Feature(name=f"{' and '.join(sources)} ({statistic})", sources=sources)
            for sources in _list_sources(schema)
            for statistic in ("target encoding", "count")
        ]

    @classmethod
    def fit(cls, schema: Schema, fold: EncodingFold) -> Self:
        encodings = []
        for column in _select_training_columns(schema, fold):
            values = _compute_statistics(column, fold, np.arange(len(fold.index)))
            seen = np.flatnonzero(values[1])
            seen = seen[np.argsort(column.hashes[seen])]
            encodings.append(TargetEncoding(column.hashes[seen], values[:, seen]))
        return cls(schema, encodings)

    def transform(self, rows: ParsedRows) -> Array:
        pairs = zip(self.encodings, _select_columns(self.schema, rows), strict=True)
        return np.hstack([encoding.transform(column) for encoding, column in pairs])

    def cross_fit(self, fold: EncodingFold) -> Iterator[tuple[Array, Array]]:
        columns = _select_training_columns(self.schema, fold)
        for fitted, held_out in fold.iter_splits(CROSS_FIT_SPLITS):
            values = [_compute_statistics(column, fold, fitted, column.codes[held_out]).T for column in columns]
            yield held_out, np.hstack(values)

    def save(self, stem: Path) -> None:
        arrays: dict[str, Any] = {}
        for index, encoding in enumerate(self.encodings):
            arrays |= {f"encodings.{index}.hashes": encoding.hashes, f"encodings.{index}.values": encoding.values}
        np.savez(stem.with_suffix(".npz"), **arrays)

    @classmethod
    def load(cls, stem: Path, schema: Schema) -> Self:
        with np.load(stem.with_suffix(".npz")) as stored:
            encodings = [
                TargetEncoding(stored[f"encodings.{index}.hashes"], stored[f"encodings.{index}.values"])
                for index in range(len(_list_sources(schema)))
            ]
        return cls(schema, encodings)


def _list_sources(schema: Schema) -> list[list[str]]:
    return [[column.name] for column in schema.categories if column.is_high_cardinality] + schema.pairs


def _select_columns(schema: Schema, rows: ParsedRows) -> list[Categories]:
    """Return the parsed values of `_list_sources`."""
    pairs = zip(schema.categories, rows.categories, strict=True)
    return [values for column, values in pairs if column.is_high_cardinality] + rows.pairs


def _select_training_columns(schema: Schema, fold: EncodingFold) -> list[Categories]:
    return [replace(column, codes=column.codes[fold.index]) for column in _select_columns(schema, fold.rows)]


def _compute_statistics(
    column: Categories, fold: EncodingFold, positions: Array, output_codes: Array | slice = slice(None)
) -> Array:
    """Return `TargetEncoding.values` for `output_codes`, fitted on the fold's rows at `positions`.

    scikit-learn's `TargetEncoder` takes no sample weights, and stores its categories as text.
    """
    codes, weights, labels = column.codes[positions], fold.weights[positions], fold.labels[positions]
    category_count = len(column.hashes)
    positives = np.bincount(codes[labels], weights[labels], category_count)
    totals = np.bincount(codes, weights, category_count)
    expected_positives = totals[output_codes] * positives.sum() / max(totals.sum(), np.finfo(float).tiny)
    lifts = (positives[output_codes] + PRIOR_POSITIVES) / (expected_positives + PRIOR_POSITIVES)
    # Counts are scaled to the whole fold, so that they are comparable between splits.
    counts = np.bincount(codes, minlength=category_count)[output_codes] * (len(fold.labels) / max(len(positions), 1))
    return np.array([np.log(lifts), np.log1p(counts)], np.float16)
