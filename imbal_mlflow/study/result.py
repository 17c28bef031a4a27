"""The dataclasses that hold the result of a study."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ..data.column_reference import ColumnReference
from ..data.findings import NO_SKILL, Finding
from ..data.learned_rows import LearnedRows
from ..runtime.metrics.scores import Scores, Threshold
from ..runtime.models.saved_model import SavedModel
from ..stats.differences import Difference
from ..stats.estimates import Estimates
from ..stats.runs import ScoredRun
from ..training.search.loop import Trial
from .metadata import StudyMetadata


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """The metrics of one model on one split. If the split has no rows, every estimate is NaN with that reason."""

    scores: Scores | None
    raw: Scores | None  # before calibration
    threshold: Threshold
    estimates: Estimates  # at the declared prevalence, or else at the sampled one
    sampled: Estimates | None = None  # at the sampled prevalence; set only if a prevalence is declared
    representative: Estimates | None = None  # without the extra positives; set only if the rows include any

    @property
    def unprojected(self) -> Estimates | None:
        """The estimates of the rows at their own prevalence, without extra positives. None if nothing is projected."""
        return self.representative or self.sampled

    def group_estimates(self, split_name: str) -> dict[str, Estimates]:
        """Return each non-empty set of estimates, keyed by the prefix of its logged metrics."""
        by_prefix = {
            split_name: self.estimates,
            f"{split_name}_sampled": self.sampled,
            f"{split_name}_representative": self.representative,
        }
        return {prefix: estimates for prefix, estimates in by_prefix.items() if estimates}


@dataclass(frozen=True, eq=False, kw_only=True)
class CandidateResult:
    """A candidate of the saved model's fit, with its validation and test metrics."""

    family: str
    strategy: str
    params: dict[str, Any]
    trials: list[Trial]
    model: SavedModel
    run: ScoredRun
    validation: Evaluation
    test: Evaluation
    tuned_on: str  # the split that the threshold was tuned on: "validation", "calibration" or "promise"
    inner_folds: pd.DataFrame  # validation metrics of each inner fold, and their mean
    outer_folds: pd.DataFrame  # test metrics of each outer fold
    subgroup_rates: pd.DataFrame | None
    fitted_positive_share: float

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def evaluation(self) -> Evaluation:
        """The test evaluation, or the validation evaluation if the study has no test rows."""
        return self.test if self.test.scores else self.validation

    @property
    def estimates_by_prefix(self) -> dict[str, Estimates]:
        return self.validation.group_estimates("validation") | self.test.group_estimates("test")

    @property
    def splits(self) -> dict[str, tuple[Scores, Scores | None]]:
        """The (calibrated, raw) scores of each split that has scores, by split name."""
        pairs = {self.tuned_on: (self.run.tuning, self.model.tuning)}
        pairs |= {
            "validation": (self.validation.scores, self.validation.raw),
            "test": (self.test.scores, self.test.raw),
        }
        return {name: (scores, raw) for name, (scores, raw) in pairs.items() if scores}


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """A paired comparison, on the test rows, of a strategy with the baseline strategy `none` of the same family."""

    name: str
    baseline_name: str
    metric: str
    matched_metric: str | None  # set if `metric` depends on a threshold
    difference: Difference
    rank_correlation: float
    changed_decisions: int | None
    is_truncated: bool = False  # whether the time limit truncated a fit of either side; `difference` then has no bounds


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyResult:
    metadata: StudyMetadata
    candidates: list[CandidateResult]
    winner: CandidateResult
    # `winner` with the test scores of each outer fold's winner. The test scores of `winner` have selection bias,
    # because it was selected on the same rows. If every fold selects the same candidate, this is `winner` itself.
    nested_cv: CandidateResult
    skipped: dict[str, str]  # the skip reason of each candidate that has no model
    contrasts: list[Contrast]
    no_alert_baseline: Estimates  # of the baseline that flags no row
    importance: pd.DataFrame  # the winner's permutation importance by column; empty without test rows
    findings: list[Finding]
    learned_rows: LearnedRows  # the rows that the saved models were fitted on
    column_reference: ColumnReference | None  # of the saved models' validation rows
    repeats: pd.DataFrame = field(default_factory=pd.DataFrame)  # one row for each seed and candidate

    @property
    def evaluated_on(self) -> str:
        return "test" if self.winner.test.scores else "validation"

    @property
    def has_skill(self) -> bool:
        return all(finding.code != NO_SKILL for finding in self.findings)

    @property
    def prevalence(self) -> float:
        """The prevalence at which the reported metrics are computed."""
        if self.metadata.declared_prevalence:
            return self.metadata.declared_prevalence
        scores = self.winner.evaluation.scores
        return scores.prevalence if scores else self.metadata.objective.prevalence

    @property
    def scorers(self) -> list[CandidateResult]:
        """`candidates`, followed by `nested_cv` if it is not one of them."""
        return self.candidates if self.nested_cv is self.winner else [*self.candidates, self.nested_cv]

    def get_reported_result(self, candidate: CandidateResult) -> CandidateResult:
        """Return the result whose test scores are reported for `candidate`: `nested_cv` if it is the winner."""
        return self.nested_cv if candidate is self.winner else candidate

    def __getitem__(self, name: str) -> CandidateResult:
        return {scorer.name: scorer for scorer in self.scorers}[name]
