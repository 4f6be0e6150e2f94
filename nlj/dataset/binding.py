"""A model and a table → its graph. The table gives the causes' levels, and the dot its columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nlj.dataset.descriptions import Description
from nlj.dataset.terms import literals_of, refuse_two_level_text, states_of
from nlj.io.columns import Column
from nlj.io.table import DO_PREFIX, Groups, Table
from nlj.model.conditions import OTHER_LEVEL, Condition
from nlj.model.graph import Graph, plain_effect, with_several_formulas, within_limits
from nlj.model.structure import Structure
from nlj.model.syntax import Factor, Formula, quote
from nlj.model.variables import Indicator, Literal
from nlj.model.wiring import literals_without_data, wire
from nlj.util.errors import InputError
from nlj.util.values import fold, level_key, parse_value

_FEW_LEVELS = 4
"""A column with no more keeps its own levels in every group."""


class Binding:
    """Lays models over one table."""

    def __init__(
        self,
        table: Table,
        dots: Mapping[Formula, list[str]],
        gap_values: Collection[str] = (),
        hidden: Collection[str] = (),
        as_typed: Table | None = None,
    ) -> None:
        """`as_typed` is the table before `with_levels_ranked`, for the guards against slips."""
        self._table = table
        self._as_typed = table if as_typed is None else as_typed
        self._dots = dots
        self._gap_values = gap_values
        self._hidden = hidden
        self._effects: dict[str, list[Indicator]] = {}
        """The effects that have been read, by `_key`."""
        self._model_effects: list[Indicator] = []
        self._with_levels: set[str] = set()
        """The columns that have several formulas."""
        self._columns: dict[tuple[int, str], Column] = {}
        self._literals: dict[Factor, list[Literal]] = {}

    def graph_of(self, model: Description) -> Graph:
        self._model_effects = model.effects
        self._with_levels = with_several_formulas(model.effects)
        effects = list(map(self._effect, model.effects))
        self._effects = {}
        for effect in effects:
            self._effects.setdefault(self._key(effect.column), []).append(effect)
        if model.graph is not None:
            return self._fitted_to_table(model.graph, effects)
        structures = map(self._structure, model.formulas, effects)
        return Graph.of(within_limits(structures, [formula.text for formula in model.formulas]))

    def _key(self, name: str) -> str:
        """Equal for the spellings of one variable."""
        return self._table[name].name if self._has_column(name) else fold(name)

    def _has_column(self, name: str) -> bool:
        return name not in self._hidden and name in self._table

    def _column(self, name: str, table: Table) -> Column:
        """Without its gaps, unless they are values."""
        if (key := (id(table), name)) not in self._columns:
            column = table[name]
            self._columns[key] = column if column.name in self._gap_values else column.without_gaps()
        return self._columns[key]

    def _effect(self, effect: Indicator) -> Indicator:
        """The effect, with its level as the column has it. A misspelt level would never happen."""
        if effect.column in self._with_levels:
            return self._level(effect)
        if not self._has_column(effect.column):
            return plain_effect(effect)
        if effect.trials and effect.trials not in self._table:  # a saved model of counts, on single trials
            effect = effect._replace(trials=None)
        if effect.level is None and not (effect.trials or effect.states):
            _check_binary(self._table[effect.column])
        if effect.level is None or effect.states:
            return effect
        column = self._column(effect.column, self._table)
        if not len(column) or OTHER_LEVEL in column.spellings.tolist():  # a sample may really never have had it
            return plain_effect(effect)
        level = column.find_level(effect.level)
        if isinstance(level, bool):
            return plain_effect(effect._replace(level=str(int(level))))
        return effect._replace(level=level, states=None if isinstance(level, Condition) else (OTHER_LEVEL, level))

    def _level(self, effect: Indicator) -> Indicator:
        """One of a column's several. A rare one may not occur, so it is refused only if it looks like a slip."""
        if effect.states or not effect.has_named_level:
            return effect
        level = str(parse_value(effect.level))
        if self._has_column(effect.column):
            column = self._column(effect.column, self._table)
            others = {level_key(each.level) for each in self._model_effects if each.column == effect.column}
            if not column.is_binary and not (others | {OTHER_LEVEL}).issuperset(map(level_key, column.levels.values)):
                column.find_level(level)
        return effect._replace(level=level)

    def _structure(self, formula: Formula, effect: Indicator) -> Structure:
        as_written = literals_without_data(formula, None, self._with_levels)

        def literals(factor: Factor) -> Sequence[Literal]:
            if factor.column is None:
                return [literal for name in self._dots[formula] for literal in literals(Factor(name))]
            if factor in self._literals:
                return self._literals[factor]
            if others := self._effects.get(self._key(factor.column)):
                if any(other is effect for other in others):
                    raise InputError(f"column {effect.column!r} is the effect, and cannot also be one of its causes")
                named = [literal for other in others for literal in _of_effect(other, factor)]
                return named or [each._replace(column=others[0].column) for each in as_written(factor)]
            if not self._has_column(factor.column):
                return as_written(factor)
            self._literals[factor] = literals_of(self._column(factor.column, self._table), factor)
            return self._literals[factor]

        structure = self._with_states(wire(formula.chain, literals, effect))
        refuse_two_level_text(formula, self._dots.get(formula, []), self._column_of_cause)
        return structure

    def _column_of_cause(self, name: str) -> Column | None:
        """As it was typed; or None, for a variable that has a formula or no column."""
        is_cause = self._has_column(name) and self._key(name) not in self._effects
        return self._column(name, self._as_typed) if is_cause else None

    def _with_states(self, structure: Structure) -> Structure:
        """A level remembers the others of its column, so that a fit can refuse one that it has never seen."""
        states: dict[str, tuple[str, ...]] = {}

        def known(cause: Indicator) -> Indicator:
            if cause.states or not cause.has_named_level or self._column_of_cause(cause.column) is None:
                return cause
            column = self._column(cause.column, self._table)
            if cause.column not in states:
                states[cause.column] = states_of(column)
            column.find_level(str(cause.level))  # refuses a misspelt one
            return cause._replace(states=states[cause.column])

        inputs = tuple(map(known, structure.inputs))
        return replace(structure, inputs=inputs) if states else structure

    def _fitted_to_table(self, graph: Graph, effects: list[Indicator]) -> Graph:
        """A graph that was wired with no data, or on other data, as its formulas would be wired on these."""
        renamed = {old.effect.column: new for old, new in zip(graph.nodes, effects, strict=True) if old.effect != new}
        renamed = {column: effect for column, effect in renamed.items() if column not in self._with_levels}

        def on_table(node: Structure) -> Structure:
            node = self._with_states(node)
            if not renamed:
                return node
            inputs = tuple(_spelt_like(cause, renamed.get(cause.column, cause)) for cause in node.inputs)
            return replace(node, effect=renamed.get(node.effect.column, node.effect), inputs=inputs)

        causes = (cause.column for cause in graph.indicators[len(graph.nodes) :])
        with_gaps = {name for name in causes if self._has_column(name) and self._key(name) in self._gap_values}
        return Graph.of([on_table(node.with_gap_states(with_gaps)) for node in graph.nodes])


def _check_binary(effect: Column) -> None:
    def advice(level: str) -> str:
        return f"For counts write {quote(effect.name)}/trials ~ …, and for one level {Literal(effect.name, level)} ~ …"

    if not effect.is_binary:
        effect.binary(if_levels=advice)


def _of_effect(effect: Indicator, factor: Factor) -> list[Literal]:
    """The literal of a factor that names another formula's own level, however it is spelt. Else none."""
    if effect.trials:
        raise InputError(f"{effect.left} is a count, and cannot be a cause: give the table a row for each outcome")
    if effect.level is None or factor.level is None or level_key(factor.level) != level_key(effect.level):
        return []
    return [Literal(effect.column, effect.level, factor.negated)]


def _spelt_like(cause: Indicator, effect: Indicator) -> Indicator:
    return cause if cause.level is None else cause._replace(level=effect.level, states=effect.states)


def with_levels_ranked(table: Table, groups: Groups, model: Description, dots: Mapping[Formula, list[str]]) -> Table:
    """Number levels afresh in each group, where groups have their own as sites within labs do.

    A thousand labs of three sites then share one design of three weights, rather than one of three thousand.
    """
    if groups.size == 1 or not model.formulas:
        return table
    explained = {table[effect.column].name for effect in model.effects if effect.column in table}
    uses: dict[str, list[Factor]] = {}
    for formula in model.formulas:
        for factor in (*formula.factors, *map(Factor, dots.get(formula, []))):
            if factor.column is not None and factor.column in table:
                uses.setdefault(table[factor.column].name, []).append(factor)

    for name, factors in uses.items():
        column = table[name]
        if name in explained or DO_PREFIX + name in table or column.has_gaps or column.is_binary:
            continue
        if all(factor.level is None and (factor.categorical or column.is_text) for factor in factors):
            table = table.with_column(_ranked(column, groups))
    return table


def _ranked(column: Column, groups: Groups) -> Column:
    codes, levels = column.levels
    if len(levels) <= _FEW_LEVELS:
        return column
    pairs, pair_of_row = np.unique(groups.of_row * len(levels) + codes, return_inverse=True)
    group = pairs // len(levels)
    rank = np.arange(len(pairs)) - np.searchsorted(group, group)
    names = [f"level {number}" for number in range(rank.max() + 1)]
    return Column(column.name, pd.Series(pd.Categorical.from_codes(rank[pair_of_row], names), column.series.index))
