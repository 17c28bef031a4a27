"""Translate the arguments that `mlflow run` passes into a regular command line.

MLflow appends each `-P key=value` as `--key value`, and runs the command in the project's directory.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..runtime.errors import InputError

POSITIONAL_PARAMS = ("study", "run", "runs", "model", "model-uri")
BOOLEAN_PARAMS = ("json", "force", "winners", "no-header", "flagged-only", "overwrite")
LIST_PARAMS = ("allow-empty", "labels", "key", "score")  # comma-separated: MLflow takes a parameter only once
PARAM_ALIASES = {"prevalences": "prevalence"}
# A user before the host, or a query parameter whose name suggests a secret.
URL_CREDENTIALS = re.compile(r"://[^/]*@|://.*[?&][^=&]*(token|key|secret|pass|pwd|sig|auth|credential)[^=&]*=", re.I)
FALSE_VALUES = ("false", "no", "0", "")


def translate_project_args(arguments: Sequence[str]) -> list[str]:
    """Return the command line for `arguments`, which have the form `COMMAND DIRECTORY --key value ...`.

    Changes the working directory to DIRECTORY, the caller's, against which paths and the default store resolve.
    """
    project_directory = Path.cwd()
    command, caller_directory, *flags_and_values = arguments
    os.chdir(caller_directory)
    options, positionals = [], []
    for flag, value in zip(flags_and_values[::2], flags_and_values[1::2], strict=True):
        key = flag.removeprefix("--").replace("_", "-")
        _check_no_credentials(key, value)
        if key == "study" and not Path(value).exists() and (project_directory / value).exists():
            value = str(project_directory / value)  # A bundled study, in a project that was run from its URL.
        if key in POSITIONAL_PARAMS:
            if value:
                positionals.append(value)
        elif key in BOOLEAN_PARAMS:
            if value.lower() not in FALSE_VALUES:
                options.append(f"--{key}")
        elif key in LIST_PARAMS and not Path(value).exists():
            options += [f"--{key}={item}" for item in value.split(",")]
        elif value:
            options.append(f"--{PARAM_ALIASES.get(key, key)}={value}")
    return [command, *options, "--", *positionals]


def _check_no_credentials(key: str, value: str) -> None:
    if URL_CREDENTIALS.search(value):
        raise InputError(
            f"-P {key} is a URL with credentials, which `mlflow run` has already logged as a parameter of its run. "
            f"Rotate them. Then put the URL in an environment variable, and pass -P {key}=env:NAME.",
            code="credentials_in_parameter",
        )
