"""The questions that a network answers, on cases that have been read."""

import logging
from bisect import bisect_left
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from nlj.elimination.engine import NOTHING, UNDERFLOW, Answers, Engine
from nlj.elimination.primitives import primitives_of
from nlj.likelihood.circuits import Weights
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.graph import Graph
from nlj.queries.effect_size import effect_sizes
from nlj.queries.findings import Findings
from nlj.queries.joint import Joint
from nlj.queries.options import EXACT, SAMPLED, Route
from nlj.queries.twins import Twins, twins_of
from nlj.queries.worlds import with_settings
from nlj.util.blocks import block_length, places
from nlj.util.errors import ConvergenceError, InputError
from nlj.util.messages import listing
from nlj.util.progress import tracked

logger = logging.getLogger(__name__)

_BLOCKS_AT_ONCE = 16
"""`necessity` takes so many of the engine's blocks at once, to keep its threads busy in little memory."""


class Marginals(NamedTuple):
    probabilities: np.ndarray
    """`[asked variable, case]`; NaN in a row that has no answer."""
    errors: Any = None
    """The same shape, if any case was sampled."""
    is_sampled: Any = None
    """`[case]`, likewise."""


class Questions:
    """Answers questions to a graph at one vector of weights. It keeps what one question prepares for the next."""

    def __init__(self, graph: Graph, weights: np.ndarray, logits: np.ndarray | None = None) -> None:
        self.graph = graph
        self.weights = weights
        with np.errstate(divide="ignore"):
            self._lifted = lifted = Weights.of(weights) if logits is None else Weights.of_logits(logits)
        self._twin_engine = lru_cache(maxsize=4)(lambda net, guarded: Engine(net, lifted, guarded))

    @cached_property
    def engine(self) -> Engine:
        return Engine(primitives_of(self.graph), self._lifted)

    def log_prob(self, findings: Findings) -> np.ndarray:
        return self.engine.answer(findings.cases, NOTHING).log_prob

    def check_possible(self, findings: Findings) -> None:
        self.refuse_impossible(findings, self.log_prob(findings))

    def marginals(self, findings: Findings, asked: np.ndarray, had: dict[int, int], route: Route) -> Marginals:
        """In the world where the variables of `had` were set, if there are any."""
        engine, cases = self.engine, findings.cases
        if had:
            twins = twins_of(self.graph, tuple(sorted(had)), tuple(asked.tolist()))
            twin = twins.twin.tolist()
            # One that is its own twin leads to nothing that is asked.
            settings = {twin[variable]: state for variable, state in had.items() if twin[variable] != variable}
            cases = with_settings(_in_two_worlds(twins, findings.cases), settings)
            engine, asked = self._twin_engine(twins.net, True), twins.twin[asked]
        return self.answer(engine, findings._replace(cases=cases), asked, route, findings)

    def answer(
        self, engine: Engine, findings: Findings, asked: np.ndarray, route: Route, as_stated: Findings
    ) -> Marginals:
        """Exactly, or by sampling. A message about a case speaks of it `as_stated`."""
        cases = findings.cases
        skips_rows = route.skips_rows and findings.table is not None
        if route.method == SAMPLED:
            answers = Answers(np.full(cases.size, np.nan), np.full((len(asked), cases.size), np.nan))
        else:
            answers = engine.answer(cases, asked, skips_wide=skips_rows or route.method != EXACT)
        found = Marginals(answers.marginals)
        if len(wide := np.flatnonzero(np.isnan(answers.log_prob))):
            found.probabilities[:, wide] = np.nan
            if route.method == EXACT:
                _note_empty(findings, wide, "the network is too wide there to sum exactly")
            else:
                found = self._sampled(engine, findings, wide, asked, route, answers)
        if not skips_rows:
            self.refuse_impossible(as_stated, answers.log_prob)
        elif len(impossible := np.flatnonzero(answers.log_prob == -np.inf)):
            found.probabilities[:, impossible] = np.nan
            _note_empty(findings, impossible, self._why_impossible(as_stated, impossible[0]))
        return found

    def _sampled(
        self, engine: Engine, findings: Findings, rows: np.ndarray, asked: np.ndarray, route: Route, answers: Answers
    ) -> Marginals:
        """The `answers`, with those of some rows sampled. A row that is found to be impossible is marked so in them."""
        from nlj.queries.sampling import Sampler

        found = Marginals(answers.marginals, np.zeros(answers.marginals.shape), np.isnan(answers.log_prob))
        failures: dict[int, ConvergenceError] = {}
        for row in tracked(rows.tolist(), "Cases"):
            own = engine.net.padded(findings.cases.select(slice(row, row + 1)))
            case = engine.net.levels.lowered(own)
            merged, tops = engine.merged_for(case, asked) or (engine, None)
            try:
                estimates = Sampler(merged.net, merged.parameters, case, route).marginals(asked, tops)
            except ConvergenceError as error:
                if findings.table is None or not route.skips_rows:
                    raise
                failures[row] = error
                found.errors[:, row] = np.nan
                continue
            if estimates is None:
                answers.log_prob[row] = -np.inf
                continue
            is_known = own.values[asked, 0] != UNKNOWN
            found.probabilities[:, row] = np.where(is_known, own.values[asked, 0], estimates.marginals)
            found.errors[:, row] = estimates.errors * ~is_known
        if failures:
            _note_empty(findings, np.array(list(failures)), str(next(iter(failures.values()))))
        return found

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
        self.refuse_impossible(findings, log_prob[kind])
        found[:, cases.is_set[effect]] = 0
        return found.clip(0, 1)[:, kind]

    def _necessity(self, cases: Cases, effect: int, causes: list[int], guarded: bool) -> tuple[np.ndarray, np.ndarray]:
        """The necessities, and the log-probability of each case."""
        twins = twins_of(self.graph, tuple(causes), (effect,))
        engine = self._twin_engine(twins.net, guarded)
        both = _in_two_worlds(twins, cases)
        opposites = np.array([self.graph.siblings(cause)[-1] for cause in causes])
        size = cases.values.shape[1]
        found = np.zeros((len(causes), size))
        log_prob = np.zeros(size)
        length = block_length(2 * len(causes) * twins.net.size / _BLOCKS_AT_ONCE)
        for rows in tracked(places(size, length), "Cases"):
            cause, row, trials = _reversals(both, rows, twins.twin, effect, np.array(causes), opposites)
            logs = engine.answer(trials, NOTHING).log_prob
            log_prob[rows] = logs[len(row) :]
            with np.errstate(invalid="ignore", over="ignore"):  # in a case that will be done again, or refused
                np.add.at(found, (cause, row), np.exp(logs[: len(row)] - log_prob[row]))
        return found, log_prob

    def effect_size(self, findings: Findings, effect: int, causes: list[int], stability: float) -> np.ndarray:
        """`[cause, case]`, for findings that are possible."""
        kind, examples = findings.cases.distinct()
        cases = findings.cases.select(examples)
        log_prob = self.engine.answer(cases, NOTHING).log_prob
        return effect_sizes(self.graph, self.weights, cases, log_prob, effect, causes, stability)[:, kind]

    def refuse_impossible(self, findings: Findings, log_prob: np.ndarray) -> None:
        if (is_impossible := log_prob == -np.inf).any():
            row = int(is_impossible.argmax())
            raise InputError(findings.where(row) + self._why_impossible(findings, row))

    def _why_impossible(self, findings: Findings, row: int) -> str:
        culprit, values = self._first_impossible(findings.cases.select(np.array([row])))
        ancestors = set(self.graph.ancestors([culprit]))
        others = [variable for variable in self._stated(values) if variable != culprit]
        others.sort(key=lambda variable: variable not in ancestors)

        def stated(variable: int) -> str:
            indicator = self.graph.indicators[variable]
            if variable in self.graph.levels and values[variable] == 1:
                return f"{indicator.column} = {indicator.level}"
            return f"{self.graph.names[variable]} = {values[variable]}"

        given = f", given {listing(list(map(stated, others)))}" if others else ""
        return f"the evidence is impossible in this network: {stated(culprit)} has probability 0{given}"

    def _stated(self, values: np.ndarray) -> list[int]:
        """The indicators that one case knows, but for levels that a sibling rules out."""
        ruled_out = self.graph.with_siblings(np.flatnonzero(values == 1).tolist())
        return [each for each in np.flatnonzero(values != UNKNOWN).tolist() if values[each] or each not in ruled_out]

    def _first_impossible(self, case: Cases) -> tuple[int, np.ndarray]:
        """The first observation, causes first, that those before it rule out; and the case's values up to it."""
        stated = set(self._stated(case.values[:, 0]))
        seen = [node for node in self.graph.order if node in stated and not case.is_set[node, 0]]

        def up_to(last: int) -> Cases:
            values = case.values.copy()
            later = [
                each for node in seen[last + 1 :] for each in (self.graph.siblings(node) if values[node, 0] else [node])
            ]
            values[later] = UNKNOWN
            return Cases(values, case.is_set)

        def is_impossible(last: int) -> bool:
            case = up_to(last)
            log_prob = self.engine.answer(case, NOTHING, skips_wide=True).log_prob[0]
            if np.isnan(log_prob):
                return Joint(self.engine.net, self.engine.parameters, self.engine.net.lowered(case)).is_ruled_out
            return bool(log_prob == -np.inf)

        last = bisect_left(range(len(seen) - 1), True, key=is_impossible)
        return seen[last], up_to(last).values[:, 0]


def _note_empty(findings: Findings, rows: np.ndarray, reason: str) -> None:
    """The `reason` is the first row's."""
    assert findings.table is not None
    labels = [str(label) for label in findings.table.frame.index[rows]]
    if len(labels) == 1:
        logger.warning("Row %s has no answers: %s.", labels[0], reason)
    else:
        logger.warning("Rows %s have no answers. In the first, %s.", listing(labels), reason)


def _in_two_worlds(twins: Twins, cases: Cases) -> Cases:
    """What was set in the actual world, or has no formula, is the same in the other until it is changed."""
    net, twin = twins
    twinned = np.flatnonzero(twin != np.arange(len(twin)))
    is_same = cases.is_set[twinned] | ~net.has_formula[twinned, None]
    both = net.padded(cases)
    both.values[twin[twinned]] = np.where(is_same, cases.values[twinned], UNKNOWN)
    both.is_set[twin[twinned]] = is_same & (cases.values[twinned] != UNKNOWN)
    return both


def _reversals(
    cases: Cases, rows: np.ndarray, twin: np.ndarray, effect: int, causes: np.ndarray, opposites: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Cases]:
    """A case of two worlds for each state that a cause may have had in each row: reversing it reverses the effect.

    A cause is the first of two levels, of which the other is among the `opposites`; or it stands there itself.
    Returns the place of each one's cause, its row, and the cases. The rows as they are follow them, in the same batch.
    """
    values = cases.values[causes[:, None], rows]
    may_have_been = np.stack([values != 1, values != 0], axis=1)
    cause, state, place = np.nonzero(may_have_been)
    trials = cases.select(np.concatenate([rows[place], rows]))
    trial = np.arange(len(place))
    for changed, actual in ((opposites[cause], 1 - state), (causes[cause], state)):
        trials.values[changed, trial] = actual
        trials.values[twin[changed], trial] = 1 - actual
        trials.is_set[twin[changed], trial] = True
    trials.values[twin[effect], trial] = 1 - trials.values[effect, trial]
    return cause, rows[place], trials
