"""The time and peak memory of `check` and `compare`, on long logs and on logs with many arms."""

import tempfile
from pathlib import Path

from benchmarks import rewards
from benchmarks.harness import Targets, command

SEED = 22


def run(targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.parquet")

        def check(kind: str, rows: int, arms: int = 5) -> tuple[float, float]:
            rewards.table(kind, rows, arms, seed=SEED).to_parquet(path)
            arguments = "check", path, "--features", "y*", "--out", folder
            _, spent, peak = command("-m", "bayesbandit", *arguments)
            targets.note(f"{rows:,} rows of {kind}, {arms} arms", spent, f"s, {peak:.2f} GB")
            return spent, peak

        print("\ncheck: 10 features, the whole command")
        check("normal", 1000)  # fills the caches
        (normal, _), (clicks, peak) = (check(kind, 10**6) for kind in ("normal", "clicks"))
        targets.at_most(
            "a million clicks, in units of a million normal rewards", clicks / normal, 5
        )
        targets.at_most("its peak memory, in GB", peak, 2)
        for kind in ("normal", "clicks"):
            check(kind, 50_000, arms=500)

    print("\ncompare: 6,000 rows, 60 arms, 10 features, in a new process")
    for kind in ("normal", "clicks", "spend"):
        log = f"rewards.log({kind!r}, 6000, arms=60, seed={SEED})"
        script = (
            f"import bayesbandit as bb; from benchmarks import rewards; bb.compare({log}, seed=0)"
        )
        _, spent, peak = command("-c", script)
        targets.at_most(f"{kind}: {spent:.0f} s; the peak memory, in GB", peak, 0.8)
