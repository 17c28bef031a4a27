"""Read the policy of format 1 or 2, in which a period budget is two keys of the policy itself."""

from collections.abc import Mapping
from typing import Any


def migrate_policy(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return `stored` as format 3 has it."""
    if stored.get("limit"):
        return {
            **stored,
            "decision_rule": {"kind": "period_budget", "limit": stored["limit"], "period": stored["period"]},
        }
    return {**stored, "decision_rule": {"kind": "threshold"}}
