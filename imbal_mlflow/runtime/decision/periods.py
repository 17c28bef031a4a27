"""Hours, days and weeks, on local times in seconds since 1970."""

from ..metrics.scores import Array

PERIOD_SECONDS = {"hour": 3_600, "day": 86_400, "week": 604_800}
FIRST_MONDAY_SECONDS = 4 * PERIOD_SECONDS["day"]  # 5 January 1970


def floor_to_period(seconds: Array, period: str) -> Array:
    """Return the start of the period that holds each time. A week starts on Monday."""
    return seconds - (seconds - FIRST_MONDAY_SECONDS) % PERIOD_SECONDS[period]
