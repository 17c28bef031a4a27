"""The `monitor` command."""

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
    JsonOption,
    MissingOption,
    ModelUriArgument,
    NoHeaderOption,
    SeparatorOption,
    SheetOption,
    create_option,
    parse_file_options,
    select_provided,
)
from .output import print_json, print_report_link
lazy from ..monitoring.monitor import monitor as monitor_batch
lazy from ..monitoring.summary import build_batch_table
lazy from ..report.terminal import create_console, show_findings, show_table, show_verdict

CONSTRAINT_VIOLATION_EXIT_CODE = 4
LABELS_PANEL = "Labels"


def run_monitor(
    context: typer.Context,
    model_uri: ModelUriArgument,
    data: Annotated[Path, create_option("The batch.", "FILE", DATA_PANEL)],
    time: Annotated[
        str | None, create_option("Give the figures by period. Default: the study's.", "COLUMN", DATA_PANEL)
    ] = None,
    target: Annotated[
        str | None, create_option("The column of labels. Empty cells are unknown.", "COLUMN", LABELS_PANEL)
    ] = None,
    labels: Annotated[
        list[Path] | None, create_option("Labels in a file of their own. It may be repeated.", "FILE", LABELS_PANEL)
    ] = None,
    key: Annotated[
        str | None, create_option("Joins them to the batch. Default: the study's id.", "COLUMN", LABELS_PANEL)
    ] = None,
    prevalence: DeployedPrevalenceOption = None,
    threshold: DeployedThresholdOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    date_format: DateFormatOption = None,
    no_header: NoHeaderOption = False,
    experiment: Annotated[str | None, create_option("Default: that of the model's study.", "NAME")] = None,
    as_json: JsonOption = False,
) -> None:
    """Say how a model does on a new batch, with labels or without. A broken cap, floor or budget exits with 4.

    MODEL_URI is a study's model, such as models:/fraud@champion.
    """
    arguments = select_provided(
        context.params, ("time", "target", "labels", "key", "prevalence", "threshold", "experiment")
    )
    file_options = parse_file_options(context.params)

    result = monitor_batch(model_uri, data, file_options=file_options, **arguments)
    if as_json:
        print_json(result.to_dict())
    else:
        console = create_console()
        show_findings(console, result.findings)
        show_table(console, build_batch_table(result.assessment))
        show_verdict(console, result.verdict)
        print_report_link(result.link)
    if result.broken:
        raise typer.Exit(CONSTRAINT_VIOLATION_EXIT_CODE)
