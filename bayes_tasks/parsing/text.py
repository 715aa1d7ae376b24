"""Vectorised string operations: searching, trimming and normalising Arrow string arrays."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_tasks.core.arrays import Mask

TRUE_TOKENS = ("true", "t", "yes", "y", "1")
FALSE_TOKENS = ("false", "f", "no", "n", "0")

_ASCII_PADDING = " \t\r\n\0\x1a"
_UNICODE_PADDING = "\u202f\u2009\u3000\u200b\ufeff"
# Each is a substring that any match contains, a pattern, and its replacement.
_LABEL_REPLACEMENTS = (
    ("ß", "ß", "ss"),
    ("\u2019", "\u2019", "'"),
    ("\u2013", "\u2013", "-"),
    ("_", "_", " "),
    ("  ", " +", " "),
    ("\r", "\r\n?", "\n"),
    ("0", r"^0+(\d+)$", r"\1"),
    ("'", "^'([-=+@])", r"\1"),  # The apostrophe that escapes a formula in a spreadsheet.
)


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key for `name` that orders `part-2` before `part-10`."""
    runs = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(run) if index % 2 else run for index, run in enumerate(runs)], name


def to_string_array(items: Iterable[str | None]) -> pa.Array:
    """Return `items` as an Arrow string array, even if it is empty or all None."""
    return pa.array(list(items), pa.string())


def to_mask(flags: pa.Array) -> Mask:
    """Return the Arrow booleans `flags` as a NumPy mask, with False for each null."""
    return np.asarray(pc.and_kleene(flags, flags.is_valid()) if flags.null_count else flags)


def match_pattern(strings: pa.Array, pattern: str) -> Mask:
    """Return the mask of the `strings` that contain a match of the RE2 `pattern`."""
    if not len(strings):
        return np.zeros(0, bool)  # Arrow would compile the pattern, which it does on every call.
    return to_mask(pc.match_substring_regex(strings, pattern))


def is_in(strings: pa.Array, tokens: Iterable[str | None]) -> Mask:
    """Return the mask of the `strings` that equal one of `tokens`."""
    if not len(strings):
        return np.zeros(0, bool)
    return to_mask(pc.is_in(strings, to_string_array(tokens)))


def get_data_bytes(strings: pa.Array) -> bytes:
    """Return the data buffer of `strings`, to test quickly that a character is absent.

    The buffer of a sliced array also holds the bytes of strings outside the slice.
    """
    data_buffer = strings.buffers()[2]
    return b"" if data_buffer is None else data_buffer.to_pybytes()


def has_digits(strings: pa.Array) -> bool:
    """Return whether the data buffer of `strings` contains an ASCII digit."""
    return re.search(b"[0-9]", get_data_bytes(strings)) is not None


def get_letter_class(strings: pa.Array) -> str:
    """Return the content of a regex character class that matches every letter in `strings`."""
    # The class of all Unicode letters is slow to compile.
    return "A-Za-z" if get_data_bytes(strings).isascii() else r"\pL"


def clean_strings(strings: pa.Array) -> pa.Array:
    """Return `strings` trimmed and in NFC form, with no-break spaces replaced by spaces."""
    data_bytes = get_data_bytes(strings)
    if not data_bytes.isascii():
        strings = pc.replace_substring(pc.utf8_normalize(strings, "NFC"), "\u00a0", " ")
    elif not any(padding in data_bytes for padding in _ASCII_PADDING.encode()):
        return strings
    return pc.utf8_trim(strings, _ASCII_PADDING + _UNICODE_PADDING)


def normalize_labels(labels: pa.Array) -> pa.Array:
    """Return comparison keys for `labels` that ignore case, typography and leading zeros."""
    if not len(labels):
        return labels
    if not get_data_bytes(labels).isascii():
        labels = pc.utf8_normalize(labels, "NFKC")
    keys = pc.utf8_lower(labels)
    for substring, pattern, replacement in _LABEL_REPLACEMENTS:
        if substring.encode() in get_data_bytes(keys):
            keys = pc.replace_substring_regex(keys, pattern, replacement)
    return keys
