"""Samples that support only some metrics: those without positives, and those in which only alerts are labelled."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from support import generate_scores, run_cli_json

import imbal_mlflow as im

pytestmark = [pytest.mark.usefixtures("experiment"), pytest.mark.filterwarnings("ignore::UserWarning:mlflow")]


def test_rows_without_positives_give_the_false_positive_rate():
    _, scores = generate_scores()
    table = im.log_scores(np.zeros(3000, int), scores, threshold=0.5)
    assert table.estimate["fpr"] == table.estimate["alert_rate"] == pytest.approx((scores >= 0.5).mean())
    [reason] = set(table.reason[table.estimate.isna()])
    assert "no positives" in reason
    assert mlflow.last_active_run().data.metrics["test_fpr_high"] == table.high["fpr"]


def test_labelled_alerts_give_only_precision_and_a_finding(tmp_path):
    labels, scores = generate_scores()
    flags = scores >= 0.5
    rows = pd.DataFrame({"label": np.where(flags, labels, np.nan), "score": scores})
    rows.to_csv(tmp_path / "alerts.csv", index=False)
    options = ["--target", "label", "--score", "score", "--threshold", 0.5, "--prevalence", 0.001]
    [run] = run_cli_json("evaluate", "--data", tmp_path / "alerts.csv", *options)["runs"]
    table = im.evaluate(rows.label, rows.score, threshold=0.5, prevalence=0.001)
    assert run["test"]["precision"] == table.estimate["precision"] == pytest.approx(labels[flags].mean())
    assert list(table.estimate.dropna().index) == ["precision"]
    assert [finding["code"] for finding in run["findings"]] == ["only_alerts_labelled"]
