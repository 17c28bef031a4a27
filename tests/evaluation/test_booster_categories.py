"""An external LightGBM or XGBoost model scores categories that arrive as text as it scores them in their own dtype."""

import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from support import generate_table, raises_error

import imbal_mlflow as im
from imbal_mlflow.evaluation.external_models import PositiveClass, score_pyfunc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:mlflow")
ROWS = generate_table(600, prevalence=0.3)
LABELS = (ROWS.outcome == "fraud").astype(int)
FEATURES = pd.DataFrame(
    {
        "net amount": ROWS.amount / 4 + np.random.default_rng(0).normal(size=600),
        "colour": pd.Categorical(ROWS.colour, ["red", "None", "green"]),
        "branch": pd.Categorical(ROWS.visits // 5 * 10),
        "tier": pd.Categorical(np.where(ROWS.level > 0.5, "high", "low"), ["low", "high"], ordered=True),
    }
)
TEXT_FEATURES = FEATURES.astype({"colour": str, "branch": int, "tier": str})
LIGHTGBM_OPTIONS = {"n_estimators": 5, "verbose": -1, "min_data_per_group": 5, "n_jobs": 1}


def fit_classifier(library):
    if library == "xgboost":
        return xgboost.XGBClassifier(n_estimators=5, enable_categorical=True).fit(FEATURES, LABELS)
    return lightgbm.LGBMClassifier(**LIGHTGBM_OPTIONS).fit(FEATURES, LABELS)


def load_as_pyfunc(flavor, model, directory):
    options = {} if flavor == "xgboost" else {"serialization_format": "cloudpickle"}
    getattr(mlflow, flavor).save_model(model, directory / "model", pip_requirements=[], **options)
    return mlflow.pyfunc.load_model(directory / "model")


def score_rows(model, features):
    return score_pyfunc(model, features, PositiveClass("1", LABELS)).scores


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("interface", ["classifier", "booster", "threshold_classifier"])
def test_text_categories_give_the_scores_of_the_training_dtypes(library, interface, tmp_path):
    classifier = fit_classifier(library)
    if interface == "booster":
        booster = classifier.booster_ if library == "lightgbm" else classifier.get_booster()
        model = load_as_pyfunc(library, booster, tmp_path)
    elif interface == "classifier":
        model = load_as_pyfunc(library, classifier, tmp_path)
    else:
        model = load_as_pyfunc("sklearn", FixedThresholdClassifier(classifier).fit(FEATURES, LABELS), tmp_path)
    expected = classifier.predict_proba(FEATURES)[:, 1]
    respelled = TEXT_FEATURES.assign(colour=ROWS.colour.str.upper(), branch=TEXT_FEATURES.branch.astype(str), extra="x")
    for features in (FEATURES, TEXT_FEATURES, respelled.iloc[:, ::-1]):
        np.testing.assert_allclose(score_rows(model, features), expected, rtol=1e-6)
    is_green = (ROWS.colour == "green").to_numpy()
    np.testing.assert_allclose(score_rows(model, TEXT_FEATURES[is_green]), expected[is_green], rtol=1e-6)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_new_category_is_missing_and_a_column_of_only_new_categories_is_rejected(library, tmp_path):
    classifier = fit_classifier(library)
    model, is_red = load_as_pyfunc(library, classifier, tmp_path), ROWS.colour == "red"
    expected = classifier.predict_proba(FEATURES.assign(colour=FEATURES.colour.mask(is_red)))[:, 1]
    actual = score_rows(model, TEXT_FEATURES.assign(colour=ROWS.colour.mask(is_red, "blue")))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    with raises_error(im.InputError, "unknown_categories", "'colour'", "'blue'"):
        score_rows(model, TEXT_FEATURES.assign(colour="blue"))


def test_pipeline_that_rejects_text_raises_an_input_error(tmp_path):
    pipeline = make_pipeline(xgboost.XGBClassifier(n_estimators=2, enable_categorical=True)).fit(FEATURES, LABELS)
    with raises_error(im.InputError, "scoring_failed", "`category`"):
        score_rows(load_as_pyfunc("sklearn", pipeline, tmp_path), TEXT_FEATURES)
