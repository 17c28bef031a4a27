"""How a saved model explains a score: column replacement, contributions, reasons and the logistic equation."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from support import SINGLE_CANDIDATE, generate_mixed_table, generate_table, raises_error, run_untracked

import imbal_mlflow as im
from imbal_mlflow.estimator import build_fitted_estimator
from imbal_mlflow.runtime.schema.parsed_rows import concatenate_rows
from imbal_mlflow.tracking.models import open_model

TYPICAL_ROW = {"amount": 0.1, "visits": 20, "level": 0.1, "colour": "green"}
MIXED_TABLE = generate_mixed_table(1200, 0).assign(
    shop=[f"s{index % 40}" for index in range(1200)], desk=[f"d{index % 25}" for index in range(1200)]
)


@pytest.fixture(scope="module")
def mixed_result():
    return run_untracked(MIXED_TABLE, categorical=["code"], strategies=["none"], trials=1)


def test_replacing_a_parsed_column_equals_parsing_the_modified_table(mixed_result):
    model = mixed_result.winner.model
    schema, original, source = model.schema, MIXED_TABLE[:100], MIXED_TABLE[100:200].reset_index(drop=True)
    parsed = concatenate_rows([schema.parse_table(original), schema.parse_table(source)])
    assert schema.pairs and schema.date_pairs
    for name in schema.names:
        actual = schema.replace_column(parsed.select_rows(slice(100, 200)), parsed.select_rows(slice(100)), name)
        expected = schema.parse_table(original.assign(**{name: source[name]}))
        np.testing.assert_array_equal(model.predict_raw_scores(actual), model.predict_raw_scores(expected), name)


@pytest.mark.parametrize("candidate", ["logistic/none", "xgboost/none"])
def test_contributions_sum_to_the_log_odds(mixed_result, candidate):
    model = mixed_result[candidate].model
    rows = MIXED_TABLE[:200].assign(visits=MIXED_TABLE.visits.mask(MIXED_TABLE.index < 5))
    contributions = model.compute_contributions(rows)
    assert list(contributions) == [*MIXED_TABLE.drop(columns="outcome"), "(baseline)"]
    np.testing.assert_allclose(contributions.sum(axis=1), logit(model.predict(rows)["probability"]), atol=1e-4)
    assert contributions["(baseline)"].std() < 1e-5


@pytest.mark.parametrize(("column", "value"), [("amount", 4.5), ("visits", 38), ("level", 3.5)])
def test_combined_features_attribute_an_increase_to_the_changed_column(study, column, value):
    model = open_model(study.model_uris["xgboost/none"]).model
    assert model.members[0].member.combinations
    increase = model.compute_contributions(pd.DataFrame([TYPICAL_ROW, TYPICAL_ROW | {column: value}])).diff().iloc[1]
    assert increase[column] > 0.5 * increase.sum() > 0


@pytest.mark.parametrize("candidate", ["logistic/smote", "xgboost/none"])
def test_first_reason_names_the_outlying_column(study, candidate):
    rows = pd.DataFrame([TYPICAL_ROW | {"amount": 4.5}, TYPICAL_ROW | {"level": 3.5}])
    actual = mlflow.pyfunc.load_model(study.model_uris[candidate]).predict(rows, params={"reasons": 4})
    assert list(actual["reason_1"]) == ["amount = 4.5", "level = 3.5"]
    assert list(actual["reason_4"].str.endswith("(lowers the score)")) == [True, True]


@pytest.mark.parametrize("candidate", ["logistic/none", "xgboost/none"])
def test_flagged_only_omits_only_the_reasons_of_unflagged_rows(study, candidate):
    model = mlflow.pyfunc.load_model(study.model_uris[candidate])
    rows = generate_table(200, seed=5).drop(columns="outcome")[::-1]
    expected = model.predict(rows, params={"reasons": 2, "flagged_only": False})
    actual = model.predict(rows, params={"reasons": 2, "flagged_only": True})
    assert 0 < expected.flag.sum() < len(rows)
    pd.testing.assert_frame_equal(actual[actual.flag], expected[expected.flag])
    assert actual.loc[~actual.flag, ["reason_1", "reason_2"]].isna().all(axis=None)


def evaluate_transform(transform, row):
    """Return the value for `row` of one entry in the `transform` column of equation.csv."""
    name, _, condition = transform.partition(" is ")
    if condition.startswith("none of"):
        return row[name] not in eval(condition.removeprefix("none of"))
    if condition == "missing":
        return pd.isna(row[name])
    if condition:
        return repr(row[name]) == condition
    return np.nan_to_num(eval(transform, {"asinh": np.arcsinh}, row))


def test_stored_equation_reproduces_the_probability_and_odds_ratio(experiment, tmp_path):
    table = generate_table().assign(amount=lambda rows: np.exp(2 * rows.amount))
    study = im.run_study(data=table, target="outcome", prevalence=0.01, **SINGLE_CANDIDATE)
    directory = Path(mlflow.artifacts.download_artifacts(study.model_uri, dst_path=tmp_path))
    equation = pd.read_csv(directory / "equation.csv", index_col="transform")
    assert equation.index.str.startswith("asinh((amount").any()

    model = mlflow.pyfunc.load_model(study.model_uri)
    complete_row = {"amount": 30.5, "visits": 25, "level": 1.5, "colour": "red"}
    incomplete_row = {"amount": 2, "visits": 9, "level": np.nan, "colour": "pink"}
    for row in (complete_row, incomplete_row):
        log_odds = sum(
            coefficient * evaluate_transform(transform, row) for transform, coefficient in equation.coefficient.items()
        )
        assert expit(log_odds) == pytest.approx(model.predict(pd.DataFrame([row]))["probability"][0], rel=1e-5)

    odds = np.exp(logit(model.predict(pd.DataFrame([incomplete_row, incomplete_row | {"visits": 10}]))["probability"]))
    assert equation.odds_ratio["visits"] == pytest.approx(odds[1] / odds[0])


def test_equation_covers_dates_text_and_high_cardinality_categories(mixed_result):
    estimator = build_fitted_estimator(mixed_result)
    equation = estimator.equation("logistic/none")
    for column in ("opened", "note", "shop"):
        assert equation["transform"].str.contains(column).any(), column
    log_odds = estimator.terms(MIXED_TABLE, "logistic/none").to_numpy() @ equation["coefficient"].to_numpy()
    expected = mixed_result["logistic/none"].model.predict(MIXED_TABLE)["probability"]
    np.testing.assert_allclose(expit(log_odds), expected, rtol=1e-6)


def test_equation_of_an_xgboost_model_is_rejected(mixed_result):
    with raises_error(im.InputError, "equation_unsupported", "logistic"):
        build_fitted_estimator(mixed_result).equation("xgboost/none")
