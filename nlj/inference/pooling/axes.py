"""One weight's part of a pooled grid: its **populations** (μ, σ), its groups' logits, and the rule that joins them.

Each is spaced evenly in the inverse of a sinh, so that few nodes reach far into a tail. The integrand is smooth, and is
even in σ, so the midpoint rule converges faster than any power.
"""

import math
from typing import NamedTuple

import numpy as np

from nlj.model.priors import Beta, log_beta

_MEANS, _SPREADS = 7, 5
"""So many values of μ and of σ, at a fineness of 1."""
_MEAN_BEND, _MEAN_REACH = 2.0, 1.9
"""In standard deviations, μ is its centre + bend·sinh(u), with u up to the reach."""
_SPREAD_REACH = 4.5, 6.0
"""Standard deviations below and above σ's centre."""
_LOGIT_BEND, _LOGIT_REACH = 1.5, 5.0
_STEPS_IN_A_BEND = 2.5
_MOST_LOGIT = 30.0
_NARROW = 0.8
"""A population whose σ is under this share of the logits' step is integrated by interpolation."""
_HERMITE, _STENCIL = np.polynomial.hermite_e.hermegauss(5), 8
_LEAST_SHRINKING, _SETTLED = 0.3, 0.25
"""A standard deviation is at least the first share of its nodes' step. A window is settled within the second share."""


class Window(NamedTuple):
    """The posterior's means and standard deviations. A weight that is common to all groups has a σ of 0."""

    mean: float = 0.0
    mean_sd: float = 1.8
    spread: float = 0.8
    spread_sd: float = 0.6

    def is_near(self, other: "Window") -> bool:
        sds = np.array([self.mean_sd, self.mean_sd, self.spread_sd, self.spread_sd])
        return bool((abs(np.subtract(self, other)) <= _SETTLED * sds).all())


COMMON = Window(spread=0.0, spread_sd=0.0)


class Nodes(NamedTuple):
    """centre + bend·sinh(u), for u in even steps."""

    centre: float
    bend: float
    u: np.ndarray
    step: float

    @classmethod
    def between(cls, centre: float, bend: float, low: float, high: float, size: int) -> "Nodes":
        first, last = np.arcsinh((np.array([low, high]) - centre) / bend)
        step = (last - first) / size
        return cls(centre, bend, first + step * (np.arange(size) + 0.5), step)

    def at(self, u: np.ndarray) -> np.ndarray:
        return self.centre + self.bend * np.sinh(u)

    @property
    def values(self) -> np.ndarray:
        return self.at(self.u)

    @property
    def widths(self) -> np.ndarray:
        return self.bend * np.cosh(self.u) * self.step

    def moments(self, masses: np.ndarray) -> tuple[float, float]:
        """The mean and the standard deviation, which is no less than the nodes can show."""
        mean = masses @ self.values
        variance = masses @ (self.values - mean) ** 2
        return mean, max(math.sqrt(max(variance, 0)), _LEAST_SHRINKING * masses @ self.widths)


class Axis:
    def __init__(self, window: Window, prior: Beta, sharpest: float, fineness: float) -> None:
        """`sharpest` is the least width, in logits, that a group's likelihood may have."""
        bend = _MEAN_BEND * window.mean_sd
        reach = bend * math.sinh(_MEAN_REACH + math.log(fineness) / 2)
        self.means = Nodes.between(
            window.mean, bend, window.mean - reach, window.mean + reach, round(_MEANS * fineness)
        )
        means = self.means.values
        log_density = -prior.a * np.logaddexp(0, -means) - prior.b * np.logaddexp(0, means) - log_beta(prior.a, prior.b)
        self.log_mass = log_density + np.log(self.means.widths)
        """`[population]`, under the prior."""
        self.spreads, self.logits = None, self.means
        self.rule: np.ndarray | None = None
        """`[population, logit]`: it gives a function's mean over each population. A common weight needs none."""
        if not window.spread:
            return
        below, above = (window.spread_sd * own * fineness**0.25 for own in _SPREAD_REACH)
        low, high = max(window.spread - below, 0), window.spread + above
        self.spreads = Nodes.between(0, window.spread, low, high, round(_SPREADS * fineness))
        spreads = self.spreads.values
        of_spreads = np.log(self.spreads.widths * math.sqrt(2 / math.pi)) - spreads**2 / 2
        self.log_mass = (self.log_mass[:, None] + of_spreads[None]).ravel()

        bend = _LOGIT_BEND * math.hypot(window.mean_sd, window.spread, window.spread_sd)
        reach += _LOGIT_REACH * high
        low, high = (
            max(window.mean - reach, min(-_MOST_LOGIT, means[0])),
            min(window.mean + reach, max(_MOST_LOGIT, means[-1])),
        )
        span = math.asinh((high - window.mean) / bend) - math.asinh((low - window.mean) / bend)
        size = math.ceil(span * max(_STEPS_IN_A_BEND, bend / sharpest) * fineness**0.5)
        self.logits = Nodes.between(window.mean, bend, low, high, max(size, _STENCIL))
        self.rule = _rule(self.logits, means.repeat(len(spreads)), np.tile(spreads, len(means)))

    def marginals(self, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The marginals of μ and of σ, from the populations' `masses`."""
        table = masses.reshape(len(self.means.u), -1)
        return table.sum(1), table.sum(0)

    def window(self, masses: np.ndarray) -> Window:
        of_means, of_spreads = self.marginals(masses)
        return Window(*self.means.moments(of_means), *(self.spreads.moments(of_spreads) if self.spreads else (0, 0)))


def _rule(logits: Nodes, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    gaps = (logits.values[None] - means[:, None]) / spreads[:, None]
    rule = np.exp(-np.minimum(gaps**2 / 2, 700)) * logits.widths[None]
    steps = np.hypot(logits.bend, means - logits.centre) * logits.step
    if len(narrow := np.flatnonzero(spreads < _NARROW * steps)):
        offsets, masses = _HERMITE
        points = means[narrow, None] + spreads[narrow, None] * offsets[None]
        rule[narrow] = masses @ _interpolation(logits, points.ravel()).reshape(*points.shape, -1)
    return rule / rule.sum(1, keepdims=True)


def _interpolation(nodes: Nodes, points: np.ndarray) -> np.ndarray:
    """`[point, node]`: Lagrange's, through the nodes nearest to each point."""
    size = len(nodes.u)
    place = ((np.arcsinh((points - nodes.centre) / nodes.bend) - nodes.u[0]) / nodes.step).clip(0, size - 1)
    first = (place.astype(int) - _STENCIL // 2 + 1).clip(0, size - _STENCIL)
    stencil = np.arange(_STENCIL)
    apart = stencil[:, None] - stencil[None] + np.eye(_STENCIL)
    factors = np.where(
        np.eye(_STENCIL, dtype=bool)[None], 1, ((place - first)[:, None] - stencil[None])[:, None] / apart[None]
    )
    found = np.zeros((len(points), size))
    np.put_along_axis(found, first[:, None] + stencil[None], factors.prod(2), axis=1)
    return found
