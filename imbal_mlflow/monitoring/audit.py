"""Sample the unflagged rows whose labels best estimate a model's missed positives."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..config import FileOptions
from ..inference.chunks import iter_batch_chunks
from ..inference.output_files import validate_output_path, write_table
from ..runtime.errors import InputError
from ..runtime.schema.cells import find_optional_column
from ..tracking.run_logging import mark_launcher
from ..tracking.store import connect_to_store
from .audit_sampling import MIN_AUDIT_SIZE, Strata
from .deployed_model import load_deployed_model, to_table_or_path
from .labels import BATCH_ROW_COLUMN
from .scanner import BatchScanner


def audit(
    model_uri: str,
    data: Any,
    *,
    size: int,
    output: str | Path | None = None,
    overwrite: bool = False,
    prevalence: float | str | None = None,
    threshold: float | None = None,
    file_options: FileOptions | None = None,
) -> pd.DataFrame:
    """Sample unflagged rows to label, by score stratum, so that `monitor` can estimate recall and prevalence.

    Parameters
    ----------
    model_uri : str
        Such as ``models:/fraud@champion``.
    data : path or table
        The batch. Pass `monitor` the same rows, in the same order.
    size : int
        The number of rows to sample.
    output : path, optional
        A CSV or Parquet file to write them to.
    overwrite : bool, default False
        Replace `output` if it exists. By default it is kept, since it may hold labels.
    prevalence, threshold : float, optional
        The values passed to `predict`, so that the same rows count as alerts.
    file_options : FileOptions, optional
        Parsing options for a file, such as its separator and date format.

    Returns
    -------
    DataFrame
        The sampled rows, unmodified, with their row index as `batch_row` and an empty column for the labels.
        It has no scores, which would bias the reviewer.

    Examples
    --------
    >>> rows = im.audit("models:/fraud@champion", "march.csv", size=500)
    """
    data, options = to_table_or_path(data), file_options or FileOptions()
    if size < MIN_AUDIT_SIZE:
        raise InputError(
            f"size={size} is too small to sample every score stratum. Pass a --size of {MIN_AUDIT_SIZE} or more.",
            code="audit_too_small",
        )
    if output is not None:
        validate_output_path(Path(output), data, may_replace=lambda _: overwrite)
    with connect_to_store():
        mark_launcher("audit")
        deployed = load_deployed_model(model_uri, prevalence=prevalence, threshold=threshold)
        model = deployed.model
        batch = BatchScanner(model=model, learned_rows=deployed.stored.learned_rows).scan_batch(data, options)
        unseen_index = batch.find_unseen_rows()
        if batch.flags[unseen_index].all():
            raise InputError(
                f"The model flags every row at threshold={model.threshold:g}, so it misses no positives and there are "
                "no unflagged rows to audit.",
                code="no_unflagged_rows",
            )
        sample_index = unseen_index[Strata(batch.scores[unseen_index], batch.flags[unseen_index]).sample_rows(size)]
        sampled_chunks, start = [], 0
        for raw_chunk, _ in iter_batch_chunks(data, model, options, text_columns=None):
            chunk_index = sample_index[(sample_index >= start) & (sample_index < start + len(raw_chunk))] - start
            sampled_chunks.append(raw_chunk.iloc[chunk_index].drop(columns=BATCH_ROW_COLUMN, errors="ignore"))
            start += len(raw_chunk)
        sample = pd.concat(sampled_chunks)
        sample.insert(0, BATCH_ROW_COLUMN, sample.index)
        sample = sample.reset_index(drop=True)
        if not find_optional_column(sample.columns, model.target):
            sample[model.target] = pd.array([None] * len(sample), "string")
        if output is not None:
            validate_output_path(Path(output), data, may_replace=lambda _: overwrite)  # It may exist by now.
            write_table(lambda _: iter([sample]), Path(output))
    return sample
