"""Per-class column histograms that are stored with a model, and the drift of a batch from them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..runtime.metrics.scores import Array
from ..runtime.schema.parsed_rows import ParsedRows
from ..runtime.schema.table_schema import Schema
from .dataset import Dataset
from .splits.splitter import Index

QUANTILES = np.linspace(0.1, 0.9, 9)
TOP_CATEGORY_COUNT = 15
MAX_ROWS_PER_CLASS = 50_000  # sample size of the reference histograms
MAX_ROWS_PER_CHUNK = 10_000  # sample size of a chunk's histograms
BIN_COUNT = TOP_CATEGORY_COUNT + 1  # for every column; the last bin holds missing numbers, or the rarer categories
STORED_DECIMALS = 7


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnReference:
    cuts: list[Array]  # per column: the bin edges, or the hashes of the most frequent categories
    shares: Array  # shape (class, column, bin); negatives first
    negative_count: int

    @classmethod
    def from_dataset(cls, data: Dataset, index: Index) -> ColumnReference:
        labels, weights, generator = data.rows.labels, data.rows.weights, np.random.default_rng(0)
        samples = [generator.permutation(index[labels[index] == label])[:MAX_ROWS_PER_CLASS] for label in (False, True)]
        rows_by_class = [data.features.select_rows(np.sort(sample)) for sample in samples]
        cuts = list(map(_compute_cuts, _iter_columns(rows_by_class[0])))
        counts = np.array(
            [
                _compute_histograms(rows, cuts, None if weights is None else weights[np.sort(sample)])
                for rows, sample in zip(rows_by_class, samples, strict=True)
            ]
        )
        return cls(cuts=cuts, shares=counts / counts.sum(axis=2, keepdims=True), negative_count=len(samples[0]))

    def count_bins(self, rows: ParsedRows, index: Index, weights: Array | None) -> Array:
        """Return the counts of the rows at `index`, with shape (column, bin), estimated from a sample."""
        sample_size = min(len(index), MAX_ROWS_PER_CHUNK)
        sample = np.sort(np.random.default_rng(0).choice(index, sample_size, replace=False, shuffle=False))
        sample_weights = None if weights is None else weights[sample]
        histograms = _compute_histograms(rows.select_rows(sample), self.cuts, sample_weights)
        return histograms * len(index) / max(sample_size, 1)

    def measure_drift(self, counts: Array, row_count: int, prevalence: float, schema: Schema) -> pd.DataFrame:
        """Return the drift of each column, in descending order.

        `moved` is the total variation distance between `counts` and the mixture of the two classes at `prevalence`.
        `by_chance` is its expected value under sampling noise alone.
        """
        expected = np.tensordot([1 - prevalence, prevalence], self.shares, 1)
        variance = expected * (1 - expected) * (1 / self.negative_count + 1 / min(row_count, MAX_ROWS_PER_CHUNK))
        date_names = {column.name for column in schema.dates}
        table = pd.DataFrame(
            {
                "column": schema.number_names
                + [column.name for column in schema.categories]
                + [column.name for column in schema.texts],
                "moved": np.abs(counts / counts.sum(axis=1, keepdims=True) - expected).sum(axis=1) / 2,
                "by_chance": np.sqrt(np.maximum(variance, 0) * 2 / np.pi).sum(axis=1) / 2,
            }
        )
        calendar_indices = [
            index
            for index, sources in enumerate(schema.number_sources)
            if len(sources) == 1 and sources[0] in date_names
        ]
        table["calendar"] = table.index.isin(calendar_indices)
        return table.sort_values("moved", ascending=False, kind="stable", ignore_index=True)

    def save(self, path: Path) -> None:
        stored = {
            "cuts": [column_cuts.tolist() for column_cuts in self.cuts],
            "shares": self.shares.round(STORED_DECIMALS).tolist(),
            "negatives": self.negative_count,
        }
        path.write_text(json.dumps(stored))

    @classmethod
    def load(cls, path: Path) -> ColumnReference:
        stored = json.loads(path.read_text())
        return cls(
            cuts=list(map(np.array, stored["cuts"])),
            shares=np.array(stored["shares"]),
            negative_count=stored["negatives"],
        )


def _iter_columns(rows: ParsedRows) -> Iterator[Array]:
    """Yield numbers as floats, categories as their hashes, and texts as their lengths."""
    yield from np.ascontiguousarray(rows.numbers.T)
    yield from (column.hashes[column.codes] for column in rows.categories)
    yield from (np.diff(ngrams.indptr).astype(np.float32) for ngrams in rows.texts)


def _compute_cuts(values: Array) -> Array:
    if values.dtype.kind == "u":
        return pd.Series(values).value_counts().index[:TOP_CATEGORY_COUNT].to_numpy()
    non_missing = values[~np.isnan(values)]
    return np.unique(np.quantile(non_missing, QUANTILES, method="lower")) if len(non_missing) else np.empty(0)


def _assign_bins(values: Array, cuts: Array) -> Array:
    if values.dtype.kind == "u":
        return pd.Index(cuts).get_indexer(values) % BIN_COUNT
    return np.where(np.isnan(values), BIN_COUNT - 1, np.searchsorted(cuts, values))


def _compute_histograms(rows: ParsedRows, cuts: list[Array], weights: Array | None) -> Array:
    return np.array(
        [
            np.bincount(_assign_bins(values, column_cuts), weights, BIN_COUNT)
            for values, column_cuts in zip(_iter_columns(rows), cuts, strict=True)
        ]
    )
