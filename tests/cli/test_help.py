"""The help of each command is written for users."""

import re

import pytest
import typer
from support import run_cli

from imbal_mlflow.cli import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_shows_no_internal_type(command):
    result = run_cli(*command, "--help")
    assert result.status == 0
    assert "--help" in result.out
    assert not re.findall(r"<\w.*?>|\{\w+\}|\[\]", result.out)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_describes_each_argument_of_the_usage_line(name):
    usage, _, description = run_cli(name, "--help").out.strip().partition("\n")
    assert all(argument in description for argument in re.findall(r"[A-Z_]{3,}", usage.partition("[OPTIONS]")[2]))
