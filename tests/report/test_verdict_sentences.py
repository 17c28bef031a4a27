"""The wording of a study's verdict."""

from dataclasses import replace

from support import SINGLE_CANDIDATE, generate_table, run_untracked

from imbal_mlflow.report.verdicts import describe_study


def test_verdict_states_whether_the_winner_has_the_best_validation_objective(study):
    result = study.study
    best = max(result.candidates, key=lambda candidate: candidate.validation.estimates["average_precision"].estimate)
    baseline = next(
        candidate for candidate in result.candidates if candidate.strategy == "none" and candidate is not best
    )
    assert "by average precision" in describe_study(replace(result, winner=best))[0]
    winner_sentence, explanation, *_ = describe_study(replace(result, winner=baseline))
    assert "by average precision" not in winner_sentence
    assert explanation.startswith(f"{best.name} has a better validation")


def test_verdict_states_the_saving_against_the_no_alert_baseline():
    result = run_untracked(generate_table(), threshold="cost", costs={"miss": 10}, **SINGLE_CANDIDATE)
    baseline_cost = 10_000 * result.no_alert_baseline["cost"].estimate
    saving = baseline_cost - 10_000 * result.winner.test.estimates["cost"].estimate
    expected = f"against {baseline_cost:,.0f} for flagging nothing. The saving is {saving:,.0f} ("
    assert expected in " ".join(describe_study(result))


def test_verdict_states_that_no_threshold_meets_the_policy():
    rows = generate_table(4000)
    result = run_untracked(rows, threshold="min_precision=0.7", drop=["amount", "level"], **SINGLE_CANDIDATE)
    verdict = " ".join(describe_study(result))
    assert "It flags nothing" in verdict
    assert "flags scores" not in verdict
