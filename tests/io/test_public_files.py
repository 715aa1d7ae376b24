"""Public files, read as they were published."""

import pyarrow.parquet as pq
import pytest

from bayes_tasks.io.readers import read_table
from tests.model_factories import encode_records
from tests.public_data import get_public_path

EXPECTED_SHAPES = {
    "adult.data": (32_561, 15),
    "adult.test": (16_281, 15),
    "bank.csv": (4521, 17),
    "Telco-Customer-Churn.csv": (7043, 21),
    "titanic.csv": (891, 12),
    "emp_attrition.csv": (1470, 35),
    "AirQualityUCI.csv": (9357, 15),
    "SeoulBikeData.csv": (8760, 14),
    "biopics.csv": (761, 14),
    "penguins_raw.csv": (344, 17),
    "breast-cancer-wisconsin.data": (699, 11),
}
# Its only non-ASCII character is a degree sign, from which the encoding cannot be detected.
ENCODINGS = {"SeoulBikeData.csv": "cp1252"}


def read_public_file(name, **settings):
    return read_table(get_public_path(f"raw/{name}"), encoding=ENCODINGS.get(name), **settings)


@pytest.mark.parametrize("name", EXPECTED_SHAPES)
def test_public_file_has_its_documented_shape(name):
    assert read_public_file(name).shape == EXPECTED_SHAPES[name]


def test_public_files_have_their_documented_values():
    carbon_monoxide = read_public_file("AirQualityUCI.csv", missing=[-200])["CO(GT)"]
    assert (carbon_monoxide[0].as_py(), carbon_monoxide.null_count) == (2.6, 1683)
    assert "Temperature(°C)" in read_public_file("SeoulBikeData.csv").column_names
    assert read_public_file("Telco-Customer-Churn.csv")["TotalCharges"].null_count == 11


def test_parquet_from_other_writers_matches_pyarrow():
    for path in get_public_path("raw/parquet").iterdir():
        assert read_table(path).to_pylist() == pq.read_table(path).to_pylist(), path.name


@pytest.mark.slow
def test_diagnosis_codes_are_not_numeric_and_none_is_a_state():
    schema, _ = encode_records(
        read_table(get_public_path("tables/diabetes-130.csv.gz")), "readmitted"
    )
    assert schema.input_columns["diag_1"].data_type == "code"
    assert "None" in schema.input_columns["A1Cresult"].states
