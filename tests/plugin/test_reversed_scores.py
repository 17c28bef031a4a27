"""The finding `reversed_scores`, on every route by which scores arrive."""

import logging

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from support import SINGLE_CANDIDATE, generate_scores, generate_table, get_codes, run_cli, run_cli_json, run_untracked

import imbal_mlflow as im

LABELS, SCORES = generate_scores(1000)


def list_codes(table):
    return [finding["code"] for finding in table.attrs["findings"]]


@pytest.mark.parametrize("options", [{}, {"level": None}, {"prevalence": 0.001, "threshold": 0.5}])
def test_evaluate_names_reversed_scores(options):
    table = im.evaluate(LABELS, 1 - SCORES, **options)
    assert list_codes(table) == ["reversed_scores"]
    assert table.reason["roc_auc"].startswith("reversed_scores")
    assert list_codes(im.evaluate(LABELS, SCORES, **options)) == []


def test_probability_of_the_other_class_and_an_anomaly_score_are_reversed():
    rows = generate_table(1000)
    features = rows[["amount", "visits"]]
    other_class_scores = LogisticRegression().fit(features, rows.outcome).predict_proba(features)[:, 1]
    anomaly_scores = IsolationForest(n_estimators=20, random_state=0).fit(features).decision_function(features)
    for scores in (other_class_scores, anomaly_scores):
        [finding] = im.evaluate(rows.outcome, scores).attrs["findings"]
        assert finding["code"] == "reversed_scores"
        assert "'fraud'" in finding["remedy"]


def test_estimate_below_chance_within_sampling_error_is_not_reversed():
    table = im.evaluate(*generate_scores(1000, strength=-0.3))
    assert table.estimate["roc_auc"] < 0.5 < table.high["roc_auc"]
    assert list_codes(table) == []


@pytest.mark.slow
def test_log_scores_warns_and_a_corrected_call_replaces_the_finding(experiment, caplog):
    with mlflow.start_run() as run, caplog.at_level(logging.WARNING, "imbal_mlflow"):
        run_id = run.info.run_id
        assert list_codes(im.log_scores(LABELS, 1 - SCORES)) == ["reversed_scores"]
        assert "[reversed_scores]" in caplog.text
        assert "reversed_scores" in mlflow.artifacts.load_text(f"runs:/{run_id}/report.html")
        assert "run the other way" in mlflow.get_run(run_id).data.tags["mlflow.note.content"]
        assert list_codes(im.log_scores(LABELS, SCORES)) == []
    assert "reversed_scores" not in mlflow.artifacts.load_text(f"runs:/{run_id}/checks.csv")
    assert "run the other way" not in mlflow.get_run(run_id).data.tags["mlflow.note.content"]


@pytest.mark.slow
def test_evaluator_logs_reversed_scores(experiment):
    with mlflow.start_run() as run:
        mlflow.models.evaluate(
            data=pd.DataFrame({"feature": SCORES, "label": LABELS, "score": 1 - SCORES}),
            targets="label",
            predictions="score",
            model_type="classifier",
            evaluators="imbalance",
            evaluator_config={"prevalence": None},
        )
    assert "reversed_scores" in mlflow.artifacts.load_text(f"runs:/{run.info.run_id}/checks.csv")


@pytest.mark.slow
def test_evaluate_and_compare_commands_name_only_the_reversed_column(experiment, tmp_path):
    path = tmp_path / "scored.csv"
    pd.DataFrame({"label": LABELS.astype(int), "risk": SCORES, "safety": 1 - SCORES}).to_csv(path, index=False)
    runs = run_cli_json("evaluate", "--data", path, "--target", "label", "--score", "risk", "safety")["runs"]
    assert [[finding["code"] for finding in run["findings"]] for run in runs] == [[], ["reversed_scores"]]
    [finding] = run_cli_json("compare", *(run["run_id"] for run in runs), "--prevalence", 0.05)["findings"]
    assert finding["code"] == "reversed_scores"
    assert "of safety" in finding["evidence"]
    assert run_cli("evaluate", "--data", path, "--target", "label", "--score", "safety").out.count("other way") == 1


def test_study_on_test_rows_with_negated_columns_names_the_coding():
    test_rows = generate_table(seed=1)[["amount", "level", "outcome"]]
    test_rows[["amount", "level"]] = np.negative(test_rows[["amount", "level"]])
    result = run_untracked(generate_table()[test_rows.columns], test_rows, **SINGLE_CANDIDATE | {"split": {}})
    assert {"no_skill", "reversed_scores"} <= get_codes(result.findings)
    assert "more positives" not in " ".join(map(str, result.findings))
