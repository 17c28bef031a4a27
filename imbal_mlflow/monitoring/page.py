"""Render the figures, the HTML report and the CSV artifacts of a monitor run."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ..report.calibration import build_calibration_tables, draw_calibration
from ..report.export import serialize_tables
from ..report.formatting import format_metric_name
from ..report.page import encode_data_uris, render_template
from ..report.plotting import (
    BLACK,
    BLUE,
    GREY,
    add_legend,
    create_axes,
    escape_label,
    format_fraction_axis,
    render_svg,
    set_row_labels,
)
from ..stats.estimates import to_frame
from .assessment import BatchAssessment
from .summary import (
    LARGE_COLUMN_DRIFT,
    SERIES_METRICS,
    build_batch_table,
    build_series_table,
    describe_batch,
    list_findings,
)

MAX_PLOTTED_COLUMNS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class MonitorPage:
    title: str
    assessment: BatchAssessment
    batches: pd.DataFrame  # the model's monitored batches, including this one
    commands: dict[str, str]


def build_monitor_artifacts(page: MonitorPage) -> dict[str, bytes]:
    """Return the contents of each artifact, by its path."""
    assessment = page.assessment
    series = {}
    if len(assessment.periods):
        series["period"] = assessment.periods
    if len(page.batches) > 1:
        series["batch"] = page.batches
    svgs = {name: render_svg(figure) for name, figure in _draw_figures(assessment, series)}
    html = render_template(
        "monitor.html",
        package=__package__,
        page=page,
        verdict=describe_batch(assessment),
        findings=list_findings(assessment),
        table=build_batch_table(assessment),
        series={kind: build_series_table(table, f"Each {kind}, with 95% intervals") for kind, table in series.items()},
        images=encode_data_uris(svgs),
    )
    tables = {
        "metrics.csv": to_frame(assessment.run_metrics | assessment.overall.estimates).reset_index(),
        "columns.csv": assessment.column_drift,
        "checks.csv": pd.DataFrame(finding.to_dict() for finding in list_findings(assessment)),
    } | {f"by_{kind}.csv": table for kind, table in series.items()}
    return (
        {"report.html": html.encode()}
        | serialize_tables(tables)
        | {f"figures/{name}.svg": svg for name, svg in svgs.items()}
    )


def _draw_figures(assessment: BatchAssessment, series: dict[str, pd.DataFrame]) -> Iterator[tuple[str, Figure]]:
    for kind, table in series.items():
        for metric in SERIES_METRICS:
            if table[metric].notna().any():
                yield f"{metric}_by_{kind}", _draw_series(assessment, table, metric)
    if assessment.overall.mixture:
        yield "fit_of_the_scores", _draw_mixture_fit(assessment)
    if len(assessment.column_drift):
        yield "columns_that_moved", _draw_column_drift(assessment.column_drift[:MAX_PLOTTED_COLUMNS])
    if assessment.run:
        tables = build_calibration_tables({"as served": assessment.run.test_scores}, None)
        yield "calibration", draw_calibration("Calibration in this batch", *tables)


def _draw_series(assessment: BatchAssessment, table: pd.DataFrame, metric: str) -> Figure:
    """Draw `metric` for each period or batch in `table`, whose first column holds their names."""
    policy, name_column = assessment.model.policy, table.columns[0]
    reference_lines = {}
    if metric == "alert_rate" and policy.decision_rule.is_rowwise:
        reference_lines["expected"] = assessment.expected_alert_rate.estimate
    if metric == "prevalence":
        reference_lines["the model's aim"] = assessment.model_prevalence
    if metric == policy.checked_metric:
        reference_lines["the limit"] = policy.value
    metric_name = format_metric_name(metric)
    figure, axes = create_axes(
        f"{metric_name.capitalize()}, with 95% intervals", name_column, "", legend_rows=1, height=1.5
    )
    positions, tick_labels = np.arange(len(table)), [escape_label(str(name), 16) for name in table[name_column]]
    axes.vlines(positions, table[f"{metric}_low"], table[f"{metric}_high"], color=BLUE, alpha=0.45, linewidth=2)
    legend = {metric_name: axes.plot(positions, table[metric], "o-", color=BLUE, markersize=3, linewidth=0.8)[0]}
    for (label, value), linestyle in zip(reference_lines.items(), ("--", ":"), strict=False):
        legend[label] = axes.axhline(value, color=BLACK, linestyle=linestyle, linewidth=1)
    max_value = np.nanmax([*table[f"{metric}_high"], *reference_lines.values(), 1e-6])
    format_fraction_axis(axes, "y", "linear", 0, 1.05 * max_value)
    axes.set_xlim(-0.5, len(table) - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4 if max(map(len, tick_labels)) > 6 else 8, integer=True))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda position, _: tick_labels[int(position)] if position in positions else "")
    )
    add_legend(figure, legend.values(), legend, len(legend))
    return figure


def _draw_mixture_fit(assessment: BatchAssessment) -> Figure:
    mixture = assessment.overall.mixture
    assert mixture is not None
    title = f"The scores {'fit' if mixture.is_good_fit else 'do not fit'} a mix of the two known classes"
    figure, axes = create_axes(
        title, "bins of the score, from lowest to highest", "share of the rows", legend_rows=1, height=2
    )
    bins = np.arange(1, len(mixture.observed) + 1)
    y_min = max(min(mixture.observed.min(), mixture.expected.min()), 0.3 / assessment.overall.row_count) / 2
    legend = {
        "the nearest mix": axes.plot(bins, mixture.expected, "_", color=BLACK, markersize=18, markeredgewidth=1.5)[0],
        "this batch": axes.plot(bins, np.maximum(mixture.observed, y_min), "o", color=BLUE, markersize=5)[0],
    }
    format_fraction_axis(axes, "y", "log", y_min, 1)
    axes.set_xticks(bins)
    add_legend(figure, legend.values(), legend, 2)
    return figure


def _draw_column_drift(drift: pd.DataFrame) -> Figure:
    x_label = "share of its rows that lie elsewhere than in training"
    figure, axes = create_axes(
        "The columns that moved most", x_label, "", legend_rows=1, left=1.65, height=0.2 * len(drift) + 0.2
    )
    positions = np.arange(len(drift))
    legend = {
        "this batch": axes.barh(positions, drift["moved"], 0.6, color=BLUE),
        "by chance alone": axes.barh(positions, drift["by_chance"], 0.25, color=GREY),
    }
    set_row_labels(axes, drift["column"])
    format_fraction_axis(axes, "x", "linear", 0, max(LARGE_COLUMN_DRIFT, 1.05 * drift["moved"].max()))
    add_legend(figure, legend.values(), legend, 2)
    return figure
