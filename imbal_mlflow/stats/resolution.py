"""Sample size estimates for precision, and the warning that a sample has too few false positives."""

import math
from dataclasses import dataclass

from scipy.special import logit

from ..runtime.metrics.formulas import build_operating_point, compute_metric
from ..runtime.metrics.scores import ClassScores, Scores, Threshold
from .estimates import Estimates, Interval

MIN_FALSE_POSITIVES = 10
DEFAULT_PRECISION_MARGIN = 0.05  # the "5 points" of `describe_unresolved_fpr`
CONTINUITY_CORRECTION_ROWS = 0.5  # replaces a count of zero


@dataclass(frozen=True, kw_only=True)
class RowsNeeded:
    """Row counts to add to an evaluation set. They are NaN, with a `reason`, if no sample size can be planned."""

    more_positives: float = math.nan
    more_negatives: float = math.nan
    reason: str = ""
    is_ruled_out: bool = False  # whether the whole interval is below the target precision

    def __str__(self) -> str:
        counts = {"positives": self.more_positives, "negatives": self.more_negatives}
        description = " and ".join(f"{count:,.0f} more {name}" for name, count in counts.items() if count)
        return self.reason or (f"about {description}" if description else "no more rows")


def estimate_rows_needed(
    scores: Scores,
    interval: Interval,
    *,
    prevalence: float | None,
    threshold: Threshold,
    margin: float = DEFAULT_PRECISION_MARGIN,
    precision: float | None = None,
) -> RowsNeeded:
    """Return the additional rows that bring `interval` within `margin` of its estimate, or above `precision`.

    `interval` is the reported interval of the precision of `scores` at `prevalence` and `threshold`. It alone decides
    whether the target is met or ruled out. The row counts are planning estimates, which assume that the observed TPR
    and FPR hold.
    """
    estimate, low, high, reason = interval
    if math.isnan(estimate):
        return RowsNeeded(reason=f"precision is undefined, as {reason}")
    min_low, max_high = (estimate - margin, estimate + margin) if precision is None else (precision, math.inf)
    if low >= min_low and high <= max_high:
        return RowsNeeded(more_positives=0, more_negatives=0)
    if high < min_low:
        reason = f"these rows support a precision of up to {high:.3g} at this threshold, and no more"
        return RowsNeeded(reason=reason, is_ruled_out=True)
    if estimate <= min_low:
        return RowsNeeded(
            reason="the estimate does not exceed that precision, but the interval includes it, so more rows could show "
            "it or rule it out"
        )

    # With outer folds, the interval covers the folds' thresholds and the saved model's, whatever the row count.
    model_threshold = scores.broadcast_threshold(float(threshold))
    model_estimate, undefined_reason = compute_metric(
        "precision", build_operating_point(scores, prevalence=prevalence, threshold=model_threshold)
    )
    low_limit, high_limit = sorted([estimate, estimate if undefined_reason else model_estimate])
    if low_limit <= min_low or high_limit >= max_high:
        return RowsNeeded(
            reason=f"on these rows the saved model's threshold has a precision of {model_estimate:.3g}, and the "
            f"thresholds of the outer folds' own fits have {estimate:.3g}"
        )
    growth_factor = max(
        _compute_growth_factor(bound=low, target=min_low, limit=low_limit) if low < min_low else 1.0,
        _compute_growth_factor(bound=high, target=max_high, limit=high_limit) if high > max_high else 1.0,
    )
    return _allocate_rows(scores, threshold, growth_factor)


def _compute_growth_factor(*, bound: float, target: float, limit: float) -> float:
    """Return the factor of the sample size that moves a confidence `bound`, which converges to `limit`, to `target`."""
    if not (0 < bound < 1 and 0 < target < 1):
        # The log-odds are infinite, so use the distances between the proportions.
        return ((bound - limit) / (target - limit)) ** 2
    if not 0 < limit < 1:
        # If a class has no flagged row, the bound on its rate is inversely proportional to its row count.
        return math.exp(abs(logit(bound) - logit(target)))
    return float((logit(bound) - logit(limit)) / (logit(target) - logit(limit))) ** 2


def _allocate_rows(scores: Scores, threshold: Threshold, growth_factor: float) -> RowsNeeded:
    """Return the additional rows of each class that divide the variance of precision's log-odds by `growth_factor`."""
    positives, negatives = scores.positives, scores.negatives

    def count_additional_rows(class_scores: ClassScores, factor: float) -> int:
        return math.ceil(len(class_scores) * max(factor - 1, 0))

    if not negatives.count_flagged(threshold):
        return RowsNeeded(more_positives=0, more_negatives=count_additional_rows(negatives, growth_factor))
    if not positives.count_flagged(threshold):
        return RowsNeeded(more_positives=count_additional_rows(positives, growth_factor), more_negatives=0)
    positive_variance = _compute_log_rate_variance(positives, threshold)
    negative_variance = _compute_log_rate_variance(negatives, threshold)
    max_variance = (positive_variance + negative_variance) / growth_factor
    # A class may use half of `max_variance`, or all that the other class does not use.
    return RowsNeeded(
        more_positives=count_additional_rows(
            positives, positive_variance / max(max_variance / 2, max_variance - negative_variance)
        ),
        more_negatives=count_additional_rows(
            negatives, negative_variance / max(max_variance / 2, max_variance - positive_variance)
        ),
    )


def _compute_log_rate_variance(class_scores: ClassScores, threshold: Threshold) -> float:
    """Return the delta-method variance of the logarithm of the class's flag rate, which must be above 0."""
    row_count = class_scores.effective_count
    rate = min(float(class_scores.compute_flag_rate(threshold)), 1 - CONTINUITY_CORRECTION_ROWS / row_count)
    return (1 - rate) / rate / row_count


def is_unresolved(scores: Scores, *, prevalence: float, threshold: Threshold) -> bool:
    """Return whether a projection to a lower `prevalence` has fewer than `MIN_FALSE_POSITIVES` false positives."""
    is_projected_down = prevalence < scores.prevalence and not math.isnan(threshold)
    return bool(is_projected_down and scores.negatives.count_flagged(threshold) < MIN_FALSE_POSITIVES)


def describe_unresolved_fpr(
    scores: Scores, estimates: Estimates, *, prevalence: float | None, threshold: Threshold
) -> str:
    """Return a warning if `is_unresolved` holds, otherwise an empty string.

    `estimates` has the reported intervals of `fpr` and `precision`, at `prevalence` and `threshold`.
    """
    if not (prevalence and is_unresolved(scores, prevalence=prevalence, threshold=threshold)):
        return ""
    negatives, max_fpr = scores.negatives, estimates["fpr"].high
    bound_clause = "" if math.isnan(max_fpr) else f", so it may be as high as {max_fpr:.2g}"
    warning = (
        f"Too few negatives to resolve this FPR: {int(negatives.count_flagged(threshold))} of {len(negatives):,} are "
        f"flagged{bound_clause}, and precision at a prevalence of {100 * prevalence:.3g}% rests on it."
    )
    if math.isnan(estimates["precision"].low):
        return warning
    rows_needed = estimate_rows_needed(scores, estimates["precision"], prevalence=prevalence, threshold=threshold)
    if rows_needed.reason or not (rows_needed.more_positives or rows_needed.more_negatives):
        return warning
    return f"{warning} To know precision within about 5 points would take {rows_needed}."


def add_resolution_warning(
    estimates: Estimates, scores: Scores, *, prevalence: float | None, threshold: Threshold
) -> Estimates:
    """Return `estimates` with the warning of `describe_unresolved_fpr` as the `reason` of precision, if it has none."""
    precision = estimates["precision"]
    reason = precision.reason or describe_unresolved_fpr(scores, estimates, prevalence=prevalence, threshold=threshold)
    return estimates | {"precision": precision._replace(reason=reason)}
