"""What a test has found."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bayesbandit.validate import Array

# From observations (row, feature), the arms' positions and the rounds' positions in the log, to the
# columns (row, term) that a mean lacks.
type Columns = Callable[[Array, Array, Array], Array]


class Finding(NamedTuple):
    """Something in the data that a model lacks."""

    cause: str
    detail: str
    extension: Mapping[str, Any] = {}  # changes to the reference; empty if it has none to offer
    columns: Columns | None = None  # the same, for the shape-free estimate
    about: str = ""  # what the advice is to name: features, or a link
