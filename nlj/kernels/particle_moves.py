"""Markov moves of a population of draws, whose target is prior · likelihood^heat."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from nlj.kernels.blocks import Leaf
from nlj.kernels.gates import Chance, Number, namespace, times_log
from nlj.kernels.particles import Blocks, Runs, log_likelihoods

KEPT = 16
"""States kept from each chain of moves."""
MOVES = 6
"""In one cycle of the three kinds."""


class Latent(NamedTuple):
    """How a particle's coordinates, which are logits of Beta variables, stand for weights. Each is `[1, coordinate]`.

    Those after the weights are unknown polarities. A point mass is a stretch of a uniform variable.
    """

    a: Leaf
    b: Leaf
    zero: Leaf
    one: Leaf
    tilt: Leaf
    power: Leaf


class Margins(NamedTuple):
    """A map from normal scores to each coordinate, quadratic on either side of its median.

    A logit's tail is exponential. Proposals that were Gaussian in it would starve it, and bias every island alike.
    """

    median: Leaf
    slopes: Leaf
    """`[below or above, 1, coordinate]`"""
    bends: Leaf

    def _side(self, x: Number) -> tuple[Number, Number]:
        return tuple(namespace(x).where(x < 0, *pair) for pair in (self.slopes, self.bends))

    def from_scores(self, y: Array) -> tuple[Array, Array]:
        """With the log of the Jacobian."""
        slope, bend = self._side(y)
        return self.median + y * (slope + bend * abs(y)), jnp.log(slope + 2 * bend * abs(y)).sum(1)

    def to_scores(self, x: Number) -> Number:
        slope, bend = self._side(gap := x - self.median)
        return 2 * gap / (slope + (slope**2 + 4 * bend * abs(gap)) ** 0.5)


class Reference(NamedTuple):
    """A Gaussian copula, fitted to the population."""

    margins: Margins
    mean: Leaf
    root: Leaf
    inverse_root: Leaf
    straight_root: Leaf
    """Of the covariance in `straightened` coordinates."""
    knots: Leaf
    """`[coordinate, knot]`: evenly spaced quantiles."""


class Particles(NamedTuple):
    x: Leaf
    """`[particle, coordinate]`"""
    log_likelihood: Leaf
    """With the prior's factors w^power · e^(tilt·w)."""


def _weigh(runs: Runs, blocks: Blocks, latent: Latent, x: Array) -> tuple[Array, Array]:
    """The log-density of the prior, and the log-likelihood."""
    size, below, above = blocks.on.shape[1], jnp.minimum(x, 0), jnp.maximum(x, 0)
    u, v = jnp.exp(below), jnp.exp(-above)
    log_prior = (latent.a * below - latent.b * above - (latent.a + latent.b) * jnp.log(u + v)).sum(1)
    p, q = jnp.maximum(u - latent.zero * (u + v), 0), jnp.maximum(v - latent.one * (u + v), 0)
    p, q = p / (p + q), q / (p + q)
    factors = (latent.tilt * p + times_log(latent.power, p)).sum(1)
    return log_prior, factors + log_likelihoods(runs, blocks, Chance(p[:, :size], q[:, :size]), x[:, size:] > 0)


def straightened(x: Number, linear: bool) -> Number:
    """The coordinates in which ridges are straight: the weights of a linear model, and otherwise −log(1 − w)."""
    xp = namespace(x)
    return xp.exp(-xp.logaddexp(0, -x)) if linear else xp.logaddexp(0, x)


def _redraw(x: Array, fit: Reference, size: Array, noise: Array) -> tuple[Array, Array]:
    """Crank–Nicolson's proposal, which leaves the copula as it is: with a `size` of 1, a fresh draw."""
    scores, size = fit.margins.to_scores(x), jnp.minimum(size, 1)
    old = (scores - fit.mean) @ fit.inverse_root
    new = jnp.sqrt(1 - size**2) * old + size * noise
    proposal, log_jacobian = fit.margins.from_scores(fit.mean + new @ fit.root)
    return proposal, log_jacobian - fit.margins.from_scores(scores)[1] + (new**2 - old**2).sum(1) / 2


def _redraw_one(x: Array, fit: Reference, uniforms: Array) -> tuple[Array, Array]:
    """One coordinate afresh from its histogram, which crosses to a point mass or the other polarity in one step."""
    rows, bins = jnp.arange(len(x)), fit.knots.shape[1] - 1
    which, place = (uniforms[:, 0] * x.shape[1]).astype(int), uniforms[:, 1].astype(x.dtype) * bins
    knots, old, new_bin = fit.knots[which], x[rows, which], place.astype(int)
    widths, old_bin = jnp.diff(knots), (knots < old[:, None]).sum(1) - 1
    new = knots[rows, new_bin] + place % 1 * widths[rows, new_bin]
    inside = (old_bin >= 0) & (old_bin < bins)
    return x.at[rows, which].set(new), jnp.where(
        inside, jnp.log(widths[rows, new_bin] / widths[rows, old_bin]), -jnp.inf
    )


def _walk(x: Array, fit: Reference, size: Array, noise: Array, linear: bool) -> tuple[Array, Array]:
    """A random walk in straightened coordinates, which can travel along a ridge however thin."""
    old = straightened(x, linear)
    new = old + size * noise @ fit.straight_root
    if linear:
        old_slope, new_slope = (jnp.log(w * (1 - w)) for w in (old, new))
        return jnp.log(new / (1 - new)), (old_slope - new_slope).sum(1)
    new_slope = jnp.log(-jnp.expm1(-new))
    return new + new_slope, (x - old - new_slope).sum(1)


@partial(jax.jit, static_argnums=0)
def move(
    runs: Runs,
    blocks: Blocks,
    latent: Latent,
    x: Array,
    fit: Reference,
    heat: Array,
    steps: Array,
    thin: Array,
    seed: Array,
) -> tuple[Particles, Array]:
    """`KEPT` states of a chain from each particle, and the share that was accepted of each kind of move.

    Between kept states come `thin` cycles of moves, whose usual sizes are `steps`.
    """

    # Point masses and polarities are best crossed one at a time.
    kinds = jnp.where((latent.zero > 0).any(), jnp.array([2, 2, 0, 2, 2, 1]), jnp.array([0, 1, 0, 1, 0, 2]))

    def at(x: Array) -> tuple[Particles, Array]:
        log_prior, found = _weigh(runs, blocks, latent, x)
        return Particles(x, found), log_prior + heat * found

    def one_move(key: Array, turn: Array, state: tuple[tuple[Particles, Array], Array]) -> Any:
        old, accepted = state
        draws = jax.random.uniform(jax.random.fold_in(key, turn), (len(x), x.shape[1] + 2), jnp.float32, 2**-24, 1)
        # Steps of several sizes serve a posterior that has several scales.
        kind, noise = kinds[turn % len(kinds)], (2**0.5 * lax.erf_inv(2 * draws[:, 2:] - 1)).astype(x.dtype)
        size = steps[kind] * 2 ** (4 * draws[:, :1] - 2.5)
        proposals = [
            lambda x: _redraw(x, fit, size, noise),
            lambda x: _walk(x, fit, size, noise, linear=runs.expression is None),
            lambda x: _redraw_one(x, fit, draws[:, ::2]),
        ]
        proposal, log_ratio = lax.switch(kind, proposals, old[0].x)
        new = at(proposal)
        take = new[1] - old[1] + log_ratio > jnp.log(draws[:, 1])  # false for the NaN of a walk out of the box
        kept = jax.tree.map(lambda a, b: jnp.where(take.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old)
        return kept, accepted.at[kind].add(take.mean())

    def between_kept(state: Any, key: Array) -> tuple[Any, Particles]:
        state = lax.fori_loop(0, MOVES * thin, partial(one_move, key), state)
        return state, state[0][0]

    keys = jax.random.split(jax.random.key(seed), KEPT)
    (_, accepted), states = lax.scan(between_kept, (at(x), jnp.zeros(3, x.dtype)), keys)
    return states, accepted / (KEPT * thin * jnp.bincount(kinds, length=3))
