"""Labelled scores, sorted once by class. Every metric is computed from these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError

Array = NDArray[Any]
# Maps the scores of one class, and whether it is the positive one, to a value for each row.
RowValue = Callable[[Array, bool], Array]


class EstimatedPrevalence(float):
    """A prevalence that was estimated from the evaluated rows, and so has sampling error.

    The type distinguishes it from a declared prevalence of the same value. Arithmetic and `float` return a plain float.
    """

    __slots__ = ()


@dataclass(frozen=True)
class FoldThresholds:
    """One threshold for each outer fold. Rows that are `suppressed` are never flagged.

    `float` converts it to `model_threshold`, the threshold of the saved model. If the folds' scores are on other
    scales than that model's, `equivalent_by_fold` has the threshold with the same operating point on each fold's scale.
    """

    by_fold: tuple[float, ...]
    model_threshold: float
    equivalent_by_fold: tuple[float, ...] = ()

    def __float__(self) -> float:
        return self.model_threshold

    def compute_flags(self, rows: Scores | ClassScores, start: int = 0) -> Array:
        """Return the flags of the rows from the index `start` on."""
        thresholds = self.model_threshold if rows.folds is None else np.array(self.by_fold)[rows.folds[start:] - 1]
        above_threshold = rows.scores[start:] >= thresholds
        return above_threshold if rows.suppressed is None else above_threshold & ~rows.suppressed[start:]


type Threshold = float | FoldThresholds


@dataclass(frozen=True, eq=False)
class ClassScores:
    """The rows of one class, in ascending order of score."""

    is_positive: bool
    scores: Array
    _: KW_ONLY
    weights: Array | None = None
    costs: Array | None = None
    groups: Array | None = None
    keys: Array | None = None
    folds: Array | None = None
    suppressed: Array | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self._weight_suffix_sums[0])

    def apply_weights(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def find_flagged(self, threshold: Threshold) -> Array:
        """Return the indices of the rows with `score >= threshold`."""
        if not isinstance(threshold, FoldThresholds):
            return np.arange(np.searchsorted(self.scores, threshold), len(self))
        start = np.searchsorted(self.scores, min(threshold.by_fold))
        return start + np.flatnonzero(threshold.compute_flags(self, int(start)))

    def find_misclassified(self, threshold: Threshold) -> Array:
        """Return the indices of the false negatives, or for the negative class of the false positives."""
        flagged = self.find_flagged(threshold)
        return np.delete(np.arange(len(self)), flagged) if self.is_positive else flagged

    def count_flagged(self, thresholds: Any) -> Any:
        """Return the number of rows with `score >= threshold`."""
        if isinstance(thresholds, FoldThresholds):
            return len(self.find_flagged(thresholds))
        return len(self) - np.searchsorted(self.scores, thresholds)

    def compute_flag_rate(self, thresholds: Any, *, strict: bool = False) -> Any:
        """Return the weighted fraction of rows with `score >= threshold`, or with `score > threshold` if `strict`."""
        if isinstance(thresholds, FoldThresholds):
            return self.get_weights(self.find_flagged(thresholds)).sum() / self.total_weight
        start = np.searchsorted(self.scores, thresholds, side="right" if strict else "left")
        return (len(self) - start if self.weights is None else self._weight_suffix_sums[start]) / self.total_weight

    def compute_error_cost(self, thresholds: Any) -> Any:
        """Return the cost of the misclassified rows, divided by the total weight of the class."""
        flagged_cost = self.compute_flagged_cost(thresholds)
        if self.is_positive:
            return np.maximum(self._cost_suffix_sums[0] / self.total_weight - flagged_cost, 0)
        return flagged_cost

    def compute_flagged_cost(self, thresholds: Any) -> Any:
        """Return the cost of the flagged rows, divided by the total weight of the class."""
        if isinstance(thresholds, FoldThresholds):
            flagged = self.find_flagged(thresholds)
            return self.get_weights(flagged) @ self.row_costs[flagged] / self.total_weight
        return self._cost_suffix_sums[np.searchsorted(self.scores, thresholds)] / self.total_weight

    def get_weights(self, index: Array) -> Array:
        return np.ones(len(index)) if self.weights is None else self.weights[index]

    def compute_mean(self, value: RowValue) -> Any:
        return self.apply_weights(value(self.scores, self.is_positive)).sum() / self.total_weight

    @cached_property
    def row_costs(self) -> Array:
        return np.ones(len(self)) if self.costs is None else self.costs

    @cached_property
    def effective_count(self) -> float:
        return compute_effective_count(len(self), self.weights, self.groups)

    @cached_property
    def _weight_suffix_sums(self) -> Array:
        return _compute_suffix_sums(self.apply_weights(np.ones(len(self))))

    @cached_property
    def _cost_suffix_sums(self) -> Array:
        return _compute_suffix_sums(self.apply_weights(self.row_costs))


def compute_effective_count(row_count: int, weights: Array | None, groups: Array | None) -> float:
    """Return Kish's effective sample size, treating the rows of a group as perfectly correlated."""
    unit_weights = weights if groups is None else np.bincount(pd.factorize(groups)[0], weights)
    return float(row_count if unit_weights is None else unit_weights.sum() ** 2 / np.square(unit_weights).sum())


def _compute_suffix_sums(values: Array) -> Array:
    """Return `values[start:].sum()` for each `start` from 0 to `len(values)` inclusive."""
    return np.append(np.cumsum(values[::-1])[::-1], 0.0)


@dataclass(frozen=True, eq=False)
class Scores:
    """A scorer's output on labelled rows. A row is flagged when `score >= threshold`.

    `costs` is the cost of misclassifying each row. `groups` and `keys` are hashes: rows of one group are resampled
    together, and equal keys identify the same row in two sets of scores. `folds` is the 1-based number of the outer
    fold whose models scored each row. With `within_folds`, scores of different folds are not ranked against each
    other: ranking metrics are means over the folds. `suppressed` marks the rows that the decision rule, such as a
    period budget, excludes from flagging.
    """

    labels: Array
    scores: Array
    _: KW_ONLY
    weights: Array | None = None
    costs: Array | None = None
    groups: Array | None = None
    keys: Array | None = None
    folds: Array | None = None
    suppressed: Array | None = None
    within_folds: bool = False

    @cached_property
    def positives(self) -> ClassScores:
        return self._build_class_scores(is_positive=True)

    @cached_property
    def negatives(self) -> ClassScores:
        return self._build_class_scores(is_positive=False)

    @property
    def prevalence(self) -> float:
        """The weighted fraction of positives in the sample."""
        positive_weight = self.positives.total_weight
        return EstimatedPrevalence(positive_weight / (positive_weight + self.negatives.total_weight))

    @property
    def score_range(self) -> tuple[float, float]:
        positives, negatives = self.positives.scores, self.negatives.scores
        return float(min(positives[0], negatives[0])), float(max(positives[-1], negatives[-1]))

    @property
    def are_probabilities(self) -> bool:
        return self.score_range[0] >= 0 and self.score_range[1] <= 1

    @cached_property
    def distinct_scores(self) -> Array:
        return np.unique(self.scores)

    def replace_scores(self, scores: Array) -> Scores:
        return replace(self, scores=scores)

    def drop_keys(self) -> Scores:
        """Return a copy for unpaired computations. It sorts faster, and its sorted classes are freed with it."""
        return replace(self, keys=None)

    def select_rows(self, index: Array) -> Scores:
        columns: dict[str, Any] = {name: column[index] for name, column in self.get_arrays().items()}
        return replace(self, **columns)

    def compute_flags(self, threshold: Threshold) -> Array:
        return threshold.compute_flags(self) if isinstance(threshold, FoldThresholds) else self.scores >= threshold

    def broadcast_threshold(self, threshold: float) -> Threshold:
        """Return `threshold` for every fold, in a form that excludes the `suppressed` rows if there are any."""
        return threshold if self.suppressed is None else FoldThresholds((threshold,) * len(self.by_fold), threshold)

    @cached_property
    def by_fold(self) -> list[Scores]:
        """One `Scores` for each outer fold."""
        if self.folds is None:
            return [self]
        unfolded = replace(self, folds=None, within_folds=False)
        return [unfolded.select_rows(self.folds == number) for number in range(1, self.folds.max() + 1)]

    def list_fold_prevalences(self, prevalence: float) -> list[float]:
        """Return `prevalence` for each fold, or each fold's sample prevalence if it equals `self.prevalence`."""
        return [fold.prevalence if prevalence == self.prevalence else prevalence for fold in self.by_fold]

    def get_arrays(self) -> dict[str, Array]:
        """Return the arrays that are present, by field name."""
        columns = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays that are present, by their stored keys."""
        arrays = {
            "label": self.labels,
            "score": self.scores,
            "weight": self.weights,
            "cost": self.costs,
            "group": self.groups,
            "key": self.keys,
            "fold": self.folds,
            "held_back": self.suppressed,
        }
        return {key: array for key, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Array]) -> Scores:
        return cls(
            labels=stored["label"],
            scores=stored["score"],
            weights=stored.get("weight"),
            costs=stored.get("cost"),
            groups=stored.get("group"),
            keys=stored.get("key"),
            folds=stored.get("fold"),
            suppressed=stored.get("held_back"),
        )

    def _build_class_scores(self, *, is_positive: bool) -> ClassScores:
        in_class = self.labels if is_positive else ~self.labels
        scores = self.scores[in_class]
        extras = {name: column for name, column in self.get_arrays().items() if name not in ("labels", "scores")}
        if not extras:
            scores.sort()
            return ClassScores(is_positive, scores)
        order = np.argsort(scores)
        sorted_extras = {name: column[in_class][order] for name, column in extras.items()}
        return ClassScores(is_positive, scores[order], **sorted_extras)


def concatenate_scores(parts: Sequence[Scores]) -> Scores:
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].get_arrays()
    }
    return Scores(**columns)


def validate_scores(labels: Array, scores: ArrayLike, **extras: ArrayLike | None) -> Scores:
    """Build `Scores` from boolean `labels` and a user's arrays, without the rows of weight 0.

    Raises `InputError` if an array is not valid input for any metric.
    """
    columns: dict[str, Any] = {
        name: _validate_column(name, values, len(labels))
        for name, values in {"scores": scores, **extras}.items()
        if values is not None
    }
    validated = Scores(labels, **columns)
    if validated.weights is not None and not validated.weights.all():
        validated = validated.select_rows(validated.weights > 0)
    if not len(validated.labels):
        raise InputError(
            "There are no rows to evaluate. Check the labels, and that at least one weight is greater than 0.",
            code="no_rows_to_evaluate",
        )
    return validated


def _validate_column(name: str, values: ArrayLike, row_count: int) -> Array:
    """Return `values` as the array of the `Scores` field `name`."""
    dtype = {"groups": np.uint64, "keys": np.uint64, "suppressed": bool}.get(name, float)
    try:
        column: Array = np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be numbers: {error}.", code="non_numeric_array") from None
    if column.ndim != 1:
        raise InputError(
            f"The {name} must be one-dimensional, got shape {column.shape}. "
            "Pass one value per row: that of the positive class.",
            code="invalid_array_shape",
        )
    if len(column) != row_count:
        raise InputError(
            f"There are {row_count:,} labels but {len(column):,} {name}. Pass arrays of equal length.",
            code="length_mismatch",
        )
    if not (is_finite := np.isfinite(column)).all():
        raise InputError(
            f"{(~is_finite).sum():,} of the {name} are NaN or infinite, the first at index {is_finite.argmin()}. "
            "Replace them, or remove those rows.",
            code="non_finite_values",
        )
    if name in ("weights", "costs") and (column < 0).any():
        raise InputError(
            f"Some {name} are negative, the lowest at index {column.argmin()}. Pass {name} >= 0.",
            code="negative_values",
        )
    return column
