"""The model of `monitor` and `audit`, pinned to one version and with its deployment's overrides applied."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow import MlflowClient

from ..runtime.errors import InputError, parse_fraction
from ..runtime.models.saved_model import SavedModel
from ..runtime.schema.cells import to_pandas
from ..tracking.models import StoredModel, open_model
from ..tracking.queries import translate_mlflow_errors


@dataclass(frozen=True, eq=False, kw_only=True)
class DeployedModel:
    uri: str
    stored: StoredModel
    model: SavedModel  # with the `prevalence` or `threshold` override applied
    name: str | None = None  # in the registry
    version: str | None = None

    @property
    def display_name(self) -> str:
        return f"{self.name} version {self.version}" if self.name else f"the model of {self.model.target}"


def load_deployed_model(uri: str, *, prevalence: float | str | None, threshold: float | None) -> DeployedModel:
    """Load the model at `uri`. An alias is resolved once, so the reported version is the one that was loaded."""
    uri, name, version = str(uri), None, None
    if match := re.fullmatch(r"models:/([^/]+)(?:@([\w-]+)|/(latest)|/(\d+))", uri):
        name, alias, version = match[1], match[2] or match[3], match[4]
        message = f"The model {uri} cannot be fetched: {{error}}. Check its name and alias."
        with translate_mlflow_errors(message, code="model_not_found"):
            version = version or str(MlflowClient().get_model_version_by_alias(name, alias).version)
        uri = f"models:/{name}/{version}"
    stored = open_model(uri)
    parsed_prevalence = None if prevalence is None else parse_fraction("prevalence", prevalence)
    model = stored.model.apply_overrides(prevalence=parsed_prevalence, threshold=threshold)
    if math.isnan(model.threshold):
        raise InputError(
            f"The model {uri} has no threshold, so it produces no alerts. Pass --threshold.", code="missing_threshold"
        )
    return DeployedModel(uri=uri, stored=stored, model=model, name=name, version=version)


def to_table_or_path(data: Any) -> Path | pd.DataFrame:
    table = Path(data).expanduser() if isinstance(data, str | Path) else to_pandas(data)
    if not isinstance(table, Path | pd.DataFrame):
        raise InputError(
            f"`data` and `labels` must be a file path or a table with named columns, got {type(data).__name__}.",
            code="invalid_table_type",
        )
    return table
