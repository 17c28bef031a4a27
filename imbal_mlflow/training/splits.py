"""Split the rows of one fit into folds for the search, and a holdout that tunes a guaranteed threshold."""

import math
from dataclasses import replace

import numpy as np

from ..config import Study
from ..data.dataset import Dataset, RowMetadata, TableRole
from ..data.splits.splitter import NO_ROWS, Fold, Index, Split, Splitter, TooFewRowsError
from ..runtime.decision.period_budget import PeriodBudget
from ..runtime.decision.policies import Policy
from ..runtime.errors import InputError
from ..runtime.metrics.scores import Scores
from .custom_folds import build_custom_folds
from .objective import Objective

GUARANTEE_SHARES = (0.25, 0.35, 0.5)  # of a fit's rows; the smallest sufficient share is held out
# The geometric grid of factors on the row count that is searched for the size that a guarantee requires.
MAX_GROWTH_FACTOR = 1e9
GROWTH_GRID_POINTS = 20_000
HOLDOUT_VALIDATION_SHARE = 0.25
# More folds give each model more positives, which helps on small tables and is slow on large ones.
SMALL_TABLE_MAX_ROWS, SMALL_TABLE_FOLDS = 25_000, 5
MEDIUM_TABLE_MAX_ROWS, MEDIUM_TABLE_FOLDS = 1_000_000, 3
REFIT_BLOCKS = 3


def select_labelled_rows(rows: RowMetadata, index: Index | slice = slice(None)) -> Scores:
    """Return the rows at `index` as `Scores` with placeholder scores of 0."""
    zeros = np.broadcast_to(0.0, len(rows.labels))
    return Scores(rows.labels, zeros, weights=rows.weights, costs=rows.costs, groups=rows.units).select_rows(index)  # type: ignore[arg-type]


def compute_sampled_prevalence(rows: RowMetadata, index: Index) -> float:
    """Return the weighted prevalence of the rows at `index`, excluding those of `TableRole.EXTRA`."""
    index = index[rows.table_roles[index] != TableRole.EXTRA]
    return float(np.average(rows.labels[index], weights=None if rows.weights is None else rows.weights[index]))


def build_policy(study: Study) -> Policy:
    """Build the policy of `study.threshold`. The value of a period budget is NaN until `build_objective` fits it."""
    [(rule, value)] = study.threshold.model_dump(exclude_none=True).items()
    if isinstance(value, str):
        return Policy(rule, math.nan, confidence=study.confidence, decision_rule=PeriodBudget.parse_text(value))
    return Policy(rule, float(value), confidence=study.confidence)


def build_objective(data: Dataset, rows: RowMetadata, study: Study, split: Split, prevalence: float) -> Objective:
    """Build the objective of a fit on `rows`, a subset of `data.rows`."""
    policy = build_policy(study)
    if rows.times is not None:
        seconds = rows.times * data.roles.seconds_per_unit + (0 if rows.utc_offsets is None else rows.utc_offsets)
        since = seconds[split.folds[-1].validation].min(initial=seconds.max())
        value = policy.decision_rule.fit_policy_value(
            policy.value, seconds=seconds, since=since, roles=data.roles, schema=data.schema
        )
        policy = replace(policy, value=value)
    return Objective(name=study.objective, policy=policy, calibration=study.calibration, prevalence=prevalence)


def get_default_fold_count(row_count: int) -> int:
    """Return the fold count for `row_count` rows, where 1 means a single validation holdout."""
    if row_count <= SMALL_TABLE_MAX_ROWS:
        return SMALL_TABLE_FOLDS
    if row_count <= MEDIUM_TABLE_MAX_ROWS:
        return MEDIUM_TABLE_FOLDS
    return 1


def split_rows(rows: RowMetadata, gap: float, study: Study, fold_count: int | None = None) -> tuple[Split, float]:
    """Return the split of `rows`, and the prevalence for tuning. `study.split.folds` overrides `fold_count`."""
    splitter, search_index, guarantee_index = Splitter(rows, gap), np.arange(len(rows.labels)), NO_ROWS
    seed = study.split_seed if study.split.validation_seed is None else study.split.validation_seed
    prevalence = study.prevalence or compute_sampled_prevalence(rows, search_index)
    if (policy := build_policy(study)).has_guarantee:
        search_index, guarantee_index = _split_guarantee_rows(splitter, search_index, policy, prevalence, seed)
    if study.split.validation == 0:
        folds = [Fold(train=search_index, validation=NO_ROWS)]
        return Split(folds=folds, guarantee_index=guarantee_index, refit_folds=[]), prevalence
    fold_count = study.split.folds or fold_count or get_default_fold_count(len(search_index))
    folds = _build_folds(splitter, search_index, study, fold_count, seed)
    for fold in folds:
        splitter.require_both_classes(search_index, training=fold.train, validation=fold.validation)
    if rows.times is None:
        return Split(folds=folds, guarantee_index=guarantee_index, refit_folds=[]), prevalence
    # Prevalence drifts, so the most recent rows give the best estimate for future ones.
    recent_index = guarantee_index if len(guarantee_index) else folds[-1].validation
    prevalence = study.prevalence or compute_sampled_prevalence(rows, recent_index)
    refit_folds = splitter.make_block_folds(search_index, folds[-1].validation, REFIT_BLOCKS, seed)
    return Split(folds=folds, guarantee_index=guarantee_index, refit_folds=refit_folds), prevalence


def _build_folds(splitter: Splitter, index: Index, study: Study, fold_count: int, seed: int) -> list[Fold]:
    if isinstance(study.cv, str):
        raise InputError(f"`cv` is {study.cv}. Pass the splitter object, in Python.", code="cv_not_a_splitter")
    if study.cv is not None:
        return build_custom_folds(study.cv, splitter, index)
    has_times = splitter.rows.times is not None
    if study.split.validation or fold_count == 1 or (has_times and not study.split.folds):
        return [Fold(*splitter.split_holdout(index, study.split.validation or HOLDOUT_VALIDATION_SHARE, seed))]
    if has_times:
        return splitter.make_time_folds(index, fold_count, fold_count / (fold_count + 1))
    return splitter.make_stratified_folds(index, fold_count, seed)


def _split_guarantee_rows(
    splitter: Splitter, index: Index, policy: Policy, prevalence: float, seed: int
) -> tuple[Index, Index]:
    """Split `index` into search rows and a holdout large enough to tune a threshold at `policy.confidence`."""

    def compute_max_confidence(holdout: Scores, growth_factor: float = 1.0) -> float:
        return policy.compute_max_confidence(
            positive_count=growth_factor * holdout.positives.effective_count,
            negative_count=growth_factor * holdout.negatives.effective_count,
            prevalence=prevalence,
        )

    for share in GUARANTEE_SHARES:
        search_index, guarantee_index = splitter.split_holdout(index, share, seed)
        splitter.require_both_classes(index, guarantee=guarantee_index)
        holdout = select_labelled_rows(splitter.rows, guarantee_index)
        if compute_max_confidence(holdout) >= policy.confidence:
            return search_index, guarantee_index
    factors = np.geomspace(1, MAX_GROWTH_FACTOR, GROWTH_GRID_POINTS)
    required_factor = next(
        (factor for factor in factors if compute_max_confidence(holdout, factor) >= policy.confidence),
        MAX_GROWTH_FACTOR,
    )
    max_percent = math.floor(100 * compute_max_confidence(holdout))
    raise TooFewRowsError(
        f"[promise_too_few_rows] The data cannot guarantee {policy}. With half of a fit's rows held out, their "
        f"{len(holdout.positives):,} positives and {len(holdout.negatives):,} negatives allow {max_percent}% "
        f"confidence. It would take about {math.ceil(required_factor * len(index)):,} rows of this distribution in "
        f"each fit, not {len(index):,}. Add rows, relax the constraint, or pass --confidence {max_percent / 100:g}.",
        code="promise_too_few_rows",
    )
