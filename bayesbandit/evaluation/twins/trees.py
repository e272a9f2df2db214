"""What boosted trees can still predict of something that the smooth fit has left."""

import numpy as np
from scipy import special

from bayesbandit.evaluation.twins.misfit import FALSE_ALARMS, FOLDS, Misfit
from bayesbandit.validate import Array

LEAST_ROUNDS = 150  # with which each fold's trees have a few leaves
MOST_CATEGORIES = 255  # that scikit-learn's trees take
TRIMMED = 0.002  # of the targets at each end are drawn in, so that no tree chases a wild one
# The fitted mean guides the trees only if its error has less than this share of its variance.
# Otherwise it would tell them of a round's own reward, which it has partly taken up.
WELL_KNOWN = 0.1
# Small trees in short steps, until held-out rounds stop gaining.
SETTINGS = {
    "max_leaf_nodes": 16, "learning_rate": 0.2, "max_iter": 150, "early_stopping": True,
    "n_iter_no_change": 5, "validation_fraction": 0.15,
}  # fmt: skip


def predictable(misfit: Misfit, target: Array, rng: np.random.Generator) -> Array | None:
    """(row, arm): the part of the (round,) `target` that the features predict, around its mean. It
    is None unless there clearly is one.

    Each row is predicted by trees that saw none of its unit's rounds. The predictions f are then
    scaled by the slope of the target on them, so that they claim no more than they deliver.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    rows, played, arms = misfit.rows, misfit.played, len(misfit.rows.arms)
    fold = misfit.folds(rng)
    outside = len(played) - np.bincount(fold[played], minlength=FOLDS)
    trimmed = target.clip(*np.quantile(target, [TRIMMED, 1 - TRIMMED]))
    if outside.min() < LEAST_ROUNDS * (1 - 1 / FOLDS) or not np.ptp(trimmed):
        return None
    size = trimmed.std()
    trimmed = (trimmed - trimmed.mean()) / size

    guide = misfit.means * (misfit.fit_variance()[0] < WELL_KNOWN * misfit.own(misfit.means).var())

    def inputs(at: Array, arm: Array) -> Array:
        return np.column_stack([arm * (not rows.shared), guide[at, arm], rows.by_arm[at, arm]])

    seen, models, predicted = inputs(played, misfit.arm), {}, np.zeros(len(played))
    for held in np.unique(fold):
        models[held] = HistGradientBoostingRegressor(
            categorical_features=[0] if arms <= MOST_CATEGORIES else None,
            random_state=int(rng.integers(2**31)),
            **SETTINGS,
        ).fit(seen[~(own := fold[played] == held)], trimmed[~own])
        if own.any():
            predicted[own] = models[held].predict(seen[own])
    centre = predicted.mean()
    products = (predicted - centre) * trimmed
    # Each round's own square is a floor, as a few units give a poor estimate.
    variance = max(
        (np.bincount(misfit.cluster, products - products.mean()) ** 2).sum(), products @ products
    )
    if products.sum() <= special.ndtri(1 - FALSE_ALARMS) * np.sqrt(variance):
        return None
    table = np.empty((len(rows), arms))
    for held, model in models.items():
        at = np.flatnonzero(fold == held)
        for arm in range(arms):
            table[at, arm] = model.predict(inputs(at, np.full(len(at), arm)))
    return (table - centre) * size * products.mean() / predicted.var()
