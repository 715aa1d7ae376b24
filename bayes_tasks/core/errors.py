"""The error for invalid user input, and helpers that format its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MAX_CAUSE_LENGTH = 200


class InputError(ValueError):
    """A file, setting or argument is invalid.

    The message names the location, the cause and the remedy. The command line prints it without a
    traceback and exits with status 2.
    """


def format_items(items: Iterable[object], max_items: int = 8) -> str:
    """Quote at most `max_items` of `items` for a message, as in `'a', 'b' and 3 more`."""
    all_items = list(items)
    quoted_items = ", ".join(repr(item) for item in all_items[:max_items])
    omitted_count = len(all_items) - max_items
    return f"{quoted_items} and {omitted_count} more" if omitted_count > 0 else quoted_items


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest match to `name`, or else a list of `valid_names`."""
    by_casefold = {valid_name.casefold(): valid_name for valid_name in valid_names}
    if matches := get_close_matches(name.casefold(), by_casefold, n=1):
        return f"Did you mean {by_casefold[matches[0]]!r}?"
    return f"Choose from {format_items(by_casefold.values(), max_items=20)}."


@contextmanager
def translate_load_errors(directory: object, description: str) -> Iterator[None]:
    """Raise an `InputError` when the block fails to load a stored object.

    Args:
        directory: Where the object is stored.
        description: What the object is, such as "model".
    """
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        # Pydantic gives the key and the reason on the second and third lines.
        cause = " ".join(line.strip() for line in str(error).splitlines()[:3])
        raise InputError(
            f"{directory}: the stored {description} is missing or damaged "
            f"({cause[:_MAX_CAUSE_LENGTH]}). Restore the directory or train again."
        ) from error
