"""A member that gives every row the same log-odds."""

from dataclasses import dataclass

import numpy as np

from .base import MEMBERS, Member


@MEMBERS.register
@dataclass(frozen=True)
class ConstantMember(Member):
    kind = "constant"

    log_odds: float

    def predict_log_odds(self, rows):
        return np.full(len(rows.matrix), self.log_odds)

    def list_requirements(self):
        return ["jinja2"]

    def save(self, stem):
        stem.write_text(repr(self.log_odds))

    @classmethod
    def load(cls, stem):
        return cls(float(stem.read_text()))
