"""A candidate is a family with a strategy, and the parameters to search for the pair."""

import inspect
import pkgutil
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..config import PYTHON_OBJECT_PREFIX, Component, Range, Study, list_possible_values
from ..runtime.errors import InputError, suggest_alternative
from ..runtime.schema.table_schema import Schema
from .families import FAMILIES
from .families.base import Family
from .families.classifier import build_classifier_family
from .prepared_folds import FoldSize
from .strategies.rebalancing import STRATEGIES, Strategy, build_sampler_strategy

STRATEGY_PREFIX = "strategy."  # separates a strategy's parameters from the model's
MIN_REBALANCING_FACTOR = 1.5  # on the data's ratio, in the default search; less would duplicate the `none` strategy
MAX_DESIGN_CELLS = 1_000_000_000
# The parameters by which scikit-learn, imbalanced-learn, XGBoost, LightGBM and CatBoost models rebalance internally.
REBALANCING_PARAMETERS = (
    "class_weight",
    "class_weights",
    "auto_class_weights",
    "scale_pos_weight",
    "is_unbalance",
    "sampling_strategy",
    "priors",
    "class_prior",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    family_name: str
    strategy_name: str
    family: Family
    strategy: Strategy
    params: dict[str, Any]  # each value is fixed, or a `Range` to search
    skip_reason: str = ""  # empty if the candidate can run

    @property
    def name(self) -> str:
        return f"{self.family_name}/{self.strategy_name}"

    @property
    def space(self) -> dict[str, Range]:
        return {name: value for name, value in self.params.items() if isinstance(value, Range)}

    @property
    def searches_ratio(self) -> bool:
        """Whether `ratio` is unset, so that `adapt_to_folds` derives its range from the rows of a fit."""
        return self.strategy.takes_ratio and f"{STRATEGY_PREFIX}ratio" not in self.params


def split_params(params: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's parameters and the strategy's, the latter without `STRATEGY_PREFIX`."""
    model_params = {name: value for name, value in params.items() if not name.startswith(STRATEGY_PREFIX)}
    strategy_params = {
        name.removeprefix(STRATEGY_PREFIX): value for name, value in params.items() if name not in model_params
    }
    return model_params, strategy_params


def list_candidates(study: Study, features: Schema) -> list[Candidate]:
    """Return a candidate for each family and strategy of `study`. No rows are needed."""
    candidates = []
    for family_name, family_config in (study.families or dict.fromkeys(FAMILIES, Component())).items():
        family = _resolve_family(family_name, family_config, study)
        model_params = family.space | family.validate_params(family_config.params, features)
        if study.calibration == "prior":
            unprefixed_params = {key.rpartition("__")[2]: value for key, value in model_params.items()}
            _reject_internal_rebalancing(family_name, {**family.defaults, **unprefixed_params})
        for strategy_name, strategy_config in (study.strategies or dict.fromkeys(STRATEGIES, Component())).items():
            strategy = _resolve_strategy(strategy_name, strategy_config, study)
            strategy_params = {STRATEGY_PREFIX + name: value for name, value in strategy_config.params.items()}
            candidates.append(
                Candidate(
                    family_name=family_name,
                    strategy_name=strategy_name,
                    family=family,
                    strategy=strategy,
                    params=model_params | strategy_params,
                    skip_reason=_find_skip_reason(study, family, strategy_name, strategy),
                )
            )
    return candidates


def adapt_to_folds(
    candidates: Sequence[Candidate], sizes: Sequence[FoldSize], *, has_validation: bool
) -> list[Candidate]:
    """Return `candidates`, each with its `ratio` range or its `skip_reason` for training folds of `sizes`."""
    adapted = [candidate if candidate.skip_reason else _adapt_candidate(candidate, sizes) for candidate in candidates]
    if all(candidate.skip_reason for candidate in adapted):
        raise InputError(
            f"No candidate can run: {adapted[0].skip_reason}. Add another strategy or family.",
            code="all_candidates_skipped",
        )
    if not has_validation and (searched := next((candidate for candidate in adapted if candidate.space), None)):
        raise InputError(
            f"split.validation=0 leaves no validation rows for a search, but {searched.name} has a range for "
            f"{', '.join(searched.space)}. Set fixed values under `params`.",
            code="search_without_validation",
        )
    return adapted


def has_pipeline_family(study: Study) -> bool:
    return any(_resolve_family(name, config, study).is_pipeline for name, config in (study.families or {}).items())


def _resolve_family(name: str, component: Component, study: Study) -> Family:
    if component.use is not None:
        family = build_classifier_family(name, _import_object(component.use, study), _drop_ranges(component.params))
        if not family.predicts_probabilities and study.calibration != "sigmoid":
            raise InputError(
                f"The family {name} gives no probabilities, only decision scores, so `calibration: "
                f"{study.calibration}` does not apply. Use `calibration: sigmoid`.",
                code="sigmoid_calibration_required",
            )
    elif name in FAMILIES:
        family = FAMILIES[name]
    else:
        raise InputError(
            f"Unknown family {name!r}. {suggest_alternative(name, FAMILIES)} "
            "A custom family requires `use: import.path`.",
            code="unknown_family",
        )
    _check_parameter_names(name, component.params, family.parameters)
    return family


def _resolve_strategy(name: str, component: Component, study: Study) -> Strategy:
    if component.use is not None:
        sampler = _import_object(component.use, study)
        if not (hasattr(sampler, "fit_resample") and hasattr(sampler, "get_params")):
            raise InputError(
                f"The strategy {name} is not a sampler with `fit_resample`. Set `use` to an imbalanced-learn sampler.",
                code="invalid_sampler",
            )
        valid_names = inspect.signature(sampler).parameters if isinstance(sampler, type) else sampler.get_params()
        _check_parameter_names(name, component.params, valid_names)
        return build_sampler_strategy(sampler)
    if name not in STRATEGIES:
        raise InputError(
            f"Unknown strategy {name!r}. {suggest_alternative(name, STRATEGIES)} "
            "A custom strategy requires `use: import.path`.",
            code="unknown_strategy",
        )
    # The first two parameters are the training fold and the sampling options.
    _check_parameter_names(name, component.params, list(inspect.signature(STRATEGIES[name].rebalance).parameters)[2:])
    for value in list_possible_values(component.params.get("k_neighbors", 1)):
        if not (isinstance(value, int | float) and value >= 1 and value % 1 == 0):
            raise InputError(
                f"`k_neighbors` of {name} must be an integer >= 1, got {value!r}. Correct it under `params`.",
                code="invalid_k_neighbors",
            )
    return STRATEGIES[name]


def _import_object(use: Any, study: Study) -> Any:
    """Import `use` if it is an import path, and otherwise return it unchanged.

    The directory of the study file and the working directory are searched first.
    """
    if not isinstance(use, str):
        return use
    if use.startswith(PYTHON_OBJECT_PREFIX):
        raise InputError(
            f"`use` in this study was {use}. Give that object again in Python, or set `use` to its import path.",
            code="python_object_required",
        )
    directories = [*study.imports, str(Path.cwd())]
    sys.path[:0] = directories
    try:
        return pkgutil.resolve_name(use)
    except Exception as error:  # Importing a user's module can raise any exception.
        raise InputError(
            f"{use!r} cannot be imported: {error}. Check the import path in `use`, and install its package.",
            code="import_failed",
        ) from None
    finally:
        for directory in directories:
            sys.path.remove(directory)


def _drop_ranges(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if not isinstance(value, Range)}


def _check_parameter_names(component_name: str, names: Collection[str], valid_names: Collection[str]) -> None:
    for name in names:
        if name not in valid_names and "kwargs" not in valid_names:
            hint = suggest_alternative(name, valid_names) if valid_names else "It takes none."
            raise InputError(f"{component_name} has no parameter {name!r}. {hint}", code="unknown_parameter")


def _reject_internal_rebalancing(family_name: str, params: Mapping[str, Any]) -> None:
    for name in REBALANCING_PARAMETERS:
        neutral_values = (None, 1) if name == "scale_pos_weight" else (None, False)
        if any(np.ndim(value) or value not in neutral_values for value in list_possible_values(params.get(name))):
            raise InputError(
                f"`calibration: prior` undoes only the rebalancing of `strategies`, and {family_name} also rebalances "
                f"by `{name}`. Use `calibration: sigmoid`, or rebalance with the class_weight strategy instead.",
                code="prior_calibration_conflict",
            )


def _find_skip_reason(study: Study, family: Family, strategy_name: str, strategy: Strategy) -> str:
    """Return why `study` cannot run `family` with `strategy` on any rows, or an empty string."""
    if not family.takes_weights and (strategy_name == "class_weight" or study.weight):
        return "this classifier takes no sample weights"
    if study.calibration == "prior" and not strategy.shifts_prior_only:
        return f"the prior correction does not hold for {strategy_name}, which changes more than the prior; use sigmoid"
    return ""


def _adapt_candidate(candidate: Candidate, sizes: Sequence[FoldSize]) -> Candidate:
    strategy, strategy_params = candidate.strategy, split_params(candidate.params)[1]
    data_ratio = max(size.positive_count / size.negative_count for size in sizes)
    design_cells = max((size.positive_count + size.negative_count) * size.max_design_columns for size in sizes)
    fixed_params = _drop_ranges(strategy_params)
    if candidate.family.needs_design and design_cells > MAX_DESIGN_CELLS:
        skip_reason = f"its one-hot matrix would have {design_cells:,} cells, and the limit is {MAX_DESIGN_CELLS:,}"
    elif strategy.takes_ratio and data_ratio >= 1:
        skip_reason = "positives are not the smaller class in the training rows"
    else:
        skip_reason = next(filter(None, (strategy.find_skip_reason(size, fixed_params) for size in sizes)), "")
    if skip_reason or not strategy.takes_ratio:
        return replace(candidate, skip_reason=skip_reason)
    if (ratio := strategy_params.get("ratio")) is None:
        max_ratio = min(1.0, data_ratio + strategy.max_synthetic_rows / max(size.negative_count for size in sizes))
        min_ratio = min(data_ratio * MIN_REBALANCING_FACTOR, np.sqrt(data_ratio * max_ratio))
        ratio = Range(low=min_ratio, high=max_ratio, scale="log")
    for value in list_possible_values(ratio):
        if not (isinstance(value, int | float) and value > data_ratio):
            raise InputError(
                f"`ratio` of {candidate.strategy_name} must be a number above the data's own ratio, {data_ratio:.4g} "
                f"positives per negative, but it can be {value!r}. Increase it, or omit it to have it searched.",
                code="invalid_ratio",
            )
    return replace(candidate, params=candidate.params | {f"{STRATEGY_PREFIX}ratio": ratio})
