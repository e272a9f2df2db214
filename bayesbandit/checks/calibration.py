"""Simulation-based calibration, with the bandit choosing the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats

from bayesbandit import runtime, validate
from bayesbandit.logs.schema import Rows, unpack
from bayesbandit.offline import fit
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.model import declare
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.reference import Reference
from bayesbandit.offline.results.predictions import Predictions
from bayesbandit.online.beliefs.gaussian import roots
from bayesbandit.online.beliefs.posterior import solve
from bayesbandit.online.beliefs.prior import FixedPrior, Prior
from bayesbandit.online.policies.policies import Policy
from bayesbandit.online.simulator.simulate import simulate
from bayesbandit.validate import Array
from bayesbandit.world.rounds import INTERCEPT, Rounds, numbered_features, with_intercept
from bayesbandit.world.sensor import Sensor

DRAWS = 200
LEVEL = 0.01  # the chance that a right model fails, over all quantities together
_GRID = np.arange(1, 20) / 20
_TESTED = (
    "eta",
    "amount",
    "residual_sd",
    "noise_scale",
    "dispersion",
    "amount_spread",
    "nu",
    "skew",
)


def calibrate(
    model: Prior | Reference,
    seed: int | None = None,
    *,
    n_arms: int = 3,
    obs_dim: int | None = None,
    horizon: int = 100,
    simulations: int = 200,
    policy: Policy | None = None,
    inference: Callable[[xr.Dataset], xr.Dataset] | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Draw a world from the prior, let `policy` play it, and rank the truth in the posterior.

    If the posterior is right, the ranks are uniform however the policy chose.

    Parameters
    ----------
    model
        A `Prior.fixed` tests the closed form. A `Reference` with such a prior tests its MCMC fit.
        The default `Prior()` has no scale until it sees data; check that one with `coverage`.
    obs_dim
        Without a sensor: the number of correlated normal features, besides the intercept. By
        default 2.
    inference
        Test this instead: a function from a log to a Dataset of draws, named as in `fit`.

    Returns
    -------
    xr.Dataset
        `pit` (simulation, quantity), the ranks on a scale of 0 to 1; their `ecdf` (quantity,
        level), with a simultaneous band from `lower` to `upper`; and `passed` (quantity), which is
        whether the ECDF stays in the band. The last quantity, the log likelihood, notices faults
        that single parameters miss.
    """
    closed = isinstance(model, Prior)
    reference = Reference("conjugate", prior=model) if isinstance(model, Prior) else model
    if not isinstance(reference, Reference) or not isinstance(reference.prior, FixedPrior):
        raise ValueError("calibration draws from the prior, so it needs a Prior.fixed")
    if reference.extended or reference.trim or not isinstance(reference.sensor, Sensor | None):
        raise ValueError("extra terms and learned sensors depend on the log, so cannot be drawn")
    if reference.sensor and obs_dim is not None:
        raise ValueError("give obs_dim or a sensor, not both")
    size = 2 if obs_dim is None else validate.whole("obs_dim", obs_dim)
    sensor = reference.sensor or Sensor(np.eye(size), 0.7 + 0.3 * np.eye(size), 0)
    simulations = validate.whole("simulations", simulations, 20)
    rng = np.random.default_rng(validate.seed(seed))

    pit = []
    with (
        runtime.progress_bar(simulations, "calibrating", " logs", progress) as bar,
        runtime.serial_blas(),
    ):
        for truth in _prior_draws(
            reference, sensor, validate.whole("n_arms", n_arms), simulations, rng
        ):
            seeds = rng.integers(2**62, size=2).tolist()
            run = simulate(
                _Drawn(truth, sensor), policy, horizon, 1, seeds[0], True, progress=False
            )
            log = run.isel(policy=0, replicate=0)
            problem = Problem(unpack(log), reference)
            if inference:
                found = Predictions.of(
                    problem, xr.DataTree.from_dict({"posterior": inference(log)})
                )
            elif closed:
                found = _closed_draws(problem, rng)
            else:
                found = Predictions.of(
                    problem, fit.run(Pilot(problem), seeds[1], 2 * DRAWS, 2, False)
                )
            drawn = _quantities(found.thinned(DRAWS))
            true = _quantities(Predictions(problem, truth.draws))
            pit.append(
                {name: _rank(true[name][0], drawn[name], rng) for name in true if name in drawn}
            )
            bar.update()
    return _summarise(np.array([list(one.values()) for one in pit]), list(pit[0]), rng)


@dataclass
class _Drawn:
    """A world whose rewards follow one draw of a model's parameters."""

    truth: Predictions
    sensor: Sensor
    common = has_intercept = True

    def __post_init__(self) -> None:
        problem = self.truth.problem
        self.arms, self.feature_labels = problem.rows.arms, tuple(problem.rows.features)
        self.eta, self.shared = self.truth.draws["eta"][0], problem.blocks == 1

    def record(self) -> dict[str, Any]:
        return {}

    def draw(self, streams: Sequence[np.random.Generator], rounds: int) -> Rounds:
        (x, y), truth, arms = self.sensor.draw(streams, rounds), self.truth, len(self.arms)
        y, arm = with_intercept(y), np.tile(np.arange(arms), rounds)
        if truth.problem.sensing:
            signal = (self.eta[:, 0] + x @ truth.draws["mu"][0].T).reshape(1, -1, 1)
            reward = truth.problem.family.draw(streams[2], truth.given(signal, arm))
        else:
            reward = truth.draw(y.repeat(arms, 0), arm, arm, streams[2])
        score = y @ self.eta.T
        return Rounds(y[:, None], score, score, reward.reshape(rounds, arms).copy())


def _prior_draws(
    reference: Reference, sensor: Sensor, arms: int, count: int, rng: np.random.Generator
) -> list[Predictions]:
    """From the plain PyMC model. A fixed prior does not depend on the log, so any log will do."""
    y, zeros = with_intercept(sensor.draw([rng, rng], 8)[1])[:, None], np.zeros(8, np.int64)
    features = np.array([INTERCEPT, *numbered_features(sensor.obs_dim)])
    rows = Rows(y, zeros, np.zeros(8), None, np.arange(arms), features, np.arange(8), False)
    problem = Problem(rows, reference)
    model = declare(problem)
    names = [name for name in (*_TESTED, "mu", "reward_sd") if name in model.named_vars]
    draws = dict(
        zip(names, pm.draw([model[n] for n in names], count, rng, mode="FAST_COMPILE"), strict=True)
    )
    if "mu" in draws:
        draws["hidden_sd"] = np.sqrt(np.vecdot(draws["mu"] @ sensor.error_cov, draws["mu"]).clip(0))
    return [Predictions(problem, {k: v[[i]] for k, v in draws.items()}) for i in range(count)]


def _closed_draws(problem: Problem, rng: np.random.Generator) -> Predictions:
    belief, arms = solve(problem.rows, problem.prior).belief, len(problem.rows.arms)
    sd = np.tile(np.sqrt(belief.var), (DRAWS, 1))
    if np.isfinite(belief.dof).all():
        sd *= np.sqrt(belief.dof / rng.chisquare(belief.dof, sd.shape))
    noise = np.vecmat(rng.standard_normal((DRAWS, *belief.mean.shape)), roots(belief))
    draws = {"eta": belief.mean + sd[..., None] * noise, "residual_sd": sd}
    return Predictions(problem, {k: v.repeat(arms // problem.blocks, 1) for k, v in draws.items()})


def _quantities(found: Predictions) -> dict[str, Array]:
    problem, rows, out = found.problem, found.problem.rows, {}
    for name in (name for name in _TESTED if name in found.draws):
        values = (
            found.draws[name][:, : problem.blocks]
            if found.draws[name].ndim > 1
            else found.draws[name]
        )
        for at in np.ndindex(values.shape[1:]):
            labels = ", ".join(
                str(axis[i]) for axis, i in zip((rows.arms, rows.features), at, strict=False)
            )
            out[f"{name}[{labels}]" if at else name] = values[:, *at]
    out["log_likelihood"] = found.logpdf(rows.chosen, rows.action, problem.round, problem.r).sum(1)
    return out


def _rank(truth: float, draws: Array, rng: np.random.Generator) -> float:
    """Exactly uniform on (0, 1) if the truth is exchangeable with the draws, ties included."""
    tied = np.isclose(draws, truth, rtol=1e-12, atol=0)
    return float(
        ((draws < truth)[~tied].sum() + rng.random() * (tied.sum() + 1)) / (len(draws) + 1)
    )


def _summarise(pit: Array, names: list[str], rng: np.random.Generator) -> xr.Dataset:
    """The band of Säilynoja, Bürkner and Vehtari (2022), with the level split among quantities."""
    count, level = len(pit), LEVEL / len(names)
    steps = np.arange(count + 1)[:, None]
    tail = np.minimum(stats.binom.cdf(steps, count, _GRID), stats.binom.sf(steps - 1, count, _GRID))
    uniform = rng.multinomial(count, np.full(20, 0.05), int(100 / level)).cumsum(1)[:, :-1]
    allowed = tail >= np.quantile(tail[uniform, np.arange(19)].min(1), level, method="lower")
    lower, upper = allowed.argmax(0) / count, 1 - allowed[::-1].argmax(0) / count
    ecdf = (pit[..., None] <= _GRID).mean(0)
    return xr.Dataset(
        {
            "pit": (("simulation", "quantity"), pit),
            "ecdf": (("quantity", "level"), ecdf),
            "lower": ("level", lower),
            "upper": ("level", upper),
            "passed": ("quantity", ((ecdf > lower - 1e-9) & (ecdf < upper + 1e-9)).all(1)),
        },
        {"quantity": names, "level": _GRID},
    )
