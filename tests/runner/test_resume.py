"""Resuming a study after a signal, an interrupt or a full disk."""

import errno
import json
import os
import signal
import subprocess
from unittest.mock import Mock

import mlflow
import pytest
from support import (
    CLI_COMMAND,
    MLFLOW_COMMAND,
    ROOT,
    SINGLE_CANDIDATE,
    generate_table,
    raises_error,
    run_cli,
    run_cli_json,
    run_in_background,
    wait_until,
)

import imbal_mlflow as im
from imbal_mlflow.runner import recording
from imbal_mlflow.runner.trial_journal import PENDING_TAG_PREFIX, TrialJournal
from imbal_mlflow.training.search import loop

pytestmark = pytest.mark.slow

STUDY_OPTIONS = ["--target", "outcome", "--families", "xgboost", "--strategies", "none,smote", "--trials", 7]
STUDY_OPTIONS += ["--outer-folds", 2, "--folds", 2]
TOTAL_TRIAL_COUNT = 42  # 2 candidates x 7 trials x 3 fits


@pytest.fixture(scope="module")
def data_path(store_directory):
    path = store_directory / "resume.csv"
    generate_table().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def uninterrupted_study(data_path):
    return run_cli_json("run", "--data", data_path, *STUDY_OPTIONS)


def get_trial_values(run_id):
    client = mlflow.MlflowClient()
    keys = [f"{prefix}trial_average_precision" for prefix in ("outer_fold_1/", "outer_fold_2/", "")]
    return [metric.value for key in keys for metric in client.get_metric_history(run_id, key)]


def count_recorded_trials():
    """Count the trials of the default experiment, in metric histories and in pending tags."""
    trial_count = 0
    for run in mlflow.search_runs(output_format="list"):
        pending_pages = [value for key, value in run.data.tags.items() if key.startswith(PENDING_TAG_PREFIX)]
        trial_count += len(get_trial_values(run.info.run_id)) + sum(len(json.loads(page)) for page in pending_pages)
    return trial_count


def summarize_candidates(output):
    return [
        (candidate["params"], candidate["threshold"], candidate["test"], get_trial_values(candidate["run_id"]))
        for candidate in output["candidates"]
    ]


def read_run_id(stderr):
    return next(line.split()[1] for line in stderr if line.startswith("Study "))


def list_model_uris(experiment):
    experiment_id = mlflow.get_experiment_by_name(experiment).experiment_id
    return [model.model_uri for model in mlflow.search_logged_models([experiment_id], output_format="list")]


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda value: value.name)
def test_resumed_study_equals_an_uninterrupted_one(
    data_path, experiment, uninterrupted_study, monkeypatch, stop_signal
):
    command = [*CLI_COMMAND, "run", "--data", data_path.name, *STUDY_OPTIONS, "--experiment", experiment]
    uri = mlflow.get_tracking_uri()
    with run_in_background(command, data_path.parent, subprocess.PIPE, MLFLOW_TRACKING_URI=uri) as process:
        run_id = read_run_id(process.stderr)
        wait_until(lambda: count_recorded_trials() >= 18)
        process.send_signal(stop_signal)
        stderr = process.stderr.read()
        assert process.wait() != 0
    if stop_signal != signal.SIGKILL:
        assert set(mlflow.search_runs().status) == {"KILLED"}
        assert stderr.strip().endswith(f"--resume {run_id}")

    recorded_count, screened_trials, screen_trial = count_recorded_trials(), [], loop.screen_trial

    def record_trial(*arguments):
        screened_trials.append(arguments)
        return screen_trial(*arguments)

    monkeypatch.setattr(loop, "screen_trial", record_trial)
    resumed_study = run_cli_json("run", "--resume", run_id)
    assert resumed_study["run_id"] == run_id
    assert len(screened_trials) == TOTAL_TRIAL_COUNT - recorded_count
    assert summarize_candidates(resumed_study) == summarize_candidates(uninterrupted_study)
    assert list(mlflow.search_runs().status) == ["FINISHED"] * 3
    metrics = mlflow.get_run(resumed_study["candidates"][0]["run_id"]).data.metrics
    assert next(iter(metrics)) == "trial_average_precision"


def test_study_resumes_after_a_full_disk_unless_its_inputs_changed(experiment, monkeypatch):
    rows = generate_table()
    with monkeypatch.context() as patch:
        patch.setattr(recording, "log_files", Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))))
        with raises_error(im.ServiceError, "disk_full") as raised:
            im.run_study(data=rows, target="outcome", **SINGLE_CANDIDATE)
    option, run_id = str(raised.value).split()[-2:]
    assert option == "--resume"
    with raises_error(im.InputError, "study_definition_changed", "the data"):
        im.run_study(data=rows.assign(amount=rows.amount + 1), resume=run_id)
    with raises_error(im.InputError, "study_definition_changed", "seed") as raised:
        im.run_study(data=rows, resume=run_id, seed=1)
    assert "the data" not in str(raised.value)
    assert im.run_study(data=rows, resume=run_id).run_id == run_id
    assert run_cli("run", "--resume", run_id).error_code == "study_already_finished"


def test_running_study_cannot_resume_and_sigint_under_mlflow_run_terminates_its_runs(data_path, experiment):
    command = [*MLFLOW_COMMAND, "run", ROOT, "--env-manager", "local", "--experiment-name", experiment]
    for param in (f"data={data_path.name}", "target=outcome", "families=logistic", "strategies=none", "trials=5000"):
        command += ["-P", param]
    uri = mlflow.get_tracking_uri()
    with run_in_background(command, data_path.parent, subprocess.PIPE, MLFLOW_TRACKING_URI=uri) as process:
        run_id = read_run_id(process.stderr)
        next(line for line in process.stderr if line.startswith("Searching"))
        with raises_error(im.InputError, "study_still_running", run_id):
            im.run_study(resume=run_id)
        os.killpg(process.pid, signal.SIGINT)
        process.stderr.read()
        process.wait()
    runs = mlflow.search_runs().set_index("run_id")
    assert runs.at[run_id, "status"] == "FAILED"  # `mlflow run` overwrites the study's KILLED.
    assert list(runs.drop(run_id).status) == ["KILLED"]
    assert runs.at[run_id, "tags.mlflow.note.content"].endswith(f"run --resume {run_id}")


@pytest.mark.parametrize("registers_model_uri", [False, True], ids=["register", "mlflow.register_model"])
def test_resume_keeps_a_registered_candidate_and_its_model(experiment, monkeypatch, registers_model_uri):
    with monkeypatch.context() as patch:
        patch.setattr(TrialJournal, "delete_pending_tags", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            im.run_study(data=generate_table(), target="outcome", **SINGLE_CANDIDATE)
    runs = mlflow.search_runs().set_index("tags.imbal.kind")
    candidate_id, name = runs.run_id["candidate"], f"model-{experiment}"
    if registers_model_uri:
        mlflow.register_model(runs["tags.imbal.model_uri"]["candidate"], name)
    else:
        im.register(candidate_id, name=name)
    study = im.run_study(data=generate_table(), resume=runs.run_id["study"])
    assert mlflow.get_run(candidate_id).info.lifecycle_stage == "active"
    assert len(mlflow.pyfunc.load_model(f"models:/{name}/1").predict(generate_table(5))) == 5
    assert len(list_model_uris(experiment)) == 2
    assert set(im.compare([study], prevalences=[0.1], log=False).run_id) == set(study.run_ids.values())


def test_sighup_leaves_the_runs_killed(experiment, data_path):
    command = [*CLI_COMMAND, "run", "--data", data_path, "--target", "outcome", "--strategies", "none"]
    variables = {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri(), "MLFLOW_EXPERIMENT_NAME": experiment}
    with run_in_background([*command, "--trials", 5000], data_path.parent, subprocess.PIPE, **variables) as process:
        next(line for line in process.stderr if line.startswith("Searching"))
        process.stderr.close()  # The terminal has gone.
        process.send_signal(signal.SIGHUP)
        process.wait(timeout=60)
    assert list(mlflow.search_runs().status) == ["KILLED"] * 3


def test_resume_deletes_the_models_logged_before_an_interrupt(experiment, monkeypatch):
    settings = SINGLE_CANDIDATE | {"strategies": ["none", "smote"], "trials": 3}
    with monkeypatch.context() as patch:
        patch.setattr(TrialJournal, "close_run", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            im.run_study(data=generate_table(), target="outcome", **settings)
    assert len(list_model_uris(experiment)) == 2
    [run_id] = mlflow.search_runs(filter_string="tags.`imbal.kind` = 'study'").run_id
    study = im.run_study(data=generate_table(), resume=run_id)
    assert set(list_model_uris(experiment)) == set(study.model_uris.values())
    *trial_values, final_value = get_trial_values(study.run_ids["logistic/none"])
    assert (len(trial_values), final_value) == (3, max(trial_values))
