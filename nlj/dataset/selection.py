"""The one reader: models and a table → the rows that they share, and each model's `Dataset` on those rows."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nlj.dataset.binding import Binding, with_levels_ranked
from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.dataset.gaps import KEEP, LEVEL, apply_gaps, note_gaps
from nlj.dataset.indicators import note_other_levels
from nlj.dataset.interventions import refuse_misspelt_setters, setters_in, with_set_values
from nlj.dataset.observations import Observations, read_table
from nlj.dataset.options import DataOptions
from nlj.dataset.terms import refuse_split_names
from nlj.dataset.trials import Trials, read_counts
from nlj.io.table import DO_PREFIX, Data, Groups, Names, Table, as_list
from nlj.model.conditions import OTHER_LEVEL
from nlj.model.graph import Graph
from nlj.model.syntax import Formula, quote
from nlj.model.variables import Indicator
from nlj.util.errors import InputError
from nlj.util.messages import listing, suggestion
from nlj.util.values import fold

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """The checked rows that several models share, so that all are judged on the same data."""

    table: Table
    repeats: np.ndarray | None
    """`[row]`: how many times each occurred. None stands for once."""
    groups: Groups
    dots: dict[Formula, list[str]]
    """The columns that each formula's dot stands for."""
    gap_values: set[str]
    """The columns in which a gap is a value."""
    hidden: frozenset[str]
    do: str | None

    def graph_of(self, model: Description, table: Table | None = None) -> Graph:
        """`table` may be this one `with_levels_ranked`."""
        ranked = self.table if table is None else table
        return Binding(ranked, self.dots, self.gap_values, self.hidden, self.table).graph_of(model)

    def dataset(self, model: Description) -> Dataset:
        return self._dataset(model, self.graph_of(model), self.table)

    def datasets(self, models: Sequence[Description], anonymous: bool = False) -> list[Dataset]:
        """A data set for each of some models that are compared, or for one.

        With `anonymous`, a group's levels may take the names of others, which leaves its evidence as it is.
        """
        tables = [
            with_levels_ranked(self.table, self.groups, each, self.dots) if anonymous else self.table for each in models
        ]
        graphs = list(map(self.graph_of, models, tables))
        check_same_effects(graphs, models, self.hidden)
        return list(map(self._dataset, models, graphs, tables))

    def _dataset(self, model: Description, graph: Graph, table: Table) -> Dataset:
        counts = {node: read_counts(table, each.effect) for node, each in enumerate(graph.nodes) if each.effect.trials}
        gap_values = [name for name in graph.indicators_of if self.gap_values and name in table]
        gap_values = [name for name in gap_values if table[name].name in self.gap_values]
        unseen = {*self.hidden, *(graph.indicators[node].column for node in counts)}
        observations = Observations(table, graph.indicators, gap_values, unseen, self.do)
        dataset = Dataset(model, Trials(graph, observations, self.repeats, counts), self.table, self.groups)
        dataset.check_causes_known()
        return dataset

    def note_other_levels(self, dataset: Dataset) -> None:
        for node, structure in enumerate(dataset.graph.nodes):
            effect = structure.effect
            if dataset.graph.leaves_others(node) and effect.column not in self.hidden:
                note_other_levels(self.table[effect.column], effect, *dataset.trials.of_node(node))


def read_datasets(
    models: Sequence[Description], data: Data, options: DataOptions, anonymous: bool = False
) -> list[Dataset]:
    selection = select_rows(models, data, options)
    for formula, names in selection.dots.items():
        logger.info("The dot in %r stands for %s.", formula.text, ", ".join(map(quote, names)))
    datasets = selection.datasets(models, anonymous)
    selection.note_other_levels(datasets[0])
    return datasets


def design_of(model: Description, causes: Table) -> Dataset:
    """A model on a table of its causes, before any effect has been seen. A column that an effect has is not read."""
    names = [name for effect in model.effects for name in (effect.column, effect.trials) if name]
    outcomes: dict[str, int | str] = {causes[name].name if name in causes else name: 0 for name in names}
    for effect in (effect for effect in model.effects if effect.level is not None):
        # A column with a formula for each level may have no other.
        has_several = outcomes.get(effect.column, 0) != 0 and effect.has_named_level
        outcomes[effect.column] = str(effect.level) if has_several else OTHER_LEVEL
    table = Table(causes.frame.assign(**outcomes), causes.notation)
    return select_rows([model], table, DataOptions()).dataset(model)


def select_rows(models: Sequence[Description], data: Data, options: DataOptions) -> Selection:
    """The rows that have every value that any of the models needs."""
    hidden = hidden_variables(models, options.hidden)
    effects = [effect for model in models for effect in model.effects if effect.column not in hidden]
    causes = [cause for model in models for cause in model.causes if cause.column not in hidden]
    labels = [*as_list(options.by), *as_list(options.count)]
    reserved = [*labels, *as_list(options.drop), *as_list(options.do)]
    trials = [effect.trials for effect in effects if effect.trials]
    table = read_table(data, [*effects, *causes], [*trials, *reserved], options.na)

    events = [effect.column for effect in effects if effect.trials]
    weights = table.case_weights([*events, *trials, *as_list(options.count)], as_list(options.drop))
    counts = [*as_list(options.count), *as_list(weights)]
    labels += as_list(weights)

    variables = dict.fromkeys(each.column for each in (*effects, *causes))
    refuse_split_names(table, [formula for model in models for formula in model.formulas], hidden)
    refuse_misspelt_setters(table, [*variables, *hidden], [*trials, *reserved])
    _check_columns(table, models, effects, options)
    dots = _dots(table, models, [*reserved, *hidden])
    causes += map(Indicator, dict.fromkeys(name for names in dots.values() for name in names))
    table = with_set_values(table, setters_in(table, [*effects, *causes]))

    explained = {table[effect.column].name for effect in effects}
    effects += [cause for cause in causes if table[cause.column].name in explained]
    causes = [cause for cause in causes if table[cause.column].name not in explained]
    trials = [name for name in trials if name in table]
    if options.missing == KEEP and all(effect.trials for effect in effects):
        trials = []  # a row that has no number of trials then counts for nothing
    if options.missing == KEEP:
        table = table.without_blank_rows()
    table, gap_values = apply_gaps(table, [*trials, *labels], list(dict.fromkeys(effects)), causes, options.missing)
    if options.missing != LEVEL:
        note_gaps(table, [*effects, *causes], gap_values)

    repeats = reduce(np.multiply, (table[name].counts() for name in counts)) if counts else None
    return Selection(table, repeats, table.groups(as_list(options.by)), dots, gap_values, hidden, options.do)


def hidden_variables(models: Sequence[Description], hidden: Names) -> frozenset[str]:
    """Their names, in every spelling that the models have."""
    if not hidden:
        return frozenset()
    modelled = {fold(effect.column) for model in models for effect in model.effects}
    for name in as_list(hidden):
        if fold(name) not in modelled:
            if all(fold(part.strip()) in modelled for part in str(name).split(",")):
                raise InputError(f"there is no variable {name!r} to hide: for several, give a list of names")
            raise InputError(f"the hidden variable {name} needs a formula, such as {quote(name)} ~ 1")
    names = set(map(fold, as_list(hidden)))
    columns = (each.column for model in models for each in (*model.effects, *model.causes))
    return frozenset(column for column in columns if fold(column) in names)


def _check_columns(table: Table, models: Sequence[Description], effects: list[Indicator], options: DataOptions) -> None:
    """Refuse a name that is no column, with the nearest one."""
    may_be_hidden = any(len(model.effects) > 1 for model in models)
    for name in (effect.column for effect in effects):
        if not table.has_variable(name):
            advice = f" (if it is never observed, use --hidden {name})" if may_be_hidden else ""
            raise InputError(f"there is no column {name!r}: {suggestion(name, table.names, 'columns')}{advice}")
    if options.do is not None and "=" in options.do and options.do not in table:
        raise InputError(
            f"there is no column {options.do!r}. With data, --do names a column that lists the variables set in each "
            f"row, and a column {DO_PREFIX}A has the values that A was set to"
        )
    trials = [formula.trials for model in models for formula in model.formulas if formula.trials]
    for name in (*trials, *as_list(options.drop)):
        table.place_of(name)


def _dots(table: Table, models: Sequence[Description], reserved: list[str]) -> dict[Formula, list[str]]:
    """A dot stands for the columns that have no formula, and that neither its own formula nor an option names."""
    dots = {}
    for model in models:
        for formula in model.formulas_with_dot:
            outcomes = [name for each in model.formulas for name in each.outcome]
            named = {table[name].name for name in (*outcomes, *formula.causes, *reserved) if name in table}
            setters = setters_in(table, list(map(Indicator, (*outcomes, *formula.causes, *reserved)))).values()
            named |= {table[name].name for name in setters}
            dots[formula] = [name for name in table.possible_causes if name not in named]
            if not dots[formula]:
                raise InputError(f"the dot in {formula.text!r} stands for nothing: every column is named elsewhere")
    return dots


def check_same_effects(graphs: Sequence[Graph], models: Sequence[Description], hidden: Collection[str]) -> None:
    """Marginal likelihoods can be compared only if they are of the same observations."""

    def explained_by(graph: Graph) -> dict[Indicator, Indicator]:
        effects = (node.effect for node in graph.nodes if node.effect.column not in hidden)
        return {_in_any_case(effect): effect for effect in effects}

    explained = list(map(explained_by, graphs))
    everything = {key: effect for own in explained for key, effect in own.items()}
    for model, own in zip(models, explained, strict=True):
        if lacking := [effect.left for key, effect in everything.items() if key not in own]:
            raise InputError(
                f"models that explain different effects cannot be compared, and {model.label} has no formula for "
                f"{listing(lacking)}. Give each variable a formula in all, as in {lacking[0]} ~ 1; {model.text:.200}"
            )
        if not own:
            raise InputError(f"every effect of {model.label} is hidden, so it explains nothing")


def _in_any_case(effect: Indicator) -> Indicator:
    level = fold(effect.level) if effect.has_named_level else effect.level
    return Indicator(fold(effect.column), level, negated=effect.negated, trials=effect.trials and fold(effect.trials))
