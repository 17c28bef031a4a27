"""Start a run, log to it, and end it on success, error or interrupt."""

import json
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag

from ..report.export import escape_markdown
from ..runtime.errors import InputError, redact_uris, strip_url_credentials
from ..stats.estimates import Estimates, flatten_estimates
from ..stats.intervals import EVALUATED_METRICS

# Values: study, candidate, evaluation, comparison, monitor, launcher (an empty run created by `mlflow run`), or
# superseded (a registered candidate of a study that was then resumed).
KIND_TAG = "imbal.kind"
DESCRIPTION_TAG = "mlflow.note.content"
PARENT_TAG = "mlflow.parentRunId"
MAX_NAME_LENGTH = 240  # characters in the name of a run or dataset
MAX_VALUE_LENGTH = 5000  # characters in the value of a parameter or tag
DATASET_DIGEST_LENGTH = 8  # characters
_EXPERIMENT_VARIABLES = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")


@contextmanager
def open_run(
    name: str, kind: str, *, experiment: str | None = None, run_id: str | None = None, related_run_id: str | None = None
) -> Iterator[Run]:
    """Start a run, yield it, and end it with the status FINISHED, FAILED or KILLED.

    The run is `run_id` if set, else the one that `mlflow run` created, else a new one. It nests under an active run.
    Its experiment is `experiment`, else that of the active run, else the one that MLflow's environment variables
    select, else that of the run `related_run_id`.
    """
    launcher_run_id, active_run = os.environ.get("MLFLOW_RUN_ID"), mlflow.active_run()
    experiment_id = None
    if experiment:
        experiment_id = _get_or_create_experiment_id(experiment)
    elif active_run:
        experiment_id = active_run.info.experiment_id
    if related_run_id and not experiment_id and not any(variable in os.environ for variable in _EXPERIMENT_VARIABLES):
        with suppress(mlflow.MlflowException):  # The run may have been purged, or belong to another store.
            related_info = mlflow.get_run(related_run_id).info
            experiment_id = related_info.experiment_id if related_info.lifecycle_stage == "active" else None
    if launcher_run_id and (
        run_id or (experiment_id and experiment_id != mlflow.get_run(launcher_run_id).info.experiment_id)
    ):
        mark_launcher(f"launcher of {name}")
    with _handle_interrupt_signals():
        run = mlflow.start_run(
            run_id, None if run_id else experiment_id, name[:MAX_NAME_LENGTH], nested=True, tags={KIND_TAG: kind}
        )
        try:
            yield run
        except BaseException as error:
            # If the store caused `error`, `end_run` fails too, and must not mask it.
            with suppress(Exception):
                mlflow.end_run(get_terminal_status(error))
            raise
        mlflow.end_run()


def get_terminal_status(error: BaseException) -> str:
    """Return KILLED after an interrupt, also if its cleanup failed, as printing to a closed terminal does."""
    if isinstance(error, KeyboardInterrupt):
        return "KILLED"
    return get_terminal_status(error.__context__) if error.__context__ else "FAILED"


def mark_launcher(name: str) -> None:
    """Rename the run that `mlflow run` created to `name`, tag it as a launcher, and unset MLFLOW_RUN_ID.

    Call it when the results are not logged to that run. Without MLFLOW_RUN_ID, it does nothing.
    """
    if launcher_run_id := os.environ.pop("MLFLOW_RUN_ID", None):
        log_batch(launcher_run_id, tags={KIND_TAG: "launcher", "mlflow.runName": name[:MAX_NAME_LENGTH]})


def _get_or_create_experiment_id(name: str) -> str:
    client = MlflowClient()
    if client.get_experiment_by_name(name) is None:
        # A concurrent study may create it first.
        with suppress(mlflow.MlflowException):
            return client.create_experiment(name)
    experiment = client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage == "deleted":
        raise InputError(
            f"The experiment {name!r} is deleted or cannot be created. Restore it, or pass another experiment name.",
            code="experiment_unavailable",
        )
    return experiment.experiment_id


@contextmanager
def _handle_interrupt_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGINT, SIGTERM and SIGHUP, unless the caller handles or ignores the signal.

    After an interrupt, only SIGINT aborts the cleanup: `mlflow run` sends SIGTERM after Ctrl-C, and a closing terminal
    can send SIGHUP twice.
    """
    default_handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    if hasattr(signal, "SIGHUP"):  # Windows has none.
        default_handlers[signal.SIGHUP] = signal.SIG_DFL
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        signal_number
        for signal_number, handler in default_handlers.items()
        if is_main_thread and signal.getsignal(signal_number) == handler
    ]
    is_interrupted = False

    def raise_interrupt(signal_number: int, _frame: object) -> None:
        nonlocal is_interrupted
        if not is_interrupted or signal_number == signal.SIGINT:
            is_interrupted = True
            raise KeyboardInterrupt

    for signal_number in handled_signals:
        signal.signal(signal_number, raise_interrupt)
    try:
        yield
    finally:
        for signal_number in handled_signals:
            signal.signal(signal_number, default_handlers[signal_number])  # type: ignore[arg-type]


def create_metric(name: str, value: float, step: int = 0, **association: str) -> Metric:
    """Return a metric with the current timestamp. `association` is `model_id`, `dataset_name` and `dataset_digest`."""
    return Metric(name, float(value), int(time.time() * 1000), step, **association)


def flatten_metrics(estimates: Estimates, split: str) -> dict[str, float]:
    """Return `estimates` as MLflow metric values whose names start with `split`.

    Only `EVALUATED_METRICS` include interval bounds, to keep the UI's list short. The other bounds are in metrics.csv.
    """
    values_with_bounds = flatten_estimates({name: estimates[name] for name in EVALUATED_METRICS}, f"{split}_")
    return values_with_bounds | {f"{split}_{name}": interval.estimate for name, interval in estimates.items()}


def log_batch(
    run_id: str,
    *,
    metrics: Sequence[Metric] = (),
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, Any] | None = None,
) -> None:
    MlflowClient().log_batch(
        run_id,
        metrics,
        [Param(name, text) for name, text in serialize_values(params or {}).items()],
        [RunTag(name, text) for name, text in serialize_values(tags or {}).items()],
        synchronous=True,
    )


def exclude_logged_params(run: Run, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `params` that `run` does not have yet.

    `mlflow run` logs its -P parameters, and MLflow rejects a second value for one, even if only the format differs.
    """
    return {name: value for name, value in params.items() if name not in run.data.params}


def serialize_values(values: Mapping[str, Any]) -> dict[str, str]:
    """Return `values` as redacted, truncated strings, omitting those that are None."""
    return {name: redact_uris(str(value))[:MAX_VALUE_LENGTH] for name, value in values.items() if value is not None}


def build_description_tag(paragraphs: list[str], links: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the tag that holds a Markdown description.

    `links` maps link text to a path in the MLflow UI. Links come first, because the UI collapses a long description.
    """
    link_line = " · ".join(f"[{escape_markdown([text])}]({path})" for text, path in (links or {}).items())
    return {DESCRIPTION_TAG: "\n\n".join(filter(None, [link_line, escape_markdown(paragraphs)]))}


def create_dataset(name: str, digest: str, path: str | None) -> Dataset:
    """Return an MLflow dataset whose source is the URL or local `path`, or "code" if there is no `path`."""
    source: dict[str, Any]
    if not path:
        source_type, source = "code", {"tags": {}}
    elif "://" in path:
        source_type, source = "http", {"url": strip_url_credentials(path)}
    else:
        source_type, source = "local", {"uri": str(Path(path).expanduser().resolve())}
    return Dataset(name[:MAX_NAME_LENGTH], digest[:DATASET_DIGEST_LENGTH], source_type, json.dumps(source))


def log_dataset(run_id: str, dataset: Dataset, context: str) -> None:
    MlflowClient().log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", context)])])


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    for relative_path, content in files.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def log_files(run_id: str, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_files(Path(directory), files)
        MlflowClient().log_artifacts(run_id, directory)
