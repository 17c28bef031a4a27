"""Cross-fitting and walk-forward assessment, from the splits to the stored runs."""

import re
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score
from support import build_plan, generate_table, get_codes, raises_error

import imbal_mlflow as im
from benchmarks import later_periods, samples
from imbal_mlflow.report.assessment import describe_assessment
from imbal_mlflow.study.outer_loop import run_plan

ROWS = generate_table(1500)
IS_POSITIVE = (ROWS.outcome == "fraud").to_numpy()
# The positives are in 3 of the 43 groups.
SITES = np.where(IS_POSITIVE, np.arange(1500) % 3, 3 + np.arange(1500) % 40)
LOGISTIC = {"families": ["logistic"], "strategies": ["none"], "trials": 1}
# Two families of equal skill, so that the outer folds have different winners.
EQUIVALENT_FAMILIES = {
    "families": {
        f"logistic{index}": {"use": "sklearn.linear_model.LogisticRegression", "params": {"C": inverse_penalty}}
        for index, inverse_penalty in enumerate((0.3, 0.5))
    },
    "strategies": ["none"],
}


def run_assessment(rows=ROWS, **settings):
    return run_plan(build_plan(rows, **settings))


def read_test_scores(run_id):
    artifact_directory = Path(mlflow.get_run(run_id).info.artifact_uri.removeprefix("file://"))
    return pd.read_parquet(artifact_directory / "scores/test.parquet")


@pytest.fixture(scope="module")
def cross_fit_study(store_directory):
    return im.run_study(data=ROWS, target="outcome", subgroup=["colour"], **EQUIVALENT_FAMILIES)


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (ROWS, {}, "cross_fit"),
        (generate_table(11_000), {}, "holdout"),
        (generate_table(11_000), {"split": {"outer_folds": 2}}, "cross_fit"),
        (ROWS, {"split": {"test": 0.25}}, "holdout"),
        (ROWS, {"test_data": generate_table(300, 1)}, "holdout"),
        (ROWS, {"extra_positives": {"thin_to": {"positives": 40, "negatives": 1000}}}, "cross_fit"),
        (ROWS, {"extra_positives": {"thin_to": {"positives": 40, "negatives": 1000}, "test": 5}}, "holdout"),
        (ROWS.assign(t=range(1500)), {"time": "t", "split": {"gap": "20"}}, "walk_forward"),
        (ROWS.assign(t=range(1500)), {"time": "t", "split": {"gap": "20", "test": 0.3}}, "holdout"),
        (ROWS.assign(outcome=ROWS.outcome.mask(ROWS.index < 7)), {"threshold": "max_fpr=0.1"}, "cross_fit"),
    ],
)
def test_assessment_is_selected_and_its_row_counts_sum_to_the_total(rows, settings, expected):
    metadata = build_plan(rows, **settings).metadata
    assert metadata.assessment == expected
    # Remove the numbers that are not sizes of disjoint partitions.
    description = re.sub(r"\(.*?\)|fit on all [\d,]+|of which [\d,]+|in \d+ \w+", "", describe_assessment(metadata))
    total, *row_counts = (int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", description))
    assert total == sum(row_counts) == len(rows) + len(settings.get("test_data", ()))


@pytest.mark.parametrize(
    "settings", [{}, {"time": "t"}, {"threshold": "max_fpr=0.1"}], ids=["cross_fit", "walk_forward", "max_fpr"]
)
def test_labels_of_an_outer_fold_do_not_affect_its_scores(settings):
    plan = build_plan(
        ROWS.assign(t=range(1500)), strategies=["smote"], trials=2, split={"outer_folds": 2, "folds": 2}, **settings
    )
    test_index = plan.assessment.folds[0].test_index
    labels = plan.dataset.rows.labels.copy()
    labels[test_index] = np.random.default_rng(0).random(len(test_index)) < 0.2
    relabelled_plan = replace(plan, dataset=replace(plan.dataset, rows=replace(plan.dataset.rows, labels=labels)))
    before, after = ([*result.candidates, result.nested_cv] for result in map(run_plan, (plan, relabelled_plan)))
    for original, relabelled in zip(before, after, strict=True):
        is_unchanged = original.test.scores.scores == relabelled.test.scores.scores
        in_fold = original.test.scores.folds == 1
        assert in_fold.sum() == len(test_index) < len(in_fold)
        np.testing.assert_array_equal(is_unchanged, in_fold)
        assert original.run.retune_threshold(0.01).by_fold[0] == relabelled.run.retune_threshold(0.01).by_fold[0]


def test_outer_fold_scores_equal_those_of_a_holdout_of_that_fold():
    settings = {"families": ["xgboost"], "strategies": ["none"], "trials": 2}
    cross_fit = run_assessment(split={"outer_folds": 2, "folds": 2}, **settings).winner
    in_fold = cross_fit.test.scores.folds == 2
    holdout = run_assessment(ROWS[~in_fold], test_data=ROWS[in_fold], split={"folds": 2}, **settings).winner
    np.testing.assert_array_equal(cross_fit.test.scores.scores[in_fold], holdout.test.scores.scores)
    assert cross_fit.run.fold_tunings[1].threshold == holdout.model.threshold


def test_saved_model_equals_a_fit_on_all_rows():
    saved_model, unassessed_model = (
        run_assessment(**LOGISTIC, split=split).winner.model for split in ({}, {"test": 0})
    )
    benchmark_model = samples.fit_saved_model(ROWS.drop(columns="outcome").assign(y=IS_POSITIVE), **LOGISTIC)
    for model in (unassessed_model, benchmark_model):
        pd.testing.assert_frame_equal(saved_model.predict(ROWS), model.predict(ROWS))


def test_nested_cv_uses_the_winner_and_threshold_of_each_fold(cross_fit_study):
    summary = cross_fit_study.to_dict()
    assert len({fold["candidate"] for fold in summary["outer_folds"]}) == 2
    scores, flags = np.full(1500, np.nan), np.zeros(1500, bool)
    for fold in summary["outer_folds"]:
        stored_rows = read_test_scores(cross_fit_study.run_ids[fold["candidate"]])
        fold_scores = stored_rows.score[stored_rows.fold == fold["fold"]]
        scores[fold_scores.index], flags[fold_scores.index] = fold_scores, fold_scores >= fold["threshold"]
    expected = {
        "average_precision": average_precision_score(IS_POSITIVE, scores),
        "recall": recall_score(IS_POSITIVE, flags),
        "precision": precision_score(IS_POSITIVE, flags),
    }
    run_metrics = mlflow.get_run(cross_fit_study.run_id).data.metrics
    model_metrics = mlflow.get_logged_model(cross_fit_study.model_uri.removeprefix("models:/")).metrics
    comparison = im.compare(cross_fit_study, prevalences=[IS_POSITIVE.mean()], winners=True, log=False)
    for name, value in expected.items():
        assert summary["test"][name] == pytest.approx(value)
        assert run_metrics[f"test_{name}"] == pytest.approx(value)
        assert [metric.value for metric in model_metrics if metric.key == f"test_{name}"] == [pytest.approx(value)]
        assert comparison.set_index("metric").estimate[name] == pytest.approx(value)
    winner_estimate = cross_fit_study.study.winner.test.estimates["average_precision"].estimate
    assert winner_estimate != pytest.approx(expected["average_precision"])
    true_positives = {rate["subgroup"]: rate["count"] for rate in summary["subgroups"] if rate["rate"] == "tpr"}
    assert true_positives == ROWS.colour[flags & IS_POSITIVE].value_counts().to_dict()


def test_promotion_gate_uses_the_nested_cv_estimate(cross_fit_study):
    nested_cv = cross_fit_study.study.nested_cv.test.estimates["average_precision"]
    winner = cross_fit_study.study.winner.test.estimates["average_precision"]
    assert f"{nested_cv.estimate:.3f}" != f"{winner.estimate:.3f}"
    registration = im.register(cross_fit_study, name="cross_fit", alias="champion", require="average_precision>=0.1")
    assert f"{nested_cv.estimate:.3f} ({nested_cv.low:.3f}" in registration.evidence[0]


def test_stored_folds_retune_thresholds_as_the_study_does(cross_fit_study):
    estimates = im.compare(cross_fit_study, prevalences=[0.004], log=False).set_index(["name", "metric"]).estimate
    assert len(cross_fit_study.study.candidates) == 2
    for candidate in cross_fit_study.study.candidates:
        thresholds = candidate.run.retune_threshold(0.004).by_fold
        assert len(set(thresholds)) == 5
        flags = candidate.test.scores.scores >= np.array(thresholds)[cross_fit_study.test_rows["fold"] - 1]
        assert estimates[candidate.name, "retuned_recall"] == pytest.approx(recall_score(IS_POSITIVE, flags))


def test_pairing_requires_equal_folds_and_external_scores_inherit_them(cross_fit_study, experiment):
    same_folds, other_folds = (
        im.run_study(data=ROWS, target="outcome", drop=["level"], seed=seed, **LOGISTIC) for seed in (0, 1)
    )
    with mlflow.start_run() as external_run:
        im.log_scores(ROWS.outcome, ROWS.amount, ids=cross_fit_study.test_rows["id"])
    runs = [cross_fit_study, same_folds, other_folds, external_run]
    comparison = im.compare(runs, prevalences=[0.01], winners=True, log=False)
    assert list(comparison.groupby("run_id", sort=False).paired.first()) == [True, True, False, True]
    im.register(cross_fit_study, name=experiment, alias="champion")
    with raises_error(im.Refused, "promotion_refused", "different rows or folds"):
        im.register(other_folds, name=experiment, alias="champion", margin=0.5)
    assert im.register(same_folds, name=experiment, alias="champion", margin=0.5).alias == "champion"


def test_weights_and_costs_stay_aligned_with_rows_across_folds():
    rows = ROWS.assign(w=1 + np.arange(1500) % 3, loss=np.exp(ROWS.amount))
    result = run_assessment(rows, weight="w", threshold="cost", costs={"miss": "loss", "false_alarm": 0.5}, **LOGISTIC)
    is_misclassified = result.winner.test.scores.compute_flags(result.winner.run.test_threshold) != IS_POSITIVE
    error_costs = np.where(IS_POSITIVE, rows.loss, 0.5)
    expected = np.average(np.where(is_misclassified, error_costs, 0), weights=rows.w)
    actual = result.nested_cv.test.estimates["cost"]
    assert actual.estimate == pytest.approx(expected)
    assert 0.5 * expected < actual.low < expected < actual.high < 2 * expected


def test_prevalence_drift_does_not_inflate_roc_auc(experiment):
    generator = np.random.default_rng(0)
    labels = generator.random(6000) < np.repeat([0.02, 0.02, 0.04, 0.1, 0.2, 0.4], [1500, 1500, 750, 750, 750, 750])
    rows = pd.DataFrame({"x": generator.normal(size=6000), "t": np.arange(6000), "outcome": labels})
    study = im.run_study(data=rows, target="outcome", time="t", **LOGISTIC)
    scores = read_test_scores(study.run_ids[study.winner])
    period_aucs = [roc_auc_score(period.label, period.score) for _, period in scores.groupby("fold")]
    summary = study.to_dict()
    assert [fold["roc_auc"] for fold in summary["outer_folds"]] == pytest.approx(period_aucs)
    assert summary["test"]["roc_auc"] == pytest.approx(np.mean(period_aucs))
    assert summary["test"]["roc_auc_high"] < 0.6 < roc_auc_score(scores.label, scores.score)
    assert study.verdict[0].startswith("[no_skill]")
    with mlflow.start_run() as period_index_run:
        im.log_scores(scores.label, study.test_rows["row"] // 750, ids=study.test_rows["id"])
    comparison = im.compare([study, period_index_run], prevalences=[0.01], log=False).query("metric == 'roc_auc'")
    assert list(comparison.estimate) == pytest.approx([np.mean(period_aucs), 0.5])


@pytest.mark.parametrize("drift", later_periods.DRIFTED_DISTRIBUTIONS)
def test_walk_forward_model_is_trained_and_calibrated_on_the_latest_rows(drift):
    metrics = later_periods.simulate_drift(drift, "xgboost", 0, row_count=16_000, test_row_count=30_000)
    min_ratio = 5 if drift == "a new pattern" else 0.95
    assert metrics["average precision"] > min_ratio * metrics["without the last quarter"]
    for name in ("observed / expected", "calibration slope", "alerts / budget"):
        assert metrics[name] == pytest.approx(1, abs=0.25)


def test_temporal_holdout_model_is_refitted_on_the_validation_period():
    # The only feature is constant until the validation period, which starts at 56% of the rows.
    rows = ROWS[["outcome"]].assign(t=range(1500), late=np.where(ROWS.index > 844, ROWS.amount, 0))
    winner = run_assessment(rows, time="t", split={"test": 0.25}, **LOGISTIC).winner
    assert winner.validation.estimates["roc_auc"].estimate == pytest.approx(0.5)
    assert winner.test.estimates["roc_auc"].low > 0.75


@pytest.mark.parametrize(
    ("rows", "settings", "fold_count", "fragments"),
    [
        (pd.concat([ROWS[~IS_POSITIVE][:200], ROWS[IS_POSITIVE][:4]]), {}, 4, ["4 positives", "4 of the 5"]),
        (ROWS.assign(site=SITES), {"group": "site"}, 3, ["3 groups"]),
        (ROWS.assign(year=np.arange(1500) // 300), {"time": "year"}, 3, ["3 distinct times"]),
    ],
    ids=["positives", "groups", "periods"],
)
def test_outer_fold_count_is_reduced_with_a_finding(rows, settings, fold_count, fragments):
    metadata = build_plan(rows, **settings).metadata
    [finding] = [finding for finding in metadata.findings if finding.code == "fewer_folds"]
    assert metadata.outer_fold_count == fold_count
    for fragment in fragments:
        assert fragment in finding.evidence


def test_fewer_folds_is_not_reported_with_enough_positives():
    assert "fewer_folds" not in get_codes(build_plan(ROWS).metadata.findings)


def test_single_period_or_positive_group_is_rejected_with_counts():
    with raises_error(im.InputError, "too_few_rows", "[too_few_positives]", "positives", "negatives", "at 1 distinct"):
        build_plan(ROWS.assign(year=np.arange(1500) // 750), time="year")
    with raises_error(im.InputError, "too_few_rows", "[too_few_positives]", "positives in 1 groups"):
        build_plan(ROWS.assign(site=np.where(IS_POSITIVE, 0, SITES)), group="site")
