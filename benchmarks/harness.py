"""Timing, and the table that sets each figure beside its target."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

DATA = Path(__file__).parents[2] / "shared" / "data"  # the public data sets, where they are at hand
SIZES = [(5, 10), (5, 20), (5, 80), (30, 20)]  # (arms, features)
# A process starts with its parent's peak memory as its own, so its parent has to be small.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print("", time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def seconds(work: Callable[[], Any]) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments: Any, **environment: str) -> tuple[str, float, float]:
    """Run Python with `arguments`, for what it prints, its seconds and its peak memory in GB."""
    words = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    output = subprocess.check_output(words, text=True, env=os.environ | environment)
    printed, spent, peak = output.rsplit(" ", 2)
    return printed, float(spent), int(peak) / (2**30 if sys.platform == "darwin" else 2**20)


def fastest(work: dict[str, Callable[[], Any]], repeats: int = 5) -> dict[str, float]:
    """Each entry's best time. Entries take turns, so that a slow spell hits them all alike."""
    times = {name: [] for name in work}
    for _ in range(repeats + 1):  # The first turn compiles.
        for name, call in work.items():
            times[name].append(seconds(call))
    return {name: min(values[1:]) for name, values in times.items()}


class Targets:
    """Prints each figure as it comes, and remembers whether any missed."""

    def __init__(self) -> None:
        self.missed = 0

    def note(self, label: str, value: float, unit: str = "") -> None:
        print(f"{label:<66}{value:>12,.2f} {unit}")

    def at_least(self, label: str, value: float, target: float) -> None:
        self._judge(label, value, value >= target, f"at least {target:g}")

    def at_most(self, label: str, value: float, target: float) -> None:
        self._judge(label, value, value <= target, f"at most {target:g}")

    def _judge(self, label: str, value: float, met: bool, target: str) -> None:
        self.missed += not met
        self.note(label, value, f"({target}: {'met' if met else 'MISSED'})")
