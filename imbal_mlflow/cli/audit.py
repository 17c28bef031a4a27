"""The `audit` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    DATA_PANEL,
    DateFormatOption,
    DecimalOption,
    DeployedPrevalenceOption,
    DeployedThresholdOption,
    EncodingOption,
    MissingOption,
    ModelUriArgument,
    NoHeaderOption,
    OutputOption,
    SeparatorOption,
    SheetOption,
    create_option,
    parse_file_options,
)
lazy from ..monitoring.audit import audit as audit_batch
lazy from ..report.printing import escape_control_characters


def run_audit(
    context: typer.Context,
    model_uri: ModelUriArgument,
    data: Annotated[Path, create_option("The batch.", "FILE", DATA_PANEL)],
    size: Annotated[int, create_option("How many rows to pick.", "N", DATA_PANEL)],
    output: OutputOption,
    overwrite: Annotated[
        bool, create_option("Replace the output if it exists.", None, DATA_PANEL, "--overwrite")
    ] = False,
    prevalence: DeployedPrevalenceOption = None,
    threshold: DeployedThresholdOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    date_format: DateFormatOption = None,
    no_header: NoHeaderOption = False,
) -> None:
    """Pick unflagged rows to label, so that `monitor` can estimate recall and prevalence.

    MODEL_URI is a study's model, such as models:/fraud@champion.
    """
    file_options = parse_file_options(context.params)

    sampled_rows = audit_batch(
        model_uri,
        data,
        size=size,
        output=output,
        overwrite=overwrite,
        prevalence=prevalence,
        threshold=threshold,
        file_options=file_options,
    )
    advice = "Fill in their labels, and give that file to `monitor --labels`, with the labels of the alerts."
    message = f"Wrote {len(sampled_rows):,} unflagged rows to {output}. {advice}"
    print(escape_control_characters(message), file=sys.stderr)
