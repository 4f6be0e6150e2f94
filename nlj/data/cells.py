"""Rows of trials and a formula → cells: the distinct patterns of its features, with their events and trials."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from nlj.data.distinct import distinct, distinct_flags
from nlj.data.outcomes import check_outcome, count_events, note_other_levels
from nlj.data.table import DO_PREFIX, GAPS_AS_LEVELS, Data, DataOptions, Groups, Table, as_list
from nlj.data.terms import dot_columns, literals_of, note_gaps, refuse_split_names, refuse_two_level_text, states_of
from nlj.errors import TooLargeError
from nlj.kernels.features import packed_conjunctions
from nlj.kernels.likelihood import Likelihood
from nlj.model.conditions import Condition, Gap
from nlj.model.lowering import likelihood_of, outcomes
from nlj.model.structure import Literal, Structure, Variable
from nlj.model.syntax import Factor, Formula, quote
from nlj.model.wiring import wire

logger = logging.getLogger(__name__)

MAX_DESIGN_ENTRIES = 2**29
"""Cells × features, a byte each."""
MAX_RUNNING_ROWS = 10**6
_MAX_PACKED_ENTRIES = 8 * MAX_DESIGN_ENTRIES
"""Rows × features, a bit each."""
_DENSE_ENTRIES, _ENTRIES_FOR_A_ROW = 2**22, 4
"""Cells × data sets that are counted at once: so many in all, or so many for each row if that is more."""
_FEW_LEVELS = 4
"""A column with no more keeps its own levels in every group."""


class Cells(NamedTuple):
    """Counts of several data sets in the same cells."""

    on: np.ndarray
    """`[cell, feature]`, Boolean."""
    events: np.ndarray
    """`[cell, data set]`"""
    trials: np.ndarray
    """`[cell, data set]`"""

    @property
    def size(self) -> int:
        return self.trials.shape[1]

    def select(self, data_sets: np.ndarray | slice) -> "Cells":
        """These data sets alone, in the cells where they have trials."""
        events, trials = self.events[:, data_sets], self.trials[:, data_sets]
        used = trials.any(1)
        return Cells(self.on, events, trials) if used.all() else Cells(self.on[used], events[used], trials[used])

    def impossible(self, structure: Structure) -> np.ndarray:
        """Which data sets no weights could produce."""
        present, absent = outcomes(structure, self.on)
        return self.events[~present].any(0) | (self.trials[~absent] > self.events[~absent]).any(0)

    @property
    def packed(self) -> np.ndarray:
        """`[byte, cell]`: `on` as bits."""
        return np.packbits(self.on, axis=1).T.copy()

    def likelihood(self, structure: Structure, linear: bool = False) -> Likelihood:
        return likelihood_of(structure, self.packed, self.events, self.trials, linear)

    def with_only(self, features: np.ndarray) -> "Cells":
        """The cells that are left when all other features are off."""
        return Cells(self.on & features, self.events, self.trials).merged()

    def merged(self) -> "Cells":
        """With one cell for each distinct pattern."""
        cell, examples = distinct_flags(self.on)
        order = np.argsort(cell, kind="stable")
        starts = np.searchsorted(cell[order], np.arange(len(examples)))
        events, trials = (np.add.reduceat(counts[order], starts) for counts in (self.events, self.trials))
        return Cells(self.on[examples], events, trials)


class Design(NamedTuple):
    """A formula laid over a table."""

    structure: Structure
    on: np.ndarray
    """`[cell, feature]`, Boolean."""
    cell_of_row: np.ndarray


@dataclass(frozen=True)
class Trials:
    """The checked rows that several formulas share, so that all are judged on the same data."""

    table: Table
    events: np.ndarray
    trials: np.ndarray
    groups: Groups
    dots: dict[str, list[str]]
    """For each formula's text, the columns that its dot stands for."""

    def design(self, formula: Formula, anonymous: bool = False) -> Design:
        return collapse(*self.patterns(formula, anonymous))

    def structure(self, formula: Formula, ranks: Mapping[str, np.ndarray] | None = None) -> Structure:
        """`ranks` replaces some columns' own levels."""

        @cache
        def literals(factor: Factor) -> list[Literal]:
            if factor.column is None:
                return [literal for name in self.dots[formula.text] for literal in literals(Factor(name))]
            column = self.table[factor.column]
            found = literals_of(column, factor)
            return found[: ranks[column.name].max() + 1] if ranks and column.name in ranks else found

        structure = wire(formula.chain, literals)
        refuse_two_level_text(self.table, formula, self.dots.get(formula.text, []))
        return structure

    def named(self, formula: Formula, structure: Structure) -> Structure:
        """A formula's structure with its effect's name, and all the levels that its causes were seen to have."""
        column, level, negated, _ = formula.effect
        effect = Variable(f"not {level}") if negated else Variable(self.table[str(column)].name, level)
        levelled = {v.column for v in structure.inputs if v.level is not None and not isinstance(v.level, Condition)}
        seen = {name: states_of(self.table[name]) for name in levelled}
        inputs = tuple(v._replace(states=seen.get(v.column)) if v.level else v for v in structure.inputs)
        return replace(structure, effect=effect, inputs=inputs, ties=None)

    def patterns(self, formula: Formula, anonymous: bool = False) -> tuple[Structure, np.ndarray]:
        """The structure, and `[byte, row]`: which features are on, as `np.packbits` would pack them.

        With `anonymous`, a group's levels may take the names of others, which leaves its evidence as it is.
        """
        ranks = self._ranks_within_groups(formula) if anonymous and self.groups.size > 1 else {}
        structure = self.structure(formula, ranks)
        _check_size(len(self.table), structure.size, _MAX_PACKED_ENTRIES)
        conjunctions = (
            [self.table[name].holds(level, negated, codes=ranks.get(name)) for name, level, negated in feature]
            for feature in structure.features()
        )
        return structure, packed_conjunctions(conjunctions, structure.size, len(self.table))

    def why_impossible(self, present: np.ndarray | bool, absent: np.ndarray | bool) -> str | None:
        """The first row that contradicts whether the effect can be present, and absent, in each row."""
        labels = self.table.frame.index
        if (rows := np.logical_not(present) & (self.events > 0)).any():
            return (
                f"row {labels[rows.argmax()]} has the effect, and nothing there can generate it. To allow for other "
                "causes, start the model with 1 +"
            )
        if (rows := np.logical_not(absent) & (self.events < self.trials)).any():
            return f"row {labels[rows.argmax()]} lacks the effect, and nothing there can stop it"
        return None

    def cells(self, design: Design) -> Iterator[Cells]:
        """The groups in order, as many at a time as keeps cells × groups small when each has cells of its own."""
        return self._cells_of(range(self.groups.size), slice(None), design.cell_of_row, design.on)

    def _cells_of(self, groups: range, rows: np.ndarray | slice, cell: np.ndarray, on: np.ndarray) -> Iterator[Cells]:
        """Of these groups, whose `rows` are each in a `cell` of `on`; or if that is too many, of each half."""
        group = self.groups.of_row[rows]
        entries = len(on) * len(groups)
        if entries <= max(_DENSE_ENTRIES, _ENTRIES_FOR_A_ROW * len(group)):
            place = cell if len(groups) == 1 else cell * len(groups) + (group - groups.start)
            events, trials = (np.bincount(place, counts[rows], entries) for counts in (self.events, self.trials))
            yield Cells(on, events.reshape(-1, len(groups)), trials.reshape(-1, len(groups))).select(slice(None))
            return
        middle = len(groups) // 2
        is_early = group < groups[middle]
        for half, is_own in ((groups[:middle], is_early), (groups[middle:], ~is_early)):
            used, renumbered = np.unique(cell[is_own], return_inverse=True)
            own_rows = np.flatnonzero(is_own) if isinstance(rows, slice) else rows[is_own]
            yield from self._cells_of(half, own_rows, renumbered, on[used])

    def running_cells(self, design: Design) -> Iterator[Cells]:
        """One data set for each row, in the order of `Groups.order`: its group's trials up to and including it."""
        if len(self.table) > MAX_RUNNING_ROWS:
            raise TooLargeError(f"there are {len(self.table):,} rows; trial by trial the limit is {MAX_RUNNING_ROWS:,}")
        _check_size(len(self.table), len(design.on), MAX_DESIGN_ENTRIES)
        order = self.groups.order
        group = self.groups.of_row[order]
        group_start = np.searchsorted(group, group)
        counts = np.stack([self.events, self.trials])
        carried = np.zeros((len(counts), len(design.on), 1))  # the last row's totals, from the block before
        together = max(1, _DENSE_ENTRIES // len(design.on))
        for start in range(0, len(order), together):
            block = slice(start, start + together)
            rows = order[block]
            added = np.zeros((len(counts), len(design.on), len(rows)))
            added[:, design.cell_of_row[rows], np.arange(len(rows))] = counts[:, rows]
            sums = np.concatenate([carried, added], axis=2).cumsum(2)
            first = group_start[block] - start  # negative if the row's group began in an earlier block
            of_earlier_groups = sums[..., first.clip(0)] * (first >= 0)
            running = sums[..., 1:] - of_earlier_groups
            carried = running[..., -1:]
            yield Cells(design.on, *running).select(slice(None))

    def _ranks_within_groups(self, formula: Formula) -> dict[str, np.ndarray]:
        """Number levels afresh in each group where groups have their own, as sites within labs do.

        A thousand labs of three sites then share one design of three weights, rather than one of three thousand.
        """
        singled_out = {self.table[f.column].name for f in formula.factors if f.column and f.level is not None}
        ranks = {}
        for column in (self.table[name] for name in (*formula.causes, *self.dots[formula.text])):
            if column.name in singled_out or column.has_gaps:
                continue
            codes, levels = column.levels
            if len(levels) > _FEW_LEVELS and not column.is_binary:
                pairs, of_row = np.unique(self.groups.of_row * len(levels) + codes, return_inverse=True)
                group = pairs // len(levels)
                rank = np.arange(len(pairs)) - np.searchsorted(group, group)
                ranks[column.name] = rank[of_row]
        return ranks


def collapse(structure: Structure, packed: np.ndarray) -> Design:
    """With one cell for each distinct row of `packed[byte, row]`."""
    cell_of_row, examples = distinct(packed, packed.shape[1])
    _check_size(len(examples), structure.size, MAX_DESIGN_ENTRIES)
    return Design(structure, np.unpackbits(packed.T[examples], axis=1, count=structure.size).view(bool), cell_of_row)


def _check_size(rows: int, features: int, limit: int) -> None:
    if rows * features > limit:
        raise TooLargeError(f"{rows:,} rows by {features:,} terms is past the limit of {limit:,} entries")


def read_trials(formulas: Sequence[Formula], data: Data, options: DataOptions, note_dot: bool = True) -> Trials:
    """The rows that have every value that any of the formulas needs."""
    labels = [*as_list(options.by), *as_list(options.count)]
    reserved = [*labels, *as_list(options.drop)]
    named = [name for formula in formulas for name in (*formula.outcome, *formula.causes)]
    factors = [factor for formula in formulas for factor in (formula.effect, *formula.factors)]
    levels = [(factor.column, factor.level) for factor in factors if factor.column and factor.level is not None]
    table = Table.read(data, [*named, *reserved], options.na, levels)
    for formula in formulas:
        refuse_split_names(table, formula)
        check_outcome(table, formula, formulas[0])
    for name in as_list(options.drop):
        table.place_of(name)  # an unknown one is refused with the nearest name
    dots = {formula.text: dot_columns(table, formula, reserved) for formula in formulas}
    table = _usable_rows(table, formulas, dots, labels, options.missing)
    for text, names in dots.items():
        if names and note_dot:
            logger.info("The dot in %r stands for %s.", text, ", ".join(map(quote, names)))

    events, trials = count_events(table, formulas[0])
    if options.count is not None:
        repeats = table[options.count].counts()
        events, trials = events * repeats, trials * repeats
    effect = formulas[0].effect
    setter = f"{DO_PREFIX}{effect.column}"
    if setter in table and setter not in named:
        is_free = table[setter].is_missing  # where the effect was set, its formula had no say
        events, trials = events * is_free, trials * is_free
    if effect.level is not None and not isinstance(effect.level, Condition):
        note_other_levels(table, formulas[0], events, trials)
    return Trials(table, events, trials, table.groups(as_list(options.by)), dots)


def _usable_rows(
    table: Table, formulas: Sequence[Formula], dots: dict[str, list[str]], labels: list[str], missing: str | None
) -> Table:
    causes = [(factor.column, factor.level) for formula in formulas for factor in formula.factors if factor.column]
    causes += [(name, None) for names in dots.values() for name in names]
    outcome, level = formulas[0].outcome, formulas[0].effect.level
    if isinstance(level, Gap):  # like a cause that is asked about them, the effect keeps its gaps
        causes.append((outcome.pop(), level))
    table = table.without_gaps([*outcome, *labels], causes, missing)
    if missing != GAPS_AS_LEVELS:
        note_gaps(table, causes)
    return table
