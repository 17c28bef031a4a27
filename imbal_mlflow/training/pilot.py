"""A small model of a training fold. It drives importance sampling and the selection of column combinations."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import xgboost

from ..runtime.metrics.scores import Array
from ..runtime.models.combinations import OPERATIONS, Combination, append_combinations

MAX_PILOT_POSITIVES = 1_000
MAX_PILOT_NEGATIVES = 3_000
BOOSTER_PARAMS = {"objective": "binary:logistic", "max_depth": 4, "eta": 0.4, "max_bin": 32, "nthread": 1}
PILOT_ROUNDS = 15
COMBINATION_ROUNDS = 10
# The next four were chosen on resplits of the tables of `benchmarks.peers`.
MAX_COMBINED_COLUMNS = 14
MAX_COMBINATIONS = 10
MIN_GAIN_SHARE = 0.02  # a combination must exceed this share of the booster's total gain
MAX_DISCRETE_VALUES = 10  # a column with no more distinct values resembles a category, and is not combined


@dataclass(frozen=True, eq=False, kw_only=True)
class Pilot:
    booster: xgboost.Booster
    encoded: Array  # the sample that `booster` was trained on
    labels: Array

    def select_combinations(self, columns: range) -> list[Combination]:
        """Combine the highest-gain `columns` pairwise, and return the combinations that gain most in a second model."""
        gains = _compute_gains(self.booster)
        ranked_columns = [
            int(column) for column in np.argsort(-gains, kind="stable") if gains[column] and int(column) in columns
        ]
        continuous_columns = [
            column for column in ranked_columns if len(np.unique(self.encoded[:, column])) > MAX_DISCRETE_VALUES
        ]
        proposals = [
            (first, operation, second)
            for first, second in combinations(continuous_columns[:MAX_COMBINED_COLUMNS], 2)
            for operation in OPERATIONS
        ]
        if not proposals:
            return []
        gains = _compute_gains(
            _train_booster(append_combinations(self.encoded, proposals), self.labels, COMBINATION_ROUNDS)
        )
        proposal_gains = gains[self.encoded.shape[1] :]
        top_indices = np.argsort(-proposal_gains, kind="stable")[:MAX_COMBINATIONS]
        return [proposals[index] for index in top_indices if proposal_gains[index] > MIN_GAIN_SHARE * gains.sum()]


def fit_pilot(matrix: Array, index: Array, labels: Array, generator: np.random.Generator) -> Pilot:
    """Fit the pilot on a per-class sample of `matrix[index]`, whose labels are `labels`."""
    class_limits = ((labels, MAX_PILOT_POSITIVES), (~labels, MAX_PILOT_NEGATIVES))
    positions = np.concatenate([generator.permutation(np.flatnonzero(mask))[:limit] for mask, limit in class_limits])
    encoded = matrix[index[positions]]
    booster = _train_booster(encoded, labels[positions], PILOT_ROUNDS)
    return Pilot(booster=booster, encoded=encoded, labels=labels[positions])


def _train_booster(encoded: Array, labels: Array, round_count: int) -> xgboost.Booster:
    with xgboost.config_context(nthread=1):
        return xgboost.train(BOOSTER_PARAMS, xgboost.DMatrix(encoded, labels, nthread=1), round_count)


def _compute_gains(booster: xgboost.Booster) -> Array:
    """Return the total gain of each column, which is 0 for a column without splits."""
    gains = booster.get_score(importance_type="total_gain")
    return np.array([gains.get(f"f{column}", 0.0) for column in range(booster.num_features())])
