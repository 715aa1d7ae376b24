"""Rejection of text formats that would otherwise be misread as CSV."""

import re

from bayes_tasks.core.errors import InputError

_PATTERNS_BY_FORMAT = {
    "JSON": (r'\s*(\[\s*)?\{\s*("(\\.|[^"\\])*"\s*:|\})|\s*\[\s*(\[|\]\s*$)|\s*\[.*,.*\]\s*\n\['),
    "a web page": r"(?i)\s*<(!doctype html|html|table)",
    "XML": r"\s*<(\?xml|\w+ xmlns)",
    "a Weka ARFF file": r"(?i)(\s*%.*\n)*+\s*@relation\s",
}
_SEARCHED_CHARACTERS = 10_000

FORMAT_REMEDY = "Save it as .csv, .parquet, .xlsx, .jsonl or .feather, with the matching suffix"


def reject_other_formats(path: str, head: str) -> None:
    """Raise an `InputError` if `head`, the start of the file `path`, is in another text format."""
    for format_name, pattern in _PATTERNS_BY_FORMAT.items():
        if re.match(pattern, head[:_SEARCHED_CHARACTERS]):
            raise InputError(f"{path} is {format_name}. {FORMAT_REMEDY}.")
