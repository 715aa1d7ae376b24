"""The classifier that averages the joint distributions of several networks, such as AODE."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from bayes_tasks.classifiers.base import Classifier, find_markov_blanket
from bayes_tasks.classifiers.generative import GenerativeSpec
from bayes_tasks.classifiers.missing_patterns import MissingPatterns
from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.core.arrays import Floats
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.inference.exact import compute_class_log_joint
from bayes_tasks.learning.parameters.network_fit import (
    ParameterSettings,
    fit_network,
    update_network,
)
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.dag import Parents
from bayes_tasks.network.storage import load_network, save_network

_MIXTURE_DIRECTORY = "mixture"
_WEIGHTS_FILE = "weights.json"


class ComponentStructure(NamedTuple):
    """The `parents` of one network of a mixture, and its mixture `weight`."""

    parents: Parents
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Mixture:
    """P(class, evidence) = sum over `networks` of weight * P(class, evidence | network)."""

    networks: Sequence[BayesNet]
    weights: Sequence[float]

    @classmethod
    def fit(
        cls, data: Dataset, components: Sequence[ComponentStructure], settings: ParameterSettings
    ) -> Mixture:
        """Fit the network of each of `components` to `data`."""
        networks = [fit_network(data, parents, settings).network for parents, _ in components]
        return cls(networks, [weight for _, weight in components])

    def compute_log_joint(self, partition: Partition, target: int) -> Floats:
        """Return log P(`target`, evidence) for `partition`, shape (row_count, class_count)."""
        if len(self.networks) == 1:
            return compute_class_log_joint(self.networks[0], partition, target)
        log_joints = (
            compute_class_log_joint(network, partition, target) + np.log(weight)
            for network, weight in zip(self.networks, self.weights, strict=True)
        )
        return reduce(np.logaddexp, log_joints)

    def update(self, data: Dataset, fading: float, settings: ParameterSettings) -> Mixture:
        """Return a copy with the counts multiplied by `fading` and those of `data` added."""
        fits = (update_network(network, data, fading, settings) for network in self.networks)
        return Mixture([fit.network for fit in fits], self.weights)

    def save(self, directory: Path) -> None:
        """Write the weights to `directory`, and each network to a numbered subdirectory."""
        for index, network in enumerate(self.networks):
            save_network(network, directory / str(index))
        (directory / _WEIGHTS_FILE).write_text(json.dumps(self.weights), "utf-8")

    @classmethod
    def load(cls, directory: Path) -> Mixture:
        """Read the files that `save` wrote to `directory`."""
        weights = json.loads((directory / _WEIGHTS_FILE).read_bytes())
        return cls([load_network(directory / str(index)) for index in range(len(weights))], weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureClassifier(Classifier):
    """A `mixture` that predicts the class, beside a base network that serves everything else."""

    type_name: ClassVar[str] = "mixture"
    is_single_network: ClassVar[bool] = False
    is_generative: ClassVar[bool] = True

    mixture: Mixture

    @property
    def used_variables(self) -> set[int]:
        blankets = (find_markov_blanket(network, self.target) for network in self.mixture.networks)
        return set().union(*blankets)

    def update(self, data: Dataset, fading: float, settings: ParameterSettings) -> Self:
        fit = update_network(self.network, data, fading, settings)
        return replace(
            self,
            network=fit.network,
            objective_trace=fit.trace,
            missing_patterns=self.missing_patterns.add_dataset(data),
            mixture=self.mixture.update(data, fading, settings),
        )

    def _compute_logits(self, partition: Partition) -> Floats:
        return self.mixture.compute_log_joint(partition, self.target)

    def _save_extra_fields(self, directory: Path) -> None:
        self.mixture.save(directory / _MIXTURE_DIRECTORY)

    @classmethod
    def _load_extra_fields(cls, directory: Path) -> dict[str, Any]:
        return {"mixture": Mixture.load(directory / _MIXTURE_DIRECTORY)}


class MixtureSpec(ClassifierSpec):
    """The specification of a `MixtureClassifier`."""

    type: Literal["mixture"] = "mixture"
    components: list[ComponentStructure]

    def fit(self, data: Dataset, target: int, settings: ParameterSettings) -> MixtureClassifier:
        base_spec = GenerativeSpec(method=self.method, parents=self.parents, notes=self.notes)
        base_classifier = base_spec.fit(data, target, settings)
        return MixtureClassifier(
            method=self.method,
            target=target,
            network=base_classifier.network,
            objective_trace=base_classifier.objective_trace,
            notes=base_classifier.notes,
            missing_patterns=MissingPatterns.from_dataset(data),
            mixture=Mixture.fit(data, self.components, settings),
        )
