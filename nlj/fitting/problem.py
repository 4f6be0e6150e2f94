"""A formula laid over data, ready for its weights to be estimated."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.cells import Cells, Design, Trials, collapse
from nlj.data.distinct import distinct
from nlj.data.table import Groups, with_results
from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Gate, is_generative, with_true_zeros
from nlj.kernels.likelihood import Likelihood
from nlj.model.circuits import Circuit
from nlj.model.lowering import likelihood_of, outcomes
from nlj.model.structure import FIXED, GATE_NAMES, Structure
from nlj.model.syntax import Formula

MAX_WEIGHTS = 2000
_SAMPLE = 2048


def gate_words(gates: np.ndarray) -> np.ndarray:
    return np.array([GATE_NAMES[Gate(gate)] for gate in range(len(GATE_NAMES))], object)[gates]


class Listing:
    """A model on data, as results name it and its weights."""

    text: str
    weight_names: list[str]
    groups: Groups
    trials_of_row: np.ndarray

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

    @cached_property
    def design(self) -> Design:
        return collapse(self.structure, self._packed)

    def cells(self) -> Iterator[Cells]:
        return self.trials.cells(self.design)

    @cached_property
    def blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each block of groups: its cells' features as bits, its events and its trials."""
        rows = self._packed.shape[1]
        if (
            self.structure.is_noisy_or
            and not self.structure.ties
            and self.trials.groups.size == 1
            and rows > 8 * _SAMPLE
        ):
            sample = self._packed[:, :: rows // _SAMPLE]
            if (
                len(distinct(sample, sample.shape[1])[1]) > sample.shape[1] / 3
            ):  # too few rows recur to be worth merging
                self._refuse_impossible(np.any(self._packed, axis=0), True)
                return [(self._packed, self.trials.events[:, None], self.trials.trials[:, None])]
        self.check_possible()
        return [(cells.packed, cells.events, cells.trials) for cells in self.cells()]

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
    def listed(self) -> np.ndarray:
        """The features that get a record: the first of each free weight, and every one whose weight is fixed."""
        weight_of = self.structure.weight_of
        return np.union1d(np.unique(weight_of, return_index=True)[1], np.flatnonzero(weight_of == FIXED))

    @cached_property
    def first_nodes(self) -> np.ndarray:
        """`[feature]`: the node at which each first appears."""
        return replace(self.structure, ties=None).first_nodes

    def by_record(self, values: np.ndarray, if_fixed: Any = None) -> np.ndarray:
        """From `[group, free weight]`. A fixed weight gets `if_fixed`, by default its value."""
        if self.structure.ties is None:
            return values.ravel()
        if if_fixed is None:
            return self.structure.by_feature(values.astype(float))[:, self.listed].ravel()
        padded = np.concatenate([values, np.full((len(values), 1), if_fixed)], axis=1)
        return padded[:, self.structure.weight_of[self.listed]].ravel()

    def generative(self, unknown: np.ndarray) -> np.ndarray:
        """Each record's chance of being generative, from those of `unknown[group, polarity]`."""
        generative = np.tile(is_generative(self.structure.gate) * 1.0, (len(unknown), 1))
        generative[:, self.structure.unknown] = unknown
        return generative[:, self.first_nodes[self.listed]].ravel()

    def records(self, polarities: np.ndarray, columns: dict[str, Any], groups: Groups) -> pd.DataFrame:
        """One row for each group and weight: the group's labels, the `term`, its `gate`, and these columns.

        Where the terms that share a weight have different gates, `gate` lists them in turn.
        """
        structure, names = self.structure, np.array(self.structure.labels, object)[self.listed]
        of_features = gate_words(structure.gates_given(polarities)[:, self.first_nodes])
        gates = of_features[:, self.listed]
        for place, feature in enumerate(self.listed.tolist()):
            if structure.ties and isinstance(name := structure.ties[feature], str):
                sharing = of_features[:, structure.weight_of == structure.weight_of[feature]]
                names[place] = name
                gates[:, place] = [own[0] if len(set(own)) == 1 else ", ".join(own) for own in sharing]
        first = {"term": np.tile(names, groups.size), "gate": gates.ravel()}
        labels = [(name, np.repeat(values, len(names))) for name, values in groups.labels.items()]
        return with_results(labels, first | columns)
