"""Log a candidate as a pyfunc that bundles the runtime code, and load such a model."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from ..data.column_reference import ColumnReference
from ..data.learned_rows import LearnedRows
from ..report.export import serialize_csv
from ..runtime import CARRIED_PACKAGE_PREFIX
from ..runtime.errors import InputError
from ..runtime.models.equation import build_equation, has_equation
from ..runtime.models.saved_model import SavedModel
from ..runtime.models.storage import FORMAT_VERSION, read_model
from ..runtime.pyfunc import UNSET_PARAM
from ..study.result import StudyResult
from .run_logging import serialize_values, write_files

MODEL_URI_TAG = "imbal.model_uri"
MODEL_FORMAT_KEY = "imbal_model_format"  # in the MLflow metadata of a model that includes a schema
# These files are stored outside the model's data directory, because serving needs neither.
LEARNED_ROWS_FILENAME = "learned_rows.npz"
COLUMN_REFERENCE_FILENAME = "column_reference.json"
_BASE_REQUIREMENTS = ("mlflow", "numpy", "pandas", "scipy")
_RUNTIME_DIRECTORY = Path(__file__).parent.parent / "runtime"
_PACKAGE_DIGEST_LENGTH = 12  # hexadecimal digits


def log_model(
    model: SavedModel,
    result: StudyResult,
    name: str,
    experiment_id: str,
    run_id: str,
    *,
    params: Mapping[str, Any],
    tags: Mapping[str, Any],
) -> str:
    """Log `model` as an output of the run `run_id`, and return its URI.

    `mlflow.pyfunc.log_model` is slower, because it also reloads each model.
    """
    client = MlflowClient()
    package_name, sources = _read_runtime_package()
    logged_model = client.create_logged_model(
        experiment_id, name, run_id, serialize_values(tags), serialize_values(params)
    )
    model_id = logged_model.model_id
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_directory = Path(temporary_directory, "model")
        code_directory = Path(temporary_directory, package_name)
        pyfunc_directory = Path(temporary_directory, "pyfunc")
        model.save(data_directory)
        write_files(code_directory, sources)
        mlflow.pyfunc.save_model(
            str(pyfunc_directory),
            mlflow_model=Model(logged_model.artifact_location, run_id, model_uuid=model_id, model_id=model_id),
            loader_module=f"{package_name}.pyfunc",
            data_path=str(data_directory),
            code_paths=[str(code_directory)],
            signature=_build_signature(model),
            metadata={MODEL_FORMAT_KEY: FORMAT_VERSION},
            input_example=replace(model.schema, columns=model.input_columns).build_example(),
            pip_requirements=list(
                dict.fromkeys(map(_format_requirement, [*_BASE_REQUIREMENTS, *model.list_requirements()]))
            ),
        )
        if has_equation(model):
            # The equation contains the most frequent category values, so it is a model artifact, not a run artifact.
            (pyfunc_directory / "equation.csv").write_bytes(serialize_csv(build_equation(model)))
        result.learned_rows.save(pyfunc_directory / LEARNED_ROWS_FILENAME)
        if result.column_reference:
            result.column_reference.save(pyfunc_directory / COLUMN_REFERENCE_FILENAME)
        client.log_model_artifacts(model_id, str(pyfunc_directory))
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
    return f"models:/{model_id}"


class NotStudyModelError(InputError):
    """The model was not logged by a study."""

    code = "not_study_model"


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredModel:
    """A study's model and its auxiliary files. In format 1, `learned_rows` and `column_reference` are None."""

    model: SavedModel
    model_id: str | None
    run_id: str | None
    learned_rows: LearnedRows | None
    column_reference: ColumnReference | None


def open_model(uri: str) -> StoredModel:
    """Load the study model at `uri`, which is a local directory or an MLflow model URI."""
    with tempfile.TemporaryDirectory() as download_directory:
        try:
            model_directory = Path(
                uri if Path(uri).is_dir() else mlflow.artifacts.download_artifacts(uri, dst_path=download_directory)
            )
        except (MlflowException, FileNotFoundError) as error:
            raise InputError(
                f"The model {uri} cannot be fetched: {str(error).rstrip('.')}. "
                "Pass a study's model URI, or a registry URI such as models:/NAME@champion.",
                code="model_download_failed",
            ) from None
        if not (model_directory / "data/model/model.json").exists():
            raise NotStudyModelError(
                f"The model {uri} was not logged by a study. Use `mlflow models predict` for other models."
            )
        mlflow_model = Model.load(model_directory)
        python_version = mlflow_model.flavors["python_function"]["python_version"]
        learned_rows_path = model_directory / LEARNED_ROWS_FILENAME
        reference_path = model_directory / COLUMN_REFERENCE_FILENAME
        return StoredModel(
            model=read_model(model_directory / "data/model", python_version=python_version),
            model_id=mlflow_model.model_id,
            run_id=mlflow_model.run_id,
            learned_rows=LearnedRows.load(learned_rows_path) if learned_rows_path.exists() else None,
            column_reference=ColumnReference.load(reference_path) if reference_path.exists() else None,
        )


def _build_signature(model: SavedModel) -> ModelSignature:
    """Return a signature whose inputs are `AnyType`, because the model parses the cells itself.

    With concrete types, MLflow would reject valid rows, such as an integer column that has a missing value.
    """
    float_params = [ParamSpec(name, "double", UNSET_PARAM) for name in ("prevalence", "threshold")]
    return ModelSignature(
        Schema([ColSpec(AnyType(), name) for name in model.input_names]),
        Schema([ColSpec("double", "probability"), ColSpec("boolean", "flag")]),
        ParamSchema([*float_params, ParamSpec("reasons", "long", 0), ParamSpec("flagged_only", "boolean", False)]),
    )


@cache
def _read_runtime_package() -> tuple[str, dict[str, bytes]]:
    """Return the name under which a model bundles the runtime package, and its sources by relative path.

    The name contains a digest of the sources, so that models of several releases can load in one process.
    """
    paths = sorted(_RUNTIME_DIRECTORY.rglob("*.py"))
    sources = {str(path.relative_to(_RUNTIME_DIRECTORY)): path.read_bytes() for path in paths}
    digest = hashlib.sha256(b"".join(sources.values())).hexdigest()[:_PACKAGE_DIGEST_LENGTH]
    return f"{CARRIED_PACKAGE_PREFIX}{digest}", sources


@cache
def _format_requirement(name: str) -> str:
    """Return a pip requirement that pins the distribution `name` to its installed version."""
    if name.startswith("xgboost"):
        # `xgboost` and `xgboost-cpu` install the same files, so the one that was installed last is in use.
        version = import_module("xgboost").__version__
        is_cpu = any(distribution.version == version for distribution in metadata.distributions(name="xgboost-cpu"))
        return f"{'xgboost-cpu' if is_cpu else 'xgboost'}=={version}"
    return f"{name}=={mlflow.__version__ if name == 'mlflow' else metadata.version(name)}"
