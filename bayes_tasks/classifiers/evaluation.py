"""The stored record of a classifier's performance, which the `evaluation` package computes."""

from pathlib import Path

from bayes_tasks.core.stored_model import StoredModel


class InformativeColumn(StoredModel):
    """A column's information about the target.

    Attributes:
        share: The fraction of the target's entropy that it removes, beyond chance.
        gives_away: Whether that fraction is so high that it suggests target leakage.
    """

    name: str
    share: float
    gives_away: bool


class CalibrationPoint(StoredModel):
    """About a tenth of the rows: their mean `predicted` probability and `observed` frequency."""

    predicted: float
    observed: float
    weight: float


class ThresholdMetrics(StoredModel):
    """The result of flagging each row whose positive-class probability is at least `threshold`."""

    threshold: float
    flagged: float
    precision: float
    recall: float


class Evaluation(StoredModel):
    """Metrics and diagnostics of a set of predictions.

    Attributes:
        event: The class that thresholds and calibration refer to: the positive class, or else the
            rarer of two. If it is None, calibration refers to each row's most probable class.
        baseline: The same metrics for a model that always predicts the class priors.
        confusion: The total row weight, by actual and then by predicted class.
        thresholds: The results of flagging some round fractions of the rows, and those of
            `classifier.threshold` if it is set.
        gains: The same at finer steps up to all rows, for a curve.
        costs: `classifier.costs`, indexed like `confusion`; empty if it is not set.
        folds: Each fold's own metrics, if the rows were predicted by cross-validation.
    """

    rows: int
    classes: list[str]
    event: str | None
    metrics: dict[str, float]
    baseline: dict[str, float]
    confusion: list[list[float]]
    calibration: list[CalibrationPoint]
    thresholds: list[ThresholdMetrics]
    gains: list[ThresholdMetrics] = []
    costs: list[list[float]] = []
    informative: list[InformativeColumn] = []
    folds: list[dict[str, float]] = []
    warnings: list[str] = []

    @classmethod
    def read(cls, directory: Path, name: str = "evaluation.json") -> Evaluation | None:
        """Read the file `name` in an artifact's or a version's `directory`.

        Returns None if there is no such file, because no row was held out.
        """
        path = directory / name
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None
