"""Exact evidence of a noisy-logical model.

The likelihood is a polynomial whose degree in each weight is the number of trials on which its feature is on, so a
Gauss grid with half as many nodes integrates it with no error but rounding.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from nlj.data.cells import Cells
from nlj.data.distinct import distinct
from nlj.integration.limits import MAX_WORK, TooCostlyError, check_entries, check_nodes, check_work
from nlj.integration.plan import Axis, Plan, Stage, make_plan
from nlj.kernels.blocks import block_entries, bucket
from nlj.kernels.elimination import Step, eliminate
from nlj.kernels.gates import Expression, log_zero, states_of
from nlj.kernels.quadrature import nodes_for
from nlj.model.priors import FairCoin, Prior
from nlj.model.wiring import TRUE, Wiring

# In evaluations: what takes as long as a compile, as looking for a row's twin, and too little to be worth saving.
_COMPILE_WORK = 2**28
_SEARCH_WORK = 2**8
_TRIFLE = 2**18


class _Batch(NamedTuple):
    """Data sets that go through one plan."""

    positions: np.ndarray
    cells: Cells
    expressions: tuple[Expression | None, ...]
    plan: Plan
    work: float


def log_evidence(wiring: Wiring, cells: Cells, priors: tuple[Prior, ...]) -> np.ndarray:
    """Each data set's log evidence, with `priors[j]` on weight j. Nothing runs unless every data set is in reach."""
    result, cells = _closed_forms(wiring, cells, priors)
    if not len(cells.on):
        return result
    with jax.enable_x64(True):
        for batch in _batches(wiring, priors, cells, np.arange(cells.size)):
            result[batch.positions] += np.concatenate(list(_integrate(batch.plan, batch.cells)))
            # A cell in which no weight has a say is in no step.
            for cell, expression in enumerate(batch.expressions):
                if expression in (None, TRUE):
                    against = batch.cells.events[cell] != (batch.cells.trials[cell] if expression else 0)
                    result[batch.positions[against]] = -np.inf
    return np.where(result > log_zero(np.float64) / 2, result, -np.inf)


def _closed_forms(wiring: Wiring, cells: Cells, priors: tuple[Prior, ...]) -> tuple[np.ndarray, Cells]:
    """The evidence of cells that are one weight found nowhere else, as in `y ~ 1`, and the cells that are left."""
    total, left = np.zeros(cells.size), np.ones(len(cells.on), bool)
    for cell in np.flatnonzero((cells.on.sum(1) == 1) & cells.on[:, cells.on.sum(0) == 1].any(1)):
        if isinstance(weight := wiring.expression(cells.on[cell]), int):
            total += priors[weight].log_moment(cells.events[cell], cells.trials[cell] - cells.events[cell])
            left[cell] = False
    return total, cells if left.all() else Cells(*(x[left] for x in cells))


def _batches(wiring: Wiring, priors: tuple[Prior, ...], cells: Cells, positions: np.ndarray) -> list[_Batch]:
    """One batch, unless the data sets differ so much that a grid which serves them all wastes more than a compile."""
    try:
        whole = _batch(wiring, priors, cells, positions)
    except TooCostlyError as error:
        if cells.size == 1:
            error.data_set = int(positions[0])
            raise
        whole = None
    if whole is not None and (cells.size == 1 or whole.work < 2 * _COMPILE_WORK):
        return [whole]
    smaller = _smaller_half(cells)
    if whole is not None and smaller is None:
        return [whole]
    smaller = np.arange(cells.size) >= cells.size // 2 if smaller is None else smaller
    parts = [b for half in (~smaller, smaller) for b in _batches(wiring, priors, cells.select(half), positions[half])]
    return [whole] if whole is not None and whole.work < sum(part.work + _COMPILE_WORK for part in parts) else parts


def _smaller_half(cells: Cells) -> np.ndarray | None:
    """Split by the trials of the weight that varies most among the data sets; None if they are all much alike."""
    degrees = np.log(cells.on.T @ cells.trials + 4)
    widest = degrees[degrees.std(1).argmax()]
    return widest < widest.min() + np.ptp(widest) / 2 if np.ptp(widest) > math.log(1.5) else None


def _batch(wiring: Wiring, priors: tuple[Prior, ...], cells: Cells, positions: np.ndarray) -> _Batch:
    # Two nodes at least, so that the limit on work also bounds a grid's rank.
    nodes = np.maximum(nodes_for(_degrees(cells)), 2)
    check_nodes(nodes, wiring.terms)
    check_work(np.einsum("cf,f->c", cells.on, np.log2(nodes)).max(initial=0))
    expressions = _expressions(wiring, cells.on.tobytes())
    most_trials = cells.trials.max(1)

    def planned(per_octave: int | None) -> _Batch:
        sizes = [size if per_octave is None else bucket(size, per_octave) for size in nodes.astype(int).tolist()]
        plan = _plan(expressions, priors, tuple(sizes))
        work = sum(_most_rows(stage, most_trials, cells.size) * stage.work for stage in plan.stages)
        return _Batch(positions, cells, expressions, plan, work)

    def check(plan: Plan) -> None:
        check_work(math.log2(1 + sum(stage.instances * stage.work for stage in plan.stages)))
        check_entries(plan.entries([stage.instances for stage in plan.stages]))

    tight = planned(None)
    check(tight.plan)
    # Round sizes let studies share a step, and data sets a compiled kernel: take the roundest that costs little.
    if tight.work < MAX_WORK / 64:
        for per_octave in (1, 4):
            rounded = planned(per_octave)
            steps_saved = len(tight.plan.stages) - len(rounded.plan.stages)
            if rounded.work <= 1.25 * tight.work + _TRIFLE + steps_saved * _COMPILE_WORK / 8:
                return rounded
    return tight


def _degrees(cells: Cells) -> np.ndarray:
    """For each feature, the most trials that any one data set has it on."""
    if cells.size == 1:
        return np.einsum("cf,c->f", cells.on, cells.trials[:, 0])  # no copy of `on` as floats
    return (cells.on.T.astype(float) @ cells.trials).max(1)


def _most_rows(stage: Stage, most_trials: np.ndarray, data_sets: int) -> float:
    """A bound on a step's distinct rows: a cell of up to n trials has only so many outcomes."""
    rows = stage.instances * data_sets
    if stage.inputs or rows == 1:
        return rows
    return min(rows, math.prod((n + 1) * (n + 2) / 2 for n in most_trials[stage.cells].max(1).tolist()))


@lru_cache(maxsize=64)
def _expressions(wiring: Wiring, on: bytes) -> tuple[Expression | None, ...]:
    return tuple(map(wiring.expression, np.frombuffer(on, bool).reshape(-1, len(wiring.features))))


@lru_cache(maxsize=256)
def _plan(expressions: tuple[Expression | None, ...], priors: tuple[Prior, ...], sizes: tuple[int, ...]) -> Plan:
    states = set().union(*(states_of(expression) for expression in expressions if expression is not None))
    coin = Axis(FairCoin(), 2)
    return make_plan(expressions, {i: Axis(priors[i], sizes[i]) if i < len(sizes) else coin for i in states})


def _integrate(plan: Plan, cells: Cells) -> Iterator[np.ndarray]:
    """Run the plan on consecutive blocks of data sets, each as large as memory allows."""
    rules = [np.stack(axis.prior.rule(axis.size)) for axis in plan.axes]
    start, size = 0, min(cells.size, 2**16)
    while start < cells.size:
        events, trials = (x[:, start : start + size].astype(np.int32) for x in (cells.events, cells.trials))
        rows, row_of = distinct_rows(plan, events, trials - events)
        if size > 1 and plan.entries([fields.shape[1] for fields in rows]) > 2 * block_entries():
            size = -(-size // 2)
            continue
        steps = tuple(_choose_method(stage, fields, rules) for stage, fields in zip(plan.stages, rows, strict=True))
        total = np.zeros(events.shape[1])
        for step, values, places in zip(steps, eliminate(steps, rules, rows), row_of, strict=True):
            if not step.kept:
                total += np.asarray(values)[places].sum(0)
        yield total
        start += size


def distinct_rows(plan: Plan, events: np.ndarray, misses: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each step, its distinct rows `[field, row]`, and `[instance, data set]` → row."""
    rows: list[np.ndarray] = []
    row_of: list[np.ndarray] = []
    for stage in plan.stages:
        sources = (row_of[source.step][copies] for source, copies in zip(stage.step.inputs, stage.inputs, strict=True))
        fields = np.concatenate([events[stage.cells], misses[stage.cells], *sources])
        fields = fields.reshape(len(fields), -1)
        if stage.step.kept or stage.work > _SEARCH_WORK:
            numbers, examples = distinct(fields, fields.shape[1])
        else:
            numbers = examples = np.arange(fields.shape[1])
        padded = bucket(len(examples), 1 if len(examples) * stage.work < _TRIFLE else 4)
        rows.append(fields.take(np.resize(examples, padded), axis=1).astype(np.int32, copy=False))
        row_of.append(numbers.astype(np.int32).reshape(stage.instances, -1))
    return rows, row_of


def _choose_method(stage: Stage, fields: np.ndarray, rules: list[np.ndarray]) -> Step:
    """Read a lone cell from a table of powers, where that is quicker and cannot underflow."""
    step, rows = stage.step, fields.shape[1]
    if step.inputs or len(step.cells) > 1 or rows * stage.points < _TRIFLE:
        return step
    powers = bucket(int(fields.max()) + 1, 16)
    summed = stage.points // stage.kept_points
    # A matrix product's multiply-adds are some fifty times cheaper than a log-sum's terms.
    quicker = powers * (summed * (1 + powers / 50) + powers / 2) < rows * summed
    if not quicker or powers * summed > 4 * block_entries():
        return step
    # p and q are linear in each weight w, so both are at least min(w, 1 − w) of their maxima: a floor under the sum.
    trials = int(fields.sum(0).max())
    with np.errstate(divide="ignore"):
        floor = sum((trials * np.log(rules[i][:2].min(0)) + rules[i][2]).max() for i in step.rules[step.kept :])
    return step._replace(powers=powers) if floor > -650 else step
