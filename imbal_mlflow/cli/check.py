"""The `check` command. Its options are declared in `run`."""

from ..config import Study
from .output import print_json
lazy from ..data.findings import CheckFailedError
lazy from ..report.assessment import describe_assessment
lazy from ..report.tables import build_columns_table
lazy from ..report.terminal import create_console, print_text, show_counts, show_findings, show_table
lazy from ..study.plan import plan_study

COLUMN_KINDS_BY_JSON_KEY = {"numeric": "number", "categorical": "category", "dates": "date", "text": "text"}


def check_study(study: Study, *, as_json: bool) -> None:
    """Plan `study`, and print its row counts, columns and findings. `CheckFailedError` propagates."""
    try:
        plan = plan_study(study)
    except CheckFailedError as error:
        if as_json:
            print_json({"passed": False, "findings": [finding.to_dict() for finding in error.findings]})
        else:
            show_findings(create_console(), [finding for finding in error.findings if finding.severity != "stop"])
        raise
    metadata = plan.metadata
    skip_reasons = {candidate.name: candidate.skip_reason for candidate in plan.candidates if candidate.skip_reason}
    if as_json:
        column_kinds = {column.name: column.kind for column in plan.dataset.schema.columns}
        column_names_by_key = {
            key: [name for name in column_kinds if column_kinds[name] == kind]
            for key, kind in COLUMN_KINDS_BY_JSON_KEY.items()
        }
        print_json(
            {
                "passed": True,
                "findings": [finding.to_dict() for finding in metadata.findings],
                "target": metadata.target,
                "positive": metadata.positive,
                "counts": metadata.counts,
                "assessment": metadata.assessment,
                "skipped": skip_reasons,
                "columns": metadata.column_usage,
                **column_names_by_key,
            }
        )
        return
    console = create_console()
    show_counts(console, metadata)
    print_text(console, describe_assessment(metadata))
    show_table(console, build_columns_table(metadata.column_usage))
    show_findings(console, metadata.findings)
    for name, reason in skip_reasons.items():
        print_text(console, f"{name} would be skipped: {reason}.")
    print_text(console, "Nothing stops a study of this table.", "bold")
