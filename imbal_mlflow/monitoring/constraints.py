"""Check a model's constraint (its cap, floor or budget) on a batch."""

from dataclasses import dataclass
from typing import Literal

from ..runtime.decision.constraints import compute_upper_bound
from ..runtime.models.saved_model import SavedModel
from ..stats.estimates import CONFIDENCE_LEVEL, Estimates, Interval

ConstraintOutcome = Literal["held", "broken", "cannot tell", "not measured"]


@dataclass(frozen=True, kw_only=True)
class ConstraintCheck:
    metric: str
    limit: float
    interval: Interval
    outcome: ConstraintOutcome
    is_lower_bound: bool = False  # `interval` is only a lower bound on the metric


def check_constraint(
    model: SavedModel, estimates: Estimates, false_alarm_rate: Interval | None
) -> ConstraintCheck | None:
    """Check the constraint of `model`, if it has one. It is "broken" only if the entire interval violates the limit.

    `false_alarm_rate` is the false alarms' share of all rows, which is a lower bound on the FPR.
    """
    metric, limit = model.policy.checked_metric, model.policy.value
    if not metric:
        return None
    interval = estimates[metric]
    if interval.reason:
        if metric == "fpr" and false_alarm_rate and false_alarm_rate.low > limit:
            return ConstraintCheck(
                metric=metric, limit=limit, interval=false_alarm_rate, outcome="broken", is_lower_bound=True
            )
        return ConstraintCheck(metric=metric, limit=limit, interval=interval, outcome="not measured")
    if metric in ("recall", "precision"):
        is_violated, is_satisfied = interval.high < limit, interval.low >= limit
    else:
        is_violated, is_satisfied = interval.low > _compute_tolerated_limit(model), interval.high <= limit
    outcome: ConstraintOutcome
    if is_violated:
        outcome = "broken"
    elif is_satisfied:
        outcome = "held"
    else:
        outcome = "cannot tell"
    return ConstraintCheck(metric=metric, limit=limit, interval=interval, outcome=outcome)


def _compute_tolerated_limit(model: SavedModel) -> float:
    """Return the limit plus the sampling error of the tuning rows, unless it is guaranteed.

    A budget is met only on average, so a batch may exceed it by that error.
    """
    if model.policy.has_guarantee or model.tuning is None:
        return model.policy.value
    return float(
        compute_upper_bound(model.policy.value, model.tuning.negatives.effective_count, (1 + CONFIDENCE_LEVEL) / 2)
    )
