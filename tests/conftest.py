import os
import uuid

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# The workers of the suite fill the cores, and idle threads of BLAS and OpenMP would spin on them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
for inherited in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID"):
    os.environ.pop(inherited, None)

import mlflow  # noqa: E402
import pytest  # noqa: E402
from support import QUICK_STUDY, generate_table  # noqa: E402

import imbal_mlflow as im  # noqa: E402


def pytest_collection_modifyitems(items):
    """Order the modules with slow tests first, so that no worker runs one alone at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session")
def store_directory(tmp_path_factory):
    """A real SQLite store, shared by the tests of one process, with a working directory outside the checkout."""
    directory = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory}/mlflow.db")
        mlflow.MlflowClient()
        yield directory


@pytest.fixture
def experiment(store_directory, monkeypatch):
    """The name of an empty experiment, into which runs go by default."""
    name = uuid.uuid4().hex
    mlflow.create_experiment(name)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    return name


@pytest.fixture(scope="session")
def rows():
    return generate_table(4000)


@pytest.fixture(scope="session")
def study(store_directory, rows):
    """All ten candidates on `rows`. Tests only read it."""
    return im.run_study(data=rows, target="outcome", experiment="shared", **QUICK_STUDY)
