"""A setting is honoured, or refused by name before any fit."""

import pytest
from support import build_plan, generate_table, raises_error

import imbal_mlflow as im
from imbal_mlflow.config import load_study


@pytest.mark.parametrize("value", ["approx", "exact", "gpu_hist", {"choices": ["hist", "approx"]}], ids=str)
def test_a_tree_method_other_than_hist_is_refused(value):
    with raises_error(im.InputError, "unsupported_tree_method", "tree_method"):
        build_plan(generate_table(400), families={"xgboost": {"params": {"tree_method": value}}})


def test_a_fractional_neighbor_count_is_refused():
    with raises_error(im.InputError, "invalid_k_neighbors", "2.5"):
        build_plan(generate_table(400), strategies={"smote": {"params": {"k_neighbors": 2.5}}})


@pytest.mark.parametrize("margin", [0, 0.0, "0", "0%", "0.00", ".0"])
def test_a_margin_may_be_zero(margin):
    assert load_study(margin=margin).margin == 0


@pytest.mark.parametrize("margin", ["", "%", "."])
def test_a_margin_without_a_digit_is_refused(margin):
    with pytest.raises(im.InputError, match="margin"):
        load_study(margin=margin)


@pytest.mark.parametrize("entry", ["module.Model", "{use: module.Model}"])
def test_an_import_path_is_looked_up_beside_the_study_file(tmp_path, entry):
    (tmp_path / "study.yaml").write_text(f"families:\n  custom: {entry}\n")
    assert load_study(tmp_path).imports == (str(tmp_path),)
