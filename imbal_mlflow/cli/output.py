"""Output that several commands share."""

import json
from typing import Any

lazy from ..report.export import to_json_value
lazy from ..report.terminal import create_console, print_text
lazy from ..tracking.commands import format_program
lazy from ..tracking.store import format_ui_options


def print_json(value: Any) -> None:
    print(json.dumps(to_json_value(value), allow_nan=False, default=str))


def print_report_link(report_url: str) -> None:
    """Print `report_url`, after the command that starts the MLflow UI unless a server already provides it."""
    ui_options = format_ui_options()
    if ui_options is None:
        caption = "The report:"
    else:
        caption = f"To see the report, run `{format_program('mlflow')} ui{ui_options}` and open"
    print_text(create_console(), f"\n{caption}\n{report_url}")
