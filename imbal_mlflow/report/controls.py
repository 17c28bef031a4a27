"""Precomputed text for every state of the page's controls, so that controls.js only performs lookups."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime.metrics.formulas import compute_analytic_threshold
from ..runtime.metrics.scores import Array, Threshold
from ..stats.comparison import Comparison
from ..stats.estimates import Interval
from ..stats.intervals import measure_across_prevalences
from ..stats.resolution import is_unresolved
from ..stats.runs import ScoredRun
from .formatting import UNDEFINED, choose_case_count, format_amount, format_count, format_percent, format_threshold
from .report_data import ReportData
from .tables import Cell, format_cell

ROUND_PREVALENCES = [float(f"{digit}e{power}") for power in range(-9, 0) for digit in (1, 2, 5)]
# The prevalence grid extends down to the lower of this default and the report's prevalence over the divisor.
DEFAULT_MIN_PREVALENCE = 1e-4
MIN_PREVALENCE_DIVISOR = 10
# The threshold grid consists of quantiles of the scores of each class.
POSITIVE_QUANTILE_RANGE = (0.02, 0.98)
POSITIVE_QUANTILE_COUNT = 15
NEGATIVE_QUANTILE_COUNT = 12
MAX_GRID_FPR = 0.5
# Significant digits of a grid threshold.
PROBABILITY_DIGITS = 2
SCORE_DIGITS = 3


def build_prevalence_grid(report: ReportData) -> Array:
    """Return the report's prevalences, and round prevalences from well below them up to 0.5, in ascending order."""
    report_prevalences = list(report.comparison.prevalences)
    report_labels = set(map(format_percent, report_prevalences))
    min_prevalence = min(DEFAULT_MIN_PREVALENCE, min(report_prevalences) / MIN_PREVALENCE_DIVISOR)
    round_prevalences = [
        prevalence
        for prevalence in ROUND_PREVALENCES
        if prevalence >= min_prevalence and format_percent(prevalence) not in report_labels
    ]
    return np.unique([*report_prevalences, *round_prevalences])


def build_threshold_grid(scorer: ScoredRun) -> list[float]:
    """Return `scorer.threshold`, and thresholds that range from many alerts to few, in ascending order.

    The added thresholds are rounded, so that each equals its displayed value.
    """
    scores = scorer.test_scores
    fprs = np.geomspace(1 / len(scores.negatives), MAX_GRID_FPR, NEGATIVE_QUANTILE_COUNT)
    thresholds = [
        *np.quantile(scores.positives.scores, np.linspace(*POSITIVE_QUANTILE_RANGE, POSITIVE_QUANTILE_COUNT)),
        *np.quantile(scores.negatives.scores, 1 - fprs),
    ]
    if scores.costs is not None and scores.are_probabilities:
        thresholds.append(compute_analytic_threshold(scores))
    digits = PROBABILITY_DIGITS if scores.are_probabilities else SCORE_DIGITS
    rounded = {float(format_threshold(threshold, digits)) for threshold in thresholds if math.isfinite(threshold)}
    if math.isnan(scorer.threshold):
        return sorted(rounded)
    return sorted({scorer.threshold, *rounded - {float(format_threshold(scorer.threshold))}})


def build_controls_data(report: ReportData) -> dict[str, Any]:
    """Return the data that controls.html renders and controls.js reads."""
    prevalences, case_count = build_prevalence_grid(report), choose_case_count(report.prevalence)
    has_projection = len(report.comparison.tested_scorers) > 1 or report.is_comparison
    return {
        "prevalences": list(map(format_percent, prevalences)),
        "start": int(np.searchsorted(prevalences, report.prevalence)),
        "cases": case_count,
        "one": None if report.is_comparison else _build_operating_point_data(report, prevalences, case_count),
        "all": _build_projection_data(report, prevalences, case_count) if has_projection else None,
    }


def _build_operating_point_data(report: ReportData, prevalences: Array, case_count: int) -> dict[str, Any]:
    """Return the outcomes of `report.main_scorer` for each grid threshold and each of `prevalences`."""
    scorer, scores = report.main_scorer, report.main_scorer.test_scores
    thresholds = build_threshold_grid(scorer)
    stored_index = None if math.isnan(scorer.threshold) else thresholds.index(scorer.threshold)
    applied_thresholds = [
        scorer.test_threshold if index == stored_index else scores.broadcast_threshold(threshold)
        for index, threshold in enumerate(thresholds)
    ]
    labels = list(map(format_threshold, thresholds))
    commands = None
    if report.build_scoring_command:
        commands = [
            report.build_scoring_command(None if index == stored_index else label) for index, label in enumerate(labels)
        ]
    # Without costs, flagging nothing misses exactly the positives, so its outcomes have no bounds.
    annotated_outcomes = ("precision", "cost") if scores.costs is not None else ("precision",)
    baseline_outcomes = _build_outcome_cells(scorer, prevalences, math.inf, case_count)
    return {
        "thresholds": [
            "above every score" if threshold > 1 and scores.are_probabilities else label
            for threshold, label in zip(thresholds, labels, strict=True)
        ],
        "own": stored_index,
        "start": len(thresholds) // 2 if stored_index is None else stored_index,
        "commands": commands,
        "cells": [_build_outcome_cells(scorer, prevalences, threshold, case_count) for threshold in applied_thresholds],
        "nothing": {
            outcome: [(value, bounds if outcome in annotated_outcomes else "") for value, bounds in cells]
            for outcome, cells in baseline_outcomes.items()
        },
        "false_alarms": [int(scores.negatives.count_flagged(threshold)) for threshold in applied_thresholds],
        "unresolved": [
            [is_unresolved(scores, prevalence=prevalence, threshold=threshold) for prevalence in prevalences]
            for threshold in applied_thresholds
        ],
    }


def _build_outcome_cells(
    scorer: ScoredRun, prevalences: Array, threshold: Threshold, case_count: int
) -> dict[str, list[Cell]]:
    """Return each outcome of `threshold` in `case_count` cases, with one cell for each of `prevalences`."""

    def measure_metric(metric: str) -> Array:
        return measure_across_prevalences(scorer.bootstrap, metric, prevalences=prevalences, threshold=threshold)

    recall, positive_counts = measure_metric("recall"), case_count * prevalences[:, None]
    outcomes = {
        "alerts": _format_cells(measure_metric("alert_rate") * case_count, format_count),
        "caught": _format_cells(recall * positive_counts, format_count),
        "missed": _format_cells((1 - recall[:, [0, 2, 1]]) * positive_counts, format_count),
        "precision": _format_cells(measure_metric("precision"), format_percent),
        "cost": _format_cells(measure_metric("cost") * case_count, format_amount),
    }
    if scorer.test_scores.costs is not None:
        outcomes["saving"] = _format_cells(measure_metric("saving") * case_count, format_amount)
    return outcomes


def _build_projection_data(report: ReportData, prevalences: Array, case_count: int) -> dict[str, Any]:
    """Return the metrics of every tested scorer at each of `prevalences`, at stored and at retuned thresholds.

    A comparison highlights its leaders. A study highlights its winner, whichever candidate has the best test metric.
    """
    scorers, labels = report.comparison.tested_scorers, report.comparison.labels
    if report.study:
        highlighted_indices = [[scorers.index(report.study.winner.run)] for _ in prevalences]
        lead_changes = []
    else:
        comparison = Comparison(
            scorers=scorers, prevalences=prevalences.tolist(), ranking_metric=report.comparison.ranking_metric
        )
        groups = comparison.rankable_groups
        highlighted_indices = [
            [scorers.index(leader) for group in groups if (leader := group.find_leader(prevalence))]
            for prevalence in prevalences
        ]
        lead_changes = comparison.lead_changes
    return {
        "marked": highlighted_indices,
        "changes": [
            f"Below {format_percent(change.prevalence)}, the lead passes from {labels[change.leader_above]} to "
            f"{labels[change.leader_below]}."
            for change in lead_changes
        ],
        "stored": [
            _build_metric_cells(scorer, prevalences, [scorer.test_threshold] * len(prevalences), case_count)
            for scorer in scorers
        ],
        "retuned": [
            _build_metric_cells(scorer, prevalences, list(map(scorer.retune_threshold, prevalences)), case_count)
            for scorer in scorers
        ],
    }


def _build_metric_cells(
    scorer: ScoredRun, prevalences: Array, thresholds: list[Threshold], case_count: int
) -> dict[str, list[Cell]]:
    """Return the columns of the projection table, with one cell for each pair of `prevalences` and `thresholds`."""
    formatters = {
        "precision": format_percent,
        "recall": format_percent,
        "alert_rate": format_count,
        "cost": format_amount,
    }
    intervals = {metric: np.full((len(prevalences), 3), np.nan) for metric in formatters}
    for distinct_threshold in {threshold for threshold in thresholds if not math.isnan(threshold)}:
        mask = np.array([threshold == distinct_threshold for threshold in thresholds])
        for metric in intervals:
            intervals[metric][mask] = measure_across_prevalences(
                scorer.bootstrap, metric, prevalences=prevalences[mask], threshold=distinct_threshold
            )
    if math.isnan(thresholds[0]):
        reason = "no threshold" if math.isnan(scorer.threshold) and scorer.tuning is None else "no validation scores"
        return {
            column: [(UNDEFINED, reason if column == "threshold" else "")] * len(prevalences)
            for column in ("threshold", *intervals)
        }
    columns = {
        metric: _format_cells(intervals[metric] * (1 if formatter is format_percent else case_count), formatter)
        for metric, formatter in formatters.items()
    }
    for index, (prevalence, threshold) in enumerate(zip(prevalences, thresholds, strict=True)):
        value, bounds = columns["precision"][index]
        if value != UNDEFINED and is_unresolved(scorer.test_scores, prevalence=prevalence, threshold=threshold):
            columns["precision"][index] = value, f"{bounds} †"
    return columns | {"threshold": [(format_threshold(float(threshold)), "") for threshold in thresholds]}


def _format_cells(intervals: Array, formatter: Callable[[float], str]) -> list[Cell]:
    return [
        format_cell(Interval(estimate=estimate, low=low, high=high, reason="nothing is flagged"), formatter)
        for estimate, low, high in intervals.tolist()
    ]
