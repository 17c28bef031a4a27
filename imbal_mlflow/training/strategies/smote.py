"""Synthetic positives by SMOTE, SMOTENC or SMOTEN, and a check of their overlap with negatives."""

from typing import Any

import numpy as np
from imblearn.over_sampling import SMOTE, SMOTEN
from sklearn.neighbors import NearestNeighbors

from ...data.findings import Finding
from ...runtime.metrics.scores import Array
from ..families.base import wrap_fit_errors
from ..prepared_folds import Batch, FoldSize, TrainingFold

MAX_SYNTHETIC_ROWS = 500_000
MAX_POSITIVES = 100_000  # the neighbour search is quadratic in the positive count
MAX_SMOTEN_POSITIVES = 10_000  # without numeric features; SMOTEN stores all pairwise distances
CHUNK_CELLS = 10_000_000
DEFAULT_K_NEIGHBORS = 5
OVERLAP_PROBE_ROWS = 200  # positives, and synthetic rows, whose neighbours `check_smote_overlap` inspects
# The size of the sample in which it searches for those neighbours.
OVERLAP_MAX_CELLS = 4_000_000
OVERLAP_MIN_ROWS = 1_000


def find_smote_skip_reason(size: FoldSize, fixed_params: dict[str, Any]) -> str:
    """Return why SMOTE cannot run on a fold of `size`, or an empty string."""
    k = fixed_params.get("k_neighbors", DEFAULT_K_NEIGHBORS)
    max_positives = MAX_POSITIVES if size.numeric_feature_count else MAX_SMOTEN_POSITIVES
    if size.positive_count <= k:
        return f"SMOTE with k={k} needs {k + 1} positives, and a training fold has {size.positive_count}"
    if size.positive_count > max_positives:
        return f"SMOTE is limited to {max_positives:,} positives, and a training fold has {size.positive_count:,}"
    return ""


def generate_smote_rows(training: TrainingFold, row_count: int, k_neighbors: int, seed: int) -> Batch:
    """Generate `row_count` positives. Numeric columns are interpolated on their scaled values; categories never are."""
    design = training.design
    numeric_count = len(design.medians)
    if numeric_count and len(design.level_counts):
        return _generate_smote_nc_rows(training, row_count, k_neighbors, seed)
    # Only SMOTEN uses the negatives. SMOTE gets one, because `fit_resample` requires two classes.
    rows = np.append(np.flatnonzero(training.labels), training.labels.argmin()) if numeric_count else slice(None)
    encoded, labels = training.get_encoded_rows(rows), training.labels[rows].astype(int)
    real_rows = design.scale_numbers(encoded) if numeric_count else design.get_codes(encoded)
    sampler_class = SMOTE if numeric_count else SMOTEN
    chunk_rows = max(1, CHUNK_CELLS // design.column_count)
    chunks = []
    for chunk_index, start in enumerate(range(0, row_count, chunk_rows)):
        target_counts = {1: training.positive_count + min(chunk_rows, row_count - start)}
        sampler = sampler_class(
            sampling_strategy=target_counts, k_neighbors=k_neighbors, random_state=seed + chunk_index
        )
        with wrap_fit_errors(ValueError):
            synthetic = np.asarray(sampler.fit_resample(real_rows, labels)[0][len(real_rows) :], np.float64)
        chunks.append(design.unscale_rows(synthetic[:, :numeric_count], synthetic[:, numeric_count:]))
    return copy_nearest_attributes(training, np.concatenate(chunks), np.ones(row_count, bool), copy_missing=True)


def _generate_smote_nc_rows(training: TrainingFold, row_count: int, k_neighbors: int, seed: int) -> Batch:
    """Apply Chawla's SMOTE-NC. That of imbalanced-learn took half of the search time in `benchmarks.limits`."""
    design, positives = training.design, training.get_encoded_rows(training.labels)
    scaled, codes = design.scale_numbers(positives), design.get_codes(positives)

    def find_positive_neighbours() -> Array:
        # The distance between two different categories is the median standard deviation of the numeric columns.
        points = design(positives, np.float32)[:, : design.offsets[-1]]
        points[:, len(design.medians) :] *= (np.median(scaled.std(axis=0)) or 1) / np.sqrt(2)
        with wrap_fit_errors(ValueError):
            return _find_neighbours(points, points, k_neighbors + 1)[:, 1:]

    neighbours = training.cache.get_or_build(("neighbours", k_neighbors), find_positive_neighbours)
    generator = np.random.default_rng(seed)
    base_index = generator.integers(len(neighbours), size=row_count)
    steps = generator.random((row_count, 1))
    neighbour_index = neighbours[base_index, generator.integers(k_neighbors, size=row_count)]
    # Each category is the mode among the neighbours. A tie goes to the nearer neighbour.
    neighbour_codes = codes[neighbours]
    votes = (neighbour_codes[:, :, None] == neighbour_codes[:, None]).sum(axis=2)
    mode_codes = np.take_along_axis(neighbour_codes, votes.argmax(axis=1)[:, None], axis=1)[:, 0]
    encoded = design.unscale_rows(
        scaled[base_index] + steps * (scaled[neighbour_index] - scaled[base_index]), mode_codes[base_index]
    )
    parent_index: Array = np.where(steps[:, 0] < 0.5, base_index, neighbour_index)
    encoded[:, design.indicator_columns] = np.where(
        design.find_missing(positives)[parent_index], np.nan, encoded[:, design.indicator_columns]
    )
    return Batch(
        encoded=encoded, labels=np.ones(row_count, bool), weights=training.weights[training.labels][parent_index]
    )


def copy_nearest_attributes(training: TrainingFold, encoded: Array, labels: Array, *, copy_missing: bool) -> Batch:
    """Give each synthetic row the weight of the nearest real row of its class.

    `copy_missing` also copies that row's missing values into `encoded`. Without them, a model would learn that a
    complete row is a positive.
    """
    design, weights = training.design, np.ones(len(labels))
    copy_missing = copy_missing and len(design.indicator_columns) > 0
    if copy_missing or np.ptp(training.weights) > 0:
        for label in np.unique(labels):
            class_mask, synthetic_index = training.labels == label, np.flatnonzero(labels == label)
            real_rows = training.get_encoded_rows(class_mask)
            nearest = _find_neighbours(
                design(real_rows, np.float32), design(encoded[synthetic_index], np.float32), k=1
            ).ravel()
            weights[synthetic_index] = training.weights[class_mask][nearest]
            if copy_missing:
                encoded[synthetic_index] = np.where(np.isnan(real_rows[nearest]), np.nan, encoded[synthetic_index])
    return Batch(encoded=encoded, labels=labels, weights=weights)


def _find_neighbours(points: Array, queries: Array, k: int) -> Array:
    """Return the indices of the `k` nearest `points` to each of `queries`."""
    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points).kneighbors(queries, return_distance=False)


def check_smote_overlap(training: TrainingFold, seed: int) -> Finding:
    """Report the share of negatives among the neighbours of positives, and the synthetic rows among negatives."""
    generator, k = np.random.default_rng(seed), DEFAULT_K_NEIGHBORS
    sample_size = max(OVERLAP_MIN_ROWS, OVERLAP_MAX_CELLS // training.design.column_count)
    rows = generator.permutation(len(training.labels))[:sample_size]
    if not training.labels[rows].any():
        rows[0] = training.labels.argmax()
    real_points, is_negative = training.design(training.get_encoded_rows(rows), np.float32), ~training.labels[rows]
    synthetic_points = training.design(generate_smote_rows(training, OVERLAP_PROBE_ROWS, k, seed).encoded, np.float32)
    positive_neighbours = _find_neighbours(real_points, real_points[~is_negative][:OVERLAP_PROBE_ROWS], k + 1)[:, 1:]
    negative_share = is_negative[positive_neighbours].mean()
    overlap_count = (is_negative[_find_neighbours(real_points, synthetic_points, k)].mean(axis=1) > 0.5).sum()
    evidence = (
        f"Among {len(rows):,} training rows, {negative_share:.0%} of a positive's {k} nearest neighbours "
        f"are negatives, and {overlap_count} of {OVERLAP_PROBE_ROWS} synthetic rows land mostly among negatives."
    )
    remedy = "Expect smote to blur the boundary." if overlap_count > OVERLAP_PROBE_ROWS / 2 else ""
    return Finding("smote_overlap", "note", evidence, remedy)
