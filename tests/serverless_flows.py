"""The flows as plain functions, for tests of policy that need no Prefect server."""

from bayes_tasks import flows
from benchmarks.unattended.lender import without_prefect

train = without_prefect()(flows.train.fn)
retrain = without_prefect()(flows.retrain.fn)
score = without_prefect()(flows.score.fn)
backtest = without_prefect()(flows.backtest.fn)
evaluate = without_prefect()(flows.evaluate.fn)
