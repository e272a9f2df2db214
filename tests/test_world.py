import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb
from bayesbandit.robust import spreads


def draw(world, rounds=200_000):
    return world.draw([np.random.default_rng(seed) for seed in range(3)], rounds)


def covariance(rng, size, rank):
    root = rng.normal(size=(size, rank))
    return root @ root.T


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 6))
def test_the_predictor_is_the_papers(seed, context_dim, obs_dim):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(obs_dim, context_dim))
    x_cov, y_cov = covariance(rng, context_dim, 9), covariance(rng, obs_dim, 9)
    error_cov = np.linalg.inv(A.T @ np.linalg.inv(y_cov) @ A + np.linalg.inv(x_cov))
    sensor = bb.Sensor(A, x_cov, y_cov)
    np.testing.assert_allclose(sensor.predictor, error_cov @ A.T @ np.linalg.inv(y_cov), atol=1e-9)
    np.testing.assert_allclose(sensor.error_cov, error_cov, atol=1e-9)


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_a_singular_sensor_uses_the_pseudo_inverse(seed, rank):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(5, rank)) @ rng.normal(size=(rank, 4))
    sensor = bb.Sensor(A, noise_cov=0)
    np.testing.assert_allclose(sensor.predictor, np.linalg.pinv(A, rtol=1e-10), atol=1e-7)
    assert np.linalg.matrix_rank(sensor.error_cov, tol=1e-9) == 4 - rank


def test_units_do_not_decide_a_sensors_rank():
    units = np.array([1e-9, 1, 1e9])
    sensor = bb.Sensor(np.diag(units), noise_cov=units**2)
    np.testing.assert_allclose(np.diag(sensor.predictor) * units, 0.5)


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        ("normal", stats.norm()),
        (bb.Law("student_t", 5), stats.t(5, scale=0.6**0.5)),
        ("laplace", stats.laplace(scale=0.5**0.5)),
        ("uniform", stats.uniform(-(3**0.5), 12**0.5)),
    ],
)
@pytest.mark.parametrize("place", ["context", "sensor", "reward"])
def test_each_law_has_unit_variance_in_each_place(law, exact, place):
    sensor = bb.Sensor(
        [[1.0]], place == "context", place == "sensor", context_law=law, noise_law=law
    )
    rounds = draw(bb.World(sensor, [[0.0]], 1.0, reward_law=law), 20_000)
    values = rounds.reward if place == "reward" else rounds.y
    assert exact.var() == pytest.approx(1)
    assert stats.kstest(values.ravel(), exact.cdf).pvalue > 1e-4


def test_sign_contexts_are_signs():
    sensor = bb.Sensor(np.eye(2), [1, 4], 0, context_law="sign")
    y = draw(bb.World(sensor, np.ones((1, 2))), 4000).y[:, 0]
    np.testing.assert_allclose(np.abs(y), np.tile([1, 2], (4000, 1)))
    assert np.abs(y.mean(0) / [1, 2]).max() < 4 / np.sqrt(4000)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise_cov": 0},
        {"shared": True, "intercept": 2.0},
        {"common": True, "intercept": [0, 1, 2]},
        {"context_law": "sign", "noise_law": "laplace", "reward_law": "uniform"},
        {"reward_law": "bernoulli", "intercept": [-1, 0, 1]},
        {"reward_law": "bernoulli", "common": True},
    ],
)
def test_eta_and_residual_sd_are_those_of_least_squares(options):
    world = bb.World.random(3, 5, 3, seed=1, **options)
    rounds = draw(world)
    for arm in range(3):
        y, r = rounds.y[:, 0 if world.common else arm], rounds.reward[:, arm]
        eta = np.linalg.lstsq(y, r)[0]
        se = world.residual_sd[arm] * np.sqrt(np.diag(np.linalg.inv(y.T @ y)))
        assert (np.abs(eta - world.eta[arm]) < 4.5 * se).all()
        assert np.sqrt(np.mean((r - y @ eta) ** 2)) == pytest.approx(
            world.residual_sd[arm], rel=0.008
        )
        assert abs((r - rounds.value[:, arm]).mean()) < 4.5 * r.std() / np.sqrt(len(r))
    features = rounds.y[:, 0, world.has_intercept :]
    np.testing.assert_allclose(np.cov(features.T), world.sensor.obs_cov, atol=0.03)


def test_a_table_pays_for_the_right_class():
    table = pd.DataFrame({"a": [0.0, 1, 2, 3], "b": [5.0, 5, 7, 7], "c": [1.0, 0, 1, 0]})
    sensing = [[1, 0, 0], [0, 1, 1]]
    world = bb.TableWorld(table, ["no", "no", "yes", "yes"], sensing=sensing, noise=0)
    rounds = draw(world, 100)
    assert world.arms == ("no", "yes")
    assert world.feature_labels == ("intercept", "a", "b+c")
    np.testing.assert_array_equal(rounds.reward[:, 1], rounds.y[:, 0, 1] >= 2)
    np.testing.assert_array_equal(rounds.reward.sum(1), 1)


def test_a_tables_oracle_is_the_regression_on_noisy_rows():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(300, 4))
    world = bb.TableWorld(table, table.sum(1) > 0, obs_dim=2, noise=1.0, seed=0)
    rounds = draw(world)
    np.testing.assert_allclose(
        np.linalg.lstsq(rounds.y[:, 0], rounds.reward)[0].T, world.eta, atol=0.005
    )


@given(
    st.lists(
        st.integers(-4, 4) | st.floats(-1e6, 1e6).map(lambda v: round(v, 3)),
        min_size=1,
        max_size=80,
    )
)
def test_robust_scales_match_their_definition(values):
    values = np.array(values, float)
    centre, scale, share = spreads(values[:, None], True)
    distance = np.abs(values - np.median(values))
    limit = np.quantile(distance[distance > 0], 0.95, method="lower") if distance.any() else 0
    assert centre[0] == np.median(values)
    assert scale[0] == pytest.approx(np.sqrt(np.mean(distance.clip(max=limit) ** 2)))
    assert share[0] == np.mean(distance > 0)


SENSOR = bb.Sensor(np.eye(2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bb.Sensor([1, 2]), "A must have 2 dimensions"),
        (lambda: bb.Sensor([[np.nan]]), "A contains NaN"),
        (lambda: bb.Sensor(np.eye(2), [[1, 2], [2, 1]]), "context_cov is not positive semi"),
        (lambda: bb.Sensor(np.eye(2), 1, [1e6, -1e-12]), "noise_cov is not positive semi"),
        (lambda: bb.Sensor(np.eye(2), [[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: bb.Sensor(np.eye(2), noise_cov=np.eye(3)), r"noise_cov .* shape \(3, 3\)"),
        (lambda: bb.Sensor(np.eye(2), context_law="cauchy"), "a law must be one of"),
        (lambda: bb.Law("student_t", 2), "df must be .* above 2"),
        (lambda: bb.World(SENSOR, np.ones((3, 5))), "mu has shape"),
        (lambda: bb.World(SENSOR, np.ones(2)), "say how many"),
        (lambda: bb.World(SENSOR, np.ones((2, 2)), -1), "must not be negative"),
        (lambda: bb.World(SENSOR, np.ones((2, 2)), arms=["a", "a"]), "'a' is repeated"),
        (lambda: bb.World(SENSOR, np.ones((2, 2)), intercept=[1, 2, 3]), "one for each arm"),
        (lambda: bb.World.random(obs_dim=10**6), "limit"),
        (lambda: bb.TableWorld(np.ones((3, 2)), [0, 1]), "table has 3 rows"),
        (lambda: bb.TableWorld(np.ones((2, 2)), [0, None]), "missing in rows 1"),
        (lambda: bb.TableWorld(np.ones((2, 2)), [0, 1], sensing=[[2, 0]]), "only 0 and 1"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
