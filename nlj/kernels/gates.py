"""What a gate does to a probability. Nothing else in nlj knows."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


class Gate(IntEnum):
    """How an operand joins the chain to its left."""

    OR = 0
    AND_NOT = 1
    EITHER = 2


class Chance(NamedTuple):
    """A probability and its complement, carried together so that neither is ever found by subtraction."""

    p: Array
    q: Array


class Link(NamedTuple):
    """One step of a chain. For `Gate.EITHER`, `polarity` is the state that is on when the gate is generative."""

    gate: Gate
    operand: "Expression"
    polarity: int | None = None


Expression: TypeAlias = int | tuple[Link, ...]
"""The index of a hidden state, or a chain that starts from the constant 0."""


def hidden_state(feature: Array, weight: Chance) -> Chance:
    """The chance that a feature's hidden state fires, where `feature` is 1 if it is on and 0 if not."""
    return Chance(feature * weight.p, feature * weight.q + (1 - feature))


def noisy_or(left: Chance, right: Chance) -> Chance:
    return Chance(left.p + left.q * right.p, left.q * right.q)


def noisy_and_not(left: Chance, right: Chance) -> Chance:
    return Chance(left.p * right.q, left.q + left.p * right.p)


def evaluate(expression: Expression, states: Sequence[Chance]) -> Chance:
    """The chance that `expression` is true, given independent `states` that broadcast together."""
    if isinstance(expression, int):
        return states[expression]
    zero = jnp.zeros((), states[0].p.dtype)
    chain = Chance(zero, 1 - zero)
    for position, (gate, operand, polarity) in enumerate(expression):
        right = evaluate(operand, states)
        if polarity is not None:
            chain = _mix(states[polarity], noisy_or(chain, right), noisy_and_not(chain, right))
        elif gate == Gate.AND_NOT:
            chain = noisy_and_not(chain, right)
        else:
            chain = noisy_or(chain, right) if position else right
    return chain


def _mix(choice: Chance, if_on: Chance, if_off: Chance) -> Chance:
    return jax.tree.map(lambda on, off: choice.p * on + choice.q * off, if_on, if_off)


def log_likelihood(chance: Chance, events: Array, misses: Array) -> Array:
    """The log-probability of one sequence of trials with these counts, where 0·log 0 is 0."""
    return times_log(events, chance.p) + times_log(misses, chance.q)


def times_log(count: Array, probability: Array) -> Array:
    """count·log(probability), with log 0 a finite number so low that its exponential is still exactly 0.

    `xlogy` would take each logarithm once for every count, and a `where` stops XLA from vectorising the loop.
    """
    return count * jnp.maximum(jnp.log(probability), log_zero(probability.dtype))


def log_zero(dtype: DTypeLike) -> float:
    return float(jnp.finfo(dtype).min) / 2**48


def states_of(expression: Expression) -> set[int]:
    """Every state that `expression` reads."""
    if isinstance(expression, int):
        return {expression}
    polarities = {link.polarity for link in expression if link.polarity is not None}
    return polarities.union(*(states_of(link.operand) for link in expression))


def renumber(expression: Expression, new_index: Callable[[int], int]) -> Expression:
    if isinstance(expression, int):
        return new_index(expression)
    return tuple(
        Link(gate, renumber(operand, new_index), None if polarity is None else new_index(polarity))
        for gate, operand, polarity in expression
    )
