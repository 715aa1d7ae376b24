"""A streaming reader of Feather (Arrow IPC) files."""

from collections.abc import Iterator

import pyarrow as pa

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.formats.pandas_index import append_range_index, find_range_index
from bayes_tasks.io.source_file import SourceFile, open_file


def read_feather(file: SourceFile) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `file` in at least one batch."""
    with open_file(file, decompress=False) as stream:
        try:
            reader = pa.ipc.open_file(stream)
            batch_indices = range(reader.num_record_batches)
            range_index = find_range_index(
                reader.schema, lambda: sum(len(reader.get_batch(index)) for index in batch_indices)
            )
            yield append_range_index(pa.RecordBatch.from_pylist([], reader.schema), range_index, 0)
            row_index = 0
            for batch_index in batch_indices:
                batch = reader.get_batch(batch_index)
                batch.validate(full=True)  # A corrupt offset would be read out of bounds.
                yield append_range_index(batch, range_index, row_index)
                row_index += batch.num_rows
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"{file.path} is not a valid Feather file of version 2 ({error}). Export it again."
            ) from None
