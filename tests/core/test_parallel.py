import subprocess
import sys
import threading

import pytest

from bayes_tasks.core.parallel import THREAD_COUNT, parallel_imap, parallel_map


def test_nested_map_keeps_order_and_does_not_deadlock():
    table = parallel_map(lambda row: parallel_map(lambda column: (row, column), range(9)), range(9))
    assert table == [[(row, column) for column in range(9)] for row in range(9)]


def test_imap_has_bounded_read_ahead():
    consumed = []
    results = parallel_imap(
        lambda _: threading.get_ident(), (consumed.append(n) for n in range(1000))
    )
    next(results)
    assert len(consumed) <= THREAD_COUNT + 1


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has cgroups")
def test_thread_count_respects_a_cgroup_quota():
    script = """
import builtins, io, os
real_open, real_exists, quota = open, os.path.exists, "/sys/fs/cgroup/cpu.max"
one_core = io.StringIO("100000 100000")
builtins.open = lambda path, *a, **k: one_core if path == quota else real_open(path, *a, **k)
os.path.exists = lambda path: path == quota or real_exists(path)
from bayes_tasks.core.parallel import THREAD_COUNT, pa
print(THREAD_COUNT, pa.cpu_count())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1", b"1"]
