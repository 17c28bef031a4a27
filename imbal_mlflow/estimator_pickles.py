"""The models inside a pickle of `RareEventClassifier`.

A pickle holds them as archives of the stored format, so that it names no module but the estimator's. A pickle of
format 2 holds the objects themselves, with module paths that no longer exist, and is migrated here.
"""

import io
import json
import math
import sys
import tempfile
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .runtime.models.pickling import pickle_with_requirements
from .runtime.models.saved_model import SavedModel
from .runtime.models.storage import read_model

_FORMAT_2_CLASSES = {
    "columns.roles": ["Roles"],
    "columns.schema": ["Schema", "Number", "Category", "Date", "Text"],
    "model.design": ["Design"],
    "model.encoder": ["Encoder", "TargetEncoding", "TextScore"],
    "model.members": ["Linear", "Trees", "Estimator"],
    "model.saved": ["SavedModel"],
    "scoring.calibration": ["Calibrator"],
    "scoring.scores": ["Scores", "ClassScores"],
    "scoring.thresholds": ["Policy"],
}


def serialize_model(model: SavedModel) -> bytes:
    buffer = io.BytesIO()
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(buffer, "w") as archive:
        model.save(Path(directory))
        for path in Path(directory).rglob("*"):
            archive.write(path, path.relative_to(directory))
    return buffer.getvalue()


def deserialize_model(stored: Any) -> SavedModel:
    """`stored` is the result of `serialize_model`, or a model of format 2 as pickle has rebuilt it."""
    with tempfile.TemporaryDirectory() as directory:
        if isinstance(stored, bytes):
            zipfile.ZipFile(io.BytesIO(stored)).extractall(directory)
        else:
            _write_format_2(stored, Path(directory))
        return read_model(Path(directory))


def register_format_2_modules() -> None:
    """Let pickle rebuild the objects of format 2, as instances of empty classes with the same names."""
    for path, class_names in _FORMAT_2_CLASSES.items():
        module = ModuleType(f"imbal_mlflow.runtime.{path}")
        vars(module).update({name: type(name, (), {}) for name in class_names})
        sys.modules[module.__name__] = module


def _write_format_2(model: Any, directory: Path) -> None:
    """In format 2 the stored keys are the attribute names, so `vars` gives them."""
    (directory / "members").mkdir()
    for index, member in enumerate(model.members):
        _write_format_2_member(member, directory / f"members/{index:04}")
    (directory / "encoders").mkdir()
    for index, encoder in enumerate(model.encoders):
        arrays: dict[str, Any] = {f"levels.{column}": np.array(keys, str) for column, keys in enumerate(encoder.levels)}
        for prefix in ("encodings", "text_scores"):
            for column, state in enumerate(getattr(encoder, prefix)):
                arrays |= {f"{prefix}.{column}.{key}": array for key, array in vars(state).items()}
        np.savez(directory / f"encoders/{index:04}.npz", **arrays)
    if model.tuning:
        arrays = {key: vars(model.tuning)[key] for key in ("labels", "scores", "weights", "costs", "groups")}
        np.savez(directory / "tuning.npz", **{key: array for key, array in arrays.items() if array is not None})
    schema = model.encoders[0].schema
    columns = [{"kind": type(column).__name__.lower()} | vars(column) for column in schema.columns]
    manifest = {key: vars(model)[key] for key in ("target", "positive", "policy", "calibrator", "roles", "labels")}
    manifest |= {"format_version": 2, "schema": vars(schema) | {"columns": columns}}
    manifest["threshold"] = None if math.isnan(model.threshold) else model.threshold
    (directory / "model.json").write_text(json.dumps(manifest, default=vars))


def _write_format_2_member(member: Any, stem: Path) -> None:
    match type(member).__name__:
        case "Linear":
            arrays = vars(member.design) | {"coefficients": member.coefficients, "intercept": member.intercept}
            np.savez(stem.with_suffix(".npz"), **arrays)
        case "Trees":
            member.booster.set_attr(combinations=json.dumps(member.combinations), medians=json.dumps(member.medians))
            member.booster.save_model(stem.with_suffix(".ubj"))
        case "Estimator":
            design_arrays = vars(member.design) if member.design else None
            stem.with_suffix(".pkl").write_bytes(pickle_with_requirements((design_arrays, member.classifier))[0])
