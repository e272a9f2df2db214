"""`read_log` and `posterior` against `pandas.read_csv` of the same file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import bayesbandit as bb
from benchmarks.harness import Targets, fastest


def write_log(path: Path, rows: int, digits: int = 15) -> None:
    """Five named arms and ten features, played by Thompson sampling."""
    world = bb.World.random(5, 10, 10, seed=0, common=True, arms=[f"offer {c}" for c in "ABCDE"])
    log = bb.simulate(world, None, rows, 1, 0, True, progress=False).squeeze()
    columns = {"arm": log.action.values, "reward": log.reward.values.round(digits)}
    columns |= dict(zip(world.features, np.round(log.y.values.T, digits), strict=True))
    options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(pa.table(columns), path, options)


def run(targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows, digits in ((1_000_000, 15), (1_000_000, 3)):
            write_log(path := Path(folder, "log.csv"), rows, digits)
            work = {
                "pandas.read_csv": lambda path=path: pd.read_csv(path),
                "read_log and posterior": lambda p=path: bb.posterior(
                    bb.read_log(p, features="y*")
                ),
            }
            print(f"\nreading: {rows:,} rows, 10 features, {digits} decimals")
            theirs, ours = (times := fastest(work, 3)).values()
            for name, value in times.items():
                targets.note(name, value, "s")
            targets.at_most("cost in units of read_csv", ours / theirs, 2)
