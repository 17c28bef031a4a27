"""How the positive class's scores and the threshold are read from a model that no study logged."""

import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, recall_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from support import generate_table, raises_error

import imbal_mlflow as im

pytestmark = [pytest.mark.usefixtures("experiment"), pytest.mark.filterwarnings("ignore::UserWarning:mlflow")]
ROWS = generate_table(800)[["amount", "visits", "outcome"]].astype({"visits": float})
FEATURES = ROWS[["amount", "visits"]]
IS_POSITIVE = (ROWS.outcome == "fraud").to_numpy()
ENCODED_ROWS = FEATURES.assign(outcome=(~IS_POSITIVE).astype(int))  # LabelEncoder encodes "fraud" as 0.


def log_classifier(classifier, **options):
    with mlflow.start_run():
        return mlflow.sklearn.log_model(
            classifier, name="model", pip_requirements=[], serialization_format="cloudpickle", **options
        ).model_uri


def evaluate_model(model, data=ROWS, predictions=None, **config):
    options = {"targets": "outcome", "model_type": "classifier", "evaluators": "imbalance", "predictions": predictions}
    with mlflow.start_run():
        return mlflow.models.evaluate(model, data, evaluator_config={"prevalence": None} | config, **options).metrics


def test_encoded_classes_require_model_class_or_encoded_labels():
    classifier = LogisticRegression().fit(FEATURES, ENCODED_ROWS.outcome)
    model_uri = log_classifier(classifier)
    with raises_error(im.InputError, "ambiguous_model_class", "'fraud'", "model_class"):
        evaluate_model(model_uri)
    expected = average_precision_score(IS_POSITIVE, classifier.predict_proba(FEATURES)[:, 0])
    assert evaluate_model(model_uri, model_class=0)["test_average_precision"] == pytest.approx(expected)
    assert evaluate_model(model_uri, ENCODED_ROWS, pos_label=0)["test_average_precision"] == pytest.approx(expected)


def test_native_booster_probability_is_complemented_for_class_0():
    booster = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(FEATURES, ENCODED_ROWS.outcome), 5)
    with mlflow.start_run():
        model_uri = mlflow.xgboost.log_model(booster, name="model", pip_requirements=[]).model_uri
    expected = np.mean((IS_POSITIVE - (1 - booster.predict(xgboost.DMatrix(FEATURES)))) ** 2)
    assert evaluate_model(model_uri, ENCODED_ROWS, pos_label=0)["test_brier"] == pytest.approx(expected, rel=1e-5)


def test_signature_orders_columns_and_sample_weights_apply():
    classifier, weights = LogisticRegression().fit(FEATURES.to_numpy(), ROWS.outcome), 1 + np.arange(800) % 5
    model_uri = log_classifier(classifier, signature=mlflow.models.infer_signature(FEATURES))
    metrics = evaluate_model(model_uri, ROWS.iloc[:, ::-1].assign(extra=1.0), sample_weights=weights)
    scores = classifier.predict_proba(FEATURES.to_numpy())[:, 0]
    expected = average_precision_score(IS_POSITIVE, scores, sample_weight=weights)
    assert metrics["test_average_precision"] == pytest.approx(expected)


def test_unknown_config_key_is_rejected_with_a_suggestion():
    with raises_error(im.InputError, "unknown_evaluator_key", "'treshold'", "Did you mean 'threshold'"):
        evaluate_model(lambda rows: rows.amount, treshold=0.5)


def test_class_label_output_is_rejected_and_predictions_selects_the_score_column():
    def predict_label_and_risk(rows):
        return pd.DataFrame({"label": (rows.amount > 1).astype(int), "risk": rows.amount})

    data = FEATURES.assign(outcome=IS_POSITIVE.astype(int))
    with raises_error(im.InputError, "class_label_output"):
        evaluate_model(lambda rows: predict_label_and_risk(rows)["label"], data)
    with raises_error(im.InputError, "ambiguous_output_column", "'label'", "'risk'", "`predictions`"):
        evaluate_model(predict_label_and_risk, data)
    metrics = evaluate_model(predict_label_and_risk, data, predictions="risk")
    assert metrics["test_average_precision"] == pytest.approx(average_precision_score(IS_POSITIVE, FEATURES.amount))


@pytest.mark.parametrize(
    ("classifier", "labels", "positive_label"),
    [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), IS_POSITIVE, True),
        (TunedThresholdClassifierCV(LogisticRegression(), cv=2), ROWS.outcome, "fraud"),
    ],
    ids=["fixed", "tuned_for_negative_class"],
)
def test_threshold_is_read_from_a_threshold_classifier(classifier, labels, positive_label):
    model_uri = log_classifier(classifier.fit(FEATURES, labels))
    expected = recall_score(IS_POSITIVE, classifier.predict(FEATURES) == positive_label)
    assert evaluate_model(model_uri, FEATURES.assign(outcome=labels))["test_recall"] == pytest.approx(expected)
