"""A study's results as DataFrames, for files, JSON and notebooks."""

from collections.abc import Iterable, Mapping

import pandas as pd

from ..runtime.metrics.formulas import STANDARD_METRICS
from ..stats.estimates import Estimates, flatten_estimates, to_frame
lazy from ..study.result import CandidateResult, StudyResult

FLAG_NOTHING_LABEL = "flag nothing"


def build_candidates_frame(result: StudyResult) -> pd.DataFrame:
    """Return one row for each candidate, including skipped candidates and the flag-nothing baseline."""
    rows = [
        {"name": candidate.name, "winner": candidate is result.winner, "threshold": candidate.run.threshold}
        | flatten_estimates({name: candidate.test.estimates[name] for name in STANDARD_METRICS}, "test_")
        | {f"validation_{name}": candidate.validation.estimates[name].estimate for name in STANDARD_METRICS}
        for candidate in result.scorers
    ]
    rows += [{"name": name, "winner": False, "skipped": reason} for name, reason in result.skipped.items()]
    baseline = {
        f"{result.evaluated_on}_{name}": interval.estimate for name, interval in result.no_alert_baseline.items()
    }
    table = pd.DataFrame([*rows, {"name": FLAG_NOTHING_LABEL, "winner": False} | baseline])
    return mark_projected_columns(table, result.metadata.declared_prevalence)


def mark_projected_columns(table: pd.DataFrame, prevalence: float | None, columns: Iterable[str] = ()) -> pd.DataFrame:
    """Add the column `projected_to`, which holds `prevalence`. Return `table` unchanged if `prevalence` is None.

    `columns` get the prefix `projected_`, to distinguish them from the table's counts, which are as sampled.
    """
    if prevalence is None:
        return table
    return table.rename(columns={name: f"projected_{name}" for name in columns}).assign(projected_to=prevalence)


def build_contrasts_frame(result: StudyResult) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "name": contrast.name,
            "against": contrast.baseline_name,
            "metric": contrast.metric,
            "held_equal": contrast.matched_metric,
            "estimate": contrast.difference.estimate,
            "low": contrast.difference.low,
            "high": contrast.difference.high,
            "verdict": contrast.difference.verdict,
            "gain_at_most": contrast.difference.gain_at_most,
            "margin": contrast.difference.margin,
            "rank_correlation": contrast.rank_correlation,
            "changed_decisions": contrast.changed_decisions,
            "cut_short": contrast.is_truncated,
        }
        for contrast in result.contrasts
    )


def build_estimates_frame(estimates_by_prefix: Mapping[str, Estimates]) -> pd.DataFrame:
    frames = {prefix: to_frame(estimates) for prefix, estimates in estimates_by_prefix.items()}
    return pd.concat(frames, names=["rows"]).reset_index()


def build_trials_frame(candidate: CandidateResult) -> pd.DataFrame:
    rows = [
        {"trial": trial.number, "screened": trial.value, "failure": trial.failure} | trial.params
        for trial in candidate.trials
    ]
    return pd.DataFrame(rows)
