"""A version of format 2 that was trained on PostgreSQL's `money` keeps reading it in cents."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayes_tasks.parsing.money import MONEY_SCALE_KEY
from bayes_tasks.prediction.model import Model
from bayes_tasks.store.migrations.json_files import edit_json
from bayes_tasks.store.migrations.version_files import migrate_model_directory

FIXTURE = Path(__file__).parent / "format-2"


@pytest.mark.parametrize(
    ("source", "trained_units_per_currency_unit"),
    [("postgresql://127.0.0.1/bank", 100), ("sqlite:///bank.db", 1), ("/srv/labelled", 1)],
)
def test_money_is_encoded_in_the_unit_of_the_training_source(
    tmp_path, source, trained_units_per_currency_unit
):
    version_directory = shutil.copytree(FIXTURE / "store/models/v1", tmp_path / "v1")
    with edit_json(version_directory / "config.json") as config:
        config["data"]["source"] = source
    schema = Model.load(migrate_model_directory(version_directory / "model")).schema
    trained_amounts = pd.read_csv(FIXTURE / "inbox/july.csv")["amount"].round()
    money_field = pa.field("amount", pa.float64(), metadata={MONEY_SCALE_KEY: "2"})
    money = pa.table(
        [trained_amounts / trained_units_per_currency_unit], schema=pa.schema([money_field])
    )

    actual = schema.encode(money).codes

    np.testing.assert_array_equal(
        actual, schema.encode(pa.table({"amount": trained_amounts})).codes
    )
