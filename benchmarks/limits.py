"""Measure the share of its --time-limit that a study uses, for each assessment and kind of column.

python -m benchmarks.limits [SECONDS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.peers import time_command
from benchmarks.scale import generate_mixed_table

ASSESSMENT_OPTIONS = {
    "holdout": ["--test-share", 0.25],
    "cross_fit": ["--outer-folds", 5],
    "walk_forward": ["--time", "t"],
}
NUMERIC_ROWS, NUMERIC_COLUMNS = 20_000, 30
CATEGORICAL_ROWS, CATEGORICAL_COLUMNS = 65_000, 5
CATEGORIES_PER_COLUMN = 500
MIXED_ROWS = 40_000


def generate_tables(generator):
    """Yield the description, the features and the true log-odds of each table."""
    numbers = pd.DataFrame(generator.normal(size=(NUMERIC_ROWS, NUMERIC_COLUMNS))).add_prefix("x")
    yield f"{NUMERIC_ROWS:,} rows of {NUMERIC_COLUMNS} numbers", numbers, numbers.x0 + numbers.x1 * numbers.x2 - 4.5
    uniform = generator.random((CATEGORICAL_ROWS, CATEGORICAL_COLUMNS))
    codes = pd.DataFrame((CATEGORIES_PER_COLUMN * uniform**2).astype(int)).add_prefix("x")
    log_odds = generator.normal(size=CATEGORIES_PER_COLUMN)[codes.x0] - 2.8
    yield f"{CATEGORICAL_ROWS:,} rows of {CATEGORICAL_COLUMNS} categories", "v" + codes.astype(str), log_odds
    mixed = generate_mixed_table(MIXED_ROWS)
    yield f"{MIXED_ROWS:,} rows with a category, dates and text", mixed.drop(columns="y"), 40 * mixed.y - 20


def main(time_limit=30):
    generator = np.random.default_rng(0)
    for description, features, log_odds in generate_tables(generator):
        table = features.assign(y=(generator.random(len(features)) < expit(log_odds)).astype(int))
        for assessment, options in ASSESSMENT_OPTIONS.items():
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "table.csv")
                table.assign(t=range(len(table))).to_csv(path, index=False)
                command = [sys.executable, "-m", "imbal_mlflow", "run", "--data", path, "--target", "y", "--json"]
                command += ["--time-limit", time_limit, *options]
                if "shop" in table:
                    command += ["--keep", "shop"]
                seconds, output = time_command(command)
            print(
                f"{description}, {assessment}: {seconds / time_limit:.0%} of {time_limit} s; "
                f"average precision {output['test']['average_precision']:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
