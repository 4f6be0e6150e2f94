"""NumPyro's NUTS on the weights' logits, started and shaped by Laplace's approximation."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import hmc

from nlj.data.cells import Cells
from nlj.integration.diagnostics import diagnose, in_threads, mixing_checks, more_draws
from nlj.integration.draws import CHAINS, Draws
from nlj.kernels.blocks import Leaf, bucket
from nlj.kernels.derivatives import TINY
from nlj.kernels.gates import Gate
from nlj.model.evaluation import chances
from nlj.model.priors import Beta
from nlj.model.structure import Structure
from nlj.progress import progress_bar

WARM_UP = BATCH = 250
MAX_R_HAT, MIN_EFFECTIVE_DRAWS = 1.01, 400


class _Data(NamedTuple):
    on: Leaf
    """`[feature, cell]`"""
    events: Leaf
    misses: Leaf
    """For each cell; for a plain noisy-OR, for each feature, since those trials are then one linear term."""
    shapes: Leaf
    centre: Leaf
    spread: Leaf
    """NUTS moves z, and the logits are centre + spread·z."""


def sample(
    structure: Structure, cells: Cells, priors: Sequence[Beta], mode: np.ndarray, curvature: np.ndarray, options: Draws
) -> tuple[np.ndarray, np.ndarray]:
    """Draws `[chain, draw, weight]` and their divergences, once the chains have mixed.

    `mode` maximises the density of the logits, where `curvature` is minus its Hessian in the weights.
    """
    plain = structure.tree is None and bool((structure.gate == Gate.OR).all())
    on, events, misses = cells.on, cells.events[:, 0], (cells.trials - cells.events)[:, 0]
    if plain:
        on, events, misses = on[events > 0], events[events > 0], np.einsum("cf,c->f", on, misses)
    padding = bucket(max(len(on), 8), 8) - len(on)
    values, vectors = np.linalg.eigh(curvature * np.outer(mode * (1 - mode), mode * (1 - mode)))
    data = _Data(
        np.pad(on, ((0, padding), (0, 0))).T.astype(float),
        np.pad(events, (0, padding)),
        np.pad(misses, (0, 0 if plain else padding)),
        np.array([(prior.a, prior.b) for prior in priors]).T,
        np.log(mode) - np.log1p(-mode),
        (vectors / np.sqrt(values.clip(0.1))) @ vectors.T,
    )
    model = None if plain else structure
    with jax.enable_x64(True):
        data = jax.device_put(data)
        states = [_start(model, data, key) for key in jax.random.split(jax.random.key(options.seed), CHAINS)]
        advance = _advance.lower(model, data, states[0]).compile()  # once, before the threads ask for it

    def run(chain: int) -> Any:
        states[chain], batch = advance(data, states[chain])
        return batch

    batches: list[Any] = []
    wanted: int | None = options.draws
    with progress_bar(options.progress) as bar:
        task = bar.add_task("Sampling")
        while wanted is not None:
            while len(batches) * BATCH < WARM_UP + wanted:
                batches.append(in_threads(run))
                bar.update(task, completed=len(batches) * BATCH, total=WARM_UP + wanted)
            draws, diverging = (np.concatenate(field, 1)[:, WARM_UP:] for field in zip(*batches, strict=True))
            summary = diagnose(dict(zip(structure.terms(), np.moveaxis(draws, 2, 0), strict=True)))
            wanted = more_draws(mixing_checks(summary, diverging, MAX_R_HAT, MIN_EFFECTIVE_DRAWS), wanted, options)
    return draws, diverging


def _energy(structure: Structure | None, data: _Data, z: Array) -> Array:
    logits = data.centre + data.spread @ z
    log_w, log_keep = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    log_prior = data.shapes[0] @ log_w + data.shapes[1] @ log_keep  # with the logit's Jacobian
    if structure is None:
        p = -jnp.expm1(log_keep @ data.on)
        return -(log_prior + data.misses @ log_keep + data.events @ jnp.log(jnp.maximum(p, TINY)))
    log_p, log_q = (jnp.log(jnp.maximum(x, TINY)) for x in chances(structure, jnp.exp(log_w), data.on))
    return -(log_prior + data.events @ log_p + data.misses @ log_q)


def _kernels(structure: Structure | None, data: _Data, key: Array) -> tuple[Any, Any]:
    start, step = hmc(partial(_energy, structure, data), algo="NUTS")
    position_key, chain_key = jax.random.split(key)
    position = jax.random.uniform(position_key, data.centre.shape, minval=-2, maxval=2)
    return start(position, WARM_UP, step_size=0.3, target_accept_prob=0.85, rng_key=chain_key), step


@partial(jax.jit, static_argnums=0)
def _start(structure: Structure | None, data: _Data, key: Array) -> Any:
    return _kernels(structure, data, key)[0]


@partial(jax.jit, static_argnums=0)
def _advance(structure: Structure | None, data: _Data, state: Any) -> tuple[Any, tuple[Array, Array]]:
    _, step = _kernels(structure, data, state.rng_key)

    def one(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        state = step(state)
        return state, (jax.nn.sigmoid(data.centre + data.spread @ state.z), state.diverging)

    return lax.scan(one, state, length=BATCH)
