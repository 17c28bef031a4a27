"""Serialization to CSV, JSON and Markdown, escaped so that text is not interpreted as a formula or markup."""

import html
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA_PATTERN = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER_PATTERN = r"^\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?%?$"


def serialize_csv(table: pd.DataFrame, *, header: bool = True) -> bytes:
    """Return `table` as CSV, with an apostrophe before any text that a spreadsheet would evaluate as a formula."""
    columns = [_convert_column(column) for _, column in table.items()]
    names = _escape_formulas(pa.array(list(map(str, table.columns)), pa.string())).to_pylist()
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names), sink, pyarrow.csv.WriteOptions(include_header=header))
    return sink.getvalue().to_pybytes()


def serialize_tables(tables: Mapping[str, pd.DataFrame | None]) -> dict[str, bytes]:
    """Return the CSV of each table that has rows, keyed by path."""
    return {path: serialize_csv(table) for path, table in tables.items() if table is not None and not table.empty}


def _convert_column(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pa.array(column.to_numpy(), from_pandas=True)
    return _escape_formulas(pa.array(column.astype("string"), pa.string()))


def _escape_formulas(text: pa.Array) -> pa.Array:
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA_PATTERN), pc.match_substring_regex(text, _NUMBER_PATTERN)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def unescape_formulas(column: pd.Series) -> pd.Series:
    """Return `column` without the apostrophes that `serialize_csv` adds, so that its keys join to their source."""
    if not isinstance(column.dtype, pd.StringDtype):
        return column
    return column.str.replace(r"^'(\s*[=+\-@]|[\t\r])", r"\1", regex=True)


def to_json_value(value: Any) -> Any:
    """Convert `value` to built-in types for strict JSON. NaN and infinity become None."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def escape_markdown(paragraphs: list[str]) -> str:
    # An underscore inside a word, as in class_weight, is not markup.
    markup_pattern = r"([\\`*\[\]#|~!]|(?<!\w)_|_(?!\w))"
    return "\n\n".join(re.sub(markup_pattern, r"\\\1", html.escape(paragraph, quote=False)) for paragraph in paragraphs)
