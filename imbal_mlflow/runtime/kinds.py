"""Registries that map a stored `kind` to its class, for feature blocks, members and decision rules."""

import pkgutil
from importlib import import_module
from typing import Any

from .errors import InputError


class KindRegistry[T](dict[str, type[T]]):
    """The classes of one abstraction, by their `kind` attribute."""

    def register(self, cls: Any) -> Any:
        """Add `cls` under `cls.kind`. Use it as a class decorator."""
        self[cls.kind] = cls
        return cls

    def __missing__(self, kind: str) -> type[T]:
        raise InputError(
            f"The stored kind={kind!r} is not one of {sorted(self)}, which this release reads. Upgrade imbal-mlflow.",
            code="unknown_stored_kind",
        )


def import_submodules(package_name: str) -> None:
    """Import every module of the package, so that the classes which they define are registered."""
    for module in pkgutil.iter_modules(import_module(package_name).__path__, f"{package_name}."):
        import_module(module.name)
