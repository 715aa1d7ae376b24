"""The interface of the estimators of credible intervals on each row's class probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError
from bayes_tasks.data.dataset import Dataset, Partition
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.network.bayes_net import BayesNet

# Maps a classifier's probabilities, shape (rows, classes), to those under other class priors.
ProbabilityAdjustment = Callable[[Floats], Floats]


class IntervalEstimator(ABC):
    """What a classifier's posterior over its parameters needs from the training rows.

    Attributes:
        is_available: Whether `compute_intervals` is supported, and `save` writes anything.
    """

    is_available: ClassVar[bool] = True

    @abstractmethod
    def compute_intervals(
        self,
        partition: Partition,
        probabilities: Floats,
        level: float,
        adjust: ProbabilityAdjustment,
    ) -> Floats:
        """Return equal-tailed lower and upper bounds, shape (2, row_count, class_count).

        Args:
            probabilities: The classifier's predictions for `partition`, after `adjust`.
            level: The posterior mass between the bounds, such as 0.9.
        """

    def compute_effect_errors(
        self, variable: int, state_count: int, class_count: int
    ) -> Floats | None:
        """Return the standard errors of the main effect of `variable`, shape (states, classes).

        Returns None if the estimator has no such effect.
        """
        return None

    def update(
        self, network: BayesNet, data: Dataset, fading: float, settings: ParameterSettings
    ) -> IntervalEstimator:
        """Return the estimator for `network`, which is the result of an update with `data`."""
        return NoIntervals()

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write the estimator's files to `directory`, for `Classifier.load_intervals`."""


class NoIntervals(IntervalEstimator):
    """The estimator of a model that cannot give intervals, or was not trained for them."""

    is_available = False

    def compute_intervals(
        self,
        partition: Partition,
        probabilities: Floats,
        level: float,
        adjust: ProbabilityAdjustment,
    ) -> Floats:
        raise InputError(
            "classifier.intervals: this model was not trained for them. Train with this setting "
            "and a structure.method other than aode or averaging, or remove the setting."
        )

    def save(self, directory: Path) -> None:
        pass
