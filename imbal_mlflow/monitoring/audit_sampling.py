"""Stratified sampling of unflagged rows for labelling, and the estimates from that sample.

Unflagged rows are stratified by score, and each stratum has a fixed pseudo-random order. An audit takes a prefix of
each stratum. So the batch alone identifies an audit's labels among others, such as those of complaints, which are not
a random sample. A larger audit of a batch contains nearly all rows of a smaller one.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pandas.util import hash_array
from scipy.special import gammaincinv

from ..runtime.metrics.scores import Array
from ..stats.estimates import CONFIDENCE_LEVEL, Estimates, Interval

STRATUM_TOP_SHARES = 3.0 ** -np.arange(1, 8)  # the share of unflagged rows above each stratum boundary
MIN_STRATUM_SIZE = 10  # rows
MIN_LABELS_PER_STRATUM = 2
MIN_AUDIT_SIZE = MIN_LABELS_PER_STRATUM * (len(STRATUM_TOP_SHARES) + 1)
# An upper bound adds this many positives to the stratum with the largest sampling weight. 1 gives Fay and Feuer's
# bound, which is far too conservative, and 0.5 undercovers.
POSITIVE_PSEUDOCOUNT = 0.7
DRAW_COUNT = 4000  # Monte Carlo draws for an interval
VARIANCE_FLOORS = np.geomspace(1e-8, 0.25, 40)  # the candidates for the floor on a stratum's Bernoulli variance
BISECTION_ITERATIONS = 60
MOMENT_EPSILON = 1e-9  # keeps the mean and the variance of the gamma approximation positive
ROUNDING_OFFSET = 1e-6  # rounds a half up, where `np.rint` rounds it to even
MIN_DENOMINATOR = 1e-300
TAIL_QUANTILES = ((1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2)


@dataclass(frozen=True, eq=False)
class Strata:
    scores: Array
    flags: Array

    @cached_property
    def row_strata(self) -> Array:
        """The stratum of each row, from 0 for the lowest scores. The alerts form the last stratum."""
        unflagged_scores = self.scores[~self.flags]
        top_shares = STRATUM_TOP_SHARES[STRATUM_TOP_SHARES * len(unflagged_scores) >= MIN_STRATUM_SIZE]
        strata = np.zeros(len(self.scores), np.int8)
        if len(top_shares):
            for boundary in np.unique(np.quantile(unflagged_scores, 1 - top_shares, method="lower")):
                strata += self.scores > boundary
        strata[self.flags] = len(STRATUM_TOP_SHARES) + 1
        return strata

    @cached_property
    def stratum_indices(self) -> list[Array]:
        return [np.flatnonzero(self.row_strata == stratum) for stratum in range(len(STRATUM_TOP_SHARES) + 2)]

    def sample_rows(self, size: int) -> Array:
        """Return the indices of at most `size` unflagged rows to label, ascending."""
        strata = [index for index in self.stratum_indices[:-1] if len(index)]
        stratum_sizes, mean_scores = np.array([(len(index), self.scores[index].mean()) for index in strata]).T
        sample_sizes = _allocate_sample(stratum_sizes, mean_scores, min(size, int(stratum_sizes.sum())))
        samples = [
            index[np.argpartition(_compute_sort_keys(index), sample_size - 1)[:sample_size]]
            for index, sample_size in zip(strata, sample_sizes, strict=True)
        ]
        return np.sort(np.concatenate(samples))

    def find_random_sample(self, is_labelled: Array) -> Array:
        """Return a mask of the audited rows, including those whose label is missing.

        In each stratum of unflagged rows, that is the prefix in which labelled rows most outnumber unlabelled ones.
        """
        is_sampled = np.zeros(len(is_labelled), bool)
        for index in filter(len, self.stratum_indices[:-1]):
            ordered_index = index[np.argsort(_compute_sort_keys(index))]
            label_surplus = np.append(0, np.where(is_labelled[ordered_index], 1, -1).cumsum())
            prefix = ordered_index[: np.flatnonzero(label_surplus == label_surplus.max())[-1]]
            if is_labelled[prefix].sum() >= min(MIN_LABELS_PER_STRATUM, len(index)):
                is_sampled[prefix] = True
        return is_sampled


def _compute_sort_keys(index: Array) -> Array:
    return hash_array(index + 1)  # The hash of 0 is 0, which would put the first row into every audit.


def _allocate_sample(stratum_sizes: Array, rates: Array, size: int) -> Array:
    """Return each stratum's sample size: Neyman allocation by the predicted positive `rates`, with a variance floor.

    An upper bound must allow for a positive in the stratum with the lowest sampling fraction. The floor is chosen to
    minimize the expected interval width, so the sample is nearly uniform if few missed positives are expected.
    """
    min_sample_sizes = np.minimum(stratum_sizes, MIN_LABELS_PER_STRATUM)

    def allocate_with_floor(variance_floor: float) -> Array:
        proportions = stratum_sizes * np.sqrt(np.maximum(rates * (1 - rates), variance_floor))
        low, high = 0.0, 1 / math.sqrt(variance_floor)
        for _ in range(BISECTION_ITERATIONS):
            middle = (low + high) / 2
            if np.clip(middle * proportions, min_sample_sizes, stratum_sizes).sum() < size:
                low = middle
            else:
                high = middle
        return np.clip(high * proportions, min_sample_sizes, stratum_sizes)

    def compute_interval_width(sample_sizes: Array) -> float:
        weights, expected_missed = stratum_sizes / sample_sizes, stratum_sizes @ rates + MOMENT_EPSILON
        # The moments of the lower bound's and the upper bound's gamma distribution.
        means = expected_missed + np.array([0, POSITIVE_PSEUDOCOUNT * weights.max()])
        sampling_variance = weights @ (stratum_sizes * rates * (1 - rates))
        variances = sampling_variance + np.array([MOMENT_EPSILON, POSITIVE_PSEUDOCOUNT * weights.max() ** 2])
        return float(np.ptp(gammaincinv(means**2 / variances, TAIL_QUANTILES) * variances / means))

    allocation = min(map(allocate_with_floor, VARIANCE_FLOORS), key=compute_interval_width)
    return np.diff(np.rint(np.append(0, allocation.cumsum()) + ROUNDING_OFFSET)).astype(int)


def estimate_from_audit(
    *, stratum_sizes: Array, sample_sizes: Array, positive_counts: Array, row_count: int
) -> Estimates:
    """Estimate prevalence, recall and missed positives from per-stratum counts, with the alerts' stratum last.

    Every non-empty stratum must have a sample. `positive_counts` may cover only one period, which has `row_count` rows.
    """
    generator, shape = np.random.default_rng(0), (DRAW_COUNT, len(stratum_sizes))
    positive_draws = generator.gamma(positive_counts, size=shape)
    negative_draws = generator.gamma(sample_sizes - positive_counts, size=shape)
    size_draws = generator.multinomial(stratum_sizes.sum(), stratum_sizes / stratum_sizes.sum(), DRAW_COUNT)
    weights = stratum_sizes / np.maximum(sample_sizes, 1)

    def draw_totals(*, is_upper_bound: bool) -> tuple[Array, Array]:
        """Return draws of the numbers of flagged and of missed positives."""
        # Both bounds draw the pseudocounts: skipping a draw would change the generator's later values.
        flagged_pseudocounts = generator.gamma(1, size=DRAW_COUNT)
        missed_pseudocounts = generator.gamma(POSITIVE_PSEUDOCOUNT, size=DRAW_COUNT)
        draws = positive_draws.copy()
        if is_upper_bound:
            draws[:, -1] += flagged_pseudocounts
            draws[:, weights[:-1].argmax()] += missed_pseudocounts
        totals = size_draws * draws / np.maximum(draws + negative_draws, MIN_DENOMINATOR)
        return totals[:, -1], totals[:, :-1].sum(axis=1)

    flagged, missed = weights[-1] * positive_counts[-1], weights[:-1] @ positive_counts[:-1]
    lower_flagged, lower_missed = draw_totals(is_upper_bound=False)
    upper_flagged, upper_missed = draw_totals(is_upper_bound=True)
    if flagged + missed:
        recall = _build_interval(
            flagged / (flagged + missed),
            lower_flagged / np.maximum(lower_flagged + upper_missed, MIN_DENOMINATOR),
            upper_flagged / np.maximum(upper_flagged + lower_missed, MIN_DENOMINATOR),
        )
    else:
        recall = Interval(math.nan, reason="no positive was found")
    prevalence = _build_interval(
        (flagged + missed) / row_count,
        (lower_flagged + lower_missed) / row_count,
        np.minimum((upper_flagged + upper_missed) / row_count, 1),
    )
    return {"prevalence": prevalence, "recall": recall, "missed": _build_interval(missed, lower_missed, upper_missed)}


def _build_interval(estimate: Any, lower_draws: Array, upper_draws: Array) -> Interval:
    """Return the interval between the tail quantiles of the draws, extended to contain `estimate`."""
    low, high = np.nanquantile(lower_draws, TAIL_QUANTILES[0]), np.nanquantile(upper_draws, TAIL_QUANTILES[1])
    return Interval.from_bounds(estimate, min(low, estimate), max(high, estimate))
