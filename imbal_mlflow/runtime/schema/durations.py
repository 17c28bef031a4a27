"""Parse durations and times of day, as seconds."""

import re

import numpy as np
import pandas as pd

from .cells import MISSING_NUMBER_TOKENS, factorize_texts
from .dates import SECONDS_PER_DAY, SECONDS_PER_HOUR
from .numbers import ParsedNumbers

SECONDS_PER_MINUTE = 60
HOURS_PER_HALF_DAY = 12
# As a clock, a spreadsheet, Python and pandas write them: 22:45, 10:45 pm, -0:30:00, 1 day, 2:00:00 or 3 days.
_CLOCK_PATTERN = re.compile(
    r"(?:(?P<days>-?\d{1,9}) days?,? ?)?(?:(?P<sign>[+-]?)(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?(?: ?(?P<half_day>[ap])\.?m\.?)?)?"
)
# ISO 8601, as `DataFrame.to_json` writes it. Months and years have no fixed length.
_ISO_PATTERN = re.compile(
    r"(?P<sign>-?)p(?=.*t\d)(?:(?P<days>-?\d{1,9})d)?t(?:(?P<hours>\d{1,9})h)?(?:(?P<minutes>\d{1,9})m)?"
    r"(?:(?P<seconds>\d{1,12}(?:\.\d+)?)s)?"
)


def parse_duration(text: str) -> float:
    """Return the seconds of stripped, lower-case `text`, or NaN. Two fields are hours and minutes."""
    if not text or not (match := _CLOCK_PATTERN.fullmatch(text) or _ISO_PATTERN.fullmatch(text)):
        return np.nan
    days, hours, minutes, seconds = (float(match[field] or 0) for field in ("days", "hours", "minutes", "seconds"))
    if half_day := match.groupdict().get("half_day"):
        if not 1 <= hours <= HOURS_PER_HALF_DAY:
            return np.nan
        hours = hours % HOURS_PER_HALF_DAY + (HOURS_PER_HALF_DAY if half_day == "p" else 0)
    total = days * SECONDS_PER_DAY + hours * SECONDS_PER_HOUR + minutes * SECONDS_PER_MINUTE + seconds
    return -total if match["sign"] == "-" else total


def read_durations(column: pd.Series) -> ParsedNumbers:
    """Parse `column` cell by cell. A plain number is invalid, because its unit is unknown."""
    all_false = np.zeros(len(column), bool)
    if column.dtype.kind == "m":
        values = column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        return ParsedNumbers(values, is_invalid=all_false, is_ambiguous=all_false)
    codes, distinct, _ = factorize_texts(column)
    texts = distinct.to_pylist()
    values = np.array(list(map(parse_duration, texts)))
    is_missing = np.array([text in MISSING_NUMBER_TOKENS or text == "nat" for text in texts])
    return ParsedNumbers(values[codes], is_invalid=(np.isnan(values) & ~is_missing)[codes], is_ambiguous=all_false)
