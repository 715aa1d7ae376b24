"""Run times against Prefect's scheduler, around both changes of summer time."""

import asyncio
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from prefect.server.schemas.schedules import CronSchedule

from bayes_tasks.batch.cron_schedule import find_next_run_time, find_previous_run_time
from bayes_tasks.config import load_config
from bayes_tasks.store.run_summary import RunSummary, save_run_summary


@pytest.mark.parametrize("expression", ["0 2 * * *", "30 1,2 * * *", "*/20 * * * *", "0 3 * * 0"])
@pytest.mark.parametrize(
    ("zone_name", "change_time"),
    [
        ("Europe/Berlin", "2026-03-29T01:00Z"),
        ("Europe/Berlin", "2026-10-25T01:00Z"),
        ("America/New_York", "2026-03-08T07:00Z"),
        ("America/New_York", "2026-11-01T06:00Z"),
    ],
)
def test_run_times_match_those_of_prefect(expression, zone_name, change_time):
    zone, change = ZoneInfo(zone_name), datetime.fromisoformat(change_time)
    margin = timedelta(days=8 if expression.endswith("0") else 2)
    schedule = CronSchedule(cron=expression, timezone=zone_name)
    dates = asyncio.run(schedule.get_dates(start=change - margin, end=change + margin))
    expected_times = [date.astimezone(UTC) for date in dates]
    for minutes in range(-150, 270, 15):
        time = change + timedelta(minutes=minutes)
        next_time = find_next_run_time(expression, time, zone).astimezone(UTC)
        previous_time = find_previous_run_time(expression, time, zone).astimezone(UTC)
        assert next_time == min(expected for expected in expected_times if expected > time)
        assert previous_time == max(expected for expected in expected_times if expected < time)


@pytest.mark.parametrize(("day", "is_missed"), [(25, False), (26, True)])
def test_status_expects_one_run_on_the_day_that_summer_time_ends(
    project, monkeypatch, day, is_missed
):
    project.configure(schedule={"score": "0 2 * * *", "timezone": "Europe/Berlin"})
    with project.store.open_ledger(write=True):
        pass
    run_time = datetime(2026, 10, 25, 0, 1, tzinfo=UTC)
    save_run_summary(project.store, RunSummary(flow="score", message="", time=run_time))
    now = datetime(2026, 10, day, 8, tzinfo=UTC)
    monkeypatch.setattr("bayes_tasks.batch.status.get_utc_now", lambda: now)
    (schedule,) = load_config(project.config).read_status().schedules
    assert bool(schedule.missed_run_time) == is_missed
