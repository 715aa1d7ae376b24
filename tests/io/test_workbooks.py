"""Excel sheets: cell types, merged cells, formulas, number formats, size and packaging."""

import re
import tracemalloc
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from bayes_tasks import InputError, read_table

ROWS = [["id", "amount"], *([f"L{index}", 100 + 7 * index] for index in range(20))]
EXPECTED_TABLE = {name: list(values) for name, *values in zip(*ROWS, strict=True)}
SHEET_PART = "xl/worksheets/sheet1.xml"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.xlsx"


def write_sheet(path, rows=ROWS, cells=None, formats=None, merged_ranges=()):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row in rows:
        sheet.append(row)
    for reference, value in (cells or {}).items():
        sheet[reference] = value
    for reference, number_format in (formats or {}).items():
        sheet[reference].number_format = number_format
    for merged_range in merged_ranges:
        sheet.merge_cells(merged_range)
    workbook.save(path)
    return path


def edit_part(path, pattern, replacement, part=SHEET_PART):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[part], count = re.subn(pattern, replacement, parts.get(part, ""))
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def add_namespace_prefix(path):
    """Write the sheet as the Open XML SDK does, with a prefix on every element."""
    edit_part(path, r"<(/?)(?=\w)", r"<\1x:")
    edit_part(path, "xmlns=", "xmlns:x=")


def test_columns_keep_their_cell_types(path):
    expected = {
        "count": [3, None, -(10**15)],
        "rate": [2.125, 1e20, 1.0],
        "paid": [True, None, False],
        "day": [date(2026, 2, 1), None, date(1999, 12, 31)],
        "moment": [datetime(2026, 2, 1), None, datetime(2026, 2, 1, 8, 30)],
        "opens": [time(8, 30), None, time(17)],
        "unit\nnote": ["two\nlines", 'C:\\ "a"\\', None],
    }
    columns = expected | {"wait": [timedelta(hours=30), None, timedelta(seconds=1.5)]}
    write_sheet(path, [list(columns), *zip(*columns.values(), strict=True)])
    assert read_table(path, decimal=",").to_pydict() == expected | {"wait": [108_000, None, 1.5]}


def test_messages_number_rows_as_excel_does(path, caplog):
    rows = [[], [], ["id", "amount"], ["first\nloan", 100], *ROWS[2:], ["Total", 3330]]
    assert read_table(write_sheet(path, rows)).num_rows == 20
    assert "lines 1-2 (blank); line 24 (totals)" in caplog.text


def test_merged_cell_has_its_value_in_each_row_and_a_merged_title_is_skipped(path):
    records = [[None, 7, "pen"], [None, None, "ink"], [None, 8, "cap"], [None, None, "blue pen"]]
    rows = [[None, "Orders"], [], [None, "order", "item"], *records]
    write_sheet(path, rows, merged_ranges=["B1:C2", "B4:B5", "B6:B9", "F1:F2"])
    assert read_table(path).to_pydict() == {
        "order": [7, 7, 8, 8],
        "item": ["pen", "ink", "cap", "blue pen"],
    }


@pytest.mark.parametrize("has_prefix", [False, True])
@pytest.mark.parametrize(
    "children", ["<f>1+1</f>", "<f>1+1</f><v/>", '<f t="shared" si="0"/>', "<f>1+1</f><v>0</v>"]
)
def test_formula_without_a_result_is_rejected(children, has_prefix, path):
    edit_part(write_sheet(path), "<v>107</v>", children)
    if has_prefix:
        add_namespace_prefix(path)
    with pytest.raises(InputError, match=r"t.xlsx, sheet 'Sheet': cell B3 has a formula"):
        read_table(path)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('<c r="B3"><f>1+1</f><v>2</v></c>', 2),
        ('<c r="B3"><f>1-1</f><v>0</v></c>', 0),
        ('<c r="B3" t="str"><f>""</f><v></v></c>', None),
        ('<c r="B3" t="e"><f>1/0</f><v>#DIV/0!</v></c>', None),
    ],
)
def test_calculated_formula_yields_its_result(cell, expected, path):
    edit_part(write_sheet(path), '<c r="B3".*?</c>', cell)
    edit_part(path, 'fullCalcOnLoad="1"', "", "xl/workbook.xml")
    assert read_table(path)["amount"].to_pylist()[:3] == [100, expected, 114]


@pytest.mark.parametrize("has_prefix", [False, True])
@pytest.mark.parametrize(
    ("number_format", "value", "expected"),
    [
        ("00000", 501, "00501"),
        ("00000;@", 1234567, 1234567),
        (r"00000\-0000", 21341234, "02134-1234"),
        ('000"-"00"-"0000', 1234, "000-00-1234"),
        ("00000", 2.125, 2.125),
        ("00000", -5, -5),
        ("00.00", 5, 5),
        ("#,##0", 5, 5),
    ],
)
def test_zero_padded_format_keeps_its_zeros(number_format, value, expected, has_prefix, path):
    write_sheet(path, cells={"B3": value}, formats={"B3": number_format, "D30": number_format})
    if has_prefix:
        add_namespace_prefix(path)
    assert read_table(path, decimal=",")["amount"][1].as_py() == expected


def test_unknown_sheet_is_rejected_even_if_there_is_only_one(path):
    with pytest.raises(InputError, match=r"no sheet 'March'.*'Sheet'"):
        read_table(write_sheet(path), sheet="March")


def test_readme_sheet_is_read_only_if_it_is_named(path):
    workbook = openpyxl.load_workbook(write_sheet(path))
    workbook.create_sheet("Read me", 0).append(["remark"])
    workbook.save(path)
    assert read_table(path).to_pydict() == EXPECTED_TABLE
    assert read_table(path, sheet="Read me").column_names == ["remark"]


@pytest.mark.parametrize("cells", [{}, {"B2": " "}])
def test_empty_workbook_is_rejected(cells, path):
    write_sheet(path, [], cells)
    for sheet in (None, "Sheet"):
        with pytest.raises(InputError, match="is empty"):
            read_table(path, sheet=sheet)


def test_local_zip_headers_may_have_other_timestamps(path):
    content = bytearray(write_sheet(path).read_bytes())
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            content[member.header_offset + 10 : member.header_offset + 14] = bytes(4)
    path.write_bytes(content)
    assert read_table(path).to_pydict() == EXPECTED_TABLE


def test_cells_may_lack_references(path):
    edit_part(write_sheet(path), r' r="\w+"', "")
    assert read_table(path).to_pydict() == EXPECTED_TABLE


@pytest.mark.parametrize("has_prefix", [False, True])
@pytest.mark.parametrize(
    "cell",
    [
        '<c r="AZ100000" s="0"/>',
        '<c r="AZ100000" t="inlineStr"><is><t xml:space="preserve"> \u00a0</t></is></c>',
        '<c t="s" r="AZ100000"><v>0</v></c>',
        '<c r="AZ100000" t="str"><f>""</f><v></v></c>',
    ],
)
def test_distant_blank_cell_costs_no_memory(cell, has_prefix, path):
    edit_part(write_sheet(path), "</sheetData>", f'<row r="100000">{cell}</row></sheetData>')
    edit_part(path, r"(?s)\A.*\Z", "<sst><si><t> </t></si></sst>", "xl/sharedStrings.xml")
    if has_prefix:
        add_namespace_prefix(path)
    read_table(path)  # Imports and kernels are loaded before memory is traced.
    tracemalloc.start()
    try:
        assert read_table(path).to_pydict() == EXPECTED_TABLE
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_distant_value_is_rejected_with_its_position(path):
    with pytest.raises(InputError, match=r"43 values.* column AZ and row 100,000.* 1,000,000"):
        read_table(write_sheet(path, cells={"AZ100000": "x"}))
