"""Shell commands and Python code for a report's "Next steps". They run as copied, in the current working directory."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import mlflow

from ..config import FileOptions
from ..runtime.errors import redact_uris
from .store import is_default_store


def format_command(*arguments: object, program: str = "imbal-mlflow") -> str:
    """Return a shell command that runs `program` with `arguments` on the current tracking store."""
    uri = _get_printable_tracking_uri()
    assignment = "" if uri is None else f"MLFLOW_TRACKING_URI={shlex.quote(uri)} "
    return f"{assignment}{format_program(program)} {shlex.join(map(str, arguments))}"


def format_file_flags(options: FileOptions) -> list[str]:
    """Return the command-line flags for the non-default values of `options`."""
    scalar_names = set(FileOptions.model_fields) - {"missing", "no_header"}
    scalar_values = options.model_dump(include=scalar_names, exclude_defaults=True)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in scalar_values.items()]
    flags += [f"--missing={token}" for token in options.missing]
    if options.no_header:
        flags.append("--no-header")
    return flags


def format_program(program: str) -> str:
    """Return the shell text that starts `program` after this process has exited.

    `uv run` and `mlflow run` add the program to PATH only for their own subprocess.
    """
    script_path = Path(sys.executable).with_name(program)
    if not script_path.exists():
        source_directory = shlex.quote(str(Path(__file__).parents[2]))
        return f"PYTHONPATH={source_directory} {shlex.quote(sys.executable)} -m {program.replace('-', '_')}"
    is_uv_run = "UV_RUN_RECURSION_DEPTH" in os.environ
    if is_uv_run and Path.cwd().is_relative_to(Path(sys.prefix).parent):
        return f"uv run {program}"
    if not is_uv_run and shutil.which(program) == str(script_path):
        return program
    return shlex.quote(str(script_path))


def format_loading_code(model_uri: str, params: str = "") -> str:
    """Return Python code that loads the model and scores its input example.

    `params` is source text that is appended to the arguments of `predict`, leading comma included.
    """
    uri = _get_printable_tracking_uri()
    set_uri_line = "" if uri is None else f"mlflow.set_tracking_uri({uri!r})\n"
    return (
        f"import mlflow\n{set_uri_line}model = mlflow.pyfunc.load_model({model_uri!r})\n"
        f"print(model.predict(model.input_example{params}))  # Give it your own rows."
    )


def _get_printable_tracking_uri() -> str | None:
    """Return the tracking URI, or None if it is the default or may contain credentials."""
    uri = mlflow.get_tracking_uri()
    return None if is_default_store() or redact_uris(uri) != uri else uri
