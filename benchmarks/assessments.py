"""Measure the coverage of a study's intervals, and the error rates of its verdicts, for the models that it saves.

    python -m benchmarks.assessments DATA CACHE [--samples N] [--studies N] [--cell POSITIVES DESIGN SEARCH]

Each study runs on a small sample of a large public table in DATA. The true metrics are those of its saved models on
other rows of that table. The test scores are cached in CACHE, so an interrupted benchmark resumes. Clear that directory
after a change to training; a change to the statistics alone needs no new fits.
"""

import argparse
import pickle
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import imbal_mlflow as im
from benchmarks.samples import draw_sample
from imbal_mlflow.config import load_study
from imbal_mlflow.stats.pairs import compare_pairs
from imbal_mlflow.study.outer_loop import run_plan
from imbal_mlflow.study.plan import plan_study

COVERAGE_METRICS = ["average_precision", "roc_auc", "recall", "fpr", "precision"]
# Each cell is (positive count, design).
COVERAGE_CELLS = [*product((30, 60, 200), ("plain", "groups", "weights")), (60, "time"), (200, "time")]
# Coverage needs many samples, and `none` is nearly always the winner, so those studies use the short search.
SEARCH_SETTINGS = {
    "logistic": {"families": ["logistic"], "strategies": ["none"], "trials": 1},
    "short": {"strategies": ["none"], "trials": 2},
    "default": {},
}
FIRST_SEED = 1000  # The inflation of cross-validated intervals was tuned on the seeds under 100.
MARGIN = 0.02  # of average precision


def fit_study(data_directory, positive_count, design, search, seed):
    """Return the test scores of one study, and the true metrics of its saved models."""
    sample, truth_rows, settings = draw_sample(data_directory, positive_count, design, seed)
    result = run_plan(plan_study(load_study(target="y", seed=seed, **settings, **SEARCH_SETTINGS[search]), sample))
    true_metrics = {
        candidate.name: im.evaluate(
            truth_rows.y,
            candidate.model.predict(truth_rows).probability,
            threshold=candidate.model.threshold,
            prevalence=result.prevalence,
            weights=truth_rows.get("w"),
            level=None,
        ).estimate
        for candidate in result.candidates
    }
    # `replace` copies a run without its cached bootstrap.
    return {
        "nested_cv": replace(result.nested_cv.run),
        "winner": result.winner.name,
        "runs": {candidate.name: replace(candidate.run) for candidate in result.candidates},
        "true_metrics": true_metrics,
    }


def load_or_fit_study(data_directory, cache_directory, *case):
    path = cache_directory / f"{'-'.join(map(str, case))}.pickle"
    if not path.exists():
        partial_path = path.with_suffix(".part")
        partial_path.write_bytes(pickle.dumps(fit_study(data_directory, *case)))
        partial_path.replace(path)
    return pickle.loads(path.read_bytes())


def measure_coverage(study):
    """Return one record for each defined metric, which compares its nested CV interval with the true value."""
    estimates = study["nested_cv"].measure_metrics(COVERAGE_METRICS, prevalence=None)
    true_metrics = study["true_metrics"][study["winner"]]
    return [
        {
            "metric": name,
            "truth": true_metrics[name],
            "error": interval.estimate - true_metrics[name],
            "width": interval.high - interval.low,
            "covered": float(interval.low <= true_metrics[name] <= interval.high),
        }
        for name, interval in estimates.items()
        if np.isfinite(interval.estimate - true_metrics[name])
    ]


def measure_verdict_errors(study):
    """Return the error rates of the verdicts of `study`.

    A true gain equal to the margin gets "no gain" exactly when `gain_at_most` is below it, so that counts as false.
    """
    runs = study["runs"]
    true_values = {name: metrics["average_precision"] for name, metrics in study["true_metrics"].items()}
    name_pairs = [(name, f"{name.split('/')[0]}/none") for name in runs if not name.endswith("/none")]
    run_pairs = [(runs[challenger], runs[baseline]) for challenger, baseline in name_pairs]
    differences = compare_pairs(run_pairs, "average_precision", study["nested_cv"].policy, None, margin=MARGIN)
    true_gains = [true_values[challenger] - true_values[baseline] for challenger, baseline in name_pairs]
    outcomes = list(zip(differences, true_gains, strict=True))
    return {
        "a false better": any(difference.verdict == "better" and gain <= 0 for difference, gain in outcomes),
        "false no gain": np.mean([difference.gain_at_most < gain for difference, gain in outcomes]),
        "cannot tell": np.mean([difference.verdict == "cannot tell" for difference in differences]),
    }


def measure_case(data_directory, cache_directory, positive_count, design, search, seed):
    """Return the coverage records and the verdict records of one study."""
    study = load_or_fit_study(data_directory, cache_directory, positive_count, design, search, seed)
    cell = {"positives": positive_count, "design": design}
    verdict_records = [cell | measure_verdict_errors(study)] if search == "default" else []
    return [cell | {"search": search} | record for record in measure_coverage(study)], verdict_records


def print_summary(results):
    intervals = pd.DataFrame([record for coverage_records, _ in results for record in coverage_records])
    verdicts = pd.DataFrame([record for _, verdict_records in results for record in verdict_records])
    cell_columns = ["search", "design", "positives"]
    coverage = intervals.pivot_table("covered", cell_columns, "metric")[COVERAGE_METRICS]
    average_precision = intervals.query("metric == 'average_precision'").groupby(cell_columns)
    print(
        "Coverage of the saved model's true figures",
        coverage.assign(samples=average_precision.size()).round(3).to_string(),
        sep="\n",
    )
    error_summary = average_precision.agg(
        truth=("truth", "mean"),
        bias=("error", "mean"),
        error=("error", lambda errors: np.sqrt(np.mean(errors**2))),
        width=("width", "mean"),
    )
    print("\nMean width", intervals.pivot_table("width", cell_columns, "metric")[COVERAGE_METRICS].round(3), sep="\n")
    print("\nAverage precision", error_summary.round(3), sep="\n")
    if len(verdicts):
        print("\nVerdicts", verdicts.groupby(["design", "positives"]).mean().round(3), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "cache"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--samples", type=int, default=72, help="for each cell of coverage")
    parser.add_argument("--studies", type=int, default=48, help="default studies of 60 positives; half as many of 200")
    parser.add_argument(
        "--cell",
        nargs=3,
        metavar=("POSITIVES", "DESIGN", "SEARCH"),
        help="run only this cell, such as: 200 time logistic",
    )
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)
    cells = [(*cell, "short", options.samples) for cell in COVERAGE_CELLS]
    cells += [(60, design, "default", options.studies) for design in ("plain", "holdout")]
    cells += [(200, "plain", "default", options.studies // 2)]
    if options.cell:
        positive_count, design, search = options.cell
        cells = [(int(positive_count), design, search, options.samples)]
    # The first item is the fraction of the cell that is complete, so all cells progress at the same rate.
    cases = sorted((index / count, *cell, FIRST_SEED + index) for *cell, count in cells for index in range(count))
    print_summary(Parallel(-1)(delayed(measure_case)(options.data, options.cache, *case) for _, *case in cases))


if __name__ == "__main__":
    main()
