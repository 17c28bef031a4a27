"""Propose clusters of rows that may be one case: by equal values, by near-equal numbers, or by adjacent times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import rel_entr

from ...runtime.schema.dates import SECONDS_PER_DAY
from .agreement import (
    Agreement,
    Codes,
    ColumnKind,
    ComparedColumn,
    Labels,
    combine_codes,
    compute_collision_rate,
    measure_cluster_agreement,
)

MAX_SEED_COLUMNS, MAX_KEY_COLUMNS = 16, 16
MIN_PAIRS, MAX_PAIRS, MAX_PAIR_OFFSET = 4, 10_000, 100
MIN_LOG_LIKELIHOOD_RATIO = 10  # of a column's rate of equal values in the pairs, against its rate by chance
MIN_COLLISION_RATIO = 2  # of a key's equal pairs, to those that independent columns would give

MIN_NEAR_COLUMNS, MAX_NEAR_COLUMNS, MIN_NEAR_DISTINCT_VALUES = 2, 10, 20
MAX_NEAR_ANCHORS, NEIGHBOUR_COUNT, LINKED_NEIGHBOUR_COUNT = 200, 40, 8
QUANTILE_SAMPLE_ROWS, QUANTILE_COUNT = 5000, 33
# A cluster ends where the distance to the next neighbour jumps by this factor, and the enclosed volume by the other.
MIN_DISTANCE_RATIO, MIN_VOLUME_RATIO = 1.5, 20
MIN_NEAR_COVERAGE = 0.2

TIME_BLOCK_COUNT = 20
CONTROL_LAG_SHARE = 0.1  # of the time span
CALENDAR_CYCLE_SECONDS = (7 * SECONDS_PER_DAY, SECONDS_PER_DAY)


@dataclass(frozen=True, eq=False, kw_only=True)
class Link:
    column_names: list[str]
    clusters: Codes
    agreement: Agreement


def iter_keys(columns: Sequence[ComparedColumn], anchors: Codes) -> Iterator[list[ComparedColumn]]:
    """Yield sets of columns in which pairs of the rows `anchors` are equal together more often than by chance.

    Each set grows greedily from a seed column, by the column that is most often equal in the remaining pairs.
    """
    codes = np.column_stack([pd.factorize(column.values[anchors], use_na_sentinel=False)[0] for column in columns])
    chance_rates = np.array([compute_collision_rate(column_codes) for column_codes in codes.T])
    has_pairs = chance_rates * len(anchors) * (len(anchors) - 1) / 2 >= MIN_PAIRS
    codes, seen_keys = codes.astype(np.int16), set()
    for seed in [index for index in np.argsort(chance_rates, kind="stable") if has_pairs[index]][:MAX_SEED_COLUMNS]:
        first, second = _sample_equal_pairs(codes[:, seed])
        is_equal, key = codes[first] == codes[second], [int(seed)]
        while len(key) < MAX_KEY_COLUMNS and len(is_equal) >= MIN_PAIRS:
            rates = is_equal.mean(axis=0)
            divergences = rel_entr(rates, chance_rates) + rel_entr(1 - rates, 1 - chance_rates)
            divergences[rates <= chance_rates] = divergences[key] = 0
            if len(is_equal) * divergences[best := divergences.argmax()] < MIN_LOG_LIKELIHOOD_RATIO:
                break
            key.append(int(best))
            is_equal = is_equal[is_equal[:, best]]
        if len(key) > 1 and frozenset(key) not in seen_keys:
            seen_keys.add(frozenset(key))
            yield [columns[index] for index in key]


def _sample_equal_pairs(codes: NDArray) -> tuple[Codes, Codes]:
    order = np.argsort(codes, kind="stable")
    sorted_codes, firsts, seconds = codes[order], [], []
    for offset in range(1, MAX_PAIR_OFFSET):
        positions = np.flatnonzero(sorted_codes[offset:] == sorted_codes[:-offset])
        firsts.append(order[positions])
        seconds.append(order[positions + offset])
        if not len(positions) or sum(map(len, firsts)) > MAX_PAIRS:
            break
    return np.concatenate(firsts), np.concatenate(seconds)


def find_key_link(
    key: Sequence[ComparedColumn], labels: Labels, *, units: NDArray | None, baseline: float, min_excess: float
) -> Link | None:
    """Return the link of the prefix of `key` that explains the most positives, if any has `min_excess`."""
    clusters, chance_rate, best = key[0].codes, key[0].collision_rate, None
    best_score = 0.0
    for length, column in enumerate(key[1:], 2):
        clusters, chance_rate = combine_codes(clusters, column.codes), chance_rate * column.collision_rate
        if compute_collision_rate(clusters) < MIN_COLLISION_RATIO * chance_rate:
            continue
        agreement = measure_cluster_agreement(clusters, labels, units=units, baseline=baseline)
        if agreement.exceeds_baseline(min_excess) and (score := agreement.coverage * agreement.excess) > best_score:
            best, best_score = (key[:length], clusters), score
    if best is None:
        return None
    # Clusters that differ in one column alone are controls: real signal carries over to them, and an identity does not.
    prefix, clusters = best
    first_rows = np.unique(clusters, return_index=True)[1]
    values = [column.values[first_rows] for column in prefix]
    orders = tuple(np.lexsort(values[start:] + values[:start]) for start in range(len(values)))
    agreement = measure_cluster_agreement(clusters, labels, units=units, baseline=baseline, orders=orders)
    if not agreement.exceeds_baseline(min_excess):
        return None
    return Link(column_names=[column.name for column in prefix], clusters=clusters, agreement=agreement)


def find_near_link(
    columns: Sequence[ComparedColumn],
    labels: Labels,
    anchors: Codes,
    *,
    units: NDArray | None,
    baseline: float,
    min_excess: float,
) -> Link | None:
    """Return the link of rows whose numbers are far closer to each other than to any other row's, if labels agree."""
    numeric_columns = [column for column in columns if column.kind in (ColumnKind.MEASUREMENT, ColumnKind.INTEGER)]
    stride = 1 + len(labels) // QUANTILE_SAMPLE_ROWS
    distinct_counts = {column: len(np.unique(column.values[::stride])) for column in numeric_columns}
    selected = sorted(numeric_columns, key=distinct_counts.__getitem__, reverse=True)[:MAX_NEAR_COLUMNS]
    selected = [column for column in selected if distinct_counts[column] >= MIN_NEAR_DISTINCT_VALUES]
    if len(selected) < MIN_NEAR_COLUMNS or len(labels) <= NEIGHBOUR_COUNT:
        return None
    points = np.column_stack([_scale_to_quantiles(column.values, stride) for column in selected])
    tree, anchors = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False), anchors[:MAX_NEAR_ANCHORS]
    distances, neighbours = tree.query(points[anchors], NEIGHBOUR_COUNT)
    is_gap = distances[:, 1:] > max(MIN_DISTANCE_RATIO, MIN_VOLUME_RATIO ** (1 / len(selected))) * distances[:, :-1]
    sizes = (is_gap * np.arange(1, NEIGHBOUR_COUNT)).max(axis=1)  # of each anchor's cluster, up to the last gap
    is_partner = (np.arange(NEIGHBOUR_COUNT) < sizes[:, None]) & (neighbours != anchors[:, None])
    if units is not None:
        is_partner &= units[neighbours] != units[anchors, None]
    index = np.flatnonzero(is_partner.any(axis=1))
    if len(index) < MIN_NEAR_COVERAGE * len(anchors):
        return None
    agreement = Agreement(
        rate=np.mean((labels[neighbours] & is_partner)[index].sum(axis=1) / is_partner[index].sum(axis=1)),
        baseline=max(baseline, labels[neighbours[index, sizes[index]]].mean()),  # The first row past the gap.
        effective_count=len(np.unique(np.where(is_partner, neighbours, anchors[:, None])[index].min(axis=1))) / 2,
        coverage=len(index) / len(anchors),
    )
    if not agreement.exceeds_baseline(min_excess):
        return None
    inner_radius, outer_radius = (np.median(distances[index, sizes[index] + offset]) for offset in (-1, 0))
    radius = max(np.sqrt(inner_radius * outer_radius), np.finfo(np.float32).eps)
    _, neighbours = tree.query(points, LINKED_NEIGHBOUR_COUNT, distance_upper_bound=radius)
    rows, ranks = np.nonzero(neighbours < len(points))
    adjacency = coo_array((np.ones(len(rows), bool), (rows, neighbours[rows, ranks])), (len(points),) * 2)
    clusters = connected_components(adjacency, directed=False)[1].astype(np.intp)
    return Link(column_names=[column.name for column in selected], clusters=clusters, agreement=agreement)


def _scale_to_quantiles(values: NDArray, stride: int) -> NDArray[np.float64]:
    """Return the approximate quantile of each of `values`. A missing value gets the median's."""
    levels = np.linspace(0, 1, QUANTILE_COUNT)
    return np.nan_to_num(np.interp(values, np.nanquantile(values[::stride], levels), levels), nan=0.5)


def measure_time_link(column: ComparedColumn, labels: Labels, *, units: NDArray | None, baseline: float) -> Link:
    """Return blocks of consecutive times, with the agreement of rows that are adjacent in time.

    The controls lie whole weeks or days away, so that they share a trend and the effects of the weekday and the hour.
    """
    index = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(column.values)))
    index = index[np.argsort(column.values[index])]
    times, sorted_labels = column.values[index].astype(float), labels[index]
    clusters = TIME_BLOCK_COUNT + np.arange(len(labels))  # A row without a time is a cluster of its own.
    clusters[index] = times.searchsorted(times) * TIME_BLOCK_COUNT // max(len(times), 1)
    positions = np.flatnonzero(sorted_labels[:-1])
    if units is not None:
        positions = positions[units[index[positions]] != units[index[positions + 1]]]
    agreement = Agreement()
    if len(positions):
        lag = CONTROL_LAG_SHARE * np.ptp(times)
        lag = next((lag // cycle * cycle for cycle in CALENDAR_CYCLE_SECONDS if lag >= cycle), lag)
        control_times = np.concatenate([times[positions] - lag, times[positions] + lag])
        controls = times.searchsorted(control_times[(control_times >= times[0]) & (control_times <= times[-1])])
        agreement = Agreement(
            rate=sorted_labels[positions + 1].mean(),
            baseline=max(baseline, sorted_labels[controls].mean()),
            effective_count=len(positions),
            coverage=len(positions) / labels.sum(),
        )
    return Link(column_names=[column.name], clusters=clusters, agreement=agreement)
