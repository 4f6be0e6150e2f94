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
    scale: Callable[[Number, Number], Number]
    add: Callable[[Number, Number], Number]
    """As `times` and `plus`, but they may change their first operand."""
    total: Callable[[Number, tuple[int, ...]], Number]
    inner: Callable[[Number, Number], Number]
    """The total of a product, over the first of two axes."""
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


def _log_add(a: Number, b: Number) -> Number:
    return namespace(a, b).logaddexp(a, b)


PLAIN = Semiring(
    1.0,
    operator.mul,
    operator.add,
    operator.imul,
    operator.iadd,
    lambda x, axes: np.add.reduce(x, axes) if isinstance(x, np.ndarray) else x.sum(axes),
    lambda a, b: namespace(a, b).einsum("sc,sc->c", a, b),
    lambda a, b: a / namespace(b).maximum(b, _TINY),
    _same,
    _exp,
    _same,
    finite_log,
)
LOGARITHMS = Semiring(
    0.0,
    operator.add,
    _log_add,
    operator.iadd,
    _log_add,
    log_sum_exp,
    lambda a, b: log_sum_exp(a + b, 0),
    operator.sub,
    finite_log,
    _same,
    _exp,
    _same,
)
"""Several times slower, and it cannot underflow."""


Gates = list[tuple[int, int]]
"""For each: the number of states of the axes before its noisy-OR's, and the place of its weight."""
_OFF, _ON = (slice(None), 0), (slice(None), 1)


class Step(NamedTuple):
    """A clique, with the shapes that its arrays need."""

    own: tuple[int, ...]
    separator: tuple[int, ...]
    """Both are axes."""
    children: list[tuple[int, tuple[int, ...], tuple[int, ...]]]
    """Each child, the shape of its message here, and the axes that it lacks."""
    gates: tuple[Gates, Gates] | None
    """Of its one own variable, when that is absent and when it is present."""
    causes: list[tuple[int, Gates]]
    """Plain ones."""


def shape_in(scope: Sequence[int], variables: Sequence[int]) -> tuple[int, ...]:
    return (*[1 + (variable in variables) for variable in scope], -1)


def steps_of(cliques: Sequence[Clique], gates: dict[int, list[tuple[int, int, int]]]) -> list[Step]:
    """`gates` has for each cause its state, noisy-OR and link."""

    def acting(cause: int, state: int, separator: tuple[int, ...]) -> Gates:
        return [(1 << separator.index(noisy_or), link) for when, noisy_or, link in gates[cause] if when == state]

    steps = []
    for scope, own, _, children, causes in cliques:
        shapes = [shape_in(scope, cliques[child].scope[cliques[child].own :]) for child in children]
        lacking = [tuple([axis for axis, length in enumerate(shape) if length == 1]) for shape in shapes]
        axes, both = tuple(range(len(scope))), None
        if own and scope[0] in gates:
            both = acting(scope[0], 0, scope[1:]), acting(scope[0], 1, scope[1:])
        plain = [(cause, acting(cause, 1, scope)) for cause in causes]
        steps.append(Step(axes[:own], axes[own:], list(zip(children, shapes, lacking, strict=True)), both, plain))
    return steps


class Sums:
    """Of one block of cases. Making it is the pass up."""

    def __init__(
        self,
        steps: Sequence[Step],
        factors: Sequence[list[Number]],
        causes: Number,
        weights: Chance,
        ring: Semiring,
        keep: bool,
    ) -> None:
        """From each clique's `factors`, the potentials `causes[state, variable, 1, case]`, and the gates' weights.

        With `keep`, it holds on to what the pass back needs.
        """
        self.steps, self.causes, self.weights, self.ring = steps, causes, weights, ring
        self.products: list[Number] = []
        self.messages: list[Number] = []
        self.if_present: dict[int, Number] = {}
        """For each plain cause, its message's part in which it is."""
        roots = []
        for step, own in zip(steps, factors, strict=True):
            operands = own + [self.messages[child].reshape(shape) for child, shape, _ in step.children]
            if len(operands) > 2:
                operands.sort(key=lambda x: x.size // x.shape[-1])  # so that the product grows late
            product = reduce(ring.times, operands)
            self.messages.append(self._summed(step, product, keep))
            roots += [] if step.separator else [self.messages[-1]]
            if keep:
                self.products.append(product)
            for child, _, _ in [] if keep else step.children:
                self.messages[child] = None
        logs = ring.log(namespace(*roots).array(roots))
        self.log_total: Number = logs.sum(0)
        self.least: Number = logs.min(0)
        """`[case]`: the log of the smallest sum over one connected part."""

    def _summed(self, step: Step, product: Number, keep: bool) -> Number:
        ring = self.ring
        if step.gates:
            return ring.plus(self._forward(product[0], step.gates[0]), self._forward(product[1], step.gates[1]))
        if not step.causes:
            return ring.total(product, step.own)
        message = product.reshape(-1, product.shape[-1])
        for cause, gates in step.causes:
            if_present = self._forward(ring.times(message, self.causes[1, cause]), gates, copy=False)
            message = ring.add(ring.times(message, self.causes[0, cause]), if_present)
            if keep:
                self.if_present[cause] = if_present
        return message.reshape(*product.shape[:-1], -1)

    def _forward(self, message: Number, gates: Gates, copy: bool = True) -> Number:
        """A gate that fires moves its noisy-OR from off to on."""
        ring, (p, q), shape = self.ring, self.weights, message.shape
        message = message.copy() if copy and gates else message
        for before, link in gates:
            message = message.reshape(before, 2, -1)
            off = message[_OFF]
            message = put(message, _ON, ring.add(message[_ON], ring.times(off, p[link])))
            message = put(message, _OFF, ring.scale(off, q[link]))
        return message.reshape(shape)

    def _backward(self, rest: Number, gates: Gates, copy: bool = True) -> Number:
        """The transpose of `_forward`."""
        ring, (p, q), shape = self.ring, self.weights, rest.shape
        rest = rest.copy() if copy and gates else rest
        for before, link in gates:
            rest = rest.reshape(before, 2, -1)
            rest = put(rest, _OFF, ring.add(ring.scale(rest[_OFF], q[link]), ring.times(rest[_ON], p[link])))
        return rest.reshape(shape)

    def posteriors(self) -> tuple[Number, Number]:
        """The pass back.

        Returns the posterior of each clique's own variables, `[clique's state, case]`, one clique after another; and in
        the same order, that of each plain cause's presence.
        """
        ring, messages, xp = self.ring, self.messages, namespace(self.log_total)
        from_parent, of_cliques, of_causes = dict[int, Number](), [], []
        for place, step in reversed(list(enumerate(self.steps))):
            # The chance of all the other evidence, for each state of the separator, over that of the whole.
            rest = from_parent.pop(place) if step.separator else ring.over(ring.one, messages[place])
            shape, cases = rest.shape, rest.shape[-1]
            if step.gates:
                rest = xp.stack([self._backward(rest, gates) for gates in step.gates])
            elif step.causes:
                rest = rest.reshape(-1, cases)
                for cause, gates in reversed(step.causes):
                    of_causes.append(ring.inner(rest, self.if_present.pop(cause)))
                    through = self._backward(ring.times(rest, self.causes[1, cause]), gates, copy=False)
                    rest = ring.add(ring.scale(rest, self.causes[0, cause]), through)
                rest = rest.reshape(shape)
            else:
                rest = rest[(None,) * len(step.own)]
            belief = ring.times(self.products.pop(), rest)
            if step.own:
                of_cliques.append(ring.total(belief.reshape(1 << len(step.own), -1, cases), (1,)))
            for child, _, lacking in step.children:
                from_parent[child] = ring.over(ring.total(belief, lacking), messages[child])
        return ring.plain(xp.concatenate(of_cliques[::-1])), ring.plain(xp.array(of_causes[::-1]).reshape(-1, cases))
