"""A new family of references needs only its own code and an entry in one list."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from conftest import regression_log, within_monte_carlo_error
from scipy import stats

import bayesbandit as bb
from bayesbandit.offline.families.base import Family
from bayesbandit.offline.families.registry import FAMILIES
from bayesbandit.offline.priors import Distribution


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
