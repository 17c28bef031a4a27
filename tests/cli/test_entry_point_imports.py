import sys

import pytest
from support import run_process


@pytest.mark.parametrize(
    ("module", "forbidden_modules"),
    [
        ("cli", {"mlflow", "numpy", "pandas"}),
        ("plugin.evaluator", {"xgboost", "hyperopt"}),
        ("evaluation.external_scores", {"mlflow", "sklearn"}),
    ],
)
def test_entry_point_does_not_import_heavy_libraries(tmp_path, module, forbidden_modules):
    result = run_process([sys.executable, "-c", f"import sys, imbal_mlflow.{module}; print(*sys.modules)"], tmp_path)
    imported_modules = set(result.stdout.split())
    assert f"imbal_mlflow.{module}" in imported_modules
    assert not forbidden_modules & imported_modules
