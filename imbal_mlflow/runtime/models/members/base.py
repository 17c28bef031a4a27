"""The interface of a member."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from ...features.encoder import EncodedRows
from ...kinds import KindRegistry
from ...metrics.scores import Array

CHUNK_CELLS = 1_000_000


class Member(ABC):
    """One fitted classifier."""

    kind: ClassVar[str]  # its key in a stored model
    has_contributions: ClassVar[bool] = False

    @abstractmethod
    def predict_log_odds(self, rows: EncodedRows) -> Array:
        """Return one float64 for each row. There is at least one row."""

    def compute_contributions(self, rows: EncodedRows) -> Array:
        """Return each feature's additive share of each row's log-odds, and the baseline in a last column."""
        raise NotImplementedError

    def list_requirements(self) -> list[str]:
        """Return the distributions that loading it needs, beyond MLflow's own dependencies."""
        return []

    @abstractmethod
    def save(self, stem: Path) -> None:
        """Write the member to files whose names start with `stem`."""

    @classmethod
    @abstractmethod
    def load(cls, stem: Path) -> Self: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedMember:
    """A member's entry in a model, whose log-odds are the weighted mean of its members'."""

    member: Member
    encoder_index: int
    weight: float = 1.0


MEMBERS = KindRegistry[Member]()


def predict_in_chunks(predict: Callable[[Array], Array], matrix: Array, column_count: int) -> Array:
    """Call `predict` on chunks of `matrix`, so that its temporary arrays of `column_count` columns stay small."""
    chunk_rows = max(1, CHUNK_CELLS // column_count)
    return np.concatenate([predict(matrix[start : start + chunk_rows]) for start in range(0, len(matrix), chunk_rows)])
