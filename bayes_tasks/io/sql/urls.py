"""Parsing and formatting of database URLs and of table locations."""

import re
from pathlib import Path

from bayes_tasks.core.errors import InputError

SQLITE_PREFIX = "sqlite:///"


def is_database(location: object) -> bool:
    """Return whether `location` is a PostgreSQL or SQLite URL."""
    return re.match(r"(?i)(postgres(ql)?|sqlite)(\+\w+)?://", str(location)) is not None


def is_sqlite(url: str) -> bool:
    """Return whether `url` is a SQLite URL."""
    return is_database(url) and url.lower().startswith("sqlite")


def get_sqlite_path(url: str) -> Path:
    """Return the path of the database file in the SQLite `url`."""
    path = re.sub(r"^[^:]*:(///)?", "", url)
    if not path or ":///" not in url:
        raise InputError(
            f"{url} names no file. Write sqlite:///relative.db or sqlite:////absolute/path.db."
        )
    return Path(path)


def remove_driver_name(url: str) -> str:
    """Return a PostgreSQL `url` without a SQLAlchemy driver name such as `+psycopg`."""
    return re.sub(r"^[^:]*", "postgresql", url)


def get_database_name(url: str) -> str:
    """Return the last path segment of `url`."""
    return url.partition("?")[0].rstrip("/").rpartition("/")[2]


def format_table_location(url: str, table: str) -> str:
    """Return `url` and `table` as one string, which is used in place of an output directory."""
    return f"{url}#{table}"


def split_table_location(location: str) -> tuple[str, str]:
    """Return the URL and the table name of a `location` from `format_table_location`."""
    url, _, table = location.rpartition("#")
    return url, table
