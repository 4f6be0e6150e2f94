"""The one driver of grids: it lays counts and rules out along a plan, and sums.

The rules may be the same for all data sets or each one's own. Rules or counts may be traced by JAX. A step is worked
out once for each distinct row of counts. Where the counts are traced and cannot be compared, a step with few possible
outcomes is worked out for all of them beforehand, and a data set then costs a few look-ups.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nlj.inference.quadrature.elimination import Program, Step, StepRows, eliminate
from nlj.inference.quadrature.elimination_order import Plan, Stage
from nlj.likelihood.gates import Chance, log_likelihood
from nlj.util import blocks
from nlj.util.backend import Number, is_traced, namespace, run
from nlj.util.blocks import bucket
from nlj.util.costs import DUPLICATE_SEARCH_WORK, TRIFLING_WORK, is_small
from nlj.util.devices import on_cpu
from nlj.util.distinct import distinct

_FEW_DATA_SETS, _MOST_HASTE = 16, 8
"""With more data sets than the first, work counts for more, up to the second times."""
_PRODUCTS_A_TERM = 50
"""A matrix product's multiply-adds that take as long as one term of a log-sum."""
_MAX_TABLE = 2**22
_HELD_ENTRIES = 2**24
"""Between steps, before the data sets are halved. The halves do not share a table of powers."""
_LEAST_LOG = -650
"""A sum that is taken outside log space is trusted down to this log."""

Numbering = Callable[[int, Number], tuple[Number, Number]]
"""Takes a step's number and `fields[field, instance, data set]`, and gives each one's row, and the rows' own fields."""


class Outcomes(NamedTuple):
    """How a step's outcomes are numbered: in mixed radix, over its cells' events and then its inputs' rows."""

    lowest: np.ndarray
    """`[digit, instance]`"""
    radices: np.ndarray
    first: np.ndarray
    """`[instance]`: its first row in the step's table; and, last, the number of rows."""


def is_small_grid(plan: Plan, work: float, data_sets: int) -> bool:
    """A job of many data sets compiles sooner: it has few plans to compile, and is more often one of a series."""
    haste = min(max(data_sets / _FEW_DATA_SETS, 1), _MOST_HASTE)
    return is_small(work * haste, plan.compiles)


def tabulate(plan: Plan, trials: np.ndarray, data_sets: int) -> list[Outcomes | None]:
    """For each step, its outcomes if they are fewer than its rows for so many data sets with `trials[cell]`."""
    tables: list[Outcomes | None] = []
    for stage in plan.stages:
        lowest, radices = [0 * stage.cells], [trials[stage.cells] + 1]
        for source, copies in zip(stage.step.inputs, stage.inputs, strict=True):
            # An input that has no table has too many outcomes.
            first = table.first if (table := tables[source.step]) else np.arange(copies.max() + 2) * 2 * _MAX_TABLE
            lowest.append(first[copies])
            radices.append(np.diff(first)[copies])
        rows = np.exp(np.log(np.concatenate(radices)).sum(0).clip(max=100)).round()
        worthwhile = rows.sum() <= min(stage.instances * data_sets, _MAX_TABLE / stage.kept_points)
        first = np.r_[0, rows.cumsum()].astype(int) if worthwhile else None
        tables.append(None if first is None else Outcomes(np.concatenate(lowest), np.concatenate(radices), first))
    return tables


def log_sums(
    plan: Plan,
    rules: Sequence[Number],
    events: Number,
    trials: Number,
    tables: Sequence[Outcomes | None] = (),
    small: bool | None = None,
    recurs: bool = True,
) -> Number:
    """log Σ masses × likelihood: `[data set]`, with an axis more for each variable that the plan keeps.

    Args:
        rules: for each variable, `[3, 1 or data set, node]`, as in `StepRows`.
        events, trials: `[cell, data set]`.
        tables: for traced events, from `tabulate`. All data sets then have the same `trials[cell, 1]`.
        small: whether to run in NumPy, if the caller knows the whole job and this is a part.
        recurs: false if other data are unlikely to need the same compiled kernel.
    """
    own_rules = any(rule.shape[1] > 1 for rule in rules)
    misses = trials - events
    numbering: Numbering = (
        partial(_by_outcome, plan, tables, trials) if tables else partial(_by_counts, plan, own_rules)
    )
    rows, row_of = _laid_out(plan, rules, events, misses, numbering)
    sizes = [own.events.shape[1] for own in rows]
    if not tables and events.shape[1] > 1 and plan.entries(sizes) > max(2 * blocks.block_entries(), _HELD_ENTRIES):

        def of_half(some: slice) -> Number:
            own = [rule if rule.shape[1] == 1 else rule[:, some] for rule in rules]
            return log_sums(plan, own, events[:, some], trials[:, some], (), small, recurs)

        parts = of_half(slice(events.shape[1] // 2)), of_half(slice(events.shape[1] // 2, None))
        return namespace(*parts).concatenate(parts)
    now = [None if is_traced(own) else own for own in rows]
    steps = [_with_powers(stage, own) if own else stage.step for stage, own in zip(plan.stages, now, strict=True)]
    if small is None:
        work = (
            _work(stage, step, own, recurs) for stage, step, own in zip(plan.stages, steps, now, strict=True) if own
        )
        small = is_small_grid(plan, sum(work), events.shape[1] if recurs else 1)
    if not (small or own_rules or tables or is_traced(rules)):
        now = [own and _padded(own, stage) for stage, own in zip(plan.stages, now, strict=True)]
    results = _eliminated(Program(tuple(steps)), rows, now, small)
    return _assembled(plan, rules, results, row_of, events, misses)


def _laid_out(
    plan: Plan, rules: Sequence[Number], events: Number, misses: Number, numbering: Numbering
) -> tuple[list[StepRows], list[Number]]:
    """For each step, its rows, and `[instance, data set]` → row."""
    xp = namespace(events)
    rows = []
    row_of = list[Number]()
    for number, stage in enumerate(plan.stages):
        sources = (row_of[source.step][copies] for source, copies in zip(stage.step.inputs, stage.inputs, strict=True))
        places, fields = numbering(number, xp.concatenate([events[stage.cells], misses[stage.cells], *sources]))
        own = [[rules[variable] for variable in axis] for axis in stage.variables.tolist()]
        joined = [axis[0] if axis[0].shape[1] == 1 else np.concatenate(axis, axis=1) for axis in own]
        cells = len(stage.cells)
        rows.append(StepRows(fields[:cells], fields[cells : 2 * cells], fields[2 * cells :], joined))
        row_of.append(places.reshape(stage.instances, -1))
    return rows, row_of


def _by_counts(plan: Plan, own_rules: bool, number: int, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stage = plan.stages[number]
    fields = fields.reshape(len(fields), -1)
    if own_rules or not (stage.step.kept or stage.work > DUPLICATE_SEARCH_WORK):
        return np.arange(fields.shape[1], dtype=np.int32), fields
    places, examples = distinct(fields, fields.shape[1])
    return places.astype(np.int32), fields.take(examples, axis=1)


def _by_outcome(
    plan: Plan, tables: Sequence[Outcomes | None], trials: np.ndarray, number: int, fields: Number
) -> tuple[Number, Number]:
    stage = plan.stages[number]
    table = tables[number]
    xp = namespace(fields)
    if table is None:
        return xp.arange(fields[0].size), fields.reshape(len(fields), -1)
    cells = len(stage.cells)
    strides = table.radices[::-1].cumprod(0)[::-1] // table.radices
    digits = xp.concatenate([fields[:cells], fields[2 * cells :]]) - table.lowest[..., None]
    instance = np.repeat(np.arange(stage.instances), np.diff(table.first))
    every = np.hstack([np.indices(radices).reshape(len(radices), -1) for radices in table.radices.T])
    every += table.lowest[:, instance]
    misses = trials[stage.cells, 0][:, instance] - every[:cells]
    return table.first[:-1, None] + (digits * strides[..., None]).sum(0), np.r_[every[:cells], misses, every[cells:]]


def _eliminated(program: Program, rows: list[StepRows], now: list[StepRows | None], small: bool) -> list[Number]:
    """The steps that can be run `now` are; any others become part of the caller's trace."""
    results = run(eliminate, small, program, now, [None] * len(rows)) if rows else []
    if all(now):
        return results
    later = [None if done else own for done, own in zip(now, rows, strict=True)]
    return run(eliminate, small, program, later, results)


def _work(stage: Stage, step: Step, rows: StepRows, recurs: bool) -> int:
    """Most of a table of powers is a matrix product, and one use of XLA's on a CPU does not repay a compile."""
    is_no_quicker = step.powers and on_cpu() and not recurs
    return rows.events.shape[1] * (stage.kept_points if is_no_quicker else stage.work)


def _padded(rows: StepRows, stage: Stage) -> StepRows:
    """The rows, filled out to a round number, so that similar data reuse a compiled kernel."""
    size = rows.events.shape[1]
    places = np.arange(bucket(size, 1 if size * stage.work < TRIFLING_WORK else 4))
    events, misses, inputs = (x.take(places, axis=1, mode="wrap") for x in rows[:3])
    return StepRows(events, misses, inputs, rows.rules)


def _with_powers(stage: Stage, rows: StepRows) -> Step:
    """Read a lone cell from a table of powers, where that is quicker and cannot underflow."""
    step, size = stage.step, rows.events.shape[1]
    is_lone = len(step.cells) == 1 and not (step.inputs or step.shared or step.fixed or step.follows)
    has_own_rules = any(rule.shape[1] > 1 for rule in rows.rules)
    if not is_lone or has_own_rules or step.kept == len(step.axes) or size * stage.points < TRIFLING_WORK:
        return step
    powers = bucket(int(max(rows.events.max(), rows.misses.max())) + 1, 16)
    summed = stage.points // stage.kept_points
    quicker = powers * (summed * (1 + powers / _PRODUCTS_A_TERM) + powers / 2) < size * summed
    if not quicker or powers * summed > 4 * blocks.block_entries():
        return step
    # p and q are linear in each weight w, so both are at least min(w, 1 − w) of their maxima: a floor under the sum.
    trials = int((rows.events + rows.misses).max())
    with np.errstate(divide="ignore"):
        floor = sum((trials * np.log(rule[:2].min(0)) + rule[2]).max() for rule in rows.rules[step.kept :])
    return step._replace(powers=powers) if floor > _LEAST_LOG else step


def _assembled(
    plan: Plan, rules: Sequence[Number], results: list[Number], row_of: list[Number], events: Number, misses: Number
) -> Number:
    """The sum over the parts of the integral that share no variable."""
    total = np.zeros(events.shape[1], rules[0].dtype if rules else float)
    results = list(map(namespace(events, *results).asarray, results))
    for cell, chance in plan.settled.items():
        total = total + log_likelihood(Chance(*map(total.dtype.type, chance)), events[cell], misses[cell])
    for stage, values, places in zip(plan.stages, results, row_of, strict=True):
        total = total if stage.step.kept else total + values[places].sum(0)
    total = total.reshape(-1, *[1] * len(plan.keep))
    for variable in plan.keep:
        total = total + rules[variable][2].reshape(-1, *(rules[v].shape[2] if v == variable else 1 for v in plan.keep))
    if plan.stages and (last := plan.stages[-1]).step.kept:
        sizes = (rules[variable].shape[2] if variable in last.variables else 1 for variable in plan.keep)
        total = total + results[-1][row_of[-1][0]].reshape(-1, *sizes)
    return total
