"""From the `structure` settings and the training rows to a classifier's specification."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from bayes_tasks.classifiers.folds import Folds
from bayes_tasks.classifiers.generative import GenerativeSpec
from bayes_tasks.classifiers.generative_structures import (
    MAX_SUPERPARENTS,
    MIXTURE_METHODS,
    SELECTIVE_METHODS,
    find_component_structures,
)
from bayes_tasks.classifiers.mixture import MixtureSpec
from bayes_tasks.classifiers.model_selection.fold_data import build_fold_data
from bayes_tasks.classifiers.model_selection.leaderboard import (
    GENERATIVE_CANDIDATES,
    compute_validation_logits,
    rank_candidates,
)
from bayes_tasks.classifiers.model_selection.log_linear_candidates import LogLinearCandidates
from bayes_tasks.classifiers.setting_support import list_counting_settings
from bayes_tasks.classifiers.spec import ArcConfidence, ClassifierSpec, SelectionResult
from bayes_tasks.classifiers.structure_settings import (
    DISCRIMINATIVE_METHODS,
    METHODS_WITHOUT_IMPUTATION,
    StructureSettings,
)
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.blas import limit_blas_threads
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.structure.model_averaging import bootstrap_arc_confidence
from bayes_tasks.learning.structure.search import SEARCHES, search_structure
from bayes_tasks.network.dag import Parents
from bayes_tasks.preprocessing.schema import Schema

# Fewer rows than this cannot distinguish the candidates.
_MIN_SELECTION_ROWS = 50
_MAX_SELECTION_ROWS = 200_000
# With more variables than this, searches that score every pair are too slow to run in folds.
_MAX_PAIRWISE_VARIABLES = 300


@limit_blas_threads()
def select_classifier(
    schema: Schema,
    train: Dataset,
    validation: Dataset | None,
    settings: StructureSettings,
    get_imputed_data: Callable[[], Dataset],
    updatable: bool = False,
    single_network: bool = False,
    parameters: ParameterSettings | None = None,
) -> ClassifierSpec:
    """Return the specification that `settings` asks for, learned from `train`.

    Args:
        validation: Rows that binning and imputation did not see. If they are few, or None,
            candidates are cross-validated on these and `train` together.
        get_imputed_data: Returns `train` with its missing values imputed. It is called once at
            most, and only for a method that needs complete rows.
        updatable: Whether the classifier must support adding new rows to its counts.
        single_network: Whether `auto` must select a single network.
        parameters: The settings of the later fit, which `auto` must select a method to apply.
    """
    if updatable and (settings.method in DISCRIMINATIVE_METHODS or settings.monotone):
        model_name = "monotone" if settings.monotone else settings.method
        raise InputError(
            f"The {model_name} model cannot be updated with new rows. Retrain it in full, or leave "
            "structure.method at 'auto' and monotone empty, which selects a model that can."
        )
    assert schema.target is not None
    settings = settings.expand_derived_features(_list_derived_variables(schema))
    parameters = parameters or ParameterSettings()
    selector = _Selector(
        schema, schema.target, train, validation, settings, parameters, cache(get_imputed_data)
    )
    if settings.method == "auto":
        spec = selector.select_best_spec(updatable, single_network)
    else:
        spec = selector.build_spec(settings.method)
    if settings.arc_confidence:
        spec.arc_confidence = selector.estimate_arc_confidence(spec.method)
    return spec


def _list_derived_variables(schema: Schema) -> dict[str, list[str]]:
    """Return the names of all variables of each column of `schema` that has derived features."""
    return {
        column.name: column.variable_names
        for column in schema.columns
        if column.get_derived_features()
    }


@dataclass
class _Selector:
    """Builds specifications, and caches the intermediate results that several of them share."""

    schema: Schema
    target: int
    train: Dataset
    validation: Dataset | None
    settings: StructureSettings
    parameters: ParameterSettings
    get_imputed_data: Callable[[], Dataset]

    def build_spec(self, method: str) -> ClassifierSpec:
        """Return the specification of `method`, which is not `auto`."""
        if method in DISCRIMINATIVE_METHODS:
            if self._folds.partition.row_count < 2 or not self._log_linear.binning.features:
                return self._build_fallback_spec("Every feature is constant")
            return self._log_linear.build_spec(method)
        data = self.train if method in METHODS_WITHOUT_IMPUTATION else self.get_imputed_data()
        components = find_component_structures(
            data, lambda: self._folds.partition, self.target, self._get_settings(method)
        )
        parents = components[0].parents
        notes = []
        if method in SELECTIVE_METHODS:
            notes = self._folds.notes
        elif method == "aode":
            parents = self._tan_parents
            if len(components) == MAX_SUPERPARENTS:
                notes = [f"AODE averages over the {MAX_SUPERPARENTS} most informative features."]
        if method in MIXTURE_METHODS:
            return MixtureSpec(method=method, parents=parents, components=components, notes=notes)
        return GenerativeSpec(method=method, parents=parents, notes=notes)

    def select_best_spec(self, updatable: bool, single_network: bool) -> ClassifierSpec:
        """Compare the candidates that `updatable` and `single_network` allow; return the best."""
        folds = self._folds
        if folds.partition.row_count < _MIN_SELECTION_ROWS:
            if self.settings.monotone:
                return self.build_spec("scorecard")
            return self._build_fallback_spec(
                f"There are fewer than {_MIN_SELECTION_ROWS} labelled rows to compare on"
            )
        counting_settings = list_counting_settings(self.settings, self.parameters)
        counted_only = updatable or bool(counting_settings)
        if not counted_only and not self._log_linear.binning.features:
            return self._build_fallback_spec("Every feature is constant")

        logits_by_method = {}
        if self.settings.needs_imputation(counted_only):
            logits_by_method = self._compute_generative_logits(single_network)
        exclusion_reason = self._explain_ensemble_exclusion(updatable, single_network)
        if not counted_only:
            logits_by_method |= self._log_linear.compute_validation_logits(not exclusion_reason)
        ranking = rank_candidates(logits_by_method, folds, self.target)

        fold_count = len(folds.validation_masks)
        fold_suffix = f" in {fold_count} folds" if fold_count > 1 else ""
        row_count = len(folds.validation_indices)
        notes = [*folds.notes]
        notes.append(f"Candidates were compared on {row_count:,} held-out rows{fold_suffix}.")
        if counting_settings:
            notes.append(
                "Only networks that are fitted by counting were candidates, since "
                f"{counting_settings[0]} is set."
            )
        elif not (counted_only or "discriminative" in logits_by_method):
            notes.append(
                "The scorecard's residuals show too little structure for a larger model, so "
                "neither `discriminative` nor the ensemble was fitted."
            )
        elif exclusion_reason:
            notes.append(f"The ensemble was not a candidate, since it {exclusion_reason}.")
        spec = self.build_spec(ranking.selected_method)
        spec.selection = SelectionResult(leaderboard=ranking.leaderboard, notes=notes)
        return spec

    def estimate_arc_confidence(self, method: str) -> list[ArcConfidence]:
        """Bootstrap the search of `method`, or hill climbing if it has no search to repeat."""
        has_search = method in SEARCHES and method not in ("naive_bayes", "given")
        settings = self._get_settings(method if has_search else "hill_climb")
        confidence_by_arc = bootstrap_arc_confidence(self.train, settings, self.target)
        names = self.train.names
        return [
            ArcConfidence(parent=names[parent], child=names[child], confidence=confidence)
            for (parent, child), confidence in confidence_by_arc.items()
        ]

    def _build_fallback_spec(self, reason: str) -> ClassifierSpec:
        """Return naive Bayes, with a report note that starts with `reason`."""
        spec = self.build_spec("naive_bayes")
        spec.selection = SelectionResult(notes=[f"{reason}, so the classifier is naive Bayes."])
        return spec

    def _explain_ensemble_exclusion(self, updatable: bool, single_network: bool) -> str | None:
        """Return the predicate of a sentence on why the ensemble is no candidate, or None."""
        if single_network:
            return "is not a single network"
        if updatable:
            return "cannot be updated"
        if self.settings.monotone:
            return "does not support `monotone`"
        if constraints := self.settings.arc_constraints:
            return f"does not support `{constraints[0]}`"
        return None

    def _compute_generative_logits(self, single_network: bool) -> dict[str, Floats]:
        """Return the validation logits of each candidate that is fitted by counting."""
        methods = list(GENERATIVE_CANDIDATES)
        if not single_network:
            methods.append("aode")
        if len(self.train.variables) > _MAX_PAIRWISE_VARIABLES:
            methods = [method for method in methods if method not in ("tan", "hill_climb")]
        fold_data = build_fold_data(
            self._folds,
            self.train,
            self.get_imputed_data(),
            self._tan_parents,
            self.target,
            self.settings.seed,
        )
        return compute_validation_logits(
            methods, fold_data, self.target, self.settings, self.parameters
        )

    def _get_settings(self, method: str) -> StructureSettings:
        return self.settings.model_copy(update={"method": method})

    @cached_property
    def _folds(self) -> Folds:
        return Folds.from_datasets(
            self.train, self.validation, self.target, _MAX_SELECTION_ROWS, self.settings.seed
        )

    @cached_property
    def _tan_parents(self) -> Parents:
        return search_structure(self.get_imputed_data(), self._get_settings("tan"), self.target)

    @cached_property
    def _log_linear(self) -> LogLinearCandidates:
        return LogLinearCandidates(self.schema, self._folds, self.settings)
