"""Errors that the parsers of network files share."""

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parse_errors import ParseError


class locate_errors:
    """A context manager that adds `line` and `node` to an `InputError` that lacks them.

    It is a class, and not a generator, because parsers enter it several times for each node.
    """

    def __init__(self, line: int, node: str | None = None) -> None:
        self._line = line
        self._node = node

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ParseError):
            error.node = error.node or self._node
        elif isinstance(error, InputError):
            raise ParseError(self._line, str(error), self._node) from None


def make_unsupported_error(
    feature: str, remedy: str = "Remove it from a copy of the file."
) -> InputError:
    """Return the error for a `feature` that is valid in its format, but has no representation."""
    return InputError(f"{feature} is not supported. {remedy}")
