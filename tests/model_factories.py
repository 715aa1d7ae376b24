"""Simulated loans, and models that are trained on them in memory."""

from functools import cache

import numpy as np
import pyarrow as pa

from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.pipeline import ingest_table
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.structure.structural_em import ImputeSettings
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.preprocessing.categoricals import mark_declared_categories
from bayes_tasks.training import pipeline


def simulate_loans(row_count, seed=0):
    """Return a table of loans. A missing Income predicts default; Age and Branch are noise."""
    rng = np.random.default_rng(seed)
    is_bad = rng.random(row_count) < 0.3
    income = np.round(rng.normal(130 - 40 * is_bad, 35))
    is_renter = rng.random(row_count) < 0.25 + 0.3 * is_bad + 0.2 * (income < 100)
    is_income_missing = rng.random(row_count) < 0.05 + 0.2 * is_bad
    home = np.where(is_renter, "rent", rng.choice(["owner", "parents"], row_count))
    job = np.where(rng.random(row_count) < 0.2 + 0.3 * is_bad, "temporary", "fixed")
    is_job_missing = rng.random(row_count) < 0.1
    age = rng.integers(18, 70, row_count)
    branch_sizes = 1 / np.arange(1, 31)
    branches = rng.choice(30, row_count, p=branch_sizes / branch_sizes.sum())
    return pa.table(
        {
            "Status": np.where(is_bad, "bad", "good"),
            "Income": pa.array(income, mask=is_income_missing),
            "Home": home,
            "Job": pa.array(job, mask=is_job_missing),
            "Age": age,
            "Branch": [f"b{branch}" for branch in branches],
        }
    )


def encode_records(data, target=None, **settings):
    """Return the schema and the dataset that ingest makes of `data`, with no rows held out."""
    settings = DataSettings.parse(
        {"target": target, "test_share": 0, "validation_share": 0} | settings
    )
    (encoded,) = ingest_table(mark_declared_categories(to_arrow(data)), settings)
    return encoded.schema, Dataset(encoded.schema.variables, encoded.blocks[DataSplit.TRAINING])


def train_model(table, method, classifier=None, target="Status", **data_settings):
    """Train `method` on `table` in memory, by the same steps as the training flow."""
    parameters = ParameterSettings()
    impute_settings = ImputeSettings()
    stages = ingest_table(table, DataSettings(target=target, **data_settings))
    imputer_fits = [pipeline.fit_imputer(stage, impute_settings) for stage in stages]
    imputers = [fit.network if fit else None for fit in imputer_fits]
    specs = pipeline.learn_structure(
        stages, imputers.__getitem__, impute_settings, StructureSettings(method=method)
    )
    holdout_classifier = pipeline.fit_parameters(stages[0], specs[0], parameters, hold_out=True)
    return pipeline.build_model(
        stages[-1],
        pipeline.fit_parameters(stages[-1], specs[-1], parameters),
        parameters,
        robust=bool(classifier and classifier.robust),
        holdout=pipeline.HoldoutFit(stages[0], holdout_classifier),
    )


@cache
def get_loan_model(method="tan", rows=3000, binning="mdl"):
    """Return a cached model of `method`, trained on `rows` simulated loans."""
    settings = ClassifierSettings(robust=True)
    return train_model(simulate_loans(rows), method, settings, positive="bad", binning=binning)


def replace_column(table, name, values):
    """Return `table` with `values` in its column `name`."""
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def decode_partition(network, partition):
    """Return `partition` as a table of the state names of `network`."""
    return pa.table(
        {
            variable.name: pa.array(variable.states).take(pa.array(codes, mask=codes < 0))
            for variable, codes in zip(network.variables, partition.codes, strict=True)
        }
    )
