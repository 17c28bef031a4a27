"""Findings for test rows that violate the constraint of the threshold policy."""

from support import SINGLE_CANDIDATE, generate_table, run_untracked


def test_recall_significantly_below_min_recall_is_a_warning():
    shifted_rows = generate_table(600, 1).assign(amount=lambda rows: rows.amount - 1.5)
    result = run_untracked(generate_table(3000), shifted_rows, threshold="min_recall=0.7", **SINGLE_CANDIDATE)
    assert [finding.severity for finding in result.findings if finding.code == "floor_missed"] == ["warning"]
