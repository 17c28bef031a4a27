"""A whole MLflow store of a released version opens, scores, compares, registers and monitors as it did.

`scripts/write_store_fixture.py` wrote the fixture, with commit 9dd4f72 on Python 3.11. Never rewrite it.
"""

import json
import shutil
import sqlite3
from contextlib import closing

import mlflow
import pandas as pd
import pytest
from mlflow.db import upgrade
from support import ROOT, run_cli

import imbal_mlflow as im

FIXTURE = ROOT / "tests/fixtures/store_2"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
for_each_study = pytest.mark.parametrize("assessment", EXPECTED["studies"])


@pytest.fixture(scope="module", autouse=True)
def stored_directory(tmp_path_factory):
    """The fixture's store, unpacked and migrated to the installed MLflow, as the tracking store."""
    directory = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(FIXTURE / "store.tar.xz", directory)
    for path in [directory / "mlflow.sql", *directory.rglob("MLmodel")]:
        path.write_text(path.read_text().replace("/STORE", str(directory)))
    with closing(sqlite3.connect(directory / "mlflow.db")) as database:
        database.executescript((directory / "mlflow.sql").read_text())
    uri = f"sqlite:///{directory}/mlflow.db"
    upgrade([uri], standalone_mode=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        yield directory


@pytest.fixture
def unlabelled_rows():
    rows = pd.read_parquet("batch.parquet").drop(columns="outcome").head(40)
    rows.to_parquet("rows.parquet")
    return rows


def assert_predictions_match(actual, expected):
    assert list(actual["probability"]) == pytest.approx(expected["probability"], rel=1e-5)
    assert list(actual["flag"]) == expected["flag"]


def assert_comparison_matches(run_id, expected, *, winners):
    actual = im.compare([run_id], prevalences=[EXPECTED["prevalence"]], winners=winners, log=False)
    expected = pd.DataFrame(expected, columns=["run_id", "metric", "estimate"]).set_index(["run_id", "metric"])
    assert actual.set_index(["run_id", "metric"]).estimate[expected.index].to_numpy() == pytest.approx(
        expected.estimate.to_numpy(), nan_ok=True
    )


def predict_with_cli(model_uri, *options):
    result = run_cli("predict", model_uri, "--data", "rows.parquet", "--output", "flags.parquet", *options)
    assert result.status == 0, result.err
    return pd.read_parquet("flags.parquet")


@for_each_study
def test_stored_models_score_alike_with_the_code_that_they_carry(assessment, unlabelled_rows):
    for uri, expected in EXPECTED["studies"][assessment]["predictions"].items():
        assert_predictions_match(mlflow.pyfunc.load_model(uri).predict(unlabelled_rows), expected)


@for_each_study
def test_stored_models_score_alike_with_the_current_code(assessment, unlabelled_rows):
    study = EXPECTED["studies"][assessment]
    for uri in study["model_uris"].values():
        assert_predictions_match(predict_with_cli(uri), study["predictions"][uri])
        shifted = predict_with_cli(uri, "--prevalence", EXPECTED["prevalence"])
        assert_predictions_match(shifted, study["shifted_predictions"][uri])
    reasons = predict_with_cli(f"models:/{assessment}@champion", "--reasons", 1)["reason_1"]
    assert list(reasons) == study["reasons"]


@for_each_study
def test_the_evaluator_applies_the_decision_rule_of_a_stored_model(assessment):
    batch, model = pd.read_parquet("batch.parquet"), mlflow.pyfunc.load_model(f"models:/{assessment}@champion")
    options = {"model_type": "classifier", "evaluators": "imbalance", "evaluator_config": {"prevalence": None}}
    metrics = mlflow.models.evaluate(model, batch, targets="outcome", **options).metrics
    assert metrics["test_recall"] == pytest.approx(model.predict(batch)["flag"][batch.outcome == "fraud"].mean())


@for_each_study
def test_stored_studies_compare_alike(assessment):
    study = EXPECTED["studies"][assessment]
    assert_comparison_matches(study["run_id"], study["comparison"], winners=False)
    assert_comparison_matches(study["run_id"], study["winner_comparison"], winners=True)


def test_a_stored_external_run_compares_and_registers():
    assert_comparison_matches(EXPECTED["external_run_id"], EXPECTED["external_comparison"], winners=False)
    registration = im.register(EXPECTED["external_run_id"], name="external", alias="champion")
    assert (registration.version, registration.alias) == ("1", "champion")


@for_each_study
def test_a_stored_model_passes_the_gate_against_itself_and_fails_an_impossible_requirement(assessment):
    run_id = EXPECTED["studies"][assessment]["run_id"]
    assert not im.register(run_id, name=assessment, alias="champion", data="batch.parquet").is_new
    with pytest.raises(im.Refused):
        im.register(run_id, name=assessment, alias="strict", data="batch.parquet", require="average_precision>=0.999")


def test_a_new_model_is_gated_against_a_stored_champion():
    batch = pd.read_parquet("batch.parquet")
    settings = {"families": ["logistic"], "strategies": ["none"], "trials": 1, "split": {"test": 0.25}}
    study = im.run_study(data=batch.head(250), target="outcome", id="case_id", quiet=True, **settings)
    registration = im.register(study, name="holdout", alias="champion", data=batch, margin=1)
    im.register(EXPECTED["studies"]["holdout"]["run_id"], name="holdout", alias="champion", force=True)
    assert registration.version == "2"
    assert any("version 1" in sentence for sentence in registration.evidence)


@for_each_study
def test_a_stored_model_is_monitored_alike_beside_its_stored_batch(assessment):
    expected = EXPECTED["studies"][assessment]["monitor"]
    actual = im.monitor(f"models:/{assessment}/1", "batch.parquet", target="outcome").to_dict()
    for key in ("rows", "alerts", "recall", "precision", "expected_alert_rate", "fit_p_value"):
        assert actual[key] == pytest.approx(expected[key], rel=1e-4), key
    assert actual["moved_columns"] == expected["moved_columns"]
    later = im.monitor(f"models:/{assessment}/1", pd.read_parquet("batch.parquet").tail(200))
    batches = pd.read_csv(mlflow.artifacts.download_artifacts(run_id=later.run_id, artifact_path="by_batch.csv"))
    assert list(batches["rows"]) == [expected["rows"], 200]
