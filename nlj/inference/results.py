"""What is asked of an integral, and what comes back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.util.costs import ADAPTIVE_BUDGET, EXACT_BUDGET, SAMPLED_BUDGET
from nlj.util.errors import InputError, check_seed
from nlj.util.sums import log_sum_exp

METHODS = np.array(["exact", "adaptive", "sampled"], object)
EXACT, ADAPTIVE, SAMPLED = range(3)
LEAST_ERROR = 1e-9
"""No approximation claims a smaller error."""
_GRID_GOAL, _SAMPLER_GOAL = 1e-6, 0.01
_WORK = {EXACT: EXACT_BUDGET, ADAPTIVE: ADAPTIVE_BUDGET, SAMPLED: SAMPLED_BUDGET}
_LOOSE_GOAL, _HASTE = 1e-3, 8
"""From this goal up a sampler would do as well as windows, so they give way so many times sooner."""
_SAMPLER_WORK = 2**11
"""A sampler of a few weights takes about this much work, over the square of its goal."""
_TRIAL_ROUNDING = 4e-16
_PATIENCE = 16
"""How many times longer a route runs for a tolerance that the user has set."""


@dataclass(frozen=True)
class Accuracy:
    tolerance: float | None = None
    """The error to aim for, in log units. By default 1e-6 where a grid reaches, and 0.01 beyond."""
    seed: int = 0
    patient: bool = True
    """False if the tolerance is not the user's own."""
    is_one_of_many: bool = False
    """Whether the job has many integrals that would each need a kernel of their own."""

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise InputError(f"the tolerance must be a number from 0 up, not {self.tolerance}")

    def goal(self, method: int) -> float:
        return self.tolerance if self.tolerance is not None else _SAMPLER_GOAL if method == SAMPLED else _GRID_GOAL

    @property
    def is_patient(self) -> bool:
        return self.patient and self.tolerance is not None

    @property
    def is_loose(self) -> bool:
        """Whether a sampler would do."""
        return self.goal(ADAPTIVE) >= _LOOSE_GOAL

    @property
    def sampler_work(self) -> float:
        """For a loose goal, the work past which a grid is slower than importance sampling."""
        return min(self.work(ADAPTIVE), _SAMPLER_WORK / self.goal(SAMPLED) ** 2)

    def work(self, method: int) -> float:
        """What one data set may take."""
        if method == ADAPTIVE and self.is_loose:
            return _WORK[method] / _HASTE
        wants_more = self.is_patient and (method == SAMPLED or self.goal(method) < _GRID_GOAL)
        return _WORK[method] * (_PATIENCE if wants_more else 1)


class Integrals(NamedTuple):
    """One entry a data set."""

    log_evidence: np.ndarray
    error: np.ndarray
    method: np.ndarray
    """A place in `METHODS`."""

    @classmethod
    def exactly(cls, log_evidence: np.ndarray) -> "Integrals":
        """NaN stands for no answer yet, with an infinite error."""
        return cls(log_evidence, np.where(np.isnan(log_evidence), np.inf, 0), np.zeros(len(log_evidence), int))

    def improve(self, places: np.ndarray, other: "Integrals") -> None:
        """Take its entries where their errors are smaller. `places` are in order."""
        better = other.error < self.error[places]
        everywhere = len(places) == len(self.error) and better.all()
        for mine, theirs in zip(self, other, strict=True):
            mine[slice(None) if everywhere else places[better]] = theirs if everywhere else theirs[better]

    def times(self, log_factor: float | np.ndarray) -> "Integrals":
        return self._replace(log_evidence=self.log_evidence + log_factor)


def rounding(cells: Cells) -> np.ndarray:
    """The least error of an approximation: each trial's log-probability is rounded."""
    return LEAST_ERROR + _TRIAL_ROUNDING * cells.trials.sum(0)


def added(parts: Sequence[Integrals]) -> Integrals:
    """Errors add in full, since parts that share a seed are not independent."""
    if len(parts) == 1:
        return parts[0]
    logs, errors, methods = map(np.array, zip(*parts, strict=True))
    total = log_sum_exp(logs, 0)
    shares = np.exp(logs - np.maximum(total, np.finfo(float).min))
    return Integrals(total, (shares * errors).sum(0), methods.max(0))


def joined(parts: Sequence[Integrals]) -> Integrals:
    return Integrals(*map(np.concatenate, zip(*parts, strict=True)))


def by_model(parts: Sequence[Integrals]) -> Integrals:
    """Several models' integrals of the same data sets, with each field `[data set, model]`."""
    return Integrals(*(np.stack(field, axis=1) for field in zip(*parts, strict=True)))
