"""A network of noisy-ORs and their preventers ↔ a table of links: `cause`, `effect`, `weight` and any `sign`.

A cell names a variable as it is. The cause `1` is a background or a base rate. `site[b]` and `age[>50]` mean what they
do in a formula, and so do backquotes, which a name needs if it would otherwise be read as one of these.
A preventive link can block all of its effect's generative ones, whatever the order of the rows.
"""

import re
from collections import Counter
from contextlib import suppress
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.io.columns import Column
from nlj.io.table import Data, Table
from nlj.likelihood.gates import Gate
from nlj.model.graph import Graph, check_size, check_spellings
from nlj.model.structure import SIGNS, Structure, plain_chain
from nlj.model.syntax import parse, quote
from nlj.model.variables import Indicator
from nlj.util.errors import InputError
from nlj.util.values import as_truth, clean, fold, level_key, parse_value

BACKGROUND = "1"
_ENDS = (("cause", "effect"), ("from", "to"), ("source", "target"), ("parent", "child"))
_WEIGHTS = ("weight", "strength", "probability")
_SIGN_COLUMNS = ("sign", "gate", "polarity")
_GATE_OF_SIGN = {
    **dict.fromkeys(("+", "1", "or", "noisy-or", "positive", "generative", "generates", "causes"), Gate.OR),
    **dict.fromkeys(("excitatory", "activation", "activates", "promotes", "increases"), Gate.OR),
    **dict.fromkeys(("-", "\u2212", "\u2013", "-1", "and-not", "noisy-and-not", "negative"), Gate.AND_NOT),
    **dict.fromkeys(("preventive", "preventative", "prevents", "inhibitory", "inhibition", "inhibits"), Gate.AND_NOT),
    "decreases": Gate.AND_NOT,
}
_NO_SIGN = -1
_SHOWN_COLUMNS = 12


class _Links(NamedTuple):
    cause: Column
    effect: Column
    weight: Column
    others: list[Column]


def links_of(graph: Graph, weights: np.ndarray) -> pd.DataFrame:
    graph.check_whole("a table of links")
    if graph.levels:
        column = graph.indicators[min(graph.levels)].column
        raise InputError(f"links give a variable one formula, and {column} has one for each level: use .nlj or .json")
    names = list(map(_cell_for, graph.indicators))
    causes, effects, signs = [], [], []
    places: list[int] = []
    for node, (structure, parents) in enumerate(zip(graph.nodes, graph.parents, strict=True)):
        rows = structure.literals()
        gates = structure.gate.tolist()
        has_preventers_last = structure.tree is None and gates == sorted(gates) and Gate.EITHER not in gates
        if not has_preventers_last or any(len(row) > 1 or min(row, default=1) < 0 for row in rows):
            raise InputError(
                f"links hold noisy-ORs of single causes, with any preventers last, and {structure.effect} is not one"
            )
        signs += [SIGNS[gate] for gate in gates or [Gate.OR]]
        # A node that has no gate is never present, which takes a background of weight 0 to say.
        causes += [names[parents[row[0] - 1]] if row else BACKGROUND for row in rows] or [BACKGROUND]
        effects += [names[node]] * max(len(rows), 1)
        places += range(*graph.starts[node : node + 2]) or [-1]
    links = pd.DataFrame({"cause": causes, "effect": effects, "weight": np.append(weights, 0)[places]})
    return links.assign(sign=signs) if SIGNS[Gate.AND_NOT] in signs else links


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
    links = _read_table(data)
    weights = links.weight.probabilities("a weight")

    names, effect, cause = _numbered(links)
    if (is_repeat := pd.Index(effect * len(names) + cause).duplicated()).any():
        row = int(is_repeat.argmax())
        links.cause.refuse(row, f"is linked to {names[effect[row]]!r} a second time")
    if BACKGROUND in names:
        _check_background(links, names, effect, cause)

    indicators = _indicators_in(names, effects=int(effect.max()) + 1)
    gates = _gates(links)
    order = np.lexsort((gates, effect))
    ordered = list(zip((indicators[number] for number in cause[order].tolist()), gates[order].tolist(), strict=True))
    bounds = pairwise([0, *np.bincount(effect).cumsum().tolist()])
    graph = Graph.of([_chain_of(indicators[node], ordered[start:end]) for node, (start, end) in enumerate(bounds)])
    check_spellings(graph)
    return graph, weights[order].astype(float)


def _read_table(data: Data) -> _Links:
    table = Table.read(data, [*chain(*_ENDS), *_WEIGHTS], na=[""])  # a variable may be called NA or None
    ends = next((pair for pair in _ENDS if all(name in table for name in pair)), _ENDS[0])
    names = (*ends, next((name for name in _WEIGHTS if name in table), _WEIGHTS[0]))
    if absent := [name for name in names if name not in table]:
        raise InputError(
            "a table of links needs the columns cause and effect (or from and to, or source and target) and weight, "
            f"and this has no {absent[0]!r}: its columns are {', '.join(map(repr, table.names[:_SHOWN_COLUMNS]))}. "
            "A file of formulas has the suffix .nlj"
        )
    table = table.complete(names)
    check_size(0, len(table))
    places = list(map(table.place_of, names))
    cause, effect, weight = map(table.at, places)
    return _Links(cause, effect, weight, [table.at(place) for place in range(len(table.names)) if place not in places])


def _gates(links: _Links) -> np.ndarray:
    """`[link]`: its gate, from any column that is called a sign, or has a preventer's sign in any cell."""
    found: list[np.ndarray] = []
    for column in links.others:
        keys = [re.sub("[ _]", "-", level_key(cell)) for cell in column.spellings]
        # Under another name, a dash among notes or a -1 among numbers is no sign.
        is_all_signs = set(keys) <= {"", *_GATE_OF_SIGN} and len(set(keys) - {"", "-"}) > 0
        has_a_word = any(_GATE_OF_SIGN.get(key) == Gate.AND_NOT and key[0].isalpha() for key in keys)
        has_preventers = Gate.AND_NOT in map(_GATE_OF_SIGN.get, keys)
        if fold(column.name) in _SIGN_COLUMNS or (has_preventers and (is_all_signs or has_a_word)):
            gates = np.array([*(_GATE_OF_SIGN.get(key or "+", _NO_SIGN) for key in keys), Gate.OR])[column.spelt.codes]
            column.refuse_any(gates == _NO_SIGN, "is no sign of a link: write + or -")
            column.refuse_any(gates != (found or [gates])[0], "disagrees with the link's other sign")
            found.append(gates)
    return found[0] if found else np.full(len(links.cause), Gate.OR)


def _numbered(links: _Links) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names, effects first, and the numbers of each link's effect and cause. Letter case makes no new name."""
    cells = np.concatenate([column.series.to_numpy(object) for column in (links.effect, links.cause)])
    spelling_of_cell, spellings = pd.factorize(cells)
    numbers, _ = pd.factorize(np.array(list(map(level_key, spellings)), object))
    _, firsts = np.unique(numbers, return_index=True)
    effect, cause = numbers[spelling_of_cell].reshape(2, -1)
    check_size(int(effect.max()) + 1, 0)
    return [_name(spellings[first]) for first in firsts], effect, cause


def _name(cell: object) -> str:
    return clean(cell) if isinstance(cell, str) and level_key(cell) != BACKGROUND else level_key(cell)


def _check_background(links: _Links, names: list[str], effect: np.ndarray, cause: np.ndarray) -> None:
    background = names.index(BACKGROUND)
    links.effect.refuse_any(effect == background, "is the background, which is only ever a cause")
    if others := [name for name in names if name != BACKGROUND and _is_whole_number(name)]:
        links.cause.refuse_any(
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


def _chain_of(effect: Indicator | None, links: list[tuple[Indicator | None, int]]) -> Structure:
    """The structure whose links are these causes and gates, with the generative ones first."""
    assert effect is not None
    gates = [gate for _, gate in links]
    if gates[0] != Gate.OR:
        raise InputError(f"every link to {effect} is preventive, so nothing makes it happen: give it one from 1")
    inputs: list[Indicator] = []
    literals: list[tuple[int, ...]] = []
    for cause, _ in links:
        if cause is not None:
            inputs.append(cause)
        literals.append(() if cause is None else (len(inputs),))
    return plain_chain(effect, inputs, literals, gates)
