"""What a learner is made for."""

from typing import Any, NamedTuple


class Layout(NamedTuple):
    """The shape of a problem, before any row."""

    blocks: int
    features: tuple[Any, ...]  # their names
    intercept: int  # its position, or -1
    refreshed: bool = False  # whether it may be asked to `refresh`, for which it must keep its rows
    units: bool = False  # whether rounds will say whose they are
