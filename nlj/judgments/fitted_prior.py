"""The prior under which a theory comes closest to people's ratings.

A theory's values are smooth in the prior's one or two parameters. They are integrated once, at Chebyshev nodes, and
every person's and every fold's fit then climbs the polynomial through those values.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander
from rich.progress import Progress

from nlj.comparison.links import PlannedIntegrals
from nlj.data.distinct import same_values
from nlj.inference.results import Accuracy
from nlj.judgments import theories
from nlj.judgments.conditions import Conditions
from nlj.judgments.least_squares import least_squares
from nlj.judgments.transform import GAMMAS, MIN_CONDITIONS, fit_lines, transformed
from nlj.model.named_priors import SPARSE_STRONG, Named

FITTED = ("support", "strength")
_TOLERANCE = 1e-4
"""Of the variance that is left, in hundredths of a percent of the whole."""
_STEP = 1e-6
"""Of the finite differences."""
_TINY = 1e-30
"""Added to a sum of squares that may be 0, before dividing by it."""
_INSIDE = 0.999
"""Starts are drawn in by this: the optimiser would hold one that is on a face of the box there."""
_STARTS = 2
_FIRST_GAMMAS = np.geomspace(0.1, 4, 9)
_BATCH_CONDITIONS = 2**15
"""Summed over the fits that climb together."""


class _Axis(NamedTuple):
    """A parameter, as a function of a coordinate from −1 to 1 in which theories have no sharp bend."""

    of_scale: Callable[[np.ndarray], np.ndarray]
    ends: tuple[float, float]
    nodes: int

    def parameter(self, coordinate: np.ndarray) -> np.ndarray:
        return self.of_scale(np.interp(coordinate, (-1, 1), self.ends))


def _odds(scale: np.ndarray) -> np.ndarray:
    """From 0 to 0.999 as the scale goes from 0 to log 10⁷; like a logit but for the last 10⁻⁴."""
    odds = np.expm1(scale) * (999 / (1e7 - 1))
    return odds / (1 + odds)


_SHAPE = _Axis(np.exp, (np.log(0.05), np.log(50)), 19)
_AXES = {
    SPARSE_STRONG: (_Axis(np.square, (0, 30**0.5), 15), _Axis(np.square, (0, 70**0.5), 29)),
    "beta": (_SHAPE, _SHAPE),
    "logical": (_Axis(_odds, (0, np.log(1e7)), 49),),
}


class Surface(NamedTuple):
    """A theory's values for some tables, under any prior of a family."""

    family: str
    at_nodes: np.ndarray
    """`[node, part, table]`, of `theories.smooth_parts`."""
    exact: Callable[[Named, np.ndarray], np.ndarray]
    """From a prior and some of the tables."""

    def prior(self, point: np.ndarray) -> Named:
        pairs = zip(_AXES[self.family], point, strict=True)
        return Named(self.family, tuple(float(axis.parameter(x)) for axis, x in pairs))

    def shares(self, points: np.ndarray) -> np.ndarray:
        """`[point, node]`: the Lagrange polynomials, at `points[coordinate, point]`."""
        bases = (
            chebvander(x, axis.nodes - 1) @ _TO_COEFFICIENTS[axis.nodes]
            for axis, x in zip(_AXES[self.family], points, strict=True)
        )
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), bases)


def _interpolated(shares: np.ndarray, at_nodes: np.ndarray) -> np.ndarray:
    """`[point, table]`"""
    parts = shares @ at_nodes.reshape(len(at_nodes), -1)
    return theories.signed(parts.reshape(len(shares), 2, -1).swapaxes(0, 1))


_TO_COEFFICIENTS = {
    axis.nodes: np.linalg.inv(chebvander(chebpts2(axis.nodes), axis.nodes - 1))
    for axes in _AXES.values()
    for axis in axes
}


def _nodes(family: str) -> np.ndarray:
    """`[node, coordinate]`"""
    return np.array(list(product(*(chebpts2(axis.nodes) for axis in _AXES[family]))))


def tabulate(
    family: str, counts: np.ndarray, directions: np.ndarray, accuracy: Accuracy, progress: Progress
) -> dict[str, Surface]:
    nodes = _nodes(family)

    def exact(theory: str, prior: Named, tables: np.ndarray) -> np.ndarray:
        own = PlannedIntegrals(accuracy, len(tables))
        return theories.bayesian(theory, counts[:, tables], directions[tables], prior, own)

    shape = len(nodes), 2, len(directions)
    surfaces = {theory: Surface(family, np.empty(shape), partial(exact, theory)) for theory in FITTED}
    integrals = PlannedIntegrals(accuracy, len(directions))
    for node in progress.track(range(len(nodes)), description="Trying priors"):
        for theory, surface in surfaces.items():
            prior = surface.prior(nodes[node])
            surface.at_nodes[node] = theories.smooth_parts(theory, counts, directions, prior, integrals)
    return surfaces


class Group(NamedTuple):
    conditions: Conditions
    tables: np.ndarray
    """Each condition's, among those of the surface."""
    training: np.ndarray
    """`[fit, condition]`"""


def fit_priors(surface: Surface, groups: Sequence[Group]) -> Iterator[tuple[Named, np.ndarray]]:
    """For each group: the prior of its first fit, and the theory's values `[fit, condition]` under each fit's prior.

    The first is rounded, and its values are integrated anew, so that naming that prior gives the same scores.
    """
    for batch in _batches(groups):
        ends = np.cumsum([len(group.training) for group in batch])[:-1]
        for group, points in zip(batch, np.split(_climb(surface, batch), ends, axis=1), strict=True):
            found = surface.prior(points[:, 0])
            prior = found._replace(parameters=tuple(float(f"{x:.3g}") for x in found.parameters))
            values = _interpolated(surface.shares(points), surface.at_nodes[..., group.tables])
            values[0] = surface.exact(prior, group.tables)
            yield prior, values


def _batches(groups: Sequence[Group]) -> Iterator[Sequence[Group]]:
    """Runs of groups that are small enough to climb together, once each is as wide as the widest."""
    start = 0
    while start < len(groups):
        fits, conditions = np.array([group.training.shape for group in groups[start : start + _BATCH_CONDITIONS]]).T
        sizes = fits.cumsum() * np.maximum.accumulate(conditions)
        stop = start + max(1, int((sizes <= _BATCH_CONDITIONS).sum()))
        yield groups[start:stop]
        start = stop


def _climb(surface: Surface, groups: Sequence[Group]) -> np.ndarray:
    """`[coordinate, fit]`. Each direction's γ is climbed together with the prior, and its line is solved for."""
    directions = np.unique(np.concatenate([group.conditions.direction for group in groups]))
    width, size = max(len(group.tables) for group in groups), len(_AXES[surface.family])

    def of_fits(field: Callable[[Group], np.ndarray]) -> np.ndarray:
        """`[fit, condition]`, with every group as wide as the widest."""
        rows = (np.broadcast_to(field(group), group.training.shape) for group in groups)
        return np.concatenate([np.pad(own, ((0, 0), (0, width - own.shape[1]))) for own in rows])

    designs, design = np.unique(of_fits(lambda group: group.tables), axis=0, return_inverse=True)
    of_design = [surface.at_nodes.take(tables, axis=-1) for tables in designs]
    y = of_fits(lambda group: group.conditions.rating * group.conditions.sign)
    unsigned = of_fits(lambda group: group.conditions.unsigned)
    direction = of_fits(lambda group: np.searchsorted(directions, group.conditions.direction))
    members = of_fits(lambda group: group.training)[:, None] & (direction[:, None] == np.c_[: len(directions)][None])
    members &= members.sum(2, keepdims=True) >= MIN_CONDITIONS
    shares = members / np.maximum(members.sum(2, keepdims=True), 1)
    dy = members * (y[:, None] - (shares * y[:, None]).sum(2, keepdims=True))
    dy *= 100 / np.sqrt((dy**2).sum((1, 2), keepdims=True) + _TINY)

    def values(points: np.ndarray, fits: np.ndarray) -> np.ndarray:
        """`[point, condition]`. People who saw the same tables share one product."""
        of_nodes = surface.shares(points[:size])
        own_design = design.ravel()[fits]
        x = np.empty((len(fits), width))
        for lanes in same_values([own_design], len(fits)):
            x[lanes] = _interpolated(of_nodes[lanes], of_design[own_design[lanes[0]]])
        return np.where(unsigned[fits], abs(x), x)

    def with_slopes(points: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = points[None] + _STEP * np.eye(len(points))[..., None]
        x = values(np.concatenate([points, *moved[:size]], axis=1), np.tile(fits, 1 + size))
        x = x.reshape(1 + size, len(fits), width)

        def residuals(x: np.ndarray, at: np.ndarray) -> np.ndarray:
            x = transformed(x, np.take_along_axis(np.exp(at[size:].T), direction[fits], 1))[:, None]
            dx = members[fits] * (x - (shares[fits] * x).sum(2, keepdims=True))
            slope = (dx * dy[fits]).sum(2, keepdims=True).clip(0) / ((dx**2).sum(2, keepdims=True) + _TINY)
            return (dy[fits] - slope * dx).sum(1).T

        here = residuals(x[0], points)
        there = [residuals(x[1 + axis if axis < size else 0], at) for axis, at in enumerate(moved)]
        return here, (np.stack(there, axis=1) - here[:, None]) / _STEP

    starts = np.concatenate([_starts(surface, group, directions) for group in groups], axis=1)
    bounds = np.transpose([(-1, 1)] * size + [np.log(GAMMAS[[0, -1]])] * len(directions))
    return least_squares(with_slopes, starts, bounds, _TOLERANCE).points[:size].round(12)


def _starts(surface: Surface, group: Group, directions: np.ndarray) -> np.ndarray:
    """`[parameter, fit, start]`: the best node in each half of the first parameter's range, with its γs.

    Each fit has its own, since a start taken from the fit to all conditions would have seen those held out.
    """
    conditions, nodes = group.conditions, _nodes(surface.family)
    x = theories.signed(surface.at_nodes[..., group.tables].swapaxes(0, 1)).T
    x, y = np.where(conditions.unsigned[:, None], abs(x), x), conditions.rating * conditions.sign
    explained = np.zeros((len(directions), len(_FIRST_GAMMAS), len(group.training), len(nodes)))
    for own, direction in zip(explained, directions, strict=True):
        if (members := conditions.direction == direction).any():
            seen = group.training[:, members]
            count = seen.sum(1, keepdims=True)
            for place, gamma in enumerate(_FIRST_GAMMAS):
                lines = fit_lines(transformed(x[members], gamma), y[members], seen)
                own[place] = lines.variance_explained * count * (count >= MIN_CONDITIONS)
    parts = np.array_split(np.arange(len(nodes)), _STARTS)
    best = np.stack([part[explained.max(1).sum(0)[:, part].argmax(1)] for part in parts], axis=1)
    gammas = _FIRST_GAMMAS[np.take_along_axis(explained.argmax(1), best[None], 2)]
    return np.concatenate([_INSIDE * np.moveaxis(nodes[best], 2, 0), np.log(gammas)])
