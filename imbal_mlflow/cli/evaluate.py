"""The `evaluate` command."""

from typing import Annotated

import typer

from ..config import Study, load_study
from .options import (
    DATA_PANEL,
    DECISION_PANEL,
    DecimalOption,
    EncodingOption,
    ExperimentOption,
    FalseAlarmCostOption,
    GroupOption,
    IdOption,
    JsonOption,
    MissCostOption,
    MissingOption,
    NoHeaderOption,
    PrevalenceOption,
    SeparatorOption,
    SheetOption,
    WeightOption,
    create_argument,
    create_option,
    parse_costs,
    select_provided,
)
from .output import print_json
lazy from ..plugin.log_scores import evaluate_file
lazy from ..report.tables import build_estimates_table
lazy from ..report.terminal import create_console, print_text, show_findings, show_table
lazy from ..stats.estimates import flatten_estimates


def run_evaluate(
    context: typer.Context,
    data: Annotated[str, create_option("A table with labels and scores.", "FILE", DATA_PANEL)],
    target: Annotated[str, create_option("The column of labels.", "COLUMN", DATA_PANEL)],
    score: Annotated[
        list[str], create_option("Higher means more likely positive. Each gets a run.", "COLUMN", DATA_PANEL)
    ],
    more_scores: Annotated[list[str] | None, create_argument("")] = None,
    positive: Annotated[
        str | None, create_option("The event's label. Default: 1, or the rarer one.", "LABEL", DATA_PANEL)
    ] = None,
    prevalence: PrevalenceOption = None,
    threshold: Annotated[
        float | None, create_option("Rows with a score from this up are flagged.", "T", DECISION_PANEL)
    ] = None,
    id: IdOption = None,
    group: GroupOption = None,
    weight: WeightOption = None,
    miss_cost: MissCostOption = None,
    false_alarm_cost: FalseAlarmCostOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    no_header: NoHeaderOption = False,
    experiment: ExperimentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the score columns of a file, and log each as a run that can be compared."""
    overrides = select_provided(context.params, Study.model_fields.keys() - {"threshold"})
    study = load_study(**overrides, costs=parse_costs(context.params))

    evaluations, findings = evaluate_file(study, [*score, *(more_scores or ())], threshold, experiment)
    show_findings(create_console(stderr=True), findings)
    if as_json:
        runs = [
            {
                "name": evaluation.name,
                "run_id": evaluation.run_id,
                "threshold": threshold,
                "verdict": evaluation.verdict,
                "test": flatten_estimates(evaluation.estimates),
                "findings": [finding.to_dict() for finding in evaluation.findings],
                "reasons": {
                    name: interval.reason for name, interval in evaluation.estimates.items() if interval.reason
                },
            }
            for evaluation in evaluations
        ]
        print_json({"prevalence": evaluations[0].prevalence, "positive": evaluations[0].positive, "runs": runs})
        return
    for evaluation in evaluations:
        console = create_console()
        heading = f"\n{evaluation.name}, positive label {evaluation.positive!r}: run {evaluation.run_id}"
        print_text(console, heading, "bold")
        show_findings(console, [finding for finding in evaluation.findings if str(finding) not in evaluation.verdict])
        show_table(console, build_estimates_table(evaluation.estimates, evaluation.prevalence))
        print_text(console, "\n" + "\n".join(evaluation.verdict))
