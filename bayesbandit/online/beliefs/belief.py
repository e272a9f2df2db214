"""A belief describes an online model. Policies, the simulator and the agent know only this."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol, Self

from numba import types
from numba.extending import intrinsic

from bayesbandit import validate
from bayesbandit.errors import InputError
from bayesbandit.logs.schema import Rows
from bayesbandit.online.beliefs.approximation import Approximation
from bayesbandit.online.beliefs.gaussian import Gaussian
from bayesbandit.online.beliefs.normal.model import Normal
from bayesbandit.online.beliefs.prior import Prior
from bayesbandit.online.beliefs.scales import ScaleSample
from bayesbandit.records import recordable, settle


class Learner(Protocol):
    """A model's state as it learns row by row: a NamedTuple, so that kernels can take it."""

    @property
    def gaussian(self) -> Gaussian:
        """The posterior of the linear predictor's coefficients, which policies act on."""

    @property
    def sample(self) -> ScaleSample:
        """Policies play at random while this lacks a scale that they would need."""

    @staticmethod
    def kernels() -> dict[str, Any]:
        """Its compiled `learn`, `upkeep` and `refresh`, which are described below."""

    def with_another_block(self) -> Self:
        """A copy in which the last block appears twice."""


class OnlineModel(Protocol):
    """What a family of beliefs provides."""

    link: str

    def solve(self, rows: Rows, prior: Prior) -> Approximation:
        """The posterior given a whole log, whose rounds count by their weights."""

    def new_learner(
        self, prior: Prior, blocks: int, features: int, intercept: int, refreshed: bool
    ) -> Learner:
        """One that has seen nothing. Unless it is to be `refreshed`, it need keep no rows."""


MODELS: dict[str, OnlineModel] = {"normal": Normal()}


@recordable
@dataclass(frozen=True, repr=False)
class Belief:
    """An online model. It goes wherever a `Prior` does, and a bare `Prior` is a "normal" one.

    Parameters
    ----------
    family
        "normal": the conjugate linear model.
    pooling
        "none" for a parameter in each arm, or "shared" for one in all. By default the prior says,
        or else the world or the log.
    prior
        `Prior()` by default.

    Examples
    --------
    >>> Belief("normal", pooling="shared") == Belief(prior=Prior(shared=True))
    True
    """

    family: str = "normal"
    _: KW_ONLY
    pooling: str | None = None
    prior: Prior = field(default_factory=Prior)

    def __post_init__(self) -> None:
        validate.one_of("family", self.family, MODELS)
        if not isinstance(self.prior, Prior):
            raise TypeError(f"prior must be a Prior, not {type(self.prior).__name__}")
        if self.pooling is not None:
            validate.one_of("pooling", self.pooling, ("none", "shared"))
        prior = pooled(self.prior, self.pooling)
        settle(self, prior=prior, pooling={None: None, False: "none", True: "shared"}[prior.shared])

    def __repr__(self) -> str:
        return f"Belief({self.family!r}, prior={self.prior!r})"

    @property
    def _model(self) -> OnlineModel:
        return MODELS[self.family]

    def solve(self, rows: Rows) -> Approximation:
        """The posterior given all of `rows`. `bayesbandit.posterior` does this for a log."""
        return self._model.solve(rows, self.prior)

    def new_learner(
        self, blocks: int, features: int, intercept: int, refreshed: bool = False
    ) -> Learner:
        """The state that updates by row. `intercept` is its position, or -1."""
        return self._model.new_learner(self.prior, blocks, features, intercept, refreshed)


def as_belief(given: Any) -> Belief:
    """A belief, from one, from a prior, or from None for the default."""
    if not isinstance(given, Belief | Prior | None):
        raise TypeError(f"expected a Belief or a Prior, not {type(given).__name__}")
    return given if isinstance(given, Belief) else Belief(prior=given or Prior())


def shortest(belief: Belief) -> Belief | Prior:
    """The bare prior, where that says it all."""
    return belief.prior if belief == Belief(prior=belief.prior) else belief


def pooled(prior: Prior, pooling: str | None) -> Prior:
    """`prior`, shared or not as `pooling` says. The two must not disagree."""
    if pooling is None:
        return prior
    if prior.shared not in (None, shared := pooling == "shared"):
        raise InputError(f"pooling={pooling!r} conflicts with the prior's shared={prior.shared}")
    return replace(prior, shared=shared)


# Within a kernel, these three call the learner's own, which its class picks at compilation.


@intrinsic
def learn(typing: Any, learner: Any, arm: Any, y: Any, reward: Any, weight: Any) -> Any:
    """Take in a reward that counts `weight` times. Gives whether `upkeep` is due at once."""
    return _own_kernel("learn", typing, learner, arm, y, reward, weight)


@intrinsic
def upkeep(typing: Any, learner: Any) -> Any:
    """Do the occasional work that `learn` left. Gives whether `refresh` is due at once."""
    return _own_kernel("upkeep", typing, learner)


@intrinsic
def refresh(typing: Any, learner: Any, rate: Any) -> Any:
    """Multiply the weight of every row so far by `rate`, and solve for the posterior again."""
    return _own_kernel("refresh", typing, learner, rate)


def _own_kernel(name: str, typing: Any, *arguments: Any) -> Any:
    """A direct call. Numba's `overload` would compile a wrapper, and all that it calls again."""
    own = types.Dispatcher(arguments[0].instance_class.kernels()[name])
    signature = own.get_call_type(typing, tuple(map(types.unliteral, arguments)), {})

    def call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.get_function(own, signature)(builder, values)

    return signature, call
