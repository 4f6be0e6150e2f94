"""What a user gives, sets and asks, as cases over a graph's variables."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
import pandas as pd

from nlj.data.cases import UNKNOWN, Cases, read_cases, read_table, read_value
from nlj.data.columns import listing, suggestion
from nlj.data.completions import relevant
from nlj.data.table import Data, DataOptions, Marks, Names, Table, as_list, intervened_on
from nlj.errors import InputError
from nlj.kernels.backend import is_traced
from nlj.model.graph import Graph
from nlj.model.structure import Variable
from nlj.model.syntax import quote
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


class Reader:
    """Of one graph."""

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
            raise InputError(f"there is no variable {name!r}: {suggestion(str(name), self.graph.names, 'variables')}")
        if len(columns := {self.graph.variables[place].column for place in places}) > 1:
            raise InputError(f"{name!r} could be {' or '.join(sorted(columns))}: spell it exactly")
        return places

    def asked(self, names: Names) -> np.ndarray:
        if names is None:
            return np.arange(len(self.graph.variables))
        return np.array(list(dict.fromkeys(place for name in as_list(names) for place in self.places(name))), np.intp)

    def states(self, values: Values, what: str) -> dict[int, int]:
        """By variable's number. A gap is left out."""
        found: dict[int, int] = {}
        for place, variable, value in self._named(values, what):
            if not isinstance(value, int | str) and np.ndim(value):
                raise InputError(f"{what} takes one value for {variable}; for cases that differ, give a table")
            if (state := read_value(value, variable)) != UNKNOWN and found.setdefault(place, state) != state:
                raise InputError(f"{what} has two values for {variable}")
        return found

    def _named(self, values: Values, what: str) -> Iterator[tuple[int, Variable, Any]]:
        if values is not None and not isinstance(values, Mapping | pd.Series):
            raise InputError(f"{what} takes names with their values, as in {{'rain': 1}}, not {values!r:.60}")
        for name, value in () if values is None else values.items():
            for place in self.places(str(name)):
                variable = self.graph.variables[place]
                is_by_level = variable.level is not None and fold(name) != fold(variable.column)  # as in site[b]=1
                yield place, Variable(str(variable)) if is_by_level else variable, value

    def read(self, given: Given, do: Values, na: Marks = None, is_design: bool = False) -> Evidence:
        """A design may have any columns, or none that names a variable."""
        if given is None or isinstance(given, pd.Series) or (isinstance(given, Mapping) and _are_single(given)):
            values = np.full((len(self.graph.variables), 1), UNKNOWN, np.int8)
            states = self.states(given, "given")
            values[list(states), 0] = list(states.values())
            evidence = Evidence(Cases(values, np.zeros(values.shape, bool)), None)
        else:
            evidence = self._read_table(given, na, is_design)
        self.impose(evidence, self.states(do, "do"), sets=True)
        return evidence

    def impose(self, evidence: Evidence, states: dict[int, int], sets: bool) -> None:
        """The same values in every case."""
        for place, state in states.items():
            if (clashes := evidence.cases.values[place] == 1 - state).any():
                name, way = self.graph.names[place], "set" if sets else "given"
                raise InputError(
                    f"{evidence.where(int(clashes.argmax()))}{name} is {1 - state}, and cannot also be {way} as "
                    f"{state}. For what would have happened had it been {state}, use --had {name}={state}"
                )
            evidence.cases.values[place] = state
            evidence.cases.is_set[place] |= sets

    def _read_table(self, data: Data, na: Marks, is_design: bool) -> Evidence:
        variables = self.graph.variables
        table = read_table(data, variables, DataOptions(na=na))
        if table.notation.untyped:  # in a file an empty row is layout; in a frame, it is a case with no evidence
            table = table.without_blank_rows()
        columns = {fold(variable.column) for variable in variables}
        others = [name for name in table.variables if not {fold(name), fold(intervened_on(name) or name)} & columns]
        if len(others) == len(table.variables) and not is_design:
            advice = suggestion(others[0], self.graph.names, "variables") if others else "it has no columns"
            raise InputError(f"no column of the cases names a variable: {advice}")
        if others and not is_design:
            logger.warning("Left out, since they name no variable: %s.", listing(list(map(repr, others))))
        return Evidence(read_cases(table, variables), table)

    def read_traced(self, given: Values, do: Values) -> tuple[Evidence, Any, Any]:
        """Of values that JAX is tracing, which are 0 or 1 and may have one axis.

        Returns evidence that has a 1 for each of them, the true values `[variable, case]`, and whether each case's are
        all 0 or 1, in the shape of the result.
        """
        both = [dict(values.items()) if values is not None else {} for values in (given, do)]
        arrays = {name: jnp.asarray(x) for values in both for name, x in values.items() if is_traced(x) or np.ndim(x)}
        if len(shape := jnp.broadcast_shapes(*(x.shape for x in arrays.values()))) > 1:
            raise InputError(
                f"a variable's values have one axis at most, not the shape {shape}: for more, use jax.vmap"
            )
        seen, settings = ({name: 1 if name in arrays else x for name, x in values.items()} for values in both)
        stand_in = self.read(seen, settings)
        cases = stand_in.cases.select(np.zeros(shape[0] if shape else 1, int))
        values, is_binary = jnp.asarray(cases.values), jnp.ones(shape, bool)
        for name, x in arrays.items():
            values = values.at[self.places(name)[0]].set(x.astype(values.dtype))
            is_binary &= (x == 0) | (x == 1)
        return Evidence(cases, None), values, is_binary

    def check_causes_known(self, evidence: Evidence, asked: np.ndarray) -> None:
        """A cause that has no formula must be known in each case where it leads to something observed or asked."""
        graph, values = self.graph, evidence.cases.values
        if not (lacking := values[len(graph.nodes) :] == UNKNOWN).any():
            return
        matters = relevant(graph, evidence.cases, asked)
        for cause, case in np.argwhere(lacking & matters[len(graph.nodes) :])[:1].tolist():
            variable = graph.variables[len(graph.nodes) + cause]
            rate = f", or a base rate: {quote(variable.column)} ~ 1{{0.3}}, or among links a row with the cause 1"
            slip = suggestion(variable.column, graph.names[: len(graph.nodes)], "effects")
            raise InputError(
                f"{evidence.where(case)}{variable.column} is unknown and has no formula, and no probability is made "
                f"up. Give it a value{rate * (variable.level is None)}{f'. Or {slip}' * slip.endswith('?')}"
            )


def _are_single(values: Mapping[str, Any]) -> bool:
    return all(isinstance(value, int | str) or np.ndim(value) == 0 for value in values.values())
