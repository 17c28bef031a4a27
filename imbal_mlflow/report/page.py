"""Rendering of the self-contained HTML report, and of the same content for a notebook."""

import base64
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ..runtime.models.equation import build_equation, has_equation
from ..stats.calibration import CALIBRATION_METRICS
from . import figures
from .controls import build_controls_data
from .formatting import LABEL_SHIFT_NOTE, format_metric_name, format_threshold
from .methods import describe_methods
from .plotting import render_svg
from .report_data import ReportData
from .tables import TextTable, build_columns_table, build_contrasts_table, build_equation_table, build_estimates_table
from .verdicts import describe_costs, describe_rows_needed
lazy from ..study.result import StudyResult

WINNER_METRICS = (
    "average_precision",
    "roc_auc",
    "recall",
    "fpr",
    "precision",
    "brier",
    *CALIBRATION_METRICS,
    "net_benefit",
)


def draw_figures(report: ReportData) -> dict[str, bytes]:
    """Return the SVG of each figure that applies to `report`, keyed by the name of its function."""
    return {name: render_svg(figure) for name, figure in _iter_figures(report)}


def _iter_figures(report: ReportData) -> Iterator[tuple[str, Figure]]:
    study, is_single_run = report.study, not report.is_comparison
    has_probabilities = is_single_run and report.get_scores(report.main_scorer).are_probabilities
    candidates = study.candidates if study else []
    is_applicable = {
        figures.by_threshold: is_single_run,
        figures.score_distribution: is_single_run,
        figures.calibration: has_probabilities,
        figures.calibration_as_sampled: has_probabilities and report.has_unprojected_calibration,
        figures.decision_curve: has_probabilities,
        figures.differences: study is not None and len(study.contrasts) > 0,
        figures.probabilities: len({candidate.strategy for candidate in candidates}) > 1,
        figures.importance: study is not None and len(study.importance) > 0,
        figures.across_prevalences: len(report.comparison.prevalences) > 1,
        figures.precision_recall: True,
        figures.roc: True,
        figures.search_progress: any(candidate.trials for candidate in candidates),
    }
    return ((draw.__name__, draw(report)) for draw in is_applicable if is_applicable[draw])


def render_report(report: ReportData, svg_by_name: Mapping[str, bytes]) -> str:
    study, scorer = report.study, report.main_scorer
    return render_template(
        "report.html",
        report=report,
        images=encode_data_uris(svg_by_name),
        tables=[*_iter_page_only_tables(study), *report.tables] if study else report.tables,
        controls=build_controls_data(report) if report.comparison.tested_scorers else None,
        rows_needed=describe_rows_needed(scorer, scorer.prevalence) if scorer.test else None,
        costs=describe_costs(study.metadata.study.costs) if study else None,
        methods=describe_methods(study) if study else None,
    )


def _iter_page_only_tables(study: StudyResult) -> Iterator[TextTable]:
    """Yield the tables of `study` that the terminal output omits."""
    estimates = study.nested_cv.evaluation.estimates
    winner_estimates = {metric: estimates[metric] for metric in WINNER_METRICS}
    yield build_estimates_table(winner_estimates, study.metadata.declared_prevalence, study.evaluated_on.capitalize())
    if study.contrasts:
        yield build_contrasts_table(study)
    if has_equation(study.winner.model):
        yield build_equation_table(build_equation(study.winner.model))
    yield build_columns_table(study.metadata.column_usage)


def render_notebook(report: ReportData) -> str:
    return render_template("notebook.html", report=report, images=encode_data_uris(draw_figures(report)))


def encode_data_uris(svg_by_name: Mapping[str, bytes]) -> dict[str, str]:
    return {name: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" for name, svg in svg_by_name.items()}


def render_template(template: str, *, package: str = __package__, **context: Any) -> str:
    """Render a template of `package`, which may extend or import the templates of this package."""
    return _get_environment(package).get_template(template).render(**context)


@cache
def _get_environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {
        "LABEL_SHIFT_NOTE": LABEL_SHIFT_NOTE,
        "format_metric_name": format_metric_name,
        "format_threshold": format_threshold,
    }
    return environment
