"""The run times of a cron expression, by Prefect's rules for changes of a zone's UTC offset.

The expression matches local clock times. One that occurs twice fires only the first time, and one
that is skipped fires when it would have without the change. Importing Prefect's own implementation
would take longer than the rest of `status`, so a test compares the two instead.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import CroniterError, croniter

from bayes_tasks.core.errors import InputError

# No change of offset is larger, so an older one cannot affect a run time.
_MAX_OFFSET_CHANGE = timedelta(hours=3)
_RANDOM_FIELD = re.compile(r"\b[RH]\b", re.IGNORECASE)


def validate_cron_expression(cron_expression: str, flow_name: str) -> None:
    """Raise InputError unless `cron_expression`, the schedule of `flow_name`, has a run time."""
    try:
        # Prefect rejects the random and hashed fields that croniter accepts.
        if _RANDOM_FIELD.search(cron_expression):
            raise CroniterError
        croniter(cron_expression).get_next()
    except CroniterError:
        raise InputError(
            f"schedule.{flow_name}: {cron_expression!r} is not a cron expression. Write one like "
            "'0 2 * * *'."
        ) from None


def find_next_run_time(cron_expression: str, time: datetime, zone: ZoneInfo) -> datetime:
    """Return the first run time of `cron_expression` in `zone` after the aware `time`."""
    clock_times = croniter(cron_expression, _get_clock_time(time, zone, min))
    while (run_time := _to_utc(clock_times.get_next(datetime), zone)) <= time:
        pass
    return run_time.astimezone(zone)


def find_previous_run_time(cron_expression: str, time: datetime, zone: ZoneInfo) -> datetime:
    """Return the last run time of `cron_expression` in `zone` before the aware `time`."""
    clock_times = croniter(cron_expression, _get_clock_time(time, zone, max))
    while (run_time := _to_utc(clock_times.get_prev(datetime), zone)) >= time:
        pass
    return run_time.astimezone(zone)


def _get_clock_time(
    time: datetime, zone: ZoneInfo, select: Callable[[datetime, datetime], datetime]
) -> datetime:
    """Return the one that `select` picks of the clock times under the current and recent offset."""
    earlier_time = time.astimezone(UTC) - _MAX_OFFSET_CHANGE
    current_clock = time.astimezone(zone).replace(tzinfo=None)
    unchanged_clock = earlier_time.astimezone(zone).replace(tzinfo=None) + _MAX_OFFSET_CHANGE
    return select(current_clock, unchanged_clock)


def _to_utc(clock_time: datetime, zone: ZoneInfo) -> datetime:
    return clock_time.replace(tzinfo=zone, fold=0).astimezone(UTC)
