"""The trade that `plan` finds, between the rounds needed and the reward given up."""

import numpy as np
import xarray as xr

from bayesbandit.errors import InputError
from bayesbandit.presentation.plots.style import (
    BAND,
    CLOSED,
    GUIDE,
    REFERENCE,
    Figure,
    log_rounds,
    panels,
    text,
)

MOST, LONGEST_NAME = 30, 40


def plot_plan(result: xr.Dataset) -> Figure:
    """Each candidate's rounds, beside the reward that it gives up and its chance of the best arm.

    The fastest is at the top. An arrow marks one that lacks the power at the most rounds tried.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> world = bb.World.random(2, 1, 1, seed=0, intercept=[0.0, 1.0])
    >>> figure = plot_plan(bb.plan(world, bb.Uniform(), replicates=8, seed=0))
    """
    if not isinstance(result, xr.Dataset) or "reward_given_up" not in result:
        raise InputError("plot_plan needs the result of plan")
    result = result if "policy" in result.dims else result.expand_dims("policy")
    count, chosen = result.sizes["policy"], result.policy.values == result.recommended
    order = np.lexsort((result.rounds_tried.values, ~result.reached.values))
    shown = order[(np.arange(count) < MOST) | chosen[order]]
    figure, axes = panels(3, height=1.7 + 0.3 * len(shown), width=9, share=True)
    for row, at in enumerate(shown):
        one = {name: values.item() for name, values in result.isel(policy=at).items()}
        colour = CLOSED if chosen[at] else REFERENCE if one["reached"] else GUIDE
        if one["reached"]:
            axes[0].hlines(row, one["rounds_lower"], one["rounds_upper"], color=colour)
            axes[0].plot(one["rounds"], row, "o", color=colour)
        else:
            place, label = (one["rounds_tried"], row), f"{one['power']:.0%} power"
            axes[0].plot(*place, ">", color=colour)
            axes[0].annotate(
                label,
                place,
                (-8, 0),
                textcoords="offset points",
                ha="right",
                va="center",
                color=colour,
            )
        alpha = 1 if one["reached"] else 0.35
        axes[1].barh(row, one["reward_given_up"], 0.6, color=colour, alpha=alpha)
        axes[2].plot(100 * one["best_arm"], row, "o", color=colour, alpha=alpha, clip_on=False)
    axes[0].set_xscale("log")
    rounds = result.rounds_tried.values[shown]
    axes[0].set_xlim(rounds.min() / 2, rounds.max() * 2)
    log_rounds(axes[0])
    axes[0].set_yticks(
        range(len(shown)), [text(n, LONGEST_NAME) for n in result.policy.values[shown]]
    )
    axes[0].set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"Rounds for {result.wanted_power:.0%} power")
    axes[1].set_xlabel("Reward given up")
    axes[2].set(xlim=(0, 100), xlabel="Best arm shipped, %")
    for ax in axes:
        ax.grid(axis="y", color=BAND)
        ax.set_axisbelow(True)
    title = f"Telling {text(result.target)} from {text(result.baseline)}"
    title += ", with the recommended plan in orange" * bool(chosen.any())
    figure.suptitle(title + f" ({len(shown)} of {count})" * (len(shown) < count), fontsize="medium")
    return figure
