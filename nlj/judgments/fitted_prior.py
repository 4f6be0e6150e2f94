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

from nlj.analysis.two_graphs import PlannedIntegrals
from nlj.inference.results import Accuracy
from nlj.judgments import theories
from nlj.judgments.conditions import Conditions
from nlj.judgments.least_squares import least_squares
from nlj.judgments.transform import GAMMAS, MIN_CONDITIONS, fit_lines, transformed
from nlj.model.named_priors import SPARSE_STRONG, Named
from nlj.util.distinct import same_values
from nlj.util.progress import tracked

FITTED = ("support", "strength")
_LENGTH, _TOLERANCE = 100, 1e-4
"""The centred ratings are scaled to this length. The tolerance is of the sum of squares that is left."""
_DIGITS = 12
"""A point that rounding left just inside a bound is put on it."""
_STEP = 1e-6
"""The step of the finite differences."""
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


_MOST_ODDS, _ODDS_RANGE = 999, 1e7


def _of_log_odds(scale: np.ndarray) -> np.ndarray:
    """A share that goes from 0 to 0.999 as the scale goes from 0 to log 10⁷: a logistic, but for the first 10⁻⁴."""
    odds = np.expm1(scale) * (_MOST_ODDS / (_ODDS_RANGE - 1))
    return odds / (1 + odds)


_SHAPE = _Axis(np.exp, (np.log(0.05), np.log(50)), 19)
_AXES = {
    SPARSE_STRONG: (_Axis(np.square, (0, 30**0.5), 15), _Axis(np.square, (0, 70**0.5), 29)),
    "beta": (_SHAPE, _SHAPE),
    "logical": (_Axis(_of_log_odds, (0, np.log(_ODDS_RANGE)), 49),),
}


class Surface(NamedTuple):
    """A theory's values for some tables, under any prior of a family."""

    family: str
    at_nodes: np.ndarray
    """`[node, part, table]`, of `theories.smooth_parts`."""
    exact: Callable[[Named, np.ndarray], np.ndarray]
    """Gives the theory's values from a prior and some of the tables."""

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


def tabulate(family: str, counts: np.ndarray, directions: np.ndarray, accuracy: Accuracy) -> dict[str, Surface]:
    nodes = _nodes(family)

    def exact(theory: str, prior: Named, tables: np.ndarray) -> np.ndarray:
        own = PlannedIntegrals(accuracy, len(tables))
        return theories.bayesian(theory, counts[:, tables], directions[tables], prior, own)

    shape = len(nodes), 2, len(directions)
    surfaces = {theory: Surface(family, np.empty(shape), partial(exact, theory)) for theory in FITTED}
    integrals = PlannedIntegrals(accuracy, len(directions))
    for node in tracked(range(len(nodes)), "Trying priors"):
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
    """Each group's prior in its first fit, and the theory's values `[fit, condition]` under each fit's prior.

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
    """`[coordinate, fit]`. Each direction's γ is climbed together with the prior."""
    directions = np.unique(np.concatenate([group.conditions.direction for group in groups]))
    coordinates = len(_AXES[surface.family])
    starts = np.concatenate([_starts(surface, group, directions) for group in groups], axis=1)
    bounds = np.transpose([(-1, 1)] * coordinates + [np.log(GAMMAS[[0, -1]])] * len(directions))
    found = least_squares(_Residuals(surface, groups, directions), starts, bounds, _TOLERANCE)
    return found.points[:coordinates].round(_DIGITS)


class _Residuals:
    """The residuals of many fits, by variable projection (Golub & Pereyra 1973): each line is solved for, not climbed.

    With the ratings y and the transformed values x centred within a direction, they are y − b·x, where
    b = max(0, x·y) / x·x. A point holds the prior's coordinates, and then each direction's log γ.
    """

    def __init__(self, surface: Surface, groups: Sequence[Group], directions: np.ndarray) -> None:
        self._surface = surface
        self._coordinates = len(_AXES[surface.family])
        # People who saw the same tables have one design, and share one product with its nodes.
        designs, self._design = np.unique(_by_fit(groups, lambda group: group.tables), axis=0, return_inverse=True)
        self._at_nodes = [surface.at_nodes.take(tables, axis=-1) for tables in designs]
        self._unsigned = _by_fit(groups, lambda group: group.conditions.unsigned)
        self._direction = _by_fit(groups, lambda group: np.searchsorted(directions, group.conditions.direction))

        is_seen = _by_fit(groups, lambda group: group.training)
        members = is_seen[:, None] & (self._direction[:, None] == np.arange(len(directions))[None, :, None])
        self._members = members & (members.sum(2, keepdims=True) >= MIN_CONDITIONS)
        """`[fit, direction, condition]`"""
        ratings = _centred(
            _by_fit(groups, lambda group: group.conditions.rating * group.conditions.sign), self._members
        )
        self._ratings = ratings * _LENGTH / np.sqrt((ratings**2).sum((1, 2), keepdims=True) + _TINY)

    def __call__(self, points: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `least_squares` takes them. The slopes are forward differences."""
        values = self._values(points, fits)
        here = self._of_values(values, points, fits)
        slopes = []
        for parameter, step in enumerate(_STEP * np.eye(len(points))):
            moved = points + step[:, None]
            moved_values = self._values(moved, fits) if parameter < self._coordinates else values
            slopes.append((self._of_values(moved_values, moved, fits) - here) / _STEP)
        return here, np.stack(slopes, axis=1)

    def _values(self, points: np.ndarray, fits: np.ndarray) -> np.ndarray:
        """`[lane, condition]`: the theory's, under each lane's prior."""
        shares = self._surface.shares(points[: self._coordinates])
        design = self._design.ravel()[fits]
        values = np.empty((len(fits), self._unsigned.shape[1]))
        for lanes in same_values([design], len(fits)):
            values[lanes] = _interpolated(shares[lanes], self._at_nodes[design[lanes[0]]])
        return np.where(self._unsigned[fits], abs(values), values)

    def _of_values(self, values: np.ndarray, points: np.ndarray, fits: np.ndarray) -> np.ndarray:
        """`[condition, lane]`"""
        gammas = np.exp(points[self._coordinates :].T)
        shapes = transformed(values, np.take_along_axis(gammas, self._direction[fits], 1))
        x = _centred(shapes, self._members[fits])
        y = self._ratings[fits]
        slope = (x * y).sum(2, keepdims=True).clip(0) / ((x**2).sum(2, keepdims=True) + _TINY)
        return (y - slope * x).sum(1).T


def _by_fit(groups: Sequence[Group], field: Callable[[Group], np.ndarray]) -> np.ndarray:
    """`[fit, condition]`, with every group padded to the width of the widest."""
    width = max(len(group.tables) for group in groups)
    rows = (np.broadcast_to(field(group), group.training.shape) for group in groups)
    return np.concatenate([np.pad(own, ((0, 0), (0, width - own.shape[1]))) for own in rows])


def _centred(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """`[fit, direction, condition]`: `values[fit, condition]` less the mean of a direction's members, and else 0."""
    own = members * values[:, None]
    means = own.sum(2, keepdims=True) / np.maximum(members.sum(2, keepdims=True), 1)
    return own - members * means


def _starts(surface: Surface, group: Group, directions: np.ndarray) -> np.ndarray:
    """`[parameter, fit, start]`: the best node in each half of the first parameter's range, with its γs.

    Each fit has its own, since a start taken from the fit to all conditions would have seen those held out.
    """
    nodes = _nodes(surface.family)
    explained = np.stack([_explained(surface, group, direction) for direction in directions])
    at_best_gammas = explained.max(1).sum(0)
    parts = np.array_split(np.arange(len(nodes)), _STARTS)
    best = np.stack([part[at_best_gammas[:, part].argmax(1)] for part in parts], axis=1)
    gammas = _FIRST_GAMMAS[np.take_along_axis(explained.argmax(1), best[None], 2)]
    return np.concatenate([_INSIDE * np.moveaxis(nodes[best], 2, 0), np.log(gammas)])


def _explained(surface: Surface, group: Group, direction: int) -> np.ndarray:
    """`[γ, fit, node]`: the sum of squares that one direction's line explains."""
    conditions = group.conditions
    members = conditions.direction == direction
    if not members.any():
        return np.zeros((len(_FIRST_GAMMAS), len(group.training), len(surface.at_nodes)))
    x = theories.signed(surface.at_nodes[..., group.tables[members]].swapaxes(0, 1)).T
    x = np.where(conditions.unsigned[members, None], abs(x), x)
    y = (conditions.rating * conditions.sign)[members]
    seen = group.training[:, members]
    count = seen.sum(1, keepdims=True)
    count *= count >= MIN_CONDITIONS
    return np.stack([fit_lines(transformed(x, gamma), y, seen).variance_explained * count for gamma in _FIRST_GAMMAS])
