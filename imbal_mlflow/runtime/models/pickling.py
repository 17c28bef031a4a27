"""Pickle a user's estimator portably: the user's code by value, and installed packages by reference."""

import io
import os
import pickle
import pickletools
import platform
import sys
import sysconfig
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

lazy import cloudpickle

from ..errors import InputError

CODE_EXECUTION_VARIABLE = "MLFLOW_ALLOW_MODEL_CODE_EXECUTION"
PICKLE_VARIABLE = "MLFLOW_ALLOW_PICKLE_DESERIALIZATION"  # deprecated, but MLflow still applies it to pickles

_get_distributions_by_package = cache(packages_distributions)


def check_code_execution_allowed(subject: str, variable: str = CODE_EXECUTION_VARIABLE) -> None:
    """Raise `InputError` unless the environment `variable` is unset or true. `subject` starts the message."""
    if (value := os.environ.get(variable, "true")).lower() not in ("true", "1"):
        raise InputError(
            f"{subject} can run arbitrary code when it is loaded, which {variable}={value} forbids. If you trust the "
            f"model, set {variable}=true.",
            code="model_code_disallowed",
        )


def load_pickle(path: Path) -> Any:
    """Unpickle a model's file, unless either of MLflow's environment variables forbids it."""
    for variable in (CODE_EXECUTION_VARIABLE, PICKLE_VARIABLE):
        check_code_execution_allowed("The model's pickled classifier", variable)
    return pickle.loads(path.read_bytes())


def _is_user_module(module: ModuleType) -> bool:
    """Return whether `module` is outside both the standard library and the installed packages."""
    if not (file := getattr(module, "__file__", None)):
        return False
    path = Path(file).resolve()
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


def pickle_with_requirements(value: Any) -> tuple[bytes, list[str]]:
    """Return the pickle of `value`, and the distributions that unpickling it requires."""
    packages, registered_modules = {"cloudpickle"}, []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, type | FunctionType | ModuleType):
                module = obj if isinstance(obj, ModuleType) else sys.modules.get(obj.__module__)
                if module and _is_user_module(module):
                    if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                        cloudpickle.register_pickle_by_value(module)
                        registered_modules.append(module)
                elif module:
                    packages.add(module.__name__.partition(".")[0])
            return super().reducer_override(obj)

    buffer = io.BytesIO()
    try:
        Pickler(buffer).dump(value)
    finally:
        for module in registered_modules:
            cloudpickle.unregister_pickle_by_value(module)
    distributions = _get_distributions_by_package()
    return buffer.getvalue(), sorted({name for package in packages for name in distributions.get(package, ())[:1]})


def check_pickled_bytecode(directory: Path, python_version: str) -> None:
    """Raise `InputError` if a pickle in `directory` holds the bytecode of another Python than the running one.

    A user's functions and classes are pickled as bytecode, which crashes any other minor version.
    """
    if tuple(python_version.split(".")[:2]) == platform.python_version_tuple()[:2]:
        return
    for path in directory.rglob("*.pkl"):
        if any(argument == "CodeType" for _, argument, _ in pickletools.genops(path.read_bytes())):
            raise InputError(
                f"The model contains user code as bytecode of Python {python_version}, which Python "
                f"{platform.python_version()} cannot run. Score it in the model's environment, with "
                "`mlflow models predict --env-manager uv`, or rerun its study.",
                code="incompatible_python_version",
            )
