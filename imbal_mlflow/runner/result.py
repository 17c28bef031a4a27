"""The return value of `run_study`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ..data.findings import Finding
from ..estimator import RareEventClassifier, build_fitted_estimator
from ..report.export import to_json_value
from ..report.frames import build_candidates_frame, build_contrasts_frame
from ..report.page import render_notebook
from ..report.report_data import ReportData
from ..stats.estimates import flatten_estimates
from ..study.result import CandidateResult, StudyResult


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrackedStudy:
    """A finished study. A notebook renders it as tables and figures, and every function of `figures` accepts it."""

    study: StudyResult
    report: ReportData
    run_id: str
    link: str
    run_ids: dict[str, str]  # by candidate name
    model_uris: dict[str, str]  # by candidate name

    @property
    def winner(self) -> str:
        """The name of the selected candidate."""
        return self.study.winner.name

    @property
    def model_uri(self) -> str:
        """The winner's model URI. `model_uris` maps each candidate's name to its model URI."""
        return self.model_uris[self.winner]

    @property
    def verdict(self) -> list[str]:
        """The study's conclusions, as sentences."""
        return self.report.verdict

    @property
    def findings(self) -> list[Finding]:
        """The warnings and notes, each with its `code`, `evidence` and `remedy`."""
        return list(self.report.findings)

    @property
    def prevalence(self) -> float:
        """The prevalence at which the metrics are reported."""
        return self.study.prevalence

    @property
    def assessment(self) -> str:
        """`holdout`, `cross_fit` or `walk_forward`."""
        return self.study.metadata.assessment

    @property
    def table(self) -> pd.DataFrame:
        """One row for each candidate, with its threshold and its validation and test metrics."""
        return build_candidates_frame(self.study)

    @property
    def test_rows(self) -> pd.DataFrame:
        """Each test row's zero-based position in its table, its id for pairing with an external model, and its fold."""
        return self.study.metadata.test_rows

    @property
    def importance(self) -> pd.DataFrame:
        """The winner's loss of average precision on the test rows when a column is shuffled, with 95% intervals."""
        return self.study.importance

    @cached_property
    def estimator(self) -> RareEventClassifier:
        """The winner, with the other saved models, as a fitted scikit-learn estimator."""
        return build_fitted_estimator(self.study)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `run --json` prints."""
        study, metadata = self.study, self.study.metadata
        return to_json_value(
            {
                "run_id": self.run_id,
                "model_uri": self.model_uri,
                "winner": self.winner,
                "assessment": self.assessment,
                "prevalence": self.prevalence,
                "verdict": self.verdict,
                "link": self.link,
                "target": metadata.target,
                "positive": metadata.positive,
                "policy": str(metadata.objective.policy),
                "threshold": study.winner.run.threshold,
                "test": flatten_estimates(study.nested_cv.test.estimates),
                "test_sampled": flatten_estimates(study.nested_cv.test.sampled or study.nested_cv.test.estimates),
                "outer_folds": study.nested_cv.outer_folds,
                "subgroups": study.nested_cv.subgroup_rates,
                "counts": metadata.counts,
                "candidates": [self._serialize_candidate(candidate) for candidate in study.candidates],
                "skipped": study.skipped,
                "differences": build_contrasts_frame(study),
                "flag_nothing": flatten_estimates(study.no_alert_baseline),
                "findings": [finding.to_dict() for finding in self.findings],
                "repeats": study.repeats,
                "columns": metadata.column_usage,
                "importance": study.importance,
            }
        )

    def _serialize_candidate(self, candidate: CandidateResult) -> dict[str, Any]:
        return {
            "name": candidate.name,
            "run_id": self.run_ids[candidate.name],
            "model_uri": self.model_uris[candidate.name],
            "threshold": candidate.run.threshold,
            "params": candidate.params,
            "trials": len(candidate.trials),
            "fitted_positive_share": candidate.fitted_positive_share,
            "folds": candidate.inner_folds.reset_index(),
            **{prefix: flatten_estimates(estimates) for prefix, estimates in candidate.estimates_by_prefix.items()},
        }

    def __repr__(self) -> str:
        return "\n".join([f"{self.report.title} (run {self.run_id})", *self.verdict])

    def _repr_html_(self) -> str:
        return render_notebook(self.report)
