"""Hashes of rows that survive rounding.

Each number is replaced by the index of its cell in a grid that is just fine enough to separate the training rows. A
rounded number stands for an interval, so a lookup probes every cell that the row's intervals overlap.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from ..runtime.schema.parsed_rows import ParsedRows
from ..runtime.schema.table_schema import MAX_MAGNITUDE, Schema
from .hash_set import HashSet
from .hashing import Hashes, hash_parsed_rows, sort_unique

type Floats = NDArray[np.float64]

MAX_GRID_COLUMNS = 16
MAX_RESOLUTION_BITS = 20  # a column has at most 2**20 cells
MAX_ADDED_COLLISION_RATE = 0.001  # the share of distinct rows that may share a cell
MAX_RARE_CELL_ROWS = 4
MAX_EXACT_INTEGER = 100  # a larger one may be rounded to significant digits
MAX_PROBES = 1024  # for one row
CELL_OFFSET = 0.382  # moves the cell boundaries off a column's median, which is often a frequent value
MISSING_CELL = -1
FLOAT32_DIGITS = 9  # significant digits that identify any float32
SAMPLE_ROWS = 2_000
CHUNK_ROWS = 2_048


class GridMatches(NamedTuple):
    in_rare_cell: NDArray[np.bool_]  # also True for a row that is too coarsely rounded to look up
    in_frequent_cell: NDArray[np.bool_]
    chance_rate: float  # the expected mean of `in_rare_cell` for new rows of the same precision
    has_rounded_column: bool  # some column has fewer digits throughout than it had in training


@dataclass(frozen=True, eq=False, kw_only=True)
class RowGrid:
    columns: NDArray[np.intp]  # indices into `ParsedRows.numbers`
    exact_columns: NDArray[np.intp]  # further columns of small integers, which are hashed as they are
    centers: Floats
    scales: Floats
    steps: Floats  # the value of each column's last decimal place in training
    resolution: int  # cells for each column
    rare_cells: HashSet
    frequent_cells: HashSet  # New rows are expected in these too, so a match identifies no row.
    rare_rate: float  # the share of the training rows that are in `rare_cells`
    collision_rate: float  # the probability that a new, unrounded row is in one of `rare_cells`

    @classmethod
    def from_rows(cls, rows: ParsedRows, schema: Schema) -> Self:
        columns, exact_columns = _choose_columns(rows.numbers, schema)
        centers, scales, steps = np.zeros((3, len(columns)))
        positions = np.empty((len(columns), len(rows)))
        for index, column in enumerate(columns):
            values = _convert_to_float64(rows.numbers[:, column])
            sample = _sample_rows(values[~np.isnan(values)])
            centers[index] = np.median(sample)
            deviations = np.abs(sample - centers[index])
            scales[index] = np.median(deviations[deviations > 0]) if deviations.any() else 1.0
            steps[index] = _measure_column_step(values)
            positions[index] = _compute_positions(values, centers[index], scales[index])
        exact_hashes = _hash_exact_values(rows, exact_columns)
        multipliers = _build_multipliers(len(columns))

        def hash_cells(resolution: int) -> Hashes:
            hashes = exact_hashes.copy()
            for column_positions, multiplier in zip(positions, multipliers, strict=True):
                hashes += _compute_cells(column_positions, resolution).view(np.uint64) * multiplier
            return hash_array(hashes)

        required_count = (1 - MAX_ADDED_COLLISION_RATE) * len(sort_unique(hash_cells(2**MAX_RESOLUTION_BITS)))
        for bits in range(1, MAX_RESOLUTION_BITS + 1):
            hashes = hash_cells(2**bits)
            if len(sort_unique(hashes)) >= required_count:
                break
        distinct_hashes, row_counts = np.unique(hashes, return_counts=True)
        is_rare = row_counts <= MAX_RARE_CELL_ROWS
        # Left out in turn, each row of a cell with 2 to MAX_RARE_CELL_ROWS + 1 rows would match a rare cell.
        collision_count = row_counts[(row_counts > 1) & (row_counts <= MAX_RARE_CELL_ROWS + 1)].sum()
        return cls(
            columns=columns,
            exact_columns=exact_columns,
            centers=centers,
            scales=scales,
            steps=steps,
            resolution=2**bits,
            rare_cells=HashSet.from_sorted(distinct_hashes[is_rare]),
            frequent_cells=HashSet.from_sorted(distinct_hashes[~is_rare]),
            rare_rate=float(row_counts[is_rare].sum() / len(rows)),
            collision_rate=float(collision_count + 0.5) / (len(rows) + 1),  # No collision does not show a rate of 0.
        )

    def match_rows(self, rows: ParsedRows) -> GridMatches:
        """Look up `rows`, whose numbers may have been rounded or truncated, by column or by row."""
        values = _convert_to_float64(rows.numbers[:, self.columns])
        last_places = _compute_last_places(values)
        column_steps = _infer_rounding_steps(values, last_places, axis=0)
        # A table may join rounded rows to unrounded ones. Then only a row's own digits show its precision.
        row_steps = _infer_rounding_steps(values, last_places, axis=1)
        has_fraction = (last_places < 0).any(axis=1, keepdims=True)  # A row of integers often ends in 0 by chance.
        row_steps = np.maximum(column_steps, np.where(has_fraction, row_steps, np.minimum(row_steps, 1)))
        is_searchable = self._find_cell_ranges(values, row_steps)[1].prod(axis=1, dtype=float) <= MAX_PROBES
        first_cells, cell_counts = self._find_cell_ranges(
            values, np.where(is_searchable[:, None], row_steps, column_steps)
        )
        probe_counts = cell_counts.prod(axis=1, dtype=float)
        in_rare_cell, in_frequent_cell = probe_counts > MAX_PROBES, np.zeros(len(rows), bool)
        chances = np.where(in_rare_cell, 1, 1 - (1 - self.collision_rate) ** probe_counts)
        multipliers = _build_multipliers(len(self.columns))
        first_hashes = _hash_exact_values(rows, self.exact_columns) + first_cells.view(np.uint64) @ multipliers
        searchable_index = np.flatnonzero(~in_rare_cell)
        for start in range(0, len(searchable_index), CHUNK_ROWS):
            row_index = searchable_index[start : start + CHUNK_ROWS]
            probes = first_hashes[row_index]
            for column, multiplier in enumerate(multipliers):
                counts = cell_counts[row_index, column]
                offsets = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
                probes = np.repeat(probes, counts) + offsets.astype(np.uint64) * multiplier
                row_index = np.repeat(row_index, counts)
            probes = hash_array(probes)
            in_rare_cell[row_index[self.rare_cells.contains(probes)]] = True
            in_frequent_cell[row_index[self.frequent_cells.contains(probes)]] = True
        return GridMatches(
            in_rare_cell, in_frequent_cell, float(chances.mean()), bool((column_steps > self.steps).any())
        )

    def _find_cell_ranges(self, values: Floats, steps: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the first cell that is within `steps` of each value, and the number of such cells."""
        margins = np.where(steps > self.steps, steps + np.spacing(np.abs(values).astype(np.float32)), 0)
        first_cells, last_cells = (
            _compute_cells(_compute_positions(bound, self.centers, self.scales), self.resolution)
            for bound in (values - margins, values + margins)
        )
        return np.ascontiguousarray(first_cells), last_cells - first_cells + 1

    def to_arrays(self) -> dict[str, Any]:
        return {
            "grid_columns": self.columns,
            "grid_exact_columns": self.exact_columns,
            "grid_centers": self.centers,
            "grid_scales": self.scales,
            "grid_steps": self.steps,
            "grid_resolution": self.resolution,
            "grid_rare_deltas": self.rare_cells.deltas,
            "grid_rare_dropped_bits": self.rare_cells.dropped_bits,
            "grid_frequent_deltas": self.frequent_cells.deltas,
            "grid_frequent_dropped_bits": self.frequent_cells.dropped_bits,
            "grid_rare_rate": self.rare_rate,
            "grid_collision_rate": self.collision_rate,
        }

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            columns=stored["grid_columns"],
            exact_columns=stored["grid_exact_columns"],
            centers=stored["grid_centers"],
            scales=stored["grid_scales"],
            steps=stored["grid_steps"],
            resolution=stored["grid_resolution"].item(),
            rare_cells=HashSet(stored["grid_rare_deltas"], stored["grid_rare_dropped_bits"].item()),
            frequent_cells=HashSet(stored["grid_frequent_deltas"], stored["grid_frequent_dropped_bits"].item()),
            rare_rate=stored["grid_rare_rate"].item(),
            collision_rate=stored["grid_collision_rate"].item(),
        )


def _choose_columns(numbers: NDArray[np.float32], schema: Schema) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the columns with the most distinct values, and the other columns that hold only small integers.

    The values derived from dates are in neither, so that truncating a timestamp changes no hash.
    """
    date_names = {column.name for column in schema.dates}
    distinct_counts = pd.DataFrame(_sample_rows(numbers)).nunique()
    ranked = [
        index
        for index in np.argsort(-distinct_counts.to_numpy(), kind="stable")
        if distinct_counts[index] and date_names.isdisjoint(schema.number_sources[index])
    ]
    exact_columns = [
        index
        for index in ranked[MAX_GRID_COLUMNS:]
        if np.array_equal(
            column := numbers[:, index], np.rint(column).clip(-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER), equal_nan=True
        )
    ]
    return np.array(ranked[:MAX_GRID_COLUMNS], np.intp), np.array(exact_columns, np.intp)


def _sample_rows(values: NDArray) -> NDArray:
    return values[:: 1 + len(values) // SAMPLE_ROWS]


def _convert_to_float64(numbers: NDArray[np.float32]) -> Floats:
    return numbers.astype(np.float64).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def _hash_exact_values(rows: ParsedRows, exact_columns: NDArray[np.intp]) -> Hashes:
    """Return a hash of each row's categories, texts and `exact_columns`."""
    return hash_parsed_rows(replace(rows, numbers=rows.numbers.take(exact_columns, axis=1), dates=rows.dates[:, :0]))


def _build_multipliers(column_count: int) -> Hashes:
    return hash_array(np.arange(1, column_count + 1)) | np.uint64(1)


def _compute_positions(values: Floats, centers: Floats | float, scales: Floats | float) -> Floats:
    """Map `values` monotonically into [0, 1]. Basic arithmetic gives the same bits on every platform."""
    deviations = values - centers
    return 0.5 + 0.5 * deviations / (scales + np.abs(deviations))


def _compute_cells(positions: Floats, resolution: int) -> NDArray[np.int64]:
    return np.fmax(positions * resolution + CELL_OFFSET, MISSING_CELL).astype(np.int64)  # fmax replaces NaN.


def _compute_first_places(values: Floats) -> Floats:
    """Return the exponent of each value's first significant digit, or NaN for 0 and NaN."""
    return np.floor(np.log10(np.where(values == 0, np.nan, np.abs(values))))


def _is_multiple(values: Floats, steps: Floats | float) -> NDArray[np.bool_]:
    return (np.rint(values / steps) * steps).astype(np.float32) == values


def _compute_last_places(values: Floats) -> Floats:
    """Return the exponent of the last digit in each float32's shortest decimal form, or NaN for 0 and NaN."""
    first_places = _compute_first_places(values)
    first_steps, last_places = 10**first_places, first_places - (FLOAT32_DIGITS - 1)
    for digit in reversed(range(FLOAT32_DIGITS - 1)):
        last_places = np.where(_is_multiple(values, first_steps / 10**digit), first_places - digit, last_places)
    return last_places


def _measure_column_step(values: Floats) -> float:
    """Return the value of the last decimal place that `values` use, or 0 if a sample does not show it."""
    step = float(10 ** np.fmin.reduce(_compute_last_places(_sample_rows(values)), initial=0))
    # The factor keeps an equal step from comparing as greater, if another platform rounds the power differently.
    return 1.5 * step if (_is_multiple(values, step) | np.isnan(values)).all() else 0.0


def _infer_rounding_steps(values: Floats, last_places: Floats, axis: int) -> Floats:
    """Return the largest step to which each value can have been rounded, if all along `axis` were rounded alike.

    They may have been rounded to a number of decimal places, or to a number of significant digits. Zeros alone are
    taken to be rounded to integers.
    """
    first_places = _compute_first_places(values)
    fixed_places = np.fmin.reduce(last_places, axis, keepdims=True, initial=np.nan)
    digit_counts = np.fmax.reduce(first_places - last_places, axis, keepdims=True, initial=np.nan)
    return 10 ** np.fmax(np.nan_to_num(fixed_places), first_places - digit_counts)
