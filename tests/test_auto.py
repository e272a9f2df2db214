"""`explore="auto"` and the learned prior."""

import numpy as np
import pytest
from conftest import make_log, play
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb
from bayesbandit.online.beliefs.normal import structure

AUTO, LEARNED = bb.Thompson(explore="auto"), bb.Prior(learn=True)


def final_regret(worlds, policies, horizon, replicates):
    found = bb.sweep(worlds, policies, horizon, replicates, seed=1)
    return found.regret.isel(time=-1).to_pandas().T, found.coverage.isel(time=-1).to_pandas().T


@pytest.mark.parametrize("shared", [False, True])
def test_choices_follow_a_literal_reading_of_the_rule(shared):
    rng = np.random.default_rng(0)
    # The first feature is well known. Arms differ in how much of the second they have seen.
    y = rng.normal(size=(45, 3, 2)) * [1, 0.2]
    action = np.repeat([0, 1, 2], [30, 10, 5])
    log = make_log(y, action, y[np.arange(45), action, 0] + 0.3 * rng.normal(size=45))
    prior = bb.Prior.paper(3.0, shared=shared)
    closed, now = bb.posterior(log, prior), np.array([[1, 0.1], [0.9, 0.45], [0.8, 0.3]])
    mean, var = (
        np.vecdot(now, closed.eta_mean.values),
        np.vecdot(now, np.matvec(closed.eta_cov.values, now)),
    )
    scale = np.interp(var / var[mean.argmax()], [2, 6], [0.05, 1])
    assert scale.max() > 0.2 > scale.min()
    if shared:
        noise = rng.multivariate_normal([0, 0], closed.eta_cov[0], 200_000) @ now.T * scale.max()
    else:
        noise = rng.normal(size=(200_000, 3)) * np.sqrt(var) * scale
    expected = np.bincount((mean + noise).argmax(1), minlength=3) / 200_000
    agent = bb.Agent.from_log(log, bb.Thompson(prior, "auto"), seed=0)
    np.testing.assert_allclose(agent.probabilities(now), expected, atol=0.012)
    chosen = np.bincount([d.arm for d in agent.choose([now] * 20_000)], minlength=3) / 20_000
    np.testing.assert_allclose(chosen, expected, atol=4.5 * np.sqrt(0.25 / 20_000))


def test_it_beats_algorithm_1_and_stays_calibrated():
    policies = {
        "paper": bb.Thompson(bb.Prior.paper(0.5)),
        "auto": AUTO,
        "unlearned": bb.Thompson(bb.Prior(learn=False), "auto"),
    }
    regret, held = final_regret(
        lambda seed: bb.World.random(5, 10, 40, seed=seed), policies, 3000, 16
    )
    assert regret.auto.mean() < 0.7 * regret.unlearned.mean() < 0.7 * regret.paper.mean()
    assert abs(held.auto.mean() - 0.9) < 0.03 + 3 * held.auto.sem()


def test_it_does_not_lock_in_where_greedy_does():
    def world(seed):
        slopes = 0.03 * np.random.default_rng(seed).normal(size=(5, 2))
        return bb.World(
            bb.Sensor(np.eye(2), 1, 0), slopes, 1, common=True, intercept=np.linspace(0, 0.5, 5)
        )

    policies = {"exact": bb.Thompson(), "auto": AUTO, "greedy": bb.Greedy()}
    worst = final_regret(world, policies, 10_000, 100)[0].quantile(0.95)
    assert worst.auto < 1.25 * worst.exact < worst.greedy


def test_a_thin_arm_borrows_from_arms_that_are_alike_and_only_from_those():
    rng = np.random.default_rng(0)
    y, action = rng.normal(size=(2003, 12)), np.r_[np.arange(2000) % 4, 4, 4, 4]
    for alike in (True, False):
        eta = rng.normal(size=12) * alike + rng.normal(size=(5, 12)) * (0.1 if alike else 1)
        log = make_log(y, action, np.vecdot(y, eta[action]) + rng.normal(size=2003))
        found = [bb.posterior(log, prior).sel(arm=4) for prior in (LEARNED, bb.Prior())]
        learned, plain = (np.linalg.norm(one.eta_mean - eta[4]) for one in found)
        assert learned < 0.3 * plain if alike else abs(learned / plain - 1) < 0.15
        assert (np.abs(found[0].eta_mean - eta[4]) < 4 * found[0].eta_sd).all()


def test_borrowing_is_the_hierarchical_normal_model():
    rng = np.random.default_rng(0)
    precision, seen = rng.uniform(2, 9, 4), 1 + 0.3 * rng.normal(size=4)
    weights, new_arm = [], []
    for alike, odds in zip(structure.ALIKE, structure.ALIKE_ODDS, strict=True):
        cov = 0.7 * (alike + (1 - alike) * np.eye(4)) + np.diag(1 / precision)
        weights.append(odds * stats.multivariate_normal(cov=cov).pdf(seen))
        new_arm.append(0.7 * alike * np.linalg.solve(cov, seen).sum())
    centres, _ = structure._borrow(np.array([0.7]), precision[:, None], (precision * seen)[:, None])
    assert centres[-1, 0] == pytest.approx(np.average(new_arm, weights=weights))


@given(st.integers(0, 999), st.integers(2, 200), st.booleans())
def test_the_learned_prior_does_not_depend_on_units(seed, rounds, known):
    world = bb.World.random(3, 2, 8, seed=seed, intercept=1.0, common=True)
    log, rng = play(world, rounds, bb.Uniform(), seed), np.random.default_rng(seed)
    units = np.r_[1, 10.0 ** rng.uniform(-4, 4, 8)]
    sensor = bb.Sensor(world.sensor.A * units[1:, None], 1, units[1:] ** 2)
    priors = [bb.Prior(one if known else None, learn=True) for one in (world.sensor, sensor)]
    other = log.assign(y=log.y * units, reward=log.reward * 50)
    before, after = bb.posterior(log, priors[0]), bb.posterior(other, priors[1])
    np.testing.assert_allclose(after.eta_sd * units / 50, before.eta_sd, rtol=1e-4)
    assert (np.abs(after.eta_mean * units / 50 - before.eta_mean) < 1e-4 * before.eta_sd).all()


@pytest.mark.parametrize("wild", [1e3, 1e8, 1e50])
def test_wild_collinear_and_constant_features_leave_it_finite(wild):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8))
    y = np.column_stack([np.ones(300), x, x[:, 0], np.zeros(300)])
    y[7, 2] = wild
    found = bb.posterior(make_log(y, np.arange(300) % 2, x[:, 3] + 0.1 * x[:, 4]), LEARNED)
    assert np.isfinite(found.eta_sd).all()
    np.testing.assert_allclose(found.eta_mean[:, 4], 1, atol=0.01)


def test_an_agent_saves_and_replays_it(tmp_path):
    agent, rng = bb.Agent(["a", "b"], 3, AUTO, seed=0), np.random.default_rng(0)
    chances = []
    for t, y in enumerate(rng.normal(size=(90, 3))):
        if t == 70:
            agent.add_arm("c")
        chances.append((decision := agent.choose(y)).probabilities[agent.arms.index(decision.arm)])
        agent.update(decision.id, y[0] * (decision.arm == "a") + rng.normal())
    np.testing.assert_allclose(agent.log().propensity, chances, atol=1e-5)
    bb.save(agent, tmp_path / "agent.nc")
    loaded = bb.load(tmp_path / "agent.nc")
    assert (loaded.policy.explore, loaded.policy.prior.learn) == ("auto", True)
    np.testing.assert_allclose(loaded.probabilities(y), agent.probabilities(y), atol=1e-6)


def test_other_words_are_refused():
    with pytest.raises(ValueError, match="a number or 'auto'"):
        bb.Thompson(explore="Auto ")
    with pytest.raises(ValueError, match="explore must be a finite number"):
        bb.UCB(explore="auto")


def test_compare_gives_the_reference_what_the_prior_learns():
    log = play(bb.World.random(5, 3, 20, seed=0), 2000, AUTO)
    learned, plain = (
        bb.compare(log, AUTO.prior, seed=0, reference=r) for r in (None, bb.Reference())
    )
    assert (learned.verdict, plain.verdict) == ("adequate", "adequate")
    assert learned.coefficients.sd_ratio.median() == pytest.approx(1, abs=0.1)
    assert plain.coefficients.sd_ratio.median() < 0.8
