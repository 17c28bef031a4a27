"""Compare stored runs across prevalences, without their data or their models."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from mlflow.entities import Run

from ..evaluation.skill import SKILL_METRICS, has_skill
from ..report.artifacts import build_page_artifacts
from ..report.export import serialize_csv
from ..report.formatting import LABEL_SHIFT_NOTE, format_percent, join_names
from ..report.report_data import ReportData, build_comparison_report
from ..runtime.errors import InputError, parse_fraction, suggest_alternative
from ..stats.comparison import RANKING_METRICS, Comparison, can_rank_by
from ..stats.runs import align_runs
from ..tracking.commands import format_command
from ..tracking.queries import (
    expand_studies,
    find_latest_study,
    get_run,
    get_run_kind,
    list_experiment_ids,
    search_runs,
)
from ..tracking.run_logging import (
    PARENT_TAG,
    build_description_tag,
    exclude_logged_params,
    log_batch,
    log_files,
    open_run,
)
from ..tracking.score_files import FORMAT_TAG, load_scores
from ..tracking.store import connect_to_store, format_report_url, format_run_path

MAX_LINKED_RUNS = 30  # in the description's links and in the report's `compare` command
MAX_RUN_NAMES_IN_ERROR = 8
SHORT_RUN_ID_LENGTH = 6  # characters


@dataclass(frozen=True, kw_only=True)
class ComparisonResult:
    comparison: Comparison
    report: ReportData
    run_id: str | None = None
    report_url: str | None = None

    @property
    def lead_changes(self) -> list[dict[str, Any]]:
        return [
            {"prevalence": change.prevalence, "below": change.leader_below.run_id, "above": change.leader_above.run_id}
            for change in self.comparison.lead_changes
        ]


def compare(
    runs: Any = None,
    *,
    prevalences: Sequence[float],
    experiment: str | None = None,
    filter: str | None = None,
    winners: bool = False,
    by: str = "average_precision",
    log: bool = True,
) -> pd.DataFrame:
    """Compare stored runs across prevalences, without their data or their models.

    Parameters
    ----------
    runs : list or DataFrame, optional
        Run ids, runs, or the results of studies and of `monitor`, or what `mlflow.search_runs` returns. Without `runs`,
        `experiment` or `filter`, it is the latest study.
    prevalences : list of float
        The fractions of positives at which to compare.
    experiment, filter : str, optional
        Compare the runs of this experiment, or those that match this MLflow search filter.
    winners : bool, default=False
        Whether to include only the winner of each study, instead of all of its candidates.
    by : str, default="average_precision"
        The metric by which the runs are ranked.
    log : bool, default=True
        Whether to log the comparison as a run with a report.

    Returns
    -------
    DataFrame
        One row for each run, prevalence and metric, with its interval. A `retuned_` metric uses a threshold that was
        retuned on validation rows. `attrs` holds the `verdict`, the `lead_changes` and the comparison's `run_id`.

    Examples
    --------
    >>> table = im.compare([study, run], prevalences=[0.01, 0.001], winners=True)
    >>> table.attrs["verdict"]
    """
    result = compare_runs(
        runs, prevalences, experiment=experiment, filter_string=filter, winners=winners, by=by, log=log
    )
    table = result.comparison.table
    table.attrs = {"run_id": result.run_id, "verdict": result.report.verdict, "lead_changes": result.lead_changes}
    return table


def compare_runs(
    runs: Any, prevalences: Any, *, experiment: str | None, filter_string: str | None, winners: bool, by: str, log: bool
) -> ComparisonResult:
    unique_prevalences = list(
        dict.fromkeys(parse_fraction("prevalence", value) for value in np.atleast_1d(prevalences).tolist())
    )
    if not unique_prevalences:
        raise InputError(
            "`prevalences` is empty. Pass at least one value, such as --prevalence 0.001.", code="missing_prevalence"
        )
    if not can_rank_by(by):
        raise InputError(
            f"by={by!r} cannot be used to rank runs. {suggest_alternative(by, RANKING_METRICS)}",
            code="invalid_ranking_metric",
        )
    with connect_to_store():
        resolved_runs = _resolve_runs(runs, experiment, filter_string, winners)
        comparison = Comparison(
            align_runs([load_scores(run, nested_cv=winners) for run in resolved_runs]), unique_prevalences, by
        )
        if not comparison.tested_scorers:
            run_names = join_names([scorer.name for scorer in comparison.scorers[:MAX_RUN_NAMES_IN_ERROR]])
            raise InputError(
                f"None of the runs has stored test scores: {run_names}. Log them with im.log_scores, or run a study.",
                code="no_test_scores",
            )
        report = build_comparison_report(comparison, _build_report_commands(comparison, resolved_runs, winners=winners))
        if log:
            return _log_comparison(comparison, report, resolved_runs, experiment)
        return ComparisonResult(comparison=comparison, report=report)


def _build_report_commands(comparison: Comparison, runs: list[Run], *, winners: bool) -> dict[str, str]:
    """Return the shell commands that the report suggests, keyed by caption."""
    run_ids, commands = [scorer.run_id for scorer in comparison.scorers], {}
    if len(run_ids) <= MAX_LINKED_RUNS:
        prevalences = ",".join(f"{prevalence:g}" for prevalence in comparison.prevalences)
        commands["Compare again:"] = format_command(
            "compare",
            *run_ids,
            "--prevalence",
            prevalences,
            "--by",
            comparison.ranking_metric,
            *(["--winners"] if winners else []),
        )
    winner_runs = {run.info.run_id: run for run in runs if run.data.tags.get("imbal.winner") == "true"}
    ranked = [scorer for group in comparison.target_groups for scorer in group.rank_scorers(comparison.prevalences[0])]
    for scorer in ranked:
        if scorer.run_id in winner_runs and _has_winner_skill(winner_runs[scorer.run_id]):
            caption = f"Register {comparison.labels[scorer]}, its study's pick:"
            return commands | {caption: format_command("register", scorer.run_id, "--name", "pick")}
    return commands


def _has_winner_skill(run: Run) -> bool:
    """Apply the study's test for `no_skill` to the nested cross-validation scores that its winner's `run` stores."""
    scorer = load_scores(run, nested_cv=True)
    estimates = scorer.measure_metrics(SKILL_METRICS, prevalence=scorer.prevalence)
    return has_skill(estimates, scorer.prevalence or scorer.test_scores.prevalence)


def _resolve_runs(runs: Any, experiment: str | None, filter_string: str | None, winners: bool) -> list[Run]:
    """Return the runs to compare, with each study expanded to its candidates, or to its winner if `winners`."""
    if runs is not None:
        selected_runs = list(map(get_run, _extract_run_ids(runs)))
    elif experiment or filter_string:
        matches = search_runs(list_experiment_ids(experiment), filter_string or "")
        study_ids = {run.info.run_id for run in matches if get_run_kind(run) == "study"}
        selected_runs = [
            run
            for run in matches
            if get_run_kind(run) not in ("comparison", "launcher")
            and (get_run_kind(run) != "monitor" or FORMAT_TAG in run.data.tags)
            and run.info.run_id != os.environ.get("MLFLOW_RUN_ID")
            and not (get_run_kind(run) == "candidate" and run.data.tags.get(PARENT_TAG) in study_ids)
        ]
    else:
        selected_runs = [find_latest_study()]
    if not selected_runs:
        raise InputError(
            f"No run matches. Check the ids in `runs`, experiment={experiment!r} and filter={filter_string!r}.",
            code="no_matching_runs",
        )
    return expand_studies(selected_runs, winners=winners)


def _extract_run_ids(runs: Any) -> list[str]:
    if isinstance(runs, pd.DataFrame):
        return list(runs["run_id"])
    if isinstance(runs, str) or hasattr(runs, "run_id") or hasattr(runs, "info"):
        runs = list(runs) if isinstance(runs, pd.Series) else [runs]
    return [str(getattr(getattr(run, "info", run), "run_id", run)) for run in runs]


def _log_comparison(
    comparison: Comparison, report: ReportData, runs: list[Run], experiment: str | None
) -> ComparisonResult:
    prevalences = ", ".join(map(format_percent, comparison.prevalences))
    # A study is linked once, instead of each of its candidates.
    linked_runs = {}
    for scorer, run in zip(comparison.scorers, runs, strict=True):
        linked_id = run.data.tags.get(PARENT_TAG) if scorer.study else scorer.run_id
        linked_runs[linked_id] = (scorer.study or scorer.name, run.info.experiment_id)
    links = {
        f"{name} ({linked_id[:SHORT_RUN_ID_LENGTH]})": format_run_path(experiment_id, linked_id)
        for linked_id, (name, experiment_id) in list(linked_runs.items())[:MAX_LINKED_RUNS]
    }
    with open_run(
        f"{report.title} at {prevalences}", "comparison", experiment=experiment, related_run_id=runs[0].info.run_id
    ) as comparison_run:
        run_id = comparison_run.info.run_id
        log_files(run_id, build_page_artifacts(report) | {"comparison.csv": serialize_csv(comparison.table)})
        params = {"compared": ", ".join(links), "prevalences": prevalences, "by": comparison.ranking_metric}
        log_batch(
            run_id,
            params=exclude_logged_params(comparison_run, params),
            tags=build_description_tag([*report.verdict, LABEL_SHIFT_NOTE], links),
        )
    link = format_report_url(comparison_run.info.experiment_id, run_id)
    return ComparisonResult(comparison=comparison, report=report, run_id=run_id, report_url=link)
