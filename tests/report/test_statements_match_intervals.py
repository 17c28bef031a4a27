"""No sentence of a report contradicts the interval that is shown beside it."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from support import generate_scores, get_codes, run_cli_json

import imbal_mlflow as im
from imbal_mlflow.report.formatting import format_interval
from imbal_mlflow.report.report_data import build_scorer_report
from imbal_mlflow.report.verdicts import describe_rows_needed
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.runs import FoldTuning, ScoredRun

FOLD_COUNT = 3


@st.composite
def generate_runs(draw, strengths=(-3.0, -0.5, 0.0, 1.0, 2.5, 5.0)):
    """Generate a run with any prevalence, and with weights, groups or outer folds that have their own thresholds."""
    generator = np.random.default_rng(draw(st.integers(0, 2**16)))
    row_count = draw(st.sampled_from([150, 900, 6000]))
    labels = np.arange(row_count) % draw(st.sampled_from([4, 10, 25])) == 0
    log_odds = generator.normal(size=row_count) + draw(st.sampled_from(strengths)) * labels
    scores = Scores(labels, expit(log_odds + draw(st.sampled_from([-4, -2, 0]))))
    threshold = float(np.quantile(scores.scores, draw(st.sampled_from([0.5, 0.8, 0.95, 0.995]))))
    fold_tunings = []
    match draw(st.sampled_from(["plain", "weights", "groups", "folds"])):
        case "weights":
            scores = replace(scores, weights=generator.uniform(0.5, 2, row_count))
        case "groups":
            scores = replace(scores, groups=(np.arange(row_count) // 3).astype(np.uint64))
        case "folds":
            scores = replace(scores, folds=np.arange(row_count) * FOLD_COUNT // row_count + 1, within_folds=True)
            fold_tunings = [FoldTuning(threshold * factor, None) for factor in generator.uniform(0.3, 1.1, FOLD_COUNT)]
    prevalence = draw(st.sampled_from([None, 0.2, 0.01, 0.0005]))
    return ScoredRun("run", scores, threshold=threshold, prevalence=prevalence, fold_tunings=fold_tunings, positive="1")


def measure_precision(run):
    return run.measure_metrics(["precision"], prevalence=run.prevalence)["precision"]


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(generate_runs(), st.floats(-0.5, 1.5))
def test_sentence_on_a_target_precision_follows_from_the_interval(run, relative_position):
    interval = measure_precision(run)
    target = float(np.clip(interval.low + relative_position * (interval.high - interval.low), 1e-6, 1 - 1e-6))
    sentence = describe_rows_needed(run, run.prevalence, target)
    assert format_interval(interval) in sentence
    assert ("are enough" in sentence) == (interval.low >= target)
    assert ("would not help" in sentence) == (interval.high < target)
    if "would take" in sentence:
        assert interval.low < target < interval.estimate
        assert re.search(r"would take about [1-9][\d,]* more", sentence)


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(generate_runs())
def test_sentence_on_the_margin_follows_from_the_interval(run):
    interval = measure_precision(run)
    sentence = describe_rows_needed(run, run.prevalence)
    assert format_interval(interval) in sentence
    is_narrow = interval.estimate - interval.low <= 0.05 and interval.high - interval.estimate <= 0.05
    assert ("are enough" in sentence) == is_narrow
    assert "would not help" not in sentence
    assert not re.search(r"\b(nan|inf)\b|no more rows", sentence)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(generate_runs())
def test_findings_and_verdict_follow_from_the_intervals(run):
    report, estimates = build_scorer_report(run, {}), run.default_estimates
    verdict = " ".join(report.verdict)
    is_reversed = estimates["roc_auc"].high < 0.5
    assert ("reversed_scores" in get_codes(report.findings)) == is_reversed == verdict.startswith("[reversed_scores]")
    for finding in report.findings:
        if finding.code == "unresolved_fpr":
            assert f"as high as {estimates['fpr'].high:.2g}," in finding.evidence
    if run.prevalence:
        ratio = run.measure_metrics(["observed_over_expected"], prevalence=None)["observed_over_expected"]
        assert f"as they are, observed over expected is {format_interval(ratio)}" in verdict
        assert ("too low" in verdict, "too high" in verdict) == (ratio.low > 1, ratio.high < 1)


def test_distant_fold_thresholds_are_named_as_the_cause_of_a_wide_interval():
    labels, scores = generate_scores(30_000)
    test = Scores(labels, scores, folds=np.arange(len(labels)) % 2 + 1, within_folds=True)
    run = ScoredRun("run", test, threshold=0.8, fold_tunings=[FoldTuning(0.4, None)] * 2)
    interval = measure_precision(run)
    assert interval.high - interval.estimate > 0.3
    sentence = describe_rows_needed(run, None)
    assert "do not suffice" in sentence
    assert f"saved model's threshold has a precision of {labels[scores >= 0.8].mean():.3g}" in sentence


@pytest.mark.parametrize("target", [None, 0.3])
@pytest.mark.parametrize("false_positive_count", [0, 5, 60])
def test_planned_rows_reach_the_target_if_the_rates_hold(false_positive_count, target):
    labels = np.arange(1100) < 100
    scores = np.concatenate([np.arange(100) < 70, np.arange(1000) < false_positive_count]).astype(float)
    options = {"threshold": 0.5, "prevalence": 0.05}
    needed = im.rows_needed(labels, scores, precision=target, **options)
    repeat_counts = 1 + np.where(
        labels, math.ceil(needed.more_positives / 100), math.ceil(needed.more_negatives / 1000)
    )
    precision = im.evaluate(labels.repeat(repeat_counts), scores.repeat(repeat_counts), **options).loc["precision"]
    assert precision.low > (target or precision.estimate - 0.05) - 0.01


@pytest.mark.slow
def test_compare_command_agrees_with_the_interval_of_its_table(experiment):
    labels, scores = generate_scores()
    precision = im.log_scores(labels, scores, threshold=0.5, prevalence=0.01).loc["precision"]
    target = (precision.estimate + precision.high) / 2
    output = run_cli_json("compare", "--experiment", experiment, "--prevalence", 0.01, "--wanted-precision", target)
    [row] = [row for row in output["rows"] if row["metric"] == "precision"]
    assert f"({row['low']:.3f} to {row['high']:.3f})" in output["verdict"][-1]
    assert "more rows could show it" in output["verdict"][-1]
