"""Runs and models that a released version stored must open in every later one. Never rewrite a fixture."""

import json
import lzma
import pickle
import pickletools
import platform
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import ROOT, SINGLE_CANDIDATE, generate_table, raises_error

import imbal_mlflow as im
from imbal_mlflow.config import load_study
from imbal_mlflow.runtime.models.storage import read_model
from imbal_mlflow.tracking.models import open_model

FIXTURE_1 = ROOT / "tests/fixtures/format_1"
EXPECTED_1 = json.loads((FIXTURE_1 / "expected.json").read_text())
FIXTURE_2 = ROOT / "tests/fixtures/format_2"
EXPECTED_2 = json.loads((FIXTURE_2 / "expected.json").read_text())


def compare_stored_run(fixture_directory, expected):
    """Log the fixture's artifacts in a new run, and return its estimates by metric."""
    with mlflow.start_run(tags=expected["tags"]) as run:
        mlflow.log_artifacts(fixture_directory / "run")
    return im.compare([run], prevalences=[expected["prevalence"]], log=False).set_index("metric").estimate


def test_format_1_run_gives_its_stored_metrics(experiment):
    actual = compare_stored_run(FIXTURE_1, EXPECTED_1)
    assert actual[list(EXPECTED_1["metrics"])].to_dict() == pytest.approx(EXPECTED_1["metrics"])
    assert actual["retuned_recall"] > 0


def test_format_1_study_file_loads():
    assert load_study(FIXTURE_1 / "study.yaml").group == ("person",)


@pytest.mark.parametrize("prevalence", [None, 0.5])
def test_format_1_models_give_their_stored_predictions_with_bundled_and_current_code(tmp_path, prevalence):
    rows, directory = pd.DataFrame(EXPECTED_1["rows"]), str(tmp_path)
    params = None if prevalence is None else {"prevalence": prevalence}
    shutil.unpack_archive(FIXTURE_1 / "xgboost.zip", directory)
    for family, actual in (
        ("xgboost", mlflow.pyfunc.load_model(directory).predict(rows, params)),
        ("xgboost", open_model(directory).model.predict(rows, prevalence=prevalence)),
        ("logistic", read_model(FIXTURE_1 / "logistic").predict(rows, prevalence=prevalence)),
    ):
        pd.testing.assert_frame_equal(actual, pd.DataFrame(EXPECTED_1["predictions"][family][str(prevalence)]))


def test_format_2_cross_fitted_run_gives_its_stored_metrics(experiment):
    actual = compare_stored_run(FIXTURE_2, EXPECTED_2)
    assert actual[list(EXPECTED_2["metrics"])].to_dict() == pytest.approx(EXPECTED_2["metrics"])


@pytest.mark.parametrize("family", ["logistic", "xgboost"])
@pytest.mark.parametrize("prevalence", [None, 0.5])
def test_format_2_model_gives_its_stored_predictions_for_categories_dates_and_text(tmp_path, family, prevalence):
    shutil.unpack_archive(FIXTURE_2 / f"{family}.zip", tmp_path)
    actual = read_model(tmp_path).predict(pd.DataFrame(EXPECTED_2["rows"]), prevalence=prevalence)
    pd.testing.assert_frame_equal(actual, pd.DataFrame(EXPECTED_2["predictions"][family][str(prevalence)]))


def test_newer_model_format_is_rejected(tmp_path):
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    with raises_error(im.InputError, "unsupported_format_version", "99", "Upgrade"):
        read_model(tmp_path)


def test_bytecode_of_another_python_version_is_rejected(tmp_path, store_directory):
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows[["amount"]]), LogisticRegression())
    study = im.run_study(
        data=generate_table(400), target="outcome", quiet=True, **SINGLE_CANDIDATE | {"families": {"custom": pipeline}}
    )
    directory = mlflow.artifacts.download_artifacts(study.model_uri, dst_path=tmp_path)
    assert len(open_model(directory).model.predict(generate_table(5))) == 5
    for path in (tmp_path / "MLmodel", tmp_path / "data/model/model.json"):
        path.write_text(path.read_text().replace(platform.python_version(), "3.11.2"))
    with raises_error(im.InputError, "incompatible_python_version", "3.11.2"):
        open_model(directory)


def read_stored_batch(directory):
    shutil.unpack_archive(ROOT / "tests/fixtures/store_2/store.tar.xz", directory)
    return pd.read_parquet(directory / "batch.parquet")


def test_format_2_estimator_pickle_loads_and_repickles_without_internal_module_paths(tmp_path):
    rows = read_stored_batch(tmp_path).drop(columns="outcome").head(40)
    expected = json.loads((FIXTURE_2 / "estimator.json").read_text())
    migrated = pickle.loads(lzma.decompress((FIXTURE_2 / "estimator.pkl.xz").read_bytes()))
    repickled = pickle.dumps(migrated)
    names = {argument for _, argument, _ in pickletools.genops(repickled) if isinstance(argument, str)}
    assert {name for name in names if name.startswith("imbal_mlflow")} == {"imbal_mlflow.estimator"}
    for estimator in (migrated, pickle.loads(repickled)):
        assert estimator.predict(rows).tolist() == expected["predict"]
        assert len(estimator.models_) == 4
        for name, model in estimator.models_.items():
            pd.testing.assert_frame_equal(model.predict(rows), pd.DataFrame(expected[name]))


def list_keys(value, prefix=""):
    """Return the dotted path of every key in a JSON value."""
    if isinstance(value, list):
        return {path for item in value for path in list_keys(item, prefix)}
    if not isinstance(value, dict):
        return set()
    return {path for key, item in value.items() for path in {prefix + key} | list_keys(item, f"{prefix}{key}.")}


def test_current_formats_have_exactly_the_recorded_keys(tmp_path, store_directory):
    """A key may change only with the format's version."""
    settings = SINGLE_CANDIDATE | {"time": "opened", "threshold": "budget=3/day", "id": "case_id"}
    study = im.run_study(data=read_stored_batch(tmp_path), target="outcome", quiet=True, **settings)
    directory = Path(mlflow.artifacts.download_artifacts(study.model_uri, dst_path=tmp_path / "model"))
    scores_directory = Path(
        mlflow.artifacts.download_artifacts(run_id=study.run_ids[study.winner], artifact_path="scores")
    )
    manifest = json.loads((directory / "data/model/model.json").read_text())
    for column in manifest["schema"]["columns"]:
        column.get("aliases", {}).clear()  # Its keys are data.
    actual = {
        "model.json": list_keys(manifest),
        "scores.json": list_keys(json.loads((scores_directory / "scores.json").read_text())),
    }
    actual["test.parquet"] = pd.read_parquet(scores_directory / "test.parquet").columns
    actual["column_reference.json"] = list_keys(json.loads((directory / "column_reference.json").read_text()))
    for path in directory.rglob("*.npz"):
        if not path.name.startswith(("0001", "0002")):
            actual[path.name] = np.load(path).files
    expected = json.loads((ROOT / "tests/fixtures/format_3_keys.json").read_text())
    assert {name: sorted(keys) for name, keys in actual.items()} == expected
