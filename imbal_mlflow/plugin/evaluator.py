"""The `imbalance` evaluator of `mlflow.models.evaluate`. MLflow imports it on every call, so imports are lazy."""

from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.models import EvaluationResult
from mlflow.models.evaluation import ModelEvaluator
lazy import pandas as pd
lazy from mlflow.models.evaluation.evaluators.default import DefaultEvaluator

from ..runtime.errors import InputError, suggest_alternative
lazy from ..data.hashing import infer_row_ids
lazy from ..data.labels import is_labelled, parse_external_labels
lazy from ..evaluation.external_models import ModelScores, PositiveClass, score_pyfunc
lazy from ..evaluation.external_scores import build_external_run
lazy from ..tracking.queries import find_logged_model
lazy from ..tracking.store import connect_to_store, format_model_path
lazy from .log_scores import log_scored_run

FORWARDED_KEYS = ("prevalence", "threshold", "weights", "groups", "costs", "validation")  # to `build_external_run`
EVALUATOR_KEYS = (*FORWARDED_KEYS, "positive", "ids", "model_class", "imbalance")
ACTIVATING_KEYS = {"prevalence", "positive", "model_class", "imbalance"}
KEY_ALIASES = {"sample_weights": "weights", "pos_label": "positive"}
# The same `evaluator_config` may also configure MLflow's built-in evaluators, so their keys are ignored.
MLFLOW_KEYS = ("label_list", "average", "metric_prefix", "col_mapping", "max_classes_for_multiclass_roc_pr")
MLFLOW_KEY_PREFIXES = ("log_", "explainability_")


class ImbalanceEvaluator(ModelEvaluator):
    name = "imbalance"

    @classmethod
    def can_evaluate(cls, *, model_type: str | None, evaluator_config: dict | None, **_: Any) -> bool:
        # MLflow calls this on every plugin, and does not pass whether the user listed it in `evaluators`.
        return bool(ACTIVATING_KEYS & set(evaluator_config or ()))

    def evaluate(
        self,
        *,
        dataset: Any,
        run_id: str,
        evaluator_config: dict | None,
        model: Any = None,
        predictions: str | None = None,
        extra_metrics: list[Any] | None = None,
        custom_artifacts: list[Any] | None = None,
        **_: Any,
    ) -> EvaluationResult:
        config, features = _normalize_config(evaluator_config or {}), dataset.features_data
        if dataset.labels_data is None:
            raise InputError(
                "The imbalance evaluator requires labels, but `targets` is not set. Set it to the label column.",
                code="missing_targets",
            )
        labels = pd.Series(dataset.labels_data, name=dataset.targets_name)
        positive = parse_external_labels(labels[is_labelled(labels)], config.get("positive"))[1]
        ids = config.get("ids")
        if isinstance(ids, str):
            if ids not in (columns := list(getattr(features, "columns", ()))):
                raise InputError(
                    f"ids={ids!r} is not a column of the data. {suggest_alternative(ids, map(str, columns))}",
                    code="missing_column",
                )
            ids, features = features[ids], features.drop(columns=ids)
        elif ids is None and isinstance(features, pd.DataFrame):
            ids = infer_row_ids(features)
        if model is None:
            output = ModelScores(scores=dataset.predictions_data)
        else:
            output = score_pyfunc(
                model, features, PositiveClass(positive, labels, config.get("model_class")), predictions
            )
        options: dict[str, Any] = output._asdict() | {key: config[key] for key in FORWARDED_KEYS if key in config}
        scorer = build_external_run(labels, positive=positive, ids=ids, **options)
        extras = EvaluationResult(metrics={}, artifacts={})
        if extra_metrics or custom_artifacts:
            extras = _evaluate_extras(
                list(extra_metrics or ()),
                run_id,
                dataset=dataset,
                evaluator_config=config,
                model=model,
                predictions=predictions,
                custom_artifacts=custom_artifacts,
            )
        with connect_to_store():
            summary, links = _describe_evaluation(model, dataset)
            metrics = log_scored_run(scorer, run_id, summary, links).metrics
        return EvaluationResult(metrics=extras.metrics | metrics, artifacts=extras.artifacts)


def _evaluate_extras(extra_metrics: list[Any], run_id: str, **arguments: Any) -> EvaluationResult:
    """Compute and log `extra_metrics` and `custom_artifacts` with MLflow's code, so that they mean the same."""
    try:
        return DefaultEvaluator().evaluate(model_type=None, run_id=run_id, extra_metrics=extra_metrics, **arguments)
    except (MlflowException, KeyError) as error:
        # A metric may read the built-in metrics. An earlier evaluator of the same call has then logged it.
        prefix = arguments["evaluator_config"].get("metric_prefix", "")
        logged_names = {key.partition("/")[0] for key in MlflowClient().get_run(run_id).data.metrics}
        if logged_names and all(f"{prefix}{metric.name}" in logged_names for metric in extra_metrics):
            return EvaluationResult(metrics={}, artifacts={})
        raise InputError(
            f"`extra_metrics` or `custom_artifacts` cannot be computed: {str(error).strip().rstrip('.')}. If they read "
            "MLflow's built-in metrics, pass evaluators=['default', 'imbalance'].",
            code="extra_metrics_failed",
        ) from error


def _describe_evaluation(model: Any, dataset: Any) -> tuple[str, dict[str, str]]:
    """Return the summary sentence and the links of the run's description."""
    links = {}
    if logged_model := find_logged_model(getattr(model, "model_id", None)):
        subject = f"the model {logged_model.name}"
        links["The model"] = format_model_path(logged_model.experiment_id, logged_model.model_id)
    elif model:
        subject = "a model"
    else:
        subject = f"the column {dataset.predictions_name!r}"
    target = repr(dataset.targets_name) if dataset.targets_name else "the labels"
    return f"This is {subject}, measured against {target} on {len(dataset.labels_data):,} rows.", links


def _normalize_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` with `KEY_ALIASES` resolved. Raises `InputError` for an unknown key."""
    for key in config:
        if key not in (*EVALUATOR_KEYS, *KEY_ALIASES, *MLFLOW_KEYS) and not key.startswith(MLFLOW_KEY_PREFIXES):
            raise InputError(
                f"The imbalance evaluator does not accept the `evaluator_config` key {key!r}. "
                f"{suggest_alternative(key, [*EVALUATOR_KEYS, *KEY_ALIASES])}",
                code="unknown_evaluator_key",
            )
    return {KEY_ALIASES.get(key, key): value for key, value in config.items()}
