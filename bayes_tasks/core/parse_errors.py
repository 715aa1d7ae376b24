"""The error for invalid content on a known line of a file, and number parsing that raises it."""

from collections.abc import Sequence

from bayes_tasks.core.errors import InputError


class ParseError(InputError):
    """Invalid content on `line` of a file. The function that opened the file adds its path.

    Attributes:
        line: The line number, from 1.
        node: In a network file, the name of the affected node, if it is known.
    """

    def __init__(self, line: int, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.node = node


def parse_floats(tokens: Sequence[str], line: int) -> list[float]:
    """Convert `tokens` to floats, or raise a `ParseError` on `line` that quotes the invalid one."""
    try:
        return list(map(float, tokens))
    except ValueError as error:
        token = str(error).partition(": ")[2]
        raise ParseError(line, f"{token:.80} is not a number. Write numbers like 0.25.") from None
