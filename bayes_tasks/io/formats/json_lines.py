"""A streaming reader of JSON Lines, in which a key's type may vary from line to line.

Arrow's reader infers a column's type from its first rows, and fails at a later "n/a" or new key.
Here a first pass finds every key and its types.
"""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from types import NoneType
from typing import Any

import pyarrow as pa

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.limits import MAX_ROW_BYTES, check_column_count
from bayes_tasks.io.source_file import SourceFile, open_file
from bayes_tasks.io.typed_values import TAGGED_TYPE, tag_numbers
from bayes_tasks.parsing.parsed_column import MAX_EXACT_INTEGER
from bayes_tasks.parsing.text import to_string_array

type _Record = dict[str, Any]

_BATCH_VALUES = 1_000_000
# The first pass holds this many records at a time, since their number of keys is still unknown.
_SCAN_RECORDS = 256
_NESTED_TYPE = pa.struct([("json", pa.string())])
_CONTAINER_TYPES = frozenset([list, dict])


@dataclass
class _KeyProfile:
    """The values that one key has in a file, apart from nulls and empty lists and objects."""

    scalar_types: set[type] = field(default_factory=set)
    scalar_count: int = 0
    container_count: int = 0
    max_integer_magnitude: int = 0

    def add_values(self, values: list[Any]) -> None:
        """Count `values`, which are as `json.loads` returns them."""
        value_types = set(map(type, values))
        if value_types & _CONTAINER_TYPES:
            containers = [value for value in values if type(value) in _CONTAINER_TYPES]
            self.container_count += sum(map(bool, containers))
            self.scalar_count -= len(containers)
        self.scalar_count += len(values) - (values.count(None) if NoneType in value_types else 0)
        self.scalar_types |= value_types - _CONTAINER_TYPES - {NoneType}
        if int in value_types:
            integers = [value for value in values if type(value) is int]
            magnitude = max(max(integers), -min(integers))
            self.max_integer_magnitude = max(self.max_integer_magnitude, magnitude)

    def choose_type(self) -> pa.DataType:
        """Return the Arrow type that represents every value exactly."""
        if self.container_count > self.scalar_count:
            return _NESTED_TYPE
        # Among scalars, a list or an object counts as text.
        value_types = self.scalar_types | ({str} if self.container_count else set())
        if value_types == {bool}:
            return pa.bool_()
        if value_types == {int} and self.max_integer_magnitude < 2**63:
            return pa.int64()
        if value_types.isdisjoint([int, float]):
            return pa.string()
        if value_types <= {int, float} and self.max_integer_magnitude < MAX_EXACT_INTEGER:
            return pa.float64()
        return TAGGED_TYPE


def read_json_lines(file: SourceFile) -> Iterator[pa.Table]:
    """Yield the records of `file` in at least one batch, with a column for every key.

    A column is nested if most of its values are lists or objects. In any other column, an empty
    list or object is a missing value.
    """
    dtypes = _infer_types(file.model_dump_json())
    records = (record for _, record in _iter_records(file))
    while batch := list(islice(records, max(_BATCH_VALUES // len(dtypes), 1))):
        try:
            table = pa.table(
                {
                    key: _build_column([record.get(key) for record in batch], dtype)
                    for key, dtype in dtypes.items()
                }
            )
        except UnicodeEncodeError:
            _check_surrogates(file)
            raise
        yield table


@lru_cache(maxsize=256)
def _infer_types(file_json: str) -> dict[str, pa.DataType]:
    """Return the type of each key in a file, in the order of their first occurrences.

    `file_json` is a serialised `SourceFile`, which is hashable in that form.
    """
    file = SourceFile.model_validate_json(file_json)
    profiles: dict[str, _KeyProfile] = defaultdict(_KeyProfile)
    records = (record for _, record in _iter_records(file))
    while batch := list(islice(records, _SCAN_RECORDS)):
        keys = dict.fromkeys(chain.from_iterable(batch))
        check_column_count(len(profiles.keys() | keys), file.path)
        for key in keys:
            profiles[key].add_values([record.get(key) for record in batch])
    if not profiles:
        raise InputError(f"{file.path} is empty. Export it again, or remove it.")
    return {key: profile.choose_type() for key, profile in profiles.items()}


def _iter_records(file: SourceFile) -> Iterator[tuple[int, _Record]]:
    """Yield the line number and the object of each line of `file` that is not blank."""
    decoder = json.JSONDecoder()
    line_number = 0
    with open_file(file) as stream:
        text_stream = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig")
        try:
            while line := text_stream.readline(MAX_ROW_BYTES):
                line_number += 1
                if line.isspace():
                    continue
                try:
                    record = decoder.decode(line)
                except ValueError, RecursionError:
                    record = None
                if not isinstance(record, dict):
                    raise InputError(
                        f"{file.path}: line {line_number:,} is not one complete JSON object of "
                        f"under {MAX_ROW_BYTES >> 20} MB. Save the file as JSON Lines, with one "
                        "record on each line."
                    )
                yield line_number, record
        except UnicodeError:
            raise InputError(f"{file.path} is JSON but not UTF-8. Save it as UTF-8.") from None


def _check_surrogates(file: SourceFile) -> None:
    """Raise an `InputError` for the first line of `file` that escapes half of a surrogate pair."""
    for line_number, record in _iter_records(file):
        try:
            json.dumps(record, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"{file.path}: line {line_number:,} has the unpaired surrogate "
                f"{error.object[error.start]!a}, as text does that was truncated within a "
                "character. Remove it, or export the file again."
            ) from None


def _build_column(values: list[Any], dtype: pa.DataType) -> pa.Array:
    if dtype == _NESTED_TYPE:
        structs = [None if value is None else {"json": json.dumps(value)} for value in values]
        return pa.array(structs, dtype)
    if dtype == TAGGED_TYPE:
        is_number = pa.array([type(value) in (int, float) for value in values], pa.bool_())
        return tag_numbers(to_string_array(map(_format_value, values)), is_number)
    value_types = set(map(type, values))
    if dtype == pa.string() and not value_types <= {str, NoneType}:
        values = list(map(_format_value, values))
    elif value_types & _CONTAINER_TYPES:
        values = [None if type(value) in _CONTAINER_TYPES else value for value in values]
    return pa.array(values, dtype)


def _format_value(value: Any) -> str | None:
    """Return `value` as text; None for a null, or an empty list or object."""
    if type(value) in _CONTAINER_TYPES:
        return json.dumps(value) if value else None
    return None if value is None else str(value)
