"""Type aliases of the arrays that pass between layers, and two operations that NumPy lacks."""

from collections.abc import Sequence
from string import ascii_letters
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int16]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# Every negative code means "unobserved". The two differ only in how they are reported.
MISSING = -1
UNSEEN = -2


def as_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous read-only view of `array`.

    Arrow's buffers are read-only, and Numba compiles a kernel again for writable arguments.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def marginalize_table(table: Floats, axes: Sequence[int], kept: Sequence[int]) -> Floats:
    """Sum `table` over every variable that is not in `kept`.

    Args:
        table: An array with one axis per variable.
        axes: The variable index of each axis of `table`.
        kept: The variable indices of the result's axes, in order.
    """
    # On short axes, einsum is several times as fast as `sum`.
    input_subscripts = ascii_letters[: len(axes)]
    output_subscripts = "".join(ascii_letters[axes.index(axis)] for axis in kept)
    return np.asarray(np.einsum(f"{input_subscripts}->{output_subscripts}", table))
