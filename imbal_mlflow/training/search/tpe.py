"""hyperopt's TPE, one trial at a time."""

import math
from collections.abc import Mapping
from typing import Any

from hyperopt import JOB_STATE_DONE, STATUS_FAIL, STATUS_OK, Domain, Trials, hp, space_eval, tpe
from hyperopt.base import spec_from_misc

from ...config import Range

STARTUP_TRIALS = 6  # with hyperopt's default of 20, every trial of the default budget would be random
SEED_STRIDE = 1_000_003  # separates the trial seeds of consecutive study seeds
INTEGER_MARGIN = 0.499  # half a step beyond each bound gives the bounds the same probability as other values


def _build_distribution(name: str, param_range: Range) -> Any:
    if param_range.choices is not None:
        return hp.choice(name, param_range.choices)
    assert param_range.low is not None and param_range.high is not None
    if param_range.scale == "log":
        return hp.loguniform(name, math.log(param_range.low), math.log(param_range.high))
    if param_range.scale == "integer":
        return hp.uniformint(name, param_range.low - INTEGER_MARGIN, param_range.high + INTEGER_MARGIN)
    return hp.uniform(name, param_range.low, param_range.high)


class Proposer:
    """Proposes parameters from only the seed and the recorded losses, so that a search can be replayed."""

    def __init__(self, space: Mapping[str, Range], seed: int) -> None:
        self._space = {name: _build_distribution(name, param_range) for name, param_range in space.items()}
        self._domain = Domain(float, self._space)
        self._trials = Trials()
        self._seed = seed

    def propose_params(self) -> dict[str, Any]:
        trial_number = len(self._trials)
        seed = self._seed * SEED_STRIDE + trial_number
        [self._pending_trial] = tpe.suggest(
            [trial_number], self._domain, self._trials, seed, n_startup_jobs=STARTUP_TRIALS
        )
        return space_eval(self._space, spec_from_misc(self._pending_trial["misc"]))

    def record_loss(self, loss: float) -> None:
        result = {"status": STATUS_OK, "loss": loss} if math.isfinite(loss) else {"status": STATUS_FAIL}
        self._trials.insert_trial_doc(self._pending_trial | {"state": JOB_STATE_DONE, "result": result})
        self._trials.refresh()
