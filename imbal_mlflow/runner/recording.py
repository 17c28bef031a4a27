"""Log a finished study to its runs."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, LoggedModelOutput, Metric, Run

from ..report.artifacts import build_candidate_artifacts, build_page_artifacts, build_study_artifacts, copy_page_figures
from ..report.formatting import format_threshold
from ..report.report_data import build_study_report
from ..report.verdicts import describe_candidate
from ..runtime.metrics.formulas import compute_analytic_threshold
from ..stats.calibration import CALIBRATION_METRICS
from ..stats.intervals import EVALUATED_METRICS
from ..study.result import CandidateResult, StudyResult
from ..tracking.commands import format_command, format_file_flags, format_loading_code
from ..tracking.models import MODEL_URI_TAG, log_model
from ..tracking.queries import WINNER_RUN_TAG
from ..tracking.run_logging import (
    build_description_tag,
    create_metric,
    flatten_metrics,
    log_batch,
    log_dataset,
    log_files,
)
from ..tracking.score_files import build_score_artifacts, build_score_tags
from ..tracking.store import format_model_path, format_report_url, format_run_path
from .definition import create_study_dataset
from .result import TrackedStudy
from .trial_journal import TrialJournal

PREVALENCE_DEPENDENT_METRICS = (
    "average_precision",
    "brier",
    "log_loss",
    "precision",
    "f1",
    "accuracy",
    *CALIBRATION_METRICS,
)
# The colours of a run's marker in the MLflow UI.
WINNER_RUN_COLOUR = "#0072b2"
CANDIDATE_RUN_COLOUR = "#c6cbd1"
# The characters of the study's name and run id that a model's name includes.
MAX_STUDY_NAME_LENGTH = 120
SHORT_RUN_ID_LENGTH = 6
PREVALENCE_DIVISORS = (1, 10)  # The suggested `compare` command divides the study's prevalence by these.


def log_study(result: StudyResult, run: Run, journal: TrialJournal) -> TrackedStudy:
    """Log the models, artifacts and metrics of `result` to the study's `run` and to the child runs of `journal`."""
    run_id, experiment_id, child_run_ids = run.info.run_id, run.info.experiment_id, journal.run_ids
    winner = result.winner
    report = build_study_report(result, run.info.run_name)
    dataset = create_study_dataset(result.metadata)
    model_uris = {
        candidate.name: _log_candidate_model(candidate, result, run, child_run_ids[candidate.name])
        for candidate in result.candidates
    }
    winner_uri, winner_run_id = model_uris[winner.name], child_run_ids[winner.name]
    report = replace(
        report,
        commands=_build_next_commands(run_id, winner_uri, result),
        build_scoring_command=partial(_format_scoring_command, winner_uri, result),
    )
    page_artifacts = build_page_artifacts(report)
    log_files(run_id, page_artifacts | build_study_artifacts(report))
    for candidate in result.candidates:
        artifacts = build_candidate_artifacts(report, candidate.name)
        if candidate is result.nested_cv:
            artifacts |= copy_page_figures(page_artifacts)
        log_files(child_run_ids[candidate.name], artifacts | _build_score_files(candidate, result, report.title))
        _log_candidate(candidate, result, run, journal, model_uris[candidate.name], dataset)
        journal.close_run(candidate.name, "FINISHED")
    for name in result.skipped.keys() & child_run_ids.keys():
        log_batch(child_run_ids[name], tags=build_description_tag([f"No model: {result.skipped[name]}."]))
        journal.close_run(name, "FAILED")

    journal.delete_pending_tags()
    model_id = winner_uri.removeprefix("models:/")
    MlflowClient().log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
    links = {
        "The pick's model": format_model_path(experiment_id, model_id),
        "its run": format_run_path(experiment_id, winner_run_id),
    }
    tags = {"imbal.winner": winner.name, WINNER_RUN_TAG: winner_run_id, MODEL_URI_TAG: winner_uri}
    nested_cv_values = flatten_metrics(result.nested_cv.test.estimates, "test")
    metrics = _create_metrics(nested_cv_values, winner_uri if result.nested_cv is not winner else None, dataset)
    log_batch(run_id, metrics=metrics, tags=tags | build_description_tag(report.verdict, links))
    return TrackedStudy(
        study=result,
        report=report,
        run_id=run_id,
        link=format_report_url(experiment_id, run_id),
        run_ids=child_run_ids,
        model_uris=model_uris,
    )


def _build_score_files(candidate: CandidateResult, result: StudyResult, study_name: str) -> dict[str, bytes]:
    reported_result = result.get_reported_result(candidate)
    nested_cv = None if reported_result is candidate else (reported_result.run, reported_result.test.raw)
    scored_run = replace(candidate.run, study=study_name)
    return build_score_artifacts(scored_run, candidate.splits, candidate.tuned_on, nested_cv)


def _create_metrics(values: dict[str, float], model_uri: str | None, dataset: Dataset) -> list[Metric]:
    """Return `values` as metrics, with the test values of `EVALUATED_METRICS` linked to `model_uri` and `dataset`.

    The UI shows linked metrics and their dataset on the model's page. Without `model_uri`, no metric is linked.
    """
    if not model_uri:
        return [create_metric(name, value) for name, value in values.items()]
    linked_names = {f"test_{name}" for name in EVALUATED_METRICS}
    association = {
        "model_id": model_uri.removeprefix("models:/"),
        "dataset_name": dataset.name,
        "dataset_digest": dataset.digest,
    }
    return [
        create_metric(name, value, **association) if name in linked_names else create_metric(name, value)
        for name, value in values.items()
    ]


def _log_candidate_model(candidate: CandidateResult, result: StudyResult, study_run: Run, run_id: str) -> str:
    """Log the model of `candidate` to the run `run_id`, and return its URI.

    The UI shows a model's name, description and parameters. A registered version shows only the name and a link.
    """
    scored_run, study_info = candidate.run, study_run.info
    prefix = "PICK " if candidate is result.winner else ""
    study_label = f"{study_info.run_name[:MAX_STUDY_NAME_LENGTH]} ({study_info.run_id[:SHORT_RUN_ID_LENGTH]})"
    decision_params = {
        "target": scored_run.target,
        "positive": scored_run.positive,
        "policy": scored_run.policy,
        "threshold": format_threshold(scored_run.threshold),
        "prevalence": f"{result.metadata.objective.prevalence:.3g}",
    }
    return log_model(
        candidate.model,
        result,
        re.sub(r"""[/:.%"']""", "-", f"{prefix}{candidate.name} of {study_label}"),
        study_info.experiment_id,
        run_id,
        params=_build_candidate_params(candidate, result, study_run) | decision_params,
        tags=build_description_tag(describe_candidate(result, candidate), _build_study_link(study_run)),
    )


def _log_candidate(
    candidate: CandidateResult,
    result: StudyResult,
    study_run: Run,
    journal: TrialJournal,
    model_uri: str,
    dataset: Dataset,
) -> None:
    """Log the dataset, parameters, metrics and tags of `candidate` to its child run."""
    run_id, is_winner = journal.run_ids[candidate.name], candidate is result.winner
    tags = build_score_tags(candidate.run)
    tags |= build_description_tag(describe_candidate(result, candidate), _build_study_link(study_run))
    tags |= {MODEL_URI_TAG: model_uri, "imbal.winner": str(is_winner).lower()}
    linked_model_uri = model_uri if result.get_reported_result(candidate) is candidate else None
    metrics = _create_metrics(_collect_metric_values(candidate), linked_model_uri, dataset)
    log_dataset(run_id, dataset, "the pick" if is_winner else "candidate")
    log_batch(
        run_id,
        params=_build_candidate_params(candidate, result, study_run),
        metrics=metrics + journal.build_final_metrics(candidate.name),
        tags=tags | {"mlflow.runColor": WINNER_RUN_COLOUR if is_winner else CANDIDATE_RUN_COLOUR},
    )


def _build_study_link(study_run: Run) -> dict[str, str]:
    info = study_run.info
    return {f"The study: {info.run_name}": format_run_path(info.experiment_id, info.run_id)}


def _build_candidate_params(candidate: CandidateResult, result: StudyResult, study_run: Run) -> dict[str, Any]:
    hyperparameters = {re.sub(r"[^\w.-]", "_", name): value for name, value in candidate.params.items()}
    return hyperparameters | {
        "family": candidate.family,
        "strategy": candidate.strategy,
        "study": study_run.info.run_name,
        "data": result.metadata.data_name,
        "pick": str(candidate is result.winner).lower(),
    }


def _collect_metric_values(candidate: CandidateResult) -> dict[str, float]:
    values = {"threshold": candidate.run.threshold, "fitted_positive_share": candidate.fitted_positive_share}
    values |= flatten_metrics(candidate.validation.estimates, "validation")
    values |= flatten_metrics(candidate.test.estimates, "test")
    if (tuning_scores := candidate.run.tuning) and tuning_scores.costs is not None:
        values["analytic_threshold"] = compute_analytic_threshold(tuning_scores)
    if sampled_estimates := candidate.test.sampled:
        values |= {f"test_sampled_{name}": sampled_estimates[name].estimate for name in PREVALENCE_DEPENDENT_METRICS}
    return values


def _build_next_commands(run_id: str, model_uri: str, result: StudyResult) -> dict[str, str]:
    """Return the report's "Next steps" commands by caption, omitting those that cannot work for `result`."""
    metadata = result.metadata
    model_name = re.sub(r"\W+", "-", metadata.target).strip("-") or "model"
    commands = {}
    if result.has_skill:
        commands["Register the pick:"] = format_command("register", run_id, "--name", model_name)
    commands["Load the pick, in Python:"] = format_loading_code(model_uri)
    if result.winner.run.test:
        prevalences = ",".join(f"{result.prevalence / divisor:.2g}" for divisor in PREVALENCE_DIVISORS)
        commands["Compare the candidates at other prevalences:"] = format_command(
            "compare", run_id, "--prevalence", prevalences
        )
    if metadata.is_reproducible_from_file:
        download_command = format_command(
            "artifacts", "download", "-r", run_id, "-a", "study.yaml", "-d", "again", program="mlflow"
        )
        commands["Run the study again:"] = f"{download_command}\n{format_command('run', 'again/study.yaml')}"
    return commands


def _format_scoring_command(model_uri: str, result: StudyResult, threshold: str | None) -> str:
    """Return a command that scores the study's data if it is a local file, else code that scores the input example."""
    study = result.metadata.study
    if not (study.data and study.data.path and (data_path := Path(study.data.path).expanduser()).exists()):
        return format_loading_code(model_uri, f', params={{"threshold": {threshold}}}' if threshold else "")
    threshold_flags = ["--threshold", threshold] if threshold else []
    return format_command(
        "predict", model_uri, "--data", data_path, *format_file_flags(study), "--output", "flags.csv", *threshold_flags
    )
