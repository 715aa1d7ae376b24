"""Ordered parallel maps, on a shared thread pool or on a cluster.

Results are always returned in the order of the items. Callers choose chunk sizes from the data,
never from the thread count, so that floating-point sums do not depend on where they were computed.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from typing import Any

import joblib
import pyarrow as pa

ClusterMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]

# Unlike Python's and Arrow's counts, joblib's respects a container's CPU quota.
THREAD_COUNT: int = joblib.cpu_count()
pa.set_cpu_count(min(pa.cpu_count(), THREAD_COUNT))

_in_pool = ContextVar("in_pool", default=False)
_cluster: ContextVar[ClusterMap | None] = ContextVar("cluster", default=None)


def parallel_imap[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function` of each of `items` from the thread pool, with bounded read-ahead.

    A single item runs in the caller's thread, so `function` may itself use the pool. Nested calls
    run serially, so the pool cannot deadlock.
    """
    remaining = iter(items)
    head = list(islice(remaining, 2))
    if len(head) < 2 or THREAD_COUNT == 1 or _in_pool.get():
        yield from map(function, chain(_pop_items(head), remaining))
        return
    pending: deque[Future[Result]] = deque()
    for item in chain(_pop_items(head), remaining):
        pending.append(_get_pool().submit(copy_context().run, _run_in_pool, function, item))
        if len(pending) > THREAD_COUNT:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `function` of each of `items`, computed on the thread pool."""
    return list(parallel_imap(function, items))


def distributed_imap[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield `function` of each of `items`, from the run's cluster or else the thread pool.

    Both arguments may be serialized to other processes, so they must be small and must not mutate
    shared memory.
    """
    return (get_cluster_map(items) or parallel_imap)(function, items)


def get_cluster_map(items: Sequence[Any]) -> ClusterMap | None:
    """Return the cluster's map if `distributed_imap` would use it for `items`, or else None."""
    return None if len(items) < 2 or _in_pool.get() else _cluster.get()


@contextmanager
def use_cluster(cluster: ClusterMap) -> Iterator[None]:
    """Make `distributed_imap` use the ordered map `cluster` inside the block."""
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def make_slices(length: int, step: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `step` elements."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _pop_items[Item](items: list[Item]) -> Iterator[Item]:
    """Yield and remove each of `items`, so that the list does not keep it in memory."""
    while items:
        yield items.pop(0)


def _run_in_pool[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    _in_pool.set(True)
    return function(item)


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="bayes-tasks")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
