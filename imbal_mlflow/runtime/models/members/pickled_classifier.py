"""A user's scikit-learn classifier or pipeline, which only pickle can store in general."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...features.encoder import EncodedRows
from ...metrics.scores import Array
from ..design import Design
from ..pickling import load_pickle, pickle_with_requirements
from .base import MEMBERS, Member, predict_in_chunks

PROBABILITY_OFFSET = 1e-6  # keeps the log-odds of a forest's 0 and 1 finite


@MEMBERS.register
@dataclass(frozen=True, eq=False)
class PickledMember(Member):
    kind = "pickle"

    design: Design | None  # None for a pipeline, which takes the raw columns
    classifier: Any

    def predict_log_odds(self, rows: EncodedRows) -> Array:
        if (design := self.design) is None:
            assert rows.raw is not None
            return self._call_classifier(rows.raw.copy())  # A pipeline may modify its input.
        return predict_in_chunks(lambda chunk: self._call_classifier(design(chunk)), rows.matrix, design.column_count)

    def _call_classifier(self, features: Any) -> Array:
        if not hasattr(self.classifier, "predict_proba"):
            return self.classifier.decision_function(features).astype(np.float64)
        probabilities = self.classifier.predict_proba(features).astype(np.float64) + PROBABILITY_OFFSET
        return np.log(probabilities[:, 1] / probabilities[:, 0])

    def list_requirements(self) -> list[str]:
        return ["scikit-learn", *pickle_with_requirements(self.classifier)[1]]

    def save(self, stem: Path) -> None:
        design_arrays = self.design.to_arrays() if self.design else None
        stem.with_suffix(".pkl").write_bytes(pickle_with_requirements((design_arrays, self.classifier))[0])

    @classmethod
    def load(cls, stem: Path) -> Self:
        design_arrays, classifier = load_pickle(stem.with_suffix(".pkl"))
        return cls(Design.from_arrays(design_arrays) if design_arrays else None, classifier)
