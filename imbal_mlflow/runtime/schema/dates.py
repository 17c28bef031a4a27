"""Infer the one format in which all of a column's dates are written, and extract their calendar parts."""

import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from ..errors import InputError
from .cells import describe_first_cell
from .date_format import (
    COMPACT_PATTERNS_BY_WIDTH,
    ISO_PATTERN,
    MONTH_NAME_PATTERN,
    MONTH_YEAR_PATTERN,
    NO_ZONE,
    OFFSET_ZONE,
    TIME_PATTERNS,
    DateFormat,
    DateParseError,
    DateTexts,
    ParsedDates,
    Seconds,
    build_parse_error,
    check_trailing_zeros,
    parse_pattern,
    split_datetimes,
)

SECONDS_PER_DAY = 86_400
SECONDS_PER_HOUR = 3_600
# The period of each calendar part, in days.
CYCLE_DAYS = {"hour": 1, "weekday": 7, "day of month": 31, "day of year": 366}
_EPOCH_WEEKDAY = 3  # Thursday, with Monday as 0
MIN_DATE_CHARACTERS, MAX_DATE_CHARACTERS = 6, 40  # of a text that is not all digits
PATTERN_SAMPLE_VALUES = 20  # leading distinct cells, of which the first with a candidate pattern is used


def read_dates(column: pd.Series) -> ParsedDates:
    """Parse `column` with the user's pattern, or else with the only pattern that parses every cell."""
    user_pattern = column.attrs.get("date_format")
    if column.dtype.kind == "M":
        pattern, (local_seconds, utc_offsets) = ISO_PATTERN, split_datetimes(column)
    else:
        dates = DateTexts.from_column(column)
        pattern, local_seconds = _select_pattern(dates, column, user_pattern)
        local_seconds, utc_offsets = local_seconds[dates.codes], dates.utc_offsets[dates.codes]
    zone, offset_range = NO_ZONE, (0.0, 0.0)
    if not np.isnan(utc_offsets).all():
        offset_range = (float(np.nanmin(utc_offsets)), float(np.nanmax(utc_offsets)))
        zone_name = getattr(getattr(column.dtype, "tz", None), "key", None)
        zone = zone_name or (OFFSET_ZONE if any(offset_range) else "UTC")
    # A self-evident pattern competes with no other, so the option still applies to later files.
    overrides_option = bool(user_pattern) and pattern not in (user_pattern, ISO_PATTERN, MONTH_NAME_PATTERN)
    date_format = DateFormat(pattern, zone=zone, offset_range=offset_range, overrides_option=overrides_option)
    return date_format.apply_zone(local_seconds, utc_offsets, column)


def _select_pattern(dates: DateTexts, column: pd.Series, user_pattern: str | None) -> tuple[str, Seconds]:
    """Return the pattern of `dates`, and the local seconds of each text."""

    def count_unparsed(pattern: str) -> int:
        return int((dates.is_present & np.isnan(parses[pattern])).sum())

    parses = {}
    if user_pattern:
        parses[user_pattern] = parse_pattern(dates.texts, user_pattern)
        if not count_unparsed(user_pattern):
            check_trailing_zeros(column, user_pattern)
            return user_pattern, parses[user_pattern]
    samples = dates.texts.dropna().iloc[:PATTERN_SAMPLE_VALUES]
    for pattern in next(filter(None, map(list_date_patterns, samples)), []):
        parses[pattern] = parse_pattern(dates.texts, pattern)
    if not parses:
        raise DateParseError(
            f"Column {column.name!r} holds no dates in a known format: "
            f"{describe_first_cell(column, dates.is_present[dates.codes])}. Use a column of dates or numbers, or pass "
            "the format, such as --date-format %d/%m/%Y.",
            code="not_dates",
        )
    complete_patterns = [pattern for pattern in parses if not count_unparsed(pattern)]
    if not complete_patterns:
        pattern = min(parses, key=count_unparsed)
        raise build_parse_error(column, (dates.is_present & np.isnan(parses[pattern]))[dates.codes], pattern)
    # Digits such as 020120221600 also match a two-digit year, but a century in every cell is no coincidence.
    pattern, *alternatives = [pattern for pattern in complete_patterns if "%Y" in pattern] or complete_patterns
    if conflicting_patterns := [other for other in alternatives if (np.abs(parses[other] - parses[pattern]) > 0).any()]:
        options = " or ".join(f"--date-format '{text}'" for text in (pattern, *conflicting_patterns))
        raise InputError(
            f"The dates in column {column.name!r}, such as {samples.iloc[0]!r}, match more than one order of day, "
            f"month and year. Format them like 2024-04-17, or pass {options}.",
            code="ambiguous_date_format",
        )
    return pattern, parses[pattern]


def list_date_patterns(text: str) -> list[str]:
    """Return the patterns in which `text` may be a date."""
    if text.isdigit():
        return list(COMPACT_PATTERNS_BY_WIDTH.get(len(text) + len(text) % 2, ()))
    if re.fullmatch(r"\d\d?\.(19|20)\d\d?", text):
        return [MONTH_YEAR_PATTERN]
    if not MIN_DATE_CHARACTERS <= len(text) <= MAX_DATE_CHARACTERS or not re.search(r"\d", text):
        return []
    if re.match(r"\d{4}-\d\d?(-|$)", text):
        return [ISO_PATTERN]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = [guess_datetime_format(text, dayfirst=dayfirst) for dayfirst in (False, True)]
    if default_guess := guesses[0]:
        if re.search("%[bB]", default_guess) and "%Y" in default_guess:
            return [MONTH_NAME_PATTERN]
        if default_guess.startswith("%Y"):
            return [default_guess]
        return [guess for guess in dict.fromkeys(guesses) if guess]
    # pandas infers no pattern with a two-digit year, and not every one with a 12-hour time.
    if not (match := re.match(r"\d\d?([/.-])\w+\1\d", text)):
        return []
    separator, field_orders = match[1], ("%m %d %y", "%d %m %y", "%y %m %d", "%d %b %y", "%m %d %Y", "%d %m %Y")
    patterns = (
        order.replace(" ", separator) + time_pattern for order in field_orders for time_pattern in TIME_PATTERNS
    )
    return [pattern for pattern in patterns if pd.notna(pd.to_datetime(text, format=pattern, errors="coerce"))]


def extract_calendar_part(seconds: Seconds, part: str) -> NDArray[np.float64]:
    """Return the `part` of each time. It is a key of `CYCLE_DAYS`, or "date" for the days since 1970."""
    if part == "date":
        return seconds / SECONDS_PER_DAY
    if part == "hour":
        return seconds % SECONDS_PER_DAY / SECONDS_PER_HOUR
    if part == "weekday":
        return (seconds // SECONDS_PER_DAY + _EPOCH_WEEKDAY) % 7
    days = pd.DatetimeIndex(pd.to_datetime(seconds // SECONDS_PER_DAY, unit="D"))
    return (days.day if part == "day of month" else days.day_of_year).to_numpy(np.float64)
