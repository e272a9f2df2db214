"""The families that a `Reference` can name."""

from bayesbandit.offline.families.base import Family
from bayesbandit.offline.families.bernoulli import Bernoulli
from bayesbandit.offline.families.counts import NegativeBinomial
from bayesbandit.offline.families.hurdle import HurdleGamma, HurdleLogNormal
from bayesbandit.offline.families.normal import Conjugate, Normal
from bayesbandit.offline.families.student import SkewT, StudentT

FAMILIES: dict[str, Family] = {
    family.name: family()
    for family in (
        Normal, Conjugate, StudentT, SkewT, Bernoulli, NegativeBinomial, HurdleLogNormal,
        HurdleGamma,
    )
}  # fmt: skip
