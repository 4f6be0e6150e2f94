"""The marginal likelihood of a block that has unknown values: on an exact grid if it is small, and else by sampling.

Its likelihood is still a polynomial in the weights. But the sum over completions ties all of them together, so the grid
is a full product, with nothing to eliminate.
"""

import math

import numpy as np

from nlj.data.blocks import Completions
from nlj.inference import laplace
from nlj.inference.exact import nodes_needed
from nlj.inference.results import EXACT, SAMPLED, Accuracy, Integrals
from nlj.inference.sampling import Sampling
from nlj.kernels.backend import Number, block_entries, bucket, in_threads, is_small, run
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.circuit import Weights
from nlj.kernels.completions import Incomplete
from nlj.kernels.gates import with_true_zeros
from nlj.model.priors import Prior
from nlj.model.structure import Structure

_MAX_NODES = 2048
_SHARE_OF_EXACT_WORK = 1 / 4
"""A sampler is quick on so few weights, so a grid gives way sooner than it does to windows."""
_DATA_SETS_IN_A_CELL = 20
"""So many more data sets at one point are as much work as one more cell."""


def integrate(structure: Structure, counts: Completions, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    likelihood, result = counts.likelihood(), Integrals.exactly(np.where(counts.impossible(structure), -np.inf, np.nan))
    nodes, budget = nodes_needed(priors, _degrees(likelihood)), accuracy.work(EXACT) * _SHARE_OF_EXACT_WORK
    log_points = np.where(nodes.max(0, initial=0) > _MAX_NODES, np.inf, np.log(nodes).sum(0))

    def on_grids(data_sets: np.ndarray) -> None:
        """One grid, unless it would be far larger than the smaller data sets need."""
        sizes = nodes[:, data_sets].max(1).astype(int).tolist()
        if (
            len(data_sets) > 1
            and math.prod(sizes)
            > 4 * np.exp(log_points[data_sets[len(data_sets) // 2 - 1]]) + budget / 64 / likelihood.work()
        ):
            for half in np.array_split(data_sets, 2):
                on_grids(half)
        else:
            result.log_evidence[data_sets] = _on_grid(counts.select(data_sets).likelihood(), priors, sizes)
            result.error[data_sets] = 0

    is_quick = (log_points + math.log(likelihood.work()) <= math.log(budget)) & (result.error > 0)
    if len(quick := np.flatnonzero(is_quick)):
        on_grids(quick[np.argsort(log_points[quick], kind="stable")])
    if len(rough := np.flatnonzero(result.error > 0)):
        can_list = laplace.can_list_modes(structure, priors)
        modes = laplace.gaussians(structure, counts.select(rough).likelihood(), priors) if can_list else None
        for place, data_set in enumerate(rough[:, None]):
            own, its_modes = counts.select(data_set).likelihood(), modes and modes.select(modes.data_set == place)
            value, error = Sampling(structure, own, priors, its_modes, accuracy, len(rough)).log_evidence()
            result.improve(data_set, Integrals(np.array([value]), np.array([error]), np.array([SAMPLED])))
    return result._replace(log_evidence=with_true_zeros(result.log_evidence))


def _degrees(likelihood: Incomplete) -> np.ndarray:
    """`[weight, data set]`: the most trials on which its features can be on."""
    counts, known = likelihood.counts.events[0], likelihood.counts.misses[0]
    if likelihood.apart is None:
        features = np.ones(likelihood.features) if likelihood.ties is None else likelihood.ties.shares.sum(0)
        return features[:, None] * likelihood.trials()[None]
    on = np.tile(likelihood.parts[0].on[..., 0].T, (2, 1))
    on = on if likelihood.ties is None else on @ likelihood.ties.shares
    most = np.concatenate([each.max(0) for each in likelihood.by_size(likelihood.outcomes @ on)])
    return on.T @ known + most.T @ counts


def _on_grid(likelihood: Incomplete, priors: tuple[Prior, ...], sizes: list[int]) -> np.ndarray:
    rules = [np.stack(prior.rule(size)) for prior, size in zip(priors, sizes, strict=True)]
    points, work = math.prod(sizes), likelihood.work() * (1 + likelihood.size / _DATA_SETS_IN_A_CELL / 8)
    block = min(points, bucket(max(64, int(block_entries() / 2 / max(likelihood.work(), likelihood.size)))))
    small = is_small(points * work, compiles=2)

    def of_block(start: int) -> np.ndarray:
        places = start + np.arange(block)
        nodes = np.unravel_index(places.clip(max=points - 1), sizes) if sizes else ()
        chosen = np.reshape([rule[:, own] for rule, own in zip(rules, nodes, strict=True)], (-1, 3, block))
        log_mass = np.where(places < points, chosen[:, 2].sum(0), -np.inf)
        return run(_log_sum, small, likelihood, chosen[:, 0], chosen[:, 1], log_mass)

    return log_sum_exp(np.array(in_threads(of_block, range(0, points, block))), 0)


def _log_sum(likelihood: Incomplete, p: Number, q: Number, log_mass: Number) -> Number:
    """`[data set]`, over the points of one block."""
    of_components, of_outcomes = likelihood.log_factors(Weights.of(p, q))
    counts, known = likelihood.counts.events[0], likelihood.counts.misses[0]
    return log_sum_exp(counts.T @ of_components + known.T @ of_outcomes + log_mass[None], 1)
