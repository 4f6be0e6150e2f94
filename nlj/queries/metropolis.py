"""Markov chains over the unknowns of one case, by Metropolis moves of up to three variables at once.

Each factor has an **argument** that is linear in the variables' states: a table's is the place of its entry, and a
noisy-OR's is its θ. So a move changes a few arguments by a small matrix product, and evaluates those factors alone.

Moves of one variable cannot exchange two causes that explain the same findings, since both or neither must be present
on the way. So a variable also moves together with those whose factors are most like its own. Every move is its own
inverse, and the schedule does not depend on the states, so chains that share it are independent.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from nlj.queries.joint import RULED_OUT, SEEN_PRESENT, Joint
from nlj.util.blocks import bucket

SNAPSHOTS, MOVES = 64, 128
"""A round keeps so many states of each chain, with so many moves before each."""

_TOGETHER = 3
_ABSENT, _QUANTUM = 2.0**16, 2.0**-35
"""A noisy-OR's argument has the first added while it is absent. θs are multiples of the second, so sums are exact."""
_NOISY_OR = -1
_FEW_FACTORS, _LEAST_WIDTH = 8, 64
"""Moves are padded to the first, or else to the second or more."""
_LEAST_VARIABLES, _LEAST_FACTORS = 1024, 256
"""Arrays are padded to these, so that most cases share one compiled kernel."""
_DISTINCT_MOVES = 2048
_PARTNERS = 12
"""A variable moves with some of so many others."""
_SHARES = (0.4, 0.4, 0.2)
"""The shares of the moves that are of one, two and three variables."""
_LEAST_ATTENTION = 0.01
"""A variable is moved in proportion to its standard deviation, and this."""


class Model(NamedTuple):
    """A last variable and a last factor that do nothing pad the moves."""

    states: Array
    log_odds: Array
    """Both are `[variable]`."""
    first_entry: Array
    """`[factor]`: where its table starts among the `logs`, or `_NOISY_OR`."""
    logs: Array


class Moves(NamedTuple):
    variables: Array
    """`[move, together]`"""
    factors: Array
    """`[move, width]`: those that it changes."""
    slopes: Array
    """`[move, width, together]`: those of the arguments in the variables' states."""


class Schedule(NamedTuple):
    """A round's moves. Before each snapshot, the narrow ones come first."""

    narrow: Moves
    wide: Moves
    count_narrow: Array
    move: Array
    """`[snapshot, turn]`"""
    mirrors: Array
    """`[snapshot, turn, together]`: a state goes to this minus itself, around the variable's states."""
    floors: Array
    """`[snapshot]`: no factor's logarithm counts as less. While it sinks, the chains anneal."""


class Chains(NamedTuple):
    states: Array
    """`[variable, chain]`"""
    arguments: Array
    """`[factor, chain]`"""


def _logs(model: Model, first_entry: Array, arguments: Array) -> Array:
    """Some factors' logarithms, `[factor, chain]`."""
    found = jnp.where(arguments >= _ABSENT, _ABSENT - arguments, jnp.log(1 - jnp.exp(-arguments)))
    if len(model.logs) == 1:  # there is no table
        return found
    entries = model.logs[jnp.clip(first_entry[:, None] + arguments.astype(jnp.int32), 0, len(model.logs) - 1)]
    return jnp.where(first_entry[:, None] == _NOISY_OR, found, entries)


@jax.jit
def run_round(model: Model, schedule: Schedule, chains: Chains, key: Array) -> tuple[Chains, Array, Array]:
    """The chains after a round; their `[snapshot, variable, chain]`; and whether each is then in a possible state."""

    def to_snapshot(carry: tuple[Chains, Array], item: tuple[Array, ...]) -> tuple[tuple[Chains, Array], Array]:
        order, mirrors, floor, key = item
        allowances = jax.random.exponential(key, (MOVES, chains.states.shape[1]), jnp.float32)

        def move(moves: Moves, turn: Array, carry: tuple[Chains, Array]) -> tuple[Chains, Array]:
            (states, arguments), logs = carry
            variables, factors, slopes = (field[order[turn]] for field in moves)
            old, old_arguments, old_logs = states[variables], arguments[factors], logs[factors]
            change = (mirrors[turn][:, None] - old) % model.states[variables][:, None] - old
            new_arguments = old_arguments + (slopes[..., None] * change[None]).sum(1)
            new_logs = _logs(model, model.first_entry[factors], new_arguments)
            gain = (jnp.maximum(new_logs, floor) - jnp.maximum(old_logs, floor)).sum(0)
            gain += (model.log_odds[variables][:, None] * change).sum(0)
            take = (gain + allowances[turn] > 0)[None]
            return (
                Chains(
                    states.at[variables].set(old + take * change),
                    arguments.at[factors].set(jnp.where(take, new_arguments, old_arguments)),
                ),
                logs.at[factors].set(jnp.where(take, new_logs, old_logs)),
            )

        carry = lax.fori_loop(0, schedule.count_narrow, lambda *x: move(schedule.narrow, *x), carry)
        carry = lax.fori_loop(schedule.count_narrow, MOVES, lambda *x: move(schedule.wide, *x), carry)
        return carry, carry[0].states.astype(jnp.int16)

    items = schedule.move, schedule.mirrors, schedule.floors, jax.random.split(key, SNAPSHOTS)
    (chains, logs), snapshots = lax.scan(
        to_snapshot, (chains, _logs(model, model.first_entry, chains.arguments)), items
    )
    return chains, snapshots, (logs > -RULED_OUT).all(0)


class Proposer:
    """Lays a joint out for the kernel, and draws its schedules."""

    def __init__(self, joint: Joint) -> None:
        self._size = size = len(joint.variables)
        self._slopes, self._intercepts, first_entry = _arguments(joint)
        self._by_variable = sparse.csr_array(self._slopes.T)
        self.is_moved = np.diff(self._by_variable.indptr)[:size] > 0
        """`[unknown]`: whether it is in any factor. The others are independent, given the findings."""
        extra = self._slopes.shape[1] - size
        logs = np.concatenate([*(table.logs.ravel() for table in joint.tables), [0.0]])
        logs = np.pad(logs, (0, bucket(len(logs)) - len(logs)))
        states = np.pad(joint.states, (0, extra), constant_values=1).astype(np.int32)
        self.model = Model(states, np.pad(joint.log_odds, (0, extra)), first_entry, logs)
        self._partners, self._likeness = _partners(self._by_variable[:size])

    def chains_at(self, states: np.ndarray) -> Chains:
        """From `states[unknown, chain]`."""
        padded = np.pad(states, ((0, len(self.model.states) - self._size), (0, 0))).astype(np.int32)
        return Chains(padded, self._slopes @ padded + self._intercepts[:, None])

    def moves(self, spreads: np.ndarray, rng: np.random.Generator) -> tuple[Moves, Moves, float]:
        """Narrow and wide moves, and the share of the first, for unknowns with these standard deviations."""
        attention = (spreads + _LEAST_ATTENTION) * self.is_moved
        count = _DISTINCT_MOVES
        chosen = np.full((count, _TOGETHER), len(self.model.states) - 1)
        chosen[:, 0] = _systematic(attention, count, rng)
        # A cause that is present in every chain may yet have a twin.
        appeal = self._likeness[chosen[:, 0]] * np.sqrt(np.append(attention, 0))[self._partners[chosen[:, 0]]]
        ranks = np.argsort(-appeal / rng.exponential(size=appeal.shape), axis=1)[:, : _TOGETHER - 1]
        is_taken = np.arange(1, _TOGETHER)[None] <= rng.choice(_TOGETHER, (count, 1), p=_SHARES)
        is_taken &= np.take_along_axis(appeal, ranks, 1) > 0
        chosen[:, 1:][is_taken] = np.take_along_axis(self._partners[chosen[:, 0]], ranks, 1)[is_taken]

        touched = sum(abs(self._by_variable[own]) for own in chosen.T)
        widths = np.diff(touched.indptr)
        is_narrow = widths <= _FEW_FACTORS
        narrow = self._laid_out(chosen, touched, np.flatnonzero(is_narrow), _FEW_FACTORS)
        wide = self._laid_out(chosen, touched, np.flatnonzero(~is_narrow), bucket(max(int(widths.max()), _LEAST_WIDTH)))
        return narrow, wide, is_narrow.mean()

    def _laid_out(self, chosen: np.ndarray, touched: sparse.csr_array, which: np.ndarray, width: int) -> Moves:
        """Those moves, repeated to fill the arrays."""
        own, variables = touched[which], chosen[which]
        move = np.arange(len(which)).repeat(np.diff(own.indptr))
        place = np.arange(own.nnz) - own.indptr[move]
        factors = np.full((len(which), width), len(self._intercepts) - 1, np.int32)
        slopes = np.zeros((*factors.shape, _TOGETHER))
        factors[move, place] = own.indices
        for turn in range(_TOGETHER if own.nnz else 0):
            slopes[move, place, turn] = self._by_variable[variables[move, turn], own.indices]
        return Moves(
            *(np.resize(x, (_DISTINCT_MOVES, *x.shape[1:])) for x in (variables.astype(np.int32), factors, slopes))
        )

    def schedule(self, moves: tuple[Moves, Moves, float], floors: np.ndarray, rng: np.random.Generator) -> Schedule:
        narrow, wide, share = moves
        count_narrow = int(np.clip(round(share * MOVES), share > 0, MOVES - (share < 1)))
        order = rng.integers(_DISTINCT_MOVES, size=(SNAPSHOTS, MOVES), dtype=np.int32)
        variables = np.concatenate(
            [narrow.variables[order[:, :count_narrow]], wide.variables[order[:, count_narrow:]]], 1
        )
        states = self.model.states[variables]
        mirrors = np.where(states == 2, 1, rng.integers(states)).astype(np.int32)
        return Schedule(narrow, wide, np.int32(count_narrow), order, mirrors, floors)


def _arguments(joint: Joint) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """The arguments' slopes `[factor, variable]` and intercepts, and each factor's first entry, with their padding."""
    ors, tables = joint.noisy_ors, joint.tables
    theta, background = (np.ceil(x / _QUANTUM) * _QUANTUM for x in (ors.theta, ors.background))
    unknown = np.flatnonzero(ors.effect != SEEN_PRESENT)
    rows, columns = [ors.owner, unknown], [ors.cause, ors.effect[unknown]]
    slopes = [theta * (2 * ors.state - 1), np.full(len(unknown), -_ABSENT)]
    for factor, (members, logs) in enumerate(tables, len(background)):
        rows.append(np.full(len(members), factor))
        columns.append(np.array(members))
        slopes.append(np.cumprod(logs.shape[::-1])[::-1] // logs.shape)
    factors = len(background) + len(tables)
    shape = bucket(max(factors + 1, _LEAST_FACTORS)), bucket(max(len(joint.variables) + 1, _LEAST_VARIABLES))

    intercepts, first_entry = np.full(shape[0], _ABSENT), np.full(shape[0], _NOISY_OR, np.int32)
    when_absent = np.bincount(ors.owner, theta * (1 - ors.state), len(background))
    intercepts[:factors] = np.pad(background + when_absent + _ABSENT * (ors.effect != SEEN_PRESENT), (0, len(tables)))
    first_entry[len(background) : factors] = np.cumsum([0, *(table.logs.size for table in tables)])[:-1]
    matrix = sparse.csr_array((np.concatenate(slopes), (np.concatenate(rows), np.concatenate(columns))), shape)
    return matrix, intercepts, first_entry


def _partners(by_variable: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """`[variable, partner]`: those that share the most of its factors, and the squared cosines between them."""
    strengths = by_variable.copy()
    strengths.data = -np.expm1(-abs(strengths.data))
    lengths = np.sqrt(strengths.power(2).sum(1))
    shared = sparse.coo_array(strengths @ strengths.T)
    own, other = (side[shared.row != shared.col] for side in shared.coords)
    squares = (shared.data[shared.row != shared.col] / (lengths[own] * lengths[other])) ** 2
    order = np.lexsort((-squares, own))
    own, other, squares = own[order], other[order], squares[order]
    rank = np.arange(len(own)) - np.searchsorted(own, own)
    partners, likeness = np.full((len(lengths), _PARTNERS), len(lengths)), np.zeros((len(lengths), _PARTNERS))
    is_kept = rank < _PARTNERS
    partners[own[is_kept], rank[is_kept]], likeness[own[is_kept], rank[is_kept]] = other[is_kept], squares[is_kept]
    return partners, likeness


def _systematic(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many places, each about as often as its weight says, in a random order."""
    ends = weights.cumsum()
    return rng.permutation(ends.searchsorted((np.arange(count) + rng.random()) * (ends[-1] / count), "right"))
