"""A log's units decide whether its rounds may be taken as independent."""

import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb
from bayesbandit.checks.dependence import clustering
from bayesbandit.logs.schema import unpack


def people(seed, between, count=150, rounds=3000):
    """`between` is the share of the noise's variance that lies between people."""
    rng = np.random.default_rng(seed)
    user, x = rng.integers(count, size=rounds), rng.normal(size=rounds)
    noise = between**0.5 * rng.normal(size=count)[user] + rng.normal(
        0, (1 - between) ** 0.5, rounds
    )
    frame = pd.DataFrame({"arm": rng.integers(2, size=rounds), "x": x, "user": user})
    return bb.read_log(frame.assign(reward=x + noise), features=["x"], unit="user")


def test_alike_rounds_are_named_and_independent_ones_pass():
    result = bb.compare(people(0, 0.3), seed=0)
    assert (result.verdict, result.cause) == ("inadequate", "repeated_units")
    # Kish's design effect: a round shares its person and arm with ten others, on average.
    inflation = result.coefficients.unit_inflation
    np.testing.assert_allclose(inflation, [[np.sqrt(1 + 10 * 0.3), 1]] * 2, rtol=0.25)
    assert bb.compare(people(0, 0), seed=0).verdict == "adequate"


def test_a_posterior_that_allows_for_units_is_not_convicted_by_one_that_does_not():
    closed = bb.posterior(log := people(0, 0.3))
    wide = bb.Approximation(closed.eta_mean, closed.eta_sd**2 * [4, 1])
    assert bb.compare(log, wide, seed=0).verdict == "inconclusive"


def test_following_the_advice_mends_the_coverage():
    logs = [people(seed, 0.3) for seed in range(300)]
    closed = [bb.posterior(log).sel(arm=0, feature="intercept") for log in logs]
    z = np.abs([each.eta_mean / each.eta_sd for each in closed])
    inflation = [clustering(unpack(log), 2).inflation[0, 0] for log in logs]
    assert np.mean(z < 1.645) < 0.7
    assert np.mean(z / inflation < 1.645) == pytest.approx(0.9, abs=3.5 * np.sqrt(0.09 / 300))


@pytest.mark.parametrize("count", [5, 40, 2000])
def test_independent_rounds_seldom_raise_the_alarm(count):
    alarms = [clustering(unpack(people(seed, 0, count)), 2).shown.any() for seed in range(200)]
    assert sum(alarms) <= 4  # At the level of 0.2%, more has a chance of 1 in 10,000.


def test_heartsteps(data):
    frame = pd.read_csv(data / "heartsteps.csv.gz").query("available == 1")
    log = bb.read_log(frame, "send", "log_steps_after", ["log_steps_before"], unit="user")
    assert bb.compare(log, seed=0).cause == "repeated_units"
