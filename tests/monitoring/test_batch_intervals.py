"""The monitor's intervals: for a labelled batch, with missing labels, and for the prevalence without labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from support import SINGLE_CANDIDATE, get_codes

from benchmarks import monitoring
from benchmarks.samples import fit_saved_model
from imbal_mlflow.config import FileOptions
from imbal_mlflow.monitoring.assessment import assess_batch
from imbal_mlflow.monitoring.audit_sampling import Strata
from imbal_mlflow.monitoring.estimates import THRESHOLD_METRICS, BatchEstimator
from imbal_mlflow.monitoring.labels import UNKNOWN_LABEL
from imbal_mlflow.monitoring.monitor import MonitoredBatch
from imbal_mlflow.monitoring.scanner import BatchScanner, ScoredBatch
from imbal_mlflow.monitoring.score_reference import STEP_COUNT, ScoreReference
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.runs import ScoredRun

SEEDS = st.integers(0, 10_000)


def generate_scored_batch(seed, row_count=3000):
    generator = np.random.default_rng(seed)
    labels = generator.random(row_count) < 0.05
    scores = expit(generator.normal(size=row_count) + 2 * labels - 4)
    return ScoredBatch(scores=scores, labels=labels.astype(np.int8), threshold=0.12)


def create_estimator(batch, has_label=True):
    return BatchEstimator(batch=replace(batch, labels=np.where(has_label, batch.labels, UNKNOWN_LABEL)), reference=None)


def select_sample(batch, coverage):
    mask = np.ones(len(batch), bool) if coverage == "most" else batch.flags.copy()
    if coverage == "audit":
        mask[Strata(batch.scores, batch.flags).sample_rows(600)] = True
    return mask


def estimate_prevalence(seed, positive_count, *, separation, shift):
    """Return the interval for a batch of 4% positives, whose negatives' scores have moved by `shift`."""
    generator = np.random.default_rng(seed)
    labels, batch_labels = np.arange(25 * positive_count) < positive_count, generator.random(30_000) < 0.04
    scores = Scores(labels, generator.normal(size=len(labels)) + separation * labels)
    reference = ScoreReference(scores=scores, is_out_of_fold=False)
    steps = reference.quantize_log_odds(generator.normal(size=30_000) + np.where(batch_labels, separation, shift))
    return reference.estimate_prevalence(reference.fit_mixture(np.bincount(steps, minlength=STEP_COUNT)))


@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(seed=SEEDS, roles=st.sets(st.sampled_from(["weights", "groups", "suppressed"])))
def test_labelled_batch_has_the_intervals_of_a_study(seed, roles):
    batch, generator = generate_scored_batch(seed), np.random.default_rng(seed + 1)
    columns = {
        "weights": generator.lognormal(size=len(batch)),
        "groups": generator.integers(900, size=len(batch)).astype(np.uint64),
        "suppressed": generator.random(len(batch)) < 0.2,
    }
    columns = {role: columns[role] for role in roles}
    run = ScoredRun("study", Scores(batch.labels == 1, batch.scores, **columns), threshold=batch.threshold)
    estimates = create_estimator(replace(batch, **columns)).estimate_metrics().estimates
    for name, expected in run.measure_metrics(THRESHOLD_METRICS, prevalence=None).items():
        assert estimates[name] == expected, name


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(seed=SEEDS, coverage=st.sampled_from(["most", "audit", "alerts"]), positive_odds=st.sampled_from([0.01, 1, 8]))
def test_intervals_with_missing_labels_contain_those_with_the_true_labels(seed, coverage, positive_odds):
    batch = generate_scored_batch(seed)
    in_sample = select_sample(batch, coverage)
    is_missing = np.random.default_rng(seed + 1).random(len(batch)) < 0.01 * np.where(batch.labels, positive_odds, 1)
    is_missing[np.flatnonzero(batch.flags)[0]] = True
    partial, complete = create_estimator(batch, in_sample & ~is_missing), create_estimator(batch, in_sample)
    assert partial.sample.coverage == coverage
    estimates = partial.estimate_metrics().estimates
    for name, expected in complete.estimate_metrics().estimates.items():
        if name != "alert_rate" and not expected.reason:
            tolerance = 0.03 * (expected.high - expected.low)  # the Monte Carlo error of a bound
            assert estimates[name].low - tolerance <= expected.low, name
            assert expected.high <= estimates[name].high + tolerance, name


@pytest.mark.parametrize("coverage", ["most", "audit"])
def test_recall_interval_holds_if_the_missed_positives_have_no_label(coverage):
    batch = generate_scored_batch(1)
    is_missed = (batch.labels == 1) & ~batch.flags
    estimator = create_estimator(batch, select_sample(batch, coverage) & ~is_missed)
    recall = estimator.estimate_metrics().estimates["recall"]
    assert estimator.sample.coverage == coverage
    assert recall.low <= batch.flags[batch.labels == 1].mean() < 0.6


def test_run_metrics_are_omitted_only_if_missing_labels_could_change_them():
    generator = np.random.default_rng(0)
    table, rows = (monitoring.generate_table(generator, row_count, 0.08) for row_count in (1500, 6000))
    scanner = BatchScanner(model=fit_saved_model(table, **SINGLE_CANDIDATE))
    batch, labels = scanner.scan_batch(rows, FileOptions()), rows.y.to_numpy(np.int8)

    def monitor_batch(is_missing):
        assessment = assess_batch(scanner, replace(batch, labels=np.where(is_missing, UNKNOWN_LABEL, labels)))
        return MonitoredBatch(assessment=assessment, run_id="", link="", model_uri="")

    result = monitor_batch(False)
    complete = result.to_dict()
    assert complete["labelled"] == "all"
    for name in ("precision", "recall", "fpr"):
        assert result.assessment.overall.estimates[name] == result.assessment.run_metrics[name]

    result = monitor_batch((labels == 1) & ~batch.flags)
    partial = result.to_dict()
    assert (partial["labelled"], partial["reaim_at"], result.assessment.run) == ("most", None, None)
    assert "unlabelled_rows" in get_codes(result.findings)
    for name in ("recall", "prevalence", "missed"):
        assert partial[f"{name}_low"] <= complete[name] <= partial[f"{name}_high"], name

    one_missing = monitor_batch(np.arange(len(rows)) == 0).to_dict()
    assert one_missing["labelled"] == "most"
    assert one_missing["roc_auc_low"] <= complete["roc_auc_low"]


def test_prevalence_interval_covers_when_undetected_drift_moves_the_negatives():
    intervals = [estimate_prevalence(seed, 60, separation=1.6, shift=0.15) for seed in range(16)]
    is_covered = [interval.low <= 0.04 <= interval.high for interval in intervals if not interval.reason]
    assert len(is_covered) >= 6
    assert np.mean(is_covered) >= 0.9


@settings(derandomize=True, database=None, deadline=None, max_examples=5)
@given(seed=SEEDS)
def test_large_reference_gives_a_narrow_prevalence_interval(seed):
    interval = estimate_prevalence(seed, 400, separation=3, shift=0)
    assert 0.025 < interval.low <= 0.04 <= interval.high < 0.06


@pytest.mark.parametrize(("positive_count", "separation", "fragment"), [(9, 3, "9 independent"), (30, 0.2, "hardly")])
def test_prevalence_is_undefined_if_the_reference_is_uninformative(positive_count, separation, fragment):
    interval = estimate_prevalence(0, positive_count, separation=separation, shift=0)
    assert np.isnan(interval.estimate)
    assert fragment in interval.reason


@pytest.mark.slow
@pytest.mark.parametrize("positive_count", [10, 30])
def test_prevalence_coverage_under_slight_drift_in_simulation(positive_count):
    drifts = ("none", "negatives +0.15")
    table = pd.DataFrame(
        record for seed in range(48) for record in monitoring.simulate_score_drift(positive_count, seed, drifts)
    )
    means = table.groupby("drift")[["estimated", "prevalence"]].mean()
    assert (means.prevalence >= 0.9).all()
    assert means.estimated["none"] >= 0.6
