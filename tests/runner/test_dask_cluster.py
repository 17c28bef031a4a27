"""A study whose search runs on a Dask cluster."""

import builtins
import signal
import sys
import threading

import distributed
import pytest
from support import build_plan, find_free_port, generate_table, run_in_background

from imbal_mlflow.study.outer_loop import StudyCallback, run_plan
from imbal_mlflow.training.search.loop import SearchCallback
from imbal_mlflow.training.search.worker_plugin import prepare_workers

pytestmark = pytest.mark.slow

DASK_COMMAND = [sys.executable, "-m", "dask"]


class WorkerKiller(StudyCallback, SearchCallback):
    """Kills `worker_process` once, during the search, when it has the only replica of the workspace."""

    def __init__(self, client, worker_process):
        self.client = client
        self.worker_process = worker_process
        self.once_lock = threading.Lock()

    def create_fit_callback(self, outer_fold):
        return self

    def on_trial_end(self, candidate, trial):
        # A nested function is pickled by value. The scheduler cannot import this module.
        def drop_replicas(dask_scheduler):
            [survivor] = (worker for worker in dask_scheduler.workers.values() if worker.name == "survivor")
            for task in list(survivor.has_what):
                # Dask's memory manager may have dropped one of the two replicas already.
                if task.key.startswith("Workspace") and len(task.who_has) == 2:
                    dask_scheduler.remove_replica(task, survivor)

        if trial.number == 3 and self.once_lock.acquire(blocking=False):
            self.client.run_on_scheduler(drop_replicas)
            self.worker_process.kill()


def run_search(*callbacks, scheduler=None):
    plan = build_plan(generate_table(), trials=7, strategies=["none", "smote"], split={"outer_folds": 2, "folds": 2})
    result = run_plan(plan, callbacks, scheduler=scheduler)
    return [(candidate.params, candidate.trials, candidate.test.estimates["brier"]) for candidate in result.candidates]


def test_a_worker_that_joins_late_is_prepared_and_the_plugin_is_removed(monkeypatch):
    monkeypatch.setattr(builtins, "prepared_workers", [], raising=False)  # shared with workers in this process
    options = {
        "n_workers": 1,
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        with prepare_workers(client, lambda: builtins.prepared_workers.append(None)):
            cluster.scale(2)
            client.wait_for_workers(2, timeout=60)
            assert len(builtins.prepared_workers) == 2
        assert not [name for name in cluster.scheduler.worker_plugins if name.startswith("imbal")]


def test_cluster_result_equals_the_local_result_after_a_worker_is_killed(tmp_path):
    host, port = "127.0.0.1", find_free_port()
    address = f"tcp://{host}:{port}"
    scheduler_command = [*DASK_COMMAND, "scheduler", "--host", host, "--port", port, "--dashboard-address", f"{host}:0"]
    worker_command = [*DASK_COMMAND, "worker", address, "--host", host, "--nthreads", 1, "--no-nanny", "--no-dashboard"]
    with (
        run_in_background(scheduler_command, tmp_path),
        run_in_background([*worker_command, "--name", "survivor"], tmp_path),
        run_in_background(worker_command, tmp_path) as worker_process,
        distributed.Client(address, timeout=60, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=60)
        actual = run_search(WorkerKiller(client, worker_process), scheduler=address)
        assert worker_process.wait(timeout=10) == -signal.SIGKILL
    assert len(actual) == 4
    assert actual == run_search()
