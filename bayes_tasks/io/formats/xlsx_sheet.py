"""The cells of one sheet of an xlsx file, as its user sees them.

calamine decodes the values. It reports neither formulas nor number formats, and allocates the whole
rectangle around a sheet's cells, so the sheet's XML is searched for these first.
"""

import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.extras import import_optional_dependency
from bayes_tasks.io.formats.xlsx_package import SheetXml, WorkbookPackage
from bayes_tasks.io.limits import MAX_SHEET_AREA_PER_VALUE, MAX_SPARSE_SHEET_AREA

# A smaller or denser rectangle costs less to read than to search for blank cells.
_MIN_TRIMMED_AREA = 10_000
_MAX_UNTRIMMED_AREA_PER_CELL = 3
# Two or more zeros, perhaps in groups, as in `00000` or `000\-00\-0000`.
_ZERO_PADDED_FORMAT = re.compile(r"\(?0[-() 0]*0")
_FORMAT_MARKUP = re.compile(r'\[[^\]]*\]|["\\]|_.|;.*')
_REFERENCE_ATTRIBUTE = r"""\sr=["']([A-Z]+)(\d+)["']"""
# A KeyError is an absent part, and a RuntimeError an encrypted one.
_PACKAGE_ERRORS = (BadZipFile, EOFError, KeyError, ParseError, RuntimeError, zlib.error)


class Sheet(NamedTuple):
    """The rectangle around the cells of a sheet.

    Attributes:
        cells: Python objects of shape (rows, columns); None for an empty cell or an error.
        row_offset: The number of empty rows above it.
    """

    cells: NDArray[np.object_]
    row_offset: int


class _Extent(NamedTuple):
    """The last column's letters, the last row's number and the count of the cells with content."""

    last_column: bytes
    last_row: int
    cell_count: int

    @property
    def area(self) -> int:
        """The number of cells from A1 on, empty ones included."""
        return _parse_column_number(self.last_column) * self.last_row


def read_sheet(content: bytes, path: str, sheet_name: str | None) -> Sheet:
    """Return the sheet `sheet_name`, or else the only visible one with values, of a workbook.

    Args:
        content: The bytes of the file.
        path: Its location, for error messages.
    """
    calamine = import_optional_dependency("python_calamine", "excel", f"The workbook {path}")
    try:
        package = WorkbookPackage(content, path)
        sheet_name, sheet_xml = package.select_sheet(sheet_name)
        location = f"{path}, sheet {sheet_name!r}"
        _check_formulas(sheet_xml, package.requests_recalculation, location)
        sheet_xml = _limit_area(sheet_xml, package, location)
        padded_cells = list(_find_zero_padded_cells(sheet_xml, package))
        has_merged_cells = b"mergeCell" in sheet_xml.content
        workbook = calamine.CalamineWorkbook.from_filelike(
            package.repack_sheet(sheet_name, sheet_xml)
        )
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=has_merged_cells)
    except (*_PACKAGE_ERRORS, calamine.CalamineError) as error:
        raise InputError(
            f"{path} is not a valid workbook, or has a password ({error}). Save it again."
        ) from None
    if not sheet.start:
        raise InputError(f"{location} is empty. Export it again, or name another in `sheet`.")
    cells = np.array(sheet.to_python(empty_as_none=True), object)
    top, left = sheet.start
    rows = range(top, top + cells.shape[0])
    columns = range(left, left + cells.shape[1])
    for row, column, number_format in padded_cells:
        if row in rows and column in columns:
            index = row - top, column - left
            cells[index] = _pad_with_zeros(cells[index], number_format)
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges if has_merged_cells else []:
        if first_row in rows and column in columns:
            # Only the first column is filled, so that a title across the table stays one value.
            merged_cells = cells[first_row - top : last_row - top + 1, column - left]
            merged_cells[:] = cells[first_row - top, column - left]
    return Sheet(cells, top)


def _check_formulas(sheet_xml: SheetXml, requests_recalculation: bool, location: str) -> None:
    """Raise an `InputError` if a formula of `sheet_xml` has no cached value.

    XlsxWriter stores the placeholder 0 for every formula, and sets `requests_recalculation`.
    """
    if not sheet_xml.has_element("f"):
        return
    pattern = r"<c\b([^>]*+)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(<(?:\w+:)?(?:v|is)\b[^>]*>)?([^<]*)"
    formulas = sheet_xml.compile_pattern(pattern).findall(sheet_xml.content)
    has_placeholders = requests_recalculation and all(value == b"0" for *_, value in formulas)
    for attributes, value_tag, value in formulas:
        # The result of a formula may be an empty string.
        has_result = value.strip() or (value_tag and b"str" in attributes.lower())
        if has_placeholders or not has_result:
            reference = re.search(_REFERENCE_ATTRIBUTE, attributes.decode(errors="replace"))
            cell = f"cell {reference[1]}{reference[2]}" if reference else "a cell"
            raise InputError(
                f"{location}: {cell} has a formula that was never calculated. Open the workbook "
                "in a spreadsheet program and save it, or write values instead of formulas."
            )


def _limit_area(sheet_xml: SheetXml, package: WorkbookPackage, location: str) -> SheetXml:
    """Return `sheet_xml`, without its blank cells if its rectangle is mostly empty.

    Raises:
        InputError: The rectangle from A1 to the last value exceeds the limits on its area.
    """
    for exact in (False, True):
        extent = _measure_extent(sheet_xml, exact)
        if extent.area <= max(_MIN_TRIMMED_AREA, _MAX_UNTRIMMED_AREA_PER_CELL * extent.cell_count):
            return sheet_xml
    trimmed_xml = _remove_blank_cells(sheet_xml, package)
    extent = _measure_extent(trimmed_xml, exact=True)
    max_area = max(MAX_SPARSE_SHEET_AREA, MAX_SHEET_AREA_PER_VALUE * extent.cell_count)
    if extent.area > max_area:
        raise InputError(
            f"{location} has only {extent.cell_count:,} values, but they reach to column "
            f"{extent.last_column.decode()} and row {extent.last_row:,}. The limit for such a "
            f"sheet is {max_area:,} cells. Delete the values outside the table."
        )
    return trimmed_xml


def _measure_extent(sheet_xml: SheetXml, exact: bool) -> _Extent:
    """Return the extent of the cells of `sheet_xml`, apart from those that have only a style.

    Unless it is `exact`, the last column is Z or a later one, which is several times faster.
    """
    tag_end = r"""["'][^<>]*+(?<!/)>"""
    # Rows are stored in ascending order, and this search goes backwards from the end.
    last_cell_pattern = rf"""(?s).*<c\s[^>]*?(?<=\s)r=["'][A-Z]+(\d++){tag_end}"""
    last_cell = sheet_xml.compile_pattern(last_cell_pattern).match(sheet_xml.content)
    if not last_cell:
        return _Extent(b"A", 0, 0)
    min_letter_count = 1 if exact else 2
    column_pattern = rf"""r=["']([A-Z]{{{min_letter_count},}}+)\d++{tag_end}"""
    columns = set(sheet_xml.compile_pattern(column_pattern).findall(sheet_xml.content))
    last_column = max(columns, key=_parse_column_number, default=b"Z")
    return _Extent(last_column, int(last_cell[1]), sheet_xml.count_end_tags("c"))


def _remove_blank_cells(sheet_xml: SheetXml, package: WorkbookPackage) -> SheetXml:
    """Return `sheet_xml` without the cells whose value is empty or only white space."""
    blank_string_indices = {
        str(index)
        for index, element in enumerate(package.parse_part("sharedStrings").iterfind("{*}si"))
        if not "".join(element.itertext()).strip()
    }
    markup_pattern = sheet_xml.compile_pattern(r"<f\b[^>]*>[^<]*</f>|<[^>]*>|&#(?:9|10|13|160);")

    def remove_if_blank(cell: re.Match[bytes]) -> bytes:
        attributes, children = cell.groups()
        value = markup_pattern.sub(b"", children).decode(errors="replace").strip()
        is_shared_string = b'"s"' in attributes or b"'s'" in attributes
        is_blank = not value or (is_shared_string and value in blank_string_indices)
        return b"" if is_blank else cell[0]

    cell_pattern = sheet_xml.compile_pattern(r"(?s)<c(\s[^>]*+)(?<!/)>(.*?)</c>")
    return SheetXml(cell_pattern.sub(remove_if_blank, sheet_xml.content))


def _find_zero_padded_cells(
    sheet_xml: SheetXml, package: WorkbookPackage
) -> Iterator[tuple[int, int, str]]:
    """Yield the 0-based row and column of each cell with a format like `00000`, and that format."""
    styles = package.parse_part("styles")
    formats_by_id = {
        element.get("numFmtId"): _FORMAT_MARKUP.sub("", element.get("formatCode", ""))
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    formats_by_style = {}
    for style_index, element in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        number_format = formats_by_id.get(element.get("numFmtId"), "")
        if _ZERO_PADDED_FORMAT.fullmatch(number_format):
            formats_by_style[style_index] = number_format
    if not formats_by_style:
        return
    style_indices = "|".join(map(str, formats_by_style))
    pattern = rf"""<c(?=[^>]*?\ss=["']({style_indices})["'])[^>]*?{_REFERENCE_ATTRIBUTE}"""
    for style, column, row in sheet_xml.compile_pattern(pattern).findall(sheet_xml.content):
        yield int(row) - 1, _parse_column_number(column) - 1, formats_by_style[int(style)]


def _pad_with_zeros(value: Any, number_format: str) -> Any:
    """Return a non-negative integer `value` as `number_format` shows it; any other as it is."""
    if type(value) not in (int, float) or value < 0 or value % 1:
        return value
    width = number_format.count("0")
    digits = f"{int(value):0{width}}"
    # The first placeholder takes any digits beyond the format's width.
    return number_format.replace("0", "{}").format(digits[: 1 - width], *digits[1 - width :])


def _parse_column_number(letters: bytes) -> int:
    """Return the 1-based number of the column with `letters`: 1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
