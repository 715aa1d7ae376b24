"""Detection of the character encoding of CSV files, network files and configs."""

import codecs
import re
from contextlib import suppress

lazy import chardet

# chardet's confidence is low on tables, which are mostly digits. Below this value, about 40% of
# its answers are wrong. A higher limit would reject short Japanese and Mac OS files that it reads
# correctly.
_MIN_CONFIDENCE = 0.022
# UTF-16, UTF-32 and ISO-2022 can pass for UTF-8, but have a NUL or an escape near their start.
_NON_UTF8_MARKER = re.compile(rb"[\0\x1b]")
_MARKER_SEARCH_BYTES = 1000


class UnknownEncodingError(ValueError):
    """Bytes whose encoding cannot be detected.

    The message is a predicate, such as "is not text", for a sentence that names the file.
    """


class BinaryContentError(UnknownEncodingError):
    """Bytes that are not text in any encoding."""


def detect_encoding(content: bytes) -> str:
    """Return the codec name for `content`, a whole file or its start.

    Valid UTF-8 needs no detection, and chardet would take Hive's control-character delimiters for
    binary content. chardet decides everything else.

    Raises:
        UnknownEncodingError: `content` is binary, or chardet's confidence is too low.
    """
    if not _NON_UTF8_MARKER.search(content, 0, _MARKER_SEARCH_BYTES):
        with suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(content)
            return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
    result = chardet.detect(content, prefer_superset=True, max_bytes=len(content))
    if result["encoding"] is None:
        raise BinaryContentError(f"is not text, but {result['mime_type']}")
    if result["confidence"] < _MIN_CONFIDENCE:
        raise UnknownEncodingError("is not UTF-8, and its encoding cannot be detected reliably")
    return codecs.lookup(result["encoding"]).name
