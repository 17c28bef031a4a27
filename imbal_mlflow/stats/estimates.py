"""Point estimates with confidence intervals, keyed by metric name."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..runtime.metrics.scores import EstimatedPrevalence

CONFIDENCE_LEVEL = 0.95


def is_estimated(prevalence: Any) -> bool:
    """Return whether an interval at `prevalence` must include the sampling error of the class counts.

    This defines "as sampled" for every interval: None, or `Scores.prevalence`. Any other value is declared, and fixed.
    """
    return prevalence is None or isinstance(prevalence, EstimatedPrevalence)


class Interval(NamedTuple):
    estimate: float
    low: float = np.nan
    high: float = np.nan
    reason: str = ""  # why the estimate is NaN, if it is

    @classmethod
    def from_bounds(cls, value: Any, low: Any, high: Any) -> Interval:
        return cls(float(value), float(low), float(high))

    def is_disjoint_from(self, other: Interval) -> bool:
        return self.low > other.high or self.high < other.low

    def scale_by(self, factor: float) -> Interval:
        return Interval(self.estimate * factor, self.low * factor, self.high * factor, self.reason)

    def to_dict(self) -> dict[str, Any]:
        return {"estimate": self.estimate, "low": self.low, "high": self.high, "reason": self.reason}


Estimates = dict[str, Interval]


def to_frame(estimates: Estimates) -> pd.DataFrame:
    return pd.DataFrame(
        [interval.to_dict() for interval in estimates.values()], index=pd.Index(list(estimates), name="metric")
    )


def flatten_estimates(estimates: Estimates, prefix: str = "") -> dict[str, float]:
    """Return one float for each key, such as `recall`, `recall_low` and `recall_high`, each after `prefix`."""
    return {
        f"{prefix}{name}{suffix}": value
        for name, interval in estimates.items()
        for suffix, value in (("", interval.estimate), ("_low", interval.low), ("_high", interval.high))
    }
