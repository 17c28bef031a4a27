"""`register` refuses memorised rows and a changed target, and no command runs model code that MLflow forbids."""

import uuid

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from support import SINGLE_CANDIDATE, generate_table, raises_error, run_cli

import imbal_mlflow as im
from imbal_mlflow.tracking.models import open_model

GENERATOR = np.random.default_rng(0)
NOISE_ROWS = pd.DataFrame(GENERATOR.normal(size=(800, 5)), columns=list("abcde")).assign(
    chargeback=GENERATOR.random(800) < 0.2
)


@pytest.fixture
def model_name(store_directory):
    return f"fraud {uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def forest_study(store_directory):
    """A pickled forest that has memorised labels without signal."""
    families = {"forest": RandomForestClassifier(10, random_state=0)}
    return im.run_study(data=NOISE_ROWS, target="chargeback", **SINGLE_CANDIDATE | {"families": families})


def promote_on_rows(study, model_name, data):
    return im.register(study, name=model_name, alias="champion", data=data)


def test_rounded_training_rows_are_excluded(forest_study, model_name, tmp_path):
    NOISE_ROWS.round(4).to_csv(tmp_path / "rounded.csv", index=False)
    with raises_error(im.Refused, "promotion_refused", "600 of the 800 rows are left out", "rounding"):
        im.register(forest_study, name=model_name, alias="a", data=tmp_path / "rounded.csv", require="roc_auc>=0.6")


def test_training_rows_that_no_hash_recognises_are_refused(forest_study, model_name):
    perturbed_rows = NOISE_ROWS.assign(e=np.random.default_rng(1).normal(size=800), a=NOISE_ROWS.a + 0.01)
    with raises_error(im.Refused, "promotion_refused", "seems to have learned them"):
        promote_on_rows(forest_study, model_name, perturbed_rows)


def test_name_keeps_its_target_unless_forced(study, forest_study, model_name):
    im.register(study, name=model_name)
    result = run_cli("register", forest_study.run_id, "--name", model_name)
    assert (result.status, result.error_code) == (3, "target_changed")
    with raises_error(im.Refused, "target_changed", "'chargeback'", "version 1", "'outcome'"):
        im.register(forest_study, name=model_name, alias="challenger")
    assert len(mlflow.search_model_versions(filter_string=f"name = '{model_name}'")) == 1

    registration = im.register(forest_study, name=model_name, force=True)
    assert (registration.version, registration.forced) == ("2", True)
    assert "'outcome'" in mlflow.MlflowClient().get_model_version(model_name, 2).tags["forced_target_change"]
    assert not im.register(forest_study, name=model_name).is_new
    with raises_error(im.Refused, "target_changed", "version 2"):
        im.register(
            study, name=model_name, candidate="xgboost/smote" if "logistic" in study.winner else "logistic/none"
        )


@pytest.mark.parametrize(
    ("variable", "value"),
    [("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "false"), ("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "0")],
)
def test_only_pickled_models_are_refused_where_mlflow_forbids_them(
    study, forest_study, variable, value, monkeypatch, tmp_path
):
    NOISE_ROWS.to_csv(tmp_path / "new.csv", index=False)
    monkeypatch.setenv(variable, value)
    result = run_cli(
        "predict", forest_study.model_uri, "--data", tmp_path / "new.csv", "--output", tmp_path / "out.csv"
    )
    assert (result.status, result.error_code) == (2, "model_code_disallowed")
    assert f"{variable}={value}" in result.err
    assert len(open_model(study.model_uri).model.predict(generate_table(5))) == 5
    monkeypatch.setenv(variable, "True")
    assert len(open_model(forest_study.model_uri).model.predict(NOISE_ROWS)) == 800


@pytest.mark.slow
def test_study_of_a_pickled_family_runs_where_model_code_is_forbidden(store_directory, model_name, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "false")
    families = {"forest": RandomForestClassifier(3, random_state=0)}
    result = im.run_study(data=NOISE_ROWS, target="chargeback", **SINGLE_CANDIDATE | {"families": families})
    with raises_error(im.Refused, "promotion_refused", "MLFLOW_ALLOW_MODEL_CODE_EXECUTION=false"):
        promote_on_rows(result, model_name, NOISE_ROWS)
