"""Networks and a table of data: the rows that they share, and each network's graph and cases on those rows."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from nlj.data.blocks import Block, blocks_of, tallies
from nlj.data.cases import Cases, read_cases, read_table, usable_rows, without_gaps
from nlj.data.networks import graph_on
from nlj.data.table import DO_PREFIX, Data, DataOptions, Groups, Names, Table, as_list
from nlj.errors import InputError
from nlj.messages import listing, suggestion
from nlj.model.conditions import OTHER_LEVEL, Gap
from nlj.model.descriptions import Model
from nlj.model.graph import Graph, formulas_of
from nlj.model.priors import Prior
from nlj.model.structure import Structure, Variable, noisy_or
from nlj.model.syntax import DOT, Formula, parse, quote
from nlj.reasoning.evidence import Evidence, reader_of
from nlj.reasoning.networks import Network
from nlj.reasoning.questions import Questions
from nlj.reasoning.skipped import check_none_skipped
from nlj.reasoning.sources import formulas_in, is_texts, network
from nlj.values import fold

_ANY_WEIGHT = 0.5
"""What one weight inside (0, 1) makes possible, they all do."""

_Described: TypeAlias = list[Formula] | Graph
"""Formulas wait for the data, which give their levels and their dots."""


@dataclass(frozen=True)
class Observed:
    """One network on the data."""

    text: str
    """Its name in results."""
    graph: Graph
    cases: Cases
    table: Table
    counts: np.ndarray
    groups: Groups

    @property
    def label(self) -> str:
        return _label(self.text)

    def blocks(self, priors: Sequence[Prior], by_trial: bool = False) -> Iterator[Block]:
        for tally in tallies(self.cases, self.counts, self.groups, by_trial):
            yield from blocks_of(self.graph, tally, priors)

    def why_impossible(self) -> str:
        """With the first row that no weights could produce, if there is one."""
        reason = "no one choice of polarities, or of the weights that the prior allows, fits every row"
        if not any(len(node.unknown) for node in self.graph.nodes):
            evidence = Evidence(self.cases, self.table).select(np.flatnonzero(self.counts))
            try:
                Questions(self.graph, np.nan_to_num(self.graph.fixed, nan=_ANY_WEIGHT)).check_possible(evidence)
            except InputError as error:
                reason = f"{error}. For an effect with other causes, start its formula with 1 +"
        return f"{self.label} cannot produce the data: {reason}"


def _label(text: str) -> str:
    """A model as a message names it."""
    return f"{text!r:.200}"


def read_networks(
    models: Sequence[Model], data: Data, options: DataOptions, hidden: Names, do: str | None, refit: bool = False
) -> list[Observed]:
    """The weights that a `Network` or a saved model has are fixed, unless they are to be `refit`."""
    described = [_described(model, refit) for model in models]
    formulas = [formula for each in described if isinstance(each, list) for formula in each]
    unseen = _hidden_columns(described, hidden)
    seen = [variable for each in described for variable in _variables_of(each) if variable.column not in unseen]
    table = read_table(data, seen, options, do).without_blank_rows()
    _check_columns(table, [name for each in described for name in _effects_of(each) if name not in unseen])
    if do is not None and "=" in do and do not in table:
        raise InputError(
            f"there is no column {do!r}. With data, --do names a column that lists the variables set in each row, and "
            f"a column {DO_PREFIX}A has the values that A was set to"
        )
    _check_levels_occur(table, [formula for formula in formulas if formula.effect.column not in unseen])

    for_dot = []
    if any(DOT in formula.factors for formula in formulas):
        reserved = (options.by, options.count, options.drop, do, hidden)
        taken = {fold(name) for names in reserved for name in as_list(names)}
        for_dot = [name for name in table.possible_causes if fold(name) not in taken]
    with_gap_as_value = {variable.column for variable in seen if isinstance(variable.level, Gap)}
    needed = [variable.column for variable in seen if variable.column not in with_gap_as_value]
    table, counts, groups = usable_rows(table, [*needed, *for_dot], options)

    graphs = [each if isinstance(each, Graph) else graph_on(table, each, for_dot, unseen) for each in described]
    texts = list(map(_text_of, models))
    _check_same_variables(graphs, texts, unseen)
    found = []
    for text, graph in zip(texts, graphs, strict=True):
        cases = read_cases(table, graph.variables, do, unseen)
        reader_of(graph).check_causes_known(Evidence(cases, table))
        found.append(Observed(text, graph, cases, table, counts, groups))
    return found


def graphs_without_data(models: Sequence[Model], hidden: Names) -> list[Graph]:
    """As `read_networks` finds them, before there is any trial."""
    described = [_described(model, refit=False) for model in models]
    unseen = _hidden_columns(described, hidden)
    nothing = Table(pd.DataFrame())
    graphs = [each if isinstance(each, Graph) else graph_on(nothing, each, [], unseen) for each in described]
    _check_same_variables(graphs, list(map(_text_of, models)), unseen)
    return graphs


def _described(model: Model, refit: bool) -> _Described:
    if (text := formulas_in(model)) is None:
        return graph_with_weights(network(model), refit)
    formulas = list(map(parse, formulas_of(text) or [""]))
    for formula in formulas:
        if formula.trials is not None or formula.effect.negated:
            advice = " For rows that stand for many, use --count" if formula.trials is not None else ""
            raise InputError(
                f"in a network, an effect is a column or one of its levels, and not {formula.left}.{advice}"
            )
    return formulas


def graph_with_weights(net: Network, refit: bool) -> Graph:
    """Its graph with its weights fixed as they are now: all of them, or to `refit` it those that its formulas fix."""

    def tie_of(tie: float | str | None, weight: float) -> float | str | None:
        is_free = math.isnan(weight) or (refit and not isinstance(tie, float))
        return tie if is_free else weight

    check_none_skipped(net.graph, "a likelihood")
    graph = net.graph.with_ties(list(map(tie_of, net.graph.ties, net.settled_weights.tolist())))
    if all(node.size for node in graph.nodes):
        return graph
    return Graph.of([node if node.size else _never(node) for node in graph.nodes])


def _never(node: Structure) -> Structure:
    """A node that has no gate, as `1{0}`: a likelihood needs a feature."""
    return replace(noisy_or(node.effect, node.inputs, [[]]), ties=(0.0,))


def _variables_of(model: _Described) -> Sequence[Variable]:
    if isinstance(model, Graph):
        return model.variables
    factors = (factor for formula in model for factor in (formula.effect, *formula.factors))
    return list(dict.fromkeys(Variable(factor.column, factor.level) for factor in factors if factor.column))


def _effects_of(model: _Described) -> list[str]:
    return [str(each.effect.column) for each in (model.nodes if isinstance(model, Graph) else model)]


def _text_of(model: Model) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return "; ".join(model if is_texts(model) else str(network(model)).split("\n"))


def _hidden_columns(described: Sequence[_Described], hidden: Names) -> frozenset[str]:
    """As the models spell them."""
    modelled = {fold(column) for each in described for column in _effects_of(each)}
    for name in as_list(hidden):
        if fold(name) not in modelled:
            if all(fold(part.strip()) in modelled for part in str(name).split(",")):
                raise InputError(f"there is no variable {name!r} to hide: for several, give a list of names")
            raise InputError(f"the hidden variable {name} needs a formula, such as {quote(name)} ~ 1")
    names = set(map(fold, as_list(hidden)))
    columns = (variable.column for each in described for variable in _variables_of(each))
    return frozenset(column for column in columns if fold(column) in names)


def _check_columns(table: Table, effects: list[str]) -> None:
    for name in effects:
        if not table.has_variable(name):
            advice = suggestion(name, table.names, "columns")
            raise InputError(f"there is no column {name!r}: {advice} (if it is never observed, use --hidden {name})")


def _check_levels_occur(table: Table, formulas: list[Formula]) -> None:
    """A misspelt level would be an effect that never happens. One that a sample drew may really never have."""
    for formula in formulas:
        name = str(formula.effect.column)
        level = formula.effect.level
        if level is not None and name in table:
            column = without_gaps(table[name])
            if len(column.series) and OTHER_LEVEL not in column.levels[1]:
                column.find_level(level)


def _check_same_variables(graphs: list[Graph], texts: list[str], hidden: frozenset[str]) -> None:
    def explained_by(graph: Graph) -> dict[tuple[str, str | None], Variable]:
        effects = (node.effect for node in graph.nodes if node.effect.column not in hidden)
        return {(fold(effect.column), effect.level): effect for effect in effects}

    explained = list(map(explained_by, graphs))
    everything = {key: effect for own in explained for key, effect in own.items()}
    for text, own in zip(texts, explained, strict=True):
        if lacking := [str(effect.literal(True)) for key, effect in everything.items() if key not in own]:
            raise InputError(
                f"models that are compared must explain the same variables, and {_label(text)} has no formula for "
                f"{listing(lacking)}. Add one, such as {lacking[0]} ~ 1"
            )
        if not own:
            raise InputError(f"every effect of {_label(text)} is hidden, so it explains nothing")
