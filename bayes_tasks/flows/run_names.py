"""The names of flow runs."""

from contextlib import suppress
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any

from prefect.context import FlowRunContext
from prefect.runtime import flow_run
lazy import coolname.data

from bayes_tasks.config import RunConfig, load_config
from bayes_tasks.core.errors import InputError


def choose_run_name() -> str:
    """Return the name that the user gave the current run, or else its flow, config and time.

    The time is the scheduled one, in the time zone of the config's schedule.
    """
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    # Only a run that somebody creates from a deployment can have been given a name.
    if run and run.deployment_id and not (run.auto_scheduled or _is_random_slug(run.name)):
        return run.name
    config = flow_run.parameters.get("config")
    config_name = Path(config).stem if isinstance(config, str | Path) else None
    zone: tzinfo = UTC
    if isinstance(config, str | Path | dict | RunConfig):
        # The flow's body reports an invalid config.
        with suppress(InputError):
            run_config = load_config(config, flow_run.parameters.get("overrides"))
            config_name, zone = run_config.name, run_config.schedule.zone
    start_time = f"{flow_run.scheduled_start_time.astimezone(zone):%Y-%m-%d %H:%M}"
    return " ".join(filter(None, [flow_run.flow_name, config_name, start_time]))


def _is_random_slug(name: str) -> bool:
    """Return whether `name` is an adjective and an animal, as Prefect names an unnamed run.

    Prefect does not record whether a name was given, so the words are compared with its lists.
    """
    word_lists: dict[str, Any] = coolname.data.config

    def is_listed(word: str, group: str) -> bool:
        return any(word in word_lists[key]["words"] for key in word_lists[group]["lists"])

    adjective, _, animal = name.partition("-")
    return is_listed(adjective, "adj_any") and is_listed(animal, "subj")
