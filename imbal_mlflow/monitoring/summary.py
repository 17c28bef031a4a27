"""Format a `BatchAssessment` as sentences, findings and tables."""

import math
from collections.abc import Callable, Iterator

import pandas as pd

from ..data.findings import Finding
from ..report.formatting import (
    format_bounds,
    format_count,
    format_interval,
    format_metric_name,
    format_number,
    format_percent,
    join_names,
)
from ..report.tables import TextTable, format_cell, get_interval
from ..stats.calibration import CALIBRATION_METRICS
from ..stats.estimates import Interval
from .assessment import BatchAssessment

CONSTRAINT_BROKEN_CODE = "promise_broken"
LARGE_COLUMN_DRIFT = 0.1  # a share of the column's rows. If the mixture fits, smaller drift is not reported.
MIN_DRIFT_TO_CHANCE_RATIO = 3
MIN_SHARE_OF_MAX_DRIFT = 0.25  # if the mixture does not fit, smaller drift is not reported
MAX_REPORTED_COLUMNS = 5
MIN_ALERT_RATE_CHANGE = 0.1  # relative to the expected alert rate
MIN_EXPECTED_ALERT_RATE = 1e-12  # the floor on a denominator
SERIES_METRICS = ("alert_rate", "prevalence", "precision", "recall")


def describe_batch(assessment: BatchAssessment) -> list[str]:
    """Return the verdict. The sentence on the constraint comes first if it is broken, and otherwise last."""
    sentences = [_describe_prevalence(assessment), _describe_alerts(assessment), *_describe_outcomes(assessment)]
    if assessment.constraint_outcome == "broken":
        sentences.insert(0, _describe_constraint(assessment))
    elif assessment.constraint:
        sentences.append(_describe_constraint(assessment))
    return sentences


def _describe_alerts(assessment: BatchAssessment) -> str:
    overall, decision_rule = assessment.overall, assessment.model.policy.decision_rule
    alert_rate = format_interval(overall.estimates["alert_rate"], format_percent)
    sentence = f"The model flags {overall.alert_count:,} of {overall.row_count:,} rows, or {alert_rate}"
    if not decision_rule.is_rowwise:
        above_threshold_rate = format_percent(assessment.above_threshold_rate.estimate)
        sentence += f". Before its {decision_rule.describe_limit()}, {above_threshold_rate} reach the threshold"
    if assessment.expected_alert_rate.reason:
        return f"{sentence}."
    return (
        f"{sentence}, where {format_interval(assessment.expected_alert_rate, format_percent)} was expected at a "
        f"prevalence of {format_percent(assessment.model_prevalence)}."
    )


def _describe_prevalence(assessment: BatchAssessment) -> str:
    prevalence, model_prevalence = assessment.overall.estimates["prevalence"], assessment.model_prevalence
    if prevalence.reason:
        text = f"The prevalence cannot be estimated: {prevalence.reason}."
        if _has_misfit(assessment):
            text += f" {_describe_drift(assessment)}"
        return text
    sources = {"all": "By the labels", "most": "By the labels that are known", "audit": "By the audit"}
    source = sources.get(assessment.label_coverage, "Going by the scores")
    text = f"{source}, the batch's prevalence is {format_interval(prevalence, format_percent)}."
    if "prevalence" in assessment.overall.score_based_metrics and len(find_drifted_columns(assessment)):
        text += (
            f" The scores fit, but some columns have changed, so treat that with care. {_describe_drift(assessment)}"
        )
    elif suggested := suggest_prevalence(assessment):
        text += (
            f" The model is aimed at {format_percent(model_prevalence)}; to re-aim it, use --prevalence {suggested:g}."
        )
    elif prevalence.low <= model_prevalence <= prevalence.high:
        text += f" That agrees with the {format_percent(model_prevalence)} at which the model is aimed."
    return text


def suggest_prevalence(assessment: BatchAssessment) -> float | None:
    """Return the batch's prevalence if it differs significantly from the model's and nothing else has drifted."""
    prevalence, model_prevalence = assessment.overall.estimates["prevalence"], assessment.model_prevalence
    is_different = (
        prevalence.is_disjoint_from(Interval.from_bounds(model_prevalence, model_prevalence, model_prevalence))
        and prevalence.low > 0
        and prevalence.high < 1
    )
    if not is_different or not assessment.model.calibrator:
        return None
    if assessment.label_coverage == "most" and not assessment.run:
        return None  # The missing labels could change the estimate.
    if _has_misfit(assessment) or not find_drifted_columns(assessment).empty:
        return None
    return float(f"{prevalence.estimate:.2g}")


def _describe_outcomes(assessment: BatchAssessment) -> Iterator[str]:
    estimates, score_based_metrics = assessment.overall.estimates, assessment.overall.score_based_metrics
    formatted = {
        name: format_interval(estimates[name], format_percent)
        for name in ("precision", "recall")
        if not estimates[name].reason
    }
    if clauses := [f"{name} is {text}" for name, text in formatted.items() if name not in score_based_metrics]:
        sentence = f"Measured, {join_names(clauses)}"
        if assessment.label_coverage == "audit":
            sentence += f", with about {format_interval(estimates['missed'], format_count)} positives missed"
        if assessment.missing_label_count:
            sentence += f". The ranges hold for any values of the {assessment.missing_label_count:,} missing labels"
        yield f"{sentence}."
    if "missed" in score_based_metrics:
        precision = f"a precision of {formatted['precision']} and " if "precision" in score_based_metrics else ""
        yield (
            f"At that prevalence, expect {precision}{format_interval(estimates['missed'], format_count)} positives "
            "missed. This assumes that each class looks as it did in training, which only labels can show."
        )
    if assessment.run_metrics:
        slope, ratio = assessment.run_metrics["calibration_slope"], assessment.run_metrics["observed_over_expected"]
        sentence = f"There are {format_interval(ratio)} times as many positives as the probabilities add up to"
        if not slope.reason:
            sentence += f", and the calibration slope is {format_interval(slope)}"
        yield f"{sentence}."


def _describe_constraint(assessment: BatchAssessment) -> str:
    constraint = assessment.constraint
    assert constraint is not None
    kind = {"alert_rate": "budget", "fpr": "cap on FPR"}.get(constraint.metric, f"floor on {constraint.metric}")
    subject = f"The {kind} of {format_percent(assessment.model.policy.value)}"
    value = format_interval(constraint.interval, format_percent)
    if constraint.is_lower_bound:
        value = f"at least {value}"
    measurement = f"the {format_metric_name(constraint.metric)} is {value}"
    uncertainty = "sampling error"
    if assessment.missing_label_count and constraint.metric != "alert_rate":
        uncertainty += " and the missing labels"
    return {
        "broken": f"{subject} is broken: {measurement}.",
        "held": f"{subject} held: {measurement}.",
        "cannot tell": f"{subject} is not clearly broken: {measurement}, given {uncertainty}.",
        "not measured": f"{subject} cannot be checked: {constraint.interval.reason}.",
    }[constraint.outcome]


def _has_misfit(assessment: BatchAssessment) -> bool:
    """Return whether the goodness-of-fit test or the alerts' labels reject the mixture."""
    overall = assessment.overall
    return overall.is_contradicted or (overall.mixture is not None and not overall.mixture.is_good_fit)


def find_drifted_columns(assessment: BatchAssessment) -> pd.DataFrame:
    """Return the columns whose drift is reported.

    If the mixture fits, only large drift counts, and not that of calendar columns, which every short batch shows.
    """
    drift = assessment.column_drift
    if drift.empty:
        return drift
    drift = drift[drift["moved"] > MIN_DRIFT_TO_CHANCE_RATIO * drift["by_chance"]]
    if _has_misfit(assessment):
        return drift[drift["moved"] >= drift["moved"].max() * MIN_SHARE_OF_MAX_DRIFT][:MAX_REPORTED_COLUMNS]
    return drift[(drift["moved"] >= LARGE_COLUMN_DRIFT) & ~drift["calendar"]][:MAX_REPORTED_COLUMNS]


def _describe_drift(assessment: BatchAssessment) -> str:
    if assessment.column_drift.empty:
        return "This model stores no summaries of its columns, so it cannot say which moved."
    if (drift := find_drifted_columns(assessment)).empty:
        return "No single column has clearly moved."
    names = [f"{row.column!r} ({row.moved:.0%} of its rows)" for row in drift.itertuples()]
    return f"What moved most is {join_names(names)}."


def list_findings(assessment: BatchAssessment) -> list[Finding]:
    """Return all findings, with warnings before notes."""
    findings = [*_iter_model_findings(assessment), *assessment.label_findings, *_iter_coverage_findings(assessment)]
    return sorted(findings, key=lambda finding: finding.severity == "note")


def _iter_model_findings(assessment: BatchAssessment) -> Iterator[Finding]:
    if assessment.constraint and assessment.constraint.outcome == "broken":
        can_shift_prior = suggest_prevalence(assessment) and assessment.constraint.metric != "recall"
        yield Finding(
            code=CONSTRAINT_BROKEN_CODE,
            severity="warning",
            evidence=_describe_constraint(assessment),
            remedy="Re-aim the model." if can_shift_prior else "Retrain the model.",
        )
    if _has_misfit(assessment):
        needs_labels = assessment.label_coverage in ("none", "alerts")
        yield Finding(
            code="misfit",
            severity="warning",
            evidence=f"The batch is not a mix of the two classes that the model knows. {_describe_drift(assessment)}",
            remedy="Label the alerts and the rows that `audit` picks." if needs_labels else "",
        )
    elif len(find_drifted_columns(assessment)):
        evidence = f"{_describe_drift(assessment)} The scores still fit."
        yield Finding(code="columns_moved", severity="note", evidence=evidence)
    actual_rate, expected_rate = assessment.above_threshold_rate, assessment.expected_alert_rate
    change = abs(actual_rate.estimate - expected_rate.estimate)
    if actual_rate.is_disjoint_from(expected_rate) and change > MIN_ALERT_RATE_CHANGE * expected_rate.estimate:
        if expected_rate.estimate:
            ratio = actual_rate.estimate / max(expected_rate.estimate, MIN_EXPECTED_ALERT_RATE)
            evidence = f"{ratio:,.2f} times as many rows reach the threshold as were expected."
        else:
            evidence = "More rows reach the threshold than were expected."
        yield Finding(code="alert_rate_moved", severity="note", evidence=evidence)
    if assessment.learned_row_count:
        evidence = (
            f"The model learned from {assessment.learned_row_count:,} of the {assessment.row_count:,} rows, which are "
            "left out of every figure."
        )
        yield Finding(code="learned_rows", severity="warning", evidence=evidence)


def _iter_coverage_findings(assessment: BatchAssessment) -> Iterator[Finding]:
    if assessment.has_ignored_target:
        evidence = f"The batch has the column {assessment.model.target!r}, which is not read."
        remedy = "Name it with --target to measure the model."
        yield Finding(code="labels_not_read", severity="note", evidence=evidence, remedy=remedy)
    if assessment.label_coverage == "alerts":
        evidence = "The alerts have labels, so precision is measured. Recall is not."
        remedy = "Label the unflagged rows that `audit` picks."
        yield Finding(code="only_alerts_labelled", severity="note", evidence=evidence, remedy=remedy)
    if assessment.unused_label_count:
        evidence = (
            f"{assessment.unused_label_count:,} labels are not used, since their rows are not known to be a random "
            "sample."
        )
        remedy = "Label all of the alerts, and of the rest either all or those that `audit` picks from this same batch."
        yield Finding(code="labels_not_random", severity="warning", evidence=evidence, remedy=remedy)
    if assessment.missing_label_count:
        evidence = (
            f"{assessment.missing_label_count:,} of the measured rows have no label. The estimates leave them out, and "
            "the intervals hold whichever of them are positive."
        )
        if assessment.label_coverage == "most" and not assessment.run:
            evidence += " They could change average precision, ROC-AUC and calibration, so those are not given."
        remedy = "Fill in those labels, also where they are negative."
        yield Finding(code="unlabelled_rows", severity="warning", evidence=evidence, remedy=remedy)
    if assessment.label_coverage in ("all", "most") and not assessment.overall.estimates["prevalence"].estimate:
        evidence = "The labelled rows hold no positives, so only false alarms can be counted."
        yield Finding(code="no_positives", severity="warning", evidence=evidence)


def build_batch_table(assessment: BatchAssessment) -> TextTable:
    label_sources = {
        "all": "labels",
        "most": "the known labels",
        "audit": "the audit",
        "alerts": "the alerts' labels",
        "none": "",
    }
    run_metrics = {
        name: assessment.run_metrics[name]
        for name in ("average_precision", "roc_auc", "cost", *CALIBRATION_METRICS)
        if name in assessment.run_metrics
    }
    rows = []
    for name, interval in (assessment.overall.estimates | run_metrics).items():
        is_score_based = name in assessment.overall.score_based_metrics or name == "alert_rate"
        source = "scores alone" if is_score_based else label_sources[assessment.label_coverage]
        formatter: Callable[[float], str]
        if name == "missed":
            formatter = format_count
        elif name in run_metrics:
            formatter = format_number
        else:
            formatter = format_percent
        bounds = "" if interval.low == interval.high else format_bounds(interval, formatter)
        value_cell = (formatter(interval.estimate), bounds)
        rows.append([(format_metric_name(name), ""), value_cell, (interval.reason or source, "")])
    return TextTable("The batch, with 95% intervals", ["figure", "value", "from, or why not"], rows)


def build_series_table(series: pd.DataFrame, caption: str) -> TextTable:
    """Format a `series` of periods or batches, whose names are in its first column."""
    name_column = series.columns[0]
    metrics = [metric for metric in SERIES_METRICS if series[metric].notna().any()]
    rows = [
        [
            (str(record[name_column]), ""),
            (f"{record['rows']:,.0f}", ""),
            *(format_cell(get_interval(record, metric), format_percent) for metric in metrics),
        ]
        for record in series.to_dict("records")
    ]
    if any(math.isnan(value) for metric in metrics for value in series[metric]):
        caption += ". A dash stands where the scores gave no estimate, or there was nothing to measure"
    return TextTable(caption, [name_column, "rows", *map(format_metric_name, metrics)], rows)
