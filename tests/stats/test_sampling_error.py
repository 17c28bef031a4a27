"""An interval includes the sampling error of an estimated prevalence, and covers the saved model's operating point."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit

import imbal_mlflow as im
from imbal_mlflow.registry.criteria import Requirement
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.bootstrap import Bootstrap
from imbal_mlflow.stats.calibration import measure_calibration
from imbal_mlflow.stats.comparison import Comparison
from imbal_mlflow.stats.intervals import EVALUATED_METRICS, measure_across_prevalences, measure_metrics
from imbal_mlflow.stats.pairs import compare_pairs
from imbal_mlflow.stats.runs import FoldTuning, ScoredRun
from imbal_mlflow.stats.tables import compute_calibration_curve

THRESHOLD = 0.1


def draw_cohort(generator, row_count, mean_log_odds=-2.9):
    """Return labels and their true probabilities. The number of positives is random."""
    probabilities = expit(generator.normal(mean_log_odds, 1, row_count))
    return generator.random(row_count) < probabilities, probabilities


def compute_width(interval):
    return interval.high - interval.low


@pytest.mark.slow
def test_every_metric_is_covered_on_cohorts_with_a_random_positive_count():
    generator = np.random.default_rng(0)
    true_values = im.evaluate(*draw_cohort(generator, 2_000_000), threshold=THRESHOLD, level=None).estimate
    samples = (im.evaluate(*draw_cohort(generator, 1200), threshold=THRESHOLD) for _ in range(300))
    coverage = pd.DataFrame([true_values.between(sample.low, sample.high) for sample in samples]).mean()
    assert coverage.min() >= 0.91  # 95%, minus three standard errors of 300 samples
    assert coverage.mean() < 0.99


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    seed=st.integers(0, 10_000),
    row_count=st.sampled_from([600, 1500, 8000, 60_000]),
    mean_log_odds=st.floats(-3, 0),
    copy_count=st.sampled_from([1, 3]),
)
def test_sampled_proportions_have_the_binomial_interval(seed, row_count, mean_log_odds, copy_count):
    labels, probabilities = draw_cohort(np.random.default_rng(seed), row_count, mean_log_odds)
    threshold = np.quantile(probabilities, 0.7)
    flags = probabilities >= threshold
    groups = np.arange(row_count).repeat(copy_count) if copy_count > 1 else None
    scores = Scores(labels.repeat(copy_count), probabilities.repeat(copy_count), groups=groups)
    outcomes = {"precision": labels[flags], "accuracy": labels == flags, "alert_rate": flags}
    for name, interval in measure_metrics(Bootstrap(scores), outcomes, threshold=threshold).items():
        expected = stats.binomtest(int(outcomes[name].sum()), len(outcomes[name])).proportion_ci()
        assert (interval.low, interval.high) == pytest.approx(expected, abs=0.12 * compute_width(expected)), name


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(seed=st.integers(0, 10_000), row_count=st.sampled_from([5000, 40_000]), log_weight_deviation=st.floats(0, 1))
def test_weighted_brier_interval_has_the_sandwich_width(seed, row_count, log_weight_deviation):
    generator = np.random.default_rng(seed)
    labels, probabilities = draw_cohort(generator, row_count, -2)
    weights = np.exp(log_weight_deviation * logit(probabilities) / 2 + generator.normal(0, 0.3, row_count))
    interval = im.evaluate(labels, probabilities, weights=weights).loc["brier"]
    residuals = weights * (np.square(labels - probabilities) - interval.estimate) / weights.sum()
    assert compute_width(interval) == pytest.approx(2 * 1.96 * np.linalg.norm(residuals), rel=0.15)


@settings(derandomize=True, database=None, deadline=None, max_examples=8)
@given(seed=st.integers(0, 10_000), fold_count=st.sampled_from([0, 3]))
def test_only_a_declared_prevalence_is_fixed(seed, fold_count):
    labels, probabilities = draw_cohort(np.random.default_rng(seed), 1500)
    folds = np.arange(1500) % fold_count + 1 if fold_count else None
    scores = Scores(labels, probabilities, folds=folds, within_folds=bool(fold_count))
    default, sampled, declared = (
        measure_metrics(Bootstrap(scores), EVALUATED_METRICS, prevalence=prevalence, threshold=THRESHOLD)
        for prevalence in (None, scores.prevalence, labels.mean())
    )
    assert sampled == default
    assert declared["recall"] == sampled["recall"]
    for name in ("brier", "log_loss", "precision", "observed_over_expected"):
        assert declared[name].estimate == sampled[name].estimate
        assert compute_width(declared[name]) < 0.95 * compute_width(sampled[name]), name


def test_gate_comparison_and_report_control_give_the_interval_of_evaluate():
    labels, probabilities = draw_cohort(np.random.default_rng(1), 1200)
    expected = im.evaluate(labels, probabilities, threshold=THRESHOLD).loc["precision", ["estimate", "low", "high"]]
    run = ScoredRun("model", Scores(labels, probabilities), threshold=THRESHOLD)
    prevalence = run.prevalence or run.test_scores.prevalence
    table = Comparison([run], [prevalence]).table.set_index("metric")
    [control, _] = measure_across_prevalences(
        run.bootstrap, "precision", prevalences=np.array([prevalence, 0.01]), threshold=THRESHOLD
    )
    gate = Requirement(metric="precision", is_floor=True, limit=0.1).measure_metric(run, prevalence)
    for actual in (table.loc["precision", expected.index], control, gate[:3]):
        assert list(actual) == pytest.approx(list(expected))


def test_paired_difference_includes_the_error_of_the_prevalence():
    labels, probabilities = draw_cohort(np.random.default_rng(2), 20_000)
    challenger, baseline = (
        ScoredRun("model", Scores(labels, scores, keys=np.arange(len(labels))))
        for scores in (probabilities, probabilities / 2)
    )
    [difference] = compare_pairs([(challenger, baseline)], "brier", challenger.policy, None)
    row_differences = np.square(labels - probabilities) - np.square(labels - probabilities / 2)
    assert 0.95 < compute_width(difference) / (2 * 1.96 * stats.sem(row_differences)) < 1.2


def test_calibration_bins_have_the_binomial_interval_as_sampled():
    curve = compute_calibration_curve(Scores(*draw_cohort(np.random.default_rng(3), 600)), prevalence=None)
    for row in curve.itertuples():
        expected = stats.binomtest(row.positives, row.positives + row.negatives).proportion_ci()
        assert (row.low, row.high) == pytest.approx(expected)


def test_calibration_slope_interval_is_corrected_for_leverage():
    labels, probabilities = draw_cohort(np.random.default_rng(4), 150)
    design = sm.add_constant(logit(probabilities))
    fit = sm.GLM(labels, design, sm.families.Binomial()).fit()
    residuals = fit.resid_response / (1 - fit.get_hat_matrix_diag())
    standard_error = np.linalg.norm(residuals * (design @ fit.cov_params())[:, 1])
    slope = measure_calibration(Scores(labels, probabilities))["calibration_slope"]
    assert compute_width(slope) == pytest.approx(2 * stats.t.ppf(0.975, labels.sum() - 1) * standard_error, rel=1e-3)


@pytest.mark.parametrize("model_threshold", [-1.0, 1.5, 3.5, 20.0])
@pytest.mark.parametrize("scale_shift", [-1.0, 1.0])
def test_walk_forward_interval_covers_a_saved_model_on_another_scale(model_threshold, scale_shift):
    """Raw scores are N(0, 1) for negatives and N(2, 1) for positives. The folds' models add `scale_shift`."""
    labels = np.arange(4000) < 200

    def build_raw_scores(row_labels):
        quantiles = [stats.norm.ppf((np.arange(count) + 0.5) / count) for count in np.bincount(row_labels)]
        return np.concatenate([quantiles[1] + 2, quantiles[0]])

    raw_scores = build_raw_scores(labels)
    test = Scores(labels, expit(raw_scores + scale_shift), folds=np.arange(4000) % 4 + 1, within_folds=True)
    threshold = float(expit(model_threshold))
    run = ScoredRun(
        name="model",
        test=test,
        threshold=threshold,
        tuning=Scores(labels, expit(raw_scores)),
        fold_tunings=[FoldTuning(threshold, None)] * 4,
    )
    estimates = run.measure_metrics(["recall", "fpr"], prevalence=None)
    for name, class_mean in (("recall", 2), ("fpr", 0)):
        true_value = round(stats.norm.sf(model_threshold - class_mean), 6)
        assert estimates[name].low <= true_value <= estimates[name].high
    unmatched = replace(run, tuning=None).measure_metrics(["recall"], prevalence=None)
    assert estimates["recall"].estimate == unmatched["recall"].estimate
