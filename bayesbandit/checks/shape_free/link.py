"""Whether a bend is that of a link: the mean is a curve of one straight predictor.

Another model's fitted mean is tested as a column (Davidson and MacKinnon 1981, Econometrica
49:781). That mean has seen each row's own noise, so the model must also win in cross-validation.
"""

from typing import NamedTuple

import numpy as np

from bayesbandit.checks import thresholds
from bayesbandit.checks.findings import Finding
from bayesbandit.checks.scores import MOST_LEVERAGE, Residuals
from bayesbandit.checks.shape_free.straight import Straight, straight_fit
from bayesbandit.checks.structure import BUMP_ADVANTAGE, Option, where
from bayesbandit.grouping import entry
from bayesbandit.links import LINKS
from bayesbandit.offline.problem import Problem
from bayesbandit.validate import Array

AT_BOUND = 0.01  # Rewards are bounded if this share of them lies at each end of their range.
SHARE_OF_BEND = 0.5  # A link costs no coefficient, so need explain only this much of a named bend.
# A row's own noise biases Ramsey's test by up to 1.4 p / √χ² SDs, for p features whose signal has
# that χ² in an arm. So the χ² must be this many times p².
LEAST_SIGNAL = 4
TAIL = 0.001  # The predictor levels off past these quantiles, so that no wild row decides.


class Candidate(NamedTuple):
    """A link, and by how many noise variances it lowers the squared error; None if not fitted."""

    finding: Finding
    gain: float | None


class LinkTest:
    """For `mean_structure`, on the residuals of a `straight` fit under `link`."""

    def __init__(self, problem: Problem, link: str, straight: Straight) -> None:
        self.problem, self.straight, self.index = problem, straight, _Index(problem, straight)
        suited = _suited_links(problem.r) if link == "identity" and problem.terms.varying else []
        self.candidates = [self._named(*each) for each in suited]
        size = len(problem.terms.varying)
        if size > 1 and self.index.signal > LEAST_SIGNAL * size**2:
            detail = "the mean reward is a curve of its own linear predictor"
            self.candidates.append(
                Candidate(Finding("wrong_link", detail, {}, self.index.powers), None)
            )

    def __call__(self, residuals: Residuals, bend: Option | None) -> Option | None:
        rival = bend.test.excess if bend else 0.0
        for finding, gain in sorted(self.candidates, key=lambda each: -(each.gain or 0)):
            assert finding.columns
            columns = finding.columns(*where(self.problem))
            if gain is None:
                test = residuals.test(columns)
                wins = test.excess > BUMP_ADVANTAGE * rival
            else:  # A link is the same in all arms.
                test, wins = residuals.test_alike(columns), gain > SHARE_OF_BEND * rival
            # A gain makes a named link's test one-sided.
            if wins and test.p_value < thresholds.TEST_LEVEL * (1 if gain is None else 2):
                return Option(min(test, bend.test if bend else test, key=lambda t: t.rank), finding)
        return bend

    def _named(self, name: str, low: float, span: float) -> Candidate:
        problem, inverse = self.problem, LINKS[name].inverse
        index = _Index(problem, straight_fit(problem, name, (problem.r - low) / span))

        def columns(y: Array, arm: Array, at: Array) -> Array:
            return low + span * inverse(index(y, arm))[:, None]

        curved = low + span * inverse(index.left_out.clip(*index.range))
        straight = self.straight.residual / self.straight.root_weight / (1 - self.index.leverage)
        lowered = (straight**2 - (problem.r - curved) ** 2) * self.straight.root_weight**2
        gain = problem.rows.weights @ (lowered / self.straight.var[problem.block])
        detail = f"the mean reward follows a {name} link, and not a straight line"
        return Candidate(Finding("wrong_link", detail, {}, columns, name), float(gain))


def _suited_links(r: Array) -> list[tuple[str, float, float]]:
    """Each link that these rewards allow, with the low end and the span of its range."""
    low, high = r.min(), r.max()
    at_ends = np.mean(r == low), np.mean(r == high)
    if low == high:
        return []
    if np.isin(r, (low, high)).all():
        return [("logit", low, high - low)]
    links = [("log", 0.0, 1.0)] if low >= 0 else []
    if low >= 0 and high <= 1:
        return [("logit", 0.0, 1.0), *links]
    return [("logit", low, high - low), *links] if min(at_ends) >= AT_BOUND else links


class _Index:
    """A fit's linear predictor. Leaving a row out moves its own by −h e / (1 − h), for leverage h
    and working residual e (Pregibon 1981, Annals of Statistics 9:705)."""

    def __init__(self, problem: Problem, fit: Straight) -> None:
        self.mean, y = fit.mean, problem.rows.chosen
        leverage = problem.rows.weights * fit.root_weight**2
        for members, factor in zip(problem.members, fit.factor, strict=True):
            leverage[members] *= ((y[members] @ factor.T) ** 2).sum(1)
        self.leverage = leverage = leverage.clip(max=MOST_LEVERAGE)
        own = leverage / (1 - leverage) * fit.residual / fit.root_weight
        fitted = np.vecdot(y, fit.mean[problem.block])
        self.left_out, self.range = fitted - own, np.quantile(fitted, [TAIL, 1 - TAIL])
        played = [
            (rows, var) for rows, var in zip(problem.members, fit.var, strict=True) if len(rows)
        ]
        weight = problem.rows.weights * fit.root_weight**2
        self.signal = np.mean(
            [weight[rows].sum() * fitted[rows].var() / var for rows, var in played]
        )

    def __call__(self, y: Array, arm: Array) -> Array:
        return np.vecdot(y, self.mean[entry(arm, len(self.mean))]).clip(*self.range)

    def powers(self, y: Array, arm: Array, at: Array) -> Array:
        """Its square and cube, as in Ramsey's test (1969, JRSS B 31:350)."""
        z = (self(y, arm) - self.range.mean()) / (np.ptp(self.range) or 1.0)
        return np.column_stack([z * z, z * z * z])
