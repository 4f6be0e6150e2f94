"""A formula's right side on a table: the literals that a factor stands for, and what would be misread."""

import logging
import re
from collections.abc import Sequence

import pandas as pd

from nlj.data.columns import Column
from nlj.data.table import Table
from nlj.errors import InputError
from nlj.messages import listing
from nlj.model.conditions import GAP, Gap, Threshold, as_condition
from nlj.model.structure import Literal
from nlj.model.syntax import BACKGROUND, DOT, Factor, Formula, quote
from nlj.model.wiring import binary_literal
from nlj.values import as_truths, fold

logger = logging.getLogger(__name__)

_BACKQUOTED = re.compile(r"`[^`]*`")
_HAS_OPERATOR = re.compile(r"\w *[-+:*&/[]")


def literals_of(column: Column, factor: Factor) -> list[Literal]:
    """One for a binary cause or a named level; and otherwise one for each level, in order of appearance."""

    def literal(level: bool | str) -> Literal:
        if isinstance(level, bool):
            return binary_literal(column.name, level, factor.negated, column.has_gaps)
        return Literal(column.name, level, factor.negated)

    def advice(value: str) -> str:
        name = quote(column.name)
        for_levels = f"If these are levels, write C({name}) for all of them or {Literal(column.name, value)} for one"
        return for_levels if column.is_word.any() else f"{for_levels}; for a threshold, write {name}[>{value}]"

    if factor.level is not None:
        return [literal(column.find_level(factor.level))]
    if column.is_binary and not factor.categorical:
        return [literal(True)]
    if not (factor.categorical or column.is_text):
        column.binary(if_levels=advice)  # refuses it
    codes, values = column.levels
    levels = list(map(bool, as_truths(values))) if column.is_binary else list(map(str, values))
    return [literal(GAP if code < 0 else levels[code]) for code in pd.unique(codes)]


def states_of(column: Column) -> tuple[str, ...]:
    """The levels as literals spell them. Beside gaps, those of a binary cause are 0 and 1, however they were typed."""
    return ("0", "1") if column.is_binary and column.has_gaps else tuple(map(str, column.levels.values))


def dot_columns(table: Table, formula: Formula, reserved: list[str]) -> list[str]:
    """Those that the formula's dot stands for, if it has one."""
    if DOT not in formula.factors:
        return []
    named = {table[name].name for name in (*formula.outcome, *formula.causes, *reserved)}
    if not (others := [name for name in table.possible_causes if name not in named]):
        raise InputError(f"the dot in {formula.text!r} stands for nothing: every column is named elsewhere")
    return others


def refuse_split_names(table: Table, formula: Formula) -> None:
    """A column's name such as age-group reads as a formula too, and that has another meaning."""
    text = fold(_BACKQUOTED.sub("``", formula.text))
    for name in table.names:
        if name.isidentifier() or fold(name) not in text or not _HAS_OPERATOR.search(name):
            continue
        # Not as part of a longer name, nor inside a level's brackets.
        if not re.search(rf"(?<![\w.]){re.escape(fold(name))}(?![\w.]|[^[]*\])", text):
            continue
        if not all(part in table for part in (*formula.outcome, *formula.causes)):
            raise InputError(f"the name of column {name!r} needs backquotes in a formula: {quote(name)}")
        if re.search(r"[-+]", name.partition("[")[0]):
            raise InputError(
                f"{name} in {formula.text!r} could be one column or two. For the column write {quote(name)}; for two, "
                f"put the second in parentheses"
            )


def refuse_two_level_text(table: Table, formula: Formula, dot: list[str]) -> None:
    """In R, `1 + treatment` is a baseline and a contrast. Here it would give both arms a generative weight."""
    products = list(formula.chain.products())
    if BACKGROUND not in products:
        return
    alone = [term[0] for product in products for term in product.terms if len(term) == 1]
    bare = [factor.column for factor in alone if factor.level is None and not factor.categorical]
    for column in (table[name] for own in bare for name in (dot if own is None else [own])):
        if not column.is_binary and len(column.levels.values) == 2 and not column.has_gaps:
            first, second = (Literal(column.name, str(level)) for level in column.levels.values)
            raise InputError(
                f"column {column.name!r} has two levels, and beside 1 each would be a cause. Name the one "
                f"that is, {second} or {first}, or write C({quote(column.name)}) for both"
            )


def note_gaps(table: Table, causes: Sequence[tuple[str, str | None]]) -> None:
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
