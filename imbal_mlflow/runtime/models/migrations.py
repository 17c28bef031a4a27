"""Upgrade the directory of a model of format 1 or 2 to format 3."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..decision.migrations import migrate_policy
from ..schema.cells import FOLDED_NA_VALUES
from ..schema.date_format import UNRECORDED_ZONE
from ..schema.numbers import UNLIMITED_GROUPING

_MEMBER_KINDS = {".npz": "linear", ".ubj": "xgboost", ".pkl": "pickle"}
# The key prefix of each block's arrays in the single archive of a format 2 encoder, in the order of the matrix.
_BLOCK_PREFIXES = {"target_encodings": "encodings.", "text_scores": "text_scores.", "category_codes": "levels."}
_NO_ROLES: dict[str, Any] = {"time": None, "id": None, "group": None, "weight": None, "costs": {}}


def migrate_model(manifest: Mapping[str, Any], source: Path, destination: Path) -> dict[str, Any]:
    """Write the model's files into `destination` as format 3 has them, and return its manifest in that format."""
    member_paths = sorted((source / "members").iterdir())
    shutil.copytree(source / "members", destination / "members")
    if manifest["format_version"] == 1:
        schema, categories = _migrate_schema(manifest["encoder"]), manifest["encoder"]["categories"]
        levels = {f"levels.{index}": np.array(keys, str) for index, keys in enumerate(categories.values())}
        encoders = [levels] * len(member_paths)
    else:
        schema, encoders = manifest["schema"], list(map(_read_arrays, sorted((source / "encoders").iterdir())))
    (destination / "encoders").mkdir()
    for index, arrays in enumerate(encoders):
        for kind, prefix in _BLOCK_PREFIXES.items():
            block_arrays: dict[str, Any] = {key: arrays[key] for key in arrays if key.startswith(prefix)}
            np.savez(destination / f"encoders/{index:04}_{kind}.npz", **block_arrays)
    if (source / "tuning.npz").exists():
        tuning = {key.removesuffix("s"): array for key, array in _read_arrays(source / "tuning.npz").items()}
        np.savez(destination / "tuning.npz", **tuning)
    roles = manifest.get("roles", _NO_ROLES)
    roles = roles | {"groups": [roles["group"]] if roles["group"] else []}
    if time := roles["time"]:
        roles = roles | {"time": _migrate_column(time | {"kind": "date" if "parts" in time else "number"})}
    blocks = [kind for kind, prefix in _BLOCK_PREFIXES.items() if any(key.startswith(prefix) for key in encoders[0])]
    return {
        **manifest,
        "schema": schema | {"columns": list(map(_migrate_column, schema["columns"]))},
        "roles": roles,
        "labels": manifest.get("labels", []),
        "policy": migrate_policy(manifest["policy"]),
        "encoders": [{"blocks": ["numbers", *blocks]}] * len(encoders),
        "members": [
            {"kind": _MEMBER_KINDS[path.suffix], "encoder": index % len(encoders), "weight": 1.0}
            for index, path in enumerate(member_paths)
        ],
    }


def _migrate_column(column: dict[str, Any]) -> dict[str, Any]:
    """Return a column of format 2 with the keys of format 3. An infinity stays missing, and a time stays in UTC."""
    if column["kind"] == "date":
        return column | {"zone": UNRECORDED_ZONE, "offset_range": [0, 0], "overrides_option": False}
    if column["kind"] == "number":
        return column | {
            "grouping_limit": UNLIMITED_GROUPING if column["grouped"] else 0,
            "overrides_option": False,
            "currency": "",
            "is_duration": False,
            "infinite_signs": None,
        }
    return column


def _read_arrays(path: Path) -> dict[str, Any]:
    with np.load(path) as stored:
        return dict(stored)


def _migrate_schema(encoder: Mapping[str, Any]) -> dict[str, Any]:
    """Return the schema that reads cells as the single encoder of format 1 did."""
    columns: list[dict[str, Any]] = [
        {"kind": "number", "name": name, "decimal": ".", "grouped": False, "unit": ""} for name in encoder["numeric"]
    ]
    for name, keys in encoder["categories"].items():
        # Format 1 scores a missing value as its category None or NA, unless training had missing values too.
        na_keys = [] if "" in keys else [key for key in keys if key in FOLDED_NA_VALUES]
        aliases = {"": na_keys[0]} if na_keys else {}
        columns.append(
            {"kind": "category", "name": name, "aliases": aliases, "has_na": True}
            | {"many": False, "twins": [], "closed": False}
        )
    return {"columns": columns, "missing": encoder["missing"], "intervals": [], "pairs": [], "raw_types": {}}
