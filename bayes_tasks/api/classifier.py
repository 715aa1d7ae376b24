"""`BayesClassifier`, the scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_tasks.api.sklearn_inputs import (
    LabeledTable,
    RandomStateLike,
    check_index_alignment,
    convert_features,
    draw_seed,
)
from bayes_tasks.classifiers.probabilities import fill_impossible_rows
from bayes_tasks.core.arrays import Floats
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.data.dataset import Partition
from bayes_tasks.network.dag import Dag
from bayes_tasks.prediction.batch_validation import (
    count_unobserved_values,
    find_empty_rows,
    validate_empty_rows,
    validate_required_columns,
)
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.explanations.contributions import compute_contributions
from bayes_tasks.prediction.explanations.scorecard import build_scorecard_frame
from bayes_tasks.prediction.model import Model
from bayes_tasks.prediction.posterior_table import build_posterior_table
from bayes_tasks.preprocessing.categoricals import mark_declared_categories
from bayes_tasks.preprocessing.row_encoder import MAX_ROW_ENCODER_ROWS, RowEncoder
from bayes_tasks.training.pipeline import train_in_memory
from bayes_tasks.training.training_config import TrainingConfig
lazy from bayes_tasks.api.network import Network


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """A Bayesian-network classifier for tables with categories, numbers and missing values.

    In every method, `X` is a DataFrame, an Arrow table or an array. Named columns are matched by
    name, and others by position.

    Args:
        structure: A method name, a `Dag` over the columns and `y.name`, or the settings of a
            config's `structure` section.
        parameters: The `parameters` section of a config, such as `{"prior": "laplace"}`.
        data: The `data` section, such as `{"binning": "gaussian", "positive": "bad"}`.
        classifier: The `classifier` section, such as `{"costs": {"bad": {"good": 5}}}`.
        impute: The `impute` section, such as `{"rounds": 1}`.
        allow_missing: Columns that may be absent or empty although the model relies on them.
        random_state: The seed of every random choice, or a NumPy `RandomState` or `Generator`
            from which each fit draws one. None is equivalent to 0.

    Attributes:
        classes_: The class labels, sorted.
        method_: The name of the fitted method. With `auto`, it is the one that was selected.
        model_: The fitted model, with its schema and classifier.

    Examples:
        >>> weather = pd.DataFrame({"sky": ["clear", "grey"] * 9, "windy": [False, True] * 9})
        >>> model = BayesClassifier("naive_bayes").fit(weather, ["dry", "wet"] * 9)
        >>> model.predict(pd.DataFrame({"windy": [False, None], "sky": [None, "grey"]})).tolist()
        ['dry', 'wet']
    """

    _row_encoder: RowEncoder | None = None

    def __init__(
        self,
        structure: str | Dag | Mapping[str, Any] = "auto",
        *,
        parameters: Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
        classifier: Mapping[str, Any] | None = None,
        impute: Mapping[str, Any] | None = None,
        allow_missing: Sequence[str] | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.structure = structure
        self.parameters = parameters
        self.data = data
        self.classifier = classifier
        self.impute = impute
        self.allow_missing = allow_missing
        self.random_state = random_state

    @classmethod
    def of(cls, model: Model, config: Mapping[str, Any]) -> Self:
        """Wrap a trained model as a fitted estimator.

        Args:
            model: The model of a stored version.
            config: The config that `model` was trained with, by section.

        Returns:
            A fitted estimator with the settings of `config`.
        """
        sections = {name: config[name] for name in TrainingConfig.model_fields if name in config}
        estimator = cls(**sections, allow_missing=config.get("score", {}).get("allow_missing"))
        feature_names = [column.name for column in model.schema.columns if column.role != "target"]
        estimator.feature_names_in_ = np.array(feature_names, object)
        estimator.n_features_in_ = len(feature_names)
        estimator._set_model(model)
        return estimator

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the structure and the parameters from labelled rows.

        Args:
            X: The features, which may have missing values.
            y: The class label of each row.
            sample_weight: The frequency weight of each row: a weight of 2 counts as two rows.

        Returns:
            This estimator.

        Raises:
            InputError: If a setting is invalid, `y` has a missing label or fewer than two
                classes, or `y` or `sample_weight` is not aligned with `X`.
        """
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        config = self._build_training_config()
        features = mark_declared_categories(self._convert_to_table(X, reset=True))
        labeled = LabeledTable.from_arrays(features, y, sample_weight, config.data)
        config = config.model_copy(update={"data": labeled.settings})
        model = labeled.restore_class_labels(train_in_memory(labeled.table, config))
        # A prior network may have classes that y lacks.
        has_all_classes = len(labeled.classes) == len(model.classes)
        self._set_model(model, labeled.classes if has_all_classes else None)
        # Building the rule rejects settings that name an unknown class.
        model.build_decision_rule(config.classifier)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the class probabilities, marginalizing over missing and unseen values.

        A row that is impossible under the model gets the class priors, with a warning.

        Args:
            X: The rows to classify.

        Returns:
            An array of shape (row_count, class_count), in the order of `classes_`.

        Raises:
            InputError: If a column that the model relies on is absent or empty, and is not in
                `allow_missing`.
        """
        probabilities = self._compute_probabilities(X)
        is_in_order = self._class_codes == sorted(self._class_codes)
        return probabilities if is_in_order else probabilities[:, self._class_codes]

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the natural logarithm of `predict_proba`.

        Args:
            X: The rows to classify.

        Returns:
            An array of shape (row_count, class_count), in the order of `classes_`.

        Raises:
            InputError: As for `predict_proba`.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class that the decision rule selects. Only `posterior_table` can abstain.

        Args:
            X: The rows to classify.

        Returns:
            One of `classes_` for each row, shape (row_count,).

        Raises:
            InputError: As for `predict_proba`.
        """
        probabilities = self._compute_probabilities(X)
        rule = self.model_.build_decision_rule(self._parse_classifier_settings())
        labels_by_code = self.classes_[np.argsort(self._class_codes)]
        return labels_by_code[rule.predict_classes(probabilities)]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`.

        Args:
            X: The rows to classify.
            y: The true class label of each row.
            sample_weight: The weight of each row.

        Returns:
            The weighted fraction of rows that are classified correctly.

        Raises:
            InputError: If `X` and `y` have one index in different orders, or as for
                `predict_proba`.
        """
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        labels = y.infer_objects() if isinstance(y, pd.Series) else y
        return float(super().score(X, labels, sample_weight))

    def posterior_table(self, X: Any, **settings: Any) -> pd.DataFrame:
        """Return the posterior table that the `score` flow would write.

        Args:
            X: The rows to classify.
            **settings: Overrides of the `classifier` section, such as `reasons=3`.

        Returns:
            The prediction, class probabilities and requested columns of each row, with the index
            of `X` if it is a DataFrame.

        Raises:
            InputError: If a setting is invalid, or as for `predict_proba`.
        """
        table = self._convert_to_table(X)
        classifier_settings = self._parse_classifier_settings(**settings)
        partition = self._encode_table(table)
        columns = build_posterior_table(self.model_, partition, classifier_settings, table)
        frame = columns.to_pandas()
        # Labels such as dates and decimals come back as strings.
        if self.classes_.dtype.kind in "OMm" and not isinstance(self.classes_[0], str):
            label_by_string = {str(label): label for label in self.classes_}
            frame["prediction"] = frame["prediction"].astype(object).map(label_by_string)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def explain(self, X: Any, of: object = None) -> pd.DataFrame:
        """Return the contribution of each column to each row's log odds of one class.

        Args:
            X: The rows to explain.
            of: The class to explain. The default is `data.positive`, or else the second of two
                classes.

        Returns:
            One column for each feature, and the column "(base)". A row sums to its log odds.

        Raises:
            InputError: If `of` is not a class or has no default, or as for `predict_proba`.
        """
        partition = self._encode_features(X)
        model = self.model_
        label = self._get_positive_class() if of is None else of
        class_code = model.schema.target_column.get_class_code(str(label), "of")
        rule = model.build_decision_rule(self._parse_classifier_settings())
        base, contributions = compute_contributions(
            model, partition, rule, np.full(partition.row_count, class_code)
        )
        by_column = dict(zip(model.variables_by_column, contributions, strict=True))
        columns = {name: by_column.get(name, 0.0) for name in self._get_feature_names()}
        frame = pd.DataFrame(columns | {"(base)": base})
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def get_scorecard(self) -> pd.DataFrame:
        """Return every line of the scorecard, the base first.

        A line applies where `column` equals `value`, or lies in `lower` <= x < `upper`. A pair's
        line has a second such condition in the `other_` fields. A complete row's lines add up to
        its log odds of `data.positive`, or else of the second of two classes. With more classes,
        each has its own lines, and the probabilities are the softmax of their sums.

        Returns:
            The columns `column`, `value`, `lower`, `upper`, `other_column`, `other_value`,
            `other_lower`, `other_upper`, `class`, `log_odds` and `points`. 20 points double the
            odds.

        Raises:
            InputError: If `method_` is not "scorecard".
        """
        check_is_fitted(self)
        rule = self.model_.build_decision_rule(self._parse_classifier_settings())
        return build_scorecard_frame(self.model_, rule)

    @property
    def network_(self) -> Network:
        """The fitted network, for queries. For an ensemble, it is the nearest single network."""
        return Network.of(self.model_, (self.classifier or {}).get("class_priors"))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _set_model(self, model: Model, classes: NDArray[Any] | None = None) -> None:
        """Set the fitted attributes. If `classes` is None, the labels come from `model`."""
        target = model.schema.target_column
        if classes is None:
            labels = target.state_values.to_numpy(zero_copy_only=False)
            classes = np.sort(labels)
            class_codes = np.argsort(labels).tolist()
        else:
            class_codes = [target.states.index(str(label)) for label in classes]
        self.model_ = model
        self.method_ = model.classifier.method
        self.classes_ = classes
        self._class_codes = class_codes  # The model's state code for each of `classes_`.

    def _get_positive_class(self) -> object:
        if self.model_.schema.positive:
            return self.model_.schema.positive
        if len(self.classes_) == 2:
            return self.classes_[1]
        classes = format_items(self.model_.classes)
        raise InputError(f"explain: name one of the classes {classes} in `of`.")

    def _get_feature_names(self) -> list[str]:
        """Return the column names seen in `fit`, or x0, x1 and so on if there were none."""
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{index}" for index in range(self.n_features_in_)]

    def _build_training_config(self) -> TrainingConfig:
        seeded_sections = {
            "data": self.data,
            "impute": self.impute,
            "structure": _to_structure_section(self.structure),
            "parameters": self.parameters,
        }
        seed = draw_seed(self.random_state)
        sections = {
            name: {"seed": seed, **(section or {})} for name, section in seeded_sections.items()
        }
        return TrainingConfig.parse(sections | {"classifier": self.classifier or {}})

    def _parse_classifier_settings(self, **overrides: Any) -> ClassifierSettings:
        return ClassifierSettings.parse({**(self.classifier or {}), **overrides}, "classifier")

    def _compute_probabilities(self, X: Any) -> Floats:
        """Return probabilities of shape (row_count, class_count), in the model's class order."""
        partition = self._encode_features(X)
        model = self.model_
        probabilities = model.classifier.predict_proba(partition)
        if impossible_count := np.count_nonzero(np.isnan(probabilities[:, 0])):
            warnings.warn(
                f"{impossible_count:,} rows are impossible under the model, and get the class "
                "priors as probabilities. Set parameters.prior to avoid zero probabilities.",
                stacklevel=3,
            )
            probabilities = fill_impossible_rows(probabilities, model.class_priors)
        if not self.classifier:
            return probabilities
        rule = model.build_decision_rule(self._parse_classifier_settings())
        return rule.adjust_probabilities(probabilities)

    def _encode_features(self, X: Any) -> Partition:
        encoder = self._get_row_encoder(X)
        if encoder is None:
            return self._encode_table(self._convert_to_table(X))
        partition = encoder.encode(X)
        self._validate_batch(partition, encoder.absent_columns)
        return partition

    def _get_row_encoder(self, X: Any) -> RowEncoder | None:
        """Return the cached low-latency encoder, or None unless `X` is a small named DataFrame."""
        is_small = isinstance(X, pd.DataFrame) and 0 < len(X) <= MAX_ROW_ENCODER_ROWS
        if not (is_small and hasattr(self, "model_") and hasattr(self, "feature_names_in_")):
            return None
        names = X.columns.tolist()
        schema = self.model_.schema
        cached = self._row_encoder
        if cached is not None and cached.column_names == names and cached.schema is schema:
            return cached
        if not names or not all(isinstance(name, str) for name in names):
            return None
        encoder = self._row_encoder = RowEncoder(schema, names)
        return encoder

    def _encode_table(self, table: pa.Table) -> Partition:
        schema = self.model_.schema
        partition = schema.encode(table)
        self._validate_batch(partition, schema.find_absent_columns(table.column_names))
        return partition

    def _validate_batch(self, partition: Partition, absent_columns: list[str]) -> None:
        """Raise InputError if the `score` flow would reject `partition` as a broken export."""
        model = self.model_
        allowed = self.allow_missing or ()
        row_count = partition.row_count
        unobserved_counts = count_unobserved_values(partition).tolist()
        validate_required_columns(model, "X", row_count, unobserved_counts, absent_columns, allowed)
        validate_empty_rows(model, "X", row_count, find_empty_rows(model, partition), allowed)

    def _convert_to_table(self, X: Any, reset: bool = False) -> pa.Table:
        """Return `X` as an Arrow table. With `reset`, record its columns as the features.

        Columns are matched by position unless both `X` and the training data have names.
        """
        if not reset:
            check_is_fitted(self)
        table, has_names = convert_features(X)
        if has_names and not reset and hasattr(self, "feature_names_in_"):
            return table
        header = pd.DataFrame(columns=table.column_names if has_names else range(table.num_columns))
        validate_data(self, header, reset=reset, skip_check_array=True)
        return table.rename_columns(self._get_feature_names())


def _to_structure_section(structure: str | Dag | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(structure, Dag):
        return {"method": "given", "edges": structure.edges}
    return dict(structure) if isinstance(structure, Mapping) else {"method": structure}
