"""Independence Metropolis, the hand-over to NUTS, and the checks on both."""

import pickle
import subprocess
import sys
from pathlib import Path

import arviz as az
import matplotlib
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from conftest import regression_log, within_monte_carlo_error
from scipy import stats
from scipy.special import expit, log_expit

import bayesbandit as bb
from bayesbandit.logs.schema import unpack
from bayesbandit.offline.fast.block_rows import block_rows
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.sampling import draws, metropolis
from bayesbandit.offline.sampling.health import health

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's own, about xarray
QUICK = "independence Metropolis"


def clicks(y, arm, rng):
    return rng.random(len(y)) < expit(y[:, 1] * arm - 2)


def spend(y, arm, rng):
    return clicks(y, arm, rng) * rng.gamma(2, np.exp(y[:, 2] / 2))


KINDS = {
    "bernoulli": (clicks, {}),
    "negative_binomial": (lambda y, arm, rng: rng.negative_binomial(2, expit(y[:, 1])), {}),
    "hurdle_gamma": (spend, {}),
    "hurdle_lognormal": (spend, {}),
    "student_t": (lambda y, arm, rng: y[:, 1] + rng.standard_t(3, len(y)), {}),
    "skew_t": (lambda y, arm, rng: y[:, 1] + rng.lognormal(0, 0.3, len(y)), {}),
    "normal": (lambda y, arm, rng: rng.normal(y[:, 2], np.exp(y[:, 1] / 2)), {"noise_by": "y1"}),
}


@pytest.mark.parametrize("family", KINDS)
def test_the_quick_route_agrees_with_nuts_tails_included(family):
    reward, options = KINDS[family]
    log = regression_log(500, reward)
    quick, slow = (
        bb.fit(log, seed=0, draws=2400, family=family, method=method, **options)
        for method in ("auto", "nuts")
    )
    assert (quick.attrs["sampler"], slow.attrs["sampler"]) == (QUICK, "NUTS")
    for group in ("posterior", "log_prior"):
        for name, values in slow[group].data_vars.items():
            moments = values.mean(("chain", "draw")), values.std(("chain", "draw"))
            assert within_monte_carlo_error(quick[group][name], *moments, other=values), name
    for level in (0.01, 0.99):
        ends = slow.posterior.to_dataset().quantile(level, ("chain", "draw"))
        below = [(tree.posterior.to_dataset() < ends).astype(float) for tree in (quick, slow)]
        gap = abs(below[0].mean(("chain", "draw")) - level)
        assert all((v <= 4.5).all() for v in (gap / np.hypot(*map(az.mcse, below))).values())


def test_a_skewed_posterior_matches_quadrature():
    """Two clicks in 400 identical rounds, which merge into two rows."""
    log = regression_log(400, lambda y, arm, rng: np.arange(400) < 2, arms=1, features=0)
    reference = bb.Reference("bernoulli", prior=bb.Prior.fixed(0, 0.01))
    assert block_rows(Pilot(Problem(unpack(log), reference)), 0).weight.tolist() == [2, 398]
    tree = bb.fit(log, seed=0, draws=2400, family="bernoulli", prior=reference.prior)
    assert tree.attrs["sampler"] == QUICK
    grid = np.linspace(-20, 0, 20_001)
    density = np.exp(2 * log_expit(grid) + 398 * log_expit(-grid) - grid**2 / 200)
    ranks = np.interp(
        tree.posterior.eta.values[:, ::8].ravel(), grid, density.cumsum() / density.sum()
    )
    assert stats.kstest(ranks, "uniform").pvalue > 1e-4


def hard_log(kind):
    """Arm 0 is easy, and arm 1 is not."""
    log = regression_log(3000, lambda y, arm, rng: rng.random(3000) < 0.4, features=12)
    rounds = np.flatnonzero(log.action == 1)
    if kind == "few events":
        log.reward[rounds] = np.arange(len(rounds)) < 1
    elif kind == "separation":
        log.reward[rounds] = log.y[rounds, 1] > 0
        log = log.drop_isel(time=rounds[20:])
    else:
        log.y[rounds, 1:] = np.eye(len(rounds), 12)
    return log


@pytest.mark.parametrize("kind", ["few events", "separation", "rare indicators"])
def test_nuts_takes_over_an_arm_where_the_proposal_fails(kind):
    options = {"seed": 0, "family": "bernoulli", "prior": bb.Prior.fixed(0, 0.01)}
    tree, slow = bb.fit(hard_log(kind), **options), bb.fit(hard_log(kind), method="nuts", **options)
    assert tree.sampling.method.values.tolist() == [QUICK, "NUTS"]
    assert tree.sampling.reason.values[1]
    assert tree.attrs["sampler"] == f"{QUICK}, and NUTS for 1 of 2 arms"
    eta = slow.posterior.eta
    moments = eta.mean(("chain", "draw")), eta.std(("chain", "draw"))
    assert within_monte_carlo_error(tree.posterior.eta, *moments, other=eta)


class Standard:
    """Says that it is a standard normal."""

    start = np.zeros(2)

    def derivatives(self, point):
        return -point, -np.eye(2)


def test_each_of_the_proposal_s_diagnostics_fires():
    def run(score, density=None):
        rng = np.random.default_rng(0)
        return metropolis.sample(density or Standard(), score, rng, (4, 1000), cheap=False)

    def normal(points):
        return -(points**2).sum(1) / 2

    assert run(normal).accepted.mean() > 0.8
    saddle = Standard()
    saddle.derivatives = lambda point: (point, np.diag([-1.0, 1.0]))
    with pytest.raises(metropolis.UnsuitedError, match="not concave"):
        run(normal, saddle)
    with pytest.raises(metropolis.UnsuitedError, match="forecast"):
        run(lambda points: 3000 * normal(points))
    # For a normal that is s times as wide as a normal proposal, k is 1 − 1 / s².
    narrow = metropolis.Proposal(np.zeros(2), np.eye(2), np.ones((2, 2)))
    with pytest.raises(metropolis.UnsuitedError, match="Pareto k"):
        metropolis._run(narrow, lambda p: normal(p / 10), np.random.default_rng(0), (4, 4000), 1)
    with pytest.raises(metropolis.UnsuitedError, match="stays put"):
        run(lambda p: normal(p) + 12 * (np.arange(len(p)) == 2000))


@pytest.mark.parametrize(
    "log", [regression_log(600, clicks), hard_log("separation")], ids=["quick", "mixed"]
)
def test_all_of_arviz_takes_the_result(log, tmp_path):
    tree = bb.fit(log, seed=0, family="bernoulli", prior=bb.Prior.fixed(0, 0.01))
    assert az.summary(tree).r_hat.astype(float).max() <= 1.01
    assert np.isfinite(az.loo(tree).elpd)
    assert len(az.psense_summary(tree))
    assert az.diagnose(tree, return_diagnostics=True)[1]["treedepth"]["n_max"] == 0
    some = {"coords": {"feature": ["intercept"]}}
    for plot in (
        az.plot_trace_dist(tree, **some),
        az.plot_rank(tree, **some),
        az.plot_energy(tree),
    ):
        assert plot.viz["figure"].item().axes
    bb.save(tree, tmp_path / "fit.nc")
    for again in (bb.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(tree))):
        xr.testing.assert_identical(again, tree)


def test_r_hat_and_ess_are_arvizs():
    noise = np.random.default_rng(0).standard_t(3, (4, 500, 3))
    values = noise.cumsum(1) / 30 + noise * [[[1]], [[1]], [[1]], [[2]]]
    for each in (values, values.round(), values[..., 1]):  # Metropolis leaves ties.
        posterior = xr.Dataset({"x": (("chain", "draw", "entry")[: each.ndim], each)})
        found = health(posterior, xr.Dataset())
        assert found.rhat == pytest.approx(az.rhat(posterior).x.max().item(), rel=1e-9)
        assert found.ess == pytest.approx(az.ess(posterior).x.min().item(), rel=1e-9)


@pytest.mark.parametrize(("asked", "kept"), [(None, 2500), (1200, 1200)])
def test_an_unhealthy_fit_is_tried_again_with_more_care(monkeypatch, asked, kept):
    log = regression_log(300, lambda y, arm, rng: rng.normal(size=300))
    assert bb.fit(log, seed=0, draws=asked).attrs["attempts"] == 1
    # Steps this long are seldom accepted.
    monkeypatch.setitem(draws.BRISK, "target_accept", 0.02)
    tree = bb.fit(log, seed=0, draws=asked)
    assert (tree.attrs["attempts"], tree.attrs["problems"]) == (2, "")
    assert tree.posterior.sizes["draw"] == kept


@pytest.mark.parametrize("asked", [1000, 2000, 2500, 10_000])
def test_more_draws_never_mean_a_weaker_sampler(asked):
    usual, more = (draws.Sampling(draws=count).efforts(10)[-1] for count in (None, asked))
    assert more.draws * more.thinning >= usual.draws
    assert (more.warm_up, more.target_accept) == (usual.warm_up, usual.target_accept)


def test_many_arms_are_sampled_a_few_at_a_time():
    log = regression_log(6000, lambda y, arm, rng: rng.normal(arm, 1 + arm / 100), arms=150)
    tree = bb.fit(log, seed=0, family="conjugate")
    closed = bb.posterior(log)
    assert within_monte_carlo_error(tree.posterior.eta, closed.eta_mean, closed.eta_sd)


def test_a_model_of_ones_own_may_have_a_discrete_variable():
    log = regression_log(300, lambda y, arm, rng: rng.normal(y[:, 1]), arms=1, features=1)
    with pm.Model(coords={"arm": [0], "feature": log.feature.values}) as model:
        eta = pm.Normal("eta", 0, 5, dims=("arm", "feature"))
        sd = 1 + 3 * pm.Bernoulli("noisy", 0.5)
        pm.Normal("r", log.y.values @ eta[0], sd, observed=log.reward.values)
    assert bb.compare(log, reference=model, seed=0, progress=False).verdict == "adequate"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_a_fit_that_cannot_be_held_is_refused():
    script = """import resource, psutil, bayesbandit as bb
from conftest import regression_log
log = regression_log(20_000, lambda y, arm, rng: y[:, 1] ** 3, arms=1000, features=9)
fit = bb.fit
bb.posterior(log)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
fit(log)"""
    folder = Path(__file__).parent
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert "InputError: MCMC for 10,000 coefficients would take" in done.stderr
