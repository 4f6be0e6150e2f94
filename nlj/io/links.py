"""A network of noisy-ORs ↔ a table of links, with the columns `cause`, `effect` and `weight`.

A cell names a variable as it is. The cause `1` is a background or a base rate. `site[b]` and `age[>50]` mean what they
do in a formula, and so do backquotes, which a name needs if it would otherwise be read as one of these.
"""

from collections import Counter
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pandas as pd

from nlj.io.table import Data, Table
from nlj.model.graph import Graph, check_size, check_spellings
from nlj.model.structure import Structure, noisy_or
from nlj.model.syntax import parse, quote
from nlj.model.variables import Indicator
from nlj.util.errors import InputError
from nlj.util.values import as_truth, clean, level_key, parse_value

BACKGROUND = "1"
_COLUMNS = ("cause", "effect", "weight")
_SHOWN_COLUMNS = 12


def links_of(graph: Graph, weights: np.ndarray) -> pd.DataFrame:
    graph.check_whole("a table of links")
    names = list(map(_cell_for, graph.indicators))
    causes, effects = [], []
    places: list[int] = []
    for node, (structure, parents) in enumerate(zip(graph.nodes, graph.parents, strict=True)):
        rows = structure.literals()
        if not structure.is_noisy_or or any(len(row) > 1 or min(row, default=1) < 0 for row in rows):
            raise InputError(f"links hold noisy-ORs of single causes, and {structure.effect} is not one")
        # A node that has no gate is never present, which takes a background of weight 0 to say.
        causes += [names[parents[row[0] - 1]] if row else BACKGROUND for row in rows] or [BACKGROUND]
        effects += [names[node]] * max(len(rows), 1)
        places += range(*graph.starts[node : node + 2]) or [-1]
    return pd.DataFrame({"cause": causes, "effect": effects, "weight": np.append(weights, 0)[places]})


def _cell_for(indicator: Indicator) -> str:
    name = indicator.column
    if indicator.level is None:
        return quote(name) if _is_whole_number(name) or _indicator_in(name) != Indicator(name) else name
    is_like_truth = indicator.has_named_level and as_truth(parse_value(indicator.level)) is not None
    return f"C({quote(name)}){str(indicator).removeprefix(quote(name))}" if is_like_truth else str(indicator)


def _indicator_in(cell: str) -> Indicator:
    """What a cell names. Any text but nlj's own spelling of a level, or of a quoted name, is a plain name."""
    if cell.endswith(("]", "`")):
        with suppress(InputError, ValueError):
            (factor,) = parse(cell, effect="").factors
            found = Indicator(str(factor.column), factor.level, negated=factor.negated)
            if cell == (quote(found.column) if found.level is None else _cell_for(found)):
                return found
    return Indicator(cell)


def _is_whole_number(name: str) -> bool:
    return name[:1].isdigit() and isinstance(parse_value(name), int)


def read_links(data: Data) -> tuple[Graph, np.ndarray]:
    """The graph and its weights."""
    table = _read_table(data)
    weights = table["weight"].numbers()
    table["weight"].refuse_any((weights < 0) | (weights > 1), "is not a weight from 0 to 1")

    names, effect, cause = _numbered(table)
    if (is_repeat := pd.Index(effect * len(names) + cause).duplicated()).any():
        row = int(is_repeat.argmax())
        table["cause"].refuse(row, f"is linked to {names[effect[row]]!r} a second time")
    if BACKGROUND in names:
        _check_background(table, names, effect, cause)

    indicators = _indicators_in(names, effects=int(effect.max()) + 1)
    order = np.argsort(effect, kind="stable")
    causes = [indicators[number] for number in cause[order].tolist()]
    bounds = pairwise([0, *np.bincount(effect).cumsum().tolist()])
    graph = Graph.of([_noisy_or_of(indicators[node], causes[start:end]) for node, (start, end) in enumerate(bounds)])
    check_spellings(graph)
    return graph, weights[order].astype(float)


def _read_table(data: Data) -> Table:
    table = Table.read(data, _COLUMNS, na=[""])  # a variable may be called NA or None
    if absent := [name for name in _COLUMNS if name not in table]:
        raise InputError(
            f"a table of links needs the columns cause, effect and weight, and this has no {absent[0]!r}: its columns "
            f"are {', '.join(map(repr, table.names[:_SHOWN_COLUMNS]))}. A file of formulas has the suffix .nlj"
        )
    table = table.complete(_COLUMNS)
    check_size(0, len(table))
    return table


def _numbered(links: Table) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names, effects first, and the numbers of each link's effect and cause. Letter case makes no new name."""
    cells = np.concatenate([links[name].series.to_numpy(object) for name in ("effect", "cause")])
    spelling_of_cell, spellings = pd.factorize(cells)
    numbers, _ = pd.factorize(np.array(list(map(level_key, spellings)), object))
    _, firsts = np.unique(numbers, return_index=True)
    effect, cause = numbers[spelling_of_cell].reshape(2, -1)
    check_size(int(effect.max()) + 1, 0)
    return [_name(spellings[first]) for first in firsts], effect, cause


def _name(cell: object) -> str:
    return clean(cell) if isinstance(cell, str) and level_key(cell) != BACKGROUND else level_key(cell)


def _check_background(table: Table, names: list[str], effect: np.ndarray, cause: np.ndarray) -> None:
    background = names.index(BACKGROUND)
    table["effect"].refuse_any(effect == background, "is the background, which is only ever a cause")
    if others := [name for name in names if name != BACKGROUND and _is_whole_number(name)]:
        table["cause"].refuse_any(
            cause == background,
            f"could be the background or a node, since another is called {others[0]}. Give the nodes names, or write "
            f"their numbers in backquotes, as in `{others[0]}`",
        )


def _indicators_in(names: list[str], effects: int) -> list[Indicator | None]:
    """None for the background. A variable has one formula at most, so `x[2]` and `x[3]` beside one are just names."""
    found = list(map(_indicator_in, names))
    uses = Counter(own.column for name, own in zip(names, found, strict=True) if name != BACKGROUND)
    are_names = {effect.column for effect in found[:effects] if uses[effect.column] > 1}
    pairs = zip(names, found, strict=True)
    return [None if name == BACKGROUND else Indicator(name) if own.column in are_names else own for name, own in pairs]


def _noisy_or_of(effect: Indicator | None, causes: list[Indicator | None]) -> Structure:
    assert effect is not None
    inputs: list[Indicator] = []
    literals: list[tuple[int, ...]] = []
    for cause in causes:
        if cause is not None:
            inputs.append(cause)
        literals.append(() if cause is None else (len(inputs),))
    return noisy_or(effect, inputs, literals)
