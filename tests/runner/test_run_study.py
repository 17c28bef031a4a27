"""The result and the run status of `run_study`."""

import mlflow
from support import QUICK_STUDY, generate_table, get_codes, raises_error

import imbal_mlflow as im


def test_failed_study_marks_every_run_failed(experiment):
    with raises_error(im.InputError, "all_candidates_failed", "logistic/none"):
        im.run_study(data=generate_table(), target="outcome", families={"logistic": {"params": {"C": -1}}}, trials=1)
    assert set(mlflow.search_runs().status) == {"FAILED"}


def test_forty_positives_give_an_inconclusive_verdict_and_a_finding(experiment):
    study = im.run_study(data=generate_table(500), target="outcome", families=["logistic"], **QUICK_STUDY)
    assert any("cannot tell" in sentence for sentence in study.verdict)
    assert "too_few_positives" in get_codes(study.findings)
