"""Correlations of several theories with the same mean ratings, with intervals for each and for their differences.

An interval has two parts, which add in squares on each side (Zou 2007). The choice of conditions gives Student's
interval for Fisher's z = artanh r, with the jackknife's variance. The choice of people gives the percentiles of a
multiplier bootstrap. Noise that is new in each condition would count in both, so it is taken out of the second.
"""

from typing import NamedTuple

import numpy as np

from nlj.judgments.conditions import PersonRatings
from nlj.util.blocks import block_length, even_length, places

RESAMPLES = 2000
_BLOCK = 2**22
"""Random numbers at once."""
_DOWN_AND_UP = np.array([[-1], [1]])
_LARGEST_R = 1 - 1e-15
_SAME_THEORY = 1e-9
"""Two theories are one if their z differs by less than this in every replicate."""
_FLAT = 1e-24
"""A variance under this share of the mean square is rounding."""
_LOST_DEGREES = 3
"""The transform's a, b and γ."""


class Intervals(NamedTuple):
    """One entry a theory."""

    r: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    difference: np.ndarray
    """Each theory's difference from the highest r."""
    difference_lower: np.ndarray
    difference_upper: np.ndarray


class Sample(NamedTuple):
    """The conditions that a score covers."""

    rating: np.ndarray
    kept: np.ndarray
    """`[replicate, condition]`: first all conditions, then each of the jackknife's samples."""
    direction: np.ndarray
    answers: PersonRatings | None


def _standardised(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred and of unit length along the last axis, or NaN if constant; and the length before."""
    mean = (weights * values).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
    centred = weights * (values - mean)
    squares = (centred**2).sum(-1, keepdims=True)
    length = np.sqrt(np.where(squares > _FLAT * mean**2 * weights.shape[-1], squares, np.nan))
    return centred / length, length


def correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pearson's, along the last axis, over the entries that have a weight of 1."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return (_standardised(x, weights)[0] * _standardised(y, weights)[0]).sum(-1).clip(-1, 1)


def intervals(replicates: np.ndarray, values: np.ndarray, sample: Sample, level: float, seed: int) -> Intervals:
    """From each theory's correlations `[theory, replicate]`, and its `values[theory, condition]` in the first."""
    r, tail = replicates[:, 0], (1 + level) / 2
    best = int(np.nan_to_num(r, nan=-np.inf).argmax())
    with np.errstate(invalid="ignore", divide="ignore"):
        of_r, of_difference = _reach_of_conditions(_fisher(replicates), best, tail)
        if sample.answers is not None:
            # On the scale of r, where noise takes about the same from every sample; on that of z it would hide people.
            resampled = _resampled(values, sample, sample.answers, np.random.default_rng(seed))
            degrees = len(np.unique(sample.answers.person)) - 1
            of_r = np.hypot(of_r, _reach_of_people(resampled, tail, degrees))
            differences = resampled - resampled[:, best, None]
            of_difference = np.hypot(of_difference, _reach_of_people(differences, tail, degrees))
    lower, upper = (r[None] + _DOWN_AND_UP * of_r).clip(-1, 1)
    return Intervals(r, lower, upper, r - r[best], *(r[None] - r[best] + _DOWN_AND_UP * of_difference))


def _fisher(r: np.ndarray) -> np.ndarray:
    return np.arctanh(r.clip(-_LARGEST_R, _LARGEST_R))


def _student(degrees: float, tail: float) -> float:
    from scipy.special import stdtrit

    return stdtrit(max(degrees, 1), tail)


def _reach_of_conditions(z: np.ndarray, best: int, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """`[down or up, theory]`: of r, and of r less the best theory's. From `z[theory, replicate]`."""
    # A theory that is constant but for one condition has no correlation without it.
    whole = z[:, 0]
    left_out = np.nan_to_num(z[:, 1:])
    size = z.shape[1] - 1
    moves = (left_out - left_out.mean(1, keepdims=True)) * np.sqrt((size - 1) / size)
    error = np.sqrt((moves**2).sum(1))
    of_z = _student(size - _LOST_DEGREES, tail) * error
    of_r = abs(np.tanh(whole[None] + _DOWN_AND_UP * of_z[None]) - np.tanh(whole[None]))
    alike = np.nan_to_num(moves @ moves[best] / (error * error[best])).clip(-1, 1)[None]
    of_best = of_r[::-1, best, None]
    of_difference = np.sqrt(np.maximum(of_r**2 + of_best**2 - 2 * alike * of_r * of_best, 0))
    return of_r, of_difference * (abs(z - z[best]).max(1) > _SAME_THEORY)[None]


def _reach_of_people(resampled: np.ndarray, tail: float, degrees: int) -> np.ndarray:
    """`[down or up, theory]`: how much farther a statistic of `_resampled` goes with people than with noise alone."""
    centre = np.median(resampled[1], axis=1)[None]
    tails = [1 - tail, tail]
    whole, seen = ((_DOWN_AND_UP * (np.quantile(x, tails, axis=1) - centre)).clip(0) for x in resampled)
    return np.sqrt(np.maximum(whole**2 - seen**2, 0)) * _student(degrees, tail) / _student(np.inf, tail)


def _resampled(values: np.ndarray, sample: Sample, answers: PersonRatings, rng: np.random.Generator) -> np.ndarray:
    """`[2, theory, sample]`: r with people weighted at random, and with only the noise that the jackknife has seen."""
    from scipy.sparse import csr_array

    person = np.unique(answers.person, return_inverse=True)[1]
    condition = answers.condition
    n = np.bincount(condition)[condition]
    pull = answers.deviation / np.sqrt(n * np.maximum(n - 1, 1))
    pulls = csr_array((pull, (condition, person)))
    # The jackknife sees each person's pulls on one direction's means, less their average there.
    variance = np.bincount(condition, pull**2)
    for direction in np.unique(sample.direction):
        members = sample.direction == direction
        average = pulls.T @ (members / (size := members.sum()))
        centred = variance - 2 * pulls @ average + average @ average
        variance = np.where(members, centred.clip(0) * size / (size - 1), variance)

    everywhere, found = sample.kept[:1], []
    theories = _standardised(values, everywhere)[0]
    for samples in places(RESAMPLES, even_length(RESAMPLES, block_length(max(pulls.shape), _BLOCK))):
        of_people = (pulls @ rng.standard_normal((pulls.shape[1], len(samples)))).T
        of_noise = np.sqrt(variance) * rng.standard_normal(of_people.shape)
        found.append([theories @ _standardised(sample.rating + x, everywhere)[0].T for x in (of_people, of_noise)])
    return np.concatenate(found, axis=-1)
