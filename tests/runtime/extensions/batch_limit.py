"""A decision rule that flags only the `limit` rows of highest priority in a batch."""

from dataclasses import dataclass

import numpy as np

from .rules import DECISION_RULES, DecisionRule


@DECISION_RULES.register
@dataclass(frozen=True)
class BatchLimit(DecisionRule):
    kind = "batch_limit"
    is_rowwise = False

    limit: int

    def find_suppressed(self, inputs, above_threshold):
        return np.lexsort((-inputs.priorities, ~above_threshold)).argsort() >= self.limit

    def to_dict(self):
        return {"kind": self.kind, "limit": self.limit}

    @classmethod
    def from_dict(cls, stored):
        return cls(stored["limit"])
