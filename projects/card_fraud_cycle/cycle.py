"""A model's lifecycle on two days of card payments: study, register, score, monitor, audit, retrain, promote.

python cycle.py [TABLE [OPTION OF run ...]]

It writes its files and its MLflow store into the working directory. The table's labels simulate the manual review.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

PAYMENTS_URL = "https://storage.googleapis.com/download.tensorflow.org/data/creditcard.csv"
STUDY_PATH = Path(__file__).with_name("study.yaml")
CHAMPION_URI = "models:/card-fraud@champion"
REFUSED_EXIT_STATUS = 3
TRAINING_END_HOUR, BATCH_END_HOUR = 10, 24  # since the first payment
SECONDS_PER_HOUR = 3600
AUDIT_ROWS = 2000
PROMOTION_MARGIN = 0.05


def run_command(*arguments):
    print(f"\n$ imbal-mlflow {shlex.join(map(str, arguments))}", flush=True)
    status = subprocess.call([sys.executable, "-m", "imbal_mlflow", *map(str, arguments)])
    if status not in (0, REFUSED_EXIT_STATUS):
        sys.exit(status)


def main(source=PAYMENTS_URL, *options, run=run_command):
    payments = pd.read_csv(source).rename_axis("payment").reset_index()
    hours = payments.Time / SECONDS_PER_HOUR
    payments[hours < TRAINING_END_HOUR].to_parquet("first_hours.parquet", index=False)
    batch = payments[(hours >= TRAINING_END_HOUR) & (hours < BATCH_END_HOUR)]
    batch.drop(columns="Class").to_parquet("batch.parquet", index=False)
    payments.to_parquet("both_days.parquet", index=False)

    run("run", STUDY_PATH, "--data", "first_hours.parquet", *options)
    run("register", "--name", "card-fraud", "--alias", "champion")
    run("predict", CHAMPION_URI, "--data", "batch.parquet", "--key", "payment", "--output", "flags.csv")
    run("monitor", CHAMPION_URI, "--data", "batch.parquet")
    run("audit", CHAMPION_URI, "--data", "batch.parquet", "--size", AUDIT_ROWS, "--output", "audit.csv", "--overwrite")

    reviewed_ids = pd.concat([pd.read_csv("flags.csv").query("flag").payment, pd.read_csv("audit.csv").payment])
    payments.loc[reviewed_ids, ["payment", "Class"]].to_csv("reviewed.csv", index=False)
    run("monitor", CHAMPION_URI, "--data", "batch.parquet", "--labels", "reviewed.csv")

    run("run", STUDY_PATH, "--data", "both_days.parquet", *options)
    promotion_options = ["--data", "both_days.parquet", "--margin", PROMOTION_MARGIN]
    run("register", "--name", "card-fraud", "--alias", "champion", *promotion_options)


if __name__ == "__main__":
    main(*sys.argv[1:])
