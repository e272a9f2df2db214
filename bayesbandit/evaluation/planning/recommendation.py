"""A plan in one sentence."""

import xarray as xr

# A candidate that gives up this share more than the least still counts as cheap. Monte Carlo error
# alone makes gaps of half as much, which are no reason to run for longer.
CHEAP = 0.25
# An error of this share of the effect moves a power of 80% by about ten points.
LOOSE = 0.15


def recommendation(result: xr.Dataset) -> dict[str, str]:
    """The attributes `recommended` and `recommendation`."""
    table = result.to_dataframe()
    goal = f"{result.wanted_power:.0%} power to tell {result.target!r} from {result.baseline!r}"
    if (able := table[table.reached].sort_values(["rounds", "reward_given_up"])).empty:
        name = table.power.idxmax()
        sentence = (
            f"No candidate gets {goal}: the most is {table.power[name]:.0%}, for {name!r} at "
            f"{table.rounds_tried[name]:,} rounds."
        )
        return {"recommended": "", "recommendation": sentence}
    least = able.reward_given_up.min()
    best, fastest = able[able.reward_given_up <= least + CHEAP * abs(least)].iloc[0], able.iloc[0]
    sentence = (
        f"Run {best.name!r} for {best.rounds:,.0f} rounds: it has {goal}, ships the best arm in "
        f"{best.best_arm:.0%} of runs, and gives up a reward of {_amount(best.reward_given_up)}"
    )
    if fastest.rounds_upper < best.rounds:
        sentence += (
            f", while {fastest.name!r} needs only {fastest.rounds:,.0f} rounds but gives up "
            f"{_amount(fastest.reward_given_up)}"
        )
    if result.effect_sd > LOOSE * abs(result.effect):
        sentence += (
            f"; but the log gives the difference only as {result.effect:.2g} ± "
            f"{result.effect_sd:.1g}, so the real power may be well above or below that"
        )
    return {"recommended": best.name, "recommendation": f"{sentence}."}


def _amount(reward: float) -> str:
    return f"{reward:,.0f}" if 100 <= abs(reward) < 1e15 else f"{reward:.3g}"
