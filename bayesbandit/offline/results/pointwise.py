"""Pointwise quantities, computed when they are read. Stored whole they would be draws × rounds."""

import dataclasses
from collections.abc import Callable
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

PAGE = 256  # Rounds are computed in fixed pages, so a predictive draw is the same however sliced.


class _Lazy(BackendArray):
    """A (chain, draw, time) array that xarray reads as it would one in a file."""

    def __init__(self, shape: tuple[int, int, int], page: Callable[[slice], Array]) -> None:
        self.shape, self.dtype, self.page = shape, np.dtype(float), page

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
    predictions, rows, seed = Predictions.of(problem, tree), problem.rows, int(tree.attrs["seed"])

    def where(part: slice) -> tuple[Array, Array, Array]:
        return rows.chosen[part], rows.action[part], problem.round[part]

    pages: dict[str, Callable[[slice], Array]] = {
        "log_likelihood": lambda part: predictions.logpdf(*where(part), problem.r[part]),
        "posterior_predictive": lambda part: predictions.draw(
            *where(part), np.random.default_rng([seed, part.start])
        ),
    }
    coords = {dim: tree["posterior"].to_dataset()[dim].values for dim in ("chain", "draw")}
    shape = len(coords["chain"]), len(coords["draw"]), len(rows)
    for group in groups or pages:
        array = indexing.LazilyIndexedArray(_Lazy(shape, pages[group]))
        lazy = xr.Variable(("chain", "draw", "time"), array, encoding={"on_demand": _sizes(tree)})
        tree[group] = xr.Dataset({"r": lazy}, coords | {"time": rows.time})
    return tree


def untouched(tree: xr.DataTree, group: str) -> bool:
    """Whether `attach_pointwise` could make this group again. Arithmetic drops an encoding."""
    if group not in tree or list(tree[group].data_vars) != ["r"] or "constant_data" not in tree:
        return False
    return tree[group].to_dataset().r.encoding.get("on_demand") == _sizes(tree)


def _sizes(tree: xr.DataTree) -> list[dict[Any, int]]:
    return [dict(tree[group].sizes) for group in ("posterior", "constant_data")]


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
        for part in chunks(pointwise.sizes["time"], 8 * PAGE):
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
