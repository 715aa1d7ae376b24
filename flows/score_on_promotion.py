"""A deployment that scores the inbox as soon as a new model is promoted, not just at night.

PREFECT_API_URL=http://127.0.0.1:4200/api python flows/score_on_promotion.py configs/credit.yaml
"""

import sys
from pathlib import Path

from bayes_tasks.flows import score

# isort: split
# Only now, since importing bayes_tasks.flows first keeps Prefect's telemetry off.
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.types.entrypoint import EntrypointType

from bayes_tasks.config import load_config


def create_deployment(config: Path) -> RunnerDeployment:
    name = load_config(config).name
    promotion_trigger = DeploymentEventTrigger(
        expect={"bayes-tasks.model.promoted"}, match={"prefect.resource.name": name}
    )
    return score.to_deployment(
        f"{name}-on-promotion",
        parameters={"config": str(config.resolve())},
        triggers=[promotion_trigger],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


if __name__ == "__main__":
    from prefect import serve

    serve(create_deployment(Path(sys.argv[1])))
