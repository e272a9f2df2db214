"""The bandits that ours are set against. Each plays one round at a call, and returns its arm."""

from collections.abc import Iterator

import numpy as np

from benchmarks import peers
from benchmarks.peers import Player

# LinFullPost's settings in Riquelme, Tucker and Snoek (2018, arXiv:1802.09127).
NOISE_SHAPE, NOISE_SCALE, RIDGE, FIRST_PLAYS = 6.0, 6.0, 0.25, 2

VOWPAL_WABBIT = "Vowpal Wabbit"
BOUNDED = "--cb_min_cost {low} --cb_max_cost {high}"  # for the explorations that need the range
EXPLORATIONS = [
    *(f"--epsilon {share}" for share in (0, 0.02, 0.1)),
    *(f"--cover {size} --psi {psi} --nounif" for size, psi in ((4, 0.01), (4, 0.1), (8, 0.01))),
    *(f"--bag {size}{greedy}" for size in (4, 8) for greedy in ("", " --greedify")),
    *(f"--squarecb --gamma_scale {scale}" for scale in (10, 100, 1000)),
    *(
        f"--{rule} --mellowness {c} {BOUNDED}"
        for rule in ("regcb", "regcbopt")
        for c in (0.001, 0.1)
    ),
    *(f"--softmax --lambda {sharpness}" for sharpness in (10, 50)),
]
LEARNING_RATES = 0.5, 2  # its default, and a quicker one for so short a run


def contenders(
    arms: int, features: int, payoffs: tuple[float, float], seed: int
) -> Iterator[tuple[str, Player]]:
    """Each peer by name, for y with an intercept, and rewards in the range `payoffs`."""
    from bayesianbandits import NormalInverseGammaRegressor

    yield "LinFullPost", lin_full_post(arms, features, seed)
    if payoffs == (0, 1):
        yield "bayesianbandits, BayesianGLM", peers.glm(arms, features, seed)
    else:
        yield "bayesianbandits, linear", peers.thompson(NormalInverseGammaRegressor, arms, seed)
    for exploration in EXPLORATIONS:
        for rate in LEARNING_RATES:
            options = f"-l {rate} {exploration}"
            name = f"{VOWPAL_WABBIT}, {options.removesuffix(BOUNDED)}"
            options = options.format(low=-payoffs[1], high=-payoffs[0])
            yield name, vowpal_wabbit(arms, options, seed)


def lin_full_post(arms: int, features: int, seed: int) -> Player:
    """Thompson sampling from each arm's normal-inverse-gamma posterior, as in their section 3.

    Σ = (XᵀX + λI)⁻¹, μ = Σ Xᵀr, a = a₀ + n/2 and b = b₀ + (rᵀr − μᵀΣ⁻¹μ)/2.
    Then σ² ~ IG(a, b) and β ~ N(μ, σ²Σ).
    """
    rng = np.random.default_rng(seed)
    precision = np.tile(RIDGE * np.eye(features), (arms, 1, 1))
    root = np.linalg.cholesky(np.linalg.inv(precision))
    mean, products = np.zeros((2, arms, features))
    plays, squares = np.zeros((2, arms))
    scale = np.full(arms, NOISE_SCALE)

    def play(y: np.ndarray, rewards: np.ndarray) -> int:
        if plays.min() < FIRST_PLAYS:
            arm = plays.argmin()
        else:
            sd = np.sqrt(scale / rng.gamma(NOISE_SHAPE + plays / 2))
            beta = mean + sd[:, None] * np.matvec(root, rng.standard_normal(mean.shape))
            arm = (beta @ y).argmax()
        plays[arm] += 1
        precision[arm] += np.outer(y, y)
        products[arm] += rewards[arm] * y
        squares[arm] += rewards[arm] ** 2
        cov = np.linalg.inv(precision[arm])
        mean[arm], root[arm] = cov @ products[arm], np.linalg.cholesky(cov)
        scale[arm] = NOISE_SCALE + (squares[arm] - mean[arm] @ precision[arm] @ mean[arm]) / 2
        return int(arm)

    return play


def vowpal_wabbit(arms: int, options: str, seed: int) -> Player:
    """A linear model for each arm, in the form with action features that all explorations take."""
    from vowpalwabbit import Workspace

    agent = Workspace(f"--cb_explore_adf -q sa {options} --random_seed {seed} --quiet")
    rng, actions = np.random.default_rng(seed), [f"|a arm{arm}" for arm in range(arms)]

    def play(y: np.ndarray, rewards: np.ndarray) -> int:
        features = " ".join(f"f{j}:{value:.6g}" for j, value in enumerate(y.tolist()) if value)
        lines = [f"shared |s {features}", *actions]
        probabilities = np.array(agent.predict(lines))
        cumulative = probabilities.cumsum()
        arm = int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))
        lines[arm + 1] = f"0:{-rewards[arm]:.6g}:{probabilities[arm]:.6g} {actions[arm]}"
        agent.learn(lines)
        return arm

    return play
