"""Normalize column names, categories, labels and ids to a canonical form.

A table's `attrs`, which its columns inherit, describe its source: the `separator` of a text file, the `decimal` and
`date_format` that the user passed, and `is_pyfunc_input` for a table that `pd.read_csv` may have parsed with its
defaults, as MLflow's server does.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError, suggest_alternative

ALWAYS_MISSING = ("", "?")
# Missing values in a numeric column. In a category column they can be valid: `None` prescribed, `NA` the region.
MISSING_TOKENS = frozenset({*ALWAYS_MISSING, "na", "n/a", "nan", "null", "<na>", "#n/a"})
# The tokens that pandas, and therefore MLflow's scoring server, parses as missing by default.
PANDAS_NA_VALUES = frozenset(
    ["NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None", "<NA>", "#N/A", "#NA"]
)
FOLDED_NA_VALUES = frozenset(map(str.casefold, PANDAS_NA_VALUES))
MISSING_NUMBER_TOKENS = MISSING_TOKENS | FOLDED_NA_VALUES | {"-", "--", ".", "#div/0!", "#value!", "#num!"}
MAX_INTEGER_DIGITS = 400  # of a category that is parsed as an exact integer
MAX_EXACT_INTEGER = 2**53  # from here on, one float64 stands for several integers
MAX_QUOTED_CHARACTERS = 60  # of a cell in an error message
_INTEGER_PATTERN = re.compile(rf"[+-]?\d{{1,{MAX_INTEGER_DIGITS}}}")
_NUMBER_PATTERN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)")
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"^\((.+)\)$|^(.+)-$")  # (12.5) or 12.5-
_INTEGER_OR_MISSING_PATTERN = re.compile(r"\d+(\.0*)?|\??")
_FLOAT_TEXT_PATTERN = re.compile(r"[+-]?(\d+\.\d*(e\+?\d+)?|\de\+\d+)")  # not 12e34, which can be a hexadecimal id
_SYMBOL_TRANSLATION = str.maketrans("\N{MINUS SIGN}", "-", "$€£¥")  # deletes the currency signs


def _fold_text(cell: object) -> str:
    """Return `cell` as NFKC-normalized, stripped and case-folded text."""
    return unicodedata.normalize("NFKC", str(cell)).strip().casefold()


def normalize_name(name: object) -> str:
    """Return the key by which column names match. It ignores letter case, extra spaces and underscores."""
    return " ".join(_fold_text(name).replace("_", " ").split())


def find_column(columns: Iterable[str], name: str, role: str) -> str:
    """Return the column that `name` matches, exactly or else by `normalize_name`. `role` is for the error message."""
    columns = list(columns)
    if name in columns:
        return name
    matches = [column for column in columns if normalize_name(column) == normalize_name(name)]
    if len(matches) > 1:
        raise InputError(
            f"The name {name!r} for the {role} matches several columns: {matches}. Pass the exact column name.",
            code="ambiguous_column",
        )
    if not matches:
        raise InputError(
            f"The table has no column {name!r} for the {role}. {suggest_alternative(name, map(str, columns))}",
            code="missing_column",
        )
    return matches[0]


def find_optional_column(columns: Iterable[str], name: str | None) -> str | None:
    """Return the column that `name` matches, or None."""
    if name and normalize_name(name) in map(normalize_name, columns):
        return find_column(columns, name, "column")
    return None


def _parse_number(text: str) -> float | None:
    """Return the value of stripped, lower-case `text`, or None if it is not a number."""
    if text in ("true", "false"):
        return float(text == "true")
    digits = text.translate(_SYMBOL_TRANSLATION).removesuffix("%").strip()
    digits = _ACCOUNTING_NEGATIVE_PATTERN.sub(r"-\1\2", digits)
    if not _NUMBER_PATTERN.fullmatch(digits):
        return None
    return float(digits) / (100 if text.endswith("%") else 1)


def normalize_category(cell: object) -> str:
    """Return the key of a category: 'red' for ' Red', '1' for 1, 1.0 and '01', and '' for a missing value."""
    text = _fold_text(cell)
    if _INTEGER_PATTERN.fullmatch(text):
        return str(int(text))
    number = _parse_number(text)
    if number is None:
        return "" if text in ALWAYS_MISSING else text
    return str(int(number)) if number.is_integer() else repr(number)


def normalize_code(cell: object) -> str:
    """Return a key that distinguishes codes which `normalize_category` merges, such as 038 and 38. 38.0 is still 38."""
    text = _fold_text(cell)
    if text in ("true", "false", *ALWAYS_MISSING):
        return normalize_category(text)
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def normalize_label(cell: object) -> str:
    """Return the category key of a label, ignoring single quotes and a trailing period. A missing label is ''."""
    key = normalize_category(str(cell).strip().removesuffix(".").strip("'"))
    return "" if key in MISSING_TOKENS else key


def normalize_id(cell: object) -> str:
    """Return the key of an identifier. It is case-sensitive, but 7, 7.0 and '007' are equal."""
    text = str(cell).strip()
    return normalize_category(text) if _INTEGER_OR_MISSING_PATTERN.fullmatch(text) else text


def is_rounded_integer(cell: object) -> bool:
    """Return whether `cell` is a float, or the text of one, that is too large to identify one integer."""
    if isinstance(cell, str) and _FLOAT_TEXT_PATTERN.fullmatch(cell.strip().lower()):
        cell = float(cell)
    return isinstance(cell, float) and MAX_EXACT_INTEGER <= abs(cell) < np.inf


def map_distinct(column: pd.Series, convert: Callable[[Any], Any], missing: Any, dtype: Any = object) -> NDArray[Any]:
    """Return `convert(cell)` for each row, with one call for each distinct cell. A null cell maps to `missing`."""
    codes, distinct = pd.factorize(column)
    return np.array([*map(convert, distinct.tolist()), missing], dtype=dtype)[codes]


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def factorize_texts(column: pd.Series) -> tuple[NDArray[np.intp], pa.Array, NDArray[np.bool_]]:
    """Return each row's code, each code's normalized text, and a mask of the codes whose cells were not strings.

    The last code is that of a missing value.
    """
    codes, distinct = pd.factorize(column)
    is_typed = np.zeros(len(distinct) + 1, bool)
    if not isinstance(distinct.dtype, pd.StringDtype):
        cells = distinct.tolist()
        is_typed[:-1] = [not isinstance(cell, str) for cell in cells]
        distinct = pd.Index(list(map(str, cells)), object)
    texts = pa.concat_arrays([*pa.chunked_array(pa.array(distinct, pa.string())).chunks, pa.array([""])])
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.utf8_normalize(texts, "NFKC")
    return codes, pc.utf8_lower(pc.utf8_trim_whitespace(texts)), is_typed


def describe_first_cell(column: pd.Series, mask: NDArray[np.bool_]) -> str:
    """Return the row and the value of the first cell that `mask` selects."""
    return f"{describe_first_row(column, mask)} has {str(column.iloc[mask.argmax()])[:MAX_QUOTED_CHARACTERS]!r}"


def describe_first_row(column: pd.Series, mask: NDArray[np.bool_]) -> str:
    """Return the first row that `mask` selects. Rows are numbered from 1, excluding the header."""
    row_label = column.index[mask.argmax()]
    return f"data row {row_label + 1:,}" if isinstance(row_label, int | np.integer) else f"row {row_label!r}"


def resolve_columns(columns: Iterable[str], names: Iterable[str], role: str) -> list[str]:
    """Return the columns that `names` match. A name that matches none is split at its commas."""
    columns = list(columns)
    column_keys = set(map(normalize_name, columns))
    resolved: list[str] = []
    for name in names:
        parts = [name] if normalize_name(name) in column_keys else name.split(",")
        resolved += [find_column(columns, part.strip(), role) for part in parts]
    return resolved


def mask_missing(column: pd.Series, missing_tokens: Collection[str]) -> pd.Series:
    """Return `column` with NaN for each cell that matches one of the user's `missing_tokens`."""
    if not missing_tokens:
        return column
    if is_numeric(column):
        is_missing = column.isin([_parse_number(normalize_category(token)) for token in missing_tokens])
        if column.dtype.kind in "iu" and is_missing.any():
            column = column.convert_dtypes()  # NaN would convert the column to floats, which round a long id.
        return column.mask(is_missing)
    keys = set(map(normalize_category, missing_tokens))
    return column.mask(map_distinct(column, lambda cell: normalize_category(cell) in keys, False, bool))


def to_pandas(table: Any) -> Any:
    """Convert a Polars frame or an Arrow table to a DataFrame. Return any other value unchanged."""
    if hasattr(table, "collect_schema") and not hasattr(table, "to_pandas"):
        table = table.collect()
    return table.to_pandas() if hasattr(table, "to_pandas") else table
