"""A formula laid over data, ready for its weights to be estimated."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.cells import Cells, Design, Trials, collapse
from nlj.data.distinct import distinct
from nlj.data.table import Groups, repeated, with_results
from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Gate, is_generative, with_true_zeros
from nlj.kernels.likelihood import Likelihood
from nlj.model.circuits import Circuit
from nlj.model.lowering import likelihood_of, outcomes
from nlj.model.structure import GATE_NAMES, Structure
from nlj.model.syntax import Formula
from nlj.model.ties import FIXED

MAX_WEIGHTS = 2000
_SAMPLE, _MANY_ROWS = 2048, 2**14
_MOSTLY_DISTINCT = 1 / 3
"""If this share of a sample of many rows are distinct, too few recur to be worth merging."""


def gate_words(gates: np.ndarray) -> np.ndarray:
    return np.array([GATE_NAMES[Gate(gate)] for gate in range(len(GATE_NAMES))], object)[gates]


class Listing:
    """A model on data, as results name it and its weights."""

    text: str
    weight_names: list[str]
    groups: Groups
    trials_of_row: np.ndarray
    weight_of: np.ndarray
    """`[feature]`: its free weight, or `FIXED`."""
    listed: np.ndarray
    """The features that get a record."""
    fixed: np.ndarray
    """`[feature]`: its weight, where that is fixed."""

    def by_record(self, values: np.ndarray, if_fixed: Any = None) -> np.ndarray:
        """From `[group, free weight]`. A fixed weight gets `if_fixed`, by default its value."""
        weights = self.weight_of[self.listed]
        if not (is_fixed := weights == FIXED).any():
            return values[:, weights].ravel()
        of_fixed = self.fixed[self.listed[is_fixed]] if if_fixed is None else np.full(is_fixed.sum(), if_fixed)
        every = np.hstack([values, np.tile(of_fixed, (len(values), 1))])
        return every[:, np.where(is_fixed, values.shape[1] + is_fixed.cumsum() - 1, weights)].ravel()

    def by_term(self, values: np.ndarray, name: str, groups: Groups) -> Any:
        """From `[group, weight]`: a Series by term, or with `by=` a frame of groups by terms."""
        terms = pd.Index(self.weight_names, name="term")
        return pd.DataFrame(values, groups.index(), terms) if groups.labels else pd.Series(values[0], terms, name=name)


class Problem(Listing):
    def __init__(self, formula: Formula, trials: Trials) -> None:
        self.formula, self.trials = formula, trials
        self.structure, self._packed = trials.patterns(formula)
        self.text, self.weight_names = formula.text, self.structure.weight_names
        self.groups, self.trials_of_row = trials.groups, trials.trials
        if self.structure.size > MAX_WEIGHTS:
            raise TooLargeError(
                f"there are {self.structure.size:,} weights, and the limit is {MAX_WEIGHTS:,}: use fit_minibatch"
            )
        self.weight_of = self.structure.weight_of
        self.fixed = self.structure.by_feature(np.zeros(len(self.weight_names)))
        _, first_of_each = np.unique(self.weight_of, return_index=True)
        self.listed = np.union1d(first_of_each, np.flatnonzero(self.weight_of == FIXED))

    @cached_property
    def design(self) -> Design:
        return collapse(self.structure, self._packed)

    def cells(self) -> Iterator[Cells]:
        return self.trials.cells(self.design)

    @cached_property
    def blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each block of groups: its cells' features as bits, its events and its trials."""
        if self._keeps_rows_apart():
            self._refuse_impossible(np.any(self._packed, axis=0), True)
            return [(self._packed, self.trials.events[:, None], self.trials.trials[:, None])]
        self.check_possible()
        return [(cells.packed, cells.events, cells.trials) for cells in self.cells()]

    def _keeps_rows_apart(self) -> bool:
        """A plain noisy-OR can take each row as a cell."""
        rows = self._packed.shape[1]
        if not self.structure.is_noisy_or or self.structure.ties or self.groups.size > 1 or rows <= _MANY_ROWS:
            return False
        sample = self._packed[:, :: rows // _SAMPLE]
        _, examples = distinct(sample, sample.shape[1])
        return len(examples) > _MOSTLY_DISTINCT * sample.shape[1]

    def likelihoods(self) -> list[Likelihood]:
        return [likelihood_of(self.structure, *block) for block in self.blocks]

    def check_possible(self) -> None:
        possible = outcomes(self.structure, self.design.on)
        if not all(map(np.all, possible)):
            self._refuse_impossible(*(each[self.design.cell_of_row] for each in possible))

    def check_some_polarities_fit(self, logs: np.ndarray) -> None:
        """From each group's log-likelihood or log evidence."""
        if (impossible := with_true_zeros(logs) == -np.inf).any():
            where = self.trials.groups.describe(int(impossible.argmax()))
            raise InputError(f"{self.formula.text!r}{where} cannot produce the data: no polarities fit every row")

    def _refuse_impossible(self, present: np.ndarray, absent: np.ndarray | bool) -> None:
        if reason := self.trials.why_impossible(present, absent):
            raise InputError(f"{self.formula.text!r} cannot produce the data: {reason}")

    def circuit(self, weights: np.ndarray, polarities: np.ndarray) -> Circuit:
        return Circuit(self.named.settled(polarities), self.structure.by_feature(weights))

    @cached_property
    def named(self) -> Structure:
        return self.trials.named(self.formula, self.structure)

    @cached_property
    def first_nodes(self) -> np.ndarray:
        """`[feature]`: the node at which each first appears."""
        return replace(self.structure, ties=None).first_nodes

    def generative(self, unknown: np.ndarray) -> np.ndarray:
        """Each record's chance of being generative, from those of `unknown[group, polarity]`."""
        generative = np.tile(is_generative(self.structure.gate) * 1.0, (len(unknown), 1))
        generative[:, self.structure.unknown] = unknown
        return generative[:, self.first_nodes[self.listed]].ravel()

    def records(self, polarities: np.ndarray, columns: dict[str, Any], groups: Groups) -> pd.DataFrame:
        """One row for each group and weight: the group's labels, the `term`, its `gate`, and these columns.

        Where the terms that share a weight have different gates, `gate` lists them in turn.
        """
        structure = self.structure
        names = np.array(self.structure.labels, object)[self.listed]
        of_features = gate_words(structure.gates_given(polarities)[:, self.first_nodes])
        gates = of_features[:, self.listed]
        for place, feature in enumerate(self.listed.tolist()):
            if structure.ties and isinstance(name := structure.ties[feature], str):
                sharing = of_features[:, structure.weight_of == structure.weight_of[feature]]
                names[place] = name
                gates[:, place] = [own[0] if len(set(own)) == 1 else ", ".join(own) for own in sharing]
        first = {"term": np.tile(names, groups.size), "gate": gates.ravel()}
        return with_results(repeated(groups.labels, len(names)), first | columns)
