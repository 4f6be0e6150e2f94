"""Importance sampling from a mixture of Gaussians, one around each mode, that are cut to the box.

Weights are drawn one after another, each from a truncated normal given the earlier ones, as in Genz (1992). The later
ones are summed out, with Gaussian sites from expectation propagation (Minka 2001) in place of their bounds. So mass
against 0 or 1 costs little. A prior's point masses are drawn beside the normal, by its density at their ends.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np

from nlj.inference.laplace import Gaussians
from nlj.kernels.backend import Number, is_small, namespace, put, run, scan, uniforms, while_loop
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.circuit import Weights, matmul
from nlj.kernels.gates import Chance, with_true_zeros
from nlj.kernels.likelihood import Likelihood
from nlj.kernels.windows import Density, log_fading

_SLOTS, _SLOT_DRAWS = 8, 128
"""Each mode fills so many slots of a batch. The last has a wider proposal, which bounds the weights of the tails."""
_MOST_DRAWS = 2**20
_MIN_EFFICIENCY, _MAX_TAIL_SHAPE = 0.02, 0.6
_SITE_UPDATES = 8
_LEAST_PRECISION = 0.02
"""The share of a weight's precision that is left to its normal, so that an exponential or flat law is still one."""
_FARTHEST_MEAN = 10.0
"""In standard deviations outside the box. Further out, the mass inside would underflow in single precision."""
_LEAST_SHARE, _MOST_LOG_ATOM = 0.01, 30
_CHUNK = 32
"""Weights whose pull on all later ones is one matrix product."""
_COMPILES, _WEIGHT_WORK = 6, 12


class Proposal(NamedTuple):
    """Arrays start with `[mode]`, or with `[mode, usual or wide]`. A coordinate is 0 at the mode, in rough sds."""

    in_theta: Number
    """`[mode, weight, 1]`: whether the coordinate stands for θ = −log(1 − w), or for w."""
    origin: Number
    unit: Number
    bounds: Number
    """`[mode, low or high, weight, 1]`"""
    atoms: Number
    """The same shape: each point mass, over the prior's density at the mode. None if there are none."""
    pull: Number
    """`[mode, 2, weight, earlier weight]`, with `shift`: the conditional mean."""
    shift: Number
    spread: Number


class Estimate(NamedTuple):
    log_evidence: float
    error: float
    efficiency: float
    """0 if the draws' weights are so uneven that the error is itself rough."""


class _Cut(NamedTuple):
    """A normal on a range, with point masses at its ends. Its `scale` is negative where that mirrors the range into
    the lower tail, in which masses are precise."""

    mean: Number
    scale: Number
    below: Number
    inside: Number
    at_ends: tuple[Number, Number]
    total: Number

    @classmethod
    def of(cls, mean: Number, spread: Number, bounds: Number, atoms: Number) -> "_Cut":
        xp, (low, high) = namespace(mean), bounds
        mean = xp.minimum(xp.maximum(mean, low - _FARTHEST_MEAN * spread), high + _FARTHEST_MEAN * spread)
        scale = xp.where(mean - low < high - mean, -spread, spread)
        first, second = (_special(xp).ndtr((end - mean) / scale) for end in bounds)
        inside, at_ends = abs(second - first), (0.0, 0.0)
        if atoms is not None:
            low, high = (
                atom * _normal((end - mean) / spread) / spread for atom, end in zip(atoms, bounds, strict=True)
            )
            # Near an end the normal is a rough guide, so neither a point mass nor the range is ever left out.
            least, shrink = _LEAST_SHARE * inside, inside / xp.maximum(inside, _LEAST_SHARE * (low + high))
            at_ends = low * shrink + least * (atoms[0] > 0), high * shrink + least * (atoms[1] > 0)
        return cls(mean, scale, xp.minimum(first, second), inside, at_ends, inside + at_ends[0] + at_ends[1])


def _by_end(arrays: Number) -> Number:
    """From `[mode, low or high, …]` to `[low or high, mode, 1, …]`."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1)[:, :, None], arrays)


def _special(xp: ModuleType) -> ModuleType:
    from scipy import special  # it takes a while to import

    return special if xp is np else jax.scipy.special


def _normal(z: Number) -> Number:
    return namespace(z).exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def _possible_ends(likelihood: Likelihood, modes: Gaussians) -> np.ndarray:
    """`[0 or 1, weight]`: whether the data can occur with that weight at that end. Any inner point would tell."""
    inner = modes.weights[0, :, None]
    is_moved = np.eye(len(inner), dtype=bool)
    points = np.hstack([np.where(is_moved, end, inner) for end in (0, 1)])
    polarities = modes.polarities[0, :, None].repeat(points.shape[1], axis=1)
    with np.errstate(all="ignore"):
        values = likelihood.value(Weights.of(points), polarities, np.zeros(points.shape[1], int))
    return with_true_zeros(values).reshape(2, -1) > -np.inf


def proposal_for(likelihood: Likelihood, modes: Gaussians, density: Density) -> Proposal | None:
    """For the modes of one case. None if a curvature is too far from a Gaussian's."""
    weights, ends = modes.weights[..., None], np.stack([modes.weights, 1 - modes.weights], axis=1)
    log_body = density.log_scale + ((np.stack(density[:2]) - 1) * np.log(ends)).sum(1, keepdims=True)
    has_atoms = np.exp(np.minimum(np.stack([density.log_zero, density.log_one]) - log_body, _MOST_LOG_ATOM))[..., None]
    if has_atoms.any():
        has_atoms = has_atoms * _possible_ends(likelihood, modes)[..., None]
    conditional = np.diagonal(modes.curvature, 0, 1, 2)[..., None] ** -0.5
    # A noisy-OR's ridges are straight in θ. Only a weight that may be near 1 is better left as it is.
    in_theta = 1 - weights > np.where(
        has_atoms[:, 1] > 0, 10 * modes.spread[..., None] * weights * (1 - weights), 5.5 * conditional
    )
    in_theta &= not likelihood.layout.linear
    origin, unit = np.where(in_theta, -np.log1p(-weights), weights), conditional / np.where(in_theta, 1 - weights, 1)
    bounds = np.stack([-origin, np.where(in_theta, 700, 1 - weights)], axis=1) / unit[:, None]
    atoms = has_atoms / unit[:, None] * np.stack([in_theta | True, ~in_theta], axis=1)
    # The logits' Jacobian has added this slope and curvature at the mode. They are the first sites.
    near_zero, near_one = conditional / weights, ~in_theta * conditional / (1 - weights)
    barrier = np.stack([near_zero - near_one, near_zero**2 + near_one**2], axis=1)[..., 0]
    precision = modes.curvature * conditional * conditional.swapaxes(1, 2)
    if not all(map(_is_positive_definite, precision)):
        return None
    widenings = 1, 1 + 4 / np.sqrt(len(precision[0]))
    each_mode = zip(precision, barrier, bounds[..., 0], atoms[..., 0], strict=True)
    parts = [[_conditionals(*own, widening) for widening in widenings] for own in each_mode]
    pull, shift, spread = (np.array([[each[i] for each in pair] for pair in parts], np.float32) for i in range(3))
    atoms = atoms.astype(np.float32) if has_atoms.any() else None
    return Proposal(in_theta, origin, unit, bounds.astype(np.float32), atoms, pull, shift, spread)


def _conditionals(
    precision: np.ndarray, barrier: np.ndarray, bounds: np.ndarray, atoms: np.ndarray, widening: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A site is a slope and a curvature. Each is moved until the Gaussian has the moments of its own cut normal."""
    slope, curvature = -barrier[0] / widening, (precision - np.diag(barrier[1])) / widening
    sites = barrier / widening
    for _ in range(_SITE_UPDATES):
        covariance = np.linalg.inv(curvature + np.diag(sites[1]))
        variance = np.diag(covariance)
        cavity = np.stack([covariance @ (slope + sites[0]) / variance - sites[0], _without(sites[1], 1 / variance)])
        cut = _Cut.of(cavity[0] / cavity[1], spread := cavity[1] ** -0.5, bounds, atoms)
        ends = ((bounds - cut.mean) / spread).clip(-38, 38)
        heights = _normal(ends) * [[1], [-1]]
        first = (heights + cut.at_ends * ends).sum(0) / cut.total
        second = (cut.inside + (ends * heights + cut.at_ends * ends**2).sum(0)) / cut.total
        mean, variance = cut.mean + spread * first, spread**2 * (second - first**2).clip(1e-4, 1)
        moved = (sites + np.stack([mean / variance, 1 / variance]) - cavity) / 2
        # Against a face the likelihood may curve upward, and then only the sites make a Gaussian of it.
        if not _is_positive_definite(curvature + np.diag(moved[1])):
            break
        sites = moved
    # A Cholesky factor from the last coordinate backwards gives each one's law given those before it.
    whole = curvature + np.diag(sites[1])
    factor, centre = np.linalg.cholesky(whole[::-1, ::-1])[::-1, ::-1].T, np.linalg.solve(whole, slope + sites[0])
    own = _without(sites[1], np.diag(factor) ** 2)
    pull = -np.tril(factor, -1) * (np.diag(factor) / own)[:, None]
    return pull, ((np.diag(factor) * (factor @ centre) - sites[0]) / own)[:, None], own[:, None] ** -0.5


def _is_positive_definite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix[::-1, ::-1])  # in the order in which it will be factored
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(matrix).all())


def _without(site: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """A point mass can make a site very sharp. What is left must still be as wide as the weight's own scale of 1."""
    return np.maximum(precision - site, _LEAST_PRECISION * np.minimum(precision, 1))


def _draw(proposal: Proposal, uniforms: Number) -> Number:
    """Coordinates `[mode, slot, weight, draw]`, from uniform numbers of that shape."""
    xp, (modes, _, size, draws) = namespace(uniforms), uniforms.shape
    chunks = -(-size // _CHUNK)
    length, kind = -(-size // chunks), (np.arange(_SLOTS) == _SLOTS - 1) * 1

    def in_chunks(x: Number) -> Number:
        """`[chunk, weight within it, …]`, from weights on axis 2. The last weight is repeated to fill them out."""
        x = xp.moveaxis(x, 2, 0)[np.arange(chunks * length).clip(max=size - 1)]
        return x.reshape(chunks, length, *x.shape[1:])

    def one_weight(near: Number, item: tuple[Number, ...]) -> tuple[Number, None]:
        place, from_far, pull, spread, bounds, atoms, u = item
        bounds, atoms = _by_end((bounds, atoms))
        cut = _Cut.of(from_far + matmul(pull[:, :, None], near)[:, :, 0], spread, bounds, atoms)
        mass = u * cut.total
        x = cut.mean + cut.scale * _special(xp).ndtri(cut.below + xp.minimum(mass, cut.inside * (1 - 1e-7)))
        x = xp.minimum(xp.maximum(x, bounds[0] * (1 - 2e-7)), bounds[1] * (1 - 2e-7))
        if atoms is not None:
            x = xp.where(mass <= cut.inside, x, xp.where(mass <= cut.inside + cut.at_ends[0], *bounds))
        return put(near, (slice(None), slice(None), place), x), None

    def one_chunk(x: Number, item: tuple[Number, ...]) -> tuple[Number, None]:
        chunk, pull, shift, *rest = item
        from_far = xp.moveaxis(matmul(xp.moveaxis(pull, 0, 2), x.reshape(modes, _SLOTS, -1, draws)), 2, 0) + shift
        within = pull.reshape(length, modes, _SLOTS, chunks, length)[:, :, :, chunk]
        near, _ = scan(one_weight, xp.zeros_like(x[:, :, 0]), (np.arange(length), from_far, within, *rest))
        return put(x, (slice(None), slice(None), chunk), near), None

    pull = xp.pad(proposal.pull, [(0, 0)] * 3 + [(0, chunks * length - size)])
    fields = pull[:, kind], proposal.shift[:, kind], proposal.spread[:, kind], proposal.bounds, proposal.atoms, uniforms
    start = xp.zeros((modes, _SLOTS, chunks, length, draws), uniforms.dtype)
    x, _ = scan(one_chunk, start, (np.arange(chunks), *jax.tree.map(in_chunks, fields)))
    return x.reshape(modes, _SLOTS, -1, draws)[:, :, :size]


def weighted_draws(target: "Sampler", seed: Number, batch: Number) -> tuple[Number, Number]:
    """One batch: `weights[weight, draw]`, and the log of each draw's importance."""
    likelihood, density, proposal, polarities = target
    xp, (modes, size, _) = namespace(proposal.origin), proposal.origin.shape
    x = _draw(proposal, uniforms(xp, seed, batch, (modes, _SLOTS, size, _SLOT_DRAWS)))
    at_ends = [(x == proposal.bounds[:, None, end]) for end in (0, 1)]
    x, in_theta = proposal.origin[:, None] + proposal.unit[:, None] * x, proposal.in_theta[:, None]
    x = xp.where(at_ends[0], 0, xp.where(at_ends[1], 1, x))
    forms = (
        xp.where(in_theta, -xp.expm1(-x), x),
        xp.where(in_theta, xp.exp(-x), 1 - x),
        xp.where(in_theta, -x, xp.log1p(-x)),
    )
    p, q, log_q, is_zero, is_one = (xp.moveaxis(each, 2, 0).reshape(size, -1) for each in (*forms, *at_ends))
    weights, on_atom = Weights(p, q, xp.maximum(log_q, -800)), is_zero | is_one

    x = (xp.where(proposal.in_theta, -weights.log_q[None], p[None]) - proposal.origin) / proposal.unit
    x = x.astype("float32")[:, None]
    bounds, atoms = _by_end((proposal.bounds, proposal.atoms))
    cut = _Cut.of(proposal.shift + matmul(proposal.pull, x), proposal.spread, bounds, atoms)
    own = -(((x - cut.mean) / cut.scale) ** 2) / 2 - xp.log((2 * np.pi) ** 0.5 * proposal.spread * cut.total)
    log_jacobian = xp.log(proposal.unit) + proposal.in_theta * weights.log_q[None]
    a, b, tilt, log_scale, log_zero, log_one, *floors = (each[:, None] for each in density)
    log_prior = log_scale + (a - 1) * xp.log(xp.maximum(p, 1e-300)) + (b - 1) * weights.log_q + tilt * p
    if atoms is not None:
        own = xp.where(on_atom[None, None], xp.log(xp.where(is_zero[None, None], *cut.at_ends) / cut.total), own)
        log_jacobian = xp.where(on_atom[None], 0, log_jacobian)
        log_prior -= log_fading(Chance(p, q), *floors)
        log_prior = xp.where(is_zero, log_zero, xp.where(is_one, log_one, log_prior))
    shares = np.log(np.array([_SLOTS - 1, 1]) / _SLOTS / modes)[None, :, None]
    log_proposal = log_sum_exp(own.sum(2) + shares - log_jacobian.sum(1)[:, None], (0, 1))
    signs = xp.broadcast_to(polarities[:, None], (len(polarities), p.shape[1]))
    return p, likelihood.value(weights, signs, xp.zeros(p.shape[1], int)) + log_prior.sum(0) - log_proposal


def _until_precise(target: "Sampler", seed: Number, goal: Number, most_batches: Number) -> tuple[Number, Number]:
    """The draws' log importances `[batch, draw]`, and how many batches were needed."""
    xp, draws = namespace(goal), target.draws

    def is_rough(state: tuple[Number, ...]) -> Number:
        batches, first, second, _ = state
        efficiency = xp.exp(2 * first - second) / (batches * draws)
        imprecise = (1 / efficiency - 1 > goal**2 * batches * draws) & (efficiency > _MIN_EFFICIENCY / 2)
        return (batches == 0) | (imprecise & (batches < most_batches))

    def add(state: tuple[Number, ...]) -> tuple[Number, ...]:
        batches, first, second, logs = state
        new = weighted_draws(target, seed, batches)[1]
        first, second = xp.logaddexp(first, log_sum_exp(new, 0)), xp.logaddexp(second, log_sum_exp(2 * new, 0))
        return batches + 1, first, second, put(logs, batches, new)

    none = xp.full((), -np.inf)
    batches, _, _, logs = while_loop(
        is_rough, add, (xp.zeros((), int), none, none, xp.zeros((_MOST_DRAWS // draws, draws)))
    )
    return logs, batches


class Sampler(NamedTuple):
    """Of one case: a data set with its polarities."""

    likelihood: Likelihood
    density: Density
    proposal: Proposal
    polarities: np.ndarray

    @property
    def draws(self) -> int:
        """In one batch."""
        return len(self.proposal.origin) * _SLOTS * _SLOT_DRAWS

    @property
    def work(self) -> float:
        """Of one draw."""
        modes, size, _ = self.proposal.origin.shape
        return self.likelihood.work() + size * (_WEIGHT_WORK + size / 100) * (1 + modes) / 2

    def log_evidence(self, goal: float, seed: int, most_work: float, like_cases: int = 1) -> Estimate:
        """`like_cases` is how many such the whole job has."""
        most = np.clip(most_work // (self.work * self.draws), 1, _MOST_DRAWS // self.draws)
        # The importances' relative variance grows with the weights, by about a fiftieth for each.
        expected = np.clip((0.3 + len(self.density.a) / 50) / max(goal, 1e-9) ** 2, self.draws, most * self.draws)
        small = is_small(like_cases * expected * self.work, _COMPILES)
        logs, batches = run(_until_precise, small, self, np.int64(seed), np.float64(goal), most)
        logs = logs[:batches].ravel()
        value = float(log_sum_exp(logs, 0) - np.log(len(logs)))
        if with_true_zeros(logs.max()) == -np.inf:  # every draw was on point masses that rule the data out
            return Estimate(value, np.inf, 0)
        variance = np.exp(logs - value).var()
        error, efficiency = float(np.sqrt(variance / len(logs))), 1 / (1 + variance)
        if efficiency > _MIN_EFFICIENCY and _tail_shape(logs) < _MAX_TAIL_SHAPE:
            return Estimate(value, error, efficiency)
        # What an eighth of the draws typically misses of the whole, the whole may well miss of the integral.
        eighths = log_sum_exp(np.random.default_rng(seed).permutation(logs).reshape(8, -1), 1) - np.log(len(logs) / 8)
        return Estimate(value, float(np.hypot(2 * error, 2 * (value - eighths.mean()))), 0)

    def chain(self, seed: int, length: int, efficiency: float) -> Iterator[np.ndarray]:
        """Batches `[draw, weight]` of an independence Metropolis–Hastings chain, thinned so that it seldom repeats."""
        rng, thin = np.random.default_rng(seed), int(np.ceil(2 / max(efficiency, _MIN_EFFICIENCY)))
        small, current, height = is_small(16 * length * thin * self.work, _COMPILES), None, -np.inf
        kept: list[np.ndarray] = []
        for batch in range(2**62):
            weights, logs = run(weighted_draws, small, self, np.int64(seed), np.int64(batch))
            order = rng.permutation(len(logs)).tolist()
            for turn, (draw, allowance) in enumerate(zip(order, rng.exponential(size=len(logs)).tolist(), strict=True)):
                if logs[draw] + allowance > height:
                    current, height = weights[:, draw], logs[draw]
                if turn % thin == thin - 1:
                    kept.append(np.array(current))
                if len(kept) == length:
                    yield np.array(kept)
                    kept = []


def _tail_shape(log_weights: np.ndarray) -> float:
    """Hill's estimate from the largest weights. From ½ up their variance is infinite, and a standard error misleads."""
    count = int(np.sqrt(len(log_weights)))
    largest = np.partition(log_weights, -count)[-count:]
    return float(largest[1:].mean() - largest[0])
