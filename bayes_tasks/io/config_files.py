"""The YAML of a config file and of a `--set` option, as unvalidated Python data."""

from pathlib import Path
from typing import Any

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parse_errors import ParseError
from bayes_tasks.core.yaml_loader import YamlNode, parse_yaml
from bayes_tasks.io.encoding import UnknownEncodingError, detect_encoding

MAX_CONFIG_BYTES = 4_000_000

_YAML_NULLS = ("", "~", "null")


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the non-empty top-level entries of the YAML file at `path`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a YAML config.") from None
    if len(content) > MAX_CONFIG_BYTES or path.suffix.lower() in (".csv", ".parquet"):
        raise InputError(f"{path} is not a config of at most 4 MB. Pass records with --data.")
    try:
        text = content.decode(detect_encoding(content), "replace")
    except UnknownEncodingError as error:
        raise InputError(f"{path} {error}. Save it as YAML in the UTF-8 encoding.") from None
    try:
        sections = _convert_mapping(parse_yaml(text))
    except ParseError as error:
        raise InputError(f"{path}, line {error.line}: {error}") from None
    return {name: section for name, section in sections.items() if section is not None}


def parse_override(assignment: str) -> tuple[str, Any]:
    """Return the name and the value in `assignment`, such as `structure.method=tan`.

    The value is text, or a YAML list or mapping.
    """
    name, separator, text = assignment.partition("=")
    if not separator or not name:
        raise InputError(
            f"--set {assignment}: write a name and a value, as in structure.method=tan."
        )
    if name.strip() == "data.quote":
        # Its empty value turns quoting off, and so must not become None.
        return "data.quote", "" if text in ("''", '""') else text
    try:
        node = parse_yaml(text) if text.startswith(("[", "{")) else YamlNode(1, "scalar", text)
        return name.strip(), _convert_nullable_node(node)
    except ParseError as error:
        raise InputError(f"--set {name}: {error}") from None


def _convert_node(node: YamlNode) -> Any:
    """Return `node` as Python data. Scalars stay text, so a class `no` or `007` is preserved."""
    if node.node_type == "mapping":
        return _convert_mapping(node)
    if node.node_type == "scalar":
        return node.value
    return [_convert_node(child) for child in node.children]


def _convert_nullable_node(node: YamlNode) -> Any:
    """Return `node` as Python data, or None if it is an unquoted YAML null."""
    is_null = node.node_type == "scalar" and node.value in _YAML_NULLS and not node.is_quoted
    return None if is_null else _convert_node(node)


def _convert_mapping(node: YamlNode) -> dict[str, Any]:
    return {key: _convert_nullable_node(child) for key, child in node.as_mapping().items()}
