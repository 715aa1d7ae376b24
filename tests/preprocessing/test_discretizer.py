"""A model's own bins, applied to rows that were encoded with the bins of the schema."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.pipeline import ingest_table
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.preprocessing.discretizer import Discretizer

BIN_EDGES = (-1.0, 0.25, 2.0)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=300)
    return pa.table({"x": pa.array(numbers, mask=rng.random(300) < 0.1), "y": numbers > 0})


@pytest.fixture(scope="module")
def encoded_data(table):
    settings = DataSettings(target="y", test_share=0, validation_share=0, indicators=False)
    return ingest_table(table, settings)[0]


def test_transformed_partition_equals_encoding_with_the_transformed_schema(table, encoded_data):
    discretizer = Discretizer({0: BIN_EDGES})
    numbers = table["x"].to_numpy()
    expected = np.where(np.isnan(numbers), -1, np.searchsorted(BIN_EDGES, numbers, "right"))

    partition = discretizer.transform_partition(encoded_data.schema.encode(table))
    schema = discretizer.transform_schema(encoded_data.schema)

    assert_array_equal(partition.codes[0], expected)
    assert_array_equal(schema.encode(table).codes, partition.codes)
    assert schema.variables[0].states == ("< -1", "-1 to 0.25", "0.25 to 2", ">= 2")


def test_discretized_dataset_leaves_the_encoded_data_unchanged(encoded_data):
    expected = encoded_data.get_dataset(DataSplit.TRAINING)

    discretized = encoded_data.get_dataset(
        DataSplit.TRAINING, discretizer=Discretizer({0: BIN_EDGES})
    )

    assert discretized.variables[0].bin_edges == BIN_EDGES
    assert discretized.collect().codes[0].max() == len(BIN_EDGES)
    actual = encoded_data.get_dataset(DataSplit.TRAINING)
    assert actual.variables == expected.variables
    assert_array_equal(actual.collect().codes, expected.collect().codes)


def test_schema_with_the_same_edges_is_returned_unchanged(encoded_data):
    schema = encoded_data.schema
    assert Discretizer.from_variables(schema.variables).transform_schema(schema) is schema
