"""Networks and a table of data: the rows that they share, and each network's graph and cases on those rows."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.blocks import Block, blocks_of, tallies
from nlj.data.cases import Cases, read_cases, read_table, usable_rows
from nlj.data.cells import literals_of, states_of
from nlj.data.columns import Column, listing, suggestion
from nlj.data.files import read_plain_text
from nlj.data.table import Data, DataOptions, Groups, Names, Table, as_list
from nlj.errors import InputError
from nlj.model.circuits import Circuit
from nlj.model.conditions import Condition
from nlj.model.graph import Graph, check_size
from nlj.model.named_priors import Named, PriorText, parse_prior
from nlj.model.priors import Prior
from nlj.model.structure import FIXED, Literal, Structure, Variable, noisy_or, term_parts
from nlj.model.syntax import DOT, Factor, Formula, parse, quote, split_formulas
from nlj.model.wiring import literals_without_data, wire
from nlj.reasoning.evidence import Evidence, Reader
from nlj.reasoning.networks import Network
from nlj.reasoning.questions import Questions
from nlj.reasoning.sources import FORMULAS, SAVED, is_formulas, network
from nlj.values import fold

Model = Any
"""Formulas, or whatever else `network` takes."""


def needs_networks(models: Sequence[Model], missing: str, hidden: Names = None, do: str | None = None) -> bool:
    """Whether a job is more than single formulas on complete rows."""

    return bool(hidden or do or missing == "keep") or not all(map(_is_single, models))


def _is_single(model: Model) -> bool:
    """What is neither formulas nor a file is left for the parser to refuse."""
    if not isinstance(model, str):
        return not isinstance(model, os.PathLike | Sequence | Mapping | pd.DataFrame | Circuit | Network)
    if is_formulas(model):
        return len(split_formulas(model)) < 2
    return not (os.path.isfile(os.path.expanduser(model)) or Path(model).suffix.lower() in (FORMULAS, SAVED))


def single_formula(model: Model) -> Formula:
    """It may have a comment, or a semicolon at its end."""
    has_layout = is_formulas(model) and not set(model).isdisjoint("#;")
    return parse(split_formulas(model)[0] if has_layout else model)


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

    def blocks(self, priors: Sequence[Prior], by_trial: bool = False) -> Iterator[Block]:
        for tally in tallies(self.cases, self.counts, self.groups, by_trial):
            yield from blocks_of(self.graph, tally, priors)

    def why_impossible(self) -> str:
        """With the first row that no weights could produce, if there is one."""
        graph, reason = (
            self.graph,
            "no one choice of polarities, or of the weights that the prior allows, fits every row",
        )
        if not any(len(node.unknown) for node in graph.nodes):
            rows = np.flatnonzero(self.counts)
            evidence = Evidence(self.cases.select(rows), Table(self.table.frame.iloc[rows, :0]))
            try:
                Questions(graph, np.nan_to_num(graph.fixed, nan=0.5)).marginals(evidence, rows[:0], {})
            except InputError as error:
                reason = f"{error}. For an effect with other causes, start its formula with 1 +"
        return f"{self.text!r:.200} cannot produce the data: {reason}"


def priors_of(prior: PriorText, graphs: Sequence[Graph]) -> list[tuple[Prior, ...]]:
    """For each graph, one for each free weight: by its name, by `effect ~ term`, or by its term in any formula."""
    if isinstance(choice := parse_prior(prior), Named):
        return [(choice.on_one_weight(),) * len(graph.weight_names) for graph in graphs]

    def key(text: str) -> tuple[str, frozenset[str]]:
        effect, _, term = text.rpartition("~")
        return effect.strip("` "), term_parts(term)

    given, used, found = {key(name): named for name, named in choice.items()}, {key(".")}, []
    for graph in graphs:
        of_weights: list[set[Named]] = [set() for _ in graph.weight_names]
        for term, tie, weight in zip(graph.terms, graph.ties, graph.weight_of.tolist(), strict=True):
            keys = [] if weight == FIXED else [key(name) for name in (tie, term, term.partition(" ~ ")[2]) if name]  # type: ignore[arg-type]
            used.update(keys := [each for each in keys if each in given])
            if keys:
                of_weights[weight].add(given[keys[0]])
        for name, own in zip(graph.weight_names, of_weights, strict=True):
            if len(own) > 1:
                raise InputError(f"the terms that share the weight {name} have different priors: give one to {name}")
        default = given.get(key("."), Named("uniform"))
        found.append(tuple(next(iter(own), default).on_one_weight() for own in of_weights))
    for name in (name for name in choice if key(name) not in used):
        known = [weight for graph in graphs for weight in graph.weight_names]
        raise InputError(
            f"there is a prior for {name!r}, which is no free weight: {suggestion(name, known, 'weights')}"
        )
    return found


def read_networks(
    models: Sequence[Model], data: Data, options: DataOptions, hidden: Names, do: str | None, refit: bool = False
) -> list[Observed]:
    """The weights that a `Network` or a saved model has are fixed, unless they are to be `refit`."""
    described = [_described(model, refit) for model in models]
    named = [variable for each in described for variable in _variables_of(each)]
    modelled = {fold(column): column for each in described for column in _effects_of(each)}
    unseen = _hidden_columns(described, hidden)
    seen = [variable for variable in named if variable.column not in unseen]
    table = read_table(data, seen, options, do).without_blank_rows()
    for column in (column for column in modelled.values() if column not in unseen and not table.has_variable(column)):
        raise InputError(
            f"there is no column {column!r}: {suggestion(column, table.names, 'columns')} If it is never observed, say "
            f"so with --hidden {column}"
        )
    reserved = {
        fold(name) for names in (options.by, options.count, options.drop, do, hidden) for name in as_list(names)
    }
    others = [name for name in table.possible_causes if fold(name) not in reserved]
    if any(DOT in formula.factors for each in described if isinstance(each, list) for formula in each):
        seen += map(Variable, others)
    table, counts, groups = usable_rows(table, [variable.column for variable in seen], options)
    graphs = [each if isinstance(each, Graph) else _wired(each, table, others, unseen) for each in described]
    texts = [_text_of(model, graph) for model, graph in zip(models, graphs, strict=True)]
    _check_same_variables(graphs, texts, unseen)
    found = []
    for text, graph in zip(texts, graphs, strict=True):
        cases = read_cases(table, graph.variables, do, unseen)
        Reader(graph).check_causes_known(Evidence(cases, table), np.zeros(0, int))
        found.append(Observed(text, graph, cases, table, counts, groups))
    return found


def graphs_without_data(models: Sequence[Model], hidden: Names) -> list[Graph]:
    """As `read_networks` finds them, before there is any trial."""
    described = [_described(model, refit=False) for model in models]
    unseen, nothing = _hidden_columns(described, hidden), Table(pd.DataFrame())
    graphs = [each if isinstance(each, Graph) else _wired(each, nothing, [], unseen) for each in described]
    _check_same_variables(graphs, list(map(_text_of, models, graphs)), unseen)
    return graphs


def _hidden_columns(described: Sequence[list[Formula] | Graph], hidden: Names) -> frozenset[str]:
    """As the models spell them."""
    modelled = {fold(column) for each in described for column in _effects_of(each)}
    for name in (name for name in as_list(hidden) if fold(name) not in modelled):
        raise InputError(f"the hidden variable {name} needs a formula, such as {quote(name)} ~ 1")
    named = (variable.column for each in described for variable in _variables_of(each))
    return frozenset(column for column in named if fold(column) in map(fold, as_list(hidden)))


def _described(model: Model, refit: bool) -> list[Formula] | Graph:
    """Formulas wait for the data, which give their levels and their dots."""
    if isinstance(model, list | tuple) and all(isinstance(each, str) for each in model):
        model = ";".join(f"{each}\n" for each in model)
    if not is_formulas(model) and isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == FORMULAS:
        model = read_plain_text(Path(model))
    elif not is_formulas(model):
        net = network(model)
        graph, weights = net.graph, net.settled_weights.tolist()
        if not refit:
            graph = graph.with_ties([tie if w != w else w for tie, w in zip(graph.ties, weights, strict=True)])
        never = [
            replace(noisy_or(node.effect, node.inputs, [[]]), ties=(0.0,)) for node in graph.nodes if not node.size
        ]
        return Graph.of([node if node.size else never.pop(0) for node in graph.nodes]) if never else graph
    check_size(len(texts := split_formulas(model)), 0)
    for formula in (formulas := list(map(parse, texts or [""]))):
        if formula.trials is not None or formula.effect.negated:
            raise InputError(
                f"in a network, an effect is a column or one of its levels, and not {formula.left}."
                + " For rows that stand for many, use --count" * (formula.trials is not None)
            )
    return formulas


def _variables_of(model: list[Formula] | Graph) -> Sequence[Variable]:
    if isinstance(model, Graph):
        return model.variables
    factors = (factor for formula in model for factor in (formula.effect, *formula.factors))
    return list(dict.fromkeys(Variable(factor.column, factor.level) for factor in factors if factor.column))


def _effects_of(model: list[Formula] | Graph) -> list[str]:
    return [str(each.effect.column) for each in (model.nodes if isinstance(model, Graph) else model)]


def _text_of(model: Model, graph: Graph) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return "; ".join(
        model if isinstance(model, list | tuple) and isinstance(model[0], str) else str(network(model)).split("\n")
    )


def _wired(formulas: list[Formula], table: Table, others: list[str], hidden: frozenset[str]) -> Graph:
    """A cause that has no formula is read as in a single one. The dot stands for all of those."""
    effects = {fold(column): column for column in _effects_of(formulas)}
    free = [name for name in others if fold(name) not in effects]
    known: dict[str, Column] = {}

    def column_of(name: str) -> Column:
        if name not in known:
            column = table[name]
            gaps = np.broadcast_to(column.is_missing, len(table))
            known[name] = Column(column.name, column.series[~gaps], column.notation) if gaps.any() else column
        return known[name]

    def structure_of(formula: Formula) -> Structure:
        by_formula, named = literals_without_data(formula, None), set(map(fold, formula.causes))
        dot = [name for name in free if fold(name) not in named] if DOT in formula.factors else []

        def literals(factor: Factor) -> Sequence[Literal]:
            if factor.column is None:
                if not dot:
                    raise InputError(
                        f"the dot in {formula.text!r} stands for the columns that have no formula, and there are none"
                    )
                return [literal for name in dot for literal in literals(Factor(name))]
            name = effects.get(fold(factor.column), factor.column)
            if name in hidden or name not in table or fold(name) in effects:
                return [literal._replace(column=name) for literal in by_formula(factor)]
            return literals_of(column_of(name), factor)

        structure = wire(formula.chain, literals, Variable(str(formula.effect.column), formula.effect.level))
        from_data = (
            v for v in structure.inputs if v.level and not isinstance(v.level, Condition) and v.column in known
        )
        states = {v: states_of(known[v.column]) for v in from_data}
        return (
            replace(structure, inputs=tuple(v._replace(states=states.get(v)) for v in structure.inputs))
            if states
            else structure
        )

    return Graph.of(list(map(structure_of, formulas)))


def _check_same_variables(graphs: list[Graph], texts: list[str], hidden: frozenset[str]) -> None:
    explained = [
        {(fold(n.effect.column), n.effect.level): n.effect for n in g.nodes if n.effect.column not in hidden}
        for g in graphs
    ]
    everything = {key: effect for own in explained for key, effect in own.items()}
    for text, own in zip(texts, explained, strict=True):
        if lacking := [str(effect.literal(True)) for key, effect in everything.items() if key not in own]:
            raise InputError(
                f"models that are compared must explain the same variables, and {text!r:.200} has no formula for "
                f"{listing(lacking)}. Add one, such as {lacking[0]} ~ 1"
            )
        if not own:
            raise InputError(f"every effect of {text!r:.200} is hidden, so it explains nothing")
