"""The interventions that could be tried next, and what one trial of each is expected to tell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.causal_graphs.dags import members
from nlj.io.table import DO_PREFIX, repeated, with_results
from nlj.model.cases import Cases
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_DESIGN_TRIALS

_TIE_DECIMALS = 12
_ROUNDING = 1e-14
"""What may be left of a difference of equals."""


class _Settings(NamedTuple):
    """The ways to intervene: which variables, and to what values."""

    is_set: np.ndarray
    """`[setting, variable]`, as are `values`."""
    values: np.ndarray
    of_trial: np.ndarray
    order: np.ndarray
    """The trials, setting after setting."""
    firsts: np.ndarray

    def reduce(self, combine: np.ufunc, by_trial: np.ndarray) -> np.ndarray:
        """`[data set, setting]`: over each one's outcomes."""
        return combine.reduceat(by_trial.reshape(len(by_trial), -1)[:, self.order], self.firsts, axis=1)


@dataclass(frozen=True)
class Experiments:
    """A **trial** is a set of variables to intervene on, with the set that are then present, both as in `dags`."""

    variables: Sequence[str]
    targets: np.ndarray
    """The sets that may be intervened on."""

    @classmethod
    def of(cls, variables: Sequence[str], most: int | None, always: int = 0) -> "Experiments":
        """The interventions that set `always`, and at most so many other variables: by default, all but one."""
        if most is not None and (most < 0 or most != int(most)):
            raise InputError(f"most must be a whole number from 0 up, not {most}")
        others = len(variables) - always.bit_count()
        most = others - 1 if most is None else min(int(most), others)
        trials = 2 ** len(variables) * sum(math.comb(others, size) for size in range(most + 1))
        if trials > MAX_DESIGN_TRIALS:
            raise TooLargeError(
                f"with {len(variables):,} variables, one trial can go 2^{math.log2(trials):.0f} ways, and the limit is "
                f"2^{math.log2(MAX_DESIGN_TRIALS):.0f}: lower --most, or name the variables that it will not show in "
                "--hidden"
            )
        sets = np.arange(2 ** len(variables))
        return cls(variables, sets[(sets & always == always) & (np.bitwise_count(sets & ~always) <= most)])

    @property
    def shape(self) -> tuple[int, int]:
        """`[target, set present]`"""
        return len(self.targets), 2 ** len(self.variables)

    def trials(self) -> Cases:
        """Each one, in the order of `shape`."""
        size = len(self.variables)
        values = members(np.arange(2**size), size).T.astype(np.int8)
        return Cases(np.tile(values, len(self.targets)), members(self.targets, size).T.repeat(2**size, axis=1))

    @cached_property
    def _settings(self) -> _Settings:
        size = len(self.variables)
        targets = self.targets[:, None]
        keys, of_trial = np.unique((targets << size | targets & np.arange(2**size)).ravel(), return_inverse=True)
        order = np.argsort(of_trial, kind="stable")
        firsts = np.searchsorted(of_trial[order], np.arange(len(keys)))
        return _Settings(members(keys >> size, size), members(keys, size), of_trial, order, firsts)

    def normalised(self, logs: np.ndarray) -> np.ndarray:
        """Chances `[data set, target, set present]`, from logs that are off by a constant for each intervention.

        The evidences with each outcome add up to the evidence with none, and share much of their errors.
        """
        totals = self._settings.reduce(np.logaddexp, logs).clip(np.finfo(float).min)
        return np.exp(logs - totals[:, self._settings.of_trial].reshape(logs.shape))

    def setting_of(self, target: np.ndarray, present: np.ndarray) -> np.ndarray:
        """The interventions of some trials, as places in `bits`."""
        return self._settings.of_trial.reshape(self.shape)[np.searchsorted(self.targets, target), present]

    def bits(self, marginal: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """`[data set, intervention]`: the information, which is Σ E[p·log p] − E[p]·log E[p] over outcomes.

        Args:
            marginal: `[data set, target, set present]`: E[p], the trial's chance, averaged over the models.
            expected: the same for `times_own_log` of that chance.
        """
        bits = self._settings.reduce(np.add, expected - times_own_log(marginal)) / np.log(2)
        bits[bits < _ROUNDING] = 0
        return bits

    def records(self, marginal: np.ndarray, expected: np.ndarray, labels: Mapping[str, Any]) -> pd.DataFrame:
        """Each data set's interventions with their `bits`, best first."""
        is_set, values = self._settings.is_set, self._settings.values
        bits = self.bits(marginal, expected)
        # Of equally good ones, the one that sets least comes first.
        ranked = np.lexsort((np.broadcast_to(is_set.sum(1), bits.shape), -bits.round(_TIE_DECIMALS)), axis=1)
        values = values[ranked.ravel()].astype(int)
        is_free = ~is_set[ranked.ravel()]
        results: dict[str, Any] = {
            DO_PREFIX + name: pd.arrays.IntegerArray(values[:, i], is_free[:, i])
            for i, name in enumerate(self.variables)
        }
        results["information"] = np.take_along_axis(bits, ranked, 1).ravel()
        return with_results(repeated(labels, bits.shape[1]), results)


def times_own_log(chance: np.ndarray) -> np.ndarray:
    """p·log p, which is 0 at 0."""
    return chance * np.log(np.maximum(chance, np.finfo(float).tiny))
