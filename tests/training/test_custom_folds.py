"""Validation folds from a scikit-learn splitter, passed as `cv`."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, RepeatedStratifiedKFold, TimeSeriesSplit
from support import SINGLE_CANDIDATE, generate_table, raises_error, run_untracked

import imbal_mlflow as im

ROWS = generate_table()
ROWS_WITH_ROLES = ROWS.assign(site=np.arange(len(ROWS)) // 30, t=np.arange(len(ROWS))[::-1])


def fit_winner(rows, **settings):
    return run_untracked(rows, **SINGLE_CANDIDATE, **settings).winner


def test_repeated_folds_add_members_without_narrowing_intervals():
    repeated, single = (
        fit_winner(ROWS, cv=RepeatedStratifiedKFold(n_splits=3, n_repeats=repeat_count, random_state=0))
        for repeat_count in (4, 1)
    )
    assert (len(repeated.model.members), len(single.model.members)) == (12, 3)
    actual, expected = (winner.validation.estimates["roc_auc"] for winner in (repeated, single))
    assert actual.high - actual.low == pytest.approx(expected.high - expected.low, rel=0.25)


def test_group_splitter_gives_one_member_per_fold():
    winner = fit_winner(ROWS_WITH_ROLES, group="site", drop=["t"], cv=GroupKFold(4))
    assert len(winner.model.members) == 4


def test_time_series_splitter_sets_the_inner_folds():
    winner = fit_winner(ROWS_WITH_ROLES, time="t", drop=["site"], cv=TimeSeriesSplit(2))
    assert len(winner.inner_folds) == 2 + 1


@pytest.mark.parametrize(("roles", "code"), [({"group": "site"}, "cv_group_overlap"), ({"time": "t"}, "cv_time_order")])
def test_splitter_that_ignores_groups_or_time_is_rejected(roles, code):
    with raises_error(im.InputError, code):
        fit_winner(ROWS_WITH_ROLES, cv=KFold(3, shuffle=True, random_state=0), **roles)
