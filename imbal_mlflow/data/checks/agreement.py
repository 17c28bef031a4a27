"""The measure of dependence between rows: how often the rows that are paired with a positive are positive too."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betainc

Codes = NDArray[np.intp]
Labels = NDArray[np.bool_]

SIGNIFICANCE_LEVEL = 1e-4
MAX_CLUSTER_SHARE = 0.05  # of the rows; a more frequent value, such as 0, is a common case and identifies nothing


class ColumnKind(Enum):
    MEASUREMENT = auto()
    INTEGER = auto()
    DATE = auto()
    CATEGORY = auto()  # including free text


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparedColumn:
    name: str
    kind: ColumnKind
    values: NDArray[np.floating]  # numbers, seconds or category codes, with NaN where missing
    has_id_name: bool = False  # if so, the order of its values has no meaning

    @cached_property
    def codes(self) -> Codes:
        """The index of each row's value among the distinct values. NaN is one value."""
        return pd.factorize(self.values, use_na_sentinel=False)[0]

    @cached_property
    def collision_rate(self) -> float:
        return compute_collision_rate(self.codes)


@dataclass(frozen=True, kw_only=True)
class Agreement:
    rate: float = 0.0  # the share of positives among a positive's partners, averaged over the positives that have any
    baseline: float = 0.0  # the same for control rows, which resemble the partners but are not paired with the positive
    effective_count: float = 0.0  # of independent observations behind `rate`
    coverage: float = 0.0  # the share of the positives that have a partner

    @property
    def excess(self) -> float:
        return self.rate - self.baseline

    def exceeds_baseline(self, min_excess: float) -> bool:
        """Return whether `excess` is at least `min_excess`, and significant in a one-sided binomial test."""
        if not self.effective_count or self.excess < min_excess:
            return False
        successes = self.rate * self.effective_count
        return bool(betainc(successes, self.effective_count - successes + 1, self.baseline) < SIGNIFICANCE_LEVEL)


def compute_collision_rate(codes: Codes) -> float:
    """Return the probability that two distinct rows have the same code."""
    counts = np.bincount(codes)
    return float(counts @ (counts - 1) / max(len(codes) * (len(codes) - 1), 1))


def combine_codes(first: Codes, second: Codes) -> Codes:
    return pd.factorize(first * (second.max(initial=0) + 1) + second)[0]


def get_max_cluster_size(row_count: int) -> float:
    return max(MAX_CLUSTER_SHARE * row_count, 2)


def measure_cluster_agreement(
    clusters: Codes, labels: Labels, *, units: NDArray | None, baseline: float, orders: tuple[Codes, ...] = ()
) -> Agreement:
    """Return the agreement of rows that share a value of `clusters`, in which -1 is no cluster.

    A split keeps the rows of one of `units` together, so a cluster counts once in each unit. Each of `orders` sorts
    the clusters so that similar ones are adjacent. Adjacent clusters are controls, which can raise `baseline`.
    """
    cluster_count, is_counted = clusters.max(initial=0) + 1, clusters >= 0
    is_small = np.bincount(clusters[is_counted], minlength=cluster_count) <= get_max_cluster_size(len(labels))
    if units is not None:
        is_counted &= ~pd.Index(units * np.uint64(2 * cluster_count + 1) + clusters.astype(np.uint64)).duplicated()
    sizes = np.bincount(clusters[is_counted], minlength=cluster_count)
    positive_counts = np.bincount(clusters[is_counted & labels], minlength=cluster_count)
    weights = np.where(is_small & (sizes > 1), positive_counts, 0).astype(float)
    if not (total_weight := weights.sum()):
        return Agreement()
    for order in orders:
        adjacent_positives, adjacent_sizes = (
            np.convolve(counts[order], [1, 0, 1])[1:-1] for counts in (positive_counts, sizes)
        )
        baseline = max(baseline, weights[order] @ (adjacent_positives / np.maximum(adjacent_sizes, 1)) / total_weight)
    return Agreement(
        rate=weights @ ((positive_counts - 1) / np.maximum(sizes - 1, 1)) / total_weight,
        baseline=baseline,
        effective_count=total_weight**2 / (weights @ weights),  # Kish's formula: a cluster is one observation.
        coverage=total_weight / labels.sum(),
    )


def measure_column_agreement(
    column: ComparedColumn, labels: Labels, *, units: NDArray | None, baseline: float
) -> Agreement:
    """Return the agreement of rows that share a value of `column`. In an ordered one, adjacent values are controls."""
    is_ordered = column.kind != ColumnKind.CATEGORY and not column.has_id_name
    clusters, distinct_values = pd.factorize(column.values)
    orders = (np.argsort(distinct_values),) if is_ordered and len(distinct_values) else ()
    return measure_cluster_agreement(clusters, labels, units=units, baseline=baseline, orders=orders)
