import json

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from conftest import play, regression_log, surveyed
from scipy import stats
from scipy.special import expit

import bayesbandit as bb
from bayesbandit.checks import discrepancy
from bayesbandit.checks.references.selection import plain_model, select
from bayesbandit.logs.schema import unpack
from bayesbandit.offline.sampling.nuts import compilations

WORLD, PAPER = bb.World.random(5, 20, 10, 0.5, seed=0), bb.Prior.paper(0.5)


def linear(y, arm, rng):
    return y[:, 1] * (arm - 0.5) + rng.normal(size=len(y))


def plus(term):
    return lambda y, arm, rng: linear(y, arm, rng) + term(y, arm, rng)


def selected(log):
    survey = surveyed(log)
    return select(survey, plain_model(survey, None))


@pytest.fixture(scope="module")
def overconfident():
    return bb.compare(play(WORLD, 5000, bb.Thompson(PAPER)), PAPER, seed=0)


@pytest.mark.parametrize("sensor", [None, WORLD.sensor])
def test_the_default_is_adequate(sensor):
    result = bb.compare(play(WORLD, 5000), sensor=sensor, seed=0)
    assert (result.verdict, result.causes) == ("adequate", ())
    assert ("known sensor" in result.reference) == bool(sensor)
    assert result.coefficients.mass.mean() == pytest.approx(0.9, abs=0.02)


def test_algorithm_1_is_too_narrow_by_the_omitted_context_noise(overconfident):
    result, ratio = overconfident, 0.5 / WORLD.residual_sd
    assert (result.verdict, result.direction) == ("inadequate", "too narrow")
    assert result.causes == ("omitted_context_noise",)
    assert "Use Prior()" in result.summary
    np.testing.assert_allclose(result.coefficients.sd_ratio.mean("feature"), ratio, rtol=0.1)
    np.testing.assert_allclose(
        result.rewards.mass.mean("time"), 2 * stats.norm.cdf(1.645 * ratio) - 1, atol=0.05
    )
    assert (result.coefficients.pareto_k > 0.7).all()


def test_the_conjugate_reference_checks_only_the_computation():
    result = bb.compare(play(WORLD, 2000), PAPER, reference="conjugate", seed=0)
    assert result.verdict == "adequate"
    assert "only the computation" in result.summary
    table = result.coefficients
    for z in (
        table["shift"] / table.shift_mcse,
        (table.sd_ratio - 1) / table.sd_ratio_mcse,
        (table.mass - 0.9) / table.mass_mcse,
    ):
        assert 0.7 < np.sqrt((z**2).mean()) < 1.4  # The Monte Carlo errors are honest too.


FAULTS = {
    "heavy_tails": lambda y, arm, rng: y[:, 1] + rng.standard_t(2.5, len(y)),
    "uneven_noise": lambda y, arm, rng: y[:, 2] + np.exp(0.7 * y[:, 1]) * rng.normal(size=len(y)),
    "nonlinear_mean": plus(lambda y, arm, rng: y[:, 1] * y[:, 2]),
    "drift": plus(lambda y, arm, rng: y[:, 2] * (np.arange(len(y)) > 700)),
    "wrong_link": lambda y, arm, rng: rng.random(len(y)) < expit(1.5 * y[:, 1] - y[:, 2] - 2),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_each_fault_is_named(cause):
    result = bb.compare(regression_log(1500, FAULTS[cause]), seed=0)
    assert (result.verdict, result.cause) == ("inadequate", cause)


def test_faults_of_the_set_up_are_named():
    log = regression_log(1000, plus(lambda y, arm, rng: 2))
    wild = log.copy(deep=True)
    wild.y[17, 1] = 1e4
    few_contexts = bb.World.random(2, 2, 12, seed=0)
    cases = {
        "outlying_features": (wild, {}),
        "no_intercept": (log.isel(feature=[1, 2]), {}),
        "arms_differ": (log, {"prior": bb.Prior(shared=True)}),
        "overstated_noise": (log, {"prior": bb.Prior.paper(2.0)}),
        "prior": (log, {"prior": bb.Prior.fixed(0, 1000.0, 1.0)}),
        "unused_sensor": (play(few_contexts, 1000), {"sensor": few_contexts.sensor}),
    }
    results = {cause: bb.compare(log, seed=0, **options) for cause, (log, options) in cases.items()}
    assert [result.cause for result in results.values()] == list(cases)
    assert "time 17" in results["outlying_features"].reason
    assert results["overstated_noise"].direction == "too wide"


@pytest.mark.parametrize(
    ("family", "reward"),
    [
        ("normal", linear),
        ("normal", lambda y, arm, rng: rng.uniform(size=len(y))),
        ("normal", lambda y, arm, rng: rng.integers(1, 6, len(y))),
        ("normal", lambda y, arm, rng: rng.integers(0, 5, len(y))),
        ("student_t", lambda y, arm, rng: 100 + rng.standard_t(3, len(y))),
        ("hurdle_lognormal", lambda y, arm, rng: rng.lognormal(y[:, 1] / 3)),
        ("skew_t", lambda y, arm, rng: rng.lognormal(0, 0.7, len(y)) - 2),
        ("bernoulli", lambda y, arm, rng: 5 * (rng.random(len(y)) < expit(y[:, 1])) - 1),
        ("negative_binomial", lambda y, arm, rng: rng.poisson(np.exp(y[:, 1] / 2))),
        (
            "hurdle_lognormal",
            lambda y, arm, rng: rng.lognormal(3, 1, len(y)) * (rng.random(len(y)) < 0.2),
        ),
        (
            "hurdle_gamma",
            lambda y, arm, rng: rng.exponential(30, len(y)) * (rng.random(len(y)) < 0.2),
        ),
    ],
)
def test_the_family_suits_the_rewards(family, reward):
    found = selected(regression_log(3000, reward))
    assert (found.pilot.problem.reference.family, found.misfit) == (family, None)


def test_drift_in_the_amounts_alone_is_found():
    def spend(y, arm, rng):
        return rng.lognormal(np.arange(len(y)) > 1500) * (rng.random(len(y)) < 0.2)

    assert bb.compare(regression_log(3000, spend), seed=0).cause == "drift"


@pytest.mark.parametrize(
    ("rounds", "reward", "verdict", "cause"),
    [
        (1, linear, "inconclusive", "too_few_rounds"),
        (8, linear, "inconclusive", "too_few_rounds"),
        (300, lambda y, arm, rng: np.full(300, 3.0), "inconclusive", "constant_rewards"),
        (1500, lambda y, arm, rng: rng.random(1500) < 0.002, "inconclusive", "too_few_events"),
        (600, plus(lambda *_: 1e9 * (np.arange(600) == 5)), "inadequate", "outlying_reward"),
        (600, lambda y, arm, rng: arm * rng.normal(size=600), "adequate", None),
        (600, lambda y, a, rng: rng.normal(size=600) * (rng.random(600) < 0.2), "adequate", None),
    ],
)
def test_odd_logs_get_a_verdict(rounds, reward, verdict, cause):
    result = bb.compare(regression_log(rounds, reward), seed=0)
    assert (result.verdict, result.cause) == (verdict, cause)


def test_rewards_without_noise_are_refused():
    with pytest.raises(ValueError, match="give the rewards exactly"):
        bb.compare(regression_log(100, lambda y, arm, rng: y[:, 1] + arm))


def test_adaptive_logs_raise_few_false_alarms():
    logs = (play(bb.World.random(10, 20, 10, seed=seed), 1000, seed=seed) for seed in range(40))
    surveys = map(surveyed, logs)
    assert sum(bool(each.corrections or each.inflations) for each in surveys) <= 3


def test_means_are_compared_and_not_medians():
    def spend(y, arm, rng):
        return rng.lognormal(3, 1.2, len(y)) * (rng.random(len(y)) < 0.2)

    table = bb.compare(regression_log(2000, spend, features=0), seed=0).rewards.isel(time=0)
    assert (abs(table.reference_mean - 0.2 * np.exp(3 + 0.72)) < 4 * table.reference_sd).all()


def test_another_link_stays_comparable():
    log = regression_log(2000, lambda y, arm, rng: 10 * (rng.random(2000) < 0.5 + 0.03 * y[:, 1]))
    result = bb.compare(log, seed=0)
    assert (result.verdict, result.reference) == ("adequate", "logistic regression")


def test_an_unhealthy_fit_is_inconclusive():
    result = bb.compare(regression_log(300, linear), seed=0, draws=30)
    assert result.verdict == "inconclusive"
    assert "ESS" in result.reason


@pytest.mark.parametrize(
    ("reference", "reward", "why"),
    [
        ("normal", FAULTS["drift"], "miss the average"),
        ("normal", FAULTS["uneven_noise"], "too narrow"),
        ("student_t", lambda y, arm, rng: rng.lognormal(0, 1, len(y)), "miss the average"),
        (
            "student_t",
            lambda y, arm, rng: rng.choice([-2, 2], len(y)) + rng.normal(size=len(y)),
            "shape",
        ),
    ],
)
def test_a_reference_that_does_not_fit_neither_judges_nor_is_quoted(reference, reward, why):
    log = regression_log(1500, reward)
    result, automatic = (bb.compare(log, reference=r, seed=0) for r in (reference, None))
    assert result.reference.startswith("an estimate that assumes no shape")
    assert why in result.reference
    xr.testing.assert_identical(result.coverage, automatic.coverage)
    assert result.wasted < 0.2


def test_a_prior_with_the_right_sensor_is_adequate():
    world = bb.World.random(2, 2, 12, seed=0)
    assert bb.compare(play(world, 1000), bb.Prior(world.sensor), seed=0).verdict == "adequate"


@pytest.mark.parametrize("reward_law", ["normal", bb.Law("student_t", 2.2)])
def test_sign_contexts_get_their_own_model_if_its_noise_fits(reward_law):
    sensor = bb.Sensor([[1.0]], noise_cov=0.3, context_law="sign")
    log = play(bb.World(sensor, [[1.0], [-1.0]], 1.0, reward_law=reward_law), 2000)
    result = bb.compare(log, sensor=sensor, seed=0)
    assert (result.verdict, result.cause) == ("inadequate", "nonlinear_mean")
    assert ("left out" in result.reference) == (reward_law != "normal")


def test_a_wrong_sensor_is_left_out():
    log = play(bb.World.random(2, 4, 4, seed=0), 1000)
    result = bb.compare(log, sensor=bb.Sensor(np.ones((4, 1))), seed=0)
    assert "the sensor is left out" in result.reference


@pytest.mark.parametrize("curved", [False, True])
def test_a_model_of_ones_own(curved):
    log = regression_log(400, plus(lambda y, arm, rng: curved * y[:, 1] ** 2))
    y, at = log.y.values, (np.arange(400), 1 - log.action.values)
    coords = {"arm": [1, 0], "feature": log.feature.values, "time": log.time.values}
    with pm.Model(coords=coords) as model:
        mean = y @ pm.Normal("eta", 0, 5, dims=("arm", "feature")).T
        if curved:
            mean += pm.Normal("bend", 0, 5) * y[:, [1]] ** 2
            pm.Deterministic("expected_reward", mean, dims=("time", "arm"))
        pm.Normal("r", mean[at], pm.HalfNormal("sd", 3), observed=log.reward.values)
    result = bb.compare(log, reference=model, seed=0, progress=False)
    assert result.verdict == ("inadequate" if curved else "adequate")
    with pytest.raises(ValueError, match="'feature' must be the log's"):
        bb.compare(log.isel(feature=[0, 1]), reference=model)
    with pytest.raises(ValueError, match="needs a variable 'eta'"):
        bb.compare(log, reference=pm.Model())


def test_checkpoints_find_when_a_prior_stops_mattering():
    log, prior = regression_log(20_000, linear), bb.Prior.fixed(1.0, 12.0, 1.0)
    bb.compare(log.isel(time=slice(50)), seed=0)
    before = compilations()
    result = bb.compare(log, prior, seed=0, checkpoints=[100, 400, 10_000])
    assert result.history.verdict.values.tolist() == ["inadequate"] * 2 + ["adequate"] * 2
    assert result.trusted_from == 10_000
    assert compilations() == before


def test_measures_match_their_formulas():
    """Against exact draws from a normal that is twice as wide, and one SD off in one arm."""
    rows = unpack(regression_log(50, lambda y, arm, rng: rng.normal(size=50), features=0))
    closed = bb.Belief(prior=bb.Prior.paper(1.0)).solve(rows)
    sd = 2 * closed.root[:, 0]
    centre = closed.mean + sd * [[1], [0]]
    eta = np.random.default_rng(0).normal(centre, sd, (400_000, 2, 1))
    table = discrepancy.coefficient_table(closed, eta, rows, 0.9, np.ones((2, 1), bool))
    np.testing.assert_allclose(table["shift"], [[-1], [0]], atol=0.01)
    np.testing.assert_allclose(table.sd_ratio, 0.5, atol=0.005)
    np.testing.assert_allclose(table.mass[1], 2 * stats.norm.cdf(1.645 / 2) - 1, atol=0.004)
    np.testing.assert_allclose(table.kl, 1.5 - np.log(2) + np.array([2, 0]), atol=0.03)
    assert table.pareto_k[1] == pytest.approx(0.75, abs=0.25)

    rewards = discrepancy.reward_table(closed, eta.mT, rows.take(slice(1)), 0.9).isel(time=0)
    gap, spread = (centre[0] - centre[1]).item(), np.hypot(*sd).item()
    assert rewards.reference_choice[0] == pytest.approx(stats.norm.cdf(gap / spread), abs=0.004)
    assert rewards.closed_choice[0] == pytest.approx(
        stats.norm.cdf(-np.diff(closed.mean.ravel()).item() / spread * 2)
    )
    assert rewards.reward_lost == pytest.approx(
        centre.max() - centre[closed.mean.argmax(), 0], abs=0.004
    )


def test_one_bad_coefficient_among_many_is_seen():
    closed = bb.posterior(log := play(WORLD, 5000))
    mean = closed.eta_mean.copy()
    mean[2, 3] += 1.5 * closed.eta_sd[2, 3]
    result = bb.compare(log, bb.Approximation(mean, closed.eta_cov), seed=0)
    assert (result.intervals, result.cause) == ("fail", "shifted_mean")
    expected = stats.norm.cdf(1.645 - 1.5) - stats.norm.cdf(-1.645 - 1.5)
    assert result.coverage.coverage[2, 3] == pytest.approx(expected, abs=0.05)


def test_a_comparison_round_trips(overconfident, tmp_path):
    bb.save(overconfident, tmp_path / "result.nc")
    loaded = bb.load(tmp_path / "result.nc")
    assert json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(overconfident.to_dict())
    assert repr(loaded) == repr(overconfident)
    xr.testing.assert_identical(loaded.rewards, overconfident.rewards)
    xr.testing.assert_identical(loaded.fit.posterior.eta, overconfident.fit.posterior.eta)
