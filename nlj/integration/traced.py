"""Exact evidence as a JAX function of a prior's parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.integration import exact
from nlj.integration.limits import TooCostlyError
from nlj.integration.plan import Axis
from nlj.kernels.elimination import eliminate
from nlj.kernels.gates import log_zero, with_true_zeros
from nlj.model.named_priors import Component

MAX_ENTRIES = 2**28
"""A derivative keeps every grid whole."""


class _Slot(NamedTuple):
    """Stands in a plan for a prior whose numbers are traced and cannot be compared: the first weight that has it."""

    weight: int


def of_priors(mixture: Sequence[Component], cells: Cells, dtype: jnp.dtype) -> Array:
    """Each data set's log evidence. Planning is done while tracing, since it needs the counts alone."""
    parts = jnp.stack([part.log_share + _product(part, cells, dtype) for part in mixture])
    total = jnp.asarray(jnp.logaddexp.reduce(parts, axis=0), dtype)
    return with_true_zeros(total)


def _product(part: Component, cells: Cells, dtype: jnp.dtype) -> Array:
    _, wiring, priors = part
    nodes = exact.nodes_needed(priors, exact.trials_on(cells).max(1))
    exact.check_grid(wiring, cells, nodes)
    first: dict[int, int] = {}
    slots = [_Slot(first.setdefault(id(prior), weight)) for weight, prior in enumerate(priors)]
    expressions = exact.expressions_of(wiring, cells)
    plan = exact.plan_for(expressions, tuple(map(Axis, slots, nodes.astype(int).tolist())))
    rows, row_of = exact.distinct_rows(plan, cells.events.astype(int), (cells.trials - cells.events).astype(int))
    if (entries := sum(s.work * r.events.shape[1] for s, r in zip(plan.stages, rows, strict=True))) > MAX_ENTRIES:
        raise TooCostlyError(f"its derivative needs {entries:.1e} numbers at once, and the limit is {MAX_ENTRIES:.1e}")
    own = [priors[axis.prior.weight] if isinstance(axis.prior, _Slot) else axis.prior for axis in plan.axes]
    rules = [jnp.stack(prior.rule(axis.size), dtype=dtype) for prior, axis in zip(own, plan.axes, strict=True)]
    ruled_out = np.where(exact.contradicts(expressions, cells), log_zero(dtype), 0)
    return jnp.asarray(ruled_out, dtype) + exact.total_of(plan.steps, eliminate(plan.steps, rules, rows), row_of)
