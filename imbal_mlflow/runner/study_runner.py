"""Run a study from its settings to its logged result."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ..config import Study, load_study
from ..config.sections import resolve_environment_reference
from ..report.progress import ProgressCallback
from ..runtime.errors import ImbalError, InputError, ServiceError
from ..runtime.schema.cells import to_pandas
from ..study.outer_loop import compute_deadline, run_plan
from ..study.plan import plan_study
from ..study.repeats import attach_repeats, offset_seeds, summarize_repeat
from ..tracking.commands import format_command
from ..tracking.run_logging import DESCRIPTION_TAG, log_batch, open_run
from ..tracking.store import STORE_ERRORS, connect_to_store, translate_store_error
from ..training.search.budget import Budget
from ..training.search.parallel import limit_native_threads
from .definition import check_definition_unchanged, get_interrupted_study, load_definition, log_definition
from .heartbeat import send_heartbeats
from .recording import log_study
from .result import TrackedStudy
from .trial_journal import TrialJournal

type TableLike = str | Path | pd.DataFrame | Mapping[str, Any]
type StudyLike = str | Path | Study | Mapping[str, Any] | None


def run_study(
    study: StudyLike = None,
    *,
    data: TableLike | None = None,
    test_data: TableLike | None = None,
    experiment: str | None = None,
    scheduler: str | None = None,
    resume: str | None = None,
    quiet: bool = False,
    **overrides: Any,
) -> TrackedStudy:
    """Compare imbalance strategies on a table, and log the study to MLflow.

    Parameters
    ----------
    study : path or mapping, optional
        A study file, or its keys. Without it and without `data`, the table is generated.
    data, test_data : path or table, optional
        A pandas, Polars or Arrow table, or a file. `test_data` holds user-supplied test rows.
    experiment : str, optional
        The MLflow experiment, which is created if it does not exist.
    scheduler : str, optional
        The address of a Dask cluster to search on.
    resume : str, optional
        The run id of an interrupted study to continue.
    quiet : bool, default=False
        Whether to hide progress output.
    **overrides
        Any key of a study file, such as `target`, `prevalence` or `threshold`.

    Returns
    -------
    TrackedStudy
        The verdict, the winner, its model and the runs.

    Raises
    ------
    InputError
        If the table or a setting is invalid, or a check stops the study.
    ServiceError
        If the tracking store, the disk or the cluster fails.

    Examples
    --------
    >>> result = im.run_study(data="payments.csv", target="fraud", prevalence=0.002)
    >>> result.winner
    'xgboost/none'
    """
    runner = StudyRunner(
        experiment=experiment, scheduler=scheduler, resume=resume, progress=ProgressCallback(quiet=quiet)
    )
    return runner(study, overrides | {"data": to_pandas(data), "test_data": to_pandas(test_data)})


@dataclass(frozen=True, kw_only=True)
class StudyRunner:
    """Plans, runs and logs a study. `resume` is the run id of an interrupted study to continue."""

    experiment: str | None = None
    scheduler: str | None = None
    resume: str | None = None
    progress: ProgressCallback = field(default_factory=ProgressCallback)
    start_time: float = field(default_factory=time.time)  # the Unix time from which `time_limit` counts

    def __call__(self, study: StudyLike, overrides: Mapping[str, Any]) -> TrackedStudy:
        frames = {key: value for key, value in overrides.items() if isinstance(value, pd.DataFrame)}
        with connect_to_store():
            interrupted_run = get_interrupted_study(self.resume) if self.resume else None
            if interrupted_run and study is None:
                study = load_definition(interrupted_run)
                if "data" not in study and overrides.get("data") is None:
                    raise InputError(
                        f"The study {self.resume} was started with a DataFrame as `data`. Pass the same `data` again.",
                        code="resume_requires_data",
                    )
            # A DataFrame goes directly to `plan_study`, and replaces the source that the study file names.
            cleared_sources = dict.fromkeys(frames)
            settings = load_study(study, **{**overrides, **cleared_sources}).model_copy(update=cleared_sources)
            plan = plan_study(settings, **frames)
            self.progress.print_plan(plan.metadata)
            if interrupted_run:
                check_definition_unchanged(interrupted_run, plan)
                run_name, experiment = interrupted_run.info.run_name, None
            else:
                run_name, experiment = plan.metadata.title, self.experiment
            with open_run(run_name, "study", experiment=experiment, run_id=self.resume) as run:
                if not interrupted_run:
                    log_definition(run, plan)
                journal = TrialJournal(run, plan.metadata.objective.metric)
                with (
                    self._enable_resume(run.info.run_id),
                    journal.open_child_runs(plan.candidates),
                    limit_native_threads(),
                ):
                    deadline, warning = compute_deadline(plan, self.start_time)
                    if warning:
                        self.progress.print_note(warning)
                    first_deadline = Budget(deadline=deadline).allocate_fraction(1 / settings.repeats).deadline
                    result = run_plan(plan, [journal, self.progress], deadline=first_deadline, scheduler=self._address)
                    del plan  # Release the table that it references.
                    repeat_summaries = list(self._run_repeats(settings, frames, deadline))
                    self.progress.stop_progress()
                    return log_study(attach_repeats(result, repeat_summaries), run, journal)

    @property
    def _address(self) -> str | None:
        return resolve_environment_reference(self.scheduler) if self.scheduler else None

    @contextmanager
    def _enable_resume(self, run_id: str) -> Iterator[None]:
        """Send heartbeats for `run_id`, and state the --resume option after an interrupt or a service failure.

        The run's description holds the resume command from the start, in case the process is killed.
        """
        description = (
            "This study has not finished. If it has stopped, continue it with:\n\n    "
            f"{format_command('run', '--resume', run_id)}"
        )
        try:
            with send_heartbeats(run_id):
                log_batch(run_id, tags={DESCRIPTION_TAG: description})
                self.progress.print_note(f"Study {run_id}")
                yield
        except (ServiceError, *STORE_ERRORS) as error:
            cause = error if isinstance(error, ImbalError) else translate_store_error(error)
            raise ServiceError(f"{cause} Then continue with --resume {run_id}", code=cause.code) from None
        except KeyboardInterrupt:
            self.progress.print_note(f"Interrupted. Continue with --resume {run_id}")
            raise
        finally:
            self.progress.stop_progress()

    def _run_repeats(self, study: Study, frames: dict[str, pd.DataFrame], deadline: float) -> Iterator[pd.DataFrame]:
        """Yield the summary of each repeat after the first. Each gets an equal share of the time until `deadline`."""
        for index in range(1, study.repeats):
            self.progress.print_note(f"Repeat {index + 1} of {study.repeats}.")
            plan = plan_study(offset_seeds(study, index), **frames)
            repeat_deadline = Budget(deadline=deadline).allocate_fraction(1 / (study.repeats - index)).deadline
            yield summarize_repeat(run_plan(plan, [self.progress], deadline=repeat_deadline, scheduler=self._address))
