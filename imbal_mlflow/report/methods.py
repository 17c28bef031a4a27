"""A study's methods as one paragraph for a scientific paper."""

from importlib.metadata import PackageNotFoundError, version

from .formatting import format_metric_name, format_percent, format_threshold, join_names
lazy from ..study.result import StudyResult

DISPLAY_NAMES = {
    "logistic": "penalised logistic regression",
    "xgboost": "gradient-boosted trees (XGBoost)",
    "none": "no rebalancing",
    "class_weight": "class weights",
    "random_over": "random oversampling",
    "smote": "SMOTE",
    "random_under": "random undersampling",
}


def describe_methods(result: StudyResult) -> str:
    return " ".join(
        [
            _describe_data(result),
            _describe_search(result),
            _describe_calibration_and_threshold(result),
            _describe_evaluation(result),
            _describe_software(),
        ]
    )


def _join_display_names(names: list[str]) -> str:
    return join_names([DISPLAY_NAMES.get(name, name) for name in dict.fromkeys(names)])


def _describe_data(result: StudyResult) -> str:
    metadata, study = result.metadata, result.metadata.study
    row_count = metadata.read_row_count - metadata.unused_row_count
    column_count = len(result.winner.model.schema.columns)
    text = (
        f"We predicted {metadata.positive!r} in {metadata.target!r} from {column_count:,} columns of {row_count:,} "
        f"rows, of which {metadata.positive_count:,} were positives."
    )
    if study.extra_positives:
        text += " Further positives had been added to a representative table."
    if study.weight:
        text += f" Rows were weighted by {study.weight!r}."
    if study.group:
        text += f" Rows with the same {' or '.join(map(repr, study.group))} were never on two sides of a split."
    return text


def _describe_search(result: StudyResult) -> str:
    winner, metric = result.winner, format_metric_name(result.metadata.objective.metric)
    families = [candidate.family for candidate in result.candidates]
    strategies = [candidate.strategy for candidate in result.candidates]
    text = f"We fitted {_join_display_names(families)}, with {_join_display_names(strategies)}."
    if not winner.validation.scores:
        return f"{text} Hyperparameters were fixed beforehand, and there were no validation rows."
    fold_count = len(winner.inner_folds) - 1
    scheme = f"{fold_count} validation folds" if fold_count > 1 else "one validation split"
    if result.metadata.study.time:
        scheme += ", later in time than the training rows"
    text += f" Imputation, encoding and any rebalancing were fitted on training rows only, with {scheme}."
    max_trial_count = max(len(candidate.trials) for candidate in result.candidates)
    if max_trial_count > 1:
        text += (
            f" Hyperparameters were tuned for {metric} by up to {max_trial_count:,} trials of a tree-structured Parzen "
            "estimator."
        )
    if len(result.candidates) > 1:
        text += f" The model was selected by validation {metric}"
        if "none" in strategies and len(set(strategies)) > 1:
            text += ", where rebalancing had to beat its absence by a paired 90% interval"
        text += f"; it was {_join_display_names([winner.family])} with {_join_display_names([winner.strategy])}."
    if len(winner.model.members) > 1:
        text += f" It is the mean log-odds of {len(winner.model.members)} fitted models."
    return text


def _describe_calibration_and_threshold(result: StudyResult) -> str:
    objective, run = result.metadata.objective, result.winner.run
    text = {
        "sigmoid": "Probabilities were calibrated by logistic regression on out-of-fold scores (Platt scaling), for a",
        "prior": "Probabilities were corrected by a shift of their log-odds, to a",
        "none": "Probabilities were not calibrated. Choices were made at a",
    }[objective.calibration]
    text += f" prevalence of {format_percent(objective.prevalence)}."
    if objective.policy.name == "fixed":
        return f"{text} The threshold was fixed at {format_threshold(run.threshold)}."
    if run.tuning:
        source = "rows set aside from all fitting" if objective.policy.has_guarantee else "out-of-fold scores"
        text += f" The threshold, {format_threshold(run.threshold)}, was chosen on {source} ({objective.policy})."
    return text


def _describe_evaluation(result: StudyResult) -> str:
    metadata, study = result.metadata, result.metadata.study
    test_size = f"{len(metadata.test_rows):,} rows, {metadata.counts['test']['positives']:,} positives"
    if result.evaluated_on != "test":
        text = "No rows were held out, so the figures are those of validation, and are optimistic."
    elif metadata.assessment == "holdout":
        text = (
            f"Performance was measured on a {'later' if study.time else 'held-out'} test set ({test_size}) that "
            "had no part in these steps."
        )
    elif metadata.assessment == "cross_fit":
        text = (
            f"Performance was estimated by nested cross-validation: all of these steps were repeated within each of "
            f"{metadata.outer_fold_count} outer folds, whose test predictions were pooled ({test_size}). The final "
            "model used all rows."
        )
    else:
        text = (
            "Performance was estimated by temporal validation: all of these steps were repeated on the rows "
            f"before each of {metadata.outer_fold_count} later periods ({test_size}). The final model used all rows."
        )
    if metadata.declared_prevalence:
        text += f" Figures were projected to a prevalence of {format_percent(result.prevalence)}."
    bootstrap_details = " of whole groups" if study.group else ""
    if metadata.assessment != "holdout":
        bootstrap_details += ", widened for the outer folds"
    return (
        f"{text} We report discrimination, calibration and net benefit. The 95% intervals are from a Bayesian "
        f"bootstrap of 1,000 draws{bootstrap_details}, and those of calibration from the sandwich estimator."
    )


def _describe_software() -> str:
    try:
        package = f"imbal-mlflow {version('imbal-mlflow')}"
    except PackageNotFoundError:  # `mlflow run` does not install the project.
        package = "imbal-mlflow"
    return f"The analysis used {package} and scikit-learn {version('scikit-learn')}."
