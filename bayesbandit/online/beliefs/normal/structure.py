"""Learn the slopes' prior: its shape from the observations, and its size and mean from all arms.

If y = A x + ξ has noise of variance θ, then along an eigenvector of y's covariance with eigenvalue
λ, the prior variance of η = Dᵀμ is proportional to (λ − θ) / λ². So the observations alone give
the axes and a few candidate shapes. The rewards of all arms then weigh the candidates.
"""

import numpy as np

from bayesbandit.validate import Array

# Candidates for the share of the reward's variance that the slopes explain. Strongly correlated
# features can need slopes that would explain more than all of it, were they uncorrelated.
# Too narrow a prior costs a policy far more than too wide a one, hence the long odds.
SIZES, SIZE_ODDS = np.array([4, 1, 1 / 4, 1 / 16]), np.array([0.1, 1, 1e-2, 1e-4])
SHAPE_ODDS = 0.001  # for each learned shape, against the same variance on all axes
HIDDEN = 1 / 8, 1 / 4, 1 / 2  # for the context's dimension, as a share of y's, besides all of it
# One of those counts only if its eigenvalues are this many times the rest. The played rows lean
# towards the current estimates, so a fainter pattern would mostly confirm itself.
CONTRAST = 3.0
LEAKS = 0.003, 0.01, 0.03, 0.1, 0.3  # for the part of a shape that ignores the estimated axes
ALIKE = np.array([0, 0.5, 0.85, 0.97])  # for the correlation between two arms' slopes
ALIKE_ODDS = np.array([3, 1, 1, 1])
RIDGE = 0.05  # on the features' moments, so that a nearly collinear feature keeps some noise
LEAST_EIGENVALUE = 1e-3  # keeps (λ − θ) / λ² finite along an axis that y never varies in
LEAST_NOISE = 1e-6  # of the reward's variance, so that exact rewards do not swamp the candidates
START, PASSES = 0.5, 2  # the prior variance that weighing starts from, and its repeats
WILD = 1e9  # Past this mean square, in robust units, the moments are only a wild row's.


def learn_slopes(
    mean: Array,
    factor: Array,
    noise_var: Array,
    root: Array,
    pulls: Array,
    intercept: int,
    unit: float,
    shaped: bool,
) -> None:
    """Adapt the prior (`mean`, `factor`), under which the slopes explain a variance of `unit`².

    `root` and `pulls` are the statistics. A prior that a known sensor has `shaped` keeps its shape.
    """
    free, played = np.arange(len(factor)) != intercept, pulls > 0
    slopes, count, root = factor[free], free.sum(), root[played]
    if count == 0 or pulls.sum() < 2:
        return
    # With η = mean + u @ slopes, these are the features of u, which starts as standard normal.
    design, crowding = root[..., :-1] @ slopes.T, count / pulls.sum()
    moments = (design.mT @ design).sum(0) * crowding / unit**2
    if not np.trace(moments) < WILD * count:
        return
    values, axes = _axes(moments, crowding, shaped)
    shapes = np.ones((1, count)) if shaped else _shapes(values, crowding)

    residual = root[..., -1] - np.matvec(root[..., :-1], mean[played])
    columns = np.dstack([design @ axes, residual, root[..., :-1] @ factor[~free].sum(0)])
    gram = columns.mT @ columns / noise_var[played, None, None].clip(LEAST_NOISE * unit**2)
    gram -= gram[:, -1:] * gram[..., -1:] / (1 + gram[:, -1:, -1:])  # integrates the intercept out

    candidates = (SIZES[:, None, None] * shapes).reshape(-1, count)
    odds = np.outer(SIZE_ODDS, [1] + [SHAPE_ODDS] * (len(shapes) - 1)).ravel()
    variance = np.full(count, START)
    for _ in range(PASSES):
        precision, shift = _along_axes(gram[:, :count, :count], gram[:, :count, count], variance)
        variance = _weights(odds, _log_evidence(candidates, precision, shift)) @ candidates
    centres, variance = _borrow(variance, precision, shift)

    # Reversing the features turns L Lᵀ into the FᵀF that a belief keeps.
    lower = np.linalg.cholesky(((axes * variance) @ axes.T)[::-1, ::-1]).T[::-1, ::-1]
    factor[free], shifts = lower @ slopes, centres @ axes.T @ slopes
    mean[played] += shifts[:-1]
    mean[~played] += shifts[-1]


def _axes(moments: Array, crowding: float, shaped: bool) -> tuple[Array, Array]:
    """Eigenvalues, descending, and axes as columns. `crowding` is the features per row.

    Features first get noise of about one size. A feature's noise is taken to be in proportion to
    the variance that the others leave unexplained, as in image factor analysis.
    """
    count, ridge, scale = len(moments), crowding + RIDGE, np.ones(len(moments))
    if not shaped:
        inverse = np.linalg.inv(moments + ridge * np.eye(count)).diagonal().clip(1 / (1 + ridge))
        scale = np.sqrt(inverse / inverse.mean())
    values, vectors = np.linalg.eigh(moments * scale * scale[:, None])
    # Only a wild row can put more than all of the robustly scaled variance on one axis.
    return values[::-1].clip(0, count), scale[:, None] * vectors[:, ::-1]


def _shapes(values: Array, crowding: float) -> Array:
    """(candidate, axis): prior variances that each explain about as much as the first, all ones."""
    count = len(values)
    # Few rows spread eigenvalues widely.
    steadied = (values + crowding + LEAST_EIGENVALUE) / (1 + crowding)
    ranks = [rank for share in HIDDEN if (rank := int(share * count))]
    ranks = [rank for rank in ranks if values[:rank].mean() > CONTRAST * values[rank:].mean()]
    noise = values[[*ranks, count - 1], None]
    shapes = (values - noise).clip(0) / steadied**2 + 1e-12
    shapes /= (shapes @ steadied / count)[:, None]
    return np.vstack([np.ones(count), *((1 - leak) * shapes + leak for leak in LEAKS)])


def _along_axes(gram: Array, score: Array, variance: Array) -> tuple[Array, Array]:
    """(arm, axis): the likelihood exp(shift u − precision u² / 2) along each axis, with the others
    integrated out under the prior `variance` v.

    If the axis has the marginal posterior N(m, s²), then precision = 1/s² − 1/v and shift = m/s².
    """
    cov = np.linalg.inv(gram + np.diag(1 / variance))
    marginal_var = np.diagonal(cov, 0, 1, 2)
    return (1 / marginal_var - 1 / variance).clip(0), np.matvec(cov, score) / marginal_var


def _log_evidence(variance: Array, precision: Array, shift: Array) -> Array:
    """Of each candidate `variance` (candidate, axis), for independent slopes of mean 0:

    log ∫ N(u; 0, v) exp(h u − p u²/2) du = (v h² / (1 + v p) − log(1 + v p)) / 2
    """
    inflation = 1 + variance[:, None] * precision
    return (variance[:, None] * shift**2 / inflation - np.log(inflation)).sum((1, 2)) / 2


def _weights(odds: Array, log_evidence: Array) -> Array:
    weights = odds * np.exp(log_evidence - log_evidence.max())
    return weights / weights.sum()


def _borrow(variance: Array, precision: Array, shift: Array) -> tuple[Array, Array]:
    """Each arm's prior mean given the other arms, then a new arm's; and the variance left.

    A slope is c + eₐ, with c ~ N(0, ρ v) common to the arms and eₐ ~ N(0, (1 − ρ) v) its own: the
    normal hierarchical model (Gelman et al., Bayesian Data Analysis, 3rd edition, 5.4).
    Integrating eₐ out divides the arm's (precision, shift) by 1 + (1 − ρ) v precision. With P and
    H their sums over the other arms, c ~ N(V H, V), where V = ρ v / (1 + ρ v P). The candidates
    for ρ are averaged by their marginal likelihoods.
    """
    common, own = np.outer(ALIKE, variance), np.outer(1 - ALIKE, variance)
    damping = 1 / (1 + own[:, None] * precision)
    # (candidate, arm, axis): what each arm says about the common part. A new arm says nothing.
    messages = np.stack([precision, shift])[:, None] * damping
    total = messages.sum(2, keepdims=True)
    others_precision, others_shift = np.concatenate([total - messages, total], axis=2)
    evidence = _log_evidence(own, precision, shift)
    inflation = 1 + common * others_precision[:, -1]
    evidence += (common * others_shift[:, -1] ** 2 / inflation - np.log(inflation)).sum(1) / 2
    weights, common_var = (
        _weights(ALIKE_ODDS, evidence),
        common[:, None] / (1 + common[:, None] * others_precision),
    )
    return np.tensordot(weights, common_var * others_shift, 1), weights @ (
        own + common_var[:, :-1].mean(1)
    )
