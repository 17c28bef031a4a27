"""Paired differences between two runs: estimates, interval widths, margins and verdicts."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import precision_recall_curve, roc_curve
from support import generate_scores

from imbal_mlflow.runtime.decision.policies import Policy
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.pairs import compare_pairs
from imbal_mlflow.stats.runs import ScoredRun


def build_run(labels, scores, threshold=0.3):
    return ScoredRun("", Scores(labels, scores, keys=np.arange(len(labels), dtype=np.uint64)), threshold=threshold)


def compute_sklearn_metric(policy, labels, scores):
    """Return `policy.metric` at the operating point that satisfies the policy's constraint."""
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
    precision, recall, _ = precision_recall_curve(labels, scores)
    return {
        "budget": labels[np.argsort(-scores)[: round(policy.value * len(labels))]].sum() / labels.sum(),
        "max_fpr": tpr[fpr <= policy.value].max(),
        "min_recall": precision[recall >= policy.value][-1],
        "min_precision": recall[precision >= policy.value].max(),
    }[policy.name]


@pytest.mark.parametrize(
    ("name", "value"), [("budget", 0.04), ("max_fpr", 0.02), ("min_recall", 0.6), ("min_precision", 0.5)]
)
def test_threshold_metric_is_compared_at_an_equal_constraint(name, value):
    policy = Policy(name, value)
    labels, strong_scores = generate_scores(6000)
    _, weak_scores = generate_scores(6000, seed=1, strength=1.5)
    pairs = [
        (build_run(labels, strong_scores, 0.6), build_run(labels, weak_scores, 0.1)),
        (build_run(labels, strong_scores**2, 0.01), build_run(labels, strong_scores)),
    ]
    different_ranking, same_ranking = compare_pairs(pairs, policy.metric, policy, None, margin=0.02)
    strong, weak = (compute_sklearn_metric(policy, labels, scores) for scores in (strong_scores, weak_scores))
    assert different_ranking.estimate == pytest.approx(strong - weak, abs=0.004)
    assert different_ranking.verdict == "better"
    assert (same_ranking.estimate, same_ranking.verdict) == (0, "no gain")


@pytest.mark.parametrize(("name", "value"), [("budget", 0.04), ("min_recall", 0.6)])
def test_interval_width_matches_the_sampling_deviation(name, value):
    policy, differences = Policy(name, value), []
    for seed in range(40):
        pair = tuple(build_run(*generate_scores(4000, seed=2 * seed + offset)) for offset in (0, 1))
        differences += compare_pairs([pair], policy.metric, policy, None)
    standard_error = np.mean([difference.high - difference.estimate for difference in differences]) / norm.ppf(0.975)
    assert standard_error == pytest.approx(np.std([difference.estimate for difference in differences]), rel=0.3)


def test_no_gain_error_rate_is_bounded_when_the_gain_equals_the_margin():
    true_gain = norm.cdf(1.7 / np.sqrt(2)) - norm.cdf(1.5 / np.sqrt(2))
    differences = []
    for seed in range(100):
        pair = tuple(
            build_run(*generate_scores(2000, 2 * seed + offset, strength=strength))
            for offset, strength in enumerate((1.7, 1.5))
        )
        differences += compare_pairs([pair], "roc_auc", Policy(), None, margin=true_gain)
    assert sum(difference.verdict == "no gain" for difference in differences) <= 8
    assert sum(difference.gain_at_most < difference.high for difference in differences) == 100


def test_margin_of_a_loss_is_relative_to_the_baseline():
    labels, scores = generate_scores(20_000)
    pair = build_run(labels, scores), build_run(labels, scores)
    [difference] = compare_pairs([pair], "brier", Policy(), None, margin=0.02)
    assert difference.margin == pytest.approx(0.02 * np.mean((labels - scores) ** 2))
    assert difference.verdict == "no gain"
