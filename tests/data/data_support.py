"""Helpers that the tests of the `data` package share."""

from itertools import combinations

import pandas as pd
from support import iter_splits

from imbal_mlflow.config import load_study
from imbal_mlflow.data.dataset import load_dataset


def build_dataset(data, **settings):
    """Load `data`, a DataFrame or a path. `target` defaults to "outcome"."""
    settings = {"target": "outcome"} | settings
    if isinstance(data, pd.DataFrame):
        return load_dataset(load_study(**settings), data)
    return load_dataset(load_study(data=data, **settings))


def write_csv(directory, text):
    path = directory / "table.csv"
    path.write_text(text)
    return path


def list_partition_pairs(plan):
    """Return each pair of row indices that must be disjoint, in the order training, validation, guarantee, test."""
    pairs = []
    for test_index, split in iter_splits(plan):
        for fold in split.folds:
            partitions = (fold.train, fold.validation, split.guarantee_index, test_index)
            pairs += combinations([index for index in partitions if len(index)], 2)
        for fold in split.refit_folds:
            pairs += [(fold.train, index) for index in (split.guarantee_index, test_index) if len(index)]
    assert pairs
    return pairs
