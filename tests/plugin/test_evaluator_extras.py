"""The `imbalance` evaluator computes `extra_metrics` and `custom_artifacts` as MLflow's own evaluators do."""

import mlflow
import pandas as pd
import pytest
from mlflow.metrics import make_metric
from support import generate_scores, raises_error

import imbal_mlflow as im

pytestmark = [pytest.mark.usefixtures("experiment"), pytest.mark.filterwarnings("ignore::UserWarning:mlflow")]
LABELS, SCORES = generate_scores(400, prevalence=0.2)
ROWS = pd.DataFrame({"outcome": LABELS, "score": SCORES})


def evaluate_scores(**options):
    defaults = {"data": ROWS, "targets": "outcome", "predictions": "score", "model_type": "classifier"}
    return mlflow.models.evaluate(
        **defaults | {"evaluators": "imbalance", "evaluator_config": {"prevalence": None}} | options
    )


def test_extra_metrics_and_custom_artifacts_are_returned_and_logged():
    def compute_positive_mean(predictions, targets):
        return float(predictions[targets].mean())

    def count_rows(eval_df, builtin_metrics, artifacts_dir):
        return {"counts": {"rows": len(eval_df)}}

    metric = make_metric(eval_fn=compute_positive_mean, greater_is_better=True, name="positive_mean")
    result = evaluate_scores(extra_metrics=[metric], custom_artifacts=[count_rows])
    assert result.metrics["positive_mean"] == pytest.approx(SCORES[LABELS].mean())
    assert mlflow.last_active_run().data.metrics["positive_mean"] == result.metrics["positive_mean"]
    assert result.artifacts["counts"].content == {"rows": 400}
    assert "test_roc_auc" in result.metrics


@pytest.mark.slow
def test_metric_that_reads_builtin_metrics_requires_the_default_evaluator():
    def compute_double_mean(predictions, targets, metrics):
        return 2 * metrics["mean_on_target"].aggregate_results["mean_on_target"]

    options = {
        "extra_metrics": [make_metric(eval_fn=compute_double_mean, greater_is_better=True, name="double_mean")],
        "data": ROWS.astype({"outcome": int}),
        "model_type": "regressor",
    }
    with raises_error(im.InputError, "extra_metrics_failed", "mean_on_target", "'default'"):
        evaluate_scores(**options)
    config = {"imbalance": {"prevalence": None}}
    result = evaluate_scores(evaluators=["default", "imbalance"], evaluator_config=config, **options)
    assert result.metrics["double_mean"] == pytest.approx(2 * LABELS.mean())
    assert "test_roc_auc" in result.metrics


def test_description_does_not_quote_an_unnamed_target():
    evaluate_scores(model=lambda rows: rows[:, 0], data=SCORES[:, None], targets=LABELS, predictions=None)
    assert "against the labels on 400 rows" in mlflow.last_active_run().data.tags["mlflow.note.content"]
