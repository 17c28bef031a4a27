"""The interface of a decision rule, and the rule that applies the threshold alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..kinds import KindRegistry
from ..metrics.scores import Array
from ..schema.roles import Roles
from ..schema.table_schema import Schema

DECISION_RULES: KindRegistry[DecisionRule] = KindRegistry()


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleInputs:
    """What a decision rule knows of each row."""

    priorities: Array  # the expected saving of an alert, or without costs the score
    times: Array  # in seconds, on the clock of the times' zone; NaN unless the rule `needs_times`

    def select_rows(self, index: Array) -> RuleInputs:
        return RuleInputs(priorities=self.priorities[index], times=self.times[index])

    @classmethod
    def concatenate_chunks(cls, chunks: Sequence[RuleInputs]) -> RuleInputs:
        return cls(
            priorities=np.concatenate([chunk.priorities for chunk in chunks]),
            times=np.concatenate([chunk.times for chunk in chunks]),
        )


@DECISION_RULES.register
@dataclass(frozen=True)
class DecisionRule:
    """Flags every row with `score >= threshold`. A subclass suppresses some of those, by looking at the whole batch."""

    kind: ClassVar[str] = "threshold"  # its key in stored models and scores
    is_rowwise: ClassVar[bool] = True  # a row's flag depends on no other row, so `find_suppressed` is never called
    needs_times: ClassVar[bool] = False
    enforces_budget: ClassVar[bool] = False  # so the policy's alert rate is only a target for the threshold

    def find_suppressed(self, inputs: RuleInputs, above_threshold: Array) -> Array:
        """Return the mask of rows that may not be flagged. Rows below the threshold must not affect those above it."""
        return np.zeros(len(above_threshold), bool)

    def fit_policy_value(self, value: float, *, seconds: Array, since: float, roles: Roles, schema: Schema) -> float:
        """Return the value at which the policy tunes the threshold, for training rows with these times.

        The rows from the time `since` are the most recent ones. Raises `InputError` if the rule cannot apply.
        """
        return value

    @property
    def shortest_period(self) -> str:
        """The shortest period by which the flags of a batch can be summarized."""
        return "hour"

    def describe_policy(self) -> str:
        """Return the text that replaces the description of the threshold policy, or an empty string."""
        return ""

    def describe_limit(self) -> str:
        """Return a noun phrase for what suppresses alerts, such as "limit of 200 each day"."""
        return f"{self.kind} rule"

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls()
