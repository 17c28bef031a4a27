"""Encode labelled rows, search every candidate, calibrate, tune thresholds and select the winner."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..config import Study
from ..data.dataset import Dataset
from ..data.splits.splitter import Split
from ..runtime.errors import InputError
from .candidates import Candidate, adapt_to_folds
from .finalization import FittedCandidate, finalize_candidate
from .objective import Objective
from .prepared_folds import FoldSize, prepare_fold
from .search.budget import Budget
from .search.loop import SearchCallback
from .search.parallel import limit_native_threads, map_in_threads, search_candidates
from .search.tasks import Workspace
from .selection import select_winner
from .splits import build_objective, select_labelled_rows, split_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult:
    candidates: list[FittedCandidate]
    winner: FittedCandidate
    skipped: dict[str, str]  # the skip reason or failure of each candidate without a model, by name
    objective: Objective
    split: Split


def fit_candidates(
    data: Dataset,
    study: Study,
    candidates: Sequence[Candidate],
    budget: Budget,
    *,
    fold_count: int | None = None,
    callbacks: Sequence[SearchCallback] = (),
    scheduler: str | None = None,
) -> FitResult:
    """Fit every candidate on `data` and select the winner.

    Nothing is learned from rows other than `data`, and calls share no state.
    """
    split, prevalence = split_rows(data.rows, data.gap, study, fold_count)
    objective = build_objective(data, data.rows, study, split, prevalence)
    rows = select_labelled_rows(data.rows)
    all_folds = [*split.folds, *split.refit_folds]
    sizes = [FoldSize.from_labels(rows.labels[fold.train], data.schema) for fold in all_folds]
    candidates = adapt_to_folds(candidates, sizes, has_validation=study.split.validation != 0)
    with limit_native_threads():
        with_combinations = any(candidate.family.uses_combinations for candidate in candidates)
        prepared_folds = map_in_threads(
            lambda fold: prepare_fold(data, rows, fold, study.seed, with_combinations=with_combinations), all_folds
        )
        workspace = Workspace(
            folds=prepared_folds[: len(split.folds)],
            refit_folds=prepared_folds[len(split.folds) :],
            objective=objective,
            seed=study.seed,
        )
        outcomes = search_candidates(workspace, candidates, budget, callbacks, scheduler)
        skipped = {outcome.candidate.name: outcome.failure for outcome in outcomes if not outcome.fit}
        if len(skipped) == len(outcomes):
            name = next(candidate.name for candidate in candidates if not candidate.skip_reason)
            raise InputError(
                f"No candidate gave a model. In {name}, {skipped[name]}. Check its `params`.",
                code="all_candidates_failed",
            )
        encoders = [fold.training.encoder for fold in workspace.refit_folds or workspace.folds]
        fitted_candidates = map_in_threads(
            lambda outcome: finalize_candidate(outcome, data, encoders, split, objective),
            [outcome for outcome in outcomes if outcome.fit],
        )
        return FitResult(
            candidates=fitted_candidates,
            winner=select_winner(fitted_candidates, objective),
            skipped=skipped,
            objective=objective,
            split=split,
        )
