"""The marginal likelihood at large counts: elimination on a window of a few nodes for each weight, around a mode.

A grid is refined by averaging copies of it that are shifted along a lattice. That refines every axis at once, and never
changes the kernel's shape. Three lattices with random origins are three unbiased estimates, whose spread is the error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlj.data.cells import Cells
from nlj.data.distinct import same_flags
from nlj.inference import exact, grid
from nlj.inference.laplace import Gaussians
from nlj.inference.plan import Axis, Plan, TooCostlyError, plan_for
from nlj.inference.results import rounding
from nlj.kernels.backend import block_entries, in_threads
from nlj.kernels.blocks import log_sum_exp
from nlj.kernels.gates import log_zero
from nlj.kernels.windows import WINDOW_NODES, Density, window
from nlj.model.priors import Prior, densities
from nlj.model.structure import Structure

LATTICES = 3
_GENERATOR, _BITS = 17797, 20
"""Of a Korobov lattice. It is odd, so every axis is evenly refined at every power of two."""
_MANY_POINTS = 32
_QUICK_GRID = 2**17
"""A grid of less work than this starts with four points on each lattice."""
_BLOCK_ROWS = (1, 8, 64, 512)
"""The sizes of a compiled block, in first refinements of one mode."""
_RIVAL_DOUBT = 10
"""How many times more mass a lesser mode may have than Laplace's approximation gives it."""
_SPIKE_ERROR = 1e-5
"""A prior's spike can give some mass to a corner that is too far out for the lattices' spread to show."""
_WINDOW = "window"
_COARSE_GOAL, _COARSE_NODES = 0.01, 8
_COARSE_ERROR = 1e-3
"""Coarse windows' lattices can agree more closely than they are right."""


def window_nodes(goal: float) -> int:
    """A window of any size is unbiased. For a loose goal, half the nodes save a factor of 2 on every axis."""
    return _COARSE_NODES if goal >= _COARSE_GOAL else WINDOW_NODES


@dataclass(frozen=True)
class Windows:
    """Around some modes that share a plan. A **row** is one of them, with one point of one lattice."""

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
        has_ends = (np.maximum(*densities(priors)[4:6]) > log_zero(float) / 2).tolist()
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
        (steps, origins), bits = self._lattices, range(int(point.max()).bit_length() + 1)
        mirrored = sum((point >> bit & 1) << (_BITS - 1 - bit) for bit in bits)
        shifted = (steps * mirrored & (2**_BITS - 1)) / 2**_BITS + origins[:, lattice]
        return (shifted - (shifted >= 1)).clip(1e-9, 1 - 1e-9)

    def rule(self, variable: int, modes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """For these rows, as `grid.log_sums` takes it."""
        axis = self.axes[variable]
        if axis.kind is None:
            generative = self.modes.polarities[modes, variable - len(self.priors), None]
            return np.stack([generative, 1 - generative, 0 * generative])
        if isinstance(axis.kind, Prior):
            return exact.stacked(axis.kind.rule(axis.size)).repeat(len(modes), axis=1)
        density, offset = Density(*(x[variable] for x in self._density)), offsets[variable, :, None]
        if any(stage.step.follows and variable in stage.variables[-1] for stage in self.plan.stages):
            return np.stack(np.broadcast_arrays(offset, *density))
        weights, spread = self.modes.weights[modes, variable, None], self.modes.spread[modes, variable, None]
        centre = np.log(weights / (1 - weights))
        rule = np.stack(window(centre, spread, offset + np.arange(self.size), density, self.size))
        if axis.size == self.size:
            return rule
        ends = np.array([[0, 1], [1, 0], [density.log_zero, density.log_one]])
        return np.concatenate([rule, ends[:, None].repeat(len(modes), axis=1)], axis=2)

    def log_sums(self, modes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`[row, kept nodes…]`. A compiled kernel takes them in blocks of a few sizes."""
        rows, unit = len(modes), LATTICES * self.first_points
        small = grid.is_small_grid(self.plan, rows * self.plan.work, len(np.unique(modes)))
        room = max(1, 4 * block_entries() // max([1, *(stage.instances * stage.points for stage in self.plan.stages)]))
        size = min(room, unit * max(blocks for blocks in _BLOCK_ROWS if blocks == 1 or blocks * unit <= 2 * rows))

        def one_block(start: int) -> np.ndarray:
            some = np.arange(start, min(start + room, rows) if small else start + size) % rows
            rules = [self.rule(variable, modes[some], offsets[:, some]) for variable in range(len(self.axes))]
            events, trials = (x[:, self.modes.data_set[modes[some]]].astype(int) for x in self.cells[1:])
            return grid.log_sums(self.plan, rules, events, trials, small=small)

        return np.concatenate(in_threads(one_block, range(0, rows, room if small else size)))[:rows]

    def refine(self, goals: np.ndarray, most_work: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add points until each mode's error is under its goal, or the work is spent: log-integrals, errors, points."""
        live, done, points = np.arange(len(goals)), 0, self.first_points
        sums, errors, used = np.full((len(live), LATTICES), -np.inf), np.zeros(len(live)), np.zeros(len(live), int)
        floor = rounding(self.cells)[self.modes.data_set]
        while len(live):
            mode, lattice, point = np.indices((len(live), LATTICES, points - done)).reshape(3, -1)
            found = self.log_sums(live[mode], self.offsets(lattice, done + point)).reshape(len(live), LATTICES, -1)
            sums[live], used[live] = np.logaddexp(sums[live], log_sum_exp(found, 2)), points
            # Twice the spread of three covers their mean's error 99 times in 100, to within a factor of 3.
            spread = 2 * sums[live].clip(-1e100).std(1, ddof=1)
            # Where many points were needed, a sudden agreement may be luck.
            least = errors[live] / np.where(spread > 1e-6, 3, 100) * (points >= _MANY_POINTS)
            errors[live] = np.maximum(spread, least)
            live, done, points = live[errors[live] > np.maximum(goals, floor)[live]], points, 2 * points
            # A data set's choices of polarities share its work.
            if points >= 2**_BITS or LATTICES * points * self.plan.work * self._most_of_one(live) > most_work:
                break
        if self.size == _COARSE_NODES:
            errors = np.maximum(errors, _COARSE_ERROR)
        return log_sum_exp(sums, 1) - np.log(LATTICES * used), errors + floor, used

    def _most_of_one(self, modes: np.ndarray) -> int:
        return np.bincount(self.modes.data_set[modes]).max(initial=0)


def heaviest(modes: Gaussians) -> tuple[Gaussians, np.ndarray]:
    """Each case's heaviest mode, and the error of leaving out the others: a window can hardly see them."""
    first = np.unique(modes.case, return_index=True)[1]
    return modes.select(first), -_RIVAL_DOUBT * np.expm1(modes.log_share(modes.case)[first])


def log_evidence(
    structure: Structure, cells: Cells, priors: tuple[Prior, ...], modes: Gaussians, goal: float, seed: int, work: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each data set, with its error. That is infinite where a grid would take more than `work`, or cannot serve."""
    modes, left_out = heaviest(modes)
    log_share, first = modes.log_share(modes.data_set), np.unique(modes.data_set, return_index=True)[1]
    # A case that adds little need not be known well.
    goals = np.minimum(goal * np.exp(np.maximum(-log_share - 3, 0)), max(goal, 0.3))
    values, errors = np.full(len(goals), np.nan), np.full(len(goals), np.inf)
    hopeful = np.add.reduceat(left_out * np.exp(log_share), first)[modes.data_set] < 0.1
    for members in same_flags(np.c_[modes.on_ridge, cells.trials.T[modes.data_set] > 0][hopeful]):
        chosen = modes.select(members := np.flatnonzero(hopeful)[members])
        data_sets, renumbered = np.unique(chosen.data_set, return_inverse=True)
        chosen = chosen._replace(data_set=renumbered)
        try:
            windows = Windows.of(structure, cells.select(data_sets), priors, chosen, seed, size=window_nodes(goal))
        except TooCostlyError:
            continue
        if LATTICES * windows.first_points * windows.plan.work * np.bincount(renumbered).max() <= work:
            values[members], errors[members], _ = windows.refine(goals[members], work)
    errors += _SPIKE_ERROR * np.any(densities(priors)[-2:])
    # Lattices that disagree this much have barely met the posterior. Laplace's approximation must then stand in.
    lost = ~(errors < 1)
    values = np.where(lost, modes.log_mass, values)
    total = np.logaddexp.reduceat(values, first)
    error = np.add.reduceat(np.exp(values - total[modes.data_set]) * np.where(lost, 1e4, errors + left_out), first)
    return total - len(structure.unknown) * np.log(2), np.where(error < 1, error, np.inf)
