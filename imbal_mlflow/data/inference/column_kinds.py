"""Infer the kind and format of each column, once and from all of its cells. Labels are not used."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ...runtime.errors import InputError
from ...runtime.schema.cells import (
    MAX_EXACT_INTEGER,
    MISSING_NUMBER_TOKENS,
    PANDAS_NA_VALUES,
    describe_first_cell,
    factorize_texts,
    is_numeric,
    map_distinct,
    normalize_category,
    normalize_code,
    normalize_name,
)
from ...runtime.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from ...runtime.schema.date_format import DateParseError
from ...runtime.schema.dates import (
    CYCLE_DAYS,
    SECONDS_PER_DAY,
    extract_calendar_part,
    list_date_patterns,
    read_dates,
)
from ...runtime.schema.durations import parse_duration, read_durations
from ...runtime.schema.numbers import SCALING_SUFFIXES, UNLIMITED_GROUPING, ParsedNumbers, read_numbers
from ...runtime.schema.parsed_rows import hash_keys
from ...runtime.schema.table_schema import Schema
from ..checks.entities import MIN_INTEGER_SHARE, is_likely_code, is_likely_entity, is_row_identifier
from ..findings import Finding, format_option

SAMPLE_ROWS = 1000  # leading cells that are tested before the full column is

MAX_CATEGORIES = 100_000
MAX_LOW_CARDINALITY = 20  # a column with more categories also gets a target encoding and a count
MAX_PAIRED_COLUMNS = 6  # for categories, and for dates; the number of pairs is quadratic
MIN_PAIR_REPEAT_SHARE = 0.1  # of the rows, which must repeat an earlier row's pair for the pair to be encoded
YES_KEYS, NO_KEYS = ("yes", "y", "t", "1"), ("no", "n", "f", "0")  # True and False have the keys 1 and 0

MAX_NUMERIC_CODES = 25  # a column with more distinct numbers is a measurement, even with a few non-numeric cells
# Non-numeric cells are typing errors if they have at most this many distinct values and this share of the rows.
MAX_TYPO_VALUES, MAX_TYPO_SHARE = 5, 0.02
MIN_QUANTITY_SHARE = 0.9  # of the distinct cells, which must match _QUANTITY_PATTERN for the column to have units
_QUANTITY_PATTERN = r"^(?P<before>[a-z]+ |[<>~≤≥]=? ?)?[-+]?[$€£¥]?\d[\d.,]*(?P<after> ?[^\d\s.,:-][^\d]{0,11}\d?)?$"

# Free text has at least this mean word count, and more than this share of distinct cells.
MIN_TEXT_WORDS, MIN_TEXT_DISTINCT_SHARE = 3, 0.2
WORD_COUNT_SAMPLE_ROWS = 10_000

DATE_SAMPLE_VALUES = 20  # distinct cells that are tested for a date format
MIN_DATE_SHARE = 0.8  # of those cells, which must parse as dates
MIN_COMPACT_DATE, MAX_COMPACT_DATE = 1e6, 1e8  # dates without separators, such as 1042023 and 17042023
MIN_COMPACT_DATE_DIGITS = 7
# Spreadsheets store a date as the days since 1900. These bounds are the years 1927 to 2064, and 2000 to 2040.
MIN_SERIAL_DATE, MAX_SERIAL_DATE = 10_000, 60_000
MIN_RECENT_SERIAL_DATE, MAX_RECENT_SERIAL_DATE = 36_526, 51_136
_DATE_NAME = re.compile(r"\b(date|datetime|timestamp|day|dob|dt|datum)\b| (at|on)$")
_IDENTIFIER_NAME = re.compile(r"\b(id|key|code)$")
MIN_IDENTIFIER = 1e8  # an integer of nine digits or more is seldom a measurement
MAX_KEPT_DISTINCT_SHARE = 0.5  # of the rows, for an identifier to count as repeating
MIN_RECURRING_CYCLES = 1.5  # cycles of a calendar part that the rows must span, in a split by time


class _NoteKind(Enum):
    """The reason for a finding on a column."""

    CONSTANT = auto()
    ROW_IDENTIFIER = auto()
    INTEGER_CODES = auto()
    ENTITY = auto()
    MIXED = auto()
    SERIAL_DATES = auto()


_EXCLUSION_REASONS = {_NoteKind.CONSTANT: "it never varies", _NoteKind.ROW_IDENTIFIER: "it differs in every row"}
_NO_CALENDAR_REASON = "none of its calendar parts comes round again"


@dataclass(frozen=True, kw_only=True)
class ColumnDeclarations:
    """The user's options that affect schema inference."""

    keep: Collection[str] = ()
    categorical: Collection[str] = ()
    text: Collection[str] = ()
    missing: Collection[str] = ()
    time: DateColumn | None = None  # the time column, if it has calendar parts
    is_time_split: bool = False
    is_split_fixed: bool = False  # by time or by a test file, so that the test rows are representative of new rows


def infer_schema(table: pd.DataFrame, declarations: ColumnDeclarations) -> tuple[Schema, dict[str, str], list[Finding]]:
    """Return the schema of the features, the reason for excluding each other column, and the findings."""
    columns: list[Column] = []
    exclusion_reasons, names_by_note = {}, defaultdict(list)
    for name, cells in table.items():
        column, note_kind = _infer_column(cells, declarations)
        if note_kind:
            names_by_note[note_kind].append(name)
        if column:
            columns.append(column)
        else:
            assert note_kind is not None
            exclusion_reasons[name] = _EXCLUSION_REASONS[note_kind]
    findings = [_build_finding(note_kind, names) for note_kind, names in names_by_note.items()]
    date_columns = [column for column in columns if isinstance(column, DateColumn)]
    paired_dates = [column for column in date_columns if not column.seconds_per_unit][:MAX_PAIRED_COLUMNS]
    date_pairs = [[first.name, second.name] for first, second in combinations(paired_dates, 2)]
    for date_column in date_columns:
        if not date_column.parts and not any(date_column.name in pair for pair in date_pairs):
            columns.remove(date_column)
            exclusion_reasons[date_column.name] = _NO_CALENDAR_REASON
    if not columns:
        raise InputError(
            " ".join(["The table has no usable feature column.", *map(str, findings), "Add feature columns."]),
            code="no_features",
        )
    schema = Schema(columns, missing_tokens=list(declarations.missing))
    schema = replace(schema, date_pairs=date_pairs, pairs=_select_category_pairs(table, schema))
    return schema, exclusion_reasons, findings


def _infer_column(cells: pd.Series, declarations: ColumnDeclarations) -> tuple[Column | None, _NoteKind | None]:
    """Return the column, or None if it is not a feature, and the kind of its finding, if any."""
    name, non_missing = str(cells.name), cells.dropna()
    is_forced = name in declarations.keep
    if declarations.time and name == declarations.time.name:
        seconds = declarations.time.parse_cells(cells)
        return _select_calendar_parts(declarations.time, seconds, recurring_only=not is_forced), None
    if not len(non_missing) or (
        not is_forced
        and non_missing.iloc[:SAMPLE_ROWS].nunique() == 1 == non_missing.nunique()
        and len(non_missing) == len(cells)
    ):
        return None, _NoteKind.CONSTANT
    if name in declarations.text:
        return TextColumn(name), None
    if name in declarations.categorical:
        return _build_category_column(non_missing), None
    if date_column := _infer_date_column(cells, non_missing, declarations):
        return date_column, None
    remedy = (
        "Correct it, declare it a missing value with --missing VALUE, or read the column as categories with "
        f"{format_option('categorical', [name])}."
    )
    if _is_duration(cells, non_missing):
        read_durations(cells).require_valid(cells, remedy)
        return NumberColumn(name, is_duration=True), None
    numbers, unit = read_numbers(cells), ""
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    if numbers.is_invalid.any() and not is_categorical and (unit := _infer_unit(cells, numbers)):
        numbers = read_numbers(cells, unit=unit)
    if is_categorical or not _is_measurement(cells, numbers):
        return _infer_non_numeric_column(non_missing, numbers, is_forced=is_forced)
    values = numbers.require_valid(cells, remedy)
    _check_percent_signs(cells, values)
    values = values[~np.isnan(values)]
    if not len(values) and not numbers.infinities:
        return None, _NoteKind.CONSTANT
    note_kind = None
    if len(values) and np.mean(values == np.rint(values)) > MIN_INTEGER_SHARE:
        if _is_repeating_identifier(non_missing, values, is_forced=is_forced):
            return _build_category_column(non_missing), _NoteKind.ENTITY
        if not is_forced and is_row_identifier(name, values):
            return None, _NoteKind.ROW_IDENTIFIER
        is_entity = is_likely_entity(name, values)
        if is_entity and (is_forced or declarations.is_split_fixed):
            return _build_category_column(non_missing), _NoteKind.ENTITY
        if not is_entity and is_likely_code(name, values):
            note_kind = _NoteKind.INTEGER_CODES
    if _is_likely_serial_date(name, values):
        note_kind = _NoteKind.SERIAL_DATES
    user_mark = cells.attrs.get("decimal")
    column = NumberColumn(
        name,
        decimal=numbers.decimal,
        grouping_limit=_infer_grouping_limit(numbers, values),
        overrides_option=bool(user_mark and numbers.decimal) and user_mark != numbers.decimal,
        unit=unit,
        currency=next(iter(numbers.currencies), ""),
        infinite_signs=list(numbers.infinities),
    )
    return column, note_kind


def _check_percent_signs(cells: pd.Series, values: np.ndarray) -> None:
    """Refuse a number such as 12 beside 5%, since it can be a percentage without its sign."""
    if is_numeric(cells):
        return
    codes, texts, _ = factorize_texts(cells)
    is_percentage = pc.ends_with(texts, "%").to_numpy(zero_copy_only=False)[codes]
    if is_percentage.any() and (is_ambiguous := ~is_percentage & (np.abs(values) > 1)).any():
        raise InputError(
            f"Column {cells.name!r} is numeric, but {describe_first_cell(cells, is_percentage)} and "
            f"{describe_first_cell(cells, is_ambiguous)}. Write the percent sign in every cell, or in none.",
            code="invalid_number",
        )


def _infer_grouping_limit(numbers: ParsedNumbers, values: np.ndarray) -> int:
    """Return `NumberColumn.grouping_limit`.

    Hundreds with a decimal comma could not show a thousands separator, and are likely to reach 1.000 later. Much
    smaller values are not, and larger ones show whether their source writes a separator.
    """
    if numbers.has_thousands_separator:
        return UNLIMITED_GROUPING
    return 10_000 if numbers.decimal == "," and 100 <= np.abs(values).max(initial=0) < 1000 else 0


def _is_repeating_identifier(non_missing: pd.Series, values: np.ndarray, *, is_forced: bool) -> bool:
    """Return whether the integers `values` are ids that repeat, and are kept or too long to be distinct as floats."""
    has_id_name = bool(_IDENTIFIER_NAME.search(_split_name(str(non_missing.name))))
    median = np.median(np.abs(values))
    is_long = median >= MIN_IDENTIFIER and non_missing.dtype.kind != "f" and np.mean(values % 1000 == 0) < 0.5
    if not (has_id_name or is_long) or not (is_forced or median >= MAX_EXACT_INTEGER):
        return False
    return non_missing.nunique() <= MAX_KEPT_DISTINCT_SHARE * len(non_missing)


def _is_likely_serial_date(name: str, values: np.ndarray) -> bool:
    if not len(values) or values.min() < 1 or values.max() > MAX_SERIAL_DATE:
        return False
    if _DATE_NAME.search(_split_name(name)):
        return bool(np.median(values) > MIN_SERIAL_DATE)
    is_recent = values.min() >= MIN_RECENT_SERIAL_DATE and values.max() <= MAX_RECENT_SERIAL_DATE
    return bool(is_recent) and len(pd.unique(values)) > MAX_LOW_CARDINALITY


def _split_name(name: str) -> str:
    """Return `normalize_name(name)`, with camelCase words separated by spaces."""
    return normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _is_duration(cells: pd.Series, non_missing: pd.Series) -> bool:
    """Return whether `cells` are durations or times of day. Raise `InputError` if their first field is ambiguous."""
    if cells.dtype.kind in "mbiuf":
        return cells.dtype.kind == "m"
    texts = factorize_texts(non_missing.iloc[:SAMPLE_ROWS])[1].to_pylist()
    texts = [text for text in texts if text not in MISSING_NUMBER_TOKENS]
    if np.isfinite(list(map(parse_duration, texts))).sum() <= MIN_DATE_SHARE * len(texts):
        return False
    codes, distinct, _ = factorize_texts(cells)
    may_be_minutes, has_seconds = (
        pc.match_substring_regex(distinct, pattern).to_numpy(zero_copy_only=False)
        for pattern in (r"^(2[5-9]|[3-5]\d):\d\d$", r":\d\d:\d\d")
    )
    if may_be_minutes.any() and has_seconds.any():
        raise InputError(
            f"In column {cells.name!r}, {describe_first_cell(cells, may_be_minutes[codes])}, which can be hours and "
            f"minutes or minutes and seconds, and {describe_first_cell(cells, has_seconds[codes])}. Write every "
            "duration with three fields, such as 0:45:10.",
            code="ambiguous_duration",
        )
    return True


def _is_measurement(cells: pd.Series, numbers: ParsedNumbers) -> bool:
    """Return whether `cells` are measurements, whose non-numeric cells are errors or missing values.

    Among a few distinct integers, a non-numeric cell such as `4+` is a code instead.
    """
    if not numbers.is_invalid.any():
        return True
    values = numbers.values[~np.isnan(numbers.values)]
    distinct_number_count = len(np.unique(values)) + cells[numbers.is_ambiguous].nunique()
    distinct_invalid_count = cells[numbers.is_invalid].nunique()
    is_mostly_fractional = np.sum(values != np.rint(values)) > len(values) / 2
    if distinct_invalid_count <= MAX_TYPO_VALUES:
        is_invalid_rare = numbers.is_invalid.sum() <= max(1, MAX_TYPO_SHARE * len(values))
        return bool(
            (is_invalid_rare and distinct_number_count > 1)
            or distinct_number_count > MAX_NUMERIC_CODES
            or (distinct_number_count > MAX_TYPO_VALUES and is_mostly_fractional)
        )
    if distinct_number_count > distinct_invalid_count and is_mostly_fractional:
        return True
    return len(_find_units(cells.dropna(), require_fractions=True)) > 1


def _infer_unit(cells: pd.Series, numbers: ParsedNumbers) -> str:
    """Return the unit that all of a column's numbers have, such as "kg", or "". `numbers` were parsed without one.

    Raises `InputError` if only some of them have a unit, or a suffix that scales them.
    """
    units = _find_units(cells.dropna(), require_fractions=False)
    if not units or any(re.match("[<>~≤≥]", unit) for unit in units):
        return ""
    has_no_unit = ~np.isnan(numbers.values) | numbers.is_ambiguous
    if len(units) == 1 and not has_no_unit.any():
        return units[0]
    if set(units) <= set(SCALING_SUFFIXES) or (
        len(units) == 1 and cells[numbers.is_invalid].nunique() > MAX_TYPO_VALUES
    ):
        has_unit = read_numbers(cells, unit=units[0]).is_invalid < numbers.is_invalid
        if has_unit.any():
            is_different = has_no_unit | (numbers.is_invalid & ~has_unit)
            raise InputError(
                f"Column {cells.name!r} is numeric, but {describe_first_cell(cells, has_unit)} and "
                f"{describe_first_cell(cells, is_different)}. Write every number in one unit, or read the column as "
                f"categories with {format_option('categorical', [str(cells.name)])}.",
                code="invalid_number",
            )
    return ""


def _find_units(non_missing: pd.Series, *, require_fractions: bool) -> list[str]:
    """Return the numbers' prefixes and suffixes, if they are few and nearly every cell matches `_QUANTITY_PATTERN`."""
    _, texts, _ = factorize_texts(non_missing)
    matches = pc.extract_regex(texts, _QUANTITY_PATTERN).drop_null()
    fraction_count = pc.sum(pc.match_substring_regex(texts, r"\d[.,]\d")).as_py() or 0
    if (
        len(matches) <= MAX_NUMERIC_CODES
        or len(matches) < MIN_QUANTITY_SHARE * len(texts) - MAX_TYPO_VALUES
        or (require_fractions and fraction_count < len(matches) / 2)
    ):
        return []
    if not fraction_count and any(pc.unique(matches.field("before")).to_pylist()):
        return []  # An integer with a prefix, such as `ward 12`, is a category.
    units = {affix.strip() for side in ("before", "after") for affix in pc.unique(matches.field(side)).to_pylist()}
    return sorted(units - {"", "%"}) if len(units) <= MAX_TYPO_VALUES + 1 else []


def _infer_non_numeric_column(
    non_missing: pd.Series, numbers: ParsedNumbers, *, is_forced: bool
) -> tuple[Column | None, _NoteKind | None]:
    """Classify a column as free text, a row identifier (unless `is_forced` by --keep) or a category."""
    name, distinct_count = str(non_missing.name), non_missing.nunique()
    stride = 1 + len(non_missing) // WORD_COUNT_SAMPLE_ROWS
    mean_word_count = non_missing.iloc[::stride].astype(str).str.split().str.len().mean()
    max_category_count = max(MAX_LOW_CARDINALITY, min(MIN_TEXT_DISTINCT_SHARE * len(non_missing), MAX_CATEGORIES))
    if mean_word_count >= MIN_TEXT_WORDS and distinct_count > max_category_count:
        return TextColumn(name), None
    if not is_forced and distinct_count == len(non_missing) >= MAX_LOW_CARDINALITY:
        return None, _NoteKind.ROW_IDENTIFIER
    is_mixed = np.isfinite(numbers.values).sum() > numbers.is_invalid.sum() > 0
    return _build_category_column(non_missing), _NoteKind.MIXED if is_mixed else None


def _build_category_column(non_missing: pd.Series) -> CategoryColumn:
    name, distinct_cells = str(non_missing.name), non_missing.unique().tolist()
    if len(distinct_cells) > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {len(distinct_cells):,} categories; the limit is {MAX_CATEGORIES:,}. Merge them, or "
            f"add {format_option('drop', [name])}, or {format_option('text', [name])}.",
            code="too_many_categories",
        )
    codes_by_key = defaultdict(set)
    for cell in distinct_cells:
        codes_by_key[normalize_category(cell)].add(normalize_code(cell))
    keys = set(codes_by_key) - {""}
    yes_keys, no_keys = keys.intersection(YES_KEYS), keys.intersection(NO_KEYS)
    is_boolean = (
        bool(yes_keys and no_keys) and keys == yes_keys | no_keys and not is_numeric(non_missing) and keys != {"0", "1"}
    )
    has_aliases = is_boolean or (yes_keys == {"yes"} and no_keys == {"no"})
    return CategoryColumn(
        name,
        is_high_cardinality=len(keys) > MAX_LOW_CARDINALITY,
        ambiguous_code_hashes=hash_keys([key for key, codes in codes_by_key.items() if len(codes) > 1]).tolist(),
        aliases=dict.fromkeys(YES_KEYS, "yes") | dict.fromkeys(NO_KEYS, "no") if has_aliases else {},
        is_boolean=is_boolean,
        has_na_category=any(str(cell).strip() in PANDAS_NA_VALUES for cell in distinct_cells),
    )


def _infer_date_column(cells: pd.Series, non_missing: pd.Series, declarations: ColumnDeclarations) -> DateColumn | None:
    """Return the column if `cells` are dates, and None otherwise."""
    if cells.dtype.kind != "M":
        sample = non_missing.iloc[:SAMPLE_ROWS]
        if is_numeric(sample) and not sample.between(MIN_COMPACT_DATE, MAX_COMPACT_DATE).all():
            return None
        texts = [
            re.sub(r"^(\d+)\.0$", r"\1", text)
            for text in sample.astype(str).str.strip().unique()[:DATE_SAMPLE_VALUES]
            if text.lower() not in MISSING_NUMBER_TOKENS
        ]
        is_compact = all(map(str.isdigit, texts))
        if is_compact and (
            min(map(len, texts), default=0) < MIN_COMPACT_DATE_DIGITS or non_missing.nunique() <= MAX_LOW_CARDINALITY
        ):
            return None
        date_count = sum(
            bool(list_date_patterns(text))
            for text in texts
            if is_compact or not re.fullmatch(r"[\d.,]+e?\d*", text) or text.count(".") == 2
        )
        if date_count and not is_compact:  # A spreadsheet can have lost the date format of only some cells.
            date_count += sum(bool(re.fullmatch(r"[1-5]\d{4}(\.\d+)?", text)) for text in texts)
        matches_user_format = False
        if user_format := cells.attrs.get("date_format"):
            parsed = pd.to_datetime(pd.Series(texts), format=user_format, errors="coerce", utc=True)
            matches_user_format = parsed.notna().all()
        if not matches_user_format and date_count <= MIN_DATE_SHARE * len(texts):
            return None
    try:
        dates = read_dates(cells)
    except DateParseError:
        if is_compact:
            return None
        raise
    column = DateColumn(str(cells.name), parts=[], format=dates.format)
    return _select_calendar_parts(column, dates.seconds, recurring_only=declarations.is_time_split)


def _select_calendar_parts(column: DateColumn, seconds: np.ndarray, *, recurring_only: bool) -> DateColumn:
    """Return `column` with the calendar parts that vary in `seconds` and whose cycle `seconds` spans.

    `recurring_only` is for a split by time. New rows are then later than all training rows, so only a part whose
    values have recurred can be learned.
    """
    seconds = seconds[~np.isnan(seconds)]
    span_days = np.ptp(seconds) / SECONDS_PER_DAY if len(seconds) else 0
    min_cycles = MIN_RECURRING_CYCLES if recurring_only else 1
    parts = [part for part, cycle_days in CYCLE_DAYS.items() if span_days >= cycle_days * min_cycles]
    if column.seconds_per_unit:  # The epoch is unknown.
        parts = [part for part in parts if part in ("hour", "weekday")]
    parts = [part for part in parts if np.ptp(extract_calendar_part(seconds, part))]
    return replace(column, parts=parts if recurring_only else ["date", *parts])


def _select_category_pairs(table: pd.DataFrame, schema: Schema) -> list[list[str]]:
    """Return the pairs of high-cardinality columns to encode jointly.

    A pair, such as a resource and a department, is often more predictive than either column alone.
    """
    names = [column.name for column in schema.categories if column.is_high_cardinality]
    if len(names) < 2:
        return []
    codes = {name: pd.factorize(map_distinct(table[name], normalize_category, ""))[0] for name in names}
    paired_names = sorted(codes, key=lambda name: -codes[name].max())[:MAX_PAIRED_COLUMNS]
    max_distinct_pairs = min(MAX_CATEGORIES, (1 - MIN_PAIR_REPEAT_SHARE) * len(table))
    pairs = []
    for first, second in combinations(paired_names, 2):
        distinct_pair_count = len(pd.unique(codes[first] * (codes[second].max() + 1) + codes[second]))
        if codes[first].max() + 1 < distinct_pair_count <= max_distinct_pairs:
            pairs.append([first, second])
    return pairs


def _build_finding(note_kind: _NoteKind, names: list[str]) -> Finding:
    listing = ", ".join(map(repr, names))
    match note_kind:
        case _NoteKind.CONSTANT:
            return Finding("constant_column", "note", f"Left out, as they never vary: {listing}.")
        case _NoteKind.ROW_IDENTIFIER:
            remedy = f"To use one as a feature, add {format_option('keep', names[:1])}."
            return Finding("row_identifier", "note", f"Left out, as they differ in every row: {listing}.", remedy)
        case _NoteKind.INTEGER_CODES:
            remedy = f"For those that are, add {format_option('categorical', names)}."
            return Finding("integer_codes", "note", f"Read as numbers, but they look like codes: {listing}.", remedy)
        case _NoteKind.ENTITY:
            return Finding("integer_codes", "note", f"Read as categories, as they look like identifiers: {listing}.")
        case _NoteKind.SERIAL_DATES:
            evidence = f"Read as numbers, but they look like a spreadsheet's serial numbers for dates: {listing}."
            remedy = "If they are dates, format the cells as dates and save the file again."
            return Finding("serial_dates", "warning", evidence, remedy)
        case _NoteKind.MIXED:
            return Finding("mixed_column", "note", f"Read as categories, as they mix numbers and codes: {listing}.")
