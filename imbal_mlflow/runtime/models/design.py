"""The design matrix for models other than trees: the encoded matrix, imputed, scaled and one-hot encoded."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..metrics.scores import Array

CHUNK_ROWS = 65_536
MISSING_INDICATOR_THRESHOLD = 0.5  # an interpolated indicator above this means a missing value


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """A transform fitted on one training fold, to scaled numbers, one-hot categories and missing-value indicators."""

    medians: Array
    mean: Array
    scale: Array
    indicator_columns: Array  # the numeric columns that had missing values in training
    level_counts: Array
    # Outliers would dominate the scale of these columns, so they become asinh((value - median) / asinh_scale).
    heavy_tailed_columns: Array
    asinh_scales: Array

    @property
    def offsets(self) -> Array:
        """The first column of each category's one-hot encoding, followed by that of the missing-value indicators."""
        return len(self.medians) + np.concatenate([[0], np.cumsum(self.level_counts)]).astype(int)

    @property
    def column_count(self) -> int:
        return int(self.offsets[-1]) + len(self.indicator_columns)

    def impute_numbers(self, encoded: Array) -> Array:
        """Return the numeric columns, with `medians` for missing values and asinh applied to the heavy-tailed ones."""
        numbers = encoded[:, : len(self.medians)].astype(np.float64, order="C")
        np.copyto(numbers, self.medians, where=np.isnan(numbers))
        numbers[:, self.heavy_tailed_columns] = np.arcsinh(
            (numbers[:, self.heavy_tailed_columns] - self.medians[self.heavy_tailed_columns]) / self.asinh_scales
        )
        return numbers

    def scale_numbers(self, encoded: Array) -> Array:
        numbers = self.impute_numbers(encoded)
        numbers -= self.mean
        numbers /= self.scale
        return numbers

    def get_codes(self, encoded: Array) -> Array:
        return encoded[:, len(self.medians) :].astype(np.intp)

    def find_missing(self, encoded: Array) -> Array:
        return np.isnan(encoded[:, self.indicator_columns])

    def __call__(self, encoded: Array, dtype: type = np.float64) -> Array:
        matrix: Array = np.zeros((len(encoded), self.column_count), dtype)
        for start in range(0, len(encoded), CHUNK_ROWS):
            chunk, output = encoded[start : start + CHUNK_ROWS], matrix[start : start + CHUNK_ROWS]
            output[:, : len(self.medians)] = self.scale_numbers(chunk)
            np.put_along_axis(output, self.get_codes(chunk) + self.offsets[:-1], 1, axis=1)
            output[:, self.offsets[-1] :] = self.find_missing(chunk)
        return matrix

    def unscale_rows(self, scaled: Array, codes: Array) -> Array:
        """Return encoded rows from the outputs of `scale_numbers` and `get_codes`."""
        numbers = scaled * self.scale + self.mean
        numbers[:, self.heavy_tailed_columns] = (
            np.sinh(numbers[:, self.heavy_tailed_columns]) * self.asinh_scales + self.medians[self.heavy_tailed_columns]
        )
        return np.hstack([numbers, codes], dtype=np.float32, casting="unsafe")

    def invert_transform(self, matrix: Array) -> Array:
        """Return the encoded rows of a design `matrix`. Interpolated one-hot columns map to their argmax."""
        codes = [matrix[:, start:stop].argmax(axis=1) for start, stop in pairwise(self.offsets)]
        rows = self.unscale_rows(matrix[:, : len(self.medians)], np.array(codes).reshape(len(codes), len(matrix)).T)
        is_missing = matrix[:, self.offsets[-1] :] > MISSING_INDICATOR_THRESHOLD
        rows[:, self.indicator_columns] = np.where(is_missing, np.nan, rows[:, self.indicator_columns])
        return rows

    def to_arrays(self) -> dict[str, Any]:
        return {
            "fill": self.medians,
            "mean": self.mean,
            "scale": self.scale,
            "gappy": self.indicator_columns,
            "levels": self.level_counts,
            "skewed": self.heavy_tailed_columns,
            "spread": self.asinh_scales,
        }

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Array]) -> Design:
        """Format 1 has neither `skewed` nor `spread`."""
        return cls(
            medians=stored["fill"],
            mean=stored["mean"],
            scale=stored["scale"],
            indicator_columns=stored["gappy"],
            level_counts=stored["levels"],
            heavy_tailed_columns=stored.get("skewed", np.empty(0, int)),
            asinh_scales=stored.get("spread", np.empty(0)),
        )
