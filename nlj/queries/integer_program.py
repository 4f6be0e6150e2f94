"""The joint probability of a case's unknowns, as a mixed-integer linear program.

Each state of a variable has a column that is 0 or 1, and each entry of a table one that must agree with those. The log
g of a wide noisy-OR's chance is concave in its θ, so it has a column that lies under **cuts**. With h the function that
is g's tangent up to a point c, and g beyond it,

    g(θ₀ + Σ θᵢ·xᵢ) ≤ h(θ₀) + Σ [h(θ₀ + θᵢ) − h(θ₀)]·xᵢ,

and the two are equal where the sum is c. The cuts touch on a grid, so the program may overrate a state a little.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nlj.queries.joint import RULED_OUT, SEEN_PRESENT, Joint, LogTable, log_present
from nlj.util.backend import Number

_CUTS = 48
_FIRST_CUTS = (0, 32)
"""Each wide noisy-OR has so many, and a search always keeps these."""
_LEAST_THETA, _MOST_THETA = 1e-6, 8.0
"""No cut touches under the first, where its slope would be too steep for a solver. Past the second, g is flat."""
_TABLED_LINKS = 2
"""A noisy-OR that is itself unknown, and has no more links than this, is a table."""


class Constraints(NamedTuple):
    rows: sparse.csr_array
    limits: np.ndarray


class _Rows:
    """Constraints, as they are built."""

    def __init__(self) -> None:
        self._entries = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
        self._limits = [np.zeros(0)]
        self._count = 0

    def add(self, rows: np.ndarray, columns: np.ndarray, values: Number, limits: np.ndarray) -> None:
        """Add some rows, which are numbered from 0, by their entries."""
        self._entries.append((self._count + rows, columns, np.broadcast_to(values, len(rows))))
        self._limits.append(limits)
        self._count += len(limits)

    def built(self, width: int) -> Constraints:
        rows, columns, values = map(np.concatenate, zip(*self._entries, strict=True))
        matrix = sparse.csr_array((values, (rows, columns)), (self._count, width))
        return Constraints(matrix, np.concatenate(self._limits))


class IntegerProgram:
    """Maximise `gains` times the columns, within their `bounds`, where rows are `exactly` or `at_most` their limits."""

    def __init__(self, joint: Joint) -> None:
        self._joint, ors = joint, joint.noisy_ors
        self._gains: list[np.ndarray] = []
        self._exactly, self._at_most = _Rows(), _Rows()
        self.first = joint.states.cumsum() - joint.states
        """`[unknown]`: the column of its first state."""
        self.unknown_of = np.arange(len(joint.states)).repeat(joint.states)
        self.size = len(self.unknown_of)
        """How many columns are states. They come first."""
        self._literals = self.first[ors.cause] + ors.state
        self._add_states()
        is_narrow = (ors.effect != SEEN_PRESENT) & (np.bincount(ors.owner, minlength=len(ors.effect)) <= _TABLED_LINKS)
        for table in (*joint.tables, *map(self._as_table, np.flatnonzero(is_narrow).tolist())):
            self._add_table(table)
        self._wide, self._links = np.flatnonzero(~is_narrow), np.flatnonzero(~is_narrow[ors.owner])
        self._add_absences()
        self._logs = self._columns(np.ones(len(self._wide)))

        self.gains = np.concatenate(self._gains)
        width = len(self.gains)
        self.exactly, self.at_most, self.cuts = (
            own.built(width) for own in (self._exactly, self._at_most, self._cuts())
        )
        self.cut_shape = _CUTS, len(self._wide)
        self.first_cuts = np.arange(len(self.cuts.limits)).reshape(self.cut_shape)[list(_FIRST_CUTS)].ravel()
        self.is_whole = np.arange(width) < width - len(self._logs)
        """`[column]`: whether it is 0 or 1 in any solution."""
        self.bounds = np.where(self.is_whole[:, None], [[0, 1]], [[-RULED_OUT, 0]])
        self.is_allowed = np.ones(width, bool)
        unknown, state = np.nonzero(joint.is_barred)
        self.is_allowed[self.first[unknown] + state] = False
        self.stakes = (1 + np.bincount(ors.cause, -np.expm1(-ors.theta), len(joint.states)))[self.unknown_of]
        """`[state]`: roughly how much depends on it."""

    def likeliest(self, shares: np.ndarray) -> np.ndarray:
        """`[unknown]`: its state that has the largest of the `shares[state]`."""
        return np.lexsort((-shares, self.unknown_of))[self.first] - self.first

    def _columns(self, gains: np.ndarray) -> np.ndarray:
        start = sum(map(len, self._gains))
        self._gains.append(gains)
        return start + np.arange(len(gains))

    def _add_states(self) -> None:
        joint, gains = self._joint, np.zeros(self.size)
        gains[self.first[joint.states == 2] + 1] = joint.log_odds[joint.states == 2]
        self._exactly.add(self.unknown_of, self._columns(gains), 1, np.ones(len(joint.states)))

    def _as_table(self, noisy_or: int) -> LogTable:
        ors = self._joint.noisy_ors
        links = np.flatnonzero(ors.owner == noisy_or)
        causes = np.unique(ors.cause[links])
        states = dict(zip(causes.tolist(), np.indices((2,) * len(causes)), strict=True))
        theta = reduce(np.add, (ors.theta[link] * (states[ors.cause[link]] == ors.state[link]) for link in links))
        theta += ors.background[noisy_or]
        logs = np.stack([-theta.clip(max=RULED_OUT), log_present(theta)], axis=-1)
        return LogTable([*states, ors.effect[noisy_or]], logs)

    def _add_table(self, table: LogTable) -> None:
        """Its possible entries that have a member in some state add up to that state's column."""
        possible = np.nonzero(table.logs > -RULED_OUT)
        entries = self._columns(table.logs[possible])
        for member, states, size in zip(table.members, possible, table.logs.shape, strict=True):
            own = np.arange(size)
            signs = np.r_[np.ones(len(states)), -np.ones(size)]
            self._exactly.add(np.r_[states, own], np.r_[entries, self.first[member] + own], signs, np.zeros(size))

    def _add_absences(self) -> None:
        """Where a wide noisy-OR is absent, it pays its background's θ, and that of each link which is on."""
        ors = self._joint.noisy_ors
        unknown = self._wide[ors.effect[self._wide] != SEEN_PRESENT]
        links = np.flatnonzero(np.isin(ors.owner, unknown))
        absent = self.first[ors.effect[np.r_[unknown, ors.owner[links]]]]
        pays = self._columns(-np.r_[ors.background[unknown], ors.theta[links]])
        rows = np.arange(len(pays))
        columns = np.r_[pays, absent, self._literals[links]]
        values = np.r_[-np.ones(len(pays)), np.ones(len(pays) + len(links))]
        self._at_most.add(np.r_[rows, rows, rows[len(unknown) :]], columns, values, 1.0 * (rows >= len(unknown)))

    def _cuts(self) -> _Rows:
        """`[cut, wide noisy-OR]`. The first touches at the background. An absent noisy-OR's cuts give way."""
        ors, wide = self._joint.noisy_ors, self._wide
        row, theta, background = wide.searchsorted(ors.owner[self._links]), ors.theta[self._links], ors.background[wide]
        weakest = np.full(len(wide), _MOST_THETA)
        np.minimum.at(weakest, row, theta)
        above = np.geomspace(
            weakest.clip(_LEAST_THETA), np.bincount(row, theta, len(wide)).clip(_LEAST_THETA, _MOST_THETA), _CUTS - 1
        )
        unknown = np.flatnonzero(ors.effect[wide] != SEEN_PRESENT)
        rows = np.r_[np.arange(len(wide)), row, unknown]
        columns = np.r_[self._logs, self._literals[self._links], self.first[ors.effect[wide[unknown]]]]
        cuts = _Rows()
        for touching in (None, *(background[None] + above)):
            heights = _bent(background, touching)
            rises = _bent(background[row] + theta, None if touching is None else touching[row]) - heights[row]
            cuts.add(rows, columns, np.r_[np.ones(len(wide)), -rises, heights[unknown]], heights)
        return cuts


def _bent(theta: np.ndarray, touching: np.ndarray | None) -> np.ndarray:
    """The function h; or with no point to touch, g itself."""
    if touching is None:
        return log_present(theta)
    return log_present(np.maximum(theta, touching)) - (touching - theta).clip(0) / np.expm1(
        touching.clip(max=RULED_OUT)
    )
