"""The scorecard, the discriminative network and the ensemble, each selected when first needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_tasks.classifiers.additive.binned_data import BinnedFold
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.discriminative.binning import Binning
from bayes_tasks.classifiers.discriminative.classifier import DiscriminativeSpec
from bayes_tasks.classifiers.discriminative.main_effects import MainEffects
from bayes_tasks.classifiers.discriminative.monotone_constraints import resolve_monotone_directions
from bayes_tasks.classifiers.discriminative.scorecard_selection import (
    ScorecardSelection,
    select_scorecard,
)
from bayes_tasks.classifiers.discriminative.term_selection import (
    LogLinearSelection,
    select_log_linear,
)
from bayes_tasks.classifiers.ensemble.classifier import EnsembleSpec
from bayes_tasks.classifiers.ensemble.members import (
    DiscriminativeMember,
    EnsembleSelection,
    select_ensemble,
)
from bayes_tasks.classifiers.folds import Folds
from bayes_tasks.classifiers.model_selection.leaderboard import (
    compute_row_losses,
    is_clearly_better,
)
from bayes_tasks.classifiers.model_selection.residual_probe import compute_probe_logits
from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.learning.structure.problem import Deadline
from bayes_tasks.preprocessing.columns import CategoricalColumn
from bayes_tasks.preprocessing.schema import Schema

# The probe finds only a part of what the costly candidates would, so it needs a smaller gain.
_MIN_PROBE_IMPROVEMENT = 0.005
_MIN_PROBE_Z = 1.0


@dataclass
class LogLinearCandidates:
    """Selects the three methods on `folds`, and caches the steps that they share."""

    schema: Schema
    folds: Folds
    settings: StructureSettings

    def build_spec(self, method: str) -> ClassifierSpec:
        """Return the specification of `method`: scorecard, discriminative or ensemble."""
        log_linear = (self._scorecard if method == "scorecard" else self._discriminative).spec
        notes = self.folds.notes
        if method != "ensemble":
            return DiscriminativeSpec(
                method=method, parents=log_linear.parents, log_linear=log_linear, notes=notes
            )
        return EnsembleSpec(
            method=method,
            parents=log_linear.parents,
            log_linear=log_linear,
            ensemble=self._ensemble.structure,
            notes=notes,
        )

    def compute_validation_logits(self, allows_ensemble: bool) -> dict[str, Floats]:
        """Return, by method, the logits for the validation rows of all folds.

        The scorecard is the only method unless a probe finds structure in its residuals.
        """
        train_masks = [~mask for mask in self.folds.validation_masks]
        scorecards = parallel_map(self._scorecard.refit_tables, train_masks)
        logits_by_method = {"scorecard": self._compute_fold_logits(scorecards)}
        if self._probe_residuals(scorecards, logits_by_method["scorecard"]):
            fold_tables = self._discriminative.fold_tables
            logits_by_method["discriminative"] = self._compute_fold_logits(fold_tables)
            if allows_ensemble:
                logits_by_method["ensemble"] = self._ensemble.validation_logits
        return logits_by_method

    @cached_property
    def binning(self) -> Binning:
        """The bins that the scorecard and the discriminative network share."""
        schema = self.schema
        partition = self.folds.partition
        numeric_columns = schema.numeric_columns.items()
        max_bins = {index: column.max_bins for index, column in numeric_columns if column.max_bins}
        count_variables = {
            index
            for index, column in enumerate(schema.variable_columns)
            if isinstance(column, CategoricalColumn) and column.is_count
        }
        ordered_variables = {
            *self._monotone_directions,
            *count_variables - schema.indicator_indices,
        }
        # A derived feature has an effect of its own, which could violate a monotone constraint.
        monotone_names = {schema.order[index] for index in self._monotone_directions}
        excluded = [
            index
            for index, derivation in schema.derivations.items()
            if derivation.source in monotone_names
        ]
        if excluded:
            partition = partition.mask_variables(excluded)
        return Binning.from_partition(
            schema.variables, self._target, partition, max_bins, ordered_variables
        )

    def _probe_residuals(self, scorecards: list[AdditiveTables], logits: Floats) -> bool:
        """Return whether cheap additions improve on `scorecards`, with validation `logits`."""
        probe_logits = compute_probe_logits(
            self._binned_folds,
            scorecards,
            self.binning.features,
            self.settings.seed,
            Deadline(self.settings.time_limit),
        )
        probe_losses = compute_row_losses(probe_logits, self.folds, self._target)
        scorecard_losses = compute_row_losses(logits, self.folds, self._target)
        return is_clearly_better(
            probe_losses, scorecard_losses, self.folds, _MIN_PROBE_IMPROVEMENT, _MIN_PROBE_Z
        )

    def _compute_fold_logits(self, fold_tables: list[AdditiveTables]) -> Floats:
        """Return the logits of each of `fold_tables` for its validation rows, concatenated."""
        pairs = zip(fold_tables, self._binned_folds, strict=True)
        return np.vstack([tables.compute_logits(fold.validation.bins) for tables, fold in pairs])

    @property
    def _target(self) -> int:
        assert self.schema.target is not None
        return self.schema.target

    @cached_property
    def _monotone_directions(self) -> dict[int, int]:
        return resolve_monotone_directions(self.schema, self.settings.monotone)

    @cached_property
    def _main_effects(self) -> MainEffects:
        return MainEffects.fit(
            self.folds.partition, self.binning, self.schema, self._monotone_directions
        )

    @cached_property
    def _binned_folds(self) -> list[BinnedFold]:
        return list(map(self._main_effects.effects.data.split_rows, self.folds.validation_masks))

    @cached_property
    def _scorecard(self) -> ScorecardSelection:
        return select_scorecard(self._main_effects, self.settings)

    @cached_property
    def _discriminative(self) -> LogLinearSelection:
        return select_log_linear(self.folds, self._main_effects, self.settings)

    @cached_property
    def _ensemble(self) -> EnsembleSelection:
        members = [
            DiscriminativeMember(self.binning.features, tables)
            for tables in self._discriminative.fold_tables
        ]
        deadline = Deadline(self.settings.time_limit)
        return select_ensemble(
            self.folds, self.schema.variables, self._target, members, self.settings.seed, deadline
        )
