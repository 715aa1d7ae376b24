"""The stored summary of the training rows, against which later batches are tested for drift."""

from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.prediction.drift_history import DriftHistory
from bayes_tasks.prediction.scoring_statistics import LogOddsParts, Moments, add_counts, add_moments


class RowSummary(StoredModel):
    """The distribution of some training rows.

    Attributes:
        cells: The value counts, laid out as `ScoringStatistics.value_counts`.
        probabilities: The moments of each class's probability.
        likelihood: The moments of the log-likelihood to expect of rows not seen in training.
    """

    cells: list[list[float]]
    probabilities: list[Moments]
    likelihood: Moments

    def merge(self, later: RowSummary, fading: float) -> RowSummary:
        """Return the summary of these rows, weighted by `fading`, and the rows of `later`."""
        faded_counts = [[count * fading for count in counts] for counts in self.cells]
        faded_probabilities = [moments * fading for moments in self.probabilities]
        count_pairs = zip(faded_counts, later.cells, strict=True)
        return RowSummary(
            cells=[add_counts(first, second) for first, second in count_pairs],
            probabilities=add_moments(faded_probabilities, later.probabilities),
            likelihood=self.likelihood * fading + later.likelihood,
        )


class DriftBaseline(RowSummary):
    """The distribution of all training rows, and what else a batch may resemble without drifting.

    Attributes:
        edges: The deciles at which each numeric variable is binned, by variable index.
        calendar_variables: The features of dates. `probabilities` and `likelihood` are computed
            without them, since each batch has its own dates.
        score_variables: The features of codes and texts. `likelihood` is computed without them,
            since it would mostly measure how many codes have a history.
        weighted: The rows counted by their weights; None if those are equal.
        rescored_probabilities: Those of the training rows when they are scored, at which their own
            labels count in the scores of their codes and texts. Empty without `score_variables`.
        column_histories: By the index of each column's first variable. Like the other histories,
            it is empty if the rows have no times.
        class_histories: The history of each class's probability.
        likelihood_history: The history of the log-likelihood, less `optimism`.
        optimism: How much higher the mean log-likelihood of training rows is than that of new ones.
        log_odds: The parts of the training rows' log odds.
        calibration_exponent: The result of `fit_calibration_exponent` for the holdout model.
    """

    edges: dict[int, list[float]]
    calendar_variables: list[int] = []
    score_variables: list[int] = []
    weighted: RowSummary | None = None
    rescored_probabilities: list[Moments] = []
    column_histories: dict[int, DriftHistory] = {}
    class_histories: dict[int, DriftHistory] = {}
    likelihood_history: DriftHistory | None = None
    optimism: float = 0
    log_odds: LogOddsParts | None = None
    calibration_exponent: float = 1
