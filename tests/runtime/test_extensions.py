"""A kind of feature, a kind of member and a decision rule are each one new module."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from support import ROOT, generate_table, run_process

import imbal_mlflow as im
from imbal_mlflow.runtime.models.storage import read_model

EXTENSIONS = ROOT / "tests/runtime/extensions"
PACKAGE_BY_MODULE = {"row_maximum.py": "features", "constant.py": "models/members", "batch_limit.py": "decision"}
# The runtime under another name, as a logged model carries it.
PREDICT_WITH_CARRIED_CODE = """
import pandas as pd
from carried.pyfunc import _load_pyfunc
_load_pyfunc("model").predict(pd.read_parquet("rows.parquet")).to_parquet("reloaded.parquet")
"""


def test_new_modules_are_fitted_saved_and_reloaded_without_any_other_edit(tmp_path):
    runtime = shutil.copytree(ROOT / "imbal_mlflow", tmp_path / "imbal_mlflow") / "runtime"
    for module, package in PACKAGE_BY_MODULE.items():
        shutil.copy(EXTENSIONS / module, runtime / package)
    shutil.copytree(runtime, tmp_path / "carried")
    generate_table(600).drop(columns="level").to_parquet(tmp_path / "rows.parquet")

    run_process([sys.executable, shutil.copy(EXTENSIONS / "save_extended_model.py", tmp_path)], tmp_path)
    run_process([sys.executable, "-c", PREDICT_WITH_CARRIED_CODE], tmp_path)

    fitted, reloaded = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("fitted", "reloaded"))
    manifest = json.loads((tmp_path / "model/model.json").read_text())
    assert manifest["encoders"][0]["blocks"] == ["numbers", "row_maximum", "category_codes"]
    contributions = pd.read_parquet(tmp_path / "contributions.parquet")
    assert contributions.sum(axis=1).to_numpy() == pytest.approx(logit(fitted.probability), abs=1e-6)
    calibrator = manifest["calibrator"]
    constant_log_odds = calibrator["slope"] * 1.5 + calibrator["intercept"]
    expected = 0.25 * logit(fitted.probability) + 0.75 * constant_log_odds
    assert logit(reloaded.probability).to_numpy() == pytest.approx(expected, abs=1e-6)
    assert (reloaded.probability >= manifest["threshold"]).sum() > 7
    assert set(np.flatnonzero(reloaded.flag)) == set(reloaded.probability.nlargest(7).index)
    with pytest.raises(im.InputError, match="row_maximum"):  # This process does not have the modules.
        read_model(tmp_path / "model")
