"""Measure the rate of a false "better" verdict among equal candidates, and the power to detect a true gain.

python -m benchmarks.verdicts [STUDIES]
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from imbal_mlflow.runtime.metrics.scores import Scores
from imbal_mlflow.stats.bootstrap import Bootstrap
from imbal_mlflow.stats.differences import compute_differences, draw_paired_metric

POSITIVE_COUNTS = (6, 10, 30, 100, 400)
NEGATIVE_COUNT = 5_000
CORRELATIONS = (0.5, 0.95)  # between the scores of two candidates, within a class
PREVALENCES = (None, 0.001)  # None stands for the sampled prevalence
FAMILY_COUNT, CHALLENGERS_PER_FAMILY = 2, 4
CLASS_SEPARATION, TRUE_GAIN = 2.3, 0.5  # in standard deviations of the scores
POWER_STUDY_DIVISOR = 8  # The power is measured on STUDIES // POWER_STUDY_DIVISOR studies.


def measure_better_rate(positive_count, correlation, prevalence, study_count, gain=0.0):
    """Return the share of studies in which any challenger is "better" than its family's baseline.

    `gain` is added to the class separation of each family's first challenger.
    """
    generator = np.random.default_rng([positive_count, int(100 * correlation)])
    labels = np.arange(positive_count + NEGATIVE_COUNT) < positive_count
    keys = np.arange(len(labels), dtype=np.uint64)

    def draw_candidate(shared_noise, separation):
        noise = np.sqrt(correlation) * shared_noise + np.sqrt(1 - correlation) * generator.normal(size=len(labels))
        bootstrap = Bootstrap(Scores(labels, noise + labels * separation, keys=keys), paired=True)
        return draw_paired_metric(bootstrap, "average_precision", prevalence=prevalence, threshold=np.nan)

    better_count = 0
    for _ in range(study_count):
        shared_noise, pairs = generator.normal(size=len(labels)), []
        for _ in range(FAMILY_COUNT):
            baseline = draw_candidate(shared_noise, CLASS_SEPARATION)
            for index in range(CHALLENGERS_PER_FAMILY):
                separation = CLASS_SEPARATION + gain if index == 0 else CLASS_SEPARATION
                pairs.append((draw_candidate(shared_noise, separation), baseline))
        if any(difference.verdict == "better" for difference in compute_differences(pairs, "average_precision")):
            better_count += 1
    return better_count / study_count


def main(study_count=400):
    grid = list(product(POSITIVE_COUNTS, CORRELATIONS, PREVALENCES))
    table = pd.DataFrame(grid, columns=["positives", "correlation", "prevalence"])
    table["false better"] = Parallel(-1)(delayed(measure_better_rate)(*case, study_count) for case in grid)
    table["real gain found"] = Parallel(-1)(
        delayed(measure_better_rate)(*case, study_count // POWER_STUDY_DIVISOR, gain=TRUE_GAIN) for case in grid
    )
    print(table.round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
