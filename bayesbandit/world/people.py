"""The people whom a world's rounds belong to, and their effects."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesbandit.errors import InputError
from bayesbandit.validate import Array

MAX_UNITS = 10**15  # so that people × (arms + 1) fits 63 bits
# The people's place among a seed sequence's children, which `spawn` never gets to.
_CHILD = 2**32 - 1
# SplitMix64 (Steele, Lea and Flood 2014, OOPSLA): its increment, then its shifts and multipliers.
_INCREMENT = 0x9E3779B97F4A7C15
_MIXES = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)
_BITS = 52  # With one more bit for the half, a uniform is exact in a float, and never 0 or 1.


class People(NamedTuple):
    """`units` people, each with a normal effect on all arms and another on each arm."""

    units: int
    sd: float
    arm_sd: float

    def draw(self, rng: np.random.Generator, rounds: int, arms: int) -> tuple[Array, Array]:
        """Each round's person (round,), and the sum of their effects (round, arm).

        Who comes follows from the state of `rng`, and their effects from its seed sequence alone.
        """
        # A generator of its own, so that a short block is the start of a longer one.
        unit = np.random.default_rng(rng.integers(2**63)).integers(self.units, size=rounds)
        return unit, self.effects(rng, unit, arms)

    def effects(self, rng: np.random.Generator, unit: Array, arms: int) -> Array:
        """(round, arm): those of the given people."""
        z = _normals(_key(rng), unit[:, None] * (arms + 1) + np.arange(arms + 1))
        return self.sd * z[:, :1] + self.arm_sd * z[:, 1:]


def _key(rng: np.random.Generator) -> np.uint64:
    """A number that depends on the generator's seed, and not on what it has drawn."""
    seed = rng.bit_generator.seed_seq
    if not isinstance(seed, np.random.SeedSequence):
        raise InputError("a world with units needs generators that were made from seeds")
    child = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, _CHILD))
    return child.generate_state(1, np.uint64)[0]


def _normals(key: np.uint64, places: Array) -> Array:
    """The standard normals at `places` of an endless sequence, so that no table need be kept."""
    bits = key + places.astype(np.uint64) * np.uint64(_INCREMENT)
    for shift, multiplier in _MIXES:
        bits = (bits ^ (bits >> shift)) * np.uint64(multiplier)
    return ndtri(((bits >> (64 - _BITS)) + 0.5) / 2**_BITS)
