"""`fit` and `check` against `pm.sample` on the model with x integrated out."""

import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

import bayesbandit as bb
from bayesbandit.logs.schema import unpack
from bayesbandit.offline.sampling.nuts import compilations
from benchmarks.harness import Targets, command, fastest, seconds
from benchmarks.reading import write_log
from benchmarks.study.played import play

WORLD = bb.World.random(5, 10, 10, seed=0)


def plain_sample(log: xr.Dataset, seed: int = 0) -> xr.DataTree:
    """What a PyMC user would write, with the same number of chains and draws as `fit`."""
    rows, sensor = unpack(log), WORLD.sensor
    with pm.Model():
        mu = pm.Normal("mu", 0, rows.reward.std() / np.sqrt(10), shape=(5, 10))
        sigma = pm.HalfNormal("sigma", rows.reward.std(), shape=5)
        eta = pm.Deterministic("eta", mu @ sensor.predictor)
        sd = pm.math.sqrt(sigma**2 + ((mu @ sensor.error_cov) * mu).sum(1))
        mean = (rows.chosen[:, -10:] * eta[rows.action]).sum(1)
        pm.Normal("r", mean, sd[rows.action], observed=rows.reward)
        return pm.sample(
            chains=4,
            cores=2,
            nuts_sampler="nutpie",
            random_seed=seed,
            progressbar=False,
            quiet=True,
        )


def check(path: Path, **environment: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of the whole command, in a new process."""
    arguments = "check", path, "--features", "y*", "--out", path.parent
    return command("-m", "bayesbandit", *arguments, **environment)[1:]


def run(targets: Targets) -> None:
    logs = {rows: play(WORLD, rows, 0) for rows in (2000, 20_000, 200_000)}
    samplers = {"pm.sample": plain_sample, "fit": lambda log, seed: bb.fit(log, WORLD.sensor, seed)}
    for sampler in samplers.values():
        sampler(logs[2000], 0)  # Both then find their compiled code in the cache.
    for rows, target, repeats in ((2000, 20, 8), (20_000, 100, 1)):
        print(f"\nfit: {rows:,} rows, known sensor")
        rates = []
        for name, sampler in samplers.items():
            runs = []
            for seed in range(repeats):  # One run's least ESS varies by a fifth.
                start = time.perf_counter()
                tree = sampler(logs[rows], seed)
                spent = time.perf_counter() - start
                ess = az.ess(tree, var_names="eta").eta.min().item()
                runs.append((spent, ess, tree.sample_stats.diverging.sum().item()))
            spent, ess, divergences = np.mean(runs, axis=0)
            targets.note(name, spent, f"s, least bulk ESS {ess:,.0f}, {divergences:g} divergences")
            rates.append(ess / spent)
        targets.at_least("times the ESS per second", rates[1] / rates[0], target)

    print("\nfit: growth with the rows")
    times = fastest({n: lambda n=n: bb.fit(logs[n], WORLD.sensor, 0) for n in (2000, 200_000)}, 2)
    targets.at_most("time at 200,000 rows over time at 2,000", times[200_000] / times[2000], 3)
    before, rounds = compilations(), range(500, 5001, 500)
    spent = seconds(lambda: bb.compare(logs[20_000].head(time=5000), seed=0, checkpoints=rounds))
    targets.note("compare at ten checkpoints", spent, "s")
    targets.at_most("compilations for them", compilations() - before, 1)

    print("\ncheck: 5 arms, 10 features, the whole command")
    with tempfile.TemporaryDirectory() as folder:
        write_log(path := Path(folder, "log.csv"), 10_000)
        empty = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        targets.note("10,000 rows, first call after installing", check(path, **empty)[0], "s")
        targets.note("10,000 rows", ours := check(path, **empty)[0], "s")
        log = bb.read_log(path, features="y*")
        targets.note(
            "pm.sample alone, imports left out", theirs := seconds(lambda: plain_sample(log)), "s"
        )
        targets.at_most("time in units of pm.sample", ours / theirs, 1)
        write_log(path, 1_000_000)
        spent, memory = check(path)
        targets.note("1,000,000 rows", spent, "s")
        targets.at_most("its peak memory, in GB", memory, 4)
