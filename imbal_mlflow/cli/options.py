"""The options that several commands share, and their parsing."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ..config import FileOptions, validate_section

# The titles of the panels in --help.
DATA_PANEL = "Data"
COLUMNS_PANEL = "Columns"
SPLIT_PANEL = "Split"
SEARCH_PANEL = "Search"
DECISION_PANEL = "Decision"
FILE_PANEL = "Reading a file"
DEPLOYED_PANEL = "As given to predict"


def create_option(help_text: str, metavar: str | None = None, panel: str | None = None, *flags: str) -> Any:
    return typer.Option(*flags, help=help_text, metavar=metavar, rich_help_panel=panel, show_default=False)


def create_argument(usage: str) -> Any:
    """Return a hidden positional argument that appears as `usage` in the usage line.

    Typer would list a visible argument with its Python type, so the command's help text describes it instead.
    """
    return typer.Argument(metavar=usage, hidden=True)


PositiveOption = Annotated[str | None, create_option("The event's label. Default: the rarer one.", "LABEL", DATA_PANEL)]
PrevalenceOption = Annotated[
    str | None, create_option("The share of positives in real use, such as 0.001 or 0.1%.", "P", DATA_PANEL)
]
IdOption = Annotated[
    str | None, create_option("Names each row, so that runs can be paired.", "COLUMN", COLUMNS_PANEL, "--id")
]
GroupOption = Annotated[
    list[str] | None,
    create_option("Rows that belong together, such as a patient's. It may be repeated.", "COLUMN", COLUMNS_PANEL),
]
WeightOption = Annotated[str | None, create_option("Sample weights.", "COLUMN", COLUMNS_PANEL)]
MissCostOption = Annotated[str | None, create_option("Cost of a miss: a number or a column.", "COST", DECISION_PANEL)]
FalseAlarmCostOption = Annotated[
    str | None, create_option("Cost of a false alarm: a number or a column.", "COST", DECISION_PANEL)
]
ExperimentOption = Annotated[str | None, create_option("The MLflow experiment.", "NAME")]
ModelUriArgument = Annotated[str, create_argument("MODEL_URI")]
OutputOption = Annotated[
    Path, create_option("A .parquet or .csv file; a .csv may add .gz, .xz or .zip.", "FILE", DATA_PANEL)
]
JsonOption = Annotated[
    bool, create_option("Print one JSON object, and nothing else, on standard output.", None, None, "--json")
]
DeployedPrevalenceOption = Annotated[
    str | None, create_option("The prevalence at which the model was re-aimed.", "P", DEPLOYED_PANEL)
]
DeployedThresholdOption = Annotated[
    float | None, create_option("The threshold that replaced the model's own.", "T", DEPLOYED_PANEL)
]
SeparatorOption = Annotated[str | None, create_option("Default: sniffed.", "CHAR", FILE_PANEL)]
DecimalOption = Annotated[str | None, create_option("The decimal mark: . or ,", "MARK", FILE_PANEL)]
EncodingOption = Annotated[str | None, create_option("Such as cp1252. Default: UTF-8.", "NAME", FILE_PANEL)]
SheetOption = Annotated[str | None, create_option("The Excel sheet.", "NAME", FILE_PANEL)]
DateFormatOption = Annotated[str | None, create_option("Of dates, such as %d/%m/%Y.", "FORMAT", FILE_PANEL)]
NoHeaderOption = Annotated[
    bool, create_option("The first row holds data. Columns are column_1 and so on.", None, FILE_PANEL, "--no-header")
]
MissingOption = Annotated[
    list[str] | None, create_option("A further spelling of a missing value.", "VALUE", FILE_PANEL)
]


def select_provided(params: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return the entries of `params` in `names`, omitting those that are absent, None, False or an empty sequence."""
    return {
        name: params[name] for name in names if params.get(name) not in (None, (), []) and params[name] is not False
    }


def parse_file_options(params: Mapping[str, Any]) -> FileOptions:
    return validate_section(FileOptions, select_provided(params, FileOptions.model_fields))


def parse_costs(params: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the `costs` section of a study from --miss-cost and --false-alarm-cost, or None if neither is set."""
    cost_params = select_provided(params, ("miss_cost", "false_alarm_cost"))
    return {name.removesuffix("_cost"): cost for name, cost in cost_params.items()} or None


def split_values(texts: Iterable[str] | None) -> list[str]:
    """Return the values of an option that may be repeated, comma-separated, or both."""
    return [value.strip() for text in texts or () for value in text.split(",") if value.strip()]
