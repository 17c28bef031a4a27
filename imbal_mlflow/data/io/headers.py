"""Detect a text file's separator and header row."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...runtime.errors import InputError, suggest_alternative
from ...runtime.schema.cells import normalize_name

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 1_000
SAMPLE_ROWS = 20  # leading rows that determine the separator, the numeric columns and the likeliest header
NUMERIC_SAMPLE_ROWS = 3  # the last rows of that sample, which must all be numbers in a numeric column
MAX_SNIFFED_LINE_LENGTH = 5000  # characters
MAX_SUGGESTED_NAME_LENGTH = 40  # characters
_NUMBERED_HEADER_PREFIXES = (["0", "1", "2"], ["1", "2", "3"])
_NUMBER = re.compile(r"[\s'\"]*[-+]?[\d.,/:]+(e[-+]?\d+)?[\s'\"]*", re.IGNORECASE)


def generate_column_names(column_count: int) -> list[str]:
    """Return the column names of a file without a header."""
    return [f"column_{number}" for number in range(1, column_count + 1)]


def resolve_positional_name(name: str, column_count: int) -> str:
    """Resolve `name` in a file without a header: "7" is column_7, and "last" or "-1" is the last column."""
    if name.lower() in ("last", "-1"):
        return generate_column_names(column_count)[-1]
    return f"column_{name}" if name.isdigit() else name


def is_data_row(row: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `row` has only numbers or blanks in the numeric columns of `rows`, and so is not a header.

    Consecutive column numbers count as a header.
    """
    sample = [
        sample_row for sample_row in rows[1 : 1 + SAMPLE_ROWS] if len(sample_row) == len(row) and sample_row is not row
    ][-NUMERIC_SAMPLE_ROWS:]
    numeric_indices = [
        index
        for index in range(len(row))
        if sample and all(_NUMBER.fullmatch(sample_row[index]) for sample_row in sample)
    ]
    is_numbered_header = [cell.strip() for cell in row[:3]] in _NUMBERED_HEADER_PREFIXES and len(set(row)) == len(row)
    if not numeric_indices or is_numbered_header:
        return False
    return all(_NUMBER.fullmatch(row[index]) or not row[index].strip("? ") for index in numeric_indices)


def build_no_header_error(path: Path, column_count: int) -> InputError:
    return InputError(
        f"{path} has no header: its first row holds data. Add --no-header. Its columns are then column_1 to "
        f"column_{column_count}, so if the label column is the last, use --target column_{column_count}.",
        code="missing_header",
    )


def check_unique_names(names: Sequence[str]) -> None:
    stripped_names = pd.Index([name.strip() for name in names if name.strip()])
    if stripped_names.has_duplicates:
        raise InputError(
            f"More than one column is named {stripped_names[stripped_names.duplicated()][0]!r}. Rename or remove one.",
            code="duplicate_column_name",
        )


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator of the table that starts at `lines[0]`, from its leading rows or else from that line."""
    non_blank_lines = [line.rstrip("\r\n")[:MAX_SNIFFED_LINE_LENGTH] for line in lines[:SAMPLE_ROWS] if line.strip()]
    for sample in (non_blank_lines, non_blank_lines[:1]):
        try:
            separator = csv.Sniffer().sniff("\n".join(sample), SEPARATORS).delimiter
        except csv.Error:
            continue
        if separator in SEPARATORS and separator in non_blank_lines[0]:
            return separator
    return ","


def check_not_space_separated(path: Path, lines: Sequence[str]) -> None:
    """Raise `InputError` if `lines`, which have no other separator, all have the same number of several words."""
    word_counts = [len(line.split()) for line in lines[:SAMPLE_ROWS] if line.strip()]
    if len(word_counts) > 1 and len(set(word_counts)) == 1 and word_counts[0] > 1:
        raise InputError(
            f"{path} seems to have {word_counts[0]:,} columns that are separated by spaces. Add --separator ' ', or "
            "--separator , if each line is one cell.",
            code="unknown_separator",
        )


def find_header_row(rows: Sequence[Sequence[str]], names: Sequence[str]) -> int | None:
    """Return the index of the first row that contains one of `names`. In a wider table, a single cell is skipped."""
    keys = set(map(normalize_name, names))
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    min_width = min(2, max(widths, default=0))
    for index, row in enumerate(rows):
        if widths[index] >= min_width and keys & set(map(normalize_name, row)):
            return index
    return None


def build_missing_column_error(path: Path, names: Sequence[str], rows: Sequence[Sequence[str]]) -> InputError:
    """Return the error that explains why none of `rows` contains one of `names`."""
    if not any(cell.strip() for row in rows for cell in row):
        return InputError(f"{path} is empty. Check that the export finished.", code="empty_file")
    first_row = next(row for row in rows if any(map(str.strip, row)))
    if any(row[0].lower().startswith("@relation") for row in rows if row):
        return InputError(
            f"{path} is an ARFF file. Read it with scipy.io.arff.loadarff, and save it as CSV or Parquet.",
            code="unsupported_file_format",
        )
    if len(first_row) > 1 and is_data_row(first_row, rows):
        return build_no_header_error(path, len(first_row))
    likely_header = max(rows[:SAMPLE_ROWS], key=lambda row: sum(any(map(str.isalpha, cell)) for cell in row))
    if len(likely_header) > 1:
        hint = suggest_alternative(names[0], (cell.strip()[:MAX_SUGGESTED_NAME_LENGTH] for cell in likely_header))
    else:
        hint = "Add --separator."
    return InputError(f"There is no column {names[0]!r} in {path}. {hint}", code="missing_column")
