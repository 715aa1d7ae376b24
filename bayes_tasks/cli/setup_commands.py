"""The commands that set up a project: `init`, `compile` and `serve`."""

import signal
import sys
from functools import partial
from pathlib import Path

from bayes_tasks.cli.options import SetOption, build_overrides
from bayes_tasks.core.errors import InputError
lazy from bayes_tasks.api.kernel_compilation import compile_kernels
lazy from bayes_tasks.cli.config_template import render_config_template
lazy from bayes_tasks.config import load_config
lazy from bayes_tasks.flows.deployments import serve_deployments
lazy from bayes_tasks.io.writers import open_atomic_output


def write_config(
    file: str, /, *, target: str, output: Path | None = None, assignments: SetOption = None
) -> None:
    """Write a commented config that shows how a file is read.

    Args:
        file: A file of labelled records.
        target: The column to predict.
        output: The config to write. By default it is named after the file, in the working
            directory.
    """
    output = output or Path(f"{Path(file).name.partition('.')[0]}.yaml")
    if output.exists():
        raise InputError(f"{output} exists already. Remove it, or pass another --output.")
    config = load_config(None, build_overrides(assignments, target=target), {"data.source": file})
    text = render_config_template(str(config.data.source), target, config.data)
    with open_atomic_output(output) as sink:
        sink.write(text.encode())
    print(text)
    print(f"Wrote {output}. Check it, then run: bayes-tasks train {output}", file=sys.stderr)


def serve_schedules(*configs: Path, port: int = 4200, assignments: SetOption = None) -> None:
    """Retrain and score on the configs' schedules, with the Prefect UI, until stopped.

    Args:
        configs: One or more YAML configs, which share one server.
        port: The port of the loopback server that is started unless PREFECT_API_URL is set.
    """
    # Exit by an exception, so that the local server is stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    serve_deployments(configs, build_overrides(assignments), port, partial(print, flush=True))


def precompile_kernels() -> None:
    """Compile the kernels ahead of the first run, as for a container image or a new worker."""
    compile_kernels(lambda workload: print(f"Compiling for {workload}", file=sys.stderr))
    print("The kernels are compiled.")
