"""The `run` command: its output, its stored study file and its input errors."""

import html
import json
import math
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pandas as pd
import pytest
from support import CLI_COMMAND, SINGLE_CANDIDATE_FLAGS, generate_table, run_cli, run_cli_json, run_process


@pytest.fixture
def data_path(tmp_path):
    generate_table().to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_stored_study_file_reproduces_the_result(experiment, data_path):
    options = ["--target", "outcome", "--trials", 2, "--families", "xgboost", "--strategies", "smote"]
    expected = run_cli_json("run", "--data", data_path, *options, "--outer-folds", 2)
    actual = run_cli_json("run", mlflow.artifacts.download_artifacts(f"runs:/{expected['run_id']}/study.yaml"))
    assert actual["candidates"][0]["test"] == expected["candidates"][0]["test"]
    assert actual["positive"] == "fraud"


@pytest.mark.slow
def test_first_run_prints_only_progress_and_its_report_snippets_run(data_path):
    directory = data_path.parent
    command = [*CLI_COMMAND, "run", "--data", data_path.name, "--target", "outcome", *SINGLE_CANDIDATE_FLAGS, "--json"]
    result = run_process(command, directory, UV_RUN_RECURSION_DEPTH="1")
    output = json.loads(result.stdout)
    assert math.isfinite(output["candidates"][0]["validation"]["average_precision"])
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["Target", "Study", "Searching", "[1/1]"]
    assert sorted(path.name for path in directory.iterdir()) == ["mlflow.db", "mlruns", "rows.csv"]
    [report_path] = directory.glob(f"mlruns/*/{output['run_id']}/artifacts/report.html")
    snippets = re.findall(r"<pre.*?>(.*?)</pre>", html.unescape(report_path.read_text()), re.S)
    assert len(snippets) == 5

    def run_snippet(snippet):
        """Run `snippet` with a PATH that excludes this virtual environment."""
        interpreter = [sys.executable, "-c"] if snippet.startswith("import") else ["/bin/sh", "-ec"]
        return run_process([*interpreter, snippet], directory, PATH="/usr/bin:/bin")

    with ThreadPoolExecutor() as pool:
        list(pool.map(run_snippet, snippets))
    assert len(pd.read_csv(directory / "flags.csv")) == 1500


def test_infeasible_time_limit_is_reported_before_the_search(experiment, data_path):
    options = ["--target", "outcome", "--time-limit", 0.1, "--strategies", "none", "--outer-folds", 2]
    result = run_cli("run", "--data", data_path, *options)
    assert result.status == 0, result.err
    assert result.err.index("time limit of 0.1 s") < result.err.index("Searching")


@pytest.mark.parametrize(
    ("arguments", "code", "fragment"),
    [
        (["--data", "missing.csv", "--target", "y"], "file_not_found", "missing.csv"),
        (["--data", "{path}", "--target", "outcom"], "missing_column", "'outcome'"),
        (["--data", "{path}"], "missing_target", "--target"),
        (["--data", "{path}", "--target", "colour"], "multiclass_target", "--positive"),
        (["--data", "{path}", "--target", "outcome", "--families", "xgbost"], "unknown_family", "'xgboost'"),
        (["--prevalence", "5"], "fraction_out_of_range", "0.05"),
        (["--resume", "abc"], "run_not_found", "'abc'"),
    ],
)
def test_invalid_input_prints_one_line_and_creates_no_run(experiment, data_path, arguments, code, fragment):
    result = run_cli("run", *(argument.format(path=data_path) for argument in arguments))
    assert (result.status, result.error_code, result.out, result.err.count("\n")) == (2, code, "", 1)
    assert fragment in result.err
    assert mlflow.search_runs().empty
