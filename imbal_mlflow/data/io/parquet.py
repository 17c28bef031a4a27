"""Read a Parquet file, or a directory of parts that all have the same columns."""

from collections.abc import Generator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from ...runtime.errors import InputError

COLUMN_CHUNK_COUNT = 16  # a large table is read in this many groups of columns
MAX_LISTED_COLUMNS = 5  # in an error message
# Without these, pandas converts an integer column with a missing value to floats, which rounds it.
_NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.int32(): pd.Int32Dtype()}


def open_parquet(path: Path) -> pyarrow.dataset.Dataset:
    """Open one file, or a directory of parts as Spark and pandas write them, with the widest type of each column."""
    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    if not (parts := list(dataset.get_fragments())):
        raise InputError(
            f"{path} is a directory with no Parquet file in it. Pass the path of a file.", code="no_parquet_files"
        )
    # Arrow takes the columns of the first part, and fills with nulls those that another part lacks.
    expected_names = _list_part_columns(parts[0])
    for part in parts[1:]:
        if different_names := sorted(expected_names ^ _list_part_columns(part)):
            raise InputError(
                f"The Parquet parts {parts[0].path} and {part.path} differ in the columns "
                f"{different_names[:MAX_LISTED_COLUMNS]}. Give every part the same column names.",
                code="inconsistent_parquet_parts",
            )
    try:
        schema = pa.unify_schemas(
            [dataset.schema, *(part.physical_schema for part in parts)], promote_options="permissive"
        )
    except pa.ArrowTypeError as error:
        raise InputError(
            f"The Parquet parts of {path} differ in a column's type: {error}. Give it one type in every part.",
            code="inconsistent_parquet_parts",
        ) from None
    fields = [field for field in schema if not _is_unnamed_index(field.name)]
    return dataset.replace_schema(pa.schema(fields))


def read_parquet(
    dataset: pyarrow.dataset.Dataset, chunk_cells: int, *, prefer_single_chunk: bool
) -> Generator[pd.DataFrame]:
    """Yield chunks of at most `chunk_cells` cells, or with `prefer_single_chunk` the whole table."""
    names, start = dataset.schema.names, 0
    if prefer_single_chunk:
        # Concatenating row chunks needs three times the table's memory. Column chunks concatenate without a copy.
        group_count = min(len(names), COLUMN_CHUNK_COUNT) if dataset.count_rows() * len(names) > chunk_cells else 1
        tables = (dataset.to_table(columns=group.tolist()) for group in np.array_split(names, group_count))
        chunks = iter([pd.concat(map(_convert_to_frame, tables), axis=1)])
    else:
        batch_size = max(1, chunk_cells // len(names))
        chunks = map(
            _convert_to_frame, dataset.to_batches(batch_size=batch_size, batch_readahead=1, fragment_readahead=1)
        )
    part_ranges = [_get_named_ranges(part) for part in dataset.get_fragments()]
    index_columns = {
        name: np.concatenate([np.arange(*ranges[name]) for ranges in part_ranges])
        for name in part_ranges[0]
        if name not in names and all(name in ranges for ranges in part_ranges)
    }
    for chunk in chunks:
        for name, values in index_columns.items():
            chunk.insert(0, name, values[start : start + len(chunk)])
        start += len(chunk)
        yield chunk


def _convert_to_frame(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_NULLABLE_DTYPES.get, ignore_metadata=True)


def _is_unnamed_index(name: str) -> bool:
    return name.startswith("__index_level_")


def _list_part_columns(part: pyarrow.dataset.Fragment) -> set[str]:
    names = [*part.physical_schema.names, *pyarrow.dataset.get_partition_keys(part.partition_expression)]
    return {name for name in names if not _is_unnamed_index(name)}


def _get_named_ranges(part: pyarrow.dataset.Fragment) -> dict[str, tuple[int, int, int]]:
    """Return the bounds of a named index of consecutive integers, which pandas stores as metadata and not as cells."""
    indexes = (part.physical_schema.pandas_metadata or {}).get("index_columns", [])
    return {
        str(index["name"]): bounds
        for index in indexes
        if isinstance(index, dict)
        and index["name"] is not None
        and len(range(*(bounds := (index["start"], index["stop"], index["step"])))) == part.metadata.num_rows
    }
