"""The `run` command, and the options that it shares with `check`."""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ..config import Splitting, Study, load_study
from .check import check_study
from .options import (
    COLUMNS_PANEL,
    DATA_PANEL,
    DECISION_PANEL,
    SEARCH_PANEL,
    SPLIT_PANEL,
    DateFormatOption,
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
    PositiveOption,
    PrevalenceOption,
    SeparatorOption,
    SheetOption,
    WeightOption,
    create_argument,
    create_option,
    parse_costs,
    select_provided,
    split_values,
)
from .output import print_json, print_report_link
lazy from ..report.terminal import create_console, show_report
lazy from ..runner.study_runner import StudyRunner

STUDY_HELP = "STUDY is a study file, or a directory that holds study.yaml. Options override it."
PROCESS_START_TIME = time.time()  # --time-limit counts from here, so it includes the lazy imports.


def run_or_check_study(
    context: typer.Context,
    study: Annotated[Path | None, create_argument("[STUDY]")] = None,
    data: Annotated[
        str | None, create_option("CSV, TSV, Parquet or Excel. Default: a generated problem.", "FILE", DATA_PANEL)
    ] = None,
    target: Annotated[str | None, create_option("The column of labels.", "COLUMN", DATA_PANEL)] = None,
    positive: PositiveOption = None,
    prevalence: PrevalenceOption = None,
    test_data: Annotated[str | None, create_option("Test rows in a file of their own.", "FILE", DATA_PANEL)] = None,
    group: GroupOption = None,
    time: Annotated[
        str | None, create_option("Validation and test rows come after training.", "COLUMN", COLUMNS_PANEL)
    ] = None,
    id: IdOption = None,
    weight: WeightOption = None,
    subgroup: Annotated[
        list[str] | None, create_option("Break the test rates down by it. It may be repeated.", "COLUMN", COLUMNS_PANEL)
    ] = None,
    drop: Annotated[list[str] | None, create_option("Not a feature.", "COLUMN", COLUMNS_PANEL)] = None,
    keep: Annotated[
        list[str] | None, create_option("A feature, although a check objects.", "COLUMN", COLUMNS_PANEL)
    ] = None,
    categorical: Annotated[list[str] | None, create_option("Its numbers are codes.", "COLUMN", COLUMNS_PANEL)] = None,
    text: Annotated[list[str] | None, create_option("It holds free text.", "COLUMN", COLUMNS_PANEL)] = None,
    test_share: Annotated[
        float | None, create_option("Hold out this share of the rows, and fit once.", "SHARE", SPLIT_PANEL)
    ] = None,
    outer_folds: Annotated[
        int | None, create_option("Default: 5 under 800 positives, or 4 periods with --time.", "N", SPLIT_PANEL)
    ] = None,
    folds: Annotated[
        int | None,
        create_option("For validation, within each fit. Default: by the size of the table.", "N", SPLIT_PANEL),
    ] = None,
    gap: Annotated[
        str | None, create_option("Left out between periods, such as '7 days'.", "DURATION", SPLIT_PANEL)
    ] = None,
    time_unit: Annotated[
        str | None, create_option("Of a numeric time column: ms, s, min, h or D.", "UNIT", SPLIT_PANEL)
    ] = None,
    families: Annotated[list[str] | None, create_option("Default: logistic,xgboost.", "NAMES", SEARCH_PANEL)] = None,
    strategies: Annotated[
        list[str] | None,
        create_option("Default: none,class_weight,random_over,smote,random_under.", "NAMES", SEARCH_PANEL),
    ] = None,
    trials: Annotated[
        int | None,
        create_option("For each candidate in each fit. Default: up to 20, or 8 with outer folds.", "N", SEARCH_PANEL),
    ] = None,
    time_limit: Annotated[float | None, create_option("For the whole command.", "SECONDS", SEARCH_PANEL)] = None,
    objective: Annotated[
        str | None, create_option("average_precision, roc_auc, brier, log_loss, f1 or policy.", "NAME", SEARCH_PANEL)
    ] = None,
    margin: Annotated[
        str | None,
        create_option("A smaller gain is no gain. Default: 0.02, or 2% of a loss or a cost.", "M", SEARCH_PANEL),
    ] = None,
    seed: Annotated[int | None, create_option("Default: 0.", "N", SEARCH_PANEL)] = None,
    repeats: Annotated[
        int | None, create_option("Run over this many seeds and report the spread.", "N", SEARCH_PANEL)
    ] = None,
    scheduler: Annotated[str | None, create_option("Search on this Dask cluster.", "ADDRESS", SEARCH_PANEL)] = None,
    resume: Annotated[str | None, create_option("Continue an interrupted study.", "RUN_ID", SEARCH_PANEL)] = None,
    threshold: Annotated[
        str | None,
        create_option(
            "f1, f_beta=2, cost, budget=0.5%, budget=200/day, max_fpr=0.01, min_recall=0.8, min_precision=0.5 or 0.5.",
            "RULE",
            DECISION_PANEL,
        ),
    ] = None,
    confidence: Annotated[
        float | None, create_option("With which a cap or floor is met. Default: 0.95.", "C", DECISION_PANEL)
    ] = None,
    miss_cost: MissCostOption = None,
    false_alarm_cost: FalseAlarmCostOption = None,
    calibration: Annotated[str | None, create_option("sigmoid, prior or none.", "KIND", DECISION_PANEL)] = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    date_format: DateFormatOption = None,
    no_header: NoHeaderOption = False,
    name: Annotated[str | None, create_option("The run's name.", "NAME", None, "--name")] = None,
    experiment: ExperimentOption = None,
    as_json: JsonOption = False,
) -> None:
    params = context.params | {
        "test": test_share,
        "families": split_values(families),
        "strategies": split_values(strategies),
    }
    overrides = select_provided(params, Study.model_fields)
    overrides |= {
        "split": select_provided(params, Splitting.model_fields.keys() - {"seed"}) or None,
        "costs": parse_costs(params),
    }
    if context.info_name == "check":
        check_study(load_study(study, **overrides), as_json=as_json)
        return
    if not resume:
        load_study(study, **overrides)  # Report invalid settings before the slow lazy imports load.
    # A user-supplied estimator may print, and standard output is reserved for the result.
    with redirect_stdout(sys.stderr):
        runner = StudyRunner(experiment=experiment, scheduler=scheduler, resume=resume, start_time=PROCESS_START_TIME)
        result = runner(study, overrides)
    if as_json:
        print_json(result.to_dict())
    else:
        # The findings of the plan were printed before the search.
        new_findings = [finding for finding in result.findings if finding not in result.study.metadata.findings]
        show_report(create_console(), result.report, new_findings)
        print_report_link(result.link)
