"""Query runs in the tracking store, and download their artifacts."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Run
from mlflow.exceptions import MlflowException

from ..runtime.errors import InputError, suggest_alternative
from .run_logging import KIND_TAG, PARENT_TAG

WINNER_RUN_TAG = "imbal.winner_run_id"
_UNLIMITED_RESULTS = 10**9  # a `max_results` that makes `mlflow.search_runs` read every page


@contextmanager
def translate_mlflow_errors(message: str, *, code: str = "store_rejected_input") -> Iterator[None]:
    """Re-raise MLflow's "does not exist" and "invalid parameter" errors as `InputError(message, code=code)`.

    Use it where they are caused by user input, not by the store. "{error}" in `message` becomes MLflow's message.
    """
    try:
        yield
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise InputError(message.replace("{error}", error.message.rstrip(".")), code=code) from None


def get_run(run_id: str) -> Run:
    message = f"There is no run {run_id!r} in '{mlflow.get_tracking_uri()}'. Check the run id and MLFLOW_TRACKING_URI."
    if not re.fullmatch(r"[\w-]+", run_id):
        raise InputError(message, code="run_not_found")
    with translate_mlflow_errors(message, code="run_not_found"):
        return MlflowClient().get_run(run_id)


def require_active(run: Run) -> Run:
    """Return `run`, or raise `InputError` if it is deleted."""
    if run.info.lifecycle_stage != "deleted":
        return run
    experiment = mlflow.get_experiment(run.info.experiment_id)
    if experiment.lifecycle_stage == "deleted":
        state = "deleted, with its experiment"
        restore_command = f"mlflow experiments restore --experiment-id {experiment.experiment_id}"
    else:
        state = "deleted"
        restore_command = f"mlflow runs restore --run-id {run.info.run_id}"
    raise InputError(
        f"The run {run.info.run_name} ({run.info.run_id}) is {state}. Pass another run id, or restore it with "
        f"`{restore_command}`.",
        code="run_deleted",
    )


def find_logged_model(model_id: str | None) -> LoggedModel | None:
    """Return the logged model, or None if it is deleted or its directory was copied from another store."""
    try:
        with translate_mlflow_errors("{error}"):
            return mlflow.get_logged_model(model_id) if model_id else None
    except InputError:
        return None


def get_run_kind(run: Run) -> str | None:
    return run.data.tags.get(KIND_TAG)


def search_runs(experiment_ids: Sequence[str], condition: str = "") -> list[Run]:
    """Return the runs that match the MLflow filter `condition`, from all result pages, oldest first."""
    message = "The filter was refused by MLflow: {error}. Use its search syntax, such as \"tags.team = 'risk'\"."
    with translate_mlflow_errors(message, code="invalid_filter"):
        return mlflow.search_runs(
            list(experiment_ids),
            condition,
            max_results=_UNLIMITED_RESULTS,
            order_by=["start_time ASC"],
            output_format="list",
        )


def list_experiment_ids(name: str | None) -> list[str]:
    """Return the id of the experiment `name`, or the ids of all experiments if `name` is None."""
    ids_by_name = {experiment.name: experiment.experiment_id for experiment in mlflow.search_experiments()}
    if name is None:
        return list(ids_by_name.values())
    if name not in ids_by_name:
        raise InputError(
            f"There is no experiment {name!r}. {suggest_alternative(name, ids_by_name)}", code="experiment_not_found"
        )
    return [ids_by_name[name]]


def find_latest_study(experiment: str | None = None) -> Run:
    """Return the latest finished study run in `experiment`, else in MLFLOW_EXPERIMENT_NAME, else in the store."""
    experiment_ids = list_experiment_ids(experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME"))
    condition = f"tags.`{KIND_TAG}` = 'study' and status = 'FINISHED'"
    study_runs = MlflowClient().search_runs(experiment_ids, condition, max_results=1)
    if not study_runs:
        raise InputError(
            f"There is no finished study in '{mlflow.get_tracking_uri()}'. Run a study, or pass a run id.",
            code="no_finished_study",
        )
    return study_runs[0]


def list_candidate_runs(study_run: Run) -> list[Run]:
    condition = f"tags.`{PARENT_TAG}` = '{study_run.info.run_id}' and tags.`{KIND_TAG}` = 'candidate'"
    return search_runs([study_run.info.experiment_id], condition)


def get_winner_run(study_run: Run) -> Run:
    if WINNER_RUN_TAG not in study_run.data.tags:
        raise InputError(
            f"The study {study_run.info.run_id} did not finish. Continue it with `run --resume`.",
            code="study_not_finished",
        )
    return get_run(study_run.data.tags[WINNER_RUN_TAG])


def expand_studies(runs: Iterable[Run], *, winners: bool = False) -> list[Run]:
    """Return `runs` without duplicates, with each finished study replaced by its candidate runs.

    If `winners` is true, a study is replaced by its winner's run only.
    """
    runs_by_id: dict[str, Run] = {}
    for run in runs:
        is_finished_study = get_run_kind(require_active(run)) == "study" and WINNER_RUN_TAG in run.data.tags
        if not is_finished_study:
            members = [run]
        elif winners:
            members = [require_active(get_winner_run(run))]
        else:
            members = list_candidate_runs(run)
        if not members:
            raise InputError(
                f"The candidate runs of the study {run.info.run_id} are deleted. Restore them, or rerun the study.",
                code="candidate_runs_deleted",
            )
        runs_by_id |= {member.info.run_id: member for member in members}
    return list(runs_by_id.values())


@contextmanager
def download_artifact(run: Run, path: str) -> Iterator[Path]:
    """Yield a temporary local copy of the artifact `path` of `run`."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(mlflow.artifacts.download_artifacts(f"{run.info.artifact_uri}/{path}", dst_path=directory))
