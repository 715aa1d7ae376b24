"""Run all benchmarks or the named ones, each in a process: `python -m benchmarks [NAME...]`."""

import subprocess
import sys
from pathlib import Path

names = sys.argv[1:] or sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "def main(" in path.read_text()
)
for name in names:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
