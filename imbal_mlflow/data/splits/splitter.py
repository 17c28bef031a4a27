"""Split rows: stratified, by group, or by time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, train_test_split

from ...runtime.errors import InputError
from ..dataset import RowMetadata

Index = NDArray[np.intp]
NO_ROWS: Index = np.empty(0, np.intp)
# StratifiedGroupKFold takes 0.2 ms for each group, so groups are first merged into at most this many buckets.
MAX_GROUP_BUCKETS = 200
# If a split fails, the groups are reported as its cause above these shares of the later rows, and of all rows.
MAX_RETURNING_SHARE, MAX_GROUP_SHARE = 0.5, 0.5
MIN_NEGATIVE_UNITS = 5  # with fewer units that contain no positive, units are not stratified


@dataclass(frozen=True, eq=False)
class Fold:
    train: Index
    validation: Index


@dataclass(frozen=True, eq=False)
class Split:
    """The partition of one fit's rows."""

    folds: list[Fold]
    guarantee_index: Index  # excluded from every model, so that a constraint that is tuned on these rows holds
    refit_folds: list[Fold]  # in a split by time, the saved models' folds, which train on the last validation period

    @property
    def validation_index(self) -> Index:
        return np.concatenate([fold.validation for fold in self.folds])

    @property
    def tuning_index(self) -> Index:
        """The rows on which the threshold is tuned."""
        if len(self.guarantee_index):
            return self.guarantee_index
        return np.concatenate([fold.validation for fold in self.refit_folds or self.folds])

    @cached_property
    def search_index(self) -> Index:
        """The rows on which any model is trained or validated."""
        indices = [index for fold in (*self.folds, *self.refit_folds) for index in (fold.train, fold.validation)]
        return np.flatnonzero(np.bincount(np.concatenate(indices)))

    def map_to_table(self, index: Index) -> Split:
        """Return this split in table positions. `index` holds the table position of each of the fit's rows."""

        def map_folds(folds: list[Fold]) -> list[Fold]:
            return [Fold(train=index[fold.train], validation=index[fold.validation]) for fold in folds]

        return Split(
            folds=map_folds(self.folds),
            guarantee_index=index[self.guarantee_index],
            refit_folds=map_folds(self.refit_folds),
        )


class TooFewRowsError(InputError):
    """A partition of a split would lack one of the classes."""

    code = "too_few_rows"


@dataclass(frozen=True, eq=False)
class Splitter:
    rows: RowMetadata
    gap: float = 0.0

    def split_holdout(self, index: Index, share: float, seed: int) -> tuple[Index, Index]:
        """Return the remaining rows, and a hold-out of about `share`: the latest rows, or stratified units."""
        if self.rows.times is not None:
            [fold] = self.make_time_folds(index, 1, share)
            return fold.train, fold.validation
        unit_of_row, strata = self._compute_unit_strata(index)
        try:
            parts = train_test_split(np.arange(len(strata)), test_size=share, stratify=strata, random_state=seed)
        except ValueError:
            raise self._build_too_few_rows_error(index) from None
        remaining, holdout = (index[part if self.rows.units is None else np.isin(unit_of_row, part)] for part in parts)
        return remaining, holdout

    def make_stratified_folds(self, index: Index, max_fold_count: int, seed: int) -> list[Fold]:
        """Return as many folds as can each contain both classes, up to `max_fold_count`. No unit spans two folds."""
        labels = self.rows.labels[index]
        max_fold_count = min(max_fold_count, self._count_units(index[labels]), self._count_units(index[~labels]))
        for fold_count in range(max_fold_count, 1, -1):
            masks = [
                np.bincount(positions, minlength=len(index)) > 0
                for positions in self._iter_validation_positions(index, fold_count, seed)
            ]
            if all(0 < labels[mask].sum() < mask.sum() for mask in masks):
                return [Fold(train=index[~mask], validation=index[mask]) for mask in masks]
        raise self._build_too_few_rows_error(index)

    def make_time_folds(self, index: Index, period_count: int, share: float) -> list[Fold]:
        """Split the latest `share` of `index` into periods. Each fold trains on the rows before its period's gap."""
        assert self.rows.times is not None
        times, groups = self.rows.times[index], self.rows.groups
        if not len(index):
            raise self._build_too_few_rows_error(index)
        starts = np.quantile(times, 1 - share * np.arange(period_count, 0, -1) / period_count, method="higher")
        folds = []
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
            train, validation = index[times < start - self.gap], index[(times >= start) & (times < end)]
            if groups is not None:
                # Removing the shared groups from `train` instead would select its rows by future events.
                validation = validation[~np.isin(groups[validation], groups[train])]
            folds.append(Fold(train=train, validation=validation))
        return folds

    def make_block_folds(self, index: Index, period: Index, block_count: int, seed: int) -> list[Fold]:
        """Split `period` into consecutive validation blocks.

        Each fold trains on `index` without its block, the block's groups and the gap before the block.
        """
        assert self.rows.times is not None
        times, groups = self.rows.times, self.rows.groups
        shuffled = np.random.default_rng(seed).permutation(period)  # A file may list one day's positives together.
        blocks = np.array_split(shuffled[np.argsort(times[shuffled], kind="stable")], min(block_count, len(period)))
        folds = []
        for block in blocks:
            start = times[block[0]]
            is_excluded = np.isin(index, block) if groups is None else np.isin(groups[index], groups[block])
            is_clear_of_gap = (times[index] < start - self.gap) | (times[index] >= start)
            folds.append(Fold(train=index[~is_excluded & is_clear_of_gap], validation=block))
        return folds

    def exclude_test_overlap(self, main_index: Index, test_index: Index) -> Index:
        """Return the rows of `main_index` that share no unit with `test_index`, and precede it by more than `gap`."""
        rows = self.rows
        if rows.units is not None:
            main_index = main_index[~np.isin(rows.units[main_index], rows.units[test_index])]
        if rows.times is not None:
            main_index = main_index[rows.times[main_index] < rows.times[test_index].min() - self.gap]
        if not len(main_index):
            raise InputError(
                "No training rows remain: every row is a copy of a test row, shares a group with one, or is not "
                "earlier than the test file. Remove --test-data to split the main table instead.",
                code="no_training_rows",
            )
        return main_index

    def require_both_classes(self, index: Index, **partitions: Index) -> None:
        """Raise `TooFewRowsError` if one of the `partitions` of `index` lacks a class. The message uses its keyword."""
        for name, partition in partitions.items():
            positive_count = int(self.rows.labels[partition].sum())
            if not 0 < positive_count < len(partition):
                negative_count = len(partition) - positive_count
                cause = f"The {name} rows would have {positive_count:,} positives and {negative_count:,} negatives. "
                raise self._build_too_few_rows_error(index, cause)

    def _compute_unit_strata(self, index: Index) -> tuple[Index, NDArray[np.bool_]]:
        """Return the unit (row, group or set of duplicates) of each row, and whether each unit contains a positive."""
        labels = self.rows.labels[index]
        if self.rows.units is None:
            return np.arange(len(index)), labels
        unit_of_row = np.unique(self.rows.units[index], return_inverse=True)[1]
        strata = np.bincount(unit_of_row, labels) > 0
        if (~strata).sum() < MIN_NEGATIVE_UNITS:
            return unit_of_row, np.ones_like(strata)
        return unit_of_row, strata

    def _count_units(self, index: Index) -> int:
        return len(index if self.rows.units is None else np.unique(self.rows.units[index]))

    def _iter_validation_positions(self, index: Index, fold_count: int, seed: int) -> Iterator[Index]:
        """Return each fold's validation rows, as positions in `index`."""
        labels = self.rows.labels[index]
        if self.rows.units is None:
            splits = StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(labels, labels)
        else:
            unit_of_row, strata = self._compute_unit_strata(index)
            # Units with a positive rank first, so that two share a bucket only if they outnumber the buckets.
            unit_ranks = np.lexsort((np.random.default_rng(seed).random(len(strata)), ~strata)).argsort()
            buckets = unit_ranks[unit_of_row] % MAX_GROUP_BUCKETS
            splits = StratifiedGroupKFold(fold_count).split(labels, labels, buckets)
        return (validation for _, validation in splits)

    def _describe_group_cause(self, index: Index) -> str:
        """Return the cause and the remedy if `groups` prevent a split of `index`, and otherwise an empty string."""
        rows = self.rows
        if rows.groups is None or not len(index):
            return ""
        groups = rows.groups[index]
        if rows.times is not None:
            is_late = rows.times[index] > np.median(rows.times[index])
            returning_count = np.isin(groups[is_late], groups[~is_late]).sum()
            if returning_count > MAX_RETURNING_SHARE * is_late.sum():
                return (
                    f"--time with --group tests only on groups that are new, but {returning_count:,} of the "
                    f"{is_late.sum():,} later rows belong to a group that occurs earlier. To test on later rows of "
                    "returning groups, replace --group with --keep or --drop. To test on unseen groups, remove --time."
                )
        elif (largest_size := np.unique(groups, return_counts=True)[1].max()) > MAX_GROUP_SHARE * len(index):
            return (
                f"One group holds {largest_size:,} of the {len(index):,} rows, since rows that share a value of any "
                "--group column are linked. Group by fewer or finer columns, and name the others with --keep or --drop."
            )
        return ""

    def _build_too_few_rows_error(self, index: Index, cause: str = "") -> TooFewRowsError:
        rows, labels = self.rows, self.rows.labels[index]
        group_clause = "" if rows.groups is None else f" in {self._count_units(index[labels]):,} groups"
        time_clause = "" if rows.times is None else f" at {len(np.unique(rows.times[index])):,} distinct times"
        if group_cause := self._describe_group_cause(index):
            return TooFewRowsError(f"[too_few_positives] {cause}{group_cause}")
        remedy = "other shares" if rows.times is None else "a shorter gap, fewer folds or other shares"
        return TooFewRowsError(
            f"[too_few_positives] {cause}There are {labels.sum():,} positives{group_clause} and {(~labels).sum():,} "
            f"negatives to split{time_clause}, too few for every partition to have both classes. Add rows, or set "
            f"{remedy} in `split`."
        )
