"""Discovery of the data files of a source: a file, a directory, a glob, a URL or a query."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fsspec import AbstractFileSystem

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.io.directory_listing import Listing, get_source_info, list_path
from bayes_tasks.io.filesystem import (
    get_file_info,
    get_filesystem,
    is_directory,
    is_object_store,
    reject_credentials,
    to_location,
    translate_access_errors,
)
from bayes_tasks.io.formats.zip_archive import read_member_sizes
from bayes_tasks.io.source_file import (
    PARQUET_SUFFIXES,
    SourceFile,
    open_file,
    parse_hive_partitions,
)
from bayes_tasks.io.sql.urls import get_database_name, is_database
from bayes_tasks.parsing.text import get_natural_sort_key

logger = logging.getLogger(__name__)

# Both tables are keyed by the reason for skipping. Every other file counts as data, so that an
# export in an unsupported format raises an error.
_SKIPPED_NAME_PATTERNS = {
    # The name of a zip member may have the segments `.` and `..`, which hide nothing.
    "hidden": r"(.*/)?\.(?!\.?/).*",
    "job metadata": r"(.*/)?(_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|manifest"
    r"|(_temporary|_spark_metadata|__MACOSX|__pycache__|lost\+found)/.*|[^/]*_\$folder\$)",
    "a note": r"(.*/)?(readme|licen[cs]e)(\.(txt|md|rst|html|pdf))?",
    "a system or editor file": r"(.*/)?(thumbs\.db|desktop\.ini|~\$[^/]*|#[^/]*#|[^/]*~)",
}
_SKIPPED_EXTENSIONS = {
    "unfinished": "tmp temp part partial filepart crdownload inprogress _copying_ swp",
    "a marker or checksum": "lock done ready ok crc md5 sha sha1 sha256 sha512",
    "a note": "md log names yaml yml",
    "a backup": "bak",
}
_MAX_LISTED_NAMES = 20


class _TableFormat(NamedTuple):
    """A table format whose directory also holds the files of deleted or replaced rows."""

    description: str
    log_pattern: str
    remedy: str = "Export its current rows as Parquet or CSV."


_TABLE_FORMATS = (
    _TableFormat("a Delta table", r"/_delta_log/", "Make that directory itself the source."),
    _TableFormat("an Iceberg table", r"/metadata/[^/]*\.metadata\.json(\.gz)?$"),
    _TableFormat("a Hudi table", r"/\.hoodie/"),
)


class DiscoveryResult(NamedTuple):
    """The data `files` of a source in natural order, and `notes` that name the skipped files."""

    files: list[SourceFile]
    notes: list[str]


def find_files(
    source: str | Path, allow_empty: bool = False, query: str | None = None
) -> list[SourceFile]:
    """Return the files of `discover_files`, and log its notes."""
    files, notes = discover_files(source, allow_empty, query)
    for note in notes:
        logger.info("%s", note)
    return files


def discover_files(
    source: str | Path, allow_empty: bool = False, query: str | None = None
) -> DiscoveryResult:
    """Return the data files of `source`, with zip files replaced by their members.

    Args:
        allow_empty: If False, a source without data files raises an `InputError`.
        query: The SQL query, if `source` is the URL of a database.
    """
    if is_database(source) or query:
        return DiscoveryResult([_describe_query(reject_credentials(str(source)), query)], [])
    filesystem, path = get_filesystem(source)
    with translate_access_errors(source):
        info = get_source_info(filesystem, path)
        if info and info["type"] == "directory" and is_directory(filesystem, f"{path}/_delta_log"):
            delta_table = SourceFile(
                path=to_location(filesystem, path, source),
                name=path.rpartition("/")[2],
                size=0,
                modified=0,
                is_delta=True,
            )
            return DiscoveryResult([delta_table], [])
        listing = list_path(filesystem, path, info)
        if listing is None:
            # An object store's directory exists only while it holds an object. The bucket must.
            may_be_absent = allow_empty and is_object_store(filesystem)
            if not (may_be_absent and _has_bucket(filesystem, path)):
                raise InputError(
                    f"{source} does not exist. Check the path, and that it is mounted."
                )
            return DiscoveryResult([], [])
        if listing.entries and path not in listing.entries:
            _reject_table_formats(source, _add_table_logs(filesystem, listing.entries))
    result = _select_data_files(source, filesystem, path, listing)
    if not result.files and not allow_empty:
        remedy = " ".join([*result.notes, "Put CSV or Parquet files there."])
        raise InputError(f"{source} holds no data files. {remedy}")
    return result


def _has_bucket(filesystem: AbstractFileSystem, path: str) -> bool:
    """Return whether the bucket of `path`, whose prefix has been listed, exists."""
    try:
        return get_file_info(filesystem, path.partition("/")[0]) is not None
    except PermissionError:  # The credentials are scoped to the prefix.
        return True


def _select_data_files(
    source: str | Path, filesystem: AbstractFileSystem, source_path: str, listing: Listing
) -> DiscoveryResult:
    """Separate the data files in `listing` from the files to skip."""
    files = []
    skipped_names = defaultdict(list)
    names = {path: path.removeprefix(listing.root) for path in listing.entries}
    for path in sorted(names, key=lambda path: get_natural_sort_key(names[path])):
        if path != source_path and (reason := _get_skip_reason(names[path], source_path)):
            skipped_names[reason].append(names[path])
            continue
        info = listing.entries[path]
        if info["type"] != "file":
            raise InputError(
                f"{path} is not a regular file, or is a broken link. Mount its target, or "
                "remove it."
            )
        file = SourceFile.from_file_info(to_location(filesystem, path, source), names[path], info)
        members = _list_zip_members(file)
        if not members:
            # A corrupt zip file is kept, so that it fails alone, when it is read.
            files.append(file)
        for member in members:
            _reject_table_formats(source, [member.path])
            if reason := _get_skip_reason(member.name, source_path):
                skipped_names[reason].append(member.name)
            else:
                files.append(member)
    notes = [
        f"Passed over as {reason}: {format_items(skipped, _MAX_LISTED_NAMES)}."
        for reason, skipped in skipped_names.items()
    ]
    return DiscoveryResult(files, notes)


def _add_table_logs(filesystem: AbstractFileSystem, paths: Iterable[str]) -> list[str]:
    """Return `paths` and the logs of their tables, which a glob or one partition would omit."""
    result = list(paths)
    parents = {path.rpartition("/")[0] for path in result if path.endswith(PARQUET_SUFFIXES)}
    table_roots = {re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", parent) for parent in parents}
    for root in table_roots:
        for directory in (f"{root}/{name}" for name in ("_delta_log", ".hoodie", "metadata")):
            # `root` may be above the source, where the credentials need not reach.
            with suppress(PermissionError):
                if is_directory(filesystem, directory):
                    result.append(f"{directory}/")
                    result += filesystem.ls(directory, detail=False)
    return result


def _reject_table_formats(source: str | Path, paths: Sequence[str]) -> None:
    """Raise an `InputError` if one of `paths` belongs to the log of a table format."""
    for table_format in _TABLE_FORMATS:
        pattern = re.compile(table_format.log_pattern)
        for path in paths:
            if match := pattern.search(path):
                raise InputError(
                    f"{source}: {path[: match.start()]} is {table_format.description}, whose "
                    f"files include rows that were deleted. {table_format.remedy}"
                )


def _get_skip_reason(name: str, source_path: str) -> str | None:
    """Return why the file with the relative path `name` is not data; None if it is."""
    for reason, pattern in _SKIPPED_NAME_PATTERNS.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return reason
    suffix = PurePosixPath(name).suffix.lower()
    if source_path.lower().endswith(suffix):
        return None  # The glob requests this suffix.
    for reason, extensions in _SKIPPED_EXTENSIONS.items():
        if suffix[1:] in extensions.split():
            return reason
    return None


def _describe_query(url: str, query: str | None) -> SourceFile:
    if not is_database(url):
        raise InputError(f"{url} is not a database, so it takes no `query`. Remove that setting.")
    if not query:
        raise InputError(f"{url} is a database. Select the rows to read in `query`.")
    return SourceFile(path=url, name=get_database_name(url), size=0, modified=0, query=query)


def _list_zip_members(file: SourceFile) -> list[SourceFile]:
    """Return the members of `file` in natural order; none unless it is a readable zip file."""
    sizes: dict[str, int] = {}
    if file.path.lower().endswith(".zip"):
        with suppress(InputError), open_file(file) as stream:
            sizes = read_member_sizes(stream, file.path)
    return [
        SourceFile(
            path=f"{file.path}/{member}",
            name=f"{file.name}/{member}",
            size=sizes[member],
            modified=file.modified,
            hive=parse_hive_partitions(f"{file.name}/{member}"),
            archive=file,
        )
        for member in sorted(sizes, key=get_natural_sort_key)
    ]
