"""Read the input rows of a saved model in chunks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from ..config import FileOptions
from ..data.io.files import CHUNK_CELLS, find_blank_rows, normalize_table, read_chunks
from ..runtime.models.saved_model import SavedModel
from ..runtime.schema.cells import mask_missing
from ..runtime.schema.columns import NumberColumn


def iter_batch_chunks(
    data: Path | pd.DataFrame, model: SavedModel, options: FileOptions, text_columns: Sequence[str] | None = ()
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield each chunk of `data` twice: unchanged, and with the markers in `options.missing` masked as missing.

    `text_columns` names the columns to read as text. If it is None, every column of a text file is read as text.
    """
    if isinstance(data, pd.DataFrame):
        table = normalize_table(data.reset_index(drop=True), options)
        rows_per_chunk = CHUNK_CELLS // max(data.shape[1], 1)
        raw_chunks: Iterator[pd.DataFrame] = (
            table[start : start + rows_per_chunk] for start in range(0, len(table), rows_per_chunk)
        )
    else:
        schema_text_columns = (
            column.name
            for column in model.schema.columns
            if not isinstance(column, NumberColumn) or column.decimal == "," or column.is_duration
        )
        raw_chunks = read_chunks(
            data, model.input_names, options, None if text_columns is None else [*text_columns, *schema_text_columns]
        )
    for raw_chunk in raw_chunks:
        if (is_blank := find_blank_rows(raw_chunk)).any():
            raw_chunk = raw_chunk[~is_blank]
        chunk = raw_chunk.copy(deep=False)
        if options.missing:
            for name in chunk:
                chunk[name] = mask_missing(chunk[name], options.missing)
        yield raw_chunk, chunk
