"""Distinguish a running study from a killed one, because MLflow shows both as RUNNING."""

import hashlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.entities import Run

HEARTBEAT_TAG = "imbal.heartbeat"  # "UNIX_TIME HOST_ID PID"
HEARTBEAT_INTERVAL_SECONDS = 15
HEARTBEAT_TIMEOUT_SECONDS = 60  # A study whose last heartbeat is older counts as dead.
HOST_ID_LENGTH = 12  # hexadecimal digits
_active_run_ids: set[str] = set()  # runs for which this process sends heartbeats


def _compute_host_id() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:HOST_ID_LENGTH]


@contextmanager
def send_heartbeats(run_id: str) -> Iterator[None]:
    """Update `HEARTBEAT_TAG` of the run `run_id` from a background thread until the context exits."""
    client, stop_event = MlflowClient(), threading.Event()

    def send_heartbeat() -> None:
        client.set_tag(run_id, HEARTBEAT_TAG, f"{time.time():.0f} {_compute_host_id()} {os.getpid()}", synchronous=True)

    def run_heartbeat_loop() -> None:
        while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(Exception):  # The study's own writes detect and report a store failure.
                send_heartbeat()

    send_heartbeat()
    _active_run_ids.add(run_id)
    threading.Thread(target=run_heartbeat_loop, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
        _active_run_ids.discard(run_id)


def is_alive(run: Run) -> bool:
    """Return whether `run` has a recent heartbeat and, if it is on this POSIX host, whether its process exists."""
    if run.info.status != "RUNNING" or HEARTBEAT_TAG not in run.data.tags:
        return False
    timestamp, host_id, pid = run.data.tags[HEARTBEAT_TAG].split()
    is_recent = time.time() - float(timestamp) < HEARTBEAT_TIMEOUT_SECONDS
    if not is_recent or host_id != _compute_host_id() or os.name != "posix":
        return is_recent
    if int(pid) == os.getpid():
        return run.info.run_id in _active_run_ids
    try:
        os.kill(int(pid), 0)  # Signal 0 only checks that the process exists.
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
