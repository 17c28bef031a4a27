"""Log each trial as a metric step during the search. A resumed study replays its trials from the same record."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import mlflow
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Run

from ..runtime.metrics.formulas import METRICS
from ..study.outer_loop import StudyCallback
from ..tracking.queries import list_candidate_runs
from ..tracking.run_logging import KIND_TAG, PARENT_TAG, create_metric, get_terminal_status, log_batch
from ..tracking.score_files import FORMAT_TAG
from ..training.candidates import Candidate
from ..training.search.loop import SearchCallback, SearchOutcome, Trial

type TrialValues = dict[tuple[str, int | None], list[float]]  # by candidate name and outer fold

INHERITED_TAGS = ("mlflow.user", "mlflow.source.name", "mlflow.source.type", "mlflow.source.git.commit")
# MLflow's plots default to a run's first metric, which must be that of the saved model's search. So the trials of an
# outer fold are stored in tags of the study run, named PREFIX + "CANDIDATE_INDEX.FOLD.PAGE", and become metrics later.
PENDING_TAG_PREFIX = "imbal.trials."
TRIALS_PER_TAG = 150
# A write can take longer than a fast trial, so trials are buffered until their total duration reaches this.
FLUSH_THRESHOLD_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class _FitJournal(SearchCallback):
    """Buffers the trials of one fit, and writes them to `journal`."""

    journal: TrialJournal
    outer_fold: int | None
    buffered_trials: dict[str, list[Trial]] = field(default_factory=dict)  # by candidate name

    def get_recorded_values(self, candidate: Candidate) -> Sequence[float]:
        return self.journal.recorded_values.get((candidate.name, self.outer_fold), ())

    def on_trial_end(self, candidate: Candidate, trial: Trial) -> None:
        trials = self.buffered_trials.setdefault(candidate.name, [])
        trials.append(trial)
        if sum(buffered_trial.seconds for buffered_trial in trials) >= FLUSH_THRESHOLD_SECONDS:
            self._flush_trials(candidate.name)

    def on_search_end(self, outcome: SearchOutcome) -> None:
        self._flush_trials(outcome.candidate.name)

    def _flush_trials(self, candidate_name: str) -> None:
        if trials := self.buffered_trials.pop(candidate_name, None):
            self.journal.write_trials(candidate_name, self.outer_fold, trials)


class TrialJournal(StudyCallback):
    """Manages the child runs of `study_run`, and records each trial's value of the metric `objective`."""

    def __init__(self, study_run: Run, objective: str) -> None:
        self._study_run = study_run
        self._metric_name = f"trial_{objective}"
        self._objective_sign = METRICS[objective].sign
        self._client = MlflowClient()
        self.run_ids: dict[str, str] = {}  # by candidate name
        self.recorded_values: TrialValues = {}  # loaded from an interrupted study
        self._trial_values: TrialValues = {}
        self._pending_tags = {key for key in study_run.data.tags if key.startswith(PENDING_TAG_PREFIX)}
        self._open_run_ids: list[str] = []

    @contextmanager
    def open_child_runs(self, candidates: Sequence[Candidate]) -> Iterator[None]:
        """Create a run for each candidate that is not skipped. On an exception, terminate the runs still open."""
        try:
            self._create_child_runs([candidate for candidate in candidates if not candidate.skip_reason])
            yield
        except BaseException as error:
            with suppress(Exception):
                for run_id in self._open_run_ids:
                    self._client.set_terminated(run_id, get_terminal_status(error))
            raise

    def create_fit_callback(self, outer_fold: int | None) -> SearchCallback:
        return _FitJournal(journal=self, outer_fold=outer_fold)

    def write_trials(self, candidate_name: str, outer_fold: int | None, trials: Sequence[Trial]) -> None:
        """Record consecutive `trials`: as metric steps if `outer_fold` is None, else in pending tags."""
        values = self._trial_values.setdefault((candidate_name, outer_fold), [])
        values[trials[0].number :] = [trial.value for trial in trials]
        new_trials = [trial for trial in trials if not trial.replayed]
        if outer_fold is None:
            metrics = [create_metric(self._metric_name, trial.value, trial.number) for trial in new_trials]
            log_batch(self.run_ids[candidate_name], metrics=metrics)
            return
        for page in sorted({trial.number // TRIALS_PER_TAG for trial in new_trials}):
            tag = f"{PENDING_TAG_PREFIX}{list(self.run_ids).index(candidate_name)}.{outer_fold}.{page}"
            self._pending_tags.add(tag)
            page_json = json.dumps(values[page * TRIALS_PER_TAG : (page + 1) * TRIALS_PER_TAG])
            self._client.set_tag(self._study_run.info.run_id, tag, page_json, synchronous=True)

    def build_final_metrics(self, candidate_name: str) -> list[Metric]:
        """Return the candidate's unlogged steps: the trials of its outer folds, and a final step for each search.

        The final step repeats the best value, because the UI shows a metric's last value with the chosen parameters.
        """
        metrics = []
        for (name, outer_fold), values in self._trial_values.items():
            if name != candidate_name:
                continue
            # The UI groups the metrics that share a prefix into one section.
            key = f"outer_fold_{outer_fold}/{self._metric_name}" if outer_fold else self._metric_name
            best_value = self._objective_sign * np.fmax.reduce(self._objective_sign * np.array(values))
            steps = [create_metric(key, value, step) for step, value in enumerate([*values, best_value])]
            metrics += steps if outer_fold else steps[-1:]
        return metrics

    def delete_pending_tags(self) -> None:
        """Delete the tags that hold outer-fold trials. Call it after every candidate's final metrics are logged."""
        for tag in self._pending_tags:
            self._client.delete_tag(self._study_run.info.run_id, tag)

    def close_run(self, candidate_name: str, status: str) -> None:
        self._client.set_terminated(self.run_ids[candidate_name], status)
        self._open_run_ids.remove(self.run_ids[candidate_name])

    def _create_child_runs(self, candidates: Sequence[Candidate]) -> None:
        # The child runs of an interrupted study may be partly written, and MLflow parameters are immutable.
        # So their trials are copied to new runs, and they are deleted only after that. A run whose model is in the
        # registry is kept, but is no longer a candidate.
        stale_runs = list_candidate_runs(self._study_run)
        self._load_recorded_values(stale_runs, candidates)
        study_info = self._study_run.info
        tags = {name: value for name, value in self._study_run.data.tags.items() if name in INHERITED_TAGS}
        tags |= {KIND_TAG: "candidate", PARENT_TAG: study_info.run_id}
        for candidate in candidates:
            run_id = self._client.create_run(study_info.experiment_id, None, tags, candidate.name).info.run_id
            self.run_ids[candidate.name] = run_id
            self._open_run_ids.append(run_id)
            if values := self.recorded_values.get((candidate.name, None), []):
                metrics = [create_metric(self._metric_name, value, step) for step, value in enumerate(values)]
                log_batch(run_id, metrics=metrics)
        registered_runs = [run for run in stale_runs if _has_registered_model(run)]
        for run in registered_runs:
            log_batch(run.info.run_id, tags={KIND_TAG: "superseded"})
        if unregistered_runs := [run for run in stale_runs if run not in registered_runs]:
            self._delete_runs(unregistered_runs)

    def _load_recorded_values(self, stale_runs: Sequence[Run], candidates: Sequence[Candidate]) -> None:
        """Fill `recorded_values` from the metric history of `stale_runs` and from the pending tags."""
        for run in stale_runs:
            history = self._client.get_metric_history(run.info.run_id, self._metric_name)
            values_by_step = {metric.step: metric.value for metric in history}
            values = [values_by_step[step] for step in sorted(values_by_step)]
            if FORMAT_TAG in run.data.tags:
                values = values[:-1]  # The final step repeats the best value, and is not a trial.
            key = (run.info.run_name, None)
            self.recorded_values[key] = max(values, self.recorded_values.get(key, []), key=len)
        tags_by_page = {
            tuple(map(int, tag.removeprefix(PENDING_TAG_PREFIX).split("."))): tag for tag in self._pending_tags
        }
        for (candidate_index, outer_fold, _), tag in sorted(tags_by_page.items()):
            page_values = json.loads(self._study_run.data.tags[tag])
            self.recorded_values.setdefault((candidates[candidate_index].name, outer_fold), []).extend(page_values)

    def _delete_runs(self, runs: Sequence[Run]) -> None:
        """Delete `runs` and the models that they logged."""
        run_ids = {run.info.run_id for run in runs}
        for model in mlflow.search_logged_models([self._study_run.info.experiment_id], output_format="list"):
            if model.source_run_id in run_ids:
                self._client.delete_logged_model(model.model_id)
        for run in runs:
            self._client.set_terminated(run.info.run_id, "KILLED")
            self._client.delete_run(run.info.run_id)


def _has_registered_model(run: Run) -> bool:
    if not run.outputs or not run.outputs.model_outputs:
        return False
    try:
        return bool(mlflow.search_model_versions(max_results=1, filter_string=f"run_id = '{run.info.run_id}'"))
    except mlflow.MlflowException:  # Unity Catalog cannot search by run, so the model may be registered.
        return True
