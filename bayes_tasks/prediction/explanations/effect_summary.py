"""Summarize over the training rows how each column and pair of columns moves the log odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.parsing.parsed_column import ParsedColumn, ParsingRules
from bayes_tasks.parsing.text import to_string_array
from bayes_tasks.prediction.decision_rule import DecisionRule
from bayes_tasks.prediction.explanations.contributions import Contributions, compute_contributions
from bayes_tasks.prediction.explanations.levels import (
    Order,
    average_by_level,
    group_rows,
    list_shown_variables,
)
from bayes_tasks.prediction.explanations.pair_effects import (
    Dependence,
    Interaction,
    find_strongest_interactions,
    measure_dependences,
)
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.columns import SourceColumn
from bayes_tasks.preprocessing.feature_extraction.lexicon import Lexicon

MISSING_LEVEL_NAME = "(missing)"
MAX_EXPLAINED_CLASSES = 3
MAX_PLOTTED_COLUMNS = 12
MAX_DIAGRAM_COLUMNS = 15

# The sample has this many values, within the limits on its rows.
_SAMPLE_VALUES = 100_000
# A model without an exact explainer scores each row twice for each column and explained class. Its
# sample has at most this many values, counted once for each column and class.
_MASKED_SAMPLE_VALUES = 1_000_000
_MIN_SAMPLE_ROWS = 300
_MAX_SAMPLE_ROWS = 5000
# The number of rows into which each code is substituted to measure its effect.
_ROWS_PER_CODE = 20
# A smaller mean contribution is rounding error.
_MIN_STRENGTH = 1e-9


class Level(StoredModel):
    """One state, bin, code or word of a column.

    Attributes:
        fraction: The fraction of the rows that have it, if that is known.
        effects: For each explained class, the column's mean contribution in those rows; None if
            the sample has no such row.
        errors: The standard errors of `effects`; empty if they were not computed.
    """

    name: str
    fraction: float | None = None
    effects: list[float | None]
    errors: list[float] = []


class Curve(StoredModel):
    """A column's contribution by its own states, or by those of a derived feature (its hour).

    Attributes:
        edges: For bins, the formatted edges between them. A level for missing values comes last.
    """

    name: str
    order: Order
    levels: list[Level]
    edges: list[str] = []


class ColumnEffect(StoredModel):
    """A column's mean absolute contribution (`strength`), and how it depends on the value.

    Attributes:
        strength: Towards `data.positive`, or else the mean over the explained classes.
        codes: The effects of its strongest codes.
        words: The weights of its strongest words in the scores of its text.
    """

    name: str
    strength: float
    curves: list[Curve]
    codes: list[Level] = []
    words: list[Level] = []


class EffectSummary(StoredModel):
    """The effects on the log odds of each of `classes`, the strongest first.

    Attributes:
        bases: The log odds of each of `classes`, to which a complete row's contributions add.
        columns: The columns that have an effect.
        interactions: Those in the log odds of the first of `classes`.
    """

    classes: list[str]
    bases: list[float]
    columns: list[ColumnEffect]
    interactions: list[Interaction]
    dependences: list[Dependence]


def summarize_effects(model: Model, dataset: Dataset) -> EffectSummary:
    """Return the effects of `model`'s columns, averaged over a sample of `dataset`."""
    class_indices = select_explained_classes(model)
    sample = dataset.collect(compute_sample_size(model))
    bases, contributions = compute_class_contributions(model, sample, class_indices)
    class_strengths = np.average(np.abs(contributions), axis=2, weights=sample.row_weights)
    mean_strengths = class_strengths.mean(axis=0)
    # A column that only separates the other classes must not rank high for the positive one.
    strengths = class_strengths[0] if model.schema.positive else mean_strengths
    column_names = list(model.variables_by_column)
    columns = []
    for rank, column_index in enumerate(np.argsort(-strengths, kind="stable")):
        if max(strengths[column_index], mean_strengths[column_index]) < _MIN_STRENGTH:
            continue
        name = column_names[column_index]
        # Standard errors take a pass over `dataset`, so only the plotted columns get them.
        error_data = dataset if rank < MAX_PLOTTED_COLUMNS else None
        curves = [
            _build_curve(model, sample, index, contributions[:, column_index], error_data)
            for index in list_shown_variables(model.schema, model.variables_by_column[name])
        ]
        effect = ColumnEffect(name=name, strength=strengths[column_index], curves=curves)
        column = model.schema.input_columns[name]
        if isinstance(column, SourceColumn) and column.strongest_values:
            if column.data_type == "text":
                effect.words = _list_word_weights(model, column, class_indices)
            else:
                effect.codes = _list_code_effects(model, sample, column, class_indices)
        columns.append(effect)
    most_complete_row = np.count_nonzero(sample.codes >= 0, axis=0).argmax()
    diagram_columns = [column.name for column in columns[:MAX_DIAGRAM_COLUMNS]]
    return EffectSummary(
        classes=[model.classes[index] for index in class_indices],
        bases=bases[:, most_complete_row].tolist(),
        columns=columns,
        interactions=find_strongest_interactions(model, class_indices[0]) if model.shapley else [],
        dependences=measure_dependences(model, sample, diagram_columns),
    )


def select_explained_classes(model: Model) -> list[int]:
    """Return the indices of the classes to explain: the positive class, then the most frequent.

    Of two classes only one is needed, which by default is the rarer.
    """
    by_frequency = np.argsort(-model.class_priors, kind="stable").tolist()
    positive = [model.classes.index(model.schema.positive)] if model.schema.positive else []
    if len(model.classes) == 2:
        return positive or [int(model.class_priors.argmin())]
    return list(dict.fromkeys(positive + by_frequency))[:MAX_EXPLAINED_CLASSES]


def compute_sample_size(model: Model) -> int:
    """Return the number of rows over which to average the contributions of `model`."""
    row_count = _SAMPLE_VALUES // len(model.schema.order)
    if not model.shapley:
        pass_count = len(model.variables_by_column) * len(select_explained_classes(model))
        row_count = min(
            row_count, _MASKED_SAMPLE_VALUES // (len(model.schema.order) * pass_count or 1)
        )
    return int(np.clip(row_count, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))


def compute_class_contributions(
    model: Model, partition: Partition, class_indices: Sequence[int]
) -> Contributions:
    """Return the contributions to each of `class_indices`, along a first axis; 0 if impossible."""
    results = [
        compute_contributions(model, partition, DecisionRule(), np.full(partition.row_count, index))
        for index in class_indices
    ]
    return Contributions(*(np.nan_to_num(arrays) for arrays in zip(*results, strict=True)))


def _build_curve(
    model: Model,
    sample: Partition,
    variable_index: int,
    contributions: Floats,
    error_data: Dataset | None,
) -> Curve:
    """Average `contributions`, shape (explained classes, rows of `sample`), by one variable.

    Missing values get a level only if the column has a missing indicator, and so an effect.
    """
    schema = model.schema
    names, indices, order, edges = group_rows(schema, sample, variable_index)
    weights = sample.row_weights
    fractions = np.bincount(indices % (len(names) + 1), weights, len(names) + 1) / weights.sum()
    effects = np.column_stack(
        [average_by_level(indices, len(names), values, weights) for values in contributions]
    )
    column = schema.variable_columns[variable_index]
    siblings = set(model.variables_by_column[column.input_name]) - {variable_index}
    indicators = siblings & schema.indicator_indices

    errors = np.zeros((len(effects), 0))
    if error_data is not None and schema.variables[variable_index].state_count:
        errors = np.zeros(effects.shape)
        is_observed = indices >= 0
        state_errors = _compute_standard_errors(model, error_data, variable_index)
        errors[indices[is_observed]] = state_errors[sample.codes[variable_index, is_observed]]
        for index in indicators:
            errors[-1] = np.hypot(*_compute_standard_errors(model, error_data, index))
    if indicators and fractions[-1]:
        names.append(MISSING_LEVEL_NAME)
    levels = [
        Level(
            name=name,
            fraction=fractions[index],
            effects=[None if np.isnan(effect) else effect for effect in effects[index]],
            errors=errors[index].tolist(),
        )
        for index, name in enumerate(names)
    ]
    return Curve(name=column.name, order=order, levels=levels, edges=list(edges))


def _compute_standard_errors(model: Model, dataset: Dataset, variable_index: int) -> Floats:
    """Return the standard error of each state's effects, shape (state_count, explained classes).

    It comes from posterior draws if `model` has them, and is otherwise that of a log ratio of
    counts in `dataset` (Woolf, 1955).
    """
    state_count = dataset.cardinalities[variable_index]
    errors = model.intervals.compute_effect_errors(variable_index, state_count, len(model.classes))
    if errors is None:
        [counts] = count_families(dataset, [(variable_index, model.classifier.target)])
        other_counts = counts.sum(axis=1, keepdims=True) - counts
        errors = np.sqrt(1 / (counts + 0.5) + 1 / (other_counts + 0.5))
    return errors[:, select_explained_classes(model)]


def _list_code_effects(
    model: Model, sample: Partition, column: SourceColumn, class_indices: Sequence[int]
) -> list[Level]:
    """Return the mean contribution of each strongest code, substituted in rows of `sample`."""
    codes = column.strongest_values
    encoded = model.schema.encode(pa.table({column.name: to_string_array(codes)}))
    encoded = encoded.take_rows(np.arange(len(codes)).repeat(_ROWS_PER_CODE))
    sample_rows = np.linspace(0, sample.row_count - 1, _ROWS_PER_CODE).astype(np.int64)
    rows = sample.take_rows(np.tile(sample_rows, len(codes)))
    variables = model.variables_by_column[column.name]
    rows.codes[variables] = encoded.codes[variables]
    numeric_values = {
        index: encoded.numeric_values[index] if index in variables else values
        for index, values in rows.numeric_values.items()
    }
    rows = replace(rows, numeric_values=numeric_values)
    contributions = compute_class_contributions(model, rows, class_indices).columns
    own_contributions = contributions[:, list(model.variables_by_column).index(column.name)]
    effects = own_contributions.reshape(len(class_indices), len(codes), -1).mean(axis=2)
    return [
        Level(name=code, effects=row) for code, row in zip(codes, effects.T.tolist(), strict=True)
    ]


def _list_word_weights(
    model: Model, column: SourceColumn, class_indices: Sequence[int]
) -> list[Level]:
    """Return the weight of each strongest word in the text's score for each of `class_indices`."""
    lexicon = column.lexicon
    assert isinstance(lexicon, Lexicon)
    words = ParsedColumn(to_string_array(column.strongest_values), ParsingRules())
    scores = lexicon.compute_scores(words, lexicon.token_weights)[:, 0]
    weights_by_class = {
        feature.derivation.class_code: scores[:, index]
        for index, feature in enumerate(column.derived_features)
        if feature.derivation
    }
    if len(model.classes) == 2:
        [(class_index, weights)] = weights_by_class.items()
        weights_by_class[int(not class_index)] = -weights
    return [
        Level(
            name=word,
            effects=[
                weights_by_class[index][word_index] if index in weights_by_class else None
                for index in class_indices
            ],
        )
        for word_index, word in enumerate(column.strongest_values)
    ]
