"""Registers a run's model, and moves an alias to it if it passes the promotion gate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Run
from mlflow.entities.model_registry import ModelVersion

from ..config import FileOptions
from ..report.export import escape_markdown
from ..report.formatting import format_interval, format_metric_name, format_percent, format_threshold, join_names
from ..runtime.errors import InputError, Refused, ServiceError, parse_fraction, suggest_alternative
from ..runtime.schema.cells import to_pandas
from ..tracking.models import MODEL_URI_TAG
from ..tracking.queries import (
    find_latest_study,
    find_logged_model,
    get_run,
    get_run_kind,
    get_winner_run,
    list_candidate_runs,
    require_active,
)
from ..tracking.run_logging import mark_launcher
from ..tracking.score_files import FORMAT_TAG, load_scores
from ..tracking.store import STORE_ERRORS, connect_to_store, translate_store_error
from .criteria import Requirement
from .promotion import PromotionCriteria, describe_target_change, evaluate_promotion
from .versions import (
    check_alias,
    create_version,
    find_aliased_version,
    find_model_version,
    get_version_tag,
    set_version_tags,
)

VERSION_METRICS = ("average_precision", "recall", "precision")  # stated in a version's tags and description
TARGET_CHANGE_TAG = "forced_target_change"


@dataclass(frozen=True, kw_only=True)
class Registration:
    name: str
    version: str
    candidate: str
    run_id: str
    is_new: bool
    alias: str | None = None
    evidence: Sequence[str] = ()
    forced: bool = False

    @property
    def model_uri(self) -> str:
        return f"models:/{self.name}/{self.version}"

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `register --json` prints."""
        return {
            "name": self.name,
            "version": self.version,
            "candidate": self.candidate,
            "run_id": self.run_id,
            "is_new": self.is_new,
            "alias": self.alias,
            "evidence": self.evidence,
            "forced": self.forced,
            "model_uri": self.model_uri,
        }

    def __str__(self) -> str:
        lines = [f"{self.candidate} (run {self.run_id}) is {'now' if self.is_new else 'already'} {self.model_uri}"]
        lines += self.evidence
        if self.alias:
            suffix = ", by force" if self.forced else ""
            lines.append(f"The alias {self.alias} points to it{suffix}.")
        return "\n".join(filter(None, lines))


def register(
    run: Any = None,
    *,
    name: str,
    alias: str | None = None,
    candidate: str | None = None,
    require: str | Sequence[str] = (),
    prevalence: float | None = None,
    margin: float = 0.0,
    metric: str | None = None,
    data: Any = None,
    force: bool = False,
    model_class: object = None,
    experiment: str | None = None,
    file_options: FileOptions | None = None,
) -> Registration:
    """Register a model, and move an alias to it if the evidence allows.

    Parameters
    ----------
    run : run id, run or study result, optional
        A study, a candidate, or a run that logged one model and its scores. By default it is the latest study.
    name : str
        The name of the registered model.
    alias : str, optional
        The alias moves only if every requirement is met, and the model is non-inferior to the alias's current version.
    candidate : str, optional
        Such as ``xgboost/smote``. By default it is the study's winner.
    require : str or list of str, optional
        Such as ``recall>=0.6``. Each must be met at the unfavourable bound of its interval.
    prevalence : float, optional
        The prevalence at which the metrics are computed. By default it is the study's.
    margin : float, default=0
        The non-inferiority margin: how much worse in `metric` the model may be than the alias's current version.
    metric : str, optional
        The metric by which the two models are compared. By default it is the study's objective.
    data : path or table, optional
        Labelled rows to evaluate on, instead of the test rows. Rows that either model was fitted on are excluded.
    force : bool, default=False
        Whether to move the alias even if the gate fails, and to register a model of another target than that of
        `name`. The version's tags record this.
    model_class : label, optional
        The label that an external model uses for the positive class.
    experiment : str, optional
        The experiment to search for the latest study.
    file_options : FileOptions, optional
        Options for parsing `data`, if it is a file.

    Returns
    -------
    Registration
        It has the `version`, its `model_uri`, and the `evidence` as sentences.

    Raises
    ------
    Refused
        If the gate fails, in which case the version stays registered. Or if `name` has another target, in which case
        nothing is registered.

    Examples
    --------
    >>> im.register(study, name="fraud", alias="champion", require="recall>=0.6").model_uri
    'models:/fraud/1'
    """
    requirement_texts = [require] if isinstance(require, str) else require
    requirements = [Requirement.parse_text(part) for text in requirement_texts for part in text.split(",")]
    if not alias and (requirements or data is not None):
        raise InputError(
            "`require` and `data` decide whether an alias moves, but `alias` is not set. Add --alias champion.",
            code="missing_alias",
        )
    if not 0 <= margin < math.inf:
        raise InputError(f"margin must be finite and at least 0, got {margin:g}.", code="invalid_margin")
    prevalence = None if prevalence is None else parse_fraction("prevalence", prevalence)
    data = str(data) if isinstance(data, Path) else to_pandas(data)
    criteria = PromotionCriteria(
        requirements=requirements,
        prevalence=prevalence,
        margin=margin,
        metric=metric,
        data=data,
        file_options=file_options or FileOptions(),
        model_class=None if model_class is None else str(model_class),
    )
    if alias:
        check_alias(alias)
    with connect_to_store():
        mark_launcher(f"register {name}")
        run_id = getattr(getattr(run, "info", run), "run_id", run)
        model_run = _resolve_model_run(run_id, candidate, experiment)
        model = _get_run_model(model_run)
        existing_version = find_model_version(name, model.model_id)
        target_change = None if existing_version else describe_target_change(model_run, name)
        if target_change and not force:
            raise Refused(
                f"{target_change} Nothing was registered. Pass the intended study's run id, or another --name. "
                "--force overrides, and is recorded.",
                code="target_changed",
            )
        aliased_version = find_aliased_version(name, alias) if alias else None
        has_alias = aliased_version is not None and model.model_id in aliased_version.source
        champion = None if has_alias else aliased_version
        # The gate runs before any write, so that invalid input leaves the registry unchanged.
        evidence, passed = evaluate_promotion(model_run, model.model_uri, champion, criteria) if alias else ([], True)
        version = _create_or_update_version(aliased_version if has_alias else existing_version, name, model_run, model)
        if target_change:
            set_version_tags(version, {TARGET_CHANGE_TAG: target_change})
            evidence = [f"{target_change} It is registered by force.", *evidence]
        registration = Registration(
            name=name,
            version=str(version.version),
            candidate=model_run.info.run_name,
            run_id=model_run.info.run_id,
            is_new=not existing_version,
            alias=None,
            evidence=evidence,
            forced=bool(target_change),
        )
        if not alias:
            return registration
        if passed:
            outcome = "passed"
        elif force:
            outcome = "forced"
        else:
            outcome = "refused"
        try:
            is_recorded = _apply_promotion_outcome(version, alias, aliased_version, outcome, evidence)
        except STORE_ERRORS as error:
            store_error = translate_store_error(error)
            raise ServiceError(
                f"{registration}\nThe alias {alias} may not have moved. {store_error}", code=store_error.code
            ) from None
    if outcome == "refused":
        alias_state = "stays with this version" if has_alias else "was not moved"
        tag_state = "the version's tags record this" if is_recorded else "the record of its promotion stays"
        raise Refused(
            f"{registration}\nThe alias {alias} {alias_state}, and {tag_state}. --force overrides, and is recorded.",
            code="promotion_refused",
        )
    return replace(registration, alias=alias, forced=registration.forced or outcome == "forced")


def _apply_promotion_outcome(
    version: ModelVersion, alias: str, aliased_version: ModelVersion | None, outcome: str, evidence: list[str]
) -> bool:
    """Move `alias` to `version` unless `outcome` is "refused", and return whether `outcome` was written to its tags.

    `aliased_version` had the alias when the gate ran. The tags of a promotion are overwritten only by a later one.
    """
    tag_key = f"promotion.{alias}"
    expected_number = aliased_version.version if aliased_version else None
    was_promoted = get_version_tag(version, tag_key) in ("passed", "forced")
    if was_promoted and (expected_number == version.version or outcome == "refused"):
        return False
    if outcome != "refused":
        current_version = find_aliased_version(version.name, alias)
        current_number = current_version.version if current_version else None
        if current_number != expected_number:
            raise Refused(
                f"The model is version {version.version}, but the alias {alias} was moved by someone else meanwhile. "
                "Run the command again, to compare with the version that has it now.",
                code="alias_moved_concurrently",
            )
        MlflowClient().set_registered_model_alias(version.name, alias, version.version)
    set_version_tags(version, {tag_key: outcome, f"{tag_key}.evidence": "\n".join(evidence)})
    return True


def _resolve_model_run(run_id: str | None, candidate: str | None, experiment: str | None) -> Run:
    """Return the run whose model is registered. A study resolves to the run of `candidate`, or else of its winner."""
    run = get_run(run_id) if run_id else find_latest_study(experiment)
    if get_run_kind(require_active(run)) != "study":
        if candidate:
            raise InputError(
                f"candidate={candidate!r} requires a study, but run {run_id} is not a study. Remove --candidate.",
                code="candidate_without_study",
            )
        return run
    if not candidate:
        return require_active(get_winner_run(run))
    runs_by_name = {candidate_run.info.run_name: candidate_run for candidate_run in list_candidate_runs(run)}
    if candidate not in runs_by_name:
        raise InputError(
            f"candidate={candidate!r} is not a candidate of the study. {suggest_alternative(candidate, runs_by_name)}",
            code="unknown_candidate",
        )
    return require_active(runs_by_name[candidate])


def _get_run_model(run: Run) -> LoggedModel:
    """Return the model of a candidate run, or the only model that an external run with scores logged or evaluated."""
    if MODEL_URI_TAG in run.data.tags:
        return _require_logged_model(run.data.tags[MODEL_URI_TAG].removeprefix("models:/"))
    if FORMAT_TAG not in run.data.tags or get_run_kind(run) == "monitor":
        raise InputError(
            f"Run {run.info.run_id} holds neither a study's model nor test scores. Pass a finished study or "
            "candidate, or call im.log_scores in the run that logged your model.",
            code="run_not_registrable",
        )
    model_ids = {model_output.model_id for model_output in run.outputs.model_outputs}
    if not model_ids:
        model_ids = {model_input.model_id for model_input in run.inputs.model_inputs}
    if len(model_ids) != 1:
        raise InputError(
            f"Run {run.info.run_id} has logged {len(model_ids)} models, so its scores cannot be attributed to one "
            "model. Log exactly one model and its scores in a separate run.",
            code="ambiguous_run_model",
        )
    return _require_logged_model(model_ids.pop())


def _require_logged_model(model_id: str) -> LoggedModel:
    if (model := find_logged_model(model_id)) is None:
        raise InputError(
            f"The run's logged model {model_id} has been deleted. Run the study again, or pass another run.",
            code="model_deleted",
        )
    return model


def _build_version_metadata(run: Run) -> tuple[dict[str, object], str]:
    """Return the tags and the description of a version. They are a rounded subset of what `run` stores."""
    scored_run = load_scores(run, nested_cv=True)
    tags: dict[str, object] = {
        "candidate": run.info.run_name,
        "target": scored_run.target or None,
        "positive": scored_run.positive,
        "policy": scored_run.policy if scored_run.tuning else None,
        "threshold": None if math.isnan(scored_run.threshold) else format_threshold(scored_run.threshold),
    }
    study_clause = f", of the study {scored_run.study}" if scored_run.study else ""
    description = f"{scored_run.name}{study_clause}, predicts {scored_run.event_description}."
    if scored_run.test:
        prevalence = scored_run.prevalence or scored_run.test.prevalence
        estimates = scored_run.measure_metrics(VERSION_METRICS, prevalence=prevalence)
        defined_estimates = {metric: interval for metric, interval in estimates.items() if not interval.reason}
        tags["prevalence"] = f"{prevalence:.3g}"
        tags |= {f"test_{metric}": f"{interval.estimate:.3g}" for metric, interval in defined_estimates.items()}
        metric_clauses = [
            f"{format_metric_name(metric)} is {format_interval(interval)}"
            for metric, interval in defined_estimates.items()
        ]
        description += f" On test rows at a prevalence of {format_percent(prevalence)}, {join_names(metric_clauses)}."
    return tags, escape_markdown([description])


def _create_or_update_version(version: ModelVersion | None, name: str, run: Run, model: LoggedModel) -> ModelVersion:
    """Create a version of `model` if `version` is None. Otherwise add the tags and description that it lacks.

    A version that was created in the MLflow UI has neither.
    """
    tags, description = _build_version_metadata(run)
    if version is None:
        return create_version(name, run, model.model_id, tags, description)
    set_version_tags(version, {key: value for key, value in tags.items() if get_version_tag(version, key) is None})
    if not version.description:
        MlflowClient().update_model_version(name, version.version, description)
    return version
