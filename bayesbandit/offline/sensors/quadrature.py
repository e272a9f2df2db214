"""Integrate a reward's distribution over a normal uncertainty in its linear predictor.

Only operators are used, so the same code serves NumPy arrays and PyTensor variables.
"""

from typing import Any

import numpy as np

from bayesbandit.offline.families import Values

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
# Log precisions, in their own SDs. The long side reaches outliers thousands of scales away.
_LOG_PRECISION = 0.9 * np.arange(-19, 6)
MOST_NODES = len(_LOG_PRECISION)


def integrate(family: str, p: Values, var: Any, log_softmax: Any) -> tuple[str, Values, Any]:
    """The reward as a mixture, when `p.location` is itself normal with variance `var`.

    Returns the components' family, their parameters and their log weights, along a new last axis.
    """
    location, var = p.location[..., None], var[..., None]
    if family == "bernoulli":
        return family, Values(location + var**0.5 * _POINTS), np.log(_WEIGHTS / _WEIGHTS.sum())
    noise, log_weight = p.scale[..., None] ** 2, np.zeros(1)
    if family == "student_t":  # a normal whose precision is Gamma(ν/2, ν/2)
        half = p.nu[..., None] / 2
        log_precision = _LOG_PRECISION / half**0.5
        precision = np.e**log_precision
        noise, log_weight = noise / precision, log_softmax(half * (log_precision - precision), -1)
    return "normal", Values(location, scale=(noise + var) ** 0.5), log_weight
