"""Coverage and width of confidence intervals, and the error rates of comparisons."""

import numpy as np
import pytest
from scipy import stats
from support import generate_scores

import imbal_mlflow as im
from benchmarks import intervals, verdicts
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.tables import build_class_rates_table


def compute_roc_auc_interval_width(labels, scores, **options):
    roc_auc = im.evaluate(labels, scores, **options).loc["roc_auc"]
    return roc_auc.high - roc_auc.low


def test_rate_intervals_approximate_clopper_pearson():
    labels, scores = np.arange(1030) < 30, np.repeat([1.0, 0.0, 0.0], [24, 6, 1000])
    rates = build_class_rates_table(Scores(labels, scores), 0.5).set_index("rate")
    assert list(rates.loc["tpr", ["low", "high"]]) == pytest.approx(stats.binomtest(24, 30).proportion_ci(), abs=0.02)
    assert rates.loc["fpr", "high"] == pytest.approx(stats.binomtest(0, 1000).proportion_ci().high, rel=0.15)
    assert list(rates["count"]) == [24, 6, 0, 1000]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scorer", "positive_count", "negative_count", "prevalence"),
    [("good", 10, 2000, 0.001), ("heavy-tailed", 30, 2000, None), ("many ties", 100, 2000, 0.001)],
)
def test_intervals_cover_the_population_values(scorer, positive_count, negative_count, prevalence):
    coverage = intervals.measure_coverage(
        scorer, positive_count, negative_count, prevalence, sample_count=150, rows_per_class=400_000
    )
    assert coverage.drop("log_loss").min() >= 0.9  # 93%, minus the sampling error of 150 samples


@pytest.mark.slow
def test_interval_width_is_close_to_the_percentile_bootstrap():
    assert 0.9 <= intervals.measure_relative_width("good", 20_000, sample_count=3)["width / plain"] <= 1.3


def test_duplicates_within_groups_do_not_narrow_an_interval():
    labels, scores = generate_scores(2000)
    baseline_width = compute_roc_auc_interval_width(labels, scores)
    grouped_width = compute_roc_auc_interval_width(labels.repeat(8), scores.repeat(8), groups=np.arange(2000).repeat(8))
    assert grouped_width == pytest.approx(baseline_width, rel=0.2)
    assert 0 < compute_roc_auc_interval_width(labels.repeat(8), scores.repeat(8)) < 0.5 * baseline_width


@pytest.mark.slow
def test_comparison_controls_type_i_error_and_detects_a_true_gain():
    assert verdicts.measure_better_rate(30, 0.9, None, study_count=60) <= 0.05
    assert verdicts.measure_better_rate(200, 0.9, None, study_count=5, gain=0.6) == 1


def test_rows_needed_suffice_for_a_projected_precision_interval():
    labels, scores = generate_scores(3000, strength=3)
    options = {"prevalence": 0.001, "threshold": np.sort(scores[~labels])[-4]}
    assert "Too few negatives" in im.evaluate(labels, scores, **options).reason["precision"]
    needed = im.rows_needed(labels, scores, **options)
    growth_ratios = np.where(labels, needed.more_positives / labels.sum(), needed.more_negatives / (~labels).sum())
    repeat_counts = 1 + np.ceil(growth_ratios).astype(int)
    precision = im.evaluate(labels.repeat(repeat_counts), scores.repeat(repeat_counts), **options).loc["precision"]
    assert 0.03 < (precision.high - precision.low) / 2 < 0.06
    assert "no more" in im.rows_needed(labels, scores, precision=0.99, **options).reason
