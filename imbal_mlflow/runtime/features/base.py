"""The interface of a feature block."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from ..kinds import KindRegistry
from ..metrics.scores import Array
from ..schema.parsed_rows import ParsedRows
from ..schema.table_schema import Schema
from .encoding_fold import EncodingFold


@dataclass(frozen=True, kw_only=True)
class Feature:
    """One column of an encoder's matrix."""

    name: str
    sources: list[str]  # the input columns that it is computed from
    is_categorical: bool = False


@dataclass(frozen=True, eq=False)
class FeatureBlock(ABC):
    """Adjacent columns of an encoder's matrix, of one kind. The defaults suit a block without fitted state."""

    kind: ClassVar[str]  # its key in a stored model
    order: ClassVar[int] = 100  # blocks with a lower value come first in the matrix

    schema: Schema

    @classmethod
    @abstractmethod
    def list_features(cls, schema: Schema) -> list[Feature]:
        """Return the block's output columns for `schema`. An encoder omits a block that has none."""

    @classmethod
    def fit(cls, schema: Schema, fold: EncodingFold) -> Self:
        return cls(schema)

    @abstractmethod
    def transform(self, rows: ParsedRows) -> Array:
        """Return an array of shape (row_count, feature_count)."""

    def cross_fit(self, fold: EncodingFold) -> Iterator[tuple[Array, Array]]:
        """Yield positions in `fold.index` with their out-of-fold values. A block that uses labels must override it."""
        return iter(())

    @property
    def level_counts(self) -> list[int]:
        """The number of distinct codes of each categorical feature."""
        return []

    def save(self, stem: Path) -> None:
        """Write the fitted state to files whose names start with `stem`."""
        return

    @classmethod
    def load(cls, stem: Path, schema: Schema) -> Self:
        return cls(schema)


FEATURE_BLOCKS = KindRegistry[FeatureBlock]()
