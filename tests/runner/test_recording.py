"""The parameters, metrics, artifacts and models that a study logs."""

from pathlib import Path

import mlflow
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from support import SINGLE_CANDIDATE, generate_table

import imbal_mlflow as im
from imbal_mlflow.runtime.metrics.formulas import STANDARD_METRICS


def get_artifact_directory(run_id):
    return Path(mlflow.get_run(run_id).info.artifact_uri.removeprefix("file://"))


def test_parent_run_has_the_verdict_tables_and_dataset(study):
    parent, directory = mlflow.get_run(study.run_id), get_artifact_directory(study.run_id)
    assert parent.info.status == "FINISHED"
    assert f"The pick is {study.winner}" in parent.data.tags["mlflow.note.content"]
    assert parent.inputs.dataset_inputs[0].dataset.digest == study.study.metadata.data_digest[:8]
    assert int(parent.data.params["test_positives"]) == study.study.metadata.counts["test"]["positives"]
    comparison = pd.read_csv(directory / "comparison.csv").set_index("name")
    assert list(comparison.index) == [*study.run_ids, "flag nothing"]
    assert comparison.test_f1[study.winner] == pytest.approx(parent.data.metrics["test_f1"])
    assert len(pd.read_csv(directory / "test_rows.csv")) == 1000


def test_child_runs_have_metrics_scores_and_artifacts(study):
    expected_metrics = {"test_raw_brier", "test_f1_at_half", "fitted_positive_share"} | {
        f"{split}_{metric}{suffix}"
        for split in ("validation", "test")
        for metric in STANDARD_METRICS
        for suffix in ("", "_low", "_high")
    }
    expected_directories = {"thresholds", "calibration", "rates", "scores", "search"}
    assert len(study.run_ids) == 10
    for name, run_id in study.run_ids.items():
        child, directory = mlflow.get_run(run_id), get_artifact_directory(run_id)
        metrics = child.data.metrics
        assert (child.info.run_name, child.info.status) == (name, "FINISHED")
        assert expected_metrics <= set(metrics)
        history = mlflow.MlflowClient().get_metric_history(run_id, "trial_average_precision")
        assert [metric.step for metric in history] == [0, 1, 2]
        assert {path.name for path in directory.iterdir() if path.is_dir()} == expected_directories
        scores = pd.read_parquet(directory / "scores/test.parquet")
        assert list(scores) == ["label", "score", "key", "raw_score"]
        for column in ("score", "raw_score"):
            expected = average_precision_score(scores.label, scores[column])
            assert metrics["test_average_precision"] == pytest.approx(expected)
        [chosen_row] = pd.read_csv(directory / "thresholds/test.csv").query("chosen").itertuples()
        assert chosen_row.true_positives == (scores.label & (scores.score >= metrics["threshold"])).sum()


def test_child_runs_and_models_identify_the_study_and_the_winner(study):
    parent = mlflow.get_run(study.run_id)
    assert [f"models:/{output.model_id}" for output in parent.outputs.model_outputs] == [study.model_uri]
    assert (parent.data.params["families"], parent.data.params["split_folds"]) == ("logistic, xgboost", "3")
    assert study.winner in study.run_ids
    for name, run_id in study.run_ids.items():
        run, model = mlflow.get_run(run_id), mlflow.get_logged_model(study.model_uris[name].removeprefix("models:/"))
        assert run.inputs.dataset_inputs[0].dataset == parent.inputs.dataset_inputs[0].dataset
        assert run.data.params["study"] == model.params["study"] == parent.info.run_name
        assert model.name.startswith("PICK") == (run.data.params["pick"] == "true") == (name == study.winner)
        assert study.run_id[:6] in model.name
        assert {"threshold", "target", "data"} < set(model.params)
        # Other tests evaluate these models in separate runs, whose metrics are excluded here.
        study_metrics = [metric for metric in model.metrics if metric.run_id in (run_id, study.run_id)]
        assert {metric.dataset_name for metric in study_metrics if metric.key == "test_recall"} == {"DataFrame"}
        assert run.data.metrics["trial_average_precision"] == max(trial.value for trial in study.study[name].trials)


def test_artifacts_contain_no_feature_value(experiment):
    study = im.run_study(data=generate_table().replace({"red": "zebrafish"}), target="outcome", **SINGLE_CANDIDATE)
    run_ids = [study.run_id, *study.run_ids.values()]
    paths = [path for run_id in run_ids for path in get_artifact_directory(run_id).rglob("*.*")]
    assert len(paths) > 20
    assert not [path for path in paths if b"zebrafish" in path.read_bytes()]


def test_repeats_are_logged_and_summarized_in_the_verdict(experiment):
    study = im.run_study(data=generate_table(), target="outcome", repeats=3, **SINGLE_CANDIDATE)
    repeats = pd.read_csv(get_artifact_directory(study.run_id) / "repeats.csv")
    assert list(repeats.seed) == [0, 1, 2]
    assert repeats.average_precision.nunique() == 3
    assert "Over 3 seeds" in study.verdict[-1]
