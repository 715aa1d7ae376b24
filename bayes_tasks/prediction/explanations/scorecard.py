"""The lines of a scorecard: a base, one effect for each bin or state, and the effects of pairs.

They are read from the network that scores, and centred on the marginals that the Shapley values
use. So with two classes, a contribution is the column's line plus half of each of its pairs'.
"""

from collections.abc import Iterator
from itertools import product
from math import log
from typing import NamedTuple

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from bayes_tasks.classifiers.discriminative.classifier import DiscriminativeClassifier
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.parsing.numbers import parse_numbers
from bayes_tasks.parsing.text import to_string_array
from bayes_tasks.prediction.decision_rule import DecisionRule
from bayes_tasks.prediction.explanations.shapley import average_factor, get_class_factors
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.columns import CategoricalColumn

BASE_NAME = "(base)"
# 20 points double the odds.
POINTS_PER_LOG_ODDS = 20 / log(2)

_MISSING_VALUE = "(missing)"
_PRESENT_VALUE = "(present)"
# Adjacent bins share a line if their log odds differ only by this rounding error.
_MERGE_TOLERANCE = 1e-10


class Condition(NamedTuple):
    """It holds where `column` equals `value`, or else where `lower` <= `column` < `upper`."""

    column: str | None = None
    value: object = None
    lower: float | None = None
    upper: float | None = None


class Line(NamedTuple):
    """The `log_odds` that a class gets where both conditions hold. Only a pair has `other`."""

    condition: Condition
    other: Condition
    class_name: str
    log_odds: float

    @property
    def points(self) -> float:
        return self.log_odds * POINTS_PER_LOG_ODDS


def list_scorecard_lines(model: Model, rule: DecisionRule) -> list[Line]:
    """Return the base of `model` under the class priors of `rule`, its columns, then its pairs.

    With two classes, the lines are the log odds of the positive class, or else of the second. With
    more, each class has its own, and the probabilities are the softmax of their sums.
    """
    classifier = model.classifier
    if classifier.method != "scorecard":
        raise InputError(
            f"The {classifier.method} model is not a scorecard, and has no lines. Train with "
            "structure.method: scorecard."
        )
    assert isinstance(classifier, DiscriminativeClassifier)
    contrasts = _build_class_contrasts(model)
    return [
        Line(condition, other, class_name, float(scores @ contrast))
        for condition, other, scores in _iterate_effects(model, classifier, rule)
        for class_name, contrast in contrasts.items()
    ]


def build_scorecard_frame(model: Model, rule: DecisionRule) -> pd.DataFrame:
    """Return `list_scorecard_lines` as a frame, in which each value has its column's type."""
    names = [*Condition._fields, *(f"other_{name}" for name in Condition._fields)]
    rows = [
        (*line.condition, *line.other, line.class_name, line.log_odds, line.points)
        for line in list_scorecard_lines(model, rule)
    ]
    frame = pd.DataFrame(rows, columns=[*names, "class", "log_odds", "points"], dtype=object)
    numeric_names = ["lower", "upper", "other_lower", "other_upper", "log_odds", "points"]
    return frame.astype(dict.fromkeys(numeric_names, float))


def build_scorecard_table(model: Model, rule: DecisionRule) -> pa.Table:
    """Return `build_scorecard_frame` as an Arrow table, with the values as text."""
    frame = build_scorecard_frame(model, rule)
    text_types = dict.fromkeys(frame.select_dtypes(exclude="number"), "string")
    return pa.Table.from_pandas(frame.astype(text_types), preserve_index=False)


def _build_class_contrasts(model: Model) -> dict[str, Floats]:
    """Return, for each class that gets lines, the weights of the class scores in its log odds."""
    classes = model.classes
    if len(classes) != 2:
        return dict(zip(classes, np.eye(len(classes)), strict=True))
    positive_class = model.schema.positive or classes[1]
    return {positive_class: np.where(np.array(classes) == positive_class, 1.0, -1.0)}


def _iterate_effects(
    model: Model, classifier: DiscriminativeClassifier, rule: DecisionRule
) -> Iterator[tuple[Condition, Condition, Floats]]:
    """Yield the two conditions of each line, and its scores of shape (class_count,)."""
    factors = get_class_factors(classifier.network, classifier.target)

    def compute_effect(*variables: int) -> Floats:
        # The network's normalizers involve other variables too, but cancel in the sum.
        scores = np.sum(
            [
                average_factor(factor, model.marginals, variables)
                for factor in factors
                if set(variables).issubset(factor.variables)
            ],
            axis=0,
        )
        for axis, variable in enumerate(variables):
            means = np.tensordot(model.marginals[variable], scores, (0, axis))
            scores = scores - np.expand_dims(means, axis)
        return scores

    base_scores = compute_effect()
    if rule.prior_ratios is not None:
        base_scores = base_scores + np.log(rule.prior_ratios + 1e-300)
    yield Condition(BASE_NAME), Condition(), base_scores

    used_variables = {variable for factor in factors for variable in factor.variables}
    for name, variables in model.variables_by_column.items():
        effects = {index: compute_effect(index) for index in variables if index in used_variables}
        for condition, scores in _iterate_column_effects(model, name, effects):
            yield condition, Condition(), scores

    prior = classifier.smooth_prior
    for pair in prior.pairs:
        first, second = (prior.binning.variables[feature] for feature in pair)
        scores = compute_effect(first, second)
        first_conditions = _list_conditions(model, first, scores)
        second_conditions = _list_conditions(model, second, scores.swapaxes(0, 1))
        for (row, condition), (column, other) in product(first_conditions, second_conditions):
            yield condition, other, scores[row, column]


def _iterate_column_effects(
    model: Model, name: str, effects: dict[int, Floats]
) -> Iterator[tuple[Condition, Floats]]:
    """Yield the lines of the input column `name`, given the `effects` of its used variables.

    What its missing-value indicator adds for a present value is included in the value's line.
    """
    schema = model.schema
    variables = model.variables_by_column[name]
    if variables[-1] not in schema.indicator_indices or variables[-1] not in effects:
        missing_scores = None
    else:
        present_scores, missing_scores = effects.pop(variables[-1])
        first = variables[0]
        if first in schema.indicator_indices:
            column = schema.input_columns[name]
            value = _PRESENT_VALUE
            if isinstance(column, CategoricalColumn) and len(column.states) == 1:
                value = column.state_values[0].as_py()
            yield Condition(name, value), present_scores
        else:
            no_effect = np.zeros((schema.variables[first].state_count, 1))
            effects[first] = effects.get(first, no_effect) + present_scores
    for variable, scores in effects.items():
        for state, condition in _list_conditions(model, variable, scores):
            yield condition, scores[state]
    if missing_scores is not None:
        yield Condition(name, _MISSING_VALUE), missing_scores


def _list_conditions(model: Model, index: int, scores: Floats) -> list[tuple[int, Condition]]:
    """Return conditions that partition variable `index`, each with a state that satisfies it.

    The first axis of `scores` is the state. Adjacent ranges of equal scores are merged.
    """
    variable = model.schema.variables[index]
    column = model.schema.variable_columns[index]
    states = np.arange(variable.state_count)
    if variable.bin_edges is not None:
        lower_bounds = np.array([-np.inf, *variable.bin_edges])
    elif isinstance(column, CategoricalColumn) and column.is_count:
        counts = parse_numbers(to_string_array(variable.states), ".")
        states = counts.argsort()
        lower_bounds = np.append(-np.inf, counts[states[1:]])
    else:
        values = model.schema.decode_values(index, states).to_pylist()
        return [
            (state, Condition(variable.name, variable.states[state] if value is None else value))
            for state, value in enumerate(values)
        ]
    steps = np.abs(np.diff(scores[states].reshape(len(states), -1), axis=0)).max(axis=1)
    starts_range = np.append(True, steps > _MERGE_TOLERANCE)
    bounds = [*lower_bounds[starts_range].tolist(), np.inf]
    return [
        (state, Condition(variable.name, None, bounds[position], bounds[position + 1]))
        for position, state in enumerate(states[starts_range].tolist())
    ]
