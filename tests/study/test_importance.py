"""Permutation importance, and the finding `dominant_column`."""

import numpy as np
from sklearn.inspection import permutation_importance
from support import SINGLE_CANDIDATE, generate_table, get_codes, run_untracked

import imbal_mlflow as im
from imbal_mlflow.estimator import build_fitted_estimator


def compute_average_precision(estimator, features, labels):
    return im.evaluate(labels, estimator.predict_proba(features)[:, 0], level=None).estimate["average_precision"]


def test_importance_matches_scikit_learn_on_test_rows():
    rows = generate_table(8000).assign(noise=np.random.default_rng(1).normal(size=8000))
    result = run_untracked(rows, **SINGLE_CANDIDATE)
    test_rows, importance = rows.iloc[result.metadata.test_rows["row"]], result.importance.set_index("column")
    features = test_rows.drop(columns="outcome")
    reference = permutation_importance(
        build_fitted_estimator(result), features, test_rows.outcome, scoring=compute_average_precision, random_state=0
    )
    for name, expected in zip(features.columns, reference.importances_mean, strict=True):
        assert importance.low[name] <= expected <= importance.high[name]
    assert importance.index[0] == "amount"
    assert importance.low["amount"] > 0.2
    assert importance.high["noise"] < 0.03


def test_overfitted_noise_is_not_important_and_the_only_informative_column_is_dominant():
    rows = generate_table(2000)[["amount", "outcome"]].assign(noise=np.random.default_rng(1).normal(size=2000))
    forest = {"use": "sklearn.ensemble.RandomForestClassifier", "params": {"n_estimators": 15}}
    result = run_untracked(rows, families={"forest": forest}, strategies=["none"], split={"outer_folds": 2, "folds": 2})
    assert result.importance.set_index("column").low["noise"] < 0
    [finding] = [finding for finding in result.findings if finding.code == "dominant_column"]
    assert "'amount'" in finding.evidence
    assert "'noise'" not in finding.evidence
    assert "leakage" in finding.remedy
    assert "--drop amount" in finding.remedy


def test_no_column_is_dominant_when_several_are_informative():
    result = run_untracked(generate_table(4000), **SINGLE_CANDIDATE)
    assert len(result.importance) == 4
    assert "dominant_column" not in get_codes(result.findings)
