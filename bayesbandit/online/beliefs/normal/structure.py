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
WILD = 1e9  # Past this mean square, in robust units, the moments are only a wild row's.


def learn_slopes(
    mean: Array,
    factor: Array,
    noise_var: Array,
    data: Array,
    pulls: Array,
    intercept: int,
    unit: float,
    shaped: bool,
) -> None:
    """Adapt the prior (`mean`, `factor`), under which the slopes explain a variance of `unit`².

    `data` and `pulls` are the evidence. A prior that a known sensor has `shaped` keeps its shape.
    """
    free, played = np.arange(len(factor)) != intercept, pulls > 0
    slopes, count, data = factor[free], free.sum(), data[played]
    if count == 0 or pulls.sum() < 2:
        return
    # With η = mean + u @ slopes, these are the features of u, which starts as standard normal.
    design, crowding = data[..., :-1] @ slopes.T, count / pulls.sum()
    moments = (design.mT @ design).sum(0) * crowding / unit**2
    if not np.trace(moments) < WILD * count:
        return
    values, axes = _axes(moments, crowding, shaped)
    shapes = np.ones((1, count)) if shaped else _shapes(values, crowding)

    rest = data[..., -1] - np.matvec(data[..., :-1], mean[played])
    columns = np.dstack([design @ axes, rest, data[..., :-1] @ factor[~free].sum(0)])
    gram = columns.mT @ columns / noise_var[played, None, None].clip(1e-6 * unit**2)
    gram -= gram[:, -1:] * gram[..., -1:] / (1 + gram[:, -1:, -1:])  # integrates the intercept out

    candidates = (SIZES[:, None, None] * shapes).reshape(-1, count)
    odds = np.outer(SIZE_ODDS, [1] + [SHAPE_ODDS] * (len(shapes) - 1)).ravel()
    variance = np.full(count, 0.5)
    for _ in range(2):
        precision, pull = _along_axes(gram[:, :count, :count], gram[:, :count, count], variance)
        variance = _weights(odds, _log_evidence(candidates, precision, pull)) @ candidates
    centres, variance = _borrow(variance, precision, pull)

    # Reversing the features turns L Lᵀ into the FᵀF that a belief keeps.
    root = np.linalg.cholesky(((axes * variance) @ axes.T)[::-1, ::-1]).T[::-1, ::-1]
    factor[free], shifts = root @ slopes, centres @ axes.T @ slopes
    mean[played] += shifts[:-1]
    mean[~played] += shifts[-1]


def _axes(moments: Array, crowding: float, shaped: bool) -> tuple[Array, Array]:
    """Eigenvalues, descending, and axes as columns. `crowding` is the features per row.

    Features first get noise of about one size. A feature's noise is taken to be in proportion to
    the variance that the others leave unexplained, as in image factor analysis.
    """
    count, ridge, scale = len(moments), crowding + 0.05, np.ones(len(moments))
    if not shaped:
        inverse = np.linalg.inv(moments + ridge * np.eye(count)).diagonal().clip(1 / (1 + ridge))
        scale = np.sqrt(inverse / inverse.mean())
    values, vectors = np.linalg.eigh(moments * scale * scale[:, None])
    # Only a wild row can put more than all of the robustly scaled variance on one axis.
    return values[::-1].clip(0, count), scale[:, None] * vectors[:, ::-1]


def _shapes(values: Array, crowding: float) -> Array:
    """(candidate, axis): prior variances that each explain about as much as the first, all ones."""
    count = len(values)
    steadied = (values + crowding + 1e-3) / (1 + crowding)  # Few rows spread eigenvalues widely.
    ranks = [rank for share in HIDDEN if (rank := int(share * count))]
    ranks = [rank for rank in ranks if values[:rank].mean() > CONTRAST * values[rank:].mean()]
    noise = values[[*ranks, count - 1], None]
    shapes = (values - noise).clip(0) / steadied**2 + 1e-12
    shapes /= (shapes @ steadied / count)[:, None]
    return np.vstack([np.ones(count), *((1 - leak) * shapes + leak for leak in LEAKS)])


def _along_axes(gram: Array, score: Array, variance: Array) -> tuple[Array, Array]:
    """(arm, axis): the likelihood exp(pull u − precision u² / 2) along each axis, with the others
    integrated out under the prior `variance`."""
    cov = np.linalg.inv(gram + np.diag(1 / variance))
    left = np.diagonal(cov, 0, 1, 2)
    return (1 / left - 1 / variance).clip(0), np.matvec(cov, score) / left


def _log_evidence(variance: Array, precision: Array, pull: Array) -> Array:
    """Of each candidate `variance` (candidate, axis), for independent slopes of mean 0."""
    wider = 1 + variance[:, None] * precision
    return (variance[:, None] * pull**2 / wider - np.log(wider)).sum((1, 2)) / 2


def _weights(odds: Array, log_evidence: Array) -> Array:
    weights = odds * np.exp(log_evidence - log_evidence.max())
    return weights / weights.sum()


def _borrow(variance: Array, precision: Array, pull: Array) -> tuple[Array, Array]:
    """Each arm's prior mean given the other arms, then a new arm's; and the variance left.

    A slope is a part that all arms have in common, plus a part of the arm's own.
    """
    common, own = np.outer(ALIKE, variance), np.outer(1 - ALIKE, variance)
    damping = 1 / (1 + own[:, None] * precision)
    # (candidate, arm, axis): what each arm says about the common part. A new arm says nothing.
    said = np.stack([precision, pull])[:, None] * damping
    total = said.sum(2, keepdims=True)
    others, drawn = np.concatenate([total - said, total], axis=2)
    evidence = _log_evidence(own, precision, pull)
    wider = 1 + common * others[:, -1]
    evidence += (common * drawn[:, -1] ** 2 / wider - np.log(wider)).sum(1) / 2
    weights, doubt = (
        _weights(ALIKE_ODDS, evidence),
        common[:, None] / (1 + common[:, None] * others),
    )
    return np.tensordot(weights, doubt * drawn, 1), weights @ (own + doubt[:, :-1].mean(1))
