"""Exact evidence of a noisy-logical model.

The likelihood is a polynomial whose degree in each weight is the number of trials on which its feature is on, so a
Gauss grid with half as many nodes integrates it with no error but rounding.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from nlj.data.cells import Cells
from nlj.data.distinct import distinct
from nlj.integration.limits import MAX_WORK, TooCostlyError, check_entries, check_nodes, check_work
from nlj.integration.plan import Axis, Plan, Stage, make_plan
from nlj.kernels.blocks import block_entries, bucket
from nlj.kernels.compiling import runs_in_numpy
from nlj.kernels.elimination import Rows, Step, eliminate, eliminate_compiled
from nlj.kernels.gates import Expression, Number, states_of
from nlj.model.priors import FAIR_COIN, Prior
from nlj.model.wiring import TRUE, Wiring

# In evaluations: what takes as long as a compile, as looking for a row's twin, and too little to be worth saving.
_COMPILE_WORK = 2**28
_SEARCH_WORK = 2**8
_TRIFLE = 2**18
_STEP_WORK = 2**13
_COIN = Axis(FAIR_COIN, 2)


class _Batch(NamedTuple):
    """Data sets that go through one plan."""

    positions: np.ndarray
    cells: Cells
    expressions: tuple[Expression | None, ...]
    plan: Plan
    work: float


def log_evidence(wiring: Wiring, cells: Cells, priors: tuple[Prior, ...]) -> np.ndarray:
    """Each data set's log evidence, with `priors[j]` on weight j; NaN where it is past the limits."""
    result = np.full(cells.size, np.nan)
    with jax.enable_x64(True):
        for batch in _batches(wiring, priors, cells, np.arange(cells.size)):
            found = np.concatenate(list(_integrate(batch.plan, batch.cells, batch.work)))
            result[batch.positions] = np.where(contradicts(batch.expressions, batch.cells), -np.inf, found)
    return result


def contradicts(expressions: tuple[Expression | None, ...], cells: Cells) -> np.ndarray:
    """Which data sets go against a cell in which no weight has a say, and which is therefore in no step."""
    against = np.zeros(cells.size, bool)
    for cell, expression in enumerate(expressions):
        if expression in (None, TRUE):
            against |= cells.events[cell] != (cells.trials[cell] if expression else 0)
    return against


def closed_forms(wiring: Wiring, cells: Cells, priors: tuple[Prior, ...]) -> tuple[np.ndarray, Cells]:
    """The evidence of cells that are one weight found nowhere else, as in `y ~ 1`, and the cells that are left."""
    total, left, uses = np.zeros(cells.size), np.ones(len(cells.on), bool), cells.on.sum(0)
    for cell in np.flatnonzero((cells.on.sum(1) == 1) & cells.on[:, uses == 1].any(1)):
        if isinstance(weight := wiring.expression(cells.on[cell]), int) and priors[weight].tilt is None:
            total += priors[weight].log_moment(cells.events[cell], cells.trials[cell] - cells.events[cell])
            left[cell] = False
    return total, cells if left.all() else Cells(*(x[left] for x in cells))


def _batches(wiring: Wiring, priors: tuple[Prior, ...], cells: Cells, positions: np.ndarray) -> list[_Batch]:
    """One batch, unless the data sets differ so much that a grid which serves them all wastes more than a compile."""
    try:
        whole = _batch(wiring, priors, cells, positions)
    except TooCostlyError:
        if cells.size == 1:
            return []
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
    degrees = np.log(trials_on(cells) + 4)
    widest = degrees[degrees.std(1).argmax()]
    return widest < widest.min() + np.ptp(widest) / 2 if np.ptp(widest) > math.log(1.5) else None


def nodes_needed(priors: tuple[Prior, ...], degrees: np.ndarray) -> np.ndarray:
    """For `degrees[weight, …]`. Two at least, so that the limit on work also bounds a grid's rank."""
    if all(prior is priors[0] for prior in priors):
        return np.maximum(priors[0].nodes(degrees), 2)
    return np.maximum([prior.nodes(degree) for prior, degree in zip(priors, degrees, strict=True)], 2)


def check_grid(wiring: Wiring, cells: Cells, nodes: np.ndarray) -> None:
    """Refuse from the widest cell alone, before time goes into a plan."""
    check_nodes(nodes, wiring.terms)
    check_work(np.einsum("cf,f->c", cells.on, np.log2(nodes)).max(initial=0))


def check_plan(plan: Plan) -> None:
    check_work(math.log2(1 + plan.work))
    check_entries(plan.entries([stage.instances for stage in plan.stages]))


def _batch(wiring: Wiring, priors: tuple[Prior, ...], cells: Cells, positions: np.ndarray) -> _Batch:
    nodes = nodes_needed(priors, trials_on(cells).max(1))
    check_grid(wiring, cells, nodes)
    expressions, most_trials = expressions_of(wiring, cells), cells.trials.max(1)

    def planned(per_octave: int | None) -> _Batch:
        sizes = [size if per_octave is None else bucket(size, per_octave) for size in nodes.astype(int).tolist()]
        plan = plan_for(expressions, tuple(map(Axis, priors, sizes)))
        work = sum(_most_rows(stage, most_trials, cells.size) * stage.work for stage in plan.stages)
        return _Batch(positions, cells, expressions, plan, work)

    tight = planned(None)
    check_plan(tight.plan)
    # Round sizes let studies share a step, and data sets a compiled kernel: take the roundest that costs little.
    if tight.work + _STEP_WORK * len(tight.plan.stages) > _TRIFLE / 4 and tight.work < MAX_WORK / 64:
        for per_octave in (1, 4):
            rounded = planned(per_octave)
            steps_saved = len(tight.plan.stages) - len(rounded.plan.stages)
            if rounded.work <= 1.25 * tight.work + _TRIFLE + steps_saved * _COMPILE_WORK / 8:
                return rounded
    return tight


def trials_on(cells: Cells) -> np.ndarray:
    """`[feature, data set]`: the likelihood's degree in each weight."""
    if cells.size == 1:
        return np.einsum("cf,cd->fd", cells.on, cells.trials)  # no copy of `on` as floats
    return cells.on.T.astype(float) @ cells.trials


def _most_rows(stage: Stage, most_trials: np.ndarray, data_sets: int) -> float:
    """A bound on a step's distinct rows: a cell of up to n trials has only so many outcomes."""
    rows = stage.instances * data_sets
    if stage.inputs or rows == 1:
        return rows
    return min(rows, math.prod((n + 1) * (n + 2) / 2 for n in most_trials[stage.cells].max(1).tolist()))


def expressions_of(wiring: Wiring, cells: Cells) -> tuple[Expression | None, ...]:
    return _expressions(wiring, cells.on.tobytes())


@lru_cache(maxsize=64)
def _expressions(wiring: Wiring, on: bytes) -> tuple[Expression | None, ...]:
    return tuple(map(wiring.expression, np.frombuffer(on, bool).reshape(-1, len(wiring.features))))


@lru_cache(maxsize=256)
def plan_for(expressions: tuple[Expression | None, ...], axes: tuple[Axis, ...], coin: Axis = _COIN) -> Plan:
    """`axes` are the weights', and `coin` is that of each unknown polarity."""
    states = set().union(*(states_of(expression) for expression in expressions if expression is not None))
    return make_plan(expressions, {i: axes[i] if i < len(axes) else coin for i in states})


def _integrate(plan: Plan, cells: Cells, work: float) -> Iterator[np.ndarray]:
    """Run the plan on consecutive blocks of data sets, each as large as memory allows."""
    rules = [np.stack(axis.prior.rule(axis.size)) for axis in plan.axes]
    start, size = 0, min(cells.size, 2**16)
    whole: type[np.signedinteger] = np.int32 if cells.trials.max(initial=0) < 2**31 else np.int64
    on_host = runs_in_numpy((plan.steps, plan.axes), work + _STEP_WORK * len(plan.stages), work / plan.factors)
    while start < cells.size:
        events, trials = (x[:, start : start + size].astype(whole) for x in (cells.events, cells.trials))
        rows, row_of = distinct_rows(plan, events, trials - events, padded=not on_host)
        if size > 1 and plan.entries([fields.events.shape[1] for fields in rows]) > 2 * block_entries():
            size = -(-size // 2)
            continue
        steps = tuple(_choose_method(stage, fields, rules) for stage, fields in zip(plan.stages, rows, strict=True))
        results = eliminate(plan.steps, rules, rows) if on_host else eliminate_compiled(steps, rules, rows)
        yield np.zeros(events.shape[1]) + total_of(steps, map(np.asarray, results), row_of)
        start += size


def total_of(steps: tuple[Step, ...], results: Iterable[Number], row_of: list[np.ndarray]) -> Number:
    """Each data set's log evidence: the sum over the parts of its integral that share no weight."""
    parts = zip(steps, results, row_of, strict=True)
    return sum(values[places].sum(0) for step, values, places in parts if not step.kept)


def distinct_rows(
    plan: Plan, events: np.ndarray, misses: np.ndarray, padded: bool = False
) -> tuple[list[Rows], list[np.ndarray]]:
    """For each step, its distinct rows, and `[instance, data set]` → row."""
    rows: list[Rows] = []
    row_of: list[np.ndarray] = []
    for stage in plan.stages:
        sources = (row_of[source.step][copies] for source, copies in zip(stage.step.inputs, stage.inputs, strict=True))
        fields = np.concatenate([events[stage.cells], misses[stage.cells], *sources])
        fields, cells = fields.reshape(len(fields), -1), len(stage.cells)
        if stage.step.kept or stage.work > _SEARCH_WORK:
            numbers, examples = distinct(fields, fields.shape[1])
        else:
            numbers = examples = np.arange(fields.shape[1])
        if padded:
            examples = np.resize(examples, bucket(len(examples), 1 if len(examples) * stage.work < _TRIFLE else 4))
        fields = fields.take(examples, axis=1)
        rows.append(Rows(fields[:cells], fields[cells : 2 * cells], fields[2 * cells :]))
        row_of.append(numbers.astype(np.int32).reshape(stage.instances, -1))
    return rows, row_of


def _choose_method(stage: Stage, fields: Rows, rules: list[np.ndarray]) -> Step:
    """Read a lone cell from a table of powers, where that is quicker and cannot underflow."""
    step, rows = stage.step, fields.events.shape[1]
    if step.inputs or len(step.cells) > 1 or rows * stage.points < _TRIFLE:
        return step
    powers = bucket(int(max(fields.events.max(), fields.misses.max())) + 1, 16)
    summed = stage.points // stage.kept_points
    # A matrix product's multiply-adds are some fifty times cheaper than a log-sum's terms.
    quicker = powers * (summed * (1 + powers / 50) + powers / 2) < rows * summed
    if not quicker or powers * summed > 4 * block_entries():
        return step
    # p and q are linear in each weight w, so both are at least min(w, 1 − w) of their maxima: a floor under the sum.
    trials = int((fields.events + fields.misses).max())
    with np.errstate(divide="ignore"):
        floor = sum((trials * np.log(rules[i][:2].min(0)) + rules[i][2]).max() for i in step.rules[step.kept :])
    return step._replace(powers=powers) if floor > -650 else step
