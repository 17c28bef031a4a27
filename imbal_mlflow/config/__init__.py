"""The pydantic model of a study, which YAML files, flags, -P parameters and keyword arguments are parsed into."""

from .loading import load_study, validate_section
from .sections import (
    PYTHON_OBJECT_PREFIX,
    Component,
    Costs,
    FileOptions,
    Range,
    Source,
    Splitting,
    Thinning,
    list_possible_values,
)
from .study import DEFAULT_PROBLEM, Study

__all__ = [
    "DEFAULT_PROBLEM",
    "PYTHON_OBJECT_PREFIX",
    "Component",
    "Costs",
    "FileOptions",
    "Range",
    "Source",
    "Splitting",
    "Study",
    "Thinning",
    "list_possible_values",
    "load_study",
    "validate_section",
]
