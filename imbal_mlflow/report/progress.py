"""Progress output of a study: a bar on a terminal, and plain lines in a log."""

import time

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ..study.metadata import StudyMetadata
from ..study.outer_loop import StudyCallback
from ..study.plan import Plan
from ..training.candidates import Candidate
from ..training.search.budget import Budget
from ..training.search.loop import SearchCallback, SearchOutcome, Trial
from .terminal import create_console, print_text, show_counts, show_findings

LOG_INTERVAL_SECONDS = 15  # without a bar, a status line is printed after this long with no output
BAR_REFRESHES_PER_SECOND = 4


class ProgressCallback(StudyCallback, SearchCallback):
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = create_console(stderr=True)
        self._console.quiet = quiet
        columns = (TextColumn("Searching"), BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
        self._bar = Progress(
            *columns,
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            refresh_per_second=BAR_REFRESHES_PER_SECOND,
        )
        self._task_id = self._bar.add_task("")
        self._reported_failures: set[str] = set()
        self._last_print_time = time.time()

    def print_note(self, text: str) -> None:
        print_text(self._console, text)
        self._last_print_time = time.time()

    def print_plan(self, metadata: StudyMetadata) -> None:
        show_counts(self._console, metadata)
        show_findings(self._console, metadata.findings)

    def on_study_start(self, plan: Plan, budget: Budget) -> None:
        candidates = [candidate for candidate in plan.candidates if not candidate.skip_reason]
        tunable_count = sum(bool(candidate.space) or candidate.searches_ratio for candidate in candidates)
        self._budget = budget
        self._start_time = time.time()
        self._fit_count = len(plan.assessment.folds)
        self._total_searches = self._fit_count * len(candidates)
        self._total_steps = self._total_searches + self._fit_count * tunable_count * (budget.trials or 0)
        self._completed_searches = 0
        self._completed_trials = 0
        if not tunable_count:
            budget_clause = "with fixed parameters"
        elif budget.is_timed:
            budget_clause = "within the time limit"
        elif budget.stops_on_plateau:
            budget_clause = f"up to {budget.trials} trials each"
        else:
            budget_clause = f"{budget.trials} trials each"
        fits_clause = f", in each of {self._fit_count} fits" if self._fit_count > 1 else ""
        self.print_note(f"Searching {len(candidates)} candidates, {budget_clause}{fits_clause}.")
        self._bar.start()

    def create_fit_callback(self, outer_fold: int | None) -> SearchCallback:
        if self._bar.disable and self._fit_count > 1:
            purpose = f"for outer fold {outer_fold}" if outer_fold else "the saved models"
            self.print_note(f"[{outer_fold or self._fit_count}/{self._fit_count}] Fitting {purpose}")
        return self

    def on_trial_end(self, candidate: Candidate, trial: Trial) -> None:
        self._completed_trials += 1
        if trial.failure and trial.failure not in self._reported_failures:
            self._reported_failures.add(trial.failure)
            self.print_note(f"{candidate.name}: trial {trial.number + 1} failed: {trial.failure}")
        self._update_progress()

    def on_search_end(self, outcome: SearchOutcome) -> None:
        self._completed_searches += 1
        if self._budget.stops_on_plateau and outcome.trials:
            self._total_steps -= (self._budget.trials or 0) - len(outcome.trials)
        if self._bar.disable and self._fit_count == 1:
            status = "fitted" if outcome.fit else "failed"
            if len(outcome.trials) > 1:
                status += f" after {len(outcome.trials)} trials"
            self.print_note(f"[{self._completed_searches}/{self._total_searches}] {outcome.candidate.name} {status}")
        self._update_progress()

    def stop_progress(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _update_progress(self) -> None:
        completed_steps = self._completed_trials + self._completed_searches
        step_fraction = 0 if self._budget.is_timed else completed_steps / self._total_steps
        time_fraction = self._budget.compute_elapsed_fraction(self._start_time)
        status = f"{self._completed_trials} trials, {self._completed_searches} of {self._total_searches} models fitted"
        self._bar.update(self._task_id, completed=100 * min(1, max(step_fraction, time_fraction)), description=status)
        if self._bar.disable and time.time() - self._last_print_time > LOG_INTERVAL_SECONDS:
            self.print_note(f"{status}.")
