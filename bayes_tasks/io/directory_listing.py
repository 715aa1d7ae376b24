"""Recursive listing of a file, a directory or a glob, on any fsspec file system.

fsspec's `walk` and `glob` do not follow links, and read a directory that they cannot list as empty.
"""

import errno
import os
import re
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.filesystem import get_file_info, has_directories, is_object_store

# Below the 40 links that Linux follows, after which a server would end a cycle without an error.
_MAX_DEPTH = 32
_BROKEN_LINK_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Listing(NamedTuple):
    """The result of `list_path`.

    Attributes:
        root: The directory that the entries' names are relative to, with a trailing slash.
        entries: fsspec's `info` for each entry, by its full path.
    """

    root: str
    entries: dict[str, Any]


def get_source_info(filesystem: AbstractFileSystem, path: str) -> dict[str, Any] | None:
    """Return fsspec's `info` for the file or directory `path`; None if it is absent or a glob."""
    try:
        return get_file_info(filesystem, path)
    except Exception:
        # Many servers reject these characters in a name. Any other error recurs in the listing.
        if "*" in path or "?" in path:
            return None
        raise


def list_path(
    filesystem: AbstractFileSystem, path: str, info: dict[str, Any] | None
) -> Listing | None:
    """List the file, directory or glob `path`; None if it, or the glob's root, does not exist.

    `info` is from `get_source_info`. A directory that a glob matches is listed recursively too.
    """
    if info and info["type"] == "directory":
        root = path.rstrip("/") + "/"
        return Listing(root, _walk_directory(filesystem, root, glob=None))
    if info:
        return Listing(path.rpartition("/")[0] + "/", {path: info})
    wildcard = re.search(r"[*?[]", path)
    if not wildcard:
        return None
    root = path[: wildcard.start()].rpartition("/")[0] + "/"
    root_info = get_file_info(filesystem, root)
    # Over HTTP, a directory is a file that holds its index.
    if not root_info or (has_directories(filesystem) and root_info["type"] != "directory"):
        return None
    return Listing(root, _walk_directory(filesystem, root, glob=path))


def _walk_directory(filesystem: AbstractFileSystem, root: str, glob: str | None) -> dict[str, Any]:
    """Return the entries below `root`, entering only the directories that `glob` may match.

    A hidden directory is returned as one entry and is not entered.
    """
    pattern = re.compile("")
    glob_segments = []
    if glob:
        pattern = re.compile(f"{glob_translate(glob)}|{glob_translate(f'{glob}/**')}")
        all_segments = glob[len(root) :].split("/")
        glob_segments = list(takewhile(lambda segment: "**" not in segment, all_segments))
    entries = {}
    visited = set()
    queue = deque([(root, glob_segments)])
    while queue:
        directory, segments = queue.popleft()
        real_path = _resolve_directory(filesystem, directory)
        if real_path in visited:
            continue
        visited.add(real_path)
        if directory[len(root) :].count("/") > _MAX_DEPTH:
            raise InputError(
                f"{directory} is more than {_MAX_DEPTH} directories deep, so links may form a "
                "cycle. Remove the link, or select the files with a glob."
            )
        for path, info in _list_children(filesystem, directory, segments[0] if segments else None):
            name = path.rpartition("/")[2]
            if info["type"] != "directory":
                may_be_directory = info["type"] == "link" and len(segments) > 1
                if may_be_directory or pattern.match(path):
                    # An HTTP index has only names.
                    entries[path] = filesystem.info(path) if info["size"] is None else info
            elif name.startswith(".") or name == "lost+found":
                entries[f"{path}/"] = info
            else:
                queue.append((f"{path}/", segments[1:]))
    return entries


def _resolve_directory(filesystem: AbstractFileSystem, directory: str) -> str:
    """Return the path of `directory` without links, as far as `filesystem` reveals them."""
    if isinstance(filesystem, LocalFileSystem):
        return os.path.realpath(directory)
    if has_directories(filesystem):
        return str(filesystem.resolve_directory(directory))
    return directory


def _list_children(
    filesystem: AbstractFileSystem, directory: str, name_pattern: str | None
) -> Iterator[tuple[str, Any]]:
    """Yield the path and `info` of each child of `directory` that matches `name_pattern`.

    Links come last, so that a directory is listed under its real name where possible. Without a
    `name_pattern`, an object store yields all descendants, which takes far fewer requests.
    """
    if isinstance(filesystem, LocalFileSystem):
        children = sorted(
            Path(directory).iterdir(), key=lambda child: (child.is_symlink(), child.name)
        )
        for child in children:
            if name_pattern is None or fnmatchcase(child.name, name_pattern):
                yield child.as_posix(), _get_local_info(child)
        return
    if name_pattern is None and is_object_store(filesystem):
        infos = filesystem.find(directory, detail=True).values()
    else:
        infos = filesystem.ls(directory, detail=True)
    for info in sorted(infos, key=lambda info: (bool(info.get("islink")), info["name"])):
        path = info["name"].rstrip("/")
        is_directory_marker = info["type"] == "file" and path != info["name"]
        if is_directory_marker or not path.startswith(directory):
            continue
        if name_pattern is None or fnmatchcase(path.rpartition("/")[2], name_pattern):
            yield path, info


def _get_local_info(path: Path) -> dict[str, Any]:
    """Return the type, size and time of the target of `path`. A broken link has the type "link"."""
    try:
        status = path.stat()
    except OSError as error:
        if error.errno not in _BROKEN_LINK_ERRNOS:
            raise
        return {"type": "link", "size": 0}
    if S_ISDIR(status.st_mode):
        return {"type": "directory", "size": 0}
    entry_type = "file" if S_ISREG(status.st_mode) else "other"
    return {"type": entry_type, "size": status.st_size, "mtime": status.st_mtime}
