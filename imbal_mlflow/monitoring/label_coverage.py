"""Which rows of a batch form a representative sample, and bounds for the labels that are missing from it.

A missing label is never assumed to be missing at random: it is often a positive that nobody has noticed yet.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..runtime.metrics.scores import Array
from ..stats.estimates import Estimates, Interval
from .audit_sampling import Strata
from .labels import UNKNOWN_LABEL

MIN_LABELLED_SHARE = 0.9  # of a sample's alerts, and of its unflagged rows; with fewer labels it is not used
# Missing labels are negligible if they cannot move any estimate by over this share of its interval's width, which is
# about one standard error.
MAX_NEGLIGIBLE_CHANGE = 0.25
LabelCoverage = Literal["all", "most", "audit", "alerts", "none"]


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledSample:
    coverage: LabelCoverage
    mask: Array  # the rows of the sample, including those whose label is missing

    @property
    def is_full_batch(self) -> bool:
        return self.coverage in ("all", "most")


def find_labelled_sample(labels: Array, strata: Strata) -> LabelledSample:
    """Return the largest representative sample that is mostly labelled: all rows, an audit, the alerts or no rows."""
    is_labelled, flags = labels != UNKNOWN_LABEL, strata.flags

    def is_mostly_labelled(mask: Array) -> bool:
        return bool(is_labelled[mask].sum() >= MIN_LABELLED_SHARE * mask.sum())

    if not is_labelled.any() or not is_mostly_labelled(flags):
        return LabelledSample(coverage="none", mask=np.zeros_like(flags))
    if is_mostly_labelled(~flags):
        return LabelledSample(coverage="all" if is_labelled.all() else "most", mask=np.ones_like(flags))
    if (is_labelled & ~flags).any():
        is_audited = strata.find_random_sample(is_labelled)
        has_all_strata = all(is_audited[index].any() for index in strata.stratum_indices[:-1] if len(index))
        if has_all_strata and is_mostly_labelled(is_audited):
            return LabelledSample(coverage="audit", mask=is_audited | flags)
    return LabelledSample(coverage="alerts" if flags.any() else "none", mask=flags)


def iter_extreme_labels(labels: Array, is_missing: Array, flags: Array) -> Iterator[Array]:
    """Yield `labels` with the `is_missing` rows filled in as all negative, all positive, all correct and all wrong.

    A metric of the confusion matrix is monotonic in the positives among the alerts, and in those among the unflagged
    rows. So these four assignments include the ones that minimize and maximize it.
    """
    if is_missing.any():
        for assigned in (False, True, flags, ~flags):
            yield np.where(is_missing, assigned, labels).astype(np.int8)


def enclose_intervals(estimates: Estimates, alternatives: Sequence[Estimates]) -> Estimates:
    """Return `estimates`, with each defined interval widened to contain those of the `alternatives`."""
    enclosed = dict(estimates)
    for name, interval in estimates.items():
        if not interval.reason:
            intervals = [interval, *(alternative[name] for alternative in alternatives)]
            low = np.fmin.reduce([candidate.low for candidate in intervals])
            high = np.fmax.reduce([candidate.high for candidate in intervals])
            enclosed[name] = Interval.from_bounds(interval.estimate, low, high)
    return enclosed


def is_change_negligible(estimates: Estimates, alternative: Estimates) -> bool:
    """Return whether every defined estimate differs from `alternative` by little beside its own sampling error."""
    return all(
        abs(alternative[name].estimate - interval.estimate) <= MAX_NEGLIGIBLE_CHANGE * (interval.high - interval.low)
        for name, interval in estimates.items()
        if not interval.reason
    )
