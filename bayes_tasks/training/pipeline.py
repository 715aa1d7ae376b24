"""The steps of training: impute, learn the structure, fit the parameters, and build the model.

They run in two stages. The *holdout* stage learns from the training rows, and its model is
evaluated on the test rows. The *final* stage learns everything again from all rows. A `stages`
argument holds the encoded rows of both in that order, or of the only stage if no rows are held out.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from bayes_tasks.classifiers.base import Classifier
from bayes_tasks.classifiers.model_selection.selector import select_classifier
from bayes_tasks.classifiers.robust import RobustClassifier
from bayes_tasks.classifiers.serialization import load_classifier
from bayes_tasks.classifiers.setting_support import validate_method_settings
from bayes_tasks.classifiers.spec import ClassifierSpec
from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.evaluation.predictions import select_positive_index
from bayes_tasks.ingestion.encoded_data import (
    RESCORED_SAMPLE,
    TESTED_SAMPLE,
    EncodedData,
    spool_dataset,
)
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.pipeline import ingest_table
from bayes_tasks.ingestion.splits import LABELED_SPLITS, DataSplit
from bayes_tasks.learning.parameters.em import NetworkFit
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.structure.structural_em import (
    ImputeSettings,
    complete_dataset,
    learn_imputation_network,
)
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.formats.files import read_network
from bayes_tasks.prediction.baseline_fitting import (
    HoldoutRows,
    fit_drift_baseline,
    update_drift_baseline,
)
from bayes_tasks.prediction.flag_rates import FlagRates, ModelScores, Scores
from bayes_tasks.prediction.model import Model
from bayes_tasks.preprocessing.discretizer import Discretizer
from bayes_tasks.preprocessing.schema import Schema
from bayes_tasks.training.training_config import TrainingConfig

# Under `auto`, structure searches run on a sample of at most this many rows times variables.
_MAX_AUTO_SEARCH_VALUES = 40_000_000


class HoldoutFit(NamedTuple):
    """The holdout stage's encoded rows, and the classifier fitted without its test rows."""

    encoded: EncodedData
    classifier: Classifier


def train_in_memory(table: pa.Table, config: TrainingConfig) -> Model:
    """Return the model that a flow would register for `table`, without evaluating it."""
    validate_method_settings(config.structure, config.parameters)
    data_settings = config.data
    has_flag_rate = config.classifier.flag_rate is not None
    if not (has_flag_rate or _selects_in_holdout_stage(config.structure, bool(data_settings.time))):
        data_settings = data_settings.model_copy(update={"test_share": 0, "validation_share": 0})
    expert_path = config.expert_network_path
    expert_variables = read_network(expert_path).variables if expert_path else None
    stages = ingest_table(table, data_settings, expert_variables)

    def fit_stage_imputer(stage_index: int) -> BayesNet | None:
        fit = fit_imputer(stages[stage_index], config.impute)
        return fit.network if fit else None

    specs = learn_structure(
        stages,
        fit_stage_imputer,
        config.impute,
        config.structure,
        single_network=config.classifier.intervals is not None,
        parameters=config.parameters,
    )
    classifier = fit_parameters(stages[-1], specs[-1], config.parameters)
    if config.classifier.intervals or config.classifier.robust:
        model = build_model(stages[-1], classifier, config.parameters, config.classifier.robust)
    else:
        model = Model.from_classifier(classifier, stages[-1].schema)
    if not has_flag_rate:
        return model
    holdout_classifier = fit_parameters(stages[0], specs[0], config.parameters, hold_out=True)
    holdout = HoldoutFit(stages[0], holdout_classifier)
    return replace(model, flag_rates=_estimate_flag_rates(model, stages[-1], holdout))


def fit_imputer(encoded: EncodedData, settings: ImputeSettings) -> NetworkFit | None:
    """Learn the imputation network from the training rows of `encoded`.

    Returns None if there is a target and no training or validation row has a missing value.
    """
    train = encoded.get_dataset(DataSplit.TRAINING)
    is_needed = (
        encoded.schema.target is None
        or train.has_missing_values
        or encoded.get_dataset(DataSplit.VALIDATION).has_missing_values
    )
    if not is_needed:
        return None
    return learn_imputation_network(train, settings, encoded.schema.indicator_indices)


def learn_structure(
    stages: Sequence[EncodedData],
    get_imputer: Callable[[int], BayesNet | None],
    impute_settings: ImputeSettings,
    settings: StructureSettings,
    updatable: bool = False,
    single_network: bool = False,
    temporary_directory: Path | None = None,
    parameters: ParameterSettings | None = None,
) -> list[ClassifierSpec]:
    """Return the classifier specification of each of `stages`.

    Args:
        get_imputer: Returns the imputation network for a stage's index, or None if it has none.
            It is called only for a method that needs complete rows.
        updatable: Whether the classifier must support adding new rows to its counts.
        single_network: Whether `auto` must select a single network.
        temporary_directory: Where imputed rows that do not fit in memory are written.
        parameters: The settings of the later fit, which `auto` must select a method to apply.
    """

    def select_stage_spec(stage_index: int, stage_settings: StructureSettings) -> ClassifierSpec:
        encoded = stages[stage_index]
        if stage_settings.method == "auto":
            train = encoded.get_dataset(DataSplit.TRAINING)
            validation = encoded.get_dataset(DataSplit.VALIDATION)
        else:
            train = encoded.get_dataset(DataSplit.TRAINING, DataSplit.VALIDATION)
            validation = None
        notes: list[str] = []

        def get_imputed_data(exit_stack: ExitStack) -> Dataset:
            data = train
            max_rows = _MAX_AUTO_SEARCH_VALUES // len(train.variables)
            if settings.method == "auto" and train.row_count > max_rows:
                data = Dataset(train.variables, [train.collect(max_rows, settings.seed)])
                notes.append(
                    f"The arcs were learned from a random sample of {data.row_count:,} of the "
                    f"{train.row_count:,} training rows."
                )
            imputer = get_imputer(stage_index)
            if imputer is None:
                return data
            # A search makes many passes over the rows, and would impute them again on each.
            imputed_data = complete_dataset(imputer, data, impute_settings)
            return exit_stack.enter_context(spool_dataset(imputed_data, temporary_directory))

        with ExitStack() as exit_stack:
            spec = select_classifier(
                encoded.schema,
                train,
                validation,
                stage_settings,
                partial(get_imputed_data, exit_stack),
                updatable,
                single_network,
                parameters,
            )
        return spec.model_copy(update={"notes": spec.notes + notes})

    if len(stages) == 1:
        return [select_stage_spec(0, settings)]
    holdout_spec = select_stage_spec(0, settings.model_copy(update={"arc_confidence": False}))
    has_time = any(column.role == "time" for column in stages[0].schema.columns)
    if _selects_in_holdout_stage(settings, has_time):
        final_settings = settings.model_copy(update={"method": holdout_spec.method})
        final_spec = select_stage_spec(1, final_settings)
        return [holdout_spec, final_spec.model_copy(update={"selection": holdout_spec.selection})]
    final_spec = select_stage_spec(1, settings)
    if final_spec.method != holdout_spec.method:
        final_spec.selection.notes.append(
            f"Without the test rows {holdout_spec.method} was selected, so the held-out metrics "
            "are those of that method."
        )
    return [holdout_spec, final_spec]


def fit_parameters(
    encoded: EncodedData, spec: ClassifierSpec, settings: ParameterSettings, hold_out: bool = False
) -> Classifier:
    """Fit the classifier of `spec` to `encoded`; with `hold_out`, to all but its test rows."""
    data = get_fitting_data(encoded, settings, hold_out, spec.discretizer)
    return spec.fit(data, encoded.target, settings)


def build_model(
    encoded: EncodedData,
    classifier: Classifier,
    settings: ParameterSettings,
    robust: bool = False,
    holdout: HoldoutFit | None = None,
) -> Model:
    """Return the model of `classifier`, with the statistics of `encoded` that scoring needs.

    Those are the drift baseline, the interval estimator, the flag rates and, with `robust`, RoC's
    counts.

    Args:
        holdout: Shows how rows that a model has not seen differ, if it has test rows.
    """
    model = Model.from_classifier(classifier, encoded.schema)
    data = get_fitting_data(encoded, settings, discretizer=classifier.discretizer)
    holdout_rows = None
    if holdout:
        get_dataset = partial(
            holdout.encoded.get_dataset, discretizer=holdout.classifier.discretizer
        )
        test = get_dataset(DataSplit.TEST)
        if test.row_count:
            train = get_dataset(DataSplit.TRAINING, DataSplit.VALIDATION)
            holdout_model = Model.from_classifier(holdout.classifier, holdout.encoded.schema)
            holdout_rows = HoldoutRows(holdout_model, train, test)
    rescored = encoded.get_sample(RESCORED_SAMPLE, classifier.discretizer)
    positive_index = select_positive_index(model.classes, model.class_priors, model.schema.positive)
    return replace(
        model,
        baseline=fit_drift_baseline(model, data, rescored, holdout_rows, positive_index),
        intervals=classifier.fit_intervals(data, settings),
        robust=RobustClassifier.fit(data, classifier.target) if robust else None,
        flag_rates=_estimate_flag_rates(model, encoded, holdout) if holdout else None,
    )


def update_model(
    model: Model, schema: Schema, data: Dataset, fading: float, settings: ParameterSettings
) -> Model:
    """Return the result of `Model.update`, with `data` added to its drift baseline too."""
    updated = model.update(schema, data, fading, settings)
    return replace(updated, baseline=update_drift_baseline(updated, data, fading))


def get_fitting_data(
    encoded: EncodedData,
    settings: ParameterSettings,
    hold_out: bool = False,
    discretizer: Discretizer | None = None,
) -> Dataset:
    """Return the rows of `encoded` that parameters are fitted to, in the bins of `discretizer`.

    With `hold_out`, the test rows are excluded.
    """
    splits = [split for split in LABELED_SPLITS if not (hold_out and split == DataSplit.TEST)]
    if settings.use_unlabelled:
        splits.append(DataSplit.UNLABELLED)
    return encoded.get_dataset(*splits, discretizer=discretizer)


def load_holdout_model(ingested: IngestedData, directory: Path) -> Model:
    """Return the model of the classifier in `directory`, which was fitted with `hold_out`."""
    return Model.from_classifier(load_classifier(directory), ingested.holdout.schema)


def _estimate_flag_rates(
    model: Model, encoded: EncodedData, holdout: HoldoutFit
) -> FlagRates | None:
    """Return the flag rates of `model`, fitted to `encoded`; None without a class or test rows."""
    final = model.classifier
    class_index = model.flagged_class
    tested = encoded.get_sample(TESTED_SAMPLE, final.discretizer)
    if class_index is None or not tested.row_count:
        return None

    def score_splits(fit: HoldoutFit, *splits: DataSplit) -> Scores:
        dataset = fit.encoded.get_dataset(*splits, discretizer=fit.classifier.discretizer)
        return Scores.from_dataset(fit.classifier, dataset, class_index)

    final_rows = encoded.get_dataset(*LABELED_SPLITS, discretizer=final.discretizer)
    return FlagRates.from_holdout(
        class_index,
        ModelScores(
            *(Scores.from_dataset(final, rows, class_index) for rows in (final_rows, tested))
        ),
        ModelScores(
            score_splits(holdout, DataSplit.TRAINING, DataSplit.VALIDATION),
            score_splits(holdout, DataSplit.TEST),
        ),
        has_time=any(column.role == "time" for column in model.schema.columns),
    )


def _selects_in_holdout_stage(settings: StructureSettings, has_time: bool) -> bool:
    """Return whether the final stage reuses the method that the holdout stage selected.

    With a time column, the holdout stage validates on the latest rows, which is more realistic than
    random folds. Otherwise each stage runs its own selection, independently of the other.
    """
    return settings.method == "auto" and has_time
