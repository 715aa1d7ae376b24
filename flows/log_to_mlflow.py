"""Retrain, then log the version in service to MLflow, unless it is there already.

MLFLOW_TRACKING_URI=sqlite:///mlflow.db python flows/log_to_mlflow.py configs/credit.yaml

This needs `mlflow` or `mlflow-skinny`. A version that was promoted by hand is logged too.
"""

import sys

from mlflow import MlflowClient

from bayes_tasks.config import load_config
from bayes_tasks.flows import bayes_flow, retrain
from bayes_tasks.store.store import Store


@bayes_flow
def retrain_and_log(config: str) -> str | None:
    """Return the id of the current version's MLflow run, or None if there is no version."""
    retrain(config)
    settings = load_config(config)
    client = MlflowClient()
    version = Store(settings.store).current()
    if version is None:
        return None
    existing = client.get_experiment_by_name(settings.name)
    experiment = existing.experiment_id if existing else client.create_experiment(settings.name)
    manifest = version.manifest
    # An interrupted run is not FINISHED, so the next one logs the version again.
    run_filter = f"tags.recipe = '{manifest.recipe}' and attributes.status = 'FINISHED'"
    if logged_runs := client.search_runs([experiment], run_filter):
        return logged_runs[0].info.run_id
    tags = {"recipe": manifest.recipe, "prefect.flow_run": manifest.run or ""}
    run = client.create_run(experiment, run_name=version.name, tags=tags).info.run_id
    for name in ("version", "method", "target", "rows"):
        client.log_param(run, name, getattr(manifest, name))
    for name, value in manifest.metrics.items():
        if value is not None:
            client.log_metric(run, name, value)
    client.log_artifacts(run, str(version.intact("model")), "model")
    client.log_artifact(run, str(version.intact("report.html")))
    client.set_terminated(run)
    return run


if __name__ == "__main__":
    retrain_and_log(sys.argv[1])
