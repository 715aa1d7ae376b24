"""The flows that score new input files."""

from dataclasses import replace
from math import ceil
from typing import Any

from bayes_tasks import tasks
from bayes_tasks.batch.daily_totals import compute_daily_totals
from bayes_tasks.batch.drift_episodes import DriftEpisodes, read_open_drifts
from bayes_tasks.batch.input_queue import (
    InputQueue,
    RescorePolicy,
)
from bayes_tasks.batch.prediction_log import delete_expired_predictions
from bayes_tasks.batch.scoring_history import check_input_freshness
from bayes_tasks.batch.scoring_run import ScoringRun, check_run_for_drift
from bayes_tasks.config import ConfigLike, RunConfig, load_config
from bayes_tasks.core.errors import InputError
from bayes_tasks.core.parallel import make_slices
from bayes_tasks.flows.decorators import config_flow
from bayes_tasks.flows.experiments import Experiment, get_trial_directory
from bayes_tasks.flows.run_reporting import is_deployment_run, publish_run, set_run_summary
from bayes_tasks.flows.runtime import session
from bayes_tasks.flows.scoring_results import (
    QueueResult,
    Scoring,
    build_report,
    build_result,
    combine_file_errors,
    summarize_changes,
)
from bayes_tasks.flows.shadow_scoring import score_shadow
from bayes_tasks.flows.training import summarize_training, train
from bayes_tasks.io.input_files import InputFile
from bayes_tasks.io.read_log import log_read_notes
from bayes_tasks.io.writers import is_table_file
from bayes_tasks.prediction.scoring_statistics import ScoringStatistics
from bayes_tasks.reports.run_summaries import build_scoring_summary, format_predicted_rate
from bayes_tasks.store.cache import Artifact
from bayes_tasks.store.ledger import get_utc_now
from bayes_tasks.store.store import Store
from bayes_tasks.store.versions import Version
from bayes_tasks.tasks.errors import PartialFailureError
from bayes_tasks.tasks.publishing import publish_event
from bayes_tasks.tasks.scoring import ChosenModel, ClassificationResult

# More files than this share tasks, which keeps the UI readable and Prefect's overhead small.
_MAX_CLASSIFY_TASKS = 20
# The baseline of the predicted rate comes from at most this many of the latest files.
_MAX_BASELINE_FILES = 2000


@config_flow
def score(
    config: ConfigLike = None,
    data: str | None = None,
    output: str | None = None,
    model: str | None = None,
    rescore: bool = False,
    overrides: dict[str, Any] | None = None,
    refresh: bool = False,
    changes: str | None = None,
    apply: bool = False,
) -> Scoring:
    """Write a posterior table for each file that has not been scored yet.

    A trial leaves its inputs due and the live metrics unchanged. It writes to `trials` in the
    store, unless the call names an output.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        data: A file, directory, glob, URL or table. It overrides `score.source`.
        output: A directory, or one Parquet or CSV file. It overrides `score.output`.
        model: A version, such as `v3`, or a network file. Any but the current version makes this
            a trial.
        rescore: Whether to also score the files that were scored before.
        overrides: Settings by dotted name, such as `{"classifier.reasons": 3}`.
        refresh: Whether to recompute every task instead of using the cache.
        changes: Further overrides, as one `name=value` per line. They make this a trial.
        apply: Whether a run with `changes` or another `model` is delivered as a real one.

    Returns:
        The version that scored, the result of each file, and the drifted columns.

    Raises:
        InputError: If the config is invalid, the store has no model, a file is rejected, or input
            is overdue by `score.expect_every`. The valid files are written first.
        RuntimeError: If a file fails for a reason other than its content.
    """
    experiment = Experiment.from_parameters("score", changes, apply)
    has_custom_output = _is_output_named(output, overrides, experiment)
    overrides = experiment.merge_overrides(overrides)
    # A field that was cleared in the UI's form is an empty string.
    parameters = {
        "score.source": data or None,
        "score.output": output or None,
        "score.model": model or None,
    }
    run_config = load_config(config, overrides, parameters)
    source = run_config.required("score.source", "--data")
    output = run_config.output_location
    # A model that the config names is the one in service, unlike one named for this run.
    may_be_trial = experiment.is_trial or (
        bool(model or overrides.get("score.model")) and not apply
    )
    run_name = replace(experiment, is_trial=may_be_trial).run_name
    with session(run_config, "scoring", refresh, run_name) as store:
        chosen = tasks.choose_model(run_config.store, run_config.data, run_config.score.model)
        if not (chosen.imported or run_config.data.source):
            run_config = run_config.with_trained_settings(Version(chosen.stored.folder).config)
        current = store.current()
        if may_be_trial and current is not None and current.name != chosen.version:
            experiment = replace(experiment, is_trial=True)
        is_trial = experiment.is_trial
        if is_trial and not has_custom_output:
            output = get_trial_directory(store, chosen.version, experiment.changes)
        base_config = load_config(config, overrides)
        rescore_policy = _choose_rescore_policy(rescore, model, experiment)
        queue = tasks.find_due_files(
            run_config.store,
            source,
            output,
            run_config.score,
            chosen,
            rescore_policy,
            is_trial,
            [*base_config.sources, *run_config.sources],
            run_config.data,
        )
        with store.open_ledger() as ledger:
            past_scorings = ledger.list_scorings(limit=_MAX_BASELINE_FILES)
        baseline = compute_daily_totals(past_scorings, run_config.schedule.zone)

        result = _score_queue(
            run_config,
            chosen,
            queue,
            is_table_file(output),
            experiment,
            has_custom_output,
            rescore_policy,
        )
        files, scoring_run, _ = result
        error = combine_file_errors(files)
        if not is_trial:
            delete_expired_predictions(store, run_config.score.keep_predictions)
            error = error or _find_overdue_error(store, run_config)

        has_other_source = base_config.score.source not in (None, source)
        has_other_output = base_config.score.output not in (None, run_config.score.output)
        # Under another name, a run does not replace the last regular run in `status`.
        flow_name = "custom score" if has_other_source or has_other_output else experiment.run_name
        today = get_utc_now().astimezone(run_config.schedule.zone).date()
        open_drifts = {} if is_trial else read_open_drifts(store, flow_name)
        drift = DriftEpisodes.from_run(open_drifts, scoring_run, today)
        rate = format_predicted_rate(
            scoring_run.model, run_config.classifier, scoring_run.statistics, baseline
        )
        summary = build_scoring_summary(
            chosen.version, files, rate, drift if scoring_run.drifts else None, error, is_trial
        )
        summary = experiment.annotate_summary(summary)
        summary.flow = flow_name
        summary.drift_since = None if is_trial else drift.first_days
        summary.batch_changes = summarize_changes(scoring_run, drift)
        if drift.needs_event and not is_trial:
            publish_event(
                "drift",
                run_config.name,
                version=chosen.version,
                drifted=scoring_run.drifted,
                files=[file.name for file in files if file.drifted],
            )
        if run_config.score.shadow and not (is_trial or has_other_output):
            scored_paths = {file.path for file in files if file.status == "scored"}
            if delivered := [item for item in queue.due if item.path in scored_paths]:
                summary.details.append(score_shadow(run_config, store, chosen.version, delivered))
        publish_run(
            run_config, summary, build_report(run_config, chosen, result, summary.batch_changes)
        )
        if error:
            raise error
        return build_result(chosen.version, result, drift, summary.final_message)


@config_flow
def run(
    config: ConfigLike,
    rescore: bool = False,
    overrides: dict[str, Any] | None = None,
    refresh: bool = False,
) -> Scoring:
    """Train a model, and then score the new files.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        rescore: Whether to also score the files that were scored before.
        overrides: Settings by dotted name, such as `{"structure.method": "tan"}`.
        refresh: Whether to recompute every task instead of using the cache.

    Returns:
        The result of `score`, with that of `train` in its `training` attribute.

    Raises:
        InputError: If `score.source` is not set, or as for `train` and `score`.
    """
    load_config(config, overrides).required("score.source", "--set score.source=PATH")
    training = train(config, overrides=overrides, refresh=refresh)
    scoring = score(config, rescore=rescore, overrides=overrides, refresh=refresh)
    summary = summarize_training("train", training)
    set_run_summary(summary.model_copy(update={"message": f"{summary.message} {scoring.message}"}))
    return scoring.model_copy(update={"training": training})


def _is_output_named(
    output: str | None, overrides: dict[str, Any] | None, experiment: Experiment
) -> bool:
    """Return whether the call of `score` names an output for this run alone."""
    # A deployment passes the overrides of `serve --set` to every run, so they are its config.
    settings = experiment.merge_overrides(None if is_deployment_run() else overrides)
    return bool(output or settings.get("score.output") or settings.get("score.table"))


def _choose_rescore_policy(
    rescore: bool, model: str | None, experiment: Experiment
) -> RescorePolicy:
    # An earlier output may be that of other changes.
    if rescore or (experiment.is_trial and experiment.changes):
        return "always"
    return "new version" if model else "never"


def _score_queue(
    config: RunConfig,
    chosen: ChosenModel,
    queue: InputQueue,
    is_one_output: bool,
    experiment: Experiment,
    has_custom_output: bool,
    rescore_policy: RescorePolicy,
) -> QueueResult:
    """Classify the due files of `queue`, check them for drift, and write their posteriors.

    Files are grouped into tasks. If `is_one_output`, they share one output file and so one task.
    """
    if not queue.due:
        empty_run = ScoringRun(None, [], ScoringStatistics(), [], [])
        return QueueResult(queue.others, empty_run, queue.passed_over)
    file_count = len(queue.due)
    files_per_task = file_count if is_one_output else ceil(file_count / _MAX_CLASSIFY_TASKS)
    groups = make_slices(file_count, files_per_task)
    artifacts = [_classify_files(config, chosen, queue.due[group]) for group in groups]
    classifications = [ClassificationResult.from_artifact(artifact) for artifact in artifacts]
    statistics = [item for result in classifications for item in result.statistics]
    scoring_run = check_run_for_drift(
        chosen.create_scorer(config.data, config.classifier, config.score.allow_missing).model,
        [item for result in classifications for item in result.file_results],
        statistics,
        [item for result in classifications for item in result.drifts],
        hold=config.score.on_drift == "hold",
    )

    files = list(scoring_run.file_results)
    # Groups without rows are written last, because their outputs take the others' column types.
    is_empty = [not any(file.rows for file in files[group]) for group in groups]
    for index in sorted(range(len(groups)), key=is_empty.__getitem__):
        group = groups[index]
        if all(file.error for file in files[group]):
            continue
        files[group] = tasks.write_posteriors(
            config.store,
            chosen,
            queue.due[group],
            artifacts[index],
            queue.outputs[group],
            files[group],
            experiment.is_trial,
            experiment.changes,
            has_custom_output,
            config.data,
            rescore_policy,
        )
    notes = log_read_notes(note for item in statistics for note in item.notes)
    return QueueResult([*files, *queue.others], scoring_run, queue.passed_over + notes)


def _classify_files(config: RunConfig, chosen: ChosenModel, inputs: list[InputFile]) -> Artifact:
    """Classify `inputs`. If a file fails, the task shows as Failed but its artifact is returned."""
    try:
        return tasks.classify(
            config.store,
            chosen,
            inputs,
            config.data,
            config.classifier,
            config.score.allow_missing,
            strict=True,
        )
    except PartialFailureError as failure:
        assert failure.artifact is not None
        return failure.artifact


def _find_overdue_error(store: Store, config: RunConfig) -> InputError | None:
    """Return the error to raise if no input has arrived within `score.expect_every`."""
    interval = config.score.expect_every
    if not interval:
        return None
    try:
        check_input_freshness(store, str(config.score.source), interval)
    except InputError as error:
        return error
    return None
