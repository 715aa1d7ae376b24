"""The flow that evaluates past predictions against their outcomes."""

from typing import Any

from bayes_tasks import tasks
from bayes_tasks.batch.outcome_join import OutcomeEvaluation, Period
from bayes_tasks.config import ConfigLike, load_config
from bayes_tasks.flows.decorators import config_flow
from bayes_tasks.flows.experiments import Experiment
from bayes_tasks.flows.run_reporting import publish_run
from bayes_tasks.flows.runtime import session
from bayes_tasks.reports.outcomes import build_outcome_report
from bayes_tasks.reports.run_summaries import build_evaluation_summary
from bayes_tasks.tasks.publishing import publish_event


@config_flow
def evaluate(
    config: ConfigLike,
    labels: str | None = None,
    period: Period = "month",
    overrides: dict[str, Any] | None = None,
    changes: str | None = None,
    apply: bool = False,
) -> OutcomeEvaluation:
    """Join outcomes to the logged predictions, and report metrics by version and period.

    It emits the event `model.degraded` if the metrics are significantly worse than in training.

    Args:
        config: The path of a YAML config, a mapping of its sections, or a `RunConfig`.
        labels: A file, directory, glob or table of ids and outcomes. It overrides
            `evaluate.labels`.
        period: The time span of one row of the report: `day`, `month` or `year`.
        overrides: Settings by dotted name, such as `{"evaluate.labels": "outcomes"}`.
        changes: Further overrides, as one `name=value` per line. They make this a trial, which
            stores no metrics and emits no event.
        apply: Whether a run with `changes` counts as a real one.

    Returns:
        The metrics of each version and period, and their comparison with the held-out metrics.

    Raises:
        InputError: If the config is invalid, or the outcomes cannot be read or joined.
    """
    parameters = {"evaluate.labels": labels or None}
    experiment = Experiment.from_parameters("evaluate", changes, apply)
    run_config = load_config(config, experiment.merge_overrides(overrides), parameters)
    source = run_config.required("evaluate.labels", "--labels")
    with session(run_config, "scoring", run_name=experiment.run_name) as store:
        if not run_config.data.source:
            run_config = run_config.with_trained_settings(store.get_version().config)
        evaluation = tasks.join_outcomes(
            run_config.store,
            source,
            run_config.data,
            period,
            run_config.evaluate.query,
            may_wait=not labels,
            is_trial=experiment.is_trial,
            default_outcome=run_config.evaluate.default_outcome,
            default_after=run_config.evaluate.default_after,
        )
        summary = experiment.annotate_summary(build_evaluation_summary(evaluation))
        if evaluation.promise and evaluation.promise.is_broken and not experiment.is_trial:
            publish_event(
                "model.degraded",
                run_config.name,
                version=summary.version,
                why=summary.message,
                metrics=evaluation.promise.model_dump()["metrics"],
            )
        publish_run(run_config, summary, build_outcome_report(evaluation))
        return evaluation
