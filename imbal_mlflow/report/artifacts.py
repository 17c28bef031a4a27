"""The serialized tables and figures of a run, keyed by artifact path."""

from collections.abc import Mapping

import pandas as pd

from ..stats.tables import (
    build_class_rates_table,
    build_threshold_table,
    compute_decision_curve,
    compute_score_distribution,
)
from . import figures
from .calibration import draw_calibration
from .export import serialize_tables
from .frames import (
    build_candidates_frame,
    build_contrasts_frame,
    build_estimates_frame,
    build_trials_frame,
    mark_projected_columns,
)
from .methods import describe_methods
from .page import draw_figures, render_report
from .plotting import render_svg
from .report_data import ReportData
from .threshold_figures import draw_distribution

CANDIDATE_FIGURES = {
    "thresholds/by_threshold.svg": "by_threshold",
    "calibration/curve.svg": "calibration",
    "rates/score_distribution.svg": "score_distribution",
}
PREVALENCE_DEPENDENT_COLUMNS = ("precision", "f1", "alert_rate", "cost", "net_benefit", "net_benefit_flag_all")


def build_page_artifacts(report: ReportData) -> dict[str, bytes]:
    svg_by_name = draw_figures(report)
    files = {f"figures/{name}.svg": svg for name, svg in svg_by_name.items()}
    return files | {"report.html": render_report(report, svg_by_name).encode()}


def build_study_artifacts(report: ReportData) -> dict[str, bytes]:
    result = report.study
    assert result is not None
    curve = compute_decision_curve(report.get_scores(report.main_scorer), prevalence=report.prevalence)
    tables_by_path = {
        "comparison.csv": build_candidates_frame(result),
        "differences.csv": build_contrasts_frame(result),
        "counts.csv": pd.DataFrame(result.metadata.counts).T.rename_axis("rows").reset_index(),
        "checks.csv": pd.DataFrame(finding.to_dict() for finding in report.findings),
        "outer_folds.csv": mark_projected_columns(result.nested_cv.outer_folds, result.metadata.declared_prevalence),
        "columns.csv": pd.DataFrame(result.metadata.column_usage.items(), columns=["column", "use"]),
        "importance.csv": result.importance,
        "repeats.csv": result.repeats,
        "decision_curve.csv": mark_projected_columns(curve, result.metadata.declared_prevalence),
        "test_rows.csv": result.metadata.test_rows,
    }
    return serialize_tables(tables_by_path) | {"methods.txt": describe_methods(result).encode()}


def build_candidate_artifacts(report: ReportData, name: str) -> dict[str, bytes]:
    candidate = report.get_candidate(name)
    assert candidate is not None and report.study is not None
    run, declared_prevalence = candidate.run, report.study.metadata.declared_prevalence
    reported_scores = report.get_scores(run)
    smooth_curves, bins = figures.compute_calibration(report, name)
    distribution = compute_score_distribution(reported_scores)
    class_rates = None
    if not pd.isna(run.threshold):
        class_rates = build_class_rates_table(reported_scores, candidate.evaluation.threshold)
    metrics = build_estimates_frame(candidate.estimates_by_prefix)
    if declared_prevalence:
        metrics["projected_to"] = metrics["rows"].map(dict.fromkeys(("validation", "test"), declared_prevalence))
    tables_by_path = {
        "metrics.csv": metrics,
        "search/trials.csv": build_trials_frame(candidate),
        "search/best_params.csv": pd.DataFrame(candidate.params.items(), columns=["parameter", "value"], dtype=object),
        "search/folds.csv": mark_projected_columns(candidate.inner_folds.reset_index(), declared_prevalence),
        "calibration/curve.csv": mark_projected_columns(
            bins, declared_prevalence, ("mean_score", "observed", "low", "high")
        ),
        "calibration/smooth.csv": mark_projected_columns(smooth_curves, declared_prevalence),
        "rates/by_outer_fold.csv": mark_projected_columns(candidate.outer_folds, declared_prevalence),
        "rates/by_subgroup.csv": candidate.subgroup_rates,
        "rates/score_distribution.csv": distribution,
        "rates/rates.csv": class_rates,
    }
    thresholds_by_split = {"test": run.test_threshold, "validation": candidate.validation.threshold}
    for split, (scores, _) in candidate.splits.items():
        threshold = thresholds_by_split.get(split, run.threshold)
        threshold_table = build_threshold_table(scores, prevalence=declared_prevalence, selected_threshold=threshold)
        tables_by_path[f"thresholds/{split}.csv"] = mark_projected_columns(
            threshold_table, declared_prevalence, PREVALENCE_DEPENDENT_COLUMNS
        )
    if candidate is report.study.nested_cv:
        return serialize_tables(tables_by_path)  # `copy_page_figures` supplies its figures.
    distribution_heading = figures.format_heading(report, name, "Scores by class", include_prevalence=False)
    candidate_figures = (
        figures.by_threshold(report, name),
        draw_calibration(figures.format_heading(report, name, "Calibration"), smooth_curves, bins),
        draw_distribution(distribution_heading, run, reported_scores, distribution),
    )
    return serialize_tables(tables_by_path) | dict(
        zip(CANDIDATE_FIGURES, map(render_svg, candidate_figures), strict=True)
    )


def copy_page_figures(page_artifacts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the figures of `page_artifacts` that a candidate run also has, keyed by their paths in that run."""
    return {path: page_artifacts[f"figures/{name}.svg"] for path, name in CANDIDATE_FIGURES.items()}
