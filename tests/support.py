"""What several test modules share: tables, studies, commands and servers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import requests
from scipy.special import expit

from imbal_mlflow import ImbalError
from imbal_mlflow.cli import main
from imbal_mlflow.config import load_study
from imbal_mlflow.study.outer_loop import run_plan
from imbal_mlflow.study.plan import plan_study
from imbal_mlflow.training.splits import split_rows

ROOT = Path(__file__).parent.parent
CLI_COMMAND = [sys.executable, "-m", "imbal_mlflow"]
MLFLOW_COMMAND = [sys.executable, "-m", "mlflow"]
# These hold out test rows, since one fit is quicker than six. tests/study covers the other assessments.
QUICK_STUDY = {"trials": 2, "split": {"folds": 3, "test": 0.25}}
SINGLE_CANDIDATE = {"families": ["logistic"], "strategies": ["none"], "trials": 1, "split": {"test": 0.25}}
SINGLE_CANDIDATE_FLAGS = ["--families", "logistic", "--strategies", "none", "--trials", "1", "--test-share", "0.25"]


def get_shared_path(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"the public table {name} is not in ../shared/data")
    return path


def generate_table(size=1500, seed=0, prevalence=0.08):
    """Return numbers, missing values and categories under label shift. The label `fraud` sorts before `ok`."""
    generator = np.random.default_rng(seed)
    positive = generator.random(size) < prevalence
    colours = ["red", "green", "None"]
    return pd.DataFrame(
        {
            "amount": (generator.normal(size=size) + 1.8 * positive).round(4),
            "visits": generator.poisson(20 + 4 * positive),
            "level": np.where(generator.random(size) < 0.1, np.nan, (generator.normal(size=size) + positive).round(4)),
            "colour": np.where(
                positive, generator.choice(colours, size, p=[0.6, 0.2, 0.2]), generator.choice(colours, size)
            ),
            "outcome": np.where(positive, "fraud", "ok"),
        }
    )


def generate_mixed_table(size, seed):
    """Return a table with every kind of column, each of which is informative."""
    generator, rows = np.random.default_rng(seed), generate_table(size, seed, prevalence=0.2)
    is_positive = (rows.outcome == "fraud").to_numpy()

    def draw_categories(values):
        return np.array(values, object)[
            np.where(is_positive & (generator.random(size) < 0.5), 0, generator.integers(len(values), size=size))
        ]

    opened = pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(400, size=size), "D")
    return pd.DataFrame(
        {
            "amount": (900 * np.exp(rows.amount / 2)).round(generator.choice([0, 2, 3])),
            "visits": rows.visits,
            "tier": draw_categories(["$1,000", "$5,000", "basic"]),
            "country": draw_categories(["NA", "DE", "FR", None]),
            "consent": draw_categories(["yes", "no"]),
            "code": draw_categories(["250.10", "250.1", "038", "38", "401"]),
            "opened": opened,
            "closed": opened + pd.to_timedelta(generator.poisson(10 + 5 * is_positive), "D"),
            "note": [
                f"{word} was said at desk {number}"
                for word, number in zip(
                    draw_categories(["Refund", "hello"]), generator.integers(900, size=size), strict=True
                )
            ],
            "outcome": rows.outcome,
        }
    )


def generate_scores(size=3000, seed=0, prevalence=0.05, strength=2.0, decimals=None):
    """Return labels, which depend only on `size` and `prevalence`, and one scorer's probabilities."""
    labels = np.random.default_rng(size).random(size) < prevalence
    scores = expit(np.random.default_rng(seed).normal(size=size) + strength * labels - 2)
    return labels, scores if decimals is None else scores.round(decimals)


def build_plan(data=None, test_data=None, **settings):
    settings = {"target": "outcome"} | settings
    if isinstance(data, pd.DataFrame):
        return plan_study(load_study(**settings), data, test_data)
    return plan_study(load_study(data=data, **settings))


def iter_splits(plan):
    """Yield each outer fold's test index and its inner split, both as positions in the table."""
    study, dataset = plan.metadata.study, plan.dataset
    for outer in plan.assessment.folds:
        split, _ = split_rows(dataset.rows.select_rows(outer.fit_index), dataset.gap, study, plan.inner_fold_count)
        yield outer.test_index, split.map_to_table(outer.fit_index)


def run_untracked(data=None, test_data=None, **settings):
    return run_plan(build_plan(data, test_data, **QUICK_STUDY | settings))


def get_codes(findings):
    return {finding.code for finding in findings}


@contextmanager
def raises_error(error_type, code, *fragments):
    """Expect `error_type` with that `code`, and each of `fragments` in its message."""
    with pytest.raises(error_type) as raised:
        yield raised
    assert raised.value.code == code, raised.value
    for fragment in fragments:
        assert fragment in str(raised.value)


def run_cli(*arguments):
    """Run the command line in this process. `error_code` is that of the product's error that ended it, if any."""
    out, err = StringIO(), StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["imbal-mlflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            main()
    error = raised.value.__context__
    error_code = error.code if isinstance(error, ImbalError) else None
    return SimpleNamespace(status=raised.value.code, out=out.getvalue(), err=err.getvalue(), error_code=error_code)


def run_cli_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def build_environment(**variables):
    """Return a subprocess's environment: no store but that of `variables`, and this Python first on the path."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_TRACKING", "MLFLOW_EXP"))
    }
    return inherited | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{inherited['PATH']}"} | variables


def run_process(command, cwd, **variables):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=build_environment(**variables), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=120):
    deadline = time.time() + timeout_seconds
    while time.time() < deadline:
        with suppress(requests.ConnectionError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise TimeoutError(condition)


@contextmanager
def run_in_background(command, cwd, stderr=subprocess.DEVNULL, **variables):
    """Start a process, and kill its process group at the end of the block."""
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=build_environment(**variables),
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        kill_process_group(process)


@contextmanager
def serve_files(directory):
    """Yield the URL of `directory`, with a user and the password hunter2 in it."""
    port = find_free_port()
    with run_in_background([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port], directory):
        wait_until(lambda: requests.get(f"http://127.0.0.1:{port}").ok)
        yield f"http://ann:hunter2@127.0.0.1:{port}"


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def serve_mlflow(directory, port=None):
    """Run a real MLflow server on loopback. IMBAL_TEST_BACKEND names a database other than SQLite."""
    port = port or find_free_port()
    backend = os.environ.get("IMBAL_TEST_BACKEND", f"sqlite:///{directory}/server.db")
    command = [*MLFLOW_COMMAND, "server", "--backend-store-uri", backend, "--port", port, "--workers", 1]
    with run_in_background(command, directory, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as process:
        wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/health").ok)
        yield f"http://127.0.0.1:{port}", process
