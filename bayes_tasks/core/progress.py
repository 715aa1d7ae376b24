"""Progress reporting from long-running steps, decoupled from its listeners."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ProgressListener = Callable[[str, float | None], None]

_listeners: ContextVar[tuple[ProgressListener, ...]] = ContextVar("listeners", default=())


def report_progress(message: str, fraction: float | None = None) -> None:
    """Send `message` and the completed `fraction`, if known, to the listeners, which throttle."""
    for listener in _listeners.get():
        listener(message, fraction)


@contextmanager
def subscribe_to_progress(listener: ProgressListener) -> Iterator[None]:
    """Call `listener` for every `report_progress` inside the block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
