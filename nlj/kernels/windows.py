"""Rules that crowd their nodes where a weight's posterior lies, however narrow that is.

A window is the trapezoid rule in u, where logit w = centre + width·u/√(1 − u²). It covers the whole of (0, 1), so its
mean over offsets is the integral itself, and for a smooth integrand its error falls faster than any power.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from nlj.kernels.gates import Chance, Number, log_likelihood, namespace
from nlj.kernels.quadrature import Rule

WINDOW_NODES = 16
_WIDTH = 5.5
"""In standard deviations."""
_LOGIT_RANGE = 48.0


class Density(NamedTuple):
    """A prior as numbers: e^log_scale · w^(a − 1) · (1 − w)^(b − 1) · e^(tilt·w), and masses on 0 and on 1."""

    a: Number
    b: Number
    tilt: Number
    log_scale: Number
    log_zero: Number
    log_one: Number


class CellLine(NamedTuple):
    """A cell's chance, which is affine in any one weight, with that weight at 0 and at 1; and its counts."""

    at_zero: Chance
    at_one: Chance
    events: Array
    misses: Array

    def at(self, w: Chance) -> Chance:
        return Chance(*(low * w.q + high * w.p for low, high in zip(self.at_zero, self.at_one, strict=True)))


def window(centre: Number, spread: Number, place: Number, density: Density) -> Rule:
    """The node at `place`, from 0 to `WINDOW_NODES`, for a posterior with this centre and spread in logits."""
    xp = namespace(centre, place)
    u = 2 * place / WINDOW_NODES - 1
    stretch = 1 / xp.sqrt(1 - u * u)
    w, log_density = _at_logit(centre + _WIDTH * spread * u * stretch, density)
    return Rule(*w, log_density + xp.log(2 * _WIDTH / WINDOW_NODES * spread) + 3 * xp.log(stretch))


def _at_logit(x: Number, density: Density) -> tuple[Chance, Number]:
    """The weight, and the prior's log-density in its logit."""
    xp = namespace(x)
    below, above = xp.minimum(x, 0), xp.maximum(x, 0)
    p, q = xp.exp(below), xp.exp(-above)
    log_total, w = xp.log(p + q), Chance(p / (p + q), q / (p + q))
    shaped = density.a * (below - log_total) - density.b * (above + log_total)
    return w, shaped + density.tilt * w.p + density.log_scale


def follow_ridge(cells: Sequence[CellLine], offset: Array, density: Density) -> Array:
    """The log-integral over one weight, with a window of its own at each point of the others.

    The log-likelihood is concave in any one weight, so its top there is found by bisection and cannot be missed.
    """

    def slope_and_bend(x: Array) -> tuple[Array, Array]:
        w, _ = _at_logit(x, density)
        slope = density.a * w.q - density.b * w.p + density.tilt * w.p * w.q
        bend = density.a * w.q**2 + density.b * w.p**2
        for cell in cells:
            rise = (cell.at_one.p * cell.at_zero.q - cell.at_zero.p * cell.at_one.q) * w.p * w.q
            up, down = (rise / jnp.maximum(part, 1e-300) for part in cell.at(w))
            slope += cell.events * up - cell.misses * down
            bend += cell.events * up**2 + cell.misses * down**2
        return slope, bend

    def likelihood(w: Chance) -> Number:
        return sum(log_likelihood(cell.at(w), cell.events, cell.misses) for cell in cells)

    def halve(step: Array, x: Array) -> Array:
        return x + jnp.sign(slope_and_bend(x)[0]) * _LOGIT_RANGE * 0.5 ** (step + 1.0)

    def polish(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, bend = slope_and_bend(state[0])
        return state[0] + jnp.clip(slope / bend, -0.05, 0.05), bend

    start = jnp.zeros_like(slope_and_bend(jnp.zeros_like(offset))[0])
    centre, bend = lax.fori_loop(0, 4, polish, (lax.fori_loop(0, 10, halve, start), start))
    top, log_density = _at_logit(centre, density)
    height, spread = likelihood(top) + log_density, lax.rsqrt(bend)

    def add(node: Array, total: Array) -> Array:
        p, q, log_mass = window(centre, spread, node + offset, density)
        return total + jnp.exp(jnp.minimum(likelihood(Chance(p, q)) + log_mass - height, 300))

    inside = height + jnp.log(lax.fori_loop(0, WINDOW_NODES, add, start) + 1e-300)
    ends = likelihood(Chance(0.0, 1.0)) + density.log_zero, likelihood(Chance(1.0, 0.0)) + density.log_one
    return jnp.logaddexp(inside, jnp.logaddexp(*ends))
