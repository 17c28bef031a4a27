"""report.html in Chromium: its controls, escaping and layout."""

import shutil

import mlflow
import pytest
from playwright.sync_api import sync_playwright
from support import QUICK_STUDY, SINGLE_CANDIDATE, generate_scores, generate_table, serve_mlflow

import imbal_mlflow as im

pytestmark = pytest.mark.slow

# HTML, Matplotlib mathtext and Rich markup, each of which must be displayed literally.
MARKUP_TEXT = "</script><img src=x onerror=alert(1)> $a^{$ [b]"
NARROW_VIEWPORT = {"width": 390, "height": 700}


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed (on Debian: apt-get install chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1400, "height": 900})


def load_report(run_id):
    return mlflow.artifacts.load_text(f"runs:/{run_id}/report.html")


def read_number(frame, selector):
    return float(frame.locator(f"{selector} span").first.inner_text().rstrip("%").replace(",", ""))


def compute_outcomes(test_rows, flags):
    """Return the outcomes of 10,000 cases at a prevalence of 0.1%. A miss costs `visits`, and a false alarm 3."""
    is_positive = test_rows.outcome == "fraud"
    true_positives, false_positives = 10 * flags[is_positive].mean(), 9990 * flags[~is_positive].mean()
    cost = 10 * (test_rows.visits * ~flags)[is_positive].mean() + 3 * false_positives
    return {
        "alerts": true_positives + false_positives,
        "caught": true_positives,
        "missed": 10 - true_positives,
        "cost": cost,
        "precision": 100 * true_positives / (true_positives + false_positives),
        "saving": 10 * test_rows.visits[is_positive].mean() - cost,
    }


def test_study_link_opens_the_report_and_its_controls_compute_correct_values(page, rows, tmp_path, monkeypatch):
    errors, request_urls = [], []

    # The MLflow UI loads the report in an iframe with a blob: URL. The UI's errors and requests are ignored.
    def record_console_message(message):
        if message.location["url"].startswith("blob:"):
            errors.append(message.text)

    def record_page_error(error):
        if "blob:" in (error.stack or ""):
            errors.append(error.stack)

    def record_request(request):
        if request.frame != page.main_frame:
            request_urls.append(request.url)

    page.on("console", record_console_message)
    page.on("pageerror", record_page_error)
    page.on("request", record_request)
    with serve_mlflow(tmp_path) as (uri, _):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        settings = QUICK_STUDY | {"threshold": "cost", "costs": {"miss": "visits", "false_alarm": 3}}
        study = im.run_study(data=rows, target="outcome", strategies=["none", "smote"], **settings)
        comparison = im.compare(study, prevalences=[0.001], log=False).set_index(["name", "metric"])
        page.route(lambda url: not url.startswith((uri, "blob:", "data:")), lambda route: route.abort())
        page.goto(study.link)
        frame = page.frame_locator("iframe[src^='blob:']")
        assert study.verdict[0] in frame.locator("#verdict").inner_text(timeout=90_000)
        frame.locator("#prevalence").fill("3")
        frame.locator("#threshold").fill("9")
        assert frame.locator("#shown-prevalence").inner_text() == "0.1%"

        threshold, test_rows = frame.locator("#shown-threshold").inner_text(), rows.iloc[study.test_rows["row"]]
        assert f'"threshold": {threshold}' in frame.locator("#threshold-command").inner_text()
        flags = study.study.winner.model.predict(test_rows, threshold=float(threshold)).flag
        expected_outcomes = compute_outcomes(test_rows, flags)
        actual_outcomes = {name: read_number(frame, f"[data-outcome={name}] td") for name in expected_outcomes}
        assert actual_outcomes == pytest.approx(expected_outcomes, rel=0.03)

        frame.locator("#candidates summary").click()
        assert frame.locator("#projected .marked").get_attribute("data-name") == study.winner
        assert len(study.run_ids) == 4
        for is_retuned, metric in [(False, "recall"), (True, "retuned_recall")]:
            frame.locator("#retune").set_checked(is_retuned)
            for name in study.run_ids:
                expected = comparison.loc[name, metric]
                actual_recall = read_number(frame, f"tr[data-name='{name}'] [data-metric=recall]")
                actual_threshold = read_number(frame, f"tr[data-name='{name}'] [data-metric=threshold]")
                assert actual_recall == pytest.approx(100 * expected.estimate, rel=0.005)
                assert actual_threshold == pytest.approx(expected.threshold, rel=0.005)
        assert frame.locator("html").evaluate("(root) => root.scrollWidth <= root.clientWidth")
        assert not errors
        assert not [url for url in request_urls if not url.startswith(("blob:", "data:"))]


def test_controls_render_without_javascript_and_stay_consistent_after_back_navigation(page, study, tmp_path):
    (path := tmp_path / "report.html").write_text(load_report(study.run_id))
    static_page = page.context.browser.new_page(java_script_enabled=False)
    page.goto(path.as_uri())
    static_page.goto(path.as_uri())
    initial_prevalence, initial_outcomes = page.input_value("#prevalence"), page.inner_text("#outcomes")
    assert static_page.inner_text("#outcomes") == initial_outcomes
    assert "NaN" not in page.text_content("body").replace(page.text_content("#values"), "")

    page.fill("#prevalence", "0")
    page.fill("#threshold", page.get_attribute("#threshold", "max"))
    assert page.is_visible("#unresolved")
    assert "in 10,000 cases" in page.inner_text("#outcomes")
    assert page.inner_text("#outcomes") != initial_outcomes

    # The browser may restore or reset the controls. The outcomes must match them in both cases.
    page.goto("about:blank")
    page.go_back()
    is_reset = page.input_value("#prevalence") == initial_prevalence
    assert (page.inner_text("#outcomes") == initial_outcomes) == is_reset


def test_user_text_is_escaped_and_pages_fit_a_narrow_viewport(page, experiment):
    target = f"y{MARKUP_TEXT}"
    rows = generate_table().rename(columns={"outcome": target}).replace({"fraud": MARKUP_TEXT})
    rows[MARKUP_TEXT] = 1
    settings = SINGLE_CANDIDATE | {"strategies": ["none", "smote"]}
    study = im.run_study(data=rows, target=target, name=MARKUP_TEXT, subgroup="colour", **settings)
    with mlflow.start_run(run_name=MARKUP_TEXT) as run:
        im.log_scores(*generate_scores(), threshold=0.4)
    comparison_run_id = im.compare([study, run], prevalences=[0.01, 0.001]).attrs["run_id"]
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    page.on("dialog", record_dialog)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.set_viewport_size(NARROW_VIEWPORT)
    for run_id in (study.run_id, run.info.run_id, comparison_run_id):
        page.set_content(load_report(run_id))
        assert MARKUP_TEXT in page.inner_text("body")
        assert page.locator("img").count() > 0
        assert page.evaluate(
            "[...document.images].every((image) => image.src.startsWith('data:') && image.naturalWidth)"
        )
        page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= NARROW_VIEWPORT["width"]
        assert "<img" not in mlflow.get_run(run_id).data.tags["mlflow.note.content"]
    assert not errors
