"""An untracked study on a holdout: isolation of the test rows, calibration, weights, the winner and findings."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, recall_score
from support import SINGLE_CANDIDATE, generate_table, get_codes, run_untracked

ROWS = generate_table(2000)


def collect_decisions(result):
    """Return the winner's name, and each candidate's parameters, threshold, calibrator and trial values."""
    return result.winner.name, [
        (
            candidate.params,
            candidate.model.threshold,
            candidate.model.calibrator,
            [trial.value for trial in candidate.trials],
        )
        for candidate in result.candidates
    ]


def test_test_labels_affect_no_decision():
    test_rows = generate_table(600, seed=1)
    relabelled_rows = test_rows.assign(outcome=np.where(np.arange(600) % 3, "fraud", "ok"))
    original, relabelled = run_untracked(ROWS, test_rows), run_untracked(ROWS, relabelled_rows)
    assert len(original.candidates) == 10
    assert collect_decisions(original) == collect_decisions(relabelled)
    assert original.winner.test.estimates["roc_auc"].estimate > 0.85
    assert relabelled.winner.test.estimates["roc_auc"].estimate < 0.85


def test_seed_changes_the_decisions():
    first, second = (run_untracked(ROWS, seed=seed, **SINGLE_CANDIDATE) for seed in (0, 1))
    assert collect_decisions(first) != collect_decisions(second)


def test_smote_has_chance_validation_auc_on_noise():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 10))).assign(outcome=np.arange(4000) % 20 == 0)
    candidates = run_untracked(noise, strategies=["smote"], trials=4).candidates
    aucs = [candidate.validation.estimates["roc_auc"].estimate for candidate in candidates]
    assert aucs == pytest.approx([0.5, 0.5], abs=0.07)


def test_class_weighted_scores_are_calibrated_and_raw_scores_are_reported():
    result = run_untracked(
        generate_table(8000), families=["logistic"], strategies={"class_weight": {"params": {"ratio": 1}}}
    )
    estimates = result.winner.test.estimates
    assert estimates["mean_score"].estimate == pytest.approx(0.08, abs=0.015)
    assert estimates["raw_mean_score"].estimate > 0.18


def test_prior_calibration_corrects_rebalancing_and_skips_smote():
    result = run_untracked(generate_table(8000), families={"logistic": {"params": {"C": 1}}}, calibration="prior")
    assert "prior correction" in result.skipped["logistic/smote"]
    mean_scores = [candidate.test.estimates["mean_score"].estimate for candidate in result.candidates]
    assert mean_scores == pytest.approx([0.08] * 4, abs=0.015)


def test_declared_prevalence_determines_calibration_threshold_and_metrics():
    sampled, declared = (
        run_untracked(generate_table(6000), prevalence=prevalence, **SINGLE_CANDIDATE).winner
        for prevalence in (None, 0.002)
    )
    labels, scores = declared.test.scores.labels, declared.test.scores.scores
    weights = np.where(labels, 0.002 / labels.sum(), 0.998 / (~labels).sum())
    expected = average_precision_score(labels, scores, sample_weight=weights)
    assert declared.test.estimates["average_precision"].estimate == pytest.approx(expected)
    assert declared.test.sampled["average_precision"] == sampled.test.estimates["average_precision"]
    assert declared.validation.estimates["mean_score"].estimate == pytest.approx(0.002)
    assert declared.test.estimates["recall"].estimate < sampled.test.estimates["recall"].estimate
    assert declared.trials[0].value < sampled.trials[0].value


@pytest.mark.parametrize("strategy", ["none", "random_over"])
def test_sample_weights_apply_to_fits_and_metrics(strategy):
    # The feature has the opposite sign in the rows of weight 0.001.
    has_low_weight = np.arange(2000) % 3 > 0
    rows = ROWS[["outcome"]].assign(
        x=np.where(has_low_weight, -ROWS.amount, ROWS.amount), w=np.where(has_low_weight, 0.001, 1)
    )
    result = run_untracked(rows, weight="w", families={"logistic": {"params": {"C": 1}}}, strategies=[strategy])
    winner = result.winner
    assert min(entry.member.coefficients[0] for entry in winner.model.members) > 1
    test_rows = rows.iloc[result.metadata.test_rows["row"]]
    flags = winner.test.scores.scores >= winner.model.threshold
    expected = recall_score(test_rows.outcome == "fraud", flags, sample_weight=test_rows.w)
    assert winner.test.estimates["recall"].estimate == pytest.approx(expected)


def test_baseline_wins_despite_an_insignificantly_better_candidate():
    results = [run_untracked(generate_table(seed=seed), families=["logistic"], trials=1) for seed in range(4)]
    assert {result.winner.name for result in results} == {"logistic/none"}
    best_names = {
        max(result.candidates, key=lambda candidate: candidate.validation.estimates["average_precision"].estimate).name
        for result in results
    }
    assert best_names != {"logistic/none"}


def test_significantly_better_candidate_wins_over_the_baseline():
    # Without oversampling, no tree split satisfies min_child_weight=60.
    families = {"xgboost": {"params": {"min_child_weight": 60, "n_estimators": 20}}}
    strategies = {"none": None, "random_over": {"params": {"ratio": 1}}}
    assert run_untracked(ROWS, families=families, strategies=strategies).winner.name == "xgboost/random_over"


def test_subgroup_tpr_counts_every_test_positive():
    result = run_untracked(ROWS, subgroup="colour", **SINGLE_CANDIDATE)
    rates = result.winner.subgroup_rates.query("rate == 'tpr'").set_index("subgroup")
    test_rows = ROWS.iloc[result.metadata.test_rows["row"]]
    assert rates["of"].to_dict() == test_rows[test_rows.outcome == "fraud"].colour.value_counts().to_dict()


def test_no_skill_is_not_reported_for_informative_features():
    assert "no_skill" not in get_codes(run_untracked(generate_table(), **SINGLE_CANDIDATE).findings)
