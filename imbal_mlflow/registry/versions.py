"""Finds, creates and tags versions in the Model Registry. Every function also supports Unity Catalog."""

import re
from collections.abc import Mapping
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from ..runtime.errors import InputError
from ..tracking.queries import translate_mlflow_errors
from ..tracking.run_logging import serialize_values


def check_alias(alias: str) -> None:
    if not re.fullmatch(r"[\w-]{1,255}", alias) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise InputError(
            f"{alias!r} cannot be an alias. Use 1 to 255 letters, digits, - and _, as in --alias champion. MLflow "
            "reserves `latest` and names such as v1.",
            code="invalid_alias",
        )


def find_aliased_version(name: str, alias: str) -> ModelVersion | None:
    """Return the version that has `alias`, or None if the registered model or the alias does not exist."""
    client = MlflowClient()
    try:
        with translate_mlflow_errors("{error}"):
            version_number = client.get_registered_model(name).aliases.get(alias)
    except InputError:
        return None
    return client.get_model_version(name, version_number) if version_number else None


def list_versions(name: str) -> list[ModelVersion]:
    """Return the versions of `name` in ascending order. Search results may lack their tags."""
    pattern = re.sub(r"['\\]", "_", name)
    versions = mlflow.search_model_versions(filter_string=f"name {'=' if pattern == name else 'LIKE'} '{pattern}'")
    return sorted((version for version in versions if version.name == name), key=lambda version: int(version.version))


def find_model_version(name: str, model_id: str) -> ModelVersion | None:
    """Return the lowest version of `name` whose source is `model_id`, or None."""
    for version in list_versions(name):
        if model_id in (version.source or ""):
            return MlflowClient().get_model_version(name, version.version)
    return None


def create_version(name: str, run: Run, model_id: str, tags: Mapping[str, Any], description: str) -> ModelVersion:
    client = MlflowClient()
    with translate_mlflow_errors("The registry rejected the model's `name`: {error}.", code="invalid_model_name"):
        try:
            client.create_registered_model(name)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    return client.create_model_version(
        name, f"models:/{model_id}", run.info.run_id, _serialize_tags(tags), description=description, model_id=model_id
    )


def get_version_tag(version: ModelVersion, key: str) -> str | None:
    return version.tags.get(_sanitize_tag_key(key))


def set_version_tags(version: ModelVersion, tags: Mapping[str, Any]) -> None:
    for key, value in _serialize_tags(tags).items():
        MlflowClient().set_model_version_tag(version.name, version.version, key, value)


def _serialize_tags(tags: Mapping[str, Any]) -> dict[str, str]:
    return {_sanitize_tag_key(key): value for key, value in serialize_values(tags).items()}


def _sanitize_tag_key(key: str) -> str:
    """Return `key`, with non-word characters replaced for Unity Catalog, which rejects dots and dashes."""
    return re.sub(r"\W", "_", key) if mlflow.get_registry_uri().startswith(("databricks-uc", "uc:")) else key
