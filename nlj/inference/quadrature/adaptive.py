"""The marginal likelihood at large counts: elimination on a window of a few nodes for each weight, around a mode.

A grid is refined by averaging copies of it that are shifted along a lattice. That refines every axis at once, and never
changes the kernel's shape. Three lattices with random origins are three unbiased estimates, whose spread is the error.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.inference.optimise.laplace import Gaussians
from nlj.inference.quadrature import exact, grid
from nlj.inference.quadrature.elimination_order import Axis, Plan, TooCostlyError, plan_for
from nlj.inference.quadrature.windows import WINDOW_NODES, window
from nlj.inference.results import ADAPTIVE, Accuracy, Integrals, rounding
from nlj.likelihood.gates import with_true_zeros
from nlj.model.priors import Density, Prior, densities
from nlj.model.structure import Structure
from nlj.util.backend import in_threads
from nlj.util.blocks import block_length, padded_places, places
from nlj.util.distinct import same_flags
from nlj.util.sums import log_sum_exp

LATTICES = 3
_GENERATOR, _BITS = 17797, 20
"""A Korobov lattice's generator and bits. It is odd, so every axis is evenly refined at every power of two."""
_MANY_POINTS = 32
_QUICK_GRID = 2**17
"""A grid of less work than this starts with four points on each lattice."""
_BLOCK_ROWS = (1, 8, 64, 512)
"""The sizes of a compiled block, in first refinements of one mode."""
_MOST_PADDING = 2
_RIVAL_DOUBT = 10
"""How many times more mass a lesser mode may have than Laplace's approximation gives it."""
_SPIKE_ERROR = 1e-5
"""A prior's spike can give some mass to a corner that is too far out for the lattices' spread to show."""
_WINDOW = "window"
_COARSE_GOAL, _COARSE_NODES = 0.01, 8
_COARSE_ERROR = 1e-3
"""Coarse windows' lattices can agree more closely than they are right."""
_SPREAD_TO_ERROR = 2
"""So many times the spread of three covers their mean's error 99 times in 100, to within a factor of 3."""
_ROUGH_SPREAD, _ROUGH_GAIN, _FINE_GAIN = 1e-6, 3, 100
"""The most that a doubling of many points is believed to gain, while the spread is over the first, and after."""
_SHARE_MARGIN, _LOOSEST_GOAL = 3, 0.3
"""A case with little of the mass has a goal that is looser by its share, less so many nats."""
_HOPELESS_ERROR = 0.1
"""Windows are not tried if the modes that they would leave out give more error than this."""
_LAPLACE_DOUBT = 1e4
"""The error of a case for which Laplace's approximation stands in."""
_EDGE = 1e-9
"""An offset stays this far from 0 and 1, where a window's node is at infinity."""


def window_nodes(goal: float) -> int:
    """A window of any size is unbiased. For a loose goal, half the nodes save a factor of 2 on every axis."""
    return _COARSE_NODES if goal >= _COARSE_GOAL else WINDOW_NODES


class Refined(NamedTuple):
    """One entry a mode."""

    log_integrals: np.ndarray
    errors: np.ndarray
    points: np.ndarray
    """How many points each lattice has."""


@dataclass(frozen=True)
class Windows:
    """The windows around some modes that share a plan. A **row** is one mode, with one point of one lattice."""

    plan: Plan
    axes: list[Axis]
    cells: Cells
    priors: tuple[Prior, ...]
    modes: Gaussians
    seed: int
    size: int
    """The nodes of a window."""

    @classmethod
    def of(
        cls,
        structure: Structure,
        cells: Cells,
        priors: tuple[Prior, ...],
        modes: Gaussians,
        seed: int,
        keep: tuple[int, ...] = (),
        size: int = WINDOW_NODES,
    ) -> "Windows":
        """A weight with few trials has its exact rule, unless it is in `keep`. Polarities are the mode's own."""
        nodes = exact.nodes_needed(priors, exact.degrees(structure, cells).max(1)).tolist()
        # Following needs a likelihood that is concave in the weight, which a shared one's is not.
        follows = modes.on_ridge[0] & (structure.ties is None or structure.shares.sum(0) == 1)
        density = densities(priors)
        has_ends = (with_true_zeros(np.maximum(density.log_zero, density.log_one)) > -np.inf).tolist()
        axes = [
            Axis(prior, int(needed))
            if prior.is_boolean or (needed <= WINDOW_NODES // 2 and weight not in keep)
            else Axis(_WINDOW, size + 2 * has_ends[weight], bool(follows[weight]) and weight not in keep)
            for weight, (prior, needed) in enumerate(zip(priors, nodes, strict=True))
        ]
        axes += [Axis(None, 1)] * len(structure.unknown)
        return cls(plan_for(structure, cells.on, axes, keep), axes, cells, priors, modes, seed, size)

    @property
    def first_points(self) -> int:
        if self.size == _COARSE_NODES:  # a second point, at the centre of the first one's cells, gains a factor of 10
            return 2
        return 4 if self.plan.work < _QUICK_GRID else 1

    @cached_property
    def _density(self) -> Density:
        return densities(self.priors, self.cells.trials.sum(0).max())

    @cached_property
    def _lattices(self) -> tuple[np.ndarray, np.ndarray]:
        steps = np.array([[pow(_GENERATOR, weight, 2**_BITS)] for weight in range(len(self.priors))])
        return steps, np.random.default_rng(self.seed).random((len(steps), LATTICES))

    def offsets(self, lattice: np.ndarray, point: np.ndarray) -> np.ndarray:
        """`[weight, row]`, in (0, 1). The first 2ᵐ points are a lattice, for every m."""
        steps, origins = self._lattices
        bits = range(int(point.max()).bit_length() + 1)
        mirrored = sum((point >> bit & 1) << (_BITS - 1 - bit) for bit in bits)
        shifted = (steps * mirrored & (2**_BITS - 1)) / 2**_BITS + origins[:, lattice]
        return (shifted - (shifted >= 1)).clip(_EDGE, 1 - _EDGE)

    def rule(self, variable: int, modes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """For these rows, as `grid.log_sums` takes it."""
        axis = self.axes[variable]
        if axis.kind is None:
            generative = self.modes.polarities[modes, variable - len(self.priors), None]
            return np.stack([generative, 1 - generative, 0 * generative])
        if isinstance(axis.kind, Prior):
            return exact.stacked(axis.kind.rule(axis.size)).repeat(len(modes), axis=1)
        density = Density(*(x[variable] for x in self._density))
        offset = offsets[variable, :, None]
        if any(stage.step.follows and variable in stage.variables[-1] for stage in self.plan.stages):
            return np.stack(np.broadcast_arrays(offset, *density))
        weights = self.modes.weights[modes, variable, None]
        spread = self.modes.spread[modes, variable, None]
        centre = np.log(weights / (1 - weights))
        rule = np.stack(window(centre, spread, offset + np.arange(self.size), density, self.size))
        if axis.size == self.size:
            return rule
        ends = np.array([[0, 1], [1, 0], [density.log_zero, density.log_one]])
        return np.concatenate([rule, ends[:, None].repeat(len(modes), axis=1)], axis=2)

    def _block_size(self, rows: int) -> int | None:
        """The rows in a call of a compiled kernel, which has a few sizes; or None if so few are quicker in NumPy."""
        if grid.is_small_grid(self.plan, rows * self.plan.work, len(self.modes.case)):
            return None
        unit = LATTICES * self.first_points
        return unit * max(blocks for blocks in _BLOCK_ROWS if blocks == 1 or blocks * unit <= 2 * rows)

    def log_sums(self, modes: np.ndarray, offsets: np.ndarray, compiled: int | None = None) -> np.ndarray:
        """`[row, kept nodes…]`. A size of block that has been `compiled` is used again, unless most would be empty."""
        rows = len(modes)
        wanted = self._block_size(rows) or (compiled if compiled and compiled <= _MOST_PADDING * rows else None)
        small = wanted is None
        widest = max([1, *(stage.instances * stage.points for stage in self.plan.stages)])
        size = min(block_length(widest / 4), wanted or rows or 1)

        def one_block(some: np.ndarray) -> np.ndarray:
            rules = [self.rule(variable, modes[some], offsets[:, some]) for variable in range(len(self.axes))]
            events, trials = (x[:, self.modes.data_set[modes[some]]].astype(int) for x in self.cells.tables)
            return grid.log_sums(self.plan, rules, events, trials, small=small)

        blocks = places(rows, size) if small else padded_places(rows, size)
        return np.concatenate(in_threads(one_block, blocks))[:rows]

    def refine(self, goals: np.ndarray, most_work: float) -> Refined:
        """Double each mode's points until its error is under its goal, or the work is spent."""
        floor = rounding(self.cells)[self.modes.data_set]
        sums = np.full((len(goals), LATTICES), -np.inf)
        errors, used = np.zeros(len(goals)), np.zeros(len(goals), int)
        live = np.arange(len(goals))
        done, points = 0, self.first_points
        compiled = None
        while len(live):
            mode, lattice, point = np.indices((len(live), LATTICES, points - done)).reshape(3, -1)
            found = self.log_sums(live[mode], self.offsets(lattice, done + point), compiled)
            compiled = self._block_size(len(mode)) or compiled
            sums[live] = np.logaddexp(sums[live], log_sum_exp(found.reshape(len(live), LATTICES, -1), 2))
            used[live] = points
            spread = _SPREAD_TO_ERROR * sums[live].clip(-1e100).std(1, ddof=1)
            if points >= _MANY_POINTS:  # a sudden agreement may then be luck
                spread = np.maximum(spread, errors[live] / np.where(spread > _ROUGH_SPREAD, _ROUGH_GAIN, _FINE_GAIN))
            errors[live] = spread
            live = live[spread > np.maximum(goals, floor)[live]]
            done, points = points, 2 * points
            # A data set's choices of polarities share its work.
            if points >= 2**_BITS or LATTICES * points * self.plan.work * self._most_of_one(live) > most_work:
                break
        if self.size == _COARSE_NODES:
            errors = np.maximum(errors, _COARSE_ERROR)
        return Refined(log_sum_exp(sums, 1) - np.log(LATTICES * used), errors + floor, used)

    def _most_of_one(self, modes: np.ndarray) -> int:
        return np.bincount(self.modes.data_set[modes]).max(initial=0)


def heaviest(modes: Gaussians) -> tuple[Gaussians, np.ndarray]:
    """Each case's heaviest mode, and the error of leaving out the others: a window can hardly see them."""
    first = np.unique(modes.case, return_index=True)[1]
    return modes.select(first), -_RIVAL_DOUBT * np.expm1(modes.log_share(modes.case)[first])


def log_evidence(
    structure: Structure, cells: Cells, priors: tuple[Prior, ...], modes: Gaussians, accuracy: Accuracy, work: float
) -> Integrals:
    """The error is infinite where a grid would take more than this `work`, or cannot serve."""
    goal = accuracy.goal(ADAPTIVE)
    modes, left_out = heaviest(modes)
    log_share = modes.log_share(modes.data_set)
    _, first = np.unique(modes.data_set, return_index=True)
    goals = np.minimum(goal * np.exp(np.maximum(-log_share - _SHARE_MARGIN, 0)), max(goal, _LOOSEST_GOAL))
    hopeful = np.flatnonzero(np.add.reduceat(left_out * np.exp(log_share), first)[modes.data_set] < _HOPELESS_ERROR)

    values, errors = np.full(len(goals), np.nan), np.full(len(goals), np.inf)
    for alike in same_flags(np.c_[modes.on_ridge, cells.trials.T[modes.data_set] > 0][hopeful]):
        members = hopeful[alike]
        data_sets, renumbered = np.unique(modes.data_set[members], return_inverse=True)
        chosen = modes.select(members)._replace(data_set=renumbered)
        with suppress(TooCostlyError):
            own_cells = cells.select(data_sets)
            windows = Windows.of(structure, own_cells, priors, chosen, accuracy.seed, size=window_nodes(goal))
            if LATTICES * windows.first_points * windows.plan.work * np.bincount(renumbered).max() <= work:
                values[members], errors[members], _ = windows.refine(goals[members], work)
    errors += _SPIKE_ERROR * densities(priors).has_spikes

    is_lost = ~(errors < 1)  # lattices that disagree this much have barely met the posterior
    values = np.where(is_lost, modes.log_mass, values)
    errors = np.where(is_lost, _LAPLACE_DOUBT, errors + left_out)
    total = np.logaddexp.reduceat(values, first)
    error = np.add.reduceat(np.exp(values - total[modes.data_set]) * errors, first)
    total -= len(structure.unknown) * np.log(2)
    return Integrals(total, np.where(error < 1, error, np.inf), np.full(len(total), ADAPTIVE))
