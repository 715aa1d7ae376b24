"""An internal format that stores batches exactly as a reader yielded them.

A file is a sequence of Arrow IPC streams, one for each batch. So batches of different sources,
which may differ in their columns, types and metadata, can share a file.
"""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from bayes_tasks.io.source_file import SourceFile, open_file

SPOOL_SUFFIX = ".batches"


def append_batch(path: Path, table: pa.Table) -> None:
    """Append `table` to the file at `path`, which is created if it does not exist."""
    with path.open("ab") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def is_spooled(file: SourceFile) -> bool:
    """Return whether `file`, or the local snapshot that is read in its place, has this format."""
    return (file.pinned or file).path.endswith(SPOOL_SUFFIX)


def read_spooled_batches(file: SourceFile) -> Iterator[pa.Table]:
    """Yield the tables that `append_batch` wrote to `file`."""
    with open_file(file, decompress=False) as stream:
        while stream.tell() < stream.size():
            yield pa.ipc.open_stream(stream).read_all()
