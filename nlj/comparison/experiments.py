"""The interventions that could be tried next, and what one trial of each is expected to tell."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.comparison.records import repeated
from nlj.data.cases import DO_PREFIX, Cases
from nlj.data.table import with_results
from nlj.errors import InputError, TooLargeError
from nlj.kernels.dags import members

MAX_TRIALS = 2**22
"""Ways to intervene, times their outcomes."""
_TIE_DECIMALS = 12
_ROUNDING = 1e-14
"""What may be left of a difference of equals."""


class Experiments(NamedTuple):
    """A **trial** is a set of variables to intervene on, with the set that are then present, both as in `dags`."""

    variables: Sequence[str]
    targets: np.ndarray
    """The sets that may be intervened on."""

    @classmethod
    def of(cls, variables: Sequence[str], most: int | None, always: int = 0) -> "Experiments":
        """With the set `always`, and at most so many of the other variables: by default, all but one."""
        if most is not None and (most < 0 or most != int(most)):
            raise InputError(f"most must be a whole number from 0 up, not {most}")
        others = len(variables) - always.bit_count()
        most = others - 1 if most is None else min(int(most), others)
        trials = 2 ** len(variables) * sum(math.comb(others, size) for size in range(most + 1))
        if trials > MAX_TRIALS:
            raise TooLargeError(
                f"with {len(variables):,} variables, one trial can go 2^{math.log2(trials):.0f} ways, and the limit is "
                f"2^{math.log2(MAX_TRIALS):.0f}: lower --most, or name the variables that it will not show in --hidden"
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

    def records(self, marginal: np.ndarray, expected: np.ndarray, labels: Mapping[str, Any]) -> pd.DataFrame:
        """Each data set's interventions, best first. The information is Σ E[p·log p] − E[p]·log E[p] over outcomes.

        Args:
            marginal: `[data set, target, set present]`: E[p], the trial's chance, averaged over the models.
            expected: the same for `times_own_log` of that chance.
        """
        size = len(self.variables)
        settings = self.targets[:, None] & np.arange(self.shape[1])
        keys, design = np.unique((self.targets[:, None] << size | settings).ravel(), return_inverse=True)
        is_set, values = members(keys >> size, size), members(keys, size)
        order = np.argsort(design, kind="stable")
        firsts = np.searchsorted(design[order], np.arange(len(keys)))
        terms = (expected - times_own_log(marginal)).reshape(len(marginal), -1)
        bits = np.add.reduceat(terms[:, order], firsts, axis=1) / np.log(2)
        bits[bits < _ROUNDING] = 0
        # Of equally good ones, the one that sets least comes first.
        ranked = np.lexsort((np.broadcast_to(is_set.sum(1), bits.shape), -bits.round(_TIE_DECIMALS)), axis=1)
        values, is_free = values[ranked.ravel()].astype(int), ~is_set[ranked.ravel()]
        results: dict[str, Any] = {
            DO_PREFIX + name: pd.arrays.IntegerArray(values[:, i], is_free[:, i])
            for i, name in enumerate(self.variables)
        }
        results["information"] = np.take_along_axis(bits, ranked, 1).ravel()
        return with_results(repeated(labels, len(keys)), results)


def times_own_log(chance: np.ndarray) -> np.ndarray:
    """p·log p, which is 0 at 0."""
    return chance * np.log(np.maximum(chance, np.finfo(float).tiny))
