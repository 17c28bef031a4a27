"""Time complete studies against the plain search, FLAML and AutoGluon, one process at a time.

    python -m benchmarks.peers BASELINE SPLITS RESULTS.jsonl --run plain study
    python -m benchmarks.peers BASELINE SPLITS RESULTS.jsonl --run flaml autogluon limited \
        --flaml-python PYTHON --autogluon-python PYTHON

BASELINE is the directory of the peers' scripts, and SPLITS that of the tables that its make_splits.py wrote. Each
measurement is appended to RESULTS, so an interrupted benchmark keeps its completed measurements.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

AUTOML_PEERS = ("flaml", "autogluon")
# In order: STUDY_TRIALS trials; a time limit of half of the peers' time; the default options; one trial.
STUDY_VARIANTS = ("study", "limited", "default", "one_trial")
STUDY_TRIALS = 20
AUTOML_SECONDS = 60
# A peer that overruns is counted at its budget plus start-up, which gives the study a stricter time limit.
MAX_PEER_SECONDS = 1.2 * AUTOML_SECONDS


def time_command(command: list) -> tuple[float, dict]:
    """Run `command` on an empty tracking store. Return its wall time in seconds and its JSON output."""
    environment = {**os.environ, "MLFLOW_DISABLE_TELEMETRY": "true"}
    environment.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        process = subprocess.run(
            list(map(str, command)), cwd=directory, env=environment, capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(process.stderr)
    return seconds, json.loads(process.stdout.splitlines()[-1])


def measure_program(program: str, table_name: str, seed: int, options: argparse.Namespace) -> dict:
    train_path, test_path = (options.splits / f"{table_name}.{split}.csv" for split in ("train", "test"))
    record = {"who": program, "table": table_name, "seed": seed}
    if program == "plain":
        command = [sys.executable, options.baseline / "plain_search.py", train_path, test_path, "y", "1"]
    elif program in AUTOML_PEERS:
        command = [getattr(options, f"{program}_python"), options.baseline / "automl_peer.py", program]
        command += [train_path, test_path, "--seconds", AUTOML_SECONDS]
    else:
        command = [sys.executable, "-m", "imbal_mlflow", "run", "--data", train_path, "--test-data", test_path]
        command += ["--target", "y", "--positive", "1", "--seed", seed, "--json"]
        if program == "limited":
            peer_results = read_results(options.results).query("table == @table_name and who in @AUTOML_PEERS")
            record["limit"] = round(min(peer_results.seconds.min(), MAX_PEER_SECONDS) / 2, 1)
            command += ["--time-limit", record["limit"]]
        elif program != "default":
            command += ["--trials", STUDY_TRIALS if program == "study" else 1]
    seconds, output = time_command(command)
    if "candidates" in output:
        winner = next(candidate for candidate in output["candidates"] if candidate["name"] == output["winner"])
        output["test_ap"] = winner["test"]["average_precision"]
    return record | {"seconds": round(seconds, 1), "test_ap": output["test_ap"], "winner": output.get("winner")}


def read_results(path: Path) -> pd.DataFrame:
    """Return the latest measurement of each program, table and seed."""
    return pd.read_json(path, lines=True).drop_duplicates(["who", "table", "seed"], keep="last")


def print_summary(results: pd.DataFrame) -> None:
    seconds, test_ap = (results.pivot_table(column, "table", "who") for column in ("seconds", "test_ap"))
    if {"plain", "study"} <= set(seconds):
        seconds["plain / study"] = seconds.plain / seconds.study
    if {"default", "one_trial"} <= set(test_ap):
        gains = test_ap.default - test_ap.one_trial
        print(f"The search gains {gains.mean():.4f} over one trial, with a standard error of {gains.sem():.4f}.")
    seconds.loc["geometric mean"] = np.exp(np.log(seconds).mean())
    test_ap.loc["mean"] = test_ap.mean()
    print("Seconds", seconds.round(1), "", "Test average precision", test_ap.round(4), sep="\n")
    if "limit" in results:
        print("\nWall time over the limit", (results.seconds / results.limit).describe()[["min", "max"]], sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("baseline", "splits", "results"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--run", nargs="*", default=[], choices=["plain", *AUTOML_PEERS, *STUDY_VARIANTS])
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--seeds", type=int, default=3, help="of the product; the peers' scripts take no seed")
    for peer in AUTOML_PEERS:
        parser.add_argument(f"--{peer}-python", default=sys.executable)
    options = parser.parse_args()
    table_names = options.tables or sorted(path.name.split(".")[0] for path in options.splits.glob("*.train.csv"))
    for table_name in table_names:
        for program in options.run:
            for seed in range(options.seeds if program in STUDY_VARIANTS else 1):
                line = json.dumps(measure_program(program, table_name, seed, options))
                print(line, file=sys.stderr)
                with options.results.open("a") as results_file:
                    print(line, file=results_file)
    print_summary(read_results(options.results))


if __name__ == "__main__":
    main()
