"""Pick the simplest reference that the log's residuals do not contradict."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbandit.checks.references.diagnosis import Diagnosis, Finding
from bayesbandit.logs.schema import Rows
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.reference import Reference

MOST_STEPS = 6
ZERO_SHARE = 0.1  # of non-negative rewards that are zero, at which zero is a case of its own


class Selection(NamedTuple):
    """A reference, what led to it, and what it still fails to explain."""

    pilot: Pilot
    findings: list[Finding]
    misfit: Finding | None


def select(rows: Rows, base: Reference) -> Selection:
    """Extend the normal linear model `base`, one finding at a time."""
    current, findings = _diagnose(rows, base), {}
    if wild := current.outliers():
        findings[wild.cause] = wild
        current = _diagnose(rows, replace(base, **wild.remedy))
    current = _pick_family(rows, current)
    misfit = None
    for step in range(MOST_STEPS + 1):
        # Heavy tails go first, as they would blur the other tests. But drift, bends and uneven
        # noise all mimic them, so the question is asked again after every extension.
        if current.problem.family.additive:
            findings.pop("heavy_tails", None)
            if tails := current.tails():
                findings[tails.cause] = tails
            family = tails.remedy.get("family", "normal") if tails else "normal"
            if family != current.problem.reference.family:
                current = _diagnose(rows, replace(current.problem.reference, family=family))
        misfit = current.mean() or current.noise()
        if misfit is None:
            break
        findings.setdefault(misfit.cause, misfit)
        extended = replace(current.problem.reference, **misfit.remedy)
        if step == MOST_STEPS or repr(extended) == repr(current.problem.reference):
            break
        current = _diagnose(rows, extended)
    ordered = sorted(findings.values(), key=lambda finding: finding.cause == "heavy_tails")
    unmet = next((finding for finding in ordered if not finding.remedy), None)
    return Selection(current.pilot, ordered, misfit or unmet or current.shape())


def examine(rows: Rows, reference: Reference) -> Finding | None:
    """What a reference that the user chose fails to explain."""
    current = _diagnose(rows, reference)
    normal = reference.family == "normal"
    found = (normal and current.outliers()) or current.mean() or current.noise()
    return found or (current.tails() if normal else current.shape())


def _diagnose(rows: Rows, reference: Reference) -> Diagnosis:
    return Diagnosis(Pilot(Problem(rows, reference)))


def _pick_family(rows: Rows, normal: Diagnosis) -> Diagnosis:
    """By the values that the rewards take, and where that leaves a choice, by likelihood."""
    r, reference = normal.problem.r, normal.problem.reference
    # Any two rewards take two values, so other values than 0 and 1 must also repeat.
    if np.isin(r, (0, 1)).all() or (np.isin(r, (r.min(), r.max())).all() and len(r) != 2):
        return _diagnose(rows, replace(reference, family="bernoulli"))
    zeros = np.mean(r == 0) >= ZERO_SHARE
    tails = normal.tails() if r.min() >= 0 else None
    if r.min() < 0 or not (zeros or tails):
        return normal
    whole = (r == r.round()).all()
    families = ["negative_binomial"] * int(whole)
    # A density is no match for a mass where a few small values carry it all.
    if not (whole and np.median(r[r > 0]) < 10):
        families += ["hurdle_lognormal", "hurdle_gamma"]
    if tails and tails.remedy and not zeros:
        families.append(tails.remedy["family"])
    options = [_diagnose(rows, replace(reference, family=family)) for family in families]
    best = max(options, key=lambda o: o.problem.family.logpdf(r, o.pilot.values).sum())
    # Ratings, say, fit none of these, and have no tail that least squares need fear.
    return normal if not tails and best.shape() else best
