"""Encoded rows, in memory or on disk, and the datasets that are assembled from them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
from pyarrow import feather

from bayes_tasks.core.parallel import distributed_imap, make_slices
from bayes_tasks.data.dataset import Dataset, Partition, PartitionSource
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.preprocessing.discretizer import Discretizer
from bayes_tasks.preprocessing.schema import Schema

SCHEMA_FILE = "schema.json"
# The names of `EncodedData.samples`, which start their file names. The first has labelled rows with
# the code and text scores that scoring gives them, in place of those out of fold. The second has
# the test rows, which the final stage cannot otherwise tell from its training rows.
RESCORED_SAMPLE = "rescored"
TESTED_SAMPLE = "tested"
MAX_PARTITION_VALUES = 16_000_000
# The assignment of rows to folds matters most on small data. Up to this many rows are sorted, so
# that their order in the input cannot change the model.
MAX_SORTED_ROWS = 5_000

# A dataset up to this size is loaded once, as one partition; a larger one is read on every pass.
_IN_MEMORY_BYTES = 100_000_000
_BYTES_PER_CODE = 2
# A float64 is as large as four codes.
_CODES_PER_NUMBER = 4


class Block(Protocol):
    """Consecutive encoded rows: a `Partition` in memory, or a `StoredBlock`."""

    @property
    def row_count(self) -> int: ...

    def take_rows(self, rows: slice) -> Partition: ...


@dataclass(frozen=True)
class StoredBlock:
    """A partition in an uncompressed Arrow file, which costs little more to load than to copy."""

    path: Path

    @classmethod
    def from_partition(cls, partition: Partition, path_prefix: Path) -> Self:
        """Write `partition` to `<path_prefix>-<row count>.arrow` and return its block."""
        columns: dict[str, np.ndarray] = {}
        for index, codes in enumerate(partition.codes):
            columns[f"code {index}"] = codes
        for index, numbers in partition.numeric_values.items():
            columns[f"number {index}"] = numbers
        if partition.weights is not None:
            columns["weights"] = partition.weights
        if partition.groups is not None:
            columns["groups"] = partition.groups
        if partition.times is not None:
            columns["times"] = partition.times
        if partition.periods is not None:
            columns["periods"] = partition.periods
        path = path_prefix.with_name(f"{path_prefix.name}-{partition.row_count}.arrow")
        feather.write_feather(
            pa.table(columns), path, "uncompressed", chunksize=partition.row_count
        )
        return cls(path)

    @property
    def row_count(self) -> int:
        return int(self.path.stem.rpartition("-")[2])

    def load(self) -> Partition:
        return self.take_rows(slice(None))

    def take_rows(self, rows: slice) -> Partition:
        """Return a copy of `rows` that does not refer to the memory-mapped file."""
        table = feather.read_table(self.path, memory_map=True)[rows]
        code_names = [name for name in table.column_names if name.startswith("code")]
        codes = np.stack([table[name].to_numpy() for name in code_names])
        arrays = {
            name: table[name].to_numpy().copy()
            for name in table.column_names
            if not name.startswith("code")
        }
        weights = arrays.pop("weights", None)
        groups = arrays.pop("groups", None)
        times = arrays.pop("times", None)
        periods = arrays.pop("periods", None)
        numeric_values = {int(name.split()[1]): values for name, values in arrays.items()}
        return Partition(codes, numeric_values, weights, groups, times, periods)


@dataclass(frozen=True)
class EncodedData:
    """Rows that are encoded with one `schema`, as a list of `blocks` for each split.

    Attributes:
        samples: By name, samples of the rows. One that the stage does not need is empty.
    """

    schema: Schema
    blocks: dict[DataSplit, list[Block]]
    samples: dict[str, list[Block]] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the schema and the blocks that ingest wrote to `directory`."""
        schema = Schema.model_validate_json((directory / SCHEMA_FILE).read_bytes())

        def list_blocks(prefix: str) -> list[Block]:
            return [StoredBlock(path) for path in sorted(directory.glob(f"{prefix}-*"))]

        blocks = {split: list_blocks(split.name.lower()) for split in DataSplit}
        samples = {name: list_blocks(name) for name in (RESCORED_SAMPLE, TESTED_SAMPLE)}
        return cls(schema, blocks, samples)

    @property
    def target(self) -> int:
        """The variable index of the target."""
        assert self.schema.target is not None
        return self.schema.target

    def get_dataset(self, *splits: DataSplit, discretizer: Discretizer | None = None) -> Dataset:
        """Return the rows of `splits`, in at least one partition.

        Partition boundaries depend only on the row count, so samples and random draws are the same
        whether the rows came from one file, from many, or from memory.

        Args:
            discretizer: A model's bins, in place of those of `schema`.
        """
        blocks = [block for split in splits for block in self.blocks[split]]
        return self._assemble_blocks(blocks, discretizer)

    def get_sample(self, name: str, discretizer: Discretizer) -> Dataset:
        """Return the rows of the sample `name`, in the bins of `discretizer`."""
        return self._assemble_blocks(self.samples.get(name, []), discretizer)

    def _assemble_blocks(self, blocks: list[Block], discretizer: Discretizer | None) -> Dataset:
        schema = self.schema
        if discretizer and (changes := discretizer.drop_unchanged(schema)).bin_edges:
            schema = changes.transform_schema(schema)
            blocks = [_DiscretizedBlock(block, changes) for block in blocks]

        variables = schema.variables
        row_count = sum(block.row_count for block in blocks)
        empty_partition = Partition.empty(variables)
        if not row_count:
            return Dataset(variables, [empty_partition])

        codes_per_row = len(variables) + _CODES_PER_NUMBER * len(empty_partition.numeric_values)
        if _BYTES_PER_CODE * row_count * codes_per_row <= _IN_MEMORY_BYTES:
            partition = _BlockRange(blocks, slice(0, row_count)).load()
            if row_count <= MAX_SORTED_ROWS:
                partition = _sort_rows(partition)
            return Dataset(variables, [partition])

        row_slices = make_slices(row_count, MAX_PARTITION_VALUES // codes_per_row)
        ranges = [_BlockRange(blocks, rows) for rows in row_slices]
        if isinstance(blocks[0], Partition):
            return Dataset(variables, [block_range.load() for block_range in ranges])
        return Dataset(variables, ranges)


@contextmanager
def spool_dataset(data: Dataset, parent_directory: Path | None) -> Iterator[Dataset]:
    """Yield `data` with its lazily computed partitions written to temporary files once.

    Args:
        parent_directory: Where the temporary directory is created; None for the system's default.
    """
    if all(isinstance(partition, Partition) for partition in data.partitions):
        yield data
        return
    with TemporaryDirectory(dir=parent_directory) as directory:

        def write_partition(indexed_source: tuple[int, PartitionSource]) -> PartitionSource:
            index, source = indexed_source
            return StoredBlock.from_partition(source.load(), Path(directory, str(index)))

        blocks = distributed_imap(write_partition, list(enumerate(data.partitions)))
        yield Dataset(data.variables, list(blocks))


@dataclass(frozen=True)
class _DiscretizedBlock:
    """A `block` to which `discretizer` is applied whenever rows are loaded."""

    block: Block
    discretizer: Discretizer

    @property
    def row_count(self) -> int:
        return self.block.row_count

    def take_rows(self, rows: slice) -> Partition:
        return self.discretizer.transform_partition(self.block.take_rows(rows))


@dataclass(frozen=True)
class _BlockRange:
    """The slice `rows` of the concatenation of `blocks`."""

    blocks: Sequence[Block]
    rows: slice

    def load(self) -> Partition:
        partitions = []
        start, stop = self.rows.start, self.rows.stop
        for block in self.blocks:
            if start < block.row_count and stop > 0:
                partitions.append(block.take_rows(slice(max(start, 0), stop)))
            start -= block.row_count
            stop -= block.row_count
        return Partition.concatenate(partitions)


def _sort_rows(partition: Partition) -> Partition:
    """Return `partition` sorted by its codes, then by its numbers, weights, groups and times."""
    sort_keys = [partition.row_weights, *partition.numeric_values.values(), *partition.codes]
    if partition.groups is not None:
        sort_keys.insert(0, partition.groups)
    if partition.times is not None:
        sort_keys.insert(0, partition.times)
    return partition.take_rows(np.lexsort(sort_keys))
