"""The input of every structure search: its data, constraints, scorer and deadline."""

import logging
import time
from functools import cached_property

import numpy as np

from bayes_tasks.core.errors import InputError
from bayes_tasks.core.progress import report_progress
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.counting.counts import DatasetCounter
from bayes_tasks.learning.parameters.origins import choose_origins, shift_dataset
from bayes_tasks.learning.structure.constraints import Constraints, list_arcs
from bayes_tasks.learning.structure.scorer import FamilyScorer
from bayes_tasks.learning.structure.search_options import SearchOptions
from bayes_tasks.network.dag import Parents

logger = logging.getLogger(__name__)


class Deadline:
    """A time limit of `seconds` from its creation; with None it never expires."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._start_time = time.monotonic()
        self.has_expired = False

    def try_start_step(self, description: str, fraction: float | None = None) -> bool:
        """Return whether time remains and, if so, report `description` and `fraction` as progress.

        The first call after the deadline logs a warning.
        """
        if self.has_expired:
            return False
        if self._seconds and time.monotonic() - self._start_time > self._seconds:
            self.has_expired = True
            logger.warning(
                "The structure search reached its time_limit of %g s and keeps its best network "
                "so far.",
                self._seconds,
            )
            return False
        report_progress(description, fraction)
        return True


class SearchProblem:
    """The data, constraints and deadline of one search. Rows are read only when first needed.

    Attributes:
        target: The index of the class variable, or None.
        start: The initial graph: the required arcs, and the allowed ones of the `start` argument.
    """

    def __init__(
        self,
        data: Dataset,
        options: SearchOptions,
        target: int | None = None,
        start: Parents | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        self.data = data
        self.options = options
        self.target = target
        self.variable_count = len(data.variables)
        self.deadline = deadline or Deadline(options.time_limit)
        self.constraints = Constraints(data.variables, options)
        self.start = self.constraints.build_graph(list_arcs(start or ()))
        self.rng = np.random.default_rng(options.seed)

    @cached_property
    def counter(self) -> DatasetCounter:
        """The counter of `data`, with Gaussian variables shifted to their origins."""
        counter = DatasetCounter(shift_dataset(self.data, choose_origins(self.data)))
        if not counter.data.row_count:
            raise InputError("There are no rows to learn a structure from. Provide some data.")
        return counter

    @cached_property
    def scorer(self) -> FamilyScorer:
        """The scorer for `options.score`, or for `bic` if that is not set."""
        return self.build_scorer("bic")

    def build_scorer(self, default_score: str) -> FamilyScorer:
        """Return a new scorer for `options.score`, or for `default_score` if that is not set."""
        score_name = self.options.score or default_score
        return FamilyScorer(self.counter, self.constraints, self.options, score_name)

    def require_target(self, method: str) -> int:
        """Return `target`, or raise `InputError` citing `method` if it is None or Gaussian."""
        if self.target is None:
            raise InputError(f"The method {method!r} builds a classifier. Name its target.")
        variable = self.data.variables[self.target]
        if variable.is_gaussian:
            raise InputError(
                f"The target {variable.name!r} is Gaussian, but {method!r} needs classes."
            )
        return self.target
