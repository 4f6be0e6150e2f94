"""Cells: the distinct patterns of a circuit's features, with their events and trials."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlj.dataset.trials import check_entries
from nlj.likelihood.circuits import Weights, chances
from nlj.likelihood.gates import finite_log
from nlj.likelihood.protocol import Likelihood
from nlj.model.lowering import layout_of, likelihood_of, outcomes, ties_of
from nlj.model.structure import Structure
from nlj.util.backend import Number, namespace
from nlj.util.devices import on_cpu
from nlj.util.distinct import distinct
from nlj.util.limits import MAX_DESIGN_ENTRIES

_ENTRIES_ALONE = 2**13
"""With this many cells × features, data sets are quicker one at a time."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The counts of several data sets in the same cells. They are all that a block with no unknown values needs."""

    packed: np.ndarray
    """`[byte, cell]`: the features that are on, as `np.packbits` has them."""
    features: int
    events: Number
    """`[cell, data set]`, as are the `trials`."""
    trials: Number

    @classmethod
    def of(cls, on: np.ndarray, events: Number, trials: Number) -> "Cells":
        """The cells whose features are the Boolean `on[cell, feature]`."""
        return cls(np.packbits(on, axis=1).T, on.shape[1], events, trials)

    @cached_property
    def on(self) -> np.ndarray:
        """`[cell, feature]`, Boolean."""
        return np.unpackbits(self.packed.T, axis=1, count=self.features).view(bool)

    @property
    def size(self) -> int:
        """The number of data sets."""
        return self.trials.shape[1]

    @property
    def tables(self) -> list[np.ndarray]:
        """All its counts, each `[…, data set]`."""
        return [self.events, self.trials]

    def with_counts(self, events: Number, trials: Number) -> "Cells":
        return Cells(self.packed, self.features, events, trials)

    def only(self, cells: Number) -> "Cells":
        """The cells that are flagged."""
        return (
            self if cells.all() else Cells(self.packed[:, cells], self.features, self.events[cells], self.trials[cells])
        )

    def select(self, data_sets: np.ndarray | slice) -> "Cells":
        """These data sets alone, in the cells where they have trials."""
        chosen = self.with_counts(self.events[:, data_sets], self.trials[:, data_sets])
        return chosen.only(chosen.trials.any(1))

    def impossible(self, structure: Structure) -> np.ndarray:
        """`[data set]`: whether no weights could produce it."""
        if structure.is_noisy_or and structure.ties is None:  # told from the bits, which may be of many rows
            return self.events[~self.packed.any(0)].any(0)
        present, absent = outcomes(structure, self.on)
        return self.events[~present].any(0) | (self.trials[~absent] > self.events[~absent]).any(0)

    def log_factors(self, structure: Structure, weights: Weights) -> tuple[Number, Number]:
        """Counts `[outcome, data set]`, and the logarithms `[outcome, problem]` that they multiply."""
        xp, ties = namespace(weights.p), ties_of(structure)
        weights = weights if ties is None else ties.by_feature(weights, inside=False)
        on = xp.asarray(self.on.T[..., None], weights.p.dtype)
        chance = chances(layout_of(structure), on, weights, xp.zeros((0, weights.p.shape[1]), weights.p.dtype))
        return np.r_[self.events, self.trials - self.events], finite_log(xp.concatenate(chance))

    def likelihood(self, structure: Structure, linear: bool = False) -> Likelihood:
        return likelihood_of(structure, np.ascontiguousarray(self.packed), self.events, self.trials, linear)

    def likelihoods(self, structure: Structure) -> list[Likelihood]:
        """One for all the data sets; or on a CPU, where there are many cells, one each.

        Alone, each keeps just its own cells, or for a noisy-OR those that have its events, and suits NumPy.
        """
        if self.size == 1 or not on_cpu() or self.trials.shape[0] * self.features < _ENTRIES_ALONE:
            return [self.likelihood(structure)]
        return [self.select(slice(place, place + 1)).likelihood(structure) for place in range(self.size)]

    def with_only(self, features: np.ndarray) -> "Cells":
        """The cells that are left when all other features are off."""
        return Cells.of(self.on & features, self.events, self.trials).merged()

    def merged(self) -> "Cells":
        """The same counts, with one cell for each distinct pattern."""
        cell, examples = distinct(self.packed, self.packed.shape[1])
        order = np.argsort(cell, kind="stable")
        starts = np.searchsorted(cell[order], np.arange(len(examples)))
        events, trials = (np.add.reduceat(counts[order], starts) for counts in (self.events, self.trials))
        return Cells(self.packed[:, examples], self.features, events, trials)


class Design(NamedTuple):
    """A circuit laid over rows, before any outcome is counted."""

    structure: Structure
    packed: np.ndarray
    """`[byte, cell]`"""
    cell_of_row: np.ndarray

    @classmethod
    def of(cls, structure: Structure, packed: np.ndarray) -> "Design":
        """The design that has one cell for each distinct row of `packed[byte, row]`."""
        cell_of_row, examples = distinct(packed, packed.shape[1])
        check_entries(len(examples), structure, MAX_DESIGN_ENTRIES)
        return cls(structure, packed[:, examples], cell_of_row)

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.packed.shape[1]

    @property
    def on(self) -> np.ndarray:
        """`[cell, feature]`, Boolean."""
        return self.cells(None, None).on

    def cells(self, events: Number, trials: Number) -> Cells:
        """This design's cells, with counts `[cell, data set]`."""
        return Cells(self.packed, self.structure.size, events, trials)
