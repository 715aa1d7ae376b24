"""Resolution of locations (paths and URLs) to fsspec file systems, and their access errors."""

import ftplib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.extras import import_optional_dependency
from bayes_tasks.io.sql.urls import SQLITE_PREFIX, get_sqlite_path, is_database, is_sqlite
lazy from bayes_tasks.io.ftp import StrictFtp

_LOCAL_FILESYSTEM = LocalFileSystem()
# fsspec omits the host from the paths of these schemes.
_SCHEMES_WITH_HOST = ("ftp", "sftp", "ssh", "abfs", "abfss")
# Network errors by name, since their libraries are optional.
_TRANSIENT_ERRORS = {
    "builtins.TimeoutError",
    "botocore.ConnectionError",
    "botocore.HTTPClientError",
    "botocore.IncompleteReadError",
    "aiohttp.ClientConnectionError",
    "aiohttp.ClientPayloadError",
    "fsspec.FSTimeoutError",
    "paramiko.SSHException",
    "ftplib.error_temp",
}
_CREDENTIAL_ERRORS = {"botocore.NoCredentialsError", "botocore.PartialCredentialsError"}
_DENIED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
# Every server error is transient too.
_TRANSIENT_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def is_url(location: str | Path) -> bool:
    """Return whether `location` starts with a URL scheme."""
    return re.match(r"[A-Za-z][\w+.:-]+://", str(location)) is not None


def reject_credentials(location: str) -> str:
    """Return `location`, or raise an `InputError` that omits it if it may contain a secret."""
    if not is_url(location) or is_sqlite(location):
        return location
    scheme, address = location.split("://", 1)
    # A secret key may hold a slash, and a password may start with digits.
    has_password = re.match(r"[^/]*:[^/]*@|[^/]*:(?!\d+/).*@", address)
    if is_database(location):
        secret_pattern = r"(?i)@.*@|:.*@|[?&][^=]*(pass(?!file)|pwd|secret|scram|token|%)"
    elif scheme in _SCHEMES_WITH_HOST:
        secret_pattern = r"\?.*="  # The text before an @ is a user name in these schemes alone.
    else:
        secret_pattern = r"\?.*=|^[^/]*@"
    if has_password or re.search(secret_pattern, address):
        raise InputError(
            f"A {scheme}:// URL contains what may be a password or a key, which would be written "
            "to logs. Remove it from the URL, and set it in environment variables or in `secrets`."
        )
    return location


def make_absolute(location: str, base: Path) -> str:
    """Resolve a relative path or SQLite URL against `base`. Check other URLs for credentials."""
    if not is_url(location):
        return os.path.normpath(base.absolute() / Path(location).expanduser())
    if is_sqlite(location):
        return SQLITE_PREFIX + make_absolute(str(get_sqlite_path(location)), base)
    return reject_credentials(location)


def get_filesystem(location: str | Path) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system of the path or URL `location`, and the path within it."""
    if not is_url(location):
        # Scoring calls this a dozen times per file, for which `pathlib` is too slow.
        local_path = os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111
        return _LOCAL_FILESYSTEM, local_path.replace(os.sep, "/")
    url = reject_credentials(str(location))
    if is_database(url):
        raise InputError(f"{url} is a database, but a file or directory is required. Give one.")
    scheme = urlsplit(url).scheme
    if scheme == "file":
        url = unquote(url)  # fsspec would read `%20` literally.
    with translate_access_errors(url):
        try:
            filesystem, path = _connect_to_url(url, scheme)
        except InputError:
            raise
        except (ImportError, ValueError) as error:
            raise InputError(f"{url} cannot be opened: {error}. Check the URL.") from None
    # With a trailing slash, the path could name the empty object that marks a directory.
    return filesystem, path.rstrip("/") or path


def _connect_to_url(url: str, scheme: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if scheme in ("sftp", "ssh"):
        return import_optional_dependency("bayes_tasks.io.sftp", "sftp", url).connect_to_url(url)
    if scheme == "ftp":
        filesystem_class = StrictFtp
    elif scheme in ("s3", "s3a"):
        filesystem_class = import_optional_dependency("bayes_tasks.io.s3", "s3", url).PrefixScopedS3
    elif scheme in ("http", "https"):
        filesystem_class = import_optional_dependency("bayes_tasks.io.http", "http", url).StrictHttp
    else:
        return fsspec.core.url_to_fs(url, use_listings_cache=False)
    # Listings are not cached, since a process that serves schedules must see new files.
    options = filesystem_class._get_kwargs_from_urls(url) | {"use_listings_cache": False}
    return filesystem_class(**options), filesystem_class._strip_protocol(url)


def get_file_info(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, Any] | None:
    """Return fsspec's `info` for `path`, following links; None only if `path` does not exist.

    fsspec's `exists`, `isfile` and `isdir` also return False for a denied or unreachable path.
    """
    try:
        info: dict[str, Any] = filesystem.info(path)
        if info.get("islink") and isinstance(filesystem, LocalFileSystem):
            info = filesystem.info(Path(path).resolve())
    except FileNotFoundError, NotADirectoryError:
        return None
    return info


def is_directory(filesystem: fsspec.AbstractFileSystem, path: str) -> bool:
    """Return whether `path` is a directory, and raise the errors that `get_file_info` does."""
    info = get_file_info(filesystem, path)
    return info is not None and info["type"] == "directory"


def is_object_store(filesystem: fsspec.AbstractFileSystem) -> bool:
    """Return whether the directories of `filesystem` are only the prefixes of its keys."""
    return not has_directories(filesystem) and "http" not in filesystem.protocol


def has_directories(filesystem: fsspec.AbstractFileSystem) -> bool:
    """Return whether `filesystem` has real directories, unlike an object store."""
    return any(protocol in filesystem.protocol for protocol in ("file", "ftp", "sftp"))


def to_location(filesystem: fsspec.AbstractFileSystem, path: str, reference: str | Path) -> str:
    """Invert `get_filesystem` for `path`. `reference` is any location on the same host."""
    if isinstance(filesystem, LocalFileSystem):
        return path
    url = urlsplit(str(reference))
    if url.scheme in _SCHEMES_WITH_HOST:
        return f"{url.scheme}://{url.netloc}/{path.partition('/')[2]}"
    return str(filesystem.unstrip_protocol(path))


@contextmanager
def translate_access_errors(location: str | Path) -> Iterator[None]:
    """Re-raise the errors of accessing `location` so that tasks retry only the transient ones.

    Denied access becomes an `InputError`, and a network error becomes a `ConnectionError`.
    """
    try:
        yield
    except Exception as error:
        names = {f"{base.__module__.split('.')[0]}.{base.__name__}" for base in type(error).mro()}
        status = getattr(error, "status", 0) if "aiohttp.ClientResponseError" in names else 0
        is_denied = isinstance(error, PermissionError | ftplib.error_perm)
        if is_denied or names & _CREDENTIAL_ERRORS or status in _DENIED_STATUSES:
            raise InputError(
                f"Access to {location} is denied ({error}). Check its permissions or, for a URL, "
                "the credentials in the environment."
            ) from None
        is_busy = status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_CLIENT_STATUSES
        if is_busy or names & _TRANSIENT_ERRORS:
            raise ConnectionError(f"{location} cannot be reached ({error}).") from error
        if isinstance(error, EOFError) and is_url(location):
            raise ConnectionError(f"The server of {location} closed the connection.") from error
        if status:
            raise InputError(f"{location} cannot be read ({error}). Check the URL.") from None
        raise


def location_exists(location: str | Path) -> bool:
    """Return whether `location` is a file or directory. A remote error is raised, not False."""
    if is_database(location):
        return False
    filesystem, path = get_filesystem(location)
    if isinstance(filesystem, LocalFileSystem):
        return bool(filesystem.exists(path))
    with translate_access_errors(location):
        return get_file_info(filesystem, path) is not None


def resolve_location(location: str) -> str:
    """Return the canonical form of `location`: a local path without links, or a remote URL."""
    if not is_url(location):
        return Path(os.path.realpath(location)).as_posix()
    if is_database(location) or urlsplit(location).scheme in _SCHEMES_WITH_HOST:
        return location.rstrip("/")
    filesystem, path = get_filesystem(location)
    if isinstance(filesystem, LocalFileSystem):
        return resolve_location(path)
    return to_location(filesystem, path, location)
