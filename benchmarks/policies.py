"""`explore="auto"` against Algorithm 1 and exact Thompson sampling, and the EEG's oracle.

The policy was tuned on worlds with the seeds 1,000 to 1,029. None of them is used here.
"""

from pathlib import Path

import numpy as np

import bayesbandit as bb
from bayesbandit.studies.paper import wild_rows
from benchmarks.harness import DATA, Targets

DIMS, SEED = (10, 20, 40, 80), 2
PAPER, AUTO = bb.Thompson(bb.Prior.paper(0.5)), bb.Thompson(explore="auto")


def lock_in(seed: int) -> bb.World:
    """Nearly only the intercepts differ, so the observations' variety explores nothing."""
    slopes = 0.03 * np.random.default_rng(seed).normal(size=(5, 2))
    sensor = bb.Sensor(np.eye(2), noise_cov=0)
    return bb.World(sensor, slopes, 1.0, common=True, intercept=np.linspace(0, 0.5, 5))


def alike(seed: int) -> bb.World:
    """Ten arms whose parameters have a correlation of 0.92."""
    world = bb.World.random(11, 20, 20, seed=seed)
    return bb.World(world.sensor, world.mu[0] + 0.3 * world.mu[1:])


def run(targets: Targets) -> None:
    policies = {
        "Algorithm 1": PAPER,
        "auto": AUTO,
        "auto, sensor known": lambda world: bb.Thompson(bb.Prior(world.sensor), "auto"),
        "auto, learn=False": bb.Thompson(bb.Prior(learn=False), "auto"),
        "exact": bb.Thompson(),
    }
    grid = {"context_dim": DIMS, "obs_dim": DIMS}
    end = bb.sweep(bb.World.random, policies, 5000, 50, SEED, grid=grid).isel(time=-1)
    mean = end[["regret", "coverage"]].mean("replicate")
    ratio = mean.regret / mean.regret.sel(policy="Algorithm 1")
    for name in list(policies)[1:]:
        one, held = ratio.sel(policy=name), mean.coverage.sel(policy=name)
        label, average = f"{name}: regret over Algorithm 1's", np.exp(np.log(one).mean()).item()
        if limit := {"auto": 0.70, "auto, sensor known": 0.55}.get(name):
            targets.at_most(f"{label}, geometric mean", average, limit)
            targets.at_most(f"{label}, worst cell", one.max().item(), 1)
        else:
            targets.note(f"{label}, geometric mean", average)
            targets.note(f"{label}, worst cell", one.max().item())
        targets.note(
            f"{name}: coverage", held.mean().item(), f"({held.min():.2f} to {held.max():.2f})"
        )

    del policies["auto, sensor known"]
    policies["Greedy"] = bb.Greedy()
    worst = (
        bb.sweep(lock_in, policies, 20_000, 1000, SEED).regret[..., -1].quantile(0.95, "replicate")
    )
    for one in worst:
        targets.note(f"lock-in world, 95th percentile: {one.policy.item()}", one.item())
    over = worst.sel(policy="auto") / worst.sel(policy="exact")
    targets.at_most("lock-in world: auto over exact", over.item(), 1.25)
    for one in bb.sweep(alike, policies, 5000, 50, SEED).regret[..., -1].mean("replicate"):
        targets.note(f"similar arms, mean regret: {one.policy.item()}", one.item())
    if DATA.is_dir():
        _tables(targets, DATA)


def _tables(targets: Targets, folder: Path) -> None:
    eyes = *bb.load_table("eye_movements", folder / "eye_movements.csv.gz"), 13
    eeg = *bb.load_table("eeg", folder / "eeg_eye_state.arff.gz"), 10
    for name, table in {"eye movements": eyes, "EEG": eeg}.items():
        found = bb.sweep(
            lambda seed, table=table: bb.TableWorld(*table, seed=seed),
            {"paper": PAPER, "auto": AUTO}, 5000, 100, SEED, checkpoints=[],
        ).reward[..., 0]  # fmt: skip
        lead = 100 * (found[1] - found[0])
        targets.note(f"{name}: % right in all 5,000 rounds, auto", 100 * found[1].mean().item())
        targets.at_least(
            f"{name}: points over Algorithm 1 (se {lead.std() / 10:.2f})", lead.mean().item(), 0
        )

    # The same estimator and as many rows: only which rows each arm is fitted to differs.
    tame, scores = ~wild_rows(eeg[0]), []
    policies = {"uniform": bb.Uniform(PAPER.prior), "Algorithm 1": PAPER}
    for seed in range(100):
        world = bb.TableWorld(eeg[0][tame], eeg[1][tame], 10, seed=seed)
        etas = bb.simulate(world, policies, 5000, 1, seed).eta_mean[:, 0, -1].values
        fresh = world.draw([np.random.default_rng(seed)] * 3, 50_000)
        picks = [(fresh.y[:, 0] @ eta.T).argmax(1) for eta in (*etas, world.eta)]
        scores.append([fresh.reward[np.arange(50_000), pick].mean() for pick in picks])
    for name, score in zip([*policies, "all"], np.mean(scores, 0), strict=True):
        targets.note(f"EEG without wild rows: % right, fitted to the rows of {name}", 100 * score)
