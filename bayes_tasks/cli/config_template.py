"""The config that `init` writes, with the inferred settings as comments."""

import textwrap
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import yaml

from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.pipeline import preview_schema
from bayes_tasks.io.csv.layout_detection import detect_layout
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.readers import detect_format
from bayes_tasks.io.source_file import SourceFile
from bayes_tasks.preprocessing.columns import Column
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

# For an inferred type that `data.types` does not accept, the type to suggest instead.
_SUGGESTED_TYPES = {"identifier": "code", "binned_date": "date"}
_DATE_TYPES = ("date", "binned_date")
_UNLIMITED_WIDTH = 1 << 30

_OTHER_SECTIONS = """
structure:
  method: auto

# score:
#   source: inbox
#   output: posteriors
# schedule:
#   retrain: "0 1 * * 0"
#   score: "0 2 * * *"
"""


def render_config_template(source: str, target: str, settings: SchemaSettings | None = None) -> str:
    """Return a YAML config that trains on the file or directory `source` to predict `target`.

    Values in `settings` are written as settings. Inferred values are written as comments, because
    later files may have another layout.
    """
    files = find_files(source)
    non_defaults = (settings or SchemaSettings()).model_dump(mode="json", exclude_defaults=True)
    schema_keys = {*SchemaSettings.model_fields, "time_format"}
    explicit = {key: value for key, value in non_defaults.items() if key in schema_keys}
    settings = DataSettings.parse(explicit | {"target": target})
    schema, row_count = preview_schema(files, settings)

    active_settings = {"source": source, "target": target} | explicit
    lines = [f"{key}: {_format_yaml(value)}" for key, value in active_settings.items()]
    lines += _format_suggestions(schema, settings)
    if detect_format(files[0]) == "csv":
        lines += _format_csv_layout(files[0], settings, explicit)
    lines += [
        "",
        f"# The type of each column, inferred from {row_count:,} rows.",
        "# To override one, uncomment `types` and the column's line: category, number, gaussian,",
        "# date, code or text. To leave a column out, name it in `exclude`.",
    ]
    if not settings.types:
        lines.append("# types:")
    lines += map(_format_column, schema.columns)

    name = PurePosixPath(files[0].name).name.split(".")[0]
    header = ["# Paths are relative to this file.", f"name: {_format_yaml(name)}", "", "data:"]
    return "\n".join([*header, textwrap.indent("\n".join(lines), "  "), _OTHER_SECTIONS])


def _format_suggestions(schema: Schema, settings: SchemaSettings) -> Iterator[str]:
    """Yield commented values for `id`, `time` and `positive`, unless `settings` has them."""
    assert schema.target is not None
    identifiers = [column.name for column in schema.columns if column.data_type == "identifier"]
    dates = [column.name for column in schema.columns if column.data_type in _DATE_TYPES]
    suggestions = {
        "id": (identifiers[:1], "copied to the output; rows with one id stay in one split"),
        "time": (dates[0] if dates else None, "test on the latest rows"),
        "positive": (schema.variables[schema.target].states[-1], "the positive class"),
    }
    for key, (value, purpose) in suggestions.items():
        if value and not getattr(settings, key):
            yield f"# {key}: {_format_yaml(value)}  # {purpose}"


def _format_csv_layout(
    file: SourceFile, settings: SchemaSettings, explicit: dict[str, Any]
) -> Iterator[str]:
    """Yield the detected layout of `file` as comments, except the settings in `explicit`."""
    layout = detect_layout(file, settings)
    has_one_decimal_separator = {*layout.column_decimals.values()} <= {layout.decimal}
    detected = {
        "encoding": layout.encoding,
        "delimiter": layout.dialect.delimiter,
        "quote": layout.dialect.quote,
        "skip_lines": layout.skip_lines,
        "header": bool(layout.header),
        "columns": None if layout.header else list(layout.column_names.values()),
        "decimal": layout.decimal if has_one_decimal_separator else None,
        "missing": [],
    }
    yield ""
    yield f"# How {_format_yaml(file.name)} was read. Uncomment a line to set it for every file."
    for key, value in detected.items():
        if value is not None and key not in explicit:
            yield f"# {key}: {_format_yaml(value)}"


def _format_column(column: Column) -> str:
    """Return the commented `types` entry of `column`, or a plain comment if it cannot have one."""
    name = _format_yaml(column.name)
    decision = "".join(char if char.isprintable() else " " for char in column.decision)
    has_usable_values = column.data_type not in ("empty", "constant", "nested")
    if column.role in ("feature", "unused") and has_usable_values:
        column_type = _SUGGESTED_TYPES.get(column.data_type, column.data_type)
        return f"#   {name}: {column_type}  # {decision}"
    return f"#   # {name}: {decision}"


def _format_yaml(value: object) -> str:
    """Return `value` as one line of YAML. Strings are quoted, so that none is parsed as syntax."""
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_yaml, value)) + "]"
    if isinstance(value, dict):
        pairs = [f"{_format_yaml(key)}: {_format_yaml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, str):
        text = yaml.safe_dump(value, default_style='"', allow_unicode=True, width=_UNLIMITED_WIDTH)
        return text.strip()
    return str(value).lower()
