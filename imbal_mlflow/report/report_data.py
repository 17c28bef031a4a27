"""The input of a page or a figure, built from a study, one scorer, or a comparison of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..data.findings import Finding
from ..evaluation.skill import CHANCE_ROC_AUC, add_direction_warning, check_score_direction
from ..runtime.errors import InputError, suggest_alternative
from ..runtime.metrics.formulas import build_operating_point, compute_metric
from ..runtime.metrics.scores import Scores
from ..stats.calibration import CALIBRATION_METRICS
from ..stats.comparison import Comparison
from ..stats.resolution import describe_unresolved_fpr
from ..stats.runs import ScoredRun
from .formatting import format_percent, join_names
from .tables import (
    MAX_DISPLAYED_ITEMS,
    TextTable,
    build_calibration_table,
    build_estimates_table,
    build_study_table,
    build_test_rows_table,
    iter_comparison_tables,
    iter_optional_tables,
)
from .verdicts import describe_comparison, describe_scorer, describe_study, describe_unprojected_calibration
lazy from ..study.result import CandidateResult, StudyResult

MAX_RUN_NAMES_IN_FINDING = 8
MAX_NAMES_IN_TITLE = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportData:
    title: str
    verdict: list[str]
    findings: Sequence[Finding]
    tables: list[TextTable]
    comparison: Comparison  # holds the scorers to plot
    main_scorer: ScoredRun  # the winner's scores, or those of the leader of a comparison
    prevalence: float
    commands: dict[str, str] = field(default_factory=dict)  # keyed by description
    study: StudyResult | None = None
    is_comparison: bool = False
    build_scoring_command: Callable[[str | None], str] | None = None  # takes a formatted threshold

    @property
    def prevalence_label(self) -> str:
        """The prevalence as a figure heading states it, such as "projected to 0.1%"."""
        is_as_sampled = self.prevalence == self.get_scores(self.main_scorer).prevalence and not self.is_comparison
        return f"{'at' if is_as_sampled else 'projected to'} {format_percent(self.prevalence)}"

    @property
    def has_unprojected_calibration(self) -> bool:
        """Whether the metrics are projected, from rows that include no extra positives."""
        has_extra_positives = self.study is not None and self.study.metadata.study.extra_positives is not None
        return self.main_scorer.prevalence is not None and not has_extra_positives

    def get_scores(self, scorer: ScoredRun) -> Scores:
        """Return the test scores of `scorer`, or its validation scores if the study has no test rows."""
        if self.study and (scores := self.study[scorer.name].evaluation.scores):
            return scores
        return scorer.test_scores

    def get_scorer(self, name: str | None = None) -> ScoredRun:
        """Return the scorer labelled `name`, or `main_scorer` if `name` is None."""
        scorers_by_label = {label: scorer for scorer, label in self.comparison.labels.items()}
        if name is not None and name not in scorers_by_label:
            raise InputError(
                f"name={name!r} matches no candidate. {suggest_alternative(name, scorers_by_label)}",
                code="unknown_candidate",
            )
        return self.main_scorer if name is None else scorers_by_label[name]

    def get_candidate(self, name: str | None = None) -> CandidateResult | None:
        return self.study[self.get_scorer(name).name] if self.study else None


def build_study_report(result: StudyResult, title: str) -> ReportData:
    skip_findings = [
        Finding(code="candidate_skipped", severity="warning", evidence=f"{name}: {reason}.")
        for name, reason in result.skipped.items()
    ]
    return ReportData(
        title=title,
        verdict=describe_study(result),
        findings=[*result.findings, *skip_findings],
        tables=[build_study_table(result), *iter_optional_tables(result)],
        comparison=Comparison(
            scorers=[candidate.run for candidate in result.scorers],
            prevalences=[result.prevalence],
            ranking_metric=result.metadata.objective.metric,
        ),
        main_scorer=result.nested_cv.run,
        prevalence=result.prevalence,
        study=result,
    )


def build_scorer_report(scorer: ScoredRun, commands: dict[str, str]) -> ReportData:
    prevalence = scorer.prevalence or scorer.test_scores.prevalence
    estimates = scorer.default_estimates
    findings = check_score_direction(scorer, estimates["roc_auc"]) + _check_fpr_resolution(scorer, prevalence)
    verdict = describe_scorer(scorer, prevalence, findings)
    tables = [build_estimates_table(add_direction_warning(estimates, findings), scorer.prevalence)]
    if scorer.prevalence and scorer.test_scores.are_probabilities:
        unprojected = scorer.measure_metrics(CALIBRATION_METRICS, prevalence=None)
        verdict += describe_unprojected_calibration(unprojected, estimates, prevalence, "rows")
        tables.append(build_calibration_table(unprojected, estimates, prevalence))
    return ReportData(
        title=scorer.name,
        verdict=verdict,
        findings=findings,
        tables=tables,
        comparison=Comparison(scorers=[scorer], prevalences=[prevalence]),
        main_scorer=scorer,
        prevalence=prevalence,
        commands=commands,
    )


def build_comparison_report(comparison: Comparison, commands: dict[str, str]) -> ReportData:
    prevalence, tested = comparison.prevalences[0], comparison.tested_scorers
    ranked = [scorer for group in comparison.target_groups for scorer in group.rank_scorers(prevalence)] or tested
    findings = [
        *_check_score_directions(comparison),
        *_check_fpr_resolution(ranked[0], min(comparison.prevalences)),
        *_check_comparability(comparison),
    ]
    displayed = tested if len(tested) <= MAX_DISPLAYED_ITEMS else ranked[:MAX_DISPLAYED_ITEMS]
    if len(displayed) < len(tested):
        findings.append(
            Finding(
                code="runs_not_shown",
                severity="note",
                evidence=f"The {len(displayed)} best of {len(tested):,} runs are shown.",
                remedy="comparison.csv holds them all.",
            )
        )
    return ReportData(
        title=_format_comparison_title(comparison),
        verdict=describe_comparison(comparison),
        findings=findings,
        tables=[build_test_rows_table(comparison), *iter_comparison_tables(comparison)],
        comparison=Comparison(
            scorers=displayed, prevalences=comparison.prevalences, ranking_metric=comparison.ranking_metric
        ),
        main_scorer=ranked[0],
        prevalence=prevalence,
        commands=commands,
        is_comparison=True,
    )


def _check_score_directions(comparison: Comparison) -> list[Finding]:
    """Return the finding `reversed_scores` for each run that has it, up to `MAX_RUN_NAMES_IN_FINDING` runs."""
    findings, prevalence = [], comparison.prevalences[0]
    for scorer in comparison.tested_scorers:
        point = build_operating_point(scorer.test_scores, prevalence=prevalence)
        if compute_metric("roc_auc", point)[0] < CHANCE_ROC_AUC:
            roc_auc = scorer.measure_metrics(["roc_auc"], prevalence=prevalence)["roc_auc"]
            findings += check_score_direction(scorer, roc_auc, comparison.labels[scorer])
    return findings[:MAX_RUN_NAMES_IN_FINDING]


def _check_comparability(comparison: Comparison) -> list[Finding]:
    """Return warnings for runs that have no test scores, are unpaired, or predict another event than the first."""
    findings = []

    def add_warning(scorers: list[ScoredRun], *, code: str, evidence: str, remedy: str) -> None:
        if not scorers:
            return
        names = [comparison.labels[scorer] for scorer in scorers[:MAX_RUN_NAMES_IN_FINDING]]
        if len(scorers) > MAX_RUN_NAMES_IN_FINDING:
            names.append(f"{len(scorers) - MAX_RUN_NAMES_IN_FINDING:,} more")
        evidence = f"{evidence}: {join_names(names)}."
        findings.append(Finding(code=code, severity="warning", evidence=evidence, remedy=remedy))

    add_warning(
        [scorer for scorer in comparison.scorers if scorer.test is None],
        code="no_scores",
        evidence="These runs hold no test scores",
        remedy="Log some with im.log_scores.",
    )
    if len(comparison.tested_scorers) > 1:
        groups = comparison.rankable_groups
        add_warning(
            [scorer for group in groups for scorer in group.tested_scorers if not group.is_paired(scorer)],
            code="unpaired",
            evidence="These runs are not known to share their test rows and folds with any other",
            remedy="They are compared as independent samples. To pair runs, score the same rows and give their ids.",
        )
    first_target_scorers = comparison.target_groups[0].tested_scorers
    add_warning(
        [scorer for scorer in comparison.tested_scorers if scorer not in first_target_scorers],
        code="other_target",
        evidence=f"These runs predict another event than {first_target_scorers[0].event_description}",
        remedy="They are not ranked against it.",
    )
    return findings


def _format_comparison_title(comparison: Comparison) -> str:
    names = list(dict.fromkeys(scorer.study or scorer.name for scorer in comparison.scorers))
    if len(names) == 1 and comparison.scorers[0].study:
        return f"Comparison of the candidates of {names[0]}"
    if len(names) <= MAX_NAMES_IN_TITLE:
        return f"Comparison of {join_names(names)}"
    return f"Comparison of {len(comparison.scorers):,} runs"


def _check_fpr_resolution(scorer: ScoredRun, prevalence: float) -> list[Finding]:
    estimates = scorer.measure_metrics(["fpr", "precision"], prevalence=prevalence)
    evidence = describe_unresolved_fpr(
        scorer.test_scores, estimates, prevalence=prevalence, threshold=scorer.test_threshold
    )
    return [Finding(code="unresolved_fpr", severity="warning", evidence=evidence)] if evidence else []
