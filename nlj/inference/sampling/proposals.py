"""A proposal for importance sampling: a mixture of Gaussians, one around each mode, that are cut to the box.

Weights are drawn one after another, each from a truncated normal given the earlier ones, as in Genz (1992). The later
ones are summed out, with Gaussian sites from expectation propagation (Minka 2001) in place of their bounds. So mass
against 0 or 1 costs little. A prior's point masses, or **atoms**, are drawn beside the normal, by its density at them.
"""

from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np

from nlj.inference.optimise.laplace import Gaussians
from nlj.likelihood.circuits import LEAST_LOG, Weights
from nlj.likelihood.gates import with_true_zeros
from nlj.likelihood.protocol import Likelihood
from nlj.model.priors import Density
from nlj.util.backend import Number, namespace, put, scan
from nlj.util.operations import matmul
from nlj.util.sums import log_sum_exp

SLOTS = 8
"""Each mode fills so many slots of a batch. The last has a wider Gaussian, which bounds the weights of the tails."""
_IS_WIDE = (np.arange(SLOTS) == SLOTS - 1).astype(int)
_WIDENING = 4
"""The wide Gaussian's variance is 1 + this / √weights times the usual one's."""
_SITE_UPDATES = 8
_LEAST_PRECISION = 0.02
"""The share of a weight's precision that is left to its normal, so that an exponential or flat law is still one."""
_LEAST_VARIANCE = 1e-4
"""A cut normal keeps at least this share of the whole one's variance."""
_FARTHEST_MEAN = 10.0
"""A mean lies at most so many standard deviations outside the box, or the mass inside would underflow in float32."""
_FARTHEST_END = 38
"""In standard deviations, where a normal's density underflows in double precision."""
_NEAR_ONE, _NEAR_AN_ATOM = 5.5, 10
"""A weight may be near 1 within so many conditional standard deviations; or with an atom there, marginal ones."""
_MOST_THETA = 700
_LEAST_SHARE, _MOST_LOG_ATOM = 0.01, 30
_SINGLE_ROUNDING = 1e-7
_MOST_UNEXPLAINED = 0.8
"""A tilt that leaves more than this share of the log importances' variance is not worth its noise."""
_CHUNK = 32
"""Weights whose pull on all later ones is one matrix product."""


class Proposed(NamedTuple):
    """Each array is `[weight, draw]`."""

    weights: Weights
    is_zero: Number
    """Whether it is on the atom at 0."""
    is_one: Number


class Proposal(NamedTuple):
    """Arrays start with `[mode]`, or with `[mode, usual or wide]`. A coordinate is 0 at the mode, in rough sds."""

    in_theta: Number
    """`[mode, weight, 1]`: whether the coordinate stands for θ = −log(1 − w), or for w."""
    origin: Number
    unit: Number
    bounds: Number
    """`[mode, low or high, weight, 1]`"""
    atoms: Number
    """The same shape: each atom's mass, over the prior's density at the mode. None if there are none."""
    pull: Number
    """`[mode, 2, weight, earlier weight]`, with `shift`: the conditional mean."""
    shift: Number
    spread: Number

    def draw(self, uniforms: Number) -> Proposed:
        """Turn uniform numbers `[mode, slot, weight, draw]` into draws."""
        xp = namespace(self.origin)
        x = _coordinates(self, uniforms)
        is_zero, is_one = (x == self.bounds[:, None, end] for end in (0, 1))
        x = xp.where(is_zero, 0, xp.where(is_one, 1, self.origin[:, None] + self.unit[:, None] * x))
        in_theta = self.in_theta[:, None]
        p = xp.where(in_theta, -xp.expm1(-x), x)
        q = xp.where(in_theta, xp.exp(-x), 1 - x)
        log_q = xp.maximum(xp.where(in_theta, -x, xp.log1p(-x)), LEAST_LOG)
        by_slot = Proposed(Weights(p, q, log_q), is_zero, is_one)
        return jax.tree.map(lambda each: xp.moveaxis(each, 2, 0).reshape(each.shape[2], -1), by_slot)

    def coordinates(self, weights: Weights) -> Number:
        """`[mode, weight, draw]`, around each mode."""
        xp = namespace(self.origin)
        return (xp.where(self.in_theta, -weights.log_q[None], weights.p[None]) - self.origin) / self.unit

    def tilts(self, weights: Weights, log_importances: np.ndarray) -> np.ndarray:
        """`[mode, weight]`: the slope that each Gaussian lacks, from a batch of its draws (Richard & Zhang 2007).

        A posterior's skew moves its mass off the mode. With many weights that is most of the importances' variance.
        """
        modes, size, _ = self.origin.shape
        own_draws = np.arange(len(log_importances)).reshape(modes, SLOTS, -1)[:, _IS_WIDE == 0].reshape(modes, -1)
        tilts = np.zeros((modes, size))
        for tilt, x, own in zip(tilts, self.coordinates(weights), own_draws, strict=True):
            logs = np.maximum(log_importances[own] - log_importances[own].max(), -_FARTHEST_END)
            say = np.exp(logs / 4)  # in the sum of squares, the root of the importance
            design = np.c_[np.ones(len(own)), x[:, own].T] * say[:, None]
            fitted = np.linalg.lstsq(design, logs * say)[0]
            left = np.sum((logs * say - design @ fitted) ** 2) / (len(own) - size)
            if left < _MOST_UNEXPLAINED * np.mean((say * (logs - np.average(logs, weights=say**2))) ** 2):
                tilt[:] = fitted[1:]
        return tilts

    def log_density(self, draws: Proposed) -> Number:
        """`[draw]`, under the whole mixture."""
        xp = namespace(self.origin)
        log_q = draws.weights.log_q[None]
        x = self.coordinates(draws.weights).astype("float32")[:, None]
        cut = _Cut.of(self.shift + matmul(self.pull, x), self.spread, *_by_end((self.bounds, self.atoms)))
        own = -(((x - cut.mean) / cut.scale) ** 2) / 2 - xp.log((2 * np.pi) ** 0.5 * self.spread * cut.total)
        log_jacobian = xp.log(self.unit) + self.in_theta * log_q
        if self.atoms is not None:
            on_atom = (draws.is_zero | draws.is_one)[None]
            of_atom = xp.where(draws.is_zero[None, None], *cut.at_ends) / cut.total
            own = xp.where(on_atom[None], xp.log(of_atom), own)
            log_jacobian = xp.where(on_atom, 0, log_jacobian)
        log_shares = np.log(np.bincount(_IS_WIDE) / SLOTS / len(self.origin))[None, :, None]
        return log_sum_exp(own.sum(2) + log_shares - log_jacobian.sum(1)[:, None], (0, 1))


class _Cut(NamedTuple):
    """A normal on a range, with atoms at its ends. Its `scale` is negative where that mirrors the range into the
    lower tail, in which masses are precise."""

    mean: Number
    scale: Number
    below: Number
    """The normal's mass under the range, and `inside` it; then the atoms' masses, and the `total` with the range's."""
    inside: Number
    at_ends: tuple[Number, Number]
    total: Number

    @classmethod
    def of(cls, mean: Number, spread: Number, bounds: Number, atoms: Number) -> "_Cut":
        xp = namespace(mean)
        low, high = bounds
        mean = xp.minimum(xp.maximum(mean, low - _FARTHEST_MEAN * spread), high + _FARTHEST_MEAN * spread)
        scale = xp.where(mean - low < high - mean, -spread, spread)
        first, second = (_special(xp).ndtr((end - mean) / scale) for end in bounds)
        inside = abs(second - first)
        at_ends = 0.0, 0.0
        if atoms is not None:
            at_low = atoms[0] * _normal((low - mean) / spread) / spread
            at_high = atoms[1] * _normal((high - mean) / spread) / spread
            # Near an end the normal is a rough guide, so neither an atom nor the range is ever left out.
            least = _LEAST_SHARE * inside
            shrink = inside / xp.maximum(inside, _LEAST_SHARE * (at_low + at_high))
            at_ends = at_low * shrink + least * (atoms[0] > 0), at_high * shrink + least * (atoms[1] > 0)
        return cls(mean, scale, xp.minimum(first, second), inside, at_ends, inside + at_ends[0] + at_ends[1])

    def quantile(self, share: Number, bounds: Number, has_atoms: bool) -> Number:
        """The range comes first, and then the atoms. Nothing else falls exactly on an end."""
        xp = namespace(share)
        mass = share * self.total
        within = xp.minimum(mass, self.inside * (1 - _SINGLE_ROUNDING))
        x = self.mean + self.scale * _special(xp).ndtri(self.below + within)
        low, high = bounds * (1 - 2 * _SINGLE_ROUNDING)
        x = xp.minimum(xp.maximum(x, low), high)
        if not has_atoms:
            return x
        return xp.where(mass <= self.inside, x, xp.where(mass <= self.inside + self.at_ends[0], *bounds))

    def moments(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance."""
        spread = abs(self.scale)
        ends = ((bounds - self.mean) / spread).clip(-_FARTHEST_END, _FARTHEST_END)
        heights = _normal(ends) * [[1], [-1]]
        first = (heights + self.at_ends * ends).sum(0) / self.total
        second = (self.inside + (ends * heights + self.at_ends * ends**2).sum(0)) / self.total
        return self.mean + spread * first, spread**2 * (second - first**2).clip(_LEAST_VARIANCE, 1)


def _by_end(arrays: Number) -> Number:
    """Rearrange `[mode, low or high, …]` as `[low or high, mode, 1, …]`."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1)[:, :, None], arrays)


def _special(xp: ModuleType) -> ModuleType:
    from scipy import special  # it takes a while to import

    return special if xp is np else jax.scipy.special


def _normal(z: Number) -> Number:
    return namespace(z).exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def proposal_for(likelihood: Likelihood, modes: Gaussians, density: Density, tilts: Number = 0.0) -> Proposal | None:
    """A proposal around the modes of one case. None if a curvature is too far from a Gaussian's."""
    weights = modes.weights[..., None]
    conditional = np.diagonal(modes.curvature, 0, 1, 2)[..., None] ** -0.5
    marginal = modes.spread[..., None] * weights * (1 - weights)
    precision = modes.curvature * conditional * conditional.swapaxes(1, 2)
    if not all(map(_is_positive_definite, precision)):
        return None
    masses = _atoms(likelihood, modes, density)

    # A noisy-OR's ridges are straight in θ. Only a weight that may be near 1 is better left as it is.
    reach = np.where(masses[:, 1] > 0, _NEAR_AN_ATOM * marginal, _NEAR_ONE * conditional)
    in_theta = (1 - weights > reach) & (not likelihood.is_linear)
    origin = np.where(in_theta, -np.log1p(-weights), weights)
    unit = conditional / np.where(in_theta, 1 - weights, 1)
    bounds = np.stack([-origin, np.where(in_theta, _MOST_THETA, 1 - weights)], axis=1) / unit[:, None]
    atoms = masses / unit[:, None]
    atoms[:, 1] *= ~in_theta
    # The logits' Jacobian has added this slope and curvature at the mode. They are the first sites.
    near_zero, near_one = conditional / weights, ~in_theta * conditional / (1 - weights)
    barrier = np.stack([near_zero - near_one, near_zero**2 + near_one**2], axis=1)

    widenings = 1, 1 + _WIDENING / np.sqrt(weights.shape[1])
    slopes = tilts - barrier[:, 0, :, 0]
    each_mode = zip(precision, slopes, barrier[..., 0], bounds[..., 0], atoms[..., 0], strict=True)
    parts = [[_conditionals(*own, widening) for widening in widenings] for own in each_mode]
    pull, shift, spread = (np.array([[each[i] for each in pair] for pair in parts], np.float32) for i in range(3))
    single_atoms = atoms.astype(np.float32) if masses.any() else None
    return Proposal(in_theta, origin, unit, bounds.astype(np.float32), single_atoms, pull, shift, spread)


def _atoms(likelihood: Likelihood, modes: Gaussians, density: Density) -> np.ndarray:
    """`[mode, 0 or 1, weight, 1]`: the prior's mass there over its density at the mode, unless the data rule it out."""
    log_body = density.log_scale + (density.a - 1) * np.log(modes.weights) + (density.b - 1) * np.log1p(-modes.weights)
    log_atoms = np.stack([density.log_zero, density.log_one]) - log_body[:, None]
    atoms = np.exp(np.minimum(log_atoms, _MOST_LOG_ATOM))
    return (atoms * _possible_ends(likelihood, modes) if atoms.any() else atoms)[..., None]


def _possible_ends(likelihood: Likelihood, modes: Gaussians) -> np.ndarray:
    """`[0 or 1, weight]`: whether the data can occur with that weight at that end. Any inner point would tell."""
    inner = modes.weights[0, :, None]
    is_moved = np.eye(len(inner), dtype=bool)
    points = np.hstack([np.where(is_moved, end, inner) for end in (0, 1)])
    polarities = modes.polarities[0, :, None].repeat(points.shape[1], axis=1)
    with np.errstate(all="ignore"):
        values = likelihood.value(Weights.of(points), polarities, np.zeros(points.shape[1], int))
    return with_true_zeros(values).reshape(2, -1) > -np.inf


def _conditionals(
    precision: np.ndarray,
    slope: np.ndarray,
    barrier: np.ndarray,
    bounds: np.ndarray,
    atoms: np.ndarray,
    widening: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One Gaussian's `pull`, `shift` and `spread`."""
    slope = slope / widening
    curvature = (precision - np.diag(barrier[1])) / widening
    site_slopes, site_curvatures = _sites(slope, curvature, barrier / widening, bounds, atoms)
    whole = curvature + np.diag(site_curvatures)
    centre = np.linalg.solve(whole, slope + site_slopes)
    # A Cholesky factor from the last coordinate backwards gives each one's law given those before it.
    factor = np.linalg.cholesky(whole[::-1, ::-1])[::-1, ::-1].T
    diagonal = np.diag(factor)
    own_precision = _without(site_curvatures, diagonal**2)
    pull = -np.tril(factor, -1) * (diagonal / own_precision)[:, None]
    shift = (diagonal * (factor @ centre) - site_slopes) / own_precision
    return pull, shift[:, None], own_precision[:, None] ** -0.5


def _sites(
    slope: np.ndarray, curvature: np.ndarray, sites: np.ndarray, bounds: np.ndarray, atoms: np.ndarray
) -> np.ndarray:
    """A site is a slope and a curvature. Each is moved until the Gaussian has the moments of its own cut normal."""
    for _ in range(_SITE_UPDATES):
        covariance = np.linalg.inv(curvature + np.diag(sites[1]))
        variance = np.diag(covariance)
        cavity = np.stack([covariance @ (slope + sites[0]) / variance - sites[0], _without(sites[1], 1 / variance)])
        mean, variance = _Cut.of(cavity[0] / cavity[1], cavity[1] ** -0.5, bounds, atoms).moments(bounds)
        moved = (sites + np.stack([mean / variance, 1 / variance]) - cavity) / 2
        # Against a face the likelihood may curve upward, and then only the sites make a Gaussian of it.
        if not _is_positive_definite(curvature + np.diag(moved[1])):
            break
        sites = moved
    return sites


def _is_positive_definite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix[::-1, ::-1])  # in the order in which it will be factored
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(matrix).all())


def _without(site: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """A point mass can make a site very sharp. What is left must still be as wide as the weight's own scale of 1."""
    return np.maximum(precision - site, _LEAST_PRECISION * np.minimum(precision, 1))


def _coordinates(proposal: Proposal, uniforms: Number) -> Number:
    """`[mode, slot, weight, draw]`, from uniform numbers of that shape."""
    xp = namespace(uniforms)
    modes, _, size, draws = uniforms.shape
    chunks = -(-size // _CHUNK)
    length = -(-size // chunks)

    def in_chunks(x: Number) -> Number:
        """`[chunk, weight within it, …]`, from weights on axis 2. The last weight is repeated to fill them out."""
        x = xp.moveaxis(x, 2, 0)[np.arange(chunks * length).clip(max=size - 1)]
        return x.reshape(chunks, length, *x.shape[1:])

    def one_weight(near: Number, item: tuple[Number, ...]) -> tuple[Number, None]:
        """`near` are the coordinates of its own chunk."""
        place, from_far, pull, spread, bounds, atoms, share = item
        bounds, atoms = _by_end((bounds, atoms))
        cut = _Cut.of(from_far + matmul(pull[:, :, None], near)[:, :, 0], spread, bounds, atoms)
        return put(near, (slice(None), slice(None), place), cut.quantile(share, bounds, atoms is not None)), None

    def one_chunk(x: Number, item: tuple[Number, ...]) -> tuple[Number, None]:
        chunk, pull, shift, *rest = item
        from_far = xp.moveaxis(matmul(xp.moveaxis(pull, 0, 2), x.reshape(modes, SLOTS, -1, draws)), 2, 0) + shift
        within = pull.reshape(length, modes, SLOTS, chunks, length)[:, :, :, chunk]
        near, _ = scan(one_weight, xp.zeros_like(x[:, :, 0]), (np.arange(length), from_far, within, *rest))
        return put(x, (slice(None), slice(None), chunk), near), None

    pull = xp.pad(proposal.pull, [(0, 0)] * 3 + [(0, chunks * length - size)])
    by_slot = (each[:, _IS_WIDE] for each in (pull, proposal.shift, proposal.spread))
    fields = jax.tree.map(in_chunks, (*by_slot, proposal.bounds, proposal.atoms, uniforms))
    start = xp.zeros((modes, SLOTS, chunks, length, draws), uniforms.dtype)
    x, _ = scan(one_chunk, start, (np.arange(chunks), *fields))
    return x.reshape(modes, SLOTS, -1, draws)[:, :, :size]
