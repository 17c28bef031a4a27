"""Threshold policies, on scores and in a study."""

import re

import numpy as np
import pytest
from scipy.stats import binom
from sklearn.metrics import precision_recall_curve
from support import (
    SINGLE_CANDIDATE,
    build_plan,
    generate_scores,
    generate_table,
    iter_splits,
    raises_error,
    run_untracked,
)

import imbal_mlflow as im
from benchmarks import promises
from imbal_mlflow.runtime.decision.policies import Policy
from imbal_mlflow.runtime.metrics.formulas import compute_analytic_threshold
from imbal_mlflow.runtime.metrics.scores import Scores


@pytest.mark.parametrize("beta", [0.5, 1, 2])
def test_f_beta_threshold_is_exact_for_very_small_scores(beta):
    labels, scores = generate_scores(decimals=3)
    scores /= 1000
    precision, recall, thresholds = precision_recall_curve(labels, scores)
    f_beta = (1 + beta**2) * precision * recall / np.maximum(beta**2 * precision + recall, 1e-12)
    actual = Policy("f_beta", beta).choose_threshold(Scores(labels, scores), labels.mean())
    assert actual == thresholds[f_beta[:-1].argmax()]


def test_cost_threshold_of_calibrated_scores_matches_the_analytic_threshold():
    generator = np.random.default_rng(0)
    probabilities = generator.beta(0.5, 4, 400_000)
    labels = generator.random(len(probabilities)) < probabilities
    scores = Scores(labels, probabilities, costs=np.where(labels, 9.0, 1.0))
    assert compute_analytic_threshold(scores) == pytest.approx(0.1)
    assert Policy("cost").choose_threshold(scores, labels.mean()) == pytest.approx(0.1, abs=0.01)


def test_cost_threshold_minimizes_the_sum_of_row_costs():
    labels, scores = generate_scores(600)
    costs = np.where(labels, np.random.default_rng(1).exponential(50, 600), 2.0)
    expected = min(scores, key=lambda threshold: costs[(scores >= threshold) != labels].sum())
    assert Policy("cost").choose_threshold(Scores(labels, scores, costs=costs), labels.mean()) == expected


def test_tied_scores_do_not_exceed_the_budget():
    labels, scores = generate_scores(decimals=1)
    threshold = Policy("budget", 0.05).choose_threshold(Scores(labels, scores), labels.mean())
    assert (scores >= threshold).mean() <= 0.05 < (scores >= threshold - 0.11).mean()


def test_max_fpr_threshold_is_the_order_statistic_of_the_binomial_tail():
    labels, scores = generate_scores(5000)
    threshold = Policy("max_fpr", 0.01, confidence=0.95).choose_threshold(Scores(labels, scores), 0.05)
    max_false_positives = max(count for count in range(100) if binom.cdf(count, (~labels).sum(), 0.01) <= 0.05)
    assert (scores[~labels] >= threshold).sum() == max_false_positives


@pytest.mark.parametrize(
    ("name", "value", "count_name", "min_row_count"),
    [("max_fpr", 0.01, "negative_count", 299), ("min_recall", 0.9, "positive_count", 29)],
)
def test_guarantee_reaches_its_confidence_at_the_minimum_row_count(name, value, count_name, min_row_count):
    def compute_confidence(row_count):
        counts = {"positive_count": 1, "negative_count": 1, count_name: row_count}
        return Policy(name, value, confidence=0.95).compute_max_confidence(**counts, prevalence=0.1)

    assert compute_confidence(min_row_count - 1) < 0.95 <= compute_confidence(min_row_count)


@pytest.mark.slow
def test_max_fpr_is_violated_less_often_with_a_guarantee():
    options = {"study_count": 20, "families": ["logistic"], "population_row_count": 60_000}
    assert promises.measure_violation_rate("max_fpr", "cross_fit", 0.95, **options) <= 0.15
    assert promises.measure_violation_rate("max_fpr", "cross_fit", 0, **options) >= 0.25


def test_guarantee_rows_are_disjoint_from_search_and_test_rows():
    splits = list(iter_splits(build_plan(generate_table(3000), threshold="max_fpr=0.05")))
    assert splits
    for test_index, split in splits:
        assert len(split.guarantee_index) > 0
        assert set(split.guarantee_index).isdisjoint({*split.search_index, *test_index})


def test_too_few_rows_for_a_guarantee_is_rejected_with_the_counts():
    fragments = ["48 positives", "552 negatives", "--confidence 0.05"]
    with raises_error(im.InputError, "promise_too_few_rows", *fragments) as raised:
        build_plan(generate_table(), threshold="max_fpr=0.0001")
    # The guarantee needs 29,956 negatives, and 552 of the 1,200 rows of a fit are held-out negatives.
    [required_row_count] = re.findall(r"(\d[\d,]*) rows", str(raised.value))
    assert int(required_row_count.replace(",", "")) == pytest.approx(29_956 * 1200 / 552, rel=0.01)


@pytest.mark.parametrize(
    ("policy", "metric", "low", "high"),
    [
        ("budget=50 in 1,000", "alert_rate", 0.035, 0.065),
        ("min_recall=0.7", "recall", 0.7, 0.9),
        ("min_precision=0.5", "precision", 0.5, 0.95),
        ("max_fpr=2%", "fpr", 0.005, 0.02),
    ],
)
def test_policy_as_objective_meets_its_constraint_on_test_rows(policy, metric, low, high):
    result = run_untracked(generate_table(12_000), threshold=policy, objective="policy", **SINGLE_CANDIDATE)
    assert low <= result.winner.test.estimates[metric].estimate <= high


def test_fixed_threshold_is_not_tuned():
    assert run_untracked(generate_table(), threshold=0.25, **SINGLE_CANDIDATE).winner.model.threshold == 0.25


def test_saved_model_alert_rate_on_new_rows_matches_the_budget():
    result = run_untracked(
        generate_table(8000), families=["xgboost"], strategies=["random_over"], threshold="budget=10%"
    )
    assert result.winner.model.predict(generate_table(50_000, seed=1))["flag"].mean() == pytest.approx(0.1, abs=0.012)
