"""Count the verdicts of default studies of complete public tables, and time cross-fitting against a hold-out.

python -m benchmarks.tables SPLITS [TABLE ...]

SPLITS is the directory that the peers' make_splits.py wrote. Each table's training and test rows are concatenated.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd

from benchmarks.peers import time_command

DEFAULT_TABLES = ("ai4i", "polish", "adult_rare", "bank", "credit_default")
HOLDOUT_TEST_SHARE = 0.25


def main(splits_directory, *table_names):
    for name in table_names or DEFAULT_TABLES:
        with tempfile.TemporaryDirectory() as directory:
            splits = [pd.read_csv(Path(splits_directory, f"{name}.{split}.csv")) for split in ("train", "test")]
            path = Path(directory, "table.csv")
            pd.concat(splits).to_csv(path, index=False)
            command = [sys.executable, "-m", "imbal_mlflow", "run", "--data", path, "--target", "y", "--json"]
            seconds, output = time_command(command)
            line = f"{name}: {output['assessment']}, {seconds:.1f} s"
            if output["assessment"] != "holdout":
                holdout_seconds, _ = time_command([*command, "--test-share", HOLDOUT_TEST_SHARE])
                line += f", {seconds / holdout_seconds:.1f} times a hold-out's {holdout_seconds:.1f} s"
        verdict_counts = Counter(difference["verdict"] for difference in output["differences"])
        max_bound = max(difference["gain_at_most"] for difference in output["differences"])
        print(f"{line}; {dict(verdict_counts)}; the largest bound is {max_bound:.3f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
