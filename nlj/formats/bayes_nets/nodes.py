"""The nodes of a discrete Bayes net, in no library's terms: what every reader gives and every writer takes."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_BAYES_NET_NUMBERS, MAX_NODE_PARENTS, MAX_NODE_ROWS

_ROUNDING = 0.011
"""How far from 1 a row may sum: published tables have as few as two decimals."""

States = tuple[str, ...]


class Node(NamedTuple):
    """A variable and its conditional probability table."""

    name: str
    states: States
    parents: dict[str, States]
    """Each parent's states, in the order of the table's axes."""
    table: np.ndarray
    """P(state | parents), `[parent 1, …, parent n, state]`."""


class NoisyMaxNode(NamedTuple):
    """A node that takes the highest of the states which its leak and its parents would each give it alone."""

    name: str
    states: States
    """The highest first."""
    parents: dict[str, States]
    chances: np.ndarray
    """`[source, state]`: for the leak, and then for each state of each parent. A parent's excludes the leak."""

    @classmethod
    def noisy_or(cls, name: str, states: States, parents: dict[str, States], weights: np.ndarray) -> "NoisyMaxNode":
        """Each variable's second state is the active one. The `weights` are the leak's and then the parents'."""
        by_source = np.r_[weights[0], np.c_[0 * weights[1:], weights[1:]].ravel()]
        return cls(name, states[::-1], parents, np.c_[by_source, 1 - by_source])


def shape_of(parents: Mapping[str, States]) -> tuple[int, ...]:
    return tuple(map(len, parents.values()))


def check_rows(name: str, shape: Sequence[int]) -> None:
    """Refuse a table whose parents have these numbers of states, if it is past the limit."""
    if len(shape) > MAX_NODE_PARENTS or math.prod(shape) > MAX_NODE_ROWS:
        raise TooLargeError(
            f"the table of {name} has {len(shape)} parents, and the limit is {MAX_NODE_PARENTS} parents and "
            f"2^{MAX_NODE_PARENTS} rows"
        )


def check_tables(sizes: Mapping[str, int], families: Sequence[Sequence[str]]) -> None:
    """Refuse a file's tables before any is made, given each variable's number of states."""
    for name, *parents in families:
        check_rows(name, [sizes[parent] for parent in parents])
    numbers = sum(math.prod(sizes[member] for member in family) for family in families)
    if numbers > MAX_BAYES_NET_NUMBERS:
        raise TooLargeError(f"its tables have {numbers:,} numbers in all, and the limit is {MAX_BAYES_NET_NUMBERS:,}")


def refuse_repeats(names: Iterable[str], message: str) -> None:
    """`message` has a `{}` for the name that occurs twice."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(message.replace("{}", name, 1))


def check_declarations(variables: Sequence[str], families: Sequence[Sequence[str]]) -> None:
    """A file must declare each variable once, and give it one table. A family is a node and then its parents."""
    if not variables:
        raise InputError("it declares no variable")
    refuse_repeats(variables, "{} is declared twice")
    refuse_repeats((family[0] for family in families), "{} has two tables")
    declared = set(variables)
    for family in families:
        refuse_repeats(family, f"{{}} is named twice in the table of {family[0]}")
        if unknown := [name for name in family if name not in declared]:
            raise InputError(f"the table of {family[0]} names {unknown[0]}, which is not declared")
    if lacking := declared - {family[0] for family in families}:
        raise InputError(f"there are no probabilities for {min(lacking)}")


def checked_node(name: str, states: States, parents: dict[str, States], numbers: np.ndarray) -> Node:
    """The node whose table is `numbers`, read with its own state changing fastest. Rows are scaled to sum to 1."""
    refuse_repeats(states, f"the state {{}} is listed twice for {name}")
    shape = (*shape_of(parents), len(states))
    check_rows(name, shape[:-1])
    if numbers.size != math.prod(shape):
        raise InputError(f"the table of {name} has {numbers.size:,} numbers, and needs {math.prod(shape):,}")
    table = np.asarray(numbers, float).reshape(shape)
    if (wrong := ~is_distribution(table)).any():
        row = np.unravel_index(wrong.argmax(), wrong.shape)
        given = ", ".join(f"{parent} = {parents[parent][i]}" for parent, i in zip(parents, row, strict=True))
        subject = f"the probabilities given {given}" if parents else "the probabilities"
        raise InputError(f"node {name}: {subject} are missing or do not sum to 1")
    return Node(name, states, parents, table / table.sum(-1, keepdims=True))


def is_distribution(table: np.ndarray) -> np.ndarray:
    """For each row along the last axis, whether it holds probabilities that sum to 1."""
    return (np.abs(table.sum(-1) - 1) < _ROUNDING) & (table >= 0).all(-1)
