"""Sums over a tree of cliques: one pass up for the evidence's probability, and one back for all the marginals.

The pass back divides by each message, as in Hugin (Jensen, Lauritzen & Olesen 1990). An array has an axis for each
variable of its clique, of length 1 if it does not depend on that one, and the cases last. Nothing is ever subtracted.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nlj.kernels.backend import Number, namespace, put
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.gates import Chance, finite_log
from nlj.kernels.triangulation import Clique

_TINY = np.finfo(float).tiny


class Semiring(NamedTuple):
    """How probabilities are held."""

    one: float
    times: Callable[[Number, Number], Number]
    plus: Callable[[Number, Number], Number]
    total: Callable[[Number, tuple[int, ...]], Number]
    over: Callable[[Number, Number], Number]
    """Division, in which 0/0 is 0."""
    of_plain: Callable[[Number], Number]
    of_log: Callable[[Number], Number]
    plain: Callable[[Number], Number]
    log: Callable[[Number], Number]


def _same(x: Number) -> Number:
    return x


def _exp(x: Number) -> Number:
    return namespace(x).exp(x)


PLAIN = Semiring(
    1.0,
    operator.mul,
    operator.add,
    lambda x, axes: np.add.reduce(x, axes) if isinstance(x, np.ndarray) else x.sum(axes),
    lambda a, b: a / namespace(b).maximum(b, _TINY),
    _same,
    _exp,
    _same,
    finite_log,
)
LOGARITHMS = Semiring(
    0.0,
    operator.add,
    lambda a, b: namespace(a, b).logaddexp(a, b),
    log_sum_exp,
    operator.sub,
    finite_log,
    _same,
    _exp,
    _same,
)
"""Several times slower, and it cannot underflow."""


class Gate(NamedTuple):
    state: int
    """Of the clique's own variable, in which the gate acts."""
    off: tuple[slice | int, ...]
    on: tuple[slice | int, ...]
    """The halves of a message in which its noisy-OR is off and on so far."""
    link: int
    """The place of its weight."""


class Step(NamedTuple):
    """A clique, with the shapes that its arrays need."""

    own: tuple[int, ...]
    separator: tuple[int, ...]
    """Both are axes."""
    children: list[tuple[int, tuple[int, ...], tuple[int, ...]]]
    """Each child, the shape of its message here, and the axes that it lacks."""
    gates: list[Gate]


def shape_in(scope: Sequence[int], variables: Sequence[int]) -> tuple[int, ...]:
    return (*(2 if variable in variables else 1 for variable in scope), -1)


def steps_of(cliques: Sequence[Clique], gates: dict[int, list[tuple[int, int, int]]]) -> list[Step]:
    """`gates` has for each cause its state, noisy-OR and link."""
    steps = []
    for scope, own, _, children in cliques:
        shapes = [shape_in(scope, cliques[child].scope[cliques[child].own :]) for child in children]
        lacking = [tuple(axis for axis, length in enumerate(shape) if length == 1) for shape in shapes]
        acting = []
        for state, noisy_or, link in gates.get(scope[0], ()):
            before = (slice(None),) * (scope.index(noisy_or) - 1)
            acting.append(Gate(state, (*before, 0), (*before, 1), link))
        axes = tuple(range(len(scope)))
        steps.append(Step(axes[:own], axes[own:], list(zip(children, shapes, lacking, strict=True)), acting))
    return steps


class Collected(NamedTuple):
    products: list[Number]
    """Of all that each clique takes in."""
    messages: list[Number]
    log_total: Number
    """`[case]`"""
    least: Number
    """`[case]`: the log of the smallest sum over one connected part."""


def collect(
    steps: Sequence[Step], factors: Sequence[list[Number]], weights: Chance, ring: Semiring, keep: bool
) -> Collected:
    """The pass up, from each clique's `factors` and the gates' `weights[link]`. `keep` what the pass back needs."""
    products: list[Number] = []
    messages: list[Number] = []
    roots = []
    for step, own in zip(steps, factors, strict=True):
        operands = own + [messages[child].reshape(shape) for child, shape, _ in step.children]
        if len(operands) > 2:
            operands.sort(key=lambda x: x.size // x.shape[-1])  # so that the product grows late
        product = reduce(ring.times, operands)
        if step.gates:
            halves = [product[0], product[1]]
            for state in {gate.state for gate in step.gates}:
                halves[state] = halves[state].copy()
            for state, off, on, link in step.gates:
                half = halves[state]
                half = put(half, on, ring.plus(half[on], ring.times(half[off], weights.p[link])))
                halves[state] = put(half, off, ring.times(half[off], weights.q[link]))
            messages.append(ring.plus(*halves))
        else:
            messages.append(ring.total(product, step.own))
        if keep:
            products.append(product)
        else:
            for child, _, _ in step.children:
                messages[child] = None
        roots += [] if step.separator else [messages[-1]]
    logs = ring.log(namespace(*roots).stack(roots))
    return Collected(products, messages, logs.sum(0), logs.min(0))


def distribute(steps: Sequence[Step], collected: Collected, weights: Chance, ring: Semiring) -> Number:
    """The pass back: the posterior of each clique's own variables, `[clique's state, case]`, one after another."""
    products, messages = collected.products, collected.messages
    xp, from_parent, posteriors = namespace(messages[0]), dict[int, Number](), []
    for place in reversed(range(len(steps))):
        step, product = steps[place], products.pop()
        rest = from_parent.pop(place) if step.separator else ring.over(ring.one, messages[place])
        if step.gates:
            halves = [rest, rest]
            for state in {gate.state for gate in step.gates}:
                halves[state] = rest.copy()
            for state, off, on, link in step.gates:
                half = halves[state]
                stays, turns = ring.times(half[off], weights.q[link]), ring.times(half[on], weights.p[link])
                halves[state] = put(half, off, ring.plus(stays, turns))
            belief = ring.times(product, xp.stack(halves))
        else:
            belief = ring.times(product, rest[(None,) * len(step.own)])
        posteriors.append(ring.total(belief.reshape(1 << len(step.own), -1, belief.shape[-1]), (1,)))
        for child, _, lacking in step.children:
            from_parent[child] = ring.over(ring.total(belief, lacking), messages[child])
    return ring.plain(xp.concatenate(posteriors[::-1]))
