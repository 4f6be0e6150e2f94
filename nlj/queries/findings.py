"""What a user gives, sets and asks, as cases over a graph's variables."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
import pandas as pd

from nlj.dataset.completions import first_lacking_cause, how_to_supply
from nlj.dataset.indicators import note_other_levels, read_states, read_value
from nlj.dataset.interventions import refuse_misspelt_setters
from nlj.dataset.observations import Observations, read_table
from nlj.io.notation import intervened_on
from nlj.io.table import DO_PREFIX, Data, Marks, Names, Table, as_list
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.conditions import Gap
from nlj.model.graph import Graph
from nlj.model.variables import Indicator
from nlj.util.distinct import same_flags
from nlj.util.errors import InputError
from nlj.util.messages import listing, suggestion
from nlj.util.values import fold

logger = logging.getLogger(__name__)

Values: TypeAlias = Mapping[str, Any] | pd.Series | None
"""Variables' states by name: 0 or 1, yes or no, or a state's own name."""
Given: TypeAlias = Data
"""`Values` for one case, or a table of cases."""


class Findings(NamedTuple):
    cases: Cases
    table: Table | None
    """None for one case."""

    def where(self, case: int) -> str:
        """The start of a message about one case."""
        return "" if self.table is None else f"row {self.table.frame.index[case]}: "

    def select(self, rows: np.ndarray) -> "Findings":
        """The findings of some rows. Only their numbers are kept of the table, for messages."""
        table = None if self.table is None else self.table.rows_alone(rows)
        return Findings(self.cases.select(rows), table)


class Reader:
    """Reads names, values and tables as findings in one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._by_name = {name: place for place, name in enumerate(graph.names)}
        self._known_truths: dict[str, np.ndarray] = {}

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.graph.names, name="variable")

    @cached_property
    def _by_spelling(self) -> dict[str, list[int]]:
        """The variables by their names, in any letter case. A column's name stands for all of its levels."""
        found = defaultdict(list)
        for place, indicator in enumerate(self.graph.indicators):
            for name in {fold(indicator.column), fold(indicator)}:
                found[name].append(place)
        return dict(found)

    def places(self, name: str) -> list[int]:
        if name in self._by_name:
            return [self._by_name[name]]
        if not (places := self._by_spelling.get(fold(name))):
            self._check_not_skipped(str(name).partition("[")[0])
            raise InputError(f"there is no variable {name!r}: {self._advice_on(str(name))}")
        if len(columns := {self.graph.indicators[place].column for place in places}) > 1:
            raise InputError(f"{name!r} could be {' or '.join(sorted(columns))}: spell it exactly")
        return places

    def _check_not_skipped(self, name: str) -> None:
        for node in self.graph.skipped:
            if fold(node.name) == fold(name):
                node.refuse()

    def check_skipped_unobserved(self, table: Table) -> None:
        """A skipped node that no formula reads is no variable, and yet to see it says something of its causes."""
        for node in self.graph.skipped:
            if fold(node.name) not in self._columns and node.name in table and not table[node.name].is_missing.all():
                node.refuse()

    def _advice_on(self, name: str) -> str:
        """What the command line would take is a likely slip in Python."""
        if "," in name and all(fold(part.strip()) in self._by_spelling for part in name.split(",")):
            return "for several, give a list of names"
        if "=" in name and fold(name.rpartition("=")[0].strip()) in self._by_spelling:
            return "give its name alone, and its value with what is given"
        return suggestion(name, self.graph.names, "variables")

    def asked(self, names: Names) -> np.ndarray:
        if names is None:
            return np.arange(len(self.graph.indicators))
        places = chain.from_iterable(map(self.places, as_list(names)))
        return np.fromiter(dict.fromkeys(places), np.intp)

    def states(self, values: Values, what: str) -> dict[int, int]:
        """By number, the states of the indicators that these values settle. A gap is left out.

        What is said of one indicator is said of its variable, so `age[>70]=1` settles `age[>50]` too.
        """
        found = self._named_states(values, what)
        # A variable's own value needs no check, and learned rules take one that is none of its states.
        by_indicator = [self.places(str(name))[0] for name in as_dict(values) if "[" in name]
        for column in self.partly_settled([place for place in by_indicator if place in found]):
            found |= self._implied(column, found, what)
            places = self.graph.indicators_of[column]
            if what != "given" and places[0] in self.graph.levels and not all(place in found for place in places):
                raise InputError(f"{what} leaves it open which state {column} is in: give {column} a value")
        return found

    def _named_states(self, values: Values, what: str) -> dict[int, int]:
        if values is None:
            return {}
        if not isinstance(values, Mapping | pd.Series):
            raise _not_values(values, what)
        found: dict[int, int] = {}
        for name, value in values.items():
            if not _is_single(value):
                raise InputError(f"{what} takes one value for {name}; for cases that differ, give a table")
            for place, state in self._read_value(str(name), value):
                if state == UNKNOWN and what == "had":
                    raise InputError(f"had needs a value for {name}, and {value!r} is a gap")
                if state != UNKNOWN and found.setdefault(place, state) != state:
                    raise InputError(f"{what} has two values for {self.graph.names[place]}")
        return found

    def _read_value(self, name: str, value: Any) -> Iterator[tuple[int, int]]:
        """The indicators that a name stands for, with their states: one's own truth, or its variable's value."""
        indicators = self.graph.indicators
        first = self.places(name)[0]
        if _names_level(name, indicators[first]):
            yield first, read_value(value, Indicator(str(indicators[first])))
            return
        places = self.graph.indicators_of[indicators[first].column]
        if (
            first in self.graph.levels
            and isinstance(value, str)
            and value in (states := indicators[first].states or ())
        ):
            yield from ((place, int(state == value)) for place, state in zip(places, states, strict=False))
            return
        gap_is_value = any(isinstance(indicators[place].level, Gap) for place in places)
        yield from ((place, read_value(value, indicators[place], gap_is_value)) for place in places)

    def partly_settled(self, states: Collection[int]) -> list[str]:
        """The variables that have several indicators, of which these are some."""
        if len(self.graph.indicators_of) == len(self.graph.indicators):
            return []
        columns = dict.fromkeys(self.graph.indicators[place].column for place in states)
        return [column for column in columns if len(self.graph.indicators_of[column]) > 1]

    def truths(self, column: str) -> np.ndarray:
        """`[indicator, state]` of one variable."""
        if column not in self._known_truths:
            variable = self.graph.variable(column)
            indicators = (self.graph.indicators[place] for place in self.graph.indicators_of[column])
            self._known_truths[column] = np.array(list(map(variable.holds, indicators)))
        return self._known_truths[column]

    def _implied(self, column: str, states: dict[int, int], what: str) -> dict[int, int]:
        """The indicators of a variable that are the same in all the states which these allow."""
        places = self.graph.indicators_of[column]
        stated = [i for i, place in enumerate(places) if place in states]
        truths = self.truths(column)
        is_allowed = (truths[stated] == np.array([[states[places[i]]] for i in stated])).all(0)
        if not is_allowed.any():
            said = " and ".join(f"{self.graph.names[places[i]]} = {states[places[i]]}" for i in stated)
            raise InputError(f"{what} has {said}, and {column} has no such state")
        allowed = truths[:, is_allowed]
        return {place: int(own[0]) for place, own in zip(places, allowed, strict=True) if own.min() == own.max()}

    def left_open(self, cases: Cases, changed: dict[int, int]) -> np.ndarray:
        """`[indicator, case]`: whether `changed` moves its variable to another state, and does not settle it there."""
        is_open = np.zeros(cases.values.shape, bool)
        for column in self.partly_settled(changed):
            places = self.graph.indicators_of[column]
            has_moved = np.any([cases.values[place] != changed[place] for place in places if place in changed], axis=0)
            is_open[[place for place in places if place not in changed]] = has_moved
        return is_open

    def read(self, given: Given, do: Values, na: Marks = None, is_design: bool = False) -> Findings:
        """A design may have any columns, or none that names a variable."""
        if isinstance(given, str) and "=" in given and not os.path.exists(os.path.expanduser(given)):
            raise _not_values(given, "given")
        given, do = map(self._with_names_for_places, (given, do))
        findings = self._read_case(given) if _is_one_case(given) else self._read_table(given, na, is_design)
        self._impose(findings, self.states(do, "do"), sets=True)
        return findings

    def observe(self, findings: Findings, given: Values) -> None:
        """Add the same observations to every case."""
        self._impose(findings, self.states(given, "given"), sets=False)

    def _impose(self, findings: Findings, states: dict[int, int], sets: bool, rows: Any = slice(None)) -> None:
        for place, state in states.items():
            if (clashes := findings.cases.values[place, rows] == 1 - state).any():
                case = int(np.arange(findings.cases.size)[rows][clashes.argmax()])
                problem = _clash(self.graph.names[place], state, sets, was_set=findings.cases.is_set[place, case])
                raise InputError(findings.where(case) + problem)
            findings.cases.values[place, rows] = state
            findings.cases.is_set[place, rows] |= sets

    def _read_case(self, given: Values) -> Findings:
        states = self.states(given, "given")
        values = np.full((len(self.graph.indicators), 1), UNKNOWN, np.int8)
        values[list(states), 0] = list(states.values())
        return Findings(Cases(values, np.zeros(values.shape, bool)), None)

    def _read_table(self, data: Data, na: Marks, is_design: bool) -> Findings:
        table = read_table(data, self.graph.indicators, self._indicator_columns.values(), na)
        others = [name for name in table.variables if not self._is_about_a_variable(name)]
        if table.notation.untyped:  # in a frame an empty row is a case with no findings
            # Beside a column of labels, a case with no findings would have its label.
            table = _without_layout(table) if is_design or others else table.without_empty_lines()
        self.check_skipped_unobserved(table)
        refuse_misspelt_setters(table, self.graph.indicators_of)
        if not is_design:
            self.check_names_a_variable(table)
            self._check_no_counts(table)
            self._check_none_respelt(others, table)
            if others:
                logger.warning("Left out, since they name no variable: %s.", listing(list(map(repr, others))))
        cases = Observations(table, self.graph.indicators).cases
        for node, effect in enumerate(self.graph.indicators[: len(self.graph.nodes)]):
            if self.graph.leaves_others(node) and effect.column in table:
                values = cases.values[list(self.graph.siblings(node))].max(0)
                note_other_levels(table[effect.column], effect, 1.0 * (values == 1), 1.0 * (values != UNKNOWN))
        findings = Findings(cases, table)
        self._read_indicator_columns(findings, table)
        return findings

    @cached_property
    def _indicator_columns(self) -> dict[str, str]:
        """By their folded forms, the columns that would give or set one indicator, as `site[b]` and `do_site[b]` do."""
        names = [str(indicator) for indicator in self.graph.indicators if indicator.level is not None]
        return {fold(prefix + name): prefix + name for name in names for prefix in ("", DO_PREFIX)}

    def _read_indicator_columns(self, findings: Findings, table: Table) -> None:
        """Each distinct pattern of their truths is read as one case's would be."""
        columns = [name for name in table.variables if fold(name) in self._indicator_columns]
        for sets in (False, True):
            own = {intervened_on(name) or name: table[name] for name in columns if bool(intervened_on(name)) == sets}
            if not own:
                continue
            truths = np.array([read_states(column, Indicator(column.name), False) for column in own.values()])
            for rows in same_flags(np.r_[truths == 0, truths == 1].T):
                stated = {name: x for name, x in zip(own, truths[:, rows[0]].tolist(), strict=True) if x != UNKNOWN}
                try:
                    states = self.states(stated, "do" if sets else "given")
                except InputError as error:
                    raise InputError(findings.where(int(rows[0])) + str(error)) from None
                self._impose(findings, states, sets, rows)

    def _check_none_respelt(self, others: list[str], table: Table) -> None:
        """`Gauge low` for `gauge_low` would be left out, and its findings with it."""
        unread = {_letters(each.column): each.column for each in self.graph.indicators if each.column not in table}
        for name in others:
            if variable := unread.get(_letters(name.partition("[")[0])):
                raise InputError(f"column {name!r} names no variable: did you mean {variable!r}? If not, rename it")

    def _check_no_counts(self, table: Table) -> None:
        for effect in (node.effect for node in self.graph.nodes):
            if effect.trials and effect.trials in table and effect.column in table:
                raise InputError(
                    f"a case is one trial, and {effect.left} is a count: leave out its columns, or use compare or fit"
                )

    def check_names_a_variable(self, table: Table) -> None:
        if not any(map(self._is_about_a_variable, table.variables)):
            names = table.variables
            advice = suggestion(names[0], self.graph.names, "variables") if names else "it has no columns"
            raise InputError(f"no column of the cases names a variable: {advice}")

    def _is_about_a_variable(self, column: str) -> bool:
        """Whether it observes one, or sets one."""
        names_column = fold(column) in self._columns or fold(intervened_on(column) or column) in self._columns
        return names_column or fold(column) in self._indicator_columns

    @cached_property
    def _columns(self) -> set[str]:
        return {fold(variable.column) for variable in self.graph.indicators}

    def names_places(self, name: str) -> bool:
        """Whether it names a column of levels, whose states are numbered in a JAX array. A measurement's are not."""
        first = self.graph.indicators[self.places(name)[0]]
        own = (self.graph.indicators[place] for place in self.graph.indicators_of[first.column])
        return not _names_level(name, first) and all(each.has_named_level for each in own)

    def _with_names_for_places(self, values: Any) -> Any:
        """JAX's arrays of places, as their states' names."""
        if not isinstance(values, Mapping) or not any(isinstance(x, jax.Array) for x in values.values()):
            return values
        found = dict(values)
        for name, array in values.items():
            if isinstance(array, jax.Array) and fold(name) in self._columns and self.names_places(name):
                states = self.graph.variable(self.graph.indicators[self.places(name)[0]].column).states
                places = np.asarray(array, float)
                if not (np.isin(places, range(len(states))) | np.isnan(places)).all():
                    raise InputError(f"in a JAX array, {name} is a place from 0 among its states, {listing(states)}")
                found[name] = np.array([*states, None], object)[np.nan_to_num(places, nan=-1).astype(int)]
        return found

    def place_of_bits(self, name: str) -> int:
        place = self.places(name)[0]
        variable = self.graph.indicators[place]
        if variable.level is not None and not _names_level(name, variable):
            raise InputError(f"a traced value is 0 or 1, so it cannot be one of {name}: give it for {variable}")
        return place

    def check_causes_known(self, findings: Findings, asked: Sequence[int] | np.ndarray = ()) -> None:
        """A cause that has no formula must be known in each case where it leads to something observed or asked."""
        if lacking := first_lacking_cause(self.graph, findings.cases, asked):
            cause, case = lacking
            self._check_not_skipped(self.graph.indicators[cause].column)
            raise InputError(findings.where(case) + how_to_supply(self.graph, cause))


@lru_cache(maxsize=16)
def reader_of(graph: Graph) -> Reader:
    return Reader(graph)


def as_dict(values: Values) -> dict[str, Any]:
    return {} if values is None else {str(name): value for name, value in values.items()}


def _not_values(values: Any, what: str) -> InputError:
    return InputError(f"{what} takes names with their values, as in {{'rain': 1}}, not {values!r:.60}")


def _clash(name: str, state: int, sets: bool, was_set: bool) -> str:
    """The message for a variable that is seen one way and set the other, which is to ask a counterfactual."""
    verbs = {True: "set to", False: "given as"}
    problem = f"{name} is {verbs[bool(was_set)]} {1 - state}, and cannot also be {verbs[sets]} {state}"
    if sets == was_set:
        return problem
    setting = state if sets else 1 - state
    return (
        f"{problem}. For what would have happened had it been {setting}, use --given {name}={1 - setting} "
        f"--had {name}={setting}"
    )


def _letters(name: str) -> str:
    return re.sub(r"[\s_.-]", "", fold(name))


def _without_layout(table: Table) -> Table:
    """The table without a file's empty rows. Among columns that only set variables, one may have meant to set none."""
    filled = table.without_blank_rows()
    is_all_settings = all(map(intervened_on, table.names))
    if is_all_settings and len(filled) and filled.frame.index[-1] != table.frame.index[len(filled) - 1]:
        logger.warning("Empty rows are left out. For a row in which nothing is set, write free.")
    return filled


def _names_level(name: str, variable: Indicator) -> bool:
    """Whether the name is one level's, as in `site[b]=1`, and not its column's, as in `site=b`."""
    return variable.level is not None and fold(name) != fold(variable.column)


def _is_one_case(given: Given) -> bool:
    if isinstance(given, Mapping):
        return all(map(_is_single, given.values()))
    return given is None or isinstance(given, pd.Series)


def _is_single(value: Any) -> bool:
    return isinstance(value, int | str) or np.ndim(value) == 0  # the first test is far quicker
