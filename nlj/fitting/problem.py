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
from nlj.kernels.gates import Gate
from nlj.kernels.likelihood import Likelihood
from nlj.model.circuits import Circuit
from nlj.model.lowering import likelihood_of, outcomes
from nlj.model.structure import GATE_NAMES, Structure, Variable
from nlj.model.syntax import Formula

MAX_WEIGHTS = 2000
_SAMPLE = 2048


class Problem:
    def __init__(self, formula: Formula, trials: Trials) -> None:
        self.formula, self.trials = formula, trials
        self.structure, self._packed = trials.patterns(formula)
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

    def _refuse_impossible(self, present: np.ndarray, absent: np.ndarray | bool) -> None:
        if reason := self.trials.why_impossible(present, absent):
            raise InputError(f"{self.formula.text!r} cannot produce the data: {reason}")

    def circuit(self, weights: np.ndarray, polarities: np.ndarray) -> Circuit:
        return Circuit(self.named.settled(polarities), self.structure.by_feature(weights))

    @cached_property
    def named(self) -> Structure:
        """With its effect's name, and all the levels that its causes were seen to have."""
        column, level, negated, _ = self.formula.effect
        effect = Variable(f"not {level}") if negated else Variable(self.trials.table[str(column)].name, level)
        levelled = {variable.column for variable in self.structure.inputs if variable.level is not None}
        seen = {name: tuple(map(str, self.trials.table[name].levels[1])) for name in levelled}
        inputs = tuple(variable._replace(states=seen.get(variable.column)) for variable in self.structure.inputs)
        return replace(self.structure, effect=effect, inputs=inputs, ties=None)

    def by_term(self, values: np.ndarray, name: str, groups: Groups) -> Any:
        """From `[group, weight]`: a Series by term, or with `by=` a frame of groups by terms."""
        terms = pd.Index(self.structure.weight_names, name="term")
        return pd.DataFrame(values, groups.index(), terms) if groups.labels else pd.Series(values[0], terms, name=name)

    def records(self, polarities: np.ndarray, columns: dict[str, Any], groups: Groups) -> pd.DataFrame:
        """One row for each group and weight: the group's labels, the `term`, its `gate`, and these columns."""
        names = np.array(self.structure.weight_names, object)
        gates = np.array([GATE_NAMES[Gate(gate)] for gate in range(len(GATE_NAMES))], object)
        first = {
            "term": np.tile(names, groups.size),
            "gate": gates[self.structure.gates_given(polarities)[:, self.structure.first_nodes]].ravel(),
        }
        labels = [(name, np.repeat(values, len(names))) for name, values in groups.labels.items()]
        return with_results(labels, first | columns)
