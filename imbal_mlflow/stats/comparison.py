"""Comparison of several scorers across prevalences."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..runtime.metrics.formulas import F_BETA_PATTERN, METRICS, STANDARD_METRICS, build_operating_point, compute_metric
from .differences import Difference, compute_differences, draw_paired_metric
from .estimates import Interval
from .resolution import add_resolution_warning
from .runs import ScoredRun

COMPARED_METRICS = (*STANDARD_METRICS, "alert_rate", "cost")
RANKING_METRICS = tuple(name for name in COMPARED_METRICS if METRICS[name].sign)
THRESHOLD_METRICS = tuple(name for name in COMPARED_METRICS if METRICS[name].needs_threshold)
RANKING_DECIMALS = 12  # rounding keeps floating-point error from alternating the lead between tied scorers
LEAD_CHANGE_GRID_SIZE = 25  # log-spaced prevalences
BISECTION_STOP_RATIO = 1.001  # of the upper to the lower prevalence of a bracket
RUN_ID_PREFIX_LENGTH = 6


def can_rank_by(metric: str) -> bool:
    return metric in RANKING_METRICS or bool(F_BETA_PATTERN.fullmatch(metric))


@dataclass(frozen=True, kw_only=True)
class Lead:
    """The best scorer at one prevalence, and its margin over the runner-up."""

    prevalence: float
    leader: ScoredRun
    runner_up: ScoredRun | None = None
    margin: Difference | None = None


@dataclass(frozen=True, kw_only=True)
class LeadChange:
    """A crossover `prevalence`, with the leaders `below` and `above` it."""

    prevalence: float
    leader_below: ScoredRun
    leader_above: ScoredRun


@dataclass(frozen=True, eq=False)
class Comparison:
    scorers: Sequence[ScoredRun]
    prevalences: Sequence[float]
    ranking_metric: str = "average_precision"

    @cached_property
    def tested_scorers(self) -> list[ScoredRun]:
        return [scorer for scorer in self.scorers if scorer.test is not None]

    @cached_property
    def target_groups(self) -> list[Comparison]:
        """One comparison for each target, since scorers of different targets are never ranked together."""
        groups: list[list[ScoredRun]] = []
        for scorer in sorted(self.tested_scorers, key=lambda scorer: not scorer.target):
            matching_groups = [group for group in groups if group[0].has_same_target(scorer)]
            if not matching_groups:
                groups.append([scorer])
                continue
            max(matching_groups, key=lambda group: any(map(scorer.has_same_rows, group))).append(scorer)
        return [self] if len(groups) < 2 else [replace(self, scorers=group) for group in groups]

    @cached_property
    def rankable_groups(self) -> list[Comparison]:
        """The comparisons of `by_target` that have several scorers, or this one if it has a single target."""
        return [group for group in self.target_groups if len(group.tested_scorers) > 1 or group is self]

    @cached_property
    def paired_groups(self) -> list[list[ScoredRun]]:
        """Groups of scorers that share test rows and folds, ordered by target."""
        groups: dict[object, list[ScoredRun]] = {}
        for comparison in self.target_groups:
            for scorer in comparison.tested_scorers:
                groups.setdefault(scorer.pairing_key or scorer, []).append(scorer)
        return list(groups.values())

    def is_paired(self, scorer: ScoredRun) -> bool:
        """Return whether another scorer shares the test rows and folds of `scorer`, or there is no other."""
        return scorer.pairing_key is not None and (
            len(self.tested_scorers) == 1 or self._pairing_key_counts[scorer.pairing_key] > 1
        )

    @cached_property
    def labels(self) -> dict[ScoredRun, str]:
        """A unique display name for each scorer."""
        has_several_studies = len({scorer.study for scorer in self.scorers}) > 1
        names = {
            scorer: f"{scorer.study}: {scorer.name}" if has_several_studies and scorer.study else scorer.name
            for scorer in self.scorers
        }
        name_counts = Counter(names.values())
        return {
            scorer: name if name_counts[name] == 1 else f"{name} ({scorer.run_id[:RUN_ID_PREFIX_LENGTH]})"
            for scorer, name in names.items()
        }

    def rank_scorers(self, prevalence: float) -> list[ScoredRun]:
        """Return the scorers whose `ranking_metric` is defined at `prevalence`, best estimate first."""
        signed_estimates = {}
        for scorer in self.tested_scorers:
            value, reason = compute_metric(
                self.ranking_metric,
                build_operating_point(scorer.test_scores, prevalence=prevalence, threshold=scorer.test_threshold),
            )
            if not reason:
                signed_estimates[scorer] = round(value * METRICS[self.ranking_metric].sign, RANKING_DECIMALS)
        return sorted(signed_estimates, key=signed_estimates.__getitem__, reverse=True)

    def find_leader(self, prevalence: float) -> ScoredRun | None:
        return next(iter(self.rank_scorers(prevalence)), None)

    @cached_property
    def leads(self) -> list[Lead]:
        return [
            group._measure_lead(leader, prevalence)
            for group in self.rankable_groups
            for prevalence in self.prevalences
            if (leader := group.find_leader(prevalence))
        ]

    @cached_property
    def lead_changes(self) -> list[LeadChange]:
        """The crossovers of the best estimate, between the minimum and maximum of `prevalences`."""
        return [change for group in self.rankable_groups for change in group._find_lead_changes()]

    def _find_lead_changes(self) -> list[LeadChange]:
        changes = []
        grid = np.geomspace(min(self.prevalences), max(self.prevalences), LEAD_CHANGE_GRID_SIZE)
        grid_leaders = ((prevalence, self.find_leader(prevalence)) for prevalence in grid)
        for (low, leader), (end, end_leader) in pairwise(grid_leaders):
            # A third scorer may lead between two grid points, so bisect for one crossover at a time.
            while leader and end_leader and leader is not end_leader:
                high = end
                while high / low > BISECTION_STOP_RATIO:
                    middle = np.sqrt(low * high)
                    low, high = (middle, high) if self.find_leader(middle) is leader else (low, middle)
                next_leader = self.find_leader(high) or end_leader
                changes.append(
                    LeadChange(prevalence=float(np.sqrt(low * high)), leader_below=leader, leader_above=next_leader)
                )
                low, leader = high, next_leader
        return changes

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each scorer, prevalence and metric. `retuned_` metrics use that prevalence's threshold."""
        leaders = {(lead.prevalence, lead.leader) for lead in self.leads}
        rows = [
            {"run_id": scorer.run_id, "name": scorer.name, "prevalence": prevalence, **row}
            | {"paired": self.is_paired(scorer), "leads": (prevalence, scorer) in leaders}
            | {"study": scorer.study, "target": scorer.target}
            for scorer in self.scorers
            for prevalence in self.prevalences
            for row in _iter_metric_rows(scorer, prevalence, self.ranking_metric)
        ]
        return pd.DataFrame(rows)

    @cached_property
    def _pairing_key_counts(self) -> Counter[str | None]:
        return Counter(scorer.pairing_key for scorer in self.tested_scorers)

    def _measure_lead(self, leader: ScoredRun, prevalence: float) -> Lead:
        competitors = [scorer for scorer in self.tested_scorers if scorer is not leader]
        leader_draws, *competitor_draws = (
            draw_paired_metric(
                scorer.paired_bootstrap, self.ranking_metric, prevalence=prevalence, threshold=scorer.test_threshold
            )
            for scorer in (leader, *competitors)
        )
        margins = compute_differences(
            [(leader_draws, draws) for draws in competitor_draws],
            self.ranking_metric,
            paired=[leader.has_same_rows(competitor) for competitor in competitors],
        )
        defined_margins = [pair for pair in zip(competitors, margins, strict=True) if np.isfinite(pair[1].estimate)]
        if not defined_margins:
            return Lead(prevalence=prevalence, leader=leader)
        # The runner-up has the smallest margin. One that is not significantly worse than the leader takes precedence.
        runner_up, margin = min(defined_margins, key=lambda pair: (pair[1].verdict == "better", abs(pair[1].estimate)))
        return Lead(prevalence=prevalence, leader=leader, runner_up=runner_up, margin=margin)


def _iter_metric_rows(scorer: ScoredRun, prevalence: float, ranking_metric: str) -> Iterable[dict[str, Any]]:
    for prefix, names, threshold in (
        ("", tuple(dict.fromkeys([*COMPARED_METRICS, ranking_metric])), scorer.test_threshold),
        ("retuned_", THRESHOLD_METRICS, scorer.retune_threshold(prevalence)),
    ):
        estimates = scorer.measure_metrics(names, prevalence=prevalence, threshold=threshold)
        if scorer.test is not None and prefix and scorer.tuning is None:
            reason = "the run has no validation scores to choose a threshold from"
            estimates = dict.fromkeys(names, Interval(np.nan, reason=reason))
        elif scorer.test is not None:
            estimates = add_resolution_warning(estimates, scorer.test, prevalence=prevalence, threshold=threshold)
        for name, interval in estimates.items():
            yield {"metric": prefix + name, **interval.to_dict(), "threshold": float(threshold)}
