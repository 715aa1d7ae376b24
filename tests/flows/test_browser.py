"""The Prefect UI of one `serve` in one browser. Screenshots stay in the project's directory."""

import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from bayes_tasks.cli import main
from tests import serverless_flows
from tests.flows.project import make_customers
from tests.flows.served_project import DISTANT_CRON, ServedProject
from tests.simulated_month import SimulatedMonth

pytestmark = [
    pytest.mark.prefect_server,
    pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH"),
]

# Every layer that shows this column's name must escape it.
MARKUP_COLUMN_NAME = '<img src=x onerror="alert(1)">|*plan*"]'
PLOT_IMAGES = "[...document.querySelectorAll('img[src^=\"data:\"]')]"


@pytest.fixture(autouse=True)
def _prefect():
    """Overrides the shared server, which these tests do not need."""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A project in which v1 serves, and whose catch-up run has trained v2 and held it back."""
    served = ServedProject(tmp_path_factory.mktemp("site"))
    served.configure(schedule={"retrain": DISTANT_CRON}, retrain={"promote": "manual"})
    records = make_customers(1200, missing_fraction=0.05)
    records = records.rename(columns={"plan": MARKUP_COLUMN_NAME})
    served.write_table("labelled/1.parquet", records[:600])
    serverless_flows.train(served.config)
    served.write_table("labelled/2.parquet", records[600:])
    with served.run_serve_command():
        served.training_run, _ = served.wait_for_catch_up_runs(2)
        yield served


@pytest.fixture(scope="module")
def page(served):
    with sync_playwright() as playwright:
        # Without a GPU, the WebGL graph on a run's page would occupy a core.
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-3d-apis"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 1000}, reduced_motion="reduce")
        page.set_default_timeout(180_000)
        page.dialogs, page.requests = [], []
        page.on("dialog", lambda dialog: (page.dialogs.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: page.requests.append(request.url))
        page.goto(served.ui_url)
        page.locator("input[type=password]").fill(served.secret_file.read_text())
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield page
        browser.close()


def open_route(page, served, path):
    """Go to `path` of the UI, if possible without loading the application again."""
    if page.url.startswith(served.ui_url):
        page.evaluate("path => history.pushState({}, '', path)", path)
    else:
        page.goto(served.ui_url + path)


def open_form(page, served, flow_name):
    open_route(
        page, served, f"/deployments/deployment/{served.get_deployment(flow_name)['id']}/run"
    )


def submit_form(page, served, screenshot_name):
    """Press Submit once, and return the run after it has ended and the UI has shown its message."""
    page.screenshot(path=served.root / f"{screenshot_name}-form.png")
    with page.expect_response("**/create_flow_run") as response:
        page.get_by_role("button", name="Submit").click()
    assert response.value.status == 201
    run = served.wait_for_run(response.value.json()["id"])
    open_route(page, served, f"/runs/flow-run/{run['id']}?tab=Details")
    page.get_by_text(run["state"]["message"]).first.wait_for()
    page.screenshot(path=served.root / f"{screenshot_name}-run.png")
    return run


def test_held_back_run_shows_its_state_its_advice_and_its_artifacts(served, page):
    run_id = served.training_run["id"]
    open_route(page, served, f"/runs/flow-run/{run_id}")
    for text in ("retrain churn", "HeldBack", "Learn structure"):
        page.get_by_text(text).first.wait_for()
    page.screenshot(path=served.root / "held-back-run.png")

    artifacts = served.read_artifacts(run_id)
    open_route(page, served, f"/artifacts/artifact/{artifacts['churn-summary']['id']}")
    page.get_by_text('In "Version to serve" enter v2 to serve it, or v1').first.wait_for()
    page.screenshot(path=served.root / "held-back-summary.png")
    assert "`" not in page.inner_text("body")
    for key in ("churn-network", "churn-performance", "churn-convergence"):
        open_route(page, served, f"/artifacts/artifact/{artifacts[key]['id']}")
        page.get_by_role("heading", name=key.removeprefix("churn-").title()).first.wait_for()
        page.wait_for_function(f"() => {PLOT_IMAGES}.some(image => image.naturalWidth)")
        page.screenshot(path=served.root / f"{key}.png")
    open_route(page, served, f"/artifacts/artifact/{artifacts['churn-columns']['id']}")
    page.get_by_role("cell", name=MARKUP_COLUMN_NAME).first.wait_for()
    assert not page.dialogs


def test_form_promotes_and_rolls_back(served, page):
    open_form(page, served, "promote")
    page.get_by_label("Run Name").fill("sign-off")
    page.get_by_label("Version to serve").fill("v2")
    page.get_by_label("Reason").fill("Approved by risk")
    promotion = submit_form(page, served, "promote")
    assert (promotion["name"], promotion["state"]["message"]) == ("sign-off", "v2 is in service.")
    assert served.store.current().name == "v2"

    open_form(page, served, "promote")
    page.get_by_label("Version to serve").fill("V1 ")
    page.get_by_label("Reason").fill("Complaints from a branch")
    rollback = submit_form(page, served, "rollback")
    assert rollback["state"]["message"].endswith('deployment with "Release the rollback".')
    assert served.store.current().name == "v1"
    events = served.read_events("promotion", "rollback")[-2:]
    assert [(event.kind, event.version, event.why, event.run) for event in events] == [
        ("promotion", "v2", "Approved by risk", promotion["id"]),
        ("rollback", "v1", "Complaints from a branch", rollback["id"]),
    ]


def test_form_scores_a_file_and_the_status_page_renders(served, page, tmp_path):
    month = SimulatedMonth(tmp_path)
    month.write_csv("extra/late.csv", month.make_applications())
    month.write_csv("extra/cut.csv", month.make_applications().drop(columns="debt"))
    open_form(page, served, "score")
    page.get_by_label("File to read").fill(str(tmp_path / "extra"))
    page.get_by_label("Version to try").fill("v1")
    page.get_by_label("Settings to change").fill("classifier.reasons=1")
    page.get_by_role("tabpanel", name="str").get_by_role("textbox").fill(str(month.path))
    run = submit_form(page, served, "score")
    message = run["state"]["message"]
    assert run["state_type"] == "FAILED"
    assert message.startswith("Trial with classifier.reasons=1: cut.csv failed: Column 'debt'")
    assert "list the column in score.allow_missing." in message
    assert "120 rows in 1 file scored by v1 on trial" in message
    assert "reason_1" in pd.read_parquet(message.partition("Output: ")[2])
    *artifacts, status_artifact = served.read_artifacts(run["id"]).values()
    assert (artifacts[0]["key"], status_artifact["key"]) == ("loans-summary", "loans-status")
    assert 'turn on "Apply for real"' in artifacts[0]["data"]
    assert all(re.search(r"v1 · \d{4}-.* · failed", artifact["data"]) for artifact in artifacts)

    plot_count = status_artifact["data"].count("](data:")
    assert plot_count >= 7
    open_route(page, served, f"/artifacts/artifact/{status_artifact['id']}")
    assert_status_page_fits(page, plot_count, served.root / "status-artifact")
    assert main(["status", str(month.path), "--output", str(tmp_path / "status.html")]) == 0
    page.goto((tmp_path / "status.html").as_uri())
    assert_status_page_fits(page, plot_count, served.root / "status-page")


def assert_status_page_fits(page, plot_count, screenshot_prefix):
    page.get_by_text("v2 is in service since").first.wait_for()
    page.wait_for_function(
        f"() => {PLOT_IMAGES}.filter(image => image.naturalWidth).length == {plot_count}"
    )
    for width in (400, 1280):
        page.set_viewport_size({"width": width, "height": 1000})
        page.wait_for_function(
            f"() => {PLOT_IMAGES}.every(image => image.getBoundingClientRect().right <= {width})"
        )
        page.screenshot(path=f"{screenshot_prefix}-{width}.png")


def test_html_report_is_self_contained(served, page):
    report = served.store.get_version("v2").directory / "report.html"
    page.goto("about:blank")
    page.requests.clear()
    page.goto(report.as_uri())
    page.screenshot(path=served.root / "report.png")
    assert MARKUP_COLUMN_NAME in page.inner_text("body")
    assert "`" not in page.inner_text("body")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 2
    assert all(widths)
    assert [url for url in page.requests if not url.startswith("data:")] == [report.as_uri()]
    assert not page.dialogs
