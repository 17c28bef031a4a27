"""Time evaluation, comparison, serving and start-up, each against the baseline that a user would otherwise run.

python -m benchmarks.interfaces [PART...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import requests
from scipy.special import expit
from sklearn import metrics
from sklearn.datasets import make_classification

import imbal_mlflow as im
from imbal_mlflow.runner import study_runner
from imbal_mlflow.runner.trial_journal import TrialJournal
from imbal_mlflow.runtime.models.combinations import append_combinations
from imbal_mlflow.study import outer_loop, scoring
from tests.support import CLI_COMMAND, MLFLOW_COMMAND, find_free_port, run_in_background, wait_until

DEFAULT_REPEATS = 3
THRESHOLD = 0.1
EVALUATION_PREVALENCE = 0.002
EVALUATION_ROW_COUNTS = (10**6, 10**7)
INTERVAL_ROWS = 10**6
BASELINE_DRAWS = 1000  # of the scikit-learn bootstrap, whose time is extrapolated from TIMED_DRAWS
TIMED_DRAWS = 10
COMPARED_RUNS, COMPARED_ROWS = 20, 100_000
COMPARED_PREVALENCE = 0.01
PROJECTED_PREVALENCES = np.geomspace(1e-4, 0.1, 10)
VALIDATION_SEED_OFFSET = 99
TABLE_ROWS = 10**6  # generated for serving and monitoring
TRAINING_ROWS = 40_000
STUDY_SETTINGS = {"target": "y", "strategies": ["none"], "trials": 5, "quiet": True}
SINGLE_ROW_REPEATS = 100
REASON_COUNT = 3
HTTP_REPEATS_BY_ROW_COUNT = {1: 200, 1000: 20}
MONITORED_ROW_COUNTS = (10**4, 10**7)
ESTIMATOR_ROW_COUNTS = (2_000, 200_000)


def time_call(function, repeats=DEFAULT_REPEATS):
    """Return the minimum wall time of `repeats` calls of `function`, in seconds."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def time_cli(*arguments):
    return time_call(partial(subprocess.run, [*CLI_COMMAND, *arguments], capture_output=True, check=True), repeats=1)


def print_timing(label, seconds, baseline_seconds=None):
    line = f"{label}: {seconds:.4g} s"
    if baseline_seconds:
        line += f" against {baseline_seconds:.4g} s: {baseline_seconds / seconds:.3g} times as fast"
    print(line, flush=True)


def generate_scores(row_count, prevalence, seed=0):
    """Return labels, which do not depend on `seed`, and one scorer's probabilities."""
    labels = np.random.default_rng(0).random(row_count) < prevalence
    return labels.astype(int), expit(np.random.default_rng(seed + 1).normal(size=row_count) + 2.5 * labels - 5)


def generate_serving_table(row_count):
    features, labels = make_classification(row_count, 30, n_informative=10, weights=[0.98], random_state=1)
    return pd.DataFrame(features).add_prefix("x"), labels


def evaluate_with_sklearn(labels, scores):
    flags = scores >= THRESHOLD
    for metric in (metrics.average_precision_score, metrics.roc_auc_score, metrics.brier_score_loss, metrics.log_loss):
        metric(labels, scores)
    metrics.confusion_matrix(labels, flags)  # One call gives the five threshold metrics.


def time_evaluation():
    for row_count in EVALUATION_ROW_COUNTS:
        labels, scores = generate_scores(row_count, EVALUATION_PREVALENCE)
        seconds = time_call(partial(im.evaluate, labels, scores, threshold=THRESHOLD, level=None))
        baseline_seconds = time_call(partial(evaluate_with_sklearn, labels, scores), repeats=1)
        print_timing(f"evaluate, {row_count:,} rows", seconds, baseline_seconds)
    labels, scores = generate_scores(INTERVAL_ROWS, EVALUATION_PREVALENCE)
    generator = np.random.default_rng(0)

    def run_sklearn_bootstrap():
        for index in generator.integers(len(labels), size=(TIMED_DRAWS, len(labels))):
            evaluate_with_sklearn(labels[index], scores[index])

    seconds = time_call(partial(im.evaluate, labels, scores, threshold=THRESHOLD))
    baseline_seconds = time_call(run_sklearn_bootstrap, repeats=1) * BASELINE_DRAWS / TIMED_DRAWS
    print_timing(f"intervals ({BASELINE_DRAWS:,} draws, extrapolated from {TIMED_DRAWS})", seconds, baseline_seconds)


def time_comparison():
    runs = []
    for seed in range(COMPARED_RUNS):
        with mlflow.start_run(run_name=f"model {seed}") as run:
            im.log_scores(
                *generate_scores(COMPARED_ROWS, COMPARED_PREVALENCE, seed),
                ids=range(COMPARED_ROWS),
                validation=generate_scores(COMPARED_ROWS, COMPARED_PREVALENCE, seed + VALIDATION_SEED_OFFSET),
            )
        runs.append(run)
    print_timing(
        f"compare, {COMPARED_RUNS} runs of {COMPARED_ROWS:,} rows at {len(PROJECTED_PREVALENCES)} prevalences",
        time_call(partial(im.compare, runs, prevalences=PROJECTED_PREVALENCES), repeats=1),
    )


def time_serving():
    table, labels = generate_serving_table(TABLE_ROWS)
    training_rows = table[:TRAINING_ROWS].assign(y=labels[:TRAINING_ROWS])
    result = im.run_study(data=training_rows, families=["xgboost"], **STUDY_SETTINGS)
    pyfunc_model = mlflow.pyfunc.load_model(result.model_uri)
    raw_model = pyfunc_model.get_raw_model()
    members = [entry.member for entry in raw_model.members]
    for rows, repeats in ((table[:1], SINGLE_ROW_REPEATS), (table, 2)):
        booster_seconds = 0.0
        for member in members:
            matrix = append_combinations(rows.to_numpy(np.float32), member.combinations)
            predict_matrix = partial(member.booster.inplace_predict, matrix, validate_features=False)
            booster_seconds += time_call(predict_matrix, repeats)
        for name, model in (("pyfunc", pyfunc_model), ("its raw model", raw_model)):
            predict_seconds = time_call(partial(model.predict, rows), repeats)
            label = f"{name}, {len(rows):,} rows, beside its {len(members)} bare boosters on a ready matrix"
            print_timing(label, predict_seconds, booster_seconds)

    # `predict_seconds` is now that of `raw_model` on the full table.
    table.to_parquet("new.parquet")
    arguments = ["predict", result.model_uri, "--data", "new.parquet", "--output", "flags.csv"]
    cli_seconds = time_cli(*arguments)
    for description, options in (("the flagged rows", ["--flagged-only"]), ("all rows", [])):
        predict_reasons = partial(raw_model.predict, table, reasons=REASON_COUNT, flagged_only=bool(options))
        print_timing(
            f"three reasons for {description}, beside none", time_call(predict_reasons, repeats=1), predict_seconds
        )
        print_timing(
            "the same by `predict`", time_cli(*arguments, "--reasons", str(REASON_COUNT), *options), cli_seconds
        )


def time_http_serving():
    """Time requests to `mlflow models serve` on loopback."""
    table, labels = generate_serving_table(TRAINING_ROWS)
    result = im.run_study(data=table.assign(y=labels), **STUDY_SETTINGS)
    for name, model_uri in result.model_uris.items():
        with serve_model(model_uri) as url, requests.Session() as session:
            for row_count, repeats in HTTP_REPEATS_BY_ROW_COUNT.items():
                body = json.dumps({"dataframe_split": table[:row_count].to_dict("split", index=False)})
                send_request = partial(
                    session.post, f"{url}/invocations", body, headers={"Content-Type": "application/json"}
                )
                assert len(send_request().json()["predictions"]) == row_count
                median_seconds = np.median([time_call(send_request, repeats=1) for _ in range(repeats)])
                print_timing(f"{name} over HTTP, {row_count:,} rows, the median", median_seconds)


@contextmanager
def serve_model(model_uri):
    """Yield the URL of a scoring server for `model_uri`."""
    port = find_free_port()
    command = [*MLFLOW_COMMAND, "models", "serve", "-m", model_uri, "--env-manager", "local", "--port", port]
    with run_in_background(command, Path.cwd(), MLFLOW_TRACKING_URI=mlflow.get_tracking_uri()):
        wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/ping").ok)
        yield f"http://127.0.0.1:{port}"


def time_monitoring():
    """Time `monitor` against `predict`, for a fast model on Parquet and for a slower one on CSV."""
    features, labels = make_classification(TABLE_ROWS, 12, n_informative=6, weights=[0.99], random_state=2)
    table = pd.DataFrame(features.round(4)).add_prefix("x").assign(y=labels)
    result = im.run_study(data=table[:TRAINING_ROWS], **STUDY_SETTINGS)
    for row_count in MONITORED_ROW_COUNTS:
        batch = pa.Table.from_pandas(
            table[TRAINING_ROWS:].sample(row_count, replace=True, random_state=0), preserve_index=False
        )
        for family, file_format, write_table in (
            ("logistic", "parquet", pq.write_table),
            ("xgboost", "csv", pa.csv.write_csv),
        ):
            path = f"new.{file_format}"
            write_table(batch, path)
            arguments = [result.model_uris[f"{family}/none"], "--data", path]
            predict_seconds = time_cli("predict", *arguments, "--output", f"flags.{file_format}")
            for description, options in (("unlabelled", []), ("labelled", ["--target", "y"])):
                print_timing(
                    f"monitor, {row_count:,} {description} rows, {family} on {file_format}, beside predict",
                    time_cli("monitor", *arguments, *options),
                    predict_seconds,
                )


def time_estimator():
    for row_count in ESTIMATOR_ROW_COUNTS:
        features, labels = make_classification(row_count, 20, n_informative=8, weights=[0.97], random_state=3)
        estimator = im.RareEventClassifier()
        fit_seconds = time_call(partial(estimator.fit, features, labels), repeats=1)
        print_timing(f"the estimator's fit, {row_count:,} rows", fit_seconds)
        print_timing("its predict_proba of the same", time_call(partial(estimator.predict_proba, features)))


def time_study_phases():
    """Time the default study, and within it permutation importance and every call that plots or logs."""
    # Each function is patched in the namespace where its caller looks it up.
    targets_by_phase = {
        "drawing and logging": [
            (study_runner, "log_study"),
            (study_runner, "log_definition"),
            (TrialJournal, "_create_child_runs"),
        ],
        "logging trials, beside the search": [(TrialJournal, "write_trials")],
        "importance": [(outer_loop, "score_permutations"), (scoring, "compute_importance")],
    }
    seconds_by_phase = dict.fromkeys(targets_by_phase, 0.0)

    def add_timer(function, phase):
        def call_with_timer(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            seconds_by_phase[phase] += time.perf_counter() - start
            return result

        return call_with_timer

    for phase, targets in targets_by_phase.items():
        for namespace, name in targets:
            setattr(namespace, name, add_timer(getattr(namespace, name), phase))
    print_timing("the default study", time_call(lambda: study_runner.StudyRunner()(None, {}), repeats=1))
    for phase, seconds in seconds_by_phase.items():
        print_timing(f"of which {phase}", seconds)


def time_startup():
    Path("typo.yaml").write_text("trails: 3")
    for arguments in (["--help"], ["run", "typo.yaml"]):
        run_command = partial(subprocess.run, [*CLI_COMMAND, *arguments], capture_output=True)
        print_timing(" ".join(arguments), time_call(run_command))


PARTS = {
    "evaluating": time_evaluation,
    "comparing": time_comparison,
    "serving": time_serving,
    "serving_over_http": time_http_serving,
    "monitoring": time_monitoring,
    "estimating": time_estimator,
    "recording": time_study_phases,
    "starting": time_startup,
}


def main(*part_names):
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        mlflow.set_tracking_uri(f"sqlite:///{directory}/mlflow.db")
        for name, run_part in PARTS.items():
            if not part_names or name in part_names:
                run_part()


if __name__ == "__main__":
    main(*sys.argv[1:])
