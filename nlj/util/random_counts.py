"""Random counts and weights. A data set has a key of its own, so it is the same in any batch, on any worker."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

MOST_INVERTED = 64
"""Up to this many trials, walking the distribution function in one fused loop beats rejection."""
_BLOCK = 2**13


def data_set_key(seed: ArrayLike, condition: ArrayLike, replicate: ArrayLike) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), condition), replicate)


def binomial(key: Array, trials: ArrayLike, p: Array, most: int) -> Array:
    """Events in each cell of `p[cell]`, where no cell has more than `most` trials."""
    n = jnp.broadcast_to(trials, p.shape).astype(p.dtype)
    if len(p) <= _BLOCK:
        return _one_block(key, n, p, most)
    blocks = [jnp.pad(x, (0, -len(p) % _BLOCK)).reshape(-1, _BLOCK) for x in (n, p)]
    keys = jax.random.split(key, len(blocks[0]))
    return lax.map(lambda block: _one_block(block[0], block[1], block[2], most), (keys, *blocks)).ravel()[: len(p)]


def _one_block(key: Array, n: Array, p: Array, most: int) -> Array:
    if most > MOST_INVERTED:
        return jax.random.binomial(key, n, p.clip(0, 1), dtype=p.dtype).astype(jnp.int32)
    # Count the rarer outcome, so that the first mass cannot underflow.
    rare = jnp.minimum(p, 1 - p).clip(0)
    left = jax.random.uniform(key, p.shape, p.dtype)
    mass = jnp.exp(n * jnp.log(1 - rare))
    odds = rare / (1 - rare)
    count = jnp.zeros_like(p)
    for k in range(most):
        left -= mass
        count += left >= 0
        mass *= odds * ((n - k) * (1 / (k + 1)))
    count = jnp.minimum(count, n)
    return jnp.where(p > 0.5, n - count, count).astype(jnp.int32)


def weights_from_priors(key: Array, priors: np.ndarray) -> Array:
    """Draw weights from `priors[4, weight]`: a Beta's shapes, and the masses on 0 and 1."""
    a, b, zero, one = priors
    ends_key, body_key = jax.random.split(key)
    if ((a == 1) | (b == 1)).all():  # the quantiles are then a power, and JAX's sampler takes seconds to compile
        body = jax.random.uniform(body_key, a.shape) ** (1 / (a * b))
        body = jnp.where(b == 1, body, 1 - body)
    else:
        body = jax.random.beta(body_key, a, b)
    place = jax.random.uniform(ends_key, a.shape)
    return jnp.where(place < zero, 0, jnp.where(place >= 1 - one, 1, body))
