"""The questions that a network answers, on cases that have been read."""

from bisect import bisect_left
from functools import cached_property, lru_cache

import numpy as np

from nlj.dataset.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.queries.effect_size import effect_sizes
from nlj.queries.engine import NOTHING, UNDERFLOW, Engine, padded
from nlj.queries.findings import Findings
from nlj.queries.primitives import primitives_of
from nlj.queries.twins import Twins, twins_of
from nlj.queries.worlds import with_settings
from nlj.util.blocks import block_length, places
from nlj.util.errors import InputError
from nlj.util.messages import listing
from nlj.util.progress import tracked

_BLOCKS_AT_ONCE = 16
"""`necessity` takes so many of the engine's blocks at once, to keep its threads busy in little memory."""


class Questions:
    """Answers questions to a graph at one vector of weights. It keeps what one question prepares for the next."""

    def __init__(self, graph: Graph, weights: np.ndarray) -> None:
        self.graph = graph
        self.weights = weights
        self._twin_engine = lru_cache(maxsize=4)(lambda net, guarded: Engine(net, weights, guarded))

    @cached_property
    def _engine(self) -> Engine:
        return Engine(primitives_of(self.graph), self.weights)

    def log_prob(self, findings: Findings) -> np.ndarray:
        return self._engine.answer(findings.cases, NOTHING).log_prob

    def check_possible(self, findings: Findings) -> None:
        self._refuse_impossible(findings, self.log_prob(findings))

    def marginals(self, findings: Findings, asked: np.ndarray, had: dict[int, int]) -> np.ndarray:
        """`[asked variable, case]`, in the world where those of `had` were set, if there are any."""
        if had:
            twins = twins_of(self.graph, tuple(sorted(had)), tuple(asked.tolist()))
            twin = twins.twin.tolist()
            # One that is its own twin leads to nothing that is asked.
            settings = {twin[variable]: state for variable, state in had.items() if twin[variable] != variable}
            cases = with_settings(_in_two_worlds(twins, findings.cases), settings)
            answers = self._twin_engine(twins.net, True).answer(cases, twins.twin[asked])
        else:
            answers = self._engine.answer(findings.cases, asked)
        self._refuse_impossible(findings, answers.log_prob)
        return answers.marginals

    def necessity(self, findings: Findings, effect: int, causes: list[int]) -> np.ndarray:
        """`[cause, case]`: Σ over a of P(cause = a, and the effect would differ had it been 1 − a | findings).

        With the cause and the effect seen present, it is Pearl's (1999) probability of necessity.
        """
        kind, examples = findings.cases.distinct()
        cases = findings.cases.select(examples)
        # Half the reversals of a monotone network are impossible, and to tell that from an underflow is slow. Either
        # counts as 0, unless the findings themselves are nearly as unlikely.
        found, log_prob = self._necessity(cases, effect, causes, guarded=False)
        if len(again := np.flatnonzero(log_prob < UNDERFLOW)):
            found[:, again], log_prob[again] = self._necessity(cases.select(again), effect, causes, guarded=True)
        self._refuse_impossible(findings, log_prob[kind])
        found[:, cases.is_set[effect]] = 0
        return found.clip(0, 1)[:, kind]

    def _necessity(self, cases: Cases, effect: int, causes: list[int], guarded: bool) -> tuple[np.ndarray, np.ndarray]:
        """The necessities, and the log-probability of each case."""
        twins = twins_of(self.graph, tuple(causes), (effect,))
        engine = self._twin_engine(twins.net, guarded)
        both = _in_two_worlds(twins, cases)
        size = cases.values.shape[1]
        found = np.zeros((len(causes), size))
        log_prob = np.zeros(size)
        length = block_length(2 * len(causes) * twins.net.size / _BLOCKS_AT_ONCE)
        for rows in tracked(places(size, length), "Cases"):
            cause, row, trials = _reversals(both, rows, twins.twin, effect, np.array(causes))
            logs = engine.answer(trials, NOTHING).log_prob
            log_prob[rows] = logs[len(row) :]
            with np.errstate(invalid="ignore", over="ignore"):  # in a case that will be done again, or refused
                np.add.at(found, (cause, row), np.exp(logs[: len(row)] - log_prob[row]))
        return found, log_prob

    def effect_size(self, findings: Findings, effect: int, causes: list[int], stability: float) -> np.ndarray:
        """`[cause, case]`, for findings that are possible."""
        kind, examples = findings.cases.distinct()
        cases = findings.cases.select(examples)
        log_prob = self._engine.answer(cases, NOTHING).log_prob
        return effect_sizes(self.graph, self.weights, cases, log_prob, effect, causes, stability)[:, kind]

    def _refuse_impossible(self, findings: Findings, log_prob: np.ndarray) -> None:
        if not (is_impossible := log_prob == -np.inf).any():
            return
        row = int(is_impossible.argmax())
        culprit, values = self._first_impossible(findings.cases.select(np.array([row])))
        ancestors = set(self.graph.ancestors([culprit]))
        others = [variable for variable in np.flatnonzero(values != UNKNOWN).tolist() if variable != culprit]
        others.sort(key=lambda variable: variable not in ancestors)

        def stated(variable: int) -> str:
            return f"{self.graph.names[variable]} = {values[variable]}"

        given = f", given {listing(list(map(stated, others)))}" if others else ""
        problem = f"the evidence is impossible in this network: {stated(culprit)} has probability 0{given}"
        raise InputError(findings.where(row) + problem)

    def _first_impossible(self, case: Cases) -> tuple[int, np.ndarray]:
        """The first observation, causes first, that those before it rule out; and the case's values up to it."""
        seen = [node for node in self.graph.order if case.values[node, 0] != UNKNOWN and not case.is_set[node, 0]]

        def up_to(last: int) -> Cases:
            values = case.values.copy()
            values[seen[last + 1 :]] = UNKNOWN
            return Cases(values, case.is_set)

        def is_impossible(last: int) -> bool:
            return bool(self._engine.answer(up_to(last), NOTHING).log_prob[0] == -np.inf)

        last = bisect_left(range(len(seen) - 1), True, key=is_impossible)
        return seen[last], up_to(last).values[:, 0]


def _in_two_worlds(twins: Twins, cases: Cases) -> Cases:
    """What was set in the actual world, or has no formula, is the same in the other until it is changed."""
    net, twin = twins
    twinned = np.flatnonzero(twin != np.arange(len(twin)))
    is_same = cases.is_set[twinned] | ~net.has_formula[twinned, None]
    both = padded(cases, net.size)
    both.values[twin[twinned]] = np.where(is_same, cases.values[twinned], UNKNOWN)
    both.is_set[twin[twinned]] = is_same & (cases.values[twinned] != UNKNOWN)
    return both


def _reversals(
    cases: Cases, rows: np.ndarray, twin: np.ndarray, effect: int, causes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Cases]:
    """A case of two worlds for each state that a cause may have had in each row: reversing it reverses the effect.

    Returns the place of each one's cause, its row, and the cases. The rows as they are follow them, in the same batch.
    """
    values = cases.values[causes[:, None], rows]
    may_have_been = np.stack([values != 1, values != 0], axis=1)
    cause, state, place = np.nonzero(may_have_been)
    trials = cases.select(np.concatenate([rows[place], rows]))
    trial = np.arange(len(place))
    changed = causes[cause]
    trials.values[changed, trial] = state
    trials.values[twin[changed], trial] = 1 - state
    trials.is_set[twin[changed], trial] = True
    trials.values[twin[effect], trial] = 1 - trials.values[effect, trial]
    return cause, rows[place], trials
