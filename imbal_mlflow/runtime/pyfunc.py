"""The pyfunc interface through which MLflow loads and calls a saved model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from .errors import InputError, suggest_alternative
from .models.saved_model import SavedModel
from .models.storage import read_model

UNSET_PARAM = -1.0  # MLflow's params need a default, and NaN is not valid JSON
PARAM_NAMES = ("prevalence", "threshold", "reasons", "flagged_only")


class BadRequest(MlflowException, ValueError):
    """An `InputError` in a request. MLflow's server returns an error's message only for an `MlflowException`."""

    code: str  # that of the `InputError`


@dataclass(frozen=True)
class Pyfunc:
    model: SavedModel

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        options = {name: value for name, value in (params or {}).items() if value != UNSET_PARAM}
        try:
            if unknown_names := [name for name in options if name not in PARAM_NAMES]:
                raise InputError(
                    f"The model has no parameter {unknown_names[0]!r}. "
                    f"{suggest_alternative(unknown_names[0], PARAM_NAMES)}",
                    code="unknown_parameter",
                )
            return self.model.predict(_prepare_input(model_input), **options)
        except InputError as error:
            bad_request = BadRequest.invalid_parameter_value(str(error))
            bad_request.code = error.code
            raise bad_request from None

    def get_raw_model(self) -> SavedModel:
        return self.model


def _prepare_input(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table to score. MLflow converts a dict with a list of strings for each column to one row of lists.

    A model cannot tell whether `pd.read_csv` built its input, so every input is marked as one that it may have built.
    """
    if len(table) == 1 and all(isinstance(cell, list) for cell in table.iloc[0]):
        table = pd.DataFrame(table.iloc[0].to_dict(), dtype=object)
    table = table.copy(deep=False)
    table.attrs["is_pyfunc_input"] = True
    return table


def _load_pyfunc(data_path: str) -> Pyfunc:
    return Pyfunc(read_model(Path(data_path)))
