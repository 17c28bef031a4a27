"""A logged model, as MLflow loads, calls and serves it."""

import json
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
import xgboost
from support import (
    MLFLOW_COMMAND,
    SINGLE_CANDIDATE,
    find_free_port,
    generate_table,
    raises_error,
    run_in_background,
    run_process,
    run_untracked,
    wait_until,
)

import imbal_mlflow as im

NEW_ROWS = generate_table(60, seed=9).drop(columns="outcome").replace({"None": "red"})


@pytest.fixture(scope="module", params=["logistic/smote", "xgboost/class_weight"])
def model(request, study):
    return mlflow.pyfunc.load_model(study.model_uris[request.param])


def test_every_logged_model_reproduces_its_test_scores(study, rows):
    assert len(study.model_uris) == 10
    for candidate, uri in study.model_uris.items():
        run = study.study[candidate].run
        actual = mlflow.pyfunc.load_model(uri).predict(rows.iloc[study.test_rows["row"]])
        np.testing.assert_array_equal(actual["probability"], run.test.scores)
        np.testing.assert_array_equal(actual["flag"], run.test.scores >= run.threshold)


@pytest.mark.parametrize(
    "model_input",
    [
        NEW_ROWS.iloc[:, ::-1],
        NEW_ROWS.assign(extra="x"),
        NEW_ROWS.astype({"colour": "category", "visits": "int32"}),
        NEW_ROWS.convert_dtypes(),
        NEW_ROWS.astype(object),
        NEW_ROWS.to_dict("records"),
        NEW_ROWS.to_dict("list"),
        NEW_ROWS.astype(object).fillna("").astype(str).to_dict("list"),
    ],
    ids=["column order", "extra column", "category", "nullable", "objects", "records", "lists", "lists of strings"],
)
def test_equivalent_inputs_give_equal_predictions(model, model_input):
    pd.testing.assert_frame_equal(model.predict(model_input), model.predict(NEW_ROWS))


def test_unseen_missing_value_or_category_does_not_affect_other_rows(model):
    rows = NEW_ROWS.assign(
        visits=NEW_ROWS.visits.mask(NEW_ROWS.index == 0), colour=NEW_ROWS.colour.mask(NEW_ROWS.index == 1, "mauve")
    )
    actual = model.predict(rows)
    assert actual["probability"].between(0, 1).all()
    pd.testing.assert_frame_equal(actual[2:], model.predict(NEW_ROWS)[2:])


def test_all_null_string_column_is_parsed_as_missing_numbers(study):
    model, rows = mlflow.pyfunc.load_model(study.model_uri), generate_table(5).drop(columns="outcome")
    actual = model.predict(rows.assign(amount=pd.array([None] * 5, "str")))
    pd.testing.assert_frame_equal(actual, model.predict(rows.assign(amount=np.nan)))


def test_missing_column_is_rejected(model):
    # MLflow's message also prints the whole signature, so the column name alone would always match.
    with pytest.raises(mlflow.MlflowException, match=r"missing inputs \['visits'\]"):
        model.predict(NEW_ROWS.drop(columns="visits"))


def test_signature_lists_the_input_columns(model):
    assert model.metadata.get_input_schema().input_names() == list(NEW_ROWS)


def test_raw_model_matches_column_names_case_insensitively(model):
    actual = model.get_raw_model().predict(NEW_ROWS.rename(columns=str.upper))
    pd.testing.assert_frame_equal(actual, model.predict(NEW_ROWS))


def test_loading_with_an_older_xgboost_is_rejected(study, monkeypatch):
    saved_version = xgboost.__version__
    monkeypatch.setattr(xgboost, "__version__", "3.0.5")
    # The model's bundled runtime has a separate InputError class, which also derives from ValueError.
    with raises_error(ValueError, "incompatible_xgboost_version", saved_version, "3.0.5"):
        mlflow.pyfunc.load_model(study.model_uris["xgboost/none"])


def test_prevalence_param_shifts_the_prior(model):
    shifted = model.predict(NEW_ROWS, params={"prevalence": 0.001})
    assert (shifted["probability"] < model.predict(NEW_ROWS)["probability"]).all()


def test_threshold_param_overrides_the_saved_threshold(model):
    default = model.predict(NEW_ROWS)
    actual = model.predict(NEW_ROWS, params={"threshold": 0.02})
    assert list(actual["flag"]) == list(default["probability"] >= 0.02)
    assert list(actual["flag"]) != list(default["flag"])


def test_prior_shift_of_an_uncalibrated_model_is_rejected():
    model = run_untracked(generate_table(), calibration="none", **SINGLE_CANDIDATE).winner.model
    with raises_error(im.InputError, "uncalibrated_model", "prevalence=0.01"):
        model.predict(NEW_ROWS, prevalence=0.01)


@pytest.mark.parametrize("prevalence", [0.004, 0.4])
def test_tenfold_prior_shift_stays_calibrated_and_near_the_minimum_cost(prevalence):
    costs = {"miss": 10, "false_alarm": 1}
    table = generate_table(40_000, prevalence=0.04)
    model = run_untracked(table, threshold="cost", costs=costs, **SINGLE_CANDIDATE).winner.model
    population = generate_table(200_000, 1, prevalence)
    is_positive = (population.outcome == "fraud").to_numpy()
    shifted, unshifted = model.predict(population, prevalence=prevalence), model.predict(population)
    assert shifted["probability"].mean() == pytest.approx(is_positive.mean(), rel=0.1)

    error_costs = np.where(is_positive, costs["miss"], costs["false_alarm"])
    cost_changes = np.where(is_positive, -error_costs, error_costs)[np.argsort(-shifted["probability"])]
    min_cost = error_costs[is_positive].sum() + np.cumsum(cost_changes).min()
    assert error_costs[shifted["flag"] != is_positive].sum() <= 1.1 * min_cost
    assert error_costs[unshifted["flag"] != is_positive].sum() > 1.1 * min_cost


@pytest.mark.slow
def test_model_loads_without_this_package_or_pickle_and_has_a_synthetic_input_example(study, tmp_path):
    uri = study.model_uris["xgboost/none"]
    directory = Path(mlflow.artifacts.download_artifacts(uri, dst_path=tmp_path / "model"))
    assert not list(directory.rglob("*.pkl"))
    assert json.loads((directory / "input_example.json").read_text())["data"] == [[0.0, 0.0, 0.0, "example"]]
    requirements = {line.split("==")[0] for line in (directory / "requirements.txt").read_text().splitlines()}
    assert requirements == {"mlflow", "numpy", "pandas", "scipy", "xgboost"}

    NEW_ROWS.to_parquet(tmp_path / "new.parquet")
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['imbal_mlflow', 'imblearn', 'hyperopt', 'typer', 'ruamel'])); "
        "import mlflow, pandas; rows = pandas.read_parquet('new.parquet'); "
        f"print(mlflow.pyfunc.load_model({str(directory)!r}).predict(rows, {{'prevalence': 0.01}}).probability.sum())"
    )
    expected = study.study["xgboost/none"].model.predict(NEW_ROWS, prevalence=0.01).probability.sum()
    assert float(run_process([sys.executable, "-c", program], tmp_path).stdout) == pytest.approx(expected)


@pytest.mark.slow
def test_mlflow_models_serve_and_predict_match_the_saved_model(study, store_directory, tmp_path):
    model, port = study.study.winner.model, find_free_port()
    variables = {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri()}
    model_options = ["-m", study.model_uri, "--env-manager", "local"]
    serve_command = [*MLFLOW_COMMAND, "models", "serve", *model_options, "--host", "127.0.0.1", "--port", port]
    predict_command = [*MLFLOW_COMMAND, "models", "predict", *model_options]
    url, records = f"http://127.0.0.1:{port}/invocations", json.loads(NEW_ROWS.to_json(orient="records"))

    def assert_predictions_match(body, **params):
        assert "predictions" in body, body
        pd.testing.assert_frame_equal(pd.DataFrame(body["predictions"]), model.predict(NEW_ROWS, **params))

    def post_csv(rows):
        return requests.post(url, rows.to_csv(index=False), headers={"Content-Type": "text/csv"})

    with run_in_background(serve_command, store_directory, **variables):
        # The predict command runs while the server starts.
        NEW_ROWS.to_csv(tmp_path / "new.csv", index=False)
        run_process([*predict_command, "-i", "new.csv", "-t", "csv", "-o", "out.json"], tmp_path, **variables)
        assert_predictions_match(json.loads((tmp_path / "out.json").read_text()))

        wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/ping").ok)
        assert_predictions_match(post_csv(NEW_ROWS).json())
        assert_predictions_match(requests.post(url, json={"inputs": records}).json())
        response = requests.post(url, json={"dataframe_records": records, "params": {"prevalence": 0.01}})
        assert_predictions_match(response.json(), prevalence=0.01)

        # MLflow's CSV parser cannot distinguish the category "None" from an empty cell. JSON strings can.
        response = post_csv(NEW_ROWS.assign(colour="None"))
        assert response.status_code == 400
        assert "'colour'" in response.text
        assert "JSON" in response.text
        colour_records = [records[0] | {"colour": colour} for colour in ("None", "")]
        predictions = requests.post(url, json={"dataframe_records": colour_records}).json()["predictions"]
        expected = model.predict(NEW_ROWS.iloc[[0, 0]].assign(colour=["None", ""]))["probability"]
        assert [prediction["probability"] for prediction in predictions] == pytest.approx(list(expected))

        response = requests.post(url, json={"dataframe_records": [records[0] | {"colour": None}]})
        assert response.status_code == 400
        assert "'colour'" in response.text

        response = requests.post(url, json={"dataframe_records": [{"amount": 1}]})
        assert response.status_code == 400
        assert "missing inputs ['visits'" in response.text
