"""A reader of one Excel sheet, whose values keep their types.

The CSV line rules find the header, titles and totals in a text copy of the sheet. The values of the
records are then taken from the cells themselves.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from types import NoneType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from bayes_tasks.core.arrays import Floats, Mask
from bayes_tasks.io.csv.layout import Layout
from bayes_tasks.io.csv.reader import locate_records
from bayes_tasks.io.formats.xlsx_sheet import read_sheet
from bayes_tasks.io.read_log import NOTES_KEY, ReadLog
from bayes_tasks.io.source_file import LocalSnapshot, SourceFile, open_file
from bayes_tasks.io.typed_values import tag_numbers
from bayes_tasks.parsing.numbers import format_numbers
from bayes_tasks.parsing.parsed_column import DECIMAL_KEY
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.text import get_data_bytes

_CELL_TYPES = (NoneType, str, float, int, bool, date, datetime, time, timedelta)
_CODES_BY_TYPE = {cell_type: code for code, cell_type in enumerate(_CELL_TYPES)}
# A duration counts as its number of seconds.
_NUMBER_TYPES = frozenset([float, int, timedelta])
_ARROW_TYPES: dict[type, pa.DataType] = {
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
}


def read_workbook(
    file: SourceFile, settings: ReadSettings, expected_names: Sequence[str]
) -> pa.Table:
    """Return the records of the sheet that `settings` select, with metadata as `read_csv` gives.

    `expected_names` is as in `detect_layout`.
    """
    with open_file(file, decompress=False) as stream:
        content = stream.read()
    cells, row_offset = read_sheet(content, file.path, settings.sheet)
    columns = _convert_cells(cells)
    layout, log = _classify_rows(file, settings, expected_names, columns, row_offset)
    line_numbers = row_offset + 1 + np.arange(len(cells))
    is_record = (line_numbers > layout.record_offset) & ~np.isin(line_numbers, log.line_numbers)
    arrays = []
    fields = []
    for index, name in layout.column_names.items():
        if layout.header and name == layout.header.fields[index]:
            # The text copy has no line breaks.
            raw_name = str(cells[layout.skip_lines - row_offset, index])
            name = raw_name.strip() if "\n" in raw_name else name
        array = columns[index].build_array(is_record)
        decimal: str | None = settings.decimal
        if array.type == pa.string():
            decimal = decimal or layout.column_decimals.get(index)
            if index in layout.dictionary_columns:
                array = array.dictionary_encode()
        arrays.append(array)
        fields.append(
            pa.field(name, array.type, metadata={DECIMAL_KEY: decimal} if decimal else None)
        )
    notes = json.dumps(log.format_notes(file.name))
    schema = pa.schema(fields, {DECIMAL_KEY: layout.decimal or "", NOTES_KEY: notes})
    return pa.Table.from_arrays(arrays, schema=schema)


@dataclass(frozen=True)
class _CellColumn:
    """One column of a sheet, in all rows.

    Attributes:
        type_codes: The index in `_CELL_TYPES` of each cell's type.
        numbers: The value of each cell with one of `_NUMBER_TYPES`, and NaN for the others.
        strings: Each cell as text, with a decimal point in numbers; null if it is empty.
    """

    cells: NDArray[np.object_]
    type_codes: NDArray[np.uint8]
    numbers: Floats
    strings: pa.Array

    def format_fields(self, decimal: str | None) -> pa.Array:
        """Return the cells as text without line breaks, with `decimal` in the numbers."""
        fields = self.strings
        if decimal == ",":
            with_commas = pc.replace_substring(fields, ".", ",")
            fields = pc.if_else(np.isnan(self.numbers), fields, with_commas)
        data_bytes = get_data_bytes(fields)
        if b"\n" in data_bytes or b"\r" in data_bytes:
            fields = pc.replace_substring_regex(fields, r"[\r\n]+", " ")
        return fields

    def build_array(self, is_record: Mask) -> pa.Array:
        """Return the cells in `is_record` in their common type, or else as tagged or plain text."""
        strings = self.strings.filter(is_record)
        numbers = self.numbers[is_record]
        is_empty = np.asarray(pc.equal(strings, "").fill_null(True))
        cell_types = _decode_types(self.type_codes[is_record][~is_empty])
        if cell_types and cell_types <= _NUMBER_TYPES:
            # Excel stores every number as a float.
            is_integer = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
            array = pa.array(numbers, from_pandas=True)
            return array.cast(pa.int64(), safe=False) if (is_integer | is_empty).all() else array
        if cell_types == {date, datetime}:  # calamine gives a date for midnight.
            cells = self.cells[is_record]
            cells[is_empty] = None
            return pa.array(cells.astype("datetime64[us]"), from_pandas=True)
        if len(cell_types) == 1 and cell_types <= _ARROW_TYPES.keys():
            return pa.array(self.cells[is_record], _ARROW_TYPES[cell_types.pop()], mask=is_empty)
        strings = pc.if_else(is_empty, None, strings)
        if cell_types.isdisjoint(_NUMBER_TYPES):
            return strings
        return tag_numbers(strings, pa.array(~np.isnan(numbers)))


def _convert_cells(cells: NDArray[np.object_]) -> list[_CellColumn]:
    """Return the columns of `cells`, whose shape is (rows, columns)."""
    # Python's objects are visited in the order of their allocation, which is several times faster.
    values = cells.ravel()
    type_bytes = bytes(map(_CODES_BY_TYPE.__getitem__, map(type, values)))
    type_codes = np.frombuffer(type_bytes, np.uint8)
    numbers = np.full(len(values), np.nan)
    text_values = values
    for cell_type in _decode_types(type_codes) - {str, NoneType}:
        has_type = type_codes == _CODES_BY_TYPE[cell_type]
        if cell_type is timedelta:
            numbers[has_type] = values[has_type] / timedelta(seconds=1)
        elif cell_type in _NUMBER_TYPES:
            numbers[has_type] = values[has_type]
        else:
            text_values = text_values.copy()
            text_values[has_type] = list(map(str, values[has_type]))
    is_number = np.isin(type_codes, [_CODES_BY_TYPE[cell_type] for cell_type in _NUMBER_TYPES])
    all_strings = pa.array(text_values, pa.large_string(), mask=is_number)
    columns = []
    for column_index in range(cells.shape[1]):
        indices = np.arange(column_index, len(values), cells.shape[1])
        strings = all_strings.take(indices).cast(pa.string())
        if is_number[indices].any():
            number_strings = format_numbers(numbers[indices][is_number[indices]])
            strings = pc.replace_with_mask(strings, is_number[indices], number_strings)
        column_cells = cells[:, column_index]
        columns.append(_CellColumn(column_cells, type_codes[indices], numbers[indices], strings))
    return columns


def _decode_types(type_codes: NDArray[np.uint8]) -> set[type]:
    return {_CELL_TYPES[code] for code in np.flatnonzero(np.bincount(type_codes))}


def _classify_rows(
    file: SourceFile,
    settings: ReadSettings,
    expected_names: Sequence[str],
    columns: Sequence[_CellColumn],
    row_offset: int,
) -> tuple[Layout, ReadLog]:
    """Apply the CSV line rules to `columns`, in a copy whose lines are numbered as Excel's rows."""
    fields = {
        str(index): column.format_fields(settings.decimal) for index, column in enumerate(columns)
    }
    csv_settings = settings.model_copy(update={"encoding": "utf-8", "delimiter": ",", "quote": '"'})
    with TemporaryDirectory(prefix="bayes-tasks-") as directory:
        path = Path(directory, "sheet.csv")
        with path.open("wb") as stream:
            stream.write(b"\n" * row_offset)
            csv.write_csv(pa.table(fields), stream, csv.WriteOptions(include_header=False))
        csv_file = file.model_copy(update={"pinned": LocalSnapshot(path=str(path))})
        return locate_records(csv_file, csv_settings, expected_names)
