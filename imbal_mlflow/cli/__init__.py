"""The command line. Commands import their dependencies lazily, so that --help and input errors are fast."""

import sys
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from ..runtime.errors import ImbalError, InputError, Refused
from . import audit, compare, evaluate, monitor, predict, project, register, run, schema
from .process import tune_process
lazy from ..report.printing import escape_control_characters

SERVICE_ERROR_EXIT_CODE = 1
INPUT_ERROR_EXIT_CODE = 2
REFUSED_EXIT_CODE = 3


def _clear_flag_metavars(params: list[Any]) -> list[Any]:
    """Clear the `metavar` of each flag in `params`. Typer would show `<bool>`, although a flag takes no value."""
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""
    return params


class Group(TyperGroup):
    def get_params(self, context: Any) -> list[Any]:
        return _clear_flag_metavars(super().get_params(context))


class Command(TyperCommand):
    def get_params(self, context: Any) -> list[Any]:
        return _clear_flag_metavars(super().get_params(context))

    def collect_usage_pieces(self, context: Any) -> list[str]:
        """Return the usage line's tokens. An argument's `metavar` is its complete usage, such as `[RUN_ID]...`."""
        metavars = [param.metavar for param in self.params if param.param_type_name == "argument"]
        return ["[OPTIONS]", *filter(None, metavars)]

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        """Reject a repeated single-value option, whose first value Typer would silently discard."""
        names = [argument.partition("=")[0] for argument in takewhile(lambda argument: argument != "--", arguments)]
        for option in self.params:
            is_single_value = not (option.multiple or getattr(option, "is_flag", True))
            if is_single_value and sum(map(names.count, option.opts)) > 1:
                raise InputError(
                    f"{option.opts[0]} takes one value, but is passed more than once. Pass it once.",
                    code="repeated_option",
                )
        return super().parse_args(context, arguments)


app = typer.Typer(
    cls=Group,
    help="Does rebalancing help, where does the threshold go, and what is precision at the real prevalence?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _add_command(name: str, function: Callable[..., None], help_text: str | None = None) -> None:
    """Register `function` as the command `name`. `help_text` defaults to the function's docstring."""
    app.command(name, cls=Command, help=help_text)(function)


_add_command(
    "run",
    run.run_or_check_study,
    f"Compare imbalance strategies on a table, and log the study to MLflow.\n\n{run.STUDY_HELP}",
)
_add_command(
    "check",
    run.run_or_check_study,
    f"Check a table as a study would, without searching or logging.\n\n{run.STUDY_HELP}",
)
_add_command("evaluate", evaluate.run_evaluate)
_add_command("compare", compare.run_compare)
_add_command("register", register.run_register)
_add_command("predict", predict.run_predict)
_add_command("monitor", monitor.run_monitor)
_add_command("audit", audit.run_audit)
_add_command("schema", schema.print_schema, "Print the JSON Schema of a study file.")


def _get_exit_code(error: ImbalError) -> int:
    if isinstance(error, InputError):
        return INPUT_ERROR_EXIT_CODE
    if isinstance(error, Refused):
        return REFUSED_EXIT_CODE
    return SERVICE_ERROR_EXIT_CODE


def main() -> None:
    tune_process()
    arguments = sys.argv[1:]
    try:
        if arguments[:1] == ["project"]:
            arguments = project.translate_project_args(arguments[1:])
        app(arguments, prog_name="imbal-mlflow")
    except ImbalError as error:
        message = str(error) if isinstance(error, Refused) else f"Error: {error}"
        print(escape_control_characters(message), file=sys.stderr)
        sys.exit(_get_exit_code(error))
