"""The forest plot of `evaluate`."""

import numpy as np
import xarray as xr

from bayesbandit.errors import InputError
from bayesbandit.presentation.plots.style import COLOURS, GUIDE, Figure, legend, panels, text

MOST_WITH_ALL_ESTIMATORS, MOST = 8, 60


def plot_values(result: xr.Dataset) -> Figure:
    """Each target's value and interval, the highest first. A few targets get every estimator."""
    if not isinstance(result, xr.Dataset) or "supported" not in result:
        raise InputError("plot_values needs the result of evaluate")
    result = result if "target" in result.dims else result.expand_dims("target")
    count = result.sizes["target"]
    result = result.isel(target=np.argsort(-result.value.values, kind="stable")[:MOST])
    kinds = result.estimator.values[: None if count <= MOST_WITH_ALL_ESTIMATORS else 1]
    rows = np.arange(result.sizes["target"])
    figure, (ax,) = panels(height=1.4 + len(rows) * (0.1 + 0.13 * len(kinds)))
    for at, (kind, colour, marker) in enumerate(zip(kinds, COLOURS, "osD^", strict=False)):
        estimates = result.sel(estimator=kind).where(result.supported)
        height = rows + 0.19 * (at - (len(kinds) - 1) / 2)
        ax.hlines(
            height,
            estimates.estimate_lower,
            estimates.estimate_upper,
            color=colour,
            lw=1 if at else 2.2,
        )
        ax.plot(
            estimates.estimate,
            height,
            marker,
            color=colour,
            ms=3.5 if at else 6,
            label=kind.replace("_", "-"),
        )
    for row in rows[~result.supported.values]:
        place = ax.get_yaxis_transform()
        ax.text(
            0.02,
            row,
            "the log cannot say",
            transform=place,
            va="center",
            color=GUIDE,
            style="italic",
        )
    quantity = "Mean reward"
    if "baseline" in result.attrs:
        ax.axvline(0, color=GUIDE, ls="--", lw=1)
        quantity += f" less that of {text(result.baseline)}"
    ax.set_yticks(rows, [text(name) for name in result.target.values])
    shown = f" (the highest {MOST} of {count:,})" * (count > MOST)
    ax.set(ylim=(len(rows) - 0.5, -0.5))
    figure.supxlabel(f"{quantity}, with {100 * result.prob:g}% intervals{shown}", fontsize="medium")
    legend(figure, ax)
    return figure
