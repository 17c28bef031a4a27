"""The search under a deadline, on a fake clock, so that no result depends on the speed of the machine."""

import math
from types import SimpleNamespace

import pytest
from support import SINGLE_CANDIDATE, build_plan, generate_table, get_codes

from imbal_mlflow.study import outer_loop
from imbal_mlflow.training.search import budget, loop, tasks

ROWS = generate_table(2000)
START_TIME = 1000.0
SECONDS_PER_TRIAL = 1.0
MAX_TRIALS = 20


class FakeClock(outer_loop.StudyCallback, loop.SearchCallback):
    """A clock that starts at `START_TIME`, and advances only by `SECONDS_PER_TRIAL` at the end of each trial."""

    def __init__(self):
        self.trials = []

    def get_time(self):
        return START_TIME + SECONDS_PER_TRIAL * len(self.trials)

    def create_fit_callback(self, outer_fold):
        return self

    def on_trial_end(self, candidate, trial):
        self.trials.append(trial)


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    for module in (budget, loop, tasks):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=clock.get_time))
    return clock


def run_until(deadline, clock, **settings):
    plan = build_plan(ROWS, **SINGLE_CANDIDATE | {"trials": MAX_TRIALS} | settings)
    return outer_loop.run_plan(plan, [clock], deadline=deadline)


# Screening stops after the first trial that ends beyond MAX_SCREENING_SHARE (30%) of the available time.
@pytest.mark.parametrize(("available_seconds", "trial_count"), [(15, 5), (45, 14), (math.inf, MAX_TRIALS)])
def test_deadline_determines_the_trial_count(clock, available_seconds, trial_count):
    deadline = START_TIME + available_seconds
    result = run_until(deadline, clock)
    assert len(result.winner.trials) == trial_count
    assert clock.get_time() == START_TIME + trial_count * SECONDS_PER_TRIAL < deadline
    assert "cut_short" not in get_codes(result.findings)


def test_every_candidate_gets_trials_and_a_model_before_the_deadline(clock):
    deadline = START_TIME + 30
    # A full fit takes no time on this clock, so without a fixed `random_state` it would average the maximum of seeds.
    families = {"logistic": None, "xgboost": {"params": {"random_state": 0}}}
    result = run_until(deadline, clock, families=families, strategies=["none", "smote"])
    assert clock.get_time() < deadline
    assert len(result.candidates) == 4
    for candidate in result.candidates:
        # The candidates of a family share the clock from concurrent threads, so their exact trial counts vary.
        assert 0 < len(candidate.trials) < MAX_TRIALS
        assert candidate.test.estimates["roc_auc"].estimate > 0.8


def test_expired_deadline_gives_one_trial_and_a_truncated_fit(clock):
    expired = run_until(START_TIME - 1, clock)
    unexpired = run_until(START_TIME + 600, clock)
    assert (len(expired.winner.trials), len(unexpired.winner.trials)) == (1, MAX_TRIALS)
    assert get_codes(expired.findings) - get_codes(unexpired.findings) == {"cut_short"}
    assert expired.winner.test.estimates["roc_auc"].estimate > 0.8


def test_time_reserved_for_logging_scales_with_the_slowdown(clock, monkeypatch):
    def compute_reserved_seconds(slowdown):
        monkeypatch.setattr(budget, "measure_slowdown", lambda: slowdown)
        deadline, _ = budget.compute_search_deadline(
            60, start_time=START_TIME, costs=[1], fit_count=100, cell_count=0, evaluated_row_count=0
        )
        return START_TIME + 60 - deadline

    assert compute_reserved_seconds(1) > 0
    assert compute_reserved_seconds(2) == pytest.approx(2 * compute_reserved_seconds(1), rel=0.05)
