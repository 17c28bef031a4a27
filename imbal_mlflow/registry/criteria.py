"""The conditions of the promotion gate: requirements on metrics, and non-inferiority to the champion."""

import math
import re
from dataclasses import dataclass

from ..runtime.decision.policies import Policy
from ..runtime.errors import InputError, parse_fraction, suggest_alternative
from ..runtime.metrics.formulas import METRICS
from ..stats.comparison import COMPARED_METRICS, THRESHOLD_METRICS
from ..stats.differences import Difference
from ..stats.estimates import Interval
from ..stats.pairs import compare_pairs
from ..stats.runs import ScoredRun

_NUMBER_PATTERN = r"(\d*\.?\d+(?:e-?\d+)?)\s*(%?)"
_REQUIREMENT_PATTERN = re.compile(rf"(\w+)\s*([<>])=?\s*{_NUMBER_PATTERN}(?:\s*(?:@|at)\s*{_NUMBER_PATTERN})?")
_REQUIREMENT_METRICS = (*COMPARED_METRICS, *(f"retuned_{metric}" for metric in THRESHOLD_METRICS))


@dataclass(frozen=True, kw_only=True)
class Requirement:
    """A floor or a cap on a test metric. A `retuned_` metric uses a threshold retuned at the prevalence."""

    metric: str
    is_floor: bool
    limit: float
    prevalence: float | None = None

    @classmethod
    def parse_text(cls, text: str) -> Requirement:
        if not (match := _REQUIREMENT_PATTERN.fullmatch(text.strip().lower())):
            raise InputError(
                f"require={text!r} cannot be read. Use the format 'recall>=0.6' or 'precision>=0.2@0.001'.",
                code="invalid_requirement",
            )
        metric, operator, limit_digits, limit_unit, prevalence_digits, prevalence_unit = match.groups()
        if metric not in _REQUIREMENT_METRICS:
            raise InputError(
                f"require={text!r} has the unknown metric {metric!r}. "
                f"{suggest_alternative(metric, _REQUIREMENT_METRICS)}",
                code="unknown_metric",
            )
        limit = _parse_number(limit_digits, limit_unit)
        if METRICS[metric.removeprefix("retuned_")].is_fraction and limit > 1:
            parse_fraction(f"limit on {metric}", limit)  # Raises InputError, with a hint about percentages.
        prevalence = None
        if prevalence_digits is not None:
            prevalence = parse_fraction("prevalence", _parse_number(prevalence_digits, prevalence_unit))
        return cls(metric=metric, is_floor=operator == ">", limit=limit, prevalence=prevalence)

    def measure_metric(self, run: ScoredRun, prevalence: float) -> Interval:
        base_metric = self.metric.removeprefix("retuned_")
        threshold = run.test_threshold if base_metric == self.metric else run.retune_threshold(prevalence)
        return run.measure_metrics([base_metric], prevalence=prevalence, threshold=threshold)[base_metric]

    def is_met(self, interval: Interval) -> bool:
        """Return whether the unfavourable bound of `interval` meets `limit`. A NaN bound does not."""
        return bool(interval.low >= self.limit if self.is_floor else interval.high <= self.limit)


def _parse_number(digits: str, unit: str) -> float:
    return float(digits) / 100 if unit == "%" else float(digits)


def choose_comparison_policy(challenger: ScoredRun, champion: ScoredRun, metric: str, prevalence: float) -> Policy:
    """Return the policy that sets the operating point at which the two runs are compared.

    It is the champion's budget, cap or floor if that policy optimizes `metric`, and otherwise a budget equal to the
    champion's alert rate. The champion determines it, because a challenger could choose one that favours itself.
    The challenger's alert rate is used only if the champion's is 0 or NaN.
    """
    if champion.policy.constrained_metric and metric == champion.policy.metric:
        return champion.policy
    alert_rates = (run.compute_alert_rate(prevalence) for run in (champion, challenger))
    return Policy("budget", next((rate for rate in alert_rates if rate > 0), math.nan))


def check_non_inferiority(
    challenger: ScoredRun, champion: ScoredRun, metric: str, policy: Policy, prevalence: float, margin: float
) -> tuple[Difference, bool]:
    """Return the paired difference in `metric`, and whether its unfavourable bound is worse by at most `margin`."""
    [difference] = compare_pairs([(challenger, champion)], metric, policy, prevalence)
    return difference, bool(difference.low >= -margin if METRICS[metric].sign > 0 else difference.high <= margin)
