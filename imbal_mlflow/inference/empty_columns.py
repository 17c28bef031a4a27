"""Refuse a batch in which a column that training found filled in is wholly empty, as after a broken export."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.column_reference import ColumnReference
from ..runtime.errors import InputError
from ..runtime.schema.cells import ALWAYS_MISSING, FOLDED_NA_VALUES, MISSING_NUMBER_TOKENS, resolve_columns
from ..runtime.schema.columns import CategoryColumn, Column
from ..runtime.schema.parsed_rows import hash_character_ngrams, hash_keys
from ..runtime.schema.table_schema import Schema

MIN_BATCH_ROWS = 50  # a smaller batch is taken for a few cases that lack the value
MAX_EMPTY_SHARE = 0.01  # of the reference's negatives, for a column to count as filled in
MAX_LISTED_COLUMNS = 5  # in an error message


def list_filled_columns(schema: Schema, reference: ColumnReference | None, allow_empty: Sequence[str]) -> list[Column]:
    """Return the columns that `reference` shows to be filled in, except those that `allow_empty` names."""
    allowed_names = resolve_columns(schema.names, allow_empty, "--allow-empty option")
    if reference is None:
        return []
    # The reference has a histogram for each number, then for each category, then for each text's length.
    histograms = zip(reference.cuts, reference.shares[0], strict=True)
    filled_names: set[str] = set()
    for sources in schema.number_sources:
        if next(histograms)[1][-1] <= MAX_EMPTY_SHARE:
            filled_names.update(sources)
    for category in schema.categories:
        hashes, shares = next(histograms)
        if shares[np.flatnonzero(hashes == hash_keys([""])[0])].sum() <= MAX_EMPTY_SHARE:
            filled_names.add(category.name)
    for text in schema.texts:
        if next(histograms)[0].min(initial=np.inf) > hash_character_ngrams([""]).nnz:
            filled_names.add(text.name)
    return [column for column in schema.columns if column.name in filled_names and column.name not in allowed_names]


def select_empty_columns(schema: Schema, chunk: pd.DataFrame, columns: Sequence[Column]) -> list[Column]:
    """Return those of `columns` that have only missing values in `chunk`."""

    def is_empty(column: Column) -> bool:
        missing_tokens = MISSING_NUMBER_TOKENS
        if isinstance(column, CategoryColumn):
            missing_tokens = frozenset([*ALWAYS_MISSING, *(() if column.has_na_category else FOLDED_NA_VALUES)])
        cells = schema.get_cells(chunk, column.name).dropna()
        return all(str(cell).strip().casefold() in missing_tokens for cell in cells)

    return list(filter(is_empty, columns))


def check_no_empty_columns(data: Path, empty_columns: Sequence[Column], row_count: int) -> None:
    if empty_columns and row_count >= MIN_BATCH_ROWS:
        names = [column.name for column in empty_columns[:MAX_LISTED_COLUMNS]]
        flags = " ".join(f"--allow-empty {shlex.quote(name)}" for name in names)
        raise InputError(
            f"All {row_count:,} rows of {data} are empty in {', '.join(map(repr, names))}, which the training rows "
            f"had filled in, so the scores would be unreliable. Correct the export, or add {flags}.",
            code="empty_column",
        )
