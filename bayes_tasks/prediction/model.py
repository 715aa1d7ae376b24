"""A model: a classifier with the schema and the training statistics that scoring needs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.classifiers.generative import GenerativeClassifier
from bayes_tasks.classifiers.intervals import IntervalEstimator, NoIntervals
from bayes_tasks.classifiers.robust import RobustClassifier
from bayes_tasks.classifiers.serialization import load_classifier
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, translate_load_errors
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.prediction.decision_rule import ClassifierSettings, DecisionRule
from bayes_tasks.prediction.drift_baseline import DriftBaseline
from bayes_tasks.prediction.explanations.shapley import ShapleyExplainer
from bayes_tasks.prediction.flag_rates import FlagRates, Scores, select_flagged_class
from bayes_tasks.prediction.format_version import write_format_version
from bayes_tasks.prediction.value_counts import ValueCounter, compute_tractable_marginals
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.schema_settings import SchemaSettings

_SCHEMA_FILE = "schema.json"
_METADATA_FILE = "scoring.json"


class _ModelMetadata(StoredModel):
    """The content of scoring.json: the statistics, and which optional files the directory has."""

    baseline: DriftBaseline | None
    has_intervals: bool
    has_robust: bool
    flag_rates: FlagRates | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that is needed to score a table.

    Attributes:
        schema: Encodes tables directly into the classifier's variables and bins.
        baseline: What drift is measured against; None for an imported network.
        intervals: Computes credible intervals, or raises if the model has none.
        robust: RoC's counts; None unless the model was trained with `classifier.robust`.
        flag_rates: What gives `classifier.flag_rate` its threshold; None without held-out rows.
    """

    schema: Schema
    classifier: Classifier
    baseline: DriftBaseline | None = None
    intervals: IntervalEstimator = field(default_factory=NoIntervals)
    robust: RobustClassifier | None = None
    flag_rates: FlagRates | None = None

    @classmethod
    def from_classifier(cls, classifier: Classifier, ingested_schema: Schema) -> Model:
        """Return a model of `classifier`, whose training rows were encoded by `ingested_schema`."""
        return cls(classifier.discretizer.transform_schema(ingested_schema), classifier)

    @classmethod
    def from_network(
        cls, network: BayesNet, target_name: str, settings: SchemaSettings | None = None
    ) -> Model:
        """Return a model that predicts the variable `target_name` of an imported `network`."""
        schema = Schema.from_variables(network.variables, target_name, settings)
        if schema.target is None or network.variables[schema.target].is_gaussian:
            raise InputError(f"{target_name!r} has no classes. Choose a discrete variable.")
        return cls(schema, GenerativeClassifier.from_network(network, schema.target))

    @property
    def target_name(self) -> str:
        return self.classifier.network.names[self.classifier.target]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.classifier.network.variables[self.classifier.target].states

    @cached_property
    def variables_by_column(self) -> dict[str, list[int]]:
        """For each feature column: its own variable, its derived features, and its indicator."""
        schema = self.schema
        variables: dict[str, list[int]] = {}
        indicators_last = sorted(
            range(len(schema.order)), key=schema.indicator_indices.__contains__
        )
        for index in indicators_last:
            variables.setdefault(schema.variable_columns[index].input_name, []).append(index)
        del variables[self.target_name]
        return variables

    @cached_property
    def column_by_variable(self) -> dict[int, str]:
        """Each feature column's name, by its first variable.

        For a column with only one value, such as a checkbox, that is its missing-value indicator.
        """
        return {variables[0]: name for name, variables in self.variables_by_column.items()}

    @cached_property
    def used_variables(self) -> list[int]:
        """The first variable of each column that can change a complete row's prediction."""
        used_variables = self.classifier.used_variables
        return [
            variables[0]
            for variables in self.variables_by_column.values()
            if not used_variables.isdisjoint(variables)
        ]

    @cached_property
    def has_zero_probabilities(self) -> bool:
        """Whether any discrete table has a zero, so that some evidence is impossible."""
        network = self.classifier.network
        tables = zip(network.cardinalities, network.tables, strict=True)
        return any(cardinality and not table.all() for cardinality, table in tables)

    @cached_property
    def marginals(self) -> list[Floats]:
        """Each variable's distribution without evidence."""
        return compute_tractable_marginals(self.classifier.network, self.classifier.target)

    @property
    def class_priors(self) -> Floats:
        """Each class's probability without evidence."""
        return self.marginals[self.classifier.target]

    @cached_property
    def value_counter(self) -> ValueCounter:
        """Counts a batch's values in the bins of the drift baseline."""
        return ValueCounter(
            self.classifier.network,
            self.marginals,
            self.classifier.target,
            list(self.column_by_variable),
            self.baseline.edges if self.baseline else {},
        )

    @cached_property
    def shapley(self) -> ShapleyExplainer | None:
        """The exact explainer; None unless the logits are a sum of finite table entries."""
        network = self.classifier.network
        if not self.classifier.is_single_network or not all(network.cardinalities):
            return None
        if self.has_zero_probabilities or np.isnan(np.concatenate(self.marginals)).any():
            return None
        return ShapleyExplainer.from_network(network, self.classifier.target, self.marginals)

    def require_robust_classifier(self) -> RobustClassifier:
        """Return `robust`; raise `InputError` if the model was trained without it."""
        if self.robust is None:
            raise InputError(
                "classifier.robust: this model was not trained with that setting, and lacks the "
                "counts for it. Train again, or remove the setting."
            )
        return self.robust

    @property
    def flagged_class(self) -> int | None:
        """The index of the class that `classifier.flag_rate` refers to, if there is one."""
        positive = self.schema.positive
        positive_index = self.classes.index(positive) if positive else None
        return select_flagged_class(self.class_priors, positive_index)

    def with_test_flag_rates(self, test_data: Dataset, settings: ClassifierSettings) -> Model:
        """Return this holdout model, such that any `flag_rate` holds in the rows of `test_data`."""
        if settings.flag_rate is None or self.flagged_class is None:
            return self
        scores = Scores.from_dataset(self.classifier, test_data, self.flagged_class)
        return replace(self, flag_rates=FlagRates.from_scores(self.flagged_class, scores))

    def build_decision_rule(self, settings: ClassifierSettings) -> DecisionRule:
        """Return the rule that turns this model's probabilities into classes under `settings`."""
        # The class priors need inference, which most fits and predictions can skip.
        class_priors = self.class_priors if settings.uses_class_priors else np.empty(0)
        return DecisionRule.from_settings(settings, self.schema, class_priors, self.flag_rates)

    def update(
        self, schema: Schema, data: Dataset, fading: float, settings: ParameterSettings
    ) -> Model:
        """Return a copy with all counts multiplied by `fading` and those of `data` added.

        `data` is encoded by `schema`, which is this model's own or extends it with new states.
        The drift baseline is left to `update_drift_baseline`.
        """
        classifier = self.classifier.update(data, fading, settings)
        intervals = self.intervals.update(classifier.network, data, fading, settings)
        robust = self.robust.update(data, fading) if self.robust else None
        flag_rates = self.flag_rates
        if flag_rates and data.row_count:
            scores = Scores.from_dataset(classifier, data, flag_rates.class_index)
            flag_rates = flag_rates.add_scores(scores, fading)
        return Model(schema, classifier, self.baseline, intervals, robust, flag_rates)

    def save(self, directory: Path) -> None:
        """Write the model's files to `directory`. The caller makes the write atomic."""
        directory.mkdir(parents=True, exist_ok=True)
        write_format_version(directory)
        metadata = _ModelMetadata(
            baseline=self.baseline,
            has_intervals=self.intervals.is_available,
            has_robust=self.robust is not None,
            flag_rates=self.flag_rates,
        )
        (directory / _METADATA_FILE).write_text(metadata.model_dump_json(), "utf-8")
        (directory / _SCHEMA_FILE).write_text(self.schema.model_dump_json(indent=1), "utf-8")
        self.classifier.save(directory)
        self.intervals.save(directory)
        if self.robust:
            self.robust.save(directory)

    @classmethod
    def load(cls, directory: Path) -> Model:
        """Read the files that `save` wrote to `directory`, which must have the current format."""
        with translate_load_errors(directory, "model"):
            schema = Schema.model_validate_json((directory / _SCHEMA_FILE).read_bytes())
            metadata = _ModelMetadata.model_validate_json((directory / _METADATA_FILE).read_bytes())
            classifier = load_classifier(directory)
            intervals: IntervalEstimator = NoIntervals()
            if metadata.has_intervals:
                intervals = classifier.load_intervals(directory)
            robust = RobustClassifier.load(directory) if metadata.has_robust else None
        return cls(schema, classifier, metadata.baseline, intervals, robust, metadata.flag_rates)
