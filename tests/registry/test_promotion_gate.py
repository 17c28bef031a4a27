"""The promotion gate: requirements, non-inferiority to the champion, and the rows on which both are evaluated.

Every failed condition has the code `promotion_refused`, so a fragment of the evidence identifies the condition.
"""

import re
import uuid
from contextlib import contextmanager
from pathlib import Path

import mlflow
import mlflow.cli
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from support import SINGLE_CANDIDATE, generate_scores, generate_table, raises_error, run_cli

import imbal_mlflow as im
from imbal_mlflow.config import FileOptions


@pytest.fixture
def model_name(store_directory):
    return f"fraud {uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def weak_study(store_directory, rows):
    """A study with the same test rows as `study`, without the most informative feature."""
    return run_single_candidate(rows, drop=["amount"])


def run_single_candidate(data, **settings):
    return im.run_study(data=data, **SINGLE_CANDIDATE | {"target": "outcome"} | settings)


def promote_run(run, model_name, **options):
    return im.register(run, name=model_name, alias="champion", **options)


@contextmanager
def assert_refused(*fragments):
    with raises_error(im.Refused, "promotion_refused", *fragments) as raised:
        yield raised


def get_champion(model_name):
    return mlflow.MlflowClient().get_model_version_by_alias(model_name, "champion")


def get_tags_by_version(model_name):
    versions = mlflow.search_model_versions(filter_string=f"name = '{model_name}'")
    return {str(version.version): version.tags for version in versions}


def log_classifier(classifier):
    mlflow.sklearn.log_model(classifier, name="model", pip_requirements=[], serialization_format="cloudpickle")


def generate_noise(size):
    return np.random.default_rng(0).normal(size=size)


def test_requirement_applies_to_the_lower_bound(study, model_name):
    recall = study.study.winner.test.estimates["recall"]
    command = ("register", study.run_id, "--name", model_name, "--alias", "champion", "--require")
    result = run_cli(*command, f"recall>={(recall.low + recall.estimate) / 2}")
    assert (result.status, result.error_code) == (3, "promotion_refused")
    assert f"{recall.low:.3f}" in result.err
    assert not mlflow.MlflowClient().get_registered_model(model_name).aliases
    assert run_cli(*command, "precision>=0.3 at 0.1%").status == 3
    assert run_cli(*command, f"recall>={recall.low - 0.01},fpr<=10%,precision>=0.3").status == 0
    assert get_champion(model_name).tags["promotion.champion"] == "passed"


def test_inferior_challenger_is_refused_unless_forced(study, weak_study, model_name):
    promote_run(weak_study, model_name)
    assert promote_run(study, model_name).version == str(get_champion(model_name).version) == "2"
    with assert_refused() as raised:
        promote_run(weak_study, model_name, margin=0.05)
    raised.match(r"version 2 is -0\.\d+ \(")
    assert str(get_champion(model_name).version) == "2"
    assert promote_run(weak_study, model_name, force=True).forced
    assert get_champion(model_name).tags["promotion.champion"] == "forced"


def test_margin_admits_an_equivalent_challenger(study, model_name):
    promote_run(study, model_name, candidate="logistic/none")
    with assert_refused("version 1", "--margin"):
        promote_run(study, model_name, candidate="logistic/class_weight")
    assert promote_run(study, model_name, candidate="logistic/class_weight", margin=0.15).alias == "champion"
    assert get_champion(model_name).tags["candidate"] == "logistic/class_weight"


def test_models_with_different_test_rows_require_data(weak_study, model_name, tmp_path):
    promote_run(weak_study, model_name)
    challenger = run_single_candidate(generate_table(seed=3))
    with assert_refused("different rows", "--data FILE"):
        promote_run(challenger, model_name)
    generate_table(3000, seed=4).to_csv(tmp_path / "unseen.csv", index=False, sep=";")
    assert promote_run(challenger, model_name, data=tmp_path / "unseen.csv", require="recall>=0.3").version == "2"
    assert len(mlflow.pyfunc.load_model(f"models:/{model_name}@champion").predict(generate_table(5))) == 5


def test_recall_is_compared_at_the_champions_alert_rate(rows, model_name):
    champion = run_single_candidate(rows, objective="policy", threshold="budget=3%")
    challenger = run_single_candidate(rows, objective="policy", threshold="budget=60%", drop=["amount", "level"])
    assert challenger.to_dict()["test"]["recall_low"] > champion.to_dict()["test"]["recall_high"]
    promote_run(champion, model_name)
    with assert_refused() as raised:
        promote_run(challenger, model_name)
    raised.match(r"recall .*alerts \(3%\) .*version 1 is -")


def test_training_rows_of_both_models_are_excluded(study, rows, model_name, tmp_path):
    noise = 100 + generate_noise((2, len(rows)))
    noise_rows = rows.assign(amount=noise[0], level=noise[1])
    overfitted_study = run_single_candidate(
        noise_rows,
        drop=["visits", "colour"],
        families={"forest": RandomForestClassifier(20, random_state=0)},
        split={"test": 0, "folds": 2},
    )
    promote_run(study, model_name)
    reformatted = noise_rows.sample(frac=1, random_state=0).rename(columns=str.upper).assign(extra=1)
    reformatted.to_csv(tmp_path / "reformatted.csv", index=False, sep=";", decimal=",")
    with assert_refused() as raised:
        promote_run(overfitted_study, model_name, data=tmp_path / "reformatted.csv")
    raised.match(r"4,000 of the 4,000 rows .*this model")
    raised.match(r"Not met: 0 rows")

    # The champion's 3,000 training rows are excluded, and so is any new row that is identical to one of them.
    with assert_refused() as raised:
        promote_run(overfitted_study, model_name, data=pd.concat([rows, generate_table(3000, seed=7)]))
    raised.match(r"3,\d{3} of the 7,000 rows .*version 1")
    raised.match(r"version 1 is -0")


def test_rows_with_equal_features_are_distinguished_by_dropped_columns(rows, model_name):
    discrete_study = run_single_candidate(rows, drop=["amount", "level"])
    new_rows = generate_table(2000, seed=8).dropna()
    [evidence] = promote_run(discrete_study, model_name, data=new_rows, require="roc_auc>=0.6").evidence
    assert evidence.startswith("Met:")  # No note on excluded rows precedes it.
    exclusion_note = promote_run(discrete_study, model_name, data=rows, require="roc_auc>=0.6").evidence[0]
    assert re.match(r"3,0\d\d of the 4,000 rows", exclusion_note)


def test_rows_within_either_training_period_are_excluded(model_name):
    months = [generate_table(2000, seed=month).assign(month=month + np.linspace(0, 0.9, 2000)) for month in range(3)]
    history = pd.concat(months)
    promote_run(run_single_candidate(months[0], time="month", drop=["amount"]), model_name)
    retrained_study = run_single_candidate(history, time="month")
    assert promote_run(retrained_study, model_name, data=history).evidence[0].startswith("4,500 of the 6,000 rows")
    assert get_champion(model_name).source == retrained_study.model_uri

    backdated_rows = generate_table(500, seed=9).assign(month=1)
    with assert_refused("500 of the 500 rows", "no later than its training"):
        promote_run(retrained_study, model_name, data=backdated_rows, require="recall>=0.1")


def test_model_without_row_hashes_is_evaluated_on_its_test_rows_only(rows, model_name, experiment):
    study = run_single_candidate(rows)
    model_directory = mlflow.get_logged_model(study.model_uri.removeprefix("models:/")).artifact_location
    Path(model_directory.removeprefix("file://"), "learned_rows.npz").unlink()  # Format 1 has no such file.
    evidence = promote_run(study, model_name, data=rows, require="recall>=0.1").evidence
    assert "1,000 test rows" in evidence[1]
    assert f"is {study.to_dict()['test']['recall']:.3f}" in evidence[2]


def test_model_of_another_target_is_refused_and_not_ranked(weak_study, rows, model_name):
    busy_rows = rows.assign(busy=rows.amount + generate_noise(len(rows)) > 2).drop(columns="outcome")
    busy_study = run_single_candidate(busy_rows, target="busy")
    promote_run(weak_study, model_name)
    im.register(busy_study, name=model_name, force=True)
    with assert_refused("'True' in 'busy'", "version 1", "'fraud' in 'outcome'"):
        promote_run(busy_study, model_name, data=generate_table(500, seed=5).assign(busy=np.arange(500) < 50))
    comparison = im.compare([weak_study, busy_study], prevalences=[0.01], log=False)
    assert comparison.run_id.nunique() == 2
    assert not comparison.leads.any()
    assert comparison.attrs["verdict"][0].startswith("These runs predict different events")


def test_rechecking_the_champion_preserves_its_promotion_tags(study, model_name):
    promote_run(study, model_name, require="recall>=0.1")
    expected_tags = get_tags_by_version(model_name)
    assert expected_tags["1"]["promotion.champion"] == "passed"
    with assert_refused("0.99", "stays with this version", "the record of its promotion stays"):
        promote_run(study, model_name, require="recall>=0.99")
    promote_run(study, model_name)
    assert get_tags_by_version(model_name) == expected_tags


def test_deleted_run_is_rejected_and_its_champion_is_evaluated_from_the_model(study, rows, model_name, experiment):
    deleted_study = run_single_candidate(rows, drop=["amount"])
    promote_run(deleted_study, model_name)
    winner_run_id = deleted_study.run_ids[deleted_study.winner]
    mlflow.delete_run(winner_run_id)
    unused_name = f"{model_name} 2"
    for command, code in (
        (["register", "--name", unused_name], "run_deleted"),
        (["compare", "--prevalence", 0.01], "candidate_runs_deleted"),
    ):
        result = run_cli(*command, deleted_study.run_id)
        assert (result.status, result.error_code) == (2, code), result.err
    assert get_tags_by_version(unused_name) == {}

    gc_options = ["--run-ids", winner_run_id, "--backend-store-uri", mlflow.get_tracking_uri()]
    assert CliRunner().invoke(mlflow.cli.gc, gc_options).exit_code == 0
    with assert_refused("version 1 has no stored test scores", "--data"):
        promote_run(study, model_name)
    assert promote_run(study, model_name, data=generate_table(3000, seed=4)).alias == "champion"
    assert promote_run(study, model_name, candidate="logistic/smote", force=True).forced

    experiment_id = mlflow.get_experiment_by_name(experiment).experiment_id
    mlflow.delete_experiment(experiment_id)
    with raises_error(im.InputError, "run_deleted", f"--experiment-id {experiment_id}"):
        im.compare(deleted_study, prevalences=[0.01])


def test_external_model_is_refused_on_its_training_rows(rows, model_name, experiment):
    features, labels = pd.DataFrame({"noise": generate_noise(len(rows))}), rows.outcome
    forest = RandomForestClassifier(20, random_state=0).fit(features[:3000], labels[:3000])
    with mlflow.start_run() as run:
        log_classifier(forest)
        im.log_scores(labels[3000:], forest.predict_proba(features[3000:])[:, 0])
    with assert_refused("ROC-AUC", "its own test rows"):
        promote_run(run, model_name, require="roc_auc>=0.7", data=features.join(labels)[:3000])


@pytest.mark.filterwarnings("ignore::UserWarning:mlflow")
def test_external_model_is_gated_as_challenger_and_as_champion(experiment, tmp_path):
    model_name, rows = experiment, generate_table(3000)
    baseline_study = run_single_candidate(rows, drop=["amount"])
    test_index, test_ids = baseline_study.test_rows["row"], baseline_study.test_rows["id"]
    test_rows, training_rows = rows.iloc[test_index], rows.drop(index=test_index)

    def log_external_run(feature):
        classifier = LogisticRegression().fit(training_rows[[feature]], training_rows.outcome)
        scores = classifier.predict_proba(test_rows[[feature]])[:, 0]
        with mlflow.start_run() as run:
            log_classifier(classifier)
            im.log_scores(test_rows.outcome, scores, ids=test_ids, threshold=0.3)
        return run

    strong_run, weak_run = log_external_run("amount"), log_external_run("visits")
    promote_run(baseline_study, model_name)
    with assert_refused("minus that of version 1"):
        promote_run(weak_run, model_name)
    assert promote_run(strong_run, model_name, require="recall>=0.2").version == "3"
    champion = mlflow.pyfunc.load_model(f"models:/{model_name}@champion")
    assert list(champion.predict(pd.DataFrame({"amount": [9.0]}))) == ["fraud"]

    generate_table(3000, seed=5).to_csv(tmp_path / "unseen.csv", index=False, sep=";", decimal=",")
    with assert_refused("minus that of version 3"):
        promote_run(
            baseline_study,
            model_name,
            data=tmp_path / "unseen.csv",
            metric="recall",
            file_options=FileOptions(decimal=","),
        )


def test_external_run_without_a_model_is_rejected(model_name, experiment):
    with mlflow.start_run() as run:
        im.log_scores(*generate_scores())
    with raises_error(im.InputError, "ambiguous_run_model", run.info.run_id, "0 models"):
        im.register(run, name=model_name)
