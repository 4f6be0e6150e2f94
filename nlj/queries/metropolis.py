"""Markov chains over the unknowns of one case, by Metropolis moves of up to three variables at once.

Each factor has an **argument** that is linear in the variables' states: a table's is the place of its entry, and a
noisy-OR's is its θ. So a move changes a few arguments by a small matrix product, and evaluates those factors alone.

Moves of one variable cannot exchange two causes that explain the same findings, since both or neither must be present
on the way. So a variable also moves together with those whose factors are most like its own. Every move is its own
inverse, and the schedule does not depend on the states, so chains that share it are independent.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from nlj.queries.joint import RULED_OUT, SEEN_PRESENT, Joint
from nlj.util.backend import Number
from nlj.util.blocks import bucket
from nlj.util.operations import matmul

SNAPSHOTS, MOVES = 64, 128
"""A round keeps so many states of each chain, with so many moves before each."""

_TOGETHER = 3
_ABSENT, _QUANTUM = 2.0**16, 2.0**-35
"""A noisy-OR's argument has the first added while it is absent. θs are multiples of the second, so sums are exact."""
_SMALL_THETA = 0.005
"""Under this, two terms of its series give 1 − exp(−θ) to five digits, as the difference does above it."""
_NOISY_OR = -1
_IN_BOUNDS = "promise_in_bounds"
_WIDTHS = (8, 16, 32, 64)
"""A move's factors are padded to one of these. The last is raised if any move has more."""
_LEAST_VARIABLES, _LEAST_FACTORS = 1024, 256
"""Arrays are padded to these, so that most cases share one compiled kernel."""
_MOVES_A_VARIABLE = 2
"""Distinct moves, for each variable and its padding."""
_SHARES = (0.15, 0.5, 0.35)
"""Beyond one move for each variable alone, the shares that are of one, two and three variables."""
_LEAST_ATTENTION, _LEAST_APPEAL = 0.004, 0.001
"""A variable is moved in proportion to its doubt and the first. As a partner, it has the second in place of that."""


class Model(NamedTuple):
    """A last variable and a last factor that do nothing pad the moves."""

    states: Number
    log_odds: Number
    """Both are `[variable]`."""
    first_entry: Number
    """`[factor]`: where its table starts among the `logs`, or `_NOISY_OR`."""
    logs: Number


class Moves(NamedTuple):
    """Moves of one width."""

    variables: Number
    """`[move, together]`"""
    factors: Number
    """`[move, width]`: those that it changes."""
    slopes: Number
    """`[move, together, width]`: those of the arguments in the variables' states."""
    count: Number
    """How many there are. The rest of each array is padding."""


class Schedule(NamedTuple):
    """A round's moves. Before each snapshot, the narrowest come first."""

    by_width: list[Moves]
    first_turns: Number
    """`[snapshot, width]`, and last the number of turns."""
    move: Number
    """`[snapshot, turn]`"""
    mirrors: Number
    """`[snapshot, turn, together]`: a state goes to this minus itself, around the variable's states."""
    floors: Number
    """`[snapshot]`: no factor's logarithm counts as less. While it sinks, the chains anneal."""


class Chains(NamedTuple):
    states: Number
    """`[variable, chain]`"""
    arguments: Number
    """`[factor, chain]`"""


def _logs(model: Model, first_entry: Array, arguments: Array) -> Array:
    """Some factors' logarithms, `[factor, chain]`, in float32, which XLA's CPU takes several at a time."""
    is_absent = arguments >= _ABSENT
    minus_theta = (is_absent * _ABSENT - arguments).astype(jnp.float32)
    present = jnp.where(minus_theta > -_SMALL_THETA, -minus_theta * (1 + minus_theta / 2), 1 - jnp.exp(minus_theta))
    found = jnp.where(is_absent, minus_theta, jnp.log(present))
    if len(model.logs) == 1:  # there is no table
        return found
    entries = model.logs[jnp.clip(first_entry[:, None] + arguments.astype(jnp.int32), 0, len(model.logs) - 1)]
    return jnp.where(first_entry[:, None] == _NOISY_OR, found, entries)


@jax.jit
def run_round(model: Model, schedule: Schedule, chains: Chains, key: Array) -> tuple[Chains, Array, Array]:
    """The chains after a round; their `[snapshot, variable, chain]`; and whether each is then in a possible state."""

    def to_snapshot(chains: Chains, item: tuple[Array, ...]) -> tuple[Chains, Array]:
        first_turns, order, mirrors, floor, key = item
        allowances = jax.random.exponential(key, (MOVES, chains.states.shape[1]), jnp.float32)

        def move(moves: Moves, turn: Array, chains: Chains) -> Chains:
            variables, factors, slopes = (field[order[turn]] for field in moves[:-1])
            old, old_arguments = _rows(chains.states, variables), _rows(chains.arguments, factors)
            states = _rows(model.states, variables)[:, None]
            mirrored = mirrors[turn][:, None] - old
            change = mirrored + states * (mirrored < 0) - old
            new_arguments = old_arguments + sum(slopes[i][:, None] * change[i][None] for i in range(_TOGETHER))
            old_logs, new_logs = (
                jnp.maximum(_logs(model, _rows(model.first_entry, factors), arguments), floor)
                for arguments in (old_arguments, new_arguments)
            )
            # XLA's CPU takes a product with ones several times quicker than a sum over the first axis.
            gain = matmul(jnp.ones(len(factors), jnp.float32), new_logs - old_logs)
            gain += sum(model.log_odds[variables[i]] * change[i] for i in range(_TOGETHER))
            take = (gain + allowances[turn] > 0)[None]
            return Chains(
                chains.states.at[variables].set(old + take * change, mode=_IN_BOUNDS),
                chains.arguments.at[factors].set(jnp.where(take, new_arguments, old_arguments), mode=_IN_BOUNDS),
            )

        for width, moves in enumerate(schedule.by_width):
            chains = lax.fori_loop(first_turns[width], first_turns[width + 1], partial(move, moves), chains)
        return chains, chains.states.astype(jnp.int16)

    items = schedule.first_turns, schedule.move, schedule.mirrors, schedule.floors, jax.random.split(key, SNAPSHOTS)
    chains, snapshots = lax.scan(to_snapshot, chains, items)
    return chains, snapshots, (_logs(model, model.first_entry, chains.arguments) > -RULED_OUT).all(0)


def _rows(array: Array, places: Array) -> Array:
    return array.at[places].get(mode=_IN_BOUNDS)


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
        logs = np.pad(logs, (0, bucket(len(logs)) - len(logs))).astype(np.float32)
        states = np.pad(joint.states, (0, extra), constant_values=1).astype(np.int32)
        self.model = Model(states, np.pad(joint.log_odds, (0, extra)).astype(np.float32), first_entry, logs)
        self._likeness = _cosines(self._by_variable[:size])
        self.breadth = len(states) // _LEAST_VARIABLES
        """How many rounds do the work of one on a small case."""

    def chains_at(self, states: np.ndarray) -> Chains:
        """Chains that start from `states[unknown, chain]`."""
        padded = np.pad(states, ((0, len(self.model.states) - self._size), (0, 0))).astype(np.int32)
        return Chains(padded, self._slopes @ padded + self._intercepts[:, None])

    def moves(self, doubts: np.ndarray, rng: np.random.Generator) -> list[Moves]:
        """Moves of each width. `doubts[unknown]` are like standard deviations."""
        nothing, alone = len(self.model.states) - 1, np.flatnonzero(self.is_moved)
        count = _MOVES_A_VARIABLE * len(self.model.states) - len(alone)
        first = _systematic((doubts + _LEAST_ATTENTION) * self.is_moved, count, rng)
        likeness = self._likeness
        appeals = np.r_[0, np.cumsum(likeness.data * (doubts + _LEAST_APPEAL)[likeness.indices])]
        low, high = appeals[likeness.indptr[first], None], appeals[likeness.indptr[first + 1], None]
        drawn = appeals.searchsorted(low + (high - low) * rng.random((count, _TOGETHER - 1)), "right") - 1
        partners = np.append(likeness.indices, nothing)[drawn]
        is_taken = (np.arange(1, _TOGETHER)[None] <= rng.choice(_TOGETHER, (count, 1), p=_SHARES)) & (high > low)
        is_taken[:, 1] &= partners[:, 1] != partners[:, 0]
        chosen = np.c_[first, np.where(is_taken & (partners != first[:, None]), partners, nothing)]
        # The chains share their moves, so a variable that had none of its own could stay absent in all of them.
        chosen = np.r_[chosen, np.c_[alone, np.full((len(alone), _TOGETHER - 1), nothing)]]

        places = np.arange(len(chosen)).repeat(_TOGETHER), chosen.ravel()
        members = sparse.csr_array((np.ones(chosen.size), places), (len(chosen), nothing + 1))
        touched = members @ abs(self._by_variable)
        factors = np.diff(touched.indptr)
        widths = [*_WIDTHS[:-1], bucket(max(int(factors.max()), _WIDTHS[-1]))]
        kind = np.searchsorted(widths, factors)
        return [self._laid_out(chosen, touched, np.flatnonzero(kind == i), width) for i, width in enumerate(widths)]

    def _laid_out(self, chosen: np.ndarray, touched: sparse.csr_array, which: np.ndarray, width: int) -> Moves:
        own = touched[which]
        variables = np.zeros(chosen.shape, np.int32)
        variables[: len(which)] = chosen[which]
        move = np.arange(len(which)).repeat(np.diff(own.indptr))
        place = np.arange(own.nnz) - own.indptr[move]
        factors = np.full((len(chosen), width), len(self._intercepts) - 1, np.int32)
        factors[move, place] = own.indices
        slopes = np.zeros((len(chosen), _TOGETHER, width))
        for turn in range(_TOGETHER if own.nnz else 0):
            slopes[move, turn, place] = self._by_variable[variables[move, turn], own.indices]
        return Moves(variables, factors, slopes, np.int32(len(which)))

    def schedule(self, by_width: list[Moves], floors: np.ndarray, rng: np.random.Generator) -> Schedule:
        firsts = np.cumsum([0, *(moves.count for moves in by_width)])
        drawn = rng.integers(firsts[-1], size=(SNAPSHOTS, MOVES))
        kind = firsts.searchsorted(drawn, "right") - 1
        drawn = np.take_along_axis(drawn, kind.argsort(kind="stable"), axis=1)
        first_turns = (drawn[..., None] < firsts).sum(1, dtype=np.int32)
        variables = np.concatenate([moves.variables[: moves.count] for moves in by_width])[drawn]
        states = self.model.states[variables]
        mirrors = np.where(states == 2, 1, rng.integers(states)).astype(np.int32)
        order = (drawn - firsts[np.sort(kind)]).astype(np.int32)
        return Schedule(by_width, first_turns, order, mirrors, floors.astype(np.float32))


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


def _cosines(by_variable: sparse.csr_array) -> sparse.csr_array:
    """`[variable, other variable]`: how alike their parts in the factors are."""
    strengths = by_variable.copy()
    strengths.data = -np.expm1(-abs(strengths.data))
    lengths = np.sqrt(strengths.power(2).sum(1))
    shared = sparse.coo_array(strengths @ strengths.T)
    is_pair = shared.row != shared.col
    own, other = shared.row[is_pair], shared.col[is_pair]
    return sparse.csr_array((shared.data[is_pair] / (lengths[own] * lengths[other]), (own, other)), shared.shape)


def _systematic(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many places, each about as often as its weight says, in a random order."""
    ends = weights.cumsum()
    return rng.permutation(ends.searchsorted((np.arange(count) + rng.random()) * (ends[-1] / count), "right"))
