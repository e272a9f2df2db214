"""A new family or belief needs only its own code and an entry in one list."""

from typing import NamedTuple

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from conftest import play, regression_log, within_monte_carlo_error
from scipy import stats

import bayesbandit as bb
from bayesbandit.compiled import inner, step
from bayesbandit.offline.families.base import Family
from bayesbandit.offline.families.registry import FAMILIES
from bayesbandit.offline.priors import Distribution
from bayesbandit.online.beliefs.belief import MODELS
from bayesbandit.online.beliefs.gaussian import Gaussian, new_gaussian, observe
from bayesbandit.online.beliefs.scales import ScaleSample, new_sample
from bayesbandit.online.simulator import job


class Exponential(Family):
    name, description, link = "exponential", "exponential waits", "log"

    def distribution(self, p):
        return Distribution(pm.Exponential, {"scale": pt.exp(p.location)})

    def log_kernel(self, r, p):
        return -p.location - r * np.exp(-p.location)

    def mean(self, p):
        return np.exp(p.location)

    def cdf(self, r, p):
        return (stats.expon.cdf(r, scale=self.mean(p)),) * 2

    def draw(self, rng, p):
        return rng.exponential(self.mean(p))

    def information(self, predictor, r, p):
        return np.ones(len(r))

    def typical(self, predictor, r):
        return np.log(r.mean())


def test_a_new_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, "exponential", Exponential())
    log = regression_log(200, lambda y, arm, rng: rng.exponential(3, 200), arms=1, features=0)
    reference = bb.Reference("exponential", prior=bb.Prior.fixed(0, 1e-6))
    exact = stats.loggamma(200, -np.log(log.reward.sum()))  # of the log rate, under a flat prior
    result = bb.compare(log, reference=reference, seed=0)
    assert result.reference == "exponential waits"
    assert within_monte_carlo_error(result.fit.posterior.eta, -exact.mean(), exact.std())
    assert type(bb.build_model(log, family="exponential")["r"].owner.op).__name__ == "ExponentialRV"


@step
def learn(learner, arm, y, reward, weight):
    observe(learner.gaussian, arm, y, reward, weight / 2)
    return False


@inner
def upkeep(learner):
    return False


@inner
def refresh(learner, rate):
    raise NotImplementedError("it keeps no rows, so it cannot forget")


class TemperedLearner(NamedTuple):
    gaussian: Gaussian
    sample: ScaleSample

    @staticmethod
    def kernels():
        return {"learn": learn, "upkeep": upkeep, "refresh": refresh}


class Tempered:
    """A standard normal prior and unit noise, with each row counted half."""

    link = "identity"

    def solve(self, rows, prior):
        y = rows.chosen[None] * (rows.action == np.arange(len(rows.arms))[:, None])[..., None]
        cov = np.linalg.inv(np.eye(y.shape[-1]) + y.mT @ y / 2)
        return bb.Approximation(np.matvec(cov, rows.reward @ y / 2), cov).matched(rows)

    def new_learner(self, prior, blocks, features, intercept, refreshed):
        gaussian = new_gaussian(blocks, features, intercept)
        gaussian.factor[:, :features, :features] = np.eye(features)
        gaussian.var[:], gaussian.dof[:], gaussian.bound[:] = 1, np.inf, 1
        return TemperedLearner(gaussian, new_sample(features, intercept, needed=False))


def test_a_new_belief(monkeypatch):
    # A kernel that is compiled for this file's types must stay out of the package's cache.
    monkeypatch.setattr(job, "_play", numba.njit(job._play.py_func))
    monkeypatch.setitem(MODELS, "tempered", Tempered())
    log = play(bb.World.random(2, 2, 2, seed=0), 500, bb.Thompson(bb.Belief("tempered")))
    same = bb.posterior(log, bb.Prior.fixed(0, 1, np.sqrt(2)))
    for found in (log.isel(checkpoint=-1), bb.posterior(log, bb.Belief("tempered"))):
        np.testing.assert_allclose([found.eta_mean, found.eta_sd], [same.eta_mean, same.eta_sd])
    result = bb.compare(log, seed=0)
    assert result.judged.startswith("Belief('tempered'")
    np.testing.assert_allclose(result.coefficients.closed_sd, same.eta_sd)
