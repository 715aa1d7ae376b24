"""A quick command imports no library that it does not use, because imports are most of its time."""

import shutil
import subprocess
import sys

import pytest

from tests.flows.project import REPOSITORY_ROOT

BURGLARY = str(REPOSITORY_ROOT / "data/networks/burglary.yaml")
SCRIPT = """
import sys
from bayes_tasks.cli import main

exit_status = main(sys.argv[1:])
print(*sys.modules)
sys.exit(exit_status)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_output", "forbidden_modules"),
    [
        (["--help"], "Usage", {"prefect", "numpy", "pyarrow"}),
        (["models", "--store", "store"], "v2", {"prefect", "pandas", "numba", "matplotlib"}),
        (["status", "--store", "store"], "v2", {"prefect", "pandas", "matplotlib"}),
        (["query", BURGLARY, "Alarm"], "P(Alarm)", {"prefect", "jinja2", "matplotlib"}),
    ],
    ids=["help", "models", "status", "query"],
)
def test_quick_command_skips_slow_imports(tmp_path, arguments, expected_output, forbidden_modules):
    shutil.copytree(REPOSITORY_ROOT / "tests/store/format-2/store", tmp_path / "store")
    command = [sys.executable, "-c", SCRIPT, *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert expected_output in result.stdout
    assert not forbidden_modules & set(result.stdout.split())
