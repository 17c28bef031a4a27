"""The metadata of a planned study, which remains available after its dataset is released."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..config import PYTHON_OBJECT_PREFIX, Study
from ..data.findings import Finding
from ..data.splits.assessment import AssessmentName
from ..training.objective import Objective

ClassCounts = dict[str, int]  # keys: `positives` and `negatives`


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyMetadata:
    study: Study
    data_name: str
    target: str
    positive: str
    classes: tuple[Any, Any]  # (negative label, positive label)
    assessment: AssessmentName
    outer_fold_count: int  # number of outer folds that have test rows
    objective: Objective  # of the saved model's fit
    declared_prevalence: float | None  # None if test metrics are computed at the sampled prevalence
    counts: dict[str, ClassCounts]  # of the test rows, and of each partition of the saved model's fit
    read_row_count: int
    untested_row_count: int  # rows that a fit uses and that are in no test set
    findings: list[Finding]
    test_rows: pd.DataFrame  # columns: `row`, `id` and `fold`
    data_digest: str
    column_usage: dict[str, str]  # how each column of the table is used
    positive_count: int  # among the rows that are used
    has_frames: bool  # whether `data` or `test_data` was passed as a DataFrame
    extra_test_positive_count: int  # number of extra positives among the test rows

    @property
    def title(self) -> str:
        if self.study.name:
            return self.study.name
        return "a generated problem" if self.data_name == "generated" else f"{self.target} in {self.data_name}"

    @property
    def is_reproducible_from_file(self) -> bool:
        """Whether the study file fully defines the study: no argument was a DataFrame or a Python object."""
        study_json = self.study.model_dump_json(fallback=repr)
        return not self.has_frames and PYTHON_OBJECT_PREFIX not in study_json

    @property
    def unused_row_count(self) -> int:
        return self.read_row_count - self.untested_row_count - len(self.test_rows)
