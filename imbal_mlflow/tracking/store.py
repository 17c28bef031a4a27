"""Connect to the tracking store, translate its errors, and format links to its UI."""

import logging
import os
import re
import shlex
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import mlflow
import sqlalchemy
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.autologging_utils import disable_autologging

from ..runtime.errors import ServiceError, redact_uris

CONNECT_TIMEOUT_SECONDS = 5  # for the first request to the store
MAX_ERROR_TEXT_LENGTH = 400  # characters of a store's error that a message quotes
LOCAL_UI_URL = "http://127.0.0.1:5000"  # the default address of `mlflow ui`
STORE_ERRORS = (MlflowException, OSError, sqlite3.Error, sqlalchemy.exc.SQLAlchemyError)
_HTTP_STATUS_BY_ERROR_CODE = {"UNAUTHENTICATED": "401", "CUSTOMER_UNAUTHORIZED": "401", "PERMISSION_DENIED": "403"}
_ENVIRONMENT_DEFAULTS = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",  # Otherwise a model's requirements are those of the entire uv project.
    # MLflow's default retries take four minutes to fail on an unreachable server.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}


@contextmanager
def _set_environment_defaults(defaults: dict[str, str]) -> Iterator[None]:
    """Set the environment variables in `defaults` that are unset, and unset them on exit."""
    added_variables = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added_variables)
    try:
        yield
    finally:
        for name in added_variables:
            os.environ.pop(name, None)


@contextmanager
def connect_to_store() -> Iterator[None]:
    """Check the tracking store, silence MLflow's output, and re-raise `STORE_ERRORS` as `ServiceError`.

    Wrap all MLflow calls in it. After it, the caller's tracking URI, environment and log level are unchanged.
    """
    logger = logging.getLogger("mlflow")
    previous_level = logger.level
    logger.setLevel(os.environ.get("MLFLOW_LOGGING_LEVEL", "ERROR").upper())
    try:
        _ensure_store_available(mlflow.get_tracking_uri())
        with _set_environment_defaults(_ENVIRONMENT_DEFAULTS), disable_autologging():
            yield
    except STORE_ERRORS as error:
        raise translate_store_error(error) from None
    finally:
        logger.setLevel(previous_level)


def translate_store_error(error: BaseException) -> ServiceError:
    """Return a `ServiceError` that states the cause of `error` and the remedy."""
    text = " ".join(redact_uris(str(error)).split())
    if "No space left" in text or "disk is full" in text or "disk I/O error" in text:
        return ServiceError("The disk is full, or is not writable. Free disk space.", code="disk_full")
    if isinstance(error, OSError) and error.filename:
        return ServiceError(
            f"{error.filename} cannot be accessed: {error.strerror}. Check the path and its permissions.",
            code="path_not_accessible",
        )
    subject = f"The tracking store at {mlflow.get_tracking_uri()}"
    status_match = re.search(r"error code (40[13])", text)
    http_status = status_match[1] if status_match else _HTTP_STATUS_BY_ERROR_CODE.get(getattr(error, "error_code", ""))
    if http_status == "403":
        return ServiceError(
            f"{subject} does not permit this operation for your account (HTTP 403). Ask its owner for access.",
            code="store_permission_denied",
        )
    if http_status == "401":
        return ServiceError(
            f"{subject} requires authentication (HTTP 401). Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME "
            "and MLFLOW_TRACKING_PASSWORD, or check their values.",
            code="store_unauthenticated",
        )
    if "readonly database" in text or "unable to open database" in text:
        return ServiceError(
            f"{subject} is not writable. Check the permissions of the database file and its directory.",
            code="store_not_writable",
        )
    if "Max retries exceeded" in text or "timeout exception" in text:
        return ServiceError(
            f"{subject} does not answer requests. Check MLFLOW_TRACKING_URI, and that the server is running.",
            code="store_unreachable",
        )
    return ServiceError(
        f"{subject} failed: {text[:MAX_ERROR_TEXT_LENGTH].rstrip('.')}. Check the store and MLFLOW_TRACKING_URI.",
        code="store_failed",
    )


def _ensure_store_available(uri: str) -> None:
    """Check that the server at `uri` responds, or create the SQLite database at `uri` if it is missing.

    A server that does not respond gets one attempt of `CONNECT_TIMEOUT_SECONDS`. MLflow would retry for minutes.
    """
    if uri.startswith(("http://", "https://")):
        _check_server_health()
    elif uri.startswith(("postgresql", "mysql")):
        try:
            engine = sqlalchemy.create_engine(uri, connect_args={"connect_timeout": CONNECT_TIMEOUT_SECONDS})
        except ImportError as error:
            raise ServiceError(
                f"The tracking store at {uri} requires a database driver: {error}. Install the driver.",
                code="missing_database_driver",
            ) from None
        engine.connect().close()
        engine.dispose()
    elif (database_path := _parse_sqlite_path(uri)) and not database_path.is_file() and ":memory:" not in uri:
        _create_database(database_path)


def _check_server_health() -> None:
    single_attempt = {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": str(CONNECT_TIMEOUT_SECONDS),
    }
    try:
        with _set_environment_defaults(single_attempt):
            MlflowClient().search_experiments(max_results=1)
    except MlflowException as error:
        if translate_store_error(error).code == "store_unreachable":
            raise
        # The server has responded, perhaps with HTTP 429, so MLflow's client decides what to retry.
        with _set_environment_defaults(_ENVIRONMENT_DEFAULTS):
            MlflowClient().search_experiments(max_results=1)


def _create_database(database_path: Path) -> None:
    """Create the database under a temporary name and link it atomically, so that concurrent studies cannot race."""
    try:
        database_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=database_path.parent, prefix=".") as temporary_directory:
            temporary_path = Path(temporary_directory, "draft.db")
            MlflowClient(f"sqlite:///{temporary_path}")
            # This fails if another process linked first, or without hard links, in which case MLflow creates the file.
            with suppress(OSError):
                database_path.hardlink_to(temporary_path)
    except OSError as error:
        raise ServiceError(
            f"The tracking store cannot be created in {database_path.parent}: {error.strerror}. Run in a writable "
            "directory, or set MLFLOW_TRACKING_URI.",
            code="store_creation_failed",
        ) from None


def format_run_path(experiment_id: str, run_id: str, page: str = "") -> str:
    """Return the path of a run's `page` in the model training view of the MLflow UI."""
    return f"#/experiments/{experiment_id}/runs/{run_id}{page}?workflowType=machine_learning"


def format_model_path(experiment_id: str, model_id: str) -> str:
    return f"#/experiments/{experiment_id}/models/{model_id}?workflowType=machine_learning"


def format_report_url(experiment_id: str, run_id: str) -> str:
    """Return the URL of the run's report.html in the MLflow UI."""
    uri = mlflow.get_tracking_uri()
    server_url = redact_uris(uri).rstrip("/") if uri.startswith("http") else LOCAL_UI_URL
    return f"{server_url}/{format_run_path(experiment_id, run_id, '/artifacts/report.html')}"


def _parse_sqlite_path(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()


def is_default_store() -> bool:
    return _parse_sqlite_path(mlflow.get_tracking_uri()) == Path.cwd() / "mlflow.db"


def format_ui_options() -> str | None:
    """Return the options that make `mlflow ui` show this store, or None if the store is a server with a UI."""
    uri = mlflow.get_tracking_uri()
    if uri.startswith(("http", "databricks")):
        return None
    uri_argument = shlex.quote(uri) if redact_uris(uri) == uri else '"$MLFLOW_TRACKING_URI"'
    return "" if is_default_store() else f" --backend-store-uri {uri_argument}"
