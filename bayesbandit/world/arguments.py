"""Checks on the arguments of a `World`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.records import settle
from bayesbandit.validate import Array
from bayesbandit.world import rewards
from bayesbandit.world.arms import Arms
from bayesbandit.world.people import MAX_UNITS

if TYPE_CHECKING:
    from bayesbandit.world.synthetic import World

# NumPy draws counts up to about 1e19, which rewards with this root mean square never come near.
MAX_REWARD = 1e12


def settle_people(world: "World") -> None:
    """Check `units` and the SDs of their effects."""
    for name in ("unit_sd", "unit_arm_sd"):
        sd = validate.number(name, getattr(world, name), 0, validate.MAX_MAGNITUDE, closed=True)
        if sd and world.units is None:
            raise InputError(f"{name} needs people: say how many with units=")
        settle(world, **{name: sd})
    if world.units is not None:
        settle(world, units=validate.whole("units", world.units))
        validate.number("units", world.units, high=MAX_UNITS)


def settle_law(world: "World") -> None:
    """Check the settings that the reward law takes, fill in its defaults, and refuse the others."""
    defaults = rewards.law_settings(world.reward_law)
    for name in rewards.SETTINGS:
        if getattr(world, name) is None:
            settle(world, **{name: defaults.get(name)})
        elif name not in defaults:
            owners = [law for law in rewards.LINKED if name in rewards.law_settings(law)]
            raise InputError(f"{name} needs one of the reward laws {validate.listing(owners)}")
    if world.dispersion is not None:
        size = validate.number("dispersion", world.dispersion, high=MAX_REWARD, closed=True)
        settle(world, dispersion=size)
    if world.amount_mu is not None:
        slopes = validate.finite("amount_mu", world.amount_mu, 0, 1, 2)
        if slopes.shape not in ((), world.mu.shape[-1:], world.mu.shape):
            raise InputError(f"amount_mu has shape {slopes.shape}, but mu has {world.mu.shape}")
        settle(
            world,
            amount_mu=slopes if slopes.ndim else float(slopes),
            amount_intercept=per_arm(world, "amount_intercept", world.amount_intercept),
        )


def check_size(world: "World", arms: Arms) -> None:
    """Refuse rewards whose exponential mean gives them no finite variance, or a vast one."""
    if (law := world.sensor.context_law).excess_kurtosis > 0:
        raise InputError(
            f"{world.reward_law!r} rewards can have an infinite mean with {law.name!r} "
            "contexts: use a context_law with lighter tails"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        if not (arms.mean_square < MAX_REWARD**2).all():
            raise InputError(
                f"the rewards' root mean square is past the limit of {MAX_REWARD:g}: the "
                f"coefficients of {world.reward_law!r} rewards are on the log scale"
            )


def per_arm(world: "World", name: str, value: Any) -> float | Array:
    """One number, or one for each arm where arms have their own parameters."""
    array = validate.finite(name, value, 0, 1)
    if array.ndim and (world.shared or len(array) != world.n_arms):
        each = "" if world.shared else f", or {world.n_arms}: one for each arm"
        raise InputError(f"{name} must be one number{each}")
    return array if array.ndim else float(array)
