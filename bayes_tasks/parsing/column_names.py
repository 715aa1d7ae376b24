"""Matching of column names that differ in case, Unicode form or separators between files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from bayes_tasks.core.errors import InputError, suggest_name


@lru_cache(maxsize=1 << 16)
def normalize_column_name(name: str) -> str:
    """Return `name` case-folded in NFKC form, with runs of spaces and underscores as one space."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def match_columns(requested: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Map each `requested` name to the `available` name that it matches, in the requested order.

    An exact match takes precedence. Otherwise the normalised names must be equal for exactly one
    remaining available name. A name without a match is omitted.
    """
    names = list(dict.fromkeys(requested))
    available_names = set(available)
    matches = {name: name for name in names if name in available_names}
    if len(matches) == len(names):
        return matches
    unmatched = available_names - set(matches)
    key_counts = Counter(map(normalize_column_name, unmatched))
    names_by_key = {normalize_column_name(name): name for name in unmatched}
    for name in names:
        key = normalize_column_name(name)
        if name not in matches and key_counts[key] == 1 and key in names_by_key:
            matches[name] = names_by_key.pop(key)
    return {name: matches[name] for name in names if name in matches}


def require_column(name: str, setting: str, names: Sequence[str], origin: str = "The data") -> str:
    """Return the one of `names` that matches `name`, or raise an `InputError`.

    The error names `setting`, whose value is `name`, and `origin`, the source of the columns.
    """
    if matches := match_columns([name], names):
        return matches[name]
    hint = suggest_name(name, names)
    if list(names[:2]) == ["column_1", "column_2"]:
        hint = "It seems to have no header. Name its columns in `columns`, or set `header: true`."
    raise InputError(f"{origin} has no column {name!r}, which `{setting}` names. {hint}")
