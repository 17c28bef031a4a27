"""A user-supplied scikit-learn estimator. A classifier gets the encoded features, and a pipeline the raw columns."""

import inspect
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ...runtime.errors import InputError
from ...runtime.features.encoder import EncodedRows
from ...runtime.metrics.scores import Array
from ...runtime.models.members.base import Member
from ...runtime.models.members.pickled_classifier import PickledMember
from ..prepared_folds import TrainingFold
from .base import Family, FamilyFit, FitContext, FitError, FoldData, has_converged, wrap_fit_errors

SMOKE_TEST_ROWS = 2  # predicted after each fit, because some classifiers fail only when they predict
MAX_COLUMNS_IN_MESSAGE = 30


def build_classifier_family(name: str, use: Any, fixed_params: Mapping[str, Any]) -> Family:
    """Build the family of `use`: an estimator, its class, or a function that returns one.

    A class takes its constructor arguments from `fixed_params`.
    """
    try:
        constructor_params = inspect.signature(use).parameters if isinstance(use, type) else {}
        if hasattr(use, "fit") and not isinstance(use, type):
            estimator = use
        else:
            estimator = use(**{key: value for key, value in fixed_params.items() if key in constructor_params})
        prototype, defaults = clone(estimator), estimator.get_params()
    except Exception as error:
        raise InputError(
            f"The family {name} is not a scikit-learn estimator, or a class or function that returns one: {error}",
            code="invalid_estimator",
        ) from None
    if not (hasattr(prototype, "predict_proba") or hasattr(prototype, "decision_function")):
        raise InputError(
            f"The family {name} gives no probabilities: it has neither `predict_proba` nor `decision_function`. "
            "Use a classifier that has one as its final step.",
            code="missing_score_method",
        )
    is_pipeline = any(isinstance(part, Pipeline | ColumnTransformer) for part in (prototype, *defaults.values()))
    parameter_names = list(defaults)
    signature = inspect.signature(type(prototype))
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        parameter_names.append("kwargs")
    return Family(
        partial(_fit_pipeline if is_pipeline else _fit_classifier, prototype),
        parameters=parameter_names,
        defaults={key.rpartition("__")[2]: value for key, value in defaults.items() if value is not None},
        cost=5.0,
        has_frequency_weights=False,
        takes_weights=has_fit_parameter(_split_pipeline(prototype)[1], "sample_weight"),
        is_pipeline=is_pipeline,
        needs_design=not is_pipeline,
        predicts_probabilities=hasattr(prototype, "predict_proba"),
    )


def _configure_estimator(prototype: Any, params: Mapping[str, Any], seed: int) -> Any:
    """Clone `prototype` with `params`. An unset `random_state` becomes `seed` and an unset `n_jobs` 1, at any depth."""
    estimator, defaults = clone(prototype), {"random_state": seed, "n_jobs": 1}
    for key, value in estimator.get_params().items():
        prefix, _, name = key.rpartition("__")
        component = estimator.get_params()[prefix] if prefix else estimator
        module = type(component).__module__
        # In scikit-learn, n_jobs=None already means one core.
        if value is None and name in defaults and not (name == "n_jobs" and module.startswith("sklearn")):
            component.set_params(**{name: defaults[name]})
        if module.startswith("lightgbm") and not {"verbose", "verbosity"} & set(component.get_params()):
            component.set_params(verbose=-1)  # By default it logs many lines for each of hundreds of fits.
    return estimator.set_params(**params)


def _split_pipeline(estimator: Any) -> tuple[Any, Any]:
    """Return the steps that run before rebalancing, or None, and the estimator that runs after it.

    The second part starts at the pipeline's first sampler, or else at its final step.
    """
    if not isinstance(estimator, Pipeline):
        return None, estimator
    last_index = len(estimator) - 1
    split_index = next(
        (index for index, (_, step) in enumerate(estimator.steps) if hasattr(step, "fit_resample")), last_index
    )
    preprocessor = Pipeline(estimator.steps[:split_index]) if split_index else None
    return preprocessor, estimator[-1] if split_index == last_index else estimator[split_index:]


def _build_weight_kwargs(weights: Array) -> dict[str, Array]:
    return {"sample_weight": weights} if np.ptp(weights) > 0 else {}


def _fit_classifier(
    prototype: Any, folds: Iterable[FoldData], params: dict[str, Any], context: FitContext
) -> FamilyFit:
    members: list[Member] = []
    converged = True
    for data in folds:
        batch, design = data.build_batch(), data.fold.training.design
        with wrap_fit_errors(Exception):
            classifier = _configure_estimator(prototype, params, context.seed)
            classifier.fit(design(batch.encoded), batch.labels.astype(int), **_build_weight_kwargs(batch.weights))
            members.append(PickledMember(design, classifier))
            members[-1].predict_log_odds(EncodedRows(batch.encoded[:SMOKE_TEST_ROWS]))
        converged &= has_converged(classifier)
    return FamilyFit(members, converged=converged)


def _fit_pipeline(prototype: Any, folds: Iterable[FoldData], params: dict[str, Any], context: FitContext) -> FamilyFit:
    members: list[Member] = []
    converged = True
    for data in folds:
        training, validation_index = data.fold.training, data.fold.validation_index
        with wrap_fit_errors(Exception):
            preprocessor, classifier = _split_pipeline(_configure_estimator(prototype, params, context.seed))
        fit_preprocessor = partial(_fit_preprocessor, preprocessor, training)
        # Trials and strategies share the fitted preprocessor, unless `params` sets any of its parameters.
        if preprocessor is not None and any(key.partition("__")[0] in preprocessor.named_steps for key in params):
            preprocessor, rows = fit_preprocessor()
        else:
            cache_key = ("preprocessor", id(prototype), context.seed)
            preprocessor, rows = training.cache.get_or_build(cache_key, fit_preprocessor)
        rows, labels, weights = data.rebalance_rows(rows)
        with wrap_fit_errors(Exception):
            classifier.fit(rows, labels.astype(int), **_build_weight_kwargs(weights))
            model = classifier if preprocessor is None else Pipeline([*preprocessor.steps, ("last step", classifier)])
            members.append(PickledMember(None, model))
            smoke_test_index = validation_index if len(validation_index) else training.index
            training.predict_log_odds(members[-1], smoke_test_index[:SMOKE_TEST_ROWS])
        converged &= has_converged(classifier)
    return FamilyFit(members, converged=converged)


def _fit_preprocessor(preprocessor: Pipeline | None, training: TrainingFold) -> tuple[Pipeline | None, Any]:
    """Return `preprocessor`, fitted on the raw training rows, and the transformed rows."""
    rows = training.get_raw_rows(training.index)
    if preprocessor is None:
        return None, rows
    try:
        with wrap_fit_errors(Exception):
            return preprocessor, preprocessor.fit_transform(rows, training.labels.astype(int))
    except FitError as error:
        columns = list(rows)[:MAX_COLUMNS_IN_MESSAGE]
        raise FitError(f"{str(error).rstrip('.')} (the pipeline was given the columns {columns})") from None
