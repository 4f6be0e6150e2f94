"""Rows of trials and a formula → cells."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.data.columns import Column, check_events
from nlj.data.distinct import distinct, distinct_flags
from nlj.data.table import DO_PREFIX, GAPS_AS_LEVELS, Data, DataOptions, Groups, Table, as_list
from nlj.errors import InputError, TooLargeError
from nlj.kernels.features import packed_conjunctions
from nlj.kernels.likelihood import Likelihood
from nlj.messages import listing
from nlj.model.conditions import GAP, Condition, Gap, Threshold, as_condition
from nlj.model.lowering import likelihood_of, outcomes
from nlj.model.structure import Literal, Structure, Variable
from nlj.model.syntax import BACKGROUND, DOT, Factor, Formula, quote
from nlj.model.wiring import binary_literal, wire
from nlj.values import as_truths, fold

logger = logging.getLogger(__name__)

MAX_DESIGN_ENTRIES = 2**29
MAX_RUNNING_ROWS = 10**6
_DENSE_ENTRIES = 2**22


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
        return Cells(self.on[examples], *(np.add.reduceat(x[order], starts) for x in (self.events, self.trials)))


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
            return literals_of(column, factor)[
                : ranks[column.name].max() + 1 if ranks and column.name in ranks else None
            ]

        structure = wire(formula.chain, literals)
        self._refuse_two_level_text(formula)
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
        _check_size(len(self.table), structure.size, 8 * MAX_DESIGN_ENTRIES)
        conjunctions = (
            [self.table[name].holds(level, negated, codes=ranks.get(name)) for name, level, negated in feature]
            for feature in structure.features()
        )
        return structure, packed_conjunctions(conjunctions, structure.size, len(self.table))

    def why_impossible(self, present: np.ndarray | bool, absent: np.ndarray | bool) -> str | None:
        """The first row that contradicts whether the effect can be present, and absent, in each row."""
        reasons = {
            "has the effect, and nothing there can generate it. To allow for other causes, start the model with 1 +": (
                np.logical_not(present) & (self.events > 0)
            ),
            "lacks the effect, and nothing there can stop it": np.logical_not(absent) & (self.events < self.trials),
        }
        found = (
            f"row {self.table.frame.index[rows.argmax()]} {reason}" for reason, rows in reasons.items() if rows.any()
        )
        return next(found, None)

    def cells(self, design: Design) -> Iterator[Cells]:
        """The groups in order, as many at a time as keeps cells × groups small when each has cells of its own."""

        def split(rows: np.ndarray | slice, cell: np.ndarray, on: np.ndarray, first: int, stop: int) -> Iterator[Cells]:
            group, size = self.groups.of_row[rows], stop - first
            if len(on) * size <= max(_DENSE_ENTRIES, 4 * len(group)):
                place = cell if size == 1 else cell * size + (group - first)
                sums = (np.bincount(place, x[rows], len(on) * size) for x in (self.events, self.trials))
                yield Cells(on, *(x.reshape(-1, size) for x in sums)).select(slice(None))
                return
            middle = first + size // 2
            for half, bounds in ((group < middle, (first, middle)), (group >= middle, (middle, stop))):
                used, renumbered = np.unique(cell[half], return_inverse=True)
                positions = np.flatnonzero(half) if isinstance(rows, slice) else rows[half]
                yield from split(positions, renumbered, on[used], *bounds)

        return split(slice(None), design.cell_of_row, design.on, 0, self.groups.size)

    def running_cells(self, design: Design) -> Iterator[Cells]:
        """One data set for each row, in the order of `Groups.order`: its group's trials up to and including it."""
        if len(self.table) > MAX_RUNNING_ROWS:
            raise TooLargeError(f"there are {len(self.table):,} rows; trial by trial the limit is {MAX_RUNNING_ROWS:,}")
        _check_size(len(self.table), len(design.on), MAX_DESIGN_ENTRIES)
        order = self.groups.order
        first = np.searchsorted(self.groups.of_row[order], self.groups.of_row[order])
        counts, carried = np.stack([self.events, self.trials]), np.zeros((2, len(design.on), 1))
        for start in range(0, len(order), together := max(1, _DENSE_ENTRIES // len(design.on))):
            rows, own_first = order[start : start + together], first[start : start + together] - start
            added = np.zeros((2, len(design.on), len(rows)))
            added[:, design.cell_of_row[rows], np.arange(len(rows))] = counts[:, rows]
            sums = np.concatenate([carried, added], axis=2).cumsum(2)
            running = sums[..., 1:] - sums[..., own_first.clip(0)] * (own_first >= 0)
            carried = running[..., -1:]
            yield Cells(design.on, *running).select(slice(None))

    def _ranks_within_groups(self, formula: Formula) -> dict[str, np.ndarray]:
        """Number levels afresh in each group where groups have their own, as sites within labs do.

        A thousand labs of three sites then share one design of three weights, rather than one of three thousand.
        """
        singled_out = {self.table[f.column].name for f in formula.factors if f.column and f.level is not None}
        ranks = {}
        for column in (self.table[name] for name in (*formula.causes, *self.dots[formula.text])):
            if column.name in singled_out or column.is_missing.any():
                continue
            codes, levels = column.levels
            if len(levels) > 4 and not column.is_binary:
                pairs, of_row = np.unique(self.groups.of_row * len(levels) + codes, return_inverse=True)
                group = pairs // len(levels)
                ranks[column.name] = (np.arange(len(pairs)) - np.searchsorted(group, group))[of_row]
        return ranks

    def _refuse_two_level_text(self, formula: Formula) -> None:
        """In R, `1 + treatment` is a baseline and a contrast. Here it would give both arms a generative weight."""
        products = list(formula.chain.products())
        if BACKGROUND not in products:
            return
        for (factor,) in (term for product in products for term in product.terms if len(term) == 1):
            if factor.level is not None or factor.categorical:
                continue
            for name in self.dots[formula.text] if factor.column is None else [factor.column]:
                column = self.table[name]
                if not column.is_binary and len(column.levels[1]) == 2 and not column.is_missing.any():
                    first, second = (Literal(column.name, str(level)) for level in column.levels[1])
                    raise InputError(
                        f"column {column.name!r} has two levels, and beside 1 each would be a cause. Name the one "
                        f"that is, {second} or {first}, or write C({quote(column.name)}) for both"
                    )


def states_of(column: Column) -> tuple[str, ...]:
    """The levels as literals spell them. Beside gaps, those of a binary cause are 0 and 1, however they were typed."""
    return ("0", "1") if column.is_binary and column.is_missing.any() else tuple(map(str, column.levels[1]))


def collapse(structure: Structure, packed: np.ndarray) -> Design:
    cell_of_row, examples = distinct(packed, packed.shape[1])
    _check_size(len(examples), structure.size, MAX_DESIGN_ENTRIES)
    return Design(structure, np.unpackbits(packed.T[examples], axis=1, count=structure.size).view(bool), cell_of_row)


def _check_size(rows: int, features: int, limit: int) -> None:
    if rows * features > limit:
        raise TooLargeError(f"{rows:,} rows by {features:,} terms is past the limit of {limit:,} entries")


def read_trials(formulas: Sequence[Formula], data: Data, options: DataOptions, note_dot: bool = True) -> Trials:
    by, drop, counts = as_list(options.by), as_list(options.drop), as_list(options.count)
    wanted = [name for formula in formulas for name in (*_outcome(formula), *formula.causes)]
    factors = [factor for formula in formulas for factor in (formula.effect, *formula.factors)]
    levels = [(factor.column, factor.level) for factor in factors if factor.column and factor.level is not None]
    table = Table.read(data, [*wanted, *by, *counts, *drop], options.na, levels)
    for formula in formulas:
        _refuse_split_names(table, formula)
        _check_outcome(table, formula, formulas[0])
    dropped = [table[name].name for name in drop]
    dots = {formula.text: _dot(table, formula, [*by, *counts, *dropped]) for formula in formulas}
    causes = [(factor.column, factor.level) for formula in formulas for factor in formula.factors if factor.column]
    causes += [(name, None) for names in dots.values() for name in names]
    outcome, effect = _outcome(formulas[0]), formulas[0].effect
    if isinstance(effect.level, Gap):
        causes.append((outcome.pop(), effect.level))
    table = table.without_gaps([*outcome, *by, *counts], causes, options.missing)
    if options.missing != GAPS_AS_LEVELS:
        _note_gaps(table, causes)
    for text, names in dots.items():
        if names and note_dot:
            logger.info("The dot in %r stands for %s.", text, ", ".join(map(quote, names)))
    events, trials = _count_events(table, formulas[0])
    if options.count is not None:
        repeats = table[options.count].counts()
        events, trials = events * repeats, trials * repeats
    if (setter := f"{DO_PREFIX}{effect.column}") in table and setter not in wanted:
        is_free = table[setter].is_missing  # where the effect was set, its formula had no say
        events, trials = events * is_free, trials * is_free
    if effect.level is not None and not isinstance(effect.level, Condition):
        _note_absent(table, formulas[0], events, trials)
    return Trials(table, events, trials, table.groups(by), dots)


def _outcome(formula: Formula) -> list[str]:
    return [name for name in (formula.effect.column, formula.trials) if name is not None]


def _refuse_split_names(table: Table, formula: Formula) -> None:
    """A column's name such as age-group reads as a formula too, and that has another meaning."""
    text = fold(re.sub(r"`[^`]*`", "``", formula.text))
    for name in table.names:
        if name.isidentifier() or fold(name) not in text or not re.search(r"\w *[-+:*&/[]", name):
            continue
        # Not as part of a longer name, nor inside a level's brackets.
        if not re.search(rf"(?<![\w.]){re.escape(fold(name))}(?![\w.]|[^[]*\])", text):
            continue
        if not all(part in table for part in (*_outcome(formula), *formula.causes)):
            raise InputError(f"the name of column {name!r} needs backquotes in a formula: {quote(name)}")
        if re.search(r"[-+]", name.partition("[")[0]):
            raise InputError(
                f"{name} in {formula.text!r} could be one column or two. For the column write {quote(name)}; for two, "
                f"put the second in parentheses"
            )


def _note_gaps(table: Table, causes: list[tuple[str, str | None]]) -> None:
    """Gaps that stay in the data although no term asks for them; and an NA that may be a word, beside empty cells."""
    asked = dict.fromkeys(table[name].name for name, level in causes if isinstance(level, Gap))
    cut = dict.fromkeys(table[name].name for name, level in causes if isinstance(level, Threshold))
    gaps = {name: table[name].is_missing.sum() for name in cut if name not in asked}
    if counts := [f"{count:,} in {name!r}" for name, count in gaps.items() if count]:
        logger.warning("Gaps meet no threshold: %s. To leave such rows out, use --missing drop.", listing(counts))
    for column in (table[name] for name in asked if table[name].is_word.any()):
        has_word = column.rows_spelt(lambda text: as_condition(text.strip()) == GAP).any()
        if has_word and (column.is_missing & column.is_empty).any():
            name = quote(column.name)
            logger.warning("%s[NA] is every gap, empty cells included. For the word alone write %s[`NA`].", name, name)


def _note_absent(table: Table, formula: Formula, events: np.ndarray, trials: np.ndarray) -> None:
    """All other values of the effect's column are one outcome, so the user should see what they are."""
    codes, levels = table[_outcome(formula)[0]].levels
    urgency = logging.WARNING if len(levels) > 2 else logging.INFO
    if not logger.isEnabledFor(urgency):
        return
    outcomes = {"absent": trials - events} | ({"present": events} if formula.effect.negated else {})
    for outcome, weights in outcomes.items():
        counts = np.bincount(codes, weights, len(levels))
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        if values := [f"{str(levels[i])[:40]!r} ({counts[i]:,.0f})" for i in commonest]:
            logger.log(urgency, "For %s, these count as %s: %s.", formula.left, outcome, listing(values))


def _check_outcome(table: Table, formula: Formula, first: Formula) -> None:
    outcome, expected = ([table[name].name for name in _outcome(f)] for f in (formula, first))
    if outcome != expected or formula.effect[1:] != first.effect[1:]:
        raise InputError(
            f"{formula.text!r} and {first.text!r} explain different effects, and cannot be compared. To compare "
            f"graphs, give each variable a formula in both, as in {quote(outcome[0])} ~ 1; {first.text}"
        )
    for name in formula.causes:
        if table[name].name == outcome[0]:
            raise InputError(f"column {outcome[0]!r} is the effect, and cannot also be one of its causes")


def _dot(table: Table, formula: Formula, reserved: list[str]) -> list[str]:
    if DOT not in formula.factors:
        return []
    named = {table[name].name for name in (*_outcome(formula), *formula.causes, *reserved)}
    if not (others := [name for name in table.possible_causes if name not in named]):
        raise InputError(f"the dot in {formula.text!r} stands for nothing: every column is named elsewhere")
    return others


def _count_events(table: Table, formula: Formula) -> tuple[np.ndarray, np.ndarray]:
    effect = table[_outcome(formula)[0]]
    if formula.trials is not None:
        events, trials = effect.counts(), table[formula.trials].counts()
        check_events(events, trials, formula.trials, effect.refuse)
        return events, trials
    if formula.effect.level is None:
        advice = "For counts write {}/trials ~ …, and for one level {} ~ …"
        occurred = effect.binary(if_levels=lambda value: advice.format(quote(effect.name), Literal(effect.name, value)))
    else:
        occurred = effect.holds(effect.find_level(formula.effect.level), formula.effect.negated)
    return occurred.astype(float), np.broadcast_to(1.0, len(table))


def literals_of(column: Column, factor: Factor) -> list[Literal]:
    def literal(level: bool | str) -> Literal:
        if isinstance(level, bool):
            return binary_literal(column.name, level, factor.negated, has_gaps)
        return Literal(column.name, level, factor.negated)

    def advice(value: str) -> str:
        name, one = quote(column.name), Literal(column.name, value)
        for_numbers = f"; for a threshold, write {name}[>{value}]" * (not column.is_word.any())
        return f"If these are levels, write C({name}) for all of them or {one} for one{for_numbers}"

    has_gaps = bool(column.is_missing.any())
    if factor.level is not None:
        return [literal(column.find_level(factor.level))]
    if column.is_binary and not factor.categorical:
        return [literal(True)]
    if not (factor.categorical or column.is_text):
        column.binary(if_levels=advice)
    codes, values = column.levels
    levels = list(map(bool, as_truths(values))) if column.is_binary else list(map(str, values))
    return [literal(GAP if code < 0 else levels[code]) for code in pd.unique(codes)]
