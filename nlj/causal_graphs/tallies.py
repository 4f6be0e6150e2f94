"""The trials of each family: how often its node was present and absent, at each value of its parents."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlj.causal_graphs import dags
from nlj.causal_graphs.assumptions import Assumptions, NodeRows
from nlj.util.distinct import distinct


class Batch(NamedTuple):
    """Families whose parents are as many, and have the same priors."""

    node: np.ndarray
    family: np.ndarray
    parents: np.ndarray
    """`[family, parent]`"""

    @property
    def width(self) -> int:
        return self.parents.shape[1]

    @property
    def parents_on(self) -> np.ndarray:
        """`[cell, parent]`"""
        return dags.members(np.arange(2**self.width), self.width)

    def outcomes(self, present: np.ndarray) -> np.ndarray:
        """`[set of nodes, family]`: the node's value in the lowest bit, and its parents' above that."""
        found = (present[:, None] >> self.node) & 1
        for bit, parent in enumerate(self.parents.T, start=1):
            found |= ((present[:, None] >> parent) & 1) << bit
        return found


class Tallies:
    """The counts of several data sets: one a group or, `by_trial`, one a row with those of its group before it.

    A **level** is one pair of known weights, and a **pattern** is a distinct trial. An **entry** is a row, if
    `by_trial`, and otherwise all of a group's trials of one pattern.
    """

    def __init__(self, rows: NodeRows, by_trial: bool, assumed: Assumptions) -> None:
        self._assumed, self._by_trial = assumed, by_trial
        count = len(rows.group)
        weights = assumed.background, assumed.link
        known = np.stack([np.zeros(count) if isinstance(weight, str) else abs(weight) for weight in weights])
        level, examples = distinct(known.view(np.int64), count)  # by their bits, in which −0 would be negative
        self.levels = known[:, examples]
        """`[background or link, level]`"""
        ends_group = np.append(rows.group[1:] != rows.group[:-1], True)
        self.last_level = level if by_trial else level[ends_group]
        self.size = len(self.last_level)

        pattern, examples = distinct((rows.present, rows.free, level), count)
        self._present = rows.present[examples]
        self._free = rows.free[examples]
        self._level = level[examples]
        self._pattern, self._repeats, self._group = pattern, rows.repeats, rows.group
        if not by_trial:
            entry, examples = distinct((rows.group, pattern), count)
            order = np.argsort(rows.group[examples], kind="stable")
            self._pattern, self._group = pattern[examples[order]], rows.group[examples[order]]
            self._repeats = np.bincount(entry, rows.repeats)[order]
        self.entries = len(self._pattern)
        self._counted: dict[bytes, np.ndarray] = {}

    def _by_data_set(self, values: np.ndarray) -> np.ndarray:
        """Sums of `values[entry, …]`, which it may overwrite."""
        if not self._by_trial:
            return np.add.reduceat(values, np.searchsorted(self._group, np.arange(self.size)))
        # Running sums by doubling. A difference of cumulative sums would lose all that follows one group's log 0.
        reach = 1
        while (same := self._group[reach:] == self._group[:-reach]).any():
            values[reach:] += values[:-reach] * same.reshape(-1, *[1] * (values.ndim - 1))
            reach *= 2
        return values

    def _slots(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """`[entry, family]`: its level and outcome as one number, and its trials: none, if the node was set."""
        slots = self._level[:, None] * (2 << batch.width) + batch.outcomes(self._present)
        is_free = (self._free[:, None] >> batch.node) & 1
        return slots.take(self._pattern, axis=0), is_free.take(self._pattern, axis=0) * self._repeats[:, None]

    def counts(self, batch: Batch) -> np.ndarray:
        """`[family, data set, level, parents' values, node's value]`"""
        key = batch.node.tobytes() + batch.family.tobytes()
        if key not in self._counted:
            slots, trials = self._slots(batch)
            families = len(batch.node)
            shape = self.size, families, self.levels.shape[1], 2**batch.width, 2
            data_set = np.arange(self.size) if self._by_trial else self._group
            places = (data_set[:, None] * families + np.arange(families)) * math.prod(shape[2:]) + slots
            counts = np.bincount(places.ravel(), trials.ravel(), math.prod(shape)).reshape(shape)
            self._counted[key] = (self._by_data_set(counts) if self._by_trial else counts).swapaxes(0, 1)
        return self._counted[key]

    def sums(self, batch: Batch, table: np.ndarray) -> np.ndarray:
        """`[family, data set]`: the total of `table[level, outcome]` over the trials."""
        slots, trials = self._slots(batch)
        return self._by_data_set(table.take(slots) * trials).T

    @cached_property
    def degrees(self) -> np.ndarray:
        """`[background or link, data set]`: bounds on any graph's degree in a shared weight, with one more trial."""
        nodes, most_parents = self._assumed.nodes, self._assumed.most_parents
        present, free = dags.members(self._present, nodes), dags.members(self._free, nodes)
        parents_on = np.minimum(present.sum(1, keepdims=True) - present, most_parents)
        by_pattern = np.stack([free.sum(1), (free * parents_on).sum(1)], axis=1)
        so_far = self._by_data_set(by_pattern[self._pattern] * self._repeats[:, None])
        return (so_far + nodes * np.array([1, most_parents])).T
