"""Formatting of numbers and metric names for display."""

import math
from collections.abc import Callable

import numpy as np

from ..runtime.metrics.formulas import F_BETA_PATTERN
from ..stats.differences import Difference
from ..stats.estimates import Interval

LABEL_SHIFT_NOTE = (
    "A figure at another prevalence assumes that positives and negatives each look the same there as in the test "
    "rows, and that only their mix changes."
)
UNDEFINED = "\N{EN DASH}"
# The example population for which rates are displayed as counts.
MIN_CASE_COUNT = 10_000
MIN_EXPECTED_POSITIVES = 10
LOG10_TOLERANCE = 1e-9  # absorbs rounding error in the logarithm of a power of 10
_METRIC_DISPLAY_NAMES = {
    "missed": "positives missed",
    "roc_auc": "ROC-AUC",
    "fpr": "FPR",
    "brier": "Brier score",
    "cost": "cost per case",
    "saving": "saving per case",
    "net_benefit_flag_all": "net benefit of flagging all",
}
METRIC_DESCRIPTIONS = {
    "average_precision": "precision, averaged over all levels of recall; chance gives the prevalence",
    "roc_auc": "how often a positive outscores a negative; chance gives 0.5",
    "brier": "the mean squared error of the probabilities",
    "recall": "the share of the positives that are flagged",
    "fpr": "the share of the negatives that are flagged",
    "precision": "the share of the alerts that are positives",
    "calibration_slope": "ideally 1; under 1, the probabilities are too extreme",
    "calibration_in_the_large": "ideally 0; above 0, the probabilities are too low",
    "observed_over_expected": "ideally 1: the positives, over the sum of the probabilities",
    "net_benefit": "real alerts minus false ones for each case, priced by the costs or else by the threshold",
}


def format_metric_name(metric: str) -> str:
    if F_BETA_PATTERN.fullmatch(metric):
        return metric.upper()
    return _METRIC_DISPLAY_NAMES.get(metric, metric.replace("_", " "))


def describe_compared_metric(metric: str, matched_metric: str | None) -> str:
    """Return the display name of `metric`, and of `matched_metric` if both sides are compared at equal values of it."""
    if not matched_metric:
        return format_metric_name(metric)
    matched_name = "number of alerts" if matched_metric == "alert_rate" else format_metric_name(matched_metric)
    return f"{format_metric_name(metric)} at the same {matched_name}"


def format_number(value: float) -> str:
    """Format `value` with 3 decimals, with none from 100, and with 2 significant digits below 0.01.

    The last case keeps the interval of a rare event from rounding to 0.
    """
    if math.isnan(value):
        return UNDEFINED
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) >= 0.01 or value == 0 else f"{value:.2g}"


def format_count(value: float) -> str:
    if math.isnan(value):
        return UNDEFINED
    return f"{value:,.0f}" if abs(value) >= 10 or value == 0 else f"{value:.2g}"


def format_amount(value: float) -> str:
    """Format a cost of any magnitude, with at most 4 significant digits."""
    if math.isnan(value) or abs(value) >= 10:
        return format_count(float(f"{value:.4g}"))
    return f"{value:.3g}"


def format_percent(fraction: float) -> str:
    if math.isnan(fraction):
        return UNDEFINED
    return np.format_float_positional(100 * fraction, 3, unique=False, fractional=False, trim="-") + "%"


def format_threshold(value: float, digits: int = 3) -> str:
    """Format `value` as `--threshold` accepts it, with enough significant digits to distinguish it from 0 and 1."""
    if math.isnan(value):
        return UNDEFINED
    if 0.9 <= value < 1:
        digits += int(-math.log10(1 - value) + LOG10_TOLERANCE)  # one more for each leading 9
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def format_bounds(interval: Interval | Difference, formatter: Callable[[float], str] = format_number) -> str:
    return "" if math.isnan(interval.low) else f"{formatter(interval.low)} to {formatter(interval.high)}"


def format_interval(interval: Interval | Difference, formatter: Callable[[float], str] = format_number) -> str:
    if math.isnan(interval.estimate):
        reason = getattr(interval, "reason", "")  # `Difference` has no such field
        return f"undefined, as {reason}" if reason else "undefined"
    estimate, bounds = formatter(interval.estimate), format_bounds(interval, formatter)
    return f"{estimate} ({bounds})" if bounds else estimate


def format_signed(value: float) -> str:
    if math.isnan(value):
        return UNDEFINED
    return f"{value:+.3f}" if abs(value) >= 0.001 or value == 0 else f"{value:+.4f}"


def join_names(names: list[str]) -> str:
    """Join `names` as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def choose_case_count(prevalence: float) -> int:
    """Return the smallest power of 10, from `MIN_CASE_COUNT`, that has `MIN_EXPECTED_POSITIVES` at `prevalence`."""
    return max(MIN_CASE_COUNT, 10 ** math.ceil(math.log10(MIN_EXPECTED_POSITIVES / prevalence) - LOG10_TOLERANCE))
