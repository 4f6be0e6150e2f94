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
from nlj.kernels.gates import Chance, Expression, evaluate, log_likelihood, times_log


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


@partial(jax.jit, static_argnames="steps")
def eliminate(steps: tuple[Step, ...], rules: Sequence[Array], rows: Sequence[Array]) -> list[Array]:
    """Each step's log-sums, `[row, kept axes…]`.

    Args:
        steps: in an order that puts inputs first.
        rules: each `[3, node]`: the nodes, their complements and their log masses.
        rows: for each step, integers `[field, row]`: its cells' events, their misses, then its inputs' rows.
    """
    results: list[Array] = []
    for step, fields in zip(steps, rows, strict=True):
        results.append(_run(step, [rules[i] for i in step.rules], fields, results))
    # Returning them all stops XLA from fusing a step into its reader, and so redoing it for each row that recurs.
    return results


def _run(step: Step, rules: list[Array], fields: Array, earlier: list[Array]) -> Array:
    shape = (fields.shape[1], *(rule.shape[1] for rule in rules))
    rank, kept, cells = len(shape), 1 + step.kept, len(step.cells)
    states = [Chance(along(i, rank, rule[0]), along(i, rank, rule[1])) for i, rule in enumerate(rules, 1)]
    terms = [along(i, rank, rule[2]) for i, rule in enumerate(rules, 1) if i >= kept]
    if step.powers:
        return _from_powers(step, states, terms, fields, shape)

    start = 2 * cells
    for source, axes, copies in step.inputs:
        picked = earlier[source].at[fields[start : start + copies]].get(mode="promise_in_bounds")
        terms.append(_spread(picked.sum(0), axes, shape))
        start += copies
    counts = [along(0, rank, fields[i].astype(rules[0].dtype)) for i in range(2 * cells)]

    def log_integrand(operands: tuple[list[Chance], list[Array], list[Array]]) -> Array:
        states, terms, counts = operands
        likelihoods = [
            log_likelihood(evaluate(cell, states), counts[i], counts[cells + i]) for i, cell in enumerate(step.cells)
        ]
        first, *rest = sorted(terms + likelihoods, key=jnp.size)
        return sum(rest, first)

    return log_sum(log_integrand, (states, terms, counts), shape, kept)


def _spread(result: Array, axes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """An earlier step's result with its axes where this step has them."""
    order = sorted(range(len(axes)), key=axes.__getitem__)
    spread = [shape[0], *(size if i in axes else 1 for i, size in enumerate(shape[1:]))]
    return result.transpose(0, *(1 + i for i in order)).reshape(spread)


def _from_powers(
    step: Step, states: list[Chance], log_masses: list[Array], fields: Array, shape: tuple[int, ...]
) -> Array:
    """Σ mass·pᵏ·qᵐ for every k and m at once, as one matrix product for each kept point.

    This leaves log space, with p and q scaled to a maximum of 1. The planner proves that the sum cannot underflow.
    """
    kept, rank = 1 + step.kept, len(shape)
    events, misses = fields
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
