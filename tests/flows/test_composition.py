"""Flows and tasks in a user's own code: copies, subflows, futures and deployments."""

import asyncio
from pathlib import Path

import pytest
from prefect import flow, get_client, task
from prefect.flow_engine import run_flow

from bayes_tasks import InputError, tasks
from bayes_tasks.flows import bayes_flow, load_config, score, train
from tests.flows.project import make_customers

PASSWORD = "dummy-4f9a"
URL = f"postgresql://user:{PASSWORD}@database.invalid/absent"


def read_stored_parameters():
    with get_client(sync_client=True) as client:
        return str([run.parameters for run in client.read_flow_runs(sort="START_TIME_DESC")])


@bayes_flow
def count_rows(source) -> int:
    return len(source)


async def deploy_in_async_code(config):
    return await score.to_deployment("leak", parameters={"config": config, "data": URL})


@pytest.mark.parametrize(
    "call",
    [
        lambda config: score(config, data=URL),
        lambda config: score(config, data=Path(URL)),
        lambda config: score.with_options(retries=1).with_options(name="copy")(config, URL),
        lambda config: score(config, changes=f"classifier.reasons=1\nscore.source = {URL}"),
        lambda config: score({"secrets": {URL: "block"}}),
        lambda config: run_flow(score, parameters={"config": config, "data": URL}),
        lambda config: flow(lambda: score.with_options(retries=0)(config, data=URL))(),
        lambda config: count_rows.with_options(retries=0)({URL}),
        lambda config: score.to_deployment("leak", parameters={"config": config, "data": URL}),
        lambda config: asyncio.run(deploy_in_async_code(config)),
    ],
)
def test_password_is_rejected_before_it_is_stored(project, call):
    with pytest.raises(InputError, match="password"):
        call(str(project.config))
    assert PASSWORD not in read_stored_parameters()


def test_password_is_removed_from_a_run_that_the_api_created(project):
    deployment = score.to_deployment("form", parameters={"config": str(project.config)}).apply()
    with get_client(sync_client=True) as client:
        run = client.create_flow_run_from_deployment(deployment, parameters={"data": URL})
        state = run_flow(score, flow_run=run, return_type="state")
        parameters = client.read_flow_run(run.id).parameters
    assert state.is_failed()
    assert "password" in state.message
    assert parameters["config"] == str(project.config)
    assert PASSWORD not in str(parameters)


def test_copy_of_a_flow_keeps_its_form():
    assert score.with_options(retries=1).parameters.properties["data"]["title"] == "File to read"


def test_copy_of_a_flow_takes_a_dataframe_directly_or_from_a_future(project):
    @flow
    def train_and_score():
        train.with_options(retries=1)(project.config, data=make_customers(300))
        future = task(lambda: make_customers(20, 1, 1000)).submit()
        return score.with_options(name="copy")(project.config, data=future)

    assert [file.rows for file in train_and_score().files] == [20]


def test_tasks_take_a_dataframe_for_a_source(project):
    config = load_config(project.config)
    customers = make_customers(340)
    (labeled_input,) = tasks.find_inputs(config.store, customers[:300])
    train(project.config, data=labeled_input.path)
    model = tasks.choose_model(config.store, config.data)
    rows = customers[300:].drop(columns="churn")
    queue = tasks.find_due_files(config.store, rows, config.output_location, config.score, model)
    classified = tasks.classify(config.store, model, queue.due, config.data, config.classifier)
    tasks.write_posteriors(config.store, model, queue.due, classified, queue.outputs)
    evaluation = tasks.join_outcomes(config.store, customers[["customer", "churn"]], config.data)
    assert evaluation.slices[0].evaluation.rows == 40


def test_custom_flow_takes_a_dataframe_over_the_size_limit_of_parameters():
    assert count_rows(make_customers(20_000)) == 20_000
    assert "<DataFrame>" in read_stored_parameters()
