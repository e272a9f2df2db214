"""Set the closed-form posterior against MCMC, and give a verdict."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesbandit import runtime, validate
from bayesbandit.checks.causes import Evidence
from bayesbandit.checks.comparison import Comparison
from bayesbandit.checks.criteria import criteria
from bayesbandit.checks.dependence import clustering
from bayesbandit.checks.discrepancy import coefficient_table, reward_table
from bayesbandit.checks.linear_part import LinearPart
from bayesbandit.checks.references.fitted import Request, fit_reference
from bayesbandit.checks.subject import Subject
from bayesbandit.checks.verdict import judge
from bayesbandit.errors import InputError
from bayesbandit.grouping import chunks
from bayesbandit.logs.design import Design
from bayesbandit.logs.schema import Rows, design_of, unpack
from bayesbandit.offline.reference import AnySensor
from bayesbandit.offline.sampling.draws import Sampling
from bayesbandit.offline.terms import Terms
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.belief import Belief
from bayesbandit.online.beliefs.forgetting import log_weights
from bayesbandit.online.beliefs.posterior import describe
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.online.simulator.simulate import checkpoint_rounds
from bayesbandit.validate import Array

# Expected rewards and choices are compared at this many logged observations, or at three for each
# feature; but with many arms at fewer, as each pair of the two costs a pass over the draws.
POINTS, POINTS_PER_FEATURE, MOST_PAIRS, FEWEST_POINTS = 200, 3, 12_000, 8
WORKSPACE = 2**20  # draws × observations × arms that are held at a time
KEPT_DRAWS = 1000  # of a curved mean's linear part, for the plots
FIRST_CHECKPOINT = 100


def compare(
    log: xr.Dataset,
    prior: Belief | Prior | Approximation | None = None,
    sensor: AnySensor | None = None,
    seed: int | None = None,
    *,
    reference: Any = None,
    half_life: float | None = None,
    checkpoints: Iterable[int] | bool = False,
    prob: float = 0.9,
    draws: int | None = None,
    chains: int = 4,
    progress: bool = True,
) -> Comparison:
    """Can a Gaussian posterior of `log` be trusted?

    Parameters
    ----------
    prior
        What to judge: a `Belief` or a `Prior`, or an `Approximation` that any system has computed
        from this log. By default, the belief that the log records, forgetting included; or else
        `Prior()`. The reference has a prior of its own.
    sensor
        What the reference knows of the sensor. By default, what `prior` knows.
    reference
        By default, the simplest model that the log's residuals do not contradict. Or a `Reference`;
        the name of a family; or your own `pm.Model`, with a variable `eta` (arm, feature) and, if
        the expected reward is not yᵀη, `expected_reward` (time, arm). "conjugate" fits the closed
        form's own model, which checks only the computation.
    half_life
        Judge it as forgetting old rounds. The reference then weights the rounds alike.
    checkpoints
        Round counts at which to repeat the comparison, or True for 100, 200, 500, 1,000, ...
        The result then has `history` and `trusted_from`.
    prob
        The mass of the intervals. It does not affect the verdict.
    draws, chains, progress
        As in `fit`.

    Returns
    -------
    Comparison
    """
    rows, prob = unpack(log), validate.number("prob", prob, high=1)
    subject, design = Subject.of(log, rows, prior, half_life), design_of(log, rows)
    sampling = Sampling(seed, draws, chains, progress and checkpoints is False)
    request = Request(reference, sensor, sampling)

    def at(rounds: int) -> Comparison:
        part = rows.take(slice(rounds))
        if subject.half_life:
            part = replace(part, weight=log_weights(log, subject.half_life, rounds))
        with runtime.serial_blas():
            return _compare(part, design, subject, request, prob)

    if checkpoints is False:
        return at(len(rows))
    if hasattr(reference, "named_vars") or subject.belief is None:
        raise InputError(
            "your own model or posterior is of the whole log, so it cannot run at checkpoints"
        )
    asked = None if checkpoints is True else checkpoints
    counts, summaries = checkpoint_rounds(asked, len(rows), FIRST_CHECKPOINT), []
    with runtime.progress_bar(len(counts), "checkpoints", " fits", progress) as bar:
        for count in counts:
            result = at(count)
            words = {"verdict": result.verdict, "cause": result.cause or ""}
            figures = {name: result.to_dict()[name] for name in ("sd_ratio", "mass", "reward_lost")}
            summary = xr.Dataset({k: np.float64(v) for k, v in figures.items()} | words)
            summaries.append(summary.merge(result.criteria[["value", "limit"]]))
            bar.update()
    history = xr.concat(summaries, "checkpoint", join="outer").assign_coords(checkpoint=counts)
    return replace(result, history=history)


def _compare(
    rows: Rows, design: Design, subject: Subject, request: Request, prob: float
) -> Comparison:
    closed, usual, rare = subject.posterior(rows), *_compared_rounds(rows)
    fitted = fit_reference(rows, subject.prior, closed.link, request, np.union1d(usual, rare))
    # Without coefficients to compare, only a row of its own checks a rare category.
    rounds = usual if fitted.eta is not None else np.union1d(usual, rare)
    points = rows.take(rounds)
    linear = None if fitted.eta is not None else LinearPart(points, closed.link, fitted.draws)
    tables = []
    for part in chunks(len(rounds), max(WORKSPACE // (fitted.draws * len(rows.arms)), 1)):
        means = fitted.means(rounds[part])
        tables.append(reward_table(closed, means, points.take(part), prob))
        if linear:
            linear.add(part, means)
    rewards = xr.concat(tables, "time")

    eta, known, bend = fitted.eta, np.ones((len(rows.arms), len(rows.features)), bool), 0.0
    if linear:
        eta, known, bend = linear.eta, linear.known, linear.bend
        kept = ("sample", "arm", "feature"), eta[:: -(-len(eta) // KEPT_DRAWS)].copy()
        fitted.tree["linear_part"] = xr.Dataset({"eta": kept}, rows.coords)
    assert eta is not None
    coefficients = coefficient_table(closed, eta, rows, prob, known)
    if clustered := clustering(rows, len(closed.mean)):
        coefficients["unit_inflation"] = ("arm", "feature"), clustered.inflation[:, :-1]
    evidence = Evidence(
        rows,
        subject,
        closed,
        fitted,
        coefficients,
        rewards,
        criteria(coefficients, rewards),
        bend,
        clustered,
    )
    return Comparison(
        **judge(evidence)._asdict(),
        judged=str(subject),
        reference=fitted.description,
        criteria=evidence.criteria,
        coefficients=coefficients,
        rewards=rewards,
        closed=describe(closed, rows, design, prob, subject.belief, subject.half_life),
        fit=fitted.tree,
    )


def _compared_rounds(rows: Rows) -> tuple[Array, Array]:
    """Evenly spread rounds; and one more for each feature that is the same in all of those."""
    wanted = max(POINTS, POINTS_PER_FEATURE * len(rows.features))
    rounds = rows.spaced(min(wanted, max(MOST_PAIRS // len(rows.arms), FEWEST_POINTS)))
    # A wild row would swamp the summaries with a prediction that no one would believe.
    wild = Terms(rows).outlying(rows.chosen[rounds])
    rounds = rounds if wild.all() else rounds[~wild]
    missed = np.flatnonzero(np.ptp(rows.chosen[rounds], axis=0) == 0)
    differs = rows.chosen[:, missed] != rows.chosen[rounds[0], missed]
    return rounds, differs.argmax(0)[differs.any(0)]
