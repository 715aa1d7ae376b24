"""The interface of a fitted classifier."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from bayes_tasks.classifiers.intervals import IntervalEstimator, NoIntervals
from bayes_tasks.classifiers.missing_patterns import MissingPatterns
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.softmax import log_softmax
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.inference.exact import compute_class_log_joint, compute_target_probabilities
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.storage import load_network, save_network
from bayes_tasks.preprocessing.discretizer import Discretizer

METADATA_FILE = "classifier.json"
_NETWORK_DIRECTORY = "network"


class ClassifierMetadata(StoredModel):
    """The content of classifier.json: `Classifier.type_name`, and the fields of the same names."""

    type: str
    method: str
    target: int
    objective_trace: list[float]
    notes: list[str]
    missing_patterns: MissingPatterns


@dataclass(frozen=True, eq=False, kw_only=True)
class Classifier:
    """The base class of the models that predict one variable from the others.

    By default `network` predicts the class, and there are neither updates nor intervals.

    Attributes:
        type_name: The name under which the subclass is stored.
        is_single_network: Whether `network` alone gives the predictions.
        is_generative: Whether the tables are estimated from counts.
        uses_raw_numbers: Whether predictions depend on numeric values within the network's bins.
        method: The `structure.method` that produced it.
        target: The index of the class variable.
        network: The base network, which serves likelihood, conflict, imputation and queries.
        objective_trace: The objective after each EM iteration on `network`.
        notes: Sentences for the training report.
        missing_patterns: Applied to every row before it is classified.
    """

    type_name: ClassVar[str]
    is_single_network: ClassVar[bool]
    is_generative: ClassVar[bool]
    uses_raw_numbers: ClassVar[bool] = False

    method: str
    target: int
    network: BayesNet
    objective_trace: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    missing_patterns: MissingPatterns = field(default_factory=MissingPatterns)

    @property
    def is_updatable(self) -> bool:
        """Whether `update` is supported."""
        return self.is_generative

    @property
    def discretizer(self) -> Discretizer:
        """The mapping from ingested rows to the bins in which this classifier reads them."""
        return Discretizer.from_variables(self.network.variables)

    @property
    def used_variables(self) -> set[int]:
        """The variables that can change the prediction for a complete row."""
        return find_markov_blanket(self.network, self.target)

    def predict_log_proba(self, partition: Partition) -> Floats:
        """Return log P(class | row) for `partition`, shape (rows, classes); NaN if impossible."""
        partition = self.missing_patterns.mask_unseen_patterns(partition)
        return log_softmax(self._compute_logits(partition))

    def predict_proba(self, partition: Partition) -> Floats:
        """Return P(class | row) for `partition`, shape (rows, classes); NaN if impossible."""
        if not self.is_single_network:
            return np.exp(self.predict_log_proba(partition))
        # Inference gives these directly, which is faster than a detour through logarithms.
        partition = self.missing_patterns.mask_unseen_patterns(partition)
        return compute_target_probabilities(self.network, partition, self.target)

    def update(self, data: Dataset, fading: float, settings: ParameterSettings) -> Self:
        """Return a copy with the counts multiplied by `fading` and those of `data` added."""
        raise InputError(
            f"The {self.method} model cannot be updated with new rows. Retrain it in full, or set "
            "structure.method to one that is fitted by counting, such as 'kdb' or 'aode'."
        )

    def fit_intervals(self, data: Dataset, settings: ParameterSettings) -> IntervalEstimator:
        """Return the interval estimator, given the `data` and `settings` of the fit."""
        return NoIntervals()

    def load_intervals(self, directory: Path) -> IntervalEstimator:
        """Read the result of `fit_intervals` from the `directory` to which it was saved."""
        return NoIntervals()

    def save(self, directory: Path) -> None:
        """Write JSON and Parquet files to `directory`, for `serialization.load_classifier`."""
        save_network(self.network, directory / _NETWORK_DIRECTORY)
        self._save_extra_fields(directory)
        metadata = ClassifierMetadata(
            type=self.type_name,
            method=self.method,
            target=self.target,
            objective_trace=self.objective_trace,
            notes=self.notes,
            missing_patterns=self.missing_patterns,
        )
        (directory / METADATA_FILE).write_text(metadata.model_dump_json(), "utf-8")

    @classmethod
    def from_metadata(cls, metadata: ClassifierMetadata, directory: Path) -> Self:
        """Return the classifier of `metadata`, with its other files read from `directory`."""
        return cls(
            method=metadata.method,
            target=metadata.target,
            network=load_network(directory / _NETWORK_DIRECTORY),
            objective_trace=metadata.objective_trace,
            notes=metadata.notes,
            missing_patterns=metadata.missing_patterns,
            **cls._load_extra_fields(directory),
        )

    def _compute_logits(self, partition: Partition) -> Floats:
        """Return log P(class | row) for `partition`, up to a constant in each row."""
        return compute_class_log_joint(self.network, partition, self.target)

    def _save_extra_fields(self, directory: Path) -> None:
        """Write the fields that a subclass adds to `directory`."""

    @classmethod
    def _load_extra_fields(cls, directory: Path) -> dict[str, Any]:
        """Return the fields that a subclass adds, by name, read from `directory`."""
        return {}


def find_markov_blanket(network: BayesNet, variable: int) -> set[int]:
    """Return the indices of the variables in the Markov blanket of `variable`."""
    names = network.dag.markov_blanket(network.names[variable])
    return {network.get_index(name) for name in names}
