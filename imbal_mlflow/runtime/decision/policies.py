"""Threshold policies: each chooses a threshold from labelled scores and a prevalence."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from ..metrics.formulas import METRICS, build_operating_point, compute_f_beta, project_precision
from ..metrics.scores import Array, Scores, concatenate_scores
from .constraints import (
    RECALL_LEVELS,
    compute_max_fpr_confidence,
    compute_max_precision_confidence,
    compute_max_recall_confidence,
    compute_upper_bound,
    compute_worst_fpr,
)
from .rules import DECISION_RULES, DecisionRule

TOLERANCE = 1e-12  # for rounding error, where a metric is compared with its maximum or its constraint


@dataclass(frozen=True)
class Policy:
    name: str = "f_beta"
    value: float = 1.0
    _: KW_ONLY
    confidence: float = 0.0  # with which the constraint must hold on new rows; 0 for the empirical rule
    decision_rule: DecisionRule = field(default_factory=DecisionRule)

    @property
    def has_guarantee(self) -> bool:
        return self.confidence > 0 and POLICY_TYPES[self.name].max_confidence is not None

    @property
    def metric(self) -> str:
        """The metric by which two scorers under this policy are compared."""
        return f"f{self.value:f}".rstrip("0").rstrip(".") if self.name == "f_beta" else POLICY_TYPES[self.name].metric

    @property
    def constrained_metric(self) -> str | None:
        """The metric that `value` constrains, if any."""
        return POLICY_TYPES[self.name].constrained_metric

    @property
    def checked_metric(self) -> str | None:
        """The metric whose constraint new rows can violate. It is None if the decision rule enforces the budget."""
        return None if self.decision_rule.enforces_budget else self.constrained_metric

    def __str__(self) -> str:
        if description := self.decision_rule.describe_policy():
            return description
        description = POLICY_TYPES[self.name].description.format(value=self.value, percent=f"{100 * self.value:.4g}%")
        return f"{description}, with {100 * self.confidence:.4g}% confidence" if self.has_guarantee else description

    def choose_threshold(self, scores: Scores, prevalence: float) -> float:
        return float(POLICY_TYPES[self.name].choose_threshold(scores, self, prevalence))

    def compute_objective(self, scores: Scores, prevalence: float) -> float:
        """Return the objective value of a search under this policy: its `metric` at its empirical threshold."""
        threshold = replace(self, confidence=0).choose_threshold(scores, prevalence)
        point = build_operating_point(scores, prevalence=prevalence, threshold=threshold)
        return float(METRICS[self.metric].formula(point))

    def compress_scores(self, scores: Scores) -> Scores:
        """Return fewer rows, from which this policy chooses the same threshold at any prevalence up to 0.5.

        A threshold is either a positive's score, or among the top negatives that an alert rate or FPR constraint
        can flag. The other negatives between two positives are merged into one row with their total weight.
        """
        if self.has_guarantee:
            return scores  # The confidence bounds depend on the row counts.
        negatives = scores.select_rows(np.flatnonzero(~scores.labels)[np.argsort(scores.scores[~scores.labels])])
        weights = np.ones(len(negatives.labels)) if negatives.weights is None else negatives.weights
        max_fpr = 2 * self.value if self.constrained_metric in ("alert_rate", "fpr") else 0
        boundaries = np.searchsorted(negatives.scores, scores.positives.scores)
        top_indices = np.flatnonzero(weights.cumsum() >= (1 - max_fpr) * weights.sum() - weights.max())
        starts = np.unique(np.concatenate([[0], boundaries[boundaries < len(weights)], top_indices]))
        merged_weights = np.add.reduceat(weights, starts)
        merged_costs = None
        if negatives.costs is not None:
            merged_costs = np.add.reduceat(weights * negatives.costs, starts) / merged_weights
        positives = scores.positives
        positive_rows = Scores(
            labels=np.ones(len(positives), bool),
            scores=positives.scores,
            weights=positives.apply_weights(np.ones(len(positives))),
            costs=positives.costs,
        )
        negative_rows = Scores(
            labels=np.zeros(len(starts), bool),
            scores=negatives.scores[starts],
            weights=merged_weights,
            costs=merged_costs,
        )
        return concatenate_scores([positive_rows, negative_rows])

    def compute_max_confidence(self, *, positive_count: float, negative_count: float, prevalence: float) -> float:
        """Return the confidence that a perfect scorer reaches with `positive_count` and `negative_count` rows."""
        formula = POLICY_TYPES[self.name].max_confidence
        return 1.0 if formula is None else formula(self.value, positive_count, negative_count, prevalence)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "value": self.value,
            "confidence": self.confidence,
            "decision_rule": self.decision_rule.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Policy:
        return cls(
            name=stored["name"],
            value=stored["value"],
            confidence=stored["confidence"],
            decision_rule=DECISION_RULES[stored["decision_rule"]["kind"]].from_dict(stored["decision_rule"]),
        )


def _compute_no_alert_threshold(scores: Scores) -> float:
    """Return a threshold above every score and above 1."""
    return float(np.nextafter(max(scores.score_range[1], 1.0), np.inf))


def _select_best_threshold(thresholds: Array, objective_values: Array) -> float:
    """Return the lowest of the ascending `thresholds` that tie for the maximum of `objective_values`."""
    max_value = objective_values.max()
    return thresholds[np.argmax(objective_values >= max_value - TOLERANCE * abs(max_value))]


def _find_lowest_threshold(scores: Scores, is_feasible: Callable[[float], Any]) -> float:
    """Return the lowest distinct score that `is_feasible`. The predicate must hold for every higher score too."""
    index = bisect_left(scores.distinct_scores, True, key=lambda threshold: bool(is_feasible(threshold)))
    return scores.distinct_scores[index] if index < len(scores.distinct_scores) else _compute_no_alert_threshold(scores)


# Lowering a threshold to a negative's score only adds false positives, so sweeps evaluate only the positives' scores.


def _choose_f_beta_threshold(scores: Scores, policy: Policy, prevalence: float) -> float:
    thresholds = np.unique(scores.positives.scores)
    point = build_operating_point(scores, prevalence=prevalence, threshold=thresholds)
    return _select_best_threshold(thresholds, compute_f_beta(point, policy.value))


def _choose_cost_threshold(scores: Scores, _policy: Policy, prevalence: float) -> float:
    thresholds = np.append(np.unique(scores.positives.scores), _compute_no_alert_threshold(scores))
    point = build_operating_point(scores, prevalence=prevalence, threshold=thresholds)
    return _select_best_threshold(thresholds, -METRICS["cost"].formula(point))


def _choose_budget_threshold(scores: Scores, policy: Policy, prevalence: float) -> float:
    def is_feasible(threshold: float) -> bool:
        point = build_operating_point(scores, prevalence=prevalence, threshold=threshold)
        return METRICS["alert_rate"].formula(point) <= policy.value * (1 + TOLERANCE)

    return _find_lowest_threshold(scores, is_feasible)


def _choose_max_fpr_threshold(scores: Scores, policy: Policy, _prevalence: float) -> float:
    negatives = scores.negatives

    def is_feasible(threshold: float) -> bool:
        fpr = negatives.compute_flag_rate(threshold)
        return compute_upper_bound(fpr, negatives.effective_count, policy.confidence) <= policy.value

    return _find_lowest_threshold(scores, is_feasible)


def _choose_min_recall_threshold(scores: Scores, policy: Policy, _prevalence: float) -> float:
    positives = scores.positives
    thresholds = np.unique(positives.scores)
    miss_rates = 1 - positives.compute_flag_rate(thresholds)
    recall_lower_bounds = 1 - compute_upper_bound(miss_rates, positives.effective_count, policy.confidence)
    feasible = thresholds[recall_lower_bounds >= policy.value - TOLERANCE]
    return feasible[-1] if len(feasible) else min(scores.score_range[0], 0.0)


def _choose_min_precision_threshold(scores: Scores, policy: Policy, prevalence: float) -> float:
    positives, negatives = scores.positives, scores.negatives
    if policy.confidence:
        thresholds = np.quantile(positives.scores, 1 - RECALL_LEVELS, method="lower")
        tpr, fpr = positives.compute_flag_rate(thresholds), negatives.compute_flag_rate(thresholds)
        fpr = compute_worst_fpr(tpr, fpr, positives.effective_count, negatives.effective_count, policy.confidence)
    else:
        thresholds = np.unique(positives.scores)
        tpr, fpr = positives.compute_flag_rate(thresholds), negatives.compute_flag_rate(thresholds)
    feasible = thresholds[project_precision(tpr=tpr, fpr=fpr, prevalence=prevalence) >= policy.value - TOLERANCE]
    return feasible.min() if len(feasible) else _compute_no_alert_threshold(scores)


@dataclass(frozen=True)
class PolicyType:
    choose_threshold: Callable[[Scores, Policy, float], float]
    _: KW_ONLY
    metric: str
    description: str
    constrained_metric: str | None = None
    max_confidence: Callable[[float, float, float, float], float] | None = None  # if it supports a guarantee


POLICY_TYPES = {
    "f_beta": PolicyType(_choose_f_beta_threshold, metric="f1", description="best F{value:g}"),
    "cost": PolicyType(_choose_cost_threshold, metric="cost", description="lowest expected cost"),
    "budget": PolicyType(
        _choose_budget_threshold,
        metric="recall",
        description="flag at most {percent} of cases",
        constrained_metric="alert_rate",
    ),
    "max_fpr": PolicyType(
        _choose_max_fpr_threshold,
        metric="recall",
        description="FPR at most {percent}",
        constrained_metric="fpr",
        max_confidence=compute_max_fpr_confidence,
    ),
    "min_recall": PolicyType(
        _choose_min_recall_threshold,
        metric="precision",
        description="recall at least {percent}",
        constrained_metric="recall",
        max_confidence=compute_max_recall_confidence,
    ),
    "min_precision": PolicyType(
        _choose_min_precision_threshold,
        metric="recall",
        description="precision at least {percent}",
        constrained_metric="precision",
        max_confidence=compute_max_precision_confidence,
    ),
    "fixed": PolicyType(
        lambda _scores, policy, _prevalence: policy.value, metric="f1", description="fixed at {value:g}"
    ),
}
