"""Detect identifier columns: row ids, codes, and entities (such as cards or patients) that occur in many rows."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...runtime.schema.cells import normalize_name
from ...runtime.schema.numbers import read_numbers
from .agreement import ColumnKind, ComparedColumn

MIN_INTEGER_SHARE = 0.99  # of a column's values, for it to count as an integer column
UNIQUENESS_SAMPLE_ROWS = 10_000  # leading rows that are tested for repeats before the full column is

MIN_ENTITIES = 20
# An entity column has fewer rows per value than the first limit, or more distinct values than the second.
MAX_ROWS_PER_ENTITY = 25
SUFFICIENT_ENTITY_COUNT = 100
# A column repeats if its distinct values number less than this share of its rows.
MAX_DISTINCT_SHARE = 0.98
MAX_LONG_NUMBER_DISTINCT_SHARE = 0.9

MIN_LONG_NUMBER = 1e8  # an integer of nine digits or more is seldom a measurement
MIN_TIMESTAMP_SECONDS, MAX_TIMESTAMP_SECONDS = 0.9e9, 2.2e9  # since 1970
TIMESTAMP_TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)
# Measurements are often multiples of these numbers. In identifiers and codes, under MAX_ROUND_SHARE of the values are.
ROUND_LONG_NUMBER, ROUND_CODE = 100, 5
MAX_ROUND_SHARE = 0.5

MIN_DENSE_CODES, MAX_DENSE_CODES = 3, 12  # distinct values of a column of near-consecutive integer codes
MIN_SPARSE_CODE_MEDIAN = 1000
MIN_SPARSE_CODE_SPACING = 10  # the range of the values, divided by their distinct count
MIN_ROWS_PER_SPARSE_CODE = 3

MIN_TIME_AXIS_VALUES = 32  # a column with fewer may be a day of the month

_ID_WORD = r"(id|uid|uuid|guid|key|nbr|no|nr|num|number)"
_ENTITY_WORD = (
    r"(patient|pat|customer|cust|client|account|acct|user|subject|member|person|device|machine|card|cc|session)"
)
_ENTITY_NAME = re.compile(
    rf"(^|[ .-]){_ENTITY_WORD} ?{_ID_WORD}$|^{_ENTITY_WORD}$|(^|[ .-])(id|uid|uuid|guid|nbr|mrn|pid)$|^id "
)
_ROW_ID_NAME = re.compile(rf"(^|[ .-]){_ID_WORD}$|^index$|^unnamed: \d+$")
_TIME_NAME = re.compile(r"^(time|day|week|step)$|(^| )(date|timestamp)$")
_CODE_NAME = re.compile(r"(^| )(code|zip|mcc|id)$")
# The values of these columns recur in new rows, so learning them does not inflate the test result.
_RECURRING_ENTITY_NAME = re.compile(
    r"merchant|store|shop|vendor|product|item|category|type|zip|post|city|country|region|mcc|code"
)


def _normalize_camel_case(name: str) -> str:
    """Return `normalize_name(name)`, with camelCase words separated by spaces."""
    return normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def is_row_identifier(name: str, values: NDArray) -> bool:
    """Return whether the integers `values` are row ids. A measurement may be unique, but is not dense or sorted."""
    sample = values[:UNIQUENESS_SAMPLE_ROWS]
    if len(values) < MIN_ENTITIES or len(pd.unique(sample)) < len(sample) or len(pd.unique(values)) < len(values):
        return False
    normalized_name = _normalize_camel_case(name)
    has_id_name = _ENTITY_NAME.search(normalized_name) or _ROW_ID_NAME.search(normalized_name)
    return bool(has_id_name or np.ptp(values) < 2 * len(values) or (np.diff(values) > 0).all())


def is_unique_identifier(column: pd.Series) -> bool:
    column = column.dropna()
    numbers = read_numbers(column)
    if numbers.is_invalid.any():
        return column.is_unique and len(column) >= MIN_ENTITIES
    return not (numbers.values % 1).any() and is_row_identifier(str(column.name), numbers.values)


def has_entity_cardinality(distinct_count: int, row_count: int) -> bool:
    return distinct_count >= MIN_ENTITIES and distinct_count > min(
        row_count / MAX_ROWS_PER_ENTITY, SUFFICIENT_ENTITY_COUNT
    )


def _has_long_id_format(values: NDArray) -> bool:
    """Return whether `values` are long integers that are neither Unix timestamps nor mostly round."""
    median = np.median(values)
    return bool(
        median >= MIN_LONG_NUMBER
        and not _is_timestamp(median)
        and np.mean(values % ROUND_LONG_NUMBER == 0) < MAX_ROUND_SHARE
    )


def _is_timestamp(value: float) -> bool:
    return any(MIN_TIMESTAMP_SECONDS < value / ticks < MAX_TIMESTAMP_SECONDS for ticks in TIMESTAMP_TICKS_PER_SECOND)


def is_likely_entity(name: str, values: NDArray) -> bool:
    """Return whether the integers `values` are likely entity ids, whose order has no meaning."""
    distinct_count = len(pd.unique(values))
    if not has_entity_cardinality(distinct_count, len(values)):
        return False
    if _ENTITY_NAME.search(_normalize_camel_case(name)):
        return True
    return _has_long_id_format(values) and distinct_count < MAX_LONG_NUMBER_DISTINCT_SHARE * len(values)


def is_likely_code(name: str, values: NDArray) -> bool:
    """Return whether `values` are a few near-consecutive integers, or many sparse, non-round ones that repeat."""
    distinct_values = np.sort(pd.unique(values))
    if len(distinct_values) <= MAX_DENSE_CODES:
        return len(distinct_values) >= MIN_DENSE_CODES and bool(np.mean(np.diff(distinct_values)) < 2)
    if _CODE_NAME.search(_normalize_camel_case(name)):
        return True
    is_sparse = (
        np.median(values) > MIN_SPARSE_CODE_MEDIAN
        and np.ptp(distinct_values) > MIN_SPARSE_CODE_SPACING * len(distinct_values)
        and np.mean(values % ROUND_CODE == 0) < MAX_ROUND_SHARE
    )
    return bool(is_sparse and len(distinct_values) < len(values) / MIN_ROWS_PER_SPARSE_CODE)


def has_entity_name(name: str) -> bool:
    return bool(_ENTITY_NAME.search(_normalize_camel_case(name)))


def is_declared_identifier(column: ComparedColumn, units: NDArray | None) -> bool:
    """Return whether the name or the format of `column` marks it as an entity id, and its values span `units`."""
    if column.kind not in (ColumnKind.INTEGER, ColumnKind.CATEGORY):
        return False
    normalized_name = _normalize_camel_case(column.name)
    has_id_name = has_entity_name(column.name) and not _RECURRING_ENTITY_NAME.search(normalized_name)
    is_present = ~np.isnan(column.values)
    values = column.values[is_present]
    if not has_id_name and not (column.kind == ColumnKind.INTEGER and len(values) and _has_long_id_format(values)):
        return False
    distinct_count = len(pd.unique(values))
    occurrence_count = len(values)
    if units is not None:
        occurrence_count -= pd.DataFrame({"value": values, "unit": units[is_present]}).duplicated().sum()
    max_share = MAX_DISTINCT_SHARE if has_id_name else MAX_LONG_NUMBER_DISTINCT_SHARE
    return has_entity_cardinality(distinct_count, len(values)) and distinct_count < max_share * occurrence_count


def is_time_axis(column: ComparedColumn) -> bool:
    """Return whether `column` holds dates, Unix timestamps, or numbers under a name such as `day`."""
    if column.kind in (ColumnKind.DATE, ColumnKind.CATEGORY):
        return column.kind == ColumnKind.DATE
    sample = column.values[:UNIQUENESS_SAMPLE_ROWS]
    sample = sample[~np.isnan(sample)]
    if _TIME_NAME.search(_normalize_camel_case(column.name)):
        return int(column.codes.max()) >= MIN_TIME_AXIS_VALUES
    return len(sample) > 0 and _is_timestamp(float(sample.min())) and _is_timestamp(float(sample.max()))
