"""The `classifier` settings, and the decision rule that turns probabilities into a class."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.core.settings import Settings
from bayes_tasks.inference.methods import InferenceSettings
from bayes_tasks.parsing.read_settings import CoercedString
from bayes_tasks.preprocessing.columns import VariableColumn
from bayes_tasks.preprocessing.schema import Schema
lazy from bayes_tasks.prediction.flag_rates import FlagRates

Probability = Annotated[float, Field(gt=0, lt=1)]

# Accepts three priors of 0.33.
_PRIOR_SUM_TOLERANCE = 0.011
_DECISION_RULE_SETTINGS = {
    "decision",
    "costs",
    "threshold",
    "flag_rate",
    "class_priors",
    "abstain_below",
}


class ClassifierSettings(Settings):
    """The decision rule, and the optional columns of the posterior table."""

    decision: Literal["map", "maximum_likelihood"] = Field(
        "map",
        description="`map` predicts the most probable class. `maximum_likelihood` predicts the "
        "class under which the record is most probable, however rare that class is.",
    )
    costs: dict[str, dict[str, FiniteFloat]] | None = Field(
        None,
        description="Predict the class of least expected cost, from `{actual: {predicted: cost}}`. "
        "Unless listed, a wrong prediction costs 1 and a correct one 0.",
    )
    threshold: Probability | dict[str, Probability] | None = Field(
        None,
        description="Predict `data.positive` exactly when its probability is at least this. "
        "`{class: probability}` names the class here instead.",
    )
    flag_rate: Probability | None = Field(
        None,
        description="The fraction of records to predict as `data.positive`; in a flow, by default "
        "the rarer of two classes. Training fixes the threshold for it, with the held-out rows.",
    )
    class_priors: dict[str, Probability] | None = Field(
        None,
        description="The class distribution where the model is used, if it differs from training. "
        "Unlisted classes divide the remainder in their training proportions.",
    )
    abstain_below: Probability | None = Field(
        None, description="Leave the prediction empty where its probability is below this."
    )
    reasons: int = Field(
        0, ge=0, le=100, description="The number of reasons to list for each prediction."
    )
    reasons_for: CoercedString | None = Field(
        None, description="List only reasons that count towards this class, whatever is predicted."
    )
    intervals: Probability | None = Field(
        None,
        description="The level, such as 0.9, of a credible interval on each class's probability.",
    )
    robust: bool = Field(
        False,
        description="Add the bounds that hold whatever the missing training values were (RoC), "
        "and abstain where they leave the class undecided. Set it before training.",
    )
    query: list[str] = Field(
        [],
        description="Other variables to write posteriors for, each given the rest of the row.",
    )
    inference: InferenceSettings = Field(
        InferenceSettings(), description="How a single network's posteriors are computed."
    )
    folds: int | None = Field(
        None,
        ge=2,
        le=100,
        description="Also report metrics by cross-validation, with this number of folds.",
    )

    @property
    def uses_class_priors(self) -> bool:
        """Whether the decision rule depends on the class priors of training."""
        return bool(self.class_priors) or self.decision == "maximum_likelihood"

    def dump_decision_rule(self) -> dict[str, Any]:
        """Return the settings that determine the delivered probabilities and classes."""
        return self.model_dump(include=_DECISION_RULE_SETTINGS, exclude_none=True)

    @model_validator(mode="after")
    def _validate_single_rule(self) -> Self:
        is_set = {
            "costs": self.costs is not None,
            "threshold": self.threshold is not None,
            "flag_rate": self.flag_rate is not None,
            "decision": self.decision != "map",
        }
        names = [name for name in is_set if is_set[name]]
        if len(names) > 1:
            raise ValueError(f"{format_items(names)} each set the decision rule. Keep one of them.")
        if self.flag_rate is not None and self.class_priors:
            raise ValueError(
                "flag_rate is measured on rows with the class distribution of training, so it "
                "would not hold under class_priors. Remove one, or weight the rows by data.weight."
            )
        if isinstance(self.threshold, dict) and len(self.threshold) != 1:
            raise ValueError("threshold takes one class. To weigh several, use costs.")
        return self


class ClassThreshold(NamedTuple):
    """The class at `class_index` is predicted exactly when it reaches `probability`."""

    class_index: int
    probability: float


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """`ClassifierSettings` resolved against one model's classes.

    The default rule predicts the most probable class under the class priors of training.

    Attributes:
        prior_ratios: Each class's new prior divided by its prior in training.
        utilities: Indexed by (actual class, predicted class). The prediction maximizes the
            expected utility.
    """

    prior_ratios: Floats | None = None
    utilities: Floats | None = None
    threshold: ClassThreshold | None = None

    @classmethod
    def from_settings(
        cls,
        settings: ClassifierSettings,
        schema: Schema,
        training_priors: Floats,
        flag_rates: FlagRates | None = None,
    ) -> DecisionRule:
        """Resolve the class names in `settings` against the target of `schema`.

        `training_priors` is read only if `settings.uses_class_priors`.
        """
        target = schema.target_column
        priors = training_priors
        prior_ratios = None
        if settings.class_priors:
            priors = _resolve_class_priors(settings.class_priors, target, training_priors)
            prior_ratios = priors * _invert_nonzero(training_priors)
        utilities = None
        if settings.costs is not None:
            utilities = -build_cost_matrix(settings.costs, target)
        elif settings.decision == "maximum_likelihood":
            utilities = np.diag(_invert_nonzero(priors))
        threshold = resolve_threshold(settings.threshold, target, schema.positive)
        if settings.flag_rate is not None:
            threshold = _resolve_flag_rate(settings.flag_rate, schema, flag_rates)
        return cls(prior_ratios, utilities, threshold)

    def adjust_probabilities(self, probabilities: Floats) -> Floats:
        """Return `probabilities`, shape (..., class_count), under the new class priors.

        The adjustment is that of Saerens et al. (2002).
        """
        if self.prior_ratios is None:
            return probabilities
        reweighted = probabilities * self.prior_ratios
        return reweighted / reweighted.sum(axis=-1, keepdims=True)

    def adjust_standard_errors(self, probabilities: Floats, standard_errors: Floats) -> Floats:
        """Return the standard errors of the adjusted `probabilities`.

        Each of `standard_errors` keeps its size on the logit scale.
        """
        adjusted = self.adjust_probabilities(probabilities)
        old_slopes = probabilities * (1 - probabilities)
        new_slopes = adjusted * (1 - adjusted)
        scales = np.divide(
            new_slopes, old_slopes, out=np.ones_like(old_slopes), where=old_slopes > 0
        )
        return standard_errors * scales

    def predict_classes(self, probabilities: Floats) -> Ints:
        """Return a class index for each row of adjusted `probabilities`; a tie takes the lower."""
        scores = probabilities
        if self.threshold is not None:
            class_index, min_probability = self.threshold
            is_flagged = probabilities[:, class_index] >= min_probability
            scores = probabilities.copy()
            scores[:, class_index] = np.where(is_flagged, np.inf, -np.inf)
        if self.utilities is not None:
            scores = scores @ self.utilities
        return scores.argmax(axis=1)


def _invert_nonzero(values: Floats) -> Floats:
    """Return 1 / `values`, with 0 where a value is 0."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def _resolve_class_priors(
    prior_by_class: dict[str, float], target: VariableColumn, training_priors: Floats
) -> Floats:
    """Return every class's prior; unlisted classes keep their ratios in `training_priors`."""
    priors = np.zeros(len(training_priors))
    for name, prior in prior_by_class.items():
        priors[target.get_class_code(name, "classifier.class_priors")] = prior
    unlisted_priors = np.where(priors > 0, 0, training_priors)
    remainder = 1 - priors.sum()
    if unlisted_priors.any() and remainder > 1e-9:
        return priors + remainder * unlisted_priors / unlisted_priors.sum()
    if unlisted_priors.any() or abs(remainder) > _PRIOR_SUM_TOLERANCE:
        raise InputError(
            f"classifier.class_priors: the priors add up to {priors.sum():g}. List all classes "
            "with a sum of 1, or some of them with a smaller sum."
        )
    return priors / priors.sum()


def build_cost_matrix(costs: dict[str, dict[str, float]], target: VariableColumn) -> Floats:
    """Return `costs` indexed by (actual, predicted) class, with 0-1 loss where it has no entry."""
    matrix = 1 - np.eye(len(target.states))
    for actual, cost_by_prediction in costs.items():
        for predicted, cost in cost_by_prediction.items():
            actual_index = target.get_class_code(actual, "classifier.costs")
            predicted_index = target.get_class_code(predicted, "classifier.costs")
            matrix[actual_index, predicted_index] = cost
    return matrix


def _resolve_flag_rate(flag_rate: float, schema: Schema, rates: FlagRates | None) -> ClassThreshold:
    classes = schema.target_column.states
    if schema.positive is None and len(classes) != 2:
        raise InputError(
            "classifier.flag_rate: it does not say which class to flag. Set data.positive to one "
            f"of {format_items(classes)}."
        )
    if rates is None:
        raise InputError(
            "classifier.flag_rate: this model has no held-out rates from which to fix a threshold. "
            "Train it again with this setting and a data.test_share above 0, on at least 50 rows; "
            "or set classifier.threshold instead."
        )
    return ClassThreshold(rates.class_index, rates.find_threshold(flag_rate)[0])


def resolve_threshold(
    threshold: float | dict[str, float] | None, target: VariableColumn, positive_class: str | None
) -> ClassThreshold | None:
    """Return `classifier.threshold` with the index of its class, by default `positive_class`."""
    if threshold is None:
        return None
    class_name = positive_class
    if isinstance(threshold, dict):
        [(class_name, threshold)] = threshold.items()
    if class_name is None:
        raise InputError(
            "classifier.threshold: it does not say which class it is for. Set data.positive, or "
            f"write it as {{class: {threshold}}} with one of {format_items(target.states)}."
        )
    return ClassThreshold(target.get_class_code(class_name, "classifier.threshold"), threshold)
