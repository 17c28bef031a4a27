"""The figures of a study, from `im.figures` and in a notebook."""

import base64
import re
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure
from support import SINGLE_CANDIDATE, generate_table, run_untracked

import imbal_mlflow as im
from imbal_mlflow.report.plotting import assign_styles
from imbal_mlflow.report.report_data import build_study_report


def test_candidates_have_distinct_styles_and_share_the_color_of_their_strategy(study):
    styles = {scorer.name: style for scorer, style in assign_styles(study.report.comparison.scorers).items()}
    assert len({(style["color"], style["linestyle"]) for style in styles.values()}) == 10
    assert styles["logistic/smote"]["color"] == styles["xgboost/smote"]["color"]


def test_every_public_figure_function_returns_a_figure(study):
    assert "precision_recall" in im.figures.__all__
    for name in im.figures.__all__:
        assert isinstance(getattr(im.figures, name)(study), Figure), name


def test_precision_recall_curves_mark_the_chosen_threshold(study):
    lines = im.figures.precision_recall(study).axes[0].lines
    assert len(lines) == 10
    for line, candidate in zip(lines, study.study.candidates, strict=True):
        [marker] = line.get_xydata()[line.get_markevery()]
        expected = [candidate.test.estimates[metric].estimate for metric in ("recall", "precision")]
        assert list(marker) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("policy", "expected_label"), [("cost", "flagging nothing"), ("budget=5%", "alert rate"), ("f_beta=3", "F3")]
)
def test_threshold_figure_plots_the_metric_of_the_policy(policy, expected_label):
    result = run_untracked(generate_table(), threshold=policy, costs={"miss": 10}, **SINGLE_CANDIDATE)
    legend = im.figures.by_threshold(build_study_report(result, "")).legends[0]
    assert expected_label in [text.get_text() for text in legend.texts]


def test_notebook_html_has_every_candidate_and_well_formed_figures(study):
    html = study._repr_html_()
    assert len([name for name in study.run_ids if f">{name}<" in html]) == 10
    images = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r"base64,([^\"]+)", html)]
    assert len(images) == 10
