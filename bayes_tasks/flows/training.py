"""The flows that train a model, and retrain it when its inputs change."""

from functools import partial
from typing import Any, NamedTuple

from bayes_tasks import tasks
from bayes_tasks.classifiers.setting_support import list_counting_settings, validate_method_settings
from bayes_tasks.config import ConfigLike, RunConfig, load_config
from bayes_tasks.flows.decorators import config_flow
from bayes_tasks.flows.experiments import Experiment
from bayes_tasks.flows.run_reporting import publish_run
from bayes_tasks.flows.runtime import session
from bayes_tasks.ingestion.ingested_data import IngestedData
from bayes_tasks.ingestion.row_selection import SplitOptions
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.lifecycle.promotion import find_new_classes
from bayes_tasks.lifecycle.retraining_plan import RetrainingPlan, plan_retraining
from bayes_tasks.reports.document import Report
from bayes_tasks.reports.run_summaries import build_training_summary
from bayes_tasks.store.cache import Artifact
from bayes_tasks.store.run_summary import RunSummary
from bayes_tasks.store.versions import Version
from bayes_tasks.tasks.registry import Training


class _HoldoutFit(NamedTuple):
    """The artifacts of the tasks that end in a model fitted without the test rows."""

    imputer: Artifact
    structure: Artifact
    model: Artifact


@config_flow
def train(
    config: ConfigLike = None,
    data: str | None = None,
    target: str | None = None,
    overrides: dict[str, Any] | None = None,
    refresh: bool = False,
) -> Training:
    """Train a model on labelled records, and promote it unless it fails the promotion checks.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        data: A file, directory, glob, URL or table. It overrides `data.source`.
        target: The column to predict. It overrides `data.target`.
        overrides: Settings by dotted name, such as `{"structure.method": "tan"}`.
        refresh: Whether to recompute every task instead of using the cache.

    Returns:
        The registered version with its held-out metrics, and whether it was promoted.

    Raises:
        InputError: If the config is invalid, or the records cannot be read or trained on.
    """
    run_config = load_config(config, overrides, {"data.source": data, "data.target": target})
    with session(run_config, "training", refresh):
        inputs = find_training_inputs(run_config)
        candidate = _fit_candidate(run_config, inputs, _ingest_inputs(run_config, inputs))
        training = tasks.register(run_config, candidate, inputs=inputs)
        _publish_training(run_config, summarize_training("train", training), training)
        return training


@config_flow
def retrain(
    config: ConfigLike,
    overrides: dict[str, Any] | None = None,
    refresh: bool = False,
    changes: str | None = None,
    apply: bool = False,
) -> Training:
    """Train a challenger if a file or a setting changed, and promote it if it is no worse.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        overrides: Settings by dotted name, such as `{"retrain.method": "update"}`.
        refresh: Whether to recompute every task instead of using the cache.
        changes: Further overrides, as one `name=value` per line. They make this a trial, whose
            version is registered but not promoted, and which later runs ignore.
        apply: Whether a run with `changes` may promote its version.

    Returns:
        The challenger's version, and whether and why it was promoted. `version` is None if there
        was nothing to train.

    Raises:
        InputError: As for `train`, or if a new class is not in `data.accept_classes`.
    """
    experiment = Experiment.from_parameters("retrain", changes, apply)
    run_config = load_config(config, experiment.merge_overrides(overrides))
    with session(run_config, "training", refresh, experiment.run_name) as store:
        champion = store.current()
        champion_name = champion.name if champion else None
        inputs = find_training_inputs(run_config, run_config.score.quiet_seconds)
        is_incremental = run_config.retrain.method == "update"
        plan = plan_retraining(
            store, inputs, run_config.training_digest, is_incremental, run_config.data.mode
        )
        challenger, plan = build_challenger(run_config, inputs, plan, champion)
        if challenger is None:
            training = Training(current=champion_name, why=plan.reason)
        else:
            decision = tasks.compare(run_config, challenger, plan, champion_name)
            training = tasks.register(
                run_config,
                challenger,
                plan.reason,
                decision,
                champion_name,
                experiment.is_trial,
                inputs=plan.inputs,
            )
        summary = summarize_training("retrain", training)
        _publish_training(run_config, experiment.annotate_summary(summary), training)
        return training


def summarize_training(flow_name: str, training: Training) -> RunSummary:
    """Return the run summary of the flow `flow_name`, whose result is `training`."""
    return build_training_summary(
        flow_name,
        training.version,
        training.current,
        training.why,
        training.folder,
        training.metrics,
    )


def _fit_candidate(
    config: RunConfig, inputs: list[InputFile], records: Artifact
) -> tasks.Candidate:
    """Fit and evaluate the holdout model, and then fit the final model to all of `records`."""
    holdout = _fit_holdout_model(config, records)
    evaluation = tasks.evaluate(config.store, records, holdout.model, config.classifier)
    fitted = tasks.fit_parameters(config.store, records, holdout.structure, config.parameters)
    model = tasks.build_model(
        config.store, records, fitted, holdout.model, config.parameters, config.classifier.robust
    )
    return tasks.Candidate(
        records=records,
        imputer=holdout.imputer,
        structure=holdout.structure,
        trial=holdout.model,
        evaluation=evaluation,
        model=model,
        folds=_run_cross_validation(config, inputs),
        segments=_evaluate_segments(config, inputs, records, holdout.model),
    )


def _fit_holdout_model(config: RunConfig, records: Artifact) -> _HoldoutFit:
    """Impute `records`, learn the structure, and fit the parameters without the test rows."""
    updatable, single_network = config.classifier_requirements
    has_counting_settings = bool(list_counting_settings(config.structure, config.parameters))
    needs_imputation = config.structure.needs_imputation(updatable or has_counting_settings)
    imputer = tasks.impute(config.store, records, config.impute, needs_imputation)
    # A structure that does not depend on `parameters` stays cached when they change.
    parameters = None
    if config.structure.method == "auto" and has_counting_settings:
        parameters = config.parameters
    structure = tasks.learn_structure(
        config.store, records, imputer, config.structure, updatable, single_network, parameters
    )
    model = tasks.fit_parameters(config.store, records, structure, config.parameters, hold_out=True)
    return _HoldoutFit(imputer, structure, model)


def _run_cross_validation(config: RunConfig, inputs: list[InputFile]) -> Artifact | None:
    """Cross-validate on `inputs`, or return None if `classifier.folds` is not set.

    Each fold repeats the whole pipeline, because even the bin edges depend on the labels.
    """
    fold_count = config.classifier.folds
    if not fold_count:
        return None
    fold_records = [
        _ingest_inputs(config, inputs, SplitOptions(fold=(fold_index, fold_count)))
        for fold_index in range(fold_count)
    ]
    folds = [(records, _fit_holdout_model(config, records).model) for records in fold_records]
    return tasks.cross_validate(config.store, folds, config.classifier)


def _evaluate_segments(
    config: RunConfig, inputs: list[InputFile], records: Artifact, holdout_model: Artifact
) -> Artifact | None:
    if not config.data.segments:
        return None
    return tasks.evaluate_segments(
        config.store, inputs, records, holdout_model, config.data, config.classifier
    )


def build_challenger(
    config: RunConfig, inputs: list[InputFile], plan: RetrainingPlan, champion: Version | None
) -> tuple[tasks.Candidate | None, RetrainingPlan]:
    """Execute `plan`, and return the challenger, if any, and the plan that was actually followed.

    An update does nothing if it has no labelled rows, and becomes a refit if a class is new.
    """
    if plan.action == "nothing":
        return None, plan
    if champion is None:
        return _fit_candidate(config, inputs, _ingest_inputs(config, inputs)), plan
    if plan.action == "update":
        base_version = Artifact.from_directory(champion.directory)
        records = _ingest_inputs(config, plan.inputs, base_version=base_version)
        new_data = IngestedData(records.folder)
        if not new_data.summary.labeled_row_count:
            reason = f"{plan.reason} No row can be added yet."
            return None, RetrainingPlan(action="nothing", reason=reason)
        if not find_new_classes(champion, new_data.schema, config.data):
            return _update_candidate(config, plan.inputs, records, base_version), plan
        reason = f"{plan.reason} Refitted, since a class is new."
        plan = RetrainingPlan(action="refit", reason=reason, inputs=inputs)
    split = SplitOptions(fresh_after=champion.records.summary.until)
    records = _ingest_inputs(config, inputs, split)
    # This raises InputError for a new class that is not in data.accept_classes.
    find_new_classes(champion, IngestedData(records.folder).schema, config.data)
    return _fit_candidate(config, inputs, records), plan


def _update_candidate(
    config: RunConfig, inputs: list[InputFile], records: Artifact, base_version: Artifact
) -> tasks.Candidate:
    """Update `base_version` without the test rows and evaluate it, and then with all `records`."""
    update_model = partial(
        tasks.update_model, config.store, records, base_version, config.parameters, config.retrain
    )
    holdout_model = update_model(hold_out=True)
    evaluation = tasks.evaluate(config.store, records, holdout_model, config.classifier)
    model = update_model()
    return tasks.Candidate(
        records=records,
        trial=holdout_model,
        evaluation=evaluation,
        model=model,
        updates=base_version,
        segments=_evaluate_segments(config, inputs, records, holdout_model),
    )


def find_training_inputs(config: RunConfig, quiet_seconds: float = 0) -> list[InputFile]:
    """Validate the training settings of `config`, and return the files to train on."""
    config.required("data.target", "--target")
    validate_method_settings(config.structure, config.parameters)
    source = config.required("data.source", "--data")
    return tasks.find_inputs(
        config.store, source, quiet_seconds=quiet_seconds, query=config.data.query
    )


def _ingest_inputs(
    config: RunConfig,
    inputs: list[InputFile],
    split: SplitOptions | None = None,
    base_version: Artifact | None = None,
) -> Artifact:
    """Ingest `inputs`. For an update, they are encoded with the schema of `base_version`."""
    return tasks.ingest(
        config.store,
        inputs,
        config.data,
        config.retrain.recency,
        split or SplitOptions(),
        config.expert_network_path,
        base_version,
    )


def _publish_training(config: RunConfig, summary: RunSummary, training: Training) -> None:
    """Publish `summary`, and the report of the version of `training` if it has one."""
    if training.folder:
        report = Report.model_validate_json((training.folder / "report.json").read_bytes())
    else:
        report = Report(title=config.name, sections=[])
    publish_run(config, summary, report)
