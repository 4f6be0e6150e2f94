"""What a user gives, sets and asks, as cases over a graph's variables."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
import pandas as pd

from nlj.data.cases import UNKNOWN, Cases, first_true, read_cases, read_table, read_value
from nlj.data.completions import relevant
from nlj.data.notation import intervened_on
from nlj.data.table import Data, DataOptions, Marks, Names, Table, as_list
from nlj.errors import InputError
from nlj.kernels.backend import is_traced
from nlj.messages import listing, suggestion
from nlj.model.graph import Graph
from nlj.model.structure import Variable
from nlj.model.syntax import quote
from nlj.reasoning.skipped import refuse_skipped
from nlj.values import fold

logger = logging.getLogger(__name__)

Values: TypeAlias = Mapping[str, Any] | pd.Series | None
"""Variables' states by name: 0 or 1, yes or no, or a state's own name."""
Given: TypeAlias = Data
"""`Values` for one case, or a table of cases."""


class Evidence(NamedTuple):
    cases: Cases
    table: Table | None
    """None for one case."""

    def where(self, case: int) -> str:
        """The start of a message about one case."""
        return "" if self.table is None else f"row {self.table.frame.index[case]}: "

    def select(self, rows: np.ndarray) -> "Evidence":
        """Of its table only the rows' numbers are kept, for messages."""
        table = None if self.table is None else Table(self.table.frame.iloc[rows, :0])
        return Evidence(self.cases.select(rows), table)


class TracedEvidence(NamedTuple):
    stand_in: Evidence
    """With a 1 for each value that is traced."""
    values: Any
    """`[variable, case]`: the true ones."""
    is_binary: Any
    """Whether each case's values are all 0 or 1, in the shape of the result."""


class Reader:
    """Of names, values and tables, for one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._by_name = {name: place for place, name in enumerate(graph.names)}

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.graph.names, name="variable")

    @cached_property
    def _by_spelling(self) -> dict[str, list[int]]:
        """In any letter case. A column's name stands for all of its levels."""
        found = defaultdict(list)
        for place, variable in enumerate(self.graph.variables):
            for name in {fold(variable.column), fold(variable)}:
                found[name].append(place)
        return dict(found)

    def places(self, name: str) -> list[int]:
        if name in self._by_name:
            return [self._by_name[name]]
        if not (places := self._by_spelling.get(fold(name))):
            self._check_not_skipped(str(name).partition("[")[0])
            raise InputError(f"there is no variable {name!r}: {self._advice_on(str(name))}")
        if len(columns := {self.graph.variables[place].column for place in places}) > 1:
            raise InputError(f"{name!r} could be {' or '.join(sorted(columns))}: spell it exactly")
        return places

    def _check_not_skipped(self, name: str) -> None:
        for node in self.graph.skipped:
            if fold(node.name) == fold(name):
                refuse_skipped(node.name)

    def check_skipped_unobserved(self, table: Table) -> None:
        """A skipped node that no formula reads is no variable, and yet to see it says something of its causes."""
        for node in self.graph.skipped:
            if fold(node.name) not in self._columns and node.name in table and not table[node.name].is_missing.all():
                refuse_skipped(node.name)

    def _advice_on(self, name: str) -> str:
        """What the command line would take is a likely slip in Python."""
        if "," in name and all(fold(part.strip()) in self._by_spelling for part in name.split(",")):
            return "for several, give a list of names"
        if "=" in name and fold(name.rpartition("=")[0].strip()) in self._by_spelling:
            return "give its name alone, and its value with what is given"
        return suggestion(name, self.graph.names, "variables")

    def asked(self, names: Names) -> np.ndarray:
        if names is None:
            return np.arange(len(self.graph.variables))
        places = chain.from_iterable(map(self.places, as_list(names)))
        return np.fromiter(dict.fromkeys(places), np.intp)

    def states(self, values: Values, what: str) -> dict[int, int]:
        """By variable's number. A gap is left out."""
        found: dict[int, int] = {}
        for place, variable, value in self._named(values, what):
            if not _is_single(value):
                raise InputError(f"{what} takes one value for {variable}; for cases that differ, give a table")
            state = read_value(value, variable)
            if state == UNKNOWN and what == "had":
                raise InputError(f"had needs a value for {variable}, and {value!r} is a gap")
            if state != UNKNOWN and found.setdefault(place, state) != state:
                raise InputError(f"{what} has two values for {variable}")
        return found

    def _named(self, values: Values, what: str) -> Iterator[tuple[int, Variable, Any]]:
        """Each value, after the number of a variable that it settles and the form in which to read it."""
        if values is None:
            return
        if not isinstance(values, Mapping | pd.Series):
            raise _not_values(values, what)
        for name, value in values.items():
            for place in self.places(str(name)):
                variable = self.graph.variables[place]
                yield place, Variable(str(variable)) if _names_level(str(name), variable) else variable, value

    def read(self, given: Given, do: Values, na: Marks = None, is_design: bool = False) -> Evidence:
        """A design may have any columns, or none that names a variable."""
        if isinstance(given, str) and "=" in given and not os.path.exists(os.path.expanduser(given)):
            raise _not_values(given, "given")
        evidence = self._read_case(given) if _is_one_case(given) else self._read_table(given, na, is_design)
        self._impose(evidence, self.states(do, "do"), sets=True)
        return evidence

    def observe(self, evidence: Evidence, given: Values) -> None:
        """Add the same observations to every case."""
        self._impose(evidence, self.states(given, "given"), sets=False)

    def _impose(self, evidence: Evidence, states: dict[int, int], sets: bool) -> None:
        for place, state in states.items():
            if (clashes := evidence.cases.values[place] == 1 - state).any():
                case = int(clashes.argmax())
                problem = _clash(self.graph.names[place], state, sets, was_set=evidence.cases.is_set[place, case])
                raise InputError(evidence.where(case) + problem)
            evidence.cases.values[place] = state
            evidence.cases.is_set[place] |= sets

    def _read_case(self, given: Values) -> Evidence:
        states = self.states(given, "given")
        values = np.full((len(self.graph.variables), 1), UNKNOWN, np.int8)
        values[list(states), 0] = list(states.values())
        return Evidence(Cases(values, np.zeros(values.shape, bool)), None)

    def _read_table(self, data: Data, na: Marks, is_design: bool) -> Evidence:
        table = read_table(data, self.graph.variables, DataOptions(na=na))
        if table.notation.untyped:  # in a file an empty row is layout; in a frame, it is a case with no evidence
            table = _without_layout(table)
        self.check_skipped_unobserved(table)
        if not is_design:
            self.check_names_a_variable(table)
            if others := [repr(name) for name in table.variables if not self._is_about_a_variable(name)]:
                logger.warning("Left out, since they name no variable: %s.", listing(others))
        return Evidence(read_cases(table, self.graph.variables), table)

    def check_names_a_variable(self, table: Table) -> None:
        if not any(map(self._is_about_a_variable, table.variables)):
            names = table.variables
            advice = suggestion(names[0], self.graph.names, "variables") if names else "it has no columns"
            raise InputError(f"no column of the cases names a variable: {advice}")

    def _is_about_a_variable(self, column: str) -> bool:
        """Whether it observes one, or sets one."""
        return fold(column) in self._columns or fold(intervened_on(column) or column) in self._columns

    @cached_property
    def _columns(self) -> set[str]:
        return {fold(variable.column) for variable in self.graph.variables}

    def read_traced(self, given: Values, do: Values) -> TracedEvidence:
        """Of values that JAX is tracing, which are 0 or 1 and may have one axis."""
        seen, settings = as_dict(given), as_dict(do)
        arrays = {name: jnp.asarray(x) for name, x in (seen | settings).items() if is_traced(x) or np.ndim(x)}
        shape = jnp.broadcast_shapes(*(array.shape for array in arrays.values()))
        if len(shape) > 1:
            raise InputError(f"a variable's values have one axis, not the shape {shape}: for more, use jax.vmap")
        places = {name: self._place_of_bits(name) for name in arrays}

        def with_ones(named: dict[str, Any]) -> dict[str, Any]:
            return {name: 1 if name in arrays else value for name, value in named.items()}

        one_case = self.read(with_ones(seen), with_ones(settings)).cases
        cases = one_case.select(np.zeros(shape[0] if shape else 1, int))
        values = jnp.asarray(cases.values)
        is_binary = jnp.ones(shape, bool)
        for name, array in arrays.items():
            values = values.at[places[name]].set(array.astype(values.dtype))
            is_binary &= (array == 0) | (array == 1)
        return TracedEvidence(Evidence(cases, None), values, is_binary)

    def _place_of_bits(self, name: str) -> int:
        place = self.places(name)[0]
        variable = self.graph.variables[place]
        if variable.level is not None and not _names_level(name, variable):
            raise InputError(f"a traced value is 0 or 1, so it cannot be one of {name}: give it for {variable}")
        return place

    def check_causes_known(self, evidence: Evidence, asked: Sequence[int] | np.ndarray = ()) -> None:
        """A cause that has no formula must be known in each case where it leads to something observed or asked."""
        nodes = len(self.graph.nodes)
        is_lacking = evidence.cases.values[nodes:] == UNKNOWN
        if not is_lacking.any():
            return
        is_lacking &= relevant(self.graph, evidence.cases, asked)[nodes:]
        if found := first_true(is_lacking):
            cause, case = found
            self._check_not_skipped(self.graph.variables[nodes + cause].column)
            raise InputError(evidence.where(case) + self._how_to_supply(self.graph.variables[nodes + cause]))

    def _how_to_supply(self, cause: Variable) -> str:
        message = f"{cause.column} is unknown and has no formula, and no probability is made up. Give it a value"
        if cause.level is None:
            message += f", or a base rate: {quote(cause.column)} ~ 1{{0.3}}, or among links a row with the cause 1"
        slip = suggestion(cause.column, self.graph.names[: len(self.graph.nodes)], "effects")
        return f"{message}. Or {slip}" if slip.endswith("?") else message


@lru_cache(maxsize=16)
def reader_of(graph: Graph) -> Reader:
    return Reader(graph)


def as_dict(values: Values) -> dict[str, Any]:
    return {} if values is None else {str(name): value for name, value in values.items()}


def _not_values(values: Any, what: str) -> InputError:
    return InputError(f"{what} takes names with their values, as in {{'rain': 1}}, not {values!r:.60}")


def _clash(name: str, state: int, sets: bool, was_set: bool) -> str:
    """To see a variable one way and set it the other is to ask a counterfactual."""
    verbs = {True: "set to", False: "given as"}
    problem = f"{name} is {verbs[bool(was_set)]} {1 - state}, and cannot also be {verbs[sets]} {state}"
    if sets == was_set:
        return problem
    setting = state if sets else 1 - state
    return (
        f"{problem}. For what would have happened had it been {setting}, use --given {name}={1 - setting} "
        f"--had {name}={setting}"
    )


def _without_layout(table: Table) -> Table:
    """Without a file's empty rows. Among columns that only set variables, such a row may have meant to set none."""
    filled = table.without_blank_rows()
    is_all_settings = all(map(intervened_on, table.names))
    if is_all_settings and len(filled) and filled.frame.index[-1] != table.frame.index[len(filled) - 1]:
        logger.warning("Empty rows are left out. For a row in which nothing is set, write free.")
    return filled


def _names_level(name: str, variable: Variable) -> bool:
    """As in `site[b]=1`, and not `site=b`."""
    return variable.level is not None and fold(name) != fold(variable.column)


def _is_one_case(given: Given) -> bool:
    if isinstance(given, Mapping):
        return all(map(_is_single, given.values()))
    return given is None or isinstance(given, pd.Series)


def _is_single(value: Any) -> bool:
    return isinstance(value, int | str) or np.ndim(value) == 0  # the first test is far quicker
