"""The outer folds of a study: the rows that each fit is trained on and tested on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...config import Study
from ...runtime.errors import InputError
from ..dataset import Dataset, RowMetadata, TableRole
from .splitter import NO_ROWS, Fold, Index, Splitter, TooFewRowsError

AssessmentName = Literal["holdout", "cross_fit", "walk_forward"]
MIN_HOLDOUT_POSITIVES = 800  # a quarter of this many is enough to test on; a table with fewer is cross-fitted
DEFAULT_TEST_SHARE = 0.25
DEFAULT_FOLD_COUNTS = {"holdout": 1, "cross_fit": 5, "walk_forward": 4}
# The test periods divide the later half of the rows, so that no tested fit has far fewer rows than the saved model.
WALK_FORWARD_TEST_SHARE = 0.5
MIN_POSITIVES_PER_PERIOD = 10  # with fewer, average precision within a period is biased upward


@dataclass(frozen=True, eq=False)
class OuterFold:
    fit_index: Index
    test_index: Index


@dataclass(frozen=True, eq=False)
class Assessment:
    name: AssessmentName
    folds: list[OuterFold]  # The last fold's fit is the saved model. It has test rows only in a hold-out.

    @property
    def tested_folds(self) -> list[OuterFold]:
        return [fold for fold in self.folds if len(fold.test_index)]

    @cached_property
    def test_index(self) -> Index:
        """The test rows of all folds, ascending."""
        return np.sort(np.concatenate([fold.test_index for fold in self.folds]))

    @cached_property
    def test_fold_numbers(self) -> NDArray[np.int16]:
        """The 1-based fold number of each row of `test_index`."""
        numbers = np.zeros(len(self.test_index), np.int16)
        for number, fold in enumerate(self.tested_folds, 1):
            numbers[self.test_index.searchsorted(fold.test_index)] = number
        return numbers


def get_requested_fold_count(study: Study, name: AssessmentName) -> int:
    return study.split.outer_folds or DEFAULT_FOLD_COUNTS[name]


def iter_assessments(dataset: Dataset, study: Study) -> Iterator[Assessment]:
    """Yield the assessment that `study` requests, and then the fallbacks to use if its fits have too few rows."""
    splitter, rows = Splitter(dataset.rows, dataset.gap), dataset.rows
    main_index, test_index, extra_index = (np.flatnonzero(rows.table_roles == table_role) for table_role in TableRole)
    is_holdout_requested = (
        len(test_index) > 0
        or study.split.test is not None
        or (study.extra_positives is not None and study.extra_positives.test is not None)
    )
    if len(test_index) and study.split.outer_folds:
        raise InputError(
            f"split.outer_folds={study.split.outer_folds} tests on rows of the main table, so it cannot be combined "
            "with `test_data`. Remove `outer_folds` or `test_data`.",
            code="outer_folds_with_test_data",
        )
    if study.time and not is_holdout_requested:
        yield from _iter_walk_forward_assessments(splitter, main_index, study)
    elif study.split.outer_folds or (
        not is_holdout_requested and rows.labels[main_index].sum() < MIN_HOLDOUT_POSITIVES
    ):
        fold_count = get_requested_fold_count(study, "cross_fit")
        folds = splitter.make_stratified_folds(main_index, fold_count, study.split_seed)
        # Extra positives are not representative, so they are used for training only.
        outer_folds = [
            _build_disjoint_fold(rows, np.append(fold.train, extra_index), fold.validation) for fold in folds
        ]
        final_fold = OuterFold(fit_index=np.append(main_index, extra_index), test_index=NO_ROWS)
        yield Assessment(name="cross_fit", folds=[*outer_folds, final_fold])
    else:
        holdout_fold = _build_holdout_fold(splitter, study, main_index, test_index, extra_index)
        yield Assessment(name="holdout", folds=[holdout_fold])


def _build_disjoint_fold(rows: RowMetadata, fit_index: Index, test_index: Index) -> OuterFold:
    """Return a fold without the fit rows that share a unit with a test row, as a duplicated extra positive may."""
    if rows.units is not None:
        fit_index = fit_index[~np.isin(rows.units[fit_index], rows.units[test_index])]
    return OuterFold(fit_index=fit_index, test_index=test_index)


def _build_holdout_fold(
    splitter: Splitter, study: Study, main_index: Index, test_index: Index, extra_index: Index
) -> OuterFold:
    fit_index = main_index
    test_share = DEFAULT_TEST_SHARE if study.split.test is None else study.split.test
    if len(test_index):
        fit_index = splitter.exclude_test_overlap(main_index, test_index)
    elif test_share:
        fit_index, test_index = splitter.split_holdout(main_index, test_share, study.split_seed)
    if study.extra_positives:
        extra_test_count = study.extra_positives.test or 0
        if extra_test_count > len(extra_index):
            raise InputError(
                f"extra_positives.test={extra_test_count} exceeds the {len(extra_index)} extra positives. Lower it.",
                code="too_few_extra_positives",
            )
        extra_index = np.random.default_rng(study.split_seed).permutation(extra_index)
        fold = _build_disjoint_fold(
            splitter.rows,
            np.concatenate([fit_index, extra_index[extra_test_count:]]),
            np.concatenate([test_index, extra_index[:extra_test_count]]),
        )
        fit_index, test_index = fold.fit_index, fold.test_index
    if len(test_index):
        splitter.require_both_classes(fit_index, development=fit_index, test=test_index)
    return OuterFold(fit_index=fit_index, test_index=np.sort(test_index))


def _iter_walk_forward_assessments(splitter: Splitter, index: Index, study: Study) -> Iterator[Assessment]:
    """Yield assessments in fallback order: fewer periods have more positives each, and a later start more fit rows."""

    def build_assessment(periods: list[Fold]) -> Assessment:
        for fold in periods:
            splitter.require_both_classes(index, development=fold.train, test=fold.validation)
        outer_folds = [OuterFold(fit_index=fold.train, test_index=fold.validation) for fold in periods]
        return Assessment(name="walk_forward", folds=[*outer_folds, OuterFold(fit_index=index, test_index=NO_ROWS)])

    for test_share in (WALK_FORWARD_TEST_SHARE, DEFAULT_TEST_SHARE):
        for period_count in range(get_requested_fold_count(study, "walk_forward"), 1, -1):
            periods = splitter.make_time_folds(index, period_count, test_share)
            min_positive_count = min(splitter.rows.labels[fold.validation].sum() for fold in periods)
            if study.split.outer_folds or period_count == 2 or min_positive_count >= MIN_POSITIVES_PER_PERIOD:
                try:
                    yield build_assessment(periods)
                except TooFewRowsError:
                    continue
    yield build_assessment(splitter.make_time_folds(index, 1, DEFAULT_TEST_SHARE))
