"""The result of a backtest."""

from collections.abc import Callable

import numpy as np

from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.evaluation.degradation import DegradationCheck
from bayes_tasks.evaluation.drift import Drift


class PeriodMetrics(StoredModel):
    """One version's metrics on the labelled rows of one period. Without any, all are None.

    Attributes:
        weight: The total weight of those rows; their number, without `data.weight`.
        baseline_log_loss: The log loss of always predicting the version's class priors.
        predicted_rate: The mean probability of `Backtest.positive_class`.
        observed_rate: The frequency of that class.
    """

    weight: float = 0
    log_loss: float | None = None
    baseline_log_loss: float | None = None
    auc: float | None = None
    accuracy: float | None = None
    predicted_rate: float | None = None
    observed_rate: float | None = None


class BacktestPeriod(PeriodMetrics):
    """The retraining at the start of one period, and the metrics of the version that then served.

    Attributes:
        start: The start of the period, as an ISO 8601 date or a number.
        rows: The number of rows in the period.
        version: The version that scored them. Its name exists only within the backtest.
        promoted: Whether the retraining put a new version in service.
        reason: Why it did or did not.
        drifted: The subjects that drifted: columns, `Predictions` or `Likelihood`.
        drifts: The test of every subject: those that drifted and then the others, each by
            descending shift.
        degraded: Whether the metrics are significantly worse than the version's held-out ones.
        degradation: The comparison behind `degraded`; None if there is none.
        never_retrained: The metrics of the first version on the same rows.
        provisional: Whether some rows are within `data.label_delay` of the latest time. Their
            labels may be immature, so the period is never `degraded` and is in no total.
        error: Why `score` would have rejected the rows, which then have no metrics.
    """

    start: str
    rows: int
    version: str
    promoted: bool
    reason: str
    drifted: list[str] = []
    drifts: list[Drift] = []
    degraded: bool = False
    degradation: DegradationCheck | None = None
    never_retrained: PeriodMetrics = PeriodMetrics()
    provisional: bool = False
    error: str | None = None


class Backtest(StoredModel):
    """The result of the `backtest` flow.

    Attributes:
        periods: The periods that have rows, oldest first.
        positive_class: The class of the rates: `data.positive`, or the first version's rarest.
        is_dated: Whether the starts of the periods are dates rather than numbers.
        notes: Sentences on how the source was read, and on what was left out.
        message: The one-line summary of the run.
        report: The location of the HTML page.
    """

    periods: list[BacktestPeriod]
    positive_class: str
    is_dated: bool
    notes: list[str] = []
    message: str = ""
    report: str | None = None

    @property
    def log_loss(self) -> float | None:
        """The log loss over all periods that are not provisional; None if there is none."""
        return self._average_over_periods(lambda period: period.log_loss)

    @property
    def never_retrained_log_loss(self) -> float | None:
        """The log loss of the first version over the periods of `log_loss`."""
        return self._average_over_periods(lambda period: period.never_retrained.log_loss)

    @property
    def baseline_log_loss(self) -> float | None:
        """The log loss of each serving version's class priors over the periods of `log_loss`."""
        return self._average_over_periods(lambda period: period.baseline_log_loss)

    def _average_over_periods(
        self, get_value: Callable[[BacktestPeriod], float | None]
    ) -> float | None:
        periods = [
            period
            for period in self.periods
            if period.weight and period.never_retrained.weight and not period.provisional
        ]
        if not periods:
            return None
        values = np.array([get_value(period) for period in periods], np.float64)
        return float(np.average(values, weights=[period.weight for period in periods]))
