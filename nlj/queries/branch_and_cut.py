"""The most probable states of all of a case's unknowns, by branch and cut over their `IntegerProgram`.

The part of the search whose relaxation is best is always taken next, so the answer is proved once no part is left that
could beat it. SciPy's `milp` is several times slower here, must start again for each rank, and may print as it goes.
"""

import heapq
import time
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult, linprog

from nlj.queries.integer_program import IntegerProgram
from nlj.queries.joint import Joint

_SECONDS = 20
"""After so long, the best that has been found is given with no proof."""
_ACCURACY = 1e-6
_WORTH_CUTTING = 0.5
"""In nats. A solution that is overrated by more is cut off before the search branches."""
_SLACK = 0.05
"""A cut that is further than this from a solution is dropped, until one passes it again."""
_INFEASIBLE = 2
"""The status of `linprog`."""


class _Part(NamedTuple):
    is_allowed: np.ndarray
    """`[column]`: whether it may be other than 0."""
    cuts: np.ndarray
    """The places of those in force."""


def most_probable(joint: Joint, top: int) -> tuple[np.ndarray, bool]:
    """`[unknown, rank]`: up to so many of the possible states, best first; and whether that is proved."""
    search = _Search(joint, top)
    is_proved = search.run()
    return np.array([states for _, states in search.ranked], int).reshape(-1, len(joint.states)).T, is_proved


class _Search:
    def __init__(self, joint: Joint, top: int) -> None:
        self._joint, self._top = joint, top
        self._program = IntegerProgram(joint)
        self._deadline = time.monotonic() + _SECONDS
        self.ranked: list[tuple[float, np.ndarray]] = []
        """The best states so far, with their values."""
        self._scored: set[bytes] = set()
        self._exclusions = sparse.csr_array((0, len(self._program.gains)))
        """A row for each whole solution so far. Its sum is the number of unknowns that are as they were there."""

    @property
    def _to_beat(self) -> float:
        last = self.ranked[-1][0] if len(self.ranked) == self._top else None
        return -np.inf if last is None else last + _ACCURACY * (1 + abs(last))

    def run(self) -> bool:
        """Whether it has finished in time."""
        program, turns = self._program, count()
        waiting = [(-np.inf, 0, _Part(program.is_allowed, program.first_cuts))]
        while waiting and -waiting[0][0] > self._to_beat:
            part = heapq.heappop(waiting)[-1]
            found = self._relaxed(part)
            if found.status == _INFEASIBLE:
                continue
            if not found.success:
                return False
            for child in self._children(part, found):
                heapq.heappush(waiting, (found.fun, -next(turns) - 1, child))
        return True

    def _relaxed(self, part: _Part) -> OptimizeResult:
        """The best solution in which a column may be a fraction."""
        program, kept = self._program, np.flatnonzero(part.is_allowed)
        rows = sparse.vstack([program.at_most.rows, program.cuts.rows[part.cuts], self._exclusions], format="csr")
        differ = np.full(self._exclusions.shape[0], len(self._joint.states) - 1)
        return linprog(
            -program.gains[kept],
            rows[:, kept],
            np.r_[program.at_most.limits, program.cuts.limits[part.cuts], differ],
            program.exactly.rows[:, kept],
            program.exactly.limits,
            program.bounds[kept],
            options={"time_limit": max(self._deadline - time.monotonic(), 0)},
        )

    def _children(self, part: _Part, found: OptimizeResult) -> list[_Part]:
        """What is left of a part, once its relaxation has been solved."""
        program = self._program
        solution, costs = np.zeros((2, len(program.gains)))
        solution[part.is_allowed], costs[part.is_allowed] = found.x, found.lower.marginals
        shares = solution[: program.size]
        states = program.likeliest(shares)
        self._score(states)
        # A solution that has a column is under this one by at least that column's reduced cost.
        is_allowed = part.is_allowed & ~(program.is_whole & (-found.fun - costs <= self._to_beat))

        excess = (program.cuts.rows @ solution - program.cuts.limits).reshape(program.cut_shape)
        deepest = np.ravel_multi_index((excess.argmax(0), np.arange(excess.shape[1])), excess.shape)
        is_near = excess.ravel() > -_SLACK
        cuts = np.union1d(part.cuts[is_near[part.cuts]], np.r_[deepest, program.first_cuts])
        if excess.max(0).clip(0).sum() > _WORTH_CUTTING:
            return [_Part(is_allowed, np.union1d(part.cuts, deepest))]
        doubts = np.minimum(shares, 1 - shares)
        if doubts.max() < _ACCURACY:
            same = sparse.csr_array((np.ones(len(states)), (0 * states, program.first + states)), (1, len(solution)))
            self._exclusions = sparse.vstack([self._exclusions, same], format="csr")
            return [_Part(is_allowed, cuts)]
        column = int((doubts * program.stakes).argmax())
        without, only = is_allowed.copy(), is_allowed.copy()
        without[column] = False
        only[: program.size] &= program.unknown_of != program.unknown_of[column]
        only[column] = is_allowed[column]
        return [_Part(without, cuts), _Part(only, cuts)]

    def _score(self, states: np.ndarray) -> None:
        if states.tobytes() not in self._scored and (value := self._joint.log_at(states)) > -np.inf:
            self.ranked = sorted([*self.ranked, (value, states)], key=lambda each: -each[0])[: self._top]
        self._scored.add(states.tobytes())
