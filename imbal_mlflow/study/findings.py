"""Checks that run after the fits: on the winner's scores, and on convergence and truncation."""

from collections.abc import Collection

from ..data.findings import NO_SKILL, Finding
from ..evaluation.skill import check_score_direction, format_roc_auc, has_skill
from ..runtime.metrics.formulas import build_operating_point, compute_metric
from ..stats.resolution import describe_unresolved_fpr
from .metadata import StudyMetadata
from .result import CandidateResult

MIN_BUDGET_UTILIZATION = 0.9  # fraction of the budget; a lower alert rate is reported as `budget_ties`


def check_winner(nested_cv: CandidateResult, metadata: StudyMetadata, *, is_truncated: bool) -> list[Finding]:
    """Return the findings on the winner. `is_truncated` is whether the time limit truncated one of its fits."""
    return [*_check_skill(nested_cv, metadata, is_truncated=is_truncated), *_check_threshold(nested_cv, metadata)]


def check_fits(not_converged: Collection[str], truncated: Collection[str]) -> list[Finding]:
    """Return findings for the names of the candidates that did not converge, or were truncated, in any fit."""
    findings = []
    if not_converged:
        evidence = f"The solver reached `max_iter` before it converged, in {', '.join(sorted(not_converged))}."
        remedy = "Raise `max_iter` under the family's `params`."
        findings.append(Finding(code="not_converged", severity="warning", evidence=evidence, remedy=remedy))
    if truncated:
        evidence = f"The time limit left too few rows or iterations for {', '.join(sorted(truncated))}."
        remedy = "They may do better with a longer --time-limit, or with fewer candidates."
        findings.append(Finding(code="cut_short", severity="note", evidence=evidence, remedy=remedy))
    return findings


def _check_skill(nested_cv: CandidateResult, metadata: StudyMetadata, *, is_truncated: bool) -> list[Finding]:
    evaluation = nested_cv.evaluation
    assert evaluation.scores is not None
    roc_auc = evaluation.estimates["roc_auc"]
    direction_findings = check_score_direction(nested_cv.run, roc_auc)
    if has_skill(evaluation.estimates, metadata.declared_prevalence or evaluation.scores.prevalence):
        return direction_findings
    evidence = (
        f"The pick is not clearly better than chance: its ROC-AUC is {format_roc_auc(roc_auc)}, where chance has 0.5."
    )
    if direction_findings:
        remedy = "Do not rely on it."
    elif is_truncated:
        remedy = "Do not rely on it. The time limit cut its fit short, so try a longer --time-limit first."
    else:
        remedy = "Do not rely on it. Bring more positives, or better features."
    return [Finding(code=NO_SKILL, severity="warning", evidence=evidence, remedy=remedy), *direction_findings]


def _check_threshold(nested_cv: CandidateResult, metadata: StudyMetadata) -> list[Finding]:
    run, policy, findings = nested_cv.run, nested_cv.model.policy, []
    if run.test and (
        evidence := describe_unresolved_fpr(
            run.test, nested_cv.test.estimates, prevalence=run.prevalence, threshold=run.test_threshold
        )
    ):
        findings.append(Finding(code="unresolved_fpr", severity="warning", evidence=evidence))
    if run.tuning is None:
        return findings
    point = build_operating_point(run.tuning, prevalence=metadata.objective.prevalence, threshold=run.threshold)
    alert_rate = compute_metric("alert_rate", point)[0]
    if not alert_rate:
        evidence = f"No threshold that flags anything meets the policy ({policy}), so the model flags nothing."
        remedy = "Loosen the policy, or bring better features."
        findings.append(Finding(code="nothing_flagged", severity="warning", evidence=evidence, remedy=remedy))
    elif policy.name == "budget" and alert_rate < MIN_BUDGET_UTILIZATION * policy.value:
        evidence = (
            f"Rows tie at the next score down, so only {alert_rate:.2%} are flagged rather than overrun the budget."
        )
        remedy = "Add a feature that tells those rows apart."
        findings.append(Finding(code="budget_ties", severity="warning", evidence=evidence, remedy=remedy))
    return findings + _check_constraint(nested_cv)


def _check_constraint(nested_cv: CandidateResult) -> list[Finding]:
    """Return a finding if the test estimate violates the policy's budget, cap or floor."""
    policy = nested_cv.model.policy
    if not (metric := policy.checked_metric):
        return []
    interval = nested_cv.test.estimates[metric]
    if metric in ("recall", "precision"):
        is_violated, is_significant = interval.estimate < policy.value, interval.high < policy.value
    else:
        is_violated, is_significant = interval.estimate > policy.value, interval.low > policy.value
    if not is_violated:
        return []
    code, metric_label, violation = {
        "alert_rate": ("budget_overrun", "the alert rate", "over the budget"),
        "fpr": ("cap_exceeded", "the FPR", "over the cap"),
    }.get(metric, ("floor_missed", metric, "under the floor"))
    evidence = (
        f"On the test rows {metric_label} is {100 * interval.estimate:.4g}%, {violation} of {100 * policy.value:.4g}%."
    )
    if is_significant:
        remedy = "That is beyond sampling error. Tighten the policy, for a margin."
        return [Finding(code=code, severity="warning", evidence=evidence, remedy=remedy)]
    return [Finding(code=code, severity="note", evidence=evidence, remedy="That is within sampling error.")]
