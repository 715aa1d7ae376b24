"""Reading and writing of network files, in the format that the suffix selects."""

import gzip
import re
import zlib
from importlib import import_module
from pathlib import Path
from types import ModuleType

from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.parse_errors import ParseError
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.formats.identifiers import METADATA_PROPERTY, ExportedNode, export_nodes
from bayes_tasks.network.parsing.network_builder import build_network
from bayes_tasks.network.visualization.graph_export import to_dot, to_mermaid, to_svg
lazy from bayes_tasks.io.encoding import UnknownEncodingError, detect_encoding
lazy from bayes_tasks.io.writers import open_atomic_output

MAX_FILE_BYTES = 256 * 2**20
# Each YAML item takes microseconds to parse, and follows one of these indicator characters.
MAX_YAML_ITEMS = 2_000_000
_YAML_INDICATORS = ",:-?[{"

# The module for each suffix. Each has `parse_network`, `format_network` and `IDENTIFIER_RULES`.
READABLE_FORMATS = {
    ".bif": "bif",
    ".xml": "xmlbif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".dne": "netica",
    ".dnet": "netica",
    ".yaml": "yaml_format",
    ".yml": "yaml_format",
}
_DIAGRAM_RENDERERS = {
    ".dot": to_dot,
    ".gv": to_dot,
    ".mmd": to_mermaid,
    ".mermaid": to_mermaid,
    ".svg": to_svg,
}
WRITABLE_SUFFIXES = [*READABLE_FORMATS, *_DIAGRAM_RENDERERS]

_GAUSSIAN_FORMATS = ("hugin", "yaml_format")
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,100}encoding\s*=\s*["']([\w.-]+)["']""")


def get_network_suffix(path: str | Path) -> str:
    """Return the suffix of `path` that selects its format: `.bif` for `alarm.BIF.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def read_network(path: str | Path) -> BayesNet:
    """Read the BIF, XMLBIF, Hugin, GeNIe, Netica or YAML file at `path`, which may be gzipped."""
    suffix = get_network_suffix(path)
    if suffix not in READABLE_FORMATS:
        raise InputError(
            f"{path}: cannot read a network from a {suffix!r} file. "
            f"Save it as one of {', '.join(READABLE_FORMATS)}."
        )
    try:
        text = _decode_text(_read_bytes(Path(path).expanduser()))
        _validate_yaml_size(path, suffix, text)
        return _import_format(suffix).parse_network(text).build()
    except ParseError as error:
        node = f", node {error.node!r:.80}" if error.node else ""
        raise InputError(f"{path}, line {error.line}{node}: {error}") from None


def write_network(network: BayesNet, path: str | Path, target: str | None = None) -> list[str]:
    """Write `network` to `path` atomically. A diagram highlights `target`.

    Returns:
        A warning for each property of `network` that the format omits or renames.
    """
    suffix = get_network_suffix(path)
    if suffix not in WRITABLE_SUFFIXES:
        raise InputError(
            f"{path}: cannot write a network as a {suffix!r} file. "
            f"Use one of {', '.join(WRITABLE_SUFFIXES)}."
        )
    if suffix in _DIAGRAM_RENDERERS:
        _write_text(path, _DIAGRAM_RENDERERS[suffix](network.dag, target))
        return ["A diagram holds only names and arcs: states and tables are omitted."]
    _validate_writable(network, path, suffix)
    file_format = _import_format(suffix)
    nodes = export_nodes(network, file_format.IDENTIFIER_RULES)
    text = "\n".join(file_format.format_network(nodes))
    _validate_yaml_size(path, suffix, text)
    _write_text(path, text)
    return _list_export_warnings(network, nodes, READABLE_FORMATS[suffix])


def _import_format(suffix: str) -> ModuleType:
    # Formats are imported on demand, so that a query loads one parser library and not three.
    return import_module(f"{__package__}.{READABLE_FORMATS[suffix]}")


def _validate_yaml_size(path: str | Path, suffix: str, text: str) -> None:
    is_yaml = READABLE_FORMATS[suffix] == "yaml_format"
    if is_yaml and sum(map(text.count, _YAML_INDICATORS)) > MAX_YAML_ITEMS:
        raise InputError(
            f"{path}: a YAML network may hold at most {MAX_YAML_ITEMS:,} numbers and names, "
            "counted by their punctuation. Use a .net or .bif file for a larger network."
        )


def _validate_writable(network: BayesNet, path: str | Path, suffix: str) -> None:
    gaussian_names = [network.names[variable] for variable in network.gaussian_variables]
    if gaussian_names and READABLE_FORMATS[suffix] not in _GAUSSIAN_FORMATS:
        raise InputError(
            f"{path}: a {suffix} file cannot hold the Gaussian variables "
            f"{format_items(gaussian_names)}. Write a .yaml or .net file, or bin them."
        )
    tables = dict(zip(network.names, network.tables, strict=True))
    try:
        build_network(network.variables, network.dag, tables)
    except InputError as error:
        raise InputError(f"{path}: cannot write the network. {error}") from None


def _list_export_warnings(
    network: BayesNet, nodes: list[ExportedNode], format_name: str
) -> list[str]:
    warnings = []
    if network.counts is not None or network.priors is not None:
        warnings.append(
            "The Dirichlet priors and counts are omitted: the file holds the probabilities, "
            "but not their sample sizes."
        )
    if format_name == "yaml_format":
        return warnings

    in_metadata = f"in a {METADATA_PROPERTY} property, which only bayes-tasks reads."
    pairs = [(node.original, node.family.child) for node in nodes]
    if renamings := [f"{old.name!r} as {new.name}" for old, new in pairs if old.name != new.name]:
        warnings.append(
            f"Nodes are renamed: {', '.join(renamings)}. Their original names are {in_metadata}"
        )
    if changed_pairs := [(old, new) for old, new in pairs if old.states != new.states]:
        names = ", ".join(repr(old.name) for old, _ in changed_pairs)
        first_original, first_exported = changed_pairs[0]
        state_pairs = zip(first_original.states, first_exported.states, strict=True)
        example = next(f"{old!r} to {new}" for old, new in state_pairs if old != new)
        warnings.append(
            f"States of {names} are renamed, such as {example}. "
            f"Their original names are {in_metadata}"
        )
    binned = [variable.name for variable in network.variables if variable.bin_edges is not None]
    if binned and format_name != "netica":
        warnings.append(f"The bin edges of {format_items(binned, len(binned))} are {in_metadata}")
    if encoded := [variable.name for variable in network.variables if variable.encoding_rules]:
        warnings.append(
            f"The encoding rules of {format_items(encoded)}, such as pooled values, "
            f"are {in_metadata}"
        )
    return warnings


def _read_bytes(path: Path) -> bytes:
    """Return the decompressed content of `path`, which may not exceed `MAX_FILE_BYTES`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"{path}: cannot be read ({cause}). Check the path and the file."
        raise InputError(message) from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: a network file may hold at most {MAX_FILE_BYTES >> 20} MiB.")
    return content


def _decode_text(content: bytes) -> str:
    """Decode `content` in its XML-declared or detected encoding, and normalise its newlines."""
    declaration = _XML_ENCODING.match(content)
    try:
        encoding = declaration[1].decode() if declaration else detect_encoding(content)
    except UnknownEncodingError as error:
        raise ParseError(1, f"the file {error}. Save it in the UTF-8 encoding.") from None
    try:
        text = content.decode(encoding)
        text.encode()  # Some codecs produce lone surrogates, which no parser accepts.
    except (LookupError, UnicodeError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        message = f"the text is not valid {encoding}. Save the file as UTF-8."
        raise ParseError(line, message) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _write_text(path: str | Path, text: str) -> None:
    content = f"{text}\n".encode()
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"{path}: the file would exceed {MAX_FILE_BYTES >> 20} MiB, so it could not be read "
            "back. Give the largest tables fewer parents."
        )
    if str(path).lower().endswith(".gz"):
        content = gzip.compress(content, compresslevel=6, mtime=0)
    with open_atomic_output(path) as file:
        file.write(content)
