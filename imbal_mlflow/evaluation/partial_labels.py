"""Samples that support only some metrics: those without positives, and those in which only alerts are labelled."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..data.findings import Finding
from ..runtime.errors import InputError
from ..runtime.metrics.scores import Array, Scores
from ..stats.estimates import Estimates, Interval
from ..stats.intervals import EVALUATED_METRICS
from ..stats.tables import measure_exact_rate


@dataclass(frozen=True, kw_only=True)
class PartialRun:
    estimates: Estimates
    finding: Finding
    positive: str


def is_all_flagged(scores: ArrayLike, threshold: float | None) -> bool:
    return threshold is not None and bool(np.all(np.asarray(scores, float) >= threshold))


def build_partial_run(scores: Scores, threshold: float | None, positive: str) -> PartialRun | None:
    """Return the metrics that `scores` supports, or None if it supports all of them."""
    if is_all_flagged(scores.scores, threshold) and scores.labels.any():
        defined_estimates = {"precision": _measure_proportion(scores, scores.labels)}
        reason = "only alerts have labels"
        evidence = "Every labelled row is an alert, so only their precision can be measured, as sampled."
        finding = Finding("only_alerts_labelled", "warning", evidence, "Label a sample of the unflagged rows too.")
    elif not scores.labels.any():
        if threshold is None:
            flag_rate = Interval(math.nan, reason="there is no threshold")
        else:
            flag_rate = _measure_proportion(scores, scores.scores >= threshold)
        defined_estimates = {"fpr": flag_rate, "alert_rate": flag_rate}
        reason = "the rows hold no positives"
        finding = Finding("no_positives", "warning", "The rows hold no positives, so only false alarms can be counted.")
    elif scores.labels.all():
        raise InputError(
            f"The labels contain only one class, the positive label {positive!r}. Add negative rows.",
            code="no_negatives",
        )
    else:
        return None
    undefined_estimates = dict.fromkeys(EVALUATED_METRICS, Interval(math.nan, reason=reason))
    return PartialRun(estimates=undefined_estimates | defined_estimates, finding=finding, positive=positive)


def _measure_proportion(scores: Scores, mask: Array) -> Interval:
    """Return the weighted fraction of rows where `mask` is true, with its Clopper-Pearson interval."""
    indicators = Scores(np.ones(len(mask), bool), mask.astype(float), weights=scores.weights, groups=scores.groups)
    return measure_exact_rate(indicators.positives, 0.5)  # Any threshold between the indicator values 0 and 1 works.
