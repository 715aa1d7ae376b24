"""Terminal output of a run: tasks, progress and logs on stderr, and reports on stdout."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from bayes_tasks.core.progress import subscribe_to_progress
from bayes_tasks.reports.document import SUMMARY_TITLE, Report, Table
from bayes_tasks.reports.renderers.terminal import to_rich_table, to_terminal
from bayes_tasks.reports.run_observer import current_observer
from bayes_tasks.reports.wording import qualify_settings, reword_report

# Redirected output gets a progress line at this interval, instead of a spinner.
_PROGRESS_INTERVAL_SECONDS = 10
_REDIRECTED_WIDTH = 120


def print_table(rows: list[dict[str, object]]) -> None:
    """Print `rows`, each a mapping of column heading to value, on stdout."""
    _create_stdout_console().print(to_rich_table(Table.from_records(rows)))


def print_report(report: Report) -> None:
    """Print `report` on stdout."""
    _create_stdout_console().print(to_terminal(reword_report(report, qualify_settings)))


def _create_stdout_console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _REDIRECTED_WIDTH)


class _TerminalObserver(logging.Handler):
    """A run observer, progress listener and log handler that prints above one spinner."""

    def __init__(self, shows_reports: bool) -> None:
        super().__init__(logging.INFO)
        self._shows_reports = shows_reports
        self.console = Console(stderr=True, soft_wrap=True)
        self.spinner = self.console.status("Starting Prefect")
        self._last_print_time = time.monotonic()

    def update_progress(self, message: str, fraction: float | None) -> None:
        text = Text(message if fraction is None else f"{message} ({fraction:.0%})")
        self.spinner.update(text)
        idle_seconds = time.monotonic() - self._last_print_time
        if fraction and idle_seconds > _PROGRESS_INTERVAL_SECONDS and not self.console.is_terminal:
            self._print_line(text)

    def show_task_result(self, name: str, state: str, seconds: float) -> None:
        outcome = f"{seconds:.1f} s" if state == "Completed" else state.lower()
        self._print_line(Text(f"{name:<32}{outcome:>8}", "dim"))

    def show_report(self, report: Report) -> None:
        if not self._shows_reports:
            return
        self.spinner.stop()
        self.console.print()
        # The summary goes last, so that it stays on the screen.
        sections = sorted(report.sections, key=lambda section: section.title == SUMMARY_TITLE)
        print_report(report.model_copy(update={"sections": sections}))
        self.spinner.start()

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno > logging.INFO else ""
        self._print_line(Text(qualify_settings(record.getMessage()), style))

    def _print_line(self, text: Text) -> None:
        self._last_print_time = time.monotonic()
        self.console.print(text)


@contextmanager
def display_progress(shows_reports: bool = True) -> Iterator[None]:
    """Print the progress of flows in this context. Enter it before Prefect loads.

    Args:
        shows_reports: Whether to print their reports too, which go to stdout.
    """
    # Prefect's own log, tracebacks included, still goes to the UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    # If the server is lost, each of Prefect's background workers would log that repeatedly.
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    logging.raiseExceptions = False
    observer = _TerminalObserver(shows_reports)
    logger = logging.getLogger("bayes_tasks")
    logger.addHandler(observer)
    token = current_observer.set(observer)
    try:
        with observer.spinner, subscribe_to_progress(observer.update_progress):
            yield
    finally:
        current_observer.reset(token)
        logger.removeHandler(observer)
