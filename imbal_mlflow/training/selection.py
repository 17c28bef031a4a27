"""Select the winner among the fitted candidates by their validation scores."""

from collections.abc import Sequence

from ..stats.pairs import compare_pairs
from ..stats.runs import ScoredRun
from .finalization import FittedCandidate
from .objective import Objective

BASELINE_STRATEGY = "none"
# Two-sided, so a rebalanced candidate that is no better replaces the baseline in at most 1 study in 20.
SELECTION_CONFIDENCE_LEVEL = 0.9


def select_winner(candidates: Sequence[FittedCandidate], objective: Objective) -> FittedCandidate:
    """Select one candidate per family, and return the best of those."""
    by_family: dict[str, list[FittedCandidate]] = {}
    for fitted in candidates:
        by_family.setdefault(fitted.candidate.family_name, []).append(fitted)
    return _select_best([_select_within_family(group, objective) for group in by_family.values()], objective)


def _select_within_family(candidates: Sequence[FittedCandidate], objective: Objective) -> FittedCandidate:
    """Return the candidate with `BASELINE_STRATEGY`, unless another is significantly better."""
    baseline = next((fitted for fitted in candidates if fitted.candidate.strategy_name == BASELINE_STRATEGY), None)
    if baseline is None:
        return _select_best(candidates, objective)
    if baseline.validation is None:
        return baseline
    alternatives = [fitted for fitted in candidates if fitted is not baseline]
    if _select_best([baseline, *alternatives], objective) is baseline:
        return baseline
    baseline_run = _build_validation_run(baseline, objective)
    pairs = [(_build_validation_run(fitted, objective), baseline_run) for fitted in alternatives]
    differences = compare_pairs(
        pairs, objective.metric, objective.empirical_policy, objective.prevalence, level=SELECTION_CONFIDENCE_LEVEL
    )
    significantly_better = [
        fitted for fitted, difference in zip(alternatives, differences, strict=True) if difference.verdict == "better"
    ]
    return _select_best([baseline, *significantly_better], objective)


def _build_validation_run(fitted: FittedCandidate, objective: Objective) -> ScoredRun:
    assert fitted.validation is not None
    return ScoredRun(
        fitted.name,
        fitted.validation,
        threshold=objective.empirical_policy.choose_threshold(fitted.validation, objective.prevalence),
    )


def _select_best(candidates: Sequence[FittedCandidate], objective: Objective) -> FittedCandidate:
    """Return the candidate with the best validation objective: the first on a tie, or without validation rows."""

    def compute_objective_value(fitted: FittedCandidate) -> float:
        if fitted.validation is None:
            return 0
        return objective.to_maximized(objective.compute_value(fitted.validation))

    return max(candidates, key=compute_objective_value)
