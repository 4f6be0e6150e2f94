"""UAI text → nodes.

The format is a list of numbers, and neither library reads it as it is specified. Each also writes a table's numbers in
an order of its own, so there are three layouts to tell apart.
"""

import logging
import math
import re
import sys
from collections.abc import Iterator
from itertools import islice

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, check_declarations, check_rows, checked_node, is_distribution
from nlj.util.errors import InputError
from nlj.util.messages import excerpt

logger = logging.getLogger(__name__)

_PYAGRUM_SCOPE = re.compile(r"^\d+(?: \d+)+   # (.+)$", re.MULTILINE)
"""pyAgrum, and no other writer, ends each table's list of variables with a comment that names its node."""


def read(text: str) -> list[Node]:
    """Variables are called `var_0`, `var_1`… unless pyAgrum has named them, and states 0, 1…"""
    words = iter(re.sub(r"#.*", "", text).split())
    if (kind := next(words, "")) != "BAYES":
        raise InputError(f"a Bayes net starts with BAYES, not {excerpt(kind)}")
    sizes = _counts(words)
    names = {number: f"var_{number}" for number in range(len(sizes))}
    scopes = [_counts(words) for _ in range(_count(words))]  # each has a node's parents, and then the node
    if not all(scopes):
        raise InputError("a table has no variable")
    check_declarations(list(names.values()), [[f"var_{number}" for number in scope[::-1]] for scope in scopes])
    tables = [_table(words, names[scope[-1]], [sizes[number] for number in scope]) for scope in scopes]
    if (extra := next(words, None)) is not None:
        raise InputError(f"{excerpt(extra)} follows the last table")

    if len(comments := _PYAGRUM_SCOPE.findall(text)) == len(scopes):
        logger.info("This UAI file is in pyAgrum's layout.")
        names = {scope[-1]: name.strip() for scope, name in zip(scopes, comments, strict=True)}
        tables = list(map(_from_pyagrum, tables))
    elif not _are_tables(tables) and _are_tables(by_pgmpy := list(map(_from_pgmpy, tables))):
        logger.info("This UAI file is in pgmpy's layout.")
        tables = by_pgmpy
    states = [tuple(map(str, range(size))) for size in sizes]
    return [
        checked_node(names[own], states[own], {names[parent]: states[parent] for parent in parents}, table)
        for (*parents, own), table in zip(scopes, tables, strict=True)
    ]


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


def _are_tables(tables: list[np.ndarray]) -> bool:
    return all(is_distribution(table).all() for table in tables)


def _from_pyagrum(table: np.ndarray) -> np.ndarray:
    """After the node's own state, it changes the first parent fastest, where the specification has the last."""
    *parents, own = table.shape
    return np.moveaxis(table.reshape(*parents[::-1], own).T, 0, -1)


def _from_pgmpy(table: np.ndarray) -> np.ndarray:
    """It changes the first parent fastest, and the node's own state slowest."""
    return table.reshape(table.shape[::-1]).T
