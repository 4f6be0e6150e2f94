"""What a gate does to a probability. Nothing else in nlj knows."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from nlj.util.backend import Number, namespace


class Gate(IntEnum):
    """How an operand joins the chain to its left. `!A` is a chain of the one link OR_NOT."""

    OR = 0
    AND_NOT = 1
    AND = 2
    OR_NOT = 3
    EITHER = 4


class Chance(NamedTuple):
    """A probability and its complement, carried together so that neither is ever found by subtraction.

    Where only p is wanted, q may be None.
    """

    p: Number
    q: Number


class Affine(NamedTuple):
    """What gates do to the chain on their left: with chance `keep` nothing, and otherwise they decide the effect."""

    keep: Number
    decided: Chance
    """The chances that they set it, and that they clear it."""

    def __call__(self, chain: Chance) -> Chance:
        p, q = self.decided
        return Chance(self.keep * chain.p + p, None if q is None else self.keep * chain.q + q)

    def then(self, later: "Affine") -> "Affine":
        return Affine(self.keep * later.keep, later(self.decided))

    def from_zero(self) -> Chance:
        p, q = self.decided
        return Chance(p, None if q is None else self.keep + q)


class Link(NamedTuple):
    """One step of a chain. For `Gate.EITHER`, `polarity` is the state that is on when the gate is generative."""

    gate: Gate
    operand: "Expression"
    polarity: int | None = None


Expression: TypeAlias = int | tuple[Link, ...]
"""The index of a hidden state, or a chain that starts from the constant 0."""


def hidden_state(feature: Number, weight: Chance) -> Chance:
    """The chance that a feature's hidden state fires, where `feature` is 1 if it is on and 0 if not."""
    return Chance(feature * weight.p, feature * weight.q + (1 - feature))


def is_generative(gate: Number) -> Number:
    return (gate == Gate.OR.value) | (gate == Gate.OR_NOT.value)


def is_negated(gate: Number) -> Number:
    """Whether the gate acts when its operand is false."""
    return (gate == Gate.AND.value) | (gate == Gate.OR_NOT.value)


def gate_map(generative: Number, acts: Chance) -> Affine:
    """A gate that, when it acts, sets the effect if `generative` is 1 and clears it if that is 0."""
    return Affine(acts.q, Chance(acts.p * generative, acts.p * (1 - generative)))


def evaluate(expression: Expression, states: Sequence[Chance]) -> Chance:
    """The chance that `expression` is true, given independent `states` that broadcast together."""
    repeated = repeated_states(expression)

    def given(values: Sequence[Number]) -> Chance:
        settled = {state: Chance(value, 1 - value) for state, value in zip(repeated, values, strict=True)}
        return _read_once(expression, [settled.get(i, state) for i, state in enumerate(states)])

    return condition([states[state] for state in repeated], given)


def factors(expression: Expression, states: Sequence[Chance]) -> tuple[list[Number], list[Number]]:
    """`evaluate`'s p and q as products. A chain's last gate makes one of them two factors, each of fewer states."""
    if (
        isinstance(expression, int)
        or len(expression) < 2
        or expression[-1].polarity is not None
        or repeated_states(expression)
    ):
        p, q = evaluate(expression, states)
        return [p], [q]
    gate, operand, _ = expression[-1]
    chain, right = _read_once(expression[:-1], states), _read_once(operand, states)
    acts = Chance(right.q, right.p) if is_negated(gate) else right
    if is_generative(gate):
        return [acts.q * chain.p + acts.p], [acts.q, chain.q]
    return [acts.q, chain.p], [acts.q * chain.q + acts.p]


def _read_once(expression: Expression, states: Sequence[Chance]) -> Chance:
    if isinstance(expression, int):
        return states[expression]
    chain = Chance(0.0, 1.0)
    for position, (gate, operand, polarity) in enumerate(expression):
        right = _read_once(operand, states)
        acts = Chance(right.q, right.p) if is_negated(gate) else right
        if polarity is not None:
            chain = gate_map(states[polarity].p, acts)(chain)
        elif is_generative(gate):
            chain = Chance(acts.q * chain.p + acts.p, acts.q * chain.q) if position else acts
        else:
            chain = Chance(acts.q * chain.p, acts.q * chain.q + acts.p)
    return chain


def condition(repeated: Sequence[Chance], given: Callable[[Sequence[Number]], Chance]) -> Chance:
    """Sum over the values of states that a circuit reads twice: given these, its parts are independent again."""
    if not repeated:
        return given([])
    leaves = jax.tree.leaves(repeated)
    xp = namespace(*leaves)
    dtype = np.result_type(leaves[0])

    def term(index: Number) -> Chance:
        values = [xp.asarray(index >> bit & 1, dtype) for bit in range(len(repeated))]
        weight = reduce(
            operator.mul, (p * value + q * (1 - value) for (p, q), value in zip(repeated, values, strict=True))
        )
        return Chance(*(weight * part for part in given(values)))

    def add(total: Chance, index: Number) -> tuple[Chance, None]:
        return Chance(*map(operator.add, total, term(index))), None

    if xp is np:
        return reduce(lambda total, index: add(total, index)[0], range(1, 2 ** len(repeated)), term(0))
    return lax.scan(add, term(0), jnp.arange(1, 2 ** len(repeated)), unroll=len(repeated) == 1)[0]


def log_likelihood(chance: Chance, events: Number, misses: Number) -> Number:
    """The log-probability of one sequence of trials with these counts, where 0·log 0 is 0."""
    return times_log(events, chance.p) + times_log(misses, chance.q)


def times_log(count: Number, probability: Number) -> Number:
    """count·log(probability), with log 0 a finite number so low that its exponential is still exactly 0.

    `xlogy` would take each logarithm once for every count, and a `where` stops XLA from vectorising the loop.
    """
    xp = namespace(probability)
    with np.errstate(divide="ignore"):
        return count * xp.maximum(xp.log(probability), log_zero(probability.dtype))


def log_or_minus_infinity(probability: Number) -> Number:
    """A log that JAX can differentiate: at 0 its gradient is 0 rather than NaN, which would spread to every value."""
    return jnp.where(probability == 0, -jnp.inf, jnp.log(jnp.where(probability == 0, 1, probability)))


def finite_log(probability: Number) -> Number:
    """With `log_zero` at 0, where the gradient is then 0. It can be multiplied by 0, and subtracted from itself."""
    xp = namespace(probability)
    is_zero = probability <= 0
    return xp.where(is_zero, log_zero(probability.dtype), xp.log(xp.where(is_zero, 1, probability)))


@lru_cache
def epsilon(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps)


@lru_cache
def box(dtype: np.dtype) -> tuple[float, float]:
    """The weights that stand for 0 and 1 in a search, so that likelihoods stay finite and can still be compared."""
    eps = epsilon(dtype)
    return eps**1.25, 1 - 4 * eps


def inside_box(weights: Number) -> Number:
    return weights.clip(*box(weights.dtype))


@lru_cache
def log_zero(dtype: DTypeLike) -> float:
    return float(jnp.finfo(dtype).min) / 2**48


def with_true_zeros(logs: Number) -> Number:
    """−∞ in place of the logs that have `log_zero` in them."""
    return namespace(logs).where(logs > log_zero(logs.dtype) / 2, logs, -np.inf)


def states_read(expression: Expression) -> Iterator[int]:
    """Every state that `expression` reads, as often as it does."""
    if isinstance(expression, int):
        yield expression
        return
    for _, operand, polarity in expression:
        yield from states_read(operand)
        if polarity is not None:
            yield polarity


@lru_cache(maxsize=4096)
def repeated_states(expression: Expression) -> tuple[int, ...]:
    return tuple(state for state, count in Counter(states_read(expression)).items() if count > 1)


def renumber(expression: Expression, new_index: Callable[[int], int]) -> Expression:
    if isinstance(expression, int):
        return new_index(expression)
    return tuple(
        Link(gate, renumber(operand, new_index), None if polarity is None else new_index(polarity))
        for gate, operand, polarity in expression
    )
