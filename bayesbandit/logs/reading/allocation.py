"""Propensities that are stated for a whole trial, and stand in no column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.reading.table import find
from bayesbandit.validate import Array

ROUNDING = 0.025  # by which shares typed to two decimals, such as six of 0.17, may miss 1


def is_stated(propensity: Any) -> bool:
    """Whether it gives probabilities. Text or a whole number names a column."""
    return isinstance(propensity, Mapping | pd.Series | float | np.floating)


def by_arm(stated: Any, arms: list[Any], always_offered: bool) -> Array:
    """(arm,): from one number for all arms, or from one for each label."""
    if not isinstance(stated, Mapping | pd.Series):
        share = _probability("propensity", stated)
        if always_offered and share * len(arms) > 1 + ROUNDING:
            raise InputError(
                f"{len(arms)} arms cannot each have had the propensity {share:g}. If that is the "
                f"probability of treatment, give one for each of {validate.listing(arms)}"
            )
        return np.full(len(arms), share)
    labels = list(stated.keys())
    shares = [_probability(f"the propensity of {label!r}", stated[label]) for label in labels]
    places = [find(labels, arm) for arm in arms]
    if lacking := [arm for arm, at in zip(arms, places, strict=True) if at is None]:
        raise InputError(
            f"propensity has no value for the arm {validate.listing(lacking)}; it names "
            f"{validate.listing(labels)}"
        )
    if abs(sum(shares) - 1) > ROUNDING:
        raise InputError(f"the arms' propensities add up to {sum(shares):g}, and not to 1")
    # Where an arm's rows were left out, these are the probabilities among the rest.
    present = np.array(shares)[np.array(places)]
    return present if len(present) == len(shares) else present / present.sum()


def _probability(name: str, value: Any) -> float:
    return 1.0 if value == 1 else validate.number(name, value, high=1)
