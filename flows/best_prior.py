"""A custom chain: learn one structure, try several priors on it, and register the best.

python flows/best_prior.py configs/credit.yaml
"""

import sys

from bayes_tasks import tasks
from bayes_tasks.classifiers.evaluation import Evaluation
from bayes_tasks.config import load_config
from bayes_tasks.flows import bayes_flow, session
from bayes_tasks.store.cache import Artifact

PRIORS = ["adaptive", "laplace", "bdeu"]


@bayes_flow
def best_prior(config: str) -> tasks.Training:
    """Register the prior of lowest held-out log loss, which is thus slightly optimistic."""
    base_config = load_config(config, {"structure.method": "tan"})
    store = base_config.store
    with session(base_config, "training"):
        inputs = tasks.find_inputs(
            store, base_config.required("data.source", "--data"), query=base_config.data.query
        )
        records = tasks.ingest(store, inputs, base_config.data)
        imputer = tasks.impute(store, records, base_config.impute)
        structure = tasks.learn_structure(store, records, imputer, base_config.structure)

        attempts = []
        for prior in PRIORS:
            settings = load_config(base_config, {"parameters.prior": prior})
            holdout_model = tasks.fit_parameters(
                store, records, structure, settings.parameters, True
            )
            evaluation = tasks.evaluate(store, records, holdout_model, base_config.classifier)
            attempts.append((settings, holdout_model, evaluation))
        best, holdout_model, evaluation = min(
            attempts, key=lambda attempt: read_log_loss(attempt[2])
        )

        fitted = tasks.fit_parameters(store, records, structure, best.parameters)
        candidate = tasks.Candidate(
            records=records,
            imputer=imputer,
            structure=structure,
            trial=holdout_model,
            evaluation=evaluation,
            model=tasks.build_model(store, records, fitted, holdout_model, best.parameters),
        )
        return tasks.register(best, candidate, why=f"{best.parameters.prior} was the best prior.")


def read_log_loss(evaluation: Artifact) -> float:
    return Evaluation.read(evaluation.folder).metrics["log_loss"]


if __name__ == "__main__":
    training = best_prior(sys.argv[1])
    print(f"{training.version}: {training.why}")
