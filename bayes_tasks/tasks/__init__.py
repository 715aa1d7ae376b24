"""Prefect tasks, one for each step, which users can chain in custom flows.

They exchange `Artifact`s, small references to directories in the store, never tables or pickles.
A cached task is called with a config's `store` where its function has `directory`.
"""

from bayes_tasks.tasks import telemetry  # noqa: F401 (must come before Prefect is imported)
from bayes_tasks.tasks.backtest import split_history
from bayes_tasks.tasks.publishing import publish_report
from bayes_tasks.tasks.registry import Candidate, Training, compare, register
from bayes_tasks.tasks.scoring import (
    choose_model,
    classify,
    find_due_files,
    join_outcomes,
    write_posteriors,
)
from bayes_tasks.tasks.segments import evaluate_segments
from bayes_tasks.tasks.server_auth import load_server_secret
from bayes_tasks.tasks.training import (
    build_model,
    cross_validate,
    evaluate,
    find_inputs,
    fit_parameters,
    impute,
    ingest,
    learn_structure,
    update_model,
)
from bayes_tasks.tasks.unsupervised import (
    cluster,
    learn_imputers,
    write_completed_table,
    write_memberships,
)

# At import time, so that a script which imports the tasks or flows can use Prefect's client too.
load_server_secret()

__all__ = [
    "Candidate",
    "Training",
    "build_model",
    "choose_model",
    "classify",
    "cluster",
    "compare",
    "cross_validate",
    "evaluate",
    "evaluate_segments",
    "find_due_files",
    "find_inputs",
    "fit_parameters",
    "impute",
    "ingest",
    "join_outcomes",
    "learn_imputers",
    "learn_structure",
    "publish_report",
    "register",
    "split_history",
    "update_model",
    "write_completed_table",
    "write_memberships",
    "write_posteriors",
]
