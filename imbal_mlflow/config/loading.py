"""Load a study from a YAML file and overrides, and report the first validation error as an `InputError`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from ..runtime.errors import InputError
from .sections import ENVIRONMENT_PREFIX, Section, to_list
from .study import Study

MAX_STUDY_BYTES = 1_000_000
# An override of one key of a pair replaces both.
EXCLUSIVE_SPLIT_KEYS = ({"folds", "validation"}, {"test", "outer_folds"})


def validate_section[SectionT: Section](
    section_type: type[SectionT], values: Mapping[str, Any], source_name: str = "the options"
) -> SectionT:
    """Build a `section_type` from `values`, and raise the first validation error as an `InputError`.

    Its code is that of the `InputError` that a validator raised, such as "unknown_key", and otherwise "missing_key" or
    "invalid_value".
    """
    try:
        return section_type.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(str(part) for part in details["loc"] if part != "")
        location = f"{source_name}, at `{key}`" if key else source_name
        message = details["msg"].removeprefix("Value error, ")
        if details["type"] not in ("value_error", "missing"):
            message += f", not {details['input']!r:.60}."
        cause = details.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            code = cause.code
        elif details["type"] == "missing":
            code = "missing_key"
        else:
            code = "invalid_value"
        raise InputError(f"In {location}: {message}", code=code) from None


def load_study(study: str | Path | Study | Mapping[str, Any] | None = None, **overrides: Any) -> Study:
    """Build a study from a file, a mapping or the defaults, and apply the `overrides` that are not None."""
    source_name = "the study"
    if isinstance(study, str | Path):
        source_name, study = str(study), _read_study_file(Path(study))
    values = study.model_dump(exclude_defaults=True) if isinstance(study, Study) else dict(study or {})
    for key, override in overrides.items():
        if override is None:
            continue
        if key in ("split", "costs") and isinstance(override, Mapping) and isinstance(values.get(key), Mapping):
            replaced_keys = {name for pair in EXCLUSIVE_SPLIT_KEYS if pair & set(override) for name in pair}
            values[key] = {name: value for name, value in values[key].items() if name not in replaced_keys}
            values[key] |= dict(override)
        elif key in ("drop", "keep", "categorical", "text", "group"):
            # Column lists are merged, so that a flag added for one check does not restore a leak that the file drops.
            values[key] = list(dict.fromkeys([*to_list(values.get(key) or []), *to_list(override)]))
        else:
            values[key] = override
    return validate_section(Study, values, source_name)


def _read_study_file(path: Path) -> dict[str, Any]:
    """Parse the study file at `path`, or in that directory. Data paths and imports are relative to the file."""
    path = path / "study.yaml" if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"The study file {path} does not exist. Check the path. A table goes after --data.",
            code="study_file_not_found",
        )
    if path.stat().st_size > MAX_STUDY_BYTES:
        raise InputError(
            f"{path} exceeds the limit of 1 MB for a study file. A table goes after --data.",
            code="study_file_too_large",
        )
    try:
        values = YAML(typ="safe").load(path) or {}
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}", code="invalid_yaml") from None
    if not isinstance(values, dict):
        raise InputError(
            f"{path} must contain a YAML mapping of `key: value` lines. A table goes after --data.",
            code="study_file_not_mapping",
        )
    for parent, key in ((values, "data"), (values, "test_data"), (values.get("extra_positives"), "data")):
        if isinstance(parent, dict) and isinstance(parent.get(key), dict):
            parent, key = parent[key], "path"
        if isinstance(parent, dict) and _is_local_path(parent.get(key)):
            parent[key] = str(path.resolve().parent / Path(parent[key]).expanduser())
    if "imports" not in values and any(_has_import_path(values.get(key)) for key in ("families", "strategies")):
        values["imports"] = [str(path.resolve().parent)]
    return values


def _is_local_path(value: Any) -> bool:
    return isinstance(value, str) and "://" not in value and not value.startswith(ENVIRONMENT_PREFIX)


def _has_import_path(components: Any) -> bool:
    """Return whether any entry is `name: import.path` or `name: {use: import.path}`."""
    entries = components.values() if isinstance(components, dict) else ()
    return any(isinstance(entry, str) or (isinstance(entry, dict) and "use" in entry) for entry in entries)
