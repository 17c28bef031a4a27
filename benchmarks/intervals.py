"""Measure the coverage of the 95% intervals, and their width relative to a plain bootstrap's.

    python -m benchmarks.intervals [SAMPLES] [--only SECTION ...] [--scorers NAME ...] [--negatives N ...]

In a cohort the number of positives is random, and metrics are as sampled. At a declared prevalence the class counts are
fixed.
"""

import argparse
from functools import lru_cache
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import imbal_mlflow as im
from imbal_mlflow.runtime.metrics.formulas import METRICS, build_operating_point
from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.bootstrap import Bootstrap
from imbal_mlflow.stats.estimates import to_frame
from imbal_mlflow.stats.intervals import EVALUATED_METRICS, measure_metrics

POSITIVE_COUNTS = (10, 30, 100, 400)  # in a cohort, their expected values
NEGATIVE_COUNTS = (2_000, 20_000)
DECLARED_PREVALENCE = 0.001
POPULATION_ROWS_PER_CLASS = 4_000_000
THRESHOLD_QUANTILE = 0.99  # of the negatives' scores, so the FPR is near 1%
LOG_ODDS_OFFSET = 4
MAX_LOG_ODDS = 30
PLAIN_BOOTSTRAP_DRAWS = 300
INTERVAL_QUANTILES = (0.025, 0.975)
WIDTH_POSITIVES = 400  # in each sample of the width comparison
LOWEST_CELL_COUNT = 8
SECTIONS = ("cohorts", "declared", "widths")


def _make_normal_sampler(mean):
    return lambda generator, size: generator.normal(mean, 1, size)


def _make_rounded_sampler(mean):
    return lambda generator, size: np.round(generator.normal(mean, 1, size))


# The samplers of each scorer's log-odds, as (positives, negatives).
SCORERS = {
    "weak": (_make_normal_sampler(0.7), _make_normal_sampler(0)),
    "fair": (_make_normal_sampler(2.05), _make_normal_sampler(0)),
    "good": (_make_normal_sampler(2.3), _make_normal_sampler(0)),
    "nearly perfect": (_make_normal_sampler(5), _make_normal_sampler(0)),
    "skewed": (
        lambda generator, size: generator.gamma(2, 2, size),
        lambda generator, size: generator.exponential(0.7, size),
    ),
    "heavy-tailed": (
        lambda generator, size: 4 + generator.standard_t(3, size),
        lambda generator, size: generator.standard_t(3, size),
    ),
    "half hidden": (
        lambda generator, size: generator.normal(4.5 * generator.integers(2, size=size), 1),
        _make_normal_sampler(0),
    ),
    "many ties": (_make_rounded_sampler(2.3), _make_rounded_sampler(0)),
}


def draw_scores(scorer, generator, positive_count, negative_count):
    """Return labels and probabilities."""
    draw_positives, draw_negatives = SCORERS[scorer]
    log_odds = np.concatenate([draw_positives(generator, positive_count), draw_negatives(generator, negative_count)])
    labels = np.arange(len(log_odds)) < positive_count
    return labels, special.expit(np.clip(log_odds - LOG_ODDS_OFFSET, -MAX_LOG_ODDS, MAX_LOG_ODDS))


@lru_cache(1)
def draw_population(scorer, rows_per_class):
    return Scores(*draw_scores(scorer, np.random.default_rng(0), rows_per_class, rows_per_class))


def compute_true_metrics(scorer, prevalence, rows_per_class):
    """Return the metrics of a very large sample, and the threshold at which they are measured."""
    population = draw_population(scorer, rows_per_class)
    threshold = np.quantile(population.negatives.scores, THRESHOLD_QUANTILE)
    estimates = measure_metrics(
        Bootstrap(population), EVALUATED_METRICS, prevalence=prevalence, threshold=threshold, level=None
    )
    return to_frame(estimates).estimate, threshold


def compute_plain_width(labels, scores, generator):
    """Return the width of a stratified percentile bootstrap interval of average precision."""
    class_indices = np.flatnonzero(labels), np.flatnonzero(~labels)
    values = []
    for _ in range(PLAIN_BOOTSTRAP_DRAWS):
        index = np.concatenate([generator.choice(class_index, len(class_index)) for class_index in class_indices])
        point = build_operating_point(Scores(labels[index] == 1, scores[index]))
        values.append(METRICS["average_precision"].formula(point))
    return np.ptp(np.quantile(values, INTERVAL_QUANTILES))


def measure_coverage(
    scorer, positive_count, negative_count, prevalence, sample_count, rows_per_class=POPULATION_ROWS_PER_CLASS
):
    """Return each metric's coverage, over the samples in which it is defined.

    If `prevalence` is None, each sample is a cohort: its positive count is binomial with mean `positive_count`.
    """
    generator = np.random.default_rng([1, positive_count, negative_count])
    row_count = positive_count + negative_count
    true_metrics, threshold = compute_true_metrics(scorer, prevalence or positive_count / row_count, rows_per_class)
    records = []
    for _ in range(sample_count):
        drawn_count = positive_count if prevalence else generator.binomial(row_count, positive_count / row_count)
        if not drawn_count:
            continue  # Without positives there are no intervals.
        labels, scores = draw_scores(scorer, generator, drawn_count, row_count - drawn_count)
        intervals = im.evaluate(labels, scores, prevalence=prevalence, threshold=threshold).loc[true_metrics.index]
        is_covered = (intervals.low <= true_metrics) & (true_metrics <= intervals.high)
        records.append(is_covered.astype(float).where(intervals.estimate.notna()))
    return pd.DataFrame(records).mean()


def measure_relative_width(scorer, negative_count, sample_count=12):
    """Return the mean interval width of average precision, as a multiple of the plain bootstrap's."""
    generator, total_width, total_plain_width = np.random.default_rng(2), 0, 0
    prevalence = WIDTH_POSITIVES / (WIDTH_POSITIVES + negative_count)  # declared, as the plain bootstrap holds it fixed
    for _ in range(sample_count):
        labels, scores = draw_scores(scorer, generator, WIDTH_POSITIVES, negative_count)
        interval = im.evaluate(labels, scores, prevalence=prevalence).loc["average_precision"]
        total_width = total_width + interval.high - interval.low
        total_plain_width += compute_plain_width(labels, scores, generator)
    true_metrics, _ = compute_true_metrics(scorer, prevalence, POPULATION_ROWS_PER_CLASS)
    return {
        "scorer": scorer,
        "negatives": negative_count,
        "average precision": true_metrics["average_precision"],
        "width / plain": total_width / total_plain_width,
    }


def print_coverage(sample_count, scorers, negative_counts, *, is_declared):
    """Print the coverage of cohorts, or else at two declared prevalences: the sample's and `DECLARED_PREVALENCE`."""
    grid = [
        (scorer, positive_count, negative_count, prevalence)
        for scorer, positive_count, negative_count in product(scorers, POSITIVE_COUNTS, negative_counts)
        for prevalence in (
            (positive_count / (positive_count + negative_count), DECLARED_PREVALENCE) if is_declared else (None,)
        )
    ]
    coverages = Parallel(-1)(delayed(measure_coverage)(*case, sample_count) for case in grid)
    index = pd.MultiIndex.from_tuples(grid, names=["scorer", "positives", "negatives", "declared"])
    table = pd.DataFrame(coverages, index)
    design = "at a declared prevalence" if is_declared else "of cohorts, as sampled"
    summary = table.agg(["min", "mean"]).T.round(3)
    print(f"\nCoverage {design}, over {len(grid)} cells of {sample_count} samples", summary, sep="\n")
    print("\nMean by positives", table.groupby("positives").mean().T.round(3), sep="\n")
    print("\nLowest by positives", table.groupby("positives").min().T.round(3), sep="\n")
    print("\nLowest cells", table.stack().nsmallest(LOWEST_CELL_COUNT).round(3), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samples", type=int, nargs="?", default=1000, help="for each cell of coverage")
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    parser.add_argument("--scorers", choices=SCORERS, nargs="+", default=list(SCORERS))
    parser.add_argument("--negatives", type=int, nargs="+", default=NEGATIVE_COUNTS)
    options = parser.parse_args()
    if "cohorts" in options.only:
        print_coverage(options.samples, options.scorers, options.negatives, is_declared=False)
    if "declared" in options.only:
        print_coverage(options.samples, options.scorers, options.negatives, is_declared=True)
    if "widths" in options.only:
        cases = product(options.scorers, options.negatives)
        widths = pd.DataFrame(Parallel(-1)(delayed(measure_relative_width)(*case) for case in cases))
        print(f"\nWith {WIDTH_POSITIVES} positives, and their share declared", widths.round(2), sep="\n")


if __name__ == "__main__":
    main()
