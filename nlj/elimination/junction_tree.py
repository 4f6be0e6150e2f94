"""Sums over a tree of cliques: one pass up for the probability of the findings, and one back for all the marginals.

The pass back divides by each message, as in Hugin (Jensen, Lauritzen & Olesen 1990). An array has an axis for each
variable of its clique, of length 1 if it does not depend on that one, and the cases last. Nothing is ever subtracted.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from nlj.elimination.triangulation import Clique
from nlj.likelihood.gates import finite_log
from nlj.util.backend import Number, namespace, put
from nlj.util.sums import log_sum_exp

_TINY = np.finfo(float).tiny
_LEAST_LOG = -750
_MOST_BY_MATRICES = 2**14
"""Entries. Up to this a gate's time goes into NumPy's calls, and one matrix product is quicker than five in place."""
_LEAST_BY_PRODUCTS = 512
"""Entries. From here on, a product with ones is quicker than NumPy's sum, which is slow over short axes."""
_MOST_IN_A_STACK = 8
"""A stack of products may be so many times longer than their matrices are wide, before it is turned round."""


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


def _exp_of_potentials(x: Number) -> Number:
    """Many are the log of 0, and NumPy's exponential is several times slower where it underflows."""
    return np.exp(x, out=np.zeros_like(x), where=x > _LEAST_LOG) if isinstance(x, np.ndarray) else _exp(x)


def _log_add(a: Number, b: Number) -> Number:
    return namespace(a, b).logaddexp(a, b)


def _total(x: Number, axes: tuple[int, ...]) -> Number:
    if not isinstance(x, np.ndarray):
        return x.sum(axes)
    if x.size < _LEAST_BY_PRODUCTS:
        return np.add.reduce(x, axes)  # NumPy's `sum` is a slow wrapper
    runs, shape = _runs(x.shape, axes)
    for before, length, after in runs:
        ones = np.ones(length)
        x = x.reshape(before, length) @ ones if after == 1 else ones @ x.reshape(before, length, after)
    return x.reshape(shape)


@lru_cache(maxsize=2**12)
def _runs(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[list[tuple[int, int, int]], list[int]]:
    """Each run of summed axes in turn, as the entries before, in and after it; and the shape that is left."""
    runs, before = [], 1
    for is_summed, run in groupby(range(len(shape)), axes.__contains__):
        own = list(run)
        length = math.prod(shape[axis] for axis in own)
        if is_summed:
            runs.append((before, length, math.prod(shape[own[-1] + 1 :])))
        else:
            before *= length
    return runs, [length for axis, length in enumerate(shape) if axis not in axes]


PLAIN = Semiring(
    one=1.0,
    times=operator.mul,
    plus=operator.add,
    scale=operator.imul,
    add=operator.iadd,
    total=_total,
    inner=lambda a, b: namespace(a, b).einsum("sc,sc->c", a, b),
    over=lambda a, b: a / namespace(b).maximum(b, _TINY),
    of_plain=_same,
    of_log=_exp_of_potentials,
    plain=_same,
    log=finite_log,
)
LOGARITHMS = Semiring(
    one=0.0,
    times=operator.add,
    plus=_log_add,
    scale=operator.iadd,
    add=_log_add,
    total=log_sum_exp,
    inner=lambda a, b: log_sum_exp(a + b, 0),
    over=operator.sub,
    of_plain=finite_log,
    of_log=_same,
    plain=_exp,
    log=_same,
)
"""Several times slower, and it cannot underflow."""


Gates = list[tuple[int, int]]
"""Each gate is the number of states of the axes before its noisy-OR's, and the place of its weight."""
Source = tuple[int, tuple[int, ...], tuple[int, ...]]
"""Where one of a clique's operands comes from: its number, the operand's shape there, and the axes that it lacks."""
_OFF, _ON = (slice(None), 0), (slice(None), 1)


class CliqueStep(NamedTuple):
    """A clique, with the shapes that its arrays need."""

    own: tuple[int, ...]
    separator: tuple[int, ...]
    """Both are axes."""
    own_shape: tuple[int, ...]
    children: list[Source]
    starts: list[Source]
    """The variables whose states are those of a noisy-OR before its first gate."""
    gates: tuple[Gates, Gates] | None
    """The gates of its one own variable, when that is absent and when it is present."""
    causes: list[tuple[int, Gates]]
    """Its plain causes, with their gates."""


def shape_in(scope: Sequence[int], variables: Sequence[int], states: Sequence[int]) -> tuple[int, ...]:
    """On the axes of a `scope`, of an array over some of its `variables` and the cases."""
    return (*[states[variable] if variable in variables else 1 for variable in scope], -1)


def steps_of(
    cliques: Sequence[Clique],
    states: Sequence[int],
    gates: dict[int, list[tuple[int, int, int]]],
    starts: dict[int, tuple[int, int]],
) -> list[CliqueStep]:
    """`gates` has for each cause its state, noisy-OR and link; and `starts` for some tables a variable and noisy-OR."""

    def acting(cause: int, state: int, scope: tuple[int, ...]) -> Gates:
        before = dict(zip(scope, accumulate((states[each] for each in scope), operator.mul, initial=1), strict=False))
        return [(before[noisy_or], link) for when, noisy_or, link in gates[cause] if when == state]

    def source(number: int, variables: Sequence[int], scope: tuple[int, ...]) -> Source:
        lacking = [axis for axis, variable in enumerate(scope) if variable not in variables]
        return number, shape_in(scope, variables, states), tuple(lacking)

    def step_of(clique: Clique) -> CliqueStep:
        scope = clique.scope
        axes = tuple(range(len(scope)))
        by_state = None
        if clique.own and scope[0] in gates:
            by_state = acting(scope[0], 0, clique.separator), acting(scope[0], 1, clique.separator)
        started = [starts[table] for table in clique.tables if table in starts]
        return CliqueStep(
            own=axes[: clique.own],
            separator=axes[clique.own :],
            own_shape=tuple(states[variable] for variable in scope[: clique.own]),
            children=[source(child, cliques[child].separator, scope) for child in clique.children],
            starts=[source(variable, [noisy_or], scope) for variable, noisy_or in started],
            gates=by_state,
            causes=[(cause, acting(cause, 1, scope)) for cause in clique.causes],
        )

    return list(map(step_of, cliques))


class Transitions:
    """A gate that fires, with chance p, moves its noisy-OR from off to on: on that axis it is [[1 − p, 0], [p, 1]].

    A message that is given to one of its methods may be overwritten.
    """

    def __init__(self, p: Number, q: Number, ring: Semiring) -> None:
        self._ring = ring
        self._p = ring.of_plain(p)
        self._q = ring.of_plain(q)
        self._matrices = None
        if ring is PLAIN and isinstance(p, np.ndarray):
            self._matrices = np.stack([q, np.zeros_like(p), p, np.ones_like(p)], axis=1).reshape(-1, 2, 2)
            self._transposes = self._matrices.transpose(0, 2, 1)

    def forward(self, message: Number, gates: Gates) -> Number:
        if self._takes_matrices(message):
            return _multiplied(self._matrices, message, gates)
        ring, shape = self._ring, message.shape
        for before, link in gates:
            message = message.reshape(before, 2, -1)
            off = message[_OFF]
            message = put(message, _ON, ring.add(message[_ON], ring.times(off, self._p[link])))
            message = put(message, _OFF, ring.scale(off, self._q[link]))
        return message.reshape(shape)

    def backward(self, message: Number, gates: Gates) -> Number:
        """The transpose of `forward`."""
        if self._takes_matrices(message):
            return _multiplied(self._transposes, message, gates)
        ring, shape = self._ring, message.shape
        for before, link in gates:
            message = message.reshape(before, 2, -1)
            stays = ring.scale(message[_OFF], self._q[link])
            message = put(message, _OFF, ring.add(stays, ring.times(message[_ON], self._p[link])))
        return message.reshape(shape)

    def _takes_matrices(self, message: Number) -> bool:
        return self._matrices is not None and isinstance(message, np.ndarray) and message.size <= _MOST_BY_MATRICES


def _multiplied(matrices: Number, message: np.ndarray, gates: Gates) -> np.ndarray:
    shape = message.shape
    for before, link in gates:
        stack = message.reshape(before, 2, -1)
        if before <= _MOST_IN_A_STACK * stack.shape[2]:
            message = matrices[link] @ stack
        else:
            message = np.empty_like(stack)
            np.matmul(matrices[link], stack.T, out=message.T)
    return message.reshape(shape)


class Watchers(NamedTuple):
    """What the pass back tells of its work, for derivatives."""

    clique: Callable[[int, Number], None]
    """Takes a clique's place, and the posterior of its variables."""
    gates: Callable[[Gates, Number, Number], None]
    """Takes a cause's gates in one of its states, what they gave on the way up, and the message that comes back."""


class CliqueSums:
    """The cliques' sums for one block of cases. Making it is the pass up."""

    def __init__(
        self,
        steps: Sequence[CliqueStep],
        factors: Sequence[list[Number]],
        causes: Number,
        transitions: Transitions,
        ring: Semiring,
        keep: bool,
    ) -> None:
        """From each clique's `factors`, and the potentials `causes[state, variable, 1, case]` of those with no axis.

        With `keep`, it holds on to what the pass back needs.
        """
        self._steps = steps
        self._causes = causes
        self._transitions = transitions
        self._ring = ring
        self._keep = keep
        self._products: list[Number] = []
        self._messages: dict[int, Number] = {}
        self._if_present: dict[int, Number] = {}
        """For each plain cause, the part of its message in which it is present."""
        for place, (step, own) in enumerate(zip(steps, factors, strict=True)):
            self._messages[place] = self._summed(step, self._product(step, own))
        roots = [self._messages[place] for place, step in enumerate(steps) if not step.separator]
        logs = ring.log(namespace(*roots).array(roots))
        self.log_total: Number = logs.sum(0)
        self.least: Number = logs.min(0)
        """`[case]`: the log of the smallest sum over one connected part."""

    def _product(self, step: CliqueStep, factors: list[Number]) -> Number:
        """The product of a clique's factors and its children's messages."""
        take = self._messages.__getitem__ if self._keep else self._messages.pop
        operands = factors + [take(child).reshape(shape) for child, shape, _ in step.children]
        operands += [self._causes[:, variable].reshape(shape) for variable, shape, _ in step.starts]
        if len(operands) > 2:
            operands.sort(key=lambda x: x.size // x.shape[-1])  # so that the product grows late
        product = reduce(self._ring.times, operands)
        if self._keep:
            self._products.append(product)
        return product

    def _summed(self, step: CliqueStep, product: Number) -> Number:
        ring, forward = self._ring, self._transitions.forward
        if step.gates:
            by_state = zip(product, step.gates, strict=True)
            return ring.plus(*(forward(part.copy(), gates) if gates else part for part, gates in by_state))
        if not step.causes:
            return ring.total(product, step.own)
        message = product.reshape(-1, product.shape[-1])
        for cause, gates in step.causes:
            if_present = forward(ring.times(message, self._causes[1, cause]), gates)
            message = ring.add(ring.times(message, self._causes[0, cause]), if_present)
            if self._keep:
                self._if_present[cause] = if_present
        return message.reshape(*product.shape[:-1], -1)

    def posteriors(self, watchers: Watchers | None = None) -> tuple[Number, Number]:
        """The pass back, which uses up what was kept.

        Returns the posterior of each clique's own variables, `[clique's state, case]`, one clique after another; and in
        the same order, that of the presence of its starts and its plain causes.
        """
        ring, xp = self._ring, namespace(self.log_total)
        cases = len(self.log_total)
        from_parent: dict[int, Number] = {}
        of_cliques: list[Number] = []
        of_causes: list[Number] = []
        for place, step in reversed(list(enumerate(self._steps))):
            # The chance of all the other findings, for each state of the separator, over that of the whole.
            outside = from_parent.pop(place) if step.separator else ring.over(ring.one, self._messages[place])
            if watchers and step.gates:
                for part, gates in zip(self._products[-1], step.gates, strict=True):
                    watchers.gates(gates, self._transitions.forward(part.copy(), gates), outside)
            belief = ring.times(self._products.pop(), self._spread(step, outside, of_causes, watchers))
            if watchers:
                watchers.clique(place, belief)
            if step.own:
                of_cliques.append(ring.total(belief.reshape(math.prod(step.own_shape), -1, cases), (1,)))
            for _, _, lacking in reversed(step.starts):
                of_causes.append(ring.total(belief, lacking)[1])
            totals: dict[tuple[int, ...], Number] = {(): belief}
            for child, shape, lacking in sorted(step.children, key=lambda source: len(source[2])):
                if lacking not in totals:  # from the smallest sum so far that still has its axes
                    nearest = min((axes for axes in totals if set(axes) <= set(lacking)), key=lambda a: totals[a].size)
                    totals[lacking] = ring.total(totals[nearest], lacking).reshape(shape)
                message = self._messages[child]
                from_parent[child] = ring.over(totals[lacking].reshape(*message.shape[:-1], -1), message)
        by_clique = xp.concatenate(of_cliques[::-1])
        by_cause = xp.array(of_causes[::-1]).reshape(-1, cases)
        return ring.plain(by_clique), ring.plain(by_cause)

    def _spread(self, step: CliqueStep, outside: Number, of_causes: list[Number], watchers: Watchers | None) -> Number:
        """The transpose of `_summed`. Each plain cause's posterior is added to `of_causes` on the way."""
        ring, backward = self._ring, self._transitions.backward
        if step.gates:
            parts = [backward(outside.copy(), gates) if gates else outside for gates in step.gates]
            return namespace(outside).stack(parts)
        if not step.causes:
            return outside[(None,) * len(step.own)]
        message = outside.reshape(-1, outside.shape[-1])
        for cause, gates in reversed(step.causes):
            if watchers:
                watchers.gates(gates, self._if_present[cause], message)
            of_causes.append(ring.inner(message, self._if_present.pop(cause)))
            if_present = backward(ring.times(message, self._causes[1, cause]), gates)
            message = ring.add(ring.scale(message, self._causes[0, cause]), if_present)
        return message.reshape(outside.shape)
