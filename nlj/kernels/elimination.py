"""Variable elimination on quadrature grids, in log space, for many data sets at once.

A step multiplies some cells' likelihoods with earlier steps' results and sums weights out. Its leading axis has
one row for each distinct set of counts, whichever data sets or studies they came from.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from nlj.kernels.blocks import along, blockwise, log_sum
from nlj.kernels.gates import Chance, Expression, Number, evaluate, log_likelihood, states_of, times_log
from nlj.kernels.windows import CellLine, Density, follow_ridge


class Input(NamedTuple):
    """The product of `copies` rows of an earlier `step`, whose kept axes are these `axes` of the present one."""

    step: int
    axes: tuple[int, ...]
    copies: int


class Step(NamedTuple):
    """One sum. Axis i of its grid has the nodes of rule `rules[i]`; the first `kept` axes are not summed."""

    rules: tuple[int, ...]
    kept: int
    cells: tuple[Expression, ...]
    inputs: tuple[Input, ...]
    powers: int = 0
    """If positive, the step is one cell with counts below this, and is read from a table of powers."""
    follows: bool = False
    """Whether the last axis, which no input has, finds its own nodes at each point of the others."""


class Rows(NamedTuple):
    """What each row of a step is made from. All are `[field, row]`."""

    events: Number
    misses: Number
    inputs: Number
    """The rows of earlier steps."""
    places: Number = None
    """For each axis, which of its rule's versions this row has; None if rules have one version."""
    follower: Number = None
    """For a step that follows: the offset of its last axis, then that weight's `Density`."""


def eliminate(
    steps: tuple[Step, ...], rules: Sequence[Number], rows: Sequence[Rows | None], known: Sequence[Number] = ()
) -> list[Number]:
    """Each step's log-sums, `[row, kept axes…]`, in NumPy or JAX as the rules are.

    Args:
        steps: in an order that puts inputs first.
        rules: each `[3, node]` or `[3, version, node]`: the nodes, their complements and their log masses.
        rows: None for a step that is not to be run. Its result is then taken from `known`, if that is given.
    """
    results: list[Number] = []
    for number, (step, fields) in enumerate(zip(steps, rows, strict=True)):
        if fields is None:
            results.append(known[number] if known else None)
            continue
        chosen = [rules[i] for i in step.rules[: len(step.rules) - step.follows]]
        if fields.places is not None:
            chosen = [rule[:, place] for rule, place in zip(chosen, fields.places, strict=False)]
        results.append(_run(step, chosen, fields, results))
    # Returning them all stops XLA from fusing a step into its reader, and so redoing it for each row that recurs.
    return results


eliminate_compiled = partial(jax.jit, static_argnames="steps")(eliminate)


def _run(step: Step, rules: list[Number], fields: Rows, earlier: list[Number]) -> Number:
    shape = (fields.events.shape[1], *(rule.shape[-1] for rule in rules))
    rank, kept = len(shape), 1 + step.kept
    spread = [
        rule.reshape(3, -1, *(size if i == axis else 1 for i, size in enumerate(shape[1:])))
        for axis, rule in enumerate(rules)
    ]
    states, terms = [Chance(rule[0], rule[1]) for rule in spread], [rule[2] for rule in spread[step.kept :]]
    if step.powers:
        return _from_powers(step, states, terms, fields, shape)

    start = 0
    for source, axes, copies in step.inputs:
        terms.append(_spread(earlier[source][fields.inputs[start : start + copies]].sum(0), axes, shape))
        start += copies
    dtype = (fields.follower if step.follows else rules[0]).dtype
    counts = [[along(0, rank, row.astype(dtype)) for row in field] for field in (fields.events, fields.misses)]
    follower = [along(0, rank, row) for row in fields.follower] if step.follows else []

    def log_integrand(operands: tuple[list[Chance], list[Number], list[list[Number]], list[Number]]) -> Number:
        states, terms, counts, follower = operands
        likelihoods, lines = [], []
        for cell, events, misses in zip(step.cells, *counts, strict=True):
            if step.follows and len(states) in states_of(cell):
                low, high = (evaluate(cell, [*states, Chance(*map(dtype.type, end))]) for end in ((0, 1), (1, 0)))
                lines.append(CellLine(low, high, events, misses))
            else:
                likelihoods.append(log_likelihood(evaluate(cell, states), events, misses))
        if lines:
            likelihoods.append(follow_ridge(lines, follower[0], Density(*follower[1:])))
        first, *rest = sorted(terms + likelihoods, key=lambda term: term.size)
        return sum(rest, first)

    return log_sum(log_integrand, (states, terms, counts, follower), shape, kept)


def _spread(result: Number, axes: tuple[int, ...], shape: tuple[int, ...]) -> Number:
    """An earlier step's result with its axes where this step has them."""
    order = sorted(range(len(axes)), key=axes.__getitem__)
    spread = [shape[0], *(size if i in axes else 1 for i, size in enumerate(shape[1:]))]
    return result.transpose(0, *(1 + i for i in order)).reshape(spread)


def _from_powers(
    step: Step, states: list[Chance], log_masses: list[Array], fields: Rows, shape: tuple[int, ...]
) -> Array:
    """Σ mass·pᵏ·qᵐ for every k and m at once, as one matrix product for each kept point.

    This leaves log space, with p and q scaled to a maximum of 1. The planner proves that the sum cannot underflow.
    """
    kept, rank = 1 + step.kept, len(shape)
    events, misses = fields.events[0], fields.misses[0]
    exponents = jnp.arange(step.powers, dtype=states[0].p.dtype)[None, :, None]
    mass = jnp.exp(sum(log_masses[1:], log_masses[0])).reshape(1, 1, -1)

    def one_block(states: list[Chance]) -> Array:
        chance = evaluate(step.cells[0], states)
        p, q = (x.reshape(-1, 1, mass.size) for x in chance)
        top_p, top_q = (jnp.maximum(x.max(-1, keepdims=True), jnp.finfo(x.dtype).tiny) for x in (p, q))
        hits, fails = jnp.exp(times_log(exponents, p / top_p)), jnp.exp(times_log(exponents, q / top_q)) * mass
        table = jnp.einsum("pks,pms->kmp", hits, fails, precision=lax.Precision.HIGHEST)
        sums = table.at[events, misses].get(mode="promise_in_bounds")
        scale = jnp.outer(events, jnp.log(top_p)) + jnp.outer(misses, jnp.log(top_q))
        return (jnp.log(sums) + scale).reshape(-1, *chance.p.shape[1:kept], *[1] * (rank - kept))

    entries = math.prod(shape[1:kept]) * (step.powers * (step.powers + 2 * mass.size) + shape[0])
    return blockwise(one_block, states, list(enumerate(shape))[1:kept], entries, kept).reshape(shape[:kept])
