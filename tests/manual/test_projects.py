"""The studies in projects/ reproduce their published results through the command line."""

import re
import runpy

import numpy as np
import pytest
from support import ROOT, SINGLE_CANDIDATE_FLAGS, get_shared_path, run_cli, run_cli_json

import imbal_mlflow as im

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("experiment")]


def run_project(name, *options):
    """Return the JSON output of the study projects/`name`, and its candidates by strategy."""
    output = run_cli_json("run", ROOT / "projects" / name, *options)
    return output, {candidate["name"].split("/")[1]: candidate for candidate in output["candidates"]}


def test_five_strategies_reproduces_published_metrics():
    output, candidates = run_project("five_strategies/study.yaml")
    assert [output["counts"][split]["positives"] for split in ("train", "validation", "test")] == [369, 184, 369]
    metrics = ("roc_auc", "average_precision", "brier", "f1_at_half", "f1", "mean_score")
    actual = {
        strategy: (
            *(round(candidate["test"][metric], 4) for metric in metrics),
            round(candidate["threshold"], 3),
            round(candidate["fitted_positive_share"], 4),
        )
        for strategy, candidate in candidates.items()
    }
    assert actual == {
        "none": (0.7750, 0.4679, 0.0105, 0.3879, 0.5396, 0.0153, 0.210, 0.0154),
        "class_weight": (0.7814, 0.4111, 0.1504, 0.0912, 0.4611, 0.3481, 0.822, 0.0154),
        "random_over": (0.7817, 0.4076, 0.1501, 0.0923, 0.4540, 0.3475, 0.822, 0.5),
        "smote": (0.7793, 0.4100, 0.1450, 0.0941, 0.4655, 0.3349, 0.858, 0.5),
        "random_under": (0.7818, 0.3729, 0.1670, 0.0790, 0.4226, 0.3623, 0.897, 0.5),
    }
    difference = output["differences"][0]  # class_weight against none
    assert (round(difference["rank_correlation"], 4), difference["changed_decisions"]) == (0.9354, 111)
    assert [round(candidates[strategy]["threshold"], 4) for strategy in ("none", "class_weight")] == [0.2099, 0.8215]


def test_smote_in_folds_reproduces_published_fold_metrics():
    _, candidates = run_project("smote_in_folds")
    actual = {
        strategy: [round(fold["roc_auc"], 4) for fold in candidate["folds"]]
        for strategy, candidate in candidates.items()
    }
    assert actual == {
        "none": [0.5855, 0.6920, 0.6026, 0.6731, 0.6428, 0.6392],
        "smote": [0.5701, 0.6801, 0.5863, 0.6428, 0.6282, 0.6215],
    }
    assert candidates["none"]["test"]["roc_auc"] is None


def test_rarer_positives_reproduces_published_metrics_and_compares_at_one_prevalence():
    expected_by_file = {
        "study.yaml": [1200, 800, 0.9966, 0.8678, 0.9967, 0.8607],
        "one_in_1000.yaml": [120, 80, 0.9970, 0.6456, 0.9948, 0.4854],
        "one_in_2000.yaml": [59, 40, 0.9947, 0.5253, 0.9985, 0.4874],
    }
    run_ids = []
    for file_name, expected in expected_by_file.items():
        output, candidates = run_project(f"rarer_positives/{file_name}")
        positive_counts = [output["counts"][split]["positives"] for split in ("train", "test")]
        metric_values = [
            round(candidate["test"][metric], 4)
            for candidate in candidates.values()
            for metric in ("roc_auc", "average_precision")
        ]
        assert positive_counts + metric_values == expected
        run_ids.append(output["run_id"])
    comparison = im.compare(run_ids, prevalences=[0.01, 0.0005], winners=True)
    average_precision = comparison.query("metric == 'average_precision'").pivot(
        index="study", columns="prevalence", values="estimate"
    )
    assert average_precision.loc["positives at 1%", 0.01] == pytest.approx(0.8678, abs=5e-5)
    # Average precision varies less between the models than between the prevalences.
    assert np.ptp(average_precision[0.01]) < 0.1 < (average_precision[0.01] - average_precision[0.0005]).min()
    assert not comparison.paired.any()
    retuned_recall = comparison.query("metric == 'retuned_recall'").estimate
    assert not retuned_recall.empty
    assert retuned_recall.isna().all()


def test_adult_reports_representative_sampled_and_projected_metrics():
    options = ["--data", get_shared_path("adult_train.csv"), "--trials", 1, "--strategies", "none"]
    result = run_cli("run", ROOT / "projects/adult_1000_to_1", *options)
    assert result.status == 0, result.err
    for label in ("representative rows", "as sampled", "projected to 0.0999%"):
        assert label in result.out
    # Duplicate rows stay in one split, so the test row count is approximate.
    assert re.search(r"56 of 6,05\d test", result.err)


@pytest.mark.parametrize(
    ("name", "file_name", "strategy", "metric", "low", "high"),
    [
        ("card_fraud", "card_fraud.csv.gz", "none", "cost", 0.01, 0.12),
        ("credit_default", "credit_default.csv", "smote", "alert_rate", 0.09, 0.11),
        ("diabetes_readmission", "diabetes_readmission.csv.gz", "none", "recall", 0.57, 0.68),
        ("machine_failure", "ai4i2020.csv", "none", "fpr", 0, 0.012),
    ],
)
def test_public_table_study_meets_its_threshold_policy(name, file_name, strategy, metric, low, high):
    options = ["--test-share", 0.25, "--trials", 1, "--families", "xgboost", "--strategies", strategy]
    _, candidates = run_project(name, "--data", get_shared_path(file_name), *options)
    assert low <= candidates[strategy]["test"][metric] <= high


def test_card_fraud_cycle_monitors_audits_and_reaches_the_promotion_gate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = []

    def record_command(*arguments):
        results.append(run_cli(*arguments))

    run_cycle = runpy.run_path(ROOT / "projects/card_fraud_cycle/cycle.py")["main"]
    run_cycle(get_shared_path("card_fraud.csv.gz"), *SINGLE_CANDIDATE_FLAGS, run=record_command)
    *step_results, gate_result = results
    assert [result.status for result in step_results] == [0] * 7
    assert "By the audit" in step_results[5].out
    assert "213,605 of the 284,807 rows are left out" in gate_result.out + gate_result.err
