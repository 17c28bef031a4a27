"""The entry points of the MLproject file, under `mlflow run`."""

import mlflow
import pytest
from support import MLFLOW_COMMAND, ROOT, generate_table, run_process

pytestmark = pytest.mark.slow


def run_project(directory, *options, **params):
    command = [*MLFLOW_COMMAND, "run", ROOT, "--env-manager", "local", *options]
    for name, value in params.items():
        command += ["-P", f"{name}={value}"]
    return run_process(command, directory).stdout


def test_entry_points_run_in_the_callers_working_directory(tmp_path):
    generate_table().assign(**{"a leak": lambda rows: rows.outcome}).to_csv(tmp_path / "rows.csv", index=False)
    params = {"data": "rows.csv", "target": "outcome", "drop": "a leak", "families": "logistic"}
    params |= {"trials": 1, "time_limit": 60, "outer_folds": 2}
    assert "The pick is logistic/" in run_project(tmp_path, "--experiment-name", "risk", **params)
    assert "At 0.1%" in run_project(tmp_path, "-e", "compare", prevalences="0.01,0.001")
    assert "models:/fraud/1" in run_project(tmp_path, "-e", "register", name="fraud")
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("risk").experiment_id])
    assert sorted(run.data.tags["imbal.kind"] for run in runs) == ["candidate"] * 5 + ["study"]
    assert {run.info.status for run in runs} == {"FINISHED"}
