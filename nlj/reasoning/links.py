"""A table of noisy-OR links, with the columns `cause`, `effect` and `weight` → a `Network`."""

from itertools import pairwise

import numpy as np
import pandas as pd

from nlj.data.table import Data, Table
from nlj.errors import InputError
from nlj.model.descriptions import FORMULAS
from nlj.model.graph import Graph, check_size
from nlj.model.structure import Structure, Variable, noisy_or
from nlj.reasoning.networks import BACKGROUND, Network
from nlj.values import level_key

_COLUMNS = ("cause", "effect", "weight")
_SHOWN_COLUMNS = 12


def network_of_links(data: Data) -> Network:
    table = _read_links(data)
    weights = table["weight"].numbers()
    if (is_outside := (weights < 0) | (weights > 1)).any():
        table["weight"].refuse(int(is_outside.argmax()), "is not a weight from 0 to 1")
    names, effect, cause = _numbered(table)
    if (is_repeat := pd.Index(effect * len(names) + cause).duplicated()).any():
        row = int(is_repeat.argmax())
        table["cause"].refuse(row, f"is linked to {names[effect[row]]!r} a second time")
    if BACKGROUND in names and (is_background := effect == names.index(BACKGROUND)).any():
        table["effect"].refuse(int(is_background.argmax()), "is the background, which is only ever a cause")

    variables = list(map(Variable, names))
    order = np.argsort(effect, kind="stable")
    causes = [variables[number] for number in cause[order].tolist()]
    bounds = pairwise([0, *np.bincount(effect).cumsum().tolist()])
    structures = [_noisy_or_of(variables[node], causes[start:end]) for node, (start, end) in enumerate(bounds)]
    return Network(Graph.of(structures), weights[order].astype(float))


def _read_links(data: Data) -> Table:
    table = Table.read(data, _COLUMNS, na=[""])  # a variable may be called NA or None
    if absent := [name for name in _COLUMNS if name not in table]:
        raise InputError(
            f"a table of links needs the columns cause, effect and weight, and this has no {absent[0]!r}: its columns "
            f"are {', '.join(map(repr, table.names[:_SHOWN_COLUMNS]))}. A file of formulas has the suffix {FORMULAS}"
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


def _noisy_or_of(effect: Variable, causes: list[Variable]) -> Structure:
    inputs: list[Variable] = []
    literals: list[tuple[int, ...]] = []
    for cause in causes:
        if cause.column == BACKGROUND:
            literals.append(())
        else:
            inputs.append(cause)
            literals.append((len(inputs),))
    return noisy_or(effect, inputs, literals)


def _name(cell: object) -> str:
    return cell.strip() if isinstance(cell, str) and level_key(cell) != BACKGROUND else level_key(cell)
