"""`RareEventClassifier`, the scikit-learn estimator."""

import pickle
import sys
import warnings

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import generate_table, raises_error, run_process, run_untracked

import imbal_mlflow as im

ROWS = generate_table()
X, Y = ROWS.drop(columns="outcome"), ROWS.outcome
IS_POSITIVE = (Y == "fraud").to_numpy()
SETTINGS = {"families": ["logistic"], "strategies": ["none"], "trials": 1}
EXPECTED_FAILED_CHECKS = {
    "check_classifiers_train": "predict applies the threshold policy, and so is not the argmax of predict_proba",
    "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the validation folds, and weights do not",
}


@parametrize_with_checks([im.RareEventClassifier(**SETTINGS)], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_fit_equals_a_study_without_test_rows():
    settings = SETTINGS | {"families": None, "threshold": "budget=10%", "split": {"folds": 2}}
    estimator = im.RareEventClassifier(**settings).fit(X, Y)
    expected = run_untracked(ROWS, **settings | {"split": {"folds": 2, "test": 0}}).winner.model.predict(X)
    assert (list(estimator.classes_), estimator.positive_) == (["fraud", "ok"], "fraud")
    np.testing.assert_array_equal(estimator.predict_proba(X)[:, 0], expected["probability"])
    np.testing.assert_array_equal(estimator.predict(X) == "fraud", expected["flag"])
    assert list(estimator.candidates_["name"]) == list(estimator.models_) == ["logistic/none", "xgboost/none"]


def test_study_estimator_is_fitted_picklable_and_clonable(study, rows):
    estimator, test_rows = pickle.loads(pickle.dumps(study.estimator)), rows.iloc[study.test_rows["row"]]
    assert (estimator.winner_, estimator.threshold_) == (study.winner, study.study.winner.model.threshold)
    assert list(estimator.candidates_) == list(im.RareEventClassifier(**SETTINGS).fit(X, Y).candidates_)
    recall = recall_score(test_rows.outcome, estimator.predict(test_rows), pos_label="fraud")
    assert recall == pytest.approx(study.to_dict()["test"]["recall"])
    assert not hasattr(clone(estimator), "threshold_")


def test_estimator_works_in_a_pipeline_and_a_grid_search():
    estimator = im.RareEventClassifier(**SETTINGS)
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.drop(columns="level")), estimator)
    assert cross_val_score(pipeline, X, Y == "fraud", scoring="roc_auc", cv=2).min() > 0.85
    search = GridSearchCV(estimator, {"threshold": ["budget=1%", "budget=20%"]}, scoring="recall", cv=2)
    assert search.fit(X, Y == "fraud").best_params_ == {"threshold": "budget=20%"}


def test_sample_weight_shifts_probabilities_to_the_weighted_prevalence():
    weights = np.where(IS_POSITIVE, 5, 1)
    estimator = im.RareEventClassifier(**SETTINGS).fit(X, IS_POSITIVE, sample_weight=weights)
    actual = np.average(estimator.predict_proba(X)[:, 1], weights=weights)
    assert actual == pytest.approx(np.average(IS_POSITIVE, weights=weights), abs=0.01)


def test_fit_rejects_groups_that_put_all_positives_in_one_group():
    groups = np.where(IS_POSITIVE, 0, np.arange(len(X)))
    with raises_error(im.InputError, "too_few_rows", "1 group"):
        im.RareEventClassifier(**SETTINGS).fit(X, IS_POSITIVE, groups=groups)


def test_fit_changes_neither_process_state_nor_its_input():
    def get_process_state():
        return list(warnings.filters), sys.getswitchinterval(), np.random.get_state()[1].tolist()

    expected_state, expected_features = get_process_state(), X.copy()
    im.RareEventClassifier(trials=1, split={"folds": 2}).fit(X, Y)
    assert get_process_state() == expected_state
    pd.testing.assert_frame_equal(X, expected_features)


def test_fit_does_not_import_mlflow_or_write_files(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    script = f"""
import sys, imbal_mlflow, pandas
rows = pandas.read_csv("rows.csv")
imbal_mlflow.RareEventClassifier(**{SETTINGS}).fit(rows.drop(columns="outcome"), rows.outcome)
print(*sys.modules)
"""
    modules = run_process([sys.executable, "-c", script], tmp_path).stdout.split()
    assert "imbal_mlflow.estimator" in modules
    assert "mlflow" not in modules
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


@pytest.mark.parametrize("convert_table", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "arrow"])
def test_polars_and_arrow_tables_give_the_pandas_result(convert_table, experiment):
    table, features = convert_table(ROWS), convert_table(X)
    expected = im.RareEventClassifier(**SETTINGS).fit(X, Y).predict_proba(X)
    estimator = im.RareEventClassifier(**SETTINGS).fit(features, table["outcome"])
    np.testing.assert_array_equal(estimator.predict_proba(features), expected)
    study = im.run_study(data=table, test_data=convert_table(generate_table(400, 1)), target="outcome", **SETTINGS)
    model = mlflow.pyfunc.load_model(study.model_uri).get_raw_model()
    np.testing.assert_array_equal(model.predict(features)["probability"], expected[:, 0])
    registration = im.register(study, name=experiment, alias="champion", data=convert_table(generate_table(400, 2)))
    assert registration.alias == "champion"
    assert im.evaluate(table["outcome"], table["amount"]).equals(im.evaluate(Y, X.amount))


def test_equation_and_terms_require_a_fitted_candidate():
    estimator = im.RareEventClassifier(**SETTINGS)
    with pytest.raises(NotFittedError):
        estimator.equation()
    with pytest.raises(NotFittedError):
        estimator.terms(X)
    estimator.fit(X, Y)
    with raises_error(im.InputError, "unknown_candidate", "Did you mean 'logistic/none'"):
        estimator.equation("logistic/non")
    with raises_error(im.InputError, "unknown_candidate", "'forest'"):
        estimator.terms(X, "forest")


def test_frame_with_integer_column_names_is_fitted_as_an_array():
    array = np.column_stack([np.arange(len(X)), X.amount])  # The first column resembles a row id.
    expected = im.RareEventClassifier(**SETTINGS).fit(array, Y)
    actual = im.RareEventClassifier(**SETTINGS).fit(pd.DataFrame(array), Y)
    assert actual.model_.schema.names == ["x0", "x1"]
    np.testing.assert_array_equal(actual.predict_proba(pd.DataFrame(array)), expected.predict_proba(array))
