"""Hashes of a model's training rows, so that it is never evaluated on them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..runtime.models.saved_model import SavedModel
from ..runtime.schema.cells import find_column, find_optional_column
from ..runtime.schema.parsed_rows import ParsedRows
from .dataset import Dataset
from .hash_set import HashSet
from .hashing import Hashes, hash_ids, hash_parsed_rows, hash_row_contents, sort_unique
from .row_grid import RowGrid
from .splits.splitter import Index

# If a larger share of the rows has equal features by chance, the non-feature columns are hashed too.
MAX_COLLISION_RATE = 0.02
COLLISION_MARGIN = 3  # the multiple of `collision_rate` that new rows may match by chance
SAMPLE_ROWS = 2_000


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnedRows:
    hashes: HashSet
    other_columns: list[str]  # hashed in addition to the features
    latest_time: float  # -inf without a time column
    collision_rate: float  # the share of the rows that equal another by chance
    grid: RowGrid | None  # None in format 2
    group_hashes: list[Hashes]  # for each of the model's `Roles.groups`; empty in format 2

    @classmethod
    def from_dataset(cls, data: Dataset, index: Index) -> LearnedRows:
        rows, hashes, other_columns = data.rows, hash_parsed_rows(data.features)[index], []
        deduplicated_count = len(index if rows.duplicate_ids is None else pd.unique(rows.duplicate_ids[index]))
        distinct_hashes = sort_unique(hashes)
        if len(distinct_hashes) < (1 - MAX_COLLISION_RATE) * deduplicated_count:
            other_columns = [name for name in data.column_usage if name not in (data.target, *data.schema.names)]
            distinct_hashes = sort_unique(hashes + (rows.content_hashes - rows.feature_hashes)[index])
        latest_time = -math.inf if rows.times is None else float(rows.times[index].max() * data.roles.seconds_per_unit)
        return cls(
            hashes=HashSet.from_sorted(distinct_hashes),
            other_columns=other_columns,
            latest_time=latest_time,
            collision_rate=max(1 - len(distinct_hashes) / deduplicated_count, 0),
            grid=RowGrid.from_rows(data.features.select_rows(_drop_duplicates(data, index)), data.schema),
            group_hashes=_collect_group_hashes(data, index),
        )

    def find_learned(self, table: pd.DataFrame, model: SavedModel) -> NDArray[np.bool_]:
        """Return the mask of the rows of `table` that are training rows, or are not later than `latest_time`."""
        is_learned = self._match_rows(table, model.schema.parse_table(table))
        if time_column := model.roles.time:
            times = time_column.parse_cells(table[find_column(table.columns, time_column.name, "time")])
            return is_learned | (times <= self.latest_time)
        return is_learned

    def find_learned_groups(self, table: pd.DataFrame, model: SavedModel) -> NDArray[np.bool_]:
        """Return the mask of the rows of `table` that share the value of any group column with a training row."""
        group_hashes = self.group_hashes
        if not group_hashes and model.tuning is not None and model.tuning.groups is not None:
            group_hashes = [model.tuning.groups]  # Format 2 has one group column, and stores it only here.
        is_learned = np.zeros(len(table), bool)
        for name, hashes in zip(model.roles.groups, group_hashes, strict=False):
            is_learned |= np.isin(hash_ids(table[find_column(table.columns, name, "group")]), hashes)
        return is_learned

    def find_significant_matches(self, table: pd.DataFrame, rows: ParsedRows) -> NDArray[np.bool_]:
        """Return the mask of the training rows in `table`. It is all False unless a sample matches beyond chance."""
        sample = slice(None, None, 1 + len(table) // SAMPLE_ROWS)
        if all(find_optional_column(table.columns, name) for name in self.other_columns):
            match_rate = self._match_rows(table.iloc[sample], rows.select_rows(sample)).mean()
            if match_rate > COLLISION_MARGIN * self.collision_rate + MAX_COLLISION_RATE:
                return self._match_rows(table, rows)
        return np.zeros(len(table), bool)

    def _match_rows(self, table: pd.DataFrame, rows: ParsedRows) -> NDArray[np.bool_]:
        renames = {find_column(table.columns, name, "check of learned rows"): name for name in self.other_columns}
        other_hashes = hash_row_contents(table[list(renames)].rename(columns=renames))
        return self.hashes.contains(hash_parsed_rows(rows) + other_hashes)

    def save(self, path: Path) -> None:
        np.savez(
            path,
            steps=self.hashes.deltas,
            dropped_bits=self.hashes.dropped_bits,
            other_columns=self.other_columns,
            until=self.latest_time,
            coinciding=self.collision_rate,
            group_hashes=np.concatenate([np.empty(0, np.uint64), *self.group_hashes]),
            group_counts=np.array(list(map(len, self.group_hashes)), np.int64),
            **(self.grid.to_arrays() if self.grid else {}),
        )

    @classmethod
    def load(cls, path: Path) -> LearnedRows:
        with np.load(path) as stored:
            group_hashes = []
            if "group_hashes" in stored:
                group_hashes = np.split(stored["group_hashes"], stored["group_counts"].cumsum())[:-1]
            return cls(
                hashes=HashSet(stored["steps"], stored["dropped_bits"].item()),
                other_columns=stored["other_columns"].tolist(),
                latest_time=stored["until"].item(),
                collision_rate=stored["coinciding"].item(),
                grid=RowGrid.from_arrays(stored) if "grid_columns" in stored else None,
                group_hashes=group_hashes,
            )


def _drop_duplicates(data: Dataset, index: Index) -> Index:
    if (duplicate_ids := data.rows.duplicate_ids) is None:
        return index
    return index[~pd.Series(duplicate_ids[index]).duplicated().to_numpy()]


def _collect_group_hashes(data: Dataset, index: Index) -> list[Hashes]:
    """Return the distinct hashes of each group column in the rows `index`."""
    hashes = data.rows.group_hashes
    return [] if hashes is None else list(map(sort_unique, hashes[index].T))
