"""Mayrhofer et al.'s (2008) design and its analysis: does a rating follow effects of the same colour more than others?

A ratings table has the columns `participant`, `cause` (0 or 1), `same` and `other` (how many effects of the target's
colour and of the other colour are present) and `rating`.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from nlj.io.files import File
from nlj.io.table import Data, Marks, Table
from nlj.util.blocks import block_length, slices
from nlj.util.errors import InputError, TooLargeError, check_seed
from nlj.util.limits import MAX_BOOTSTRAP_SAMPLES, MAX_SIMULATED_PARTICIPANTS
from nlj.util.progress import tracked

FACTORS = ("same", "other")
CELLS = pd.MultiIndex.from_product([range(2), range(3), range(3)], names=["cause", *FACTORS])
_COLUMNS = ("participant", *CELLS.names, "rating")
_TOP_RATING = 10
_MOST_LEVELS = 20
_BLOCK_ENTRIES = 2**22
_RIDGE = 1e-9
"""Added to the normal equations, since a rare sample confounds the factors completely."""
_SAME_RATIO = 1e-9


@dataclass(frozen=True)
class VarianceRatio:
    ratio: float
    """The variance of the ratings that `same` explains, over that which `other` explains."""
    p_value: float
    """How often the ratio is at least this large when the two factors are exchangeable."""
    samples: int


def simulate_ratings(
    probabilities: Any, participants: int = 60, *, noise: float = 1.5, bias: float = 1.0, seed: int = 0
) -> pd.DataFrame:
    """Whole ratings from 0 to 10 in the paper's block design.

    For each state of the cause a participant rates three of the nine cells, with each level of each factor once, and
    three participants in a row make one full set.

    Args:
        probabilities: a tenth of each cell's mean rating: an array `[cause, same, other]` of shape (2, 3, 3), or a
            table of `cause`, `same`, `other` and `probability`.
        noise, bias: standard deviations, in rating points, of each rating and of each participant's own offset.
    """
    check_seed(seed)
    is_table = isinstance(probabilities, str | os.PathLike | File | Mapping) or hasattr(probabilities, "columns")
    means = _read_cells(probabilities) if is_table else np.asarray(probabilities, float)
    if means.shape != CELLS.levshape or not ((means >= 0) & (means <= 1)).all():
        raise InputError("probabilities must be from 0 to 1, with the shape (2, 3, 3): cause, same, other")
    if participants < 3 or participants % 3 or not (0 <= noise < np.inf and 0 <= bias < np.inf):
        raise InputError("participants must be a multiple of 3, and noise and bias at least 0")
    if participants > MAX_SIMULATED_PARTICIPANTS:
        raise TooLargeError(f"{participants:,} participants are past the limit, {MAX_SIMULATED_PARTICIPANTS:,}")

    rng = np.random.default_rng(seed)
    participant, cause, same = np.indices((participants, 2, 3)).reshape(3, -1)
    slope = rng.choice([1, 2], (participants // 3, 2))[participant // 3, cause]  # either of the two Latin squares
    other = (slope * same + participant) % 3
    ratings = _TOP_RATING * means[cause, same, other]
    ratings += rng.normal(0, bias, participants)[participant]
    ratings += rng.normal(0, noise, len(ratings))
    ratings = ratings.round().clip(0, _TOP_RATING).astype(int)
    return pd.DataFrame(dict(zip(_COLUMNS, (participant + 1, cause, same, other, ratings), strict=True)))


def _read_cells(data: Data) -> np.ndarray:
    cells = _read(data, (*CELLS.names, "probability"), None).set_index(CELLS.names).probability
    if sorted(cells.index) != list(CELLS):
        raise InputError("the table needs 18 rows: one for each cause (0, 1), same (0, 1, 2) and other (0, 1, 2)")
    return cells.sort_index().to_numpy().reshape(CELLS.levshape)


def main_effects(ratings: Data, *, na: Marks = None) -> pd.DataFrame:
    """The mean rating at each level of each factor, with the other factor's levels weighted equally.

    Returns:
        One row for each `cause`, `factor` and `level`, with its mean `rating`.
    """
    cells = _read(ratings, _COLUMNS[1:], na).groupby(CELLS.names).rating.mean()
    for cause, table in cells.groupby("cause"):
        for levels in product(*(table.index.unique(factor) for factor in FACTORS)):
            if (cause, *levels) not in cells.index:
                raise InputError(f"there is no rating with cause {cause}, same {levels[0]} and other {levels[1]}")
    means = {factor: cells.groupby(["cause", factor]).mean().rename_axis(["cause", "level"]) for factor in FACTORS}
    effects = pd.concat(means, names=["factor"]).reset_index()
    return effects.sort_values("cause", kind="stable", ignore_index=True)[["cause", "factor", "level", "rating"]]


def variance_ratio_test(
    ratings: Data, *, cause: int = 1, samples: int = 10_000, seed: int = 0, na: Marks = None
) -> VarianceRatio:
    """The paper's one-sided bootstrap test that `same` explains more variance than `other`.

    A sample draws participants with replacement, and swaps the two factors of each draw with probability ½. Effects are
    fitted by least squares within participants: a sample is not balanced, and plain means would confound the factors.
    """
    check_seed(seed)
    if not 1 <= samples <= MAX_BOOTSTRAP_SAMPLES:
        raise InputError(f"samples must be from 1 to {MAX_BOOTSTRAP_SAMPLES:,}, not {samples}")
    rows = _read(ratings, _COLUMNS, na)
    moments = _moments(rows[rows.cause == cause], cause)
    (same,), (other,) = _variances(moments.sum(0, keepdims=True))

    people = len(moments)
    contrasts = moments.shape[1] - 1
    swap = [*np.roll(np.arange(contrasts), contrasts // 2), contrasts]
    either_way = np.concatenate([moments, moments[:, swap][:, :, swap]]).reshape(2 * people, -1)
    rng = np.random.default_rng(seed)
    at_once = block_length(max(either_way.shape), _BLOCK_ENTRIES)
    as_large = 0
    for some in tracked(slices(samples, at_once), "Resampling"):
        counts = _resample(rng, people, some.stop - some.start)
        of_same, of_other = _variances((counts @ either_way).reshape(-1, *moments.shape[1:]))
        as_large += int((of_same * other >= of_other * same * (1 - _SAME_RATIO)).sum())
    with np.errstate(divide="ignore", invalid="ignore"):
        return VarianceRatio(float(same / other), (as_large + 1) / (samples + 1), samples)


def _moments(rows: pd.DataFrame, cause: int) -> np.ndarray:
    """`[person, column, column]`: each person's ZᵀZ, where Z holds the contrasts of both factors and then the ratings,
    less that person's means. The contrasts are orthonormal, so a factor's variance is its sum of squared effects."""
    levels = np.unique(rows[list(FACTORS)])
    if not 2 <= len(levels) <= _MOST_LEVELS or any(rows[factor].nunique() < len(levels) for factor in FACTORS):
        raise InputError(f"with cause {cause}, same and other must have the same levels, from 2 to {_MOST_LEVELS}")
    person, people = pd.factorize(rows.participant)
    contrasts = np.linalg.qr(np.eye(len(levels)) - 1 / len(levels)).Q[:, :-1]
    coded = [contrasts[np.searchsorted(levels, rows[factor])] for factor in FACTORS]
    values = pd.DataFrame(np.column_stack([*coded, rows.rating]))
    centred = (values - values.groupby(person).transform("mean")).to_numpy()
    moments = np.zeros((len(people), centred.shape[1], centred.shape[1]))
    np.add.at(moments, person, centred[:, :, None] * centred[:, None])
    of_contrasts = moments.sum(0)[:-1, :-1]
    if np.linalg.matrix_rank(of_contrasts) < len(of_contrasts):
        raise InputError("same and other are confounded within participants, so their effects cannot be told apart")
    return moments


def _variances(moments: np.ndarray) -> np.ndarray:
    """`[factor, sample]`, from each sample's `_moments` summed over its people."""
    ridge = _RIDGE * np.eye(moments.shape[1] - 1)
    effects = np.linalg.solve(moments[:, :-1, :-1] + ridge, moments[:, :-1, -1:])
    return (effects**2).reshape(len(moments), len(FACTORS), -1).sum(2).T


def _resample(rng: np.random.Generator, people: int, samples: int) -> np.ndarray:
    """`[sample, person as they are and then swapped]`: how often each is drawn."""
    choices = 2 * people
    drawn = rng.integers(0, choices, (samples, people))
    places = drawn + choices * np.arange(samples)[:, None]
    return np.bincount(places.ravel(), minlength=samples * choices).reshape(samples, choices)


def _read(data: Data, names: tuple[str, ...], na: Marks) -> pd.DataFrame:
    """The last of the names is the column of numbers."""
    table = Table.read(data, names, na).by_case().complete(names)
    columns = {factor: table[factor].counts().astype(int) for factor in FACTORS}
    columns["cause"] = table["cause"].binary().astype(int)
    if "participant" in names:
        columns["participant"] = table["participant"].levels[0]
    return pd.DataFrame({**columns, names[-1]: table[names[-1]].numbers()})
