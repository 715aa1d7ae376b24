"""The `discriminative` method: one network that is fitted for conditional likelihood."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.classifiers.discriminative.laplace import LaplaceIntervals
from bayes_tasks.classifiers.discriminative.log_linear import LogLinearSpec, SmoothPrior
from bayes_tasks.classifiers.discriminative.monte_carlo_em import LogLinearFitter
from bayes_tasks.classifiers.folds import sample_labeled_rows
from bayes_tasks.classifiers.setting_support import validate_log_linear_parameters
from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.core.blas import limit_blas_threads
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.counting.counts import count_families
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.preprocessing.discretizer import Discretizer

# A limit on rows times terms times classes in the Laplace approximation.
_MAX_LAPLACE_VALUES = 1_500_000
_MIN_LAPLACE_ROWS = 2000
_SMOOTH_PRIOR_FILE = "smooth_prior.json"


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscriminativeClassifier(Classifier):
    """A network whose posterior of the target is a log-linear model.

    Attributes:
        smooth_prior: The prior of the model's smooth effects, from which its intervals come.
    """

    type_name: ClassVar[str] = "discriminative"
    is_single_network: ClassVar[bool] = True
    is_generative: ClassVar[bool] = False

    smooth_prior: SmoothPrior

    def fit_intervals(self, data: Dataset, settings: ParameterSettings) -> LaplaceIntervals:
        prior = self.smooth_prior
        term_count = len(prior.binning.features) + len(prior.pairs)
        values_per_row = term_count * (data.variables[self.target].state_count - 1)
        max_rows = max(_MAX_LAPLACE_VALUES // values_per_row, _MIN_LAPLACE_ROWS)
        sample = sample_labeled_rows(data, self.target, max_rows, seed=0).partition
        # Frequency weights raise the sample size; weights that decay with age do not lower it.
        training_size = max(data.row_count, count_families(data, [(self.target,)])[0].sum())
        weight_scale = training_size / max(sample.row_count, sample.row_weights.sum())
        probabilities = self.predict_proba(sample)
        return LaplaceIntervals.fit(prior, sample, self.target, probabilities, weight_scale)

    def load_intervals(self, directory: Path) -> LaplaceIntervals:
        return LaplaceIntervals.load(directory)

    def _save_extra_fields(self, directory: Path) -> None:
        (directory / _SMOOTH_PRIOR_FILE).write_text(self.smooth_prior.model_dump_json(), "utf-8")

    @classmethod
    def _load_extra_fields(cls, directory: Path) -> dict[str, Any]:
        content = (directory / _SMOOTH_PRIOR_FILE).read_bytes()
        return {"smooth_prior": SmoothPrior.model_validate_json(content)}


class LogLinearClassifierSpec(ClassifierSpec):
    """The base of the specifications whose network comes from a log-linear model."""

    log_linear: LogLinearSpec

    @property
    def discretizer(self) -> Discretizer:
        return self.log_linear.smooth_prior.binning.discretizer

    def _create_fitter(
        self, data: Dataset, target: int, settings: ParameterSettings
    ) -> tuple[LogLinearFitter, list[str]]:
        """Return the fitter of `log_linear` on `data`, and the classifier's report notes."""
        validate_log_linear_parameters(self.method, settings)
        fitter = LogLinearFitter(self.log_linear, data, target, settings)
        notes = [*self.notes, *fitter.sample.format_notes("The effects on the class were fitted")]
        if settings.prior != "adaptive":
            notes.append(
                "parameters.prior applies to the tables among the features, and so to rows with "
                "missing values. The effects on the class have Gaussian priors."
            )
        return fitter, notes


class DiscriminativeSpec(LogLinearClassifierSpec):
    """The specification of a `DiscriminativeClassifier`."""

    type: Literal["discriminative"] = "discriminative"

    @limit_blas_threads()
    def fit(self, data: Dataset, target: int, settings: ParameterSettings) -> Classifier:
        fitter, notes = self._create_fitter(data, target, settings)
        fit = fitter.fit_network()
        return DiscriminativeClassifier(
            method=self.method,
            target=target,
            network=fit.network,
            objective_trace=fit.trace,
            notes=[*notes, *fit.list_report_notes(settings.tol)],
            smooth_prior=self.log_linear.smooth_prior,
        )
