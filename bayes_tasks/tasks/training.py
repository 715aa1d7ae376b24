"""The steps of `training.pipeline` as cached tasks, which exchange artifacts instead of objects."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from bayes_tasks.batch.output_registry import OutputRegistry
from bayes_tasks.classifiers.serialization import load_classifier, load_classifier_spec
from bayes_tasks.classifiers.structure_settings import StructureSettings
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import parallel_map
from bayes_tasks.core.stored_model import StoredModel
from bayes_tasks.data.dataset import Dataset
from bayes_tasks.evaluation.evaluator import evaluate_models
from bayes_tasks.ingestion.data_settings import DataSettings
from bayes_tasks.ingestion.encoded_data import EncodedData
from bayes_tasks.ingestion.ingested_data import HOLDOUT_DIRECTORY, IngestedData
from bayes_tasks.ingestion.pipeline import ingest_files
from bayes_tasks.ingestion.row_selection import RecencySettings, SplitOptions
from bayes_tasks.ingestion.splits import DataSplit
from bayes_tasks.io.input_files import InputFile, wait_for_stable_files
from bayes_tasks.io.writers import write_table
from bayes_tasks.learning.parameters.network_fit import ParameterSettings
from bayes_tasks.learning.parameters.parameter_table import build_parameter_table
from bayes_tasks.learning.structure.structural_em import ImputeSettings
from bayes_tasks.lifecycle.retraining_plan import RetrainSettings
from bayes_tasks.network.bayes_net import BayesNet
from bayes_tasks.network.formats.files import read_network
from bayes_tasks.network.storage import load_network, save_network
from bayes_tasks.prediction.decision_rule import ClassifierSettings
from bayes_tasks.prediction.explanations.effect_summary import summarize_effects
from bayes_tasks.prediction.model import Model
from bayes_tasks.store.cache import Artifact
from bayes_tasks.store.location import StoreLike
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Version
from bayes_tasks.tasks.decorators import cached_task, uncached_task
from bayes_tasks.tasks.source_tables import Source, resolve_source
from bayes_tasks.training import pipeline

logger = logging.getLogger(__name__)

_IMPUTER_DIRECTORY = "imputer"
_IMPUTATION_FILE = "imputation.json"
_SPEC_FILE = "design.json"


class ImputationSummary(StoredModel):
    """What an imputation task stores beside its networks.

    Attributes:
        trace: The objective at the start of each EM iteration, in the final stage.
    """

    settings: ImputeSettings
    trace: list[float] = []
    notes: list[str] = []

    @classmethod
    def from_artifact(cls, imputer: Artifact) -> ImputationSummary:
        return cls.model_validate_json((imputer.folder / _IMPUTATION_FILE).read_bytes())

    def write_json(self, directory: Path) -> None:
        _write_json(self, directory / _IMPUTATION_FILE)


@uncached_task("Find inputs")
def find_inputs(
    store: StoreLike,
    source: Source,
    output: str | None = None,
    quiet_seconds: float = 0,
    other_sources: Sequence[str] = (),
    query: str | None = None,
) -> list[InputFile]:
    """Return the files in `source` with their digests, excluding outputs of earlier runs.

    Args:
        store: The store, such as a config's `store`.
        source: A file, directory, glob, URL, database, DataFrame or Arrow table.
        output: The run's output, which must not overwrite these files or `other_sources`.
        quiet_seconds: A file that changes within this time is an error.
        other_sources: Further locations of records, which this run does not read.
        query: The SQL query that selects the rows, if `source` is a database.

    Returns:
        The inputs, as `ingest` takes them.
    """
    source = resolve_source(store, source)
    opened_store = Store(store)
    registry = OutputRegistry(opened_store)
    files = registry.list_input_files(source, query=query)
    if output is not None:
        registry.validate_output(output, files, other_sources)
    if len(wait_for_stable_files(files, quiet_seconds)) < len(files):
        raise InputError(f"{source}: a file is still being written. Run again when it is complete.")
    snapshots = [opened_store.snapshot_source(file) for file in files]
    return parallel_map(InputFile.from_source_file, snapshots)


@cached_task("Ingest")
def ingest(
    directory: Path,
    inputs: list[InputFile],
    settings: DataSettings,
    recency: RecencySettings | None = None,
    split: SplitOptions | None = None,
    expert: Path | None = None,
    updating: Artifact | None = None,
) -> None:
    """Split the rows of `inputs`, infer the schemas and encode the records.

    Args:
        inputs: The result of `find_inputs`.
        settings: The config's `data` section.
        recency: The window or half-life that discounts old rows.
        split: How the held-out rows are chosen.
        expert: A network file whose variables and states to use.
        updating: The version that these files are added to.
    """
    ingest_files(
        inputs,
        settings,
        directory,
        recency or RecencySettings(),
        split or SplitOptions(),
        read_network(expert).variables if expert else None,
        Version(updating.folder).records if updating else None,
    )
    # The later tasks allocate through NumPy, which cannot reuse the memory that Arrow retains.
    pa.default_memory_pool().release_unused()


@cached_task("Impute (EM)")
def impute(
    directory: Path, records: Artifact, settings: ImputeSettings, needed: bool = True
) -> None:
    """Learn, for each stage of `records`, the network that imputes values for structure search.

    Args:
        records: The result of `ingest`.
        settings: The config's `impute` section.
        needed: False if the method does not search, so that no network is learned.
    """
    stages = IngestedData(records.folder).stages
    stage_directories = _get_stage_directories(directory, stages)
    for stage, stage_directory in zip(stages, stage_directories, strict=True):
        fit = pipeline.fit_imputer(stage, settings) if needed else None
        if fit:
            save_network(fit.network, stage_directory / _IMPUTER_DIRECTORY)
    summary = ImputationSummary(settings=settings)
    if fit:
        summary = ImputationSummary(settings=settings, trace=fit.trace, notes=fit.notes)
    summary.write_json(directory)
    if fit:
        _log_em_trace("the imputation network", fit.trace)
    elif any(column.missing_rate for column in stages[-1].schema.variable_columns):
        logger.info(
            "The structure is learned without imputed rows. The missing values are handled in the "
            "task 'Fit parameters', under the classifier's own network."
        )
    else:
        logger.info("No feature has a missing value, so there is nothing to impute.")


@cached_task("Learn structure")
def learn_structure(
    directory: Path,
    records: Artifact,
    imputer: Artifact,
    settings: StructureSettings,
    updatable: bool = False,
    single: bool = False,
    parameters: ParameterSettings | None = None,
) -> None:
    """Choose the classifier's method and structure for each stage of `records`.

    Args:
        records: The result of `ingest`.
        imputer: The result of `impute`.
        settings: The config's `structure` section.
        updatable: Whether `auto` must choose a method that can be updated with new rows.
        single: Whether `auto` must choose a single network.
        parameters: The config's `parameters` section, for `auto` to choose a method that applies
            it. None stands for the defaults.
    """
    stages = IngestedData(records.folder).stages
    impute_settings = ImputationSummary.from_artifact(imputer).settings
    imputer_directories = _get_stage_directories(imputer.folder, stages)

    def load_imputer_network(stage_index: int) -> BayesNet | None:
        path = imputer_directories[stage_index] / _IMPUTER_DIRECTORY
        return load_network(path) if path.exists() else None

    specs = pipeline.learn_structure(
        stages,
        load_imputer_network,
        impute_settings,
        settings,
        updatable,
        single,
        directory,
        parameters,
    )
    for spec, stage_directory in zip(specs, _get_stage_directories(directory, stages), strict=True):
        _write_json(spec, stage_directory / _SPEC_FILE)


@cached_task("Fit parameters")
def fit_parameters(
    directory: Path,
    records: Artifact,
    structure: Artifact,
    settings: ParameterSettings,
    hold_out: bool = False,
) -> None:
    """Fit the final classifier with `structure` or, with `hold_out`, the holdout classifier.

    Args:
        records: The result of `ingest`.
        structure: The result of `learn_structure`.
        settings: The config's `parameters` section.
        hold_out: Whether to leave out the test rows, so that `evaluate` can use them.
    """
    stages = IngestedData(records.folder).stages
    stage_index = 0 if hold_out else -1
    spec_path = _get_stage_directories(structure.folder, stages)[stage_index] / _SPEC_FILE
    spec = load_classifier_spec(spec_path)
    classifier = pipeline.fit_parameters(stages[stage_index], spec, settings, hold_out)
    classifier.save(directory)
    # On complete rows, a counted network's trace is the one value of its objective.
    if len(classifier.objective_trace) > int(classifier.is_generative):
        _log_em_trace(f"the {classifier.method} model", classifier.objective_trace)
    for note in classifier.notes:
        logger.info("%s", note)


@cached_task("Evaluate")
def evaluate(
    directory: Path, records: Artifact, trial: Artifact, settings: ClassifierSettings
) -> None:
    """Evaluate the holdout classifier `trial` on the test rows of `records`, if there are any.

    Args:
        records: The result of `ingest`.
        trial: The result of `fit_parameters` with `hold_out`.
        settings: The config's `classifier` section.
    """
    _write_evaluation(directory, [(records, trial)], settings)


@cached_task("Cross-validate")
def cross_validate(
    directory: Path, folds: list[tuple[Artifact, Artifact]], settings: ClassifierSettings
) -> None:
    """Evaluate on the pooled test rows of `folds`, each a pair (records, holdout classifier).

    Args:
        folds: For each fold, the results of `ingest` and of `fit_parameters` with `hold_out`.
        settings: The config's `classifier` section.
    """
    _write_evaluation(directory, folds, settings)


@cached_task("Build model")
def build_model(
    directory: Path,
    records: Artifact,
    fitted: Artifact,
    trial: Artifact,
    parameters: ParameterSettings,
    robust: bool = False,
) -> None:
    """Add what scoring needs to the classifier `fitted`, and write its parameter table.

    Args:
        records: The result of `ingest`.
        fitted: The result of `fit_parameters` without `hold_out`.
        trial: The holdout classifier, whose predictions are the baseline for drift.
        parameters: The config's `parameters` section.
        robust: Whether to add the counts of the robust Bayes classifier.
    """
    ingested = IngestedData(records.folder)
    classifier = load_classifier(fitted.folder)
    holdout = pipeline.HoldoutFit(ingested.holdout, load_classifier(trial.folder))
    model = pipeline.build_model(ingested.final, classifier, parameters, robust, holdout)
    dataset = pipeline.get_fitting_data(
        ingested.final, parameters, discretizer=classifier.discretizer
    )
    _save_model(model, dataset, directory)


@cached_task("Update counts")
def update_model(
    directory: Path,
    records: Artifact,
    version: Artifact,
    parameters: ParameterSettings,
    retrain: RetrainSettings,
    hold_out: bool = False,
) -> None:
    """Add `records` to the counts of `version`. With `hold_out`, write a holdout classifier.

    Args:
        records: The result of `ingest` with `updating` set to `version`.
        version: The directory of the version to update.
        parameters: The config's `parameters` section.
        retrain: The config's `retrain` section, which sets how old counts decay.
        hold_out: Whether to leave out the test rows, so that `evaluate` can use them.
    """
    ingested = IngestedData(records.folder)
    base_version = Version(version.folder)
    elapsed = (ingested.summary.until or 0) - (base_version.records.summary.until or 0)
    decay = float(retrain.compute_decay(ingested.summary.clock, np.array(elapsed)))
    fading = retrain.fading * decay
    dataset = pipeline.get_fitting_data(ingested.final, parameters, hold_out)
    if hold_out:
        base_version.model.classifier.update(dataset, fading, parameters).save(directory)
    else:
        model = pipeline.update_model(
            base_version.model, ingested.schema, dataset, fading, parameters
        )
        _save_model(model, dataset, directory)


def _log_em_trace(model_name: str, trace: Sequence[float]) -> None:
    values = ", ".join(f"{value:,.1f}" for value in trace)
    logger.info("EM fitted %s. Its objective at each iteration: %s.", model_name, values)


def _get_stage_directories(directory: Path, stages: Sequence[EncodedData]) -> list[Path]:
    """Return where the artifact in `directory` keeps the result of each of `stages`."""
    return [directory / HOLDOUT_DIRECTORY, directory] if len(stages) > 1 else [directory]


def _write_evaluation(
    directory: Path, folds: list[tuple[Artifact, Artifact]], settings: ClassifierSettings
) -> None:
    """Write the pooled evaluation of `folds`, unless none of them has test rows."""
    test_sets = []
    for records, holdout_classifier in folds:
        ingested = IngestedData(records.folder)
        if ingested.summary.rows[DataSplit.TEST.name]:
            model = pipeline.load_holdout_model(ingested, holdout_classifier.folder)
            discretizer = model.classifier.discretizer
            test_data = ingested.holdout.get_dataset(DataSplit.TEST, discretizer=discretizer)
            test_sets.append((model, test_data))
    if test_sets:
        _write_json(evaluate_models(test_sets, settings), directory / "evaluation.json")


def _save_model(model: Model, dataset: Dataset, directory: Path) -> None:
    """Write `model` with its effects and parameter table, which are computed on `dataset`."""
    model.save(directory / "model")
    _write_json(summarize_effects(model, dataset), directory / "effects.json")
    # Tables that were not fitted by counting get approximate intervals: sampling them by MCMC
    # would take longer than the fit.
    table = build_parameter_table(
        model.classifier.network, dataset, approximate=not model.classifier.is_generative
    )
    write_table(table, directory / "parameters.parquet")


def _write_json(content: BaseModel, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(content.model_dump_json(indent=1), "utf-8")
