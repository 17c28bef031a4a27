"""Runs a `Plan`: fits and scores each outer fold, then evaluates the study."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace

from ..data.splits.assessment import OuterFold
from ..runtime.metrics.scores import Array
from ..runtime.models.saved_model import SavedModel, predict_raw_scores
from ..stats.runs import FoldTuning
from ..training.candidates import Candidate
from ..training.fit import FitResult, fit_candidates
from ..training.search.budget import Budget, compute_search_deadline
from ..training.search.loop import SearchCallback, SearchCancelledError, Trial
from ..training.search.parallel import limit_native_threads, map_in_threads
from .importance import score_permutations
from .plan import Plan
from .result import StudyResult
from .scoring import FoldResult, FoldScores, evaluate_study


class StudyCallback:
    """Receives the progress events of a study. The base class ignores them."""

    def on_study_start(self, plan: Plan, budget: Budget) -> None: ...

    def create_fit_callback(self, outer_fold: int | None) -> SearchCallback:
        """Return the callback of a fit that is starting. `outer_fold` is 1-based, or None for the saved model's fit."""
        return SearchCallback()


def compute_deadline(plan: Plan, started: float) -> tuple[float, str]:
    """Return the deadline of the last search, and a warning if `study.time_limit` cannot be met."""
    study, counts = plan.metadata.study, plan.metadata.counts
    return compute_search_deadline(
        study.time_limit,
        start_time=started,
        costs=[candidate.family.cost for candidate in plan.candidates if not candidate.skip_reason],
        fit_count=study.repeats * len(plan.assessment.folds),
        cell_count=study.repeats * sum(plan.training_cells),
        evaluated_row_count=sum(counts["test"].values()) + sum(counts["validation"].values()),
    )


def run_plan(
    plan: Plan, callbacks: Sequence[StudyCallback] = (), *, deadline: float = math.inf, scheduler: str | None = None
) -> StudyResult:
    """Fit and evaluate `plan`. `deadline` is the Unix time by which the last search must end."""
    return evaluate_study(plan, *fit_outer_folds(plan, callbacks, deadline=deadline, scheduler=scheduler))


def fit_outer_folds(
    plan: Plan, callbacks: Sequence[StudyCallback] = (), *, deadline: float = math.inf, scheduler: str | None = None
) -> tuple[FitResult, list[FoldResult]]:
    """Return the saved model's fit, and a `FoldResult` for each outer fold that has test rows."""
    folds, candidates, cancellation = plan.assessment.folds, plan.candidates, _CancellationCallback()
    budget = Budget.from_study(plan.metadata.study, fit_count=len(folds), deadline=deadline)
    for callback in callbacks:
        callback.on_study_start(plan, budget)

    def fit_fold(fold_index: int, fold_budget: Budget) -> FitResult:
        fold_number = fold_index + 1 if fold_index + 1 < len(folds) else None
        fit_callbacks = [callback.create_fit_callback(fold_number) for callback in callbacks]
        dataset = plan.dataset.select_rows(folds[fold_index].fit_index)
        return fit_candidates(
            dataset,
            plan.metadata.study,
            candidates,
            fold_budget,
            fold_count=plan.inner_fold_count,
            callbacks=[cancellation, *fit_callbacks],
            scheduler=scheduler,
        )

    cluster_fits: list[FitResult] = []
    if scheduler:
        with limit_native_threads():
            cluster_fits = map_in_threads(
                lambda fold_index: fit_fold(fold_index, budget), range(len(folds)), len(folds), cancellation.set
            )
    results, overrun_seconds = [], 0.0
    for fold_index, fold in enumerate(folds):
        fold_budget = budget.allocate_fraction(
            plan.training_cells[fold_index] / sum(plan.training_cells[fold_index:]), reserved_seconds=overrun_seconds
        )
        # A candidate must score every test row, so one that fails in a fold is skipped in all later folds.
        skipped_names = {candidate.name for candidate in candidates if candidate.skip_reason}
        if cluster_fits and skipped_names <= cluster_fits[fold_index].skipped.keys():
            fit = cluster_fits[fold_index]
        else:
            fit = fit_fold(fold_index, fold_budget)
        candidates = [replace(candidate, skip_reason=fit.skipped.get(candidate.name, "")) for candidate in candidates]
        if len(fold.test_index):
            results.append(_score_outer_fold(plan, fit, fold))
        overrun_seconds = fold_budget.carry_overrun(overrun_seconds)
    return fit, results


class _CancellationCallback(SearchCallback, threading.Event):
    """On a cluster the fits run concurrently. When one fails or is interrupted, `set` cancels the others."""

    def on_trial_end(self, candidate: Candidate, trial: Trial) -> None:
        if self.is_set():
            raise SearchCancelledError


def _score_outer_fold(plan: Plan, fit: FitResult, fold: OuterFold) -> FoldResult:
    """Score the test rows of `fold`. `fit` is final before this call, so these rows cannot influence it."""
    models = [fitted.model for fitted in fit.candidates]

    def build_fold_scores(model: SavedModel, raw: Array) -> FoldScores:
        tuning = None if plan.assessment.name == "holdout" else model.calibrate_tuning_scores()
        return FoldScores(
            raw=raw,
            calibrated=model.calibrate_scores(raw),
            tuning=FoldTuning(
                threshold=model.threshold, tuning=model.policy.compress_scores(tuning) if tuning else None
            ),
        )

    with limit_native_threads():
        raw_scores = predict_raw_scores(models, plan.dataset.features.select_rows(fold.test_index), map_in_threads)
        scores = map_in_threads(lambda pair: build_fold_scores(*pair), zip(models, raw_scores, strict=True))
        permutation_scores = score_permutations(
            fit.winner.model,
            plan.dataset,
            test_index=fold.test_index,
            scores=scores[fit.candidates.index(fit.winner)].calibrated,
            test_fraction=len(fold.test_index) / len(plan.assessment.test_index),
            seed=plan.metadata.study.seed,
        )
    return FoldResult(
        test_index=fold.test_index,
        scores=dict(zip((fitted.name for fitted in fit.candidates), scores, strict=True)),
        winner_name=fit.winner.name,
        permutation_scores=permutation_scores,
        not_converged={fitted.name for fitted in fit.candidates if not fitted.fit.converged},
        truncated={fitted.name for fitted in fit.candidates if fitted.fit.is_truncated},
    )
