"""Parse a time column, and the gap between periods."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..config import Splitting
from ..runtime.errors import InputError
from ..runtime.schema.cells import describe_first_cell, describe_first_row, is_numeric
from ..runtime.schema.columns import NumberColumn
from ..runtime.schema.date_format import (
    MONTH_YEAR_PATTERN,
    NO_ZONE,
    DateFormat,
    DateParseError,
    DateTexts,
    ParsedDates,
    parse_pattern,
)
from ..runtime.schema.dates import list_date_patterns, read_dates
from ..runtime.schema.numbers import read_numbers

MIN_YEAR, MAX_YEAR = 1900, 2100  # of a number such as 2022.11
MAX_PERIODS_PER_YEAR = 53  # weeks
DATE_SAMPLE_ROWS = 1000  # leading cells that are tested before the full column is


@dataclass(frozen=True, eq=False)
class Times:
    values: NDArray[np.float64]  # larger is later
    format: DateFormat | None  # set for dates, whose `values` are seconds since 1970 in UTC
    utc_offsets: NDArray[np.float64] | None = None  # the local time minus UTC in seconds, if the dates have a zone


def read_times(column: pd.Series, main_times: Times | None = None) -> Times:
    """Parse `column`, in the format of `main_times` if it is passed. Raise `InputError` if a cell is empty."""
    if main_times is None:
        times = _infer_times(column)
    elif main_times.format:
        times = _convert_dates(main_times.format.parse_cells(column))
    else:
        times = Times(NumberColumn(str(column.name)).parse_cells(column), format=None)
    if (is_empty := np.isnan(times.values)).any():
        raise InputError(
            f"The time column {column.name!r} is empty in {describe_first_row(column, is_empty)}. "
            "Fill or remove the row.",
            code="missing_time",
        )
    return times


def _infer_times(column: pd.Series) -> Times:
    if column.dtype.kind == "M" or (numbers := read_numbers(column)).is_invalid.any():
        return _convert_dates(read_dates(column))
    _check_year_fractions(column, numbers.values)
    if column.attrs.get("date_format"):
        return _convert_dates(read_dates(column))
    # Numbers such as 17042023 and 01.2022 are dates only if all of them parse as dates.
    samples = DateTexts.from_column(column.iloc[:DATE_SAMPLE_ROWS]).texts.dropna()
    if len(samples) and any(
        not np.isnan(parse_pattern(samples, pattern)).any()
        for pattern in list_date_patterns(samples.iloc[0])
        if samples.iloc[0].isdigit() or pattern == MONTH_YEAR_PATTERN
    ):
        with suppress(DateParseError):
            return _convert_dates(read_dates(column))
    return Times(numbers.require_valid(column), format=None)


def _convert_dates(dates: ParsedDates) -> Times:
    has_zone = dates.format.zone != NO_ZONE
    return Times(dates.seconds, dates.format, dates.utc_offsets if has_zone else None)


def _check_year_fractions(column: pd.Series, values: NDArray[np.float64]) -> None:
    """Refuse a year with a month or week that lacks its leading zero: as a number, 2022.11 precedes 2022.2."""
    if not ((values > MIN_YEAR) & (values < MAX_YEAR) & (values.round(2) == values)).all():
        return
    hundredths = np.rint(values % 1 * 100)
    is_one_digit = (hundredths % 10 == 0) & (hundredths > 0)
    is_two_digits = (hundredths % 10 > 0) & (hundredths > 10) & (hundredths <= MAX_PERIODS_PER_YEAR)
    if not is_numeric(column):
        is_two_digits |= column.astype(str).str.contains(r"\.[1-5]0$").to_numpy()
        is_one_digit &= ~is_two_digits
        if column.attrs.get("date_format"):
            return
    if (is_one_digit | is_two_digits).all() and is_two_digits.any() and (hundredths[is_one_digit] > 10).any():
        raise InputError(
            f"In the time column {column.name!r}, {describe_first_cell(column, is_two_digits)}, which may be a year "
            "and a month or week. As a number it is out of order, and 2022.10 equals 2022.1. Format the times like "
            "2022-10, or as dates.",
            code="ambiguous_date_format",
        )


def parse_gap(split: Splitting, *, times_are_dates: bool) -> float:
    """Return `split.gap` in the units of `Times.values`."""
    if not split.gap:
        return 0.0
    if split.gap.replace(".", "", 1).isdigit():
        if times_are_dates:
            raise InputError(
                f"split.gap={split.gap} has no unit, but the time column holds dates. "
                f"Pass a duration, such as '{split.gap} days'.",
                code="missing_gap_unit",
            )
        return float(split.gap)
    if not times_are_dates and not split.time_unit:
        raise InputError(
            f"split.gap={split.gap!r} is not a number, but the time column holds numbers without a unit. "
            "Set their unit, such as --time-unit s, or pass a numeric gap.",
            code="missing_time_unit",
        )
    try:
        return abs(pd.Timedelta(split.gap) / pd.Timedelta(1, "s" if times_are_dates else split.time_unit))
    except ValueError:
        raise InputError(
            f"split.gap={split.gap!r} is not a duration. Pass a value such as '7 days' or '12h'.", code="invalid_gap"
        ) from None


def format_time(time: float, *, times_are_dates: bool) -> str:
    return (
        f"{pd.Timestamp(time, unit='s'):%Y-%m-%d %H:%M}".removesuffix(" 00:00") if times_are_dates else f"{time:.15g}"
    )
