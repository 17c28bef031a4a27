"""Functions that plot a result and return a Matplotlib figure.

Each takes the return value of `run_study`. Those that plot one candidate also take its `name`, which defaults to the
winner.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..runtime.errors import InputError
from ..runtime.metrics.formulas import METRICS, build_operating_point, compute_metric
from ..runtime.metrics.scores import Scores
from ..stats.runs import ScoredRun
from ..stats.tables import compute_decision_curve, compute_score_distribution, select_display_thresholds
from .calibration import build_calibration_tables, draw_calibration
from .formatting import format_metric_name, format_percent
from .plotting import (
    BLACK,
    BLUE,
    GREY,
    add_legend,
    assign_styles,
    create_axes,
    escape_label,
    format_fraction_axis,
    set_row_labels,
)
from .report_data import ReportData
from .threshold_figures import draw_by_threshold, draw_decision_curve, draw_distribution

__all__ = [
    "across_prevalences",
    "by_threshold",
    "calibration",
    "calibration_as_sampled",
    "decision_curve",
    "differences",
    "importance",
    "precision_recall",
    "probabilities",
    "roc",
    "score_distribution",
    "search_progress",
]
MAX_IMPORTANCE_COLUMNS = 12
MAX_HEADING_LABEL_CHARS = 22


class HasReport(Protocol):
    @property
    def report(self) -> ReportData: ...


def _accept_result[**P](
    draw: Callable[Concatenate[ReportData, P], Figure],
) -> Callable[Concatenate[ReportData | HasReport, P], Figure]:
    """Let `draw` take an object with a `report` attribute, such as the return value of `run_study`."""

    @wraps(draw)
    def draw_result(result: ReportData | HasReport, /, *args: P.args, **kwargs: P.kwargs) -> Figure:
        return draw(result if isinstance(result, ReportData) else result.report, *args, **kwargs)

    return draw_result


@_accept_result
def differences(report: ReportData) -> Figure:
    """Plot each strategy's test metric minus that of `none`, with simultaneous intervals."""
    if not report.study or not (contrasts := report.study.contrasts):
        raise InputError(
            "figures.differences requires a study with test rows, the strategy `none` and another strategy.",
            code="no_contrasts",
        )
    metric, styles = contrasts[0].metric, assign_styles(report.comparison.scorers)
    better_side = "right" if METRICS[metric].sign > 0 else "left"
    x_label = f"difference in test {format_metric_name(metric)} ({better_side} is better)"
    figure, axes = create_axes("Each strategy against none", x_label, "", left=1.65, height=0.26 * len(contrasts) + 0.1)
    axes.axvline(0, color=BLACK, linewidth=1)
    for row, contrast in enumerate(contrasts):
        difference, style = contrast.difference, styles[report.get_scorer(contrast.name)]
        style["linestyle"] = "-"
        x_values = [difference.low, difference.estimate, difference.high]
        axes.plot(x_values, [row] * 3, markevery=[1], linewidth=2, **style)
    set_row_labels(axes, [contrast.name for contrast in contrasts])
    return figure


@_accept_result
def importance(report: ReportData) -> Figure:
    """Plot the average precision that the winner loses when each of its most important columns is permuted."""
    if not report.study or report.study.importance.empty:
        raise InputError("figures.importance requires a study with test rows.", code="no_importance")
    top_columns, column_count = report.study.importance[:MAX_IMPORTANCE_COLUMNS], len(report.study.importance)
    heading = "What the pick rests on"
    if column_count > len(top_columns):
        heading += f": the top {len(top_columns)} of {column_count:,} columns"
    figure, axes = create_axes(
        heading, "test average precision lost when shuffled", "", left=1.65, height=0.22 * len(top_columns) + 0.2
    )
    axes.axvline(0, color=BLACK, linewidth=1)
    for row, column in enumerate(top_columns.itertuples()):
        x_values = [column.low, column.importance, column.high]
        axes.plot(x_values, [row] * 3, markevery=[1], marker="o", color=BLUE, linewidth=2)
    set_row_labels(axes, top_columns["column"])
    return figure


@_accept_result
def precision_recall(report: ReportData) -> Figure:
    """Plot each scorer's precision-recall curve, with a marker at its threshold."""
    heading = f"Precision and recall {report.prevalence_label}; marks are thresholds"
    figure, axes = _draw_metric_curves(report, heading, "recall", "precision")
    for axis_name in "xy":
        format_fraction_axis(axes, axis_name, "linear", -0.01, 1.02)
    return figure


@_accept_result
def roc(report: ReportData) -> Figure:
    """Plot each scorer's ROC curve on a logarithmic FPR axis, with a marker at its threshold."""
    figure, axes = _draw_metric_curves(report, "ROC curves; marks are thresholds", "fpr", "recall")
    max_negative_count = max(len(report.get_scores(scorer).negatives) for scorer in report.comparison.scorers)
    format_fraction_axis(axes, "x", "log", 0.8 / max_negative_count, 1)
    format_fraction_axis(axes, "y", "linear", -0.01, 1.02)
    return figure


@_accept_result
def across_prevalences(report: ReportData) -> Figure:
    """Plot the ranking metric of a comparison, with its 95% band, at each requested prevalence."""
    comparison, metric = report.comparison, report.comparison.ranking_metric
    prevalences = sorted(comparison.prevalences)
    heading = f"Test {format_metric_name(metric)}, with 95% bands"
    figure, axes, styles = _create_scorer_axes(report, heading, "prevalence", metric)
    for scorer, style in styles.items():
        intervals = np.array(
            [scorer.measure_metrics([metric], prevalence=prevalence)[metric][:3] for prevalence in prevalences]
        )
        axes.plot(prevalences, intervals[:, 0], **style)
        axes.fill_between(prevalences, intervals[:, 1], intervals[:, 2], color=style["color"], alpha=0.3 / len(styles))
    for change in comparison.lead_changes:
        axes.axvline(change.prevalence, color=GREY, linestyle=":")
    format_fraction_axis(axes, "x", "log", prevalences[0] / 1.3, min(1, prevalences[-1] * 1.3))
    return figure


@_accept_result
def probabilities(report: ReportData) -> Figure:
    """Plot each candidate's mean probability before and after calibration."""
    if not (study := report.study):
        raise InputError(
            "figures.probabilities requires a study, since other results have no raw and calibrated probabilities.",
            code="study_required",
        )
    candidates, styles = study.candidates, assign_styles(report.comparison.scorers)
    means = np.array(
        [
            [candidate.evaluation.estimates[metric].estimate for metric in ("raw_mean_score", "mean_score")]
            for candidate in candidates
        ]
    )
    height = 0.26 * len(candidates) + 0.1
    figure, axes = create_axes(
        "What each strategy did to the probabilities", "mean probability", "", legend_rows=1, left=1.65, height=height
    )
    colours, rows = [styles[candidate.run]["color"] for candidate in candidates], np.arange(len(candidates))
    prevalence_line = axes.axvline(report.prevalence, color=BLACK, linewidth=1)
    axes.hlines(rows, means[:, 0], means[:, 1], colors=colours, linewidth=1)
    axes.scatter(means[:, 0], rows, 50, "white", edgecolors=colours, linewidths=1.5, zorder=3)
    legend = {"raw": Line2D([], [], color=BLACK, marker="o", markerfacecolor="white", linestyle="")}
    if study.winner.model.calibrator:
        axes.scatter(means[:, 1], rows, 18, colours, zorder=4)
        legend["calibrated"] = Line2D([], [], color=BLACK, marker="o", markersize=4, linestyle="")
    format_fraction_axis(
        axes, "x", "log", min(means.min(), report.prevalence) / 2, min(2 * max(means.max(), report.prevalence), 1.15)
    )
    set_row_labels(axes, [candidate.name for candidate in candidates])
    add_legend(
        figure, [*legend.values(), prevalence_line], [*legend, f"prevalence {format_percent(report.prevalence)}"], 3
    )
    return figure


@_accept_result
def calibration(report: ReportData, name: str | None = None) -> Figure:
    """Plot the smoothed fraction of positives at each probability, with its band, before and after calibration."""
    return draw_calibration(format_heading(report, name, "Calibration"), *compute_calibration(report, name))


@_accept_result
def calibration_as_sampled(report: ReportData, name: str | None = None) -> Figure:
    """Plot `calibration` at the prevalence of the rows themselves, whatever prevalence is declared."""
    prevalence = _get_probability_scores(report, name).prevalence
    heading = format_heading(report, name, "Calibration", include_prevalence=False)
    return draw_calibration(
        f"{heading}, as sampled at {format_percent(prevalence)}", *compute_calibration(report, name, prevalence)
    )


def compute_calibration(
    report: ReportData, name: str | None = None, prevalence: float | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the smooth calibration curves and the bins of the scorer `name`, by default at `report.prevalence`."""
    candidate, scores = report.get_candidate(name), _get_probability_scores(report, name)
    scores_by_kind: dict[str, Any] = {"as given": scores}
    if candidate:
        scores_by_kind = {"raw": candidate.evaluation.raw}
        if candidate.model.calibrator:
            scores_by_kind["calibrated"] = scores
    return build_calibration_tables(scores_by_kind, prevalence or report.prevalence)


@_accept_result
def decision_curve(report: ReportData, name: str | None = None) -> Figure:
    """Plot the net benefit at each threshold, with the treat-all and treat-none baselines."""
    scores = _get_probability_scores(report, name)
    curve = compute_decision_curve(scores, prevalence=report.prevalence)
    heading = format_heading(report, name, "Decision curve")
    return draw_decision_curve(heading, report.get_scorer(name), scores, curve, report.prevalence)


@_accept_result
def score_distribution(report: ReportData, name: str | None = None) -> Figure:
    """Plot the score histogram of each class, with the threshold."""
    scores = report.get_scores(scorer := report.get_scorer(name))
    heading = format_heading(report, name, "Scores by class", include_prevalence=False)
    return draw_distribution(heading, scorer, scores, compute_score_distribution(scores))


@_accept_result
def by_threshold(report: ReportData, name: str | None = None) -> Figure:
    """Plot the metric that the policy optimizes, and the metric that it constrains, against the threshold."""
    scorer = report.get_scorer(name)
    return draw_by_threshold(
        format_heading(report, name, "By threshold"), scorer, report.get_scores(scorer), report.prevalence
    )


@_accept_result
def search_progress(report: ReportData, name: str | None = None) -> Figure:
    """Plot the best screening value up to each trial, for the candidate `name` or, by default, for all candidates."""
    if not report.study:
        raise InputError(
            "figures.search_progress requires a study, since other results have no search trials.",
            code="study_required",
        )
    objective = report.study.metadata.objective
    scorers = [report.get_scorer(name)] if name else [candidate.run for candidate in report.study.candidates]
    heading = "The search: the best quick estimate so far"
    figure, axes, styles = _create_scorer_axes(report, heading, "trial", objective.metric, scorers)
    for scorer, style in styles.items():
        values = np.array([trial.value for trial in report.study[scorer.name].trials], float)
        trial_numbers = np.arange(1, len(values) + 1)
        best_values = objective.sign * np.fmax.accumulate(objective.sign * values)
        axes.plot(trial_numbers, best_values, drawstyle="steps-post", markevery=slice(-1, None), **style)
        if name:
            axes.plot(trial_numbers, values, ".", color=style["color"], alpha=0.5)
    axes.locator_params("x", integer=True)
    return figure


def _get_probability_scores(report: ReportData, name: str | None) -> Scores:
    scorer = report.get_scorer(name)
    scores = report.get_scores(scorer)
    if not scores.are_probabilities:
        raise InputError(
            f"The scores of {scorer.name!r} lie outside [0, 1], so they are not probabilities. Calibrate them first.",
            code="scores_not_probabilities",
        )
    return scores


def format_heading(report: ReportData, name: str | None, subject: str, *, include_prevalence: bool = True) -> str:
    """Return the heading of a figure of the scorer `name`, such as "Calibration: the pick, at 1%"."""
    if report.study and name is None:
        label = "the pick"
    else:
        label = escape_label(report.comparison.labels[report.get_scorer(name)], MAX_HEADING_LABEL_CHARS)
    heading = f"{subject}: {label}"
    if include_prevalence:
        heading += f", {report.prevalence_label}"
    if report.study and report.study.evaluated_on != "test":
        heading += ", validation rows"
    return heading


def _create_scorer_axes(
    report: ReportData, heading: str, x_name: str, y_name: str, scorers: list[ScoredRun] | None = None
) -> tuple[Figure, Axes, dict[ScoredRun, dict[str, Any]]]:
    """Return a figure with a legend of `scorers` (default: all), its axes, and the line properties of each scorer."""
    styles: dict[ScoredRun, dict[str, Any]] = {
        scorer: style | {"linewidth": 2.2 if scorer is report.main_scorer else 1.2, "markersize": 5}
        for scorer, style in assign_styles(report.comparison.scorers).items()
        if scorers is None or scorer in scorers
    }
    figure, axes = create_axes(
        heading, format_metric_name(x_name), format_metric_name(y_name), legend_rows=math.ceil(len(styles) / 2)
    )
    labels = (escape_label(report.comparison.labels[scorer]) for scorer in styles)
    add_legend(figure, (Line2D([], [], **style) for style in styles.values()), labels, 2)
    return figure, axes, styles


def _draw_metric_curves(report: ReportData, heading: str, x_metric: str, y_metric: str) -> tuple[Figure, Axes]:
    """Plot `y_metric` against `x_metric` over the thresholds of each scorer, with a marker at its operating point."""
    figure, axes, styles = _create_scorer_axes(report, heading, x_metric, y_metric)
    for scorer, style in styles.items():
        scores = report.get_scores(scorer)
        thresholds = select_display_thresholds(scores, scorer.threshold)
        curve_points = build_operating_point(scores, prevalence=report.prevalence, threshold=thresholds)
        # With one threshold per fold, the operating point may lie off the pooled curve, so NaN separates the two.
        operating_point = build_operating_point(scores, prevalence=report.prevalence, threshold=scorer.test_threshold)
        coordinates = [
            [*METRICS[metric].formula(curve_points), np.nan, compute_metric(metric, operating_point)[0]]
            for metric in (x_metric, y_metric)
        ]
        axes.plot(*coordinates, markevery=[len(thresholds) + 1], **style)
    return figure, axes
