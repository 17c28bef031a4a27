"""Differences in a metric between scorers, with simultaneous confidence intervals and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri, stdtrit

from ..runtime.metrics.formulas import F_BETA_PATTERN, METRICS, build_operating_point, compute_metric
from ..runtime.metrics.scores import Array, Threshold
from .bootstrap import Bootstrap
from .estimates import CONFIDENCE_LEVEL

Verdict = Literal["better", "worse", "no gain", "cannot tell"]
MIN_INFLUENTIAL_NEGATIVES = 3
ONE_SIDED_LEVEL = 0.95
# Two saved models differ by more than the means of their outer folds. `benchmarks.assessments` chose this factor.
OUTER_FOLD_INFLATION = 1.5
# Converts the mean distance between the lower and upper draws of `Bootstrap.draw_extremes` to a standard error.
EXTREMES_RANGE_IN_STANDARD_ERRORS = 4
MIN_STANDARD_DEVIATION = 1e-12  # prevents division by zero


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricDraws:
    """The point estimate of one scorer's metric, with its bootstrap draws."""

    value: float
    draws: Array
    pseudo_error: float  # the standard error due to one pseudo-observation
    effective_count: float  # the effective sample size of the metric
    error_inflation: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Challenger minus baseline. A gain is a difference in the better direction, in the unit of the metric."""

    estimate: float
    low: float
    high: float
    verdict: Verdict
    gain_at_most: float = np.nan  # a one-sided upper confidence bound, not adjusted for multiplicity
    margin: float = np.nan  # the smallest gain of practical importance


def draw_paired_metric(
    bootstrap: Bootstrap, metric: str, *, prevalence: float | None, threshold: Threshold
) -> MetricDraws:
    """Return the draws of `metric` for one side of a comparison. Pairing needs a `bootstrap` with `paired=True`."""
    point = build_operating_point(bootstrap.scores, prevalence=prevalence, threshold=threshold)
    value, reason = compute_metric(metric, point)
    if reason:
        return MetricDraws(value=np.nan, draws=np.empty(0), pseudo_error=np.nan, effective_count=0)
    lower_draws, upper_draws = bootstrap.draw_extremes(metric, prevalence=point.prevalence, threshold=threshold)
    draws = bootstrap.draw_metric(metric, prevalence=point.prevalence, threshold=threshold)
    effective_count = bootstrap.scores.positives.effective_count
    if metric in ("average_precision", "precision") or F_BETA_PATTERN.fullmatch(metric):
        # At a lower prevalence, these depend on the few top negatives whose total weight equals that of the positives.
        influential_count = bootstrap.scores.negatives.effective_count * point.prevalence / (1 - point.prevalence)
        effective_count = min(effective_count, MIN_INFLUENTIAL_NEGATIVES + influential_count)
    return MetricDraws(
        value=value,
        draws=draws,
        pseudo_error=float(np.mean(upper_draws - lower_draws)) / EXTREMES_RANGE_IN_STANDARD_ERRORS,
        effective_count=effective_count,
        error_inflation=1.0 if point.source.folds is None else OUTER_FOLD_INFLATION,
    )


def compute_differences(
    pairs: Sequence[tuple[MetricDraws, MetricDraws]],
    metric: str,
    *,
    paired: Sequence[bool] | None = None,
    level: float = CONFIDENCE_LEVEL,
    margin: float = np.nan,
) -> list[Difference]:
    """Return the difference within each (challenger, baseline) of `pairs`, with simultaneous coverage `level`.

    "No strategy gains more than `margin`" is an intersection-union test: it holds only if it holds for each pair. So
    the bound behind "no gain" needs no multiplicity adjustment. For a loss or a cost, `margin` is a fraction of the
    baseline's value.
    """
    differences = [Difference(estimate=np.nan, low=np.nan, high=np.nan, verdict="cannot tell")] * len(pairs)
    defined_indices = [
        index for index, (challenger, baseline) in enumerate(pairs) if np.isfinite(challenger.value - baseline.value)
    ]
    if not defined_indices:
        return differences
    draws = np.array(
        [_subtract_draws(*pairs[index], is_paired=not paired or paired[index]) for index in defined_indices]
    )
    standard_deviations = draws.std(axis=1)
    absolute_z_scores = (
        np.abs(draws - draws.mean(axis=1, keepdims=True))
        / np.maximum(standard_deviations, MIN_STANDARD_DEVIATION)[:, None]
    )
    max_difference = 1.0 if METRICS[metric].is_fraction else np.inf
    sign = METRICS[metric].sign
    normal_quantile = ndtri((1 + level) / 2)
    multiplicity_factor = max(np.quantile(absolute_z_scores.max(axis=0), level) / normal_quantile, 1)
    for index, standard_deviation in zip(defined_indices, standard_deviations, strict=True):
        challenger, baseline = pairs[index]
        # The bootstrap underestimates the variance of a small sample, so correct it and use Student's t.
        sample_size = max(min(challenger.effective_count, baseline.effective_count), 2.0)
        pseudo_error = (challenger.pseudo_error + baseline.pseudo_error) / 2
        standard_error = np.sqrt((sample_size + 1) / (sample_size - 1)) * np.hypot(standard_deviation, pseudo_error)
        standard_error *= max(challenger.error_inflation, baseline.error_inflation)
        half_width = float(multiplicity_factor * stdtrit(sample_size - 1, (1 + level) / 2) * standard_error)
        estimate = challenger.value - baseline.value
        gain = estimate * sign
        max_gain = min(float(gain + stdtrit(sample_size - 1, ONE_SIDED_LEVEL) * standard_error), max_difference)
        absolute_margin = margin if sign > 0 else margin * baseline.value
        differences[index] = Difference(
            estimate=estimate,
            low=max(estimate - half_width, -max_difference),
            high=min(estimate + half_width, max_difference),
            verdict=_choose_verdict(gain=gain, half_width=half_width, max_gain=max_gain, margin=absolute_margin),
            gain_at_most=max_gain,
            margin=absolute_margin,
        )
    return differences


def _subtract_draws(challenger: MetricDraws, baseline: MetricDraws, *, is_paired: bool) -> Array:
    # Reversing the baseline's draws makes them independent of the challenger's.
    return challenger.draws - (baseline.draws if is_paired else baseline.draws[::-1])


def _choose_verdict(*, gain: float, half_width: float, max_gain: float, margin: float) -> Verdict:
    if abs(gain) > half_width:
        return "better" if gain > 0 else "worse"
    return "no gain" if max_gain < margin else "cannot tell"
