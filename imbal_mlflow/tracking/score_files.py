"""The storage format of labelled scores, from which metrics can be recomputed at any prevalence."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from mlflow.entities import Run

from ..report.export import to_json_value
from ..runtime.decision.migrations import migrate_policy
from ..runtime.decision.policies import Policy
from ..runtime.errors import check_format_version
from ..runtime.metrics.scores import Scores, concatenate_scores
from ..stats.runs import FoldTuning, ScoredRun
from .queries import download_artifact

FORMAT_VERSION = 3  # Format 2 differs only in its policy, and format 1 is format 2 without outer folds.
FIRST_VERSION_WITHOUT_POLICY_MIGRATION = 3
FORMAT_TAG = "imbal.scores_format"  # set only after all score files are written
NESTED_CV_PREFIX = "headline_"  # of the files and keys in which the winner's run stores each outer fold's winner


def build_score_artifacts(
    run: ScoredRun,
    splits: Mapping[str, tuple[Scores, Scores | None]],
    tuned_on: str,
    nested_cv: tuple[ScoredRun, Scores | None] | None = None,
) -> dict[str, bytes]:
    """Return the score files of `run`, by artifact path.

    `splits` maps a split name to its scores and its uncalibrated scores. `tuned_on` names the split on which the
    threshold was tuned. `nested_cv` is the run of the outer folds' winners and its uncalibrated test scores.
    """
    tables = dict(splits)
    settings = {
        "format_version": FORMAT_VERSION,
        "splits": list(splits),
        "threshold_from": tuned_on if tuned_on in splits else None,
        "threshold": run.threshold,
        "policy": run.policy.to_dict(),
        "within_folds": bool(run.test and run.test.within_folds),
        "prevalence": run.prevalence,
        "fingerprint": run.fingerprint,
        "target": run.target,
        "positive": run.positive,
        "study": run.study,
    }
    runs_by_prefix = {"": run}
    if nested_cv:
        nested_cv_run, nested_cv_raw_scores = nested_cv
        tables[f"{NESTED_CV_PREFIX}test"] = nested_cv_run.test_scores, nested_cv_raw_scores
        runs_by_prefix[NESTED_CV_PREFIX] = nested_cv_run
    for prefix, scored_run in runs_by_prefix.items():
        settings[f"{prefix}fold_thresholds"] = [fold.threshold for fold in scored_run.fold_tunings]
        fold_scores = [
            replace(fold.tuning, folds=np.full(len(fold.tuning.labels), fold_number, np.int16))
            for fold_number, fold in enumerate(scored_run.fold_tunings, 1)
            if fold.tuning
        ]
        if fold_scores:
            tables[f"{prefix}fold_tuning"] = concatenate_scores(fold_scores), None
    files = {
        f"scores/{name}.parquet": _serialize_scores(scores, raw_scores, include_keys=name.endswith("test"))
        for name, (scores, raw_scores) in tables.items()
    }
    return files | {"scores/scores.json": json.dumps(to_json_value(settings), indent=1).encode()}


def build_external_score_artifacts(run: ScoredRun) -> dict[str, bytes]:
    """Return the score files of a run that is not a study's candidate, and so has no uncalibrated scores."""
    splits = {name: (scores, None) for name, scores in (("test", run.test), ("validation", run.tuning)) if scores}
    return build_score_artifacts(run, splits, "validation")


def build_score_tags(run: ScoredRun) -> dict[str, object]:
    return {FORMAT_TAG: FORMAT_VERSION, "imbal.test_rows": run.fingerprint, "imbal.positive": run.positive}


def load_scores(run: Run, *, nested_cv: bool = False) -> ScoredRun:
    """Return the scores that `run` stores. If it stores none, the result's `test` is None.

    With `nested_cv`, a study's winner returns its nested cross-validation scores, which have no selection bias.
    """
    empty_run = ScoredRun(name=run.info.run_name or run.info.run_id, test=None, run_id=run.info.run_id)
    if FORMAT_TAG not in run.data.tags:
        return empty_run
    subject = f"The run {run.info.run_id}"
    check_format_version(subject, int(run.data.tags[FORMAT_TAG]), FORMAT_VERSION)
    with download_artifact(run, "scores") as directory:
        settings = json.loads((directory / "scores.json").read_text())
        check_format_version(subject, settings["format_version"], FORMAT_VERSION)
        prefix = NESTED_CV_PREFIX if nested_cv and f"{NESTED_CV_PREFIX}fold_thresholds" in settings else ""
        tuning_split = settings["threshold_from"]
        test_scores = _read_scores(directory / f"{prefix}test.parquet")
        tuning_scores = _read_scores(directory / f"{tuning_split}.parquet") if tuning_split else None
        fold_scores = _read_scores(directory / f"{prefix}fold_tuning.parquet")
    stored_policy = settings["policy"]
    if settings["format_version"] < FIRST_VERSION_WITHOUT_POLICY_MIGRATION:
        stored_policy = migrate_policy(stored_policy)
    fold_thresholds = map(_deserialize_threshold, settings.get(f"{prefix}fold_thresholds", ()))
    return replace(
        empty_run,
        test=replace(test_scores, within_folds=settings.get("within_folds", False)) if test_scores else None,
        tuning=tuning_scores,
        threshold=_deserialize_threshold(settings["threshold"]),
        policy=Policy.from_dict(stored_policy),
        fold_tunings=[
            FoldTuning(threshold=threshold, tuning=fold_scores.by_fold[fold_index] if fold_scores else None)
            for fold_index, threshold in enumerate(fold_thresholds)
        ],
        prevalence=settings["prevalence"],
        fingerprint=settings["fingerprint"],
        target=settings["target"],
        positive=settings["positive"],
        study=settings["study"],
    )


def _deserialize_threshold(json_value: float | None) -> float:
    return math.nan if json_value is None else json_value


def _serialize_scores(scores: Scores, raw_scores: Scores | None, *, include_keys: bool) -> bytes:
    """Return `scores` as a Parquet file, with `raw_scores` in the column `raw_score`."""
    columns = (scores if include_keys else scores.drop_keys()).to_arrays()
    if raw_scores:
        columns = columns | {"raw_score": raw_scores.scores}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, use_dictionary=False)
    return sink.getvalue().to_pybytes()


def _read_scores(path: Path) -> Scores | None:
    if not path.exists():
        return None
    table = pq.ParquetFile(path).read()
    return Scores.from_arrays({name: table[name].to_numpy() for name in table.column_names})
