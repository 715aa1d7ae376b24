"""CSV exports as other programs write them: each is read correctly, or rejected by line."""

import gzip
import logging
import re

import pyarrow as pa
import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.csv import chunks
from bayes_tasks.io.readers import read_table

NAMES = ["id", "home", "amount"]
RECORDS = [(n + 1, ("rent", "own", "with parents")[n % 3], 7 * n + 10) for n in range(20)]
EXPECTED_TABLE = dict(zip(NAMES, map(list, zip(*RECORDS, strict=True)), strict=True))


def format_lines(template="{},{},{}", records=RECORDS):
    return "".join(template.format(*record) + "\n" for record in records)


HEADER, BODY = "id,home,amount\n", format_lines()
PAGE_HEADER = "\n  ID,HOME        ,AMOUNT\n----,------------,------\n"
BORDER = "+----+------+--------+\n"
TEXT_FIRST_CSV = "home,id,amount\n" + format_lines("{1},{0},{2}")
TEXT_ONLY_CSV = "town,home\n" + format_lines("Town {0},{1}")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **settings):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **settings).to_pydict()

    return read_content


COMMON_EXPORTS = {
    "psql": " id | home | amount\n----+------+-----\n"
    + format_lines(" {:2} | {} | {:4}")
    + "(20 rows)\n\n",
    "psql -A": "id|home|amount\n" + format_lines("{}|{}|{}") + "(20 rows)\nTime: 0.4 ms\n",
    "mysql": f"{BORDER}| id | home | amount |\n{BORDER}"
    + format_lines("| {} | {} | {} |")
    + f"{BORDER}20 rows in set\n",
    "markdown": "| id | home | amount |\n|--:|:--|--:|\n" + format_lines("| {} | {} | {} |"),
    "sqlcmd": "Changed database context to 'b'.\n"
    + f"{HEADER}--,----,---\n{BODY}\n(20 rows affected)\n",
    "SQL*Plus": "SQL> select id, home, amount from loans;\n"
    + "".join(PAGE_HEADER + format_lines("{:4},{:12},{:6}", RECORDS[n : n + 7]) for n in (0, 7, 14))
    + "\n20 rows selected.\n\nSQL> spool off\n",
    "COPY": "id\thome\tamount\n" + format_lines("{}\t{}\t{}") + "\\.\n",
    "sep=": "sep=;\nid;home;amount\n" + format_lines("{};{};{}"),
    "GENESIS": "Tabelle: 12411-0001\nKredite: Bund, Stichtag;;\nBund;;\nid;home;amount\n"
    + format_lines("{};{};{}")
    + '__________\n"Ab 2011:\nneue Zahlen; vorläufig"\n© Amt, 2024\nStand: 01.02.2024 / 10:00\n',
    "World Bank": '"Data Source","Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
    + '"id","home","amount",\n'
    + format_lines('"{}","{}","{}",'),
    "DataBank": HEADER + BODY + ",,\n,,\nData from database: Loans,,\nLast Updated: 06/28/2024,,\n",
    "StatCan": '"Loans, by home"\n"Frequency: Annual"\n\n'
    + TEXT_FIRST_CSV
    + '\n\nSymbol legend:\nx,suppressed\n..,not available\n\nFootnotes:\n1,"Some are rounded."\n'
    + '2,"Some, too, are late."\n\n"How to cite: Table 1."\n"https://example.org/t?pid=1"\n',
    "footnotes": TEXT_FIRST_CSV
    + "\nFootnotes,,\n1 Figures are provisional,,\nSource: ledger, 2021, p. 4\n",
    "sentence": TEXT_FIRST_CSV + "Figures are rounded, and may be late, wrong, or both.\n",
    "keyed titles": "Station,1234\nLatitude,52.1\nOperator,Met Office\n\n" + HEADER + BODY,
    "title of three": "Loans, by branch, in 2024\n" + HEADER + BODY,
    "title apart": "Loans,North,March\n\n" + HEADER + BODY,
    "comments": f"# hall 2, north, A\n{HEADER}# on\n{format_lines(records=RECORDS[:9])}# a, b, c\n"
    + format_lines(records=RECORDS[9:])
    + "# end\n",
    "section": HEADER
    + format_lines(records=RECORDS[:9])
    + "Region North,,\n"
    + format_lines(records=RECORDS[9:]),
    "Qualtrics": HEADER
    + "Id,Your home?,In 2024\n"
    + ",".join(['"{""ImportId"":""Q""}"'] * 3)
    + "\n"
    + BODY,
    "SurveyMonkey": HEADER + ",Response,Open-Ended Response\n" + BODY,
    "units": HEADER + ",,EUR\n" + BODY,
    "bracketed units": HEADER + "[-],[-],[k$]\n" + BODY,
    "summaries": HEADER + BODY + "Total,,1530\nAverage,,76.5\nMax,,143\n",
    "total apart": TEXT_FIRST_CSV + '\nGrand Total,,"1,530"\nSource: ledger\n',
    "total in another language": TEXT_FIRST_CSV + "Yhteensä,210,1530\n",
    "total without a word": HEADER + BODY + ",,1530\n",
    "total in the middle column": HEADER + BODY + ",Total,1530\n",
    "joined": HEADER
    + format_lines(records=RECORDS[:9])
    + "\ufeff"
    + HEADER
    + format_lines(records=RECORDS[9:]),
    "doubled line ends": (HEADER + BODY).replace("\n", "\r\r\n"),
    "fenced": f"```csv\n{HEADER}{BODY}```\n",
    "Hive": (HEADER + BODY).replace(",", "\x01"),
}


@pytest.mark.parametrize("chunk_bytes", [200, 1 << 20])
@pytest.mark.parametrize("name", COMMON_EXPORTS)
def test_common_export_yields_its_records(name, chunk_bytes, read_content, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    assert {
        name.lower(): values for name, values in read_content(COMMON_EXPORTS[name]).items()
    } == EXPECTED_TABLE


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ('"home" "amount"\n' + format_lines('"{}" "{}, too" {}'), ["column_1", "home", "amount"]),
        ("home\tamount\n" + format_lines("{}\t{}\t{}"), ["column_1", "home", "amount"]),
        ('"home","amount"\n' + format_lines('"r{}","{}",{}'), ["column_1", "home", "amount"]),
        ('"","home","amount"\n' + format_lines('"{}","{}",{}'), ["column_1", "home", "amount"]),
        ("name,2021,2022\n" + format_lines("n{0},{0},{2}"), ["name", "2021", "2022"]),
        ("name,2021\n" + format_lines("n{0},{2}"), ["name", "2021"]),
        (",2024-01,2024-02\n" + format_lines("n{0},{0},{2}"), ["column_1", "2024-01", "2024-02"]),
        ("2020,2021\n" + format_lines("{0},{2}"), ["2020", "2021"]),
        (
            "a,geo\\t\t2020 \t2021 \n" + format_lines("A,n{0}\t{0}.5 \t: "),
            ["a,geo\\t", "2020", "2021"],
        ),
        ("# x,y\n" + format_lines("{0},{2}"), ["# x", "y"]),
        ("#,home\n" + format_lines("{0},{1}"), ["#", "home"]),
        ("order,amount\n" + format_lines("#{0},{2}"), ["order", "amount"]),
        ("order,amount\n" + format_lines("# {0},{2}"), ["order", "amount"]),
        ("name,scores\n" + format_lines("n{0},{0};{2};3"), ["name", "scores"]),
        (format_lines("n{0};{2},5;{1}"), ["column_1", "column_2", "column_3"]),
        (format_lines("2024-01-{0:02},{2}"), ["column_1", "column_2"]),
        (format_lines("n{0},19{0:02},{2}"), ["column_1", "column_2", "column_3"]),
        (
            "Report 7,2024,North\n\ntown,home,car,pet\n" + format_lines("Town {0},{1},no,cat"),
            ["town", "home", "car", "pet"],
        ),
        (" id\n----\n" + format_lines(" {0}") + "(20 rows)\n", ["id"]),
        (TEXT_ONLY_CSV + "\nSource: the ledger\nAll of it is provisional\n", ["town", "home"]),
        ("id,address\n" + format_lines('{0},"{2} High St\nLondon, UK"'), ["id", "address"]),
        (
            "Notes\tyear\tn\n"
            + format_lines("\t19{0:02}\t{2}")
            + '"Total"\t\t1530\n"---"\n"Query Date: May 5, 2024"\n',
            ["Notes", "year", "n"],
        ),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_unusual_layout_yields_its_names_and_records(content, names, read_content):
    table = read_content(content)
    assert (list(table), len(table[names[0]])) == (names, 20)


@pytest.mark.parametrize(
    "content",
    [
        TEXT_FIRST_CSV.replace("\n", "\nann,unknown,unknown\n", 1),
        HEADER + "none yet,rent,lots\n" + BODY,
        TEXT_FIRST_CSV + "Total,9,22\n",
        TEXT_FIRST_CSV + "home,9,22\n",
        HEADER + BODY + ",hostel,22\n",
        TEXT_FIRST_CSV + "Average,3,22\n",
        TEXT_FIRST_CSV + "hostel,,\n",
        TEXT_FIRST_CSV + "hostel,10.5,70.25\n",
        TEXT_FIRST_CSV + "hostel,500,9000\n",
        TEXT_FIRST_CSV + "#N/A,,\n",
        TEXT_FIRST_CSV + "\nhostel,3,\n",
        HEADER + BODY + "x21,own,5\n",
        HEADER + BODY + "21,,\n",
        TEXT_ONLY_CSV + "Total,rent\n",
        TEXT_ONLY_CSV + "Bath,\n",
    ],
    ids=lambda content: repr(content[15:30] + content[-16:]),
)
def test_unusual_record_is_kept(content, read_content):
    assert len(read_content(content)["home"]) == 21


@pytest.mark.parametrize(
    "records",
    [
        ["a,left", "b,stayed"],
        ["a,left", "b,stayed"] * 50,
        ["a,left"] * 3 + ["b,stayed"] * 50,
        ["a,left"] + ["b,stayed"] * 5,
        ["?,left"] + ["b,stayed", "c,stayed"] * 20,
        [",left"] + [f"{age},{('left', 'stayed')[age % 2]}" for age in range(20, 40)],
        ["PC 196,S", "88391,M", "A/5 783,M", "49780,L", "1601,L", "2666,M"],
        ["88391,M", "PC 196,", "A/5 783,M", "49780,L", "1601,L", "2666,M"],
        ["Max,9", "Ann,5"],
        ["Ann,5", "Max,5"],
        ["30,ok", ",* urgent", "41,* urgent", "52,ok"],
    ],
    ids=lambda records: f"{records[0]} of {len(records)}",
)
def test_record_is_not_mistaken_for_a_header_or_note(records, read_content):
    assert len(read_content("\n".join(["plan,churn", *records, ""]))["plan"]) == len(records)


@pytest.mark.parametrize(
    ("content", "line", "setting"),
    [
        (HEADER + "Number,Where do you live?,Loan\n" + BODY, 2, "doubtful_rows"),
        (HEADER + "UInt32,String,Float64\n" + BODY, 2, "doubtful_rows"),
        (TEXT_ONLY_CSV.replace("\n", "\nWhich town?,What home?\n", 1), 2, "doubtful_rows"),
        (HEADER + BODY + "Total,,1500\n", 22, "doubtful_rows"),
        (HEADER + BODY + "Keskiarvo,,76.5\n", 22, "doubtful_rows"),
        (TEXT_FIRST_CSV + "Overall,10.5,76.5\n", 22, "doubtful_rows"),
        (TEXT_FIRST_CSV + ",10.5,76.5\n", 22, "doubtful_rows"),
        ("name,claims\n" + format_lines("n{},0") + "Total,0\n", 22, "doubtful_rows"),
        (HEADER + BODY + "\nExported by,Al,\n", 23, "doubtful_rows"),
        (TEXT_FIRST_CSV.replace("\n", "\nTotal,210,1530\n", 1), 2, "doubtful_rows"),
        ("id,home\nNumber,Your home\nInteger,Text\n" + format_lines("{},{}"), 2, "doubtful_rows"),
        (("Q1,Q2\nHome,Car\n" + format_lines("{1},no")) * 2, 2, "doubtful_rows"),
        ("order,note\n#1000,\n", 2, "doubtful_rows"),
        ("Q1,Q2\nYour home,Your car\n" + format_lines("own,no{}", RECORDS[:4]), 2, "doubtful_rows"),
        ("name,claims\nAnn,1\nBob,2\nCy,1\nDee,4\n", 5, "doubtful_rows"),
        ("name,age,children\nAnn,30,1\nBob,41,2\nMax,41,2\n", 4, "doubtful_rows"),
        (TEXT_ONLY_CSV + "Total,\n", 22, "doubtful_rows"),
        (TEXT_FIRST_CSV + ",,\nAs printed,,\n", 23, "doubtful_rows"),
        ("Q1,Q2\nHome,Car\n" + format_lines("{1},no"), 2, "doubtful_rows"),
        ("id,Which?,\n,Red,Blue\n" + format_lines("{0},Red,Blue"), 2, "doubtful_rows"),
        ("name,n\na,1\nb,2\n\n" + HEADER + BODY, 1, "skip_lines"),
        (TEXT_FIRST_CSV + "Total,200,1500\n", 22, "doubtful_rows"),
        (TEXT_FIRST_CSV + "All of these are provisional,,\n", 22, "doubtful_rows"),
        (HEADER + BODY + "Subtotal,,1530\n" + BODY, 22, "doubtful_rows"),
        (HEADER + BODY + "id,amount,home\n" + format_lines("{0},{2},{1}"), 22, "doubtful_rows"),
        (HEADER + BODY + "\nkey,town,age\n" + BODY, 23, "doubtful_rows"),
        (TEXT_ONLY_CSV + "town,car\n" + format_lines("Town {0},none"), 22, "doubtful_rows"),
        (HEADER + BODY + "#21,own,5\n" + BODY, 22, "doubtful_rows"),
        ("id,home\n1,rent\n2,own\n" + HEADER + BODY, 2, "skip_lines"),
        ("home,amount\nrent,5\n\n" + HEADER + BODY, 1, "skip_lines"),
        (HEADER + BODY + "\nid,home\n1,rent\n", 23, "skip_ragged_rows"),
        (HEADER + BODY + "21,with par", 22, "skip_ragged_rows"),
        (HEADER + BODY + "\n21", 23, "skip_ragged_rows"),
        (TEXT_FIRST_CSV + "with par", 22, "skip_ragged_rows"),
        (HEADER + '1,"rent,5\n' + BODY + '2,tv 55",6\n', 2, "quote"),
        (HEADER + BODY + '1,a,"5\n2,b,6"\n' + BODY, 22, "quote"),
        ('id,note\n1,"a\nb"\n\n2,c\n3\n4,d\n', 6, "skip_ragged_rows"),
        ("a,b,\n" + "1,2,\n" * 1200 + "1,2,3\n", 1202, "name the column"),
        ("size,10,20\n" + format_lines("n{0},{0}.5,{2}.5"), 1, "header"),
        (format_lines("{1},yes"), 1, "header"),
        ((HEADER + BODY).replace(",", "~"), 1, "delimiter"),
        ("id   amount\n---- ------\n" + format_lines("{0:4} {2:6}"), 1, "delimiter"),
        ("id amount\n" + format_lines("{0} {2},5"), 1, "delimiter"),
        ('"id,home,amount"\n' + format_lines('"{},{},{}"'), 1, "delimiter"),
    ],
    ids=lambda value: repr(str(value)[-20:]),
)
def test_ambiguous_line_is_rejected_with_its_number_and_a_setting(
    content, line, setting, read_content
):
    with pytest.raises(InputError, match=f"t.csv.*line {line:,} .*{setting}"):
        read_content(content)


def test_padded_title_is_skipped_above_a_header_that_columns_repeats(read_content):
    assert read_content("Loans,,\n" + HEADER + BODY, columns=NAMES) == EXPECTED_TABLE


def test_doubtful_rows_setting_resolves_ambiguous_lines(read_content):
    content = HEADER + "Number,Where?,Loan\n" + BODY + "Total,,1500\n"
    assert read_content(content, doubtful_rows="skip") == EXPECTED_TABLE
    assert read_content(content, doubtful_rows="keep")["amount"][::21] == ["Loan", "1500"]


def test_skipped_lines_and_files_are_logged(read_content, tmp_path, caplog):
    read_content("Loans\n\n" + HEADER + BODY + "Total,,1530\n(20 rows)\n")
    (tmp_path / "t.csv.tmp").touch()
    with caplog.at_level(logging.WARNING):
        caplog.clear()
        read_table(tmp_path)
    assert caplog.messages == [
        "Passed over as unfinished: 't.csv.tmp'.",
        "t.csv: left out line 1 (above the table); line 2 (blank); line 24 (totals); "
        "line 25 (a note).",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,note\n" + format_lines("2.1{0:02},ok") + '2.500,"1,2"\n', 2.101),
        ("x;note\n" + format_lines("2.1{0:02};{0}.5") + "2.500;7\n", 2.101),
        ("x;y\n" + format_lines("2.1{0:02};{0},5"), 2101),
        ("x;y\n" + format_lines("48.1{0:02};{0},5") + format_lines("48.{0};1"), 48.101),
        ("x;y\n" + "48.125;1,5\n" * 1100 + "48.12;1\n" * 400, 48.125),
        ("x,y\n" + format_lines('"1,2{0:02}",a') + format_lines('"{0},5",a'), 1.201),
        ("x,y\n" + format_lines('"USD 1,2{0:02}.50",a'), 1201.5),
        ("x;y\n" + format_lines("-1.2{0:02},50 EUR;a"), -1201.5),
        ("x;y\n" + format_lines("R$ {0},50;a"), 1.5),
        ("x,y\n" + format_lines("SEK10{0},1"), "SEK101"),
        ("x,y\n" + format_lines("ABC {0},1"), "ABC 1"),
    ],
    ids=lambda value: repr(str(value)[:24]),
)
def test_decimal_separator_is_inferred_per_column(content, expected, read_content):
    assert read_content(content)["x"][0] == expected


@pytest.mark.parametrize(
    "content",
    [
        "x,ticked\n" + format_lines('2.1{0:02},"{0},4"'),
        "x;a;b\n" + format_lines("2.1{0:02};{0},5;{0}.5"),
        "x;note\n" + format_lines("2.1{0:02};ok") + "2.500;1,2\n",
        "x,y\n" + format_lines("2.1{0:02},a") + '"1,2",a\n',
    ],
)
def test_ambiguous_decimal_separator_is_rejected(content, read_content):
    with pytest.raises(InputError, match=r"column 'x' holds '2.101'.*`decimal`"):
        read_content(content)
    assert read_content(content, decimal=".")["x"][0] == 2.101


def test_escaped_quotes_may_first_occur_after_the_sample(read_content):
    assert (
        read_content("a,b\n" + "1,x\n" * 1100 + '2,"say \\"hi\\", Al"\n')["b"][-1] == 'say "hi", Al'
    )


def test_wide_table_is_found_below_many_comments(read_content):
    rows = [range(n, n + 500) for n in range(40)]
    body = "".join("\t".join(map(str, row)) + "\n" for row in rows)
    table = read_content(
        "# a remark, with a comma\n" * 400 + "\t".join(f"x{n}" for n in rows[0]) + "\n" + body
    )
    assert (len(table), table["x499"][-1]) == (500, 538)


def make_feather_bytes():
    sink = pa.BufferOutputStream()
    pa.ipc.new_file(sink, pa.schema({"a": pa.int8()})).close()
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("content", "description"),
    [
        ('[\n  {\n    "id": 1,\n    "home": "rent"\n  }\n]', "JSON"),
        ('{"id": 1}\n{"id": 2}\n'.encode("utf-16"), "JSON"),
        ("[[1, 2], [3, 4]]", "JSON"),
        ("\n<!doctype html><p>Sign in, please", "a web page"),
        ("% loans\n@relation loans\n@data\n1,a\n", "a Weka ARFF file"),
        (b"SQLite format 3\0" + bytes(99), "not text, but application/x-sqlite3"),
        (gzip.compress(b"a,b", mtime=0), "not text, but application/gzip"),
        (make_feather_bytes(), "not text, but application/vnd.apache.arrow.file"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_error_names_the_actual_format(content, description, read_content):
    with pytest.raises(InputError, match=re.escape(f"t.csv is {description}")):
        read_content(content)
