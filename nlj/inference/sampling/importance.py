"""Importance sampling of one case: P(data) is the mean of likelihood × prior / proposal over the proposal's draws.

The same draws feed an independence Metropolis–Hastings chain (Tierney 1994).
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from nlj.inference.optimise.laplace import Gaussians
from nlj.inference.quadrature.windows import log_fading
from nlj.inference.sampling.proposals import SLOTS, Proposal, Proposed, proposal_for
from nlj.inference.sampling.symmetry import Shares, Symmetry
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import Chance, with_true_zeros
from nlj.likelihood.protocol import Likelihood
from nlj.model.priors import Density
from nlj.util.backend import Number, namespace, put, run, uniforms, while_loop
from nlj.util.costs import IMPORTANCE_COMPILES, PRODUCTS_PER_WORK, PROPOSAL_WEIGHT_WORK, is_small
from nlj.util.sums import log_sum_exp

_SLOT_DRAWS = 128
_MOST_DRAWS = 2**20
_MIN_EFFICIENCY, _MAX_TAIL_SHAPE = 0.02, 0.6
_LEAST_VARIANCE, _VARIANCE_A_WEIGHT = 0.3, 0.02
"""The importances' usual relative variance, from which a job's size is foreseen."""
_TILTED_WEIGHTS, _PILOT_BATCH = range(10, 300), 2**31 - 1
"""With so many weights, a batch that no estimate uses tilts the proposal. Fewer gain little; more need more draws."""
_PARTS = 8
"""Uneven draws are split into so many, to see what a part misses of the whole."""
_ROUNDING_SHARE, _CHAIN_ROUNDING = 0.2, 2e-3
"""The most by which a draw's log-likelihood may be rounded: as a share of the evidence's goal, and in a chain."""
_CHAIN_BATCHES = 16
"""That a posterior usually takes, over all of its chains."""


class SampledEvidence(NamedTuple):
    log_evidence: float
    error: float
    efficiency: float
    """0 if the draws' weights are so uneven that the error is itself rough."""


class Sampler(NamedTuple):
    """An importance sampler for one case: a data set with its polarities."""

    likelihood: Likelihood
    density: Density
    proposal: Proposal
    polarities: np.ndarray
    shares: Shares | None
    """Under a symmetry, they confine it to its own modes."""

    @property
    def draws(self) -> int:
        """How many draws one batch has."""
        return len(self.proposal.origin) * SLOTS * _SLOT_DRAWS

    @property
    def work(self) -> float:
        """The work of one draw."""
        modes, size, _ = self.proposal.origin.shape
        return self.likelihood.work() + size * (PROPOSAL_WEIGHT_WORK + size / PRODUCTS_PER_WORK) * (1 + modes) / 2

    @classmethod
    def around(
        cls, modes: Gaussians, likelihood: Likelihood, density: Density, symmetry: Symmetry, seed: int
    ) -> "Sampler | None":
        """For the modes of one case. None if they have no proposal."""
        if (proposal := proposal_for(likelihood, modes, density)) is None:
            return None
        pilot = cls(likelihood, density, proposal, modes.polarities[0], symmetry.shares(modes))
        if len(density.a) not in _TILTED_WEIGHTS or proposal.atoms is not None:
            return pilot
        small = is_small(pilot.draws * pilot.work, IMPORTANCE_COMPILES, likelihood.suits_numpy)
        weights, logs = run(_weighted_draws, small, pilot, np.int64(seed), np.int64(_PILOT_BATCH), _CHAIN_ROUNDING)
        if not np.isfinite(logs).all():
            return pilot
        return pilot._replace(
            proposal=proposal_for(likelihood, modes, density, proposal.tilts(weights, logs)) or proposal
        )

    def log_evidence(self, goal: float, seed: int, most_work: float, like_cases: int = 1) -> SampledEvidence:
        """`like_cases` is how many such the whole job has."""
        most_batches = np.clip(most_work // (self.work * self.draws), 1, _MOST_DRAWS // self.draws)
        variance = _LEAST_VARIANCE + _VARIANCE_A_WEIGHT * len(self.density.a)
        expected = np.clip(variance / max(goal, 1e-9) ** 2, self.draws, most_batches * self.draws)
        small = is_small(like_cases * expected * self.work, IMPORTANCE_COMPILES, self.likelihood.suits_numpy)
        found = run(_until_precise, small, self, np.int64(seed), np.float64(goal), most_batches)
        return _estimate(found.log_importances[: found.batches].ravel(), seed)

    def chain(self, seed: int, length: int, efficiency: float) -> Iterator[np.ndarray]:
        """Batches `[draw, weight]` of the chain, thinned so that it seldom repeats."""
        rng = np.random.default_rng(seed)
        thin = int(np.ceil(2 / max(efficiency, _MIN_EFFICIENCY)))
        small = is_small(_CHAIN_BATCHES * length * thin * self.work, IMPORTANCE_COMPILES, self.likelihood.suits_numpy)
        current, height = None, -np.inf
        kept: list[np.ndarray] = []
        for batch in count():
            weights, logs = run(_weighted_draws, small, self, np.int64(seed), np.int64(batch), _CHAIN_ROUNDING)
            order = rng.permutation(len(logs)).tolist()
            allowances = rng.exponential(size=len(logs)).tolist()
            for turn, (draw, allowance) in enumerate(zip(order, allowances, strict=True)):
                if logs[draw] + allowance > height:
                    current, height = weights.p[:, draw], logs[draw]
                if turn % thin == thin - 1:
                    kept.append(np.array(current))
                if len(kept) == length:
                    yield np.array(kept)
                    kept = []


def _weighted_draws(sampler: Sampler, seed: Number, batch: Number, tolerance: Number) -> tuple[Weights, Number]:
    """One batch: `weights[weight, draw]`, and the log of each draw's importance, to within the `tolerance`."""
    likelihood, density, proposal, polarities, shares = sampler
    xp = namespace(proposal.origin)
    modes, size, _ = proposal.origin.shape
    draws = proposal.draw(uniforms(xp, seed, batch, (modes, SLOTS, size, _SLOT_DRAWS)))
    signs = xp.broadcast_to(polarities[:, None], (len(polarities), sampler.draws))
    log_likelihood = likelihood.value_within(tolerance, draws.weights, signs, xp.zeros(sampler.draws, int))
    log_prior = _log_prior(density, draws, has_atoms=proposal.atoms is not None)
    if shares is not None:
        log_prior += shares.log_share(draws.weights.p)
    return draws.weights, log_likelihood + log_prior - proposal.log_density(draws)


def _log_prior(density: Density, draws: Proposed, has_atoms: bool) -> Number:
    p, q, log_q, _ = draws.weights
    xp = namespace(p)
    prior = Density(*(field[:, None] for field in density))
    logs = prior.log_scale + (prior.a - 1) * xp.log(xp.maximum(p, 1e-300)) + (prior.b - 1) * log_q + prior.tilt * p
    if has_atoms:
        logs -= log_fading(Chance(p, q), prior.floor_at_zero, prior.floor_at_one)
        logs = xp.where(draws.is_zero, prior.log_zero, xp.where(draws.is_one, prior.log_one, logs))
    return logs.sum(0)


class _Sample(NamedTuple):
    batches: Number
    log_sum: Number
    """The log of the importances' sum; the next field is that of their squares."""
    log_sum_of_squares: Number
    log_importances: Number
    """`[batch, draw]`, with room for the most batches."""


def _until_precise(sampler: Sampler, seed: Number, goal: Number, most_batches: Number) -> _Sample:
    xp = namespace(goal)

    def is_rough(sample: _Sample) -> Number:
        draws = sample.batches * sampler.draws
        efficiency = xp.exp(2 * sample.log_sum - sample.log_sum_of_squares) / draws
        imprecise = (1 / efficiency - 1 > goal**2 * draws) & (efficiency > _MIN_EFFICIENCY / 2)
        return (sample.batches == 0) | (imprecise & (sample.batches < most_batches))

    def add(sample: _Sample) -> _Sample:
        _, logs = _weighted_draws(sampler, seed, sample.batches, _ROUNDING_SHARE * goal)
        return _Sample(
            sample.batches + 1,
            xp.logaddexp(sample.log_sum, log_sum_exp(logs, 0)),
            xp.logaddexp(sample.log_sum_of_squares, log_sum_exp(2 * logs, 0)),
            put(sample.log_importances, sample.batches, logs),
        )

    nothing = xp.full((), -np.inf)
    room = xp.zeros((_MOST_DRAWS // sampler.draws, sampler.draws))
    return while_loop(is_rough, add, _Sample(xp.zeros((), int), nothing, nothing, room))


def _estimate(log_importances: np.ndarray, seed: int) -> SampledEvidence:
    draws = len(log_importances)
    value = float(log_sum_exp(log_importances, 0) - np.log(draws))
    if with_true_zeros(log_importances.max()) == -np.inf:  # every draw was on point masses that rule the data out
        return SampledEvidence(value, np.inf, 0)
    variance = np.exp(log_importances - value).var()
    error = float(np.sqrt(variance / draws))
    efficiency = 1 / (1 + variance)
    if efficiency > _MIN_EFFICIENCY and _tail_shape(log_importances) < _MAX_TAIL_SHAPE:
        return SampledEvidence(value, error, efficiency)
    # What a part of the draws typically misses of the whole, the whole may well miss of the integral.
    parts = np.random.default_rng(seed).permutation(log_importances).reshape(_PARTS, -1)
    shortfall = value - (log_sum_exp(parts, 1) - np.log(draws / _PARTS)).mean()
    return SampledEvidence(value, 2 * float(np.hypot(error, shortfall)), 0)


def _tail_shape(log_weights: np.ndarray) -> float:
    """Hill's (1975) estimate. From ½ up the weights' variance is infinite, and a standard error misleads."""
    size = int(np.sqrt(len(log_weights)))
    largest = np.partition(log_weights, -size)[-size:]
    return float(largest[1:].mean() - largest[0])
