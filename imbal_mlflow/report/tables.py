"""Results as tables of formatted text, for the terminal and the HTML page."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import product
from typing import Any

import pandas as pd

from ..runtime.metrics.formulas import METRICS
from ..stats.calibration import CALIBRATION_METRICS
from ..stats.comparison import Comparison
from ..stats.estimates import Estimates, Interval
from .formatting import (
    METRIC_DESCRIPTIONS,
    UNDEFINED,
    describe_compared_metric,
    format_bounds,
    format_metric_name,
    format_number,
    format_percent,
    format_signed,
)
from .frames import FLAG_NOTHING_LABEL
lazy from ..study.result import Contrast, StudyResult

MAX_DISPLAYED_ITEMS = 20  # runs, test sets or terms in a table or figure; the artifact files are not truncated
MAX_NARROW_COLUMNS = 3  # a table with more columns gets the page's wide layout
Cell = tuple[str, str]  # a formatted value, and its bounds or a note, which may be empty


@dataclass(frozen=True)
class TextTable:
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    _: KW_ONLY
    highlighted_index: int | None = None  # the row of the winner, or of the leader of a comparison
    section: str = "candidates"  # the section of report.html that shows the table

    @property
    def is_wide(self) -> bool:
        return len(self.header) > MAX_NARROW_COLUMNS


def build_study_table(result: StudyResult) -> TextTable:
    objective = result.metadata.objective
    policy_metric = {"max_fpr": "fpr", "budget": "alert_rate", "cost": "cost"}.get(objective.policy.name)
    metrics = [objective.metric]
    metrics += [metric for metric in ("recall", "precision", policy_metric) if metric and metric != objective.metric]
    verdicts = {contrast.name: _format_verdict_cell(contrast) for contrast in result.contrasts}
    rows = []
    for candidate in result.scorers:
        validation_value = ""
        if candidate in result.candidates:
            validation_value = format_number(candidate.validation.estimates[objective.metric].estimate)
        metric_cells = [format_cell(candidate.evaluation.estimates[metric]) for metric in metrics]
        verdict_cell = verdicts.get(candidate.name, ("", ""))
        rows.append([(candidate.name, ""), (validation_value, ""), *metric_cells, verdict_cell])
    baseline_cells = [format_cell(result.no_alert_baseline[metric]) for metric in metrics]
    rows.append([(FLAG_NOTHING_LABEL, ""), ("", ""), *baseline_cells, ("", "")])
    if result.metadata.study.prevalence:
        projection = "projected to the declared prevalence of"
    elif result.metadata.declared_prevalence:
        projection = "projected to the prevalence of the representative rows,"
    else:
        projection = "as sampled, at"
    split = result.evaluated_on.capitalize()
    return TextTable(
        caption=f"{split} rows {projection} {format_percent(result.prevalence)}, with 95% intervals",
        header=["candidate", "in validation", *map(format_metric_name, metrics), "against none"],
        rows=rows,
        highlighted_index=result.candidates.index(result.winner),
    )


def build_contrasts_table(result: StudyResult) -> TextTable:
    metric, matched_metric = result.contrasts[0].metric, result.contrasts[0].matched_metric
    margin = result.metadata.study.margin
    margin_text = f"{margin:g}" if METRICS[metric].sign > 0 else format_percent(margin)
    return TextTable(
        caption=(
            f"Test {describe_compared_metric(metric, matched_metric)}, minus that of none. The intervals hold all "
            f"together, and each bound on the gain holds by itself. A gain under {margin_text} is no gain."
        ),
        header=["candidate", "difference", "gain at most", "verdict"],
        rows=[
            [
                (contrast.name, ""),
                (format_signed(contrast.difference.estimate), format_bounds(contrast.difference, format_signed)),
                (format_signed(contrast.difference.gain_at_most), ""),
                _format_verdict_cell(contrast),
            ]
            for contrast in result.contrasts
        ],
        section="differences",
    )


def _format_verdict_cell(contrast: Contrast) -> Cell:
    return contrast.difference.verdict, "cut short" if contrast.is_truncated else ""


def _build_periods_table(result: StudyResult) -> TextTable:
    metrics = list(dict.fromkeys([result.metadata.objective.metric, "roc_auc", "recall", "precision"]))
    if "cost" in result.nested_cv.outer_folds and "cost" not in metrics:
        metrics.append("cost")
    return TextTable(
        caption="By period, each scored by a fit on the rows before it",
        header=["period", "positives", "its pick", "alerts", *map(format_metric_name, metrics)],
        rows=[
            [
                (f"from {period['from']}", f"to {period['to']}"),
                (f"{period['positives']:,} of {period['rows']:,}", ""),
                (period["candidate"], ""),
                (f"{period['alerts']:,}", ""),
                *(format_cell(get_interval(period, metric)) for metric in metrics),
            ]
            for period in result.nested_cv.outer_folds.to_dict("records")
        ],
        section="winner",
    )


def _build_projection_table(result: StudyResult) -> TextTable:
    """Return the winner's test metrics on the representative rows, as sampled, and projected to the prevalence."""
    test, added_count = result.nested_cv.test, result.metadata.extra_test_positive_count
    metrics = ["accuracy", "precision", "recall", "f1"]
    sampled_note, projected_note = "at the test rows' own prevalence", "where that is the prevalence"
    if added_count:
        sampled_note, projected_note = f"flattered by the {added_count:,} added positives", "the one to trust"
    estimates_by_label = {
        ("representative rows", "fair, but with few positives"): test.representative,
        ("as sampled", sampled_note): test.sampled,
        (f"projected to {format_percent(result.prevalence)}", projected_note): test.estimates,
    }
    return TextTable(
        caption="The pick, by how the test rows are read",
        header=["reading", *map(format_metric_name, metrics)],
        rows=[
            [label, *(format_cell(estimates[metric]) for metric in metrics)]
            for label, estimates in estimates_by_label.items()
            if estimates
        ],
        section="winner",
    )


def build_calibration_table(
    unprojected: Estimates, projected: Estimates, prevalence: float, unprojected_label: str = "as sampled"
) -> TextTable:
    """Return the calibration metrics at the rows' own prevalence, and projected to `prevalence`."""
    estimates_by_label = {unprojected_label: unprojected, f"projected to {format_percent(prevalence)}": projected}
    return TextTable(
        caption="Calibration, on the rows as they are and projected",
        header=["reading", *map(format_metric_name, CALIBRATION_METRICS)],
        rows=[
            [(label, ""), *(format_cell(estimates[metric]) for metric in CALIBRATION_METRICS)]
            for label, estimates in estimates_by_label.items()
        ],
        section="winner",
    )


def _build_subgroups_table(column: str, subgroup_rates: pd.DataFrame) -> TextTable:
    metrics = ("roc_auc", "calibration_slope", "observed_over_expected")
    rows = []
    for subgroup, rates in subgroup_rates.groupby("subgroup"):
        records = rates.set_index("rate").to_dict("index")
        estimates = {name: Interval(*(record[key] for key in Interval._fields)) for name, record in records.items()}
        # A rate with a denominator of 0 shows the cell of ROC-AUC, which gives the reason why it is undefined.
        rate_cells = [format_cell(estimates[rate if records[rate]["of"] else "roc_auc"]) for rate in ("tpr", "fpr")]
        metric_cells = [format_cell(estimates[metric]) for metric in metrics]
        positive_count, negative_count = records["tpr"]["of"], records["fpr"]["of"]
        counts = f"{positive_count:,.0f} of {positive_count + negative_count:,.0f}"
        rows.append([(str(subgroup), ""), (counts, ""), *rate_cells, *metric_cells])
    return TextTable(
        caption=f"The pick on the test rows, by {column}",
        header=[column, "positives", "recall", "FPR", *map(format_metric_name, metrics)],
        rows=rows,
        section="subgroups",
    )


def iter_optional_tables(result: StudyResult) -> Iterator[TextTable]:
    """Yield the tables that only some studies have: periods, folds, a projection, subgroups and repeats."""
    if result.metadata.assessment == "walk_forward":
        yield _build_periods_table(result)
    if result.evaluated_on == "validation":
        for metric in ("roc_auc", "average_precision"):
            yield _build_inner_folds_table(result, metric)
    if result.nested_cv.test.sampled:
        yield _build_projection_table(result)
    evaluation = result.nested_cv.evaluation
    if evaluation.unprojected:
        label = "representative rows" if evaluation.representative else "as sampled"
        yield build_calibration_table(evaluation.unprojected, evaluation.estimates, result.prevalence, label)
    if (subgroup_rates := result.nested_cv.subgroup_rates) is not None:
        for column, column_rates in subgroup_rates.groupby("column", sort=False):
            yield _build_subgroups_table(str(column), column_rates)
    if not result.repeats.empty:
        yield _build_repeats_table(result.repeats)


def _build_inner_folds_table(result: StudyResult, metric: str) -> TextTable:
    return TextTable(
        caption=f"Validation {format_metric_name(metric)} by fold",
        header=["candidate", *result.nested_cv.inner_folds.index],
        rows=[
            [(candidate.name, ""), *((f"{value:.4f}", "") for value in candidate.inner_folds[metric])]
            for candidate in result.candidates
        ],
    )


def _build_repeats_table(repeats: pd.DataFrame) -> TextTable:
    rows = []
    for name, seed_rows in repeats.groupby("name", sort=False):
        ranges = (
            Interval(estimate=values.mean(), low=values.min(), high=values.max())
            for values in (seed_rows["average_precision"], seed_rows["f1"])
        )
        wins = f"{seed_rows['won'].sum()} of {len(seed_rows)}"
        rows.append([(str(name), ""), (wins, ""), *map(format_cell, ranges)])
    return TextTable(
        caption="Over the seeds: the mean, and the lowest to the highest",
        header=["candidate", "the pick", "average precision", "F1"],
        rows=rows,
    )


def build_columns_table(column_usage: Mapping[str, str]) -> TextTable:
    """Return one row for each distinct value of `column_usage`, with the columns that have it."""
    columns_by_usage: dict[str, list[str]] = {}
    for column, usage in column_usage.items():
        columns_by_usage.setdefault(usage, []).append(column)
    rows = [[(usage, ""), (", ".join(columns), "")] for usage, columns in columns_by_usage.items()]
    return TextTable(caption="How each column is used", header=["use", "columns"], rows=rows, section="columns")


def build_equation_table(terms: pd.DataFrame) -> TextTable:
    """Return the linear numeric `terms`. Category values are omitted, since they are stored only with the model."""
    linear_terms = terms[terms["odds_ratio_of"] == "one unit more"][:MAX_DISPLAYED_ITEMS]
    return TextTable(
        caption="The pick's linear terms. Its whole equation is equation.csv, among the model's artifacts.",
        header=["number", "coefficient", "odds ratio for one unit more"],
        rows=[
            [(term.transform, ""), (f"{term.coefficient:.4g}", ""), (f"{term.odds_ratio:.5g}", "")]
            for term in linear_terms.itertuples()
        ],
        section="columns",
    )


def build_test_rows_table(comparison: Comparison) -> TextTable:
    """Return one row for each test set, with the studies and runs that share it and are therefore paired."""
    rows = []
    for set_number, scorers in enumerate(comparison.paired_groups[:MAX_DISPLAYED_ITEMS], 1):
        names = list(dict.fromkeys(scorer.study or scorer.name for scorer in scorers))
        scores = scorers[0].test_scores
        rows.append(
            [
                (f"set {set_number}", ""),
                (scorers[0].event_description, ""),
                (f"{len(scores.positives):,} of {len(scores.labels):,}", ""),
                (", ".join(names[:MAX_DISPLAYED_ITEMS]), ""),
            ]
        )
    return TextTable(
        caption="The test rows. Runs of one set are compared row by row.",
        header=["rows", "event", "positives", "studies and runs"],
        rows=rows,
        section="rows",
    )


def iter_comparison_tables(comparison: Comparison) -> Iterator[TextTable]:
    """Yield one table for each target and prevalence. Runs are grouped by test set, and the leader's set is first."""
    metrics = list(
        dict.fromkeys([comparison.ranking_metric, "precision", "recall", "retuned_precision", "retuned_recall"])
    )
    metric_rows = comparison.table[comparison.table["metric"].isin(metrics)]
    cells = {(row.run_id, row.prevalence, row.metric): format_cell(row) for row in metric_rows.itertuples()}
    set_numbers = {scorer: number for number, scorers in enumerate(comparison.paired_groups, 1) for scorer in scorers}
    for group, prevalence in product(comparison.target_groups, comparison.prevalences):
        ranked = group.rank_scorers(prevalence)
        unranked = [scorer for scorer in group.tested_scorers if scorer not in ranked]
        scorers = [*ranked, *unranked][:MAX_DISPLAYED_ITEMS]
        set_order = [set_numbers[scorer] for scorer in scorers]
        rows = [
            [
                (comparison.labels[scorer], f"set {set_numbers[scorer]}" if len(comparison.paired_groups) > 1 else ""),
                *(cells[scorer.run_id, prevalence, metric] for metric in metrics),
            ]
            for scorer in sorted(scorers, key=lambda scorer: set_order.index(set_numbers[scorer]))
        ]
        caption = f"At a prevalence of {format_percent(prevalence)}"
        if group is not comparison:
            caption += f", for {scorers[0].event_description}"
        yield TextTable(
            caption=caption,
            header=["run", *map(format_metric_name, metrics)],
            rows=rows,
            highlighted_index=0 if ranked and len(scorers) > 1 else None,
        )


def build_estimates_table(estimates: Estimates, prevalence: float | None, split_label: str = "Test") -> TextTable:
    projection = f"projected to a prevalence of {format_percent(prevalence)}" if prevalence else "as sampled"
    return TextTable(
        caption=f"{split_label} rows {projection}, with 95% intervals",
        header=["metric", "value", "note"],
        rows=[
            [
                (format_metric_name(metric), ""),
                (format_number(interval.estimate), format_bounds(interval)),
                (interval.reason or METRIC_DESCRIPTIONS.get(metric, ""), ""),
            ]
            for metric, interval in estimates.items()
        ],
        section="winner",
    )


def get_interval(row: Mapping[Any, Any], metric: str) -> Interval:
    """Return the interval of `metric` from a `row` of flattened estimates."""
    return Interval(estimate=row[metric], low=row[f"{metric}_low"], high=row[f"{metric}_high"])


def format_cell(interval: Interval, formatter: Callable[[float], str] = format_number) -> Cell:
    if math.isnan(interval.estimate):
        return UNDEFINED, interval.reason
    return formatter(interval.estimate), format_bounds(interval, formatter)
