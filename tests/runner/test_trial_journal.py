"""Buffering of trials before they are written to the store."""

from types import SimpleNamespace

from imbal_mlflow.runner.trial_journal import TrialJournal
from imbal_mlflow.training.search.loop import SearchOutcome, Trial


def test_trials_are_flushed_at_the_duration_threshold_and_at_search_end():
    batches, candidate = [], SimpleNamespace(name="logistic/none")

    def write_trials(candidate_name, outer_fold, trials):
        batches.append([trial.number for trial in trials])

    callback = TrialJournal.create_fit_callback(SimpleNamespace(write_trials=write_trials), None)
    for number, seconds in enumerate([0.1, 0.1, 0.1, 2.0, 0.1]):  # FLUSH_THRESHOLD_SECONDS is 0.25.
        callback.on_trial_end(candidate, Trial(number=number, params={}, value=0.5, seconds=seconds))
    assert batches == [[0, 1, 2], [3]]
    callback.on_search_end(SearchOutcome(candidate))
    assert batches == [[0, 1, 2], [3], [4]]
