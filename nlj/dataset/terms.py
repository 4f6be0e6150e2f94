"""A formula's right side on a table: the literals that a factor stands for, and what would be misread."""

import re
from collections.abc import Callable, Collection, Sequence

import pandas as pd

from nlj.io.columns import Column
from nlj.io.table import Table
from nlj.model.conditions import GAP
from nlj.model.syntax import BACKGROUND, Factor, Formula, quote
from nlj.model.variables import Literal
from nlj.model.wiring import binary_literal
from nlj.util.errors import InputError
from nlj.util.values import as_truths, fold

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


def refuse_split_names(table: Table, formulas: Sequence[Formula], hidden: Collection[str]) -> None:
    """A column's name such as age-group reads as a formula too, and that has another meaning."""
    suspects = [name for name in table.names if not name.isidentifier() and _HAS_OPERATOR.search(name)]
    for formula in formulas if suspects else ():
        text = fold(_BACKQUOTED.sub("``", formula.text))
        for name in suspects:
            # Not as part of a longer name, nor inside a level's brackets.
            if fold(name) in text and re.search(rf"(?<![\w.]){re.escape(fold(name))}(?![\w.]|[^[]*\])", text):
                _refuse_split_name(table, formula, name, hidden)


def _refuse_split_name(table: Table, formula: Formula, name: str, hidden: Collection[str]) -> None:
    if not all(table.has_variable(part) or part in hidden for part in (*formula.outcome, *formula.causes)):
        raise InputError(f"the name of column {name!r} needs backquotes in a formula: {quote(name)}")
    if re.search(r"[-+]", name.partition("[")[0]):
        raise InputError(
            f"{name} in {formula.text!r} could be one column or two. For the column write {quote(name)}; for two, "
            f"put the second in parentheses"
        )


def refuse_two_level_text(formula: Formula, dot: list[str], column_of: Callable[[str], Column | None]) -> None:
    """In R, `1 + treatment` is a baseline and a contrast. Here it would give both arms a generative weight."""
    products = list(formula.chain.products())
    if BACKGROUND not in products:
        return
    alone = [term[0] for product in products for term in product.terms if len(term) == 1]
    bare = [factor.column for factor in alone if factor.level is None and not factor.categorical]
    for column in (column_of(name) for own in bare for name in (dot if own is None else [own])):
        if column is not None and not column.is_binary and len(column.levels.values) == 2 and not column.has_gaps:
            first, second = (Literal(column.name, str(level)) for level in column.levels.values)
            raise InputError(
                f"column {column.name!r} has two levels, and beside 1 each would be a cause. Name the one "
                f"that is, {second} or {first}, or write C({quote(column.name)}) for both"
            )
