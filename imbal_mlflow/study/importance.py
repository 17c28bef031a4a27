"""Permutation importance: the decrease in the winner's average precision when one column is permuted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.findings import Finding, format_option
from ..data.splits.splitter import Index
from ..runtime.decision.policies import Policy
from ..runtime.metrics.formulas import build_operating_point, compute_metric
from ..runtime.metrics.scores import Array, Scores, concatenate_scores
from ..runtime.models.saved_model import SavedModel
from ..stats.pairs import compare_pairs
from ..stats.runs import ScoredRun
from ..training.prepared_folds import ImportanceSampler
from ..training.search.parallel import map_in_threads
from ..training.splits import select_labelled_rows

IMPORTANCE_METRIC = "average_precision"
# Rows times columns, over all outer folds, so that importance takes a small fraction of a study's run time.
SAMPLE_CELLS = 150_000
MIN_SAMPLE_ROWS = 1_500
MAX_SAMPLE_ROWS = 12_000
MAX_SCORED_MEMBERS = 5
PILOT_SCORE_EPSILON = 1e-12  # keeps every row's sampling score above 0
MIN_DOMINANT_SHARE = 0.9  # of the average precision above chance
IMPORTANCE_COLUMNS = [
    "column",
    "importance",
    "low",
    "high",
    "share_of_skill",
    "average_precision",
    "shuffled_average_precision",
    "chance",
    "roc_auc",
    "shuffled_roc_auc",
]


@dataclass(frozen=True, eq=False, kw_only=True)
class PermutationScores:
    """The scores of a weighted sample of one outer fold's test rows, unpermuted and with each column permuted."""

    unpermuted: Scores
    by_permuted_column: dict[str, Array]


def score_permutations(
    model: SavedModel, dataset: Dataset, test_index: Index, scores: Array, test_fraction: float, seed: int
) -> PermutationScores:
    """Score a sample of the rows at `test_index`, which are `test_fraction` of the study's test rows.

    `scores` are the calibrated scores of `model` on those rows, and determine the sampling probabilities.
    """
    generator, schema = np.random.default_rng(seed), dataset.schema
    sample_size = int(test_fraction * np.clip(SAMPLE_CELLS / len(schema.columns), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
    sampler = ImportanceSampler(
        labels=dataset.rows.labels[test_index],
        pilot_scores=scores.astype(np.float32) + PILOT_SCORE_EPSILON,
        uniform_draws=generator.random(len(test_index), np.float32),
    )
    positions, sampling_weights = sampler(np.ones(len(test_index), bool), sample_size)
    sample_index = test_index[positions]
    rows = dataset.features.select_rows(sample_index)
    # The sample over-represents positives, so the replacement values are drawn from all of the test rows.
    donor_rows = dataset.features.select_rows(generator.permutation(test_index)[: len(sample_index)])
    member_count = min(len(model.encoders), MAX_SCORED_MEMBERS)
    model = replace(model, encoders=model.encoders[:member_count], members=model.members[:member_count])

    def score_rows(permuted_column: str | None) -> Array:
        return model.calibrate_scores(
            model.predict_raw_scores(
                schema.replace_column(donor_rows, rows, permuted_column) if permuted_column else rows
            )
        )

    unpermuted_scores, *permuted_scores = map_in_threads(score_rows, [None, *schema.names])
    sample = select_labelled_rows(dataset.rows, sample_index)
    weights = sampling_weights if sample.weights is None else sampling_weights * sample.weights
    return PermutationScores(
        unpermuted=replace(sample, scores=unpermuted_scores, weights=weights, keys=sample_index),
        by_permuted_column=dict(zip(schema.names, permuted_scores, strict=True)),
    )


def compute_importance(
    folds: Sequence[PermutationScores], *, within_folds: bool, prevalence: float | None
) -> pd.DataFrame:
    """Return the importance of each column with its 95% interval, in descending order."""
    if not folds:
        return pd.DataFrame(columns=IMPORTANCE_COLUMNS)
    scores = concatenate_scores([fold.unpermuted for fold in folds])
    if len(folds) > 1:
        fold_numbers = np.repeat(np.arange(len(folds)) + 1, [len(fold.unpermuted.labels) for fold in folds])
        scores = replace(scores, folds=fold_numbers, within_folds=within_folds)
    unpermuted_run = ScoredRun(name="", test=scores)
    point = build_operating_point(scores, prevalence=prevalence)
    average_precision, roc_auc = compute_metric(IMPORTANCE_METRIC, point)[0], compute_metric("roc_auc", point)[0]
    skill = average_precision - point.prevalence
    rows = []
    for column in folds[0].by_permuted_column:
        permuted_scores = np.concatenate([fold.by_permuted_column[column] for fold in folds])
        permuted_run = ScoredRun(name=column, test=scores.replace_scores(permuted_scores))
        [decrease] = compare_pairs([(unpermuted_run, permuted_run)], IMPORTANCE_METRIC, Policy(), prevalence)
        permuted_point = build_operating_point(permuted_run.test_scores, prevalence=prevalence)
        rows.append(
            {
                "column": column,
                "importance": decrease.estimate,
                "low": decrease.low,
                "high": decrease.high,
                "share_of_skill": decrease.estimate / skill if skill > 0 else np.nan,
                "average_precision": average_precision,
                "shuffled_average_precision": average_precision - decrease.estimate,
                "chance": point.prevalence,
                "roc_auc": roc_auc,
                "shuffled_roc_auc": compute_metric("roc_auc", permuted_point)[0],
            }
        )
    return pd.DataFrame(rows, columns=IMPORTANCE_COLUMNS).sort_values(
        "importance", ascending=False, kind="stable", ignore_index=True
    )


def check_dominant_columns(importance: pd.DataFrame) -> list[Finding]:
    is_dominant = (importance["share_of_skill"] >= MIN_DOMINANT_SHARE) & (importance["low"] > 0)
    columns = list(importance["column"][is_dominant])
    if not columns or len(importance) == 1:
        return []
    evidence = " ".join(
        f"Shuffling {row['column']!r} in a sample of the test rows takes the pick's average precision from "
        f"{row['average_precision']:.3g} to {row['shuffled_average_precision']:.3g}, where chance has "
        f"{row['chance']:.3g}, and its ROC-AUC from {row['roc_auc']:.3f} to {row['shuffled_roc_auc']:.3f}."
        for row in importance[is_dominant].to_dict("records")
    )
    drop_option = format_option("drop", columns)
    remedy = (
        "So large a loss from one column is worth a check for leakage. If it is not known before the outcome, "
        f"add {drop_option}."
    )
    return [Finding(code="dominant_column", severity="warning", evidence=evidence, remedy=remedy)]
