"""The decorators that turn a function into a Prefect flow of this package."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Flow, settings, tags
from prefect.context import FlowRunContext
from prefect.utilities.callables import get_call_parameters

from bayes_tasks.config import load_config
from bayes_tasks.flows import heartbeats
from bayes_tasks.flows.credentials import reject_nested_credentials
from bayes_tasks.flows.parameter_form import build_form_signature
from bayes_tasks.flows.run_names import choose_run_name
from bayes_tasks.flows.run_reporting import add_final_state_message
from bayes_tasks.flows.server_errors import handle_server_errors
from bayes_tasks.tasks.server_auth import secure_temporary_server
from bayes_tasks.tasks.source_tables import InMemoryTable, resolve_source
from bayes_tasks.tasks.temporary_server import enable_temporary_server, ensure_server

# Prefect consumes these keywords of a call, so the flow's function does not declare them.
_PREFECT_KEYWORDS = ("return_state", "wait_for")


def bayes_flow[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Flow[Arguments, Result]:
    """Decorate a function as a Prefect flow that also runs when no server is configured.

    Unlike `prefect.flow`, it names each run after its config and start time, sends heartbeats,
    and rejects arguments that contain credentials.

    Args:
        function: The body of the flow.

    Returns:
        The flow. A call starts a temporary server unless PREFECT_API_URL is set.
    """
    return _BayesFlow(function, flow_run_name=choose_run_name, persist_result=False)


def config_flow[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Flow[Arguments, Result]:
    """Decorate `function`, which takes `config` and `overrides`, as a built-in flow.

    It is a `bayes_flow` that also accepts an in-memory table for any source, has a labelled form
    in the UI, and puts its summary in the final state.
    """
    body: Any = add_final_state_message(function)
    # Prefect builds the form from the signature and the docstring when the flow is created. Calls
    # are validated against the function's own signature.
    body.__signature__ = build_form_signature(function)
    body.__doc__ = (function.__doc__ or "").partition("\n")[0]
    flow: Flow[Arguments, Result] = _ConfigFlow(
        body, flow_run_name=choose_run_name, persist_result=False
    )
    del body.__signature__
    flow.__doc__ = body.__doc__ = function.__doc__
    return flow


class _BayesFlow[**Arguments, Result](Flow[Arguments, Result]):
    """A flow that keeps credentials from its server, and whose outermost call sets that up."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # This rejects credentials before a server is started, or a parent run gets a pending task.
        self.serialize_parameters(self._bind_arguments(args, kwargs))
        if FlowRunContext.get():
            return super().__call__(*args, **kwargs)
        # It comes first, so that the password outlasts the copy of the settings below.
        enable_temporary_server()
        with (
            handle_server_errors({"flows.heartbeat_frequency": heartbeats.INTERVAL_SECONDS}),
            ensure_server(),
            tags(heartbeats.HEARTBEAT_TAG),
        ):
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return `parameters` as the server stores them, with a placeholder for each table.

        Raises:
            InputError: If one contains credentials.
        """
        without_tables = _replace_tables(parameters, lambda table: f"<{type(table).__name__}>")
        serialized_parameters = super().serialize_parameters(without_tables)
        reject_nested_credentials(serialized_parameters)
        return serialized_parameters

    def with_options(self, **options: Any) -> Any:
        """Return a copy with Prefect's `options`, and with this flow's behaviour and form."""
        flow = super().with_options(**options)
        # Prefect builds the copy as a plain `Flow`.
        flow.__class__ = type(self)
        flow.parameters = self.parameters
        return flow

    def to_deployment(self, *args: Any, **kwargs: Any) -> Any:
        """Return Prefect's deployment, unless its parameters contain credentials."""
        deployment: Any = super().to_deployment(*args, **kwargs)
        if inspect.isawaitable(deployment):
            # In async code, Prefect has dispatched to its own `ato_deployment`.
            return self._await_deployment(deployment)
        return self._secure_deployment(deployment)

    async def ato_deployment(self, *args: Any, **kwargs: Any) -> Any:
        """Return Prefect's deployment, unless its parameters contain credentials."""
        return await self._await_deployment(super().ato_deployment(*args, **kwargs))

    async def _await_deployment(self, deployment: Any) -> Any:
        return self._secure_deployment(await deployment)

    def _secure_deployment(self, deployment: Any) -> Any:
        self.serialize_parameters(deployment.parameters)
        # Applying it without a configured server starts a temporary one.
        if not settings.PREFECT_API_URL.value():
            secure_temporary_server()
        return deployment

    def _bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        keywords = {name: value for name, value in kwargs.items() if name not in _PREFECT_KEYWORDS}
        return get_call_parameters(self.fn, args, keywords, apply_defaults=False)


class _ConfigFlow[**Arguments, Result](_BayesFlow[Arguments, Result]):
    """A flow that writes in-memory tables to the cache, and passes their paths instead."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(**(kwargs | _cache_tables(self._bind_arguments(args, kwargs))))

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the validated `parameters`. A table from a task's future arrives only here."""
        return super().validate_parameters(_cache_tables(parameters))


def _cache_tables(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters` with each table replaced by its path in the cache of their store."""
    without_tables = _replace_tables(parameters, lambda table: None)

    def cache_table(table: InMemoryTable) -> str:
        config = load_config(without_tables.get("config"), without_tables.get("overrides"))
        return resolve_source(config.store, table)

    return _replace_tables(parameters, cache_table)


def _replace_tables(value: Any, replace_table: Callable[[InMemoryTable], str | None]) -> Any:
    """Return `value` with `replace_table` applied to each nested table, and paths as strings."""
    if isinstance(value, dict):
        return {key: _replace_tables(item, replace_table) for key, item in value.items()}
    if isinstance(value, InMemoryTable):
        return replace_table(value)
    return str(value) if isinstance(value, Path) else value
