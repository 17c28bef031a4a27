"""One candidate's search: screen trials, then fit the best of them in full."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ..candidates import Candidate
from ..families.base import FitError
from .budget import Budget
from .tasks import FullFit, Workspace, fit_candidate, screen_trial
from .tpe import Proposer

# Runs `task(workspace, *arguments)`, in this process or on a cluster.
Runner = Callable[..., Any]
MAX_FULL_FIT_ATTEMPTS = 3


class SearchCancelledError(Exception):
    """The search was cancelled by an error or an interrupt elsewhere in the study."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    number: int
    params: dict[str, Any]
    value: float  # the objective value at screening fidelity
    failure: str = ""
    replayed: bool = False
    seconds: float = field(default=0.0, compare=False)


@dataclass(frozen=True, eq=False)
class SearchOutcome:
    candidate: Candidate
    _: KW_ONLY
    trials: list[Trial] = field(default_factory=list)
    fit: FullFit | None = None
    failure: str = ""


class SearchCallback:
    """Receives the progress of one fit's searches, from several threads. The base class ignores it."""

    def get_recorded_values(self, candidate: Candidate) -> Sequence[float]:
        """Return the objective values of the trials that an interrupted run completed."""
        return ()

    def on_trial_end(self, candidate: Candidate, trial: Trial) -> None: ...
    def on_search_end(self, outcome: SearchOutcome) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Search:
    workspace: Workspace
    run_task: Runner
    callbacks: Sequence[SearchCallback]

    def __call__(self, candidate: Candidate, budget: Budget) -> SearchOutcome:
        outcome = self._search_candidate(candidate, budget)
        for callback in self.callbacks:
            callback.on_search_end(outcome)
        return outcome

    def _search_candidate(self, candidate: Candidate, budget: Budget) -> SearchOutcome:
        trials = self._screen_trials(candidate, budget) if candidate.space else []
        to_maximized = self.workspace.objective.to_maximized
        ranked_trials = sorted(
            (trial for trial in trials if not trial.failure), key=lambda trial: -to_maximized(trial.value)
        )
        min_trial_seconds = min((trial.seconds for trial in ranked_trials if not trial.replayed), default=0)
        full_fit_seconds = min_trial_seconds * self.workspace.estimate_full_fit_cost(candidate)
        if trials:
            param_sets = [trial.params for trial in ranked_trials[:MAX_FULL_FIT_ATTEMPTS]]
            failure = f"every trial failed, the first with: {trials[0].failure}"
        else:
            param_sets, failure = [candidate.params], ""
        for params in param_sets:
            row_fraction = budget.compute_affordable_fraction(full_fit_seconds)
            fit, failure = self._execute_task(fit_candidate, candidate, params, budget, row_fraction)
            if not failure:
                return SearchOutcome(candidate, trials=trials, fit=fit)
        return SearchOutcome(candidate, trials=trials, failure=failure)

    def _screen_trials(self, candidate: Candidate, budget: Budget) -> list[Trial]:
        proposer = Proposer(candidate.space, self.workspace.seed)
        start_time = time.time()
        averages_seeds = candidate.family.is_stochastic
        to_maximized = self.workspace.objective.to_maximized
        recorded_values = [value for callback in self.callbacks for value in callback.get_recorded_values(candidate)]
        full_fit_in_trials = self.workspace.estimate_full_fit_cost(candidate)
        trials: list[Trial] = []
        for number in range(budget.get_max_trials(averages_seeds=averages_seeds)):
            if number >= max(1, len(recorded_values)) and budget.should_stop_screening(
                start_time=start_time,
                trial_count=number,
                full_fit_in_trials=full_fit_in_trials,
                averages_seeds=averages_seeds,
            ):
                break
            params = candidate.params | proposer.propose_params()
            trial_start_time = time.time()
            is_replayed = number < len(recorded_values)
            if is_replayed and not math.isnan(recorded_values[number]):
                value, failure = recorded_values[number], ""
            else:
                value, failure = self._execute_task(screen_trial, candidate, params, budget)
            if not failure and math.isnan(value):
                failure = "the objective is undefined"
            trial = Trial(
                number=number,
                params=params,
                value=math.nan if failure else value,
                failure=failure,
                replayed=is_replayed,
                seconds=time.time() - trial_start_time,
            )
            proposer.record_loss(-to_maximized(trial.value))
            trials.append(trial)
            for callback in self.callbacks:
                callback.on_trial_end(candidate, trial)
            if budget.has_plateaued([to_maximized(completed.value) for completed in trials]):
                break
        return trials

    def _execute_task(self, task: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
        """Return the result of `task` and an empty string, or None and the message of its `FitError`."""
        if not self.workspace.is_cancelled:
            try:
                outcome = self.run_task(task, *arguments), ""
            except FitError as error:
                outcome = None, str(error)
            # The result of a task that was cancelled while running is incomplete.
            if not self.workspace.is_cancelled:
                return outcome
        raise SearchCancelledError
