"""A budget of so many alerts in each hour, day or week."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..errors import InputError
from ..metrics.scores import Array
from ..schema.columns import DateColumn
from ..schema.roles import Roles
from ..schema.table_schema import Schema
from .periods import PERIOD_SECONDS, floor_to_period
from .rules import DECISION_RULES, DecisionRule, RuleInputs


@DECISION_RULES.register
@dataclass(frozen=True, kw_only=True)
class PeriodBudget(DecisionRule):
    """Flags the `limit` rows of highest priority in each `period`. A tie goes to the earlier row."""

    kind = "period_budget"
    is_rowwise = False
    needs_times = True
    enforces_budget = True

    limit: int
    period: str

    @classmethod
    def parse_text(cls, text: str) -> Self:
        """`text` is a validated `threshold.budget`, such as "200/day"."""
        limit, period = text.split("/")
        return cls(limit=int(limit), period=period)

    def find_suppressed(self, inputs: RuleInputs, above_threshold: Array) -> Array:
        periods = floor_to_period(inputs.times, self.period)
        order = np.lexsort((-inputs.priorities, ~above_threshold, periods))
        ranks = np.empty(len(order), np.intp)
        ranks[order] = np.arange(len(order)) - np.searchsorted(periods[order], periods[order])
        return ranks >= self.limit

    def fit_policy_value(self, value: float, *, seconds: Array, since: float, roles: Roles, schema: Schema) -> float:
        """Return the share of the most recent rows that `limit` comes to."""
        self._check_columns(seconds, roles, schema)
        return min(self.limit / self._estimate_rows_per_period(seconds, since), 1.0)

    def _check_columns(self, seconds: Array, roles: Roles, schema: Schema) -> None:
        assert roles.time is not None
        subject, time_name = f"A budget per {self.period} requires", roles.time.name
        if not isinstance(roles.time, DateColumn):
            raise InputError(
                f"{subject} dates, but the time column {time_name!r} holds numbers without a unit. "
                "Pass their unit, such as --time-unit s.",
                code="missing_time_unit",
            )
        if self.period == "hour" and not (seconds % PERIOD_SECONDS["day"]).any():
            raise InputError(
                f"{subject} the time of day, but the time column {time_name!r} has only dates. Use a budget per day.",
                code="missing_time_of_day",
            )
        for cost in roles.costs.values():
            if isinstance(cost, str) and cost not in schema.number_names:
                raise InputError(
                    f"{subject} each row's cost at prediction time, so the cost column {cost!r} must be a numeric "
                    "feature of the model. Keep it as a feature, or pass that cost as a number.",
                    code="cost_column_not_feature",
                )

    def _estimate_rows_per_period(self, seconds: Array, since: float) -> float:
        """Return the mean row count of a non-empty period, from `since` on and over at least one period."""
        period_seconds, distinct = PERIOD_SECONDS[self.period], np.unique(seconds)
        # A date without a time of day covers its whole day.
        end = distinct[-1] + min(np.diff(distinct).min(initial=period_seconds), period_seconds)
        recent = seconds[seconds >= min(since, end - period_seconds)]
        non_empty_count = len(np.unique(floor_to_period(recent, self.period)))
        return len(recent) / min((end - recent.min()) / period_seconds, non_empty_count)

    @property
    def shortest_period(self) -> str:
        return self.period

    def describe_policy(self) -> str:
        return f"flag at most the best {self.limit:,} cases {'an' if self.period == 'hour' else 'a'} {self.period}"

    def describe_limit(self) -> str:
        return f"limit of {self.limit:,} each {self.period}"

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "limit": self.limit, "period": self.period}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(limit=stored["limit"], period=stored["period"])
