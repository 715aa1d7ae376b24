import os
import subprocess
import sys

import pytest

OUTER_MODULE = """
from bayes_tasks.core.jit import kernel
{}

@kernel
def get_constant():
    return {}()
"""
INNER_MODULE = "from bayes_tasks.core.jit import kernel\n@kernel\ndef constant():\n    return {}\n"
SCRIPT = (
    "from package.outer import get_constant; "
    "print(get_constant(), sum(get_constant.stats.cache_hits.values()))"
)


@pytest.mark.parametrize(
    "import_and_call",
    [
        ("from package.elsewhere import (\n    inner,\n)", "inner.constant"),
        ("from .elsewhere.inner import constant", "constant"),
    ],
)
@pytest.mark.slow
def test_kernel_cache_is_invalidated_by_an_imported_module(import_and_call, tmp_path):
    def get_result_and_cache_hits(constant):
        (tmp_path / "package/elsewhere/inner.py").write_text(INNER_MODULE.format(constant))
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).split()

    (tmp_path / "package/elsewhere").mkdir(parents=True)
    (tmp_path / "package/outer.py").write_text(OUTER_MODULE.format(*import_and_call))
    assert [get_result_and_cache_hits(n) for n in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


@pytest.mark.slow
def test_kernel_runs_without_a_writable_cache_directory(tmp_path):
    # Permissions would not stop root, but a file in place of the cache directory does.
    (tmp_path / "inner.py").write_text(INNER_MODULE.format(7))
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    cache_variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    command = [sys.executable, "-c", "import inner; print(inner.constant())"]
    assert (
        subprocess.check_output(command, env=os.environ | cache_variables, cwd=tmp_path) == b"7\n"
    )
