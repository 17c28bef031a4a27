"""Differences, products and ratios of two numeric features, which a tree needs many splits to approximate."""

from collections.abc import Sequence

import numpy as np

from ..metrics.scores import Array

OPERATIONS = {"-": np.subtract, "*": np.multiply, "/": np.divide}
Combination = tuple[int, str, int]  # two columns of an encoded matrix, and the operation between them


def append_combinations(encoded: Array, combinations: Sequence[Combination]) -> Array:
    """Return `encoded` with a column appended for each of `combinations`. An infinite value, as of x / 0, is NaN."""
    if not combinations:
        return encoded
    matrix = np.empty((len(encoded), encoded.shape[1] + len(combinations)), np.float32)
    matrix[:, : encoded.shape[1]] = encoded
    with np.errstate(all="ignore"):
        for column, (first, operation, second) in enumerate(combinations, encoded.shape[1]):
            values = OPERATIONS[operation](encoded[:, first], encoded[:, second])
            matrix[:, column] = np.where(np.isinf(values), np.nan, values)
    return matrix


def compute_first_operand_share(encoded: Array, combination: Combination, medians: Sequence[float]) -> Array:
    """Return, for each row, the first operand's share of the deviation of `combination` from its value at `medians`.

    The shares are proportional to the operands' absolute Shapley values, with an absent operand at its median.
    """
    first, operation, second = combination
    combine, (first_values, second_values) = OPERATIONS[operation], encoded[:, [first, second]].T
    with np.errstate(all="ignore"):
        # The sum and the difference of the two Shapley values.
        total = combine(first_values, second_values) - combine(medians[first], medians[second])
        difference = combine(first_values, medians[second]) - combine(medians[first], second_values)
        shares = np.abs(total + difference) / (np.abs(total + difference) + np.abs(total - difference))
    # If exactly one operand is missing, it gets the whole share. Any other undefined share is 0.5.
    fallback_shares = (1 + np.isnan(first_values).astype(float) - np.isnan(second_values)) / 2
    return np.where(np.isfinite(shares), shares, fallback_shares)
