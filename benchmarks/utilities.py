"""Utilities for every benchmark: the path of the public data, a timer and a table printer."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def get_public_path(name: str) -> Path:
    """Return the path of `name` under BAYES_TASKS_PUBLIC_DATA."""
    directory = os.environ.get("BAYES_TASKS_PUBLIC_DATA")
    if not directory:
        raise SystemExit(
            "Set BAYES_TASKS_PUBLIC_DATA to the directory of public tables and networks."
        )
    return Path(directory) / name


def measure_best_seconds(
    work: Callable[[], object], repeats: int = 3, budget: float = 5.0
) -> float:
    """Return the shortest of up to `repeats` calls of `work`, stopping after `budget` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Print `rows` as a Markdown table under `title`."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[_format_value(row.get(column, "")) for column in columns] for row in rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
