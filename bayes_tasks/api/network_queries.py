"""The methods of `Network` that run inference on one set of evidence."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_tasks.api.evidence import (
    Evidence,
    encode_as_record,
    encode_evidence,
    encode_hard_evidence,
    validate_evidence_probability,
)
from bayes_tasks.api.network_base import APPROXIMATION_WARNING, NetworkBase
from bayes_tasks.api.query_results import attach_standard_error
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.inference import exact, queries
from bayes_tasks.inference.methods import InferenceResult, InferenceSettings, infer_posteriors
from bayes_tasks.inference.single_row import compute_single_row_posterior
lazy from bayes_tasks.api.posterior_diagram import draw_posteriors
lazy from bayes_tasks.network.visualization.diagram import Svg

logger = logging.getLogger(__name__)


class QueryMixin(NetworkBase):
    """Posteriors, explanations and diagrams for one set of evidence."""

    def query(
        self,
        variables: str | Sequence[str],
        given: Evidence | None = None,
        *,
        do: Evidence | None = None,
        **settings: Any,
    ) -> pd.Series:
        """Return the posterior of one variable, or the joint posterior of several.

        Args:
            variables: One variable name, or several.
            given: The evidence, by variable name.
            do: The interventions, by variable name.
            **settings: Inference settings, such as `method` and `samples`.

        Returns:
            The probabilities, indexed by state; for a Gaussian variable, its mean and variance.
            If they were simulated, `attrs["approximate"]` is true and `attrs["standard_error"]`
            lists their standard errors.

        Raises:
            InputError: If a variable, state or setting is unknown, or the evidence has
                probability zero.
        """
        targets = self._get_indices(variables)
        if not targets:
            raise InputError("The query names no variable. Name at least one in `variables`.")
        if len(targets) == 1 and do is None and not settings:
            posterior = self._query_hard_evidence(targets[0], given)
            if posterior is not None:
                return self._labels.build_series(posterior, targets)
        network, row, _ = encode_evidence(self.net, self.schema, given, targets, do)
        inference_settings = InferenceSettings.parse(settings)
        result = queries.infer_joint_posterior(network, row, targets, inference_settings)
        return self._build_posterior_series(result, 0, targets, given, do)

    def marginals(
        self,
        variables: Iterable[str] | None = None,
        given: Evidence | None = None,
        *,
        do: Evidence | None = None,
        **settings: Any,
    ) -> dict[str, pd.Series]:
        """Return the posterior of each of several variables, in one pass.

        Args:
            variables: The variable names. The default is all that are not in `given` or `do`.
            given: The evidence, by variable name.
            do: The interventions, by variable name.
            **settings: Inference settings, such as `method` and `samples`.

        Returns:
            The result of `query` for each variable, by name.

        Raises:
            InputError: As for `query`.
        """
        if variables is None:
            assignments = [values for values in (given, do) if values is not None]
            variables = [
                name for name in self.net.names if not any(name in values for values in assignments)
            ]
        targets = self._get_indices(variables)
        network, row, _ = encode_evidence(self.net, self.schema, given, targets, do)
        result = infer_posteriors(network, row, targets, InferenceSettings.parse(settings))
        return {
            network.names[target]: self._build_posterior_series(result, index, [target], given, do)
            for index, target in enumerate(targets)
        }

    def probability(
        self, given: Evidence, *, do: Evidence | None = None, log: bool = False, **settings: Any
    ) -> float:
        """Return the probability of the evidence.

        Args:
            given: The evidence, by variable name.
            do: The interventions, by variable name.
            log: Whether to return the natural logarithm.
            **settings: Inference settings, such as `method` and `samples`.

        Returns:
            The probability, or a density if `given` has a Gaussian variable. A simulated result
            has the attribute `standard_error`.

        Raises:
            InputError: If a variable, state or setting is unknown, or no simulated sample is
                consistent with the evidence.
        """
        network, row, log_scale = encode_evidence(self.net, self.schema, given, do=do)
        result = infer_posteriors(network, row, [], InferenceSettings.parse(settings))
        value = result.log_evidence[0] + log_scale
        standard_error = result.log_evidence_error[0]
        if np.isnan(value):
            validate_evidence_probability(value, given)
        if not log:
            value = np.exp(value)
            standard_error = value * standard_error
        return attach_standard_error(value, standard_error if result.approximate[0] else None)

    def most_probable(self, given: Evidence | None = None) -> tuple[dict[str, str], float]:
        """Return the most probable explanation of the evidence.

        Args:
            given: The evidence, by variable name.

        Returns:
            The most probable joint state of the unobserved discrete variables, by variable name,
            and its posterior probability.

        Raises:
            InputError: As for `query`.
        """
        evidence = encode_evidence(self.net, self.schema, given)
        log_evidence = exact.compute_row_log_likelihoods(evidence.network, evidence.row)[0]
        validate_evidence_probability(log_evidence, given)
        completion, log_joint = exact.find_most_probable_completion(evidence.network, evidence.row)
        explanation = {
            variable.name: variable.states[completion.codes[index, 0]]
            for index, variable in enumerate(self.net.variables)
            if variable.state_count and not evidence.is_observed(index)
        }
        return explanation, float(np.exp(log_joint[0] - log_evidence))

    def sensitivity(self, target: str, given: Evidence | None = None) -> pd.DataFrame:
        """Rank the unobserved discrete variables by their information about a target.

        Args:
            target: The name of a discrete variable.
            given: The evidence, by variable name.

        Returns:
            One row per variable, the most informative first. `bits` is its mutual information
            with `target`, and `share` is that as a fraction of the entropy of `target`.

        Raises:
            InputError: As for `query`.
        """
        target_index = self.net.get_index(target)
        evidence = encode_evidence(self.net, self.schema, given, [target_index])
        network, row, _ = evidence
        validate_evidence_probability(exact.compute_row_log_likelihoods(network, row)[0], given)
        candidates = [
            index
            for index, state_count in enumerate(self.net.cardinalities)
            if state_count and index != target_index and not evidence.is_observed(index)
        ]
        bits, entropy = queries.compute_information_gains(network, row, target_index, candidates)
        names = pd.Index([network.names[index] for index in candidates], name="finding")
        frame = pd.DataFrame({"bits": bits, "share": bits / (entropy or np.inf)}, names)
        return frame.sort_values("bits", ascending=False, kind="stable")

    def bayes_error(
        self, target: str, using: Iterable[str] | None = None, samples: int = 200_000, seed: int = 0
    ) -> float:
        """Return the minimum error rate with which a target can be predicted.

        Args:
            target: The name of a discrete variable.
            using: The names of the predictors. The default is all other variables.
            samples: The sample count, if the predictors have too many values to enumerate.
            seed: The seed of that simulation.

        Returns:
            The Bayes error rate. A simulated result has the attribute `standard_error`.

        Raises:
            InputError: If a variable is unknown, or `samples` or `seed` is out of range.
        """
        settings = InferenceSettings.parse({"samples": samples, "seed": seed})
        target_index = self.net.get_index(target)
        names = self.markov_blanket(target) if using is None else using
        predictors = sorted(set(self._get_indices(names)) - {target_index})
        error_rate, standard_error = queries.compute_bayes_error(
            self.net, target_index, predictors, settings.samples, settings.seed
        )
        return attach_standard_error(error_rate, standard_error)

    def draw(
        self, given: Evidence | None = None, *, do: Evidence | None = None, **settings: Any
    ) -> Svg:
        """Draw the network with the posterior of each variable as a bar chart.

        Args:
            given: The evidence, by variable name.
            do: The interventions, by variable name.
            **settings: Inference settings, such as `method` and `samples`.

        Returns:
            SVG text, which a notebook displays as an image.

        Raises:
            InputError: As for `query`.
        """

        def predict_target(index: int) -> Floats | None:
            return self._predict_with_classifier([index], given, do)

        inference_settings = InferenceSettings.parse(settings)
        return draw_posteriors(self.net, self.schema, given, do, inference_settings, predict_target)

    def _query_hard_evidence(self, target: int, given: Evidence | None) -> Floats | None:
        """Return the posterior of `target` by the single-row fast path, or None if it cannot."""
        codes = encode_hard_evidence(self.net, self.schema, given)
        if codes is None:
            return None
        posterior = compute_single_row_posterior(self.net, codes, target)
        if posterior is None:
            return None
        prediction = self._predict_with_classifier([target], given, None)
        return posterior if prediction is None else prediction

    def _predict_with_classifier(
        self, targets: list[int], given: Evidence | None, do: Evidence | None
    ) -> Floats | None:
        """Return the classifier's posterior of `targets`, or None if the network's applies."""
        classifier = self._classifier
        if not classifier or classifier.target not in targets:
            return None
        record = encode_as_record(self.schema, given)
        if record is None or do or len(targets) > 1:
            logger.warning(
                "%s Soft evidence, interventions and joint queries use it.", APPROXIMATION_WARNING
            )
            return None
        if record.codes[classifier.target, 0] >= 0:
            return None
        return self._predict_target(record)[0]

    def _build_posterior_series(
        self,
        result: InferenceResult,
        result_index: int,
        targets: list[int],
        given: Evidence | None,
        do: Evidence | None,
    ) -> pd.Series:
        """Label entry `result_index` of `result`, which is the posterior of `targets`."""
        posterior = result.probabilities[result_index][0]
        if np.isnan(posterior).any():
            validate_evidence_probability(result.log_evidence[0], given)
        prediction = self._predict_with_classifier(targets, given, do)
        if prediction is not None:
            return self._labels.build_series(prediction, targets)
        standard_errors = result.standard_errors[result_index][0] if result.approximate[0] else None
        return self._labels.build_series(posterior, targets, standard_errors)
