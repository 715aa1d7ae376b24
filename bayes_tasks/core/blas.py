"""Limits BLAS to one thread.

On small matrices BLAS threads mostly synchronise, and on a busy machine they make an optimiser ten
times slower. With one thread, sums are also independent of the core count.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run the block with every loaded BLAS library limited to one thread."""
    with _get_controller().limit(limits=1):
        yield


@cache
def _get_controller() -> ThreadpoolController:
    """Return a cached controller, since discovering the libraries takes milliseconds."""
    import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, so that it is discovered)

    return ThreadpoolController()
