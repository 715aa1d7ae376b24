"""The `ensemble` method: pooled members predict the class, and one network answers queries."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.classifiers.discriminative.classifier import (
    DiscriminativeClassifier,
    LogLinearClassifierSpec,
)
from bayes_tasks.classifiers.ensemble.members import (
    DiscriminativeMember,
    Ensemble,
    EnsembleStructure,
)
from bayes_tasks.classifiers.missing_patterns import MissingPatterns
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.blas import limit_blas_threads
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.learning.parameters.network_fit import ParameterSettings

_ENSEMBLE_DIRECTORY = "ensemble"


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleClassifier(DiscriminativeClassifier):
    """An ensemble whose discriminative member provides the base network and the intervals."""

    type_name: ClassVar[str] = "ensemble"
    is_single_network: ClassVar[bool] = False
    uses_raw_numbers: ClassVar[bool] = True

    ensemble: Ensemble

    @property
    def used_variables(self) -> set[int]:
        return self.ensemble.used_variables

    def _compute_logits(self, partition: Partition) -> Floats:
        return self.ensemble.compute_logits(partition)

    def _save_extra_fields(self, directory: Path) -> None:
        super()._save_extra_fields(directory)
        self.ensemble.save(directory / _ENSEMBLE_DIRECTORY)

    @classmethod
    def _load_extra_fields(cls, directory: Path) -> dict[str, Any]:
        ensemble = Ensemble.load(directory / _ENSEMBLE_DIRECTORY)
        return super()._load_extra_fields(directory) | {"ensemble": ensemble}


class EnsembleSpec(LogLinearClassifierSpec):
    """The specification of an `EnsembleClassifier`."""

    type: Literal["ensemble"] = "ensemble"
    ensemble: EnsembleStructure

    @limit_blas_threads()
    def fit(self, data: Dataset, target: int, settings: ParameterSettings) -> Classifier:
        class_count = data.variables[target].state_count
        smooth_prior = self.log_linear.smooth_prior
        fitter, notes = self._create_fitter(data, target, settings)
        fit = fitter.fit_network()
        member = DiscriminativeMember(smooth_prior.binning.features, fitter.tables)
        ensemble = Ensemble.fit(self.ensemble, fitter.sample.partition, target, class_count, member)
        return EnsembleClassifier(
            method=self.method,
            target=target,
            network=fit.network,
            objective_trace=fit.trace,
            notes=[*notes, *fit.list_report_notes(settings.tol)],
            missing_patterns=MissingPatterns.from_dataset(data),
            smooth_prior=smooth_prior,
            ensemble=ensemble,
        )
