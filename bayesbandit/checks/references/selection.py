"""Pick the simplest reference that the log's residuals do not contradict."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbandit.checks.references.diagnosis import Diagnosis, Finding
from bayesbandit.logs.schema import Rows
from bayesbandit.offline.families.normal import Normal
from bayesbandit.offline.families.registry import FAMILIES
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.reference import Reference

MOST_STEPS = 6  # extensions. A log that needs more is left to the verdict as a misfit.
ZERO_SHARE = 0.1  # of non-negative rewards that are zero, at which zero is a case of its own


class Selection(NamedTuple):
    """A reference, what led to it, and what it still fails to explain."""

    pilot: Pilot
    findings: list[Finding]
    misfit: Finding | None


def select(rows: Rows, base: Reference, link: str = "identity") -> Selection:
    """Extend the normal model `base` one finding at a time, for a closed form with `link`."""
    current, findings = _diagnose(rows, base), {}
    if wild := current.outliers():
        findings[wild.cause] = wild
        current = _diagnose(rows, replace(base, **wild.extension))
    current = _pick_family(rows, current, link)
    misfit = None
    for step in range(MOST_STEPS + 1):
        # Heavy tails go first, as they would blur the other tests. But drift, bends and uneven
        # noise all mimic them, so the question is asked again after every extension.
        if current.problem.family.additive:
            findings.pop("heavy_tails", None)
            if tails := current.tails():
                findings[tails.cause] = tails
            family = tails.extension.get("family", Normal.name) if tails else Normal.name
            if family != current.problem.reference.family:
                current = _diagnose(rows, replace(current.problem.reference, family=family))
        misfit = current.mean() or current.noise()
        if misfit is None:
            break
        findings.setdefault(misfit.cause, misfit)
        extended = replace(current.problem.reference, **misfit.extension)
        if step == MOST_STEPS or extended == current.problem.reference:
            break
        current = _diagnose(rows, extended)
    ordered = sorted(findings.values(), key=lambda finding: finding.cause == "heavy_tails")
    unmet = next((finding for finding in ordered if not finding.extension), None)
    return Selection(current.pilot, ordered, misfit or unmet or current.shape())


def examine(rows: Rows, reference: Reference) -> Finding | None:
    """What a reference that the user chose fails to explain."""
    current = _diagnose(rows, reference)
    normal = current.problem.family.gaussian
    finding = (normal and current.outliers()) or current.mean() or current.noise()
    return finding or (current.tails() if normal else current.shape())


def _diagnose(rows: Rows, reference: Reference) -> Diagnosis:
    return Diagnosis(Pilot(Problem(rows, reference)))


def _pick_family(rows: Rows, normal: Diagnosis, link: str) -> Diagnosis:
    """By the values that the rewards take, and where that leaves a choice, by likelihood."""
    r, reference = normal.problem.r, normal.problem.reference
    for family in FAMILIES.values():
        if family.demanded_by(r):
            return _diagnose(rows, replace(reference, family=family.name))
    # Under a log link the closed form's mean is curved, so a straight one is no fair start.
    curved, zeros = link == "log", np.mean(r == 0) >= ZERO_SHARE
    tails = normal.tails() if r.min() >= 0 else None
    if r.min() < 0 or not (zeros or tails or curved):
        return normal
    names = [family.name for family in FAMILIES.values() if family.suits(r)]
    if tails and tails.extension and not (zeros or curved):
        names.append(tails.extension["family"])
    options = [_diagnose(rows, replace(reference, family=name)) for name in names]
    best = max(options, key=lambda option: option.pilot.log_likelihood)
    # Ratings, say, fit none of these, and have no tail that least squares need fear.
    return normal if not (tails or curved) and best.shape() else best
