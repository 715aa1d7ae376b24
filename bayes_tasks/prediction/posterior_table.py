"""Build the posterior table: the output columns for a batch of input rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.dataset import Partition
from bayes_tasks.inference.methods import (
    InferenceResult,
    InferenceSettings,
    infer_posteriors,
    is_always_exact,
)
from bayes_tasks.learning.parameters.network_edits import reweight_states
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.prediction.decision_rule import ClassifierSettings, DecisionRule
from bayes_tasks.prediction.drift_summary import (
    summarize_likelihood,
    summarize_probabilities,
    summarize_times,
)
from bayes_tasks.prediction.explanations.reasons import build_reason_columns
from bayes_tasks.prediction.log_odds_parts import sum_log_odds_parts
from bayes_tasks.prediction.metric_estimates import ExpectedOutcomes
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.recalibration import recalibrate_probabilities
from bayes_tasks.prediction.scoring_statistics import Moments, ScoringStatistics, sample_row_indices
from bayes_tasks.prediction.value_counts import ValueCounts

NamedColumns = Iterator[tuple[str, pa.Array]]

# The metrics of a batch are estimated from a sample of about this many probabilities.
_MAX_ESTIMATION_VALUES = 32_768
_MIN_ESTIMATION_ROWS = 2048


class ScoredBatch(NamedTuple):
    """The posterior `columns`, with one row for each input row, and their `statistics`."""

    columns: pa.Table
    statistics: ScoringStatistics


def score_batch(model: Model, table: pa.Table, settings: ClassifierSettings) -> ScoredBatch:
    """Score the raw rows in `table`. Columns are matched by name; absent ones are unobserved."""
    return score_partition(model, model.schema.encode(table), settings, table)


def get_posterior_column_names(model: Model, settings: ClassifierSettings) -> list[str]:
    """Return the column names of `score_batch`; raise InputError if `settings` do not apply."""
    table = pa.table({})
    return build_posterior_table(model, model.schema.encode(table), settings, table).column_names


def score_partition(
    model: Model, partition: Partition, settings: ClassifierSettings, table: pa.Table | None = None
) -> ScoredBatch:
    """Score the encoded rows in `partition`. Reasons and times need the rows, raw, in `table`."""
    columns, compute_statistics = _score_rows(model, partition, settings, table)
    return ScoredBatch(columns, compute_statistics())


def build_posterior_table(
    model: Model, partition: Partition, settings: ClassifierSettings, table: pa.Table
) -> pa.Table:
    """Return the columns of `score_partition`, without the cost of its statistics."""
    return _score_rows(model, partition, settings, table)[0]


def _score_rows(
    model: Model, partition: Partition, settings: ClassifierSettings, table: pa.Table | None
) -> tuple[pa.Table, Callable[[], ScoringStatistics]]:
    """Return the posterior columns of `partition`, and a function that summarizes its rows."""
    rule = model.build_decision_rule(settings)
    evidence = model.classifier.missing_patterns.mask_unseen_patterns(partition)
    value_counts = _count_values(model, partition, evidence)
    result = _infer_target(model, evidence, settings.inference)
    probabilities = rule.adjust_probabilities(result.probabilities[0])
    is_possible = ~np.isnan(probabilities[:, 0])
    decided_classes = np.where(is_possible, rule.predict_classes(probabilities), -1)
    confidence = probabilities[np.arange(evidence.row_count), decided_classes]
    has_abstained = confidence < (settings.abstain_below or 0)
    predicted_classes = np.where(has_abstained, -1, decided_classes)

    columns = [
        ("prediction", model.schema.decode_values(model.classifier.target, predicted_classes)),
        ("probability", _to_nullable_array(confidence)),
        *_build_class_columns("p", model, probabilities),
        *_build_evidence_columns(value_counts, result.log_evidence),
    ]
    # Optional columns depend on the model and the settings, never on the batch, so that every
    # output has the same schema.
    if model.has_zero_probabilities:
        columns.append(("impossible", pa.array(result.log_evidence == -np.inf)))
    if settings.abstain_below:
        columns.append(("abstained", pa.array(has_abstained)))
    if not is_always_exact(model.classifier.network, settings.inference):
        columns += _build_sampling_error_columns(model, result, rule)
    columns += build_reason_columns(model, evidence, table, rule, decided_classes, settings)
    if settings.intervals is not None:
        columns += _build_interval_columns(model, evidence, rule, settings.intervals, probabilities)
    if settings.robust:
        columns += _build_robust_columns(model, evidence)
    columns += _build_query_columns(model, evidence, rule, settings.query, settings.inference)

    def compute_statistics() -> ScoringStatistics:
        unadjusted = result.probabilities[0]
        counts = np.bincount(predicted_classes + 1, minlength=len(model.classes) + 1).tolist()
        statistics = ScoringStatistics(
            row_count=partition.row_count,
            impossible_count=np.count_nonzero(~is_possible),
            abstained_count=np.count_nonzero(has_abstained),
            approximate_count=np.count_nonzero(result.approximate),
            value_counts=value_counts.counts_by_variable,
            prediction_counts=counts[1:],
            probabilities=summarize_probabilities(model, partition, unadjusted),
            delivered_probabilities=[Moments.from_values(column) for column in probabilities.T],
            log_likelihood=summarize_likelihood(model, partition, result.log_evidence),
            times=summarize_times(model, table),
            expected_outcomes=_sum_expected_outcomes(
                model, rule, partition, unadjusted, decided_classes
            ),
        )
        if model.baseline and model.baseline.log_odds:
            class_index = model.baseline.log_odds.class_index
            statistics.log_odds = sum_log_odds_parts(model, partition, class_index, unadjusted)
        return statistics

    return _to_table(columns), compute_statistics


def _count_values(model: Model, partition: Partition, evidence: Partition) -> ValueCounts:
    """Count the values of `partition` as they came, with the marginals of `evidence`.

    `evidence` is `partition` as the classifier reads it. The conflict compares the marginals with
    the joint probability, so both must be of the same values.
    """
    value_counts = model.value_counter.count_values(partition)
    if evidence is partition:
        return value_counts
    log_marginals = model.value_counter.count_values(evidence).log_marginal_sums
    return replace(value_counts, log_marginal_sums=log_marginals)


def _infer_target(
    model: Model, evidence: Partition, settings: InferenceSettings
) -> InferenceResult:
    """Return the classifier's probabilities, with its network's log-likelihood of `evidence`."""
    classifier = model.classifier
    result = infer_posteriors(classifier.network, evidence, [classifier.target], settings)
    if classifier.is_single_network:
        return result
    probabilities = classifier.predict_proba(evidence)
    standard_errors = np.zeros_like(probabilities)
    return replace(result, probabilities=[probabilities], standard_errors=[standard_errors])


def _build_evidence_columns(value_counts: ValueCounts, log_evidence: Floats) -> NamedColumns:
    """Yield the log-likelihood, the conflict and the counts of unobserved values.

    The conflict is log(product of the values' marginals / their joint probability) (Jensen, 1990).
    """
    conflict = np.full(len(log_evidence), np.nan)
    is_possible = log_evidence > -np.inf
    np.subtract(value_counts.log_marginal_sums, log_evidence, out=conflict, where=is_possible)
    yield "log_likelihood", _to_nullable_array(log_evidence)
    yield "conflict", _to_nullable_array(conflict)
    yield "missing", pa.array(value_counts.missing_counts)
    yield "unseen", pa.array(value_counts.unseen_counts)


def _build_sampling_error_columns(
    model: Model, result: InferenceResult, rule: DecisionRule
) -> NamedColumns:
    errors = rule.adjust_standard_errors(result.probabilities[0], result.standard_errors[0])
    yield "approximate", pa.array(result.approximate)
    yield from _build_class_columns("se", model, errors)
    yield "se_log_likelihood", _to_nullable_array(result.log_evidence_error)


def _build_interval_columns(
    model: Model, evidence: Partition, rule: DecisionRule, level: float, probabilities: Floats
) -> NamedColumns:
    """Yield the bounds of the credible intervals at `level` around the adjusted `probabilities`."""
    adjust = rule.adjust_probabilities
    bounds = model.intervals.compute_intervals(evidence, probabilities, level, adjust)
    yield from _build_class_columns("lower", model, bounds[0])
    yield from _build_class_columns("upper", model, bounds[1])


def _build_robust_columns(model: Model, evidence: Partition) -> NamedColumns:
    robust = model.require_robust_classifier()
    lower, upper = robust.compute_bounds(evidence)
    class_indices = robust.predict(evidence)
    yield "robust_prediction", model.schema.decode_values(model.classifier.target, class_indices)
    yield from _build_class_columns("robust_lower", model, lower)
    yield from _build_class_columns("robust_upper", model, upper)


def _build_query_columns(
    model: Model,
    evidence: Partition,
    rule: DecisionRule,
    names: Sequence[str],
    settings: InferenceSettings,
) -> NamedColumns:
    """Yield the posterior of each variable in `names`, given the row's other feature values."""
    if not names:
        return
    target = model.classifier.target
    network = reweight_states(model.classifier.network, target, rule.prior_ratios)
    matched_names = match_columns(names, network.names)
    variable_indices = [network.get_index(matched_names.get(name, name)) for name in names]
    for variable_index in dict.fromkeys(variable_indices):
        if variable_index == target:
            continue
        variable = network.variables[variable_index]
        masked_variables = [target, *model.variables_by_column.get(variable.name, [])]
        result = infer_posteriors(
            network, evidence.mask_variables(masked_variables), [variable_index], settings
        )
        prefix = "" if variable.is_gaussian else "p_"
        for index, suffix in enumerate(variable.states or ("mean", "variance")):
            name = f"{variable.name}_{suffix}"
            yield prefix + name, _to_nullable_array(result.probabilities[0][:, index])
            if not is_always_exact(network, settings):
                yield f"se_{name}", _to_nullable_array(result.standard_errors[0][:, index])


def _build_class_columns(prefix: str, model: Model, values: Floats) -> NamedColumns:
    """Yield a column `<prefix>_<class>` for each column of `values`."""
    for class_name, column in zip(model.classes, values.T, strict=True):
        yield f"{prefix}_{class_name}", _to_nullable_array(column)


def _to_nullable_array(values: Floats) -> pa.Array:
    """Convert `values` to Arrow, with null for NaN."""
    return pa.array(values, from_pandas=bool(np.isnan(values).any()))


def _to_table(columns: list[tuple[str, pa.Array]]) -> pa.Table:
    column_by_name = dict(columns)
    if len(column_by_name) < len(columns):
        name_counts = Counter(name for name, _ in columns)
        duplicates = [name for name, count in name_counts.items() if count > 1]
        raise InputError(
            f"The posterior table would have two columns called {format_items(duplicates)}. Rename "
            "a variable or a state, or shorten classifier.query."
        )
    return pa.table(column_by_name)


def _sum_expected_outcomes(
    model: Model,
    rule: DecisionRule,
    partition: Partition,
    probabilities: Floats,
    decided_classes: Ints,
) -> ExpectedOutcomes:
    """Return the expected outcomes of the rows of `partition` that have a decided class.

    Args:
        probabilities: The classifier's, before `rule` changes the class priors.
    """
    possible_rows = np.flatnonzero(decided_classes >= 0)
    max_rows = max(_MAX_ESTIMATION_VALUES // probabilities.shape[1], _MIN_ESTIMATION_ROWS)
    rows = possible_rows[sample_row_indices(len(possible_rows), max_rows)]
    return ExpectedOutcomes.from_probabilities(
        rule.adjust_probabilities(probabilities[rows]),
        rule.adjust_probabilities(recalibrate_probabilities(model, probabilities[rows])),
        decided_classes[rows],
        partition.row_weights[rows],
        scale=len(possible_rows) / max(len(rows), 1),
    )
