"""A backtest equals the real flows run month by month, never looks ahead and leaves no trace."""

import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from bayes_tasks import InputError, flows
from bayes_tasks.io import readers
from bayes_tasks.reports.backtest_charts import build_backtest_charts
from bayes_tasks.reports.renderers.figures import draw_figure
from benchmarks.unattended.lender import without_prefect
from tests.flows.project import make_customers
from tests.serverless_flows import backtest, retrain, score

pytestmark = pytest.mark.slow

ROW_COUNT = 560
SWAPPED_LABELS = {"left": "stayed", "stayed": "left"}


def make_month(month):
    """Return new customers, dated over the first 28 days of `month` in 2026."""
    rows = make_customers(ROW_COUNT, seed=month, first_id=month * ROW_COUNT)
    return rows.assign(day=[f"2026-{month:02}-{1 + index % 28:02}" for index in range(ROW_COUNT)])


def make_months(month_count):
    return pd.concat(map(make_month, range(1, month_count + 1)), ignore_index=True)


@pytest.fixture
def project(project):
    project.configure(
        data={"time": "day", "positive": "left"},
        structure={"method": "naive_bayes"},
        retrain={"margin": 0.2},
    )
    # Drawing the charts would take longer than the replay.
    with patch("bayes_tasks.reports.backtest.build_backtest_charts", return_value=[]):
        yield project


def run_backtest(project, rows, **parameters):
    project.write_table("labelled/all.csv", rows)
    return backtest(project.config, **{"start": "2026-02-01"} | parameters)


@pytest.mark.parametrize(
    "settings",
    [
        {"data": {"weight": "amount"}, "classifier": {"class_priors": {"left": 0.1}}},
        {"data": {"label_delay": "7d"}, "retrain": {"method": "update"}},
    ],
)
def test_periods_equal_the_real_flows_run_month_by_month(project, settings):
    project.configure(**settings)
    months = [make_month(month).assign(amount=1 + np.arange(ROW_COUNT) % 3) for month in (1, 2, 3)]
    result = run_backtest(project, pd.concat(months))
    (project.root / "labelled/all.csv").unlink()

    assert [period.start for period in result.periods] == ["2026-02-01", "2026-03-01"]
    for index, period in enumerate(result.periods):
        project.write_table(f"labelled/{index}.csv", months[index])
        training = retrain(project.config)
        rows = months[index + 1]
        project.write_table("inbox/month.csv", rows.drop(columns="churn"))
        scoring = score(project.config)
        probabilities = pd.read_parquet(scoring.outputs[0]).p_left
        first_probabilities = pd.read_parquet(score(project.config, model="v1").outputs[0]).p_left
        has_left = rows.churn == "left"
        weights = rows.amount if "weight" in settings["data"] else None
        assert (period.version, period.promoted) == (training.current, training.promoted)
        assert training.why.endswith(period.reason)
        assert (period.rows, period.drifted) == (ROW_COUNT, scoring.drifted)
        assert period.predicted_rate == pytest.approx(np.average(probabilities, weights=weights))
        assert period.observed_rate == pytest.approx(np.average(has_left, weights=weights))
        assert period.auc == pytest.approx(
            roc_auc_score(has_left, probabilities, sample_weight=weights)
        )
        assert [period.log_loss, period.never_retrained.log_loss] == pytest.approx(
            [
                log_loss(has_left, values, sample_weight=weights)
                for values in (probabilities, first_probabilities)
            ]
        )
    assert result.periods[-1].version == "v2"


def test_later_labels_change_no_earlier_period(project):
    """March's retraining may use labels up to 18 February: the 28th, less `label_delay`."""
    project.configure(
        data={"label_delay": "10d", "mode": "latest"}, structure={"method": "scorecard"}
    )
    rows = make_months(4)
    rows["agent"] = rows.plan + (rows.index % 90).astype(str)
    # Under the mode `latest`, April's rows supersede January's.
    rows.loc[rows.day >= "2026-04", "customer"] = rows.customer[:ROW_COUNT].to_numpy()
    february, march, april = run_backtest(project, rows).periods

    def change_labels(first_day):
        changed = rows.churn.map(SWAPPED_LABELS)
        changed[::7], changed[1::50] = None, "paused"
        return rows.assign(churn=rows.churn.where(rows.day < first_day, changed))

    periods = run_backtest(project, change_labels("2026-04-01")).periods
    assert periods[:2] == [february, march]
    assert periods[2].reason == april.reason
    assert periods[2].log_loss > april.log_loss

    periods = run_backtest(project, change_labels("2026-02-19"), end="2026-04-01").periods
    assert (periods[1].reason, periods[1].drifts) == (march.reason, march.drifts)


def test_source_is_read_once_and_only_the_cache_changes(project):
    def read_store():
        paths = (path for path in (project.root / "store").rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in paths if "cache" not in path.parts}

    project.write_table("labelled/all.csv", make_months(3))
    retrain(project.config)
    stored = read_store()
    with (
        without_prefect(),
        patch.object(readers, "read_csv", wraps=readers.read_csv) as read_csv,
        patch("bayes_tasks.ingestion.input_chunks._CACHE_BYTES", 0),
        patch("bayes_tasks.tasks.publishing.emit_event") as emit_event,
    ):
        flows.backtest.fn(project.config, start="2026-02-01")
    assert (read_csv.call_count, emit_event.call_count) == (1, 0)
    assert read_store() == stored


def test_page_says_what_was_held_back_rejected_and_left_out(project):
    project.configure(data={"label_delay": "2d"}, retrain={"promote": "manual"})
    rows = make_months(7).query("not day.str.startswith('2026-06')").copy()
    is_in_month = {month: rows.day.str.startswith(f"2026-{month:02}") for month in (2, 4, 5)}
    rows.loc[is_in_month[2], "churn"] = rows.churn.map(SWAPPED_LABELS)
    rows.loc[is_in_month[4], "calls"] = None
    rows.loc[rows.index[is_in_month[5]][:20], "churn"] = "paused"
    rows.loc[3, "day"] = "2062-01-04"
    result = run_backtest(project, rows, output="page.html")

    february, march, april, _, july = result.periods
    assert (february.degraded, march.promoted, march.version) == (True, False, "v1")
    assert ("'calls'" in april.error, april.log_loss) == (True, None)
    assert "The retraining failed" in july.reason and "accept_classes" in july.reason
    assert july.provisional
    page = Path("page.html").read_text()
    for text in (
        "2026-02-01 is degraded",
        "2026-04-01 is rejected",
        "2026-07-01: The retraining failed",
        "row 4 of all.csv (2062-01-04)",
        "20 rows are not evaluated",
        "Skipped 1 periods without rows",
        "as if retrain.promote were auto",
    ):
        assert text in page

    _, losses, _, rates, drift = build_backtest_charts(result)
    promoted_versions = [period.version for period in result.periods if period.promoted]
    assert [version for _, version in losses.axis.markers] == promoted_versions
    assert {series.name: series.values for series in rates.series}["Observed"][0] == pytest.approx(
        100 * np.mean(rows.churn[is_in_month[2]] == "left")
    )
    assert draw_figure(drift).uri


def test_snapshots_count_each_record_once(project):
    project.configure(data={"mode": "snapshot"})
    project.write_table("labelled/2026-02.csv", make_months(2))
    project.write_table("labelled/2026-03.parquet", make_months(3))
    result = backtest(project.config, start="2026-03-01")
    assert [period.rows for period in result.periods] == [ROW_COUNT]


def test_query_with_a_numeric_time_is_replayed_without_creating_a_store(project):
    with closing(sqlite3.connect("records.db")) as connection:
        make_months(2).assign(day=range(2 * ROW_COUNT)).to_sql("records", connection, index=False)
    project.configure(data={"source": "sqlite:///records.db", "query": "SELECT * FROM records"})
    result = backtest(project.config, every=400)
    assert [(period.start, period.rows) for period in result.periods] == [
        ("560", 400),
        ("960", 160),
    ]
    assert not project.store.exists
    charts = build_backtest_charts(result)
    assert charts[0].x == [560, 960]
    assert draw_figure(charts[-1]).uri


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"start": "2025-01-01"}, "no row is dated before 2025-01-01.*2026-01-01 to 2026-02-28"),
        ({"start": "2026-03-01"}, "no row is dated from 2026-03-01 on"),
        ({"end": "2025-01-01"}, "end: no row"),
        ({"every": "monthly"}, "every: 'monthly' is not a length of time"),
        ({"output": "labelled/all.csv"}, "give an .html file"),
        ({"changes": "data.time="}, "data.time is not set"),
        ({"changes": "data.positive=gone"}, "No model can be trained on the rows before"),
    ],
)
def test_invalid_backtest_is_rejected(project, parameters, message):
    with pytest.raises(InputError, match=message):
        run_backtest(project, make_months(2), **parameters)
