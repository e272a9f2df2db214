"""Counts, amounts, bends and people, against Monte Carlo."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import xarray as xr
from conftest import play
from scipy import stats

import bayesbandit as bb

LIMIT = 4.5  # standard errors; a sound figure passes it once in 150,000
COUNTS, AMOUNTS = {"reward_law": "negative_binomial"}, {"reward_law": "hurdle_gamma"}
CLICKS = {"reward_law": "bernoulli", "intercept": [-2, 0, 1]}
# So many people that hardly any comes twice, and the rounds are independent.
CROWD = {"units": 10**12, "unit_sd": 0.4, "unit_arm_sd": 0.3}
BEND, MILD = {"bend": [0.8, 0, -0.5]}, {"bend": [0.04, 0, -0.5]}
WORLDS = {
    "plain": {"intercept": 1.0},
    "clicks": CLICKS,
    "counts": COUNTS | {"intercept": [-1, 0, 1]},
    "poisson": COUNTS | {"dispersion": 0, "shared": True},
    "amounts": AMOUNTS | {"intercept": -1.0, "amount_intercept": [0, 1, 2], "common": True},
    "fixed amounts": AMOUNTS | {"dispersion": 0, "shared": True},
    "bent": BEND | {"intercept": 1.0},
    "bent and seen": BEND | CLICKS | {"noise_cov": 0},
    "people": CROWD,
    "all, additive": BEND | CROWD | {"reward_law": "laplace", "common": True},
    "all, clicks": BEND | CROWD | CLICKS,
    "all, counts": MILD | CROWD | COUNTS | {"intercept": 0.5},
    "all, amounts": BEND | CROWD | AMOUNTS | {"intercept": -1.0, "dispersion": 0.8},
}


def make(**options):
    return bb.World.random(3, 2, 3, seed=1, **options)


def streams(seed=0):
    return np.random.default_rng(seed).spawn(3)


def assert_mean_zero(values):
    error = values.std(0) / np.sqrt(len(values))
    np.testing.assert_array_less(np.abs(values.mean(0)), LIMIT * error + 1e-12)


def assert_least_squares(world, rounds):
    residual = rounds.reward - np.vecdot(rounds.y, world.eta)
    assert_mean_zero(residual[..., None] * rounds.y)
    assert_mean_zero(residual**2 - world.residual_sd**2)


@pytest.mark.parametrize("name", WORLDS)
def test_the_moments_are_those_of_the_draws(name):
    world = make(**WORLDS[name])
    rounds = world.draw(streams(), 100_000)
    assert_least_squares(world, rounds)
    # The error of a conditional mean is uncorrelated with any function of what is given.
    expected, y = world.expected_reward(rounds.y), rounds.y[..., -1]
    for mean in (expected, rounds.value):
        for given in (1, y, y**2, np.tanh(expected), np.tanh(mean)):
            assert_mean_zero((rounds.reward - mean) * given)
    np.testing.assert_array_equal(rounds.score, rounds.value)
    assert np.allclose(expected, rounds.value) == (world.units is None)


@pytest.mark.parametrize("law", ["sign", "uniform", "laplace", bb.Law("student_t", 12)])
def test_a_bend_with_additive_noise_is_right_for_any_contexts(law):
    sensor = bb.Sensor([[1.0, 0.5]], [[2, 1], [1, 1]], context_law=law)
    world = bb.World(sensor, np.ones((3, 2)), intercept=1.0, **BEND)
    assert_least_squares(world, world.draw(streams(), 200_000))


def test_a_bend_of_heavy_tails_has_no_finite_sd():
    sd = make(context_law="student_t", **BEND).residual_sd
    assert np.isinf(sd).tolist() == [True, False, True]


def test_counts_and_amounts_have_the_stated_laws():
    flat = {"sensor": bb.Sensor([[1.0]]), "mu": [[0.0]], "dispersion": 0.7}
    counts = bb.World(**flat, **COUNTS, intercept=np.log(3)).draw(streams(), 100_000).reward
    assert_mean_zero(np.hstack([counts - 3, (counts - 3) ** 2 - 3 - (0.7 * 3) ** 2]))
    assert (counts == counts.round()).all()
    paid = bb.World(**flat, **AMOUNTS, intercept=-1, amount_intercept=2).draw(streams(), 50_000)[3]
    assert_mean_zero((paid > 0) - 1 / (1 + np.e))
    exact = stats.gamma(0.7**-2, scale=np.exp(2) * 0.7**2)
    assert stats.kstest(paid[paid > 0], exact.cdf).pvalue > 1e-4


def effects(world, generators, count=20_000):
    """(person, arm), as far as `count` rounds show them, after checking that they never change."""
    rounds, table = world.draw(generators, count), np.full((world.units, 3), np.nan)
    table[rounds.unit] = shown = rounds.value - world.expected_reward(rounds.y)
    np.testing.assert_allclose(table[rounds.unit], shown, atol=1e-12)
    return table


def test_people_stay_within_a_replicate_and_differ_between_them():
    world, generators = make(**CROWD | {"units": 1000}), streams()
    first = effects(world, generators)
    np.testing.assert_allclose(effects(world, generators), first, atol=1e-12)
    assert_mean_zero(first * effects(world, streams(1)))
    assert_mean_zero(first[1:] * first[:-1, ::-1])
    assert_mean_zero(first[:, :, None] * first[:, None] - 0.4**2 - 0.3**2 * np.eye(3))
    assert stats.kstest(first[:, 0] / 0.5, "norm").pvalue > 1e-4


def test_numba_sees_one_type_of_rounds():
    rounds, plain = make(units=7, **COUNTS).draw(streams(), 7000), make().draw(streams(), 5)
    assert numba.typeof(rounds) == numba.typeof(plain)
    assert plain.unit.shape == (0,)
    assert stats.chisquare(np.bincount(rounds.unit, minlength=7)).pvalue > 1e-4


@pytest.mark.parametrize("name", [name for name in WORLDS if name.startswith("all")])
def test_draws_depend_on_the_seed_alone(name):
    world = make(**WORLDS[name])
    with ThreadPoolExecutor(2) as pool:
        short, long = pool.map(lambda count: world.draw(streams(), count), (50, 80))
    for part, whole in zip(short, long, strict=True):
        np.testing.assert_allclose(part, whole[:50])


@pytest.mark.parametrize("name", ["all, counts", "all, amounts", "fixed amounts"])
def test_a_world_is_saved_and_shown(name, tmp_path):
    bb.save(world := make(**WORLDS[name]), tmp_path / "world.nc")
    loaded = bb.load(tmp_path / "world.nc")
    assert loaded == world
    xr.testing.assert_identical(play(loaded, 20), play(world, 20))
    assert world.reward_law in repr(world.revealed())


def test_a_world_stored_without_these_settings_loads():
    world = bb.load(Path(__file__).parent / "stored" / "format-1" / "world.nc")
    assert (world.bend, world.units, world.dispersion, world.departures) == (None, None, None, ())


@pytest.mark.parametrize("options", [COUNTS, AMOUNTS, BEND, CROWD])
def test_the_theory_refuses_them(options):
    run = bb.simulate(world := make(**options), bb.Oracle(), 20, 1, 0, progress=False)
    assert not run.regret.any()
    for study, subject in ((bb.optimality, world), (bb.theory, run)):
        with pytest.raises(ValueError, match=f"theory needs .* {next(iter(options))}"):
            study(subject)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_law": "poisson"}, "reward_law must be one of .* 'hurdle_gamma'"),
        ({"dispersion": 1}, "dispersion needs .* 'negative_binomial', 'hurdle_gamma'"),
        (COUNTS | {"amount_mu": [1, 1]}, "amount_mu needs .* 'hurdle_gamma'"),
        (COUNTS | {"dispersion": -1}, "dispersion must be .* at least 0"),
        (COUNTS | {"bend": 0.25}, "infinite variance"),
        (COUNTS | {"intercept": 1000}, "log scale"),
        (AMOUNTS | {"amount_intercept": 40}, "log scale"),
        (AMOUNTS | {"context_law": "student_t"}, "lighter tails"),
        (AMOUNTS | {"amount_mu": np.ones((2, 2))}, "amount_mu has shape"),
        (AMOUNTS | {"amount_intercept": [1, 2]}, "one for each arm"),
        ({"bend": [1, 2]}, "one for each arm"),
        ({"bend": np.nan}, "bend contains NaN"),
        ({"units": 0}, "units must be a whole number"),
        ({"units": 10**16}, "units must be .* below"),
        ({"unit_arm_sd": 1}, "say how many with units="),
        ({"units": 5, "unit_sd": -1}, "unit_sd must be .* at least 0"),
    ],
)
def test_bad_settings_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones((5, 4)), "3 dimensions"),
        (np.ones((5, 2, 4)), r"needs \(round, 3 or 1, 4\)"),
        (np.ones((5, 1, 3)), "y has shape"),
        (np.zeros((5, 1, 4)), "must be 1"),
    ],
)
def test_bad_observations_name_their_cause(y, message):
    with pytest.raises(ValueError, match=message):
        make(**CLICKS).expected_reward(y)
