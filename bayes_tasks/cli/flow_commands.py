"""The commands that run one flow. Their docstrings are the help text."""

from pathlib import Path
from typing import Any, Literal

from bayes_tasks.cli.json_output import print_json
from bayes_tasks.cli.options import (
    ConfigArgument,
    DataOption,
    Flag,
    JsonOption,
    OutputOption,
    RefreshOption,
    RequiredConfigArgument,
    RescoreOption,
    SetOption,
    StoreOption,
    TargetOption,
    build_overrides,
)
lazy from bayes_tasks import flows
lazy from bayes_tasks.cli.console import display_progress
lazy from bayes_tasks.config import load_config


def train_model(
    config: ConfigArgument = None,
    /,
    *,
    data: DataOption = None,
    target: TargetOption = None,
    store: StoreOption = None,
    assignments: SetOption = None,
    refresh: RefreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a model on labelled records, and make it the current version."""
    overrides = build_overrides(assignments, store, target)
    _run_flow("train", config, overrides, data=data, refresh=refresh, as_json=as_json)


def score_files(
    config: ConfigArgument = None,
    /,
    *,
    data: DataOption = None,
    output: OutputOption = None,
    model: str | None = None,
    target: TargetOption = None,
    store: StoreOption = None,
    rescore: RescoreOption = False,
    apply: Flag = False,
    assignments: SetOption = None,
    refresh: RefreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a posterior table for each file that has not been scored yet.

    Args:
        model: A version, or a network file together with --target, instead of the current version.
        apply: Deliver the results of --model, which are otherwise a trial.
    """
    _run_flow(
        "score",
        config,
        build_overrides(assignments, store, target),
        data=data,
        output=output,
        model=model,
        rescore=rescore,
        apply=apply,
        refresh=refresh,
        as_json=as_json,
    )


def train_and_score(
    config: RequiredConfigArgument,
    /,
    *,
    store: StoreOption = None,
    rescore: RescoreOption = False,
    assignments: SetOption = None,
    refresh: RefreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a model, and then score the new files."""
    overrides = build_overrides(assignments, store)
    _run_flow("run", config, overrides, rescore=rescore, refresh=refresh, as_json=as_json)


def retrain_model(
    config: RequiredConfigArgument,
    /,
    *,
    store: StoreOption = None,
    assignments: SetOption = None,
    refresh: RefreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a challenger if a file or a setting changed, and promote it if it is no worse."""
    overrides = build_overrides(assignments, store)
    _run_flow("retrain", config, overrides, refresh=refresh, as_json=as_json)


def evaluate_predictions(
    config: ConfigArgument = None,
    /,
    *,
    labels: str | None = None,
    period: Literal["day", "month", "year"] = "month",
    store: StoreOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate past predictions against the outcomes that have arrived since.

    Args:
        labels: A file, directory or glob of ids and outcomes, instead of evaluate.labels.
        period: The time span of one row of the report.
    """
    overrides = build_overrides(assignments, store)
    _run_flow("evaluate", config, overrides, labels=labels, period=period, as_json=as_json)


def backtest_lifecycle(
    config: RequiredConfigArgument,
    /,
    *,
    start: str | None = None,
    every: str = "1mo",
    end: str | None = None,
    output: str | None = None,
    store: StoreOption = None,
    assignments: SetOption = None,
    refresh: RefreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Replay the labelled records period by period, without changing the store.

    Args:
        start: The first period's start, such as 2026-01-01. By default, half the rows precede it.
        every: The length of a period, such as 2w or 1mo.
        end: Rows from this time on are ignored.
        output: The .html file to write the page to, instead of one in the store's cache.
    """
    _run_flow(
        "backtest",
        config,
        build_overrides(assignments, store),
        start=start,
        every=every,
        end=end,
        output=output,
        refresh=refresh,
        as_json=as_json,
    )


def impute_records(
    config: ConfigArgument = None,
    /,
    *,
    data: DataOption = None,
    output: OutputOption = None,
    target: TargetOption = None,
    store: StoreOption = None,
    assignments: SetOption = None,
    refresh: RefreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write the records with their missing values imputed, without using the target."""
    overrides = build_overrides(assignments, store, target)
    _run_flow(
        "impute", config, overrides, data=data, output=output, refresh=refresh, as_json=as_json
    )


def cluster_records(
    config: ConfigArgument = None,
    /,
    *,
    data: DataOption = None,
    output: OutputOption = None,
    store: StoreOption = None,
    assignments: SetOption = None,
    refresh: RefreshOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find clusters in unlabelled records, and write the memberships of each row."""
    overrides = build_overrides(assignments, store)
    _run_flow(
        "cluster", config, overrides, data=data, output=output, refresh=refresh, as_json=as_json
    )


def _run_flow(
    flow_name: str,
    config_path: Path | None,
    overrides: dict[str, Any],
    as_json: bool,
    **parameters: Any,
) -> None:
    """Run the flow `flow_name`. It is passed by name so that Prefect is imported only here."""
    # An invalid config is reported before the seconds that Prefect takes to start.
    load_config(config_path, overrides)
    config = str(config_path.resolve()) if config_path else None
    with display_progress(shows_reports=not as_json):
        result = getattr(flows, flow_name)(config, overrides=overrides, **parameters)
    if as_json:
        print_json(result)
