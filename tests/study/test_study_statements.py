"""What a study says about a second site, truncated fits, a dominant column and a winner without skill."""

import re
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from support import SINGLE_CANDIDATE, build_plan, generate_table, get_codes, run_untracked

import imbal_mlflow as im
from imbal_mlflow.report.formatting import format_interval
from imbal_mlflow.report.frames import build_contrasts_frame
from imbal_mlflow.report.report_data import build_study_report
from imbal_mlflow.report.verdicts import describe_candidate, describe_study
from imbal_mlflow.study.outer_loop import fit_outer_folds, run_plan
from imbal_mlflow.study.scoring import evaluate_study

THREE_STRATEGIES = SINGLE_CANDIDATE | {"strategies": ["none", "class_weight", "random_over"]}


@pytest.mark.parametrize(("test_prevalence", "conclusion"), [(0.15, "too low"), (0.02, "too high")])
def test_calibration_of_a_second_site_is_shown_beside_its_projection(test_prevalence, conclusion):
    test_rows = generate_table(3000, seed=1, prevalence=test_prevalence)
    result = run_untracked(
        generate_table(prevalence=0.06), test_rows, prevalence=0.06, **SINGLE_CANDIDATE | {"split": {}}
    )
    scores, ratio = result.winner.test.scores, result.winner.test.sampled["observed_over_expected"]
    assert ratio.estimate == pytest.approx(scores.labels.sum() / scores.scores.sum())
    report = build_study_report(result, "study")
    expected = f"observed over expected is {format_interval(ratio)}: the probabilities are {conclusion}"
    assert expected in " ".join(report.verdict)
    [table] = [table for table in report.tables if "observed over expected" in table.header]
    assert [row[0][0] for row in table.rows] == ["as sampled", "projected to 6%"]
    assert table.rows[0][-1][0] == f"{ratio.estimate:.3f}"


def test_expired_deadline_gives_no_verdict_on_rebalancing():
    result = run_plan(build_plan(generate_table(4000), **THREE_STRATEGIES), deadline=0)
    assert "cut_short" in get_codes(result.findings)
    differences = build_contrasts_frame(result)
    assert list(differences.verdict) == ["cannot tell"] * 2
    assert differences.cut_short.all()
    assert differences[["low", "high", "gain_at_most"]].isna().all(axis=None)
    assert "Rebalancing was not judged: in every comparison, the time limit" in " ".join(describe_study(result))
    assert "not judged" in " ".join(describe_candidate(result, result["logistic/class_weight"]))


@pytest.fixture(scope="module")
def complete_fits():
    plan = build_plan(generate_table(), margin=0.5, **THREE_STRATEGIES | {"split": {"outer_folds": 2, "folds": 2}})
    return plan, *fit_outer_folds(plan)


@pytest.mark.parametrize(
    ("truncated", "verdicts", "summary"),
    [
        (set(), ["no gain", "no gain"], "Rebalancing does not help here"),
        ({"logistic/random_over"}, ["no gain", "cannot tell"], "Rebalancing was judged only in part"),
        ({"logistic/none"}, ["cannot tell", "cannot tell"], "Rebalancing was not judged"),
    ],
)
def test_one_truncated_fold_on_either_side_removes_the_verdict(complete_fits, truncated, verdicts, summary):
    plan, saved_fit, (first_fold, second_fold) = complete_fits
    result = evaluate_study(plan, saved_fit, [replace(first_fold, truncated=truncated), second_fold])
    assert [contrast.difference.verdict for contrast in result.contrasts] == verdicts
    [sentence] = [sentence for sentence in describe_study(result) if sentence.startswith("Rebalancing")]
    assert sentence.startswith(summary)


def test_dominant_column_states_the_metrics_before_and_after_shuffling():
    rows = generate_table(4000)[["amount", "visits", "outcome"]]
    rows["amount"] += 1.0 * (rows.outcome == "fraud")
    result = run_untracked(rows, prevalence=0.001, **SINGLE_CANDIDATE)
    [finding] = [finding for finding in result.findings if finding.code == "dominant_column"]
    before, after, chance, roc_auc_before, roc_auc_after = map(float, re.findall(r"\d\.\d+", finding.evidence))
    assert before - after == pytest.approx(result.importance.importance[0], abs=0.002)
    assert chance == 0.001 < after
    assert roc_auc_before == pytest.approx(result.winner.test.estimates["roc_auc"].estimate, abs=0.02)
    assert 0.5 < roc_auc_after < roc_auc_before
    assert "no skill" not in finding.evidence


@pytest.mark.slow
def test_winner_without_skill_gets_no_register_step(experiment):
    def list_registered_run_ids(run_id):
        return re.findall(r" register (\w+)", mlflow.artifacts.load_text(f"runs:/{run_id}/report.html"))

    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 5))).assign(outcome=np.arange(1000) % 12 == 0)
    unskilled = im.run_study(data=noise, target="outcome", **SINGLE_CANDIDATE)
    skilled = im.run_study(data=generate_table(), target="outcome", **SINGLE_CANDIDATE)
    assert "no_skill" in get_codes(unskilled.findings)
    assert list_registered_run_ids(unskilled.run_id) == []
    assert list_registered_run_ids(skilled.run_id) == [skilled.run_id]
    for studies, expected in (([unskilled], []), ([unskilled, skilled], [skilled.run_ids[skilled.winner]])):
        assert list_registered_run_ids(im.compare(studies, prevalences=[0.05]).attrs["run_id"]) == expected
