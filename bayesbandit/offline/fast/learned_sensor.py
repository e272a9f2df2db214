"""The part of a fast form that learns the sensor, from the observations' second moments.

The likelihood sees A only through A Aᵀ. So A is sampled as U B, with U fixed and orthogonal and B
lower triangular, under the density that independent normal entries of A give B (Bartlett's).
"""

import numpy as np
import pytensor.tensor as pt

from bayesbandit.offline import priors
from bayesbandit.offline.fast import given_y
from bayesbandit.offline.priors import Tensor
from bayesbandit.offline.sampling.nuts import Graph, Target
from bayesbandit.offline.sensors.sensing import Sensing


def add(target: Target, sensing: Sensing) -> None:
    """Give the target the sensor's parameters, with the features scaled to unit variance."""
    sensor, count = sensing.estimate, len(sensing.seen)
    sd, size = np.sqrt(np.diag(sensing.seen_cov)), sensor.context_dim
    correlation = sensing.seen_cov / np.outer(sd, sd)
    # U holds the estimate's own axes, so that B is nearly diagonal and its entries uncorrelated.
    axes, strength, _ = np.linalg.svd(sensor.A @ sensor.context_root / sd[:, None])
    total = np.diag(axes.T @ correlation @ axes)
    row, column = np.tril_indices(len(sd), -1, size)
    target.data |= {"axes_of_y": axes, "correlation": correlation, "obs_sd": sd}
    target.data |= {"views": float(count), "row": row, "column": column}
    below_sd = np.sqrt(total[row] * total[column] / count) / strength[column]
    target.free("below", np.zeros(len(row)), below_sd.clip(max=size**-0.5))
    diagonal_sd = total[:size] / strength**2 / np.sqrt(2 * count)
    target.free("diagonal", np.log(strength), diagonal_sd.clip(max=given_y.LOG_SD))
    noise_sd = np.diag(sensor.noise_root) / sd
    if sensing.kind == "factors":
        target.free(
            "sensor_sd", np.log(noise_sd), (noise_sd**-2 / np.sqrt(count)).clip(max=given_y.LOG_SD)
        )
    else:
        target.data["sensor_sd"] = noise_sd


def declare(graph: Graph, factors: bool, mu: Tensor) -> tuple[Tensor, Tensor]:
    """Add the observations' likelihood. Returns Dᵀμ and μᵀCμ for each block."""
    data, sd = graph.data, graph.data["obs_sd"]
    diagonal, size = given_y.positive(graph, "diagonal"), mu.shape[1]
    steps = pt.arange(size)
    lower = pt.zeros((sd.size, size))[data["row"], data["column"]].set(graph.free["below"])
    lower = lower[steps, steps].set(diagonal)
    graph.prior("A", priors.STANDARD, lower * pt.sqrt(size))
    graph.add((size - 1 - steps) * graph.free["diagonal"])
    A = data["axes_of_y"] @ lower
    if factors:
        noise_sd = given_y.positive(graph, "sensor_sd")
        graph.prior("sensor_sd", priors.share_prior(1.0), noise_sd)
        graph.kept["sensor_sd"] = noise_sd * sd
    else:
        noise_sd = data["sensor_sd"]
    graph.kept["A"] = A * sd[:, None]

    cov = A @ A.T + pt.eye(sd.size) * noise_sd**2
    inverse = pt.linalg.inv(cov)
    graph.add(
        -data["views"] / 2 * (pt.linalg.slogdet(cov)[1] + (inverse * data["correlation"]).sum())
    )
    effect = mu if factors else (mu * sd) @ A  # of each independent component on r
    cross = effect @ A.T  # Cov(r, y)
    slopes = cross @ inverse
    return slopes / sd, (effect**2).sum(1) - (cross * slopes).sum(1)
