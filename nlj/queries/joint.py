"""One case's unknowns that lead to its findings, and the logarithm of their joint probability with those findings.

It is what is left to sample or to search where the tree is too wide. A noisy-OR is present with chance 1 − exp(−θ),
where θ sums −log(1 − ω) over its links that are on. So one that was seen absent is linear in its causes.
"""

from typing import NamedTuple

import numpy as np

from nlj.elimination.primitives import ALWAYS, Primitives
from nlj.elimination.propagation import Parameters
from nlj.model.cases import UNKNOWN, Cases

RULED_OUT = 64.0
"""Minus this stands for the log of 0, and this for the θ of a link that never fails."""
SEEN_PRESENT = -1


class LogTable(NamedTuple):
    members: list[int]
    """Places among the unknowns."""
    logs: np.ndarray
    """The logarithms, with an axis for each variable."""


class NoisyOrs(NamedTuple):
    """The noisy-ORs that have unknown causes, and may be present."""

    effect: np.ndarray
    """`[noisy-OR]`: its place among the unknowns, or `SEEN_PRESENT`."""
    background: np.ndarray
    """`[noisy-OR]`: the θ of its leak and its known causes."""
    owner: np.ndarray
    """`[link]`, as are the rest: its noisy-OR. The links of one are together."""
    cause: np.ndarray
    state: np.ndarray
    theta: np.ndarray


class Joint:
    """It is known up to a constant. Each term is no less than −`RULED_OUT`."""

    def __init__(self, net: Primitives, parameters: Parameters, case: Cases) -> None:
        """The `case` is lowered."""
        self._net = net
        values, is_set = case.values[:, 0], case.is_set[:, 0]
        matters = net.upstream((values != UNKNOWN) & ~is_set, is_set)
        counts = matters & net.has_formula & ~is_set
        self.variables = np.flatnonzero(matters & (values == UNKNOWN))
        """The unknowns."""
        self.states = net.states[self.variables]
        self._place = np.full(net.size, SEEN_PRESENT)
        self._place[self.variables] = np.arange(len(self.variables))
        self.tables = [
            self._table([*net.families[variable].parents, variable], parameters.family_table(variable), values)
            for variable in np.flatnonzero(counts & ~net.is_noisy_or).tolist()
        ]
        self.is_barred = np.zeros((len(self.variables), 2), bool)
        """`[unknown, absent or present]`: whether its own base rate, or an effect that is absent, rules that out."""
        self.log_odds, self.noisy_ors, least = self._of_noisy_ors(counts & net.is_noisy_or, parameters, values)
        """`log_odds[unknown]` is what a binary one's presence adds, apart from the tables and the `noisy_ors`."""
        constants = [float(table.logs) for table in self.tables if not table.members]
        self.is_ruled_out = min([least, *constants]) <= -RULED_OUT or bool(self.is_barred.all(1).any())
        """Whether the known values alone rule the findings out."""
        self.tables = [table for table in self.tables if table.members]

    def _table(self, family: list[int], chances: np.ndarray, values: np.ndarray) -> LogTable:
        known = tuple(slice(None) if values[member] == UNKNOWN else values[member] for member in family)
        members = [int(self._place[member]) for member in family if values[member] == UNKNOWN]
        return LogTable(members, np.log(np.maximum(chances[known], np.exp(-RULED_OUT - 1))).clip(-RULED_OUT))

    def _of_noisy_ors(
        self, counts: np.ndarray, parameters: Parameters, values: np.ndarray
    ) -> tuple[np.ndarray, NoisyOrs, float]:
        net = self._net
        links = np.flatnonzero(counts[net.child] & (parameters.p[net.feature] > 0))
        child, literal = net.child[links], net.literal[links]
        theta, cause, state = np.minimum(-parameters.log_q[net.feature[links]], RULED_OUT), literal >> 1, literal & 1
        is_open = (literal != ALWAYS) & (values[cause] == UNKNOWN)
        background = np.bincount(child, theta * ((literal == ALWAYS) | (values[cause] == state)), net.size)
        is_settled = counts & ~net.flags(child[is_open])

        silent = is_open & (values[child] == 0)
        log_odds = np.bincount(self._place[cause[silent]], (theta * (1 - 2 * state))[silent], len(self.variables)) * 1.0
        log_odds += (is_settled * (log_present(background) + background.clip(max=RULED_OUT)))[self.variables]
        constants = np.r_[0, -background[counts & (values == 0)], log_present(background[is_settled & (values == 1)])]
        is_root = is_settled[self.variables]
        self.is_barred[is_root & (background[self.variables] >= RULED_OUT), 0] = True
        self.is_barred[is_root & (background[self.variables] == 0), 1] = True
        never_fails = silent & (theta >= RULED_OUT)
        self.is_barred[self._place[cause[never_fails]], state[never_fails]] = True

        kept = is_open & ~silent
        effects, owner = np.unique(child[kept], return_inverse=True)
        order = np.argsort(owner, kind="stable")
        by_link = (field[order] for field in (owner, self._place[cause[kept]], state[kept], theta[kept]))
        return log_odds, NoisyOrs(self._place[effects], background[effects], *by_link), constants.min()

    def has_barred(self, states: np.ndarray) -> np.ndarray:
        """`[draw]`: whether any of `states[unknown, draw]` is barred."""
        return np.where(states > 0, self.is_barred[:, 1:], self.is_barred[:, :1]).max(0, initial=False)

    def log_at(self, states: np.ndarray) -> float:
        """The logarithm where the unknowns have these states; −∞ if they are impossible."""
        ors = self.noisy_ors
        thetas = ors.background + np.bincount(ors.owner, ors.theta * (states[ors.cause] == ors.state), len(ors.effect))
        is_present = (ors.effect == SEEN_PRESENT) | (states[ors.effect] == 1)
        of_tables = [table.logs[tuple(states[table.members])] for table in self.tables]
        terms = np.r_[np.where(is_present, log_present(thetas), -thetas), of_tables]
        is_impossible = (terms <= -RULED_OUT).any() or self.has_barred(states[:, None])[0]
        return -np.inf if is_impossible else float(terms.sum() + self.log_odds @ states)


def log_present(theta: np.ndarray) -> np.ndarray:
    """The log of a noisy-OR's chance."""
    return np.log(np.maximum(-np.expm1(-theta), np.exp(-RULED_OUT - 1))).clip(-RULED_OUT)
