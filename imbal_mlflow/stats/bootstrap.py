"""A Bayesian bootstrap whose cost is almost independent of the row count.

Rows, or whole groups, are assigned at random to a few hundred resampling units, and each draw gives each unit an
exponential weight. A confidence bound also adds one pseudo-observation of each class, scored above or below every
observed row. Without it, a sample with no false positive would give the FPR the degenerate interval [0, 0].

An estimated prevalence varies between draws with the total weights of the two classes. A declared one is fixed.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from ..runtime.metrics.formulas import METRICS, OperatingPoint
from ..runtime.metrics.scores import Array, ClassScores, EstimatedPrevalence, RowValue, Scores, Threshold
from .estimates import is_estimated

DRAW_COUNT = 1000
UNITS_PER_CLASS = 512
MAX_CURVE_STEPS = 96
# A pseudo-count of 1 gives a rate the Clopper-Pearson bounds. Ranking metrics are biased upward, so this smaller one is
# enough for their upper bound.
RANKING_UPPER_PSEUDO_COUNT = 0.5
MIN_DENOMINATOR = 1e-300  # prevents division by zero
MIN_CLASS_WEIGHT = 1e-6  # relative to the observed weight; keeps a draw's prevalence within (0, 1)
UNIT_ASSIGNMENT_CACHE_SIZE = 8  # distinct row counts


@cache
def _draw_unit_weights() -> Array:
    return np.random.default_rng(0).standard_exponential((2 * UNITS_PER_CLASS, DRAW_COUNT), dtype=np.float32)


@cache
def _draw_pseudo_weights(pseudo_count: float, is_positive: bool) -> Array:
    return np.random.default_rng([1, is_positive]).standard_gamma(pseudo_count, DRAW_COUNT).astype(np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ResampledSums:
    """Weighted sums over the rows of one class, one for each draw."""

    class_scores: ClassScores
    row_units: Array  # the unit index of each row, relative to `first_unit`
    first_unit: int
    _cache: dict[Hashable, Array] = field(default_factory=dict)

    @cached_property
    def _unit_weights(self) -> Array:
        return _draw_unit_weights()[self.first_unit : self.first_unit + self.row_units.max() + 1]

    @cached_property
    def total(self) -> Array:
        return self.sum_values("total", lambda: 1.0)

    @cached_property
    def class_weight(self) -> Array:
        """The total weight of the class, relative to the observed one, with the variance of resampling single rows.

        `total` varies too much for this: a unit of n rows adds n^2 to its variance, where independent rows add n. The
        excess cancels in a mean within the class, and between the classes if they share units, as groups do.
        """
        row_counts = np.bincount(self.row_units)
        if self.class_scores.groups is not None or row_counts.max() == 1:
            return self.total
        excess_shares = (row_counts - np.sqrt(row_counts)) / len(self.class_scores)
        return np.maximum(self.total - excess_shares @ (self._unit_weights - 1), MIN_CLASS_WEIGHT)

    @cached_property
    def pseudo_cost(self) -> float:
        """The cost of the pseudo-observation: the size-biased mean cost, since costs are skewed."""
        costs = self.class_scores.costs
        return 1.0 if costs is None else np.square(costs).sum() / max(costs.sum(), MIN_DENOMINATOR)

    def sum_values(
        self, key: Hashable, get_values: Callable[[], Any], select_rows: Callable[[], Any] = lambda: slice(None)
    ) -> Array:
        """Return the sum of `get_values()` over `select_rows()`, divided by the class's observed weight.

        The result is cached under `key`.
        """
        if key not in self._cache:
            rows = select_rows()
            values = np.broadcast_to(get_values(), len(self.class_scores))[rows]
            if self.class_scores.weights is not None:
                values = values * self.class_scores.weights[rows]
            self._cache[key] = self._reweight_units(np.bincount(self.row_units[rows], values, len(self._unit_weights)))
        return self._cache[key]

    def sum_tail_weights(self, thresholds: Array, *, strict: bool) -> Array:
        """Return the weight at or above each of the descending `thresholds`, with shape (draws, thresholds).

        With `strict`, rows that equal a threshold are excluded.
        """
        starts = np.searchsorted(self.class_scores.scores, thresholds, side="right" if strict else "left")
        key = starts.tobytes()
        if key not in self._cache:
            bin_sizes = np.diff(starts[::-1], append=len(self.class_scores))
            row_bins = np.repeat(np.arange(len(thresholds))[::-1], bin_sizes)
            rows, unit_count = slice(starts[-1], None), len(self._unit_weights)
            weights = None if self.class_scores.weights is None else self.class_scores.weights[rows]
            mass = np.bincount(row_bins * unit_count + self.row_units[rows], weights, len(thresholds) * unit_count)
            self._cache[key] = self._reweight_units(mass.reshape(-1, unit_count).cumsum(axis=0)).T
        return self._cache[key]

    def _reweight_units(self, unit_sums: Array) -> Array:
        return (unit_sums / self.class_scores.total_weight).astype(np.float32) @ self._unit_weights


@dataclass(frozen=True, eq=False, kw_only=True)
class _ResampledClass:
    """The score distribution of one class in every draw, with a pseudo-observation at one end of `score_range`."""

    sums: _ResampledSums
    pseudo_weights: Array
    is_pseudo_highest: bool
    score_range: tuple[float, float]

    def compute_flag_rate(self, thresholds: Any, *, strict: bool = False) -> Array:
        if np.ndim(thresholds) == 0:
            observed = self.sums.sum_values(
                ("flagged", thresholds), lambda: 1.0, lambda: self.sums.class_scores.find_flagged(thresholds)
            )
            return self._add_pseudo_observation(observed, self.is_pseudo_highest)
        is_pseudo_flagged = self.is_pseudo_highest | np.isneginf(thresholds)
        observed = self.sums.sum_tail_weights(thresholds, strict=strict)
        total = self.sums.total + self.pseudo_weights
        return (observed + self.pseudo_weights[:, None] * is_pseudo_flagged) / total[:, None]

    def compute_error_cost(self, thresholds: Any) -> Array:
        class_scores = self.sums.class_scores
        observed = self.sums.sum_values(
            ("cost", thresholds), lambda: class_scores.row_costs, lambda: class_scores.find_misclassified(thresholds)
        )
        is_pseudo_misclassified = self.is_pseudo_highest != class_scores.is_positive
        return self._add_pseudo_observation(observed, self.sums.pseudo_cost * is_pseudo_misclassified)

    def compute_flagged_cost(self, thresholds: Any) -> Array:
        class_scores = self.sums.class_scores
        observed = self.sums.sum_values(
            ("flagged cost", thresholds), lambda: class_scores.row_costs, lambda: class_scores.find_flagged(thresholds)
        )
        return self._add_pseudo_observation(observed, self.sums.pseudo_cost * self.is_pseudo_highest)

    def compute_mean(self, value: RowValue) -> Array:
        class_scores = self.sums.class_scores
        min_score, max_score = self.score_range
        pseudo_score = max_score if self.is_pseudo_highest else min_score
        pseudo_value = value(np.array([pseudo_score]), class_scores.is_positive)[0]
        observed = self.sums.sum_values(value, lambda: value(class_scores.scores, class_scores.is_positive))
        return self._add_pseudo_observation(observed, pseudo_value)

    def _add_pseudo_observation(self, observed: Array, pseudo_value: float) -> Array:
        """Return the weighted mean of the `observed` sums and a pseudo-observation of `pseudo_value`."""
        total = self.sums.total + self.pseudo_weights
        return (observed.astype(np.float64) + self.pseudo_weights * pseudo_value) / total


def _draw_prevalence(prevalence: float, positives: _ResampledClass, negatives: _ResampledClass) -> Array:
    """Return `prevalence` in each draw: its odds are multiplied by the ratio of the classes' resampled weights."""
    positive_weight = prevalence * (positives.sums.class_weight.astype(np.float64) + positives.pseudo_weights)
    negative_weight = (1 - prevalence) * (negatives.sums.class_weight.astype(np.float64) + negatives.pseudo_weights)
    return positive_weight / (positive_weight + negative_weight)


class Bootstrap:
    """Draws of any metric of `scores`, at any prevalence and threshold.

    With `paired`, units are assigned by row key, so that two scorers of the same rows get the same weights.
    """

    def __init__(self, scores: Scores, *, paired: bool = False) -> None:
        self.scores = scores
        self._paired = paired

    def draw_metric(self, name: str, *, prevalence: float, threshold: Threshold) -> Array:
        """Return draws of the metric `name`, without pseudo-observations."""
        return self._draw_augmented_metric(
            name, prevalence, threshold, (0.0, 0.0), is_positive_highest=False, is_negative_highest=False
        )

    def draw_extremes(
        self, name: str, *, prevalence: float, threshold: Threshold, pseudo_count: float = 1.0
    ) -> tuple[Array, Array]:
        """Return draws with pseudo-observations that minimize the metric `name`, and with ones that maximize it."""
        metric = METRICS[name]

        def draw_extreme(*, is_upper: bool) -> Array:
            count = RANKING_UPPER_PSEUDO_COUNT if is_upper and metric.is_ranking else pseudo_count
            class_counts = [(count, count)]
            if metric.needs_probabilities and is_estimated(prevalence):
                # A pseudo-observation also adds to its class's share. Even the best-scored positive can raise a mean
                # loss that way, so each class's is omitted where that is more extreme.
                class_counts += [(count, 0.0), (0.0, count)]
            draws = [
                self._draw_augmented_metric(
                    name,
                    prevalence,
                    threshold,
                    pseudo_counts,
                    is_positive_highest=is_upper != (metric.sign < 0),
                    is_negative_highest=is_upper != (metric.sign > 0),
                )
                for pseudo_counts in class_counts
            ]
            return reduce(np.maximum if is_upper else np.minimum, draws)

        return draw_extreme(is_upper=False), draw_extreme(is_upper=True)

    def _draw_augmented_metric(
        self,
        name: str,
        prevalence: float,
        threshold: Threshold,
        pseudo_counts: tuple[float, ...],
        *,
        is_positive_highest: bool,
        is_negative_highest: bool,
    ) -> Array:
        """Return draws of the metric `name`, with each class's pseudo-observation at the highest or lowest score.

        `pseudo_counts` has the pseudo-count of the positives and that of the negatives.
        """
        scores, formula = self.scores, METRICS[name].formula
        if METRICS[name].is_ranking and scores.within_folds:
            # The folds share `pseudo_counts`. Rotating each fold's draws makes the folds independent and keeps pairing.
            prevalence_type = EstimatedPrevalence if is_estimated(prevalence) else float
            fold_prevalences = map(prevalence_type, scores.list_fold_prevalences(prevalence))
            folds = zip(self._fold_bootstraps, fold_prevalences, strict=True)
            fold_draws = [
                bootstrap._draw_augmented_metric(
                    name,
                    fold_prevalence,
                    threshold,
                    tuple(count / len(self._fold_bootstraps) for count in pseudo_counts),
                    is_positive_highest=is_positive_highest,
                    is_negative_highest=is_negative_highest,
                )
                for bootstrap, fold_prevalence in folds
            ]
            return np.mean([np.roll(draws, fold_index) for fold_index, draws in enumerate(fold_draws)], axis=0)
        positives, negatives = (
            _ResampledClass(
                sums=sums,
                pseudo_weights=_draw_pseudo_weights(pseudo_count, sums.class_scores.is_positive)
                / sums.class_scores.effective_count,
                is_pseudo_highest=is_highest,
                score_range=scores.score_range,
            )
            for sums, pseudo_count, is_highest in zip(
                self._class_sums, pseudo_counts, (is_positive_highest, is_negative_highest), strict=True
            )
        )
        prevalence_draws = (
            _draw_prevalence(prevalence, positives, negatives) if is_estimated(prevalence) else prevalence
        )
        draws = formula(
            OperatingPoint(
                scores,
                positives=positives,
                negatives=negatives,
                prevalence=prevalence_draws,
                threshold=threshold,
                steps=self._curve_steps,
            )
        )
        if METRICS[name].is_ranking and len(scores.positives) > MAX_CURVE_STEPS:
            # The draws evaluate the curve at fewer steps than the point estimate. Remove the discretization bias.
            exact, coarse = (
                formula(
                    OperatingPoint(
                        scores,
                        positives=scores.positives,
                        negatives=scores.negatives,
                        prevalence=prevalence,
                        steps=steps,
                    )
                )
                for steps in (None, self._curve_steps)
            )
            draws = np.clip(draws + (exact - coarse), 0, 1)
        return draws

    @cached_property
    def _fold_bootstraps(self) -> list[Bootstrap]:
        return [Bootstrap(fold, paired=self._paired) for fold in self.scores.by_fold]

    @cached_property
    def _curve_steps(self) -> Array:
        """Descending scores of positives, densest at both ends, where one row has the most influence."""
        scores = self.scores.positives.scores
        if len(scores) > MAX_CURVE_STEPS:
            quantile_levels = (1 - np.cos(np.linspace(0, np.pi, MAX_CURVE_STEPS))) / 2
            scores = scores[np.rint(quantile_levels * (len(scores) - 1)).astype(int)]
        return np.concatenate([[np.inf], np.unique(scores)[::-1], [-np.inf]])

    @cached_property
    def _class_sums(self) -> list[_ResampledSums]:
        classes = (self.scores.positives, self.scores.negatives)
        if self.scores.groups is not None:
            group_indices = np.unique(
                np.concatenate([np.asarray(class_scores.groups) for class_scores in classes]), return_inverse=True
            )[1]
            class_units = np.split(_assign_units(group_indices, 2 * UNITS_PER_CLASS), [len(classes[0])])
            return [
                _ResampledSums(class_scores=class_scores, row_units=row_units, first_unit=0)
                for class_scores, row_units in zip(classes, class_units, strict=True)
            ]
        return [
            _ResampledSums(
                class_scores=class_scores,
                row_units=self._assign_class_units(class_scores),
                first_unit=UNITS_PER_CLASS if class_scores.is_positive else 0,
            )
            for class_scores in classes
        ]

    def _assign_class_units(self, class_scores: ClassScores) -> Array:
        if self._paired and class_scores.keys is not None:
            return _assign_units(np.unique(class_scores.keys, return_inverse=True)[1], UNITS_PER_CLASS)
        return _assign_random_units(len(class_scores))


def _assign_units(indices: Array, unit_count: int) -> Array:
    return (indices % unit_count).astype(np.int16)


@lru_cache(UNIT_ASSIGNMENT_CACHE_SIZE)
def _assign_random_units(row_count: int) -> Array:
    """Return a unit index for each row. It is cached because all candidates of a study have the same row counts."""
    return _assign_units(np.random.default_rng(2).permutation(row_count), UNITS_PER_CLASS)
