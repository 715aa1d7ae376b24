"""A classifier's specification: everything that is selected before its parameters are fitted."""

from abc import abstractmethod

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.network.dag import Parents
from bayes_tasks.preprocessing.discretizer import Discretizer


class ArcConfidence(StoredModel):
    """The fraction of bootstrap samples whose network has the arc from `parent` to `child`."""

    parent: str
    child: str
    confidence: float


class LeaderboardEntry(StoredModel):
    """One candidate method's mean validation `log_loss`, with its `standard_error`."""

    method: str
    log_loss: float
    standard_error: float
    note: str = ""


class SelectionResult(StoredModel):
    """The candidates that `auto` compared, in ascending order of loss, and report notes on how."""

    leaderboard: list[LeaderboardEntry] = []
    notes: list[str] = []


class ClassifierSpec(StoredModel):
    """The base class of the selected structures.

    Attributes:
        parents: The structure of the base network.
        selection: How `auto` selected `method`; empty if the user named it.
        notes: Sentences for the training report, such as on any sampling.
    """

    method: str
    parents: Parents
    selection: SelectionResult = SelectionResult()
    arc_confidence: list[ArcConfidence] = []
    notes: list[str] = []

    @property
    def discretizer(self) -> Discretizer:
        """The bins that this structure needs in place of those of the ingested schema."""
        return Discretizer()

    @abstractmethod
    def fit(self, data: Dataset, target: int, settings: ParameterSettings) -> Classifier:
        """Fit the classifier of variable `target` to `data`, which is binned by `discretizer`.

        In an unlabelled row, the target is a missing value like any other.
        """
