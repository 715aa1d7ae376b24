"""The check that a table's column stores a value without changing it.

The database converts each value to the column's type. Where the result differs, only its notation
may: the text `12.50` may become the number 12.5, but `00007` may not become 7.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from uuid import UUID

# Leading zeros, or an exponent without a sign as in 12E3, mark a code and not a quantity.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]\d{1,4})?", re.ASCII)
_NONZERO_NANOSECONDS = re.compile(r"\.\d{6}0*[1-9]")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class ColumnTypeError(Exception):
    """The column `name` cannot store a value. `problem` says so, and starts with a verb."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name
        self.problem = problem

    @classmethod
    def from_change(cls, name: str, original: object, stored: object) -> ColumnTypeError:
        """Return the error for a column that converts `original` to `stored`."""
        return cls(name, f"would change {original!r:.80} to {stored!r:.80}")


def check_conversions(name: str, conversions: Iterable[tuple[object, object]], is_id: bool) -> None:
    """Raise `ColumnTypeError` if one of the `conversions` in the column `name` changes a value.

    Args:
        conversions: Pairs of an original value and what the column would store for it.
        is_id: Whether the column identifies records, so that `1.10` and `1.1` differ.
    """
    for original, stored in conversions:
        if not _is_same_value(str(original), str(stored), is_id and isinstance(original, str)):
            raise ColumnTypeError.from_change(name, original, stored)


def _is_same_value(original: str, stored: str, is_id: bool) -> bool:
    if original == stored:
        return True
    if _NUMBER.fullmatch(stored):
        is_quantity = not is_id and _NUMBER.fullmatch(original) is not None
        return is_quantity and Decimal(original) == Decimal(stored)
    with suppress(ValueError):
        return _is_same_time(original, stored)
    parsers: tuple[Callable[[str], object], ...] = (_parse_boolean, _parse_json, UUID)
    for parse_value in parsers:
        with suppress(ValueError, KeyError):
            return parse_value(original) == parse_value(stored)
    return False


def _is_same_time(original: str, stored: str) -> bool:
    """Compare two ISO 8601 times. One without a time zone may be stored with the session's."""
    original_time = datetime.fromisoformat(original)
    stored_time = datetime.fromisoformat(stored)
    if original_time.tzinfo is None:
        stored_time = stored_time.replace(tzinfo=None)
    return original_time == stored_time and not _NONZERO_NANOSECONDS.search(original)


def _parse_boolean(text: str) -> bool:
    return _BOOLEANS[text.lower()]


def _parse_json(text: str) -> object:
    return json.loads(text, parse_float=Decimal)
