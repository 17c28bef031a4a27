"""Assess a model on a new batch, and log the results as a run, with the history of the model's earlier batches."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import LoggedModelInput

from ..config import FileOptions
from ..data.findings import Finding
from ..report.export import to_json_value
from ..stats.estimates import flatten_estimates
from ..tracking.commands import format_command, format_file_flags
from ..tracking.queries import find_logged_model, list_experiment_ids, search_runs
from ..tracking.run_logging import (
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
from ..tracking.store import connect_to_store, format_model_path, format_report_url
from .assessment import BatchAssessment, assess_batch
from .deployed_model import DeployedModel, load_deployed_model, to_table_or_path
from .labels import LabelSource
from .page import MonitorPage, build_monitor_artifacts
from .scanner import BatchScanner
from .score_reference import ScoreReference
from .summary import CONSTRAINT_BROKEN_CODE, describe_batch, find_drifted_columns, list_findings, suggest_prevalence

MODEL_ID_TAG = "imbal.model_id"
BATCH_NAME_TAG = "imbal.batch"
BATCH_DIGEST_TAG = "imbal.batch_digest"
MAX_HISTORY_BATCHES = 60  # the most recent batches, which the report shows
SUGGESTED_AUDIT_SIZE = 500  # rows


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MonitoredBatch:
    """The results of `monitor`, and the `run_id` and `link` of its run."""

    assessment: BatchAssessment
    run_id: str
    link: str
    model_uri: str  # with an alias resolved to its version

    @property
    def verdict(self) -> list[str]:
        """The summary of the results, as sentences."""
        return describe_batch(self.assessment)

    @property
    def findings(self) -> list[Finding]:
        """The warnings and notes, each with its `code`, `evidence` and `remedy`."""
        return list_findings(self.assessment)

    @property
    def broken(self) -> bool:
        """Whether the model's cap, floor or budget is clearly broken."""
        return any(finding.code == CONSTRAINT_BROKEN_CODE for finding in self.findings)

    @property
    def periods(self) -> pd.DataFrame:
        """The metrics of each period, if the batch has a time column."""
        return self.assessment.periods

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `monitor --json` prints."""
        assessment = self.assessment
        return to_json_value(
            {
                "run_id": self.run_id,
                "model_uri": self.model_uri,
                "link": self.link,
                "labelled": assessment.label_coverage,
                **_collect_json_metrics(assessment),
                "promise": assessment.constraint_outcome,
                "reaim_at": suggest_prevalence(assessment),
                "moved_columns": list(find_drifted_columns(assessment).get("column", ())),
                "verdict": self.verdict,
                "findings": [finding.to_dict() for finding in self.findings],
            }
        )

    def __repr__(self) -> str:
        return "\n".join([*self.verdict, *map(str, self.findings)])


def monitor(
    model_uri: str,
    data: Any,
    *,
    target: str | None = None,
    time: str | None = None,
    labels: Any = None,
    key: str | None = None,
    prevalence: float | str | None = None,
    threshold: float | None = None,
    experiment: str | None = None,
    file_options: FileOptions | None = None,
) -> MonitoredBatch:
    """Assess a study's model on a new batch, and log the results as a run.

    Parameters
    ----------
    model_uri : str
        Such as ``models:/fraud@champion``.
    data : path or table
        The batch. A file is read in chunks, so it may be of any size.
    target : str, optional
        The column of labels, in the batch or in `labels`. An empty cell is an unknown label.
    time : str, optional
        The column that groups the rows into periods. By default it is the study's, if the batch has it.
    labels : path, table or list of them, optional
        Label tables that are separate from the batch, such as a reviewed `audit`.
    key : str, optional
        The column on which `labels` are joined to the batch. By default it is the study's `id`.
    prevalence, threshold : float, optional
        The values passed to `predict`, so that the same rows count as alerts.
    experiment : str, optional
        The experiment of the run. By default it is that of the model's study.
    file_options : FileOptions, optional
        Parsing options for a file, such as its separator and date format.

    Returns
    -------
    MonitoredBatch
        It has `verdict`, `findings`, `broken`, `periods`, `run_id` and `to_dict()`.

    Examples
    --------
    >>> batch = im.monitor("models:/fraud@champion", "march.csv")
    >>> batch.to_dict()["prevalence_high"]
    """
    data, options = to_table_or_path(data), file_options or FileOptions()
    label_inputs = labels if isinstance(labels, list | tuple) else [labels]
    label_tables = [to_table_or_path(table) for table in label_inputs if table is not None]
    with connect_to_store():
        deployed = load_deployed_model(model_uri, prevalence=prevalence, threshold=threshold)
        stored, model = deployed.stored, deployed.model
        label_source = LabelSource.open_tables(model, target, label_tables, key, options)
        scanner = BatchScanner(
            model=model,
            reference=ScoreReference.from_model(model),
            column_reference=stored.column_reference,
            learned_rows=stored.learned_rows,
            label_source=label_source,
            time_column=time,
            reads_roles=True,
        )
        assessment = assess_batch(scanner, scanner.scan_batch(data, options))
        path = data if isinstance(data, Path) else None
        commands = {}
        if path:
            commands = _suggest_commands(
                assessment, deployed.uri, path, options, prevalence=prevalence, threshold=threshold
            )
        return _log_monitor_run(assessment, deployed, path, commands, experiment)


def _collect_json_metrics(assessment: BatchAssessment) -> dict[str, float]:
    overall = assessment.overall
    estimates = assessment.run_metrics | overall.estimates | {"expected_alert_rate": assessment.expected_alert_rate}
    return {
        "rows": assessment.row_count,
        "alerts": overall.alert_count,
        **flatten_estimates(estimates),
        "fit_p_value": overall.mixture.p_value if overall.mixture else math.nan,
    }


def _log_monitor_run(
    assessment: BatchAssessment,
    deployed: DeployedModel,
    path: Path | None,
    commands: dict[str, str],
    experiment: str | None,
) -> MonitoredBatch:
    model_id, digest, overall = deployed.stored.model_id, assessment.digest, assessment.overall
    batches = _fetch_batch_history(model_id)
    if path:
        batch_name = path.name
    elif digest in batches:
        batch_name = batches[digest]["batch"]
    else:
        batch_name = f"batch {len(batches) + 1}"
    run_name, logged_model = f"{deployed.display_name} on {batch_name}", find_logged_model(model_id)
    links = {}
    if logged_model:
        links["The model"] = format_model_path(logged_model.experiment_id, logged_model.model_id)
    if deployed.name:
        links[f"Version {deployed.version}"] = f"#/models/{quote(deployed.name, '')}/versions/{deployed.version}"
    batch_metrics = {"rows": assessment.row_count, "alerts": overall.alert_count} | flatten_estimates(overall.estimates)
    with open_run(run_name, "monitor", experiment=experiment, related_run_id=deployed.stored.run_id) as run:
        run_id = run.info.run_id
        if assessment.run:
            commands["Compare it with other runs, by adding their ids:"] = format_command(
                "compare", run_id, "--prevalence", f"{assessment.run.test_scores.prevalence:.2g}"
            )
        batches[digest] = {"batch": batch_name} | batch_metrics
        history = pd.DataFrame(list(batches.values())[-MAX_HISTORY_BATCHES:], columns=list(batches[digest]))
        page = MonitorPage(title=run_name, assessment=assessment, batches=history, commands=commands)
        artifacts = build_monitor_artifacts(page)
        metrics = {f"batch_{name}": value for name, value in batch_metrics.items()}
        tags: dict[str, Any] = {MODEL_ID_TAG: model_id, BATCH_NAME_TAG: batch_name, BATCH_DIGEST_TAG: digest}
        tags |= build_description_tag(describe_batch(assessment), links)
        if assessment.run:
            scored_run = replace(assessment.run, name=run_name)
            artifacts |= build_external_score_artifacts(scored_run)
            metrics |= flatten_metrics(assessment.run_metrics, "test")
            tags |= build_score_tags(scored_run)
        log_files(run_id, artifacts)
        params = {
            "model_uri": deployed.uri,
            "model_name": deployed.name,
            "model_version": deployed.version,
            "batch": batch_name,
            "threshold": assessment.model.threshold,
            "labelled": assessment.label_coverage,
        }
        log_batch(
            run_id,
            metrics=[create_metric(name, value) for name, value in metrics.items() if not math.isnan(value)],
            params=exclude_logged_params(run, params),
            tags=tags | {"imbal.promise": assessment.constraint_outcome},
        )
        log_dataset(run_id, create_dataset(batch_name, digest, str(path) if path else None), "batch")
        if logged_model:
            MlflowClient().log_inputs(run_id, models=[LoggedModelInput(model_id)])
    link = format_report_url(run.info.experiment_id, run_id)
    return MonitoredBatch(assessment=assessment, run_id=run_id, link=link, model_uri=deployed.uri)


def _fetch_batch_history(model_id: str | None) -> dict[str, dict[str, Any]]:
    """Return the name and metrics of each batch monitored with `model_id`, by digest, oldest first.

    A batch that was monitored again, such as after its labels arrived, has the metrics of its latest run.
    """
    if not re.fullmatch(r"[\w-]+", model_id or ""):
        return {}
    filter_string = f"tags.`{MODEL_ID_TAG}` = '{model_id}' and status = 'FINISHED'"
    return {
        run.data.tags[BATCH_DIGEST_TAG]: {"batch": run.data.tags[BATCH_NAME_TAG]}
        | {name.removeprefix("batch_"): value for name, value in run.data.metrics.items() if name.startswith("batch_")}
        for run in search_runs(list_experiment_ids(None), filter_string)
    }


def _suggest_commands(
    assessment: BatchAssessment, uri: str, path: Path, file_options: FileOptions, **overrides: Any
) -> dict[str, str]:
    """Return follow-up commands by their captions. `audit` gets `overrides`, so that it flags the same rows."""
    arguments, commands = [uri, "--data", path, *format_file_flags(file_options)], {}
    if suggested_prevalence := suggest_prevalence(assessment):
        commands["Score the batch at its own prevalence:"] = format_command(
            "predict", *arguments, "--prevalence", suggested_prevalence, "--output", "flags.csv"
        )
    if assessment.label_coverage in ("none", "alerts"):
        override_flags = [f"--{name}={value}" for name, value in overrides.items() if value is not None]
        commands["Pick unflagged rows to label:"] = format_command(
            "audit", *arguments, *override_flags, "--size", SUGGESTED_AUDIT_SIZE, "--output", "audit.csv"
        )
    return commands
