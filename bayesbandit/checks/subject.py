"""What a check judges."""

from dataclasses import dataclass
from typing import Any, Self

import xarray as xr

from bayesbandit.errors import InputError
from bayesbandit.links import LINKS
from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.belief import Belief, as_belief, shortest
from bayesbandit.online.beliefs.forgetting import check_half_life
from bayesbandit.online.beliefs.prior import FixedPrior, Prior
from bayesbandit.online.policies.policies import logged_policy


@dataclass(frozen=True)
class Subject:
    """A belief, which is solved on the log, or a posterior that comes ready-made."""

    source: Belief | Approximation
    half_life: float | None
    origin: str  # why this one, in words

    @classmethod
    def of(cls, log: xr.Dataset, rows: Rows, given: Any, half_life: float | None) -> Self:
        """What was `given`, or else what the log records, or else the default."""
        half_life = check_half_life(half_life)
        if isinstance(given, xr.Dataset):
            given, half_life = (
                Approximation.from_dataset(given),
                half_life or given.attrs.get("half_life"),
            )
        if isinstance(given, Approximation):
            link = LINKS[given.link]
            if not link.lowest <= rows.reward.min() <= rows.reward.max() <= link.highest:
                raise InputError(
                    f"a {given.link} link needs rewards from {link.lowest:g} to {link.highest:g}, "
                    f"but the log's run from {rows.reward.min():g} to {rows.reward.max():g}"
                )
            return cls(given.matched(rows), half_life, "as given")
        if given is not None:
            return cls(as_belief(given), half_life, "as given")
        if (policy := logged_policy(log)) is not None:
            origin = "as the log records" + " but for the half-life" * bool(half_life)
            return cls(policy.belief, half_life or log.attrs.get("half_life"), origin)
        if "policies" in log.attrs:
            raise InputError(
                "the log no longer says which of its run's policies played it; keep the "
                "coordinate 'policy' when selecting, or give the prior to judge"
            )
        return cls(Belief(), half_life, "the default, as the log records none")

    def __str__(self) -> str:
        source = shortest(self.source) if isinstance(self.source, Belief) else self.source
        forgetting = f" with half_life={self.half_life:g}" if self.half_life else ""
        return f"{source!r}{forgetting}, {self.origin}"

    @property
    def belief(self) -> Belief | None:
        """None for a ready-made posterior."""
        return self.source if isinstance(self.source, Belief) else None

    @property
    def prior(self) -> Prior:
        """All that is known of its prior."""
        if isinstance(self.source, Belief):
            return self.source.prior
        return Prior(shared=self.source.shared)

    @property
    def learns_noise(self) -> bool:
        """Whether its noise SD is that of the log's own residuals."""
        return self.belief is not None and not isinstance(self.prior, FixedPrior)

    def posterior(self, rows: Rows) -> Approximation:
        """Given `rows`."""
        return self.source.solve(rows) if isinstance(self.source, Belief) else self.source
