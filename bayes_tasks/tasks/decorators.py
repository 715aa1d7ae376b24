"""Decorators that make a Prefect task from a function, with or without a content-based cache."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate

from prefect import Task
from prefect.cache_policies import NO_CACHE, CachePolicy
from prefect.context import TaskRunContext
from prefect.filesystems import LocalFileSystem

from bayes_tasks.store.cache import Artifact, compute_code_digest, compute_digest
from bayes_tasks.store.checksums import build_directory
from bayes_tasks.store.location import StoreLike
from bayes_tasks.store.store import Store
from bayes_tasks.tasks.errors import PartialFailureError
from bayes_tasks.tasks.run_log import record_task_end, show_progress
from bayes_tasks.tasks.temporary_server import ensure_server

IO_RETRIES = 2

_RETRY_DELAYS_SECONDS = (1, 3)
# Appended to each cached task's docstring, since only the task has a store and a return value.
_CACHED_TASK_RETURNS = """Returns:
    An `Artifact` in the cache of `store`, which is a config's `store` or the path of a store."""


def uncached_task[**Arguments, Result](
    name: str,
) -> Callable[[Callable[Arguments, Result]], Task[Arguments, Result]]:
    """Return a decorator that makes a task called `name`, which runs on every call."""

    def decorate_function(function: Callable[Arguments, Result]) -> Task[Arguments, Result]:
        @wraps(function)
        def run_task(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            with show_progress(name):
                return function(*args, **kwargs)

        return _create_task(run_task, name, cache_policy=NO_CACHE, persist_result=False)

    return decorate_function


def cached_task[**Arguments](
    name: str,
) -> Callable[
    [Callable[Concatenate[Path, Arguments], str | None]],
    Task[Concatenate[StoreLike, Arguments], Artifact],
]:
    """Return a decorator that makes a cached task called `name`.

    The function writes its results to a directory, its first argument. The task takes the store
    instead, and returns that directory as an `Artifact`. Every other argument is part of the cache
    key, so a task cannot read a setting that the key omits. If the function returns an error
    message, the directory is kept and the task raises `PartialFailureError`.
    """

    def decorate_function(
        function: Callable[Concatenate[Path, Arguments], str | None],
    ) -> Task[Concatenate[StoreLike, Arguments], Artifact]:
        signature = _build_task_signature(function)

        @wraps(function)
        def run_task(store: StoreLike, *args: Any, **kwargs: Any) -> Artifact:
            bound_arguments = signature.bind(store, *args, **kwargs)
            bound_arguments.apply_defaults()
            key = _compute_cache_key(name, bound_arguments.arguments)
            cache = Store(store).cache
            cache.evict_entry(key)
            with show_progress(name), build_directory(cache.get_directory(key)) as directory:
                error_message = function(directory, *args, **kwargs)
            artifact = Artifact.from_directory(cache.get_directory(key))
            if error_message:
                raise PartialFailureError(error_message, artifact)
            return artifact

        run_task.__signature__ = signature  # type: ignore[attr-defined]
        run_task.__doc__ = f"{inspect.getdoc(function)}\n\n{_CACHED_TASK_RETURNS}"
        return _create_task(
            run_task,
            name,
            cache_policy=_ContentCachePolicy(task_name=name),
            persist_result=True,
            result_serializer="json",
        )

    return decorate_function


class _BayesTask(Task[..., Any]):
    """A task that, when it is called outside a flow, starts any temporary server securely."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with ensure_server():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Any:
        task = super().with_options(**options)
        # Prefect builds the copy as a plain `Task`.
        task.__class__ = type(self)
        return task


@dataclass
class _ContentCachePolicy(CachePolicy):
    """A cache policy keyed on content, which hits only while the artifact passes its checksums."""

    task_name: str = ""

    def compute_key(
        self,
        task_ctx: TaskRunContext,
        inputs: dict[str, Any],
        flow_parameters: dict[str, Any],
        **kwargs: Any,
    ) -> str:
        key = _compute_cache_key(self.task_name, inputs)
        cache = Store(inputs["store"]).cache
        cache.validate_entry(key)
        # Prefect fixes a task's result storage when it is defined, but the store is an argument.
        task_ctx.result_store.result_storage = LocalFileSystem(basepath=str(cache.record_directory))
        return key


def _build_task_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function` with `store` as its first parameter."""
    _, *other_parameters = inspect.signature(function).parameters.values()
    store_parameter = inspect.Parameter(
        "store", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=StoreLike
    )
    return inspect.Signature([store_parameter, *other_parameters], return_annotation=Artifact)


def _compute_cache_key(task_name: str, arguments: dict[str, Any]) -> str:
    sorted_arguments = [(name, arguments[name]) for name in sorted(arguments)]
    return compute_digest(task_name, compute_code_digest(), sorted_arguments)


def _create_task(function: Callable[..., Any], name: str, **options: Any) -> Any:
    """Return a Prefect task for `function` that is retried after an `OSError`."""
    return _BayesTask(
        function,
        name=name,
        task_run_name=name,
        retries=IO_RETRIES,
        retry_delay_seconds=list(_RETRY_DELAYS_SECONDS),
        retry_condition_fn=lambda task, task_run, state: isinstance(state.data, OSError),
        on_completion=[record_task_end],
        on_failure=[record_task_end],
        **options,
    )
