"""Calibration metrics and curves, from logistic regressions of the labels on the log-odds of the scores.

Intervals are Wald intervals with the sandwich variance estimator, which accounts for weights and groups. With a
declared prevalence, the classes are reweighted to it and it is treated as known.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit, stdtrit

from ..runtime.metrics.scores import Array, ClassScores, Scores
from .estimates import CONFIDENCE_LEVEL, Estimates, Interval, is_estimated

CALIBRATION_METRICS = ("calibration_slope", "calibration_in_the_large", "observed_over_expected")
MIN_PROBABILITY = 1e-9  # scores are clipped to this distance from 0 and 1, so that their log-odds are finite
MAX_UNBINNED_ROWS = 5_000  # per class; a larger class is binned
BIN_WIDTH_LOG_ODDS = 0.004
GRADIENT_TOLERANCE = 1e-8
MAX_LEVERAGE = 0.99  # prevents division by zero
MIN_POSITIVES_FOR_FOUR_KNOTS = 100
THREE_KNOT_QUANTILES = (0.1, 0.5, 0.9)
FOUR_KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)
CURVE_START_QUANTILE = 0.025
CURVE_END_QUANTILE = 0.975
CURVE_POINT_COUNT = 60


def _compute_log_odds(scores: Array) -> Array:
    return logit(np.clip(scores, MIN_PROBABILITY, 1 - MIN_PROBABILITY))


@dataclass(frozen=True, eq=False)
class _BinnedClass:
    """The rows of one class in bins of nearly equal scores, weighted to the class probability `prior`."""

    class_scores: ClassScores
    prior: float

    @cached_property
    def start_indices(self) -> Array:
        scores = self.class_scores.scores
        if len(scores) <= MAX_UNBINNED_ROWS:
            return np.arange(len(scores))
        min_log_odds, max_log_odds = _compute_log_odds(scores[[0, -1]])
        edges = expit(np.arange(min_log_odds, max_log_odds, BIN_WIDTH_LOG_ODDS)[1:])
        return np.unique(np.append(0, np.searchsorted(scores, edges)))

    def _sum_by_bin(self, weights: Array | None) -> Array:
        """Return the sum of `weights` in each bin, or the row count of each bin if `weights` is None."""
        if weights is None:
            return np.diff(self.start_indices, append=len(self.class_scores))
        return np.add.reduceat(weights, self.start_indices)

    @cached_property
    def mass(self) -> Array:
        return self._sum_by_bin(self.class_scores.weights) * self.prior / self.class_scores.total_weight

    @property
    def row_mass(self) -> Array:
        """The mean mass of one row in each bin."""
        return self.mass / self._sum_by_bin(None)

    @cached_property
    def mean_scores(self) -> Array:
        score_sums = np.add.reduceat(self.class_scores.apply_weights(self.class_scores.scores), self.start_indices)
        return score_sums / self._sum_by_bin(self.class_scores.weights)

    def weight_influence(self, influence: Array) -> Array:
        """Return the weighted `influence`: one entry per row if there are groups, otherwise one per bin.

        Both forms have the same sum of squares.
        """
        class_scores, weights = self.class_scores, self.class_scores.weights
        if class_scores.groups is None:
            factors = np.sqrt(self._sum_by_bin(None if weights is None else weights**2))
        else:
            influence = influence.repeat(self._sum_by_bin(None), axis=0)
            factors = class_scores.apply_weights(np.ones(len(class_scores)))
        return influence * factors[:, None] * self.prior / class_scores.total_weight


class _BinnedSample:
    """The bins of both classes, positives first, reweighted to `prevalence`."""

    def __init__(self, scores: Scores, prevalence: float | None) -> None:
        self.source = scores
        self.prevalence = prevalence or scores.prevalence
        self.is_prevalence_known = not is_estimated(prevalence)
        self.classes = [
            _BinnedClass(class_scores=scores.positives, prior=self.prevalence),
            _BinnedClass(class_scores=scores.negatives, prior=1 - self.prevalence),
        ]
        self.scores = np.concatenate([bins.mean_scores for bins in self.classes])
        self.mass = np.concatenate([bins.mass for bins in self.classes])
        self.labels = np.arange(len(self.mass)) < len(self.classes[0].mass)
        self.log_odds = _compute_log_odds(self.scores)

    def estimate_covariance(self, influence: Array) -> Array:
        """Return the sandwich covariance of estimators whose influence function in each bin is `influence`."""
        class_influences = [influence[self.labels], influence[~self.labels]]
        if self.is_prevalence_known:
            class_influences = [
                values - bins.mass @ values / bins.prior
                for values, bins in zip(class_influences, self.classes, strict=True)
            ]
        contributions = np.concatenate(
            [bins.weight_influence(values) for values, bins in zip(class_influences, self.classes, strict=True)]
        )
        if self.source.groups is not None:
            codes = pd.factorize(np.concatenate([np.asarray(bins.class_scores.groups) for bins in self.classes]))[0]
            contributions = np.column_stack([np.bincount(codes, column) for column in contributions.T])
        return contributions.T @ contributions

    def fit_logistic_regression(
        self, design: Array, initial_coefficients: Array, offset: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """Return the coefficients of the columns of `design`, and their covariance."""
        scale = 1 / min(self.prevalence, 1 - self.prevalence)

        def compute_loss_and_gradient(coefficients: Array) -> tuple[float, Array]:
            log_odds = design @ coefficients + offset
            loss = self.mass @ (np.logaddexp(0, log_odds) - self.labels * log_odds)
            return scale * loss, scale * (self.mass * (expit(log_odds) - self.labels)) @ design

        def compute_hessian(coefficients: Array) -> Array:
            probabilities = expit(design @ coefficients + offset)
            return scale * (design.T * (self.mass * probabilities * (1 - probabilities))) @ design

        coefficients = minimize(
            compute_loss_and_gradient,
            initial_coefficients,
            jac=True,
            hess=compute_hessian,
            method="trust-exact",
            options={"gtol": GRADIENT_TOLERANCE},
        ).x
        probabilities = expit(design @ coefficients + offset)
        sensitivities = design @ np.linalg.pinv(compute_hessian(coefficients) / scale)
        row_masses = np.concatenate([bins.row_mass for bins in self.classes])
        leverages = row_masses * probabilities * (1 - probabilities) * (sensitivities * design).sum(axis=1)
        # The fit shrinks the residual of a row with high leverage. This is the HC3 correction for that.
        residuals = (self.labels - probabilities) / (1 - np.minimum(leverages, MAX_LEVERAGE))
        influence = residuals[:, None] * sensitivities
        return coefficients, self.estimate_covariance(influence)

    def compute_half_width(self, variance: Array, level: float) -> Array:
        """Return the half-width of an interval, from Student's t: the sandwich estimator is biased low for few rows."""
        effective_count = min(bins.class_scores.effective_count for bins in self.classes)
        return stdtrit(max(effective_count - 1, 1), (1 + level) / 2) * np.sqrt(np.maximum(variance, 0))


def measure_calibration(
    scores: Scores, *, prevalence: float | None = None, level: float | None = CONFIDENCE_LEVEL
) -> Estimates:
    """Return the calibration slope (ideally 1), the intercept with the slope fixed at 1 (ideally 0), and O/E."""
    if not scores.are_probabilities:
        reason = "the scores lie outside 0 to 1, so they are not probabilities"
        return dict.fromkeys(CALIBRATION_METRICS, Interval(math.nan, reason=reason))
    sample = _BinnedSample(scores, prevalence)
    ones = np.ones((len(sample.mass), 1))
    expected_rate = max(sample.mass @ sample.scores, MIN_PROBABILITY)

    def build_interval(value: float, variance: Array, inverse_link: Callable[[Array], Array] = np.asarray) -> Interval:
        half_width = math.nan if level is None else sample.compute_half_width(variance, level)
        return Interval(*inverse_link(value + np.array([0, -half_width, half_width])).tolist())

    log_ratio = math.log(sample.prevalence / expected_rate)
    log_ratio_covariance = sample.estimate_covariance(
        (sample.labels / sample.prevalence - sample.scores / expected_rate)[:, None]
    )
    [intercept], intercept_covariance = sample.fit_logistic_regression(ones, np.array([log_ratio]), sample.log_odds)
    slope = Interval(math.nan, reason="the scores are all equal, or those of the classes do not overlap")
    if _has_class_overlap(scores):
        coefficients, covariance = sample.fit_logistic_regression(
            np.column_stack([ones, sample.log_odds]), np.array([intercept, 1.0])
        )
        slope = build_interval(coefficients[1], covariance[1, 1])
    intervals = (
        slope,
        build_interval(intercept, intercept_covariance[0, 0]),
        build_interval(log_ratio, log_ratio_covariance[0, 0], np.exp),
    )
    return dict(zip(CALIBRATION_METRICS, intervals, strict=True))


def fit_smooth_curve(scores: Scores, *, prevalence: float | None = None) -> pd.DataFrame:
    """Return the event rate at each score, with a pointwise band, from a restricted cubic spline in the log-odds.

    The knots are quantiles with both classes weighted equally, since quantiles of the rows would miss the positives.
    The table is empty if the scores of the classes do not overlap.
    """
    if not _has_class_overlap(scores):
        return pd.DataFrame(columns=["score", "observed", "low", "high"], dtype=float)
    sample = _BinnedSample(scores, prevalence)
    balanced_weights = sample.mass / np.where(sample.labels, sample.prevalence, 1 - sample.prevalence)
    has_four_knots = scores.positives.effective_count >= MIN_POSITIVES_FOR_FOUR_KNOTS
    knot_quantiles = FOUR_KNOT_QUANTILES if has_four_knots else THREE_KNOT_QUANTILES
    curve_start, *knots, curve_end = np.quantile(
        sample.log_odds,
        [CURVE_START_QUANTILE, *knot_quantiles, CURVE_END_QUANTILE],
        weights=balanced_weights,
        method="inverted_cdf",
    )
    design = _build_spline_basis(sample.log_odds, np.unique(knots))
    coefficients, covariance = sample.fit_logistic_regression(design, np.eye(design.shape[1])[1])
    grid = np.linspace(curve_start, curve_end, CURVE_POINT_COUNT)
    grid_design = _build_spline_basis(grid, np.unique(knots))
    fitted = grid_design @ coefficients
    half_width = sample.compute_half_width(((grid_design @ covariance) * grid_design).sum(axis=1), CONFIDENCE_LEVEL)
    columns = {"score": grid, "observed": fitted, "low": fitted - half_width, "high": fitted + half_width}
    return pd.DataFrame({name: expit(log_odds) for name, log_odds in columns.items()})


def _has_class_overlap(scores: Scores) -> bool:
    min_positive, max_positive = _compute_log_odds(scores.positives.scores[[0, -1]])
    min_negative, max_negative = _compute_log_odds(scores.negatives.scores[[0, -1]])
    return bool(min_positive < max_negative and min_negative < max_positive)


def _build_spline_basis(values: Array, knots: Array) -> Array:
    """Return a restricted cubic spline basis, which is linear beyond the boundary knots.

    Its columns are a constant, `values`, and a cubic term for each of `knots` but the last two.
    """

    def compute_truncated_cubic(knot: float) -> Array:
        return (np.maximum(values - knot, 0) ** 3 - np.maximum(values - knots[-1], 0) ** 3) / (knots[-1] - knot)

    terms = [
        (compute_truncated_cubic(knot) - compute_truncated_cubic(knots[-2])) / np.ptp(knots) for knot in knots[:-2]
    ]
    return np.column_stack([np.ones(len(values)), values, *terms])
