"""The division of the input files into chunks, which are the units of work in every pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from bayes_tasks.io.readers import FileSegment, read_batches, split_into_segments
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.parsing.parsed_column import get_table_origin
from bayes_tasks.parsing.read_settings import ReadSettings

# Small files are grouped into chunks of about this size, so that each does not become a partition.
_CHUNK_BYTES = 4_000_000
# The limit on the cached batches of all chunks together.
_CACHE_BYTES = 256_000_000


@dataclass
class InputChunk:
    """Consecutive segments of the input, which one worker reads.

    Attributes:
        segments: Each segment, after the index of its file.
        cache_capacity: If all its batches fit in this many bytes, later passes reuse them.
    """

    segments: Sequence[tuple[int, FileSegment]]
    cache_capacity: int
    _cached_batches: list[tuple[int, pa.Table]] | None = None

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        """Return a chunk whose only batch is `table`."""
        origin = get_table_origin(table)
        file = SourceFile(path=origin, name=origin, size=0, modified=0)
        return cls([(0, FileSegment(file))], 0, [(0, table)])

    def get_file(self, file_index: int) -> SourceFile:
        return dict(self.segments)[file_index].file

    def iter_batches(self, settings: ReadSettings) -> Iterator[tuple[int, pa.Table]]:
        """Yield the file index and the table of each batch, as read with `settings`."""
        if self._cached_batches is not None:
            yield from self._cached_batches
            return
        batches: list[tuple[int, pa.Table]] = []
        byte_count = 0
        for file_index, segment in self.segments:
            for table in read_batches(segment, settings):
                byte_count += table.get_total_buffer_size()
                if byte_count <= self.cache_capacity:
                    batches.append((file_index, table))
                else:
                    batches.clear()
                yield file_index, table
        self._cached_batches = batches or None


def group_into_chunks(files: Sequence[SourceFile]) -> list[InputChunk]:
    """Return a chunk for each segment of a large file, and one for each run of small `files`."""
    groups: list[list[tuple[int, FileSegment]]] = []
    group_bytes = 0
    for file_index, file in enumerate(files):
        segments = split_into_segments(file)
        for segment in segments:
            if not groups or group_bytes >= _CHUNK_BYTES or len(segments) > 1:
                groups.append([])
                group_bytes = 0
            groups[-1].append((file_index, segment))
            group_bytes += file.size
    return [InputChunk(group, _CACHE_BYTES // len(groups)) for group in groups]
