"""Write rows to a CSV or Parquet output file, one chunk at a time."""

import bz2
import gzip
import io
import json
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..data.io.files import PARQUET_SUFFIXES
from ..report.export import serialize_csv
from ..runtime.errors import InputError

GZIP_COMPRESSION_LEVEL = 6
COLUMNS_METADATA_KEY = b"imbal_columns"  # in a Parquet output: the column names with which it was written
HEADER_BYTES = 1 << 16  # of a CSV output, which are read to recognize it


@contextmanager
def _open_zip_entry(path: Path, mode: str) -> Iterator[IO[bytes]]:
    zip_mode: Literal["r", "w"] = "r" if mode == "rb" else "w"
    with zipfile.ZipFile(path, zip_mode, zipfile.ZIP_DEFLATED) as archive:
        if len(archive.namelist()) > 1:
            raise ValueError(f"{path} has several entries.")
        with archive.open(path.stem, zip_mode, force_zip64=True) as file:
            yield file


def _open_arrow_stream(path: Path, mode: str, *, compression: str) -> pa.NativeFile:
    return (pa.input_stream if mode == "rb" else pa.output_stream)(path, compression)


_CSV_OPENERS: dict[str, Callable[..., Any]] = {
    ".csv": open,
    ".csv.gz": partial(gzip.open, compresslevel=GZIP_COMPRESSION_LEVEL),
    ".csv.bz2": bz2.open,
    ".csv.xz": lzma.open,
    ".csv.zip": _open_zip_entry,
    ".csv.zst": partial(_open_arrow_stream, compression="zstd"),
    ".csv.lz4": partial(_open_arrow_stream, compression="lz4"),
}


def validate_output_path(output: Path, data: object, *, may_replace: Callable[[Path], bool]) -> None:
    """Raise `InputError` unless `output` is outside the input `data`, and is new or accepted by `may_replace`."""
    if isinstance(data, Path) and data.is_dir() and output.parent.resolve().is_relative_to(data.resolve()):
        raise InputError(
            f"The output {output} is inside the input directory {data}, and would become a part of that table. "
            "Pass a path outside it.",
            code="output_is_input",
        )
    if isinstance(data, Path) and output.exists() and data.exists() and output.samefile(data):
        raise InputError(f"The output {output} is the input file. Pass a different path.", code="output_is_input")
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(
            f"The output {output} cannot be written. Pass a file path in an existing directory.",
            code="invalid_output_path",
        )
    if not output.name.lower().endswith((*_CSV_OPENERS, *PARQUET_SUFFIXES)):
        raise InputError(
            f"The output {output} must end in one of {', '.join(_CSV_OPENERS)} or .parquet.",
            code="unsupported_output_format",
        )
    if output.exists() and not may_replace(output):
        raise InputError(
            f"The output {output} already exists, and may hold data that would be lost. Pass a different path, or "
            "add --overwrite (in Python, overwrite=True) to replace it.",
            code="output_exists",
        )


def read_output_columns(path: Path) -> list[str] | None:
    """Return the column names of a file that `write_table` wrote, or None if another program wrote or saved it."""
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            schema = pq.read_schema(path)
            is_unchanged = (schema.metadata or {}).get(COLUMNS_METADATA_KEY) == json.dumps(schema.names).encode()
            return schema.names if is_unchanged else None
        with _get_csv_opener(path)(path, "rb") as file:
            header = file.read(HEADER_BYTES).partition(b"\n")[0] + b"\n"
        names = list(pd.read_csv(io.BytesIO(header)))
    except OSError, ValueError, EOFError, KeyError, lzma.LZMAError, zipfile.BadZipFile, zlib.error:
        return None
    # Every name is quoted, which spreadsheets and pandas do not do.
    return names if header == serialize_csv(pd.DataFrame(columns=names)) else None


def write_table(generate_chunks: Callable[[Path], Iterator[pd.DataFrame]], output: Path) -> None:
    """Write the chunks of `generate_chunks` to `output` atomically.

    `generate_chunks` receives a temporary directory, which exists until `output` is complete.
    """
    write_chunks = _write_parquet if output.suffix.lower() in PARQUET_SUFFIXES else _write_csv
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as directory:
        temporary_path = Path(directory, output.name)
        write_chunks(generate_chunks(Path(directory)), temporary_path)
        temporary_path.replace(output)


def _get_csv_opener(path: Path) -> Callable[..., Any]:
    [opener] = (opener for suffix, opener in _CSV_OPENERS.items() if path.name.lower().endswith(suffix))
    return opener


def _write_csv(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    with _get_csv_opener(path)(path, "wb") as file:
        for index, chunk in enumerate(chunks):
            file.write(serialize_csv(chunk, header=index == 0))


def _write_parquet(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    tables = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
    if (first_table := next(tables, None)) is not None:
        schema = first_table.schema
        schema = schema.with_metadata(schema.metadata | {COLUMNS_METADATA_KEY: json.dumps(schema.names)})
        with pq.ParquetWriter(path, schema) as writer:
            for table in chain([first_table], tables):
                writer.write_table(table.cast(schema))
