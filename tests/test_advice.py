"""For each cause: it is named, its advice is followed, and the true coverage or loss improves."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesbandit as bb
from bayesbandit.checks.advice import ADVICE, RECOMMENDED

POINTS = pd.DataFrame({"x": np.linspace(-2.0, 2.0, 9), "z": 0.0})
LOGS = 60  # Coverage then has a standard error of about 0.03, and at most 0.04.


def table(seed, rounds=1500):
    """Two arms, whose means are 0 and x / 2. `noise` is standard normal."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rounds, 3)), columns=["x", "z", "noise"])
    frame = frame.assign(arm=rng.integers(2, size=rounds), time=np.arange(rounds) / rounds)
    return frame.assign(reward=frame.arm * frame.x / 2 + frame.noise), rng


def straight(x):
    return np.column_stack([0 * x, x / 2])


class Use(NamedTuple):
    """A table, and how it is read and solved."""

    frame: pd.DataFrame
    features: tuple = ("x",)
    prior: bb.Prior | None = None
    reading: dict = {}  # noqa: RUF012
    spoil: object = None  # from a posterior to another system's
    half_life: float | None = None

    @property
    def log(self):
        return bb.read_log(self.frame, features=self.features, **self.reading)

    @property
    def posterior(self):
        closed = bb.posterior(self.log, self.prior, half_life=self.half_life)
        return self.spoil(closed) if self.spoil else closed

    def compare(self, seed=0):
        judged = self.posterior if self.spoil else self.prior
        return bb.compare(self.log, judged, seed=seed, progress=False)

    def errors(self, truth):
        """Whether each expected reward at the points is covered, and its error."""
        points = POINTS.assign(square=POINTS.x**2)
        found = bb.predict(
            self.posterior, points[list(self.features)].values if self.spoil else points
        )
        true = truth(POINTS.x.values)
        return ((found.lower <= true) & (true <= found.upper)).values, found["mean"].values - true


def plus(frame, term):
    return frame.assign(reward=frame.reward + term)


def spoiled(mean=0.0, cov=1.0, diagonal=False):
    def spoil(closed):
        matrix = closed.eta_cov.values * cov
        if diagonal:
            matrix = np.eye(2) / np.linalg.inv(matrix).diagonal(0, 1, 2)[..., None]
        return bb.Approximation(closed.eta_mean + mean * closed.eta_sd, matrix)

    return spoil


def fixed(prior):
    return lambda frame, rng: (Use(frame, prior=prior), Use(frame), straight)


def foreign(**how):
    return lambda frame, rng: (Use(frame, spoil=spoiled(**how)), Use(frame), straight)


def correlated(frame, rng):
    shifted = frame.assign(x=frame.x + 3)
    return Use(shifted, spoil=spoiled(diagonal=True)), Use(shifted), lambda x: straight(x - 3)


def bend(frame, rng):
    bent = plus(frame, frame.x**2 / 3).assign(square=frame.x**2)
    return Use(bent), Use(bent, ("x", "square")), lambda x: straight(x) + x[:, None] ** 2 / 3


def omitted(frame, rng):
    return (
        Use(frame, ("x", "z"), bb.Belief(terms="z")),
        Use(frame, ("x", "z"), bb.Belief(terms="x + z")),
        straight,
    )


def baseline(frame, rng):
    raised = plus(frame, 1)
    return Use(raised, reading={"intercept": False}), Use(raised), lambda x: straight(x) + 1


def wild_feature(frame, rng):
    wild = frame.assign(x=frame.x.mask(frame.index == frame.arm.idxmax(), 1e4))
    return Use(wild), Use(wild.assign(x=wild.x.clip(-4, 4))), straight


def wild_reward(frame, rng):
    return Use(plus(frame, 1e4 * (frame.index == 7))), Use(frame), straight


def drift(frame, rng):
    moved = plus(frame, 1.0 * (frame.time < 0.5))
    return Use(moved), Use(moved, half_life=100), straight


def copies(frame, rng):
    twice = pd.concat([frame, frame, frame])
    return Use(twice), Use(twice.drop_duplicates()), straight


def confounded(frame, rng):
    second = expit(1.5 * frame.z).clip(0.05, 0.95)
    arm = 1 * (rng.random(len(frame)) < second)
    frame = frame.assign(arm=arm, reward=arm * frame.x / 2 + frame.z + frame.noise)
    frame["p"], reading = np.where(arm, second, 1 - second), {"propensity": "p"}
    return Use(frame, reading=reading), Use(frame, ("x", "z"), reading=reading), straight


def pending(frame, rng):
    sale = 1.0 * (rng.random(len(frame)) < 0.3)
    late = (sale == 0) & (frame.arm == 0) & (rng.random(len(frame)) < 0.4)
    frame = frame.assign(reward=np.where(late, np.nan, sale))
    return Use(frame), Use(frame.fillna({"reward": 0})), lambda x: 0.3 + 0 * straight(x)


def rare_events(frame, rng):
    longer = table(rng.integers(2**32), 30_000)[0]
    longer["reward"] = rng.random(len(longer)) < 0.003
    return Use(longer[:1000]), Use(longer), lambda x: 0.003 + 0 * straight(x)


def skewed(frame, rng):
    longer = table(rng.integers(2**32), 30_000)[0]
    longer["reward"] = rng.lognormal(0, 2, len(longer)) * (rng.random(len(longer)) < 0.1)
    return Use(longer[:1000]), Use(longer), lambda x: 0.1 * np.exp(2) + 0 * straight(x)


def constant(frame, rng):
    return Use(frame.assign(reward=5.0)), Use(frame), straight


MENDED = {
    "omitted_context_noise": fixed(bb.Prior.paper(0.5)),
    "prior": fixed(bb.Prior.fixed(0, 1000.0, 1.0)),
    "arms_differ": fixed(bb.Prior(shared=True)),
    "understated_variance": foreign(cov=0.25),
    "shifted_mean": foreign(mean=2),
    "dropped_correlations": correlated,
    "nonlinear_mean": bend,
    "omitted_feature": omitted,
    "no_intercept": baseline,
    "outlying_features": wild_feature,
    "drift": drift,
    "duplicated_rows": copies,
    "confounding": confounded,
    "pending_rewards": pending,
    "constant_rewards": constant,
}
SHARPENED = {
    "overstated_noise": fixed(bb.Prior.fixed(0, 1.0, 40.0)),
    "outlying_reward": wild_reward,
    "too_few_events": rare_events,
    "skewed_rewards": skewed,
    "too_few_rounds": lambda frame, rng: (Use(frame[:20]), Use(frame), straight),
}


def followed(case):
    """The coverage and the mean squared error, before and after."""
    outcomes = []
    for seed in range(LOGS):
        *uses, truth = case(*table(seed))
        errors = [use.errors(truth) for use in uses]
        outcomes.append([(held.mean(), np.mean(error**2)) for held, error in errors])
    return np.mean(outcomes, axis=0).T


@pytest.mark.parametrize("cause", MENDED)
def test_the_intervals_come_to_hold(cause):
    assert MENDED[cause](*table(0))[0].compare().cause == cause
    (before, after), _ = followed(MENDED[cause])
    assert before < 0.75
    assert after > 0.8


@pytest.mark.parametrize("cause", SHARPENED)
def test_the_estimates_get_closer(cause):
    assert cause in SHARPENED[cause](*table(0))[0].compare().causes
    (_, covered), (before, after) = followed(SHARPENED[cause])
    assert after < before / 2
    assert covered > 0.8


def test_too_wide_a_posterior_explores_for_nothing():
    assert foreign(cov=4)(*table(0))[0].compare().cause == "overstated_variance"
    policies = {"wide": bb.Thompson(explore=2), "right": bb.Thompson()}
    run = bb.simulate(bb.World.random(seed=0), policies, 2000, 20, seed=0, progress=False)
    wide, right = run.regret.isel(time=-1).mean("replicate")
    assert right < 0.8 * wide


def test_the_sensor_sharpens_the_estimates():
    world = bb.World.random(2, 2, 12, seed=0)
    run = bb.simulate(world, horizon=1000, replicates=20, seed=0, observations=True, progress=False)
    logs = [run.isel(policy=0, replicate=i) for i in range(20)]
    assert bb.compare(logs[0], sensor=world.sensor, seed=0).cause == "unused_sensor"
    before, after = (
        np.mean([(bb.posterior(log, prior).eta_mean - world.eta) ** 2 for log in logs])
        for prior in (None, bb.Prior(world.sensor))
    )
    assert after < before / 2


def test_a_bandit_for_each_range_of_the_noise_holds():
    def covered(frame):
        return Use(frame).errors(straight)[0][POINTS.x > 1].mean()

    frames = [table(seed)[0] for seed in range(LOGS)]
    frames = [plus(frame, 4 * frame.noise * (frame.x > 1)) for frame in frames]
    assert "for each range of 'x'" in Use(frames[0]).compare().advice
    assert np.mean([covered(frame) for frame in frames]) < 0.75
    assert np.mean([covered(frame[frame.x > 1]) for frame in frames]) > 0.8


def effects(groups, **reading):
    def make(frame, rng):
        group = groups(frame, rng)
        shifted = plus(frame, 0.6 * rng.normal(size=(group.max() + 1, 2))[group, frame.arm])
        return Use(
            shifted.assign(who=group), prior=bb.Belief(units=False), reading=reading
        ), straight

    return make


def clicks(frame, rng):
    def truth(x):
        return expit(3 * straight(x) - 1.5)

    rate = truth(frame.x.values)[np.arange(len(frame)), frame.arm]
    return Use(frame.assign(reward=rng.random(len(frame)) < rate)), truth


QUOTED = {
    "repeated_units": effects(lambda frame, rng: rng.integers(40, size=len(frame)), unit="who"),
    "time_shocks": effects(lambda frame, rng: (90 * frame.time).astype(int)),
    "uneven_noise": lambda f, rng: (Use(plus(f, f.noise * np.exp(f.x))), straight),
    "heavy_tails": lambda f, rng: (Use(plus(f, rng.standard_t(2, len(f)) - f.noise)), straight),
    "wrong_link": clicks,
}


@pytest.mark.parametrize("cause", QUOTED)
def test_the_recommended_intervals_cover_and_are_better(cause):
    """Better by the interval score, which charges for width and for each miss (Gneiting and Raftery
    2007, JASA 102:359)."""
    covered, scores = [], []
    for seed in range(24 if cause == "time_shocks" else 16):  # Shocks that may last get none.
        use, truth = QUOTED[cause](*table(seed))
        result = use.compare(seed)
        if result.cause == cause and RECOMMENDED in result.advice:
            true = truth(use.frame.x.values[result.rewards.time - 1])
            sides = [
                (abs(result.rewards[f"{side}_mean"] - true), 1.645 * result.rewards[f"{side}_sd"])
                for side in ("closed", "reference")
            ]
            scores.append([(half + 10 * (miss - half).clip(0)).mean() for miss, half in sides])
            covered.append((sides[1][0] <= sides[1][1]).mean())
    assert len(covered) >= 12
    assert np.mean(covered) > 0.9 - 3 * max(np.std(covered) / np.sqrt(len(covered)), 0.03)
    before, after = np.mean(scores, axis=0)
    assert after < before


def test_more_units_make_the_level_better_known():
    def case(count):
        return effects(lambda frame, rng: rng.integers(count, size=len(frame)), unit="who")

    assert "too_few_units" in case(1)(*table(0))[0].compare().causes
    few, many = (
        np.mean([case(count)(*table(seed))[0].errors(straight)[1] ** 2 for seed in range(LOGS)])
        for count in (1, 100)
    )
    assert many < few / 2


def test_every_cause_is_followed_here():
    own_tests = {"overstated_variance", "unused_sensor", "too_few_units"}
    assert {*MENDED, *SHARPENED, *QUOTED, *own_tests, "other"} == set(ADVICE)
