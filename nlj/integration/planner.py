"""One way in to every integral. The route is chosen for each data set from its cost, before anything is allocated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlj.data.cells import Cells
from nlj.errors import ConvergenceError, InputError, TooLargeError, check_seed
from nlj.integration import adaptive, exact, linear, sampled, tempering
from nlj.integration.peaks import MAX_POLARITIES, Peaks, find_peaks, polarities, unknown_polarities
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.gates import log_zero
from nlj.kernels.windows import WINDOW_NODES
from nlj.model.named_priors import Component
from nlj.model.priors import Prior
from nlj.model.wiring import Wiring

METHODS = np.array(["exact", "adaptive", "sampled"], object)
EXACT, ADAPTIVE, SAMPLED = range(3)
MAX_WEIGHTS = 1000
"""Past an exact grid's reach: Laplace's approximation is a dense matrix."""
MAX_LINEAR_POLARITIES = 6
_GRID_GOAL, _SAMPLER_GOAL = 1e-6, 0.01
# In evaluations of a likelihood factor, of which two cores do about 3e8 a second.
_QUICK_WORK, _GRID_WORK, _SAMPLER_WORK = 2**24, 2**30, 2**32
_MAX_TEMPERING_WORK = 2**38
_PATIENCE = 16
"""How many times longer a route runs when the user has set the tolerance."""
_SLOW_RULE = 1024
"""Nodes past which making a Gauss rule takes longer than compiling a kernel."""


@dataclass(frozen=True)
class Accuracy:
    tolerance: float | None = None
    """The error to aim for, in log units. By default 1e-6 where a grid reaches, and 0.01 beyond."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise InputError(f"the tolerance must be a number from 0 up, not {self.tolerance}")

    def goal(self, method: int) -> float:
        return self.tolerance if self.tolerance is not None else _SAMPLER_GOAL if method == SAMPLED else _GRID_GOAL

    def work(self, method: int) -> float:
        """What one data set may take."""
        if method == SAMPLED:
            return _SAMPLER_WORK * (1 if self.tolerance is None else _PATIENCE)
        return _GRID_WORK * (_PATIENCE if self.goal(method) < _GRID_GOAL else 1 if self.goal(method) < 1e-3 else 1 / 16)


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
        better = other.error < self.error[places]
        for mine, theirs in zip(self, other, strict=True):
            mine[places[better]] = theirs[better]

    def times(self, log_factor: float | np.ndarray) -> "Integrals":
        return self._replace(log_evidence=self.log_evidence + log_factor)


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


def integrate(mixture: Sequence[Component], cells: Cells, accuracy: Accuracy) -> Integrals:
    return added([_product(wiring, cells, priors, accuracy).times(log_share) for log_share, wiring, priors in mixture])


def _product(wiring: Wiring, cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    closed, cells = exact.closed_forms(wiring, cells, priors)
    result = Integrals.exactly(np.full(cells.size, np.nan if len(cells.on) else 0))

    def try_exact(which: np.ndarray) -> None:
        if len(places := np.flatnonzero(which)):
            chosen = cells if which.all() else cells.select(places)
            result.improve(places, Integrals.exactly(exact.log_evidence(wiring, chosen, priors)))

    if len(cells.on):
        large = suits_windows(cells, priors, accuracy)
        try_exact(~large)
        if (left := result.error > 0).any():
            impossible = cells.impossible(wiring)
            result.log_evidence[impossible], result.error[impossible] = -np.inf, 0
            cases = _Cases(wiring, cells, priors, accuracy, np.flatnonzero(left & ~impossible))
            result.improve(cases.data_sets, cases.on_windows())
            try_exact(large & (result.error > np.maximum(accuracy.goal(ADAPTIVE), 2 * adaptive.rounding(cells))))
            result.improve(cases.data_sets, cases.sample(result.error[cases.data_sets]))
    total = result.log_evidence + closed
    return result._replace(log_evidence=np.where(total > log_zero(np.float64) / 2, total, -np.inf))


def suits_windows(cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy) -> np.ndarray:
    """For each data set, whether an exact grid would take notably longer, to judge by its widest cell."""
    if accuracy.goal(ADAPTIVE) < 1e-9 or cells.trials.sum(0).max() <= 8 * WINDOW_NODES:
        return np.zeros(cells.size, bool)
    nodes, on = exact.nodes_needed(priors, exact.trials_on(cells)), cells.on[:: 1 + len(cells.on) // 4096]
    whole, windowed = ((on @ np.log2(x)).max(0).clip(max=200) for x in (nodes, np.minimum(nodes, WINDOW_NODES)))
    # Thousands of tables share an exact grid's table of powers, where each would need a window of its own.
    large = whole > np.maximum(windowed + 5, 14 if cells.size < 4096 else 18)
    slow = large.sum() * 2 ** whole.max() > _QUICK_WORK
    return (large & slow) | (nodes.max(0) > _SLOW_RULE)


class _Cases:
    """The data sets that no exact grid serves, each with a case for every choice of polarities that matters."""

    def __init__(
        self, wiring: Wiring, cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy, data_sets: np.ndarray
    ) -> None:
        self.wiring, self.priors, self.accuracy, self.data_sets = wiring, priors, accuracy, data_sets
        self.cells, self.unknown = cells.select(data_sets), unknown_polarities(wiring)
        self.peaks: Peaks | None = None
        if len(data_sets):
            _check_weights(wiring)
            if len(self.unknown) <= MAX_POLARITIES and not any(prior.is_boolean for prior in priors):
                self.peaks = find_peaks(wiring, self.cells, priors)
        self.found = _unknown(0 if self.peaks is None else len(self.peaks.data_set))

    def _goals(self, peaks: Peaks, method: int) -> np.ndarray:
        """A case that adds little need not be known well."""
        goal = self.accuracy.goal(method)
        return np.minimum(goal * np.exp(np.maximum(-peaks.log_share - 3, 0)), max(goal, 0.3))

    def _by_data_set(self, peaks: Peaks) -> Integrals:
        first = np.searchsorted(peaks.data_set, np.arange(self.cells.size))
        logs, errors = np.nan_to_num(self.found.log_evidence), self.found.error
        total = np.logaddexp.reduceat(logs, first)
        error = np.add.reduceat(np.maximum(np.exp(logs - total[peaks.data_set]), 1e-300) * errors, first)
        return Integrals(total - len(self.unknown) * math.log(2), error, np.maximum.reduceat(self.found.method, first))

    def on_windows(self) -> Integrals:
        if (peaks := self.peaks) is None:
            return _unknown(self.cells.size)
        goals, seed, work = self._goals(peaks, ADAPTIVE), self.accuracy.seed, self.accuracy.work(ADAPTIVE)
        values, errors = adaptive.log_evidence(self.wiring, self.cells, self.priors, peaks, goals, seed, work)
        # Lattices that disagree this much have barely met the posterior, and their spread says little.
        self.found = Integrals(values, np.where(errors < 1, errors, np.inf), np.full(len(goals), ADAPTIVE))
        return self._by_data_set(peaks)

    def sample(self, errors: np.ndarray) -> Integrals:
        """Those whose `errors` so far are more than a sampler could reach."""
        result, goal = _unknown(self.cells.size), self.accuracy.goal(SAMPLED)
        seed, work, wanted = self.accuracy.seed, self.accuracy.work(SAMPLED), errors > max(goal, 1e-3)
        doubtful = np.zeros(self.cells.size, bool)
        if (peaks := self.peaks) is not None and wanted.any() and all(prior.ends is None for prior in self.priors):
            from nlj.integration import importance  # SciPy takes a while to import

            goals, coins = self._goals(peaks, SAMPLED), peaks._replace(generative=peaks.generative[:, self.unknown])
            for case in np.flatnonzero(wanted[peaks.data_set] & peaks.alone & (self.found.error > goals)):
                target, peak = self._target(peaks.data_set[case]), coins.select(slice(case, case + 1))
                value, error, trusted = importance.log_evidence(target, self.priors, peak, goals[case], seed, work)
                if trusted or self.found.error[case] == np.inf:
                    self.found.improve(np.array([case]), _sampled(value, error))
                    doubtful[peaks.data_set[case]] |= not trusted and peaks.log_share[case] > -8
            result = self._by_data_set(peaks)
        poor = np.minimum(errors, result.error) > max(10 * goal, 0.1)
        for data_set in np.flatnonzero(wanted & (doubtful | poor)).tolist():
            target, has_answer = self._target(data_set), min(errors[data_set], result.error[data_set]) < 1
            if not (has_answer and tempering.least_work(target, len(self.unknown)) > work):
                found = _tempered(target, self.priors, len(self.unknown), goal, seed, work)
                result.log_evidence[data_set], result.error[data_set], result.method[data_set] = *found, SAMPLED
        return result

    def _target(self, data_set: int) -> sampled.Target:
        return sampled.target_of(self.wiring, self.cells.select(slice(data_set, data_set + 1)))


def _tempered(
    target: sampled.Target, priors: tuple[Prior, ...], coins: int, goal: float, seed: int, work: float
) -> tuple[float, float]:
    if (least := tempering.least_work(target, coins)) > _MAX_TEMPERING_WORK:
        raise TooLargeError(
            f"this posterior has no one top to sample around, and tempering it needs {least:.1e} evaluations; the "
            f"limit is {_MAX_TEMPERING_WORK:.1e}. Smooth priors and known polarities are far quicker"
        )
    value, error = tempering.log_evidence(target, priors, coins, goal, seed, work)
    if value < -1e30:
        raise ConvergenceError("no weights that the prior allows were found to fit every row: try logical(0.99)")
    return value, error


def _unknown(size: int) -> Integrals:
    return Integrals.exactly(np.full(size, np.nan))


def _sampled(value: float, error: float) -> Integrals:
    return Integrals(np.array([value]), np.array([error]), np.array([SAMPLED]))


def _check_weights(wiring: Wiring) -> None:
    if len(wiring.features) > MAX_WEIGHTS:
        raise TooLargeError(
            f"there are {len(wiring.features):,} weights; where no exact grid reaches, the limit is {MAX_WEIGHTS:,}"
        )


def integrate_linear(wiring: Wiring, cells: Cells, accuracy: Accuracy) -> Integrals:
    """The linear rival. A sampler finds its prior's normaliser as the same integral with no data."""
    result, unknown = Integrals.exactly(linear.log_evidence(wiring, cells)), len(unknown_polarities(wiring))
    for data_set in np.flatnonzero(result.error):
        _check_weights(wiring)
        if unknown > MAX_LINEAR_POLARITIES:
            raise TooLargeError(
                f"there are {unknown} unknown polarities; a linear model of this size can have {MAX_LINEAR_POLARITIES}"
            )
        own, priors, parts = cells.select(slice(data_set, data_set + 1)), (Prior(),) * len(wiring.features), []
        options = 0, accuracy.goal(SAMPLED) / math.sqrt(2), accuracy.seed, accuracy.work(SAMPLED) / 2**unknown
        for generative in polarities(wiring):
            (value, error), (volume, its_error) = (
                _tempered(sampled.linear_target(counts, generative), priors, *options)
                for counts in (own, Cells(own.on, 0 * own.events, 0 * own.trials))
            )
            parts.append(_sampled(value - volume - unknown * math.log(2), math.hypot(error, its_error)))
        result.improve(np.array([data_set]), added(parts))
    return result
