"""Parsing of numbers and labels, matching of column names, and row hashes."""

import numpy as np
import pyarrow as pa
import pytest

from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import parse_column_labels, parse_column_numbers
from bayes_tasks.parsing.read_settings import ReadSettings
from bayes_tasks.parsing.row_hashes import hash_rows

DEFAULT_SETTINGS = ReadSettings()
EXPECTED_NUMBERS = {
    " 12 ": 12,
    "+1e3": 1000,
    ".5": 0.5,
    "1,5": 1.5,
    "1,234": 1234,
    "1.234": 1.234,
    "1.234,5": 1234.5,
    "12,34,567.5": 1234567.5,
    "1\u202f234,5": 1234.5,
    "1'234.50": 1234.5,
    "$1,200": 1200,
    "-5 €": -5,
    "\u22123": -3,
    "(40)": -40,
    "40-": -40,
    "1.1%": 0.011,
    "-Infinity": -np.inf,
    **dict.fromkeys(["1,2,3", "12 34", "2024-01-02", "1-5", "V57", "0x1F", "-", "", None], np.nan),
}


def test_numbers_parse_equally_in_a_column_and_alone():
    column_result = parse_column_numbers(
        pa.table({"x": list(EXPECTED_NUMBERS)}), "x", DEFAULT_SETTINGS
    )
    single_results = [
        parse_column_numbers(
            pa.table({"x": pa.array([raw_text], pa.string())}), "x", DEFAULT_SETTINGS
        )[0]
        for raw_text in EXPECTED_NUMBERS
    ]
    np.testing.assert_equal(column_result, list(EXPECTED_NUMBERS.values()))
    np.testing.assert_equal(single_results, list(EXPECTED_NUMBERS.values()))


@pytest.mark.parametrize("values", [[10, None], [10.0, np.nan], ["10", ""], [" 10.00", "N/A"]])
def test_equal_numbers_have_one_label(values):
    assert parse_column_labels(pa.array(values), DEFAULT_SETTINGS).to_pylist() == ["10", None]


def test_labels_preserve_text_that_a_float_would_lose():
    values = ["007", "12345678901234567891", "None", "Infinity", "Na"]
    assert parse_column_labels(pa.array(values), DEFAULT_SETTINGS).to_pylist() == values


def test_normalized_names_match_only_if_unambiguous():
    assert match_columns(["Unit Price", "é"], ["e\u0301", "unit_price "]) == {
        "Unit Price": "unit_price ",
        "é": "e\u0301",
    }
    assert match_columns(["a", "A", "bc"], ["A", "Bc", "BC"]) == {"A": "A"}


def hash_columns(exact=False, **columns):
    return hash_rows(pa.table(columns), list(columns), DEFAULT_SETTINGS, exact).tolist()


def test_row_hashes_ignore_type_and_formatting():
    typed_hashes = hash_columns(a=[1, None], b=[True, False], c=pa.array([0.1, 7], pa.float32()))
    assert typed_hashes == hash_columns(C=["0.1", "007"], b=["YES", "no"], a=["1.0", "?"])
    assert hash_columns(a=["x"], b=["y"]) != hash_columns(a=["y"], b=["x"])
    assert hash_columns(a=[None, ""]) == [0, 0]
    assert len(set(hash_columns(a=np.arange(10_000) // 100, b=np.arange(10_000) % 100))) == 10_000


def test_exact_hashes_distinguish_similar_ids():
    ids = ["7", "007", "a", "A", "1.1", "1.10", "12345678901234567891", "12345678901234567892"]
    assert len(set(hash_columns(exact=True, id=ids))) == len(ids)
    assert (
        hash_columns(True, id=[7])
        == hash_columns(True, id=[7.0])
        == hash_columns(True, id=[" 7.0"])
    )


def test_stored_hashes_are_stable():
    assert hash_columns(a=["x"], b=[1.5], c=[3]) == [9350743269654440431]
    assert hash_columns(exact=True, id=["A007"]) == [5195499063245612484]
