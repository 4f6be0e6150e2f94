"""Evidence at large counts: the exact route's elimination, on a window of a few nodes for each weight.

A grid is refined by averaging copies of it that are shifted along a lattice. That refines every axis at once, and never
changes the kernel's shape. Three lattices with random origins are three unbiased estimates, whose spread is the error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from nlj.data.cells import Cells
from nlj.data.distinct import same_flags
from nlj.integration import exact
from nlj.integration.limits import TooCostlyError
from nlj.integration.peaks import Peaks, densities
from nlj.integration.plan import Axis, Plan
from nlj.integration.results import rounding
from nlj.kernels.blocks import block_entries, log_sum_exp
from nlj.kernels.compiling import runs_in_numpy
from nlj.kernels.elimination import Rows, eliminate, eliminate_compiled
from nlj.kernels.windows import WINDOW_NODES, Density, window
from nlj.model.priors import FAIR_COIN, Prior
from nlj.model.wiring import Wiring

LATTICES = 3
_GENERATOR = 17797
"""Of a Korobov lattice. It is odd, so every axis is evenly refined at every power of two."""
_BITS, _MANY_POINTS = 20, 32
_SETTLED = Axis(FAIR_COIN, 1)


class _Window(NamedTuple):
    """Stands in a plan for a prior whose nodes each row has for itself."""

    has_ends: bool


class Estimates(NamedTuple):
    log_evidence: np.ndarray
    error: np.ndarray


@dataclass(frozen=True)
class Grids:
    """The windows of cases that share a plan."""

    plan: Plan
    cells: Cells
    priors: tuple[Prior, ...]
    peaks: Peaks
    seed: int

    @classmethod
    def of(
        cls, wiring: Wiring, cells: Cells, priors: tuple[Prior, ...], peaks: Peaks, seed: int, all_windows: bool = False
    ) -> "Grids":
        """A weight with few trials keeps its exact rule, unless `all_windows`."""
        nodes = exact.nodes_needed(priors, exact.trials_on(cells).max(1)).tolist()
        axes = [
            Axis(prior, int(size))
            if prior.is_boolean or (size <= WINDOW_NODES // 2 and not all_windows)
            else Axis(_Window(prior.ends is not None), WINDOW_NODES + 2 * (prior.ends is not None), thin)
            for prior, size, thin in zip(priors, nodes, peaks.thin[0].tolist(), strict=True)
        ]
        exact.check_grid(wiring, cells, np.array([axis.size for axis in axes]))
        plan = exact.plan_for(exact.expressions_of(wiring, cells), tuple(axes), _SETTLED)
        exact.check_plan(plan)
        return cls(plan, cells, priors, peaks, seed)

    @cached_property
    def _density(self) -> Density:
        return densities(self.priors)

    @cached_property
    def states(self) -> list[np.ndarray]:
        """For each of the plan's rules, the hidden states that have it, in order."""
        found: list[set[int]] = [set() for _ in self.plan.axes]
        for stage in self.plan.stages:
            for rule, states in zip(stage.step.rules, stage.states, strict=True):
                found[rule].update(states.tolist())
        return [np.array(sorted(states)) for states in found]

    def offsets(self, lattice: np.ndarray, point: np.ndarray) -> np.ndarray:
        """`[weight, row]`, in (0, 1). The first 2ᵐ points are a lattice, for every m."""
        (steps, origins), bits = self._lattices, range(int(point.max()).bit_length() + 1)
        mirrored = sum((point >> bit & 1) << (_BITS - 1 - bit) for bit in bits)
        shifted = (steps * mirrored & (2**_BITS - 1)) / 2**_BITS + origins[:, lattice]
        return (shifted - (shifted >= 1)).clip(1e-9, 1 - 1e-9)

    @cached_property
    def _lattices(self) -> tuple[np.ndarray, np.ndarray]:
        steps = np.array([[pow(_GENERATOR, weight, 2**_BITS)] for weight in range(len(self.priors))])
        return steps, np.random.default_rng(self.seed).random((len(steps), LATTICES))

    def arguments(self, cases: np.ndarray, offsets: np.ndarray) -> tuple[list[np.ndarray], list[Rows]]:
        """For `eliminate`. Version v·rows + r of a rule is that of its v-th state, in row r."""
        own, data_sets = np.arange(len(cases)), self.peaks.data_set[cases]
        events = self.cells.events[:, data_sets]
        misses = self.cells.trials[:, data_sets] - events

        def numbered(items: np.ndarray) -> np.ndarray:
            return (items[..., None] * len(own) + own).reshape(len(items), items.shape[1] * len(own))

        rows = []
        for stage in self.plan.stages:
            last, width = stage.states[-1], stage.instances * len(own)
            versions = [np.searchsorted(self.states[r], s) for r, s in zip(stage.step.rules, stage.states, strict=True)]
            follower = None
            if stage.step.follows:
                follower = np.stack([offsets[last].ravel(), *(np.repeat(x[last], len(own)) for x in self._density)])
            hits, fails = (x[stage.cells].reshape(-1, width) for x in (events, misses))
            inputs = numbered(np.concatenate([*stage.inputs, np.zeros((0, stage.instances), int)]))
            rows.append(Rows(hits, fails, inputs, numbered(np.array(versions)), follower))
        rules = [self._rule(*pair, cases, offsets) for pair in zip(self.plan.axes, self.states, strict=True)]
        return rules, rows

    def _rule(self, axis: Axis, states: np.ndarray, cases: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        if axis == _SETTLED:
            on = self.peaks.generative[cases][:, states - len(self.priors)].T.reshape(-1, 1)
            return np.stack([on, ~on, np.zeros(on.shape)])
        if not isinstance(axis.prior, _Window):
            return np.repeat(np.stack(axis.prior.rule(axis.size))[:, None], len(states) * len(cases), axis=1)
        weights, spread = (x[cases][:, states].T[..., None] for x in (self.peaks.weights, self.peaks.spread))
        density = Density(*(x[states, None, None] for x in self._density))
        places = offsets[states, :, None] + np.arange(WINDOW_NODES)
        rule = np.stack(window(np.log(weights) - np.log1p(-weights), spread, places, density))
        if axis.prior.has_ends:
            ends = np.broadcast_arrays([0, 1], [1, 0], np.concatenate(density[-2:], 2) + 0 * weights)
            rule = np.concatenate([rule, np.stack(ends)], axis=3)
        return rule.reshape(3, -1, axis.size)

    def blocks(
        self, cases: np.ndarray, first: int, stop: int, filled: bool = True
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The cases and offsets of `[case, lattice, point]`, in blocks: of one size, if they are `filled` out."""
        shape = (len(cases), LATTICES, stop - first)
        total, points = int(np.prod(shape)), max(stage.instances * stage.points for stage in self.plan.stages)
        most = max(1, block_entries() // (2 if filled else 8) // points)
        together = min(most, LATTICES * self.first_points * (1 if total <= 64 else 8 if total <= 384 else 64))
        together = together if filled else most
        for start in range(0, total, together):
            places = np.arange(start, start + together if filled else min(start + together, total))
            case, lattice, point = np.unravel_index(places % total, shape)
            yield cases[case], self.offsets(lattice, first + point)

    @property
    def first_points(self) -> int:
        return 4 if self.plan.work < 2**17 else 1

    def log_sums(self, cases: np.ndarray, first: int, stop: int) -> np.ndarray:
        """`[case, lattice]`: over these points of the lattices."""
        rows, steps, results = len(cases) * LATTICES * (stop - first), self.plan.steps, []
        follows, widest = any(step.follows for step in steps), self.plan.work / self.plan.factors
        on_host = not follows and runs_in_numpy((steps, self.plan.axes), rows * self.plan.work, widest)
        for chosen, offsets in self.blocks(cases, first, stop, filled=not on_host):
            found = (eliminate if on_host else eliminate_compiled)(steps, *self.arguments(chosen, offsets))
            results.append((len(chosen), [x for step, x in zip(steps, found, strict=True) if not step.kept]))
        totals = [sum(np.asarray(x).reshape(-1, size).sum(0) for x in block) for size, block in results]
        return log_sum_exp(np.concatenate(totals)[:rows].reshape(len(cases), LATTICES, -1), 2)

    def refine(self, goals: np.ndarray, most_work: float) -> tuple[Estimates, np.ndarray]:
        """Add points to each case until its error is under its goal, or the work is spent; and how many it has."""
        live, done, points = np.arange(len(goals)), 0, self.first_points
        sums, errors, used = np.full((len(live), LATTICES), -np.inf), np.zeros(len(live)), np.zeros(len(live), int)
        floor = rounding(self.cells)[self.peaks.data_set]
        with jax.enable_x64(True):
            while len(live):
                sums[live], used[live] = np.logaddexp(sums[live], self.log_sums(live, done, points)), points
                # Twice the spread of three covers their mean's error 99 times in 100, to within a factor of 3.
                spread = 2 * sums[live].std(1, ddof=1)
                # Where many points were needed, a sudden agreement may be luck.
                least = errors[live] / np.where(spread > 1e-6, 3, 100) * (points >= _MANY_POINTS)
                errors[live] = np.maximum(spread, least)
                live, done, points = live[errors[live] > np.maximum(goals, floor)[live]], points, 2 * points
                if points >= 2**_BITS or LATTICES * points * self.plan.work > most_work:
                    break
        return Estimates(log_sum_exp(sums, 1) - np.log(LATTICES * used), errors + floor), used


def log_evidence(
    wiring: Wiring, cells: Cells, priors: tuple[Prior, ...], peaks: Peaks, goals: np.ndarray, seed: int, work: float
) -> Estimates:
    """For each case, given its polarities. The error is infinite where a grid would take more than `work`."""
    result = Estimates(np.full(len(goals), np.nan), np.full(len(goals), np.inf))
    alone = np.flatnonzero(peaks.alone)
    for cases in same_flags(np.c_[peaks.thin, cells.trials.T[peaks.data_set] > 0][alone]):
        chosen = peaks.select(cases := alone[cases])
        data_sets, renumbered = np.unique(chosen.data_set, return_inverse=True)
        try:
            grids = Grids.of(wiring, cells.select(data_sets), priors, chosen._replace(data_set=renumbered), seed)
        except TooCostlyError:
            continue
        if LATTICES * grids.first_points * grids.plan.work <= work:
            result.log_evidence[cases], result.error[cases] = grids.refine(goals[cases], work)[0]
    return result
