"""The built-in families: their common contract, their parameters and their code paths for large tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from support import generate_table, get_codes, raises_error, run_untracked

from imbal_mlflow import InputError
from imbal_mlflow.runtime.models.storage import read_model
from imbal_mlflow.training.families import FAMILIES, boosting, logistic

ROWS = generate_table()[["colour", "amount", "visits", "outcome"]]


def fit_family(family, params):
    return run_untracked(ROWS, families={family: {"params": params}}, strategies=["none"], trials=1)


def predict_probabilities(result, rows=ROWS):
    return result.winner.model.predict(rows)["probability"].to_numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_family_contract(family, tmp_path):
    result = fit_family(family, {})
    model, probabilities = result.winner.model, predict_probabilities(result)
    assert len(model.members) == 3
    assert result.winner.test.estimates["roc_auc"].low > 0.75
    assert not {"not_converged", "cut_short"} & get_codes(result.findings)

    # Predictions are reproducible, and independent of the row order.
    np.testing.assert_array_equal(predict_probabilities(fit_family(family, {})), probabilities)
    np.testing.assert_array_equal(predict_probabilities(result, ROWS[::-1]), probabilities[::-1])

    # A reloaded model has identical output, also for a missing value and an unseen category.
    model.save(tmp_path)
    reloaded = read_model(tmp_path)
    rows = pd.concat([ROWS, ROWS[:5].assign(amount=np.nan), ROWS[:5].assign(colour="blue")], ignore_index=True)
    predictions, contributions = reloaded.predict(rows), reloaded.compute_contributions(rows)
    pd.testing.assert_frame_equal(predictions, model.predict(rows), check_exact=True)
    pd.testing.assert_frame_equal(contributions, model.compute_contributions(rows), check_exact=True)
    np.testing.assert_allclose(expit(contributions.to_numpy().sum(axis=1)), predictions["probability"], atol=1e-5)


def test_logistic_family_matches_scikit_learn():
    rows = generate_table(2000)[["amount", "outcome"]]
    result = run_untracked(
        rows,
        families={"logistic": {"params": {"C": 1e6}}},
        strategies=["none"],
        split={"validation": 0, "test": 0.25},
        calibration="none",
    )
    test_index = result.metadata.test_rows["row"]
    training_rows = rows.drop(test_index)
    oracle = LogisticRegression(C=1e6, tol=1e-8).fit(training_rows[["amount"]], training_rows.outcome == "fraud")
    expected = oracle.predict_proba(rows.iloc[test_index][["amount"]])[:, 1]
    assert result.winner.test.scores.scores == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("missing", -1, "unsupported_parameter"),
        ("early_stopping_rounds", 5, "unsupported_parameter"),
        ("objective", "binary:hinge", "unsupported_parameter"),
        ("monotone_constraints", [1, 0], "invalid_monotone_constraints"),
        ("learning_rate", "fast", "invalid_parameter_value"),
    ],
)
def test_unsupported_or_invalid_xgboost_parameter_is_rejected(name, value, code):
    with raises_error(InputError, code, f"`{name}`"):
        fit_family("xgboost", {name: value})


def test_xgboost_applies_random_state():
    first, second = (predict_probabilities(fit_family("xgboost", {"random_state": seed})) for seed in (1, 2))
    assert (first != second).any()


def test_xgboost_applies_monotone_constraints():
    rows = ROWS.iloc[[0] * 30].assign(visits=np.arange(10, 40))
    constrained = fit_family("xgboost", {"monotone_constraints": [0, 0, -1]})
    assert np.diff(predict_probabilities(constrained, rows)).max() <= 0
    assert np.diff(predict_probabilities(fit_family("xgboost", {}), rows)).max() > 0


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("xgboost", {"params": {"scale_pos_weight": 100}}),
        ("logistic", {"params": {"class_weight": {"choices": [None, "balanced"]}}}),
        ("forest", {"use": "imblearn.ensemble.BalancedRandomForestClassifier"}),
    ],
)
def test_prior_calibration_rejects_internal_rebalancing(family, settings):
    with raises_error(InputError, "prior_calibration_conflict", "`calibration: prior`", family):
        run_untracked(ROWS, families={family: settings}, calibration="prior")


@pytest.mark.parametrize("error_type", [TypeError, ValueError])
def test_internal_error_of_a_built_in_family_propagates(monkeypatch, error_type):
    error = error_type("injected")

    def raise_error(*_):
        raise error

    monkeypatch.setattr(logistic, "LinearMember", raise_error)
    with pytest.raises(error_type) as raised:
        run_untracked(ROWS, strategies=["none"])
    assert raised.value is error


@pytest.mark.parametrize("use", [None, "sklearn.linear_model.LogisticRegression"])
def test_non_convergence_is_a_finding(use):
    result = run_untracked(ROWS, families={"logistic": {"use": use, "params": {"max_iter": 1}}}, strategies=["none"])
    assert "not_converged" in get_codes(result.findings)


@pytest.mark.parametrize("family", ["logistic", "xgboost"])
def test_chunking_and_warm_start_do_not_change_scores(family, monkeypatch):
    def compute_test_scores():
        result = run_untracked(generate_table(3000), families=[family], strategies=["smote"], trials=1)
        return result.winner.test.scores.scores

    expected = compute_test_scores()
    monkeypatch.setattr(boosting, "CHUNK_ROWS", 500)
    monkeypatch.setattr(logistic, "WARM_START_MIN_ROWS", 500)
    monkeypatch.setattr(logistic, "WARM_START_ROWS_PER_CLASS", 200)
    np.testing.assert_allclose(compute_test_scores(), expected, atol=1e-3)
