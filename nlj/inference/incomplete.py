"""The marginal likelihood of a block that has unknown values: on an exact grid if it is small, and else by sampling.

Its likelihood is still a polynomial in the weights. But the sum over completions ties all of them together, so the grid
is a full product, with nothing to eliminate:

    P(data) = Σ over the points ω of a Gauss grid of mass(ω) Π over components of (Σ over completions P(completion | ω))
"""

import math
from collections.abc import Iterator

import numpy as np

from nlj.dataset.entangled import Completions
from nlj.inference.optimise import laplace
from nlj.inference.quadrature.exact import nodes_needed
from nlj.inference.results import EXACT, SAMPLED, Accuracy, Integrals
from nlj.inference.sampling.samplers import Sampling
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import with_true_zeros
from nlj.likelihood.incomplete import Incomplete
from nlj.model.priors import Prior
from nlj.model.structure import Structure
from nlj.util.backend import Number, in_threads, run
from nlj.util.blocks import block_length, bucket, slices
from nlj.util.costs import is_small
from nlj.util.sums import log_sum_exp

_MAX_NODES = 2048
_POLARITY = np.array([[0, 1], [1, 0], np.log([0.5, 0.5])])
_SHARE_OF_EXACT_WORK = 1 / 4
"""A sampler is quick on so few weights, so a grid gives way sooner than it does to windows."""
_DATA_SETS_IN_A_CELL = 160
"""So many more data sets at one point double its work."""
_MOST_WASTE, _NEGLIGIBLE_WORK = 4, 1 / 64
"""Data sets share a grid up to so many times the size that their median needs, plus this share of the budget."""
_LEAST_BLOCK = 64
"""A block has at least so many points."""


def integrate(structure: Structure, counts: Completions, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    likelihood = counts.likelihood()
    result = Integrals.exactly(np.where(counts.impossible(structure), -np.inf, np.nan))
    nodes = nodes_needed(priors, _degrees(likelihood))
    log_points = np.where(nodes.max(0, initial=0) > _MAX_NODES, np.inf, np.log(nodes).sum(0))
    unknown = len(structure.unknown)
    most_points = accuracy.work(EXACT) * _SHARE_OF_EXACT_WORK / likelihood.work() / 2.0**unknown

    quick = np.flatnonzero((log_points <= math.log(most_points)) & (result.error > 0))
    quick = quick[np.argsort(log_points[quick], kind="stable")]
    for data_sets, sizes in _grids(quick, nodes, _NEGLIGIBLE_WORK * most_points):
        result.log_evidence[data_sets] = _on_grid(counts.select(data_sets).likelihood(), priors, sizes, unknown)
        result.error[data_sets] = 0
    if len(rough := np.flatnonzero(result.error > 0)):
        result.improve(rough, _sampled(structure, counts.select(rough), priors, accuracy))
    return result._replace(log_evidence=with_true_zeros(result.log_evidence))


def _grids(data_sets: np.ndarray, nodes: np.ndarray, spare_points: float) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Runs of data sets, which come smallest first, each with the nodes for each weight of a grid that they share."""
    if not len(data_sets):
        return
    sizes = nodes[:, data_sets].max(1).astype(int).tolist()
    median_points = nodes[:, data_sets[len(data_sets) // 2 - 1]].prod(dtype=float)
    if len(data_sets) == 1 or math.prod(sizes) <= _MOST_WASTE * median_points + spare_points:
        yield data_sets, sizes
        return
    for half in np.array_split(data_sets, 2):
        yield from _grids(half, nodes, spare_points)


def _sampled(structure: Structure, counts: Completions, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    modes = None
    if laplace.can_list_modes(structure, priors):
        modes = laplace.gaussians(structure, counts.likelihood(), priors)
    values, errors = np.zeros((2, counts.size))
    for data_set in range(counts.size):
        likelihood = counts.select(np.array([data_set])).likelihood()
        own_modes = None if modes is None else modes.select(modes.data_set == data_set)
        sampling = Sampling(structure, likelihood, priors, own_modes, accuracy, counts.size, counts.swaps)
        values[data_set], errors[data_set] = sampling.log_evidence()
    return Integrals(values, errors, np.full(counts.size, SAMPLED))


def _degrees(likelihood: Incomplete) -> np.ndarray:
    """`[weight, data set]`: the most trials on which its features can be on."""
    counts, known = likelihood.counts.components, likelihood.counts.known
    if likelihood.stacking is None:
        features = np.ones(likelihood.features) if likelihood.ties is None else likelihood.ties.shares.sum(0)
        return features[:, None] * likelihood.trials()[None]
    on = np.tile(likelihood.parts[0].on[..., 0].T, (2, 1))
    on = on if likelihood.ties is None else on @ likelihood.ties.shares
    most = np.concatenate([each.max(0) for each in likelihood.by_size(likelihood.outcomes @ on)])
    return on.T @ known + most.T @ counts


def _on_grid(likelihood: Incomplete, priors: tuple[Prior, ...], sizes: list[int], unknown: int) -> np.ndarray:
    """`[data set]`. Each of so many `unknown` polarities is one more axis, like a weight that is 0 or 1."""
    rules = [np.stack(prior.rule(size)) for prior, size in zip(priors, sizes, strict=True)] + [_POLARITY] * unknown
    sizes = sizes + [2] * unknown
    points = math.prod(sizes)
    block = min(points, bucket(block_length(2 * max(likelihood.work(), likelihood.size), least=_LEAST_BLOCK)))
    work = likelihood.work() * (1 + likelihood.size / _DATA_SETS_IN_A_CELL)
    small = is_small(points * work, compiles=2)

    def of_block(some: slice) -> np.ndarray:
        places = some.start + np.arange(block)
        nodes = np.unravel_index(places.clip(max=points - 1), sizes) if sizes else ()
        chosen = np.reshape([rule[:, own] for rule, own in zip(rules, nodes, strict=True)], (-1, 3, block))
        p, q, log_masses = chosen.swapaxes(0, 1)
        log_mass = np.where(places < points, log_masses.sum(0), -np.inf)  # the last block is padded
        weights = len(priors)
        return run(_log_sum, small, likelihood, p[:weights], q[:weights], p[weights:], log_mass)

    return log_sum_exp(np.array(in_threads(of_block, slices(points, block))), 0)


def _log_sum(likelihood: Incomplete, p: Number, q: Number, polarities: Number, log_mass: Number) -> Number:
    """`[data set]`, over the points of one block."""
    of_components, of_outcomes = likelihood.log_factors(Weights.of(p, q), polarities)
    counts, known = likelihood.counts.components, likelihood.counts.known
    return log_sum_exp(counts.T @ of_components + known.T @ of_outcomes + log_mass[None], 1)
