"""An XGBoost booster, on the encoded matrix and combinations of its numbers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
lazy import xgboost

from ...errors import InputError
from ...features.encoder import EncodedRows
from ...metrics.scores import Array
from ..combinations import Combination, append_combinations, compute_first_operand_share
from .base import MEMBERS, Member


@MEMBERS.register
@dataclass(frozen=True, eq=False)
class BoostedTreesMember(Member):
    kind = "xgboost"
    has_contributions = True

    booster: Any
    combinations: Sequence[Combination] = ()
    medians: Sequence[float] = ()  # of the numeric features in training

    def predict_log_odds(self, rows: EncodedRows) -> Array:
        matrix = append_combinations(rows.matrix, self.combinations)
        return self.booster.inplace_predict(matrix, predict_type="margin", validate_features=False).astype(np.float64)

    def compute_contributions(self, rows: EncodedRows) -> Array:
        """XGBoost's approximate contributions, along each row's path. Exact TreeSHAP takes about 50 times as long."""
        feature_count = rows.matrix.shape[1]
        reference_row = np.zeros((1, feature_count), rows.matrix.dtype)  # Code 0 is the most frequent category.
        reference_row[0, : len(self.medians)] = self.medians
        matrix = append_combinations(np.vstack([reference_row, rows.matrix]), self.combinations)
        dmatrix = xgboost.DMatrix(matrix, feature_types=self.booster.feature_types, enable_categorical=True)
        predicted = self.booster.predict(dmatrix, pred_contribs=True, approx_contribs=True, validate_features=False)
        reference, contributions = predicted[0], predicted[1:]
        for column, combination in enumerate(self.combinations, feature_count):
            # The part that the reference row gets too is attributed equally to the two operands.
            deviation = contributions[:, column] - reference[column]
            first_part = reference[column] / 2 + deviation * compute_first_operand_share(
                rows.matrix, combination, self.medians
            )
            contributions[:, combination[0]] += first_part
            contributions[:, combination[2]] += contributions[:, column] - first_part
        return contributions[:, [*range(feature_count), -1]]

    def list_requirements(self) -> list[str]:
        return ["xgboost"]

    def save(self, stem: Path) -> None:
        attributes = {"combinations": self.combinations, "medians": self.medians, "saved_by": xgboost.__version__}
        self.booster.set_attr(**{key: json.dumps(value) for key, value in attributes.items()})
        stem.with_suffix(".ubj").write_bytes(self.booster.save_raw("ubj"))

    @classmethod
    def load(cls, stem: Path) -> Self:
        booster = xgboost.Booster(model_file=stem.with_suffix(".ubj"))
        combinations, medians = (json.loads(booster.attr(key) or "[]") for key in ("combinations", "medians"))
        saved_version = json.loads(booster.attr("saved_by") or '"0.0"')
        # XGBoost misreads the file of a later release without raising.
        if _parse_release(xgboost.__version__) < _parse_release(saved_version):
            raise InputError(
                f"The model was saved by XGBoost {saved_version}, which the installed {xgboost.__version__} may "
                f"misread. Install xgboost=={saved_version}, or a later one.",
                code="incompatible_xgboost_version",
            )
        return cls(booster, list(map(tuple, combinations)), medians)


def _parse_release(version: str) -> list[int]:
    return list(map(int, version.split(".")[:2]))
