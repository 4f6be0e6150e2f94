"""A network's formulas and a table → its graph. The table gives the causes' levels, and the dot its columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nlj.data.cases import without_gaps
from nlj.data.columns import Column
from nlj.data.table import Table
from nlj.data.terms import literals_of, states_of
from nlj.errors import InputError
from nlj.model.conditions import Condition
from nlj.model.graph import Graph, within_limits
from nlj.model.structure import Literal, Structure, Variable
from nlj.model.syntax import Factor, Formula
from nlj.model.wiring import literals_without_data, wire
from nlj.values import fold


def graph_on(table: Table, formulas: list[Formula], for_dot: Sequence[str], hidden: Collection[str]) -> Graph:
    """A cause with no formula is read as in a single one. The dot stands for those among the columns `for_dot`."""
    wiring = _Wiring(table, formulas, for_dot, hidden)
    return Graph.of(within_limits(map(wiring.structure_of, formulas), [formula.text for formula in formulas]))


class _Wiring:
    def __init__(self, table: Table, formulas: list[Formula], for_dot: Sequence[str], hidden: Collection[str]) -> None:
        self._table = table
        self._hidden = hidden
        self._effects = {fold(formula.effect.column): str(formula.effect.column) for formula in formulas}
        self._for_dot = [name for name in for_dot if fold(name) not in self._effects]
        self._causes: dict[str, Column] = {}
        """The columns that have been read, without their gaps."""
        self._literals: dict[Factor, list[Literal]] = {}

    def structure_of(self, formula: Formula) -> Structure:
        as_written = literals_without_data(formula, None)

        def literals(factor: Factor) -> Sequence[Literal]:
            if factor in self._literals:
                return self._literals[factor]
            if factor.column is None:
                return [literal for name in self._dot(formula) for literal in literals(Factor(name))]
            name = self._effects.get(fold(factor.column), factor.column)
            if name in self._hidden or name not in self._table or fold(name) in self._effects:
                return [literal._replace(column=name) for literal in as_written(factor)]
            if name not in self._causes:
                self._causes[name] = without_gaps(self._table[name])
            self._literals[factor] = literals_of(self._causes[name], factor)
            return self._literals[factor]

        structure = wire(formula.chain, literals, Variable(str(formula.effect.column), formula.effect.level))
        inputs = tuple(map(self._with_states, structure.inputs))
        return structure if inputs == structure.inputs else replace(structure, inputs=inputs)

    def _dot(self, formula: Formula) -> list[str]:
        named = set(map(fold, formula.causes))
        if not (columns := [name for name in self._for_dot if fold(name) not in named]):
            raise InputError(
                f"the dot in {formula.text!r} stands for the columns that have no formula, and there are none"
            )
        return columns

    def _with_states(self, cause: Variable) -> Variable:
        """A level remembers the others of its column, so that a fit can refuse one that it has never seen."""
        if not cause.level or isinstance(cause.level, Condition) or cause.column not in self._causes:
            return cause
        return cause._replace(states=states_of(self._causes[cause.column]))
