"""Parse dates in a known format, cell by cell, as seconds since 1970."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError
from .cells import MISSING_NUMBER_TOKENS, describe_first_cell

type Seconds = NDArray[np.float64]

ISO_PATTERN = "ISO8601"
MONTH_NAME_PATTERN = "mixed"  # pandas infers a pattern for each cell, which is safe only if the month is a name
MONTH_YEAR_PATTERN = "%m.%Y"
_COMPACT_DATES, _SHORT_COMPACT_DATES = ("%Y%m%d", "%d%m%Y", "%m%d%Y"), ("%y%m%d", "%d%m%y", "%m%d%y")
COMPACT_PATTERNS_BY_WIDTH = {
    6: _SHORT_COMPACT_DATES,
    8: _COMPACT_DATES,
    10: tuple(f"{date}%H" for date in _COMPACT_DATES) + tuple(f"{date}%H%M" for date in _SHORT_COMPACT_DATES),
    12: tuple(f"{date}%H%M" for date in _COMPACT_DATES) + tuple(f"{date}%H%M%S" for date in _SHORT_COMPACT_DATES),
    14: tuple(f"{date}%H%M%S" for date in _COMPACT_DATES),
}
_WIDTH_BY_PATTERN = {pattern: width for width, patterns in COMPACT_PATTERNS_BY_WIDTH.items() for pattern in patterns}
TIME_PATTERNS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# Values of `DateFormat.zone`, besides the name of a time zone.
NO_ZONE = "none"  # the times have no offset
OFFSET_ZONE = "offsets"  # the times have offsets, which do not identify a zone
UNRECORDED_ZONE = "unrecorded"  # of a model of format 2, which converts every time to UTC
_OFFSET_PATTERN = (
    r"(?i)^(?P<local>.*(?:\d:\d\d(?:[.,]\d+)?(?: ?[ap]m)?|t\d{2,6}))"
    r" ?(?:z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)"
    r"(?P<year> \d{4})?(?: \([a-z ]+\))?$"
)
_EPOCH = pd.Timestamp(0, tz="UTC")
# A cell of digits outside this range is not parsed as a date.
_MIN_COMPACT_SECONDS = pd.Timestamp("1850", tz="UTC").timestamp()
_MAX_COMPACT_SECONDS = pd.Timestamp("2100", tz="UTC").timestamp()


class DateParseError(InputError):
    """A cell is not a date in the format of its column."""

    code = "invalid_date"


@dataclass(frozen=True, eq=False)
class ParsedDates:
    seconds: Seconds  # since 1970 in UTC; NaN where a cell is missing
    utc_offsets: Seconds  # the local time minus UTC; 0 where it is unknown
    format: DateFormat


@dataclass(frozen=True, eq=False)
class DateTexts:
    """The distinct texts of a column, with their offsets split off. The last one is that of a missing value."""

    codes: NDArray[np.intp]  # of each row
    texts: pd.Series  # null where a cell is missing
    utc_offsets: Seconds  # NaN where a text has none

    @classmethod
    def from_column(cls, column: pd.Series) -> Self:
        codes, distinct = pd.factorize(column)
        texts = pd.Series([*distinct.astype(str), ""], dtype="str").str.strip()
        texts = texts.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        texts = texts.mask(texts.str.lower().isin([*MISSING_NUMBER_TOKENS, "nat"]))
        matches = pc.extract_regex(pa.chunked_array(pa.array(texts)).combine_chunks(), _OFFSET_PATTERN)
        if matches.null_count == len(matches):
            return cls(codes, texts, np.full(len(texts), np.nan))
        times, signs, hours, minutes, years = matches.flatten()
        hours, minutes = (
            pc.cast(pc.utf8_lpad(digits, 1, "0"), pa.float64()).to_numpy(zero_copy_only=False)
            for digits in (hours, minutes)
        )
        magnitudes = (hours * 60 + minutes) * 60
        utc_offsets = np.where(signs.to_pandas() == "-", -magnitudes, magnitudes)
        return cls(codes, (times.to_pandas() + years.to_pandas()).fillna(texts), utc_offsets)

    @property
    def is_present(self) -> NDArray[np.bool_]:
        return self.texts.notna().to_numpy()


@dataclass(frozen=True)
class DateFormat:
    """How a column's dates were written in training."""

    pattern: str = ISO_PATTERN
    _: KW_ONLY
    zone: str = NO_ZONE
    offset_range: tuple[float, float] = (0.0, 0.0)  # the lowest and the highest offset, in seconds
    overrides_option: bool = False  # training had a --date-format, which the column did not match

    def parse_cells(self, column: pd.Series) -> ParsedDates:
        """Parse `column`. A cell's value depends on no other cell."""
        if column.dtype.kind == "M":
            local_seconds, utc_offsets = split_datetimes(column)
        else:
            dates = DateTexts.from_column(column)
            local_seconds, utc_offsets = self._parse_texts(dates, column)[dates.codes], dates.utc_offsets[dates.codes]
        return self.apply_zone(local_seconds, utc_offsets, column)

    def _parse_texts(self, dates: DateTexts, column: pd.Series) -> Seconds:
        """Return the local seconds of each text, by the user's pattern, else by `pattern`, else by its only reading."""
        user_pattern = None if self.overrides_option else column.attrs.get("date_format")
        check_trailing_zeros(column, user_pattern or self.pattern)
        seconds, used_patterns = np.full(len(dates.texts), np.nan), []
        for pattern in dict.fromkeys(filter(None, (user_pattern, self.pattern, ISO_PATTERN, MONTH_NAME_PATTERN))):
            if (is_pending := dates.is_present & np.isnan(seconds)).any():
                seconds[is_pending] = parse_pattern(dates.texts[is_pending], pattern)
                if not np.isnan(seconds[is_pending]).all():
                    used_patterns.append(pattern)
        if len(set(map(_get_field_order, used_patterns)) - {""}) > 1:
            raise InputError(
                f"Some dates in column {column.name!r} match --date-format {user_pattern!r}, and others only the "
                f"training format {self.pattern!r}. Format them like 2024-04-17, or pass the format of all of them.",
                code="ambiguous_date_format",
            )
        if (is_pending := dates.is_present & np.isnan(seconds)).any():
            order = _get_field_order(user_pattern or self.pattern) or _get_field_order(self.pattern)
            readings = np.array(list(_iter_readings(dates.texts[is_pending], order)))
            seconds[is_pending], is_ambiguous = np.fmin.reduce(readings), np.zeros(len(seconds), bool)
            is_ambiguous[is_pending] = np.fmax.reduce(readings) > seconds[is_pending]
            if is_ambiguous.any():
                raise InputError(
                    f"In column {column.name!r}, {describe_first_cell(column, is_ambiguous[dates.codes])}, whose day "
                    "and month can be in either order, and training had another format. Format the dates like "
                    "2024-04-17, or pass their format, such as --date-format %d/%m/%Y.",
                    code="ambiguous_date_format",
                )
        if (is_unparsed := dates.is_present & np.isnan(seconds)).any():
            raise build_parse_error(column, is_unparsed[dates.codes], user_pattern or self.pattern)
        return seconds

    def apply_zone(self, local_seconds: Seconds, utc_offsets: Seconds, column: pd.Series) -> ParsedDates:
        """Return the dates of `column` from its times as written. `utc_offsets` is NaN where a cell has no offset."""
        is_naive = np.isnan(utc_offsets) & ~np.isnan(local_seconds)
        utc_offsets = np.nan_to_num(utc_offsets)
        seconds = local_seconds - utc_offsets
        if self.zone == NO_ZONE and utc_offsets.any():
            raise InputError(
                f"The times of column {column.name!r} had no time zone in training, but "
                f"{describe_first_cell(column, utc_offsets != 0)}. Convert the times to the zone of the training "
                "table, and remove their offsets.",
                code="unexpected_time_zone",
            )
        if self.zone in (NO_ZONE, UNRECORDED_ZONE, "UTC"):
            return ParsedDates(seconds, np.zeros(len(seconds)), self)
        if self.zone == OFFSET_ZONE:
            seconds[is_naive] = np.nan
        else:
            naive_times = pd.Series(pd.to_datetime(seconds[is_naive] // 1, unit="s"))
            zoned_times = naive_times.dt.tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")
            seconds[is_naive] -= split_datetimes(zoned_times)[1]
            instants = pd.Series(pd.to_datetime(seconds // 1, unit="s", utc=True))
            utc_offsets = np.nan_to_num(split_datetimes(instants.dt.tz_convert(self.zone))[1])
        if (is_unresolved := is_naive & np.isnan(seconds)).any():
            raise InputError(
                f"The times of column {column.name!r} have offsets from UTC in training, but "
                f"{describe_first_cell(column, is_unresolved)}, which has none and is ambiguous without one. Add the "
                "offset, as in 2024-04-17T09:30-07:00.",
                code="missing_time_zone",
            )
        return ParsedDates(seconds, utc_offsets, self)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": self.pattern,
            "zone": self.zone,
            "offset_range": list(self.offset_range),
            "overrides_option": self.overrides_option,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            stored["format"] or ISO_PATTERN,
            zone=stored["zone"],
            offset_range=tuple(stored["offset_range"]),
            overrides_option=stored["overrides_option"],
        )


def build_parse_error(column: pd.Series, is_unparsed: NDArray[np.bool_], pattern: str) -> DateParseError:
    """Return the error for the first cell that `is_unparsed` selects, in a column of dates in `pattern`."""
    if re.fullmatch(r"\d{1,5}(\.\d+)?", str(column.iloc[is_unparsed.argmax()]).strip()):
        cause = "which may be a spreadsheet's serial number. Format the cells as dates, and save the file again."
    else:
        example = {ISO_PATTERN: "%Y-%m-%d", MONTH_NAME_PATTERN: "%d %b %Y"}.get(pattern, pattern)
        cause = (
            f"which is not an existing date in the format {example}. Correct it, or pass another format, such as "
            "--date-format %d/%m/%Y."
        )
    return DateParseError(
        f"Column {column.name!r} holds dates, but {describe_first_cell(column, is_unparsed)}, {cause}"
    )


def check_trailing_zeros(column: pd.Series, pattern: str) -> None:
    """Refuse the float 2022.1 in a `pattern` such as %Y.%m, since it can have been 2022.10."""
    if column.dtype.kind == "f" and pattern.startswith(("%Y.", "%y.")):
        is_ambiguous = np.rint(column.to_numpy(np.float64, na_value=np.nan) % 1 * 100) == 10
        if is_ambiguous.any():
            raise InputError(
                f"In column {column.name!r}, {describe_first_cell(column, is_ambiguous)} as a number, which can be "
                "January or October. Pass the cells as strings, or format them like 2022-10.",
                code="ambiguous_date_format",
            )


def split_datetimes(column: pd.Series) -> tuple[Seconds, Seconds]:
    """Return the local seconds and the offsets from UTC of a datetime column. Without a zone, the offsets are NaN."""
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.chunked_array(pa.array(column)).to_pandas(date_as_object=False)
    seconds = _to_seconds(pd.to_datetime(column, utc=True))
    if column.dt.tz is None:
        return seconds, np.full(len(column), np.nan)
    local_seconds = _to_seconds(column.dt.tz_localize(None).dt.tz_localize("UTC"))
    return local_seconds, np.rint(local_seconds - seconds)


def parse_pattern(texts: pd.Series, pattern: str) -> Seconds:
    """Return each of `DateTexts.texts` as seconds since 1970, or NaN if it does not match `pattern`."""
    if width := _WIDTH_BY_PATTERN.get(pattern):  # Stored as a number, 04172023 has no leading zero.
        texts = texts.str.zfill(width).where(texts.str.fullmatch(rf"\d{{{width - 1},{width}}}", na=False))
    elif pattern in (ISO_PATTERN, MONTH_NAME_PATTERN):
        regex = r"^\d{4}-" if pattern == ISO_PATTERN else r"(?i)[a-z]{3}.*\d{4}"
        texts = texts.where(texts.str.contains(regex, na=False))
    elif pattern == MONTH_YEAR_PATTERN:  # Stored as a number, 01.2020 has no trailing zero.
        texts = texts.str.replace(r"^(\d\d?\.\d{3})$", r"\g<1>0", regex=True)
    if texts.isna().all():
        return np.full(len(texts), np.nan)
    local_pattern = re.sub(r" ?(UTC|GMT)?(%z|%Z|Z|UTC|GMT)(?=( %Y)?$)", "", pattern)
    try:
        seconds = _to_seconds(pd.to_datetime(texts, format=local_pattern, errors="coerce", utc=True))
    except (ValueError, re.PatternError) as error:
        raise InputError(f"The date format {pattern!r} is not valid: {error}.", code="invalid_date_format") from None
    if width:
        return np.where((seconds >= _MIN_COMPACT_SECONDS) & (seconds < _MAX_COMPACT_SECONDS), seconds, np.nan)
    return seconds


def _get_field_order(pattern: str) -> str:
    """Return "dm" or "md" for a pattern whose day and month precede its year, and otherwise ""."""
    order = re.match(r"%([dm])\W?%([dm])", pattern)
    return order[1] + order[2] if order else ""


def _iter_readings(texts: pd.Series, field_order: str) -> Iterator[Seconds]:
    """Yield the parses of `texts` as dates with a four-digit year. An empty `field_order` allows both orders."""
    texts = texts.str.replace(r"^(\d+)[./-](\d+)[./-](\d+)", r"\1/\2/\3", regex=True)
    time_patterns = TIME_PATTERNS if texts.str.contains(":").any() else TIME_PATTERNS[:1]
    orders = [field_order] if field_order else ["dm", "md"]
    fields = [(f"%{order[0]}", f"%{order[1]}", "%Y") for order in orders]
    for date_fields in [("%Y", "%m", "%d"), *fields]:
        yield parse_pattern(texts, "".join(date_fields))
        for time_pattern in time_patterns:
            yield parse_pattern(texts, "/".join(date_fields) + time_pattern)


def _to_seconds(dates: pd.Series) -> Seconds:
    seconds = (dates - _EPOCH.as_unit("s")) / pd.Timedelta(1, "s").as_unit("s")
    return seconds.to_numpy(np.float64, na_value=np.nan, copy=True)
