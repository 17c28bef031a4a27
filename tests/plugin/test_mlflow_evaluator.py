"""The `imbalance` evaluator, called through `mlflow.models.evaluate`."""

import mlflow
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from support import generate_scores

import imbal_mlflow as im

pytestmark = [pytest.mark.usefixtures("experiment"), pytest.mark.filterwarnings("ignore::UserWarning:mlflow")]
EVALUATE_OPTIONS = {"targets": "outcome", "model_type": "classifier", "evaluators": "imbalance"}


@pytest.mark.parametrize(
    "options",
    [
        {"evaluators": "imbalance", "evaluator_config": {"prevalence": None}},
        {"evaluators": ["imbalance"], "evaluator_config": {"imbalance": {"prevalence": None}}},
    ],
    ids=["flat_config", "nested_config"],
)
def test_score_column_is_evaluated_without_a_model(options):
    labels, scores = generate_scores()
    data = pd.DataFrame({"outcome": labels, "score": scores})
    result = mlflow.models.evaluate(data=data, predictions="score", **EVALUATE_OPTIONS | options)
    assert result.metrics["test_average_precision"] == pytest.approx(average_precision_score(labels, scores))
    assert mlflow.last_active_run().data.metrics["test_roc_auc_low"] == result.metrics["test_roc_auc_low"]


def test_positive_class_probability_is_used_when_its_label_sorts_first(rows):
    data = rows[["amount", "outcome"]]
    classifier = LogisticRegression().fit(data[["amount"]], data.outcome)
    with mlflow.start_run():
        model_uri = mlflow.sklearn.log_model(
            classifier, name="model", pip_requirements=[], serialization_format="cloudpickle"
        ).model_uri
        result = mlflow.models.evaluate(model_uri, data, evaluator_config={"prevalence": 0.01}, **EVALUATE_OPTIONS)
    expected = im.evaluate(data.outcome == "fraud", classifier.predict_proba(data[["amount"]])[:, 0], prevalence=0.01)
    assert result.metrics["test_brier"] == pytest.approx(expected.estimate["brier"])


def test_study_model_reproduces_the_studys_test_f1(study, rows):
    test_rows = rows.iloc[study.test_rows["row"]]
    result = mlflow.models.evaluate(
        study.model_uri, test_rows, evaluator_config={"prevalence": None}, **EVALUATE_OPTIONS
    )
    assert result.metrics["test_f1"] == pytest.approx(mlflow.get_run(study.run_id).data.metrics["test_f1"])


def test_evaluator_is_inactive_unless_configured():
    labels, scores = generate_scores()
    data = pd.DataFrame({"outcome": labels.astype(float), "score": scores})
    result = mlflow.models.evaluate(data=data, targets="outcome", predictions="score", model_type="regressor")
    logged_metrics = mlflow.last_active_run().data.metrics
    assert "mean_squared_error" in result.metrics
    assert "mean_squared_error" in logged_metrics
    assert not [name for name in logged_metrics if name.startswith("test_")]
