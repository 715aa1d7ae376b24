"""Publication of a run's summary: in its final state, in its first artifact and in the store."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from bayes_tasks import tasks
from bayes_tasks.config import RunConfig
from bayes_tasks.core.errors import InputError
from bayes_tasks.flows import heartbeats
from bayes_tasks.flows.credentials import remove_stored_credentials
from bayes_tasks.flows.form_wording import reword_for_form
from bayes_tasks.flows.held_back import add_held_back_notice
from bayes_tasks.reports.document import Report
from bayes_tasks.reports.run_summaries import (
    build_failure_summary,
    build_summary_section,
    format_run_heading,
)
from bayes_tasks.reports.status import build_status_report
from bayes_tasks.reports.wording import reword_report, to_plain_text
from bayes_tasks.store.run_summary import RunSummary, save_run_summary
from bayes_tasks.store.store import Store
from bayes_tasks.tasks.publishing import publish_page, publish_sections
from bayes_tasks.tasks.run_log import warn_on_error

# The summary of the running flow, once it has one. It cannot be a return value: `session` and the
# flow's wrapper read it after the flow's body has either returned its public result or raised.
_current_summary: ContextVar[RunSummary | None] = ContextVar("current_summary", default=None)


def add_final_state_message[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Wrap the flow body `function` so that its final state has the message of its summary.

    Prefect unwraps the state, so callers still get the result or the exception.
    """

    @wraps(function)
    def run_flow_body(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        context = FlowRunContext.get()
        if not (context and context.flow and context.flow.fn is run_flow_body):
            return function(*args, **kwargs)
        set_run_summary(None)
        if is_deployment_run() and heartbeats.HEARTBEAT_TAG in flow_run.tags:
            heartbeats.ensure_crash_automation()
        try:
            remove_stored_credentials(context)
            result = function(*args, **kwargs)
        except InputError as error:
            failure = _get_failure_summary() or build_failure_summary(function.__name__, error)
            return Failed(message=_format_state_message(failure), data=error)
        summary = _current_summary.get()
        if summary is None:
            return Completed(data=result)
        state_name = heartbeats.HELD_BACK_STATE if summary.held_back_version else "Completed"
        return Completed(name=state_name, message=_format_state_message(summary), data=result)

    return run_flow_body


def set_run_summary(summary: RunSummary | None) -> None:
    """Set the `summary` for the running flow's final state, without publishing it."""
    _current_summary.set(summary)


def publish_run(config: RunConfig, summary: RunSummary, report: Report) -> None:
    """Save `summary` in the store, and publish `report` with the summary as its first section."""
    summary = add_held_back_notice(config, summary, has_form=is_deployment_run())
    set_run_summary(summary)
    save_run_summary(Store(config.store), summary)
    sections = [build_summary_section(summary), *report.sections]
    report = _reword_for_reader(Report(title=report.title, sections=sections))
    heading = format_run_heading(config.name, summary, config.schedule.zone)
    tasks.publish_report(config.name, report, heading)
    _publish_status_page(config)


def publish_failure(config: RunConfig, error: Exception, run_name: str | None) -> None:
    """Record `error` in the ledger, and publish a failure summary unless the run already has.

    Further errors, such as a full disk or a lost server, are suppressed so as not to hide `error`.
    """
    store = Store(config.store)
    flow_name = run_name or _get_function_name()
    with suppress(Exception):
        if store.exists:
            with store.open_ledger(write=True) as ledger:
                ledger.record_event("failure", None, f"{flow_name}: {error}", flow_run.id)
    if _get_failure_summary():
        return
    summary = build_failure_summary(flow_name, error)
    set_run_summary(summary)
    with suppress(Exception):
        save_run_summary(store, summary)
    with suppress(Exception):
        if FlowRunContext.get():
            heading = format_run_heading(config.name, summary, config.schedule.zone)
            report = Report(title=config.name, sections=[build_summary_section(summary)])
            publish_sections(config.name, _reword_for_reader(report), heading)
            _publish_status_page(config)


def _get_function_name() -> str:
    """Return the name of the running flow's function, which `with_options` cannot change."""
    context = FlowRunContext.get()
    return context.flow.fn.__name__ if context and context.flow else "run"


def _get_failure_summary() -> RunSummary | None:
    summary = _current_summary.get()
    return summary if summary and summary.ending == "failed" else None


def is_deployment_run() -> bool:
    """Return whether the running flow was started from a deployment."""
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def _publish_status_page(config: RunConfig) -> None:
    # A backtest's scratch store is gone by now, and must not replace the page with an empty one.
    if not (is_deployment_run() and Store(config.store).exists):
        return
    with warn_on_error("Publishing the status page"):
        report = build_status_report(config.name, config.read_status())
        publish_page(config.name, "Status", _reword_for_reader(report))


def _reword_for_reader(report: Report) -> Report:
    """Return `report`, in terms of the UI's forms if the run is that of a deployment."""
    return reword_report(report, reword_for_form) if is_deployment_run() else report


def _format_state_message(summary: RunSummary) -> str:
    message = summary.final_message
    return to_plain_text(reword_for_form(message) if is_deployment_run() else message)
