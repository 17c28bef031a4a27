"""Score a file of any size, one chunk at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..config import FileOptions
from ..data.io.files import ROW_RANGE_ATTR, is_parquet
from ..runtime.decision.rules import RuleInputs
from ..runtime.errors import InputError
from ..runtime.models.saved_model import SavedModel, clear_flags
from ..runtime.schema.cells import find_column, find_optional_column
from ..runtime.schema.columns import Column
from .chunks import iter_batch_chunks
from .empty_columns import check_no_empty_columns, select_empty_columns
from .output_files import read_output_columns, validate_output_path, write_table

ROW_NUMBER_COLUMN = "row"  # counts from 1 and excludes the header, as error messages do
_PREDICTION_COLUMN = re.compile(r"probability|flag|reason_\d+")


@dataclass(kw_only=True)
class RowCounts:
    scored: int = 0
    flagged: int = 0
    blank: int = 0  # rows without any cell, which are written but not scored


def predict_file(
    model: SavedModel,
    data: Path,
    output: Path,
    *,
    options: FileOptions,
    keys: Sequence[str] = (),
    reasons: int = 0,
    flagged_only: bool = False,
    overwrite: bool = False,
    filled_columns: Sequence[Column] = (),
) -> RowCounts:
    """Write one row to `output` for each row of `data`: its `keys`, probability and flag.

    Without `keys`, a row is identified by the model's id column, or else by its number. A large batch is refused if
    one of `filled_columns` is empty in all of its rows.
    """

    def may_replace(path: Path) -> bool:
        return overwrite or _is_prediction_output(path, model, keys)

    validate_output_path(output, data, may_replace=may_replace)
    counts = RowCounts()

    def iter_counted_chunks(spill_directory: Path) -> Iterator[pd.DataFrame]:
        for chunk in _iter_prediction_chunks(
            model,
            data,
            spill_directory,
            keys=keys,
            options=options,
            reasons=reasons,
            flagged_only=flagged_only,
            filled_columns=filled_columns,
        ):
            counts.scored += int(chunk["probability"].count())
            counts.blank += int(chunk["probability"].isna().sum())
            counts.flagged += int(chunk["flag"].sum())
            yield chunk
        if not counts.scored:
            raise InputError(f"{data} has no rows under its header. Check that the export finished.", code="no_rows")
        validate_output_path(output, data, may_replace=may_replace)  # It may have been saved during the run.

    write_table(iter_counted_chunks, output)
    return counts


def _is_prediction_output(path: Path, model: SavedModel, keys: Sequence[str]) -> bool:
    """Return whether `predict_file` wrote `path`, and no column has been added to it since."""
    names = read_output_columns(path) or []
    if "probability" not in names or "flag" not in names:
        return False
    key_count, target = names.index("probability"), model.target
    has_added_labels = find_optional_column(names[:key_count], target) and not find_optional_column(keys, target)
    return not has_added_labels and all(map(_PREDICTION_COLUMN.fullmatch, names[key_count:]))


def _select_key_columns(raw_chunk: pd.DataFrame, keys: Sequence[str], id_name: str | None) -> pd.DataFrame | None:
    """Return the columns `keys`, or else the column `id_name`, or None if `raw_chunk` lacks it."""
    names = list(dict.fromkeys(find_column(raw_chunk.columns, key, "key") for key in keys))
    if reserved_names := list(filter(_PREDICTION_COLUMN.fullmatch, names)):
        raise InputError(
            f"The key column {reserved_names[0]!r} has the name of an output column. Rename it.",
            code="reserved_column_name",
        )
    if names:
        return raw_chunk[names]
    id_column = find_optional_column(raw_chunk.columns, id_name)
    return raw_chunk[[id_column]] if id_column and not _PREDICTION_COLUMN.fullmatch(id_column) else None


def _iter_prediction_chunks(
    model: SavedModel,
    data: Path,
    spill_directory: Path,
    *,
    keys: Sequence[str],
    options: FileOptions,
    reasons: int,
    flagged_only: bool,
    filled_columns: Sequence[Column],
) -> Iterator[pd.DataFrame]:
    # A decision rule that is not row-wise needs the whole batch, so the chunks are spilled to disk until the last one.
    spilled: list[tuple[Path, RuleInputs]] = []
    empty_columns, scored_count = filled_columns, 0
    for raw_chunk, chunk in iter_batch_chunks(data, model, options, keys or [*filter(None, [model.roles.id])]):
        index = pd.RangeIndex.from_range(raw_chunk.attrs[ROW_RANGE_ATTR])
        if (key_columns := _select_key_columns(raw_chunk, keys, model.roles.id)) is None:
            key_columns = pd.DataFrame({ROW_NUMBER_COLUMN: index + 1}, index)
        elif not is_parquet(data):
            key_columns = key_columns.astype("string")
        output, inputs = model.predict_at_threshold(chunk, reasons=reasons, flagged_only=flagged_only)
        empty_columns = select_empty_columns(model.schema, chunk, empty_columns)
        scored_count += len(chunk)
        flags = output["flag"].reindex(index, fill_value=False)
        output = key_columns.reindex(index).join(output.reindex(index).assign(flag=flags))
        if inputs is None:
            yield output
        else:
            output.to_pickle(path := spill_directory / f"{len(spilled)}.spilled")
            spilled.append((path, inputs))
    check_no_empty_columns(data, empty_columns, scored_count)
    if spilled:
        suppressed = model.find_suppressed_alerts(RuleInputs.concatenate_chunks([inputs for _, inputs in spilled]))
        chunk_ends = np.cumsum([len(inputs.priorities) for _, inputs in spilled])
        for (path, _), chunk_suppressed in zip(spilled, np.split(suppressed, chunk_ends[:-1]), strict=True):
            yield clear_flags(pd.read_pickle(path), chunk_suppressed, flagged_only=flagged_only)
