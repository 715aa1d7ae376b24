"""Structural EM (Friedman, 1997), and the completed datasets that structure searches read."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
from pydantic import Field

from bayes_tasks.core.progress import report_progress
from bayes_tasks.core.settings import Settings
from bayes_tasks.data.dataset import Dataset, Partition, PartitionSource
from bayes_tasks.inference.exact import sample_missing_values
from bayes_tasks.learning.counting.counts import (
    compute_mutual_information,
    count_families,
    count_jointly_observed,
)
from bayes_tasks.learning.parameters.em import NetworkFit
from bayes_tasks.learning.parameters.network_fit import ParameterSettings, fit_network
from bayes_tasks.learning.parameters.origins import choose_origins, shift_dataset
from bayes_tasks.learning.structure.constraints import list_arcs, remove_parent
from bayes_tasks.learning.structure.problem import Deadline, SearchProblem
from bayes_tasks.learning.structure.search import MISSING_VALUE_SEARCHES, SearchSettings, run_search
from bayes_tasks.learning.structure.searches.trees import find_maximum_branching
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents

# Beyond this many completed rows or values, additional draws only slow the search down.
_SUFFICIENT_ROWS = 100_000
_SUFFICIENT_VALUES = 20_000_000
# Up to these sizes, BIC omits arcs that improve imputation. With more rows, AIC's extra arcs mostly
# cost time, and with more variables they are mostly spurious.
_MAX_AIC_ROWS = 10_000
_MAX_AIC_VARIABLES = 64
# Far below the default budget, because every EM iteration incurs it for every row.
_IMPUTATION_PLAN_BUDGET = 1 << 17
_FAST_EM_SETTINGS = ParameterSettings(max_iter=10, tol=1e-4)


class ImputeSettings(Settings):
    """How missing values are imputed: for structure search in training, and by `impute`."""

    rounds: int = Field(
        3,
        ge=0,
        description="The maximum number of structural EM rounds in training. With 0, the "
        "imputation network is a tree.",
    )
    draws: int = Field(
        4,
        ge=1,
        description="The number of completions of each incomplete row for structure search. A "
        f"large dataset gets only as many as bring it to {_SUFFICIENT_ROWS:,} rows or "
        f"{_SUFFICIENT_VALUES:,} values.",
    )
    max_parents: int = Field(
        3, ge=1, description="The maximum number of parents in the imputation network."
    )
    imputations: int = Field(
        1,
        ge=1,
        le=100,
        description="Above 1, the `impute` flow writes this many copies of each row, with its "
        "missing values drawn at random, for multiple imputation.",
    )
    max_rows: int = Field(
        50_000,
        ge=100,
        description="With more rows than this, the imputer is learned from a seeded sample.",
    )
    seed: int = Field(0, ge=0, description="The random seed of the sample and of the draws.")


def learn_imputation_network(
    data: Dataset, settings: ImputeSettings | None = None, isolated: Collection[int] = ()
) -> NetworkFit:
    """Learn a network for imputing the missing values of `data`.

    The `isolated` variables get no arcs. Missingness indicators belong there: they are set in
    exactly the rows to be imputed, so no observed value could inform an arc to their column.
    """
    settings = settings or ImputeSettings()
    rows = data.drop_binned_values().collect(settings.max_rows, settings.seed)
    sample = Dataset(data.variables, [rows])
    is_small = sample.row_count <= _MAX_AIC_ROWS and len(data.variables) <= _MAX_AIC_VARIABLES
    search_settings = SearchSettings(
        method="hill_climb",
        score="aic" if is_small else "bic",
        max_parents=settings.max_parents,
        plan_budget=_IMPUTATION_PLAN_BUDGET,
    )
    connected = [variable for variable in range(len(data.variables)) if variable not in isolated]
    fit = run_structural_em(sample.select_variables(connected), search_settings, settings)
    if isolated:
        fit = fit_network(sample, fit.network.dag.to_parents(data.names), _FAST_EM_SETTINGS)
    if sample.row_count == data.row_count:
        return fit
    note = (
        f"Missing values are imputed by a network learned from {sample.row_count:,} of "
        f"{data.row_count:,} rows."
    )
    return replace(fit, notes=(note,))


def search_with_missing_values(
    data: Dataset,
    settings: SearchSettings,
    target: int | None = None,
    deadline: Deadline | None = None,
) -> Parents:
    """Return the graph that `settings.method` learns, inside structural EM if `data` needs that.

    `deadline` covers all rounds; by default it is `settings.time_limit`.
    """
    deadline = deadline or Deadline(settings.time_limit)
    if settings.method in MISSING_VALUE_SEARCHES or not data.has_missing_values:
        return run_search(SearchProblem(data, settings, target, deadline=deadline), settings.method)
    impute_settings = ImputeSettings(seed=settings.seed)
    return run_structural_em(data, settings, impute_settings, target, deadline).network.parents


def run_structural_em(
    data: Dataset,
    search_settings: SearchSettings,
    settings: ImputeSettings | None = None,
    target: int | None = None,
    deadline: Deadline | None = None,
) -> NetworkFit:
    """From a tree, alternate between completing `data`, searching it, and fitting tables by EM.

    Stops after `settings.rounds` rounds, or when the arcs do not change. Imputed values agree with
    the arcs that generated them, so each arc must also improve the score on the observed values.
    """
    settings = settings or ImputeSettings()
    method = search_settings.method
    keeps_whole_tree = method in ("tan", "chow_liu") and not search_settings.score
    round_count = settings.rounds if data.has_missing_values else min(settings.rounds, 1)
    fit = fit_network(data, _build_available_case_tree(data), _FAST_EM_SETTINGS)
    for round_index in range(round_count):
        report_progress(f"Structural EM round {round_index + 1}", round_index / settings.rounds)
        round_settings = settings.model_copy(update={"seed": settings.seed + round_index})
        paired_data = complete_dataset(fit.network, data, round_settings, append_observed=True)
        completed_data = paired_data.select_variables(range(len(data.variables)))
        problem = SearchProblem(
            completed_data, search_settings, target, fit.network.parents, deadline
        )
        graph = run_search(problem, method)
        if round_index and not problem.deadline.try_start_step("Checking arcs on observed values"):
            break
        if data.has_missing_values and not keeps_whole_tree:
            protected_parent = target if method == "tan" else None
            graph = _remove_unsupported_arcs(problem, graph, paired_data, protected_parent)
        if set(list_arcs(graph)) == set(list_arcs(fit.network.parents)):
            break
        fit = fit_network(data, graph, _FAST_EM_SETTINGS)
    return fit


def complete_dataset(
    network: BayesNet,
    data: Dataset,
    settings: ImputeSettings | None = None,
    append_observed: bool = False,
) -> Dataset:
    """Return the complete rows of `data`, and m draws from `network` of each other row's posterior.

    Each draw has the weight 1/m, and m is at most `settings.draws`. Imputing the most probable
    values would create spurious dependence. Partitions on disk are completed when they are loaded,
    identically each time. If `append_observed` and `data` has missing values, a second copy of
    every variable follows, with its missing values kept.
    """
    settings = settings or ImputeSettings()
    if not data.has_missing_values:
        return data
    sufficient_rows = min(_SUFFICIENT_ROWS, _SUFFICIENT_VALUES / len(data.variables))
    draw_count = min(settings.draws, ceil(sufficient_rows / data.row_count))
    seeds = np.random.SeedSequence(settings.seed).generate_state(len(data.partitions)).tolist()
    partitions: list[PartitionSource] = []
    for source, seed in zip(data.drop_binned_values().partitions, seeds, strict=True):
        complete = partial(_complete_partition, network, draw_count, seed, append_observed)
        partitions += Dataset(data.variables, [source]).transform_partitions(complete).partitions
    variables = (*data.variables, *data.variables) if append_observed else data.variables
    return Dataset(variables, partitions)


def _remove_unsupported_arcs(
    problem: SearchProblem, graph: Parents, paired_data: Dataset, protected_parent: int | None
) -> Parents:
    """Return `graph` without the arcs that gain no score on the rows that observe both their ends.

    A family loses one arc at a time, because two parents may each make the other redundant.
    Required arcs and those from `protected_parent` stay. `paired_data` comes from
    `complete_dataset` with `append_observed`.
    """
    observed_offset = problem.variable_count
    parent_sets = list(graph)
    pending_children = set(range(problem.variable_count))
    paired_data = shift_dataset(paired_data, choose_origins(problem.data))
    while arcs := [
        (parent, child)
        for child in sorted(pending_children)
        for parent in parent_sets[child]
        if parent != protected_parent and parent not in problem.constraints.required[child]
    ]:
        # The two ends of an arc use their observed copies, and the other parents their imputed.
        families = [
            [
                member + observed_offset if member in (parent, child) else member
                for member in (*parent_sets[child], child)
            ]
            for parent, child in arcs
        ]
        tables = count_families(paired_data, families)
        gains = [
            problem.scorer.compute_arc_gain((child, parent_sets[child]), parent, counts)
            for (parent, child), counts in zip(arcs, tables, strict=True)
        ]
        pending_children = set()
        for gain, (parent, child) in sorted(zip(gains, arcs, strict=True)):
            if gain <= 0 and child not in pending_children:
                parent_sets[child] = remove_parent(parent_sets[child], parent)
                pending_children.add(child)
    return tuple(parent_sets)


def _build_available_case_tree(data: Dataset) -> Parents:
    """Return a Chow-Liu forest of the discrete variables of `data`, by BIC on available cases."""
    cardinalities = data.cardinalities
    variable_count = len(cardinalities)
    pair_row_counts = sum(data.map_partitions(count_jointly_observed))
    parameter_counts = np.outer(cardinalities - 1, cardinalities - 1)
    penalties = parameter_counts * np.log(np.maximum(pair_row_counts, 2)) / 2
    gains = pair_row_counts * compute_mutual_information(data) - penalties
    has_gaussian_end = np.outer(cardinalities, cardinalities) == 0
    gains[(gains <= 0) | has_gaussian_end] = -np.inf
    np.fill_diagonal(gains, -np.inf)
    parents = find_maximum_branching(np.column_stack([gains, np.zeros(variable_count)])).tolist()
    return tuple((parent,) if parent < variable_count else () for parent in parents)


def _complete_partition(
    network: BayesNet, draw_count: int, seed: int, append_observed: bool, partition: Partition
) -> Partition:
    """Apply `complete_dataset` to one `partition`, with `draw_count` draws per incomplete row."""
    is_incomplete = partition.codes.min(axis=0) < 0
    complete_rows = partition.take_rows(~is_incomplete)
    repeated_rows = partition.take_rows(np.tile(np.flatnonzero(is_incomplete), draw_count))
    drawn_rows = sample_missing_values(network, repeated_rows, seed)
    if draw_count > 1:
        drawn_rows = replace(drawn_rows, weights=drawn_rows.row_weights / draw_count)
    completed = Partition.concatenate([complete_rows, drawn_rows])
    if not append_observed:
        return completed
    observed_codes = np.hstack([complete_rows.codes, repeated_rows.codes])
    # The copies share the imputed numbers; their codes mark which of those are missing.
    copied_values = {
        variable + len(partition.codes): values
        for variable, values in completed.numeric_values.items()
    }
    return replace(
        completed,
        codes=np.vstack([completed.codes, observed_codes]),
        numeric_values={**completed.numeric_values, **copied_values},
    )
