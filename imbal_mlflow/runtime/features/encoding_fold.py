"""The training rows on which feature blocks are fitted, and their splits for cross-fitting."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..metrics.scores import Array
from ..schema.parsed_rows import ParsedRows

GROUP_PARTITIONS_PER_PERIOD = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodingFold:
    """The real rows of one training fold, before any resampling or class weight."""

    rows: ParsedRows  # of the whole fit
    index: Array  # of the training rows in `rows`; the arrays below are aligned with it
    labels: Array
    weights: Array  # with a mean of 1
    units: Array  # rows of one group, or duplicates of one row, share a value
    times: Array | None
    gap: float  # in the unit of `times`
    seed: int

    def iter_splits(self, split_count: int) -> Iterator[tuple[Array, Array]]:
        """Yield positions to fit on, and the held-out positions that they encode.

        The two never share a unit. With `times`, the first precede the second by more than `gap`.
        """
        distinct_units, unit_codes = np.unique(self.units, return_inverse=True)
        unit_ranks = np.random.default_rng(self.seed).permutation(len(distinct_units))[unit_codes]
        if self.times is None:
            for split in range(split_count):
                is_held_out = unit_ranks % split_count == split
                yield np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
            return
        starts = np.unique(np.quantile(self.times, np.arange(split_count + 1) / (split_count + 1), method="higher"))
        periods = np.searchsorted(starts, self.times, "right") - 1
        has_groups = len(distinct_units) < len(unit_codes)
        for period, start in enumerate(starts):
            is_earlier, in_period = self.times < start - self.gap, periods == period
            if not has_groups:
                yield np.flatnonzero(is_earlier), np.flatnonzero(in_period)
                continue
            for partition in range(GROUP_PARTITIONS_PER_PERIOD):
                in_partition = unit_ranks % GROUP_PARTITIONS_PER_PERIOD == partition
                yield np.flatnonzero(is_earlier & ~in_partition), np.flatnonzero(in_period & in_partition)
