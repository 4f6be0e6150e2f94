"""A formula laid over data, ready for its weights to be estimated."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from nlj.data.cells import Cells, Design, Trials, collapse
from nlj.data.distinct import distinct
from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Gate
from nlj.model.circuits import Circuit
from nlj.model.structure import GATE_NAMES, Variable, from_wiring
from nlj.model.syntax import Formula
from nlj.optimisation.likelihoods import Likelihood, OnCells, PackedNoisyOr
from nlj.optimisation.search import is_concave

MAX_WEIGHTS = 2000
_SAMPLE = 2048


class Problem:
    def __init__(self, formula: Formula, trials: Trials) -> None:
        self.formula, self.trials = formula, trials
        self.wiring, self._packed = trials.patterns(formula)
        if len(self.wiring.features) > MAX_WEIGHTS:
            raise TooLargeError(
                f"there are {len(self.wiring.features):,} weights, and the limit is {MAX_WEIGHTS:,}: use fit_minibatch"
            )
        settled = replace(
            self.wiring, gate=tuple(Gate.OR if gate == Gate.EITHER else gate for gate in self.wiring.gate)
        )
        column, level, negated, _ = formula.effect
        effect = Variable(f"not {level}") if negated else Variable(trials.table[str(column)].name, level)
        self.structure = from_wiring(settled, effect)

    @cached_property
    def design(self) -> Design:
        return collapse(self.wiring, self._packed)

    def cells(self) -> Iterator[Cells]:
        return self.trials.cells(self.design)

    def likelihoods(self) -> list[Likelihood]:
        """One for each block of groups."""
        rows = self._packed.shape[1]
        if is_concave(self.wiring) and self.trials.groups.size == 1 and rows > 8 * _SAMPLE:
            sample = self._packed[:, :: rows // _SAMPLE]
            if len(distinct(sample, sample.shape[1])[1]) > sample.shape[1] / 3:  # thousands of cells
                self._refuse_impossible(np.any(self._packed, axis=0), True)
                return [PackedNoisyOr(self._packed, len(self.wiring.features), self.trials.events, self.trials.trials)]
        self.check_possible()
        return [OnCells(self.structure, cells) for cells in self.cells()]

    def check_possible(self) -> None:
        outcomes = self.wiring.outcomes(self.design.on)
        if not all(map(np.all, outcomes)):
            self._refuse_impossible(*(possible[self.design.cell_of_row] for possible in outcomes))

    def _refuse_impossible(self, present: np.ndarray, absent: np.ndarray | bool) -> None:
        if reason := self.trials.why_impossible(present, absent):
            raise InputError(f"{self.formula.text!r} cannot produce the data: {reason}")

    def gates(self, generative: np.ndarray) -> np.ndarray:
        """The nodes' gates, with unknown polarities settled."""
        given = np.array(self.wiring.gate, np.int8)
        return np.where(given == Gate.EITHER, np.where(generative, Gate.OR, Gate.AND_NOT), given).astype(np.int8)

    def gate_names(self, generative: np.ndarray) -> np.ndarray:
        """`[…, feature]`: the gate at which each feature first appears."""
        nodes = [self.wiring.feature.index(feature) for feature in range(len(self.wiring.features))]
        return np.array(list(GATE_NAMES.values()), object)[self.gates(generative)[..., nodes]]

    def circuit(self, weights: np.ndarray, generative: np.ndarray | None = None) -> Circuit:
        if generative is None or Gate.EITHER not in self.wiring.gate:
            return Circuit(self.structure, weights)
        return Circuit(replace(self.structure, gate=self.gates(generative)), weights)
