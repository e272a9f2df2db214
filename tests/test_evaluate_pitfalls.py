"""Logs that are ordinary and easy to get wrong. `benchmarks/pitfalls.py` has the long study."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import play
from scipy import stats

import bayesbandit as bb
from bayesbandit.evaluation.dependence import Dependence
from benchmarks import pitfalls
from benchmarks.pitfalls import as_log, gain, renumbered, trial


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "case",
    [
        partial(pitfalls.people, count=10),
        partial(pitfalls.people, count=20, kept=True),
        partial(pitfalls.shocks, days=30, variance=6),
        partial(pitfalls.thin, slope=5, bend=2, shape="step"),
    ],
    ids=["people", "people who keep an arm", "shocks", "thin overlap"],
)
def test_intervals_seldom_miss(case):
    """Intervals for independent rounds with ample overlap miss about half of these."""
    figures = pitfalls.study(case, range(80))
    assert figures.missed < 0.1 + 3 * np.sqrt(0.09 / 80)
    assert figures.declined < 0.5


def test_equal_units_get_the_t_interval_of_their_own_effects(rng):
    unit, arm = (
        np.repeat(np.arange(12), 200),
        rng.permuted(np.tile([0, 1], (12, 100)), axis=1).ravel(),
    )
    reward = rng.normal(size=(12, 2))[unit, arm] + rng.normal(size=2400)
    effects = pd.Series(reward).groupby([unit, arm]).mean().unstack().diff(axis=1)[1]
    result = gain(as_log(np.empty((2400, 0)), arm, reward, 0.5, unit=unit))
    exact = stats.ttest_1samp(effects, 0).confidence_interval(0.9)
    np.testing.assert_allclose([result.lower, result.upper], exact, atol=0.01 * result.se.item())
    assert (result.estimate_upper[:3] - result.estimate[:3] > 1.5 * result.se).all()
    assert "The 12 units are independent" in result.assumptions


def test_heartsteps_agrees_with_least_squares_clustered_by_person(data):
    table = pd.read_csv(data / "heartsteps.csv.gz").query("available")
    columns = "send", "log_steps_after", ["log_steps_before"]
    log = bb.read_log(table, *columns, propensity={True: 0.6, False: 0.4})
    result = bb.evaluate(log, True, baseline=False)
    print(result.value.item(), result.se.item())
    assert result.value.item() == pytest.approx(0.1312, abs=0.005)
    assert result.se.item() == pytest.approx(0.0674, rel=0.03)


def test_an_arm_that_one_unit_played_is_declined(rng):
    x, arm, reward = trial(rng)
    assert "only one unit" in gain(as_log(x, arm, reward, 0.5, unit=arm)).reason.item()
    assert "that unit alone" in gain(as_log(x, arm, reward, 0.5, unit=0 * arm)).assumptions


def test_copies_count_once(rng):
    log = as_log(*trial(rng), 0.5)
    once, twice = gain(log), gain(renumbered(log, np.arange(6000) // 2))
    assert twice.se.item() == pytest.approx(once.se.item(), rel=0.01)
    assert "3,000 rows are copies" in twice.assumptions


def test_dated_shocks_get_the_t_interval_of_the_days(rng):
    day, arm = np.repeat(np.arange(8), 300), rng.permuted(np.tile([0, 1], (8, 150)), axis=1).ravel()
    reward = rng.normal(size=(8, 2))[day, arm] + rng.normal(size=2400)
    stamps = (
        np.datetime64("2026-03-01") + day * np.timedelta64(24, "h") + np.arange(2400) % 300 // 15
    )
    result = gain(as_log(np.empty((2400, 0)), arm, reward, 0.5, timestamp=stamps))
    effects = pd.Series(reward).groupby([day, arm]).mean().unstack().diff(axis=1)[1]
    exact = stats.ttest_1samp(effects, 0).confidence_interval(0.9)
    np.testing.assert_allclose([result.lower, result.upper], exact, atol=0.02 * result.se.item())
    assert "shocks within days" in result.assumptions


def test_units_and_shocks_together_add_their_variances(rng):
    """The mean of noise, 40 effects of units and 200 shocks has a known variance."""
    shares, time, estimates = np.full(4000, 1 / 4000), np.arange(4000) // 20, []
    for _ in range(200):
        unit = rng.permutation(4000) % 40
        x = rng.normal(size=4000) + rng.normal(0, 0.3, 40)[unit] + rng.normal(0, 0.6, 200)[time]
        spread = Dependence(unit, time).spread(shares * (x - x.mean()), shares, shares)
        estimates.append(spread.variance)
    truth = 1 / 4000 + 0.3**2 / 40 + 0.6**2 / 200
    assert abs(np.mean(estimates) - truth) < 4 * stats.sem(estimates)


def test_thin_overlap_is_announced_and_a_floor_is_not_thin(rng):
    result, _ = pitfalls.thin(rng, slope=3, bend=0)
    assert "rests on the reward model" in result.caution.item()
    assert result.upper - result.lower > 1.3 * 2 * 1.645 * result.se
    x = rng.normal(size=3000)
    arm = (rng.random(3000) < (chance := (1 / (1 + np.exp(-3 * x))).clip(0.03, 0.97))).astype(int)
    floored = gain(as_log(x, arm, rng.normal(x), np.where(arm, chance, 1 - chance)))
    assert (floored.caution, floored.unexplored) == ("", 0)


@pytest.mark.parametrize("target", ["b", "greedy"])
@pytest.mark.parametrize("design", ["constant", "by feature", "units"])
def test_the_order_of_a_trial_does_not_matter(rng, design, target):
    x = rng.normal(size=2000).round(1)
    chance = 0.3 + 0.4 * (x > 0) * (design == "by feature")
    arm = (rng.random(2000) < chance).astype(int)
    reward = rng.random(2000) < 0.3 + 0.2 * arm * np.sign(x)
    extras = {"unit": rng.integers(300, size=2000)} if design == "units" else {}
    log = as_log(x, arm, reward, np.where(arm, chance, 1 - chance), **extras)
    played = bb.evaluate(log, target, baseline="a")
    for name, key in (("arm", arm), ("reward", reward), ("", x), ("", rng.random(2000))):
        result = bb.evaluate(renumbered(log, np.argsort(key, kind="stable")), target, baseline="a")
        assert result.value.item() == pytest.approx(played.value.item(), abs=1e-12)
        assert not name or f"sorted by {name}" in result.assumptions


def test_a_bandit_s_log_is_put_back_in_time_or_else_weighted_alike():
    world = bb.World.random(3, 2, 2, 1.0, seed=0, common=True, intercept=[0.5, 0.2, -0.6])
    log = play(world, 1500, bb.Thompson(floor=0.05))
    picks, mixed = (log.y[:, 1] > 0).values.astype(int), np.argsort(log.reward.values)
    expected = bb.evaluate(log, picks)
    xr.testing.assert_identical(bb.evaluate(log.isel(time=mixed), picks[mixed]), expected)
    played = bb.Agent.from_log(log).past_probabilities().sel(arm=log.action).values
    outside = log.assign(propensity=("time", played)).drop_attrs()
    assert "count alike" not in bb.evaluate(outside, picks).assumptions
    lost = bb.evaluate(renumbered(outside, mixed), picks[mixed])
    assert "sorted by reward" in lost.assumptions
    assert abs(lost.value - expected.value) < 2 * expected.se


@pytest.mark.parametrize("learning", [False, True])
def test_a_constant_arm_is_valued_at_its_constant(learning):
    for seed in range(10):
        result, truth = pitfalls.steady(np.random.default_rng(seed), learning)
        assert result.value.item() == pytest.approx(truth, abs=1e-12)
        assert result.value <= truth
        assert result.lower < truth - 0.02  # A few dozen rounds cannot rule out a rare −1.


def test_disagreement_is_noticed(rng):
    """Propensities that ignore a small tilt in who got which arm, and a model that fits poorly."""
    x = rng.normal(size=3000)
    arm = (x + rng.normal(0, 12, 3000) > 0).astype(int)
    x += (0.14 - (x[arm == 1].mean() - x[arm == 0].mean())) * arm  # 3.8 standard errors
    result = gain(as_log(x, arm, 5 * x + rng.normal(size=3000), 0.5))
    assert "the estimators disagree" in result.caution.item()
    assert not result.estimators_agree
    assert result.lower < result.estimate[:3].min() < result.estimate[:3].max() < result.upper
    log = as_log(*trial(rng), 0.5)
    result = bb.evaluate(log, "b", baseline="a", prior=bb.Belief(pooling="shared"))
    assert "the reward model alone gives" in result.caution.item()
    assert gain(log).estimators_agree


def test_a_learned_target_costs_the_others_no_rounds(rng):
    log = as_log(*trial(rng), 0.5)
    both, alone = bb.evaluate(log, {"b": "b", "greedy": "greedy"}), bb.evaluate(log, "b")
    assert both.judged_rounds.values.tolist() == [3000, 1500]
    np.testing.assert_array_equal(both.estimate_upper[0], alone.estimate_upper)


def test_a_copy_in_any_order_is_recognised_and_another_log_is_not(rng):
    def clicks(x):
        return as_log(x, rng.integers(2, size=len(x)), rng.random(len(x)) < 0.2, 0.5)

    def judged(log, source):
        return bb.evaluate(log, bb.posterior(source)).rounds

    log, order = clicks(rng.normal(size=2000)), rng.permutation(2000)
    assert judged(log, renumbered(log, order)) == 1000
    assert judged(log, renumbered(log, order[:200])) == 1000
    assert judged(renumbered(log, order[:200]), log) == 100
    for values in (2, 60, 2000):
        first, second = (clicks(rng.integers(values, size=2000)) for _ in range(2))
        assert judged(first, second) == 2000
        assert judged(first, renumbered(first, order)) == 1000


@pytest.mark.parametrize("slope", [0, 0.5, 2])
def test_the_probability_of_treatment_is_named(rng, slope):
    result, _ = pitfalls.treatment_probability(rng, slope)
    assert "probability of treatment, that is of the arm 'b'" in result.reason.item()


def test_a_few_units_do_not_hide_wrong_propensities(rng):
    log = as_log(*trial(rng), 0.25, unit=rng.integers(6, size=3000))
    assert "look too small" in gain(log).reason.item()


def test_a_later_outcome_is_named(rng):
    assert "'x2' differs between the arms" in pitfalls.later_outcome(rng, 0.3)[0].reason.item()
    x, arm, reward = trial(rng)
    log = as_log(np.c_[x, rng.random(3000) < 0.2 + 0.2 * arm], arm, reward, 0.5)
    assert "'x2' differs" in gain(log).caution.item()  # It has no bearing on the reward.
    assert not bb.evaluate(log, "b", baseline="a", by="x2").supported.any()
    assert not bb.evaluate(log, "greedy").supported


def test_an_arm_that_was_not_on_offer_is_unexplored(rng):
    x, arm, reward = trial(rng, 300)
    arm[:30] = 0
    log = as_log(x, arm, reward, np.where(np.arange(300) < 30, 1, 0.5))
    log["available"] = ("time", "arm"), np.c_[np.ones(300, bool), np.arange(300) >= 30]
    assert "hardly explored" in bb.evaluate(log, "b").reason.item()
