"""The Prefect flows. Each takes a config (a path, a mapping or a RunConfig) and run parameters."""

import bayes_tasks.tasks  # noqa: F401 (turns telemetry off before Prefect is imported)
from bayes_tasks.config import load_config
from bayes_tasks.flows.backtesting import backtest
from bayes_tasks.flows.decorators import bayes_flow
from bayes_tasks.flows.evaluation import evaluate
from bayes_tasks.flows.promotion import promote
from bayes_tasks.flows.runtime import session
from bayes_tasks.flows.scoring import run, score
from bayes_tasks.flows.training import retrain, train
from bayes_tasks.flows.unsupervised import cluster, impute

__all__ = [
    "backtest",
    "bayes_flow",
    "cluster",
    "evaluate",
    "impute",
    "load_config",
    "promote",
    "retrain",
    "run",
    "score",
    "session",
    "train",
]
