"""The steps before the first fit: load the dataset, choose the assessment, and check both."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ..config import Study
from ..data.checks.study_checks import run_checks
from ..data.dataset import Dataset, RowMetadata, TableRole, load_dataset
from ..data.findings import Finding, raise_if_stopped
from ..data.hashing import build_content_ids, compute_digest, hash_unique_ids
from ..data.splits.assessment import Assessment, iter_assessments
from ..data.splits.splitter import Index, Split, TooFewRowsError
from ..runtime.features.encoder import list_features
from ..training.candidates import Candidate, adapt_to_folds, has_pipeline_family, list_candidates
from ..training.prepared_folds import FoldSize, build_training_fold
from ..training.search.budget import choose_fold_count
from ..training.search.parallel import limit_native_threads
from ..training.splits import build_objective, compute_sampled_prevalence, get_default_fold_count, split_rows
from ..training.strategies.smote import check_smote_overlap, find_smote_skip_reason
from .metadata import ClassCounts, StudyMetadata

MAX_SMOTE_CHECK_ROWS = 50_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    metadata: StudyMetadata
    dataset: Dataset
    assessment: Assessment
    inner_fold_count: int  # number of inner folds, the same in every fit
    training_cells: list[int]  # rows times features of each fit, summed over its folds
    candidates: list[Candidate]
    test_keys: np.ndarray


def plan_study(study: Study, data: pd.DataFrame | None = None, test_data: pd.DataFrame | None = None) -> Plan:
    """Return the `Plan` of `study`. Raises `InputError` if a check has severity "stop"."""
    dataset = load_dataset(study, data, test_data, keep_raw_columns=has_pipeline_family(study))
    pa.default_memory_pool().release_unused()  # Arrow's pool would otherwise retain the memory used for parsing.
    rows = dataset.rows
    assessment, inner_fold_count, splits, prevalence = _choose_assessment(dataset, study)
    saved_fit_index, saved_split = assessment.folds[-1].fit_index, splits[-1]
    findings = dataset.findings + run_checks(dataset, study, assessment, saved_split.map_to_table(saved_fit_index))
    raise_if_stopped(findings)

    # A candidate that is skipped in one fit is skipped in all.
    fold_sizes_by_fit = [
        [
            FoldSize.from_labels(rows.labels[outer_fold.fit_index[fold.train]], dataset.schema)
            for fold in (*split.folds, *split.refit_folds)
        ]
        for outer_fold, split in zip(assessment.folds, splits, strict=True)
    ]
    candidates = list_candidates(study, dataset.schema)
    all_fold_sizes = [size for fold_sizes in fold_sizes_by_fit for size in fold_sizes]
    adapted_candidates = adapt_to_folds(candidates, all_fold_sizes, has_validation=study.split.validation != 0)
    candidates = [
        replace(candidate, skip_reason=adapted.skip_reason)
        for candidate, adapted in zip(candidates, adapted_candidates, strict=True)
    ]
    if any(candidate.strategy_name == "smote" for candidate in candidates):
        findings += _check_smote_on_sample(dataset, saved_fit_index[saved_split.folds[-1].train], study.seed)

    test_index = assessment.test_index
    untested_index = np.setdiff1d(
        saved_fit_index[np.append(saved_split.search_index, saved_split.guarantee_index)],
        test_index,
        assume_unique=True,
    )
    test_ids = build_content_ids(rows.content_hashes[test_index]) if rows.ids is None else rows.ids[test_index]
    objective = build_objective(dataset, rows.select_rows(saved_fit_index), study, saved_split, prevalence)
    declared_prevalence = study.prevalence
    if not declared_prevalence and study.extra_positives:
        declared_prevalence = compute_sampled_prevalence(rows, np.arange(len(rows.labels)))
    metadata = StudyMetadata(
        study=study,
        data_name=dataset.name,
        target=dataset.target,
        positive=dataset.positive,
        classes=dataset.classes,
        assessment=assessment.name,
        outer_fold_count=len(assessment.tested_folds),
        objective=objective,
        declared_prevalence=declared_prevalence,
        counts=_count_classes(rows, saved_split.map_to_table(saved_fit_index), test_index),
        read_row_count=dataset.read_row_count,
        untested_row_count=len(untested_index),
        findings=findings,
        test_rows=pd.DataFrame(
            {"row": rows.row_numbers[test_index], "id": test_ids, "fold": assessment.test_fold_numbers}
        ),
        data_digest=compute_digest(rows.content_hashes, rows.labels, rows.table_roles),
        column_usage=dataset.column_usage,
        positive_count=int(rows.labels[untested_index].sum() + rows.labels[test_index].sum()),
        has_frames=data is not None or test_data is not None,
        extra_test_positive_count=int(np.sum(rows.table_roles[test_index] == TableRole.EXTRA)),
    )
    training_cells = [
        len(list_features(dataset.schema)) * sum(size.positive_count + size.negative_count for size in fold_sizes)
        for fold_sizes in fold_sizes_by_fit
    ]
    return Plan(
        metadata=metadata,
        dataset=dataset,
        assessment=assessment,
        inner_fold_count=inner_fold_count,
        training_cells=training_cells,
        candidates=candidates,
        test_keys=hash_unique_ids(test_ids),
    )


def _choose_assessment(dataset: Dataset, study: Study) -> tuple[Assessment, int, list[Split], float]:
    """Return the first assessment in which every fit can be split.

    The other values are the inner fold count, the split of each fit, and the prevalence of the saved model's fit.
    """
    for assessment in iter_assessments(dataset, study):
        fold_count = get_default_fold_count(len(assessment.folds[-1].fit_index))
        if fold_count > 1:
            fit_row_count = sum(len(outer_fold.fit_index) for outer_fold in assessment.folds)
            cell_count = study.repeats * fit_row_count * len(list_features(dataset.schema))
            fold_count = choose_fold_count(fold_count, time_limit=study.time_limit, cell_count=cell_count)
        try:
            splits_with_prevalence = [
                split_rows(dataset.rows.select_rows(outer_fold.fit_index), dataset.gap, study, fold_count)
                for outer_fold in assessment.folds
            ]
        except TooFewRowsError as error:
            last_error = error
        else:
            _, prevalence = splits_with_prevalence[-1]
            return assessment, fold_count, [split for split, _ in splits_with_prevalence], prevalence
    raise last_error


def _count_classes(rows: RowMetadata, split: Split, test_index: Index) -> dict[str, ClassCounts]:
    """Return the class counts of each partition. `train` is the smallest training fold of the saved members."""
    partitions = {
        "development": np.concatenate([split.search_index, split.guarantee_index]),
        "train": min((fold.train for fold in split.refit_folds or split.folds), key=len),
        "validation": split.validation_index,
        "promise": split.guarantee_index,
        "test": test_index,
    }
    return {
        name: {"positives": int(rows.labels[index].sum()), "negatives": int((~rows.labels[index]).sum())}
        for name, index in partitions.items()
        if len(index) or name != "promise"
    }


def _check_smote_on_sample(dataset: Dataset, train_index: Index, seed: int) -> list[Finding]:
    """Run `check_smote_overlap` on an evenly spaced sample of `train_index`, unless SMOTE cannot run on it."""
    sample = dataset.select_rows(train_index[:: 1 + len(train_index) // MAX_SMOTE_CHECK_ROWS])
    if sample.rows.labels.all() or find_smote_skip_reason(FoldSize.from_labels(sample.rows.labels, dataset.schema), {}):
        return []
    sample_index = np.arange(len(sample.features))
    with limit_native_threads():
        return [check_smote_overlap(build_training_fold(sample, sample_index, seed), seed)]
