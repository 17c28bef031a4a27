"""Folds, prepared once and shared by every trial of every candidate."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import kurtosis
from sklearn.preprocessing import StandardScaler

from ..data.dataset import Dataset
from ..data.splits.splitter import Fold
from ..runtime.features.category_codes import MAX_LEVELS
from ..runtime.features.encoder import EncodedRows, Encoder, list_features
from ..runtime.features.encoding_fold import EncodingFold
from ..runtime.features.numbers import NumberBlock
from ..runtime.metrics.scores import Array, Scores
from ..runtime.models.combinations import Combination
from ..runtime.models.design import Design
from ..runtime.models.members.base import Member
from ..runtime.schema.table_schema import Schema
from .pilot import fit_pilot

SAMPLE_ROWS = 4_000  # size of the sample for bin edges, and minimum size of a subsampled evaluation set
VALIDATION_ROWS_PER_EVAL_ROW = 50  # sets the size of an evaluation set, where that exceeds SAMPLE_ROWS
SAMPLE_ROWS_PER_POSITIVE = 3  # positives get a third of an importance sample, or more if negatives cannot fill it
MEDIAN_SAMPLE_ROWS = 20_000
BINARY_CHECK_ROWS = 2_000  # rows inspected to tell whether a column has more than two values
CHUNK_ROWS = 200_000
HEAVY_TAIL_KURTOSIS = 10  # excess kurtosis; a normal column has 0, and an exponential one 6


class SharedCache:
    """A thread-safe cache that builds each value once. It is pickled empty, so a worker builds its own values."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get_or_build[T](self, key: Hashable, build: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = build()
            return self._values[key]

    def __reduce__(self) -> tuple[type, tuple]:
        return SharedCache, ()


@dataclass(frozen=True, kw_only=True)
class FoldSize:
    """The dimensions of a training fold, which determine whether a candidate can run on it."""

    positive_count: int
    negative_count: int
    numeric_feature_count: int
    max_design_columns: int  # upper bound on the width of the one-hot design matrix

    @classmethod
    def from_labels(cls, labels: Array, schema: Schema) -> FoldSize:
        positive_count, features = int(np.count_nonzero(labels)), list_features(schema)
        numeric_count = sum(not feature.is_categorical for feature in features)
        return cls(
            positive_count=positive_count,
            negative_count=len(labels) - positive_count,
            numeric_feature_count=numeric_count,
            max_design_columns=numeric_count + MAX_LEVELS * (len(features) - numeric_count),
        )


@dataclass(frozen=True, eq=False)
class Batch:
    """Encoded training rows, with their labels and weights."""

    encoded: Array
    labels: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class ImportanceSampler:
    """Draws a weighted sample that approximates a larger set of rows.

    A uniform sample would lose the few negatives that resemble positives, and those determine precision. So half of a
    negative's inclusion probability is proportional to its pilot score, and rows get inverse-probability weights.
    """

    labels: Array
    pilot_scores: Array
    uniform_draws: Array

    def __call__(self, mask: Array, size: int) -> tuple[Array, Array]:
        """Return the positions and inverse-probability weights of about `size` of the rows in `mask`."""
        if np.count_nonzero(mask) <= size:
            return np.flatnonzero(mask), np.ones(np.count_nonzero(mask))
        is_negative = mask & ~self.labels
        positive_count, negative_count = int(np.count_nonzero(mask & self.labels)), int(np.count_nonzero(is_negative))
        positive_quota = min(positive_count, max(size // SAMPLE_ROWS_PER_POSITIVE, size - negative_count))
        half_negative_quota = (size - positive_quota) / 2
        score_scale = np.float32(half_negative_quota / np.dot(self.pilot_scores, is_negative))
        probabilities = self.pilot_scores * score_scale + np.float32(half_negative_quota / negative_count)
        probabilities[self.labels] = positive_quota / positive_count
        if negative_count <= 2 * half_negative_quota:
            probabilities[is_negative] = 1
        positions = np.flatnonzero(mask & (self.uniform_draws < probabilities))
        return positions, 1 / np.minimum(probabilities[positions].astype(np.float64), 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingFold:
    """The training rows of one fold. A strategy may use no other rows."""

    matrix: Array  # all rows of the fit, transformed by `encoder`; `index` selects the training rows
    encoder: Encoder
    index: Array
    labels: Array
    weights: Array
    design: Design
    cache: SharedCache
    raw_rows: pd.DataFrame | None = None  # all rows of the fit, unencoded, if a family is a pipeline

    def get_encoded_rows(self, rows: Any = slice(None)) -> Array:
        return self.matrix.take(self.index[rows], axis=0)

    def get_raw_rows(self, index: Array) -> Any:
        """Return the unencoded rows at `index`, which indexes all rows of the fit."""
        return None if self.raw_rows is None else self.raw_rows.iloc[index].reset_index(drop=True)

    def predict_log_odds(self, member: Member, index: Array) -> Array:
        if not len(index):
            return np.empty(0)
        chunks = np.array_split(index, 1 + len(index) // CHUNK_ROWS)
        return np.concatenate(
            [
                member.predict_log_odds(EncodedRows(self.matrix.take(chunk, axis=0), self.get_raw_rows(chunk)))
                for chunk in chunks
            ]
        )

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.encoder.features]

    @property
    def positive_count(self) -> int:
        return int(np.count_nonzero(self.labels))

    @property
    def negative_count(self) -> int:
        return len(self.labels) - self.positive_count


@dataclass(frozen=True, eq=False, kw_only=True)
class PreparedFold:
    training: TrainingFold
    sampler: ImportanceSampler  # of the training rows
    validation_index: Array
    eval_index: Array  # the evaluation set: a sample of the validation rows, which scores trials and boosting rounds
    eval_rows: Scores  # labels, weights and costs of the evaluation set
    combinations: list[Combination]


def build_training_fold(data: Dataset, index: Array, seed: int) -> TrainingFold:
    """Fit the encoder and the design, which all candidates share, on the rows of `data` at `index`."""
    rows = data.rows
    # A mean weight of 1 makes the regularisation strength independent of the unit of the weights.
    weights = np.ones(len(index)) if rows.weights is None else rows.weights[index] / rows.weights[index].mean()
    fold = EncodingFold(
        rows=data.features,
        index=index,
        labels=rows.labels[index],
        weights=weights,
        units=index if rows.units is None else rows.units[index],
        times=None if rows.times is None else rows.times[index],
        gap=data.gap,
        seed=seed,
    )
    encoder, matrix = Encoder.fit_transform(data.schema, fold)
    design = _fit_design(matrix, index, encoder.level_counts)
    return TrainingFold(
        matrix=matrix,
        encoder=encoder,
        index=index,
        labels=fold.labels,
        weights=weights,
        design=design,
        cache=SharedCache(),
        raw_rows=data.features.raw,
    )


def prepare_fold(data: Dataset, rows: Scores, fold: Fold, seed: int, *, with_combinations: bool) -> PreparedFold:
    """Encode `fold` and sample its evaluation set. `rows` has the label, weight and cost of every row of `data`."""
    generator, training = np.random.default_rng(seed), build_training_fold(data, fold.train, seed)
    matrix = training.matrix
    pilot = fit_pilot(matrix, fold.train, training.labels, generator)

    def build_sampler(index: Array) -> ImportanceSampler:
        chunks = (matrix.take(index[start : start + CHUNK_ROWS], axis=0) for start in range(0, len(index), CHUNK_ROWS))
        pilot_scores = np.concatenate([np.empty(0, np.float32), *map(pilot.booster.inplace_predict, chunks)])
        return ImportanceSampler(
            labels=rows.labels[index], pilot_scores=pilot_scores, uniform_draws=generator.random(len(index), np.float32)
        )

    training_sampler = build_sampler(fold.train)
    eval_size = max(SAMPLE_ROWS, len(fold.validation) // VALIDATION_ROWS_PER_EVAL_ROW)
    positions, sampling_weights = build_sampler(fold.validation)(np.ones(len(fold.validation), bool), eval_size)
    eval_rows = rows.select_rows(fold.validation[positions])
    weights = sampling_weights if eval_rows.weights is None else sampling_weights * eval_rows.weights
    eval_rows = Scores(eval_rows.labels, eval_rows.scores, weights=weights, costs=eval_rows.costs)
    combinations = pilot.select_combinations(training.encoder.get_columns(NumberBlock)) if with_combinations else []
    return PreparedFold(
        training=training,
        sampler=training_sampler,
        validation_index=fold.validation,
        eval_index=fold.validation[positions],
        eval_rows=eval_rows,
        combinations=combinations,
    )


def _fit_design(matrix: Array, train_index: Array, level_counts: list[int]) -> Design:
    """Fit the imputation, heavy-tail transform and scaling of the numeric columns on the rows at `train_index`."""
    numeric_count = matrix.shape[1] - len(level_counts)
    stride = max(1, len(train_index) // MEDIAN_SAMPLE_ROWS)
    sample = matrix[train_index[::stride], :numeric_count].astype(np.float64)
    sample[:, np.isnan(sample).all(axis=0)] = 0
    medians = np.nanmedian(sample, axis=0) if numeric_count else np.empty(0)
    deviations = np.nan_to_num(sample - medians)
    non_binary = np.flatnonzero([len(np.unique(column[:BINARY_CHECK_ROWS])) > 2 for column in deviations.T])
    heavy_tailed = non_binary
    if len(non_binary):
        heavy_tailed = non_binary[kurtosis(deviations[:, non_binary]) > HEAVY_TAIL_KURTOSIS]
    asinh_scales = np.array([np.median(np.abs(column[column != 0])) for column in deviations.T[heavy_tailed]])
    design = Design(
        medians=medians,
        mean=medians,
        scale=medians,
        indicator_columns=np.empty(0, int),
        level_counts=np.array(level_counts, int),
        heavy_tailed_columns=heavy_tailed,
        asinh_scales=asinh_scales,
    )
    if not numeric_count:
        return design
    scaler, has_missing = StandardScaler(), np.zeros(numeric_count, bool)
    for start in range(0, len(train_index), CHUNK_ROWS):
        encoded = matrix.take(train_index[start : start + CHUNK_ROWS], axis=0)
        has_missing |= np.isnan(encoded[:, :numeric_count]).any(axis=0)
        scaler.partial_fit(design.impute_numbers(encoded))
    return replace(design, mean=scaler.mean_, scale=scaler.scale_, indicator_columns=np.flatnonzero(has_missing))
