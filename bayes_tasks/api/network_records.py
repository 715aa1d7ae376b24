"""The methods of `Network` that take or generate tables of records."""

import logging
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayes_tasks.api.bin_sampling import sample_within_bins
from bayes_tasks.api.evidence import (
    EncodedEvidence,
    Evidence,
    encode_evidence,
    index_by_variable,
    validate_evidence_probability,
)
from bayes_tasks.api.network_base import NetworkBase
from bayes_tasks.api.table_validation import validate_input_table
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference import exact, sampling
from bayes_tasks.inference.methods import InferenceSettings, infer_posteriors, is_always_exact
lazy from bayes_tasks.api.imputation import impute_with_network

logger = logging.getLogger(__name__)

# Separates the random stream of values within bins from the other streams of one seed.
_BIN_SAMPLING_STREAM = 5


class RecordsMixin(NetworkBase):
    """Batch inference, imputation and sampling."""

    def posterior(self, data: Any, target: str, **settings: Any) -> pd.DataFrame:
        """Return the posterior of one variable in each record, given the record's other values.

        Args:
            data: The records, as a DataFrame or an Arrow table.
            target: The variable's name.
            **settings: Inference settings, such as `method` and `samples`.

        Returns:
            One row per record and one column per state; NaN where the record has probability
            zero. If any row was simulated, `attrs["approximate"]` lists for each row whether it
            was, and `attrs["standard_error"]` its largest standard error.

        Raises:
            InputError: If `target` or a setting is unknown, or no column matches a variable.
        """
        target_index = self.net.get_index(target)
        inference_settings = InferenceSettings.parse(settings)
        partition = self._encode_records(data)
        attributes = {}
        if self._classifier and target_index == self._classifier.target:
            probabilities = self._predict_target(partition)
        elif (
            inference_settings.method == "auto"
            and self.net.cardinalities[target_index]
            and is_always_exact(self.net, inference_settings)
        ):
            probabilities = exact.compute_target_probabilities(self.net, partition, target_index)
        else:
            result = infer_posteriors(self.net, partition, [target_index], inference_settings)
            probabilities = result.probabilities[0]
            if simulated_count := result.approximate.sum():
                logger.warning(
                    "%d rows are approximate; `attrs` holds their standard errors.", simulated_count
                )
                attributes["approximate"] = result.approximate.tolist()
                attributes["standard_error"] = result.standard_errors[0].max(axis=1).tolist()
        row_labels = data.index if isinstance(data, pd.DataFrame) else None
        state_labels = self._labels.build_index([target_index])
        frame = pd.DataFrame(probabilities, row_labels, state_labels, copy=False)
        frame.attrs.update(attributes)
        return frame

    def log_likelihood(self, data: Any) -> Floats:
        """Return the log probability of the observed values of each record.

        Args:
            data: The records, as a DataFrame or an Arrow table.

        Returns:
            Natural logarithms, shape (row_count,); -inf where a record has probability zero.

        Raises:
            InputError: If no column matches a variable.
        """
        return exact.compute_row_log_likelihoods(self.net, self._encode_records(data))

    def impute(self, data: Any, *, marks: bool = False) -> Any:
        """Fill each missing value from its posterior, given the rest of its record.

        A category gets its mode, a binned number its median bin, and a Gaussian variable its mean.

        Args:
            data: The records, as a DataFrame or an Arrow table.
            marks: Whether to add a column `<name>_fill_probability` for each variable, or
                `<name>_fill_sd` for a Gaussian one, with the confidence of each fill.

        Returns:
            A DataFrame if `data` is one, and otherwise an Arrow table.

        Raises:
            InputError: If no column matches a variable, or one has a name that `marks` adds.
        """
        table = validate_input_table(self.schema, data)
        confidence_columns = self.net.names if marks else ()
        imputed = impute_with_network(self.schema, self.net, table, confidence_columns)
        if not isinstance(data, pd.DataFrame):
            return imputed
        original_names = {str(name): name for name in data.columns}
        return imputed.to_pandas().set_axis(data.index).rename(columns=original_names)

    def sample(
        self,
        rows: int,
        seed: int = 0,
        *,
        given: Evidence | None = None,
        do: Evidence | None = None,
        numbers: bool = False,
    ) -> pd.DataFrame:
        """Draw independent records exactly from the posterior.

        Args:
            rows: The number of records.
            seed: The random seed.
            given: The evidence, by variable name.
            do: The interventions, by variable name.
            numbers: Whether a binned variable gets numbers or dates instead of its bins' names.

        Returns:
            A categorical column for each discrete variable, and floats for each Gaussian one.

        Raises:
            InputError: If `rows` or `seed` is negative, a variable or state is unknown, or the
                evidence has probability zero.
        """
        if rows < 0 or seed < 0:
            raise InputError(f"Cannot draw {rows} rows with seed {seed}. Make both at least 0.")
        evidence = encode_evidence(self.net, self.schema, given, do=do)
        samples = _draw_samples(evidence, given, rows, seed)
        columns = {}
        for index, variable in enumerate(self.net.variables):
            if variable.state_count:
                categories = self._labels.build_index([index]).rename(None)
                columns[variable.name] = pd.Categorical.from_codes(samples.codes[index], categories)
            else:
                columns[variable.name] = samples.numeric_values[index]
        if not numbers:
            return pd.DataFrame(columns)

        fixed_values = index_by_variable(self.net, self.schema, given)
        fixed_values |= index_by_variable(self.net, self.schema, do)
        for name in self.cuts:
            index = self.net.get_index(name)
            value = fixed_values.get(index)
            if isinstance(value, Real) and evidence.is_observed(index):
                columns[name] = np.full(rows, value)
            else:
                rng = np.random.default_rng([seed, index, _BIN_SAMPLING_STREAM])
                column = self.schema.numeric_columns[index]
                columns[name] = sample_within_bins(column, samples.codes[index], rng)
        return pd.DataFrame(columns)

    def _encode_records(self, data: Any) -> Partition:
        return self.schema.encode(validate_input_table(self.schema, data))


def _draw_samples(
    evidence: EncodedEvidence, given: Evidence | None, row_count: int, seed: int
) -> Partition:
    """Draw `row_count` rows consistent with `evidence`. `given` is used only in error messages."""
    network, row, _ = evidence
    if row.codes.max() < 0:
        return sampling.sample_network(network, row_count, seed)
    validate_evidence_probability(exact.compute_row_log_likelihoods(network, row)[0], given)
    repeated_rows = row.take_rows(np.zeros(row_count, np.int64))
    return exact.sample_missing_values(network, repeated_rows, seed)
