"""What finding the remedy adds to `check`, in a new process."""

import tempfile
from pathlib import Path

import bayesbandit as bb
from benchmarks.harness import Targets, command
from benchmarks.verdicts import KINDS

ROUNDS = 10_000
NAMES = (
    "Logistic clicks at 10%",
    "Durations with a log-linear mean",
    "Noise SD ∝ exp(0.7 y₁)",
    "A product of two of 17 indicators",
)


def run(targets: Targets) -> None:
    print(f"\ncheck on {ROUNDS:,} rounds, with the search for a remedy over without")
    with tempfile.TemporaryDirectory() as folder:
        for name in NAMES:
            bb.save(KINDS[name].make(7, ROUNDS, 1).log, path := Path(folder, "log.nc"))
            # The first run compiles.
            check = "-m", "bayesbandit", "check", path, "--out", folder
            runs = [command(*check, *more) for more in ([], [], ["--no-remedy"])]
            assert "The remedy is" in runs[1][0]
            targets.at_most(f"{name}: {runs[1][1]:.0f} s", runs[1][1] / runs[2][1], 2)
