"""Deployment of the flows on their schedules, to the user's Prefect server or a local one."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from threading import Event, Thread
from typing import Any
from uuid import UUID

from prefect import Flow, get_client, settings
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from bayes_tasks.config import SOURCE_SETTING_BY_FLOW, RunConfig, load_config
from bayes_tasks.core.errors import InputError
from bayes_tasks.flows import heartbeats
from bayes_tasks.flows.backtesting import backtest
from bayes_tasks.flows.evaluation import evaluate
from bayes_tasks.flows.local_server import is_server_reachable, run_local_server
from bayes_tasks.flows.promotion import promote
from bayes_tasks.flows.scoring import score
from bayes_tasks.flows.server_errors import translate_auth_errors
from bayes_tasks.flows.training import retrain
from bayes_tasks.tasks.publishing import slugify

logger = logging.getLogger(__name__)

_RUNNER_POLL_SECONDS = 3
_CATCH_UP_POLL_SECONDS = 1
_CATCH_UP_TAG = "catch-up"


@dataclass(frozen=True)
class _ServedConfig:
    """One config of `serve`, with the flows to deploy for it."""

    path: Path
    deployment_name: str
    schedules: list[tuple[Flow[..., Any], Schedule | None]]
    has_dated_records: bool


def serve_deployments(
    config_paths: Sequence[Path],
    overrides: dict[str, Any],
    port: int,
    print_line: Callable[[str], None],
) -> None:
    """Deploy the flows of each config, run each once to catch up, and run the schedules.

    Args:
        config_paths: The YAML configs, whose names must differ.
        overrides: Settings by dotted name, which are passed to every run.
        port: The port of the local server, which is started unless PREFECT_API_URL is set.
        print_line: Receives the address of the UI and the location of its password.
    """
    served_configs = _load_served_configs(config_paths, overrides)
    server = nullcontext("") if settings.PREFECT_API_URL.value() else run_local_server(port)
    with server as password_location, translate_auth_errors():
        _check_server_reachable()
        runner = Runner(
            served_configs[0].deployment_name,
            _RUNNER_POLL_SECONDS,
            heartbeat_seconds=heartbeats.INTERVAL_SECONDS,
            pause_on_shutdown=False,
        )
        catch_up_queues = [_add_deployments(runner, served, overrides) for served in served_configs]
        heartbeats.ensure_crash_automation()
        print_line(f"The Prefect UI: {settings.PREFECT_UI_URL.value()}")
        if password_location:
            print_line(
                f"Its password is in {password_location}. Paste the whole line into the login, "
                "including any 'admin:' at its start."
            )

        stop_event = Event()
        for deployment_ids in catch_up_queues:
            # The thread needs this context, which holds the Prefect settings.
            arguments = (_run_catch_up, deployment_ids, stop_event)
            Thread(target=copy_context().run, args=arguments, daemon=True).start()
        try:
            asyncio.run(runner.start())
        finally:
            stop_event.set()


def _load_served_configs(paths: Sequence[Path], overrides: dict[str, Any]) -> list[_ServedConfig]:
    if not paths:
        raise InputError("No config is given. Name at least one to serve.")
    served_by_name: dict[str, _ServedConfig] = {}
    for path in paths:
        config = load_config(path, overrides)
        name = slugify(config.name)
        if other := served_by_name.get(name):
            raise InputError(
                f"{other.path} and {path} both have the name {config.name!r}, so one would "
                "replace the other's deployments. Give each its own `name`."
            )
        try:
            served_by_name[name] = _ServedConfig(
                path, name, _build_schedules(config), bool(config.data.source and config.data.time)
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return list(served_by_name.values())


def _add_deployments(
    runner: Runner, served: _ServedConfig, overrides: dict[str, Any]
) -> list[UUID]:
    """Add the deployments of `served` to `runner`, and return those that need a catch-up run."""
    # Runs get the path instead of the settings, so that each one reloads the config.
    parameters = {"config": str(served.path.resolve()), "overrides": overrides}

    def add_deployment(flow: Flow[..., Any], schedule: Schedule | None = None) -> Any:
        deployment: Any = flow.to_deployment(
            served.deployment_name,
            schedule=schedule,
            parameters=parameters,
            tags=[heartbeats.HEARTBEAT_TAG],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        return runner.add_deployment(deployment)

    scheduled_names = {flow.name for flow, schedule in served.schedules if schedule}
    for flow_name in SOURCE_SETTING_BY_FLOW.keys() - scheduled_names:
        delete_config_schedule(flow_name, served.deployment_name)
    add_deployment(promote)
    deployment_ids = [add_deployment(flow, schedule) for flow, schedule in served.schedules]
    for deployment_id in deployment_ids:
        delete_missed_runs(deployment_id)
    if served.has_dated_records:
        add_deployment(backtest)
    return deployment_ids


def _build_schedules(config: RunConfig) -> list[tuple[Flow[..., Any], Schedule | None]]:
    """Return the flows that `config` has an input for, in the order of their catch-up runs.

    A None schedule means manual runs only.
    """
    config.validate_schedules()
    expressions = config.schedule.cron_expressions
    if not expressions:
        raise InputError("The config has no schedule. Add schedule.retrain or schedule.score.")
    schedules = {
        name: Cron(expression, config.schedule.timezone, slug=name)
        for name, expression in expressions.items()
    }
    return [
        (flow, schedules.get(flow.name))
        for flow in (retrain, score, evaluate)
        if attrgetter(SOURCE_SETTING_BY_FLOW[flow.name])(config)
    ]


def _run_catch_up(deployment_ids: list[UUID], stop_event: Event) -> None:
    """Run each deployment once, even if an earlier one fails, until `stop_event` is set.

    The runs are sequential, because scoring may need the model that training produces.
    """
    for deployment_id in deployment_ids:
        try:
            with get_client(sync_client=True) as client:
                run = client.create_flow_run_from_deployment(deployment_id, tags=[_CATCH_UP_TAG])
                while not (run.state and run.state.is_final()):
                    if stop_event.wait(_CATCH_UP_POLL_SECONDS):
                        return
                    run = client.read_flow_run(run.id)
        except Exception as error:
            logger.warning("A catch-up run could not be started or monitored: %r", error)


def delete_config_schedule(flow_name: str, deployment_name: str) -> None:
    """Delete the schedule that a config once gave a deployment, but none that was added in the UI.

    Prefect keeps the schedules of a deployment that is applied again without any.
    """
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        deployment = client.read_deployment_by_name(f"{flow_name}/{deployment_name}")
        for schedule in deployment.schedules:
            if schedule.slug == flow_name:
                client.delete_deployment_schedule(deployment.id, schedule.id)


def delete_missed_runs(deployment_id: UUID) -> None:
    """Delete the overdue scheduled runs of a deployment, which one catch-up run replaces."""
    overdue_filter = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment_id]},
            "state": {"type": {"any_": ["SCHEDULED"]}},
            "expected_start_time": {"before_": datetime.now(UTC)},
        }
    )
    with get_client(sync_client=True) as client:
        overdue_runs: list[FlowRun] = []
        # The server returns a limited number of runs for each request.
        while page := client.read_flow_runs(
            flow_run_filter=overdue_filter, sort=FlowRunSort.ID_DESC, offset=len(overdue_runs)
        ):
            overdue_runs += page
        for flow_run in overdue_runs:
            if flow_run.auto_scheduled or _CATCH_UP_TAG in flow_run.tags:
                client.delete_flow_run(flow_run.id)


def _check_server_reachable() -> None:
    if not is_server_reachable():
        raise InputError(
            f"No Prefect server answers at {settings.PREFECT_API_URL.value()}. Start it, or unset "
            "PREFECT_API_URL to start a local one."
        )
