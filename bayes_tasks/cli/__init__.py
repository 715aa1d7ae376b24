"""The `bayes-tasks` command. Subcommands import lazily, so that `--help` is fast."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from bayes_tasks.cli import (
    check_command,
    compare_command,
    flow_commands,
    query_command,
    setup_commands,
    status_command,
    store_commands,
)
from bayes_tasks.cli.json_output import print_json
from bayes_tasks.core.errors import InputError
lazy from bayes_tasks.reports.wording import qualify_settings

_GC_THRESHOLD_OBJECTS = 50_000

# In the order of the help page.
_COMMANDS: dict[str, Callable[..., int | None]] = {
    "init": setup_commands.write_config,
    "check": check_command.check_config,
    "train": flow_commands.train_model,
    "score": flow_commands.score_files,
    "run": flow_commands.train_and_score,
    "retrain": flow_commands.retrain_model,
    "evaluate": flow_commands.evaluate_predictions,
    "backtest": flow_commands.backtest_lifecycle,
    "impute": flow_commands.impute_records,
    "cluster": flow_commands.cluster_records,
    "serve": setup_commands.serve_schedules,
    "status": status_command.show_status,
    "models": store_commands.list_models,
    "compare": compare_command.compare_versions,
    "promote": store_commands.promote_version,
    "history": store_commands.show_history,
    "rebuild": store_commands.restore_ledger,
    "copy": store_commands.copy_to_new_store,
    "query": query_command.query_network,
    "export": store_commands.export_network,
    "compile": setup_commands.precompile_kernels,
}


def _create_app() -> App:
    app = App(
        name="bayes-tasks",
        help="Train Bayesian-network classifiers and score records, as Prefect flows.",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for index, (name, command) in enumerate(_COMMANDS.items()):
        app.command(command, name=name, sort_key=index)
    return app


app = _create_app()


def _defer_imports() -> None:
    """Make this package's later imports lazy, except in the layers that configure Prefect.

    The config's sections are defined beside the code that they configure, which `status` never
    runs. Importing that code would take a third of its time.
    """

    def is_deferred(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
        package, _, module = (importer or "").partition(".")
        return package == "bayes_tasks" and not module.startswith(("tasks", "flows"))

    sys.set_lazy_imports_filter(is_deferred)
    sys.set_lazy_imports("all")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or in `sys.argv` if that is None.

    Returns:
        The exit status: 0 on success, 2 for invalid input, and 1 for an operating-system error.
    """
    if arguments is None:
        # The command owns the process. Imports create a million long-lived objects, and collecting
        # them repeatedly and at exit would take a third of a short run.
        gc.set_threshold(_GC_THRESHOLD_OBJECTS)
        atexit.register(gc.freeze)
        arguments = sys.argv[1:]
        if arguments[:1] == ["status"]:
            _defer_imports()
    try:
        return app(arguments, exit_on_error=False) or 0
    except CycloptsError:
        return 2
    except (InputError, OSError) as error:
        message = qualify_settings(str(error))
        print(f"error: {message}", file=sys.stderr)
        if "--json" in arguments:
            print_json({"error": message})
        return 2 if isinstance(error, InputError) else 1
