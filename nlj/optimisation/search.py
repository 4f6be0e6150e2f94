"""The best weights and polarities of each data set, from as many starts as the problem needs."""

from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.kernels.gates import Gate, is_generative
from nlj.model.priors import Beta
from nlj.model.wiring import Wiring
from nlj.optimisation.likelihoods import Likelihood, OnCells
from nlj.optimisation.newton import LOW, Maximum, Objective, maximise, with_pseudo_counts

STARTS = 16
_EVERY_POLARITY = 5
SAME_VALUE = 1e-8
"""Log-likelihoods this close are equal."""


class Best(NamedTuple):
    """Arrays with one row a data set."""

    weights: np.ndarray
    generative: np.ndarray
    log_likelihood: np.ndarray
    converged: np.ndarray
    least: np.ndarray
    """The least value of each weight among the starts that reached the top."""
    most: np.ndarray


def is_concave(wiring: Wiring) -> bool:
    return wiring.is_sum and set(wiring.gate) == {Gate.OR}


def is_flat(prior: Beta) -> bool:
    return bool(np.all((prior.a == 1) & (prior.b == 1)))


def objective_of(likelihood: Likelihood, generative: np.ndarray, data_sets: np.ndarray) -> Objective:
    return lambda weights, problems: likelihood(weights, generative[problems], data_sets[problems])


def search(likelihood: Likelihood, wiring: Wiring, prior: Beta, seed: int, known: np.ndarray | None) -> Best:
    """The prior's shapes may be one a weight. `known` is one good start, in place of the usual ones."""
    rng, gates, features = np.random.default_rng(seed), np.array(wiring.gate), len(wiring.features)
    unknown = np.flatnonzero(gates == Gate.EITHER)
    starts = 1 if is_concave(wiring) or known is not None else max(STARTS, 4 * 2 ** min(len(unknown), _EVERY_POLARITY))
    polarities = np.tile(is_generative(gates), (starts, 1))
    every = np.resize(list(product((True, False), repeat=min(len(unknown), _EVERY_POLARITY))), (starts, len(unknown)))
    polarities[:, unknown] = every if len(unknown) <= _EVERY_POLARITY else rng.random(every.shape) < 0.5
    # The first start is a noisy-OR's; the others spread from there over the whole box.
    start = likelihood.first_guess()[:, None]
    if isinstance(likelihood, OnCells):
        spread = np.linspace(0, 1, starts)[None, :, None]
        start = (1 - spread) * start + spread * likelihood.random_starts(rng, starts)[None]
    generative, data_sets = np.tile(polarities, (likelihood.size, 1)), np.repeat(np.arange(likelihood.size), starts)

    def climb(weights: np.ndarray, rows: np.ndarray | slice) -> Maximum:
        objective = with_pseudo_counts(
            objective_of(likelihood, generative[rows], data_sets[rows]), prior.a - 1, prior.b - 1
        )
        return maximise(objective, weights, interior=bool(np.all((prior.a > 1) & (prior.b > 1))))

    weights, (value, *_), converged = climb((start if known is None else known).reshape(-1, features), slice(None))
    if len(unknown) > _EVERY_POLARITY:
        # A gate whose weight went to 0 has the wrong polarity, or none: turn it over, while that helps.
        operand = np.array(wiring.feature)[unknown]
        while len(rows := np.flatnonzero((idle := (weights[:, operand] <= LOW) & (operand >= 0)).any(1))):
            generative[np.ix_(rows, unknown)] ^= idle[rows]
            again = climb(weights[rows], rows)
            gained = (again.at.value > value[rows] + SAME_VALUE).any()
            weights[rows], value[rows], converged[rows] = again.weights, again.at.value, again.converged
            if not gained:
                break

    by_set = value.reshape(-1, starts)
    at_top = by_set > by_set.max(1, keepdims=True) - SAME_VALUE
    winner = np.arange(likelihood.size) * starts + (at_top * (1 + converged.reshape(-1, starts))).argmax(1)
    rivals = np.where(at_top[..., None], weights.reshape(-1, starts, features), weights[winner, None])
    best, signs, log_likelihood = weights[winner], generative[winner], value[winner]
    if not is_flat(prior):
        log_likelihood = likelihood(best, signs, np.arange(likelihood.size)).value
    return Best(best, signs, log_likelihood, converged[winner], rivals.min(1), rivals.max(1))
