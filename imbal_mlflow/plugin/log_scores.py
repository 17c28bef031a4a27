"""Logs scores, metrics and a report to any MLflow run, so that `compare` can read it."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mlflow
import pandas as pd
from numpy.typing import ArrayLike

from ..config import Study
from ..data.findings import Finding
from ..data.hashing import build_content_ids, compute_digest, hash_row_contents, infer_row_ids
from ..data.io.sources import get_source_name
from ..data.roles import load_labelled_table
from ..evaluation.external_scores import build_external_run, build_metrics_frame, read_row_roles
from ..evaluation.partial_labels import PartialRun
from ..evaluation.skill import REVERSED_SCORES, add_direction_warning
from ..report.artifacts import build_page_artifacts
from ..report.export import serialize_csv
from ..report.report_data import build_scorer_report
from ..runtime.errors import InputError
from ..runtime.schema.cells import find_column
from ..runtime.schema.numbers import parse_numbers_strictly
from ..stats.estimates import Estimates, to_frame
from ..stats.intervals import EVALUATED_METRICS
from ..stats.runs import ScoredRun
from ..tracking.commands import format_command
from ..tracking.run_logging import (
    DESCRIPTION_TAG,
    build_description_tag,
    create_dataset,
    create_metric,
    exclude_logged_params,
    flatten_metrics,
    log_batch,
    log_dataset,
    log_files,
    open_run,
)
from ..tracking.score_files import build_external_score_artifacts, build_score_tags
from ..tracking.store import connect_to_store

SUGGESTED_PREVALENCE_DIVISORS = (1, 10)  # of the run's prevalence, for the `compare` command in its report
DESCRIPTION_DIGEST_TAG = "imbal.description_digest"  # identifies a description that the user has not edited

_logger = logging.getLogger(__name__)


def log_scores(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    prevalence: float | None = None,
    threshold: float | None = None,
    ids: ArrayLike | None = None,
    positive: object = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
) -> pd.DataFrame:
    """Log a model's test scores, metrics and report to the active run, or to a new run if none is active.

    Parameters
    ----------
    labels : array-like of shape (n_rows,)
        Two classes, with any label values.
    scores : array-like of shape (n_rows,)
        Higher means more likely positive. Brier score, log loss and calibration need probabilities.
    prevalence : float, optional
        The fraction of positives at which the metrics are computed. By default it is that of `labels`.
    threshold : float, optional
        A row is flagged when ``score >= threshold``.
    ids : array-like of shape (n_rows,), optional
        Row identifiers, so that runs on the same rows are compared row by row.
    positive : label, optional
        The positive class. By default it is 1 if the labels are 0 and 1, and otherwise the rarer label.
    weights, groups, costs : array-like of shape (n_rows,), optional
        Sample weights, the groups whose rows are resampled together, and each row's misclassification cost.
    validation : (labels, scores), optional
        The labels and scores of other rows, on which a threshold can be tuned at any prevalence.

    Returns
    -------
    DataFrame
        The same table that `evaluate` returns.

    Examples
    --------
    >>> with mlflow.start_run():
    ...     im.log_scores(y_test, model.predict_proba(X_test)[:, 1], ids=X_test.index, threshold=0.3)
    """
    options: dict[str, Any] = {"ids": ids, "positive": positive, "weights": weights, "groups": groups, "costs": costs}
    scorer = build_external_run(
        labels, scores, prevalence=prevalence, threshold=threshold, validation=validation, **options
    )
    with connect_to_store():
        if active_run := mlflow.active_run():
            logged_run = log_scored_run(scorer, active_run.info.run_id)
        else:
            with open_run("scores", "evaluation") as run:
                logged_run = log_scored_run(scorer, run.info.run_id)
    return build_metrics_frame(logged_run.estimates, logged_run.positive, logged_run.findings)


@dataclass(frozen=True, eq=False, kw_only=True)
class LoggedRun:
    name: str
    run_id: str
    positive: str
    prevalence: float | None
    estimates: Estimates
    verdict: list[str]
    findings: Sequence[Finding]

    @property
    def metrics(self) -> dict[str, float]:
        return flatten_metrics(self.estimates, "test")


def log_scored_run(
    scorer: ScoredRun | PartialRun,
    run_id: str,
    summary: str = "",
    links: Mapping[str, str] | None = None,
    *,
    quiet: bool = False,
) -> LoggedRun:
    """Log `scorer` to the run `run_id`, without changing the run's parameters or a description by the user.

    A `PartialRun` stores no scores, so it is never compared. `summary` is a sentence that describes what was scored,
    and `links` maps link texts to its URLs. Unless `quiet` is set, the finding `reversed_scores` also goes to
    Python's `logging`, since callers often discard the result.
    """
    run = mlflow.get_run(run_id)
    run_name, files, tags = run.info.run_name, {}, {}
    if isinstance(scorer, PartialRun):
        logged_run = LoggedRun(
            name=run_name,
            run_id=run_id,
            positive=scorer.positive,
            prevalence=None,
            estimates=scorer.estimates,
            verdict=[str(scorer.finding)],
            findings=[scorer.finding],
        )
    else:
        scorer = replace(scorer, name=run_name, run_id=run_id)
        prevalence = scorer.prevalence or scorer.test_scores.prevalence
        prevalences = ",".join(f"{prevalence / divisor:.2g}" for divisor in SUGGESTED_PREVALENCE_DIVISORS)
        caption = "Read it at other prevalences. Add the ids of other runs to compare it with them:"
        report = build_scorer_report(scorer, {caption: format_command("compare", run_id, "--prevalence", prevalences)})
        files = build_external_score_artifacts(scorer) | build_page_artifacts(report)
        tags = build_score_tags(scorer) | {"imbal.prevalence": report.prevalence}
        estimates = {metric: scorer.default_estimates[metric] for metric in EVALUATED_METRICS}
        logged_run = LoggedRun(
            name=run_name,
            run_id=run_id,
            positive=scorer.positive,
            prevalence=report.prevalence,
            estimates=add_direction_warning(estimates, report.findings),
            verdict=report.verdict,
            findings=report.findings,
        )
        if not summary:
            summary = f"These are scores for {scorer.event_description}, on {len(scorer.test_scores.labels):,} rows."
    for finding in logged_run.findings:
        if finding.code == REVERSED_SCORES and not quiet:
            _logger.warning("%s", finding)
    # checks.csv is written even without findings, so that it replaces that of an earlier call.
    checks = pd.DataFrame(
        [finding.to_dict() for finding in logged_run.findings], columns=["code", "severity", "evidence", "remedy"]
    )
    tables = {"metrics.csv": to_frame(logged_run.estimates).reset_index(), "checks.csv": checks}
    log_files(run_id, files | {path: serialize_csv(table) for path, table in tables.items()})
    description = run.data.tags.get(DESCRIPTION_TAG)
    if description is None or _hash_description(description) == run.data.tags.get(DESCRIPTION_DIGEST_TAG):
        paragraphs = [summary, *logged_run.verdict] if summary else logged_run.verdict
        tags |= build_description_tag(paragraphs, links)
        tags[DESCRIPTION_DIGEST_TAG] = _hash_description(str(tags[DESCRIPTION_TAG]))
    log_batch(run_id, metrics=[create_metric(key, value) for key, value in logged_run.metrics.items()], tags=tags)
    return logged_run


def _hash_description(description: str) -> str:
    return hashlib.sha256(description.encode()).hexdigest()


def evaluate_file(
    study: Study, columns: Sequence[str], threshold: float | None, experiment: str | None
) -> tuple[list[LoggedRun], list[Finding]]:
    """Log one run for each score column in `columns`. `study` gives the file, its target and its column roles."""
    assert study.data and study.target
    findings: list[Finding] = []
    loaded = load_labelled_table(study.data, study.target, study, findings)
    table, target = loaded.table, loaded.target
    score_columns = [find_column(table.columns, column, "score") for column in columns]
    if target in score_columns:
        raise InputError(
            f"The target column {target!r} cannot be a score column. Pass another column to --score.",
            code="target_used_as_score",
        )
    options: dict[str, Any] = read_row_roles(table, table[target], study) | {
        "prevalence": study.prevalence,
        "threshold": threshold,
    }
    if study.id:
        options["ids"] = table[find_column(table.columns, study.id, "id")]
    elif (ids := infer_row_ids(table.drop(columns=[target, *score_columns]))) is not None:
        options["ids"] = ids
    elif len(score_columns) > 1:
        # The score columns of one file share their rows, so a hash that includes the scores identifies each row.
        options["ids"] = build_content_ids(hash_row_contents(table))
    scorers = [
        build_external_run(table[target], parse_numbers_strictly(table[column]), **options) for column in score_columns
    ]
    logged_runs, data_name = [], get_source_name(study.data)
    digest = compute_digest(hash_row_contents(table[[target, *score_columns]]))
    dataset = create_dataset(data_name, digest, study.data.path)
    with connect_to_store():
        for column, scorer in zip(score_columns, scorers, strict=True):
            with open_run(column, "evaluation", experiment=experiment) as run:
                params = {"data": data_name, "target": target, "score": column, "threshold": threshold}
                log_batch(run.info.run_id, params=exclude_logged_params(run, params | {"prevalence": study.prevalence}))
                log_dataset(run.info.run_id, dataset, "evaluation")
                summary = f"This is the column {column!r} of {data_name}, measured against {target!r}."
                logged_runs.append(log_scored_run(scorer, run.info.run_id, summary, quiet=True))
    return logged_runs, findings
