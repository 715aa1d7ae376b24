"""Attribute a row's log odds of one class, against all other classes, to its columns."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from bayes_tasks.core.arrays import Codes, Floats, Ints
from bayes_tasks.core.parallel import make_slices, parallel_map
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.exact import find_most_probable_completion
from bayes_tasks.prediction.decision_rule import DecisionRule
from bayes_tasks.prediction.explanations.one_vs_rest import OneVsRestExplainer, compute_log_odds
from bayes_tasks.prediction.explanations.shapley import ShapleyExplainer
from bayes_tasks.prediction.model import Model

# A table with zeros can make a class certain. Infinite log odds are replaced by this value, at
# which the probability rounds to 1.
_CERTAIN_LOG_ODDS = 36.0
# The number of class scores that each thread holds in memory at once.
_SCORES_PER_CHUNK = 1_000_000


class Contributions(NamedTuple):
    """Terms that add up to each row's log odds.

    Attributes:
        base: Shape (row_count,).
        columns: Shape (column_count, row_count), in the order of `Model.variables_by_column`.
    """

    base: Floats
    columns: Floats


def compute_contributions(
    model: Model, partition: Partition, rule: DecisionRule, class_indices: Ints
) -> Contributions:
    """Return the contributions to each row's log odds of its class in `class_indices`.

    The log odds are those under the class priors of `rule`. An impossible row has NaN.
    """
    evidence = model.classifier.missing_patterns.mask_unseen_patterns(partition)
    class_count = len(model.classes)
    column_count = len(model.variables_by_column)
    log_prior_ratios = np.zeros(class_count)
    if rule.prior_ratios is not None:
        log_prior_ratios = np.log(rule.prior_ratios + 1e-300)
    base = np.empty(evidence.row_count)
    columns = np.empty((column_count, evidence.row_count))
    explainer: ShapleyExplainer | OneVsRestExplainer | None = model.shapley
    if explainer and class_count > 2:
        explainer = _get_one_vs_rest_explainer(model, tuple(log_prior_ratios))
    attribute = partial(_attribute_by_tables, explainer) if explainer else _attribute_by_masking

    def attribute_chunk(rows: slice) -> None:
        chunk = evidence.take_rows(rows)
        base[rows], columns[:, rows] = attribute(
            model, chunk, log_prior_ratios, class_indices[rows]
        )

    chunk_size = 1 + _SCORES_PER_CHUNK // (class_count * (column_count + 1))
    parallel_map(attribute_chunk, make_slices(evidence.row_count, chunk_size))
    return Contributions(base, columns)


@lru_cache(maxsize=2)
def _get_one_vs_rest_explainer(
    model: Model, log_prior_ratios: tuple[float, ...]
) -> OneVsRestExplainer:
    """Return an explainer whose features are each column's value, and its missing indicator."""
    assert model.shapley
    indicators = model.schema.indicator_indices
    features = []
    for variables in model.variables_by_column.values():
        used_variables = [
            index for index in variables if index in model.shapley.factors_by_variable
        ]
        features.append([index for index in used_variables if index not in indicators])
        features.append([index for index in used_variables if index in indicators])
    return OneVsRestExplainer(
        model.classifier.network,
        model.classifier.target,
        list(filter(None, features)),
        model.marginals,
        np.array(log_prior_ratios),
    )


def _attribute_by_tables(
    explainer: ShapleyExplainer | OneVsRestExplainer,
    model: Model,
    evidence: Partition,
    log_prior_ratios: Floats,
    class_indices: Ints,
) -> Contributions:
    """Return contributions from the tables of a single discrete network.

    A missing value is set to its most probable state. Its contribution, and the effect of summing
    over it instead, are added to the base.
    """
    classifier = model.classifier
    is_observed = evidence.codes >= 0
    assert model.shapley
    incomplete_rows = np.flatnonzero(
        ~is_observed[list(model.shapley.factors_by_variable)].all(axis=0)
    )
    codes = evidence.codes.copy()
    if len(incomplete_rows):
        features = evidence.take_rows(incomplete_rows).mask_variables([classifier.target])
        completion, _ = find_most_probable_completion(classifier.network, features)
        codes[:, incomplete_rows] = completion.codes

    if isinstance(explainer, ShapleyExplainer):
        values, log_odds = _attribute_two_classes(explainer, codes, log_prior_ratios, class_indices)
    else:
        values, log_odds = _attribute_many_classes(explainer, codes, class_indices)
    if len(incomplete_rows):
        values *= is_observed
        log_posteriors = classifier.predict_log_proba(evidence.take_rows(incomplete_rows))
        log_odds[incomplete_rows] = compute_log_odds(
            log_posteriors + log_prior_ratios, class_indices[incomplete_rows]
        )
    columns = np.empty((len(model.variables_by_column), evidence.row_count))
    for column, variables in zip(columns, model.variables_by_column.values(), strict=True):
        column[:] = values[variables].sum(axis=0)
    return Contributions(log_odds - columns.sum(axis=0), columns)


def _attribute_two_classes(
    explainer: ShapleyExplainer, codes: Codes, log_prior_ratios: Floats, class_indices: Ints
) -> tuple[Floats, Floats]:
    """Return the exact Shapley values, shaped like the complete `codes`, and the rows' log odds."""
    signs = 2 * class_indices - 1
    values = np.zeros(codes.shape)
    for variable in explainer.factors_by_variable:
        scores = explainer.compute_values(variable, codes)
        values[variable] = signs * (scores[:, 1] - scores[:, 0])
    base_scores = explainer.base_scores + log_prior_ratios
    return values, signs * (base_scores[1] - base_scores[0]) + values.sum(axis=0)


def _attribute_many_classes(
    explainer: OneVsRestExplainer, codes: Codes, class_indices: Ints
) -> tuple[Floats, Floats]:
    """Return approximate Shapley values, as `_attribute_two_classes` returns exact ones.

    The value of a feature is that of its first variable.
    """
    solo_effects, conditional_effects, log_odds = explainer.compute_effects(codes, class_indices)
    totals = log_odds - explainer.base_log_odds[class_indices]
    values = np.zeros(codes.shape)
    first_variables = [variables[0] for variables in explainer.features]
    values[first_variables] = _blend_effects(solo_effects, conditional_effects, totals)
    return values, log_odds


def _attribute_by_masking(
    model: Model, evidence: Partition, log_prior_ratios: Floats, class_indices: Ints
) -> Contributions:
    """Return contributions for any model, from its posteriors with columns masked."""

    def predict_log_odds(partition: Partition, classes: Ints) -> Floats:
        scores = model.classifier.predict_log_proba(partition) + log_prior_ratios
        log_odds = compute_log_odds(scores, classes)
        return np.where(np.isinf(log_odds), np.sign(log_odds) * _CERTAIN_LOG_ODDS, log_odds)

    class_count = len(model.classes)
    all_variables = list(range(len(evidence.codes)))
    log_odds = predict_log_odds(evidence, class_indices)
    no_evidence = evidence.take_rows(np.zeros(class_count, np.int64)).mask_variables(all_variables)
    base = predict_log_odds(no_evidence, np.arange(class_count))[class_indices]

    shape = (len(model.variables_by_column), evidence.row_count)
    solo_effects = np.zeros(shape)
    conditional_effects = np.zeros(shape)
    for column_index, variables in enumerate(model.variables_by_column.values()):
        rows = np.flatnonzero((evidence.codes[variables] >= 0).any(axis=0))
        if not len(rows):
            continue
        observed = evidence.take_rows(rows)
        other_variables = [index for index in all_variables if index not in variables]
        without_column = predict_log_odds(observed.mask_variables(variables), class_indices[rows])
        column_only = predict_log_odds(
            observed.mask_variables(other_variables), class_indices[rows]
        )
        conditional_effects[column_index, rows] = log_odds[rows] - without_column
        solo_effects[column_index, rows] = column_only - base[rows]

    columns = _blend_effects(solo_effects, conditional_effects, log_odds - base)
    return Contributions(log_odds - columns.sum(axis=0), columns)


def _blend_effects(solo_effects: Floats, conditional_effects: Floats, totals: Floats) -> Floats:
    """Blend each feature's effect alone and given all others, so that each row sums to `totals`.

    The blend equals the Shapley values if all interactions are of one order. Both effects and the
    result have shape (feature_count, row_count).
    """
    differences = solo_effects - conditional_effects
    midpoints = (solo_effects + conditional_effects) / 2
    total_difference = differences.sum(axis=0)
    residuals = totals - midpoints.sum(axis=0)
    # Where the two sums hardly differ, they do not determine the blend, so it is regularized.
    regularization = (np.abs(differences).sum(axis=0) / 100) ** 2
    blend = residuals * total_difference / (total_difference**2 + regularization + 1e-12)
    values = midpoints + blend.clip(-0.5, 0.5) * differences
    # What remains is split in proportion to the absolute values.
    magnitudes = np.abs(values)
    remainders = totals - values.sum(axis=0)
    return values + remainders * magnitudes / np.maximum(magnitudes.sum(axis=0), 1e-9)
