"""Rules that crowd their nodes where a weight's posterior lies, however narrow that is.

A window is the trapezoid rule in u, where logit w = centre + width·u/√(1 − u²). It covers the whole of (0, 1), so its
mean over offsets is the integral itself, and for a smooth integrand its error falls faster than any power.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nlj.likelihood.gates import Chance, log_likelihood
from nlj.model.priors import Density
from nlj.util.backend import Number, namespace, scan
from nlj.util.gauss_rules import Rule

WINDOW_NODES = 16
_WIDTH = 5.5
"""A window's width, in standard deviations."""
_LOGIT_RANGE, _BISECTIONS, _NEWTON_STEPS = 48.0, 10, 4
"""The search for a ridge's crest: bisection of this range on either side of ½, and then Newton's method."""
_TINY, _MOST_LOG = 1e-300, 300


class CellLine(NamedTuple):
    """A cell's chance, which is affine in any one weight, with that weight at 0 and at 1; and its counts."""

    at_zero: Chance
    at_one: Chance
    events: Number
    misses: Number

    def at(self, w: Chance) -> Chance:
        return Chance(*(low * w.q + high * w.p for low, high in zip(self.at_zero, self.at_one, strict=True)))


def window(centre: Number, spread: Number, place: Number, density: Density, nodes: int = WINDOW_NODES) -> Rule:
    """The node at `place`, from 0 to `nodes`, for a posterior with this centre and spread in logits."""
    xp = namespace(centre, place)
    u = 2 * place / nodes - 1
    stretch = 1 / xp.sqrt(1 - u * u)
    w, log_density = _at_logit(centre + _WIDTH * spread * u * stretch, density)
    return Rule(*w, log_density + xp.log(2 * _WIDTH / nodes * spread) + 3 * xp.log(stretch))


def _at_logit(x: Number, density: Density) -> tuple[Chance, Number]:
    """The weight, and the prior's log-density in its logit."""
    xp = namespace(x)
    below = xp.minimum(x, 0)
    above = xp.maximum(x, 0)
    p, q = xp.exp(below), xp.exp(-above)
    log_total = xp.log(p + q)
    w = Chance(p / (p + q), q / (p + q))
    shaped = density.a * (below - log_total) - density.b * (above + log_total)
    if xp is not np or density.has_spikes:
        shaped -= log_fading(w, density.floor_at_zero, density.floor_at_one)
    return w, shaped + density.tilt * w.p + density.log_scale


def log_fading(w: Chance, floor_at_zero: Number, floor_at_one: Number) -> Number:
    """The log of the factor by which a `Density` is lowered under its floors."""
    return namespace(w.p).log((1 + floor_at_zero / (w.p + _TINY)) * (1 + floor_at_one / (w.q + _TINY)))


def follow_ridge(cells: Sequence[CellLine], offset: Number, density: Density) -> Number:
    """The log-integral over one weight, with a window of its own at each point of the others.

    The log-likelihood is concave in any one weight, so its maximum there is found by bisection and cannot be missed.
    """
    xp = namespace(offset)
    a, b = density.without_spikes()

    def gradient_and_curvature(x: Number) -> tuple[Number, Number]:
        w, _ = _at_logit(x, density)
        gradient = a * w.q - b * w.p + density.tilt * w.p * w.q
        curvature = a * w.q**2 + b * w.p**2
        for cell in cells:
            rise = (cell.at_one.p * cell.at_zero.q - cell.at_zero.p * cell.at_one.q) * w.p * w.q
            up, down = (rise / xp.maximum(part, _TINY) for part in cell.at(w))
            gradient = gradient + cell.events * up - cell.misses * down
            curvature = curvature + cell.events * up**2 + cell.misses * down**2
        return gradient, curvature

    def likelihood(w: Chance) -> Number:
        return sum(log_likelihood(cell.at(w), cell.events, cell.misses) for cell in cells)

    def approach(state: tuple[Number, Number], move: tuple[Number, Number]) -> tuple[tuple[Number, Number], None]:
        centre, _ = state
        gradient, curvature = gradient_and_curvature(centre)
        longest, bisects = move
        newtons = xp.clip(gradient / curvature, -longest, longest)
        return (centre + xp.where(bisects, xp.sign(gradient) * longest, newtons), curvature), None

    start = xp.zeros_like(gradient_and_curvature(xp.zeros_like(offset))[0])
    moves = np.arange(_BISECTIONS + _NEWTON_STEPS)
    lengths = _LOGIT_RANGE * 0.5 ** np.minimum(moves + 1, _BISECTIONS)
    (centre, curvature), _ = scan(approach, (start, start), (lengths, moves < _BISECTIONS))
    mode, log_density = _at_logit(centre, density)
    height, spread = likelihood(mode) + log_density, curvature**-0.5

    def add(total: Number, node: Number) -> tuple[Number, None]:
        p, q, log_mass = window(centre, spread, node + offset, density)
        return total + xp.exp(xp.minimum(likelihood(Chance(p, q)) + log_mass - height, _MOST_LOG)), None

    inside = height + xp.log(scan(add, start, np.arange(WINDOW_NODES))[0] + _TINY)
    ends = likelihood(Chance(0.0, 1.0)) + density.log_zero, likelihood(Chance(1.0, 0.0)) + density.log_one
    return xp.logaddexp(inside, xp.logaddexp(*ends))
