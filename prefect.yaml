# Deployments for a work pool. docs/guide/serving.md has the commands.
# A worker runs in its own directory, so BAYES_TASKS_CONFIG must be an absolute path.
name: bayes-tasks
pull: []

deployments:
  - name: credit
    entrypoint: bayes_tasks.flows.retrain
    parameters:
      config: "{{ $BAYES_TASKS_CONFIG }}"
    schedules:
      - {cron: "0 1 * * 0", timezone: Europe/Berlin}
    tags: [bayes-tasks-heartbeat]
    work_pool: &pool
      name: bayes-tasks
      job_variables:
        env: {PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"}

  - name: credit
    entrypoint: bayes_tasks.flows.score
    parameters:
      config: "{{ $BAYES_TASKS_CONFIG }}"
    schedules:
      - {cron: "0 2 * * *", timezone: Europe/Berlin}
    tags: [bayes-tasks-heartbeat]
    work_pool: *pool

  # It needs evaluate.labels in the config.
  - name: credit
    entrypoint: bayes_tasks.flows.evaluate
    parameters:
      config: "{{ $BAYES_TASKS_CONFIG }}"
    schedules:
      - {cron: "0 6 * * 1", timezone: Europe/Berlin}
    tags: [bayes-tasks-heartbeat]
    work_pool: *pool

  # For promotions and rollbacks from the UI.
  - name: credit
    entrypoint: bayes_tasks.flows.promote
    parameters:
      config: "{{ $BAYES_TASKS_CONFIG }}"
    tags: [bayes-tasks-heartbeat]
    work_pool: *pool
