"""Mayrhofer et al.'s (2008) design and its analysis: does a rating follow effects of the same colour more than others?

A ratings table has the columns `participant`, `cause` (0 or 1), `same` and `other` (how many effects of the target's
colour and of the other colour are present) and `rating`.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nlj.data.table import Data, Table
from nlj.errors import InputError

FACTORS = ("same", "other")
_COLUMNS = ("participant", "cause", *FACTORS, "rating")
_MOST_LEVELS = 20


@dataclass(frozen=True)
class VarianceRatio:
    ratio: float
    """The variance of the ratings that `same` explains, over that which `other` explains."""
    p_value: float
    """How often the ratio is at least this large when the two factors are exchangeable."""
    samples: int


def simulate_ratings(
    probabilities: ArrayLike, participants: int = 60, *, noise: float = 1.5, bias: float = 1.0, seed: int = 0
) -> pd.DataFrame:
    """Whole ratings from 0 to 10 in the paper's block design.

    For each state of the cause a participant rates three of the nine cells, with each level of each factor once, and
    three participants in a row make one full set.

    Args:
        probabilities: `[cause, same, other]`, of shape (2, 3, 3): a tenth of the mean rating.
        noise, bias: standard deviations, in rating points, of each rating and of each participant's own offset.
    """
    means = np.asarray(probabilities, float)
    if means.shape != (2, 3, 3) or not ((means >= 0) & (means <= 1)).all():
        raise InputError("probabilities must be from 0 to 1, with the shape (2, 3, 3): cause, same, other")
    if participants < 3 or participants % 3 or not (noise >= 0 and bias >= 0):
        raise InputError("participants must be a multiple of 3, and noise and bias at least 0")
    rng = np.random.default_rng(seed)
    participant, cause, same = np.indices((participants, 2, 3)).reshape(3, -1)
    slope = rng.choice([1, 2], (participants // 3, 2))[participant // 3, cause]  # either of the two Latin squares
    other = (slope * same + participant) % 3
    ratings = 10 * means[cause, same, other] + rng.normal(0, bias, participants)[participant]
    ratings = np.clip(np.round(ratings + rng.normal(0, noise, len(ratings))), 0, 10).astype(int)
    return pd.DataFrame(dict(zip(_COLUMNS, (participant + 1, cause, same, other, ratings), strict=True)))


def main_effects(ratings: Data) -> pd.DataFrame:
    """The mean rating at each level of each factor, with the other factor's levels weighted equally.

    Returns:
        One row for each `cause`, `factor` and `level`, with its mean `rating`.
    """
    cells = _read(ratings, _COLUMNS[1:]).groupby(["cause", *FACTORS]).rating.mean()
    for cause, table in cells.groupby("cause"):
        for levels in product(*(table.index.unique(factor) for factor in FACTORS)):
            if (cause, *levels) not in cells.index:
                raise InputError(f"there is no rating with cause {cause}, same {levels[0]} and other {levels[1]}")
    means = {factor: cells.groupby(["cause", factor]).mean().rename_axis(["cause", "level"]) for factor in FACTORS}
    effects = pd.concat(means, names=["factor"]).reset_index()
    return effects.sort_values("cause", kind="stable", ignore_index=True)[["cause", "factor", "level", "rating"]]


def variance_ratio_test(ratings: Data, *, cause: int = 1, samples: int = 10_000, seed: int = 0) -> VarianceRatio:
    """The paper's one-sided bootstrap test that `same` explains more variance than `other`.

    A sample draws participants with replacement, and swaps the two factors of each draw with probability ½. Effects are
    fitted by least squares within participants: a sample is not balanced, and plain means would confound the factors.
    """
    if not 1 <= samples <= 10**7:
        raise InputError(f"samples must be from 1 to 10,000,000, not {samples}")
    rows = _read(ratings, _COLUMNS)
    rows = rows[rows.cause == cause]
    levels = np.unique(rows[list(FACTORS)])
    if not 2 <= len(levels) <= _MOST_LEVELS or any(rows[factor].nunique() < len(levels) for factor in FACTORS):
        raise InputError(f"with cause {cause}, same and other must have the same levels, from 2 to {_MOST_LEVELS}")
    person, people = pd.factorize(rows.participant)
    # Orthonormal contrasts: a factor's variance is then the sum of its squared coefficients.
    contrasts = np.linalg.qr(np.eye(len(levels)) - 1 / len(levels))[0][:, :-1]
    coded = [contrasts[np.searchsorted(levels, rows[factor])] for factor in FACTORS]
    values = pd.DataFrame(np.column_stack([*coded, rows.rating]))
    values = (values - values.groupby(person).transform("mean")).to_numpy()
    width = 2 * (len(levels) - 1)
    moments = np.zeros((len(people), width + 1, width + 1))
    np.add.at(moments, person, values[:, :, None] * values[:, None])
    swap = [*np.roll(np.arange(width), width // 2), width]
    either_way = np.concatenate([moments, moments[:, swap][:, :, swap]]).reshape(2 * len(people), -1)

    def variances(summed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ridge = 1e-9 * np.eye(width)  # a rare sample confounds the factors completely
        effects = np.linalg.solve(summed[:, :width, :width] + ridge, summed[:, :width, width:])
        same, other = (effects**2).reshape(len(summed), 2, -1).sum(2).T
        return same, other

    if np.linalg.matrix_rank(moments.sum(0)[:width, :width]) < width:
        raise InputError("same and other are confounded within participants, so their effects cannot be told apart")
    (same,), (other,) = variances(moments.sum(0, keepdims=True))
    rng, as_large, together = np.random.default_rng(seed), 0, max(1, 2**22 // max(either_way.shape))
    for start in range(0, samples, together):
        size = min(together, samples - start)
        drawn = rng.integers(0, len(either_way), (size, len(people))) + len(either_way) * np.arange(size)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=size * len(either_way)).reshape(size, -1)
        first, second = variances((counts @ either_way).reshape(size, width + 1, width + 1))
        as_large += int((first * other >= second * same * (1 - 1e-9)).sum())
    with np.errstate(divide="ignore", invalid="ignore"):
        return VarianceRatio(float(same / other), (as_large + 1) / (samples + 1), samples)


def _read(ratings: Data, names: tuple[str, ...]) -> pd.DataFrame:
    table = Table.read(ratings, names).complete(names)
    columns = {factor: table[factor].counts().astype(int) for factor in FACTORS}
    columns["cause"] = table["cause"].binary().astype(int)
    if "participant" in names:
        columns["participant"] = table["participant"].levels[0]
    return pd.DataFrame({**columns, "rating": table["rating"].numbers()})
