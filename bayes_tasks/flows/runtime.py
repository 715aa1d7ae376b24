"""`session`, the context in which a flow runs its tasks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prefect import settings
from prefect.context import TagsContext

from bayes_tasks.config import RunConfig
from bayes_tasks.flows.heartbeats import HEARTBEAT_TAG
from bayes_tasks.flows.run_reporting import publish_failure, set_run_summary
from bayes_tasks.flows.server_errors import disable_retries_if_disconnected
from bayes_tasks.store.locks import Activity
from bayes_tasks.store.store import Store
from bayes_tasks.tasks.run_log import run_log_handler
from bayes_tasks.tasks.runner import use_runner
from bayes_tasks.tasks.secrets import load_secrets


@contextmanager
def session(
    config: RunConfig, activity: Activity | None, refresh: bool = False, run_name: str | None = None
) -> Iterator[Store]:
    """Open the store for one run. Call tasks inside this context manager.

    It loads the secrets, takes the lock, selects the runner and forwards log records to Prefect.
    On exit it records any exception in the ledger, and trims the cache.

    Args:
        config: The config of the run, from `load_config`.
        activity: The lock to hold, `training` or `scoring`. Each admits one run at a time. With
            None, the run takes no lock.
        refresh: Whether to recompute every task instead of using the cache.
        run_name: The name under which `status` lists a failure; by default, the flow's.

    Yields:
        The store that `config` names.

    Raises:
        InputError: If a secret cannot be loaded, or the store cannot be opened.
    """
    load_secrets(config.secrets)
    store = Store(config.store)
    with ExitStack() as stack:
        stack.enter_context(run_log_handler)
        # A task with a tag would first ask the server whether that tag has a concurrency limit.
        task_tags = TagsContext.get().current_tags - {HEARTBEAT_TAG}
        stack.enter_context(TagsContext(current_tags=task_tags))
        if activity:
            stack.enter_context(store.acquire_lock(activity))
        stack.enter_context(use_runner(config.runner))
        if refresh:
            stack.enter_context(settings.temporary_settings({"tasks.refresh_cache": True}))
        set_run_summary(None)
        try:
            yield store
        except Exception as error:
            disable_retries_if_disconnected(error)
            publish_failure(config, error, run_name)
            raise
        finally:
            stack.close()
            store.clean_up(config.cache_limit)
