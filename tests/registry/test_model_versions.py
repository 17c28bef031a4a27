"""`register` creates one version for each model, with tags and a description, and validates its options first."""

import uuid

import mlflow
import pytest
from support import run_cli, run_cli_json

import imbal_mlflow as im


@pytest.fixture
def model_name(store_directory):
    return f"fraud {uuid.uuid4().hex}"


def test_version_is_created_once_with_tags_and_description(study, model_name):
    first = run_cli_json("register", study.run_id, "--name", model_name)
    second = im.register(study.run_ids[study.winner], name=model_name)
    assert (first["version"], first["is_new"]) == ("1", True)
    assert (second.version, second.is_new) == ("1", False)

    version, winner = mlflow.MlflowClient().get_model_version(model_name, 1), study.study.winner
    recall = winner.test.estimates["recall"]
    assert (version.tags["positive"], version.tags["policy"]) == ("fraud", "best F1")
    assert float(version.tags["threshold"]) == pytest.approx(winner.model.threshold, rel=0.005)
    assert version.tags["test_recall"] == f"{recall.estimate:.3g}"
    assert len(version.tags) < 12
    assert len(version.description) < 350
    assert f"{recall.low:.3f}" in version.description
    assert im.register(study, name=model_name, candidate="xgboost/smote").version == "2"


def test_version_created_by_mlflow_is_reused_and_tagged(study, model_name):
    mlflow.register_model(study.model_uri, model_name)
    assert not im.register(study, name=model_name).is_new
    assert "threshold" in mlflow.MlflowClient().get_model_version(model_name, 1).tags


def test_name_with_quotes_is_registered_once(study, model_name):
    quoted_name = f"""{model_name} "it's" """
    assert im.register(study, name=quoted_name).is_new
    assert not im.register(study, name=quoted_name).is_new


@pytest.mark.parametrize(
    ("options", "code", "fragment"),
    [
        (["--alias", "champion", "--require", "recal>=0.5"], "unknown_metric", "Did you mean 'recall'"),
        (["--alias", "champion", "--require", "recall>=60"], "fraction_out_of_range", "0.6"),
        (["--alias", "champion", "--require", "good"], "invalid_requirement", "'good'"),
        (["--require", "recall>=0.5"], "missing_alias", "--alias"),
        (["--alias", "latest"], "invalid_alias", "'latest'"),
        (["--alias", "my alias"], "invalid_alias", "'my alias'"),
        (["--candidate", "xgboost/smoke"], "unknown_candidate", "Did you mean 'xgboost/smote'"),
    ],
)
def test_invalid_option_registers_nothing(study, model_name, options, code, fragment):
    result = run_cli("register", study.run_id, "--name", model_name, *options)
    assert (result.status, result.error_code) == (2, code), result.err
    assert fragment in result.err
    assert not mlflow.search_registered_models(filter_string=f"name = '{model_name}'")
