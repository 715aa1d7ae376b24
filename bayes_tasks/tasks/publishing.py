"""Publication of a run's reports as Prefect artifacts, and of its results as Prefect events."""

import logging
import re
from typing import Any

import httpx
from prefect import get_client, settings
from prefect.artifacts import create_markdown_artifact
from prefect.events import Event, Resource, emit_event

from bayes_tasks.reports.document import SUMMARY_TITLE, Report, Section, Text
from bayes_tasks.reports.renderers.markdown import to_markdown
from bayes_tasks.reports.run_observer import current_observer
from bayes_tasks.reports.wording import reword_report, to_plain_text
from bayes_tasks.store.cache import compute_digest
from bayes_tasks.tasks.decorators import uncached_task
from bayes_tasks.tasks.run_log import warn_on_error
from bayes_tasks.tasks.server_auth import use_running_server
from bayes_tasks.tasks.temporary_server import needs_temporary_server

logger = logging.getLogger(__name__)

_EVENT_PREFIX = "bayes-tasks."


@uncached_task("Publish report")
def publish_report(name: str, report: Report, stamp: str = "") -> None:
    """Publish one artifact for each section of `report`, and show it to the run's observer.

    The task is never cached, so a run whose other tasks are cached still has its artifacts. An
    artifact that the server rejects is logged as a warning, and does not fail the task.

    Args:
        name: The config's name, which prefixes the artifact keys.
        report: The report to publish.
        stamp: A line that identifies the run, at the top of each artifact.
    """
    if observer := current_observer.get():
        observer.show_report(report)
    publish_sections(name, report, stamp)


def publish_sections(config_name: str, report: Report, stamp: str) -> None:
    """Publish each section of `report` as an artifact that starts with the line `stamp`, if any."""
    stamp_blocks = [Text(text=stamp)] if stamp else []
    for section in reword_report(report, to_plain_text).sections:
        stamped_section = Section(title=section.title, blocks=[*stamp_blocks, *section.blocks])
        # The UI's list of artifacts shows only their descriptions.
        description = section.title
        if section.title == SUMMARY_TITLE and isinstance(section.blocks[0], Text):
            description = to_markdown(section.blocks[0])
        try:
            _create_artifact(config_name, section.title, to_markdown(stamped_section), description)
        except Exception as error:
            logger.warning("Publishing the artifact %r failed: %s", section.title, error)
            if isinstance(error, httpx.TransportError):
                # Each further artifact would wait for the client's retries too.
                return


def publish_page(config_name: str, title: str, report: Report) -> None:
    """Publish the whole of `report` as one artifact called `title`."""
    _create_artifact(config_name, title, to_markdown(reword_report(report, to_plain_text)), title)


def publish_event(event_name: str, config_name: str, **payload: Any) -> None:
    """Emit the Prefect event `bayes-tasks.<event_name>` about the config `config_name`."""
    # Outside a run, `emit_event` would start a temporary server without a password.
    if not needs_temporary_server():
        with warn_on_error(f"Emitting the event {event_name}"):
            emit_event(_EVENT_PREFIX + event_name, _build_resource(config_name), payload=payload)


def publish_command_event(event_name: str, config_name: str, **payload: Any) -> None:
    """Deliver an event from a command that runs no flow, if a server is configured or served."""
    with use_running_server(), warn_on_error(f"Emitting the event {event_name}"):
        if not settings.PREFECT_API_URL.value():
            return
        event = Event(
            event=_EVENT_PREFIX + event_name,
            resource=Resource(_build_resource(config_name)),
            payload=payload,
        )
        # `emit_event` would hand it to a background worker, which outlives a short command.
        with get_client(sync_client=True) as client:
            client.request("POST", "/events", json=[event.model_dump(mode="json")])


def _build_resource(config_name: str) -> dict[str, str]:
    return {
        "prefect.resource.id": f"bayes-tasks.{slugify(config_name)}",
        "prefect.resource.name": config_name,
    }


def slugify(name: str) -> str:
    """Return `name` in the characters that Prefect allows in keys.

    A name that has to be changed gets a hash as its suffix, so no two names share a slug.
    """
    key = _normalize_key(name)
    if name and key == name:
        return key
    return _normalize_key(f"{key} {compute_digest(name)[:8]}")


def _create_artifact(config_name: str, title: str, markdown: str, description: str) -> None:
    key = _normalize_key(f"{slugify(config_name)} {title}")
    create_markdown_artifact(markdown, key, description, _sync=True)  # type: ignore[call-arg]


def _normalize_key(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))
