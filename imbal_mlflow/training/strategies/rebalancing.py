"""The rebalancing strategies. To add one, write a function and add it to `STRATEGIES`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from ...runtime.errors import InputError
from ...runtime.metrics.scores import Array
from ..families.base import wrap_fit_errors
from ..prepared_folds import Batch, FoldSize, TrainingFold
from .pipeline_rows import Rebalanced, apply_sampler, apply_smote, select_rows
from .smote import (
    DEFAULT_K_NEIGHBORS,
    MAX_SYNTHETIC_ROWS,
    copy_nearest_attributes,
    find_smote_skip_reason,
    generate_smote_rows,
)


@dataclass(frozen=True, eq=False)
class Sample:
    """A rebalanced fold: the repeat count and weight factor of each training row, and any synthetic rows."""

    row_counts: Array
    weight_factors: Any = 1.0
    synthetic: Batch | None = None


@dataclass(frozen=True)
class SamplingOptions:
    seed: int
    max_synthetic_rows: int | None = None  # in a subsampled fit; the rows are upweighted to the requested count


def _build_unit_counts(training: TrainingFold) -> Array:
    return np.ones(len(training.labels), np.int32)


def _count_missing_positives(training: TrainingFold, ratio: float) -> int:
    """Return how many positives must be added to reach `ratio`."""
    return max(0, int(training.negative_count * ratio - training.positive_count))


def _skip_rebalancing(training: TrainingFold, _draw: SamplingOptions) -> Sample:
    return Sample(_build_unit_counts(training))


def _apply_class_weights(training: TrainingFold, _draw: SamplingOptions, *, ratio: float) -> Sample:
    """Reweight the classes, preserving the total weight. ratio=1 is scikit-learn's "balanced"."""
    negative_weight = len(training.labels) / (1 + ratio)
    weight_factors = np.where(
        training.labels, negative_weight * ratio / training.positive_count, negative_weight / training.negative_count
    )
    return Sample(_build_unit_counts(training), weight_factors=weight_factors)


# The next two draw the same rows as imbalanced-learn's random samplers, but return counts: no row is copied, and
# sample weights stay with their rows.


def _oversample_positives(training: TrainingFold, draw: SamplingOptions, *, ratio: float) -> Sample:
    duplicate_index = np.random.RandomState(draw.seed).choice(
        np.flatnonzero(training.labels), _count_missing_positives(training, ratio)
    )
    return Sample(1 + np.bincount(duplicate_index, minlength=len(training.labels)))


def _undersample_negatives(training: TrainingFold, draw: SamplingOptions, *, ratio: float) -> Sample:
    shuffled_negatives = training.cache.get_or_build(
        ("negatives", draw.seed), lambda: np.random.RandomState(draw.seed).permutation(np.flatnonzero(~training.labels))
    )
    row_counts = training.labels.astype(np.int32)
    row_counts[shuffled_negatives[: max(1, int(training.positive_count / ratio))]] = 1
    return Sample(row_counts)


def _add_smote_rows(
    training: TrainingFold, draw: SamplingOptions, *, ratio: float, k_neighbors: int = DEFAULT_K_NEIGHBORS
) -> Sample:
    row_count = _count_missing_positives(training, ratio)
    if not row_count:
        return Sample(_build_unit_counts(training))
    if (max_rows := draw.max_synthetic_rows) is None:
        synthetic = generate_smote_rows(training, row_count, k_neighbors, draw.seed)
        return Sample(_build_unit_counts(training), synthetic=synthetic)
    pool = training.cache.get_or_build(
        ("smote", k_neighbors, draw), lambda: generate_smote_rows(training, max_rows, k_neighbors, draw.seed)
    )
    weights = pool.weights[:row_count] * max(1, row_count / max_rows)
    synthetic = Batch(encoded=pool.encoded[:row_count], labels=pool.labels[:row_count], weights=weights)
    return Sample(_build_unit_counts(training), synthetic=synthetic)


def _add_smote_pipeline_rows(
    rows: Any, training: TrainingFold, draw: SamplingOptions, *, ratio: float, k_neighbors: int = DEFAULT_K_NEIGHBORS
) -> Rebalanced:
    row_count = _count_missing_positives(training, ratio)
    if not row_count:
        return rows, training.labels, training.weights
    return apply_smote(rows, training, row_count, k_neighbors, draw.seed)


@dataclass(frozen=True)
class Strategy:
    """A rebalancing method. `ratio`, if it takes one, is the target number of positives per negative."""

    rebalance: Callable[..., Sample]  # its parameters after the first two are those that users may set
    _: KW_ONLY
    takes_ratio: bool = True
    shifts_prior_only: bool = True  # so that the prior correction undoes it
    find_skip_reason: Callable[[FoldSize, dict[str, Any]], str] = lambda _size, _fixed_params: ""
    max_synthetic_rows: float = np.inf  # limits the default range of `ratio`
    # The equivalent of `rebalance` on a pipeline's rows, for a strategy that reads the features.
    rebalance_rows: Callable[..., Rebalanced] | None = None

    def __call__(self, training: TrainingFold, draw: SamplingOptions, **params: Any) -> Sample:
        if not (training.positive_count and training.negative_count):
            raise InputError(
                f"The training rows contain only one class ({training.positive_count:,} positives, "
                f"{training.negative_count:,} negatives). Rebalancing requires both.",
                code="single_class_training_fold",
            )
        return self.rebalance(training, draw, **params)

    def apply_to_rows(self, rows: Any, training: TrainingFold, draw: SamplingOptions, **params: Any) -> Rebalanced:
        """Rebalance `rows`, the training rows as transformed by a pipeline's preprocessing steps."""
        if self.rebalance_rows:
            return self.rebalance_rows(rows, training, draw, **params)
        sample = self(training, draw, **params)
        index = np.repeat(np.arange(len(sample.row_counts)), sample.row_counts)
        return select_rows(rows, index), training.labels[index], (training.weights * sample.weight_factors)[index]


STRATEGIES = {
    "none": Strategy(_skip_rebalancing, takes_ratio=False),
    "class_weight": Strategy(_apply_class_weights),
    "random_over": Strategy(_oversample_positives),
    "smote": Strategy(
        _add_smote_rows,
        shifts_prior_only=False,
        find_skip_reason=find_smote_skip_reason,
        max_synthetic_rows=MAX_SYNTHETIC_ROWS,
        rebalance_rows=_add_smote_pipeline_rows,
    ),
    "random_under": Strategy(_undersample_negatives),
}


def build_sampler_strategy(use: Any) -> Strategy:
    """Wrap `use`, an imbalanced-learn sampler or its class. It receives scaled numbers and one-hot categories."""

    def configure_sampler(seed: int, params: dict[str, Any]) -> Any:
        with wrap_fit_errors(Exception):
            sampler = use(**params) if isinstance(use, type) else clone(use).set_params(**params)
        return sampler.set_params(random_state=seed) if sampler.get_params().get("random_state", 0) is None else sampler

    def rebalance_rows(rows: Any, training: TrainingFold, draw: SamplingOptions, **params: Any) -> Rebalanced:
        return apply_sampler(rows, training, configure_sampler(draw.seed, params))

    def rebalance_fold(training: TrainingFold, draw: SamplingOptions, **params: Any) -> Sample:
        sampler, matrix = configure_sampler(draw.seed, params), training.design(training.get_encoded_rows())
        with wrap_fit_errors(Exception):
            matrix, labels = sampler.fit_resample(matrix, training.labels.astype(int))
        if hasattr(sampler, "sample_indices_"):
            return Sample(np.bincount(sampler.sample_indices_, minlength=len(training.labels)))
        synthetic = copy_nearest_attributes(
            training, training.design.invert_transform(matrix), labels.astype(bool), copy_missing=False
        )
        return Sample(np.zeros_like(_build_unit_counts(training)), synthetic=synthetic)

    return Strategy(rebalance_fold, takes_ratio=False, shifts_prior_only=False, rebalance_rows=rebalance_rows)
