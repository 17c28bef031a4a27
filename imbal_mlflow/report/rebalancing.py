"""The verdict sentences on the effect of rebalancing."""

import math
from collections.abc import Sequence

from .formatting import describe_compared_metric, format_metric_name, format_percent, format_signed, join_names
lazy from ..study.result import CandidateResult, Contrast, StudyResult


def format_gain(value: float) -> str:
    return format_signed(value).removeprefix("+")


def describe_gains(contrasts: Sequence[Contrast]) -> str:
    """Summarize whether any strategy outperforms `none`, with the largest upper bound on the gain."""
    if not contrasts:
        return "Rebalancing was not judged: that takes test rows, `none` and another strategy."
    if any(contrast.is_truncated for contrast in contrasts):
        return _describe_truncated_contrasts(contrasts)
    if any(math.isnan(contrast.difference.gain_at_most) for contrast in contrasts):
        return f"Rebalancing was not judged: {format_metric_name(contrasts[0].metric)} is undefined on these test rows."
    better, worse, no_gain, inconclusive = (
        [contrast.name for contrast in contrasts if contrast.difference.verdict == verdict]
        for verdict in ("better", "worse", "no gain", "cannot tell")
    )
    max_contrast = max(contrasts, key=lambda contrast: contrast.difference.gain_at_most)
    max_gain = max_contrast.difference.gain_at_most
    metric = describe_compared_metric(max_contrast.metric, max_contrast.matched_metric)
    bound_clause = f"no strategy gains more than {format_gain(max(max_gain, 0.0))} of {metric}"
    if max_gain < 0:
        bound_clause += f", and each loses at least {format_gain(-max_gain)}"
    worse_note = f" {join_names(worse)} did worse than none." if worse else ""
    if all(contrast.difference.gain_at_most < contrast.difference.margin for contrast in contrasts):
        better_note = f" {join_names(better)} did better than none, by less than the margin." if better else ""
        return f"Rebalancing does not help here: {bound_clause}.{better_note}{worse_note}"
    no_gain_note = ""
    if no_gain:
        no_gain_note = (
            f" For {len(no_gain)} of the {len(contrasts)} rebalanced candidates, any gain is under the margin."
        )
    if better:
        inconclusive_note = f" For {join_names(inconclusive)} the test rows cannot tell." if inconclusive else ""
        return (
            f"Rebalancing helped in places: {join_names(better)} did better than none, and {bound_clause}."
            f"{worse_note}{no_gain_note}{inconclusive_note}"
        )
    return (
        "The test rows cannot tell whether rebalancing helps. They leave room for a gain of up to "
        f"{format_gain(max_gain)} of {metric}, by {max_contrast.name}, and no strategy gains more than that."
        f"{worse_note}{no_gain_note}"
    )


def _describe_truncated_contrasts(contrasts: Sequence[Contrast]) -> str:
    """Give the verdict of each pair whose fits are complete, and no conclusion about rebalancing as a whole."""
    truncated_names = [contrast.name for contrast in contrasts if contrast.is_truncated]
    remedy = "Give the study a longer --time-limit, or fewer candidates."
    if len(truncated_names) == len(contrasts):
        return f"Rebalancing was not judged: in every comparison, the time limit cut a fit short. {remedy}"
    names_by_verdict: dict[str, list[str]] = {}
    for contrast in contrasts:
        if not contrast.is_truncated:
            names_by_verdict.setdefault(contrast.difference.verdict, []).append(contrast.name)
    verdicts = "; ".join(f"{verdict} for {join_names(names)}" for verdict, names in names_by_verdict.items())
    return (
        f"Rebalancing was judged only in part. Against none: {verdicts}. For {join_names(truncated_names)}, the time "
        f"limit cut a fit short on one side or both. {remedy}"
    )


def describe_probabilities(result: StudyResult) -> list[str]:
    """Describe the shift of the mean raw probability, which is the main effect of rebalancing."""
    baselines = [candidate for candidate in result.candidates if candidate.strategy == "none"]
    rebalanced = [candidate for candidate in result.candidates if candidate not in baselines]
    if not rebalanced:
        return []
    baseline_clause = f", against {_format_metric_range(baselines, 'raw_mean_score')} without it" if baselines else ""
    if result.winner.model.calibrator:
        calibration_note = f"Calibration brought it to {_format_metric_range(rebalanced, 'mean_score')}."
    else:
        calibration_note = "Nothing undoes that, as the study has no calibration."
    return [
        f"With rebalancing, the mean raw probability is {_format_metric_range(rebalanced, 'raw_mean_score')}"
        f"{baseline_clause}, where the prevalence is {format_percent(result.prevalence)}. {calibration_note}"
    ]


def _format_metric_range(candidates: Sequence[CandidateResult], metric: str) -> str:
    values = [candidate.evaluation.estimates[metric].estimate for candidate in candidates]
    low, high = format_percent(min(values)), format_percent(max(values))
    return low if low == high else f"between {low} and {high}"
