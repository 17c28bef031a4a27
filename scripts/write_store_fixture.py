"""Write a small MLflow store with the installed release, as a fixture that later releases must open.

    python scripts/write_store_fixture.py tests/fixtures/store_N

It calls only the documented interface. Run it once for each released format, with that release installed.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import imbal_mlflow as im

STORE_PLACEHOLDER = "/STORE"  # replaces the absolute path of the store
PREVALENCE = 0.05
PREDICTED_ROW_COUNT = 40
UNREAD_ARTIFACTS = ("*.png", "*.html")
MACHINE_TAGS = ("mlflow.source.%", "mlflow.user", "imbal.heartbeat")


def generate_table(row_count: int, seed: int, start: str) -> pd.DataFrame:
    """Return rows with every kind of column: numbers, few and many categories, yes/no, codes, dates and text."""
    generator = np.random.default_rng(seed)
    labels = generator.random(row_count) < 0.15

    def draw_categories(values: list[str]) -> np.ndarray:
        is_informative = labels & (generator.random(row_count) < 0.4)
        return np.array(values)[np.where(is_informative, 0, generator.integers(len(values), size=row_count))]

    opened = pd.Timestamp(start) + pd.to_timedelta(np.arange(row_count) * 50, "min")
    return pd.DataFrame(
        {
            "case_id": np.arange(row_count) + 100_000 * seed,
            "amount": (50 * np.exp(generator.normal(size=row_count) + labels)).round(2),
            "level": np.where(generator.random(row_count) < 0.1, np.nan, generator.normal(labels).round(3)),
            "visits": generator.poisson(20 + 4 * labels),
            "country": draw_categories(["NA", "DE", "FR"]),
            "consent": draw_categories(["yes", "no"]),
            "code": draw_categories(["038", "38", "V10"]),
            "shop": draw_categories([f"shop {number}" for number in range(40)]),
            "product": draw_categories([f"product {number}" for number in range(30)]),
            "opened": opened,
            "closed": opened + pd.to_timedelta(generator.poisson(10 + 2 * labels), "D"),
            "note": [
                f"{word} was said at desk {generator.integers(900)}" for word in draw_categories(["refund", "hello"])
            ],
            "outcome": np.where(labels, "fraud", "ok"),
        }
    )


def run_studies(table: pd.DataFrame) -> dict:
    """Return one study for each assessment. Together they hold every kind of member."""
    pipeline = make_pipeline(make_column_transformer((StandardScaler(), ["amount", "visits"])), LogisticRegression())
    families = {"logistic": None, "xgboost": None, "bayes": GaussianNB(), "pipeline": pipeline}
    common = {"data": table, "target": "outcome", "id": "case_id", "strategies": ["none"], "trials": 1, "quiet": True}
    return {
        "holdout": im.run_study(**common, families=families, split={"test": 0.25, "folds": 2}),
        "cross_fit": im.run_study(
            **common | {"strategies": ["none", "class_weight"]},
            families=["logistic"],
            split={"outer_folds": 2, "folds": 2},
            threshold="max_fpr=0.1",
            drop=["note"],
        ),
        "walk_forward": im.run_study(
            **common,
            families=["xgboost"],
            time="opened",
            split={"outer_folds": 2},
            threshold="budget=3/day",
            costs={"miss": "amount", "false_alarm": 5},
            drop=["note"],
        ),
    }


def log_external_run(table: pd.DataFrame, batch: pd.DataFrame) -> str:
    features = ["amount", "visits"]
    model = LogisticRegression().fit(table[features], table["outcome"])
    with mlflow.start_run(run_name="external") as run:
        mlflow.sklearn.log_model(model, name="external", pip_requirements=["scikit-learn"])
        im.log_scores(batch["outcome"], model.predict_proba(batch[features])[:, 0], ids=batch["case_id"], threshold=0.3)
    return run.info.run_id


def compare_run(run_id: str, *, winners: bool) -> dict:
    table = im.compare([run_id], prevalences=[PREVALENCE], winners=winners, log=False)
    return json.loads(table[["run_id", "metric", "estimate"]].to_json(orient="split", double_precision=15))["data"]


def populate_store() -> dict:
    """Fill the store in the working directory, and return the results that later releases must reproduce."""
    table, batch = generate_table(900, 1, "2023-01-01"), generate_table(500, 2, "2023-03-01")
    batch.to_parquet("batch.parquet")
    expected = {"prevalence": PREVALENCE, "external_run_id": log_external_run(table, batch), "studies": {}}
    expected["external_comparison"] = compare_run(expected["external_run_id"], winners=False)
    rows, params = batch.drop(columns="outcome").head(PREDICTED_ROW_COUNT), {"prevalence": PREVALENCE}
    for assessment, study in run_studies(table).items():
        assert study.assessment == assessment
        models = {uri: mlflow.pyfunc.load_model(uri) for uri in study.model_uris.values()}
        im.register(study, name=assessment, alias="champion")
        expected["studies"][assessment] = {
            "run_id": study.run_id,
            "model_uris": study.model_uris,
            "predictions": {uri: model.predict(rows).to_dict("list") for uri, model in models.items()},
            "shifted_predictions": {uri: model.predict(rows, params).to_dict("list") for uri, model in models.items()},
            "reasons": models[study.model_uri].predict(rows, {"reasons": 1})["reason_1"].tolist()
            if study.winner.startswith(("logistic", "xgboost"))
            else None,
            "comparison": compare_run(study.run_id, winners=False),
            "winner_comparison": compare_run(study.run_id, winners=True),
            "monitor": im.monitor(f"models:/{assessment}@champion", "batch.parquet", target="outcome").to_dict(),
        }
    return expected


def make_relocatable(store: Path) -> None:
    """Replace the database by its SQL dump, and remove the machine's paths and the artifacts that no code reads."""
    with closing(sqlite3.connect(store / "mlflow.db")) as database:
        for table, key in (("tags", "key"), ("logged_model_tags", "tag_key")):
            database.executemany(f"DELETE FROM {table} WHERE {key} LIKE ?", [(tag,) for tag in MACHINE_TAGS])
        database.execute("UPDATE runs SET user_id = 'unknown'")
        (store / "mlflow.sql").write_text("\n".join(database.iterdump()))
    (store / "mlflow.db").unlink()
    for pattern in UNREAD_ARTIFACTS:
        for path in list(store.rglob(pattern)):
            path.unlink()
    for directory in list(store.rglob("__pycache__")):
        shutil.rmtree(directory)
    for path in [store / "mlflow.sql", *store.rglob("MLmodel")]:
        path.write_text(path.read_text().replace(str(store), STORE_PLACEHOLDER))


def main() -> None:
    output_directory = Path(sys.argv[1]).resolve()
    output_directory.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as store, chdir(store):
        mlflow.set_tracking_uri(f"sqlite:///{store}/mlflow.db")
        expected = populate_store()
        make_relocatable(Path(store))
        shutil.make_archive(str(output_directory / "store"), "xztar", store)
    (output_directory / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
