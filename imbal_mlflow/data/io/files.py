"""Read CSV, TSV, Parquet and Excel files in chunks, with every row or not at all. The schema parses the cells."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import is_hashable

from ...config import FileOptions
from ...runtime.errors import ImbalError, InputError
from ...runtime.schema.cells import map_distinct, normalize_name
from .delimited import read_delimited
from .headers import (
    HEADER_SEARCH_ROWS,
    build_missing_column_error,
    check_unique_names,
    find_header_row,
    generate_column_names,
)
from .parquet import open_parquet, read_parquet
from .totals import refuse_total_rows

MAX_ROWS = 50_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 500_000_000
CHUNK_CELLS = 4_000_000
NESTED_CELL_SAMPLE_ROWS = 1_000  # leading cells that are tested for lists and records
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
ROW_RANGE_ATTR = "row_range"  # in a chunk's `attrs`: its index as read, which outlasts the removal of blank rows


def check_size(row_count: int, column_count: int) -> None:
    for count, limit, unit in (
        (column_count, MAX_COLUMNS, "columns"),
        (row_count, MAX_ROWS, "rows"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"The table has more than {limit:,} {unit}, which is the limit. "
                "Remove columns, or subsample the negatives and set --prevalence.",
                code="table_too_large",
            )


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES


def read_file(path: Path, names: Sequence[str], options: FileOptions, as_text: Collection[str] = ()) -> pd.DataFrame:
    """Return the full table. Raise `InputError` as soon as it is known to exceed a size limit."""
    chunks, row_count = [], 0
    for chunk in read_chunks(path, names, options, as_text, prefer_single_chunk=True):
        row_count += len(chunk)
        check_size(row_count, chunk.shape[1])
        del chunk.attrs[ROW_RANGE_ATTR]  # `pd.concat` keeps only `attrs` that are equal in all chunks.
        chunks.append(chunk)
    if not row_count:
        raise InputError(f"{path} has no rows under its header. Check that the export finished.", code="no_rows")
    table = pd.concat(chunks) if len(chunks) > 1 else chunks[0]
    chunks.clear()
    pa.default_memory_pool().release_unused()  # Arrow's pool would otherwise retain the memory of the chunks.
    return table


def read_chunks(
    path: Path,
    names: Sequence[str],
    options: FileOptions,
    as_text: Collection[str] | None = (),
    *,
    prefer_single_chunk: bool = False,
) -> Iterator[pd.DataFrame]:
    """Yield the table in chunks, indexed by row number. The header is the first row that contains one of `names`.

    The columns in `as_text` are not parsed; None means all columns. With `prefer_single_chunk`, a Parquet table
    within the size limits is yielded as one chunk.
    """
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.", code="file_not_found")
    text_keys = None if as_text is None else set(map(normalize_name, as_text))

    def is_text_column(name: str) -> bool:
        return text_keys is None or normalize_name(name) in text_keys

    def iter_raw_chunks() -> Generator[pd.DataFrame]:
        if is_parquet(path):
            dataset = open_parquet(path)
            check_size(dataset.count_rows() if prefer_single_chunk else 0, len(dataset.schema))
            yield from read_parquet(dataset, CHUNK_CELLS, prefer_single_chunk=prefer_single_chunk)
            return
        if path.suffix.lower() in EXCEL_SUFFIXES:
            source = _read_excel(path, names, options, is_text_column)
        else:
            source = read_delimited(path, names, options, is_text_column, CHUNK_CELLS)
        with closing(source):
            yield from refuse_total_rows(path, source)

    chunks = iter_raw_chunks()
    try:
        row_count = 0
        for chunk in chunks:
            check_size(0, chunk.shape[1])
            chunk.attrs[ROW_RANGE_ATTR] = row_range = range(row_count, row_count + len(chunk))
            chunk.index = pd.RangeIndex.from_range(row_range)
            row_count += len(chunk)
            yield normalize_table(chunk, options)
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text. "
            "Set its encoding, such as --encoding cp1252 or --encoding utf-16, or save it as UTF-8.",
            code="wrong_encoding",
        ) from None
    except ImbalError, MemoryError:
        raise
    except Exception as error:  # Each format and compression library raises different exception types.
        raise InputError(
            f"{path} cannot be read: {str(error).strip().rstrip('.')}. Check that the file is complete and that its "
            "format matches its extension; --separator sets a text file's separator.",
            code="unreadable_file",
        ) from None
    finally:
        chunks.close()


def normalize_table(table: pd.DataFrame, options: FileOptions) -> pd.DataFrame:
    """Return `table` with stripped string names, lists and records as strings, and the format options in `attrs`."""
    names = [str(name).strip() for name in table.columns]
    check_unique_names(names)
    table = table.copy(deep=False)
    table.columns = names
    table.attrs |= options.model_dump(include={"decimal", "date_format"}, exclude_none=True)
    object_columns = {name: column for name, column in table.items() if column.dtype == object}
    nested_names = [
        name
        for name, column in object_columns.items()
        if not all(map(is_hashable, column.dropna().iloc[:NESTED_CELL_SAMPLE_ROWS]))
    ]
    if not nested_names:
        return table
    return table.assign(**{name: table[name].map(str, na_action="ignore") for name in nested_names})


def find_blank_rows(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Return the mask of the rows whose cells are all blank, which are common in spreadsheet exports."""
    is_blank = np.ones(len(table), bool)
    for _, column in table.items():
        is_blank[is_blank] = map_distinct(column[is_blank], lambda cell: not str(cell).strip(), True, bool)
        if not is_blank.any():
            break
    return is_blank


def _read_excel(
    path: Path, names: Sequence[str], options: FileOptions, is_text_column: Callable[[str], bool]
) -> Generator[pd.DataFrame]:
    """Yield the sheet as one chunk, indexed by the sheet's row numbers."""
    with pd.ExcelFile(path, engine="calamine") as workbook:
        raw_options: dict[str, Any] = {"dtype": object, "keep_default_na": False, "na_values": [""]}
        if options.no_header:
            table = pd.read_excel(workbook, options.sheet or 0, header=None, **raw_options)
            table.index += 1
            yield table.set_axis(generate_column_names(table.shape[1]), axis=1).infer_objects()
            return
        sheets = [options.sheet] if options.sheet else workbook.sheet_names
        rows_by_sheet = {
            sheet: pd.read_excel(workbook, sheet, header=None, nrows=HEADER_SEARCH_ROWS, dtype=str, na_filter=False)
            .to_numpy()
            .tolist()
            for sheet in sheets
        }
        header_indices = {
            sheet: index for sheet, rows in rows_by_sheet.items() if (index := find_header_row(rows, names)) is not None
        }
        if not header_indices:
            raise build_missing_column_error(path, names, [row for rows in rows_by_sheet.values() for row in rows])
        if len(header_indices) > 1:
            raise InputError(
                f"Several sheets of {path} have a column {names[0]!r}: {list(header_indices)}. "
                "Choose one with --sheet.",
                code="ambiguous_sheet",
            )
        [(sheet, header_index)] = header_indices.items()
        check_unique_names(rows_by_sheet[sheet][header_index])
        table = pd.read_excel(workbook, sheet, skiprows=header_index, **raw_options)
    table.index += header_index + 2
    yield table.astype(
        {name: column.infer_objects().dtype for name, column in table.items() if not is_text_column(name)}
    )
