"""Which model for whom: random-effects model selection (Stephan et al. 2009; Rigoux et al. 2014).

Each person follows one model, drawn with the population's shares r ~ Dirichlet(1). The rival is that all follow the
same one. The usual variational bound is loose where models are alike, so a particle filter takes the people in turn.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.util.blocks import block_length, slices
from nlj.util.sums import log_sum_exp

_PARTICLES, _SWEEPS = 1000, 4
_GROWTH = 1.5
"""The particles are moved by Gibbs's sampler whenever the people so far have grown by this factor."""


class Shares(NamedTuple):
    probability: np.ndarray
    """`[person, model]`: that the person follows it."""
    share: np.ndarray
    """`[model]`, as are the limits of its interval."""
    lower: np.ndarray
    upper: np.ndarray
    probability_differ: float
    """That not all follow one model, from even odds. Models that the data cannot tell apart leave it near ½."""
    people_differ: bool
    """Whether that probability reaches the level."""


class ModelSelection(NamedTuple):
    shares: pd.DataFrame
    people: pd.DataFrame


def select(records: pd.DataFrame, models: list[str], populations: list[str], level: float = 0.95) -> ModelSelection:
    """From the `bic` of each person's records in turn, whose columns `models` name the same models in one order."""
    shares, probability = [], pd.Series(np.nan, records.index)
    for _, own in records.groupby(populations or np.zeros(len(records)), sort=False):
        names = own[[*populations, *models]].drop_duplicates()
        found = shares_of(own.bic.to_numpy(float).reshape(-1, len(names)) / -2, level)._asdict()
        probability[own.index] = found.pop("probability").ravel()
        shares.append(names.assign(**found))
    return ModelSelection(pd.concat(shares, ignore_index=True), records.assign(probability=probability))


def shares_of(log_evidence: np.ndarray, level: float = 0.95, seed: int = 0) -> Shares:
    """From `log_evidence[person, model]`. A person with a NaN says nothing about any model."""
    logs = np.where(np.isnan(log_evidence).any(1, keepdims=True), 0, log_evidence)
    logs = logs - logs.max(1, keepdims=True)
    likelihood, rng = np.exp(logs), np.random.default_rng(seed)
    people, models = logs.shape
    counts, if_differ, next_move = np.zeros((_PARTICLES, models)), 0.0, 2.0
    for person, own in enumerate(likelihood):
        joint = (counts + 1) / (person + models) * own[None]
        weights = joint.sum(1)
        if_differ += np.log(weights.mean())
        kept = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(_PARTICLES) + rng.random()) / _PARTICLES)
        kept = kept.clip(max=_PARTICLES - 1)
        counts = counts[kept] + rng.multinomial(1, joint[kept] / weights[kept, None])
        if person + 1 >= next_move:
            counts, _ = _assigned(_drawn_shares(counts, rng), likelihood[: person + 1], rng)
            next_move *= _GROWTH

    draws, probability = [], np.zeros(logs.shape)
    for _ in range(_SWEEPS):
        draws.append(_drawn_shares(counts, rng))
        counts, of_people = _assigned(draws[-1], likelihood, rng)
        probability += of_people / _SWEEPS
    lower, upper = np.quantile(np.concatenate(draws), [(1 - level) / 2, (1 + level) / 2], axis=0)
    if_alike = log_sum_exp(logs.sum(0), 0) - np.log(models)
    differ = float(np.exp(-np.logaddexp(0, if_alike - if_differ))) if min(people, models) > 1 else np.nan
    return Shares(probability, (probability.sum(0) + 1) / (people + models), lower, upper, differ, differ >= level)


def _drawn_shares(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gammas = rng.standard_gamma(counts + 1)
    return gammas / gammas.sum(1, keepdims=True)


def _assigned(shares: np.ndarray, likelihood: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For `shares[particle, model]`: a draw of how many people follow each model; and each person's probabilities."""
    counts, probability = np.zeros(shares.shape), np.empty(likelihood.shape)
    for some in slices(len(likelihood), block_length(shares.size)):
        own = likelihood[some]
        totals = shares @ own.T
        probability[some] = own * ((1 / totals).T @ shares) / len(shares)
        left = rng.random(totals.shape) * totals
        for model in range(shares.shape[1]):
            counts[:, model] += (left > 0).sum(1)  # those whose model is this one or a later one
            left -= np.outer(shares[:, model], own[:, model])
    return -np.diff(counts, axis=1, append=0), probability
