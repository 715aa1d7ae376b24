"""Run summaries and `status`, checked against the output tables of a simulated month."""

import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from bayes_tasks import InputError, flows
from bayes_tasks.cli import main
from bayes_tasks.config import load_config
from bayes_tasks.reports.renderers.markdown import to_markdown
from bayes_tasks.reports.status import build_status_report
from bayes_tasks.store.run_summary import list_run_summaries
from benchmarks.unattended.lender import without_prefect
from tests.flows.project import REPOSITORY_ROOT, make_customers
from tests.serverless_flows import evaluate, retrain, score, train
from tests.simulated_month import DAY_COUNT, DRIFT_DAY, LABELED_DAY_COUNT, SimulatedMonth


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    return SimulatedMonth(tmp_path_factory.mktemp("month"))


@pytest.fixture(scope="module")
def daily_rows(month):
    """Each day's input rows, with their outcomes and their delivered predictions."""
    outputs = map(pd.read_parquet, sorted(month.root.glob("out/night-*")))
    return [
        rows.assign(
            probability=output.p_yes,
            is_flagged=output.prediction == "yes",
            is_positive=rows.bad == "yes",
        )
        for rows, output in zip(month.applied, outputs, strict=True)
    ]


@pytest.fixture(scope="module")
def status(month):
    return load_config(month.path).read_status()


@pytest.fixture
def scored_project(project):
    """A project whose v1 has scored 600 rows, and which has no outcomes yet."""
    project.configure(structure={"method": "naive_bayes"}, evaluate={"labels": "outcomes"})
    project.write_table("labelled/1.csv", make_customers(2000))
    (project.root / "outcomes").mkdir()
    train(project.config)
    project.write_table("inbox/a.csv", make_customers(600, 1, 5000).drop(columns="churn"))
    score(project.config)
    return project


def get_last_message(project):
    return list_run_summaries(project.store, 1)[0].message


def render_status_summary(project):
    report = build_status_report("churn", load_config(project.config).read_status())
    return to_markdown(report.sections[0])


@pytest.mark.slow
def test_scoring_message_gives_the_rate_its_baseline_and_drift(month, daily_rows):
    rows = daily_rows[4]
    baseline_rate = pd.concat(daily_rows[:4]).probability.mean()

    assert month.scorings[4].message == (
        f"{len(rows)} rows in 1 file scored by v1; {rows.probability.mean():.1%} yes, "
        f"usually {baseline_rate:.1%}; no drift. Output: {month.scorings[4].outputs[0]}"
    )
    assert re.search("scored by v2; .*drift in .*income", month.scorings[DRIFT_DAY - 1].message)


def test_daily_totals_match_the_output_tables(status, daily_rows):
    assert len(status.daily_totals) == DAY_COUNT
    for totals, rows in zip(status.daily_totals, daily_rows, strict=True):
        assert (totals.day, totals.row_count) == (rows.day[0].date(), len(rows))
        assert totals.probability_sums["yes"] == pytest.approx(rows.probability.sum())
        assert totals.missing_count >= rows.income.isna().sum()
    has_income_drift = ["income" in totals.drifted for totals in status.daily_totals]
    assert has_income_drift.index(True) == DRIFT_DAY - 1


def test_daily_outcomes_match_scikit_learn(status, daily_rows):
    assert len(status.daily_outcomes) == LABELED_DAY_COUNT
    for outcome, rows in zip(status.daily_outcomes, daily_rows, strict=False):
        assert outcome.log_loss == pytest.approx(log_loss(rows.is_positive, rows.probability))
        assert outcome.auc == pytest.approx(roc_auc_score(rows.is_positive, rows.probability))
        assert outcome.observed == pytest.approx(rows.is_positive.mean())


def test_live_segment_metrics_match_the_output_tables(month, status, daily_rows):
    labeled_rows = pd.concat(daily_rows[:LABELED_DAY_COUNT])

    assert status.live_segments == month.evaluation.segments
    assert len(status.live_segments.segments) == 5
    for segment in status.live_segments.segments:
        rows = labeled_rows[labeled_rows[segment.column] == segment.value]
        assert segment.rows == len(rows)
        assert segment.flagged.value == pytest.approx(rows.is_flagged.mean())
        assert segment.expected == pytest.approx(rows.probability.mean())
        assert segment.auc.value == pytest.approx(roc_auc_score(rows.is_positive, rows.probability))


def test_held_out_segments_include_a_column_that_is_not_a_feature(month, status):
    version = month.store.current()
    assert {"home", "sex"} & set(version.model.schema.input_columns) == {"home"}

    segments = [segment for segment in status.held_out_segments.segments if segment.column == "sex"]

    total_log_loss = sum(segment.rows * segment.log_loss.value for segment in segments)
    expected = version.evaluation.metrics["log_loss"]
    assert total_log_loss / version.evaluation.rows == pytest.approx(expected)
    assert "Metrics by sex" in (version.directory / "report.html").read_text()


def test_status_command_shows_version_failure_backlog_and_schedule(month, tmp_path, capsys):
    page_path = tmp_path / "status.html"
    next_run_date = (datetime.now(UTC) + timedelta(hours=22)).date()

    assert main(["status", str(month.path), "--output", str(page_path)]) == 0

    printed = " ".join(capsys.readouterr().out.split())
    page = page_path.read_text()
    for expected_text in (
        "v2 is in service since",
        "branch.csv failed",
        "1 file not scored yet: branch.csv",
        f"score at {next_run_date} 02:00 UTC",
    ):
        assert expected_text in printed
        assert expected_text in page
    assert "score was due" not in printed
    assert page.count("<img") == 10


def test_estimated_metrics_cover_the_actual_ones(status):
    estimates = {
        item.day: item.metrics for daily in status.daily_totals for item in daily.estimates
    }
    assert len(estimates) == DAY_COUNT
    z_scores = []
    for outcome in status.daily_outcomes[: DRIFT_DAY - 1]:
        for name, (value, standard_error) in estimates[outcome.day].items():
            z_scores.append((getattr(outcome, name) - value) / standard_error)
    assert len(z_scores) == 3 * (DRIFT_DAY - 1)
    assert 0.5 < pd.Series(z_scores).pow(2).mean() < 2.5


def test_page_explains_the_latest_drift_after_later_runs_had_none(status):
    sections = {section.title: section for section in build_status_report("loans", status).sections}

    _, warning, *_, parts, distribution = sections["The latest drift"].blocks

    assert re.match(r"income drifted \(lower by about (3[5-9]|4[0-5])%", warning.text)
    assert parts.labels[0] == "income"
    training, scored = (series.values for series in distribution.series)
    first_bin = next(index for index, label in enumerate(distribution.labels) if "<" in label)
    assert scored[first_bin] > 3 * training[first_bin]


@pytest.mark.slow
def test_evaluation_and_failure_stay_in_view_after_ten_more_runs(scored_project):
    scored_project.write_table("outcomes/a.csv", make_customers(600, 1, 5000))
    evaluate(scored_project.config)
    with pytest.raises(InputError):
        score(scored_project.config, model="v9", apply=True)
    for _ in range(10):
        score(scored_project.config)

    status = load_config(scored_project.config).read_status()
    page = to_markdown(build_status_report("churn", status, plots=False))

    assert "600 predictions of v1" in page
    assert "has no version 'v9'" in page.partition("Earlier failures")[2]


@pytest.mark.slow
def test_status_process_works_with_deferred_imports(month, tmp_path):
    page_path = tmp_path / "status.html"
    command = [sys.executable, "-m", "bayes_tasks", "status", month.path, "--json"]

    process = subprocess.run([*command, "--output", page_path], check=True, capture_output=True)

    assert json.loads(process.stdout)["current"]["version"] == "v2"
    assert page_path.read_text().count("<img") == 10


def test_status_command_does_not_overwrite_the_config(month):
    assert main(["status", str(month.path), "--output", str(month.path)]) == 2


def test_status_reports_a_missed_schedule(month):
    in_three_days = datetime.now(UTC) + timedelta(days=3)

    with patch("bayes_tasks.batch.status.get_utc_now", return_value=in_three_days):
        report = build_status_report("loans", load_config(month.path).read_status())

    assert "score was due at" in to_markdown(report)


def test_status_without_a_store_creates_none(project, capsys):
    assert main(["status", str(project.config), "--output", "status.html"]) == 0

    assert "No version is in service." in capsys.readouterr().out
    assert not project.store.root.exists()


def test_status_reads_a_store_of_format_1(project):
    shutil.copytree(REPOSITORY_ROOT / "tests/store/format-1/store", project.store.root)

    assert main(["status", str(project.config), "--output", "status.html"]) == 0

    assert "Rows scored per day" in (project.root / "status.html").read_text()


@pytest.mark.parametrize(
    ("flipped", "expected_events"), [(False, []), (True, ["bayes-tasks.model.degraded"])]
)
@pytest.mark.slow
def test_only_clear_degradation_emits_an_event(scored_project, flipped, expected_events):
    scored_project.write_table("outcomes/a.csv", make_customers(600, 1, 5000, flipped))

    with without_prefect(), patch("bayes_tasks.tasks.publishing.emit_event") as emit_event:
        flows.evaluate.fn(scored_project.config)

    assert [call.args[0] for call in emit_event.call_args_list] == expected_events
    assert ("clearly worse" in get_last_message(scored_project)) == flipped


def test_absent_outcomes_are_an_error_only_if_the_labels_are_passed_explicitly(scored_project):
    assert evaluate(scored_project.config).slices == []
    assert "Nothing to judge yet" in get_last_message(scored_project)
    with pytest.raises(InputError, match="none of its outcomes"):
        evaluate(scored_project.config, "labelled")


@pytest.mark.slow
def test_fewer_outcomes_do_not_replace_stored_daily_metrics(scored_project):
    for row_count in (600, 10):
        scored_project.write_table("outcomes/a.csv", make_customers(600, 1, 5000)[:row_count])
        evaluate(scored_project.config)

    status = load_config(scored_project.config).read_status()

    assert [outcome.rows for outcome in status.daily_outcomes] == [600]


@pytest.mark.slow
def test_unpromoted_version_is_reported_until_it_is_promoted(scored_project):
    scored_project.write_table("labelled/2.csv", make_customers(1000, 2, 10_000))

    training = retrain(scored_project.config, changes="\nretrain.promote=manual\n", apply=True)
    assert get_last_message(scored_project).startswith(
        "With retrain.promote=manual: v2 is held back: "
    )
    assert "Promotion is manual" in (training.folder / "report.html").read_text()

    retrain(scored_project.config)
    assert "v2 is held back" in render_status_summary(scored_project)

    scored_project.store.promote_version("v2", "Signed off.")
    assert "Nothing needs a look." in render_status_summary(scored_project)


def test_custom_run_does_not_hide_a_failed_inbox_run(scored_project):
    (scored_project.root / "inbox/b.parquet").write_bytes(b"PAR1 truncated")
    with pytest.raises(InputError):
        score(scored_project.config)
    custom_input = scored_project.write_table("one.csv", make_customers(30, 3, 9000))

    score(scored_project.config, str(custom_input))

    status = load_config(scored_project.config).read_status()
    assert status.runs[0].message.startswith("30 rows in 1 file")
    assert [run.ending for run in status.latest_runs] == ["done", "failed"]
    assert status.unscored_files == ["b.parquet"]


def test_adding_a_segment_does_not_trigger_retraining(scored_project):
    assert retrain(scored_project.config, {"data.segments": ["region"]}).version is None


def test_unknown_segment_column_is_rejected(scored_project):
    with pytest.raises(InputError, match=r"data\.segments.*Did you mean 'region'"):
        train(scored_project.config, overrides={"data.segments": ["regoin"]})
