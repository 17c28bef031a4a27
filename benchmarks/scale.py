"""Measure the wall time and peak memory of a default study as the row count grows tenfold. Linux only.

python -m benchmarks.scale [numbers|mixed]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

NUMERIC_ROW_COUNTS = (500_000, 5_000_000)
MIXED_ROW_COUNTS = (100_000, 1_000_000)
NUMERIC_COLUMNS = 30
CHUNK_ROWS = 100_000
ROWS_PER_SHOP = 20
WORDS_PER_NOTE, VOCABULARY_SIZE = 5, 5000
DATE_RANGE_DAYS, MEAN_OPEN_DAYS = 700, 10
FLOAT64_BYTES = 8


def write_numeric_table(path, row_count):
    generator = np.random.default_rng(0)
    schema = pa.schema([*((f"x{index}", pa.float64()) for index in range(NUMERIC_COLUMNS)), ("y", pa.int8())])
    with pq.ParquetWriter(path, schema) as writer:
        for _ in range(row_count // CHUNK_ROWS):
            columns = generator.normal(size=(NUMERIC_COLUMNS, CHUNK_ROWS))
            log_odds = (
                1.2 * columns[0] + columns[1] * columns[2] + np.abs(columns[3]) + 0.5 * columns[4:8].sum(axis=0) - 8
            )
            labels = (generator.random(CHUNK_ROWS) < expit(log_odds)).astype(np.int8)
            writer.write_table(pa.table([*columns, labels], schema=schema))


def generate_mixed_table(row_count):
    """Return four numeric columns, a high-cardinality category, two dates, free text and `y`."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(row_count, 4))).add_prefix("x")
    shops = generator.integers(row_count // ROWS_PER_SHOP, size=row_count)
    open_days = generator.poisson(MEAN_OPEN_DAYS, row_count)
    words = generator.zipf(1.3, (WORDS_PER_NOTE, row_count)) % VOCABULARY_SIZE
    opened = pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(DATE_RANGE_DAYS, size=row_count), "D")
    shop_effects = 0.5 * generator.normal(size=row_count)[shops]
    log_odds = table.x0 + shop_effects + 0.2 * open_days + 2 * (words == 7).any(axis=0) - 7.5
    return table.assign(
        shop=pd.Series(shops).map("shop {}".format),
        opened=opened,
        closed=opened + pd.to_timedelta(open_days, "D"),
        note=[" ".join(f"w{word}x" for word in note_words) for note_words in words.T.tolist()],
        y=(generator.random(row_count) < expit(log_odds)).astype(int),
    )


def write_mixed_table(path, row_count):
    generate_mixed_table(row_count).to_parquet(path)


def measure_study(row_count, write_table, *options):
    """Print the wall time, peak memory and report size of a study of the table that `write_table` writes."""
    with tempfile.TemporaryDirectory() as directory:
        write_table(Path(directory, "table.parquet"), row_count)
        command = [sys.executable, "-m", "imbal_mlflow", "run", "--data", "table.parquet", "--target", "y", "--json"]
        environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
        start = time.perf_counter()
        process = subprocess.Popen([*command, *options], cwd=directory, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, peak_bytes = time.perf_counter() - start, usage.ru_maxrss * 1024
        if status:
            raise SystemExit("The study failed.")
        report_bytes = next(Path(directory).rglob("report.html")).stat().st_size
    memory = f"{peak_bytes / 1e9:.2f} GB"
    if write_table is write_numeric_table:
        memory += f" ({peak_bytes / (row_count * NUMERIC_COLUMNS * FLOAT64_BYTES):.1f} times the table)"
    print(f"{row_count:,} rows: {seconds:.0f} s, {memory}, report {report_bytes / 1e6:.2f} MB", flush=True)


def main(*table_kinds):
    if "mixed" not in table_kinds:
        for row_count in NUMERIC_ROW_COUNTS:
            measure_study(row_count, write_numeric_table)
    if "numbers" not in table_kinds:
        for row_count in MIXED_ROW_COUNTS:
            measure_study(row_count, write_mixed_table, "--keep", "shop")


if __name__ == "__main__":
    main(*sys.argv[1:])
