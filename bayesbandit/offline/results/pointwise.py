"""Pointwise quantities, computed when they are read. Stored whole they would be draws × rounds."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayesbandit import runtime
from bayesbandit.grouping import chunks
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.results.predictions import Predictions, problem_of
from bayesbandit.validate import Array

GROUPS = "log_likelihood", "posterior_predictive"
PAGE = 256  # Rounds are computed in fixed pages, so a predictive draw is the same however sliced.
LOO_PAGES = 8  # at a time: 64 MB at 4,000 draws


class _Lazy(BackendArray):
    """A group's (chain, draw, time) array, which xarray reads as it would one in a file."""

    def __init__(self, group: str, chains: int, predictions: Predictions, seed: int) -> None:
        self.group, self.predictions, self.seed, self.dtype = (
            group,
            predictions,
            seed,
            np.dtype(float),
        )
        self.shape = chains, predictions.count // chains, len(predictions.problem.rows)

    def page(self, part: slice) -> Array:
        """(draw, round), for the rounds of one page."""
        problem = self.predictions.problem
        where = problem.rows.chosen[part], problem.rows.action[part], problem.round[part]
        if self.group == "log_likelihood":
            return self.predictions.logpdf(*where, problem.r[part])
        return self.predictions.draw(*where, np.random.default_rng([self.seed, part.start]))

    def __deepcopy__(self, memo: Any) -> "_Lazy":
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        chain, draw, time = (np.arange(n)[k] for n, k in zip(self.shape, key, strict=True))
        out, wanted = np.empty((chain.size, draw.size, time.size)), time.ravel()
        for page in np.unique(wanted // PAGE):
            here = np.flatnonzero(wanted // PAGE == page)
            values = self.page(slice(page * PAGE, (page + 1) * PAGE)).reshape(*self.shape[:2], -1)
            out[..., here] = values[np.ix_(chain.ravel(), draw.ravel(), wanted[here] % PAGE)]
        return out.reshape(chain.shape + draw.shape + time.shape)


def attach_pointwise(
    tree: xr.DataTree, problem: Problem | None = None, groups: list[str] | None = None
) -> xr.DataTree:
    """Give a fit its `log_likelihood` and `posterior_predictive` groups."""
    problem = problem or problem_of(tree)
    predictions, seed = Predictions.of(problem, tree), int(tree.attrs["seed"])
    coords = {dim: tree["posterior"].to_dataset()[dim].values for dim in ("chain", "draw")}
    for group in groups or GROUPS:
        array = indexing.LazilyIndexedArray(_Lazy(group, len(coords["chain"]), predictions, seed))
        lazy = xr.Variable(("chain", "draw", "time"), array, encoding={"on_demand": _mark(tree)})
        tree[group] = xr.Dataset({"r": lazy}, coords | {"time": problem.rows.time})
    return tree


def untouched(tree: xr.DataTree, group: str) -> bool:
    """Whether `attach_pointwise` would make this very group again."""
    if group not in tree or list(tree[group].data_vars) != ["r"] or "constant_data" not in tree:
        return False
    data = tree[group].to_dataset()
    if data.attrs or data.r.attrs or data.r.encoding.get("on_demand") != _mark(tree):
        return False  # Arithmetic drops an encoding.
    again = attach_pointwise(tree.copy(), groups=[group])[group].to_dataset()
    # Values that have been loaded may have been changed in place.
    loaded = data.r.variable._in_memory
    return data.equals(again) if loaded else data.drop_vars("r").equals(again.drop_vars("r"))


def _mark(tree: xr.DataTree) -> list[Any]:
    """The sizes and sums of what the groups are computed from."""
    groups = (
        tree[name].to_dataset()
        for name in ("posterior", "auxiliary", "constant_data")
        if name in tree
    )
    numeric = (v.values for group in groups for v in group.values() if v.dtype.kind == "f")
    return [(values.shape, f"{values.sum():.9g}") for values in numeric]


def loo(tree: xr.DataTree, progress: bool = True) -> Any:
    """`arviz.loo` of a fit, a few thousand rounds at a time, so that memory stays bounded.

    The result goes into `arviz.compare` like any other. It leaves out the importance weights.
    """
    import arviz as az

    posterior, pointwise = tree["posterior"].to_dataset(), tree["log_likelihood"].to_dataset()
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    ess = np.concatenate([v.values.ravel() for v in az.ess(posterior, method="mean").values()])
    parts = []
    with runtime.progress_bar(pointwise.sizes["time"], "LOO", " rounds", progress) as bar:
        for part in chunks(pointwise.sizes["time"], LOO_PAGES * PAGE):
            some = xr.DataTree.from_dict({"log_likelihood": pointwise.isel(time=part).load()})
            result = az.loo(some, pointwise=True, reff=ess.mean() / count)
            parts.append(dataclasses.replace(result, log_weights=None))
            bar.update(part.stop - part.start)
    each = xr.concat([part.elpd_i for part in parts], "time")
    return dataclasses.replace(
        parts[0],
        elpd=float(each.sum()),
        se=float(np.sqrt(each.size * each.var(ddof=1))),
        p=sum(part.p for part in parts),
        n_data_points=each.size,
        warning=any(part.warning for part in parts),
        elpd_i=each,
        pareto_k=xr.concat([part.pareto_k for part in parts], "time"),
    )
