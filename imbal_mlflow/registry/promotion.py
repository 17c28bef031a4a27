"""The promotion gate: checks whether an alias may move to a model, and describes the evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from ..config import FileOptions, Study, load_study
from ..report.formatting import (
    describe_compared_metric,
    format_interval,
    format_metric_name,
    format_number,
    format_percent,
    format_signed,
)
from ..runner.definition import load_definition
from ..runtime.errors import InputError, suggest_alternative
from ..stats.comparison import RANKING_METRICS, can_rank_by
from ..stats.pairs import get_matched_metric
from ..stats.runs import ScoredRun, align_runs
from ..tracking.models import MODEL_URI_TAG
from ..tracking.queries import get_run
from ..tracking.run_logging import PARENT_TAG
from ..tracking.score_files import load_scores
from ..tracking.store import STORE_ERRORS
from .criteria import Requirement, check_non_inferiority, choose_comparison_policy
from .unseen_rows import EvaluatedModel, InsufficientEvidenceError, load_gate_table, score_unseen_rows
from .versions import list_versions

CheckResult = tuple[bool, str]  # whether the condition is met, and its evidence


@dataclass(frozen=True, kw_only=True)
class PromotionCriteria:
    requirements: Sequence[Requirement]
    prevalence: float | None
    margin: float
    metric: str | None
    data: str | pd.DataFrame | None
    file_options: FileOptions
    model_class: str | None


def evaluate_promotion(
    run: Run, model_uri: str, champion: ModelVersion | None, criteria: PromotionCriteria
) -> tuple[list[str], bool]:
    """Return the evidence sentences, and whether every condition is met.

    `champion` is the version that has the alias, or None if no other model has it.
    """
    stored_run = load_scores(run, nested_cv=True)
    models = [EvaluatedModel(name="this model", uri=model_uri, stored_run=stored_run)]
    study = _load_run_study(run, stored_run)
    metric = criteria.metric or (stored_run.policy.metric if study.objective == "policy" else study.objective)
    if not can_rank_by(metric):
        raise InputError(
            f"metric={metric!r} cannot be used to compare models. {suggest_alternative(metric, RANKING_METRICS)}",
            code="invalid_ranking_metric",
        )
    if champion:
        models.append(
            EvaluatedModel(
                name=f"version {champion.version}",
                uri=f"models:/{champion.name}/{champion.version}",
                stored_run=_load_version_scores(champion),
            )
        )
    notes: list[str] = []
    try:
        results = _check_criteria(_collect_paired_runs(models, study, criteria, notes), metric, criteria)
    except InsufficientEvidenceError as error:
        results = [(False, str(error))]
    sentences = [f"{'Met' if is_met else 'Not met'}: {evidence}." for is_met, evidence in results]
    sentences = sentences or ["No requirement was stated, and no other version has the alias."]
    return [*notes, *sentences], all(is_met for is_met, _ in results)


def describe_target_change(run: Run, name: str) -> str | None:
    """Return a sentence if the model of `run` predicts another event than the registered model `name`.

    The event of `name` is that of its latest version whose target is known.
    """
    new_run = load_scores(run, nested_cv=True)
    for version in reversed(list_versions(name)):
        registered_run = _load_version_scores(MlflowClient().get_model_version(name, version.version))
        if not registered_run.target:
            continue
        if new_run.has_same_target(registered_run):
            return None
        return (
            f"{run.info.run_name} (run {run.info.run_id}) predicts {new_run.event_description}, but version "
            f"{version.version} of {name!r} predicts {registered_run.event_description}."
        )
    return None


def _collect_paired_runs(
    models: Sequence[EvaluatedModel], study: Study, criteria: PromotionCriteria, notes: list[str]
) -> list[ScoredRun]:
    """Return the scores of `models` on the same rows: those of `criteria.data`, or else the stored test rows."""
    challenger, *champions = (model.described_run for model in models)
    for champion in champions:
        if not challenger.has_same_target(champion):
            raise InsufficientEvidenceError(
                f"this model predicts {challenger.event_description}, and {champion.name} predicts "
                f"{champion.event_description}. Register it under another name"
            )
    if criteria.data is not None:
        table, study = load_gate_table(criteria.data, study, criteria.file_options)
        return score_unseen_rows(models, table, study, criteria.model_class, notes)
    remedy = "Give labelled rows that are new to it, with --data FILE"
    for run in (challenger, *champions):
        if run.test is None:
            raise InsufficientEvidenceError(f"{run.name} has no stored test scores. {remedy}")
        if not (run is challenger or challenger.has_same_rows(run)):
            raise InsufficientEvidenceError(
                f"this model and {run.name} were tested on different rows or folds. {remedy}, to score both"
            )
    return align_runs([challenger, *champions])


def _check_criteria(runs: Sequence[ScoredRun], metric: str, criteria: PromotionCriteria) -> list[CheckResult]:
    challenger, *champions = runs
    prevalence = criteria.prevalence or challenger.prevalence or challenger.test_scores.prevalence
    results = [
        _check_requirement(requirement, challenger, requirement.prevalence or prevalence)
        for requirement in criteria.requirements
    ]
    return results + [
        _compare_with_champion(challenger, champion, metric, prevalence, criteria.margin) for champion in champions
    ]


def _check_requirement(requirement: Requirement, run: ScoredRun, prevalence: float) -> CheckResult:
    interval = requirement.measure_metric(run, prevalence)
    bound = f"{'at least' if requirement.is_floor else 'at most'} {format_number(requirement.limit)}"
    evidence = (
        f"{format_metric_name(requirement.metric)} at {format_percent(prevalence)} is {format_interval(interval)}, "
        f"and its whole interval must be {bound}"
    )
    return requirement.is_met(interval), evidence


def _compare_with_champion(
    challenger: ScoredRun, champion: ScoredRun, metric: str, prevalence: float, margin: float
) -> CheckResult:
    policy = choose_comparison_policy(challenger, champion, metric, prevalence)
    difference, is_met = check_non_inferiority(challenger, champion, metric, policy, prevalence, margin)
    matched_metric = get_matched_metric(metric, policy)
    metric_label = describe_compared_metric(metric, matched_metric)
    if matched_metric:
        metric_label += f" ({format_percent(policy.value)})"
    evidence = (
        f"at {format_percent(prevalence)}, {metric_label} minus that of {champion.name} is "
        f"{format_interval(difference, format_signed)}, and may be worse by {margin:g} (--margin)"
    )
    challenger_rate, champion_rate = challenger.compute_alert_rate(prevalence), champion.compute_alert_rate(prevalence)
    if not math.isnan(challenger_rate + champion_rate):
        evidence += (
            f". At their own thresholds, this model flags {format_percent(challenger_rate)} of cases and "
            f"{champion.name} {format_percent(champion_rate)}"
        )
    return is_met, evidence


def _load_version_scores(version: ModelVersion) -> ScoredRun:
    """Return the scores that the run of `version` stored.

    If that run cannot be loaded, return a `ScoredRun` without test scores, built from the version's tags.
    `EvaluatedModel.described_run` then reads the metadata from the model.
    """
    try:
        return load_scores(get_run(version.run_id or ""), nested_cv=True)
    except (InputError, *STORE_ERRORS):
        return ScoredRun(
            name="",
            test=None,
            threshold=float(version.tags.get("threshold", "nan")),
            target=version.tags.get("target", ""),
            positive=version.tags.get("positive", ""),
        )


def _load_run_study(run: Run, stored_run: ScoredRun) -> Study:
    """Return the `Study` of a candidate run. For an external run, it sets only `target` and `positive`."""
    if MODEL_URI_TAG in run.data.tags:
        return load_study(load_definition(get_run(run.data.tags[PARENT_TAG])))
    return load_study(target=stored_run.target or None, positive=stored_run.positive)
