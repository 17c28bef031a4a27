"""Validate and evaluate the labels and scores of an external model. Nothing here imports MLflow."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..config import Study
from ..data.findings import Finding
from ..data.hashing import compute_fingerprint, hash_ids, hash_unique_ids
from ..data.labels import is_labelled, parse_external_labels
from ..data.roles import read_group_ids, read_non_negative, read_row_costs
from ..runtime.errors import InputError, parse_fraction
from ..runtime.metrics.scores import Array, validate_scores
from ..stats.estimates import CONFIDENCE_LEVEL, Estimates, to_frame
from ..stats.intervals import EVALUATED_METRICS, measure_metrics
from ..stats.resolution import DEFAULT_PRECISION_MARGIN, RowsNeeded, add_resolution_warning, estimate_rows_needed
from ..stats.runs import ScoredRun
from .partial_labels import PartialRun, build_partial_run, is_all_flagged
from .skill import CHANCE_ROC_AUC, add_direction_warning, check_score_direction


def build_external_run(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    prevalence: float | None = None,
    threshold: float | None = None,
    positive: object = None,
    ids: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    **extras: ArrayLike | None,
) -> ScoredRun | PartialRun:
    """Return the run of `labels` and `scores`. `extras` are per-row weights and costs.

    With `validation` and no `threshold`, the threshold is the one that maximizes F1 on the validation rows.
    """
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(
            f"threshold must be a finite number, got {threshold}. Omit it to evaluate without a threshold.",
            code="non_finite_threshold",
        )
    if threshold is not None and (alert_mask := _find_labelled_alerts(labels, scores, threshold)) is not None:
        columns = {"labels": labels, "scores": scores, "ids": ids, "groups": groups} | extras
        alert_columns: dict[str, Any] = {
            name: np.asarray(values)[alert_mask] for name, values in columns.items() if values is not None
        }
        return build_external_run(threshold=threshold, positive=positive, **alert_columns)
    is_positive, positive = parse_external_labels(labels, positive)
    keys = None if ids is None else hash_unique_ids(ids)
    test = validate_scores(
        is_positive, scores, keys=keys, groups=None if groups is None else hash_ids(groups), **extras
    )
    if partial_run := build_partial_run(test, threshold, positive):
        return partial_run
    tuning = None
    if validation:
        tuning = validate_scores(parse_external_labels(validation[0], positive)[0], validation[1])
        if tuning.labels.all() or not tuning.labels.any():
            raise InputError(
                "The `validation` labels contain only one class. Pass rows of both classes to tune the threshold.",
                code="single_class_validation",
            )
    scorer = ScoredRun(
        "scores",
        test,
        threshold=math.nan if threshold is None else float(threshold),
        tuning=tuning,
        prevalence=None if prevalence is None else parse_fraction("prevalence", prevalence),
        fingerprint=None if test.keys is None else compute_fingerprint(test.keys, test.labels),
        target=str(getattr(labels, "name", None) or ""),
        positive=positive,
    )
    if threshold is None and scorer.tuning:
        return replace(
            scorer,
            threshold=scorer.policy.choose_threshold(scorer.tuning, scorer.prevalence or scorer.tuning.prevalence),
        )
    return scorer


def _find_labelled_alerts(labels: ArrayLike, scores: ArrayLike, threshold: float) -> Array | None:
    """Return the mask of labelled rows if some rows are unlabelled and all labelled ones are alerts, otherwise None."""
    if np.ndim(labels) != 1 or np.shape(labels) != np.shape(scores) or np.asarray(labels).dtype.kind in "biu":
        return None
    mask = is_labelled(pd.Series(np.asarray(labels)))
    if mask.any() and not mask.all() and is_all_flagged(np.asarray(scores)[mask], threshold):
        return mask
    return None


def require_complete_run(scorer: ScoredRun | PartialRun) -> ScoredRun:
    """Return `scorer`, or raise `InputError` if it supports only some metrics."""
    if isinstance(scorer, PartialRun):
        raise InputError(f"{scorer.finding} Pass rows of both classes, flagged and unflagged.", code="partial_labels")
    return scorer


def read_row_roles(table: pd.DataFrame, labels: pd.Series, study: Study) -> dict[str, Any]:
    """Return the positive label, weights, groups and costs that `study` names, as keywords of `build_external_run`."""
    return {
        "positive": study.positive,
        "weights": read_non_negative(table, study.weight, "weight") if study.weight else None,
        "groups": read_group_ids(table, study.group),
        "costs": read_row_costs(table, parse_external_labels(labels, study.positive)[0], study.costs)
        if study.costs
        else None,
    }


def evaluate(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    prevalence: float | None = None,
    threshold: float | None = None,
    level: float | None = CONFIDENCE_LEVEL,
    positive: object = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> pd.DataFrame:
    """Measure any model's scores, with intervals. Nothing is logged.

    Parameters
    ----------
    labels : array-like of shape (n_rows,)
        Two classes, in any format.
    scores : array-like of shape (n_rows,)
        Higher means more likely positive. Brier score, log loss and calibration need probabilities.
    prevalence : float, optional
        The fraction of positives at which the metrics are computed. By default it is the sample prevalence.
    threshold : float, optional
        A row is flagged when ``score >= threshold``. Without one, the metrics that need it are NaN.
    level : float or None, default=0.95
        The confidence level of the intervals. None skips them.
    positive : label, optional
        The event. By default it is 1 of 0 and 1, and otherwise the rarer label.
    weights, groups : array-like of shape (n_rows,), optional
        Sample weights, and the groups whose rows are resampled together.

    Returns
    -------
    DataFrame
        It is indexed by metric, with the columns `estimate`, `low`, `high` and `reason`. `reason` says why an
        estimate is NaN or unreliable. `attrs` holds the `positive` label and the `findings`, such as
        `reversed_scores`.

    Examples
    --------
    >>> im.evaluate(y, scores, prevalence=0.001, threshold=0.5).loc["precision"]
    """
    scorer = build_external_run(
        labels, scores, prevalence=prevalence, threshold=threshold, positive=positive, weights=weights, groups=groups
    )
    if isinstance(scorer, PartialRun):
        return build_metrics_frame(scorer.estimates, scorer.positive, [scorer.finding])
    level = None if level is None else parse_fraction("level", level)
    estimates = measure_metrics(
        scorer.bootstrap, EVALUATED_METRICS, prevalence=scorer.prevalence, threshold=scorer.threshold, level=level
    )
    estimates = add_resolution_warning(
        estimates, scorer.test_scores, prevalence=scorer.prevalence, threshold=scorer.threshold
    )
    roc_auc = estimates["roc_auc"]
    if level is None and roc_auc.estimate < CHANCE_ROC_AUC:
        roc_auc = scorer.measure_metrics(["roc_auc"], prevalence=scorer.prevalence)["roc_auc"]
    findings = check_score_direction(scorer, roc_auc)
    return build_metrics_frame(add_direction_warning(estimates, findings), scorer.positive, findings)


def build_metrics_frame(estimates: Estimates, positive: str, findings: Sequence[Finding]) -> pd.DataFrame:
    table = to_frame(estimates)
    table.attrs = {"positive": positive, "findings": [finding.to_dict() for finding in findings]}
    return table


def rows_needed(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    threshold: float,
    prevalence: float | None = None,
    margin: float = DEFAULT_PRECISION_MARGIN,
    precision: float | None = None,
    positive: object = None,
) -> RowsNeeded:
    """Estimate how many more test rows a confidence interval for precision needs, if the observed rates hold.

    Parameters
    ----------
    labels : array-like of shape (n_rows,)
        Two classes, in any format.
    scores : array-like of shape (n_rows,)
        Higher means more likely positive. Brier score, log loss and calibration need probabilities.
    threshold : float
        A row is flagged when ``score >= threshold``.
    prevalence : float, optional
        The fraction of positives at which the metrics are computed. By default it is the sample prevalence.
    margin : float, default=0.05
        The target half-width of the interval.
    precision : float, optional
        The target lower bound of the interval. It overrides `margin`.
    positive : label, optional
        The event. By default it is 1 of 0 and 1, and otherwise the rarer label.

    Returns
    -------
    RowsNeeded
        It has `more_positives` and `more_negatives`. They are NaN, with a `reason`, if no sample size can be
        planned. `is_ruled_out` is true if the whole interval is below `precision`.

    Examples
    --------
    >>> print(im.rows_needed(y, scores, threshold=0.5, prevalence=0.001))
    """
    scorer = require_complete_run(
        build_external_run(labels, scores, prevalence=prevalence, threshold=threshold, positive=positive)
    )
    return estimate_rows_needed(
        scorer.test_scores,
        scorer.measure_metrics(["precision"], prevalence=scorer.prevalence)["precision"],
        prevalence=scorer.prevalence,
        threshold=threshold,
        margin=parse_fraction("margin", margin),
        precision=None if precision is None else parse_fraction("precision", precision),
    )
