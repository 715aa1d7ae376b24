"""The demo file, in other formats and dialects, must give the original's codes and row hashes."""

import csv
import gzip
import io
import unicodedata
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.readers import read_batches
from bayes_tasks.parsing.row_hashes import hash_rows
from bayes_tasks.preprocessing.profiler import TableProfile
from bayes_tasks.preprocessing.schema_inference import infer_schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

DEMO = Path(__file__).parents[2] / "data/credit/labelled/loans-1.csv"
SETTINGS = SchemaSettings(target="Status", id=["applicant"])


def load_demo_rows():
    """Return the demo's rows plus columns with fractions and accents, which it lacks."""
    header, *rows = csv.reader(DEMO.read_text().splitlines()[:601])
    towns = ["Besançon", "Genève, rive gauche", "Orléans"]
    records = [[*row, f"{int(row[-1]) * 1.25:.2f}", towns[n % 3]] for n, row in enumerate(rows)]
    return [[*header, "Gross", "Propriété"], *records]


HEADER, *RECORDS = ROWS = load_demo_rows()


def format_csv(rows=ROWS, delimiter=",", newline="\n", quoting=csv.QUOTE_MINIMAL):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(
        rows
    )
    return content.getvalue()


def map_values(transform):
    return [
        HEADER,
        *([row[0], *(transform(value, n) for value in row[1:])] for n, row in enumerate(RECORDS)),
    ]


def map_numbers(transform):
    return map_values(lambda value, _: transform(float(value)) if value[:1].isdigit() else value)


def format_decimal_comma(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def to_parquet(**options):
    frame = pd.read_csv(io.StringIO(format_csv()), **options)
    return frame.to_parquet()


VARIANTS = {
    "semicolons.csv": lambda: format_csv(delimiter=";"),
    "tabs.tsv": lambda: format_csv(delimiter="\t"),
    "pipes.TXT": lambda: format_csv(delimiter="|"),
    "quoted.CSV": lambda: format_csv(quoting=csv.QUOTE_ALL),
    "crlf.csv": lambda: format_csv(newline="\r\n"),
    "cr.csv": lambda: format_csv(newline="\r"),
    "bom.csv": lambda: format_csv().encode("utf-8-sig"),
    "utf-16.csv": lambda: format_csv(delimiter="\t", newline="\r\n").encode("utf-16"),
    "utf-16-be.csv": lambda: format_csv().encode("utf-16-be"),
    "decomposed.csv": lambda: unicodedata.normalize("NFD", format_csv()),
    "gzip.CSV.GZ": lambda: gzip.compress(format_csv().encode()),
    "zstd.csv.zst": lambda: pa.compress(format_csv().encode(), "zstd", asbytes=True),
    "title.csv": lambda: "Loans, first quarter\n\n" + format_csv(delimiter=";"),
    "padded-title.csv": lambda: format_csv([["Loans", *[""] * 16], [""] * 17, *ROWS], ";"),
    "units.csv": lambda: format_csv([HEADER, [*[""] * 13, "EUR", "EUR", "EUR", ""], *RECORDS]),
    "blank-rows.csv": lambda: format_csv([*ROWS[:9], [], [" "], [""] * 17, *ROWS[9:], [""] * 17]),
    "empty-columns.csv": lambda: format_csv([[*row, "", ""] for row in ROWS]),
    "reordered.csv": lambda: format_csv([row[::-1] for row in ROWS]),
    "header-case.csv": lambda: format_csv([[f" {name.upper()} " for name in HEADER], *RECORDS]),
    "spaces.csv": lambda: format_csv(map_values(lambda value, _: f" {value} ")),
    "upper-case.csv": lambda: format_csv(map_values(lambda value, _: value.upper())),
    "mixed-case.csv": lambda: format_csv(
        map_values(lambda value, n: value if n % 4 else value.title())
    ),
    "missing-tokens.csv": lambda: format_csv(
        map_values(lambda value, n: value or ["?", "NA", "null", "#N/A"][n % 4])
    ),
    "floats.csv": lambda: format_csv(map_numbers(str)),
    "thousands.csv": lambda: format_csv(map_numbers("{:,}".format)),
    "decimal-commas.csv": lambda: format_csv(map_numbers(format_decimal_comma), ";"),
    "typed.parquet": to_parquet,
    "text.PARQUET": lambda: to_parquet(dtype=str),
    "categories.parquet": lambda: to_parquet(dtype="category"),
}
VARIANTS_WITH_SETTINGS = {
    "windows.csv": (lambda: format_csv().encode("cp1252"), {"encoding": "cp1252"}),
    "headless.csv": (lambda: format_csv(RECORDS), {"columns": HEADER}),
    "sentinel.csv": (
        lambda: format_csv(map_values(lambda value, _: value or "-200")),
        {"missing": [-200]},
    ),
}


def read_and_infer_schema(directory, name, content, settings):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    tables = list(read_batches(find_files(directory / name)[0], settings))
    return tables, infer_schema(
        reduce(add, (TableProfile.from_table(t, settings) for t in tables)), settings
    )


@pytest.mark.parametrize("name", [*VARIANTS, *VARIANTS_WITH_SETTINGS])
@pytest.mark.slow
def test_variant_yields_the_codes_and_hashes_of_the_original(name, tmp_path):
    content, options = VARIANTS_WITH_SETTINGS.get(name) or (VARIANTS[name], {})
    settings = SchemaSettings.parse(SETTINGS.model_dump() | options)
    clean_settings = settings.model_copy(update={"encoding": None})
    (clean,), clean_schema = read_and_infer_schema(
        tmp_path, "clean.csv", format_csv(), clean_settings
    )
    (variant,), schema = read_and_infer_schema(tmp_path, name, content(), settings)
    expected = clean_schema.encode(clean)

    for partition in (schema.encode(variant), clean_schema.encode(variant), schema.encode(clean)):
        np.testing.assert_array_equal(partition.codes, expected.codes)
        np.testing.assert_equal(partition.numeric_values, expected.numeric_values)
    np.testing.assert_equal(*(hash_rows(t, HEADER, settings) for t in (variant, clean)))
