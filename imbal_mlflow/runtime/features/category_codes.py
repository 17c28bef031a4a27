"""An integer code for each of a category column's most frequent values."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..metrics.scores import Array
from ..schema.columns import CategoryColumn
from ..schema.parsed_rows import Categories, ParsedRows, hash_keys
from ..schema.table_schema import Schema
from .base import FEATURE_BLOCKS, Feature, FeatureBlock
from .encoding_fold import EncodingFold
from .lookup import find_category_indices

MAX_LEVELS = 21  # of one column; rarer categories share one more code with unseen ones
MIN_ROWS_PER_LEVEL = 5  # of a high-cardinality column, so that a model stores no individual's id as text


@FEATURE_BLOCKS.register
@dataclass(frozen=True, eq=False)
class CategoryCodeBlock(FeatureBlock):
    kind = "category_codes"

    levels: list[list[str]]  # for each category column, from its most frequent value down

    @classmethod
    def list_features(cls, schema: Schema) -> list[Feature]:
        return [Feature(name=column.name, sources=[column.name], is_categorical=True) for column in schema.categories]

    @classmethod
    def fit(cls, schema: Schema, fold: EncodingFold) -> Self:
        columns = zip(schema.categories, fold.rows.categories, strict=True)
        return cls(schema, [_select_levels(column, values, fold.index) for column, values in columns])

    def transform(self, rows: ParsedRows) -> Array:
        codes = np.empty((len(rows), len(self.levels)), np.float32)
        for output, (hashes, level_codes), column in zip(codes.T, self._lookups, rows.categories, strict=True):
            output[:] = level_codes[find_category_indices(hashes, column)]
        return codes

    @property
    def level_counts(self) -> list[int]:
        return [len(keys) + 1 for keys in self.levels]

    @cached_property
    def _lookups(self) -> list[tuple[Array, Array]]:
        """For each column, its levels' sorted hashes, and their codes followed by that of any other value."""
        return [(np.sort(hashes), np.append(np.argsort(hashes), len(hashes))) for hashes in map(hash_keys, self.levels)]

    def save(self, stem: Path) -> None:
        arrays: dict[str, Any] = {f"levels.{index}": np.array(keys, str) for index, keys in enumerate(self.levels)}
        np.savez(stem.with_suffix(".npz"), **arrays)

    @classmethod
    def load(cls, stem: Path, schema: Schema) -> Self:
        with np.load(stem.with_suffix(".npz")) as stored:
            return cls(schema, [stored[f"levels.{index}"].tolist() for index in range(len(schema.categories))])


def _select_levels(column: CategoryColumn, values: Categories, index: Array) -> list[str]:
    assert values.keys is not None
    counts = np.bincount(values.codes[index], minlength=len(values.keys))
    frequent = np.flatnonzero(counts >= (MIN_ROWS_PER_LEVEL if column.is_high_cardinality else 1))
    return values.keys[frequent[np.lexsort((values.hashes[frequent], -counts[frequent]))][:MAX_LEVELS]].tolist()
