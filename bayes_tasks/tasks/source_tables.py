"""In-memory tables as sources. Each is stored in the cache, and then read like any other file."""

from pathlib import Path
from typing import Protocol, runtime_checkable

from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.preprocessing.categoricals import mark_declared_categories
from bayes_tasks.store.location import StoreLike
from bayes_tasks.store.store import Store


@runtime_checkable
class InMemoryTable(Protocol):
    """A pandas or Polars DataFrame, an Arrow table, or anything else that exports Arrow data."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Source = str | Path | InMemoryTable


def resolve_source(store: StoreLike, source: Source) -> str:
    """Return the location of `source`. A table is first written to the cache of `store`."""
    if isinstance(source, InMemoryTable):
        return str(Store(store).cache_table(mark_declared_categories(to_arrow(source))))
    return str(source)
