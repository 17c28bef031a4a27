"""The commands and code of the docs run as written, with fewer trials."""

import re
import shlex
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import ROOT, generate_table, get_shared_path, run_cli

pytestmark = pytest.mark.slow

CODE_BLOCK_PATTERN = re.compile(r"^```(bash|python|yaml)\n(.*?)^```", re.M | re.S)
PAGES_WITH_EXAMPLES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE_BLOCK_PATTERN.search(page.read_text())
]


def generate_payments(size, seed):
    rows = generate_table(size, seed)
    columns = {"payment_id": np.arange(size) + seed * size, "amount": np.exp(rows.amount).round(2), "hour": rows.visits}
    return pd.DataFrame(columns | {"country": rows.colour, "fraud": (rows.outcome == "fraud").astype(int)})


@pytest.fixture
def working_directory(experiment, tmp_path, monkeypatch):
    """The current directory, with the CSV files that the examples read."""
    monkeypatch.chdir(tmp_path)
    scored, days = generate_payments(1000, 3), pd.date_range("2024-01-01", periods=300).repeat(5)
    visits = generate_table().rename(columns={"outcome": "readmitted"})
    tables = {
        "payments": generate_payments(3000, 0),
        "confirmed": generate_payments(2000, 5).query("fraud == 1"),
        "new": generate_payments(20, 2).drop(columns="fraud"),
        "march": generate_payments(1000, 6).drop(columns="fraud"),
        "march_outcomes": generate_payments(1000, 6)[["payment_id", "fraud"]],
        "april": generate_payments(1000, 7),
        "history": generate_payments(3000, 8).assign(day=days.repeat(2)),
        "scored": scored.assign(old_score=expit(scored.hour / 4 - 7), new_score=expit(np.log(scored.amount) - 2)),
        "visits": visits.assign(day=days, patient_id=np.arange(1500) // 3),
        "clinic": generate_table(500).rename(columns={"outcome": "event"}),
    }
    for name, rows in tables.items():
        rows.to_csv(f"{name}.csv", index=False)
    return tmp_path


def translate_mlflow_run(tokens):
    """Return the command that `mlflow run` would start. tests/cli covers `mlflow run` itself."""
    entry_point = tokens[tokens.index("-e") + 1] if "-e" in tokens else "run"
    command = ["imbal-mlflow", "project", entry_point, "."]
    for option, param in pairwise(tokens):
        if option == "-P":
            name, value = param.split("=", 1)
            command += [f"--{name}", value]
    return command


def build_cli_arguments(line):
    """Return the arguments of the shell command `line`, with options that shorten a study."""
    tokens = shlex.split(line.removeprefix("uv run "), comments=True)
    if tokens[:3] == ["mlflow", "run", "."]:
        tokens = translate_mlflow_run(tokens)
    program, *arguments = tokens
    assert program == "imbal-mlflow"
    if "run" in arguments[:2]:
        arguments += ["--trials", "1"]
        if "study.yaml" not in arguments:
            arguments += ["--strategies", "none"]
    return arguments


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, working_directory, monkeypatch):
    namespace = {}
    if page.name == "tutorial.md":  # Replace its download with the local copy of the table.
        clients = pd.read_csv(get_shared_path("credit_default.csv"), header=1)
        monkeypatch.setattr(pd, "read_excel", lambda *_, **__: clients)
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "yaml":
            file_name = code.split()[1]  # The first line is a comment with the file name.
            (working_directory / file_name).write_text(code)
        elif language == "python":
            exec(code, namespace)
        else:
            for line in code.splitlines():
                result = run_cli(*build_cli_arguments(line))
                assert result.status == 0, f"{line}\n{result.err}"
