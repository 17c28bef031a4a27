"""A Dask plugin that prepares every worker for fitting, including one that joins during a search."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import distributed


class SetupPlugin(distributed.WorkerPlugin):
    def __init__(self, prepare_worker: Callable[[], None]) -> None:
        self._prepare_worker = prepare_worker

    def setup(self, worker: Any) -> None:
        self._prepare_worker()


@contextmanager
def prepare_workers(client: Any, prepare_worker: Callable[[], None]) -> Iterator[None]:
    """Call `prepare_worker` on each worker of `client`, and on each that joins within the context."""
    name = f"imbal-mlflow-{uuid.uuid4().hex}"  # Concurrent fits each have a plugin of their own.
    client.register_plugin(SetupPlugin(prepare_worker), name=name)
    try:
        yield
    finally:
        with suppress(Exception):  # A failed cluster is reported by the task that met it.
            client.unregister_worker_plugin(name)
