"""Local Parquet snapshots of queries and Delta tables, whose row order varies between reads."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from bayes_tasks.core.arrays import Hashes
from bayes_tasks.core.parallel import parallel_imap
from bayes_tasks.io.readers import FileSegment, read_tagged_batches
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.io.typed_values import remove_tags
from bayes_tasks.parsing import text
from bayes_tasks.parsing.arrow_arrays import decode_dictionary, is_string_type, to_single_array
from bayes_tasks.parsing.money import convert_money_to_cents
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_strings, mix_hashes

_NULL_HASH = 0x9E3779B97F4A7C15


def write_snapshot(file: SourceFile, path: Path) -> str:
    """Write the rows of `file` as Parquet to `path`, and return a digest that ignores their order.

    The digest is stored, so its definition must never change.
    """
    tables = read_tagged_batches(FileSegment(file), ReadSettings())
    writer = None
    column_names = []
    total_checksums = np.zeros(3, np.uint64)
    try:
        # One thread fetches while another hashes.
        for table, checksums in parallel_imap(lambda t: (t, _compute_checksums(t)), tables):
            if writer is None:
                column_names = sorted(table.column_names)
                writer = _open_writer(path, table.schema)
            writer.write_table(table)
            total_checksums += checksums
    finally:
        if writer:
            writer.close()
    summary = "\0".join([*column_names, *map(str, total_checksums.tolist())])
    return xxhash.xxh3_128_hexdigest(summary.encode())


def _open_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        schema.remove_metadata(),
        compression="none",
        use_dictionary=[field.name for field in schema if is_string_type(field.type)],
        write_statistics=False,
    )


def _compute_checksums(table: pa.Table) -> Hashes:
    """Return the row count of `table` and two sums of its row hashes, shape (3,)."""
    table = convert_money_to_cents(table, table.column_names)
    row_hashes = np.zeros(table.num_rows, np.uint64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = remove_tags(to_single_array(decode_dictionary(column)))
        value_hashes = _hash_exact_values(values)
        if values.null_count:
            value_hashes[np.asarray(values.is_null())] = _NULL_HASH
        row_hashes += mix_hashes(value_hashes, xxhash.xxh64_intdigest(name.encode()))
    # Mixed again, so that the sums depend on which values share a row.
    first_sum = mix_hashes(row_hashes, 1).sum()
    second_sum = mix_hashes(row_hashes, 2).sum()
    return np.array([table.num_rows, first_sum, second_sum], np.uint64)


def _hash_exact_values(values: pa.Array) -> Hashes:
    """Hash `values` without the normalisation of `hash_rows`: any change may alter a prediction."""
    dtype = values.type
    if is_string_type(dtype):
        return hash_strings(values.cast(pa.string()))
    if pa.types.is_temporal(dtype):
        values = values.view(pa.int64() if dtype.bit_width == 64 else pa.int32())
    if pa.types.is_primitive(dtype):
        wide_dtype = pa.float64() if pa.types.is_floating(dtype) else pa.int64()
        return np.array(values.cast(wide_dtype, safe=False).fill_null(0)).view(np.uint64)
    return hash_strings(text.to_string_array(map(str, values.to_pylist())))
