"""The SVG diagram of a network with the posterior of each variable."""

from collections.abc import Callable

import numpy as np

from bayes_tasks.api.evidence import (
    Evidence,
    encode_evidence,
    index_by_variable,
    validate_evidence_probability,
)
from bayes_tasks.core.arrays import Floats
from bayes_tasks.inference.methods import InferenceSettings, infer_posteriors
from bayes_tasks.learning.structure.constraints import list_arcs
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.visualization.diagram import Svg, render_network_svg
from bayes_tasks.network.visualization.node_boxes import make_posterior_box
from bayes_tasks.preprocessing.schema import Schema


def draw_posteriors(
    network: BayesNet,
    schema: Schema,
    given: Evidence | None,
    do: Evidence | None,
    settings: InferenceSettings,
    predict_target: Callable[[int], Floats | None],
) -> Svg:
    """Draw `network` with its posteriors under the evidence `given` and the interventions `do`.

    `predict_target` takes a variable index, and returns the posterior to show instead of the
    network's, or None.
    """
    evidence = encode_evidence(network, schema, given, do=do)
    variable_count = len(network.variables)
    unobserved = [index for index in range(variable_count) if not evidence.is_observed(index)]
    result = infer_posteriors(evidence.network, evidence.row, unobserved, settings)
    validate_evidence_probability(result.log_evidence[0], given)
    posteriors = {}
    for index, probabilities in zip(unobserved, result.probabilities, strict=True):
        prediction = predict_target(index)
        posteriors[index] = probabilities[0] if prediction is None else prediction

    roles = dict.fromkeys(index_by_variable(network, schema, given), "given")
    roles |= dict.fromkeys(index_by_variable(network, schema, do), "set")
    boxes = []
    for index, variable in enumerate(network.variables):
        if index in posteriors:
            posterior = posteriors[index]
        elif variable.state_count:
            posterior = np.eye(1, variable.state_count, evidence.row.codes[index, 0])[0]
        else:
            posterior = np.array([evidence.row.numeric_values[index][0], 0])
        is_approximate = bool(result.approximate[0]) and index in posteriors
        role = roles.get(index, "plain")
        boxes.append(make_posterior_box(variable, posterior.tolist(), role, is_approximate))
    return render_network_svg(boxes, list_arcs(evidence.network.parents[:variable_count]))
