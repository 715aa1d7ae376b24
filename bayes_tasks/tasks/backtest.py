"""A backtest's own task, and its progress. It trains, compares and scores with the usual tasks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect.context import FlowRunContext

from bayes_tasks.core.progress import report_progress
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.lifecycle.backtest.history import write_history
from bayes_tasks.lifecycle.backtest.periods import PeriodSettings
from bayes_tasks.reports.run_observer import current_observer
from bayes_tasks.tasks.decorators import cached_task
from bayes_tasks.tasks.run_log import ProgressBar

logger = logging.getLogger(__name__)


@cached_task("Split history")
def split_history(
    directory: Path, inputs: list[InputFile], data: DataSettings, periods: PeriodSettings
) -> None:
    """Read `inputs` once, and store their rows in one file for each period of a backtest.

    Args:
        inputs: The result of `find_inputs`.
        data: The config's `data` section, which must name `time`.
        periods: The start, length and end of the periods.
    """
    write_history(inputs, data, periods, directory)


@contextmanager
def show_period_progress(period_count: int) -> Iterator[Callable[[str], None]]:
    """Yield a function that logs one finished period's description, and advances a progress bar.

    Inside the block, the terminal lists the periods instead of their many tasks.
    """
    finished_count = 0
    progress_bar = ProgressBar("Backtest")

    def update_progress() -> None:
        report_progress("Backtest", finished_count / period_count)
        if FlowRunContext.get():
            progress_bar.set_percent(100 * finished_count / period_count)

    def finish_period(description: str) -> None:
        nonlocal finished_count
        finished_count += 1
        logger.info("Period %d of %d, %s", finished_count, period_count, description)
        update_progress()

    update_progress()
    token = current_observer.set(None)
    try:
        yield finish_period
    finally:
        current_observer.reset(token)
