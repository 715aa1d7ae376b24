"""Which `structure` and `parameters` settings each method supports.

A setting is *in use* if its value differs from the default. A method either applies it or rejects
it, and `auto` compares only the candidates that apply it.
"""

from collections.abc import Collection

from bayes_tasks.classifiers.structure_settings import DISCRIMINATIVE_METHODS, StructureSettings
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.settings import Settings
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.structure.search import SEARCHES
from bayes_tasks.learning.structure.search_options import SearchOptions

_SCORE_SETTINGS = ("score", "prior_size", "prior_network", "arc_prior", "arc_priors")
_SCORE_BASED_METHODS = (
    *(method for method in SEARCHES if method not in ("naive_bayes", "given")),
    "averaging",
)
_METHODS_BY_SEARCH_SETTING = {
    "effort": ("anneal", "tabu", "genetic", "exact", "averaging"),
    "significance": ("tpda", "from_order"),
    "networks": ("averaging",),
}
# The `parameters` settings that a log-linear model applies to its tables among the features.
_FEATURE_PRIOR_SETTINGS = ("prior", "prior_size", "prior_centre")
# Without pseudo-counts, a combination of features that did not occur would have no posterior.
_FEATURE_PRIORS = ("adaptive", "laplace", "m_estimate", "bdeu")
# The `parameters` settings that only a network fitted by counting applies.
_COUNTING_SETTINGS = ("prior_tables", "prior_network", "fixed", "method", "start", "restarts")


def validate_method_settings(structure: StructureSettings, parameters: ParameterSettings) -> None:
    """Raise `InputError` if `structure.method` would ignore a setting that is in use."""
    method = structure.method
    if method == "auto" and structure.monotone:
        method = "discriminative"
    validate_search_settings(method, structure, bootstraps_arcs=structure.arc_confidence)
    if method in DISCRIMINATIVE_METHODS:
        validate_log_linear_parameters(method, parameters)


def validate_search_settings(
    method: str, structure: SearchOptions, bootstraps_arcs: bool = False
) -> None:
    """Raise `InputError` if `method` would ignore a search option of `structure` that is in use."""
    for name in _list_settings_in_use(structure, _METHODS_BY_SEARCH_SETTING):
        _require_method(f"structure.{name}", method, _METHODS_BY_SEARCH_SETTING[name])
    # The bootstrap for `arc_confidence` runs a score-based search under every method.
    if not bootstraps_arcs:
        for name in _list_settings_in_use(structure, _SCORE_SETTINGS):
            _require_method(f"structure.{name}", method, ("auto", *_SCORE_BASED_METHODS))
        if _list_settings_in_use(structure, ["resamples"]):
            raise InputError(
                "structure.resamples applies only to the bootstrap of the arcs. Remove it, or set "
                "structure.arc_confidence to true."
            )
    if _list_settings_in_use(structure, ["prior_size"]) and structure.score not in ("bdeu", "bd"):
        raise InputError(
            "structure.prior_size applies only to the scores 'bdeu' and 'bd'. Set structure.score "
            "to one of them, or set parameters.prior_size for the prior of the tables."
        )


def validate_log_linear_parameters(method: str, parameters: ParameterSettings) -> None:
    """Raise `InputError` if the log-linear `method` cannot apply all of `parameters`."""
    unsupported_names = _list_settings_in_use(parameters, _COUNTING_SETTINGS)
    if method == "ensemble" or parameters.prior not in _FEATURE_PRIORS:
        unsupported_names[:0] = _list_settings_in_use(parameters, ["prior"])
    if unsupported_names:
        name = unsupported_names[0]
        raise InputError(
            f"parameters.{name} is {str(getattr(parameters, name))!r:.60}, which the method "
            f"{method!r} does not support. Remove it, or use a method that is fitted by counting: "
            "'tan', for example, or 'auto' without structure.monotone."
        )


def list_counting_settings(
    structure: StructureSettings, parameters: ParameterSettings
) -> list[str]:
    """Return the dotted names of the settings in use that restrict `auto` to counted networks."""
    if structure.monotone:
        return []
    parameter_names = _list_settings_in_use(
        parameters, [*_FEATURE_PRIOR_SETTINGS, *_COUNTING_SETTINGS]
    )
    structure_names = _list_settings_in_use(structure, _SCORE_SETTINGS)
    return [
        *(f"parameters.{name}" for name in parameter_names),
        *(f"structure.{name}" for name in structure_names),
    ]


def _list_settings_in_use(settings: Settings, names: Collection[str]) -> list[str]:
    fields = type(settings).model_fields
    return [name for name in names if getattr(settings, name) != fields[name].default]


def _require_method(setting: str, method: str, supporting_methods: Collection[str]) -> None:
    if method not in supporting_methods:
        raise InputError(
            f"The method {method!r} does not use {setting}. Remove that setting, or set "
            f"structure.method to one of {format_items(supporting_methods)}."
        )
