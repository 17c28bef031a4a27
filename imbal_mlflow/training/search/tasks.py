"""The two tasks that a worker runs: screen one trial, and fit a candidate in full."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...runtime.metrics.scores import Array, concatenate_scores
from ...runtime.models.calibration import to_probability
from ...runtime.models.members.base import Member
from ..candidates import Candidate, split_params
from ..families.base import FamilyFit, FitContext, FitError, FoldData
from ..objective import Objective
from ..prepared_folds import Batch, PreparedFold
from ..strategies.pipeline_rows import Rebalanced
from ..strategies.rebalancing import SamplingOptions
from .budget import Budget, Fidelity

SCREENING_ROWS = 5_000  # training rows in one trial, over all of its folds
SCREENING_ROW_SHARE = 0.01  # of a fold's training rows, where that is more
SCREENING_POSITIVES = 150  # a trial adds folds until their evaluation sets have this many positives
SAMPLED_ROWS_PER_SYNTHETIC_ROW = 4  # limits the synthetic rows of a subsampled fit
FULL_FIT_COST_PER_ROW = 2  # relative to a screening trial
MAX_MEMBERS = 30  # more would slow a served model for a negligible gain
TEST_ROWS_PER_FIT_ROW = 1 / 3  # estimate of the test rows that every member must score after the fit
SEED_STRIDE = 1000  # between the seeds that are averaged


@dataclass(eq=False, kw_only=True)
class Workspace:
    """The state that the tasks of one fit share. It is sent to a cluster once."""

    folds: list[PreparedFold]
    refit_folds: list[PreparedFold]  # if not empty, the members are fitted on these
    objective: Objective
    seed: int
    is_cancelled: bool = False

    @property
    def screening_folds(self) -> list[PreparedFold]:
        cumulative_positives = np.cumsum([fold.eval_rows.labels.sum() for fold in self.folds])
        return self.folds[: np.searchsorted(cumulative_positives, SCREENING_POSITIVES) + 1]

    @property
    def screening_rows_per_fold(self) -> int:
        folds = self.screening_folds
        return max(SCREENING_ROWS // len(folds), int(SCREENING_ROW_SHARE * len(folds[0].training.labels)))

    def estimate_full_fit_cost(self, candidate: Candidate) -> float:
        """Estimate the cost of one full fit of `candidate`, in screening trials."""
        row_counts = [len(fold.training.labels) for fold in self.screening_folds]
        if candidate.family.has_frequency_weights:
            row_counts = [min(row_count, self.screening_rows_per_fold) for row_count in row_counts]
        return FULL_FIT_COST_PER_ROW * _count_training_rows([*self.folds, *self.refit_folds]) / sum(row_counts)


@dataclass(frozen=True, eq=False, kw_only=True)
class OutOfFold:
    """The log-odds of each fold's validation rows, from the members that were not trained on them."""

    log_odds: Array
    fitted_prevalence: float  # the positives' share of those members' training weight


@dataclass(frozen=True, eq=False, kw_only=True)
class FullFit:
    members: list[Member]
    params: dict[str, Any]
    validation: OutOfFold
    member_validation: OutOfFold  # the same as `validation`, unless the members were fitted on `refit_folds`
    positive_share: float  # of the rebalanced training rows
    converged: bool
    is_truncated: bool


@dataclass(eq=False, kw_only=True)
class _FitJob:
    """One fit of `candidate` on `folds`."""

    workspace: Workspace
    candidate: Candidate
    folds: Sequence[PreparedFold]
    seed: int
    fidelity: Fidelity
    budget: Budget
    sample_rows_per_fold: int | None = None  # size of the importance sample; None for all rows
    # For each rebalanced fold, the positives' share of the rows and of the weight.
    positive_shares: list[tuple[float, float]] = field(default_factory=list)

    def fit(self, params: dict[str, Any]) -> FamilyFit:
        model_params, strategy_params = split_params(params)
        has_validation = len(self.folds[0].validation_index) > 0
        context = FitContext(
            seed=self.seed,
            fidelity=self.fidelity,
            compute_objective=self._compute_maximized_objective if has_validation else None,
            should_stop=lambda: self.workspace.is_cancelled or self.budget.is_expired,
        )
        return self.candidate.family.fit(self._iter_fold_data(strategy_params), model_params, context)

    def compute_objective(self, log_odds: Sequence[Array]) -> float:
        """Return the objective value of the pooled evaluation sets. `log_odds` has one array per fold."""
        pooled = concatenate_scores([fold.eval_rows for fold in self.folds])
        raw_scores = pooled.replace_scores(to_probability(_require_finite(np.concatenate(log_odds, dtype=np.float64))))
        fitted_prevalence = float(np.mean(self.positive_shares, axis=0)[1])
        return self.workspace.objective.compute_from_raw(raw_scores, fitted_prevalence)

    def _compute_maximized_objective(self, log_odds: Sequence[Array]) -> float:
        return self.workspace.objective.to_maximized(self.compute_objective(log_odds))

    def _iter_fold_data(self, strategy_params: dict[str, Any]) -> Iterator[FoldData]:
        for fold in self.folds:
            yield FoldData(
                fold=fold,
                build_batch=partial(self._build_batch, fold, strategy_params),
                rebalance_rows=partial(self._rebalance_rows, fold, strategy_params),
            )

    def _rebalance_rows(self, fold: PreparedFold, strategy_params: dict[str, Any], rows: Any) -> Rebalanced:
        rows, labels, weights = self.candidate.strategy.apply_to_rows(
            rows, fold.training, SamplingOptions(self.seed), **strategy_params
        )
        self.positive_shares.append((labels.mean(), np.average(labels, weights=weights)))
        return rows, labels, weights

    def _build_batch(self, fold: PreparedFold, strategy_params: dict[str, Any]) -> Batch:
        training, has_frequency_weights = fold.training, self.candidate.family.has_frequency_weights
        sample_size = self.sample_rows_per_fold if has_frequency_weights else None
        max_synthetic_rows = sample_size // SAMPLED_ROWS_PER_SYNTHETIC_ROW if sample_size else None
        options = SamplingOptions(seed=self.seed, max_synthetic_rows=max_synthetic_rows)
        sample = self.candidate.strategy(training, options, **strategy_params)
        row_counts, synthetic = sample.row_counts, sample.synthetic
        frequencies: Any
        if not has_frequency_weights:
            rows, frequencies = np.repeat(np.arange(len(row_counts)), row_counts), 1
        elif sample_size:
            rows, sampling_weights = fold.sampler(row_counts > 0, sample_size)
            frequencies = row_counts[rows] * sampling_weights
        else:
            rows = np.flatnonzero(row_counts)
            frequencies = row_counts[rows]
        weights = training.weights[rows] * np.broadcast_to(sample.weight_factors, len(row_counts))[rows] * frequencies
        batch_frequencies = np.broadcast_to(frequencies, len(rows))
        if synthetic:
            # The real rows are gathered directly into the output, because concatenation would allocate them twice.
            encoded = np.empty((len(rows) + len(synthetic.labels), len(training.feature_names)), np.float32)
            training.matrix.take(training.index[rows], axis=0, out=encoded[: len(rows)], mode="clip")
            encoded[len(rows) :] = synthetic.encoded
            batch = Batch(
                encoded=encoded,
                labels=np.append(training.labels[rows], synthetic.labels),
                weights=np.append(weights, synthetic.weights),
            )
            batch_frequencies = np.append(batch_frequencies, np.ones(len(synthetic.labels)))
        else:
            batch = Batch(encoded=training.get_encoded_rows(rows), labels=training.labels[rows], weights=weights)
        self.positive_shares.append(
            (np.average(batch.labels, weights=batch_frequencies), np.average(batch.labels, weights=batch.weights))
        )
        return batch


def _require_finite(log_odds: Array) -> Array:
    if not np.isfinite(log_odds).all():
        raise FitError("the model's scores are not finite")
    return log_odds


def _count_training_rows(folds: Sequence[PreparedFold]) -> int:
    return sum(len(fold.training.labels) for fold in folds)


def screen_trial(workspace: Workspace, candidate: Candidate, params: dict[str, Any], budget: Budget) -> float:
    """Return a low-cost estimate of the objective value. It ranks trials, and is never reported as a result."""
    job = _FitJob(
        workspace=workspace,
        candidate=candidate,
        folds=workspace.screening_folds,
        seed=workspace.seed,
        fidelity=Fidelity.SCREENING,
        budget=budget,
        sample_rows_per_fold=workspace.screening_rows_per_fold,
    )
    fit = job.fit(params)
    pairs = zip(fit.members, job.folds, strict=True)
    return job.compute_objective(
        fit.eval_log_odds or [fold.training.predict_log_odds(member, fold.eval_index) for member, fold in pairs]
    )


def fit_candidate(
    workspace: Workspace, candidate: Candidate, params: dict[str, Any], budget: Budget, row_fraction: float
) -> FullFit:
    """Fit `candidate` with `params` on all rows of all folds.

    Under a time limit, spare time is spent on more seeds. If time is short, `row_fraction` is below 1, and the fit
    uses an importance sample of that fraction of the rows.
    """
    folds, refit_folds = workspace.folds, workspace.refit_folds
    all_folds = [*folds, *refit_folds]
    row_count = _count_training_rows(all_folds)
    fidelity = budget.choose_fidelity(row_count * len(folds[0].training.feature_names))
    sample_size = max(workspace.screening_rows_per_fold, int(row_fraction * row_count / len(all_folds)))
    is_subsampled = (
        row_fraction < 1 and candidate.family.has_frequency_weights and sample_size < len(folds[0].training.labels)
    )
    job = _FitJob(
        workspace=workspace,
        candidate=candidate,
        folds=folds,
        seed=workspace.seed,
        fidelity=fidelity,
        budget=budget,
        sample_rows_per_fold=sample_size if is_subsampled else None,
    )
    if not refit_folds:
        return _fit_seed_ensemble(job, params)
    validation_budget = budget.allocate_fraction(_count_training_rows(folds) / row_count)
    validation_fit = _fit_seed_ensemble(replace(job, budget=validation_budget), params, max_members=1)
    refit = _fit_seed_ensemble(replace(job, folds=refit_folds), validation_fit.params)
    return replace(
        refit, validation=validation_fit.validation, is_truncated=refit.is_truncated or validation_fit.is_truncated
    )


def _fit_seed_ensemble(base_job: _FitJob, params: dict[str, Any], max_members: int = MAX_MEMBERS) -> FullFit:
    """Run `base_job` once, and under a time limit again with new seeds while time and `max_members` allow."""
    folds, budget = base_job.folds, base_job.budget
    averages_seeds = base_job.candidate.family.is_stochastic and budget.is_timed and "random_state" not in params
    max_seeds = max(1, max_members // len(folds)) if averages_seeds else 1
    validation_row_count = sum(len(fold.validation_index) for fold in folds)
    fit_row_count = len(folds[-1].training.labels) + len(folds[-1].validation_index)
    test_predictions_per_seed = len(folds) * TEST_ROWS_PER_FIT_ROW * fit_row_count
    fits: list[FamilyFit] = []
    log_odds = []
    for seed_index in range(max_seeds):
        start_time = time.time()
        job = replace(base_job, seed=base_job.seed + SEED_STRIDE * seed_index, positive_shares=[])
        fit = job.fit(params)
        if fits and fit.is_truncated:
            break
        params = params | fit.fitted_params
        fit_end_time = time.time()
        log_odds.append(_predict_out_of_fold(fit.members, folds))
        fits.append(fit)
        if seed_index == 0:
            positive_share, fitted_prevalence = np.mean(job.positive_shares, axis=0)
        # Another seed needs time for its fit, and for all seeds to score the test rows afterwards.
        test_scoring_seconds = (
            (len(fits) + 1) * (time.time() - fit_end_time) * test_predictions_per_seed / max(validation_row_count, 1)
        )
        if not budget.has_time_for(time.time() - start_time + test_scoring_seconds) or base_job.workspace.is_cancelled:
            break
    out_of_fold = OutOfFold(log_odds=np.mean(log_odds, axis=0), fitted_prevalence=fitted_prevalence)
    return FullFit(
        members=[member for fit in fits for member in fit.members],
        params=params,
        validation=out_of_fold,
        member_validation=out_of_fold,
        positive_share=positive_share,
        converged=fits[0].converged,
        is_truncated=fits[0].is_truncated or base_job.sample_rows_per_fold is not None,
    )


def _predict_out_of_fold(members: Sequence[Member], folds: Sequence[PreparedFold]) -> Array:
    pairs = zip(members, folds, strict=True)
    return _require_finite(
        np.concatenate([fold.training.predict_log_odds(member, fold.validation_index) for member, fold in pairs])
    )
