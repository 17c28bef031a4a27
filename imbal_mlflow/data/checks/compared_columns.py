"""Convert a table's columns to the arrays on which rows are compared."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...runtime.errors import InputError
from ...runtime.schema.cells import is_numeric
from ...runtime.schema.columns import NumberColumn
from ...runtime.schema.dates import read_dates
from ...runtime.schema.parsed_rows import ParsedRows
from ...runtime.schema.table_schema import Schema
from .agreement import ColumnKind, ComparedColumn
from .entities import MIN_INTEGER_SHARE, has_entity_name

SAMPLE_ROWS = 10_000  # evenly spaced rows that decide whether a column holds integers
DATE_SAMPLE_ROWS = 20  # leading cells that are parsed as dates before the full column is
MAX_FLOAT32_INTEGER = 2**24  # float32 merges distinct integers above this


def iter_feature_columns(
    tables: Sequence[pd.DataFrame], schema: Schema, features: ParsedRows
) -> Iterator[ComparedColumn]:
    """Yield the columns of `schema`. `features` holds the parsed rows of all `tables`."""

    def get_cells(name: str) -> pd.Series:
        return pd.concat([table[name] for table in tables], ignore_index=True)

    number_columns = [column for column in schema.columns if isinstance(column, NumberColumn)]
    for position, column in enumerate(number_columns):
        values: NDArray = features.numbers[:, position]
        kind = _infer_number_kind(values)
        if kind == ColumnKind.INTEGER and (np.abs(values) > MAX_FLOAT32_INTEGER).any():
            values = np.concatenate([column.parse_cells(table[column.name]) for table in tables])
        yield ComparedColumn(name=column.name, kind=kind, values=values, has_id_name=has_entity_name(column.name))
    for category, parsed in zip(schema.categories, features.categories, strict=True):
        values = np.where(np.asarray(parsed.keys == "")[parsed.codes], np.nan, parsed.codes)
        yield ComparedColumn(name=category.name, kind=ColumnKind.CATEGORY, values=values)
    for date_column, seconds in zip(schema.dates, features.dates.T, strict=True):
        yield ComparedColumn(name=date_column.name, kind=ColumnKind.DATE, values=seconds)
    for text_column in schema.texts:
        yield _build_category_column(text_column.name, get_cells(text_column.name))


def build_dropped_column(name: str, cells: pd.Series) -> ComparedColumn:
    """Return a column that has no schema. Cells that are neither numbers nor dates are compared as they are."""
    if is_numeric(cells):
        values = cells.to_numpy(float, na_value=np.nan)
        return ComparedColumn(
            name=name, kind=_infer_number_kind(values), values=values, has_id_name=has_entity_name(name)
        )
    with suppress(InputError):
        read_dates(cells.dropna().iloc[:DATE_SAMPLE_ROWS])
        return ComparedColumn(name=name, kind=ColumnKind.DATE, values=read_dates(cells).seconds)
    return _build_category_column(name, cells)


def _infer_number_kind(values: NDArray) -> ColumnKind:
    sample = values[:: 1 + len(values) // SAMPLE_ROWS]
    is_integer = np.mean(np.isnan(sample) | (sample == np.rint(sample))) > MIN_INTEGER_SHARE
    return ColumnKind.INTEGER if is_integer else ColumnKind.MEASUREMENT


def _build_category_column(name: str, cells: pd.Series) -> ComparedColumn:
    codes = pd.factorize(cells)[0]
    return ComparedColumn(name=name, kind=ColumnKind.CATEGORY, values=np.where(codes < 0, np.nan, codes))
