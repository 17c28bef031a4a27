"""Validation folds from a user-supplied scikit-learn splitter."""

from itertools import islice
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from ..data.splits.splitter import Fold, Index, Splitter
from ..runtime.errors import InputError

MAX_CUSTOM_FOLDS = 100


def build_custom_folds(cv: Any, splitter: Splitter, index: Index) -> list[Fold]:
    """Split the rows at `index` with `cv`, which receives them in time order, or else in table order."""
    rows = splitter.rows
    primary_key = rows.table_roles if rows.times is None else rows.times
    index = index[np.lexsort((rows.row_numbers[index], primary_key[index]))]
    labels = rows.labels[index].astype(int)
    groups = None if rows.groups is None else rows.groups[index]
    try:
        splits = check_cv(cv, labels, classifier=True).split(np.zeros((len(index), 1)), labels, groups)
        folds = [
            Fold(train=index[train], validation=index[validation])
            for train, validation in islice(splits, MAX_CUSTOM_FOLDS + 1)
        ]
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"`cv` cannot split the {len(index):,} rows of a fit: {str(error).rstrip('.')}. Pass a splitter that "
            "accepts any subset of the rows, and set `group` if it requires groups.",
            code="cv_split_failed",
        ) from None
    if not 0 < len(folds) <= MAX_CUSTOM_FOLDS:
        raise InputError(
            f"`cv` must yield 1 to {MAX_CUSTOM_FOLDS} folds, got {'more' if folds else 'none'}. Pass another splitter.",
            code="cv_invalid_fold_count",
        )
    return [_sanitize_fold(fold, splitter, fold_number) for fold_number, fold in enumerate(folds, 1)]


def _sanitize_fold(fold: Fold, splitter: Splitter, fold_number: int) -> Fold:
    """Reject a fold that leaks, and drop the training rows that `cv` has no means to exclude.

    Those are rows within the gap, rows tied in time with validation rows, and duplicates of validation rows.
    """
    rows, train, validation = splitter.rows, fold.train, fold.validation
    if np.isin(validation, train).any():
        raise InputError(
            f"Fold {fold_number} of `cv` has rows in both its training and validation sets. Pass another splitter.",
            code="cv_row_overlap",
        )
    if rows.groups is not None and (shared_count := len(np.intersect1d(rows.groups[train], rows.groups[validation]))):
        raise InputError(
            f"Fold {fold_number} of `cv` puts {shared_count:,} groups on both sides of the split. Pass a group-aware "
            "splitter, such as StratifiedGroupKFold.",
            code="cv_group_overlap",
        )
    if rows.times is not None and len(train) and len(validation):
        validation_start = rows.times[validation].min()
        if rows.times[train].max() > validation_start:
            raise InputError(
                f"Fold {fold_number} of `cv` trains on rows that come after its validation rows. Pass a splitter that "
                "preserves time order, such as TimeSeriesSplit.",
                code="cv_time_order",
            )
        train = train[rows.times[train] < validation_start - splitter.gap]
    if rows.units is not None:
        train = train[~np.isin(rows.units[train], rows.units[validation])]
    return Fold(train=train, validation=validation)
