"""Options of `run` that are passed twice, or that exclude each other."""

import numpy as np
import pytest
from support import generate_table, run_cli, run_cli_json


@pytest.fixture
def command(experiment, tmp_path):
    generate_table(1500).assign(sex=np.arange(1500) % 2).to_csv(tmp_path / "rows.csv", index=False)
    return ["run", "--data", tmp_path / "rows.csv", "--target", "outcome", "--outer-folds", 2, "--trials", 1]


def test_repeated_subgroup_options_accumulate(command):
    summary = run_cli_json(
        *command, "--families", "logistic", "--strategies", "none", "--subgroup", "sex", "--subgroup", "colour"
    )
    assert summary["assessment"] == "cross_fit"
    assert {rate["column"] for rate in summary["subgroups"]} == {"sex", "colour"}


def test_repeated_single_value_option_is_rejected(command):
    result = run_cli(*command, "--trials=2")
    assert (result.status, result.error_code) == (2, "repeated_option")
    assert "--trials" in result.err


def test_outer_folds_and_test_share_are_mutually_exclusive(command):
    result = run_cli(*command, "--test-share", 0.2)
    assert (result.status, result.error_code) == (2, "invalid_value")
    assert "--outer-folds" in result.err and "--test-share" in result.err
