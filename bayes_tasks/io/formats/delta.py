"""A streaming reader of the current rows of a Delta table."""

import os
from collections.abc import Iterator

import pyarrow as pa

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.extras import import_optional_dependency


def read_delta(location: str) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the table at `location` in at least one batch, in no fixed order."""
    deltalake = import_optional_dependency("deltalake", "delta", f"The Delta table {location}")
    # deltalake rejects an http:// endpoint unless `allow_http` is set too.
    uses_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    options = {"allow_http": "true"} if uses_http and location.startswith("s3") else None
    try:
        table = deltalake.DeltaTable(location, storage_options=options)
        reader = pa.RecordBatchReader.from_stream(table.scan())
        yield pa.RecordBatch.from_pylist([], reader.schema)
        yield from reader
    except (deltalake.exceptions.DeltaError, pa.ArrowInvalid) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The Delta table {location} cannot be read ({cause}). Repair it, or export its rows."
        ) from None
