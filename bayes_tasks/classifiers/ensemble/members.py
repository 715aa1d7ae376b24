"""The ensemble's members: their selection on folds, their final fit, scoring and storage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayes_tasks.classifiers.additive.backoff import Axis
from bayes_tasks.classifiers.additive.binned_data import (
    BinnedData,
    FeatureBinning,
    bin_features,
    fit_feature_binnings,
)
from bayes_tasks.classifiers.additive.boosting import (
    BoostingRun,
    grow_boosting_runs,
    refit_boosting_runs,
)
from bayes_tasks.classifiers.additive.random_kdb import (
    KdbStructure,
    fit_random_kdb,
    refit_kdb_structures,
)
from bayes_tasks.classifiers.additive.tables import AdditiveTables
from bayes_tasks.classifiers.ensemble.pooling import EnsembleMember, FoldMembers, PoolingRule
from bayes_tasks.classifiers.ensemble.student_t import StudentTMember
from bayes_tasks.classifiers.folds import Folds
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.parallel import make_slices, parallel_map
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Partition
from bayes_tasks.data.variable import Variable
from bayes_tasks.learning.structure.problem import Deadline

# For the boosted, generative, Student's t and discriminative members.
_PRIOR_EXPONENTS = np.array([0.55, 0.22, 0.05, 0.45])
# Boosting starts from this fraction of the discriminative member's effects. From all of them it
# would add too little diversity; from none it would take longer.
_WARM_START_FRACTION = 0.4
_MAX_KDB_PARENTS = 3
_ROWS_PER_CHUNK = 8192
_PARAMETERS_FILE = "parameters.json"


class DiscriminativeMember(NamedTuple):
    """The discriminative network's `tables`, over its own binning of the `features`."""

    features: Sequence[FeatureBinning]
    tables: AdditiveTables

    def rebin_tables(
        self, fine_features: Sequence[FeatureBinning], partition: Partition
    ) -> AdditiveTables:
        """Return `tables` over the bins of `fine_features`, each of which lies in one of its own.

        The correspondence between the bins is read from the rows of `partition`.
        """
        index_by_variable = {feature.variable: index for index, feature in enumerate(fine_features)}
        fine_indices = [index_by_variable[feature.variable] for feature in self.features]
        bin_mappings = []
        for feature, fine_index in zip(self.features, fine_indices, strict=True):
            fine_feature = fine_features[fine_index]
            bin_mapping = np.zeros(fine_feature.bin_count, np.uint8)
            bin_mapping[fine_feature.assign_bins(partition)] = feature.assign_bins(partition)
            bin_mappings.append(bin_mapping)

        @cache
        def rebin_axis(axis: Axis) -> Axis:
            levels = axis.level_by_bin[bin_mappings[axis.feature]]
            return Axis(fine_indices[axis.feature], axis.size, levels.tobytes())

        families = [tuple(map(rebin_axis, family)) for family in self.tables.families]
        return AdditiveTables(families, self.tables.values)


class EnsembleStructure(StoredModel):
    """What is selected on validation rows. Each fold contributes one run and one structure."""

    features: list[FeatureBinning]
    boosting_runs: list[BoostingRun]
    kdb_structures: list[KdbStructure]
    pooling: PoolingRule


class EnsembleSelection(NamedTuple):
    """The selected structure, and its logits for the validation rows of all folds."""

    structure: EnsembleStructure
    validation_logits: Floats


class _EnsembleParameters(StoredModel):
    """The fitted ensemble without its tables, as it is stored in JSON."""

    features: list[FeatureBinning]
    log_prior: list[float]
    pooling: PoolingRule
    student_t: StudentTMember


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The fitted members and their pooling rule."""

    parameters: _EnsembleParameters
    boosted: AdditiveTables
    generative: AdditiveTables
    discriminative: AdditiveTables

    @classmethod
    def fit(
        cls,
        structure: EnsembleStructure,
        partition: Partition,
        target: int,
        class_count: int,
        discriminative_member: DiscriminativeMember,
    ) -> Ensemble:
        """Fit the members of `structure` to the labelled rows of `partition`."""
        data = BinnedData.from_partition(structure.features, partition, target, class_count)
        parameters = _EnsembleParameters(
            features=structure.features,
            log_prior=data.log_prior.tolist(),
            pooling=structure.pooling,
            student_t=StudentTMember.fit(data, structure.features),
        )
        intercept = AdditiveTables.from_intercept(data.log_prior)
        discriminative = discriminative_member.rebin_tables(structure.features, partition).compact()
        warm_start = _build_warm_start(discriminative, intercept)
        boosted = intercept + refit_boosting_runs(data, warm_start, structure.boosting_runs)
        generative = intercept + refit_kdb_structures(data, structure.kdb_structures)
        return cls(parameters, boosted.compact(), generative.compact(), discriminative)

    @property
    def members(self) -> list[EnsembleMember]:
        """The members, in the order of the pooling rule's exponents."""
        return [self.boosted, self.generative, self.parameters.student_t, self.discriminative]

    @property
    def used_variables(self) -> set[int]:
        """The variables that are read by a member with any nonzero exponent."""
        exponents_by_member = np.transpose(self.parameters.pooling.exponents)
        return {
            self.parameters.features[feature].variable
            for member, exponents in zip(self.members, exponents_by_member, strict=True)
            if exponents.any()
            for feature in member.features
        }

    def compute_logits(self, partition: Partition) -> Floats:
        """Return the pooled logits for `partition`, shape (row_count, class_count)."""
        parameters = self.parameters
        log_prior = np.array(parameters.log_prior)
        logits = np.empty((partition.row_count, len(log_prior)))

        def score_chunk(rows: slice) -> None:
            bins = bin_features(parameters.features, partition.take_rows(rows))
            logits[rows] = parameters.pooling.compute_logits(self.members, bins, log_prior)

        parallel_map(score_chunk, make_slices(partition.row_count, _ROWS_PER_CHUNK))
        return logits

    def save(self, directory: Path) -> None:
        """Write the ensemble to `directory`, which is created if necessary."""
        directory.mkdir(exist_ok=True)
        (directory / _PARAMETERS_FILE).write_text(self.parameters.model_dump_json(), "utf-8")
        self.boosted.save(directory / "boosted")
        self.generative.save(directory / "generative")
        self.discriminative.save(directory / "discriminative")

    @classmethod
    def load(cls, directory: Path) -> Ensemble:
        """Read the files that `save` wrote to `directory`."""
        return cls(
            _EnsembleParameters.model_validate_json((directory / _PARAMETERS_FILE).read_bytes()),
            AdditiveTables.load(directory / "boosted"),
            AdditiveTables.load(directory / "generative"),
            AdditiveTables.load(directory / "discriminative"),
        )


def select_ensemble(
    folds: Folds,
    variables: Sequence[Variable],
    target: int,
    discriminative_members: Sequence[DiscriminativeMember],
    seed: int,
    deadline: Deadline,
) -> EnsembleSelection:
    """Select the members and exponents on `folds`, given each fold's `discriminative_members`."""
    partition = folds.partition
    features = fit_feature_binnings(variables, target, partition)
    data = BinnedData.from_partition(features, partition, target, variables[target].state_count)
    binned_folds = [data.split_rows(mask) for mask in folds.validation_masks]
    intercept = AdditiveTables.from_intercept(data.log_prior)
    discriminative_by_fold = [
        member.rebin_tables(features, partition) for member in discriminative_members
    ]
    warm_starts = [_build_warm_start(tables, intercept) for tables in discriminative_by_fold]
    adjacency = np.ones((len(features), len(features)), bool)
    boosted_by_fold = grow_boosting_runs(binned_folds, warm_starts, adjacency, seed, deadline)

    def fit_fold(fold_index: int) -> tuple[KdbStructure, FoldMembers]:
        train, validation = binned_folds[fold_index]
        rng = np.random.default_rng([seed, fold_index])
        kdb_structure, generative = fit_random_kdb(train, adjacency, rng, _MAX_KDB_PARENTS)
        members: list[EnsembleMember] = [
            intercept + boosted_by_fold[fold_index],
            intercept + generative,
            StudentTMember.fit(train, features),
            discriminative_by_fold[fold_index],
        ]
        return kdb_structure, FoldMembers(members, validation)

    fold_results = parallel_map(fit_fold, range(len(binned_folds)))
    kdb_structures, members_by_fold = zip(*fold_results, strict=True)
    pooling = PoolingRule.fit(members_by_fold, data, _PRIOR_EXPONENTS, np.random.default_rng(seed))
    structure = EnsembleStructure(
        features=features,
        boosting_runs=[tables.families for tables in boosted_by_fold],
        kdb_structures=list(kdb_structures),
        pooling=pooling,
    )
    logits_by_fold = [
        pooling.compute_logits(members, validation.bins, data.log_prior)
        for members, validation in members_by_fold
    ]
    return EnsembleSelection(structure, np.vstack(logits_by_fold))


def _build_warm_start(discriminative: AdditiveTables, intercept: AdditiveTables) -> AdditiveTables:
    return AdditiveTables.from_weighted_sum(
        [(discriminative, _WARM_START_FRACTION), (intercept, 1 - _WARM_START_FRACTION)]
    )
