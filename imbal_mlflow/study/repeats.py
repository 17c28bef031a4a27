"""Repeats of a study with different seeds. Each repeat is a separate study, and their scores are never pooled."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ..config import Study
from ..runtime.metrics.formulas import STANDARD_METRICS
from .result import StudyResult


def offset_seeds(study: Study, offset: int) -> Study:
    """Return a copy of `study` with `offset` added to every seed that is set."""
    split_seeds = {"seed": study.split.seed, "validation_seed": study.split.validation_seed}
    split = study.split.model_copy(
        update={name: seed + offset for name, seed in split_seeds.items() if seed is not None}
    )
    return study.model_copy(update={"seed": study.seed + offset, "split": split})


def summarize_repeat(result: StudyResult) -> pd.DataFrame:
    return pd.DataFrame(
        {"seed": result.metadata.study.seed, "name": candidate.name, "won": candidate is result.winner}
        | {metric: candidate.evaluation.estimates[metric].estimate for metric in STANDARD_METRICS}
        | {"headline_average_precision": result.nested_cv.evaluation.estimates["average_precision"].estimate}
        for candidate in result.candidates
    )


def attach_repeats(result: StudyResult, summaries: Sequence[pd.DataFrame]) -> StudyResult:
    """Return `result` with `repeats` set to its summary, followed by the `summaries` of the later seeds.

    The models remain those of the first seed, because selecting among repeats would be selecting on test rows.
    """
    if not summaries:
        return result
    return replace(result, repeats=pd.concat([summarize_repeat(result), *summaries], ignore_index=True))
