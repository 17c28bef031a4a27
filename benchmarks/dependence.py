"""Measure both errors of the checks for dependent rows, and their cost.

python -m benchmarks.dependence noise [TABLES_PER_KIND]     noise tables that stop or report no skill
python -m benchmarks.dependence held-out [TABLES_PER_KIND]  the same, for kinds that the checks were not developed on
python -m benchmarks.dependence clean [TABLE_COUNT]         needless stops on generated tables
python -m benchmarks.dependence real DATA_DIRECTORY         needless stops on public tables
python -m benchmarks.dependence cost [numbers|mixed] [ROWS] the checks' share of a default study's CPU time
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.dependent_tables import DEVELOPMENT_KINDS, HELD_OUT_KINDS, generate_clean_table
from benchmarks.scale import write_mixed_table, write_numeric_table
from imbal_mlflow.config import load_study
from imbal_mlflow.data import dataset
from imbal_mlflow.data.findings import NO_SKILL, CheckFailedError
from imbal_mlflow.study import plan
from imbal_mlflow.study.outer_loop import run_plan

# Trees memorise rows and entities, so one XGBoost candidate is the cheapest study that a leak would reward.
CHEAP_STUDY = {"families": ["xgboost"], "strategies": ["none"], "trials": 1, "split": {"folds": 2, "outer_folds": 3}}
# Each table's options, and the stops that are right: a known leak, or a column that identifies people.
REAL_TABLES = {
    "access_requests.csv.gz": ({"target": "ACTION"}, {"repeating_identifier"}),
    "adult_train.csv": ({"target": "income"}, set()),
    "ai4i2020.csv": ({"target": "Machine_failure"}, {"leak"}),
    "bank_marketing.csv": ({"target": "y"}, set()),
    "card_fraud.csv.gz": ({"target": "Class"}, set()),
    "credit_default.csv": ({"target": "default payment next month"}, set()),
    "diabetes_readmission.csv.gz": ({"target": "readmitted", "positive": "<30"}, {"repeating_identifier"}),
    "handbook_transactions.parquet": ({"target": "TX_FRAUD", "time": "TX_DATETIME"}, {"leak"}),
    "mammography.csv": ({"target": "last", "no_header": True}, set()),
    "no_show.csv.zip": ({"target": "No-show"}, {"repeating_identifier"}),
    "oil_spill.csv": ({"target": "last", "no_header": True}, set()),
    "ozone.csv": ({"target": "last", "no_header": True}, set()),
    "polish_bankruptcy.csv": ({"target": "bankrupt"}, set()),
    "sms_spam.csv": ({"target": "type"}, set()),
    "west_nile.csv.gz": ({"target": "WnvPresent"}, set()),
}


def list_findings(table=None, **options):
    try:
        return plan.plan_study(
            load_study(strategies=["none"], split={"test": 0.25, "validation": 0.25}, **options), table
        ).metadata.findings
    except CheckFailedError as error:
        return error.findings


def list_codes(findings, severity):
    return sorted({finding.code for finding in findings if finding.severity == severity})


def classify_noise_study(table, options):
    try:
        result = run_plan(plan.plan_study(load_study(target="y", **CHEAP_STUDY, **options), table))
    except CheckFailedError:
        return "stopped"
    return NO_SKILL if NO_SKILL in list_codes(result.findings, "warning") else "false skill"


def measure_noise(kinds, tables_per_kind=10):
    total_counts = Counter()
    for generate_table in kinds:
        seeds = range(int(tables_per_kind))
        counts = Counter(classify_noise_study(*generate_table(np.random.default_rng(seed))) for seed in seeds)
        total_counts += counts
        print(f"{generate_table.__name__.removeprefix('generate_')}: {dict(counts)}", flush=True)
    print(f"all {total_counts.total()} tables: {dict(total_counts)}")


def measure_clean(table_count=100):
    counts = Counter()
    for seed in range(int(table_count)):
        table, options = generate_clean_table(np.random.default_rng(seed))
        findings = list_findings(table, target="y", positive="True", **options)
        stop_codes = list_codes(findings, "stop")
        link_codes = {"linked_rows", "labels_cluster_in_time"}.intersection(list_codes(findings, "warning"))
        counts.update(stopped=bool(stop_codes), linked=bool(link_codes))
        if stop_codes or link_codes:
            print(f"seed {seed}: stops {stop_codes}, links {sorted(link_codes)}", flush=True)
    print(f"all {table_count} tables: {counts['stopped']} stopped, {counts['linked']} had rows linked")


def measure_real(data_directory):
    needless_count = 0
    for name, (options, expected_codes) in REAL_TABLES.items():
        findings = list_findings(data=str(Path(data_directory, name)), **options)
        needless_count += bool(set(list_codes(findings, "stop")) - expected_codes)
        print(f"{name}: stops {list_codes(findings, 'stop')}, warnings {list_codes(findings, 'warning')}", flush=True)
    print(f"all {len(REAL_TABLES)} tables: {needless_count} needless stops")


def measure_cost(table_kind="numbers", row_count=1_000_000):
    check_seconds = []

    def record_cpu_time(function):
        def call_function(*args, **kwargs):
            start = time.process_time()
            result = function(*args, **kwargs)
            check_seconds.append(time.process_time() - start)
            return result

        return call_function

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        path = Path(directory, "table.parquet")
        {"numbers": write_numeric_table, "mixed": write_mixed_table}[table_kind](path, int(row_count))
        for module, name in ((dataset, "link_rows"), (plan, "run_checks")):
            stack.enter_context(patch.object(module, name, record_cpu_time(getattr(module, name))))
        start = time.process_time()
        study = load_study(data=str(path), target="y", keep=["shop"] if table_kind == "mixed" else [])
        study_plan = plan.plan_study(study)
        print(f"checks: {sum(check_seconds):.1f} s of CPU time", flush=True)
        run_plan(study_plan)
        study_seconds = time.process_time() - start
    print(f"study: {study_seconds:.0f} s, of which the checks take {sum(check_seconds) / study_seconds:.1%}")


def main(measurement, *arguments):
    if kinds := {"noise": DEVELOPMENT_KINDS, "held-out": HELD_OUT_KINDS}.get(measurement):
        measure_noise(kinds, *arguments)
    else:
        {"clean": measure_clean, "real": measure_real, "cost": measure_cost}[measurement](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
