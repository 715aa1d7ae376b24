"""Structure learning with feature selection, by leave-one-out conditional likelihood.

A feature that is not selected gets no arcs. The rows of a group are left out together.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.special import log_softmax

from bayes_tasks.classifiers.additive.backoff import Axis, Family, count_entries
from bayes_tasks.classifiers.additive.binned_data import MAX_BINS, BinnedData, fit_feature_binnings
from bayes_tasks.classifiers.additive.random_kdb import (
    build_coarse_axis,
    compute_conditional_dependence,
    to_dataset,
)
from bayes_tasks.classifiers.additive.smoothed_table import SmoothedTable
from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.information import compute_conditional_information, compute_state_offsets
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.structure.plan_budget import prune_to_budget
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.network.dag import Parents

_MAX_FEATURES = 200
_MAX_FEATURE_PARENTS = 4
_MAX_TABLE_VALUES = 200_000
# A limit on rows times classes times features in the leave-one-out logits.
_MAX_SCORED_VALUES = 1_000_000
_MIN_SCORED_ROWS = 1000
_GAUSSIAN_QUANTILE_COUNT = 8
# A change must lower the total loss by this much: AIC's penalty for one more parameter.
_MIN_IMPROVEMENT_NATS = 1.0


def learn_selective_nb(problem: SearchProblem, partition: Partition) -> Parents:
    """Return naive Bayes over the subset of features that best predicts `partition`, as in Bayda.

    Starting from no features, it repeatedly adds or removes the one that lowers the loss most.
    """
    scorer = _LeaveOneOutScorer(problem, partition, "selective_nb")
    axes = scorer.rank_axes()
    if not axes:
        return problem.constraints.required
    # What toggling each feature would add to the logits.
    logit_changes = np.array([scorer.compute_family_logits((axis,)) for axis in axes])
    is_selected = np.zeros(len(axes), bool)
    logits = scorer.compute_prior_logits()
    while problem.deadline.try_start_step(f"Selecting feature {is_selected.sum() + 1}"):
        losses = scorer.compute_loss(logits + logit_changes)
        best = losses.argmin()
        if losses[best] > scorer.compute_loss(logits) - _MIN_IMPROVEMENT_NATS:
            break
        logits += logit_changes[best]
        logit_changes[best] *= -1
        is_selected[best] ^= True
    return scorer.build_graph([(axes[index],) for index in np.flatnonzero(is_selected)])


def learn_kdb(problem: SearchProblem, partition: Partition) -> Parents:
    """Return the selective k-dependence network (Sahami, 1996; Martínez et al., 2016).

    Features are ranked by I(X; class), and each takes the k earlier ones with the highest
    I(X; Y | class) as further parents. The loss on `partition` selects k and the feature count.
    """
    scorer = _LeaveOneOutScorer(problem, partition, "kdb")
    axes = scorer.rank_axes()
    if not axes:
        return problem.constraints.required
    candidates_by_child = []
    for position, dependence in enumerate(compute_conditional_dependence(scorer.data, axes)):
        ranking = np.argsort(-dependence[:position], kind="stable")
        candidates_by_child.append([axes[index] for index in ranking if dependence[index] > 0])

    best_loss = scorer.compute_loss(scorer.compute_prior_logits())
    best_families: list[Family] = []
    for k in range(min(_MAX_FEATURE_PARENTS, problem.constraints.max_parents - 1) + 1):
        families = [
            scorer.build_family(child, candidates, k)
            for child, candidates in zip(axes, candidates_by_child, strict=True)
        ]
        family_logits = np.array([scorer.compute_family_logits(family) for family in families])
        losses = scorer.compute_loss(scorer.compute_prior_logits() + family_logits.cumsum(axis=0))
        last_index = np.argmin(losses + _MIN_IMPROVEMENT_NATS * np.arange(len(losses)))
        if losses[last_index] < best_loss - _MIN_IMPROVEMENT_NATS:
            best_loss = losses[last_index]
            best_families = families[: last_index + 1]
        elif k:
            break
    return prune_to_budget(problem, scorer.build_graph(best_families))


class _LeaveOneOutScorer:
    """Leave-one-out losses of networks in which the class is a parent of every selected feature."""

    def __init__(self, problem: SearchProblem, partition: Partition, method: str) -> None:
        self._constraints = problem.constraints
        self._target = problem.require_target(method)
        variables = problem.data.variables
        # The network uses the schema's bins, so only Gaussian variables are binned again.
        gaussian_values = {
            index: values
            for index, values in partition.numeric_values.items()
            if variables[index].is_gaussian
        }
        partition = replace(partition, numeric_values=gaussian_values)
        features = [
            feature
            for feature in fit_feature_binnings(variables, self._target, partition)
            if self._constraints.allowed[feature.variable, self._target]
        ]
        self._variables = [feature.variable for feature in features]
        class_count = variables[self._target].state_count
        self.data = BinnedData.from_partition(features, partition, self._target, class_count)
        values_per_row = class_count * min(len(features) + 1, _MAX_FEATURES)
        row_budget = max(_MIN_SCORED_ROWS, _MAX_SCORED_VALUES // values_per_row)
        self._row_count = min(partition.row_count, row_budget)

    def rank_axes(self) -> list[Axis]:
        """Return the axes of up to `_MAX_FEATURES` features, in descending order of I(X; class)."""
        axes = [
            build_coarse_axis(self.data, feature, _GAUSSIAN_QUANTILE_COUNT, 0, MAX_BINS - 1)
            for feature in range(len(self._variables))
        ]
        if not axes:
            return []
        dataset = to_dataset(self.data, axes)
        class_index = len(axes)
        counts = count_families(dataset, [(class_index, index) for index in range(len(axes))])
        offsets = compute_state_offsets(dataset.cardinalities[:-1])
        relevance = compute_conditional_information(np.hstack(counts)[None], offsets)
        return [axes[index] for index in np.argsort(-relevance, kind="stable")[:_MAX_FEATURES]]

    def compute_prior_logits(self) -> np.ndarray:
        """Return the log class priors for each scored row, shape (class_count, row_count)."""
        return np.tile(self.data.log_prior[:, None], self._row_count).astype(np.float32)

    def compute_family_logits(self, family: Family) -> np.ndarray:
        """Return the leave-one-out logits that `family` adds, shape (class_count, row_count)."""
        return SmoothedTable(family, self.data).compute_leave_one_out_logits(self._row_count)

    def compute_loss(self, logits: np.ndarray) -> Floats:
        """Return the total log loss of `logits`, whose shape is (..., class_count, row_count)."""
        rows = np.arange(self._row_count)
        label_log_probabilities = log_softmax(logits, axis=-2)[..., self.data.labels[rows], rows]
        return -(label_log_probabilities * self.data.weights[rows]).sum(-1)

    def build_family(self, child: Axis, candidates: list[Axis], max_parents: int) -> Family:
        """Return the first `candidates` that the constraints allow as parents, and then `child`."""
        is_allowed = self._constraints.allowed[self._variables[child.feature]]
        max_entries = min(_MAX_TABLE_VALUES, self._constraints.max_cells) // self.data.class_count
        parents: list[Axis] = []
        for candidate in candidates:
            if len(parents) >= max_parents:
                break
            fits = count_entries((*parents, candidate, child)) <= max_entries
            if fits and is_allowed[self._variables[candidate.feature]]:
                parents.append(candidate)
        return (*parents, child)

    def build_graph(self, families: list[Family]) -> Parents:
        """Return the graph with the arcs of `families`, and one from the class to each child."""
        scopes = [[self._variables[axis.feature] for axis in family] for family in families]
        class_arcs = [(self._target, child) for *_, child in scopes]
        feature_arcs = [(parent, child) for *parents, child in scopes for parent in parents]
        return self._constraints.build_graph([*class_arcs, *feature_arcs])
