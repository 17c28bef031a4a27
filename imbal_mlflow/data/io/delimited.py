"""Read a delimited text file strictly: each record is one row of the table, or the file is refused with its line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pandas as pd
from pandas.io.common import get_handle

from ...config import FileOptions
from ...runtime.errors import InputError
from ...runtime.schema.cells import ALWAYS_MISSING, normalize_name
from .headers import (
    HEADER_SEARCH_ROWS,
    SEPARATORS,
    build_missing_column_error,
    build_no_header_error,
    check_not_space_separated,
    check_unique_names,
    detect_separator,
    find_header_row,
    generate_column_names,
    is_data_row,
)

MAX_CELL_CHARACTERS = 1 << 24
MIN_ROW_LIKE_LINES = 3  # inside a quoted cell, for it to count as rows whatever its first and last lines hold
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?([eE][+-]?\d+)?")
_AMBIGUOUS_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_QUOTE_REMEDY = "Remove the stray quote, or enclose its cell in quotes and double it."


@dataclass(frozen=True, kw_only=True)
class _TextLayout:
    skipped_line_count: int  # above the first data row
    separator: str
    header_line: str | None
    column_names: list[str]
    sample_rows: list[list[str]]  # the leading data rows
    is_padded: bool  # whether a space follows each separator


def read_delimited(
    path: Path, names: Sequence[str], options: FileOptions, is_text_column: Callable[[str], bool], chunk_cells: int
) -> Generator[pd.DataFrame]:
    """Yield chunks of about `chunk_cells` cells, indexed by line number. The first chunk can have no rows."""
    with get_handle(path, "r", encoding=options.encoding, compression="infer") as handles:
        leading_lines = list(islice(handles.handle, HEADER_SEARCH_ROWS))
        with _allow_long_cells():
            layout = _detect_layout(path, leading_lines, names, options)
        numeric_names = {
            name
            for index, name in enumerate(layout.column_names)
            if not is_text_column(name)
            and _has_plain_numbers([row[index] for row in layout.sample_rows], layout.separator, options)
        }
        records = _iter_records(path, chain(leading_lines[layout.skipped_line_count :], handles.handle), layout)
        chunk_rows = max(1, chunk_cells // len(layout.column_names))

        def read_chunk() -> pd.DataFrame:
            line_numbers, buffer = [], io.BytesIO()
            with _allow_long_cells():
                for line_number, record in islice(records, chunk_rows):
                    line_numbers.append(line_number)
                    buffer.write(record.encode())
            buffer.seek(0)
            chunk = pd.read_csv(
                buffer,
                sep=layout.separator,
                names=layout.column_names,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values={name: ALWAYS_MISSING if name in numeric_names else ("",) for name in layout.column_names},
                dtype={name: str for name in layout.column_names if name not in numeric_names},
                index_col=False,
                low_memory=False,
            )
            chunk.index = pd.Index(line_numbers, "int64")  # Raises if pandas found another number of rows.
            chunk.attrs["separator"] = layout.separator
            return chunk

        yield read_chunk()
        while len(chunk := read_chunk()):
            yield chunk


@contextmanager
def _allow_long_cells() -> Iterator[None]:
    """Raise the `csv` module's process-wide limit on a cell's length, and restore it afterwards."""
    previous_limit = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _iter_records(path: Path, lines: Iterator[str], layout: _TextLayout) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each record, once it is known to be exactly one row.

    pandas pads a short row and accepts a stray quote, so the `csv` module validates each record in strict mode.
    """
    separator, column_count = layout.separator, len(layout.column_names)
    numbered_lines = enumerate(lines, layout.skipped_line_count + 1)
    record_lines: list[str] = []

    def iter_record_lines() -> Iterator[str]:
        yield record_lines[0]
        for _, next_line in numbered_lines:
            record_lines.append(next_line)
            yield next_line

    for line_number, line in numbered_lines:
        if line == layout.header_line:
            raise InputError(f"Line {line_number:,} of {path} repeats the header. Remove it.", code="repeated_header")
        if line.isspace() and (separator == " " or separator not in line):
            if column_count == 1:  # Only then is a blank line a row, whose one cell is empty.
                yield line_number, '""\n'
            continue
        if '"' not in line and separator != " " and line.count(separator) == column_count - 1:
            yield line_number, line
            continue
        record_lines[:] = [line]
        try:
            cells = next(csv.reader(iter_record_lines(), delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise InputError(
                f"In {path}, a quoted cell of the row in line {line_number:,} is not closed properly ({error} in line "
                f"{line_number + len(record_lines) - 1:,}). {_QUOTE_REMEDY}",
                code="unclosed_quote",
            ) from None
        if len(record_lines) > 1:
            _check_multiline_cells(path, cells, line_number, layout)
        if len(cells) != column_count:
            raise InputError(
                f"In {path}, the row in line {line_number:,} has {len(cells):,} cells and the table has "
                f"{column_count:,} columns: {line.rstrip()[:60]!r}. Correct or remove that row, and check that the "
                "export finished.",
                code="wrong_cell_count",
            )
        yield line_number, "".join(record_lines)


def _check_multiline_cells(path: Path, cells: list[str], line_number: int, layout: _TextLayout) -> None:
    """Raise `InputError` if two stray quotes enclose rows of the table, which is valid CSV for one multi-line cell."""
    separator, separators_per_row = layout.separator, len(layout.column_names) - 1
    for index, (name, cell) in enumerate(zip(layout.column_names, cells, strict=False)):
        cell_lines = _LINE_BREAK.split(cell)
        if len(cell_lines) == 1 or separator not in cell:
            continue
        first_count, last_count = cell_lines[0].count(separator), cell_lines[-1].count(separator)
        is_row = [line.count(separator) == separators_per_row for line in cell_lines[1:-1] if line.strip()]
        completes_rows = (first_count, last_count) == (separators_per_row - index, index) and all(is_row)
        contains_rows = sum(is_row) >= MIN_ROW_LIKE_LINES and 2 * sum(is_row) > len(is_row)
        # In prose and in addresses, a space or a line break follows most commas.
        punctuation_count = len(re.findall(rf"{re.escape(separator)}[ \r\n]", cell))
        is_prose = not layout.is_padded and separator in ",; " and 2 * punctuation_count > cell.count(separator)
        if (completes_rows or contains_rows) and not is_prose:
            raise InputError(
                f"In {path}, a quote in column {name!r} of line {line_number:,} is not closed until "
                f"{len(cell_lines) - 1:,} lines later, and those lines have the shape of rows. {_QUOTE_REMEDY} If they "
                "are one cell, save the table as Parquet.",
                code="unclosed_quote",
            )
        line_number += len(cell_lines) - 1


def _detect_layout(path: Path, lines: list[str], names: Sequence[str], options: FileOptions) -> _TextLayout:
    keys = [] if options.no_header else [normalize_name(name) for name in names]
    for start, line in enumerate(lines):
        is_candidate = any(key in normalize_name(line) for key in keys) if keys else bool(line.strip())
        if not is_candidate:
            continue
        separator = options.separator or detect_separator(lines[start:])
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        first_row, first_row_line_count = next(reader), reader.line_num
        rows = [first_row, *filter(None, reader)]
        if options.no_header:
            if len(first_row) == 1 and not options.separator:
                check_not_space_separated(path, lines[start:])
            column_names, data_start = generate_column_names(len(first_row)), start
        elif find_header_row(rows, names) == 0:  # A title line that consists of the target's name is not a header.
            if is_data_row(first_row, rows) and any(
                row[index] == cell
                for row in rows[1:]
                for index, cell in enumerate(first_row[: len(row)])
                if normalize_name(cell) in keys
            ):
                raise build_no_header_error(path, len(first_row))
            rows = rows[1:]
            column_names, data_start = _name_columns(first_row, rows), start + first_row_line_count
        else:
            continue
        first_data_line = next(filter(str.strip, lines[data_start:]), "")
        return _TextLayout(
            skipped_line_count=data_start,
            separator=separator,
            header_line=line if not options.no_header and len(column_names) > 1 else None,
            column_names=column_names,
            sample_rows=[row for row in rows if len(row) == len(column_names)],
            is_padded=first_data_line.count(f"{separator} ") >= len(column_names) - 1,
        )
    separator = options.separator or (detect_separator(lines) if any(map(str.strip, lines)) else ",")
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    if max(map(len, rows), default=0) <= 1:
        rows = [re.split(f"[{SEPARATORS}]", line.rstrip("\r\n")) for line in lines]
        if not options.separator:
            check_not_space_separated(path, lines)
    raise build_missing_column_error(path, names, rows)


def _name_columns(header: list[str], rows: list[list[str]]) -> list[str]:
    """Return a name for each cell of `rows`. A trailing separator can be on the header alone, or on the rows alone."""
    check_unique_names(header)
    [(width, _)] = Counter(map(len, rows or [header])).most_common(1)
    surplus_cells = chain(header[width:], *(row[len(header) :] for row in rows if len(row) == width))
    if not any(map(str.strip, surplus_cells)):
        header = (header + [""] * width)[:width]
    return [name if name.strip() else f"Unnamed: {index}" for index, name in enumerate(header)]


def _has_plain_numbers(cells: list[str], separator: str, options: FileOptions) -> bool:
    """Return whether `pd.read_csv` may parse a column as numbers, which is faster. Other columns are read as text."""
    non_missing = [cell for cell in cells if cell not in ALWAYS_MISSING]
    if options.decimal == "," or not non_missing or not all(map(_PLAIN_NUMBER.fullmatch, non_missing)):
        return False
    return separator == "," or any("." in cell and not _AMBIGUOUS_THOUSANDS.fullmatch(cell) for cell in non_missing)
