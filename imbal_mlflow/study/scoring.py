"""The step after the last fit: join the outer folds' test scores with their labels, and compute the metrics."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logit

from ..data.column_reference import ColumnReference
from ..data.dataset import TableRole
from ..data.hashing import compute_fingerprint
from ..data.learned_rows import LearnedRows
from ..data.splits.splitter import Index
from ..data.times import format_time
from ..runtime.decision.rules import RuleInputs
from ..runtime.metrics.formulas import STANDARD_METRICS, build_operating_point, compute_metric
from ..runtime.metrics.scores import Array, FoldThresholds, Scores, Threshold
from ..runtime.models.saved_model import SavedModel
from ..stats.bootstrap import Bootstrap
from ..stats.differences import Difference
from ..stats.estimates import Estimates, Interval, flatten_estimates
from ..stats.intervals import EVALUATED_METRICS, measure_metrics
from ..stats.pairs import compare_pairs, get_matched_metric
from ..stats.runs import FoldTuning, ScoredRun
from ..stats.tables import build_subgroup_table
from ..training.finalization import FittedCandidate
from ..training.fit import FitResult
from ..training.search.parallel import limit_native_threads, map_in_threads
from ..training.selection import BASELINE_STRATEGY
from ..training.splits import select_labelled_rows
from .findings import check_fits, check_winner
from .importance import PermutationScores, check_dominant_columns, compute_importance
from .metadata import StudyMetadata
from .plan import Plan
from .result import CandidateResult, Contrast, Evaluation, StudyResult

MAX_CORRELATION_ROWS = 200_000
UNTUNED_THRESHOLD = 0.5  # the threshold of `f1_at_half`
NESTED_CV_NAME = "each fold's pick"
REPORTED_METRICS = (*EVALUATED_METRICS, "mean_score", "alert_rate", "net_benefit", "net_benefit_flag_all")
PROBABILITY_METRICS = ("brier", "log_loss", "mean_score")
INNER_FOLD_METRICS = ("average_precision", "roc_auc", "brier", "log_loss")
OUTER_FOLD_METRICS = ("average_precision", "roc_auc", "recall", "fpr", "precision", "alert_rate")


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldScores:
    """The scores of one candidate on the test rows of one outer fold."""

    raw: Array
    calibrated: Array
    tuning: FoldTuning


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldResult:
    """The outputs of one outer fold's fit that are retained after its models are released."""

    test_index: Index
    scores: dict[str, FoldScores]  # by candidate name
    winner_name: str
    permutation_scores: PermutationScores  # of this fold's winner
    not_converged: set[str]  # candidate names
    truncated: set[str]  # candidate names


def evaluate_study(plan: Plan, saved_fit: FitResult, folds: Sequence[FoldResult]) -> StudyResult:
    metadata, fold_winner_names = plan.metadata, [fold.winner_name for fold in folds]
    saved_fit_index = plan.assessment.folds[-1].fit_index
    reference_index = saved_fit_index[saved_fit.split.tuning_index]
    with limit_native_threads():
        candidates = map_in_threads(
            lambda fitted: _evaluate_candidate(plan, saved_fit, fitted, folds, [fitted.name] * len(folds)),
            saved_fit.candidates,
        )
        nested_cv = winner = candidates[saved_fit.candidates.index(saved_fit.winner)]
        if set(fold_winner_names) - {winner.name}:
            nested_cv = _evaluate_candidate(plan, saved_fit, saved_fit.winner, folds, fold_winner_names, NESTED_CV_NAME)
        not_converged = {fitted.name for fitted in saved_fit.candidates if not fitted.fit.converged}
        truncated = {fitted.name for fitted in saved_fit.candidates if fitted.fit.is_truncated}
        # Only the fits that scored the reported rows affect the verdicts. Without test rows, that is the saved fit.
        truncated_in_tests = {name for fold in folds for name in fold.truncated}
        is_winner_truncated = (
            any(fold.winner_name in fold.truncated for fold in folds) if folds else winner.name in truncated
        )
        findings = check_winner(nested_cv, metadata, is_truncated=is_winner_truncated) + check_fits(
            not_converged.union(*(fold.not_converged for fold in folds)), truncated | truncated_in_tests
        )
        importance = compute_importance(
            [fold.permutation_scores for fold in folds],
            within_folds=winner.run.test_scores.within_folds if folds else False,
            prevalence=metadata.declared_prevalence,
        )
        return StudyResult(
            metadata=metadata,
            candidates=candidates,
            winner=winner,
            nested_cv=nested_cv,
            skipped=saved_fit.skipped,
            contrasts=_compute_contrasts(candidates, metadata, truncated_in_tests),
            no_alert_baseline=_measure_no_alert_baseline(winner.evaluation.scores, metadata),
            importance=importance,
            findings=metadata.findings + findings + check_dominant_columns(importance),
            learned_rows=LearnedRows.from_dataset(plan.dataset, saved_fit_index),
            column_reference=(
                ColumnReference.from_dataset(plan.dataset, reference_index) if len(reference_index) else None
            ),
        )


def _evaluate_candidate(
    plan: Plan,
    saved_fit: FitResult,
    fitted: FittedCandidate,
    folds: Sequence[FoldResult],
    scorer_names: list[str],
    run_name: str = "",
) -> CandidateResult:
    """Evaluate `fitted`. `scorer_names` gives, for each outer fold, the candidate whose test scores are used."""
    metadata, model, test_index = plan.metadata, fitted.model, plan.assessment.test_index
    fold_scores = [fold.scores[name] for fold, name in zip(folds, scorer_names, strict=True)]
    fold_tunings = [scores.tuning for scores in fold_scores]
    test_scores, raw_test_scores = _concatenate_test_scores(plan, folds, fold_scores) if folds else (None, None)
    if test_scores and not model.decision_rule.is_rowwise:
        test_scores = _apply_decision_rule(plan, model, test_scores, [tuning.threshold for tuning in fold_tunings])
    run = ScoredRun(
        name=run_name or fitted.name,
        test=test_scores,
        threshold=model.threshold,
        tuning=fitted.validation if model.tuning is fitted.raw_validation else model.calibrate_tuning_scores(),
        policy=model.policy,
        prevalence=metadata.declared_prevalence,
        fingerprint=compute_fingerprint(plan.test_keys, plan.dataset.rows.labels[test_index]) if folds else None,
        target=metadata.target,
        positive=metadata.positive,
        study=metadata.title,
        fold_tunings=[] if metadata.assessment == "holdout" else fold_tunings,
    )
    test_bootstrap = run.bootstrap if test_scores else None
    test_evaluation = _evaluate_split(metadata, "test", test_bootstrap, raw_test_scores, run.test_threshold)
    if test_scores and not (is_representative := plan.dataset.rows.table_roles[test_index] != TableRole.EXTRA).all():
        representative_bootstrap = Bootstrap(test_scores.select_rows(is_representative))
        estimates = measure_metrics(representative_bootstrap, EVALUATED_METRICS, threshold=run.test_threshold)
        test_evaluation = replace(test_evaluation, representative=estimates)
    validation_bootstrap = Bootstrap(fitted.validation) if fitted.validation else None
    return CandidateResult(
        family=fitted.candidate.family_name,
        strategy=fitted.candidate.strategy_name,
        params=fitted.fit.params,
        trials=fitted.trials,
        model=model,
        run=run,
        validation=_evaluate_split(
            metadata, "validation", validation_bootstrap, fitted.raw_validation, fitted.validation_threshold
        ),
        test=test_evaluation,
        tuned_on=_get_tuning_split_name(saved_fit),
        inner_folds=_build_inner_fold_table(saved_fit, fitted.validation, metadata.declared_prevalence),
        outer_folds=_build_outer_fold_table(plan, run, scorer_names),
        subgroup_rates=_compute_subgroup_rates(plan, run),
        fitted_positive_share=fitted.fit.positive_share,
    )


def _get_tuning_split_name(fit: FitResult) -> str:
    if len(fit.split.guarantee_index):
        return "promise"
    return "calibration" if fit.split.refit_folds else "validation"


def _concatenate_test_scores(
    plan: Plan, folds: Sequence[FoldResult], fold_scores: Sequence[FoldScores]
) -> tuple[Scores, Scores]:
    """Return the calibrated and the raw test scores of all outer folds, in the row order of the table."""
    assessment, order = plan.assessment, np.argsort(np.concatenate([fold.test_index for fold in folds]))
    rows = replace(select_labelled_rows(plan.dataset.rows, assessment.test_index), keys=plan.test_keys)
    if assessment.name != "holdout":
        # Prevalence drifts between periods, and without calibration the folds' scores have no common scale.
        within_folds = assessment.name == "walk_forward" or plan.metadata.study.calibration == "none"
        rows = replace(rows, folds=assessment.test_fold_numbers, within_folds=within_folds)
    calibrated = np.concatenate([scores.calibrated for scores in fold_scores])[order]
    raw = np.concatenate([scores.raw for scores in fold_scores])[order]
    return rows.replace_scores(calibrated), rows.replace_scores(raw).drop_keys()


def _apply_decision_rule(plan: Plan, model: SavedModel, scores: Scores, thresholds: list[float]) -> Scores:
    """Return `scores` with `suppressed` set. All outer folds form one batch, since two folds can share a period."""
    dataset, test_index = plan.dataset, plan.assessment.test_index
    if dataset.rows.times is None:
        times = np.full(len(test_index), np.nan)
    else:
        times = dataset.rows.times[test_index] * dataset.roles.seconds_per_unit
        if dataset.rows.utc_offsets is not None:
            times = times + dataset.rows.utc_offsets[test_index]
    inputs = RuleInputs(
        priorities=model.compute_priorities(dataset.features.select_rows(test_index), scores.scores), times=times
    )
    above_threshold = scores.compute_flags(FoldThresholds(by_fold=tuple(thresholds), model_threshold=model.threshold))
    return replace(scores, suppressed=model.decision_rule.find_suppressed(inputs, above_threshold))


def _add_study_metrics(metadata: StudyMetadata, metrics: Sequence[str]) -> list[str]:
    """Return `metrics`, the study's objective and, if it has costs, the cost metrics, without duplicates."""
    all_metrics = [*metrics, metadata.objective.metric]
    if metadata.study.costs:
        all_metrics += ["cost", "saving"]
    return list(dict.fromkeys(all_metrics))


def _evaluate_split(
    metadata: StudyMetadata, split_name: str, bootstrap: Bootstrap | None, raw: Scores | None, threshold: Threshold
) -> Evaluation:
    metrics = _add_study_metrics(metadata, (*REPORTED_METRICS, metadata.objective.policy.metric))
    prevalence = metadata.declared_prevalence
    if bootstrap is None or raw is None:
        names = (*metrics, "f1_at_half", "raw_f1_at_half", *(f"raw_{metric}" for metric in PROBABILITY_METRICS))
        undefined = Interval(math.nan, reason=f"the study has no {split_name} rows")
        return Evaluation(scores=None, raw=None, threshold=threshold, estimates=dict.fromkeys(names, undefined))
    estimates = measure_metrics(bootstrap, metrics, prevalence=prevalence, threshold=threshold)
    untuned_estimates = measure_metrics(bootstrap, ["f1"], prevalence=prevalence, threshold=UNTUNED_THRESHOLD)
    estimates["f1_at_half"] = untuned_estimates["f1"]
    raw_estimates = measure_metrics(
        Bootstrap(raw.drop_keys()), (*PROBABILITY_METRICS, "f1"), prevalence=prevalence, threshold=UNTUNED_THRESHOLD
    )
    raw_estimates["f1_at_half"] = raw_estimates.pop("f1")
    estimates |= {f"raw_{metric}": interval for metric, interval in raw_estimates.items()}
    return Evaluation(
        scores=bootstrap.scores,
        raw=raw,
        threshold=threshold,
        estimates=estimates,
        sampled=measure_metrics(bootstrap, EVALUATED_METRICS, threshold=threshold) if prevalence else None,
    )


def _build_inner_fold_table(saved_fit: FitResult, validation: Scores | None, prevalence: float | None) -> pd.DataFrame:
    rows, fold_sizes = {}, [len(fold.validation) for fold in saved_fit.split.folds]
    if validation:
        scores = replace(validation, keys=None, folds=np.repeat(np.arange(len(fold_sizes)) + 1, fold_sizes))
        for fold_number, fold_scores in enumerate(scores.by_fold, 1):
            rows[str(fold_number)] = [
                compute_metric(metric, build_operating_point(fold_scores, prevalence=prevalence))[0]
                for metric in INNER_FOLD_METRICS
            ]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=list(INNER_FOLD_METRICS), dtype=float)
    table.loc["mean"] = table.mean()
    return table.rename_axis("fold")


def _build_outer_fold_table(plan: Plan, run: ScoredRun, scorer_names: Sequence[str]) -> pd.DataFrame:
    if not run.fold_tunings:
        return pd.DataFrame()
    rows: list[dict[str, object]] = []
    metrics, times = _add_study_metrics(plan.metadata, OUTER_FOLD_METRICS), plan.dataset.rows.times
    for fold, scores, tuning, scorer_name in zip(
        plan.assessment.tested_folds, run.test_scores.by_fold, run.fold_tunings, scorer_names, strict=True
    ):
        row: dict[str, object] = {"fold": len(rows) + 1}
        if times is not None:
            row["from"] = format_time(times[fold.test_index].min(), times_are_dates=plan.dataset.times_are_dates)
            row["to"] = format_time(times[fold.test_index].max(), times_are_dates=plan.dataset.times_are_dates)
        row |= {"fit_rows": len(fold.fit_index), "rows": len(fold.test_index), "positives": len(scores.positives)}
        threshold = scores.broadcast_threshold(tuning.threshold)
        row["alerts"] = int(scores.compute_flags(threshold).sum())
        estimates = measure_metrics(Bootstrap(scores), metrics, prevalence=run.prevalence, threshold=threshold)
        rows.append(row | {"candidate": scorer_name, "threshold": tuning.threshold} | flatten_estimates(estimates))
    return pd.DataFrame(rows)


def _compute_subgroup_rates(plan: Plan, run: ScoredRun) -> pd.DataFrame | None:
    if not plan.dataset.rows.subgroups or run.test is None or math.isnan(run.threshold):
        return None
    logit_shift = logit(run.prevalence) - logit(run.test.prevalence) if run.prevalence else 0.0
    tables = {}
    for column, values in plan.dataset.rows.subgroups.items():
        codes, subgroups = pd.factorize(values[plan.assessment.test_index], sort=True)
        for code, subgroup in enumerate(subgroups):
            tables[column, subgroup] = build_subgroup_table(
                run.test.select_rows(codes == code), run.test_threshold, logit_shift
            )
    return pd.concat(tables, names=["column", "subgroup", None]).reset_index(level=[0, 1])


def _compute_contrasts(
    candidates: Sequence[CandidateResult], metadata: StudyMetadata, truncated: Collection[str]
) -> list[Contrast]:
    """Compare each strategy with `BASELINE_STRATEGY` of its family, under one simultaneous band for all families.

    A pair with a name in `truncated` gets no bounds and no verdict: its difference depends on where its fits stopped.
    """
    baselines = {
        candidate.family: candidate.run
        for candidate in candidates
        if candidate.strategy == BASELINE_STRATEGY and candidate.run.test
    }
    pairs = [
        (candidate.run, baselines[candidate.family])
        for candidate in candidates
        if candidate.strategy != BASELINE_STRATEGY and candidate.family in baselines
    ]
    metric, policy = metadata.objective.metric, metadata.objective.policy
    differences = compare_pairs(pairs, metric, policy, metadata.declared_prevalence, margin=metadata.study.margin)

    @cache  # A baseline is in several pairs, and is sorted only once.
    def rank_scores(run: ScoredRun) -> pd.Series:
        scores = run.test_scores.scores
        return pd.Series(scores[:: 1 + len(scores) // MAX_CORRELATION_ROWS]).rank()

    def compute_rank_correlation(run: ScoredRun, baseline: ScoredRun) -> float:
        if rank_scores(run).std() and rank_scores(baseline).std():
            return rank_scores(run).corr(rank_scores(baseline))
        return math.nan

    def build_contrast(run: ScoredRun, baseline: ScoredRun, difference: Difference) -> Contrast:
        is_truncated = run.name in truncated or baseline.name in truncated
        if is_truncated:
            difference = replace(difference, low=math.nan, high=math.nan, gain_at_most=math.nan, verdict="cannot tell")
        return Contrast(
            name=run.name,
            baseline_name=baseline.name,
            metric=metric,
            matched_metric=get_matched_metric(metric, policy),
            difference=difference,
            rank_correlation=compute_rank_correlation(run, baseline),
            changed_decisions=_count_changed_decisions(run, baseline),
            is_truncated=is_truncated,
        )

    return [build_contrast(*pair, difference) for pair, difference in zip(pairs, differences, strict=True)]


def _count_changed_decisions(run: ScoredRun, baseline: ScoredRun) -> int | None:
    if math.isnan(run.threshold):
        return None
    flags = run.test_scores.compute_flags(run.test_threshold)
    baseline_flags = baseline.test_scores.compute_flags(baseline.test_threshold)
    return int((flags != baseline_flags).sum())


def _measure_no_alert_baseline(scores: Scores | None, metadata: StudyMetadata) -> Estimates:
    """Return the metrics of the baseline that scores every row with the prevalence, and flags no row."""
    if scores is None:
        return {}
    constant_scores = scores.replace_scores(np.full(len(scores.labels), metadata.objective.prevalence))
    metrics = _add_study_metrics(metadata, (*STANDARD_METRICS, "alert_rate"))
    return measure_metrics(
        Bootstrap(constant_scores), metrics, prevalence=metadata.declared_prevalence, threshold=math.inf, level=None
    )
