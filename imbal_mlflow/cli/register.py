"""The `register` command."""

from typing import Annotated

import typer

from .options import (
    DateFormatOption,
    DecimalOption,
    EncodingOption,
    JsonOption,
    MissingOption,
    NoHeaderOption,
    SeparatorOption,
    SheetOption,
    create_argument,
    create_option,
    parse_file_options,
    select_provided,
)
from .output import print_json
lazy from ..registry.registration import register as register_model
lazy from ..report.terminal import create_console, print_text

PROMOTION_PANEL = "Moving an alias"


def run_register(
    context: typer.Context,
    name: Annotated[str, create_option("The registered model.", "NAME", None, "--name")],
    run: Annotated[str | None, create_argument("[RUN_ID]")] = None,
    candidate: Annotated[str | None, create_option("Such as xgboost/smote. Default: the study's pick.", "NAME")] = None,
    alias: Annotated[
        str | None,
        create_option("Move it to this version, if the evidence allows.", "ALIAS", PROMOTION_PANEL, "--alias"),
    ] = None,
    require: Annotated[
        list[str] | None, create_option("Such as 'recall>=0.6' or 'precision>=0.2@0.001'.", "RULE", PROMOTION_PANEL)
    ] = None,
    prevalence: Annotated[
        str | None, create_option("At which to judge. Default: the study's.", "P", PROMOTION_PANEL)
    ] = None,
    margin: Annotated[
        float, create_option("How much worse than the present holder it may be. Default: 0.", "M", PROMOTION_PANEL)
    ] = 0.0,
    metric: Annotated[
        str | None, create_option("By which the two are compared. Default: the objective.", "NAME", PROMOTION_PANEL)
    ] = None,
    data: Annotated[
        str | None, create_option("Labelled rows that neither model was trained on.", "FILE", PROMOTION_PANEL)
    ] = None,
    model_class: Annotated[
        str | None, create_option("The event, as an outside model calls it. Only for --data.", "CLASS", PROMOTION_PANEL)
    ] = None,
    force: Annotated[
        bool,
        create_option("Override the gate, or the name's target. This is recorded.", None, PROMOTION_PANEL, "--force"),
    ] = False,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    date_format: DateFormatOption = None,
    no_header: NoHeaderOption = False,
    experiment: Annotated[str | None, create_option("Take the latest study of this experiment.", "NAME")] = None,
    as_json: JsonOption = False,
) -> None:
    """Register a study's pick, or any candidate, in the MLflow Model Registry.

    RUN_ID is a study, a candidate, or a run with a model and scores. Default: the latest study.
    """
    arguments = select_provided(
        context.params, ("name", "alias", "candidate", "require", "margin", "metric", "data", "force", "model_class")
    )
    arguments |= {
        "file_options": parse_file_options(context.params),
        "experiment": experiment,
        "prevalence": prevalence,
    }

    registration = register_model(run, **arguments)
    if as_json:
        print_json(registration.to_dict())
    else:
        print_text(create_console(), str(registration))
