"""The routes past an exact grid, each tried where the one before falls short: windows, importance, tempering."""

import math

import numpy as np

from nlj.data.cells import Cells
from nlj.errors import ConvergenceError, TooLargeError
from nlj.integration import adaptive, sampled, tempering
from nlj.integration.peaks import MAX_POLARITIES, Peaks, find_peaks, polarities, unknown_polarities
from nlj.integration.results import ADAPTIVE, SAMPLED, Accuracy, Integrals, added, rounding
from nlj.model.priors import Prior
from nlj.model.wiring import Wiring

MAX_WEIGHTS = 1000
"""Laplace's approximation is a dense matrix."""
MAX_LINEAR_POLARITIES = 6
MAX_TEMPERING_WORK = 2**38


class Cases:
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
        seed, work, wanted = (
            self.accuracy.seed,
            self.accuracy.work(SAMPLED),
            errors > max(goal, 1e-3) + 4 * rounding(self.cells),
        )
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
        return result._replace(error=np.maximum(result.error, rounding(self.cells)))

    def _target(self, data_set: int) -> sampled.Target:
        return sampled.target_of(self.wiring, self.cells.select(slice(data_set, data_set + 1)))


def _tempered(
    target: sampled.Target, priors: tuple[Prior, ...], coins: int, goal: float, seed: int, work: float
) -> tuple[float, float]:
    if (least := tempering.least_work(target, coins)) > MAX_TEMPERING_WORK:
        raise TooLargeError(
            f"this posterior has no one top to sample around, and tempering it needs {least:.1e} evaluations; the "
            f"limit is {MAX_TEMPERING_WORK:.1e}. Smooth priors and known polarities are far quicker"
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


def sample_linear(wiring: Wiring, cells: Cells, accuracy: Accuracy) -> Integrals:
    """The linear rival on one data set. Its prior's normaliser is the same integral with no data."""
    _check_weights(wiring)
    if (unknown := len(unknown_polarities(wiring))) > MAX_LINEAR_POLARITIES:
        raise TooLargeError(
            f"there are {unknown} unknown polarities; a linear model of this size can have {MAX_LINEAR_POLARITIES}"
        )
    priors, parts = (Prior(),) * len(wiring.features), []
    options = 0, accuracy.goal(SAMPLED) / math.sqrt(2), accuracy.seed, accuracy.work(SAMPLED) / 2**unknown
    for generative in polarities(wiring):
        (value, error), (volume, its_error) = (
            _tempered(sampled.linear_target(counts, generative), priors, *options)
            for counts in (cells, Cells(cells.on, 0 * cells.events, 0 * cells.trials))
        )
        parts.append(_sampled(value - volume - unknown * math.log(2), math.hypot(error, its_error)))
    return added(parts)
