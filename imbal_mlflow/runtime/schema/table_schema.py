"""The columns of a table as inferred in training. Files, DataFrames and requests are all parsed with this schema."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .cells import find_column, map_distinct, mask_missing
from .columns import COLUMN_TYPES, CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from .date_format import OFFSET_ZONE
from .dates import SECONDS_PER_DAY, extract_calendar_part
from .numbers import SCALING_SUFFIXES
from .parsed_rows import ParsedRows

MAX_MAGNITUDE = 1e30  # numbers are clipped to this, well below the maximum of float32
TRANSPOSE_BLOCK_ROWS = 16_384  # a block fits in the CPU cache


def _restore_training_dtype(column: Column, cells: pd.Series, dtype_name: str) -> pd.Series:
    """Return `cells` as a user's pipeline takes them, whatever their source. `dtype_name` is the dtype in training.

    Numbers are parsed, dates are datetimes if they were in training, and all other cells are strings.
    """
    dtype = pd.api.types.pandas_dtype(dtype_name)
    if isinstance(column, NumberColumn) or dtype.kind in "biuf":
        values = (column if isinstance(column, NumberColumn) else NumberColumn(column.name)).parse_cells(cells)
        if dtype.kind in "biu" and not (values % 1).any():
            return pd.Series(values.astype(bool if dtype.kind == "b" else np.int64))
        return pd.Series(values)
    if isinstance(column, DateColumn) and dtype.kind == "M":
        dates = pd.Series(pd.to_datetime(column.parse_cells(cells), unit="s", utc=True))
        return dates.dt.tz_convert(getattr(dtype, "tz", None))
    texts = pd.Series(map_distinct(cells, lambda cell: str(cell).strip() or np.nan, np.nan), dtype=object)
    return texts.astype("category") if dtype_name == "category" else texts


def _get_example_cell(column: Column) -> object:
    if isinstance(column, NumberColumn):
        if column.is_duration:
            return "00:00:00"
        return f"0 {column.unit}" if column.unit in SCALING_SUFFIXES else 0.0
    if isinstance(column, DateColumn):
        if column.format.zone == OFFSET_ZONE:
            zone = timezone(timedelta(seconds=column.format.offset_range[0]))
            return datetime(2024, 1, 31, tzinfo=zone).isoformat()
        return 0.0 if column.seconds_per_unit else "2024-01-31"
    if isinstance(column, CategoryColumn) and column.is_boolean:
        return "no"
    return "example"


@dataclass(frozen=True)
class Schema:
    columns: list[Column]  # in the order of the table
    _: KW_ONLY
    missing_tokens: list[str] = field(default_factory=list)  # the user's tokens for a missing value
    date_pairs: list[list[str]] = field(default_factory=list)  # pairs of dates, for the time between them
    pairs: list[list[str]] = field(default_factory=list)  # pairs of categories that are encoded together
    raw_types: dict[str, str] = field(default_factory=dict)  # each column's dtype in training, if a pipeline takes them

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def categories(self) -> list[CategoryColumn]:
        return [column for column in self.columns if isinstance(column, CategoryColumn)]

    @cached_property
    def dates(self) -> list[DateColumn]:
        return [column for column in self.columns if isinstance(column, DateColumn)]

    @cached_property
    def number_sources(self) -> list[list[str]]:
        """The input columns of each of `number_names`."""
        sources = [[column.name] for column in self.columns if isinstance(column, NumberColumn)]
        sources += [[column.name] for column in self.dates for _ in column.parts]
        return sources + self.date_pairs + [[name] for name, _ in self.infinities]

    @cached_property
    def infinities(self) -> list[tuple[str, int]]:
        """The column name and the sign of each indicator of an infinite value. The number itself is then NaN."""
        numbers = [column for column in self.columns if isinstance(column, NumberColumn)]
        return [(column.name, sign) for column in numbers for sign in column.infinite_signs or ()]

    @cached_property
    def texts(self) -> list[TextColumn]:
        return [column for column in self.columns if isinstance(column, TextColumn)]

    @cached_property
    def number_names(self) -> list[str]:
        """The names of the columns of `ParsedRows.numbers`."""
        names = [column.name for column in self.columns if isinstance(column, NumberColumn)]
        names += [f"{column.name} ({part})" for column in self.dates for part in column.parts]
        names += [f"days from {first} to {second}" for first, second in self.date_pairs]
        return names + [f"{name} (is {sign * np.inf})" for name, sign in self.infinities]

    def get_cells(self, table: pd.DataFrame, name: str) -> pd.Series:
        """Return the column of `table` that `name` matches, with NaN for `missing_tokens`."""
        if name not in table:
            name = find_column(table.columns, name, "model's features")
        return mask_missing(table[name], self.missing_tokens)

    def parse_table(self, table: pd.DataFrame) -> ParsedRows:
        get_cells = partial(self.get_cells, table)
        dates = {column.name: column.parse_cells(get_cells(column.name)) for column in self.dates}

        def iter_numbers() -> Iterator[NDArray[np.float64]]:
            infinities = {}
            for column in self.columns:
                if isinstance(column, NumberColumn):
                    parsed = column.parse_numbers(get_cells(column.name))
                    infinities[column.name] = parsed.infinities
                    yield parsed.values
            for column in self.dates:
                for part in column.parts:
                    yield extract_calendar_part(dates[column.name], part)
            for first, second in self.date_pairs:
                yield (dates[second] - dates[first]) / SECONDS_PER_DAY
            for name, sign in self.infinities:
                yield infinities[name].get(sign, np.zeros(len(table))).astype(np.float64)

        transposed = np.empty((len(self.number_names), len(table)), np.float32)
        for output, values in zip(transposed, iter_numbers(), strict=True):
            np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=output, casting="unsafe")
        numbers = np.empty(transposed.shape[::-1], np.float32)
        for start in range(0, len(table), TRANSPOSE_BLOCK_ROWS):
            block = slice(start, start + TRANSPOSE_BLOCK_ROWS)
            numbers[block] = transposed[:, block].T
        categories = {column.name: column.parse_cells(get_cells(column.name)) for column in self.categories}
        pairs = [categories[first].pair_with(categories[second]) for first, second in self.pairs]
        texts = [column.parse_cells(get_cells(column.name)) for column in self.texts]
        seconds = np.array(list(dates.values())).reshape(len(dates), len(table)).T
        raw_columns = {}
        if self.raw_types:
            raw_columns = {
                column.name: _restore_training_dtype(column, get_cells(column.name), self.raw_types[column.name])
                for column in self.columns
            }
        return ParsedRows(
            numbers=numbers,
            categories=list(categories.values()),
            pairs=pairs,
            texts=texts,
            dates=seconds,
            raw=pd.DataFrame(raw_columns) if raw_columns else None,
        )

    def replace_column(self, donors: ParsedRows, rows: ParsedRows, name: str) -> ParsedRows:
        """Return `rows` with the input column `name`, and the values derived from it, taken from `donors`."""

        def select_values(
            columns: Sequence[Column], original_values: Iterable[Any], donor_values: Iterable[Any]
        ) -> dict[str, Any]:
            return {
                column.name: donor if column.name == name else original
                for column, original, donor in zip(columns, original_values, donor_values, strict=True)
            }

        dates = select_values(self.dates, rows.dates.T, donors.dates.T)
        numbers = rows.numbers.copy()
        for index, sources in enumerate(self.number_sources):
            if sources == [name]:
                numbers[:, index] = donors.numbers[:, index]
            elif name in sources:
                numbers[:, index] = (dates[sources[1]] - dates[sources[0]]) / SECONDS_PER_DAY
        categories = select_values(self.categories, rows.categories, donors.categories)
        pairs = [
            categories[first].pair_with(categories[second]) if name in (first, second) else original_pair
            for (first, second), original_pair in zip(self.pairs, rows.pairs, strict=True)
        ]
        texts = list(select_values(self.texts, rows.texts, donors.texts).values())
        raw = None if rows.raw is None or donors.raw is None else rows.raw.assign(**{name: donors.raw[name].array})
        return ParsedRows(
            numbers=numbers,
            categories=list(categories.values()),
            pairs=pairs,
            texts=texts,
            dates=np.array(list(dates.values())).reshape(len(dates), len(rows)).T,
            raw=raw,
        )

    def build_example(self) -> pd.DataFrame:
        """Return one valid row of placeholder values, which contains no training data."""
        return pd.DataFrame([{column.name: _get_example_cell(column) for column in self.columns}])

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": [column.to_dict() for column in self.columns],
            "missing": self.missing_tokens,
            "intervals": self.date_pairs,
            "pairs": self.pairs,
            "raw_types": self.raw_types,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            columns=[COLUMN_TYPES[column["kind"]].from_dict(column) for column in stored["columns"]],
            missing_tokens=stored["missing"],
            date_pairs=stored["intervals"],
            pairs=stored["pairs"],
            raw_types=stored["raw_types"],
        )
