"""UAI text → nodes.

The format is a list of numbers, and neither library reads it as it is specified. Each also writes a table's numbers in
an order of its own, and a file does not say which it has. So a comment may state the order, and where there is a sign
of another than the specification's, and it matters, one must.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, check_declarations, check_rows, checked_node, is_distribution
from nlj.util.errors import InputError
from nlj.util.messages import excerpt

_STATED_ORDER = re.compile(r"#[ \t]*order[ \t]*:[ \t]*(\S*)", re.IGNORECASE)
_NAMED_SCOPE = re.compile(r"^[ \t]*\d+(?:[ \t]+\d+)+[ \t]*#[ \t]*(\S.*)$", re.MULTILINE)
"""pyAgrum ends each table's list of variables with a comment that names its node."""
_STANDARD, _PYAGRUM, _PGMPY = "standard", "pyagrum", "pgmpy"


def read(text: str) -> list[Node]:
    """Variables are called `var_0`, `var_1`… unless comments name them, and states 0, 1…"""
    words = iter(re.sub(r"#.*", "", text).split())
    if (kind := next(words, "")) not in ("BAYES", "MARKOV"):
        raise InputError(f"a network starts with BAYES or MARKOV, not {excerpt(kind)}")
    try:
        return _nodes(words, text)
    except InputError as error:
        if kind == "BAYES":
            raise
        # Published Bayes nets, such as Promedas, often have this header.
        raise type(error)(f"a MARKOV file is read only if its factors are a Bayes net's tables, but {error}") from None


def _nodes(words: Iterator[str], text: str) -> list[Node]:
    sizes = _counts(words)
    names = {number: f"var_{number}" for number in range(len(sizes))}
    scopes = [_counts(words) for _ in range(_count(words))]  # each has a node's parents, and then the node
    if not all(scopes):
        raise InputError("a table has no variable")
    check_declarations(list(names.values()), [[f"var_{number}" for number in scope[::-1]] for scope in scopes])
    tables = [_table(words, names[scope[-1]], [sizes[number] for number in scope]) for scope in scopes]
    if (extra := next(words, None)) is not None:
        raise InputError(f"{excerpt(extra)} follows the last table")

    comments = [comment.strip() for comment in _NAMED_SCOPE.findall(text)]
    if len(set(comments)) == len(comments) == len(scopes):
        names = {scope[-1]: name for scope, name in zip(scopes, comments, strict=True)}
    tables = list(map(_ORDERS[_order_of(text, tables)], tables))
    states = [tuple(map(str, range(size))) for size in sizes]
    return [
        checked_node(names[own], states[own], {names[parent]: states[parent] for parent in parents}, table)
        for (*parents, own), table in zip(scopes, tables, strict=True)
    ]


def _order_of(text: str, tables: list[np.ndarray]) -> str:
    if stated := _STATED_ORDER.search(text):
        if (order := stated[1].lower()) not in _ORDERS:
            raise InputError(f"the order must be one of {', '.join(_ORDERS)}, not {excerpt(stated[1])}")
        return order
    # The specification has no comments, and pyAgrum's files do.
    for rival in (_PGMPY, _PYAGRUM) if "#" in text else (_PGMPY,):
        theirs = list(map(_ORDERS[rival], tables))
        if all(is_distribution(table).all() for table in theirs) and not all(map(np.array_equal, theirs, tables)):
            raise InputError(
                f"its numbers may be in the order that {rival} writes, which gives another network than the "
                f"specification's. Say which it has, in a first line '# order: {rival}' or '# order: {_STANDARD}'"
            )
    return _STANDARD


def _count(words: Iterator[str]) -> int:
    if not (word := next(words, "")).isdecimal():
        raise InputError(f"{excerpt(word)} stands where a count should" if word else "it ends too soon")
    return int(word)


def _counts(words: Iterator[str]) -> list[int]:
    """A count, and then that many more."""
    return [_count(words) for _ in range(_count(words))]


def _table(words: Iterator[str], name: str, shape: list[int]) -> np.ndarray:
    check_rows(name, shape[:-1])
    size = _count(words)
    if min(shape) < 1 or size != math.prod(shape):
        raise InputError(f"the table of {name} has {size:,} numbers, for a shape of {shape}")
    if len(numbers := list(islice(words, min(size, sys.maxsize)))) < size:
        raise InputError("it ends too soon")
    return np.array(numbers, float).reshape(shape)


def _from_pyagrum(table: np.ndarray) -> np.ndarray:
    """After the node's own state, it changes the first parent fastest, where the specification has the last."""
    *parents, own = table.shape
    return np.moveaxis(table.reshape(*parents[::-1], own).T, 0, -1)


def _from_pgmpy(table: np.ndarray) -> np.ndarray:
    """It changes the first parent fastest, and the node's own state slowest."""
    return table.reshape(table.shape[::-1]).T


_ORDERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    _STANDARD: lambda table: table,
    _PYAGRUM: _from_pyagrum,
    _PGMPY: _from_pgmpy,
}
