"""The files of a report: the page, the CSV tables and the methods paragraph."""

import io

import mlflow
import pandas as pd
from support import SINGLE_CANDIDATE, generate_scores, generate_table

import imbal_mlflow as im
from imbal_mlflow.report.export import serialize_csv


def load_artifact(run_id, path):
    return mlflow.artifacts.load_text(f"runs:/{run_id}/{path}")


def test_page_size_is_bounded_for_a_million_rows(experiment):
    with mlflow.start_run() as run:
        im.log_scores(*generate_scores(1_000_000), threshold=0.5)
    assert len(load_artifact(run.info.run_id, "report.html")) < 300_000


def test_csv_export_escapes_spreadsheet_formulas():
    formulas, literals = ["=1+1", "+cmd", "-2+3", "@sum", "\t=x"], ["plain", "-5"]
    actual = pd.read_csv(io.BytesIO(serialize_csv(pd.DataFrame({"=name": formulas + literals, "number": -1.5}))))
    assert list(actual["'=name"]) == [f"'{formula}" for formula in formulas] + literals
    assert set(actual["number"]) == {-1.5}


def test_extra_positives_are_reported_and_projected_columns_are_labelled(experiment):
    extra_positives = {"thin_to": {"positives": 60, "negatives": 2500}, "test": 40}
    rows = generate_table(3000)
    study = im.run_study(data=rows, target="outcome", extra_positives=extra_positives, **SINGLE_CANDIDATE)
    assert "40 added positives" in " ".join(study.verdict)
    assert "declared" not in load_artifact(study.run_id, "report.html")
    sweep = pd.read_csv(io.StringIO(load_artifact(study.run_ids[study.winner], "thresholds/test.csv")))
    assert "precision" not in sweep
    assert {"projected_precision", "projected_to", "true_positives"} < set(sweep)


def test_methods_paragraph_states_the_counts_and_settings_of_the_study(study, rows):
    paragraph = load_artifact(study.run_id, "methods.txt")
    assert f"4,000 rows, of which {sum(rows.outcome == 'fraud')} were" in paragraph
    for fragment in ("3 validation folds", "up to 2 trials", "(1,000 rows", "SMOTE"):
        assert fragment in paragraph
