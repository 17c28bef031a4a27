"""The figures whose x axis is the score or the threshold."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..runtime.metrics.formulas import METRICS, build_operating_point
from ..runtime.metrics.scores import Scores
from ..stats.runs import ScoredRun
from ..stats.tables import select_display_thresholds
from .formatting import choose_case_count, format_metric_name, format_threshold
from .plotting import BLACK, BLUE, GREY, PURPLE, add_legend, create_axes, format_fraction_axis

MIN_AXIS_PROBABILITY = 1e-6  # the score range of a logit axis is clipped to this distance from 0 and 1
COLOURS_AND_LINESTYLES = ((BLUE, "-"), (PURPLE, "--"), (GREY, "-."))


def draw_by_threshold(heading: str, scorer: ScoredRun, scores: Scores, prevalence: float) -> Figure:
    """Plot the metric that `scorer.policy` optimizes, and the metric that it constrains, against the threshold."""
    policy, thresholds = scorer.policy, select_display_thresholds(scores, scorer.threshold)
    operating_points = build_operating_point(scores, prevalence=prevalence, threshold=thresholds)
    # An external run has no policy, so its costs are plotted if it has any.
    plots_cost = policy.name == "cost" or (scores.costs is not None and not scorer.study)
    has_upper_limit = policy.constrained_metric in ("alert_rate", "fpr")
    case_count = choose_case_count(prevalence)
    y_label = f"cost in {case_count:,} cases" if plots_cost else ""
    figure, axes = create_axes(heading, "threshold", y_label, legend_rows=1)
    legend: dict[str, Any] = {}
    if plots_cost:
        costs = METRICS["cost"].formula(operating_points) * case_count
        baseline_cost = prevalence * scores.positives.compute_error_cost(np.inf) * case_count
        [legend["cost"]] = axes.plot(thresholds, costs, color=BLUE)
        legend["flagging nothing"] = axes.axhline(baseline_cost, color=GREY, linestyle="--")
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_ylim(0, 1.5 * max(baseline_cost, costs.min(), 1e-9))
    else:
        metrics = [str(policy.constrained_metric) if has_upper_limit else "precision", "recall"]
        if not policy.constrained_metric:
            metrics.append(policy.metric)
        for metric, (colour, linestyle) in zip(metrics, COLOURS_AND_LINESTYLES, strict=False):
            values = METRICS[metric].formula(operating_points)
            [legend[format_metric_name(metric)]] = axes.plot(thresholds, values, linestyle, color=colour)
        if policy.constrained_metric:
            constraint_label = {"alert_rate": "budget", "fpr": "cap"}.get(
                policy.constrained_metric, f"{policy.constrained_metric} floor"
            )
            legend[constraint_label] = axes.axhline(policy.value, color=BLACK, linestyle=":", linewidth=1)
        if has_upper_limit:
            format_fraction_axis(axes, "y", "log", policy.value / 30, 1.15)
        else:
            format_fraction_axis(axes, "y", "linear", -0.01, 1.02)
    _finalize_figure(figure, axes, scorer, scores, (scores.positives.scores[0], scores.score_range[1]), legend)
    return figure


def draw_distribution(heading: str, scorer: ScoredRun, scores: Scores, bins: pd.DataFrame) -> Figure:
    figure, axes = create_axes(heading, "score", "share of the class", legend_rows=1)
    edges, legend = np.append(bins["from"], bins["to"].iloc[-1]), {}
    for class_name, class_scores, colour in (
        ("negatives", scores.negatives, GREY),
        ("positives", scores.positives, BLUE),
    ):
        heights = np.concatenate([[0], bins[class_name], [0]])
        [line] = axes.plot(np.append(edges[0], edges), heights, drawstyle="steps-post", color=colour)
        legend[f"{len(class_scores):,} {class_name}"] = line
    format_fraction_axis(axes, "y", "linear", 0, 1.05 * bins[["negatives", "positives"]].to_numpy().max())
    _finalize_figure(figure, axes, scorer, scores, (edges[0], edges[-1]), legend)
    return figure


def draw_decision_curve(
    heading: str, scorer: ScoredRun, scores: Scores, curve: pd.DataFrame, prevalence: float
) -> Figure:
    case_count = choose_case_count(prevalence)
    figure, axes = create_axes(heading, "threshold", f"net benefit in {case_count:,} cases", legend_rows=1)
    legend = {
        label: axes.plot(curve["threshold"], case_count * curve[column], linestyle, color=colour)[0]
        for label, column, (colour, linestyle) in zip(
            ("the model", "treat all", "treat none"), curve.columns[1:], COLOURS_AND_LINESTYLES, strict=True
        )
    }
    axes.set_ylim(-0.15 * case_count * prevalence, 1.05 * case_count * prevalence)
    _finalize_figure(figure, axes, scorer, scores, (curve["threshold"].min(), curve["threshold"].max()), legend)
    return figure


def _finalize_figure(
    figure: Figure,
    axes: Axes,
    scorer: ScoredRun,
    scores: Scores,
    score_range: tuple[float, float],
    legend: dict[str, Any],
) -> None:
    """Format the x axis to cover `score_range`, and add the threshold line of `scorer` and the legend."""
    threshold = math.nan if scorer.flags_nothing else scorer.threshold
    if scores.are_probabilities:
        low, high = np.clip(
            [np.fmin(score_range[0], threshold), np.fmax(score_range[1], threshold)],
            MIN_AXIS_PROBABILITY,
            1 - MIN_AXIS_PROBABILITY,
        )
        format_fraction_axis(axes, "x", "logit", 0.9 * low, 1 - 0.9 * (1 - high), formatter=format_threshold)
    if not math.isnan(threshold):
        legend[f"threshold {format_threshold(threshold)}"] = axes.axvline(threshold, color=BLACK, linewidth=1)
    add_legend(figure, legend.values(), legend, len(legend))
