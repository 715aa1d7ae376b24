"""Conversion of scikit-learn's `X`, `y` and `sample_weight` to one table for training."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, column_or_1d

from bayes_tasks.core.arrays import Floats, Ints
from bayes_tasks.core.errors import InputError, format_items
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.encoded_data import MAX_SORTED_ROWS
from bayes_tasks.io.conversion import to_arrow
from bayes_tasks.parsing.column_names import match_columns
from bayes_tasks.parsing.parsed_column import parse_column_labels
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.columns import CategoricalColumn
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.preprocessing.states import merge_label_variants

type RandomStateLike = int | np.random.RandomState | np.random.Generator | None

_SEED_LIMIT = 2**31 - 1


def draw_seed(random_state: RandomStateLike) -> int:
    """Return the seed for one fit: an integer itself, 0 for None, or a generator's next draw."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(_SEED_LIMIT))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_SEED_LIMIT))
    return random_state or 0


@dataclass(frozen=True)
class LabeledTable:
    """A table of features, labels and weights.

    Attributes:
        table: The features, followed by the weights if there are any, and the labels.
        settings: The data settings, with the names of the label and weight columns.
        classes: The distinct values of `y`, sorted.
        encoded_labels: The string that represents each of `classes` in `table`.
    """

    table: pa.Table
    settings: DataSettings
    classes: NDArray[Any]
    encoded_labels: list[str]

    @classmethod
    def from_arrays(
        cls, table: pa.Table, y: ArrayLike, sample_weight: ArrayLike | None, settings: DataSettings
    ) -> Self:
        """Append `y` and `sample_weight` to `table`, dropping zero-weight rows."""
        if y is None:
            raise InputError("BayesClassifier requires y to be passed, but the target y is None.")
        target_name = _choose_target_name(y, table)
        overrides: dict[str, Any] = {"target": target_name, "classes": {}}
        class_indices, classes = _factorize_labels(y)
        _check_length("y", len(class_indices), table.num_rows)
        if sample_weight is not None:
            rows, weights = _select_weighted_rows(sample_weight, table.num_rows, bool(settings.id))
            table = table.take(rows)
            remaining_classes, class_indices = np.unique(class_indices[rows], return_inverse=True)
            classes = classes[remaining_classes]
            if weights is not None:
                weight_name = _make_unique_name("sample_weight", [*table.column_names, target_name])
                overrides["weight"] = weight_name
                table = table.append_column(weight_name, pa.array(weights))
        if len(classes) < 2:
            raise InputError("y has only one class, or none. Give rows of at least two classes.")

        encoded_labels = _encode_class_labels(classes, settings)
        labels = pa.DictionaryArray.from_arrays(class_indices, encoded_labels, safe=False)
        positive_index = _find_positive_index(classes, settings.positive)
        overrides["positive"] = None if positive_index is None else encoded_labels[positive_index]
        table = table.append_column(target_name, labels)
        return cls(table, settings.model_copy(update=overrides), classes, encoded_labels)

    def restore_class_labels(self, model: Model) -> Model:
        """Return `model` with `classes` as the target's states, instead of `encoded_labels`."""
        old_target = model.schema.target_column
        states = list(old_target.states)
        codes = old_target.encode_labels(self.encoded_labels)
        for code, label in zip(codes, self.classes, strict=True):
            states[code] = str(label)
        is_numeric = self.classes.dtype.kind in "biuf"
        value_type = str(pa.array(self.classes).type) if is_numeric else "string"
        target = old_target.copy_with(states=tuple(states), value_type=value_type)

        positive_class = model.schema.positive
        if positive_class:
            positive_class = states[old_target.states.index(positive_class)]
        columns = [target if column is old_target else column for column in model.schema.columns]
        schema = Schema(
            columns=tuple(columns),
            order=model.schema.order,
            positive=positive_class,
            notes=model.schema.notes,
        )
        network = replace(model.classifier.network, variables=schema.variables)
        return replace(model, schema=schema, classifier=replace(model.classifier, network=network))


def convert_features(X: Any) -> tuple[pa.Table, bool]:
    """Return `X` as an Arrow table, and whether it has column names.

    The default labels of pandas (0, 1, 2...) do not count as names.
    """
    if isinstance(X, np.ndarray) and X.dtype.names:
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        default_labels = list(range(X.shape[1]))
        has_names = set(X.columns) != set(default_labels)
        return to_arrow(X if has_names else X[default_labels]), has_names
    if type(X) is dict or hasattr(type(X), "columns") or hasattr(X, "__arrow_c_stream__"):
        return to_arrow(X), True
    return to_arrow(convert_array_to_frame(X)), False


def convert_array_to_frame(X: Any) -> pd.DataFrame:
    """Validate the two-dimensional array or nested list `X`, and return it as a DataFrame."""
    # NumPy would convert a list's numbers and missing values to strings if any value is a string.
    dtype = object if isinstance(X, list | tuple) else None
    return pd.DataFrame(check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X"))


def check_index_alignment(X: Any, **arguments: Any) -> None:
    """Raise InputError if the index of one of `arguments` is a permutation of that of `X`.

    Rows are paired by position, which would contradict such an index.
    """
    if not isinstance(X, pd.DataFrame):
        return
    for name, argument in arguments.items():
        if not isinstance(argument, pd.Series | pd.DataFrame):
            continue
        index = argument.index
        if len(X.index) == len(index) and not X.index.equals(index) and X.index.isin(index).all():
            raise InputError(
                f"X and {name} have the same index in different orders. Pass "
                f"{name}.loc[X.index] to pair them by index, or {name}.to_numpy() by position."
            )


def _find_positive_index(classes: NDArray[Any], positive: str | None) -> int | None:
    """Return the index of `positive` in `classes`. The default is the second of two classes."""
    if positive is None:
        return 1 if len(classes) == 2 else None
    target = CategoricalColumn(name="y", states=tuple(map(str, classes)))
    # `cross_val_predict` replaces the labels with integers, so that no name can match.
    is_label_encoded = classes.dtype.kind == "i" and not positive.lstrip("-").isdigit()
    if is_label_encoded and target.encode_labels([positive])[0] < 0:
        warnings.warn(f"data.positive is ignored: y has numbers, not {positive!r}.", stacklevel=4)
        return None
    return target.get_class_code(positive, "data.positive")


def _encode_class_labels(classes: NDArray[Any], settings: DataSettings) -> list[str]:
    """Return `classes` as parsed from a file, or placeholders if parsing would lose a class.

    In a file, `NA` is missing and `yes` equals `Yes`, but every distinct value of `y` is a class.
    """
    column = to_arrow(pd.DataFrame({"y": classes}))["y"]
    labels = parse_column_labels(column, settings).to_pylist()
    label_counts = dict.fromkeys(filter(None, labels), np.ones(1))
    if len(merge_label_variants(label_counts, case_sensitive=False)) == len(classes):
        return labels
    return [f"class {index}" for index in range(len(classes))]


def _select_weighted_rows(
    sample_weight: ArrayLike, row_count: int, has_ids: bool
) -> tuple[Ints, Floats | None]:
    """Return the indices of the rows with a positive `sample_weight`, and their weights.

    In small data, integer weights become repeated indices and the weights are None, so that a
    weight of 2 gives exactly the model of two rows. That does not apply if `has_ids`, because rows
    with one id count once.
    """
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    _check_length("sample_weight", len(weights), row_count)
    if weights.ndim > 1 or weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must be one number per row: none negative, not all zero.")
    if weights.sum() <= MAX_SORTED_ROWS and not has_ids and not (weights % 1).any():
        return np.repeat(np.arange(row_count), weights.astype(np.int64)), None
    return np.flatnonzero(weights), weights[weights > 0]


def _choose_target_name(y: ArrayLike, table: pa.Table) -> str:
    name = getattr(y, "name", None)
    if not (isinstance(name, str) and name):
        name = "class"
    return _make_unique_name(name, table.column_names)


def _make_unique_name(name: str, existing_names: list[str]) -> str:
    while match_columns([name], existing_names):
        name += "'"
    return name


def _factorize_labels(y: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the class index of each label in `y`, and the sorted classes.

    The labels are hashed first, because sorting a million strings is slow.
    """
    if isinstance(y, list | tuple) and len(set(map(type, y))) > 1:
        # NumPy would convert the numbers and missing values among strings to strings.
        y = np.array(y, object)
    labels = y if isinstance(y, pd.Series | pd.Categorical) else column_or_1d(y, warn=True)
    codes, distinct_labels = pd.factorize(labels)
    if codes.min(initial=0) < 0:
        raise InputError("Input y contains NaN. Remove the rows that have no label.")
    distinct_labels = _infer_label_dtype(np.asarray(distinct_labels))
    classes, class_index_by_code = np.unique(distinct_labels, return_inverse=True)
    is_float = classes.dtype.kind == "f"
    if is_float and not (np.isfinite(classes) & (classes == classes.round())).all():
        raise InputError("Unknown label type: y is continuous or infinite. Give class labels.")
    return class_index_by_code.astype(np.int32)[codes], classes


def _infer_label_dtype(labels: NDArray[Any]) -> NDArray[Any]:
    """Return `labels` in their most specific dtype. Raise InputError if their types are mixed."""
    if labels.dtype != object or all(isinstance(label, str) for label in labels):
        return labels
    labels = pd.Series(labels).infer_objects().to_numpy()
    type_names = {type(label).__name__ for label in labels}
    if labels.dtype == object and len(type_names) > 1:
        raise InputError(
            f"y mixes labels of the types {format_items(sorted(type_names))}. Convert them to one "
            "type, as with y.astype(str)."
        )
    return labels


def _check_length(name: str, length: int, row_count: int) -> None:
    if length != row_count:
        raise InputError(
            f"X has {row_count:,} rows, but {name} has {length:,}. Give one value for each row."
        )
