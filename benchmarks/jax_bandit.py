"""Algorithm 1 in JAX, with the usual savings: x integrated out, one scalar draw an arm, and a
Sherman-Morrison update of the played arm alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import bayesbandit as bb
from bayesbandit.runtime import cores

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", cores())


def versions(world: bb.World, v: float, horizon: int, replicates: int) -> dict[str, Callable]:
    """Calls that return cumulative regret: on XLA's threads, and with a device for each core."""
    arms, features = world.eta.shape
    mixing = jnp.asarray(np.linalg.cholesky(world.sensor.obs_cov).T)
    eta, residual_sd = jnp.asarray(world.eta), jnp.asarray(world.residual_sd)

    def one_round(state: tuple, key: jax.Array) -> tuple:
        cov, mean = state
        z = jax.random.normal(key, (arms, features + 2))
        y = z[:, :features] @ mixing
        gain = jnp.einsum("aij,aj->ai", cov, y)
        width = (gain * y).sum(1)
        guess, value = (mean * y).sum(1), (eta * y).sum(1)
        arm = jnp.argmax(guess + v * jnp.sqrt(width) * z[:, -1])
        reward = value[arm] + residual_sd[arm] * z[arm, -2]
        step = gain[arm] / (1 + width[arm])
        cov = cov.at[arm].add(-jnp.outer(step, gain[arm]))
        mean = mean.at[arm].add(step * (reward - guess[arm]))
        return (cov, mean), (arm, reward, value.max() - value[arm])

    def one_run(key: jax.Array) -> tuple:
        start = jnp.tile(jnp.eye(features), (arms, 1, 1)), jnp.zeros((arms, features))
        _, (arm, reward, loss) = jax.lax.scan(one_round, start, jax.random.split(key, horizon))
        return arm, reward, jnp.cumsum(loss)

    keys = jax.random.split(jax.random.key(0), replicates)
    threaded, sharded = jax.jit(jax.vmap(one_run)), jax.pmap(jax.vmap(one_run))
    return {
        "JAX vmap": lambda: np.asarray(threaded(keys)[2]),
        "JAX pmap": lambda: np.asarray(sharded(keys.reshape(cores(), -1))[2]),
    }
