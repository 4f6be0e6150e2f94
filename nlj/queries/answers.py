"""A network's answers as a user gets them: checked first, by name, and empty where a fit left them open."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from nlj.dataset.completions import relevant
from nlj.elimination.engine import NOTHING
from nlj.io.table import Names, as_list
from nlj.model.alternatives import disagree
from nlj.model.cases import UNKNOWN, first_true
from nlj.model.graph import Graph
from nlj.model.variables import means_present
from nlj.queries.findings import Findings, Values, reader_of
from nlj.queries.options import EXACT, EXACTLY, SAMPLED, Route
from nlj.queries.questions import Marginals, Questions
from nlj.queries.skipped import check_none_above, check_none_needed, check_none_observed
from nlj.queries.worlds import with_settings
from nlj.util.errors import ConvergenceError, InputError
from nlj.util.limits import MAX_EXPLANATIONS
from nlj.util.messages import listing
from nlj.util.progress import tracked

logger = logging.getLogger(__name__)


class Answerer:
    """Each question is put to the `weights` and to all their `alternatives`, and answered where those agree."""

    def __init__(
        self,
        graph: Graph,
        weights: np.ndarray,
        logits: np.ndarray | None,
        alternatives: np.ndarray | None,
        from_tables: bool,
    ) -> None:
        self.graph = graph
        self.reader = reader_of(graph)
        self.weights = weights
        self._from_tables = from_tables
        others = [] if alternatives is None else list(alternatives)
        self._questions = [Questions(graph, weights, logits), *(Questions(graph, each) for each in others)]

    def log_prob(self, findings: Findings) -> np.ndarray:
        check_none_observed(self.graph, findings.cases)
        self.reader.check_causes_known(findings)
        return self._agreed(lambda questions: questions.log_prob(findings))

    def marginals(
        self, findings: Findings, had: Values, ask: Names, route: Route = EXACTLY
    ) -> tuple[np.ndarray, Marginals]:
        """The numbers of the variables asked, and their probabilities."""
        nodes = len(self.graph.nodes)
        asked = self.reader.asked(ask)
        changed = self.reader.states(had, "had")
        needed = asked[:nodes] if ask is None else asked
        check_none_needed(self.graph, findings.cases, needed, changed)
        if changed:
            is_open = self.reader.left_open(findings.cases, changed)
            self._check_both_worlds_known(findings, changed, is_open, needed)
            self._note_counterfactuals()
        else:
            self.reader.check_causes_known(findings, needed)
        first, *others = self._questions
        route = self._for_open_weights(route)
        found = first.marginals(findings, asked, changed, route)
        if others:
            rivals = [each.marginals(findings, asked, changed, route).probabilities for each in others]
            found = Marginals(_where_agreed([found.probabilities, *rivals]))
        if ask is None and len(asked) > nodes:  # a cause that nothing needed may be unknown
            is_unknown = findings.cases.values == UNKNOWN
            is_unknown[:nodes] = False
            is_unknown[list(changed)] = False
            found.probabilities[(is_unknown | is_open) if changed else is_unknown] = np.nan
        return asked, found

    def _for_open_weights(self, route: Route) -> Route:
        """Sampled answers could not show whether all the weights that fit agree."""
        if len(self._questions) == 1:
            return route
        if route.method == SAMPLED:
            raise InputError("sampling needs every weight, and the data left some not identified")
        return replace(route, method=EXACT)

    def _check_both_worlds_known(
        self, findings: Findings, changed: dict[int, int], is_open: np.ndarray, asked: np.ndarray
    ) -> None:
        """The actual world needs the causes of the findings, and the other those of what is asked."""
        self.reader.check_causes_known(findings)
        other = with_settings(findings.cases, changed)
        effects = slice(len(self.graph.nodes))
        other.values[effects][~other.is_set[effects]] = UNKNOWN
        if is_open.any() and (found := first_true(is_open & relevant(self.graph, other, asked))):
            place, case = found
            name = self.graph.indicators[place].column
            raise InputError(
                f"{findings.where(case)}had leaves it open which state {name} would have been in, and the answer "
                f"depends on {self.graph.names[place]}: give {name} a value, or say that too"
            )
        self.reader.check_causes_known(findings._replace(cases=other), asked)

    def query_records(self, findings: Findings, had: Values, ask: Names, route: Route) -> pd.DataFrame:
        """One answer a row. Unless they are asked for, the variables that the question states are left out."""
        asked, (found, errors, is_sampled) = self.marginals(findings, had, ask, route)
        is_shown = np.ones(found.shape, bool)
        if ask is None:
            is_shown = ~findings.cases.is_set if had else findings.cases.values == UNKNOWN
            is_shown[list(self.reader.states(had, "had"))] = False
        if is_shown.size and not is_shown.any():
            logger.info("Every variable is given or set, so none is left to answer.")
        self._note_states(asked[is_shown.any(1)])
        row, place = np.nonzero(is_shown.T)
        records = pd.DataFrame({"variable": self.reader.index[asked[place]], "probability": found[place, row]})
        if errors is not None:
            records = records.assign(error=errors[place, row], method=np.where(is_sampled[row], SAMPLED, EXACT))
        return _with_rows(records, findings, row)

    def explanations(self, findings: Findings, ask: Names, top: int, route: Route) -> pd.DataFrame:
        """The most probable joint states of each case, best first."""
        from nlj.queries.explanations import explanation_records

        if not isinstance(top, int | np.integer) or not 1 <= top <= MAX_EXPLANATIONS:
            raise InputError(f"top is a whole number from 1 to {MAX_EXPLANATIONS:,}, not {top!r}")
        asked = None if ask is None else self.reader.asked(ask)
        self._check_for_diagnosis(findings, NOTHING if asked is None else asked, "an explanation")
        return self._by_case(findings, lambda case: explanation_records(self._questions[0], case, asked, top, route))

    def tests(self, findings: Findings, ask: Names, route: Route) -> pd.DataFrame:
        """What each case's unknown variables would tell of those asked, best first."""
        from nlj.queries.information import next_test_records

        if not len(asked := self.reader.asked(as_list(ask))):
            raise InputError("say which variables a test should tell about, as in --ask flu,cold")
        self._check_for_diagnosis(findings, np.arange(len(self.graph.nodes)), "the choice of a test")
        self.reader.check_causes_known(findings, asked)
        return self._by_case(findings, lambda case: next_test_records(self._questions[0], case, asked, route))

    def _check_for_diagnosis(self, findings: Findings, asked: np.ndarray, what: str) -> None:
        self.graph.check_whole(what)
        if len(self._questions) > 1:
            raise InputError(f"{what} needs every weight, and the data left some not identified")
        self.reader.check_causes_known(findings, asked)

    def _by_case(self, findings: Findings, records_of: Callable[[Findings], pd.DataFrame]) -> pd.DataFrame:
        """A table's row that has no answer has no records, unless that is so of every row."""
        if findings.table is None:
            return records_of(findings)
        if not findings.cases.size:
            raise InputError("the table has no cases")
        frames, errors = {}, {}
        for row in tracked(range(findings.cases.size), "Cases"):
            try:
                frames[row] = records_of(Findings(findings.cases.select(slice(row, row + 1)), None))
            except (InputError, ConvergenceError) as error:
                errors[findings.table.frame.index[row]] = error
        if not frames:
            label, first = next(iter(errors.items()))
            raise InputError(f"no row has an answer. Row {label}: {first}")
        for label, cause in errors.items():
            logger.warning("Row %s has no answers: %s.", label, cause)
        records = pd.concat(frames.values(), ignore_index=True)
        return _with_rows(records, findings, np.repeat(list(frames), list(map(len, frames.values()))).astype(int))

    def why_records(self, findings: Findings, effect: str, ask: Names, stability: float | None) -> pd.DataFrame:
        """One row for each case and cause."""
        if stability is not None and not (isinstance(stability, int | float | np.number) and 0 <= stability <= 1):
            raise InputError(f"the stability is a probability from 0 to 1, not {stability!r}")
        if not isinstance(effect, str | int):
            raise InputError(f"the effect is one variable's name, not {effect!r:.60}")
        node = self._level_seen(findings, self.reader.places(effect))
        if ask is None:
            check_none_above(self.graph, node)
        causes = self._without_levels(node, self._causes_of(node, ask))
        if (is_unknown := findings.cases.values[node] == UNKNOWN).any():
            where = findings.where(int(is_unknown.argmax()))
            raise InputError(f"{where}the effect must be given, as in --given {self.graph.names[node]}=1")
        for cause in causes:
            check_none_needed(self.graph, findings.cases, [node], [cause])
        self.reader.check_causes_known(findings, causes)
        self._note_counterfactuals()

        measures = {"necessity": self._agreed(lambda each: each.necessity(findings, node, causes))}
        if stability is not None:
            self._note_constant(causes)
            measures["effect_size"] = self._agreed(lambda each: each.effect_size(findings, node, causes, stability))
        row, place = np.divmod(np.arange(measures["necessity"].size), len(causes))
        columns = {"cause": self.reader.index.array[np.array(causes)[place]]}
        columns |= {name: by_cause.T.ravel() for name, by_cause in measures.items()}
        return _with_rows(pd.DataFrame(columns), findings, row)

    def _level_seen(self, findings: Findings, places: list[int]) -> int:
        """A column's name stands for the level that it has in all the cases."""
        if len(places) == 1 or places[0] not in self.graph.levels:
            return places[0]
        for place in places:
            if (findings.cases.values[place] == 1).all():
                return place
        raise InputError(f"say which level is the effect, as in {self.graph.names[places[0]]}, and give its column")

    def _causes_of(self, effect: int, ask: Names) -> list[int]:
        names = self.graph.names
        ancestors = self.graph.ancestors([effect])
        causes = ancestors if ask is None else self.reader.asked(ask).tolist()
        if not causes:
            raise InputError(f"{names[effect]} has no causes in this network")
        if others := set(causes) - set(ancestors):
            raise InputError(f"{names[min(others)]} does not lead to {names[effect]}")
        return causes

    def _without_levels(self, effect: int, causes: list[int]) -> list[int]:
        """Where a network reads several levels of a column, "had it been otherwise" names no one world."""
        graph = self.graph
        of_two = {cause for cause in causes if cause in graph.levels and graph.count_states(cause) == 2}
        causes = list(dict.fromkeys(graph.siblings(cause)[0] if cause in of_two else cause for cause in causes))
        several = (cause for cause in causes if len(graph.indicators_of[graph.indicators[cause].column]) > 1)
        levels = [cause for cause in several if cause not in graph.with_siblings(of_two)]
        if not levels:
            return causes
        if len(levels) == len(causes):
            raise InputError(f"{graph.names[effect]} has no binary cause: for a level, use query with --had")
        names = listing([graph.names[cause] for cause in levels])
        logger.warning("Left out, since one of several levels has no one opposite: %s. Ask with --had.", names)
        return [cause for cause in causes if cause not in levels]

    def _agreed(self, answer: Callable[[Questions], np.ndarray]) -> np.ndarray:
        return _where_agreed(list(map(answer, self._questions)))

    def _note_states(self, shown: np.ndarray) -> None:
        """Say which of a Bayes net's states, such as LOW and HIGH, a probability is of. Nothing else does."""
        unclear = []
        for variable in (self.graph.indicators[place] for place in shown):
            if variable.level is None and variable.states and not means_present(variable.states[1]):
                unclear.append(f"{variable.column} = {variable.states[1]}")
        if unclear:
            logger.info("The probabilities are of %s.", listing(unclear))

    def _note_constant(self, causes: list[int]) -> None:
        if constant := [self.graph.names[cause] for cause in causes if cause >= len(self.graph.nodes)]:
            logger.warning(
                "A cause with no formula never varies, so its effect size is 0: %s. Give it a base rate.",
                listing(constant),
            )

    def _note_counterfactuals(self) -> None:
        if self._from_tables:
            logger.warning(
                "A Bayes net's tables do not settle its counterfactuals. These are those of the formulas that the "
                "network prints."
            )


def _where_agreed(answers: list[np.ndarray]) -> np.ndarray:
    first, *others = answers
    if not others:
        return first
    is_open = disagree(answers) | np.isnan(others).any(0)
    if count := (is_open & ~np.isnan(first)).sum():
        logger.warning("Answers that depend on weights that are not identified are empty: %s.", f"{count:,}")
    return np.where(is_open, np.nan, first)


def _with_rows(records: pd.DataFrame, findings: Findings, row: np.ndarray) -> pd.DataFrame:
    if findings.table is not None:
        records.insert(0, "row", findings.table.frame.index.to_flat_index()[row])
    return records
