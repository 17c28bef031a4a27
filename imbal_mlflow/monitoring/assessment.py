"""The results of monitoring one batch, as plain data."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data.findings import Finding
from ..data.hashing import build_content_ids, compute_digest, compute_fingerprint, hash_unique_ids
from ..data.times import format_time
from ..runtime.decision.periods import PERIOD_SECONDS, floor_to_period
from ..runtime.metrics.scores import Array, Scores
from ..runtime.models.saved_model import SavedModel
from ..stats.bootstrap import Bootstrap
from ..stats.estimates import Estimates, Interval, flatten_estimates
from ..stats.intervals import EVALUATED_METRICS, measure_metrics
from ..stats.runs import ScoredRun
from .constraints import ConstraintCheck, ConstraintOutcome, check_constraint
from .estimates import BatchEstimates, BatchEstimator, measure_false_alarm_rate, measure_rate
from .label_coverage import LabelCoverage, enclose_intervals, is_change_negligible
from .labels import UNKNOWN_LABEL
from .scanner import BatchScanner, ScoredBatch

MAX_PERIODS = 48
NUMERIC_PERIOD_COUNT = 10  # equal-width periods of a numeric time column with over MAX_PERIODS distinct values
TIME_OF_DAY_SAMPLE_ROWS = 10_000  # the leading rows that are checked for a time of day
# Times nearer to 0 are offsets from the start of a table, not Unix timestamps, and are not formatted as dates.
MIN_TIMESTAMP_SECONDS = 366 * PERIOD_SECONDS["day"]


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchAssessment:
    model: SavedModel
    row_count: int
    learned_row_count: int  # included in `row_count`, and excluded from every metric
    overall: BatchEstimates
    label_coverage: LabelCoverage
    label_count: int
    unused_label_count: int
    missing_label_count: int  # among the rows that `label_coverage` describes
    model_prevalence: float  # the prevalence for which the model is calibrated
    above_threshold_rate: Interval  # the share of rows at or above the threshold
    expected_alert_rate: Interval  # the same share of the tuning rows
    constraint: ConstraintCheck | None
    column_drift: pd.DataFrame  # the drift of each column; empty for a model of format 1
    periods: pd.DataFrame
    run: ScoredRun | None  # if the rows include both classes, and any missing labels are negligible
    run_metrics: Estimates  # of `run`
    digest: str
    has_ignored_target: bool  # the batch has the model's target column, but no labels were requested
    label_findings: list[Finding]  # from the `LabelSource`

    @property
    def constraint_outcome(self) -> ConstraintOutcome | None:
        return self.constraint.outcome if self.constraint else None


def assess_batch(scanner: BatchScanner, batch: ScoredBatch) -> BatchAssessment:
    model, row_count = scanner.model, len(batch)
    if batch.is_learned is not None and batch.is_learned.any():
        batch = batch.select_rows(batch.find_unseen_rows())
    estimator = BatchEstimator(batch=batch, reference=scanner.reference, ranks_by_cost=bool(model.roles.costs))
    overall, is_usable = estimator.estimate_metrics(), estimator.usable_mask
    label_coverage = estimator.sample.coverage
    model_prevalence, tuning = _get_model_prevalence(model), model.calibrate_tuning_scores()
    run, run_metrics = _measure_run(estimator, model, tuning)
    # A score-based estimate is no evidence for or against the constraint.
    undefined = dict.fromkeys(overall.score_based_metrics, Interval(math.nan, reason="it takes labels"))
    false_alarm_rate = measure_false_alarm_rate(batch, is_usable) if label_coverage == "alerts" else None
    label_count = int(np.count_nonzero(batch.labels != UNKNOWN_LABEL))
    return BatchAssessment(
        model=model,
        row_count=row_count,
        learned_row_count=row_count - len(batch),
        overall=overall,
        label_coverage=label_coverage,
        label_count=label_count,
        unused_label_count=label_count - int(is_usable.sum()),
        missing_label_count=int(estimator.missing_mask.sum()),
        model_prevalence=model_prevalence,
        above_threshold_rate=measure_rate(batch, batch.above_threshold),
        expected_alert_rate=_estimate_expected_alert_rate(tuning, model.threshold, model_prevalence),
        constraint=check_constraint(model, overall.estimates | undefined, false_alarm_rate),
        column_drift=_measure_column_drift(scanner, batch, overall.estimates["prevalence"].estimate, model_prevalence),
        periods=_build_period_table(estimator, model),
        run=run,
        run_metrics=run_metrics,
        digest=compute_digest(batch.scores),
        has_ignored_target=batch.has_target and not scanner.label_source,
        label_findings=scanner.label_source.list_findings() if scanner.label_source else [],
    )


def _get_model_prevalence(model: SavedModel) -> float:
    if model.calibrator:
        return model.calibrator.prevalence
    return math.nan if model.tuning is None else model.tuning.prevalence


def _estimate_expected_alert_rate(tuning: Scores | None, threshold: float, prevalence: float) -> Interval:
    if tuning is None:
        return Interval(math.nan, reason="the model had no validation rows")
    return measure_metrics(Bootstrap(tuning), ["alert_rate"], prevalence=prevalence, threshold=threshold)["alert_rate"]


def _measure_run(
    estimator: BatchEstimator, model: SavedModel, tuning: Scores | None
) -> tuple[ScoredRun | None, Estimates]:
    """Return a labelled batch as a run, and its metrics. Return neither if its missing labels could change them."""
    if not estimator.sample.is_full_batch:
        return None, {}
    batch = estimator.batch
    if estimator.extreme_batches:
        # The cost of a row without a label is unknown, so it has no bound.
        batch = replace(batch.select_rows(estimator.usable_mask), costs=None)
    if not (run := _build_scored_run(batch, model, tuning)):
        return None, {}
    metric_names = EVALUATED_METRICS if batch.costs is None else (*EVALUATED_METRICS, "cost")
    metrics, alternatives = run.measure_metrics(metric_names, prevalence=None), []
    for extreme in estimator.extreme_batches:
        alternatives.append(replace(run, test=extreme.to_scores()).measure_metrics(metric_names, prevalence=None))
        if not is_change_negligible(metrics, alternatives[-1]):
            return None, {}
    return run, enclose_intervals(metrics, alternatives)


def _build_scored_run(batch: ScoredBatch, model: SavedModel, tuning: Scores | None) -> ScoredRun | None:
    """Return the labelled `batch` as a run that `compare` can read, or None if it has only one class."""
    keys = None
    if batch.ids is not None:
        keys = batch.ids if batch.has_key else hash_unique_ids(build_content_ids(batch.ids))
    if (scores := batch.to_scores(keys if keys is not None and pd.Index(keys).is_unique else None)) is None:
        return None
    return ScoredRun(
        "batch",
        scores,
        threshold=model.threshold,
        tuning=tuning,
        policy=model.policy,
        prevalence=None,
        fingerprint=None if scores.keys is None else compute_fingerprint(scores.keys, scores.labels),
        target=model.target,
        positive=model.positive,
    )


def _measure_column_drift(
    scanner: BatchScanner, batch: ScoredBatch, batch_prevalence: float, model_prevalence: float
) -> pd.DataFrame:
    if not scanner.column_reference or batch.column_counts is None:
        return pd.DataFrame()
    prevalence = model_prevalence if math.isnan(batch_prevalence) else batch_prevalence
    return scanner.column_reference.measure_drift(batch.column_counts, len(batch), prevalence, scanner.model.schema)


def _build_period_table(estimator: BatchEstimator, model: SavedModel) -> pd.DataFrame:
    """Return one row of estimates for each period, or an empty table if there are fewer than two periods."""
    batch = estimator.batch
    if batch.times is None or np.isnan(batch.times).all():
        return pd.DataFrame()
    row_starts, unit = _assign_periods(batch.times, batch.times_are_dates, model.decision_rule.shortest_period)
    codes, period_starts = pd.factorize(row_starts, sort=True)
    if len(period_starts) < 2:
        return pd.DataFrame()
    order = np.argsort(codes.astype(np.int16), kind="stable")
    # The first group holds the rows without a time, whose code is -1.
    period_indices = np.split(order, np.bincount(codes + 1).cumsum()[:-1])[1:]
    are_timestamps = batch.times_are_dates and abs(period_starts[0]) > MIN_TIMESTAMP_SECONDS
    records = []
    for start, index in zip(period_starts, period_indices, strict=True):
        period = estimator.estimate_metrics(index)
        name = (
            format_time(start, times_are_dates=True) if are_timestamps else f"{start / PERIOD_SECONDS.get(unit, 1):.6g}"
        )
        records.append(
            {unit: name, "rows": period.row_count, "alerts": period.alert_count} | flatten_estimates(period.estimates)
        )
    return pd.DataFrame(records)


def _assign_periods(times: Array, are_dates: bool, shortest_period: str) -> tuple[Array, str]:
    """Return the start of each row's period, and the name of the period column.

    The period is the shortest that gives at most about `MAX_PERIODS`. It is shorter than `shortest_period`, the period
    of a budget, only if `times` spans less than that.
    """
    min_time, span = np.nanmin(times), np.nanmax(times) - np.nanmin(times)
    if not are_dates:
        if len(pd.unique(times)) <= MAX_PERIODS:
            return times, "time"
        width = span / NUMERIC_PERIOD_COUNT
        return min_time + width * np.minimum((times - min_time) // width, NUMERIC_PERIOD_COUNT - 1), "from"
    has_time_of_day = np.nan_to_num(times[:TIME_OF_DAY_SAMPLE_ROWS] % PERIOD_SECONDS["day"]).any()
    for period, seconds in PERIOD_SECONDS.items():
        is_allowed = seconds >= PERIOD_SECONDS[shortest_period] or span < PERIOD_SECONDS[shortest_period]
        if is_allowed and span < MAX_PERIODS * seconds and (has_time_of_day or period != "hour"):
            return floor_to_period(times, period), period
    weeks = floor_to_period(times, "week")
    seconds = PERIOD_SECONDS["week"] * math.ceil(span / PERIOD_SECONDS["week"] / (MAX_PERIODS - 2))
    return weeks - (weeks - np.nanmin(weeks)) % seconds, "from"
