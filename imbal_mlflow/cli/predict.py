"""The `predict` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..runtime.errors import parse_fraction
from .options import (
    DATA_PANEL,
    DateFormatOption,
    DecimalOption,
    EncodingOption,
    MissingOption,
    ModelUriArgument,
    NoHeaderOption,
    OutputOption,
    PrevalenceOption,
    SeparatorOption,
    SheetOption,
    create_option,
    parse_file_options,
)
lazy from ..inference.batch_prediction import predict_file
lazy from ..inference.empty_columns import list_filled_columns
lazy from ..report.printing import escape_control_characters
lazy from ..tracking.models import open_model
lazy from ..tracking.run_logging import mark_launcher
lazy from ..tracking.store import connect_to_store


def run_predict(
    context: typer.Context,
    model_uri: ModelUriArgument,
    data: Annotated[Path, create_option("The rows to score.", "FILE", DATA_PANEL)],
    output: OutputOption,
    overwrite: Annotated[
        bool, create_option("Replace the output even if `predict` did not write it.", None, DATA_PANEL, "--overwrite")
    ] = False,
    key: Annotated[
        list[str] | None,
        create_option("Copy it to the output. Default: the study's id, or a row number.", "COLUMN", DATA_PANEL),
    ] = None,
    allow_empty: Annotated[
        list[str] | None,
        create_option("Score the rows although this column is empty in all of them.", "COLUMN", DATA_PANEL),
    ] = None,
    prevalence: PrevalenceOption = None,
    threshold: Annotated[float | None, create_option("Flag from this probability up.", "T", DATA_PANEL)] = None,
    reasons: Annotated[int, create_option("Name the N columns that raise each row's score most.", "N", DATA_PANEL)] = 0,
    flagged_only: Annotated[
        bool, create_option("Give reasons only for flagged rows, which is quicker.", None, DATA_PANEL, "--flagged-only")
    ] = False,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    date_format: DateFormatOption = None,
    no_header: NoHeaderOption = False,
) -> None:
    """Write a probability and a flag for each row of a file, however large.

    MODEL_URI is a study's model, such as models:/fraud@champion.
    """
    target_prevalence = parse_fraction("prevalence", prevalence) if prevalence else None
    file_options = parse_file_options(context.params)

    with connect_to_store():
        mark_launcher("predict")
        stored = open_model(model_uri)
        model = stored.model.apply_overrides(prevalence=target_prevalence, threshold=threshold)
        counts = predict_file(
            model,
            data,
            output,
            keys=key or (),
            options=file_options,
            reasons=reasons,
            flagged_only=flagged_only,
            overwrite=overwrite,
            filled_columns=list_filled_columns(model.schema, stored.column_reference, allow_empty or ()),
        )
    row_count, flagged_count = counts.scored, counts.flagged
    summary = f"Flagged {flagged_count:,} of {row_count:,} rows as {model.positive!r}. Wrote {output}."
    if counts.blank:
        summary += f" It also has the input's blank rows ({counts.blank:,}), with no probability and no flag."
    print(escape_control_characters(summary), file=sys.stderr)
    has_alert_rate_budget = model.policy.checked_metric == "alert_rate"
    if has_alert_rate_budget and flagged_count > (max_alerts := round(model.policy.value * row_count)):
        warning = f"That overruns the budget of {max_alerts:,} ({model.policy}) by {flagged_count - max_alerts:,}."
        print(f"{warning} `imbal-mlflow monitor` says whether the batch has changed.", file=sys.stderr)
