"""Other libraries' live loops. Each function returns `play(y, rewards)`, which runs one round."""

from collections.abc import Callable
from typing import Any

import numpy as np

type Play = Callable[[np.ndarray, np.ndarray], object]
type Player = Callable[[np.ndarray, np.ndarray], int]  # a `Play` that returns the arm it played


def thompson(learner: Callable[[], Any], arms: int, seed: int) -> Player:
    """`bayesianbandits`' Thompson sampling, with a new `learner()` for each arm."""
    from bayesianbandits import Arm, ContextualAgent, ThompsonSampling

    options = [Arm(arm, learner=learner()) for arm in range(arms)]
    agent = ContextualAgent(options, ThompsonSampling(), random_seed=seed)

    def play(y: np.ndarray, rewards: np.ndarray) -> int:
        (arm,) = agent.pull(y[None])
        agent.update(y[None], rewards[arm : arm + 1])
        return arm

    return play


def bayesianbandits(arms: int, features: int) -> Play:
    from bayesianbandits import NormalRegressor

    return thompson(lambda: NormalRegressor(alpha=1, beta=4), arms, 0)


def glm(arms: int, features: int, seed: int = 0) -> Player:
    """`bayesianbandits`' logistic model, with its defaults. Any positive reward counts as 1."""
    from bayesianbandits import BayesianGLM

    play = thompson(lambda: BayesianGLM(link="logit"), arms, seed)
    return lambda y, rewards: play(y, (rewards > 0).astype(float))


def mabwiser(arms: int, features: int) -> Play:
    from mabwiser.mab import MAB, LearningPolicy

    agent = MAB(list(range(arms)), LearningPolicy.LinTS(alpha=0.5), seed=0)
    agent.fit(np.arange(arms), np.zeros(arms), np.zeros((arms, features)))

    def play(y: np.ndarray, rewards: np.ndarray) -> None:
        arm = agent.predict(y[None])
        agent.partial_fit(np.array([arm]), rewards[arm : arm + 1], y[None])

    return play


def contextualbandits(arms: int, features: int) -> Play:
    from contextualbandits.online import LinTS

    agent = LinTS(arms, fit_intercept=False, v_sq=0.25, random_state=1, njobs=1)

    def play(y: np.ndarray, rewards: np.ndarray) -> None:
        arm = agent.predict(y[None])
        agent.partial_fit(y[None], arm, (rewards[arm] > 0).astype(float))  # It takes only 0 and 1.

    return play


def vowpal_wabbit(arms: int, features: int) -> Play:
    from vowpalwabbit import Workspace

    agent = Workspace(f"--cb_explore {arms} --epsilon 0.05 --quiet")
    rng = np.random.default_rng(0)
    template = "| " + " ".join(f"f{j}:%.6g" for j in range(features))

    def play(y: np.ndarray, rewards: np.ndarray) -> None:
        text = template % tuple(y.tolist())
        chances = agent.predict(text)
        arm, left = 0, rng.random()
        while arm < arms - 1 and (left := left - chances[arm]) > 0:
            arm += 1
        agent.learn(f"{arm + 1}:{-rewards[arm]:.6g}:{chances[arm]:.6g} {text}")

    return play


THOMPSON = [bayesianbandits, mabwiser, contextualbandits]


def loop(
    play: Play, arms: int, features: int, rounds: int, clicks: bool = False
) -> Callable[[], None]:
    """`rounds` rounds of `play`, on data made beforehand."""
    rng = np.random.default_rng(0)
    y = rng.standard_normal((rounds, features))
    rewards = y @ rng.standard_normal((features, arms)) / np.sqrt(features)
    if clicks:
        rewards = (rewards + rng.logistic(size=rewards.shape) > 2).astype(float)
    else:
        rewards += 0.5 * rng.standard_normal(rewards.shape)

    def run() -> None:
        for t in range(rounds):
            play(y[t], rewards[t])

    return run
