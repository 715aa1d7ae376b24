"""Structure learning for the classifiers that are fitted by counting, by method name."""

from collections.abc import Callable

import numpy as np

from bayes_tasks.classifiers.mixture import ComponentStructure
from bayes_tasks.classifiers.selective import learn_kdb, learn_selective_nb
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.data.information import compute_conditional_information, compute_state_offsets
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.structure.constraints import list_arcs
from bayes_tasks.learning.structure.model_averaging import find_weighted_structures
from bayes_tasks.learning.structure.plan_budget import prune_to_budget
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.search import DEFAULT_SEARCH, SearchSettings, search_structure
from bayes_tasks.learning.structure.searches.naive_bayes import build_naive_bayes

SELECTIVE_METHODS = {"selective_nb": learn_selective_nb, "kdb": learn_kdb}
MIXTURE_METHODS = ("aode", "averaging")
MAX_SUPERPARENTS = 40


def find_component_structures(
    data: Dataset, get_sample: Callable[[], Partition], target: int, settings: SearchSettings
) -> list[ComponentStructure]:
    """Return the structures of `settings.method`: several for a mixture, and otherwise one.

    Args:
        data: The training rows, imputed if the method needs complete ones.
        get_sample: Returns labelled rows with their missing values, for the methods that use them.
    """
    if settings.method == "aode":
        return _build_aode_components(SearchProblem(data, settings, target))
    if settings.method == "averaging":
        search_settings = settings.model_copy(update={"method": DEFAULT_SEARCH})
        structures = find_weighted_structures(data, search_settings, target)
        return [ComponentStructure(parents, weight) for parents, weight in structures]
    if learn_structure := SELECTIVE_METHODS.get(settings.method):
        parents = learn_structure(SearchProblem(data, settings, target), get_sample())
    elif settings.method == "bound_collapse":
        parents = search_structure(Dataset(data.variables, [get_sample()]), settings, target)
    else:
        parents = search_structure(data, settings, target)
    return [ComponentStructure(parents)]


def _build_aode_components(problem: SearchProblem) -> list[ComponentStructure]:
    """Return AODE's networks (Webb et al., 2005): in each, one feature is a parent of the others.

    At most the `MAX_SUPERPARENTS` features with the highest I(X; class) are such superparents.
    """
    target = problem.require_target("aode")
    cardinalities = problem.data.cardinalities
    naive_bayes = build_naive_bayes(problem, "aode")
    children = [index for index, parents in enumerate(naive_bayes) if target in parents]
    superparents = [child for child in children if cardinalities[child] > 1]
    if len(superparents) > MAX_SUPERPARENTS:
        counts = count_families(problem.data, [(target, feature) for feature in superparents])
        offsets = compute_state_offsets(cardinalities[superparents])
        relevance = compute_conditional_information(np.hstack(counts)[None], offsets)
        ranking = np.argsort(-relevance, kind="stable")
        superparents = [superparents[index] for index in ranking[:MAX_SUPERPARENTS]]

    graphs = []
    for superparent in superparents:
        arcs = [*list_arcs(naive_bayes), *((superparent, child) for child in children)]
        graphs.append(problem.constraints.build_graph(arcs))
    graphs = graphs or [naive_bayes]
    weight = 1 / len(graphs)
    return [ComponentStructure(prune_to_budget(problem, graph), weight) for graph in graphs]
