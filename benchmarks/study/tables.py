"""Logs as users export them: randomised arms, with the troubles of real rewards and real people."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, ndtr

from benchmarks.study.cases import Case, Kind, Table

KINDS: dict[str, Kind] = {}
CURABLE = "repeated_units", "nonlinear_mean", "wrong_link", "uneven_noise"


def kind(
    name: str,
    causes: str = "",
    rounds: tuple[int, int] = (3000, 12_000),
    short: bool = False,
    **shape: int,
) -> Callable[[Callable[[Table, float], Case]], None]:
    """List a function of a `Table` and the strength k."""

    def register(alter: Callable[[Table, float], Case]) -> None:
        def make(seed: int, rounds: int, strength: float) -> Case:
            return alter(Table(seed, rounds, **shape), strength)

        curable = causes in CURABLE and "not named" not in name
        KINDS[name] = Kind(make, causes, rounds, curable, short)

    return register


@kind("Rare large payouts in one of two arms", rounds=(1000, 3000), arms=2)
def _(t: Table, k: float) -> Case:
    t.levels[:], t.slopes[1] = (0.1, 0.2 * k), t.slopes[0]
    payouts = 10 * k * ((t.rng.random(t.rounds) < 0.02) - 0.02) * (t.arm == 1)
    return t.case(t.signal + t.noise() + payouts)


def people(t: Table, count: int, between: float, own_features: bool = False) -> tuple:
    """Rewards with a share of their noise between people, and whose each round is."""
    user = t.rng.integers(count, size=t.rounds)
    if own_features:
        t.x = t.features(count)[user]
    effect = np.sqrt(between) * t.rng.normal(size=count)[user]
    return t.signal + effect + np.sqrt(1 - between) * t.noise(), user


@kind("100 people, named", "repeated_units")
def _(t: Table, k: float) -> Case:
    reward, user = people(t, 100, 0.3 * k)
    return t.case(reward, unit=user)


@kind("1,500 people who keep one arm, named", "repeated_units", (6000, 12_000))
def _(t: Table, k: float) -> Case:
    reward, user = people(t, 1500, 0.3 * k)
    noise, t.arm = reward - t.signal, user % t.arms
    return t.case(t.signal + noise, unit=user)


@kind("150 people, not named, with their own features", "repeated_units")
def _(t: Table, k: float) -> Case:
    return t.case(people(t, 150, 0.3 * k, own_features=True)[0])


@kind("Every row twice", "duplicated_rows")
def _(t: Table, k: float) -> Case:
    rows = t.rng.permutation(t.rounds) // 2
    return t.case(t.signal + k * t.noise(), rows)


@kind("A shock to each arm on each of 30 days", "time_shocks")
def _(t: Table, k: float) -> Case:
    day = np.sort(t.rng.integers(30, size=t.rounds))
    return t.case(t.signal + t.rng.normal(0, 0.25 * k, (30, t.arms))[day, t.arm] + t.noise())


@kind("The policy saw a hidden feature; propensities given", "confounding", arms=2)
def _(t: Table, k: float) -> Case:
    t.levels[:], hidden = (0.2, 0), t.noise()
    second = expit(1.5 * hidden).clip(0.05, 0.95)
    t.arm = (t.rng.random(t.rounds) < second) * 1
    played = np.where(t.arm, second, 1 - second)
    return t.case(t.signal + 0.5 * k * hidden + t.noise(), propensity=played)


@kind("One arm's zeros are pending more often", "pending_rewards")
def _(t: Table, k: float) -> Case:
    t.mean = lambda x: expit(t.linear(x) / 4 - 1)
    click = t.rng.random(t.rounds) < t.signal
    pending = ~click & (t.rng.random(t.rounds) < np.where(t.arm == 0, 0.4 * k, 0.05))
    return t.case(np.where(pending, np.nan, click))


@kind("A product of two of 17 indicators", "nonlinear_mean", features=17)
def _(t: Table, k: float) -> Case:
    t.features = lambda n: t.rng.integers(2, size=(n, 17)) * 1.0
    t.mean = lambda x: t.linear(x) + 1.2 * k * x[:, [3]] * x[:, [11]]
    return t.case(t.signal + t.noise())


def small_arms(seed: int, rounds: int, k: float) -> Case:
    t = Table(seed, rounds, rounds // 15, 1)
    t.mean = lambda x: t.linear(x) + 0.6 * k * x**2
    return t.case(t.signal + t.noise())


KINDS["Arms of 15 rows, all with one bend"] = Kind(small_arms, "nonlinear_mean", (600, 1500), True)


@kind("30 features and hardly a row", rounds=(2, 12), short=True, features=30)
def _(t: Table, k: float) -> Case:
    return t.case(t.signal + k * t.noise())


@kind("Laplace noise")
def _(t: Table, k: float) -> Case:
    return t.case(t.signal + t.rng.laplace(0, k, t.rounds))


@kind("t(5) noise")
def _(t: Table, k: float) -> Case:
    return t.case(t.signal + t.rng.standard_t(5 / k, t.rounds))


@kind("Gamma noise")
def _(t: Table, k: float) -> Case:
    return t.case(t.signal + t.rng.gamma(2 / k, 1, t.rounds) - 2 / k)


@kind("Ratings of 1 to 5", "wrong_link")
def _(t: Table, k: float) -> Case:
    t.set_slopes(0.45)
    cuts = np.array([-1.6, -0.9, -0.1, 0.8])
    t.mean = lambda x: 1 + ndtr(0.5 * k * t.linear(x)[..., None] - cuts).sum(-1)
    latent = 0.5 * k * t.linear(t.x)[np.arange(t.rounds), t.arm] + t.noise()
    return t.case(1 + (latent[:, None] > cuts).sum(1))


@kind("A bend of 0.02 noise SDs", "nonlinear_mean", (100_000, 300_000))
def _(t: Table, k: float) -> Case:
    t.mean = lambda x: t.linear(x) + 0.02 * k * x[:, [0]] ** 2
    return t.case(t.signal + t.noise())


@kind("Logistic clicks at 10%", "wrong_link")
def _(t: Table, k: float) -> Case:
    t.set_slopes(0.8 * k)
    t.mean = lambda x: expit(t.linear(x) - 2.4)
    return t.case(t.rng.random(t.rounds) < t.signal)


@kind("Spend: 99% zeros, and a spike at the least price", "wrong_link", (16_000, 64_000))
def _(t: Table, k: float) -> Case:
    t.mean = lambda x: expit(0.4 * k * t.linear(x) - 4.6) * (30 + 0.6 * 100)
    amount = 30 + (t.rng.random(t.rounds) < 0.6) * t.rng.gamma(1.5, 100 / 1.5, t.rounds)
    return t.case((t.rng.random(t.rounds) < t.signal / 90) * amount.round(2))


@kind("Every coefficient drifts steadily", "drift")
def _(t: Table, k: float) -> Case:
    then = Table(int(t.rng.integers(2**32)), t.rounds).linear(t.x)[np.arange(t.rounds), t.arm]
    return t.case(t.signal + k * np.linspace(1, 0, t.rounds) * (then - t.signal) + t.noise())


@kind("Shares between 0 and 1", "wrong_link")
def _(t: Table, k: float) -> Case:
    t.mean = lambda x: (0.4 + 0.1 * t.linear(x)).clip(0.02, 0.98)
    return t.case(t.rng.beta(4 / k * t.signal, 4 / k * (1 - t.signal)))


@kind("Durations with a log-linear mean", "wrong_link")
def _(t: Table, k: float) -> Case:
    t.set_slopes(0.5 * k)
    t.mean = lambda x: 60 * np.exp(t.linear(x))
    return t.case(t.signal * t.rng.gamma(2, 0.5, t.rounds))


@kind("Overdispersed counts with a weak signal", "wrong_link")
def _(t: Table, k: float) -> Case:
    t.mean = lambda x: 2 * np.exp(0.15 * k * t.linear(x))
    return t.case(t.rng.negative_binomial(1.5, 1.5 / (1.5 + t.signal)))


@kind("A tenth of the rewards pending, at random")
def _(t: Table, k: float) -> Case:
    return t.case(np.where(t.rng.random(t.rounds) < 0.1 * k, np.nan, t.signal + t.noise()))


@kind("300 people, named, who do not differ")
def _(t: Table, k: float) -> Case:
    reward, user = people(t, int(300 * k), 0, own_features=True)
    return t.case(reward, unit=user)


@kind("A policy that follows the features; propensities given", arms=2)
def _(t: Table, k: float) -> Case:
    second = expit(1.5 * k * t.x[:, 0]).clip(0.02, 0.98)
    t.arm = (t.rng.random(t.rounds) < second) * 1
    return t.case(t.signal + t.noise(), propensity=np.where(t.arm, second, 1 - second))


@kind("Noise that is autocorrelated in time", "time_shocks")
def _(t: Table, k: float) -> Case:
    window = np.ones(40) / np.sqrt(40)
    slow = np.convolve(t.rng.normal(size=t.rounds + 39), window, "valid")
    return t.case(t.signal + 0.5 * k * slow + t.noise())


@kind("People with slopes of their own, named", "repeated_units")
def _(t: Table, k: float) -> Case:
    user = t.rng.integers(60, size=t.rounds)
    own = t.rng.normal(0, 0.5 * k, (60, t.arms))[user, t.arm] * t.x[:, 0]
    return t.case(t.signal + own + t.noise(), unit=user)


@kind("A small group with four times the noise", "uneven_noise")
def _(t: Table, k: float) -> Case:
    t.features = lambda n: np.column_stack([t.rng.normal(size=n), t.rng.random(n) < 0.1])
    return t.case(t.signal + np.where(t.x[:, 1], 4 * k, 1) * t.noise())


@kind("A step in whole-number ages", "nonlinear_mean", features=1)
def _(t: Table, k: float) -> Case:
    t.features = lambda n: t.rng.integers(18, 80, (n, 1)) * 1.0
    t.mean = lambda x: t.linear((x - 45) / 18) + 0.9 * k * (x >= 65) * np.arange(1, 4) / 2
    return t.case(t.signal + t.noise())


@kind("A skewed feature, and a mean that is straight in it")
def _(t: Table, k: float) -> Case:
    t.features = lambda n: t.rng.lognormal(0, k, (n, 2))
    return t.case(t.signal + t.noise())


@kind("Clicks on a page, 20 times each, from 200 visitors", "repeated_units", (4000, 8000))
def _(t: Table, k: float) -> Case:
    t.mean = lambda x: np.full((len(x), 3), (0.15, 0.2, 0.25))
    user = t.rng.integers(t.rounds // 20, size=t.rounds)
    keenness = 4 * t.rng.beta(0.4 / k, 1.2 / k, t.rounds // 20)
    return t.case(t.rng.random(t.rounds) < t.signal * keenness[user], unit=user)


@kind("Spend with a very long log-normal tail", "skewed_rewards outlying_reward")
def _(t: Table, k: float) -> Case:
    t.mean = lambda x: np.full((len(x), 3), (0.09, 0.1, 0.11)) * np.exp(2 * k**2)
    buys = t.rng.random(t.rounds) < t.signal / np.exp(2 * k**2)
    return t.case(buys * t.rng.lognormal(0, 2 * k, t.rounds))
