"""The interface through which the command line displays a run while it is in progress."""

from contextvars import ContextVar
from typing import Protocol

from bayes_tasks.reports.document import Report


class RunObserver(Protocol):
    """Receives the task results and the reports of a flow run."""

    def show_task_result(self, name: str, state: str, seconds: float) -> None:
        """Display that the task `name` ended in the Prefect `state` after `seconds`."""

    def show_report(self, report: Report) -> None:
        """Display `report`, which the run has just published."""


current_observer: ContextVar[RunObserver | None] = ContextVar("current_observer", default=None)
