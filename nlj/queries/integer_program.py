"""The most probable states of all of a case's unknowns, by mixed-integer linear programs.

Each state of a variable has a column that is 0 or 1, and each entry of a table one that must agree with those. The log
g of a wide noisy-OR's chance is concave in its θ, so it has a column that lies under **cuts**. With h the function that
is g's tangent up to a point c, and g beyond it,

    g(θ₀ + Σ θᵢ·xᵢ) ≤ h(θ₀) + Σ [h(θ₀ + θᵢ) − h(θ₀)]·xᵢ,

and the two are equal where the sum is c. Cuts are added at each solution until one is scored rightly, which proves it.
"""

import time
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from nlj.queries.joint import RULED_OUT, SEEN_PRESENT, Joint, Table, log_present

_FIRST_CUTS = (0.0, 0.03, 0.3, 1.5)
"""Where the first cuts touch, in θ above the background."""
_TABLED_LINKS = 2
"""A noisy-OR that is itself unknown, and has no more links than this, is a table."""
_ACCURACY = 1e-6
_SECONDS = 20
"""After so long, the best that has been found is given with no proof."""
_LEAST_THETA = 1e-9
"""No cut touches under this, where its slope would be too steep for the solver."""


def most_probable(joint: Joint, top: int) -> tuple[np.ndarray, bool]:
    """`[unknown, rank]`: up to so many of the possible states, best first; and whether that is proved."""
    program, deadline = _Program(joint), time.monotonic() + _SECONDS
    seen: dict[bytes, tuple[float, np.ndarray]] = {}
    proved = list[bytes]()
    is_proved = True
    while len(proved) < top:
        states, bound, is_optimal = program.solve(deadline - time.monotonic())
        if states is not None and (value := program.value(states)) > -np.inf:
            seen[states.tobytes()] = value, states
        if not is_optimal:
            is_proved = False
            break
        if states is None:
            break
        proved = [key for key, (own, _) in seen.items() if own > bound - _ACCURACY * (1 + abs(bound))]
        program.add_cuts(states)
        program.exclude(states)
    ranked = sorted(seen.values(), key=lambda each: -each[0])[:top]
    return np.array([states for _, states in ranked], int).reshape(-1, len(joint.states)).T, is_proved


class _Program:
    """Its columns and rows grow as it is built, and its rows as it is solved."""

    def __init__(self, joint: Joint) -> None:
        self._joint = joint
        self._gains, self._least, self._most = list[np.ndarray](), list[np.ndarray](), list[np.ndarray]()
        self._entries: list[tuple[np.ndarray, ...]] = []
        self._limits: list[np.ndarray] = []
        self._first = joint.states.cumsum() - joint.states
        """`[unknown]`: the column of its first state."""
        gains = np.zeros(joint.states.sum())
        gains[self._first[joint.states == 2] + 1] = joint.log_odds[joint.states == 2]
        is_allowed = np.ones(len(gains))
        unknown, state = np.nonzero(joint.is_barred)
        is_allowed[self._first[unknown] + state] = 0
        self._size = len(self._columns(gains, 0, is_allowed))
        self._rows(np.arange(len(joint.states)).repeat(joint.states), np.arange(self._size), 1, 1, 1)

        ors = joint.noisy_ors
        self._literals = self._first[ors.cause] + ors.state
        is_narrow = (ors.effect != SEEN_PRESENT) & (np.bincount(ors.owner, minlength=len(ors.effect)) <= _TABLED_LINKS)
        for table in (*joint.tables, *map(self._as_table, np.flatnonzero(is_narrow))):
            self._add_table(table)
        self._wide = np.flatnonzero(~is_narrow)
        self._logs = self._columns(np.ones(len(self._wide)), -RULED_OUT, 0)
        self._add_absences()
        for above in _FIRST_CUTS:
            self._cut(np.arange(len(self._wide)), ors.background[self._wide] + above)

    def _columns(self, gains: np.ndarray, least: float = 0, most: np.ndarray | float = 1) -> np.ndarray:
        start = sum(map(len, self._gains))
        for fields, own in ((self._gains, gains), (self._least, least), (self._most, most)):
            fields.append(np.broadcast_to(own, len(gains)))
        return start + np.arange(len(gains))

    def _rows(
        self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray | float, least: object, most: object
    ) -> None:
        """Add some rows, which are numbered from 0, by their entries."""
        if len(rows):
            start = sum(limits.shape[1] for limits in self._limits)
            self._entries.append(tuple(np.broadcast_arrays(start + rows, columns, values)))
            self._limits.append(np.array(np.broadcast_arrays(least, most, np.zeros(rows.max() + 1))[:2], float))

    def _as_table(self, noisy_or: int) -> Table:
        ors = self._joint.noisy_ors
        links = np.flatnonzero(ors.owner == noisy_or)
        causes = np.unique(ors.cause[links])
        states = dict(zip(causes.tolist(), np.indices((2,) * len(causes)), strict=True))
        theta = reduce(np.add, (ors.theta[link] * (states[ors.cause[link]] == ors.state[link]) for link in links))
        theta += ors.background[noisy_or]
        return Table(
            [*states, ors.effect[noisy_or]], np.stack([-theta.clip(max=RULED_OUT), log_present(theta)], axis=-1)
        )

    def _add_table(self, table: Table) -> None:
        """Its possible entries that have a member in some state add up to that state's column."""
        possible = np.nonzero(table.logs > -RULED_OUT)
        entries = self._columns(table.logs[possible])
        for member, states, size in zip(table.members, possible, table.logs.shape, strict=True):
            own = np.arange(size)
            signs = np.r_[np.ones(len(states)), -np.ones(size)]
            self._rows(np.r_[states, own], np.r_[entries, self._first[member] + own], signs, 0, 0)

    def _add_absences(self) -> None:
        """Where a wide noisy-OR is absent, it pays its background's θ, and that of each link which is on."""
        ors = self._joint.noisy_ors
        unknown = self._wide[ors.effect[self._wide] != SEEN_PRESENT]
        links = np.flatnonzero(np.isin(ors.owner, unknown))
        absent = self._first[ors.effect[np.r_[unknown, ors.owner[links]]]]
        pays = self._columns(-np.r_[ors.background[unknown], ors.theta[links]])
        rows = np.arange(len(pays))
        columns = np.r_[pays, absent, self._literals[links]]
        values = np.r_[np.ones(len(pays)), -np.ones(len(pays) + len(links))]
        self._rows(np.r_[rows, rows, rows[len(unknown) :]], columns, values, -1.0 * (rows >= len(unknown)), np.inf)

    def _cut(self, which: np.ndarray, touching: np.ndarray) -> None:
        """Add a cut for these of the wide noisy-ORs."""
        ors, own = self._joint.noisy_ors, self._wide[which]
        links = np.flatnonzero(np.isin(ors.owner, own))
        row = own.searchsorted(ors.owner[links])
        is_at_background = touching <= ors.background[own]
        touching = np.where(is_at_background, touching, np.maximum(touching, _LEAST_THETA))
        slope = np.where(is_at_background, 0, 1 / np.expm1(np.maximum(touching, _LEAST_THETA)))

        def bent(theta: np.ndarray, row: np.ndarray) -> np.ndarray:
            return log_present(np.maximum(theta, touching[row])) - slope[row] * (touching[row] - theta).clip(0)

        rows = np.arange(len(own))
        at_background = bent(ors.background[own], rows)
        rises = bent(ors.background[own][row] + ors.theta[links], row) - at_background[row]
        unknown = np.flatnonzero(ors.effect[own] != SEEN_PRESENT)  # while it is absent, the cut gives way
        columns = np.r_[self._logs[which], self._literals[links], self._first[ors.effect[own[unknown]]]]
        values = np.r_[np.ones(len(own)), -rises, at_background[unknown]]
        self._rows(np.r_[rows, row, unknown], columns, values, -np.inf, at_background)

    def add_cuts(self, states: np.ndarray) -> None:
        """Where the last solution overrated a noisy-OR."""
        ors = self._joint.noisy_ors
        thetas, effects = self._joint.thetas(states)[self._wide], ors.effect[self._wide]
        is_present = (effects == SEEN_PRESENT) | (states[effects] == 1)
        if len(
            overrated := np.flatnonzero(is_present & (self._solution[self._logs] > log_present(thetas) + _ACCURACY))
        ):
            self._cut(overrated, thetas[overrated])

    def exclude(self, states: np.ndarray) -> None:
        self._rows(0 * states, self._first + states, 1, -np.inf, len(states) - 1)

    def value(self, states: np.ndarray) -> float:
        """The true objective; −∞ for an impossible state."""
        joint, ors = self._joint, self._joint.noisy_ors
        thetas = joint.thetas(states)
        is_present = (ors.effect == SEEN_PRESENT) | (states[ors.effect] == 1)
        of_tables = [table.logs[tuple(states[table.members])] for table in joint.tables]
        terms = np.r_[np.where(is_present, log_present(thetas), -thetas), of_tables]
        is_impossible = (terms <= -RULED_OUT).any() or joint.has_barred(states[:, None])[0]
        return -np.inf if is_impossible else float(terms.sum() + joint.log_odds @ states)

    def solve(self, seconds: float) -> tuple[np.ndarray | None, float, bool]:
        """The states of the best solution, if there is one; its objective; and whether the solver finished."""
        gains, least, most = map(np.concatenate, (self._gains, self._least, self._most))
        rows, columns, values = map(np.concatenate, zip(*self._entries, strict=True))
        limits = np.hstack(self._limits)
        matrix = sparse.csr_array((values, (rows, columns)), (limits.shape[1], len(gains)))
        options = {"time_limit": max(seconds, 0), "mip_rel_gap": 0}
        is_whole = np.arange(len(gains)) < self._size
        found = milp(
            -gains,
            constraints=LinearConstraint(matrix, *limits),
            integrality=is_whole,
            bounds=Bounds(least, most),
            options=options,
        )
        is_finished = found.status in (0, 2)  # solved, or shown to have no solution
        if found.x is None:
            return None, -np.inf, is_finished
        self._solution = found.x
        return np.flatnonzero(found.x[: self._size] > 0.5) - self._first, -found.fun, is_finished
