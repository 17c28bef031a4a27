"""Paired comparisons of scorers of the same rows. A threshold metric is compared at matched operating points.

At each scorer's own threshold, recall would favour the one that flags more rows. These comparisons depend only on the
rankings, and change no stored threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from ..runtime.decision.policies import Policy
from ..runtime.metrics.formulas import METRICS, build_operating_point
from ..runtime.metrics.scores import Array, Scores
from .bootstrap import MIN_DENOMINATOR, Bootstrap
from .differences import Difference, MetricDraws, compute_differences, draw_paired_metric
from .estimates import CONFIDENCE_LEVEL
from .runs import ScoredRun

# Each draw selects its threshold among these multiples of the observed alert count.
ALERT_COUNT_MULTIPLES = np.exp(2.5 * np.linspace(-1, 1, 31) ** 3 + 0.5 * np.linspace(-1, 1, 31))
CONSTRAINT_TOLERANCE = 1e-9  # in the unit of the matched metric


@dataclass(frozen=True, kw_only=True)
class MatchingConstraint:
    """The `value` at which both scorers' `metric` is fixed: `alert_rate`, `fpr`, `recall` or `precision`."""

    metric: str
    value: float

    @property
    def policy(self) -> Policy:
        names = {"alert_rate": "budget", "fpr": "max_fpr", "recall": "min_recall", "precision": "min_precision"}
        return Policy(names[self.metric], self.value)


def get_matched_metric(metric: str, policy: Policy) -> str | None:
    """Return the metric that is fixed when scorers under `policy` are compared by `metric`, if one is needed."""
    if not METRICS[metric].needs_threshold:
        return None
    return policy.constrained_metric if policy.constrained_metric and metric == policy.metric else "alert_rate"


def compare_pairs(
    pairs: Sequence[tuple[ScoredRun, ScoredRun]],
    metric: str,
    policy: Policy,
    prevalence: float | None,
    *,
    level: float = CONFIDENCE_LEVEL,
    margin: float = np.nan,
) -> list[Difference]:
    """Return the difference in `metric` within each (challenger, baseline) of `pairs`, with simultaneous intervals."""
    get_rank_bootstrap = cache(_build_rank_bootstrap)

    @cache
    def draw_run_metric(run: ScoredRun, constraint: MatchingConstraint | None) -> MetricDraws:
        if constraint is None or np.isnan(constraint.value):
            return draw_paired_metric(run.paired_bootstrap, metric, prevalence=prevalence, threshold=np.nan)
        return _draw_matched_metric(
            get_rank_bootstrap(run), metric, constraint, prevalence or run.test_scores.prevalence
        )

    pair_draws = []
    for challenger, baseline in pairs:
        constraint = _choose_constraint((challenger, baseline), metric, policy, prevalence)
        pair_draws.append((draw_run_metric(challenger, constraint), draw_run_metric(baseline, constraint)))
    return compute_differences(pair_draws, metric, level=level, margin=margin)


def _choose_constraint(
    pair: Sequence[ScoredRun], metric: str, policy: Policy, prevalence: float | None
) -> MatchingConstraint | None:
    """Return the constraint of `policy` if it is on the matched metric, otherwise the mean alert rate of `pair`."""
    if (matched_metric := get_matched_metric(metric, policy)) is None:
        return None
    if matched_metric == policy.constrained_metric:
        return MatchingConstraint(metric=matched_metric, value=policy.value)
    mean_alert_rate = float(np.mean([run.compute_alert_rate(prevalence) for run in pair]))
    return MatchingConstraint(metric=matched_metric, value=mean_alert_rate)


def _build_rank_bootstrap(run: ScoredRun) -> Bootstrap:
    """Return a paired bootstrap of `run`.

    Scores that are comparable only within a fold become percentile ranks, so that all folds have the same alert rate.
    """
    if not (scores := run.test_scores).within_folds:
        return run.paired_bootstrap
    return Bootstrap(
        scores.replace_scores(pd.Series(scores.scores).groupby(scores.folds).rank(pct=True).to_numpy()), paired=True
    )


def _draw_matched_metric(
    bootstrap: Bootstrap, metric: str, constraint: MatchingConstraint, prevalence: float
) -> MetricDraws:
    """Return the draws of `metric`, each at the operating point where that draw meets `constraint`."""
    scores = bootstrap.scores
    observed_threshold = constraint.policy.choose_threshold(scores, prevalence)
    thresholds = _build_threshold_grid(scores, observed_threshold)
    points = build_operating_point(scores, prevalence=prevalence, threshold=thresholds)

    def draw_at_thresholds(name: str) -> Array:
        return np.array(
            [bootstrap.draw_metric(name, prevalence=prevalence, threshold=threshold) for threshold in thresholds]
        )

    [estimate] = _interpolate_at_constraint(
        constraint, METRICS[constraint.metric].formula(points)[:, None], METRICS[metric].formula(points)[:, None]
    )
    draws = _interpolate_at_constraint(constraint, draw_at_thresholds(constraint.metric), draw_at_thresholds(metric))
    fixed_threshold_draws = draw_paired_metric(
        bootstrap, metric, prevalence=prevalence, threshold=min(observed_threshold, thresholds[1])
    )
    return replace(fixed_threshold_draws, value=float(estimate), draws=draws)


def _build_threshold_grid(scores: Scores, center: float) -> Array:
    """Return descending thresholds, from one that flags no row to one that flags all, densest around `center`."""
    descending = scores.distinct_scores[::-1]
    center_rank = np.count_nonzero(descending >= center)
    ranks = np.concatenate(
        [np.rint((center_rank + 1) * ALERT_COUNT_MULTIPLES), center_rank + np.arange(-1, 2), [1, len(descending)]]
    )
    return np.append(np.inf, descending[np.unique(np.clip(ranks, 1, len(descending)).astype(int)) - 1])


def _interpolate_at_constraint(constraint: MatchingConstraint, matched_values: Array, values: Array) -> Array:
    """Return, for each column, `values` interpolated to where `matched_values` reaches `constraint.value`.

    Rows are descending thresholds. Linear interpolation from the last one within `constraint` toward the next is
    equivalent to flagging tied rows at random.
    """
    # Precision is undefined if no row is flagged. That threshold violates no minimum, and takes the next one's value.
    excess = np.nan_to_num(
        constraint.value - matched_values if constraint.metric == "precision" else matched_values - constraint.value
    )
    values = np.where(np.isnan(values), values[1], values)
    is_within = excess <= (-CONSTRAINT_TOLERANCE if constraint.metric == "recall" else CONSTRAINT_TOLERANCE)
    is_within[0] = True
    columns = np.arange(matched_values.shape[1])
    last_rows = len(matched_values) - 1 - is_within[::-1].argmax(axis=0)
    next_rows = np.minimum(last_rows + 1, len(matched_values) - 1)
    last_excess, next_excess = excess[last_rows, columns], excess[next_rows, columns]
    fraction = np.clip(-last_excess / np.maximum(next_excess - last_excess, MIN_DENOMINATOR), 0, 1)
    return values[last_rows, columns] + fraction * (values[next_rows, columns] - values[last_rows, columns])
