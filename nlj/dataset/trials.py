"""A graph's rows as trials: in how many of them each node's formula counts, and with what features on.

A row stands for one trial, or for as many as it is repeated. With an effect of the form `k/n` it stands for n, in all
of which the other variables have the row's values.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from nlj.io.columns import Column, check_events
from nlj.io.table import Table
from nlj.likelihood.features import packed_conjunctions
from nlj.model.cases import UNKNOWN, Cases, CaseSource
from nlj.model.graph import Graph
from nlj.model.structure import Structure
from nlj.model.variables import Indicator
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_PACKED_ENTRIES


class EffectCounts(NamedTuple):
    """One node's. Each is `[row]`."""

    events: np.ndarray
    trials: np.ndarray


class DistinctCases(NamedTuple):
    """Trials as cases. An **entry** is a row, or the part of a row of counts in which every effect is the same."""

    cases: Cases
    case: np.ndarray
    """`[entry]`, as are the next two."""
    row: np.ndarray
    repeats: np.ndarray


@dataclass(frozen=True)
class Trials:
    graph: Graph
    source: CaseSource
    repeats: np.ndarray | None = None
    """`[row]`: how many times each occurred. None stands for once."""
    counts: Mapping[int, EffectCounts] = field(default_factory=dict)
    """By node, for the effects of the form `k/n`. The source leaves their values unknown."""

    def __post_init__(self) -> None:
        if self.counts and len(self.counts) < len(self.graph.nodes):
            first, *others = self.counts.values()
            if not all(np.array_equal(first.trials, each.trials) for each in others):
                raise InputError(
                    "the effects that are counts have different numbers of trials, so a row stands for no one number "
                    "of trials of the others: give the table a row for each outcome"
                )

    @cached_property
    def of_row(self) -> np.ndarray:
        """`[row]`: the trials that it stands for."""
        if not self.counts:
            return np.broadcast_to(1.0, self.source.size) if self.repeats is None else self.repeats
        return self._repeated(reduce(np.maximum, (each.trials for each in self.counts.values())))

    def _repeated(self, amounts: np.ndarray) -> np.ndarray:
        return amounts if self.repeats is None else amounts * self.repeats

    def of_node(self, node: int) -> EffectCounts:
        """A formula does not count where its effect is unknown, or was set, or has an earlier level."""
        is_set = self.source.where_set(node)
        for earlier in self.graph.earlier(node):
            is_set = (self.source.values_of(earlier) == 1) | (False if is_set is None else is_set)
        if node in self.counts:
            events, trials = map(self._repeated, self.counts[node])
        else:
            values = self.source.values_of(node)
            is_once = self.repeats is None and not self.counts
            events = (values == 1).astype(float) if is_once else (values == 1) * self.of_row
            trials = (values != UNKNOWN) * self.of_row if self.source.has_unknowns(node) else self.of_row
        return EffectCounts(events, trials) if is_set is None else EffectCounts(events * ~is_set, trials * ~is_set)

    def informative(self) -> np.ndarray:
        """`[row]`: its trials in which some formula counts."""
        return reduce(np.maximum, (self.of_node(node).trials for node in range(len(self.graph.nodes))))

    def features_on(self, node: int) -> np.ndarray:
        """`[byte, row]`, as `np.packbits` would pack them. They mean nothing in a row where a parent is unknown."""
        structure, parents = self.graph.nodes[node], self.graph.parents[node]
        check_entries(self.source.size, structure, MAX_PACKED_ENTRIES)

        def holds(literal: int) -> np.ndarray:
            return self.source.values_of(parents[abs(literal) - 1]) == int(literal > 0)

        conjunctions = (list(map(holds, row)) for row in structure.literals())
        return packed_conjunctions(conjunctions, structure.size, self.source.size)

    @cached_property
    def has_unknown_parents(self) -> bool:
        """If not, there is nothing to sum over: an unknown effect that causes nothing just drops out."""
        parents = {parent for own in self.graph.parents for parent in own}
        return any(map(self.source.has_unknowns, parents))

    @cached_property
    def distinct(self) -> DistinctCases:
        cases, row, repeats = self._as_cases()
        case, examples = cases.distinct()
        return DistinctCases(cases.select(examples), case, row, repeats)

    def _as_cases(self) -> tuple[Cases, np.ndarray, np.ndarray]:
        """The cases, with each one's row and repeats. A row's trials are lined up, with each effect's events first."""
        if not self.counts:
            return self.source.cases, np.arange(self.source.size), self.of_row
        nodes = list(self.counts)
        events, trials = np.array(list(self.counts.values())).swapaxes(0, 1)
        ends = np.sort(np.vstack([events, trials]), axis=0)
        lengths = np.diff(ends, axis=0, prepend=0)
        row, part = np.nonzero(lengths.T)
        end = ends[part, row][None]
        cases = self.source.cases.select(row)
        cases.values[nodes] = np.where(end <= trials[:, row], end <= events[:, row], UNKNOWN)
        return cases, row, self._repeated(np.ones(self.source.size))[row] * lengths[part, row]


def check_entries(rows: int, structure: Structure, limit: int) -> None:
    if rows * structure.size > limit:
        raise TooLargeError(f"{rows:,} rows by {structure.size:,} terms is past the limit of {limit:,} entries")


def read_counts(table: Table, effect: Indicator) -> EffectCounts:
    """The events and trials of an effect of the form `k/n`. A row with a gap in either has no trials."""
    columns = table[effect.column], table[str(effect.trials)]
    if not any(column.has_gaps for column in columns):
        events, trials = (column.counts() for column in columns)
    else:
        is_known = ~(columns[0].is_missing | columns[1].is_missing)
        events, trials = np.zeros((2, len(table)))
        for counts, column in zip((events, trials), columns, strict=True):
            counts[is_known] = Column(column.name, column.series[is_known], column.notation).counts()
    check_events(events, trials, columns[1].name, columns[0].refuse)
    return EffectCounts(events, trials)
