"""The hyperparameter search without a deadline: proposals, objectives, failed trials and plateaus."""

from unittest.mock import Mock

import numpy as np
import pytest
from hyperopt import tpe
from support import SINGLE_CANDIDATE, generate_table, raises_error, run_untracked

from imbal_mlflow import InputError
from imbal_mlflow.training.search.budget import Budget

ROWS = generate_table(2000)


def search_penalties(choices):
    families = {"logistic": {"params": {"C": {"choices": choices}}}}
    return run_untracked(ROWS, families=families, strategies=["none"], trials=6)


def test_default_budget_has_tpe_trials_after_the_random_ones(monkeypatch):
    suggest_random = Mock(wraps=tpe.rand.suggest)
    monkeypatch.setattr(tpe.rand, "suggest", suggest_random)
    trials = run_untracked(ROWS, **SINGLE_CANDIDATE | {"trials": None}).winner.trials
    assert 0 < suggest_random.call_count <= len(trials) - 5


@pytest.mark.parametrize(
    ("objective", "select_best"), [("roc_auc", max), ("brier", min), ("log_loss", min), ("f1", max)]
)
def test_best_trial_is_selected_in_the_direction_of_the_objective(objective, select_best):
    families = {"logistic": {"params": {"C": {"choices": [1e-12, 1.0]}, "solver": "saga", "max_iter": 50}}}
    result = run_untracked(
        ROWS, objective=objective, families=families, strategies=["none"], trials=6, calibration="none"
    )
    values = {trial.params["C"]: trial.value for trial in result.winner.trials}
    assert len(values) == len(set(values.values())) == 2
    assert result.winner.params["C"] == select_best(values, key=values.get)


def test_failed_trial_records_its_cause():
    assert any("'C' parameter" in trial.failure for trial in search_penalties([-1, 1]).winner.trials)


def test_failure_of_all_trials_raises_with_the_cause():
    with raises_error(InputError, "all_candidates_failed", "logistic/none", "'C' parameter"):
        search_penalties([-1, -2])


def test_search_stops_on_a_plateau_unless_trials_is_set():
    settings = {"families": ["logistic"], "strategies": ["none"], "split": {"test": 0.25, "folds": 2}}
    default_trials, explicit_trials = (
        run_untracked(generate_table(), trials=trial_count, **settings).winner.trials for trial_count in (None, 20)
    )
    assert 10 < len(default_trials) < 20
    assert len(explicit_trials) == 20
    assert explicit_trials[: len(default_trials)] == default_trials


def test_improving_or_failed_trials_are_not_a_plateau():
    budget = Budget(20, stops_on_plateau=True)
    assert budget.has_plateaued([0.5] * 11)
    assert not budget.has_plateaued([0.5] * 10 + [0.52])
    assert not budget.has_plateaued([-np.inf] * 11)
