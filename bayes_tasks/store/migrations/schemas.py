"""Format 3: each column in `schema.json` has a `data_type`, and only the keys of that type."""

import json
from pathlib import Path

from bayes_tasks.io.sql.urls import is_database, is_sqlite
from bayes_tasks.store.migrations.json_files import edit_json
lazy from bayes_tasks.preprocessing.flat_columns import parse_flat_column


def mark_money_in_cents(entry_directory: Path) -> None:
    """Make the flat schemas under `entry_directory` read `money` as formats 1 and 2 did, in cents.

    That applies only to a version that was trained on PostgreSQL, according to its config.json.
    Any other has learned amounts in currency units.
    """
    config_path = entry_directory.with_name("config.json")
    config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
    source = config.get("data", {}).get("source")
    if not is_database(source) or is_sqlite(source):
        return
    for schema_path in entry_directory.rglob("schema.json"):
        with edit_json(schema_path) as schema:
            for flat_column in schema["columns"]:
                flat_column["rules"]["money_in_cents"] = True


def convert_flat_columns(schema_path: Path) -> None:
    """Rewrite the columns in `schema_path` from the flat form of formats 1 and 2."""
    with edit_json(schema_path) as schema:
        for index, flat_column in enumerate(schema["columns"]):
            # Format 1 lacks this key, and measures durations in their own unit.
            flat_column["rules"].setdefault("in_seconds", False)
            schema["columns"][index] = parse_flat_column(flat_column).model_dump(mode="json")
