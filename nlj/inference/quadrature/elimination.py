"""Variable elimination on quadrature grids, in log space, for many data sets at once.

A step multiplies some cells' likelihoods with earlier steps' results and sums weights out. Its leading axis has
one row for each distinct set of counts, whichever data sets or studies they came from.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nlj.inference.quadrature.windows import CellLine, follow_ridge
from nlj.likelihood.gates import Chance, Expression, evaluate, factors, states_read, times_log
from nlj.model.priors import Density
from nlj.util.backend import Number, is_traced, namespace
from nlj.util.operations import matmul
from nlj.util.sums import along, blockwise, broadcast_sum, log_sum

_COPIED_BLOCKS = 8
"""How much a step may copy at once."""


class Input(NamedTuple):
    """The product of `copies` rows of an earlier `step`, whose kept axes are these `axes` of the present one."""

    step: int
    axes: tuple[int, ...]
    copies: int


class Step(NamedTuple):
    """One sum over a grid, whose first `kept` axes are not summed."""

    axes: tuple[object, ...]
    """What tells each axis from others. Sums that are alike in every field are rows of one step."""
    kept: int
    cells: tuple[Expression, ...]
    inputs: tuple[Input, ...]
    shared: tuple[int, ...] = ()
    """The cells' states are the axes' own; then more that share the weights of these axes; then the `fixed` ones."""
    fixed: tuple[float, ...] = ()
    powers: int = 0
    """If positive, the step is one cell with counts below this, and is read from a table of powers."""
    follows: bool = False
    """Whether the last axis, which no input has, finds its own nodes at each point of the others."""

    def states(self, of_axes: list[Chance]) -> list[Chance]:
        return [*of_axes, *(of_axes[axis] for axis in self.shared), *(Chance(w, 1 - w) for w in self.fixed)]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Program:
    steps: tuple[Step, ...]
    """The steps come in an order that puts inputs first."""


class StepRows(NamedTuple):
    """What each row of a step is made from."""

    events: Number
    """`[cell, row]`"""
    misses: Number
    inputs: Number
    """`[copy, row]`: the rows of earlier steps."""
    rules: list[Number]
    """For each axis, `[3, 1 or row, node]`: the nodes, their complements and their log masses. For one that follows,
    `[field, row, 1]`: the offset of its window, then its prior's `Density`."""


def eliminate(program: Program, rows: Sequence[StepRows | None], known: Sequence[Number]) -> list[Number]:
    """Each step's log-sums, `[row, kept axes…]`. A step whose `rows` are None is taken from `known`."""
    results: list[Number] = []
    for step, own, result in zip(program.steps, rows, known, strict=True):
        results.append(result if own is None else _run_by_rows(step, own, results))
    # Returning them all stops XLA from fusing a step into its reader, and so redoing it for each row that recurs.
    return results


def _run_by_rows(step: Step, rows: StepRows, earlier: list[Number]) -> Number:
    """Each row copies its inputs. Where a compiled step would copy too much, it takes some rows at a time."""
    if not is_traced(rows, earlier) or any(rule.shape[1] > 1 for rule in rows.rules):
        return _run(step, rows, earlier)

    def of_some(fields: list[Number]) -> Number:
        events, misses, inputs = (field.T for field in fields)
        return _run(step, StepRows(events, misses, inputs, rows.rules), earlier)

    size = rows.events.shape[1]
    copied = size * sum(copies * math.prod(earlier[source].shape[1:]) for source, _, copies in step.inputs)
    fields = [jnp.asarray(field.T) for field in (rows.events, rows.misses, rows.inputs)]
    return blockwise(of_some, fields, [(0, size)], copied // _COPIED_BLOCKS, kept=1)


class _Integrand(NamedTuple):
    """The arrays of one step, each of which broadcasts to `[row, axes…]`."""

    nodes: list[Chance]
    terms: list[Number]
    """Logs that are added as they are: the summed axes' masses, and the results of earlier steps."""
    events: list[Number]
    """One for each cell, as are the `misses`."""
    misses: list[Number]
    follower: list[Number]
    """The fields of the rule of an axis that follows, if there is one."""


def _run(step: Step, rows: StepRows, earlier: list[Number]) -> Number:
    rules = rows.rules[: len(rows.rules) - step.follows]
    dtype = rows.rules[0].dtype
    shape = (rows.events.shape[1], *(rule.shape[-1] for rule in rules))
    spread = [_along_its_axis(rule, axis, len(rules)) for axis, rule in enumerate(rules)]
    nodes = [Chance(p, q) for p, q, _ in spread]
    log_masses = [log_mass for _, _, log_mass in spread[step.kept :]]
    if step.powers:
        return _from_powers(step, nodes, log_masses, rows, shape)

    def by_row(field: Number) -> list[Number]:
        return [along(0, len(shape), row.astype(dtype)) for row in field]

    terms = log_masses + _inputs(step, rows, earlier, shape)
    follower = by_row(rows.rules[-1]) if step.follows else []
    integrand = _Integrand(nodes, terms, by_row(rows.events), by_row(rows.misses), follower)
    xp = namespace(*rows.rules, rows.events, *earlier)
    return log_sum(partial(_log_integrand, step, xp, dtype), integrand, shape, 1 + step.kept)


def _along_its_axis(rule: Number, axis: int, axes: int) -> Number:
    """`rule[field, row, node]`, with its nodes along one of so many axes."""
    return rule.reshape(*rule.shape[:2], *(rule.shape[2] if other == axis else 1 for other in range(axes)))


def _inputs(step: Step, rows: StepRows, earlier: list[Number], shape: tuple[int, ...]) -> list[Number]:
    """The log of each input: the sum of its copies' rows in an earlier result."""
    found, start = [], 0
    for source, axes, copies in step.inputs:
        taken = earlier[source][rows.inputs[start : start + copies]]
        found.append(_spread(taken[0] if copies == 1 else taken.sum(0), axes, shape))
        start += copies
    return found


def _log_integrand(step: Step, xp: ModuleType, dtype: np.dtype, integrand: _Integrand) -> Number:
    nodes = integrand.nodes
    # A cell's chance is linear in the weight that follows, so its values at 0 and at 1 say all.
    ends = [[Chance(*map(dtype.type, end))] for end in ((0, 1), (1, 0))] if step.follows else [[]]
    states = step.states(nodes + ends[0])
    likelihoods, lines = [], []
    for cell, events, misses in zip(step.cells, integrand.events, integrand.misses, strict=True):
        if step.follows and len(nodes) in states_read(cell):
            low, high = (evaluate(cell, step.states(nodes + end)) for end in ends)
            lines.append(CellLine(low, high, events, misses))
        else:
            for count, parts in zip((events, misses), factors(cell, states), strict=True):
                likelihoods += [times_log(count, xp.asarray(part, dtype)) for part in parts]
    if lines:
        offset, *density = integrand.follower
        likelihoods.append(follow_ridge(lines, offset, Density(*density)))
    return broadcast_sum(integrand.terms + likelihoods)


def _spread(result: Number, axes: tuple[int, ...], shape: tuple[int, ...]) -> Number:
    """An earlier step's result with its axes where this step has them."""
    order = sorted(range(len(axes)), key=axes.__getitem__)
    spread = [shape[0], *(size if i in axes else 1 for i, size in enumerate(shape[1:]))]
    return result.transpose(0, *(1 + i for i in order)).reshape(spread)


def _from_powers(
    step: Step, nodes: list[Chance], log_masses: list[Number], rows: StepRows, shape: tuple[int, ...]
) -> Number:
    """Σ mass·pᵏ·qᵐ for every k and m at once, as one matrix product for each kept point.

    This leaves log space, with p and q scaled to a maximum of 1. The driver proves that the sum cannot underflow.
    """
    xp = namespace(nodes[0].p)
    kept = 1 + step.kept
    rank = len(shape)
    events, misses = rows.events[0], rows.misses[0]
    mass = xp.exp(sum(log_masses[1:], log_masses[0])).reshape(1, 1, -1)

    def one_block(nodes: list[Chance]) -> Number:
        chance = evaluate(step.cells[0], nodes)
        p, q = (x.reshape(-1, 1, mass.size) for x in chance)
        most_p, most_q = (xp.maximum(x.max(-1, keepdims=True), np.finfo(x.dtype).tiny) for x in (p, q))
        hits = _powers(p / most_p, step.powers)
        fails = _powers(q / most_q, step.powers, mass)
        table = matmul(hits, fails.swapaxes(1, 2)).reshape(len(p), -1).T
        sums = table.take(events * step.powers + misses, axis=0, mode="clip")
        scale = xp.outer(events, xp.log(most_p)) + xp.outer(misses, xp.log(most_q))
        return (xp.log(sums) + scale).reshape(-1, *chance.p.shape[1:kept], *[1] * (rank - kept))

    entries = math.prod(shape[1:kept]) * (step.powers * (step.powers + 2 * mass.size) + shape[0])
    return blockwise(one_block, nodes, list(enumerate(shape))[1:kept], entries, kept).reshape(shape[:kept])


def _powers(base: Number, count: int, factor: Number = 1.0) -> Number:
    """factor·baseᵏ as `[point, k, node]`, from `base[point, 1, node]`: the product of two short tables of powers."""
    xp = namespace(base)
    stride = math.isqrt(count - 1) + 1
    exponents = np.arange(stride, dtype=base.dtype)[None, :, None]
    low = xp.exp(times_log(exponents, base)) * factor
    high = xp.exp(times_log(stride * exponents, base))
    return (high[:, :, None] * low[:, None]).reshape(len(base), stride**2, -1)[:, :count]
