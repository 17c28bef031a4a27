"""Point estimates of metrics, with confidence intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime.metrics.formulas import METRICS, STANDARD_METRICS, OperatingPoint, build_operating_point, compute_metric
from ..runtime.metrics.scores import Array, FoldThresholds, Scores, Threshold
from .bootstrap import DRAW_COUNT, Bootstrap
from .calibration import CALIBRATION_METRICS, measure_calibration
from .estimates import CONFIDENCE_LEVEL, Estimates, Interval

EVALUATED_METRICS = (*STANDARD_METRICS, *CALIBRATION_METRICS)  # every run logs these, with their bounds
TRUNCATION_TOLERANCE = 1e-9  # keeps `int` from truncating a draw count such as 49.999... to 49


@dataclass(frozen=True, kw_only=True)
class IntervalInflation:
    """Adjustments that widen a metric's interval beyond the percentile interval of its draws."""

    # Outer folds estimate the performance of the saved model, which is none of theirs and is trained on more rows. So
    # the distance to each bound is multiplied by these factors: (worse, better). `benchmarks.assessments` chose them.
    outer_fold_factors: tuple[float, float] = (1.15, 1.3)
    # The pseudo-count at the sample prevalence. It grows to 1 as a projection increases the weight of each negative.
    pseudo_count: float = 1.0
    # For a weak scorer, the draws exceed the estimate, just as the estimate exceeds the true value.
    is_biased_upward: bool = False


INTERVAL_INFLATIONS = {
    "average_precision": IntervalInflation(outer_fold_factors=(1.05, 1.2), pseudo_count=0.6, is_biased_upward=True)
}


def measure_metrics(
    bootstrap: Bootstrap,
    names: Iterable[str] = STANDARD_METRICS,
    *,
    prevalence: float | None = None,
    threshold: Threshold = np.nan,
    level: float | None = CONFIDENCE_LEVEL,
) -> Estimates:
    """Return the metrics `names` at `prevalence`. It is fixed unless it `is_estimated`; None means as sampled."""
    point = build_operating_point(bootstrap.scores, prevalence=prevalence, threshold=threshold)
    names = list(names)
    calibration: Estimates = {}
    if any(name in CALIBRATION_METRICS for name in names):
        calibration = measure_calibration(bootstrap.scores, prevalence=prevalence, level=level)
    estimates: Estimates = {}
    for name in names:
        if name in calibration:
            estimates[name] = calibration[name]
            continue
        value, reason = compute_metric(name, point)
        if reason or level is None:
            estimates[name] = Interval(value, reason=reason)
            continue
        low, high = _compute_bounds(bootstrap, name, value, point.prevalence, threshold, level)
        estimates[name] = Interval(value, float(low), float(high))
    return estimates


def measure_across_prevalences(bootstrap: Bootstrap, name: str, *, prevalences: Array, threshold: Threshold) -> Array:
    """Return a row (estimate, low, high) for each of `prevalences`: `measure_metrics` for one threshold metric.

    An array cannot hold an `EstimatedPrevalence`, so an element that equals the sample prevalence means as sampled.
    """
    if math.isnan(threshold):
        return np.full((len(prevalences), 3), np.nan)
    scores = bootstrap.scores
    values = METRICS[name].formula(
        OperatingPoint(
            scores, positives=scores.positives, negatives=scores.negatives, prevalence=prevalences, threshold=threshold
        )
    )
    values = np.broadcast_to(values, len(prevalences))
    low, high = _compute_bounds(bootstrap, name, values, prevalences[:, None], threshold, CONFIDENCE_LEVEL)
    intervals = np.column_stack([values, low, high])
    if (is_sampled := prevalences == scores.prevalence).any():
        intervals[is_sampled] = measure_metrics(bootstrap, [name], threshold=threshold)[name][:3]
    return intervals


def _compute_bounds(
    bootstrap: Bootstrap, name: str, value: Any, prevalence: Any, threshold: Threshold, level: float
) -> tuple[Any, Any]:
    """Return the bounds around the estimate `value`. They also cover the saved model's operating point."""
    scores = bootstrap.scores
    low, high = _compute_inflated_bounds(bootstrap, name, value, prevalence, threshold, level)
    if METRICS[name].needs_threshold and (model_threshold := _get_model_threshold(scores, threshold)) is not None:
        point = OperatingPoint(
            scores,
            positives=scores.positives,
            negatives=scores.negatives,
            prevalence=np.squeeze(prevalence),
            threshold=model_threshold,
        )
        model_low, model_high = _compute_inflated_bounds(
            bootstrap, name, METRICS[name].formula(point), prevalence, model_threshold, level
        )
        low, high = np.fmin(low, model_low), np.fmax(high, model_high)
    # Draws are summed in float32, whose rounding error can put a fraction just outside [0, 1].
    return (np.maximum(low, 0.0), np.minimum(high, 1.0)) if METRICS[name].is_fraction else (low, high)


def _get_model_threshold(scores: Scores, threshold: Threshold) -> Threshold | None:
    """Return the saved model's threshold on the scale of `scores`, or None if every fold already uses it."""
    if not isinstance(threshold, FoldThresholds):
        return None
    if threshold.equivalent_by_fold:
        return FoldThresholds(threshold.equivalent_by_fold, threshold.model_threshold)
    if any(abs(fold_threshold - threshold.model_threshold) > 0 for fold_threshold in threshold.by_fold):
        return scores.broadcast_threshold(threshold.model_threshold)
    return None


def _compute_inflated_bounds(
    bootstrap: Bootstrap, name: str, value: Any, prevalence: Any, threshold: Threshold, level: float
) -> tuple[Any, Any]:
    """Return the percentile bounds around the estimate `value`, widened if the scores come from outer folds."""
    low, high = _compute_percentile_bounds(bootstrap, name, value, prevalence, threshold, level)
    if bootstrap.scores.folds is None:
        return low, high
    worse, better = INTERVAL_INFLATIONS.get(name, IntervalInflation()).outer_fold_factors
    low_factor, high_factor = (better, worse) if METRICS[name].sign < 0 else (worse, better)
    floor = -np.inf if name in ("saving", "net_benefit") else np.minimum(low, 0)
    return np.maximum(value - low_factor * (value - low), floor), value + high_factor * (high - value)


def _compute_percentile_bounds(
    bootstrap: Bootstrap, name: str, value: Any, prevalence: Any, threshold: Threshold, level: float
) -> tuple[Any, Any]:
    inflation = INTERVAL_INFLATIONS.get(name, IntervalInflation())
    prevalence_ratio = max(1.0, bootstrap.scores.prevalence / float(np.min(prevalence)))
    pseudo_count = round(min(inflation.pseudo_count * prevalence_ratio, 1.0), 1)
    lower_draws, upper_draws = bootstrap.draw_extremes(
        name, prevalence=prevalence, threshold=threshold, pseudo_count=pseudo_count
    )
    if inflation.is_biased_upward:
        bias = bootstrap.draw_metric(name, prevalence=prevalence, threshold=threshold).mean() - value
        lower_draws = lower_draws - max(0.0, bias)
    if np.ndim(lower_draws) == 0:
        return value, value  # The metric does not depend on any row.
    tail_index = max(int(DRAW_COUNT * (1 - level) / 2 + TRUNCATION_TOLERANCE) - 1, 0)
    low = np.partition(lower_draws, tail_index)[..., tail_index]
    high = np.partition(upper_draws, -1 - tail_index)[..., -1 - tail_index]
    return np.minimum(low, value), np.maximum(high, value)
