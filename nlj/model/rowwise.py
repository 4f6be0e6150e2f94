"""One circuit on rows of its causes, for JAX to differentiate. The rows share their weights, or each has its own."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.likelihood import outcomes
from nlj.likelihood.circuits import Weights, chances, log_chances, precise_log
from nlj.likelihood.gates import Chance, Gate
from nlj.model.lowering import features_by_literals, features_in_states, features_on, layout_of, state_numbers
from nlj.model.structure import Structure
from nlj.util.backend import Number, namespace
from nlj.util.operations import matmul

_SHORT_CHAIN = 48
"""Gates. With more, and one set of weights, their runs are quicker as matrix products."""
_ROWS_A_STATE = 4
_ROWS_A_COPY = 2**10
"""So many rows look up one copy of a table. A gradient adds them one by one, and a longer float32 sum would drift."""
_LEAST_PLAIN = 0.6
"""A chance over the smallest normal number to this power has lost nothing to an underflow, nor has its gradient."""


def in_rows(structure: Structure, leaf: Number, on: Number, kernel: Any = chances, is_logits: bool = False) -> Chance:
    """`chances` or `log_chances`, from `on[feature, row]` and the weights `leaf[feature]` or `leaf[row, feature]`."""
    xp, is_shared = namespace(leaf, on), leaf.ndim == 1
    lift = Weights.of_logits if is_logits else Weights.of if xp is np else Weights.differentiable
    # Rows that have their own weights are problems, of one cell each.
    weights, on = (lift(leaf[:, None]), on[..., None]) if is_shared else (lift(leaf.T), on[:, None])
    layout = layout_of(structure, has_runs=is_shared)
    found = kernel(layout, on.astype(leaf.dtype), weights, xp.zeros((0, weights.p.shape[1]), leaf.dtype))
    return Chance(*(x[:, 0] if is_shared else x[0] for x in found))


def probability(structure: Structure, weights: Number, x: Number) -> Number:
    return in_rows(structure, weights, features_on(structure, x)).p


def log_probabilities(structure: Structure, weights: Array, x: Array) -> tuple[Array, ...]:
    """Those of the effect's presence and of its absence."""
    return tuple(_log_probability(structure, weights, False, x, jnp.full(len(x), y)) for y in (True, False))


@lru_cache(maxsize=64)
def bound(kernel: Callable[..., Any], structure: Structure) -> Callable[..., Any]:
    """The same function for the same structure, so that it is compiled once."""
    return partial(kernel, structure)


@lru_cache(maxsize=64)
def broadcasting(structure: Structure, is_logits: bool) -> Callable[[Array, Array, Array | None], Array]:
    """A kernel of the weights, the causes and the effect, over any leading axes. With no effect, it gives P(effect)."""

    def kernel(leaf: Array, x: Array, effect: Array | None) -> Array:
        batch = jnp.broadcast_shapes(leaf.shape[:-1], x.shape[:-1], jnp.shape(effect) if effect is not None else ())

        def by_row(array: Array) -> Array:
            return jnp.broadcast_to(array, (*batch, array.shape[-1])).reshape(math.prod(batch), array.shape[-1])

        leaf, x = leaf.ravel() if math.prod(leaf.shape[:-1]) == 1 else by_row(leaf), by_row(x)
        checked = [x]
        if effect is None:
            found = in_rows(structure, leaf, features_on(structure, x), is_logits=is_logits).p
        else:
            checked.append(effect := by_row(effect[..., None]))
            found = _log_probability(structure, leaf, is_logits, x, effect[:, 0] != 0)
        for values in (each for each in checked if each.dtype != bool):
            found = jnp.where(((values.T == 0) | (values.T == 1)).all(0), found, jnp.nan)
        return found.reshape(batch)

    return kernel


def _log_probability(structure: Structure, leaf: Array, is_logits: bool, x: Array, is_present: Array) -> Array:
    """Where the rows far outnumber the states of the causes, each state is worked out once and looked up."""
    states = 2 ** x.shape[1]
    if leaf.ndim == 1 and states <= min(_ROWS_A_COPY, len(x) // _ROWS_A_STATE):
        on = features_in_states(structure, jnp.arange(states))
        by_state = jnp.concatenate(in_rows(structure, leaf, on, log_chances, is_logits))
        copy = jnp.arange(len(x)) // _ROWS_A_COPY
        places = (2 * copy + ~is_present) * states + state_numbers(x).astype(copy.dtype)
        return jnp.tile(by_state, -(-len(x) // _ROWS_A_COPY))[places]

    if leaf.ndim == 1 and layout_of(structure).is_one_run:
        return _at_any_scale(structure, is_logits, leaf, x, is_present)
    if structure.tree is None and structure.size and (leaf.ndim > 1 or structure.size <= _SHORT_CHAIN):
        return _of_chain(structure, is_logits, leaf, x, is_present)
    p, q = in_rows(structure, leaf, features_on(structure, x), is_logits=is_logits)
    # The rare branch keeps nothing for the gradient, or the usual one would have to fill that with zeros.
    scaled = partial(jax.checkpoint(partial(_at_any_scale, structure, is_logits)), leaf, x, is_present)
    return _log_unless_tiny(Chance(jnp.where(is_present, p, q), jnp.where(is_present, q, p)), scaled)


def _at_any_scale(structure: Structure, is_logits: bool, leaf: Array, x: Array, is_present: Array) -> Array:
    return jnp.where(is_present, *in_rows(structure, leaf, features_on(structure, x), log_chances, is_logits))


def _is_plain(chances: Array) -> Array:
    return (chances > jnp.finfo(chances.dtype).tiny ** _LEAST_PLAIN).all()


def _log_unless_tiny(chance: Chance, otherwise: Callable[[], Array]) -> Array:
    return lax.cond(_is_plain(chance.p), lambda: precise_log(*chance), otherwise)


def _gates(structure: Structure, is_logits: bool, leaf: Array, x: Array) -> outcomes.Gates:
    weights = _both_chances(leaf[:, None] if leaf.ndim == 1 else leaf.T, is_logits)
    return outcomes.Gates(structure.gate == Gate.OR, features_by_literals(structure, x), weights)


def _both_chances(leaf: Array, is_logits: bool) -> Chance:
    return Chance(jax.nn.sigmoid(leaf), jax.nn.sigmoid(-leaf)) if is_logits else Chance(leaf, 1 - leaf)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _of_chain(structure: Structure, is_logits: bool, leaf: Array, x: Array, is_present: Array) -> Array:
    gates = _gates(structure, is_logits, leaf, x)
    chance = Chance(*(outcomes.forward(gates, own)[0] for own in (is_present, ~is_present)))
    return _log_unless_tiny(chance, partial(_at_any_scale, structure, is_logits, leaf, x, is_present))


@_of_chain.defjvp
def _with_derivative(structure: Structure, is_logits: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    leaf, x, is_present = primals
    gates = _gates(structure, is_logits, leaf, x)
    chance, before = outcomes.forward(gates, is_present)

    def plain() -> Array:
        slopes = outcomes.log_slopes(gates, is_present, chance, before)
        return slopes * (gates.weights.p * gates.weights.q) if is_logits else slopes

    def scaled() -> Array:
        by_row = jnp.broadcast_to(leaf, (len(x), structure.size))
        return jax.grad(lambda own: _at_any_scale(structure, is_logits, own, x, is_present).sum())(by_row).T

    slopes = lax.cond(_is_plain(chance), plain, scaled)
    derivative = matmul(tangents[0], slopes) if leaf.ndim == 1 else (tangents[0] * slopes.T).sum(1)
    return _of_chain(structure, is_logits, *primals), derivative
