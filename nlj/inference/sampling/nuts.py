"""NumPyro's No-U-Turn sampler (NUTS) on the weights' logits, centred and shaped by Laplace's approximation."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import hmc

from nlj.inference.optimise.laplace import Gaussians
from nlj.inference.optimise.modes import PseudoCounts
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import inside_box
from nlj.likelihood.protocol import Curvature, Likelihood
from nlj.util.backend import Number

_WARM_UP = 250
_LEAST_PRECISION = 0.1
"""Any direction in the logits has at least this precision: about what the prior alone gives."""


class Target(NamedTuple):
    likelihood: Likelihood
    prior: PseudoCounts
    polarities: Number
    centre: Number
    spread: Number
    """NUTS moves z, and the logits are centre + spread·z."""

    @classmethod
    def around(cls, mode: Gaussians, likelihood: Likelihood, prior: PseudoCounts) -> "Target":
        weights = mode.weights[0]
        slope = weights * (1 - weights)
        values, vectors = np.linalg.eigh(mode.curvature[0] * np.outer(slope, slope))
        spread = (vectors / np.sqrt(values.clip(_LEAST_PRECISION))) @ vectors.T
        return cls(likelihood, prior, mode.polarities[:1].T, np.log(weights / (1 - weights)), spread)

    def chain(self, seed: int, length: int) -> Iterator[tuple[Array, Array]]:
        """Batches of `weights[draw, weight]`, with whether each step diverged."""
        target = jax.device_put(self)
        state = _start(target, jax.random.key(seed))
        for batch in count():
            state, draws = _advance(target, state, length)
            if batch * length >= _WARM_UP:
                yield draws


def _kernels(target: Target, key: Array) -> tuple[Any, Any]:
    def with_gradient(z: Array) -> tuple[Array, Array]:
        logits = (target.centre + target.spread @ z)[:, None]
        p, q = (inside_box(jax.nn.sigmoid(x)) for x in (logits, -logits))
        at = target.likelihood.derivatives(Weights.of(p, q), target.polarities, jnp.zeros(1, int), Curvature.NONE)
        # The prior's own part is taken in the logits, which reach further than the box.
        events, misses, tilt = target.prior
        log_prior = events * jax.nn.log_sigmoid(logits) + misses * jax.nn.log_sigmoid(-logits) + tilt * p
        gradient = (at.gradient + tilt) * p * q + events * q - misses * p
        return -(at.value[0] + log_prior.sum()), -gradient[:, 0] @ target.spread

    energy = jax.custom_vjp(lambda z: with_gradient(z)[0])
    energy.defvjp(with_gradient, lambda gradient, scale: (scale * gradient,))
    start, step = hmc(energy, algo="NUTS")
    position_key, chain_key = jax.random.split(key)
    position = jax.random.uniform(position_key, target.centre.shape, minval=-2, maxval=2)
    return start(position, _WARM_UP, step_size=0.3, target_accept_prob=0.85, rng_key=chain_key), step


@jax.jit
def _start(target: Target, key: Array) -> Any:
    return _kernels(target, key)[0]


@partial(jax.jit, static_argnums=2)
def _advance(target: Target, state: Any, length: int) -> tuple[Any, tuple[Array, Array]]:
    _, step = _kernels(target, state.rng_key)

    def one(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        state = step(state)
        return state, (jax.nn.sigmoid(target.centre + target.spread @ state.z), state.diverging)

    return lax.scan(one, state, length=length)
