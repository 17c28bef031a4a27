"""Tests of a scorer against chance, which use the same intervals that are reported."""

from collections.abc import Iterable

from ..data.findings import Finding
from ..stats.estimates import Estimates, Interval
from ..stats.runs import ScoredRun

REVERSED_SCORES = "reversed_scores"
SKILL_METRICS = ("roc_auc", "average_precision")
# Minimum ratio of average precision to prevalence that counts as skill. A random ranking has a ratio of 1, but with
# few positives the estimate is biased well above that.
MIN_SKILL_LIFT = 2
CHANCE_ROC_AUC = 0.5


def has_skill(estimates: Estimates, prevalence: float) -> bool:
    """Return whether the lower bound of one of `SKILL_METRICS`, measured at `prevalence`, is clearly above chance."""
    return estimates["roc_auc"].low > CHANCE_ROC_AUC or estimates["average_precision"].low > MIN_SKILL_LIFT * prevalence


def is_reversed(run: ScoredRun, roc_auc: Interval) -> bool:
    """Return whether the interval `roc_auc` of the test scores of `run` is entirely below chance."""
    scores = run.test
    if scores is None:
        return False
    # Pooled cross-validation scores of a model without skill have a ROC-AUC that is biased below 0.5.
    is_cross_fitted = bool(run.study) and scores.folds is not None and not scores.within_folds
    return roc_auc.high < CHANCE_ROC_AUC and not is_cross_fitted


def check_score_direction(run: ScoredRun, roc_auc: Interval, label: str = "") -> list[Finding]:
    """Return the finding `reversed_scores` if `is_reversed` holds. `label` names `run` among several runs."""
    if not is_reversed(run, roc_auc):
        return []
    subject = f"The scores of {label}" if label else "The scores"
    evidence = (
        f"{subject} run the other way: rows labelled {run.positive!r} score lower than the others. The ROC-AUC is "
        f"{format_roc_auc(roc_auc)}, where chance has 0.5."
    )
    if run.study:
        remedy = "Check that the labels and the columns are coded alike in the test rows and in the training rows."
    else:
        remedy = (
            f"Check the positive label, and pass scores that rise with {run.positive!r}: that class's column of "
            "predict_proba, or the negated score of an anomaly detector."
        )
    return [Finding(code="reversed_scores", severity="warning", evidence=evidence, remedy=remedy)]


def add_direction_warning(estimates: Estimates, findings: Iterable[Finding]) -> Estimates:
    """Return `estimates` with a `reason` for ROC-AUC, if `findings` has one with the code `reversed_scores`."""
    if not any(finding.code == REVERSED_SCORES for finding in findings):
        return estimates
    reason = f"{REVERSED_SCORES}: positives score below negatives"
    return estimates | {"roc_auc": estimates["roc_auc"]._replace(reason=reason)}


def format_roc_auc(roc_auc: Interval) -> str:
    return f"{roc_auc.estimate:.3f} ({roc_auc.low:.3f} to {roc_auc.high:.3f})"
