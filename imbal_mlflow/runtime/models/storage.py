"""The stored format of a model: a directory with `model.json`, its encoders, its members and its tuning scores."""

import json
import math
import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..decision.policies import Policy
from ..errors import check_format_version
from ..features.encoder import Encoder
from ..metrics.scores import Scores
from ..schema.roles import Roles
from ..schema.table_schema import Schema
from .calibration import Calibrator
from .members.base import MEMBERS, WeightedMember
from .migrations import migrate_model
from .pickling import check_pickled_bytecode
lazy from .saved_model import SavedModel

FORMAT_VERSION = 3


def write_model(model: SavedModel, directory: Path) -> None:
    (directory / "members").mkdir(parents=True)
    for index, entry in enumerate(model.members):
        entry.member.save(directory / f"members/{index:04}")
    (directory / "encoders").mkdir()
    for index, encoder in enumerate(model.encoders):
        encoder.save(directory / f"encoders/{index:04}")
    if model.tuning is not None:
        np.savez(directory / "tuning.npz", **model.tuning.drop_keys().to_arrays())
    manifest = {
        "format_version": FORMAT_VERSION,
        "python_version": platform.python_version(),
        "target": model.target,
        "positive": model.positive,
        "threshold": None if math.isnan(model.threshold) else model.threshold,
        "policy": model.policy.to_dict(),
        "calibrator": model.calibrator.to_dict() if model.calibrator else None,
        "schema": model.schema.to_dict(),
        "roles": model.roles.to_dict(),
        "labels": model.labels,
        "encoders": [{"blocks": [block.kind for block in encoder.blocks]} for encoder in model.encoders],
        "members": [
            {"kind": entry.member.kind, "encoder": entry.encoder_index, "weight": entry.weight}
            for entry in model.members
        ],
    }
    (directory / "model.json").write_text(json.dumps(manifest, indent=1))


def read_model(directory: Path, *, python_version: str | None = None) -> SavedModel:
    """Read a model of any format. `python_version` saved it; only formats 1 and 2 do not record that themselves."""
    manifest = json.loads((directory / "model.json").read_text())
    check_format_version("The model", manifest["format_version"], FORMAT_VERSION)
    if python_version := manifest.get("python_version", python_version):
        check_pickled_bytecode(directory, python_version)
    if manifest["format_version"] == FORMAT_VERSION:
        return _build_model(manifest, directory)
    with tempfile.TemporaryDirectory() as migrated:
        return _build_model(migrate_model(manifest, directory, Path(migrated)), Path(migrated))


def _build_model(manifest: Mapping[str, Any], directory: Path) -> SavedModel:
    schema, tuning = Schema.from_dict(manifest["schema"]), None
    if (directory / "tuning.npz").exists():
        with np.load(directory / "tuning.npz") as stored:
            tuning = Scores.from_arrays(stored)
    return SavedModel(
        encoders=[
            Encoder.load(directory / f"encoders/{index:04}", schema, entry["blocks"])
            for index, entry in enumerate(manifest["encoders"])
        ],
        members=[
            WeightedMember(
                member=MEMBERS[entry["kind"]].load(directory / f"members/{index:04}"),
                encoder_index=entry["encoder"],
                weight=entry["weight"],
            )
            for index, entry in enumerate(manifest["members"])
        ],
        calibrator=Calibrator.from_dict(manifest["calibrator"]) if manifest["calibrator"] else None,
        threshold=math.nan if manifest["threshold"] is None else manifest["threshold"],
        policy=Policy.from_dict(manifest["policy"]),
        tuning=tuning,
        target=manifest["target"],
        positive=manifest["positive"],
        roles=Roles.from_dict(manifest["roles"]),
        labels=manifest["labels"],
    )
