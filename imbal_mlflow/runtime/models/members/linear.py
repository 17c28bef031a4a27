"""A logistic regression on the design matrix."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ...features.encoder import EncodedRows
from ...metrics.scores import Array
from ..design import Design
from .base import MEMBERS, Member, predict_in_chunks


@MEMBERS.register
@dataclass(frozen=True, eq=False)
class LinearMember(Member):
    kind = "linear"
    has_contributions = True

    design: Design
    coefficients: Array
    intercept: float

    def predict_log_odds(self, rows: EncodedRows) -> Array:
        return predict_in_chunks(self._predict_chunk, rows.matrix, rows.matrix.shape[1])

    def _predict_chunk(self, matrix: Array) -> Array:
        # Unlike a matrix product, a sum along rows gives a row the same bits at any position in a batch.
        terms = self._compute_terms(matrix)
        return np.add(self.intercept, sum(np.ascontiguousarray(term).sum(axis=1) for term in terms))

    def _compute_terms(self, matrix: Array) -> tuple[Array, Array, Array]:
        """Return the log-odds terms of the numbers, of the categories and of the missing-value indicators."""
        design = self.design
        return (
            design.scale_numbers(matrix) * self.coefficients[: len(design.medians)],
            self.coefficients[design.get_codes(matrix) + design.offsets[:-1]],
            design.find_missing(matrix) * self.coefficients[design.offsets[-1] :],
        )

    def compute_contributions(self, rows: EncodedRows) -> Array:
        """A number is measured from its training mean, and a category from its most frequent value."""
        number_terms, category_terms, indicator_terms = self._compute_terms(rows.matrix)
        number_terms[:, self.design.indicator_columns] += indicator_terms
        reference_terms = self.coefficients[self.design.offsets[:-1]]
        baseline = np.full((len(rows.matrix), 1), self.intercept + reference_terms.sum())
        return np.hstack([number_terms, category_terms - reference_terms, baseline])

    def save(self, stem: Path) -> None:
        arrays = self.design.to_arrays()
        np.savez(stem.with_suffix(".npz"), coefficients=self.coefficients, intercept=self.intercept, **arrays)

    @classmethod
    def load(cls, stem: Path) -> Self:
        with np.load(stem.with_suffix(".npz")) as stored:
            return cls(Design.from_arrays(stored), stored["coefficients"], float(stored["intercept"]))
