"""Grouping files into snapshots by their names, and finding the newest snapshot."""

import re
from collections.abc import Sequence

from bayes_tasks.core.errors import InputError, format_items

_YEAR_LAST_DATE = re.compile(r"^\D*(\d\d?\D\d\d?\D|[0-3]\d[0-3]\d)(19|20)\d\d(?!\d)")
_DATE = re.compile(
    r"(?<!\d)(19|20)\d\d[-_./]?(month=)?\d\d?([-_./]?(day=)?\d\d?)?(/hour=\d+)?",
)
_DATED_DIRECTORY = re.compile(rf".*{_DATE.pattern}[^/]*")
# A directory that is named after a year alone does not match: it may hold that year's snapshots.
_NUMBERED_DIRECTORY = re.compile(r"(?:(?:19|20)\d\d/)?[^\d]*(?!(?:19|20)\d\d$)(?<!\d)\d[^/]*")
# How Spark, Hive, DuckDB, Snowflake and Redshift name the files of one export.
_PART_SUFFIX = re.compile(
    r"(?i)(^|[-_. ])(part|chunk|shard)[-_. ]?(\w-)?\d.*|^(data|\d{6})(_\d+)+(\..*)?$|^\d+_part_.*"
)


def get_snapshot_name(relative_path: str) -> str:
    """Return the prefix of `relative_path` that all the files of its snapshot share."""
    directory, separator, file_name = relative_path.rpartition("/")
    base_name = _PART_SUFFIX.sub("", file_name)
    base_path = directory + separator + base_name
    if _DATE.search(base_name):
        return base_path
    if match := _DATED_DIRECTORY.match(directory) or _NUMBERED_DIRECTORY.match(directory):
        return match[0]
    return relative_path if base_name == file_name else base_path.rstrip("/")


def find_newest_snapshot(snapshot_names: Sequence[str]) -> str:
    """Return the last of `snapshot_names`, which are in natural order, if that is chronological."""
    distinct_names = list(dict.fromkeys(snapshot_names))
    validate_name_order(distinct_names)
    return distinct_names[-1]


def validate_name_order(names: Sequence[str]) -> None:
    """Raise InputError unless `names` differ only in numbers, which are not year-last dates."""
    if len(names) < 2:
        return
    stems = [name.rpartition("/")[2].partition(".")[0].casefold() for name in names]
    templates = {re.sub(r"\d+", "#", stem) for stem in stems}
    if len(templates) > 1 or all(_YEAR_LAST_DATE.match(stem) for stem in stems):
        raise InputError(
            f"data.mode needs the files in order, but the names {format_items(names, 4)} do not "
            "say which file is the newest. Put a number or a year-first date in them "
            "(customers-2026-01-31.csv), or set data.time to a column that holds each row's date."
        )
