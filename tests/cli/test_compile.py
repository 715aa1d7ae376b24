"""The `compile` command."""

import os
import subprocess
import sys

import pytest

from tests.flows.processes import CLI_COMMAND

# This runs in a separate process, in which no other test has called a kernel.
PRINT_UNCOMPILED_KERNELS = """
import sys
from importlib import import_module
from pathlib import Path
import bayes_tasks.cli

assert bayes_tasks.cli.main(["compile"]) == 0
root = Path(bayes_tasks.__file__).parent
for path in root.rglob("*.py"):
    if "kernel\\ndef " in path.read_text():
        module = import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
        kernels = {name: item for name, item in vars(module).items() if hasattr(item, "py_func")}
        # A kernel's cached code includes the kernels that it calls.
        callees = {name for kernel in kernels.values() for name in kernel.py_func.__code__.co_names}
        for name, kernel in kernels.items():
            if kernel.targetoptions.get("nogil") and not kernel.signatures and name not in callees:
                print(module.__name__, name)
"""


@pytest.mark.slow
def test_compile_covers_every_kernel():
    output = subprocess.check_output([sys.executable, "-c", PRINT_UNCOMPILED_KERNELS], text=True)
    assert output == "The kernels are compiled.\n"


@pytest.mark.slow
def test_compile_fails_without_writable_cache():
    # Numba may use only NUMBA_CACHE_DIR, which is empty.
    no_cache = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    result = subprocess.run(
        [*CLI_COMMAND, "compile"],
        env=os.environ | no_cache,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 2
    assert "Set NUMBA_CACHE_DIR" in result.stderr
