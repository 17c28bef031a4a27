"""Estimate a batch's alert rate, prevalence, precision, recall and misses: from labels if possible, else scores."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..runtime.metrics.scores import Array, compute_effective_count
from ..stats.bootstrap import Bootstrap
from ..stats.estimates import Estimates, Interval
from ..stats.intervals import measure_metrics
from ..stats.tables import compute_exact_bounds
from .audit_sampling import Strata, estimate_from_audit
from .label_coverage import LabelledSample, enclose_intervals, find_labelled_sample, iter_extreme_labels
from .labels import UNKNOWN_LABEL
from .mixture import Mixture
from .scanner import ScoredBatch
from .score_reference import STEP_COUNT, ScoreReference

ESTIMATED_METRICS = ("alert_rate", "prevalence", "precision", "recall", "fpr", "missed")
THRESHOLD_METRICS = ("alert_rate", "precision", "recall", "fpr")
MIN_NEGATIVE_SHARE = 1e-9  # the floor on the denominator of an audit's FPR


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchEstimates:
    row_count: int
    alert_count: int
    estimates: Estimates
    score_based_metrics: frozenset[str]  # estimated from the scores, without labels
    mixture: Mixture | None
    is_contradicted: bool = False  # the alerts' labels contradict the score-based precision


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchEstimator:
    batch: ScoredBatch
    reference: ScoreReference | None
    ranks_by_cost: bool = False

    @cached_property
    def strata(self) -> Strata:
        return Strata(scores=self.batch.scores, flags=self.batch.flags)

    @cached_property
    def sample(self) -> LabelledSample:
        return find_labelled_sample(self.batch.labels, self.strata)

    @cached_property
    def usable_mask(self) -> Array:
        """The labelled rows of `sample`."""
        return self.sample.mask & (self.batch.labels != UNKNOWN_LABEL)

    @cached_property
    def missing_mask(self) -> Array:
        """The rows of `sample` whose label is missing."""
        return self.sample.mask & ~self.usable_mask

    @cached_property
    def extreme_batches(self) -> list[ScoredBatch]:
        """The batch with each extreme assignment of its missing labels. It is empty if no label is missing."""
        assignments = iter_extreme_labels(self.batch.labels, self.missing_mask, self.batch.flags)
        return [replace(self.batch, labels=labels) for labels in assignments]

    def estimate_metrics(self, index: Array | None = None) -> BatchEstimates:
        """Estimate `ESTIMATED_METRICS` for the rows at `index`, by default for the full batch."""
        batch = self.batch if index is None else self.batch.select_rows(index)
        measured = enclose_intervals(
            self._measure_labels(self.batch, self.usable_mask, index),
            [self._measure_labels(extreme, self.sample.mask, index) for extreme in self.extreme_batches],
        )
        if "alert_rate" not in measured or self.extreme_batches:
            measured["alert_rate"] = measure_rate(batch, batch.flags)  # of all rows, with or without a label
        step_counts = mixture = None
        # The full batch always gets the goodness-of-fit test. A period needs the mixture only for its prevalence.
        if self.reference and (index is None or "prevalence" not in measured):
            step_counts = _count_steps(batch)
            mixture = self.reference.fit_mixture(step_counts)
        score_based: Estimates = {}
        is_contradicted = False
        if "prevalence" not in measured:
            score_based, is_contradicted = self._estimate_from_scores(batch, step_counts, mixture, measured)
        undefined = Interval(math.nan, reason="it takes labels for unflagged rows, which an audit picks")
        return BatchEstimates(
            row_count=len(batch),
            alert_count=int(batch.flags.sum()),
            estimates=dict.fromkeys(ESTIMATED_METRICS, undefined) | score_based | measured,
            score_based_metrics=frozenset(
                name for name in score_based.keys() - measured.keys() if not score_based[name].reason
            ),
            mixture=mixture,
            is_contradicted=is_contradicted,
        )

    def _measure_labels(self, full_batch: ScoredBatch, usable_mask: Array, index: Array | None) -> Estimates:
        """Return the metrics that the labels of the rows in `usable_mask` give, for the rows at `index`."""
        if self.sample.coverage == "none":
            return {}
        batch = full_batch if index is None else full_batch.select_rows(index)
        is_usable = usable_mask if index is None else usable_mask[index]
        if self.sample.is_full_batch:
            return _measure_labelled_rows(batch if is_usable.all() else batch.select_rows(is_usable))
        is_positive = is_usable & (batch.labels == 1)
        measured = {"precision": measure_rate(batch, is_positive, is_usable & batch.flags, "nothing is flagged")}
        if self.sample.coverage == "audit":
            # A period is estimated with the sampling weights of the full batch.
            row_strata, stratum_count = self.strata.row_strata, len(self.strata.stratum_indices)
            positive_strata = (row_strata if index is None else row_strata[index])[is_positive]
            measured |= estimate_from_audit(
                stratum_sizes=np.array(list(map(len, self.strata.stratum_indices))),
                sample_sizes=np.bincount(row_strata[usable_mask], minlength=stratum_count),
                positive_counts=np.bincount(positive_strata, minlength=stratum_count),
                row_count=len(batch),
            )
            negative_share = max(1 - measured["prevalence"].estimate, MIN_NEGATIVE_SHARE)
            measured["fpr"] = measure_false_alarm_rate(batch, is_usable).scale_by(1 / negative_share)
        return measured

    def _estimate_from_scores(
        self, batch: ScoredBatch, step_counts: Array | None, mixture: Mixture | None, measured: Estimates
    ) -> tuple[Estimates, bool]:
        """Return the score-based estimates, and whether the `measured` precision contradicts them."""
        if not (self.reference and mixture) or step_counts is None:
            return _build_undefined_estimates("the model had no validation rows to compare with"), False
        prevalence = self.reference.estimate_prevalence(mixture)
        if prevalence.reason:
            return _build_undefined_estimates(prevalence.reason), False
        if self.ranks_by_cost and (batch.above_threshold != batch.flags).any():
            reason = "the budget chose among the alerts by cost"
            return _build_undefined_estimates(reason) | {"prevalence": prevalence}, False
        alert_rate = measured["alert_rate"].estimate
        projected = self.reference.project_outcomes(step_counts, prevalence, alert_rate, len(batch))
        if "precision" in measured and measured["precision"].is_disjoint_from(projected["precision"]):
            reason = "the alerts' labels show that the batch is not a mix of the two known classes"
            return _build_undefined_estimates(reason), True
        return projected | {"prevalence": prevalence}, False


def _measure_labelled_rows(batch: ScoredBatch) -> Estimates:
    """Return `ESTIMATED_METRICS` for rows that all have a label, by the function that measures a study's test rows."""
    flags, is_positive = batch.flags, batch.labels == 1
    missed_count = np.sum(is_positive & ~flags)
    measured = {
        "prevalence": measure_rate(batch, is_positive, empty_reason="no row has a label"),
        "missed": Interval.from_bounds(missed_count, missed_count, missed_count),
    }
    if (scores := batch.to_scores()) is not None:
        threshold = scores.broadcast_threshold(batch.threshold)
        return measured | measure_metrics(Bootstrap(scores), THRESHOLD_METRICS, threshold=threshold)
    # The bootstrap needs both classes.
    return measured | {
        "alert_rate": measure_rate(batch, flags, empty_reason="no row has a label"),
        "precision": measure_rate(batch, is_positive, flags, "nothing is flagged"),
        "recall": measure_rate(batch, flags, is_positive, "the rows hold no positives"),
        "fpr": measure_rate(batch, flags, ~is_positive, "the rows hold no negatives"),
    }


def _build_undefined_estimates(reason: str) -> Estimates:
    return dict.fromkeys(("prevalence", "precision", "missed"), Interval(math.nan, reason=reason))


def measure_rate(
    batch: ScoredBatch, indicator: Array, subset: Array | slice = slice(None), empty_reason: str = ""
) -> Interval:
    """Return the weighted mean of `indicator` over `subset`, with a Clopper-Pearson interval for the effective count.

    If `subset` is empty or has zero weight, return NaN with `empty_reason`.
    """
    weights = None if batch.weights is None else batch.weights[subset]
    groups = None if batch.groups is None else batch.groups[subset]
    indicator = indicator[subset]
    if not len(indicator) or (weights is not None and not weights.any()):
        return Interval(math.nan, reason=empty_reason)
    rate = float(np.average(indicator, weights=weights))
    effective_count = compute_effective_count(len(indicator), weights, groups)
    return Interval.from_bounds(rate, *compute_exact_bounds(rate, effective_count))


def measure_false_alarm_rate(batch: ScoredBatch, is_usable: Array) -> Interval:
    """Return the false alarms' share of all rows, a lower bound on the FPR. Unlabelled alerts are not counted."""
    return measure_rate(batch, batch.flags & is_usable & (batch.labels == 0))


def _count_steps(batch: ScoredBatch) -> Array:
    """Return the effective row count in each step. Each row is split evenly among its fold models' steps."""
    assert batch.steps is not None
    counts = np.sum([np.bincount(fold_steps, batch.weights, STEP_COUNT) for fold_steps in batch.steps.T], axis=0)
    return counts * compute_effective_count(len(batch), batch.weights, batch.groups) / counts.sum()
