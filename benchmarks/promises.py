"""Measure how often a study's saved model violates its constraint on a large new population.

python -m benchmarks.promises [STUDIES] [--rows N] [--policies NAME ...] [--assessments NAME ...] [--families NAME ...]
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.samples import ASSESSMENTS, fit_saved_model
from imbal_mlflow.stats.tables import compute_exact_bounds

PREVALENCE = 0.05
POSITIVE_MEANS = [1.8, 1.2, 0.6, 0]
TRAINING_ROWS = 8_000
FAMILIES = ("logistic", "xgboost")
POLICY_LIMITS = {"max_fpr": 0.01, "min_recall": 0.8, "min_precision": 0.4}
CONFIDENCE = 0.95
# With confidence=0, violations are so frequent that fewer studies measure their rate.
NO_GUARANTEE_STUDY_DIVISOR = 4


def generate_table(generator, row_count):
    labels = generator.random(row_count) < PREVALENCE
    features = generator.normal(size=(row_count, len(POSITIVE_MEANS))) + labels[:, None] * POSITIVE_MEANS
    return pd.DataFrame(features).add_prefix("x").assign(y=labels.astype(int))


def is_constraint_violated(policy, labels, flags):
    limit = POLICY_LIMITS[policy]
    if policy == "max_fpr":
        return flags[labels == 0].mean() > limit
    if policy == "min_recall":
        return flags[labels == 1].mean() < limit
    return labels[flags].mean() < limit


def measure_violation_rate(
    policy,
    assessment,
    confidence,
    study_count,
    families=FAMILIES,
    population_row_count=200_000,
    *,
    row_count=TRAINING_ROWS,
    first_seed=0,
):
    """Return the share of studies whose saved model violates `policy` on new rows.

    Each study draws its own new rows. The sampling error of one shared set would bias all studies in one direction.
    """
    settings = {"threshold": {policy: POLICY_LIMITS[policy]}, "confidence": confidence, "prevalence": PREVALENCE}
    settings |= {"families": list(families), "strategies": ["none", "class_weight"], "trials": 2}
    violation_count = 0
    for seed in range(first_seed, first_seed + study_count):
        generator = np.random.default_rng(seed)
        model = fit_saved_model(generate_table(generator, row_count), seed=seed, **settings, **ASSESSMENTS[assessment])
        population = generate_table(generator, population_row_count)
        if policy == "min_recall":
            population = population[population.y == 1]
        if is_constraint_violated(policy, population.y.to_numpy(), model.predict(population)["flag"].to_numpy()):
            violation_count += 1
    return violation_count / study_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", type=int, nargs="?", default=200, help="for each policy and assessment")
    parser.add_argument(
        "--rows", type=int, default=TRAINING_ROWS, help=f"of each study, at a prevalence of {PREVALENCE}"
    )
    parser.add_argument("--policies", choices=POLICY_LIMITS, nargs="+", default=list(POLICY_LIMITS))
    parser.add_argument("--assessments", choices=ASSESSMENTS, nargs="+", default=list(ASSESSMENTS))
    parser.add_argument("--families", choices=FAMILIES, nargs="+", default=FAMILIES)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    grid = list(product(options.policies, options.assessments, [CONFIDENCE], [options.studies]))
    if "cross_fit" in options.assessments:
        grid += product(options.policies, ["cross_fit"], [0], [max(options.studies // NO_GUARANTEE_STUDY_DIVISOR, 1)])
    table = pd.DataFrame(grid, columns=["policy", "assessment", "confidence", "studies"])
    table["broken"] = Parallel(-1)(
        delayed(measure_violation_rate)(*case, options.families, row_count=options.rows, first_seed=options.first_seed)
        for case in grid
    )
    table["low"], table["high"] = compute_exact_bounds(table.broken, table.studies)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
