"""The public functions that learn, score and average network structures."""

from functools import partial
from typing import Any

from bayes_tasks.classifiers.model_selection.selector import select_classifier
from bayes_tasks.classifiers.setting_support import validate_search_settings
from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.core.errors import InputError, suggest_name
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.parameters.network_fit import fit_network
from bayes_tasks.learning.structure import model_averaging
from bayes_tasks.learning.structure.problem import SearchProblem
from bayes_tasks.learning.structure.search import (
    DEFAULT_SEARCH,
    MISSING_VALUE_SEARCHES,
    SEARCHES,
    SearchSettings,
)
from bayes_tasks.learning.structure.structural_em import (
    ImputeSettings,
    complete_dataset,
    learn_imputation_network,
    search_with_missing_values,
)
from bayes_tasks.network.dag import Dag
from bayes_tasks.preprocessing.frame_encoder import encode_frame
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

_CLASSIFIER_METHODS = ("selective_nb", "kdb", "scorecard", "discriminative")
_MULTI_NETWORK_METHODS = ("aode", "ensemble", "averaging")


def learn_structure(
    data: Any,
    method: str = "auto",
    score: str | None = None,
    target: str | None = None,
    **settings: Any,
) -> Dag:
    """Learn the arcs between the columns of a table.

    With missing values it runs structural EM, and drops no row.

    Args:
        data: A DataFrame or an Arrow table. Numbers are binned, unless `binning="gaussian"`.
        method: The name of a search, or `scorecard`, `discriminative`, `selective_nb` or `kdb`.
            `auto` is the default search.
        score: The name of the structure score. None means `bic`, except that `tan` and
            `chow_liu` then keep their whole tree.
        target: The class column, for the methods that build a classifier.
        **settings: Settings of a config's `structure` section, such as `max_parents` or `tiers`,
            and of its `data` section, such as `exclude` or `weight`. `plan_budget` applies only
            if it is given or `data` has missing values.

    Returns:
        The learned graph.

    Raises:
        InputError: If `method` is unknown, yields several networks or lacks its `target`, or a
            setting is invalid or does not apply to `method`.

    Examples:
        >>> import pandas as pd
        >>> days = pd.DataFrame({"rain": ["yes", "no"] * 20, "grass": ["wet", "dry"] * 20})
        >>> learn_structure(days, tiers=[["rain"], ["grass"]]).edges
        [('rain', 'grass')]
    """
    _validate_method(method)
    settings = {"method": method, "score": score, **settings}
    schema, dataset, search_options = _encode_data(data, target, settings)
    if method in _CLASSIFIER_METHODS:
        if schema.target is None:
            raise InputError(f"The method {method!r} builds a classifier. Name its target.")
        structure_settings = StructureSettings.parse(search_options)
        validate_search_settings(method, structure_settings)
        get_completed = partial(_impute_dataset, dataset, structure_settings.seed)
        selected = select_classifier(schema, dataset, None, structure_settings, get_completed)
        parents = selected.parents
    else:
        search_settings = _parse_search_settings(dataset, search_options)
        validate_search_settings(search_settings.method, search_settings)
        parents = search_with_missing_values(dataset, search_settings, schema.target)
    return Dag.from_parents(dataset.names, parents)


def score_structure(data: Any, dag: Dag, score: str = "bic", **settings: Any) -> float:
    """Return the score of a graph on complete data.

    Args:
        data: A DataFrame or an Arrow table without missing values.
        dag: A graph over the columns of `data`.
        score: The name of the structure score.
        **settings: As for `learn_structure`.

    Returns:
        The score as a natural logarithm. Higher is better.

    Raises:
        InputError: If `data` has missing values, a setting is invalid, or `dag` names an unknown
            column or violates a constraint.
    """
    _, dataset, search_options = _encode_data(data, None, {"score": score, **settings})
    if dataset.has_missing_values:
        raise InputError(
            "A score needs complete rows, and the data has missing values. Fill them with "
            "Network.impute, or compare networks by Network.log_likelihood."
        )
    problem = SearchProblem(dataset, SearchSettings.parse(search_options))
    parents = dag.to_parents(dataset.names)
    problem.constraints.validate_arcs(dag.edges, "The graph")
    return problem.scorer.score_graph(parents)


def weigh_structures(data: Any, **settings: Any) -> list[tuple[Dag, float]]:
    """Return the most probable graphs, one for each equivalence class.

    Args:
        data: A DataFrame or an Arrow table. Missing values are imputed first.
        **settings: As for `learn_structure`, including `method`, `score` and `target`.

    Returns:
        Pairs of a graph and its posterior probability.

    Raises:
        InputError: If a setting is invalid.
    """
    dataset, target, search_settings = _prepare_averaging(data, settings)
    if dataset.has_missing_values:
        parents = search_with_missing_values(dataset, search_settings, target)
        network = fit_network(dataset, parents).network
        dataset = complete_dataset(network, dataset, ImputeSettings(seed=search_settings.seed))
    structures = model_averaging.find_weighted_structures(dataset, search_settings, target)
    return [(Dag.from_parents(dataset.names, parents), weight) for parents, weight in structures]


def arc_confidence(data: Any, **settings: Any) -> dict[tuple[str, str], float]:
    """Estimate the confidence in each arc by the bootstrap.

    Args:
        data: A DataFrame or an Arrow table.
        **settings: As for `learn_structure`, including `method`, `score` and `target`.

    Returns:
        For each (parent, child), the fraction of bootstrap samples whose network supports it.

    Raises:
        InputError: If a setting is invalid.
    """
    dataset, target, search_settings = _prepare_averaging(data, settings)
    confidences = model_averaging.bootstrap_arc_confidence(dataset, search_settings, target)
    names = dataset.names
    return {
        (names[parent], names[child]): confidence
        for (parent, child), confidence in confidences.items()
    }


def _validate_method(method: str) -> None:
    if method in _MULTI_NETWORK_METHODS:
        raise InputError(
            f"The method {method!r} gives several networks, not one graph. "
            f"Use BayesClassifier(structure={method!r})."
        )
    known_methods = ["auto", *SEARCHES, *_CLASSIFIER_METHODS]
    if method not in known_methods:
        hint = suggest_name(method, known_methods)
        raise InputError(f"method: unknown method {method!r}. {hint}")


def _encode_data(
    data: Any, target: str | None, settings: dict[str, Any]
) -> tuple[Schema, Dataset, dict[str, Any]]:
    """Return the schema and dataset of `data`, and the `settings` that remain for the search."""
    search_options = dict(settings)
    schema_options = {
        key: search_options.pop(key) for key in SchemaSettings.model_fields if key in settings
    }
    if search_options.get("method") == "auto":
        search_options["method"] = DEFAULT_SEARCH
    schema, dataset = encode_frame(data, target, **schema_options)
    return schema, dataset, search_options


def _prepare_averaging(
    data: Any, settings: dict[str, Any]
) -> tuple[Dataset, int | None, SearchSettings]:
    """Return the encoded `data`, the index of the target if any, and the parsed `settings`."""
    target = settings.pop("target", None)
    schema, dataset, search_options = _encode_data(data, target, settings)
    return dataset, schema.target, _parse_search_settings(dataset, search_options)


def _parse_search_settings(dataset: Dataset, options: dict[str, Any]) -> SearchSettings:
    """Parse `options`. `plan_budget` defaults to None unless EM needs cheap inference."""
    needs_em = dataset.has_missing_values and options.get("method") not in MISSING_VALUE_SEARCHES
    return SearchSettings.parse(options if needs_em else {"plan_budget": None, **options})


def _impute_dataset(dataset: Dataset, seed: int) -> Dataset:
    if not dataset.has_missing_values:
        return dataset
    settings = ImputeSettings(seed=seed)
    network = learn_imputation_network(dataset, settings).network
    return complete_dataset(network, dataset, settings)
