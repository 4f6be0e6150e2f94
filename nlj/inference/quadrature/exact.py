"""The exact marginal likelihood of a noisy-logical model.

The likelihood is a polynomial whose degree in each weight is the number of trials on which its features are on, so a
Gauss grid with half as many nodes integrates it with no error but rounding.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.dataset.cells import Cells
from nlj.inference.quadrature import grid
from nlj.inference.quadrature.elimination_order import (
    Axis,
    Plan,
    Stage,
    TooCostlyError,
    check_cost,
    check_work,
    plan_for,
)
from nlj.likelihood.gates import with_true_zeros
from nlj.model.lowering import expressions
from nlj.model.named_priors import Component
from nlj.model.priors import FAIR_COIN, Prior
from nlj.model.structure import Structure
from nlj.model.ties import FIXED
from nlj.util.backend import Number, in_threads, namespace
from nlj.util.blocks import bucket
from nlj.util.costs import GRID_COMPILES, GRID_STEP_WORK, TRIFLING_WORK, is_small
from nlj.util.gauss_rules import Rule
from nlj.util.limits import MAX_GRID_NODES, MAX_GRID_WORK, MAX_TRACED_GRID_WORK

_BATCH_WORK = 2**28
"""What a batch of data sets must save, to be worth a grid and a compile of its own."""
UNEVEN = 1.5
"""The ratio of trials past which data sets may be better taken apart."""
_ROUNDING_COST = 1.25
"""The factor by which round sizes may raise the work."""
_PLANNED_WORK = 200
"""The planner takes this much work for each data set, apart from its grid."""
_RESIDENT_WORK, _RESIDENT_NODES = 2**17, 1100
"""For one simulated data set, its share of the tables included. Past these, windows are quicker."""


class Grid(NamedTuple):
    plan: Plan
    priors: tuple[Prior, ...]
    """Each variable's prior."""
    axes: list[Axis]

    @classmethod
    def of(
        cls,
        structure: Structure,
        on: np.ndarray,
        priors: Sequence[Any],
        nodes: Sequence[int],
        keep: tuple[int, ...] = (),
    ) -> "Grid":
        """The grid with these numbers of nodes for the weights, and two for each unknown polarity."""
        check_cost("nodes for one weight, one for every two trials", max(nodes, default=0), MAX_GRID_NODES)
        every = (*priors, *[FAIR_COIN] * len(structure.unknown))
        sizes = [*nodes, *[2] * len(structure.unknown)]
        kinds: dict[int, int] = {}  # by identity, since a prior's numbers may be traced and cannot be compared
        axes = [
            Axis(kinds.setdefault(id(prior), len(kinds)), int(size)) for prior, size in zip(every, sizes, strict=True)
        ]
        return cls(plan_for(structure, on, axes, keep), every, axes)

    def rules(self) -> list[Number]:
        made = {
            axis: stacked(prior.rule(axis.size))
            for axis, prior in dict(zip(self.axes, self.priors, strict=True)).items()
        }
        return [made[axis] for axis in self.axes]

    def log_sums(
        self, cells: Cells, rules: list[Number] | None = None, recurs: bool = True, small: bool | None = None
    ) -> Number:
        whole: type[np.signedinteger] = np.int32 if cells.trials.max(initial=0) < 2**31 else np.int64
        events, trials = cells.events.astype(whole), cells.trials.astype(whole)
        return grid.log_sums(self.plan, rules or self.rules(), events, trials, small=small, recurs=recurs)


def stacked(rule: Rule) -> Number:
    """As `grid.log_sums` takes a rule that all data sets share."""
    return namespace(*rule).stack(rule)[:, None]


def with_rules(
    structure: Structure, cells: Cells, rules: Sequence[Rule], keep: tuple[int, ...], most_work: float = MAX_GRID_WORK
) -> np.ndarray:
    """`grid.log_sums` with these rules for the weights."""
    found = Grid.of(structure, cells.on, rules, [len(rule.p) for rule in rules], keep)
    check_work(math.log2(1 + found.plan.work), most_work)
    coins = [FAIR_COIN.rule(2)] * len(structure.unknown)
    return found.log_sums(cells, list(map(stacked, [*rules, *coins])))


def degrees(structure: Structure, cells: Cells) -> np.ndarray:
    """`[weight, data set]`: the likelihood's degree in each weight."""
    # With one data set, `einsum` makes no copy of `on` as floats.
    trials = np.einsum("cf,cd->fd", cells.on, cells.trials) if cells.size == 1 else cells.on.T * 1.0 @ cells.trials
    return trials if structure.ties is None else structure.shares.T @ trials


def nodes_needed(priors: tuple[Prior, ...], degrees: np.ndarray) -> np.ndarray:
    """The nodes that are exact for `degrees[weight, …]`. Two at least, so that the limit on work also bounds a rank."""
    if priors and all(prior is priors[0] for prior in priors):
        return np.maximum(priors[0].nodes(degrees), 2)
    nodes = [prior.nodes(degree) for prior, degree in zip(priors, degrees, strict=True)]
    return np.maximum(np.reshape(nodes, degrees.shape), 2)


def closed_forms(structure: Structure, cells: Cells, priors: tuple[Prior, ...]) -> tuple[np.ndarray, Cells]:
    """The evidence of cells that are one weight found nowhere else, as in `y ~ 1`, and the cells that are left."""
    total = np.zeros(cells.size)
    left = np.ones(len(cells.on), bool)
    uses = cells.on.sum(0)
    if structure.ties is not None:
        uses = structure.shares @ (uses @ structure.shares)
    lone = np.flatnonzero((cells.on.sum(1) == 1) & cells.on[:, uses == 1].any(1))
    if not len(lone):
        return total, cells
    for cell, state in zip(lone, expressions(structure, cells.on[lone]), strict=True):
        if isinstance(state, int) and (weight := structure.weight_of[state]) != FIXED and priors[weight].tilt is None:
            total += priors[weight].log_moment(cells.events[cell], cells.trials[cell] - cells.events[cell])
            left[cell] = False
    return total, cells.only(left)


class _Batch(NamedTuple):
    """Data sets that go through one grid."""

    positions: np.ndarray
    cells: Cells
    grid: Grid
    work: float


def log_evidence(
    structure: Structure, cells: Cells, priors: tuple[Prior, ...], most_work: float, is_one_of_many: bool = False
) -> np.ndarray:
    """Each data set's, with `priors[j]` on weight j; NaN where it is past the limits, or would take more work."""

    def batches(cells: Cells, positions: np.ndarray) -> list[_Batch]:
        """One, unless the data sets differ so much that a grid which serves them all wastes more than a compile."""
        try:
            whole = _Batch(positions, cells, *_round_grid(structure, cells, priors, most_work))
        except TooCostlyError:
            whole = None
        if cells.size == 1 or (whole and whole.work < 2 * _BATCH_WORK):
            return [whole] if whole else []
        if (smaller := _smaller_half(structure, cells)) is None:
            if whole:
                return [whole]
            smaller = np.arange(cells.size) >= cells.size // 2
        parts = [batch for half in (~smaller, smaller) for batch in batches(cells.select(half), positions[half])]
        return [whole] if whole and whole.work < sum(part.work + _BATCH_WORK for part in parts) else parts

    result = np.full(cells.size, np.nan)
    jobs = batches(cells, np.arange(cells.size))
    if len(jobs) == 1:
        is_not_worth_compiling = is_one_of_many and is_small(jobs[0].work, GRID_COMPILES)
        found = [jobs[0].grid.log_sums(jobs[0].cells, small=is_not_worth_compiling or None)]
    else:
        found = in_threads(lambda batch: batch.grid.log_sums(batch.cells, recurs=False), jobs)
    for batch, logs in zip(jobs, found, strict=True):
        result[batch.positions] = logs
    return result


def _smaller_half(structure: Structure, cells: Cells) -> np.ndarray | None:
    """Split by the trials of the weight that varies most among the data sets; None if they are all much alike."""
    if not structure.weight_names:
        return None
    logs = np.log(degrees(structure, cells) + 4)
    widest = logs[logs.std(1).argmax()]
    return widest < widest.min() + np.ptp(widest) / 2 if np.ptp(widest) > math.log(UNEVEN) else None


def _round_grid(structure: Structure, cells: Cells, priors: tuple[Prior, ...], most_work: float) -> tuple[Grid, float]:
    """The roundest grid that costs little more, and its work. Studies then share a step, and data sets a kernel."""
    nodes = nodes_needed(priors, degrees(structure, cells).max(1)).astype(int).tolist()

    def with_work(nodes: list[int]) -> tuple[Grid, float]:
        found = Grid.of(structure, cells.on, priors, nodes)
        return found, _most_work(found.plan, cells)

    tight, least = with_work(nodes)
    check_work(math.log2(1 + tight.plan.work), most_work)
    if least + GRID_STEP_WORK * len(tight.plan.stages) > TRIFLING_WORK / 4 and least < _BATCH_WORK:
        for per_octave in (1, 4):
            with suppress(TooCostlyError):
                rounded, work = with_work([bucket(size, per_octave) for size in nodes])
                steps_saved = len(tight.plan.stages) - len(rounded.plan.stages)
                if work <= _ROUNDING_COST * least + TRIFLING_WORK + steps_saved * _BATCH_WORK / 8:
                    return rounded, work
    return tight, least


def _most_work(plan: Plan, cells: Cells) -> float:
    most_trials = cells.trials.max(1)
    return sum(_most_rows(stage, most_trials, cells.size) * stage.work for stage in plan.stages)


def _most_rows(stage: Stage, most_trials: np.ndarray, data_sets: int) -> float:
    """A bound on a step's distinct rows: a cell of up to n trials has only so many outcomes."""
    rows = stage.instances * data_sets
    if stage.inputs or rows == 1:
        return rows
    return min(rows, math.prod((n + 1) * (n + 2) / 2 for n in most_trials[stage.cells].max(1).tolist()))


def _tight_grid(part: Component, cells: Cells) -> Grid:
    nodes = nodes_needed(part.priors, degrees(part.structure, cells).max(1))
    return Grid.of(part.structure, cells.on, part.priors, nodes.tolist())


def of_traced_priors(mixture: Sequence[Component], cells: Cells, dtype: jnp.dtype) -> Array:
    """Each data set's log evidence, for JAX to differentiate in the priors' parameters."""
    parts = []
    for part in mixture:
        found = _tight_grid(part, cells)
        check_cost("numbers at once for its derivative", _most_work(found.plan, cells), MAX_TRACED_GRID_WORK)
        parts.append(part.log_share + found.log_sums(cells, [jnp.asarray(rule, dtype) for rule in found.rules()]))
    return with_true_zeros(jnp.asarray(reduce(jnp.logaddexp, parts), dtype))


class OfTracedCounts:
    """Log evidence as a function of `events[cell, data set]` that stay on the device, all of the same `trials[cell]`.

    `data_sets` is how many will share the tables. Raises `TooCostlyError` where the planner would do better.
    """

    def __init__(self, mixture: Sequence[Component], on: np.ndarray, trials: np.ndarray, data_sets: int) -> None:
        self._parts = []
        self._trials = trials[:, None]
        self.entries = 0
        self.planned_work = float(_PLANNED_WORK)
        """What the planner would take for one data set."""
        for part in mixture:
            found = _tight_grid(part, Cells.of(on, 0 * self._trials, self._trials))
            work = 0.0
            tables = grid.tabulate(found.plan, trials, data_sets)
            for stage, table in zip(found.plan.stages, tables, strict=True):
                work += stage.work * (table.first[-1] / data_sets if table else stage.instances)
                self.planned_work += stage.work * stage.instances
                self.entries += stage.instances * (4 if table else stage.points)
            check_cost("evaluations for each data set", work, _RESIDENT_WORK)
            check_cost("nodes", max((axis.size for axis in found.axes), default=0), _RESIDENT_NODES)
            self._parts.append((part.log_share, found, tables))

    def __call__(self, events: Array) -> Array:
        parts = (
            log_share + grid.log_sums(found.plan, found.rules(), events, self._trials, tables)
            for log_share, found, tables in self._parts
        )
        return with_true_zeros(reduce(jnp.logaddexp, parts))
