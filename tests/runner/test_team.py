"""Studies on a real `mlflow server` that proxies artifacts. scripts/test_on_postgres runs them on PostgreSQL."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import mlflow
import pytest
from support import (
    CLI_COMMAND,
    SINGLE_CANDIDATE,
    SINGLE_CANDIDATE_FLAGS,
    generate_table,
    kill_process_group,
    raises_error,
    run_cli,
    run_process,
    serve_files,
    serve_mlflow,
)

import imbal_mlflow as im
from imbal_mlflow.runner import trial_journal
from imbal_mlflow.training.search import loop

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    with serve_mlflow(directory) as (uri, process):
        yield SimpleNamespace(uri=uri, directory=directory, process=process)


def test_commands_neither_store_nor_print_credentials(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri.replace("://", "://ann:hunter2@"))
    for name in ("rows.csv", "Ann's rows.csv"):
        generate_table().to_csv(tmp_path / name, index=False)
    with serve_files(tmp_path) as base_url:
        data_url = f"{base_url}/Ann's rows.csv?token=hunter2"
        results = [run_cli("run", "--data", data_url, "--target", "outcome", *SINGLE_CANDIDATE_FLAGS)]
    results += [
        run_cli("compare", "--prevalence", 0.01),
        run_cli("register", "--name", "team", "--alias", "champion"),
        run_cli("predict", "models:/team@champion", "--data", tmp_path / "rows.csv", "--output", tmp_path / "out.csv"),
        run_cli("compare", "0" * 32, "--prevalence", 0.01),
    ]
    assert [result.status for result in results] == [0, 0, 0, 0, 2], [result.err for result in results]
    assert results[-1].error_code == "run_not_found"
    assert f"{server.uri}/#/experiments/0/runs/" in results[0].out
    assert len(mlflow.pyfunc.load_model("models:/team@champion").predict(generate_table(5))) == 5
    stored_paths = [path for path in server.directory.rglob("*") if path.is_file()]
    assert any(path.name == "study.yaml" for path in stored_paths)
    assert not [path for path in stored_paths if b"hunter2" in path.read_bytes()]
    assert not re.findall(".{0,80}hunter2", str([results, mlflow.search_runs(output_format="list")]))


def test_concurrent_studies_log_to_separate_runs(server, tmp_path):
    def run_study(seed):
        generate_table(seed=seed).to_csv(tmp_path / f"{seed}.csv", index=False)
        command = [*CLI_COMMAND, "run", "--data", f"{seed}.csv", "--target", "outcome", "--families", "logistic"]
        command += ["--trials", 2, "--test-share", 0.25, "--experiment", "concurrent", "--json"]
        return json.loads(run_process(command, tmp_path, MLFLOW_TRACKING_URI=server.uri).stdout)

    with ThreadPoolExecutor() as pool:
        studies = list(pool.map(run_study, (1, 2)))
    assert studies[0]["run_id"] != studies[1]["run_id"]
    client = mlflow.MlflowClient(server.uri)
    for study in studies:
        assert len(study["candidates"]) == 5
        for candidate in study["candidates"]:
            run_data = client.get_run(candidate["run_id"]).data
            assert run_data.tags["mlflow.parentRunId"] == study["run_id"]
            assert run_data.metrics["test_brier"] == candidate["test"]["brier"]


def test_study_resumes_after_a_server_outage(server, monkeypatch):
    """This test kills `server`, so it must be the last in the module."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    screened_trials, screen_trial = [], loop.screen_trial

    def stop_server_in_third_trial(*arguments):
        screened_trials.append(arguments)
        if len(screened_trials) == 3:
            kill_process_group(server.process)
        return screen_trial(*arguments)

    monkeypatch.setattr(loop, "screen_trial", stop_server_in_third_trial)
    monkeypatch.setattr(trial_journal, "FLUSH_THRESHOLD_SECONDS", 0)  # Write each trial as soon as it ends.
    with raises_error(im.ServiceError, "store_unreachable") as raised:
        im.run_study(data=generate_table(), target="outcome", **SINGLE_CANDIDATE | {"trials": 5})
    option, run_id = str(raised.value).split()[-2:]
    assert option == "--resume"
    assert mlflow.active_run() is None
    with serve_mlflow(server.directory, port=server.uri.rpartition(":")[2]):
        resumed_study = im.run_study(data=generate_table(), resume=run_id)
    assert len(resumed_study.study.winner.trials) == 5
    assert len(screened_trials) == 6  # Only the third trial runs twice.
