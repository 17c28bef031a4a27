"""The interface of a model family: the inputs and the result of a fit."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from ...config import Range
from ...runtime.metrics.scores import Array
from ...runtime.models.members.base import Member
from ...runtime.schema.table_schema import Schema
from ..prepared_folds import Batch, PreparedFold
from ..search.budget import Fidelity


class FitError(Exception):
    """A library failed to fit a trial's parameters, which fails the trial. Any other error is a bug, and propagates."""


@contextmanager
def wrap_fit_errors(error_type: type[Exception]) -> Iterator[None]:
    """Re-raise `error_type` as `FitError`.

    `MemoryError` and `OSError` propagate, because the machine causes them and not the trial's parameters.
    """
    try:
        yield
    except MemoryError, OSError:
        raise
    except error_type as error:
        first_line = (str(error).strip().splitlines() or [""])[0]
        raise FitError(
            first_line if isinstance(error, ValueError | FitError) else f"{type(error).__name__}: {first_line}"
        ) from None


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldData:
    """A fold, and two functions that return its rebalanced rows. They are lazy, so that few folds are in memory."""

    fold: PreparedFold
    build_batch: Callable[[], Batch]  # from the study's encoded features
    # Takes the training rows in any representation, and returns rebalanced rows, labels and weights.
    rebalance_rows: Callable[[Any], tuple[Any, Array, Array]]


@dataclass(frozen=True, kw_only=True)
class FitContext:
    seed: int
    fidelity: Fidelity
    # Takes the log-odds of each fold's evaluation set; higher is better. None without validation rows.
    compute_objective: Callable[[Sequence[Array]], float] | None
    should_stop: Callable[[], bool]

    @property
    def is_screening(self) -> bool:
        return self.fidelity is Fidelity.SCREENING


@dataclass(frozen=True, eq=False)
class FamilyFit:
    members: list[Member]  # one per fold
    _: KW_ONLY
    fitted_params: dict[str, Any] = field(default_factory=dict)  # parameters that the fit determined
    converged: bool = True
    is_truncated: bool = False  # by the time limit
    eval_log_odds: list[Array] | None = None  # of each fold's evaluation set, if the fit has already computed them


@dataclass(frozen=True)
class Family:
    fit: Callable[[Iterable[FoldData], dict[str, Any], FitContext], FamilyFit]
    _: KW_ONLY
    parameters: Collection[str]
    space: dict[str, Range] = field(default_factory=dict)
    # Converts the user's parameters to those of `fit`, and raises `InputError` for any that `fit` would ignore.
    validate_params: Callable[[Mapping[str, Any], Schema], dict[str, Any]] = lambda params, _schema: dict(params)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # parameter values of a user-supplied estimator
    cost: float = 1.0  # of a fit, relative to other families; it sets the family's share of a time limit
    has_frequency_weights: bool = True  # a weight of 2 equals a duplicated row, so trials may use weighted samples
    takes_weights: bool = True
    needs_design: bool = True  # it is fitted on the one-hot design matrix
    uses_combinations: bool = False  # it takes pairwise combinations of numeric columns as extra features
    is_pipeline: bool = False  # it takes the raw columns
    predicts_probabilities: bool = True
    is_stochastic: bool = False  # fits differ by seed, so averaging over seeds helps


def has_converged(estimator: Any) -> bool:
    """Return whether a scikit-learn solver stopped before `max_iter`.

    An ensemble always counts as converged, because its `max_iter` is a tree count.
    """
    max_iterations, iterations = getattr(estimator, "max_iter", None), getattr(estimator, "n_iter_", None)
    if max_iterations is None or iterations is None or type(estimator).__module__.startswith("sklearn.ensemble"):
        return True
    return bool(max_iterations < 0 or np.max(iterations) < max_iterations)
