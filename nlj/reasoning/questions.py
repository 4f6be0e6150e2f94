"""The questions that a network answers, on cases that have been read."""

from bisect import bisect_left
from functools import cached_property, lru_cache

import numpy as np

from nlj.data.cases import UNKNOWN, Cases
from nlj.data.columns import listing
from nlj.data.distinct import distinct
from nlj.errors import InputError
from nlj.kernels.backend import block_entries
from nlj.model.graph import Graph
from nlj.model.primitives import primitives_of
from nlj.progress import tracked
from nlj.reasoning.engine import Engine, padded
from nlj.reasoning.evidence import Evidence
from nlj.reasoning.twins import twins_of
from nlj.reasoning.worlds import effect_sizes

_NOTHING = np.zeros(0, np.intp)


class Questions:
    """Of a graph at one vector of weights. It keeps what one question prepares for the next."""

    def __init__(self, graph: Graph, weights: np.ndarray) -> None:
        self.graph, self.weights = graph, weights
        self._twin_engine = lru_cache(maxsize=4)(lambda net: Engine(net, weights))

    @cached_property
    def _engine(self) -> Engine:
        return Engine(primitives_of(self.graph), self.weights)

    def log_prob(self, evidence: Evidence) -> np.ndarray:
        return self._engine.answer(evidence.cases, _NOTHING).log_prob

    def marginals(self, evidence: Evidence, asked: np.ndarray, had: dict[int, int]) -> np.ndarray:
        """`[asked variable, case]`, in the world where those of `had` were set, if there are any."""
        engine, cases = self._engine, evidence.cases
        if had:
            engine, twin, cases = self._in_two_worlds(cases, tuple(sorted(had)), tuple(asked.tolist()))
            for variable, state in had.items():
                if twin[variable] != variable:
                    cases.values[twin[variable]], cases.is_set[twin[variable]] = state, True
            asked = twin[asked]
        log_prob, marginals = engine.answer(cases, asked)
        self._check_possible(evidence, log_prob)
        return marginals

    def necessity(self, evidence: Evidence, effect: int, causes: list[int]) -> np.ndarray:
        """`[cause, case]`: Σ over a of P(cause = a, and the effect would differ had it been 1 − a | evidence)."""
        size = evidence.cases.values.shape[1]
        engine, twin, cases = self._in_two_worlds(evidence.cases, tuple(causes), (effect,))
        found, log_prob, variables = np.zeros((len(causes), size)), np.zeros(size), np.array(causes)
        starts = range(0, size, step := max(1, 16 * block_entries() // (2 * len(causes) * engine.net.size)))
        for start in tracked(starts, "Cases"):
            rows = np.arange(start, min(start + step, size))
            cause, state, row = np.nonzero(cases.values[variables[:, None], rows][:, None] != [[1], [0]])
            # The evidence itself comes last, in the same batch.
            trials, trial, changed = cases.select(np.r_[rows[row], rows]), np.arange(len(row)), variables[cause]
            trials.values[changed, trial] = state
            trials.values[twin[changed], trial], trials.is_set[twin[changed], trial] = 1 - state, True
            trials.values[twin[effect], trial] = 1 - trials.values[effect, trial]
            logs = engine.answer(trials, _NOTHING).log_prob
            log_prob[rows] = logs[len(row) :]
            self._check_possible(evidence, log_prob)
            np.add.at(found, (cause, rows[row]), np.exp(logs[: len(row)] - log_prob[rows[row]]))
        return found.clip(0, 1) * ~cases.is_set[effect][None]

    def effect_size(self, evidence: Evidence, effect: int, causes: list[int], stability: float) -> np.ndarray:
        """`[cause, case]`, of evidence that is possible."""
        values, is_set = evidence.cases
        kind, examples = distinct(values - UNKNOWN + 3 * is_set.view(np.int8), values.shape[1])
        cases = (evidence.cases.select(row[None]) for row in tracked(examples, "Effect sizes"))
        sizes = [effect_sizes(self.graph, self.weights, case, effect, causes, stability) for case in cases]
        return np.array(sizes).reshape(-1, len(causes)).T[:, kind]

    def _in_two_worlds(
        self, cases: Cases, changed: tuple[int, ...], asked: tuple[int, ...]
    ) -> tuple[Engine, np.ndarray, Cases]:
        """What was set in the actual world, or has no formula, is the same in the other until it is changed."""
        net, twin = twins_of(self.graph, changed, asked)
        both, twinned = padded(cases, net.size), np.flatnonzero(twin != np.arange(len(twin)))
        is_same = cases.is_set[twinned] | ~net.has_formula[twinned, None]
        both.values[twin[twinned]] = np.where(is_same, cases.values[twinned], UNKNOWN)
        both.is_set[twin[twinned]] = is_same & (cases.values[twinned] != UNKNOWN)
        return self._twin_engine(net), twin, both

    def _check_possible(self, evidence: Evidence, log_prob: np.ndarray) -> None:
        """The message names the first observation, causes first, that those before it rule out."""
        if not (impossible := log_prob == -np.inf).any():
            return
        graph, case = self.graph, evidence.cases.select(row := impossible.argmax(keepdims=True))
        seen = [node for node in graph.order if case.values[node, 0] != UNKNOWN and not case.is_set[node, 0]]

        def up_to(last: int) -> Cases:
            values = case.values.copy()
            values[seen[last + 1 :]] = UNKNOWN
            return Cases(values, case.is_set)

        last = bisect_left(
            range(len(seen) - 1), True, key=lambda n: self.log_prob(Evidence(up_to(n), None))[0] == -np.inf
        )
        values, near = up_to(last).values[:, 0], set(graph.ancestors([seen[last]]))
        others = sorted(set(np.flatnonzero(values != UNKNOWN).tolist()) - {seen[last]}, key=lambda v: v not in near)
        stated = [f"{graph.names[variable]} = {values[variable]}" for variable in (seen[last], *others)]
        raise InputError(
            f"{evidence.where(int(row[0]))}the evidence is impossible in this network: {stated[0]} has probability 0"
            + f", given {listing(stated[1:])}" * bool(others)
        )
