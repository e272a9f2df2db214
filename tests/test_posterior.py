import numpy as np
import pytest
import xarray as xr
from conftest import make_log, play, regression_log
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb
from bayesbandit.logs.schema import unpack

SETTINGS = [{"shared": s, "common": c} for s in (False, True) for c in (False, True)]


def equations_7_to_9(rows, blocks):
    """The paper's recursion, letter for letter, but with the outer product."""
    size = len(rows.features)
    B, eta = np.tile(np.eye(size), (blocks, 1, 1)), np.zeros((blocks, size))
    for y, i, r in zip(rows.chosen, rows.action % blocks, rows.reward, strict=True):
        following = B[i] + np.outer(y, y)
        eta[i] = np.linalg.inv(following) @ (B[i] @ eta[i] + y * r)
        B[i] = following
    return eta, np.linalg.inv(B)


def batch_qr(y, r):
    Q, R = np.linalg.qr(np.vstack([y, np.eye(y.shape[1])]))
    inverse = np.linalg.inv(R)
    return inverse @ (Q[: len(r)].T @ r), inverse @ inverse.T


@pytest.mark.parametrize("setting", SETTINGS)
def test_algorithm_1_is_equations_7_to_9(setting):
    prior, world = bb.Prior.paper(0.7), bb.World.random(3, 6, 11, seed=0, **setting)
    log = play(world, 1500, bb.Thompson(prior))
    eta, inverse = equations_7_to_9(unpack(log), 1 if world.shared else 3)
    batch = bb.posterior(log, prior)
    for found in (log.isel(checkpoint=-1), batch):
        assert np.abs(found.eta_mean.values - eta).max() < 1e-10
        assert (
            np.abs(found.eta_sd.values - 0.7 * np.sqrt(np.diagonal(inverse, 0, 1, 2))).max() < 1e-10
        )
    assert np.abs(batch.eta_cov.values - 0.49 * inverse).max() < 1e-10


@pytest.mark.parametrize("gap", [1e-3, 1e-6])
def test_a_million_nearly_collinear_rounds_stay_exact(gap):
    sensor = bb.Sensor(np.ones((4, 1)), noise_cov=gap**2)
    prior = bb.Prior.paper(0.5)
    log = play(bb.World(sensor, [[1.0], [-1.0]]), 10**6, bb.Thompson(prior))
    rows, batch = unpack(log), bb.posterior(log, prior)
    literal = equations_7_to_9(rows.take(slice(20_000)), 2)[0]
    assert np.abs(log.eta_mean.sel(checkpoint=20_000) - literal).max() < 1e-8
    for arm in range(2):
        eta, inverse = batch_qr(rows.chosen[rows.action == arm], rows.reward[rows.action == arm])
        for found in (log.isel(checkpoint=-1), batch):
            assert np.abs(found.eta_mean[arm] - eta).max() < 1e-8
            assert np.abs(found.eta_sd[arm] - 0.5 * np.sqrt(np.diag(inverse))).max() < 1e-8


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 150))
def test_a_fixed_prior_gives_the_textbook_posterior(seed, size, rounds):
    rng = np.random.default_rng(seed)
    y, r, mean = rng.normal(size=(rounds, size)), rng.normal(size=rounds), rng.normal(size=size)
    y[:, seed % size] = 1  # An intercept may stand anywhere.
    precision = np.cov(rng.normal(size=(size, 30))).reshape(size, size)
    found = bb.posterior(make_log(y, [0] * rounds, r), bb.Prior.fixed(mean, precision, 2.0, 5), 0.8)

    before = 4 * precision
    after = before + y.T @ y
    eta = np.linalg.solve(after, before @ mean + y.T @ r)
    var = (5 * 4 + r @ r + mean @ before @ mean - eta @ after @ eta) / (5 + rounds)
    exact = stats.t(5 + rounds, eta, np.sqrt(var * np.diag(np.linalg.inv(after))))
    np.testing.assert_allclose(found.eta_mean[0], eta, atol=1e-9)
    np.testing.assert_allclose(found.eta_sd[0], exact.std())
    np.testing.assert_allclose(found.eta_lower[0], exact.ppf(0.1), atol=1e-9)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("intercept", [None, 5.0])
def test_online_equals_batch_where_the_prior_is_rescaled(known, intercept):
    world = bb.World.random(3, 2, 5, seed=0, intercept=intercept)
    prior = bb.Prior(world.sensor if known else None)
    log = play(world, 128, bb.Thompson(prior))
    batch, online = bb.posterior(log, prior), log.isel(checkpoint=-1)
    for name in ("eta_mean", "eta_sd", "residual_sd"):
        np.testing.assert_allclose(online[name], batch[name], atol=1e-10)


def test_online_stays_close_to_batch_in_between():
    log = play(bb.World.random(seed=0, intercept=1.0), 3000)
    batch, online = bb.posterior(log), log.isel(checkpoint=-1)
    assert (abs(online.eta_mean - batch.eta_mean) / batch.eta_sd).max() < 0.05
    assert abs(online.eta_sd / batch.eta_sd - 1).max() < 0.01


@given(st.integers(0, 10**6), st.lists(st.sampled_from([1e-6, -3, 1, 1e8]), min_size=3, max_size=3))
def test_units_and_shifts_change_no_prediction(seed, units):
    log = regression_log(40, lambda y, arm, rng: y[:, 1] * arm + rng.normal(size=40), seed)
    scale, shift = np.array([1, *units[:2]]), np.array([0, 1000, -7])
    other = log.assign(y=(log.y + shift) * scale, reward=(log.reward + 50) * units[2])

    def predict(log):
        found, y = bb.posterior(log), log.y.values
        return y @ found.eta_mean.values.T, np.einsum("ti,aij,tj->ta", y, found.eta_cov.values, y)

    (mean, var), (other_mean, other_var) = predict(log), predict(other)
    np.testing.assert_allclose(other_mean / units[2] - 50, mean, atol=1e-7)
    np.testing.assert_allclose(other_var / units[2] ** 2, var, rtol=1e-6)


def test_wild_rows_do_not_set_the_scales():
    log = regression_log(200, lambda y, arm, rng: y[:, 1] + rng.normal(size=200))
    log = log.assign_coords(arm=[0, 1, 2])  # An arm with no rows shows the prior itself.
    wild = log.copy(deep=True)
    wild.y[:3, 1:], wild.reward[5] = 1e7, -1e9
    ratio = bb.posterior(wild).eta_sd.sel(arm=2) / bb.posterior(log).eta_sd.sel(arm=2)
    assert ((ratio > 0.9) & (ratio < 1.1)).all()


@pytest.mark.parametrize("noise", [1e-4, 1e-2, 1, 100])
def test_the_default_is_least_squares_at_any_signal_to_noise_ratio(noise):
    def reward(y, arm, rng):
        return y @ [3, 1, -2] + 10 * arm + noise * rng.normal(size=len(y))

    log = regression_log(2000, reward)
    y, r = log.y.values[log.action == 1], log.reward.values[log.action == 1]
    eta, squares, *_ = np.linalg.lstsq(y, r)
    se = np.sqrt(squares / (len(r) - 3) * np.diag(np.linalg.inv(y.T @ y)))
    found = bb.posterior(log).sel(arm=1)
    assert (np.abs(found.eta_mean - eta) < 0.1 * se).all()
    np.testing.assert_allclose(found.eta_sd, se, rtol=0.05)


def test_the_prior_widens_for_a_signal_in_the_difference_of_two_features():
    log = regression_log(1000, lambda y, arm, rng: y[:, 2] + 0.1 * rng.normal(size=1000), arms=1)
    log.y[:, 2] = log.y[:, 1] + log.y[:, 2] / 200
    found = bb.posterior(log).isel(arm=0)
    assert (np.abs(found.eta_mean[1:] - [-200, 200]) < 4 * found.eta_sd[1:]).all()


def test_a_known_sensor_confines_eta_to_its_span():
    world = bb.World.random(2, 2, 6, seed=0)
    log = play(world, 300)
    known, plain = bb.posterior(log, bb.Prior(world.sensor)), bb.posterior(log)
    outside = np.linalg.svd(world.sensor.predictor)[2][2:]
    assert np.abs(known.eta_mean.values @ outside.T).max() < 1e-12
    assert (known.eta_sd < plain.eta_sd).all()


def test_constant_and_collinear_columns_leave_predictions_alone():
    log = regression_log(2000, lambda y, arm, rng: y[:, 1] + rng.normal(size=2000))
    y = log.y.values
    wide = np.column_stack([y, 2 * y[:, 1], np.full(2000, 7), np.zeros(2000)])
    found, plain = bb.posterior(make_log(wide, log.action, log.reward.values)), bb.posterior(log)
    np.testing.assert_allclose(
        wide @ found.eta_mean.values.T, y @ plain.eta_mean.values.T, atol=0.005
    )
    assert (found.eta_sd > 0).all()
    assert np.isfinite(found.eta_sd).all()


def test_row_order_does_not_matter():
    log = play(bb.World.random(seed=0), 700)
    shuffled = log.isel(time=np.random.default_rng(0).permutation(700))
    xr.testing.assert_allclose(bb.posterior(log), bb.posterior(shuffled), rtol=1e-9)


LOG = make_log(np.arange(6).reshape(3, 2), ["a", "b", "a"], [0.0, 1, 2])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bb.Prior.fixed(precision=0), "zero precision"),
        (lambda: bb.Prior.fixed(precision=[[1, 1], [1, 1]]), "positive definite"),
        (lambda: bb.Prior.paper(0), "v must be"),
        (lambda: bb.posterior(LOG, bb.Prior.fixed([0, 0, 0])), "mean has shape"),
        (lambda: bb.posterior(LOG, bb.Prior(bb.Sensor(np.eye(3)))), "3 outputs for 2 features"),
        (lambda: bb.posterior(LOG, prob=90), "prob must be"),
        (lambda: bb.posterior(LOG.isel(time=[])), "the log is empty"),
        (lambda: bb.posterior(LOG.assign(reward=("time", [0, np.nan, 1]))), "NaN.* at time 1"),
        (lambda: bb.posterior(LOG.assign(y=LOG.y.where(LOG.y < 5))), "y is NaN.* at time 2"),
        (lambda: bb.posterior(LOG.assign_coords(arm=["a", "c"])), "not one of the arms"),
        (lambda: bb.posterior(bb.simulate(bb.World.random(), horizon=5)), "observations=True"),
        (lambda: bb.posterior(bb.simulate(bb.World.random(), None, 5, 2, 0, True)), "run.sel"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
