"""`fit` against `pm.sample` on the plain model, for rewards that are not even normal noise."""

import time
from collections.abc import Callable

import arviz as az
import pymc as pm
import xarray as xr

import bayesbandit as bb
from benchmarks import rewards
from benchmarks.harness import Targets, seconds

ROWS, SEED = 50_000, 21
MODELS = {
    "clicks": {"family": "bernoulli"},
    "counts": {"family": "negative_binomial"},
    "spend": {"family": "hurdle_gamma"},
    "heavy tails": {"family": "student_t"},
    "uneven noise": {"noise_by": ["y0"]},
}


def plain(log: xr.Dataset, **options: object) -> xr.DataTree:
    """With as many chains and draws as `fit`, and nutpie's own warm-up."""
    model = bb.build_model(log, **options)
    settings = {"chains": 4, "cores": 2, "random_seed": 0, "progressbar": False, "quiet": True}
    return pm.sample(model=model, nuts_sampler="nutpie", **settings)


def quick(log: xr.Dataset, **options: object) -> xr.DataTree:
    return bb.fit(log, seed=0, progress=False, **options)


def rate(targets: Targets, sampler: Callable[..., xr.DataTree], kind: str) -> float:
    """The least bulk ESS of η for each second."""
    log, start = rewards.log(kind, ROWS, seed=SEED), time.perf_counter()
    tree = sampler(log, **MODELS[kind])
    spent, ess = time.perf_counter() - start, az.ess(tree, var_names="eta").eta.min().item()
    targets.note(f"{sampler.__name__}: {ess:,.0f} effective draws in", spent, "s")
    return ess / spent


def run(targets: Targets) -> None:
    for kind, options in MODELS.items():
        print(f"\nfit: {ROWS:,} rows of {kind}")
        for sampler in (plain, quick):  # Both then find their compiled code in the cache.
            sampler(rewards.log(kind, 200), **options)
        theirs, ours = (rate(targets, sampler, kind) for sampler in (plain, quick))
        targets.at_least("times the ESS per second", ours / theirs, 20)
        log = rewards.log(kind, ROWS, seed=SEED)
        targets.note("the whole of compare", seconds(lambda log=log: bb.compare(log, seed=0)), "s")
