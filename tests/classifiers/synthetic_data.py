"""Encoded datasets with a known generating process, and classifiers fitted to them."""

from dataclasses import replace

import numpy as np

from bayes_tasks.classifiers.model_selection.selector import select_classifier
from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.structure.structural_em import complete_dataset, learn_imputation_network
from bayes_tasks.preprocessing.schema import Schema

GENERATIVE_METHODS = ["tan", "selective_nb", "kdb", "aode", "averaging"]
DEFAULT_PARAMETERS = ParameterSettings()
FEATURE_ERROR_RATES = (0.1, 0.2, 0.3)


def make_dataset(labels, *columns, **partition_fields):
    """Return a dataset of the target `y`, with `labels`, and `columns` as features x1, x2, ..."""
    codes = np.array([labels, *columns], np.int16)
    names = ["y", *(f"x{index}" for index in range(1, len(codes)))]
    states = [tuple(map(str, range(max(2, row.max() + 1)))) for row in codes]
    variables = tuple(map(Variable, names, states, strict=True))
    return Dataset(variables, [Partition(codes, **partition_fields)])


def flip_bits(bits, rate, rng):
    """Return `bits` with each one inverted with probability `rate`."""
    return bits ^ (rng.random(len(bits)) < rate)


def simulate_naive_bayes(row_count, seed=0):
    """Return data in which x1 to x3 are independent copies of y, with `FEATURE_ERROR_RATES`."""
    rng = np.random.default_rng(seed)
    y = rng.random(row_count) < 0.3
    return make_dataset(y, *(flip_bits(y, rate, rng) for rate in FEATURE_ERROR_RATES))


def simulate_parity(row_count, seed=0):
    """Return data in which y is the noisy parity of x1 to x3, and x4 is a noisy copy of y."""
    rng = np.random.default_rng(seed)
    bits = rng.random((3, row_count)) < 0.5
    y = flip_bits(bits[0] ^ bits[1] ^ bits[2], 0.05, rng)
    return make_dataset(y, *bits, flip_bits(y, 0.3, rng))


def simulate_oblique_boundary(row_count, seed):
    """Return data in which y is x1 > x2; each has three coarse bins and 10% missing values."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=row_count) + rng.normal(0, 0.2, (2, row_count))
    y = values[0] > values[1]
    values[rng.random((2, row_count)) < 0.1] = np.nan
    codes = np.where(np.isnan(values), -1, np.digitize(values, [-0.5, 0.5]))
    data = make_dataset(y, *codes, numeric_values={1: values[0], 2: values[1]})
    features = (replace(variable, bin_edges=(-0.5, 0.5)) for variable in data.variables[1:])
    return Dataset((data.variables[0], *features), data.partitions)


def select_spec(
    data, method="auto", validation=None, updatable=False, single_network=False, **settings
):
    """Return the specification of `method` for `data`, under these `structure` `settings`."""

    def get_imputed_data():
        if not data.has_missing_values:
            return data
        return complete_dataset(learn_imputation_network(data).network, data)

    schema = Schema.from_variables(data.variables, 0)
    structure = StructureSettings.parse({"method": method, **settings})
    return select_classifier(
        schema, data, validation, structure, get_imputed_data, updatable, single_network
    )


def train_classifier(data, method="auto", parameters=DEFAULT_PARAMETERS, **settings):
    """Select the structure of `method` for `data`, and fit it under `parameters`."""
    return select_spec(data, method, **settings).fit(data, 0, parameters)


def compute_log_loss(classifier, partition):
    """Return the mean log loss of `classifier` on `partition`."""
    rows = np.arange(partition.row_count)
    return -classifier.predict_log_proba(partition)[rows, partition.codes[0]].mean()
