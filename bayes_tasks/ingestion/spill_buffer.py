"""Arrays of hashes that spill to disk, so that a pass needs only one block in memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from bayes_tasks.core.arrays import Hashes
from bayes_tasks.core.parallel import make_slices

_BLOCK_ROWS = 1 << 20
_BYTES_PER_HASH = 8


class SpillBuffer:
    """An append-only array of hashes, which moves to an anonymous file once it exceeds a block.

    Args:
        directory: Where that file is created; None to keep all hashes in memory.
    """

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._buffer = bytearray()
        self._file: IO[bytes] | None = None

    def append(self, hashes: Hashes) -> None:
        self._buffer += hashes.data
        if self._directory and len(self._buffer) >= _BLOCK_ROWS * _BYTES_PER_HASH:
            if self._file is None:
                self._file = TemporaryFile(dir=self._directory)  # noqa: SIM115
            self._file.write(self._buffer)
            self._buffer.clear()

    def to_array(self) -> Hashes:
        """Return all hashes as one array, which must not be modified, and close the buffer."""
        if self._file is None:
            return np.frombuffer(self._buffer, np.uint64)
        with self._file as file:
            file.write(self._buffer)
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(len(mapping) // _BYTES_PER_HASH, np.uint64, mapping)


def iter_block_slices(*arrays: Hashes) -> Iterator[slice]:
    """Yield the slice of each block of the equally long `arrays`.

    After each block, the pages of the arrays that are memory-mapped are released.
    """
    for rows in make_slices(len(arrays[0]), _BLOCK_ROWS):
        yield rows
        for array in arrays:
            if isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                array.base.madvise(mmap.MADV_DONTNEED)
