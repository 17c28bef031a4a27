"""Compare the monitor's estimates with the true values, on the later periods of two public tables.

python -m benchmarks.real_batches DATA

A default study with --time is fitted on the first half of each table. The second half is monitored in four batches.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from imbal_mlflow.config import FileOptions, load_study
from imbal_mlflow.monitoring.assessment import assess_batch
from imbal_mlflow.monitoring.audit_sampling import Strata
from imbal_mlflow.monitoring.labels import UNKNOWN_LABEL
from imbal_mlflow.monitoring.scanner import BatchScanner
from imbal_mlflow.monitoring.score_reference import ScoreReference
from imbal_mlflow.monitoring.summary import find_drifted_columns
from imbal_mlflow.report.formatting import format_interval, format_percent
from imbal_mlflow.study.outer_loop import run_plan
from imbal_mlflow.study.plan import plan_study

BATCH_COUNT = 4
BANK_AUDIT_ROWS, CARD_AUDIT_ROWS = 500, 2000
MAX_LISTED_COLUMNS = 3


def load_tables(data_directory):
    """Yield each table's name, its rows with the target as `y` and the time as `t`, and its audit size."""
    bank = pd.read_csv(data_directory / "bank_marketing.csv", sep=";").drop(columns="duration")
    yield "bank marketing", bank.assign(y=bank.y == "yes", t=range(len(bank))), BANK_AUDIT_ROWS
    cards = pd.read_csv(data_directory / "card_fraud.csv.gz").rename(columns={"Class": "y", "Time": "t"})
    yield "card fraud", cards.astype({"y": bool}), CARD_AUDIT_ROWS


def main(data_directory):
    for name, table, audit_size in load_tables(Path(data_directory)):
        result = run_plan(plan_study(load_study(target="y", time="t"), table[: len(table) // 2]))
        model, records = result.winner.model, []
        scanner = BatchScanner(
            model=model, reference=ScoreReference.from_model(model), column_reference=result.column_reference
        )
        for index in np.array_split(np.arange(len(table) // 2, len(table)), BATCH_COUNT):
            batch, labels = scanner.scan_batch(table.iloc[index], FileOptions()), table.y.to_numpy()[index]
            is_audited = batch.flags.copy()
            if not batch.flags.all():
                is_audited[Strata(batch.scores, batch.flags).sample_rows(audit_size)] = True
            unlabelled = assess_batch(scanner, batch)
            audited = assess_batch(scanner, replace(batch, labels=np.where(is_audited, labels, UNKNOWN_LABEL)))
            records.append(
                {
                    "prevalence": format_percent(labels.mean()),
                    "without labels": format_interval(unlabelled.overall.estimates["prevalence"], format_percent),
                    "had the fit been ignored": format_percent(unlabelled.overall.mixture.estimate),
                    "moved": ", ".join(find_drifted_columns(unlabelled).column[:MAX_LISTED_COLUMNS]),
                    "audited": format_interval(audited.overall.estimates["prevalence"], format_percent),
                    "flagged": format_percent(batch.flags.mean()),
                    "recall": format_percent(batch.flags[labels].mean()),
                    "audited recall": format_interval(audited.overall.estimates["recall"], format_percent),
                }
            )
        print(f"{name}, {result.winner.name}, aimed at {format_percent(unlabelled.model_prevalence)}")
        print(pd.DataFrame(records).to_string(), end="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
