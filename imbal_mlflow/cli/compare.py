"""The `compare` command."""

from typing import Annotated

from ..runtime.errors import parse_fraction
from .options import JsonOption, create_argument, create_option, split_values
from .output import print_json, print_report_link
lazy from ..plugin.compare import compare_runs
lazy from ..report.formatting import LABEL_SHIFT_NOTE, format_percent
lazy from ..report.terminal import create_console, print_text, show_report
lazy from ..report.verdicts import describe_rows_needed


def run_compare(
    runs: Annotated[list[str] | None, create_argument("[RUN_ID]...")] = None,
    prevalence: Annotated[list[str] | None, create_option("Repeat it, or list several with commas.", "P")] = None,
    experiment: Annotated[str | None, create_option("Compare the runs of this experiment.", "NAME")] = None,
    filter: Annotated[str | None, create_option("An MLflow search filter.", "TEXT")] = None,
    winners: Annotated[bool, create_option("A study stands for its pick alone.", None, None, "--winners")] = False,
    by: Annotated[
        str, create_option("The metric that decides the lead. Default: average_precision.", "METRIC")
    ] = "average_precision",
    wanted_precision: Annotated[str | None, create_option("Say how many more rows would show it.", "P")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare stored runs across prevalences, and log the comparison.

    Each RUN_ID is a study, a candidate or a run with scores. Default: the latest study.
    """
    prevalences = [parse_fraction("prevalence", text) for text in split_values(prevalence)]
    target_precision = parse_fraction("wanted precision", wanted_precision) if wanted_precision else None

    run_ids = split_values(runs) or None
    result = compare_runs(
        run_ids, prevalences, experiment=experiment, filter_string=filter, winners=winners, by=by, log=True
    )
    comparison, report = result.comparison, result.report
    advice = []
    if target_precision:
        advice = [
            f"{comparison.labels[lead.leader]} at {format_percent(lead.prevalence)}: "
            f"{describe_rows_needed(lead.leader, lead.prevalence, target_precision)}"
            for lead in comparison.leads
        ]
    if as_json:
        print_json(
            {
                "run_id": result.run_id,
                "verdict": report.verdict + advice,
                "assumption": LABEL_SHIFT_NOTE,
                "leaders": [{"prevalence": lead.prevalence, "run_id": lead.leader.run_id} for lead in comparison.leads],
                "lead_changes": result.lead_changes,
                "findings": [finding.to_dict() for finding in report.findings],
                "rows": comparison.table,
            }
        )
        return
    show_report(create_console(), report)
    notes = [*advice, LABEL_SHIFT_NOTE, "Retuned figures use a threshold chosen again on validation rows."]
    print_text(create_console(), "\n".join(notes))
    print_report_link(result.report_url or "")
