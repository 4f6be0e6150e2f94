"""A circuit's chance of its effect, with derivatives, for many cells and weights at once.

Like gates in a row form a **run**, which acts if any of them does. Its chance of not acting is exp(−θ·on) with
θ = −log(1 − w): one matrix product. Runs, and the gates outside them, are the circuit's **states**. A plain chain
composes their gates; any other circuit reads them through a decision diagram.

Arrays are `[feature or state, cell, problem]`. Derivatives are in each state's θ, which takes no division.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nlj.likelihood.chains import fold
from nlj.likelihood.gates import Affine, Chance, gate_map, hidden_state, log_or_minus_infinity
from nlj.likelihood.scaled import Scaled
from nlj.util.backend import Number, namespace, scan
from nlj.util.operations import matmul

LEAST_LOG = -800.0
"""Its exponential is 0, and unlike −∞ it can be multiplied by a feature that is off."""


class Segment(NamedTuple):
    """Consecutive features, which are one run or else a state each."""

    start: int
    stop: int
    is_run: bool


class Diagram(NamedTuple):
    """A layered decision diagram. Each level reads one state, and sends each of its nodes to a node of the next.

    It starts at node 0. After the last level, node 1 means the effect and node 0 its absence.
    """

    reads: Number
    """`[level]`: a state; or, numbered after them, an unknown polarity."""
    if_fires: Number
    """`[level, node]`"""
    if_not: Number


class Step(NamedTuple):
    """A gate of known polarity, whose operand reads consecutive states: one, or those of a chain in parentheses."""

    sets: bool
    start: int
    stop: int
    inner: "tuple[Step, ...] | None" = None
    is_negated: bool = False
    """Whether it acts when the inner chain is false."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    """A circuit as the kernels take it."""

    segments: tuple[Segment, ...] = field(metadata={"static": True})
    signs: Number = None
    """`[state]` of a plain chain: 0 for a preventer, 1 for a generator, and 2 + u for unknown polarity u."""
    diagram: Diagram | None = None
    linear: bool = field(default=False, metadata={"static": True})
    """Whether this is the linear rival, in which weights add: one run, with a sign for each feature."""
    nesting: tuple[Step, ...] = field(default=(), metadata={"static": True})
    """The `steps` of a circuit that has a diagram."""

    @property
    def sizes(self) -> list[int]:
        """How many states each segment has."""
        return [1 if is_run else stop - start for start, stop, is_run in self.segments]

    @property
    def is_one_run(self) -> bool:
        """Whether it is a noisy-OR, and no more than a matrix product."""
        return self.diagram is None and not self.linear and len(self.segments) == 1 and self.segments[0].is_run

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The circuit as gates in order. There are none if a polarity is unknown, or a state is read twice."""
        if self.diagram is not None or self.linear or self.signs.max() > 1:
            return self.nesting
        return tuple(Step(bool(sets), state, state + 1) for state, sets in enumerate(self.signs.tolist()))

    @cached_property
    def state_of_feature(self) -> np.ndarray:
        sizes = [features.stop - features.start for features in self.features_of_states]
        return np.arange(len(sizes)).repeat(sizes)

    @cached_property
    def features_of_states(self) -> list[slice]:
        starts = [
            first for start, stop, is_run in self.segments for first in ([start] if is_run else range(start, stop))
        ]
        return [slice(*ends) for ends in pairwise([*starts, self.segments[-1].stop])]

    def parts(self) -> list[tuple[slice, slice, bool]]:
        """Each segment's features and states, and whether it is a run."""
        ends = accumulate(self.sizes)
        return [
            (slice(start, stop), slice(end - size, end), is_run)
            for (start, stop, is_run), size, end in zip(self.segments, self.sizes, ends, strict=True)
        ]

    def generative(self, polarities: Number) -> Number:
        """`[state, problem]` of a plain chain, as 0 or 1, from `polarities[unknown, problem]`."""
        xp = namespace(polarities)
        known = xp.zeros((1, polarities.shape[1]), polarities.dtype)
        return xp.concatenate([known, known + 1, polarities])[self.signs]


class Weights(NamedTuple):
    """`[feature, problem]`, in the forms that the gates need."""

    p: Number
    q: Number
    log_q: Number
    certain: Number = None
    """This is 1 + q where q is 0, and elsewhere 0, for JAX to differentiate. Those weights then have a `log_q` of 0."""

    @classmethod
    def of(cls, p: Number, q: Number = None) -> "Weights":
        """`q` is 1 − p, where that is known better than by subtraction."""
        xp = namespace(p)
        log_q = xp.log1p(-p) if q is None else xp.where(p < 0.5, xp.log1p(-p), xp.log(q))
        return cls(p, 1 - p if q is None else q, xp.maximum(log_q, LEAST_LOG))

    @classmethod
    def of_logits(cls, logits: Number) -> "Weights":
        """Both chances, and their derivatives, keep their relative precision however near a weight is to 0 or 1."""
        xp = namespace(logits)
        log_q = -xp.logaddexp(logits, 0)
        return cls(xp.exp(-xp.logaddexp(-logits, 0)), xp.exp(log_q), xp.maximum(log_q, LEAST_LOG))

    def select(self, features: Number) -> "Weights":
        return Weights(*(None if field is None else field[features] for field in self))

    @classmethod
    def differentiable(cls, p: Number) -> "Weights":
        """With the right gradient at a weight of 1 too, which has no θ."""
        return cls(p, 1 - p, jnp.log1p(-jnp.where(p == 1, 0, p)), jnp.where(p == 1, 2 - p, 0))


def _run(on: Number, weights: Weights, features: slice) -> tuple[Chance, Number, Number]:
    """A run's chance of acting; and its chance of not acting once more, as a logarithm and a factor of 0 or 1."""
    xp = namespace(weights.p)
    members = on[features, :, 0]
    if weights.certain is None:
        log_q = matmul(members.T, weights.log_q[features])[None]
        factor = 1.0
        q = xp.exp(log_q)
    else:
        # With the weights on the left, an axis that `vmap` adds to them stays in front, and nothing is transposed.
        log_q, count = (matmul(x[features].T, members).T[None] for x in (weights.log_q, weights.certain))
        # That counts the certain gates that are on. If there is just one, what is over 1 is that gate's own q.
        factor = xp.where(count < 0.5, 1, xp.where(count < 1.5, count - 1, 0))
        q = xp.exp(log_q) * factor
    return Chance(xp.where(q < 0.5, 1 - q, 0 - xp.expm1(log_q)), q), log_q, factor


def states_of(layout: Layout, on: Number, weights: Weights, scaled: bool = False) -> Chance:
    """Each state's chance of firing, from `on[feature, cell, 1]`. With no run, each problem may have its own `on`."""
    parts = []
    for features, _, is_run in layout.parts():
        if is_run:
            fires, log_q, factor = _run(on, weights, features)
            parts.append(Chance(Scaled.of(fires.p), Scaled.exp(log_q) * Scaled.of(factor)) if scaled else fires)
        else:
            fires = hidden_state(on[features], Chance(weights.p[features, None], weights.q[features, None]))
            parts.append(Chance(*map(Scaled.of, fires)) if scaled else fires)
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: namespace(*x).concatenate(x), *parts)


def chances(layout: Layout, on: Number, weights: Weights, polarities: Number, scaled: bool = False) -> Chance:
    """The effect's chance, `[cell, problem]`. With `scaled`, in numbers that cannot underflow."""
    if not layout.segments:
        never = jnp.zeros((on.shape[1], weights.p.shape[1]), weights.p.dtype)
        return Chance(*map(Scaled.of, (never, never + 1))) if scaled else Chance(never, never + 1)
    states = states_of(layout, on, weights, scaled)
    if layout.diagram is not None:
        return _read_upwards(layout.diagram, _by_level(layout.diagram, states, polarities))[0]
    if layout.is_one_run:
        return jax.tree.map(lambda x: x[0], states)
    return fold(gate_map(layout.generative(polarities)[:, None], states)).from_zero()


def log_chances(layout: Layout, on: Number, weights: Weights, polarities: Number) -> Chance:
    """The logarithms of `chances`, however small those are, and precise also when they are near 1."""

    if layout.is_one_run:
        fires, log_q, factor = _run(on, weights, slice(None))
        return Chance(precise_log(*fires)[0], jnp.where(factor > 0, log_q, -jnp.inf)[0])
    p, q = chances(layout, on, weights, polarities, scaled=True)
    return Chance(p.log() + _rounded_away(p.plain(), q.plain()), q.log() + _rounded_away(q.plain(), p.plain()))


def precise_log(chance: Number, complement: Number) -> Number:
    """The logarithm of a chance that has not underflowed, and may be near 1."""
    return log_or_minus_infinity(chance) + _rounded_away(chance, complement)


def _rounded_away(chance: Number, complement: Number) -> Number:
    """What a chance near 1, and so its logarithm, has lost to rounding. Its small complement still holds that."""
    return jax.lax.stop_gradient(jnp.where(complement < 0.5, (1 - chance) - complement, 0))


def _by_level(diagram: Diagram, states: Chance, polarities: Number) -> Chance:
    """An unknown polarity is a state that is certain, in each problem, to fire or not."""
    if len(polarities):
        xp = namespace(polarities)
        signs = xp.broadcast_to(polarities[:, None], (len(polarities), *states.p.shape[1:]))
        states = Chance(xp.concatenate([states.p, signs]), xp.concatenate([states.q, 1 - signs]))
    return jax.tree.map(lambda x: x[diagram.reads], states)


def _read_upwards(diagram: Diagram, levels: Chance, keep: Callable[[Chance, Chance], Number] | None = None) -> Number:
    """The effect's chance, as that of each node from its two successors'; and what `keep` makes of those, by level."""
    like, width = jax.tree.leaves(levels)[0], diagram.if_fires.shape[1]
    xp = namespace(like)
    ends = [xp.broadcast_to((np.arange(width) == end)[:, None, None], (width, *like.shape[1:])) for end in (1, 0)]
    last = Chance(*(end.astype(like.dtype) for end in ends))
    if isinstance(levels.p, Scaled):
        last = Chance(*(Scaled.of(xp.ones_like(end)) * end for end in last))

    def up(below: Chance, level: tuple[Chance, Number, Number]) -> tuple[Chance, Number]:
        state = jax.tree.map(lambda x: x[None], level[0])
        fired, rested = (jax.tree.map(lambda x, nodes=nodes: x[nodes], below) for nodes in level[1:])
        above = Chance(*(state.p * a + state.q * b for a, b in zip(fired, rested, strict=True)))
        return above, keep and keep(fired, rested)

    first, kept = scan(up, last, (levels, diagram.if_fires, diagram.if_not), reverse=True)
    return jax.tree.map(lambda x: x[0], first), kept


def chain_slopes(generative: Number, states: Chance) -> tuple[Chance, Number]:
    """A chain's chance p, and each ∂p/∂θ: what its gate would change, times the chance that no gate from there acts.

    A second derivative is minus the earlier state's slope.
    """
    xp = namespace(states.p)
    sign = generative[:, None]
    gates = gate_map(sign, states)
    zeros = xp.zeros_like(states.p[0])

    def forward(before: Chance, gate: Affine) -> tuple[Chance, Chance]:
        return gate(before), before

    chance, before = scan(forward, Chance(zeros, zeros + 1), gates, light=True)
    _, unopposed = scan(lambda later, keep: (later * keep,) * 2, zeros + 1, gates.keep, reverse=True, light=True)
    return chance, unopposed * xp.where(sign > 0, before.q, -before.p)


def diagram_slopes(diagram: Diagram, states: Chance, polarities: Number, second: bool) -> tuple[Chance, Number, Number]:
    """A diagram's chance p; each ∂p/∂θ; and with `second`, every ∂²p/∂θ∂θ, as `[state, state, cell, problem]`.

    A slope sums, over its level's nodes, the chance of getting there times the difference that the state makes there.
    The pass down carries those chances in row 0, and their derivatives in the θ of level i in row 1 + i.
    """
    xp = namespace(states.p)
    levels = _by_level(diagram, states, polarities)
    chance, differences = _read_upwards(diagram, levels, lambda fired, rested: fired.p * rested.q - rested.p * fired.q)
    depth, width = diagram.if_fires.shape
    rows = np.arange(1 + depth * second)[:, None, None, None]
    nodes = np.arange(width)

    def down(reach: Number, level: tuple[Number, ...]) -> tuple[Number, Number]:
        row, state, difference, *successors = level
        # `[row, node, cell, problem]`, if all of each node's chance went to the one successor, or to the other.
        fired, rested = (
            matmul((nodes[:, None] == to[None]).astype(reach.dtype), reach.reshape(len(reach), width, -1))
            for to in successors
        )
        fired, rested, p, q = fired.reshape(reach.shape), rested.reshape(reach.shape), *(x[None, None] for x in state)
        below = xp.where(rows == row, q * (fired[:1] - rested[:1]), p * fired + q * rested)
        return below, (reach * difference[None] * q).sum(1)

    start = xp.zeros((len(rows), *differences.shape[1:]), differences.dtype) + (rows + nodes[None, :, None, None] == 0)
    _, found = scan(down, start, (np.arange(1, depth + 1), levels, differences, diagram.if_fires, diagram.if_not))
    level_of = xp.argsort(diagram.reads)[: len(states.p)]
    slopes = found[level_of, 0]
    if not second:
        return chance, slopes, None
    crossed = found[level_of][:, 1 + level_of]
    own = np.eye(len(slopes), dtype=slopes.dtype)[..., None, None] * slopes[None]
    return chance, slopes, crossed + crossed.swapaxes(0, 1) - own
