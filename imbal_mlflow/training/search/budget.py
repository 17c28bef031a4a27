"""The owner of the time limit: converts a limit on the whole command into folds, trials, seeds and deadlines.

The durations here are estimates for one core of a current server, measured with `benchmarks.limits`. They determine
only how the time is allocated, and none applies to a study without a time limit.
"""

import math
import statistics
import time
import timeit
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from joblib import cpu_count

from ...config import Study

DEFAULT_TRIALS = 20
# When each outer fold runs a separate search, the first few trials give nearly all of the improvement.
DEFAULT_TRIALS_WITH_OUTER_FOLDS = 8
MIN_IMPROVEMENT = 0.01  # relative to the objective value; the noise of a screened value is larger
# Trial limits under a time limit alone, for a family that does and one that does not average over seeds.
MAX_TRIALS_WITH_SEEDS = 10**6
MAX_TRIALS_WITHOUT_SEEDS = 20

FIXED_OVERHEAD_SECONDS = 7  # startup and shutdown of a command, in which no search runs
STUDY_LOGGING_SECONDS = 1.3  # includes feature importance
CANDIDATE_LOGGING_SECONDS = 0.15
EVALUATION_SECONDS_PER_ROW = 0.5e-6
MIN_FIT_SECONDS = 0.1
MIN_FIT_SECONDS_PER_CELL = 1.2e-8  # multiplied by `Family.cost`
PROBE_ITERATIONS, PROBE_REPEATS = 200_000, 3  # of the loop in `measure_slowdown`
PROBE_SECONDS = 0.0085  # duration of that loop on the reference core
SCORING_SHARE = 0.05  # of the search time, since a longer search leaves more trees to score and save
EPSILON_SECONDS = 1e-9  # avoids division by zero

# Thresholds in training cells, over all folds, per remaining second.
MORE_FOLDS_MAX_CELL_RATE, FEWER_FOLDS_MIN_CELL_RATE = 150_000, 400_000
HIGH_FIDELITY_MAX_CELL_RATE, LOW_FIDELITY_MIN_CELL_RATE = 250_000, 600_000
MIN_FOLDS, MAX_FOLDS = 3, 10
# Screening stops in time for TARGET_FULL_FITS full fits, but within these shares of the available time.
TARGET_FULL_FITS = 4
MIN_SCREENING_SHARE, MAX_SCREENING_SHARE = 0.15, 0.3
OVERRUN_CARRY_FRACTION = 0.5  # of the seconds by which a fit missed its deadline; deducted from the next budget


class Fidelity(Enum):
    SCREENING = auto()  # sufficient only for ranking trials
    LOW = auto()
    DEFAULT = auto()
    HIGH = auto()


@dataclass(frozen=True)
class Budget:
    """The trial count per candidate, and the `time.time()` value by which the work must end."""

    trials: int | None = None
    deadline: float = math.inf
    stops_on_plateau: bool = False

    @classmethod
    def from_study(cls, study: Study, *, fit_count: int, deadline: float = math.inf) -> Budget:
        """Use `study.trials` if it is set. Otherwise the time limit, or else a plateau, ends the search."""
        if study.trials or study.time_limit:
            return cls(trials=study.trials, deadline=deadline)
        trials = DEFAULT_TRIALS if fit_count == 1 else DEFAULT_TRIALS_WITH_OUTER_FOLDS
        return cls(trials=trials, deadline=deadline, stops_on_plateau=True)

    def has_plateaued(self, objective_values: Sequence[float]) -> bool:
        """Return whether the last `trials // 2` values improved by at most `MIN_IMPROVEMENT`. Higher is better."""
        window = (self.trials or 0) // 2
        if not self.stops_on_plateau or len(objective_values) <= window:
            return False
        previous_best = max(objective_values[:-window])
        return max(objective_values[-window:]) <= previous_best + MIN_IMPROVEMENT * abs(previous_best)

    @property
    def is_timed(self) -> bool:
        return self.deadline < math.inf

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    @property
    def is_expired(self) -> bool:
        return self.seconds_left < 0

    def compute_elapsed_fraction(self, start_time: float) -> float:
        """Return the share of the time from `start_time` to the deadline that has passed, or 0 without a deadline."""
        return (time.time() - start_time) / max(self.deadline - start_time, EPSILON_SECONDS)

    def carry_overrun(self, previous_seconds: float) -> float:
        """Return the seconds to reserve from the next budget, given that `previous_seconds` were from this one."""
        return max(0.0, previous_seconds - self.seconds_left) * OVERRUN_CARRY_FRACTION

    def has_time_for(self, seconds: float) -> bool:
        """Return whether work that starts now and takes `seconds` ends by the deadline."""
        return seconds <= self.seconds_left

    def allocate_fraction(self, fraction: float, *, reserved_seconds: float = 0.0) -> Budget:
        """Return a budget that starts now and lasts `fraction` of the remaining time, less `reserved_seconds`."""
        return (
            replace(self, deadline=time.time() + fraction * self.seconds_left - reserved_seconds)
            if self.is_timed
            else self
        )

    def get_max_trials(self, *, averages_seeds: bool) -> int:
        return self.trials or (MAX_TRIALS_WITH_SEEDS if averages_seeds else MAX_TRIALS_WITHOUT_SEEDS)

    def should_stop_screening(
        self, *, start_time: float, trial_count: int, full_fit_in_trials: float, averages_seeds: bool
    ) -> bool:
        """Return whether to stop after `trial_count` trials, if a full fit costs `full_fit_in_trials` trials."""
        elapsed, available = time.time() - start_time, self.deadline - start_time
        full_fit_seconds = elapsed / trial_count * full_fit_in_trials
        full_fit_count = TARGET_FULL_FITS if averages_seeds else 1
        if elapsed + full_fit_seconds > available or elapsed > MAX_SCREENING_SHARE * available:
            return True
        return elapsed + full_fit_count * full_fit_seconds > available and elapsed > MIN_SCREENING_SHARE * available

    def compute_affordable_fraction(self, seconds: float) -> float:
        """Return the fraction, in [0, 1], of `seconds` of work that can end by the deadline."""
        return min(1.0, max(0.0, self.seconds_left) / max(seconds, EPSILON_SECONDS))

    def choose_fidelity(self, cell_count: int) -> Fidelity:
        """Return the fidelity of a full fit on `cell_count` training cells."""
        if not self.is_timed:
            return Fidelity.DEFAULT
        if cell_count < self.seconds_left * HIGH_FIDELITY_MAX_CELL_RATE:
            return Fidelity.HIGH
        return Fidelity.LOW if cell_count > self.seconds_left * LOW_FIDELITY_MIN_CELL_RATE else Fidelity.DEFAULT


def choose_fold_count(default_count: int, *, time_limit: float | None, cell_count: int) -> int:
    """Adjust `default_count` to a time limit of `limit` seconds.

    `cells` is the row count of all fits of the study times the feature count. Spare time is best spent on more folds,
    because each fold's model then trains on more of the positives.
    """
    if time_limit is None:
        return default_count
    search_seconds = max(0.0, time_limit - FIXED_OVERHEAD_SECONDS)
    if (default_count - 1) * cell_count > search_seconds * FEWER_FOLDS_MIN_CELL_RATE:
        return min(default_count, MIN_FOLDS)
    return max(default_count, min(MAX_FOLDS, 1 + int(search_seconds * MORE_FOLDS_MAX_CELL_RATE / cell_count)))


def measure_slowdown() -> float:
    """Return the current slowdown relative to the reference core. It is at least 1, so a faster machine ends early."""
    durations = timeit.repeat(
        lambda: sum(number * number for number in range(PROBE_ITERATIONS)), number=1, repeat=PROBE_REPEATS
    )
    return max(1.0, statistics.median(durations) / PROBE_SECONDS)


def compute_search_deadline(
    time_limit: float | None,
    *,
    start_time: float,
    costs: list[float],
    fit_count: int,
    cell_count: int,
    evaluated_row_count: int,
) -> tuple[float, str]:
    """Return the deadline of the last search, and a warning if the time limit of `limit` seconds cannot be met.

    `costs` has the `Family.cost` of each candidate, and `cells` counts the training cells of all fits and folds.
    """
    if time_limit is None:
        return math.inf, ""
    slowdown, elapsed = measure_slowdown(), time.time() - start_time
    seconds_per_candidate = CANDIDATE_LOGGING_SECONDS + EVALUATION_SECONDS_PER_ROW * evaluated_row_count
    shutdown_seconds = slowdown * (STUDY_LOGGING_SECONDS + len(costs) * seconds_per_candidate)
    min_search_seconds = slowdown * sum(
        fit_count * MIN_FIT_SECONDS + cell_count * MIN_FIT_SECONDS_PER_CELL * cost for cost in costs
    )
    required_seconds = elapsed + shutdown_seconds + min_search_seconds / min(cpu_count(), len(costs))
    warning = ""
    if required_seconds > time_limit:
        warning = (
            f"A time limit of {time_limit:g} s cannot be kept: starting took {elapsed:.0f} s, and the least search on "
            f"this table brings that to about {math.ceil(required_seconds)} s. Going on with that least search."
        )
    search_seconds = (max(time_limit, required_seconds) - elapsed - shutdown_seconds) * (1 - SCORING_SHARE / fit_count)
    return time.time() + search_seconds, warning
