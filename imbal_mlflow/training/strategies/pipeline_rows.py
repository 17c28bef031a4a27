"""Rebalance the input of the final step of a user's pipeline: a DataFrame, an array or a sparse matrix."""

from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.metrics import pairwise_distances_argmin

from ...runtime.metrics.scores import Array
from ..families.base import FitError, wrap_fit_errors
from ..prepared_folds import TrainingFold

Rebalanced = tuple[Any, Array, Array]  # rows, labels and weights


def select_rows(rows: Any, index: Array) -> Any:
    if isinstance(rows, pd.DataFrame):
        return rows.iloc[index]
    if sparse.issparse(rows):
        return rows.tocsr()[index]
    return rows[index]


def apply_smote(rows: Any, training: TrainingFold, row_count: int, k_neighbors: int, seed: int) -> Rebalanced:
    """Append `row_count` synthetic positives to `rows`.

    Numeric columns are interpolated. Other columns and missing values are copied from the nearest real positive.
    """
    labels, is_frame = training.labels, isinstance(rows, pd.DataFrame)
    numbers = rows.select_dtypes("number") if is_frame else rows
    if not numbers.shape[1]:
        raise FitError("SMOTE needs numbers, and the pipeline hands none to its last step")
    with wrap_fit_errors(ValueError):
        imputed = SimpleImputer(keep_empty_features=True).fit_transform(numbers).astype(np.float64)
        target_counts = {1: training.positive_count + row_count}
        sampler = SMOTE(sampling_strategy=target_counts, k_neighbors=k_neighbors, random_state=seed)
        synthetic = sampler.fit_resample(imputed, labels.astype(int))[0][len(labels) :]
    parent_index = np.flatnonzero(labels)[pairwise_distances_argmin(synthetic, imputed[labels])]
    if sparse.issparse(rows):
        resampled = sparse.vstack([rows, synthetic], "csr")
    else:
        synthetic[np.isnan(np.asarray(select_rows(numbers, parent_index), np.float64))] = np.nan
        if is_frame:
            synthetic_frame = rows.iloc[parent_index].assign(**dict(zip(numbers, synthetic.T, strict=True)))
            resampled = pd.concat([rows, synthetic_frame], ignore_index=True)
        else:
            resampled = np.vstack([rows, synthetic])
    weights = np.append(training.weights, training.weights[parent_index])
    return resampled, np.append(labels, np.ones(row_count, bool)), weights


def apply_sampler(rows: Any, training: TrainingFold, sampler: Any) -> Rebalanced:
    """Resample `rows` with `sampler`. A row takes the weight of its source row, or else of the nearest real row."""
    with wrap_fit_errors(Exception):
        resampled, labels = sampler.fit_resample(rows, training.labels.astype(int))
        if hasattr(sampler, "sample_indices_"):
            return resampled, labels.astype(bool), training.weights[sampler.sample_indices_]
        if np.ptp(training.weights):
            weights = training.weights[pairwise_distances_argmin(resampled, rows)]
        else:
            weights = np.ones(len(labels))
    return resampled, labels.astype(bool), weights
