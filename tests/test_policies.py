"""Choices against the definition of each policy, on the kernels that simulate and agents share."""

import numpy as np
import pytest
from conftest import play
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesbandit as bb
from bayesbandit.online.policies.probabilities import correlated, independent

DRAWS = 20_000


def whole_vector_frequencies(closed, y, explore, shared):
    """Draw all of η̃, as in equation (6), and count the winners."""
    rng, scores = np.random.default_rng(0), []
    for arm in range(1 if shared else closed.sizes["arm"]):
        one = closed.isel(arm=arm)
        dof = one.dof.item()
        shape = explore**2 * one.eta_cov.values * (1 - 2 / dof)
        eta = stats.multivariate_t(one.eta_mean.values, shape, dof).rvs(10 * DRAWS, rng)
        scores.append(np.vecdot(eta[:, None], y if shared else y[[arm]]))
    scores = np.hstack(scores)
    highest = scores == scores.max(1, keepdims=True)
    return (highest / highest.sum(1, keepdims=True)).mean(0)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize(
    ("prior", "explore", "floor"),
    [(bb.Prior.paper(1.0), 1, 0), (bb.Prior(), 1, 0), (bb.Prior(), 2, 0.05)],
)
def test_choice_frequencies_are_those_of_whole_draws(shared, common, prior, explore, floor):
    world = bb.World.random(4, 3, 3, seed=2, shared=shared, common=common)
    log = play(world, 4 if shared else 16, bb.Uniform())
    agent = bb.Agent.from_log(log, bb.Thompson(prior, explore, floor), seed=0)
    y = np.random.default_rng(1).normal(size=(1 if common else 4, 3))
    expected = whole_vector_frequencies(
        bb.posterior(log, prior), np.broadcast_to(y, (4, 3)), explore, shared
    )
    expected = floor + (1 - 4 * floor) * expected
    seen = y[0] if common else y
    counts = np.bincount([agent.choose(seen).arm for _ in range(DRAWS)], minlength=4)
    se = np.sqrt(expected * (1 - expected) / DRAWS)
    assert expected.max() < 0.9  # or the test would have little power
    assert (np.abs(counts / DRAWS - expected) <= 4.5 * se * 1.1**0.5).all()
    assert (np.abs(agent.probabilities(seen) - expected) <= 4.5 * se * 0.1**0.5 + 0.002).all()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("policy", [bb.Greedy, bb.UCB])
def test_greedy_and_ucb_follow_their_formulas_in_every_round(policy, shared):
    world, width = bb.World.random(6, 4, 9, seed=0, shared=shared), 2.0 * (policy is bb.UCB)
    log = play(world, 1500, policy(bb.Prior.paper(0.8)))
    B, target = np.tile(np.eye(9), (6, 1, 1)), np.zeros((6, 9))
    for y, arm, r in zip(log.y.values, log.action.values, log.reward.values, strict=True):
        solved = np.linalg.solve(B, y[..., None])[..., 0]
        score = np.vecdot(solved, target) + width * 0.8 * np.sqrt(np.vecdot(solved, y))
        assert score[arm] > score.max() - 1e-9
        learns = slice(None) if shared else arm
        B[learns] += np.outer(y[arm], y[arm])
        target[learns] += r * y[arm]


def test_pruned_thompson_matches_its_probabilities_late_in_a_run():
    world = bb.World.random(5, 4, 12, seed=0, common=True)
    agent = bb.Agent.from_log(play(world, 1000), seed=0)
    y = np.random.default_rng(0).normal(size=(DRAWS, 12))
    chance, arms = agent.probabilities(y), [d.arm for d in agent.choose(y)]
    outsider = 1 - chance.max(1)  # Wrong bounds would show in how often the favourite loses.
    losses = np.sum(chance.argmax(1) != arms)
    assert abs(losses - outsider.sum()) < 4.5 * np.sqrt(outsider @ (1 - outsider))


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_quadrature_matches_scipy(seed, arms):
    rng = np.random.default_rng(seed)
    mean, scale = rng.normal(size=arms), 10 ** rng.uniform(-2, 1, arms)
    dof = rng.choice([2.5, 3, 10, 1e6, np.inf], arms)
    found = independent(mean[None], scale[None], dof[None])[0]

    def rivals_below(u):
        score = stats.t.ppf(u, dof[0], mean[0], scale[0])
        return stats.t.cdf(score, dof[1:], mean[1:], scale[1:]).prod()

    bends = stats.t.cdf(
        mean[1:] + scale[1:] * np.c_[[-30, -5, 0, 5, 30]], dof[0], mean[0], scale[0]
    )
    exact = integrate.quad(
        rivals_below, 0, 1, points=bends.ravel().round(12), limit=200, epsabs=1e-8
    )
    assert found[0] == pytest.approx(exact[0], abs=1e-6)
    assert found.min() >= 0
    assert found.sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    ("mean", "scale", "expected"),
    [
        ([1, 1, 1], [2, 2, 2], [1 / 3] * 3),
        ([1, 1, 0], [0, 0, 0], [0.5, 0.5, 0]),
        ([0, 0, 0], [0, 0, 1], [0.25, 0.25, 0.5]),
        ([1e90, 0, -1e90], [1e-90, 1, 1], [1, 0, 0]),
        ([1e12, 1e12, -np.inf], [1e-6, 1e-6, 1], [0.5, 0.5, 0]),
    ],
)
def test_ties_and_huge_gaps(mean, scale, expected):
    mean, scale = np.array([mean], float), np.array([scale], float)
    np.testing.assert_allclose(
        independent(mean, scale, np.full((1, 3), 5.0))[0], expected, atol=1e-6
    )


def test_many_level_arms_share_equally():
    found = independent(
        np.zeros((1, 300)), np.linspace(1, 1 + 1e-9, 300)[None], np.full((1, 300), 4.0)
    )
    np.testing.assert_allclose(found, 1 / 300, atol=1e-6)


@given(st.integers(0, 999), st.integers(2, 7), st.integers(1, 5), st.sampled_from([4.0, np.inf]))
def test_correlated_scores_match_plain_monte_carlo(seed, arms, size, dof):
    rng, count = np.random.default_rng(seed), 200_000
    mean, loadings = rng.normal(size=arms) * rng.choice([0.3, 8]), rng.normal(size=(arms, size))
    z = stats.multivariate_t(np.zeros(size), df=dof).rvs(count, rng).reshape(count, size)
    expected = np.bincount((mean + z @ loadings.T).argmax(1), minlength=arms) / count
    found = correlated(mean[None], loadings[None], np.array([dof]))[0]
    np.testing.assert_allclose(found, expected, atol=4.5 * np.sqrt(0.25 / count) + 0.002)


def test_equal_correlated_arms_share_and_unavailable_ones_get_nothing():
    mean, loadings = np.array([[0.0, 0, 0, -np.inf]]), np.array([[[1.0], [1], [-1], [0]]])
    found = correlated(mean, loadings, np.array([5.0]))
    np.testing.assert_allclose(found, [[0.25, 0.25, 0.5, 0]], atol=1e-3)


def test_bad_settings():
    with pytest.raises(ValueError, match="explore must be"):
        bb.Thompson(explore=-1)
    with pytest.raises(ValueError, match="5 arms cannot each"):
        bb.simulate(bb.World.random(), bb.Thompson(floor=0.3))
    with pytest.raises(TypeError, match="expected a policy"):
        bb.simulate(bb.World.random(), {"ts": bb.Thompson})
