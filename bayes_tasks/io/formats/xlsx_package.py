"""The parts of an xlsx file, which is a zip archive of XML documents (ECMA-376)."""

import posixpath
import re
from functools import cached_property
from io import BytesIO
from xml.etree import ElementTree
from zipfile import ZipFile

from bayes_tasks.core.errors import InputError, format_items, suggest_name
from bayes_tasks.parsing.column_names import match_columns

# A sheet of this name is a note, as a README file in a directory is.
_README_NAME = re.compile(r"(?i)read[ _-]?me")


class SheetXml:
    """The XML `content` of a worksheet, whose elements may have a namespace prefix.

    It is searched with regular expressions, since parsing it in Python takes twice as long as all
    the rest of reading.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        match = re.search(rb"<([\w.-]+:|)sheetData", content)
        self._prefix = match[1] if match else b""

    def compile_pattern(self, pattern: str) -> re.Pattern[bytes]:
        """Compile `pattern`, with the prefix added to each tag such as `<c` or `</v`."""
        prefix = re.escape(self._prefix)
        return re.compile(re.sub(rb"</?(?=\w)", lambda tag: tag[0] + prefix, pattern.encode()))

    def count_end_tags(self, name: str) -> int:
        """Return the number of elements `name` that are not self-closing."""
        return self.content.count(b"</" + self._prefix + name.encode() + b">")

    def has_element(self, name: str) -> bool:
        """Return whether an element `name` occurs."""
        # A search for bytes is much faster than one for a pattern.
        offset = self.content.find(b"<" + self._prefix + name.encode())
        pattern = self.compile_pattern(rf"<{name}[\s/>]")
        return offset >= 0 and pattern.search(self.content, offset) is not None


class WorkbookPackage:
    """The parts of the workbook with the bytes `content`, which was read from `path`."""

    def __init__(self, content: bytes, path: str) -> None:
        self._path = path
        self._archive = ZipFile(BytesIO(content))
        # The names of parts are case-insensitive, and some programs write them with backslashes.
        self._member_names = {
            name.replace("\\", "/").lower(): name for name in self._archive.namelist()
        }
        self._workbook_part = self._find_part("", "officeDocument") or "xl/workbook.xml"
        self._workbook = ElementTree.fromstring(self._read_part(self._workbook_part))

    @property
    def requests_recalculation(self) -> bool:
        """Whether the program that wrote the workbook left its formulas to be calculated."""
        settings = self._workbook.iterfind("{*}calcPr")
        return any(element.get("fullCalcOnLoad") in ("1", "true") for element in settings)

    def select_sheet(self, sheet_name: str | None) -> tuple[str, SheetXml]:
        """Return the name and XML of `sheet_name`, or of the only visible sheet with values."""
        if sheet_name:
            names = list(self._sheet_parts)
            name = match_columns([sheet_name], names).get(sheet_name)
            if name is None:
                hint = suggest_name(sheet_name, names)
                raise InputError(
                    f"{self._path} has no sheet {sheet_name!r}, which `sheet` names. {hint}"
                )
            return name, SheetXml(self._read_part(self._sheet_parts[name]))
        candidates = {}
        for element in self._workbook.iterfind("{*}sheets/{*}sheet"):
            name = element.attrib["name"]
            if name in self._sheet_parts and element.get("state", "visible") == "visible":
                sheet_xml = SheetXml(self._read_part(self._sheet_parts[name]))
                if any(map(sheet_xml.has_element, ("v", "is", "f"))):
                    candidates[name] = sheet_xml
        if not candidates:
            raise InputError(f"{self._path} is empty. Export it again, or remove it.")
        data_names = [name for name in candidates if not _README_NAME.fullmatch(name)]
        if len(data_names) == 1:
            return data_names[0], candidates[data_names[0]]
        if len(candidates) > 1:
            raise InputError(
                f"{self._path} has the sheets {format_items(list(candidates))}. Name the one to "
                "read in `sheet`."
            )
        return candidates.popitem()

    def repack_sheet(self, sheet_name: str, sheet_xml: SheetXml) -> BytesIO:
        """Return an uncompressed workbook in which only `sheet_name` has a part, `sheet_xml`.

        Its zip headers are consistent too. calamine rejects a member with two different timestamps.
        """
        parts = ["_rels/.rels", self._workbook_part, _get_relationships_part(self._workbook_part)]
        parts += [self._find_workbook_part(name) for name in ("styles", "sharedStrings")]
        result = BytesIO()
        with ZipFile(result, "w") as archive:
            for part in parts:
                if part in self._member_names:
                    archive.writestr(self._member_names[part], self._read_part(part))
            archive.writestr(self._member_names[self._sheet_parts[sheet_name]], sheet_xml.content)
        result.seek(0)
        return result

    def parse_part(self, part_type: str) -> ElementTree.Element:
        """Return the root of the workbook's part of `part_type`; an empty element without one."""
        part = self._find_workbook_part(part_type)
        if part not in self._member_names:
            return ElementTree.Element(part_type)
        return ElementTree.fromstring(self._read_part(part))

    @cached_property
    def _sheet_parts(self) -> dict[str, str]:
        """The part of each worksheet, by the sheet's name. Sheets of charts are omitted."""
        parts_by_id = self._read_relationships(self._workbook_part, "worksheet")
        return {
            element.attrib["name"]: parts_by_id[value]
            for element in self._workbook.iterfind("{*}sheets/{*}sheet")
            for attribute, value in element.items()
            if attribute.endswith("}id") and value in parts_by_id
        }

    def _read_part(self, part: str) -> bytes:
        return self._archive.read(self._member_names[part])

    def _find_workbook_part(self, part_type: str) -> str:
        return self._find_part(self._workbook_part, part_type) or f"xl/{part_type.lower()}.xml"

    def _find_part(self, source_part: str, part_type: str) -> str | None:
        return next(iter(self._read_relationships(source_part, part_type).values()), None)

    def _read_relationships(self, source_part: str, part_type: str) -> dict[str, str]:
        """Return the parts of `part_type` that `source_part` refers to, by relationship id."""
        directory = f"/{posixpath.dirname(source_part)}"
        content = self._read_part(_get_relationships_part(source_part))
        targets = {
            element.attrib["Id"]: posixpath.join(directory, element.attrib["Target"])
            for element in ElementTree.fromstring(content)
            if element.get("Type", "").endswith(f"/{part_type}")
        }
        return {key: posixpath.normpath(path).lstrip("/").lower() for key, path in targets.items()}


def _get_relationships_part(part: str) -> str:
    directory, name = posixpath.split(part)
    return posixpath.join(directory, "_rels", f"{name}.rels")
