"""The classifier that is one network fitted by counting, such as naive Bayes or TAN."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, Self

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.classifiers.dirichlet_intervals import DirichletIntervals
from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.parameters.network_fit import (
    ParameterSettings,
    fit_network,
    update_network,
)
from bayes_tasks.network.bayes_net import BayesNet


@dataclass(frozen=True, eq=False, kw_only=True)
class GenerativeClassifier(Classifier):
    """One network that is fitted for joint likelihood, and predicts by exact inference."""

    type_name: ClassVar[str] = "generative"
    is_single_network: ClassVar[bool] = True
    is_generative: ClassVar[bool] = True

    @classmethod
    def from_network(cls, network: BayesNet, target: int) -> Self:
        """Return the classifier that predicts variable `target` of an existing `network`."""
        return cls(method="given", target=target, network=network)

    def update(self, data: Dataset, fading: float, settings: ParameterSettings) -> Self:
        fit = update_network(self.network, data, fading, settings)
        return replace(
            self,
            network=fit.network,
            objective_trace=fit.trace,
            missing_patterns=self.missing_patterns.add_dataset(data),
        )

    def fit_intervals(self, data: Dataset, settings: ParameterSettings) -> DirichletIntervals:
        return DirichletIntervals.fit(self.network, self.target, data, settings)

    def load_intervals(self, directory: Path) -> DirichletIntervals:
        return DirichletIntervals.load(directory, self.network, self.target)


class GenerativeSpec(ClassifierSpec):
    """The specification of a `GenerativeClassifier`."""

    type: Literal["generative"] = "generative"

    def fit(self, data: Dataset, target: int, settings: ParameterSettings) -> GenerativeClassifier:
        fit = fit_network(data, self.parents, settings)
        return GenerativeClassifier(
            method=self.method,
            target=target,
            network=fit.network,
            objective_trace=fit.trace,
            notes=[*self.notes, *fit.list_report_notes(settings.tol)],
        )
