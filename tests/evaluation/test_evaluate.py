"""The estimates of `evaluate`, and its input validation."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import generate_scores, raises_error

import imbal_mlflow as im
from imbal_mlflow.stats.calibration import CALIBRATION_METRICS

SEEDS = range(6)


def compute_estimates(labels, scores, **options):
    return im.evaluate(labels, scores, level=None, **options).estimate


def compute_sklearn_metrics(labels, scores, threshold, weights):
    flags, options = scores >= threshold, {"sample_weight": weights}
    return {
        "average_precision": metrics.average_precision_score(labels, scores, **options),
        "roc_auc": metrics.roc_auc_score(labels, scores, **options),
        "brier": metrics.brier_score_loss(labels, scores, **options),
        "log_loss": metrics.log_loss(labels, scores, **options),
        "recall": metrics.recall_score(labels, flags, **options),
        "fpr": 1 - metrics.recall_score(~labels, ~flags, **options),
        "precision": metrics.precision_score(labels, flags, **options),
        "f1": metrics.f1_score(labels, flags, **options),
        "accuracy": metrics.accuracy_score(labels, flags, **options),
    }


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("decimals", [1, 2, None])
def test_metrics_match_sklearn_with_ties_weights_and_projection(seed, decimals):
    labels, scores = generate_scores(500 + seed, seed, 0.1, decimals=decimals)
    weights = np.random.default_rng(seed).exponential(size=len(labels))
    projection_weights = np.where(labels, 0.001 / labels.sum(), 0.999 / (~labels).sum())
    cases = [({}, None), ({"weights": weights}, weights), ({"prevalence": 0.001}, projection_weights)]
    for options, sklearn_weights in cases:
        actual = compute_estimates(labels, scores, threshold=0.3, **options).drop(list(CALIBRATION_METRICS)).to_dict()
        assert actual == pytest.approx(compute_sklearn_metrics(labels, scores, 0.3, sklearn_weights), abs=1e-12)


@pytest.mark.parametrize("seed", SEEDS)
def test_result_is_invariant_to_row_order_and_estimates_to_declaring_the_observed_prevalence(seed):
    labels, scores = generate_scores(800 + seed, seed, decimals=2)
    order = np.random.default_rng(seed).permutation(len(labels))
    expected = im.evaluate(labels, scores, threshold=0.3)
    pd.testing.assert_frame_equal(im.evaluate(labels[order], scores[order], threshold=0.3), expected)
    declared = im.evaluate(labels, scores, threshold=0.3, prevalence=labels.mean())
    pd.testing.assert_series_equal(declared.estimate, expected.estimate)


@pytest.mark.parametrize("seed", SEEDS)
def test_projected_estimates_are_invariant_to_duplicating_negatives(seed):
    labels, scores = generate_scores(800 + seed, seed, decimals=2)
    options = {"prevalence": 0.002, "threshold": 0.3}
    actual = compute_estimates(np.append(labels, labels[~labels]), np.append(scores, scores[~labels]), **options)
    pd.testing.assert_series_equal(actual, compute_estimates(labels, scores, **options))


def test_brier_matches_worked_example():
    assert compute_estimates([0, 0, 1, 1], [0.1, 0.1, 0.9, 0.9])["brier"] == pytest.approx(0.01)
    assert compute_estimates([0, 0, 1, 1], [0.9, 0.9, 0.1, 0.1])["brier"] == pytest.approx(0.81)


def test_no_flags_give_high_accuracy_and_undefined_precision():
    result = im.evaluate(np.arange(1000) < 10, np.full(1000, 0.01), threshold=0.5)
    assert (result.estimate["accuracy"], result.estimate["recall"]) == (pytest.approx(0.99), 0)
    assert np.isnan(result.estimate["precision"])
    assert result.reason["precision"] == "nothing is flagged"


def test_projection_matches_the_enriched_adult_example():
    labels = np.arange(56 + 7502) < 56
    scores = np.repeat([1.0, 0.0, 1.0, 0.0], [37, 19, 759, 6743])
    metric_names = ["accuracy", "precision", "recall", "f1"]
    observed = compute_estimates(labels, scores, threshold=0.5)
    assert list(100 * observed[metric_names]) == pytest.approx([89.71, 4.65, 66.07, 8.69], abs=0.005)
    projected = compute_estimates(labels, scores, threshold=0.5, prevalence=6 / 7508)
    assert list(100 * projected[metric_names]) == pytest.approx([89.86, 0.52, 66.07, 1.03], abs=0.005)


def test_non_probability_scores_have_ranking_metrics_but_no_brier_score():
    labels, scores = generate_scores()
    result = im.evaluate(labels, 1000 * scores - 50, threshold=250)
    assert result.estimate["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert result.estimate["recall"] == pytest.approx((scores[labels] >= 0.3).mean())
    assert np.isnan(result.estimate["brier"])
    assert "not probabilities" in result.reason["log_loss"]


@pytest.mark.parametrize(
    ("labels", "scores", "options", "code", "fragments"),
    [
        ([0, 1], [0.1, 0.9], {"prevalence": 5}, "fraction_out_of_range", ["prevalence", "5%", "0.05"]),
        ([0, 1], [0.1, 0.9], {"prevalence": 0}, "fraction_out_of_range", ["prevalence"]),
        ([0, 1], [0.1, 0.9], {"prevalence": "rare"}, "invalid_fraction", ["prevalence", "'rare'"]),
        ([0, 1], [0.1, np.nan], {}, "non_finite_values", ["scores", "index 1"]),
        ([0, 1, 1], [0.1, 0.9], {}, "length_mismatch", ["3 labels", "2 scores"]),
        ([1, 1], [0.1, 0.9], {}, "no_negatives", []),
        ([0, 1], [[0.9, 0.1], [0.2, 0.8]], {}, "invalid_array_shape", ["scores", "(2, 2)"]),
        ([0, 1, 2], [0.1, 0.5, 0.9], {}, "multiclass_target", ["3 labels"]),
    ],
)
def test_invalid_input_is_rejected(labels, scores, options, code, fragments):
    with raises_error(im.InputError, code, *fragments):
        im.evaluate(labels, scores, **options)
