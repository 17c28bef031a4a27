"""Helpers of the simulations: small samples of large public tables, and a fast fit of a study's saved model."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from imbal_mlflow.config import load_study
from imbal_mlflow.study.plan import plan_study
from imbal_mlflow.training.fit import fit_candidates
from imbal_mlflow.training.search.budget import Budget

TABLES = ("adult", "bank", "credit_default")
PREVALENCE = 0.04
TRUTH_POSITIVES, TRUTH_NEGATIVES = 3_000, 15_000  # the rows on which a model's true metrics are measured
MAX_GROUP_SIZE = 3  # rows
LOG_WEIGHT_STANDARD_DEVIATION = 0.6
ASSESSMENTS = {
    "holdout": {"split": {"test": 0.25}},
    "cross_fit": {"split": {"outer_folds": 5}},
    "walk_forward": {"time": "t"},
}
DESIGN_SETTINGS = {
    "plain": {},
    "groups": {"group": "person"},
    "weights": {"weight": "w"},
    "time": {"time": "t"},
    "holdout": ASSESSMENTS["holdout"],
}


def fit_saved_model(table: pd.DataFrame, **settings):
    """Fit the model that a study of `y` saves. The outer folds do not affect it, so they are not fitted."""
    study = load_study(target="y", **settings)
    plan = plan_study(study, table.assign(t=np.arange(len(table))) if study.time else table)
    dataset = plan.dataset.select_rows(plan.assessment.folds[-1].fit_index)
    fit = fit_candidates(dataset, study, plan.candidates, Budget(study.trials), fold_count=plan.inner_fold_count)
    return fit.winner.model


@cache
def load_population(data_directory: Path, name: str) -> pd.DataFrame:
    """Return the table `name` with its target as `y`, without identifiers and columns that leak the target."""
    if name == "adult":
        table = pd.read_csv(data_directory / "adult_train.csv", skipinitialspace=True)
        return table.drop(columns="income").assign(y=table.income == ">50K")
    if name == "bank":
        table = pd.read_csv(data_directory / "bank_marketing.csv", sep=";")
        return table.drop(columns="duration").assign(y=table.y == "yes")
    table = pd.read_csv(data_directory / "credit_default.csv", header=1, index_col="ID").reset_index(drop=True)
    return table.iloc[:, :-1].assign(y=table.iloc[:, -1] == 1)


def draw_sample(
    data_directory: Path, positive_count: int, design: str, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, dict]:
    """Return a sample, disjoint rows of the same table for the true metrics, and the study settings of `design`.

    "groups" repeats each person 1 to `MAX_GROUP_SIZE` times. "weights" draws weights that increase with age and vary
    about twofold. "time" orders the rows randomly, so there is no drift.
    """
    table = load_population(data_directory, TABLES[seed % len(TABLES)])
    generator = np.random.default_rng([seed, positive_count])
    if design == "weights":
        age_rank = table[next(name for name in table if name.lower() == "age")].rank(pct=True)
        table = table.assign(w=np.exp(age_rank + LOG_WEIGHT_STANDARD_DEVIATION * generator.normal(size=len(table))))
    negative_count = round(positive_count / PREVALENCE) - positive_count
    sample_indices, truth_indices = [], []
    for label, sample_size, truth_size in (
        (True, positive_count, TRUTH_POSITIVES),
        (False, negative_count, TRUTH_NEGATIVES),
    ):
        order = generator.permutation(np.flatnonzero(table.y == label))
        group_sizes = generator.integers(1, MAX_GROUP_SIZE + 1, sample_size) if design == "groups" else 1
        sample_indices.append(order[:sample_size].repeat(group_sizes)[:sample_size])
        truth_indices.append(order[sample_size : sample_size + truth_size])
    sample_index = generator.permutation(np.concatenate(sample_indices))
    sample = table.iloc[sample_index]
    if design == "groups":
        sample = sample.assign(person=sample_index)
    elif design == "time":
        sample = sample.assign(t=np.arange(len(sample)))
    # `keep` exempts the features from the leak check, which a rare value can trigger in a small sample.
    settings = DESIGN_SETTINGS[design] | {"keep": list(table.columns.drop(["y", "w"], errors="ignore"))}
    return sample, table.iloc[np.concatenate(truth_indices)], settings
