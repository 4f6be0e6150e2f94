"""A fit as a pure function of counts, for JAX to compile and map."""

import os
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nlj.analysis.models import described, one_formula
from nlj.dataset.descriptions import Description
from nlj.dataset.selection import design_of
from nlj.formats.formulas import Model, is_formulas
from nlj.inference.optimise.modes import Search, best_case
from nlj.inference.optimise.newton import on_faces
from nlj.io.table import Data, Table
from nlj.likelihood.gates import with_true_zeros
from nlj.model.lowering import likelihood_of
from nlj.model.syntax import parse
from nlj.model.wiring import default_effect
from nlj.util.errors import InputError, check_seed


class Estimate(NamedTuple):
    """The result of a `fit_function`. Under `vmap` each field has the mapped axes in front."""

    weights: Array
    """`[weight]`, in the terms' order."""
    log_likelihood: Array
    """−∞ for counts that the model cannot produce, and NaN for numbers that are no counts."""
    converged: Array
    generative: Array
    """For each `+-` of the formula, whether it came out generative."""


def fit_function(formula: Model, design: Data, *, seed: int = 0) -> Callable[[ArrayLike, ArrayLike], Estimate]:
    """`fit` as a jitted function of `events[row]` and `trials[row]`. It follows their dtype, and works under `vmap`.

    >>> import numpy as np
    >>> fit_counts = fit_function("1 + A", {"A": [0, 1]})
    >>> found = jax.vmap(fit_counts, (0, None))(jnp.array([[2, 6], [4, 6]]), 8)
    >>> np.round(found.weights.tolist(), 3).tolist(), found.converged.tolist()
    ([[0.25, 0.667], [0.5, 0.5]], [True, True])

    Args:
        formula: with or without its left side.
        design: a table of the causes, with a row for each count.
        seed: draws the starts.
    """
    check_seed(seed)
    if is_formulas(formula) or not isinstance(formula, str) or os.path.exists(formula):
        model = one_formula(described(formula, refit=True), "fit_function")
        table = Table.read(design, [cause.column for cause in model.causes])
    else:  # the right side alone
        table = Table.read(design, parse(formula, "effect").causes)
        model = Description(formula, [parse(formula, default_effect(table.names))])
    structure, packed, cell_of_row = design_of(model, table).design()
    size = len(structure.weight_names)

    @jax.custom_batching.custom_vmap
    @jax.default_matmul_precision("highest")  # a GPU would otherwise multiply float32 to three digits
    def of_batch(counts: Array) -> Estimate:
        """From `counts[data set, events or trials, row]`."""
        valid = ((counts[:, 0] >= 0) & (counts[:, 0] <= counts[:, 1])).all(1)
        by_cell = jax.ops.segment_sum(jnp.where(valid[None, None], counts.T, 0), cell_of_row, packed.shape[1])
        likelihood = likelihood_of(structure, packed, by_cell[:, 0], by_cell[:, 1])
        best = best_case(Search.for_maximum(structure, likelihood, seed=seed).run(likelihood))
        point = best.points[:, 0].T
        value = jnp.where(valid, with_true_zeros(best.values[0]), jnp.nan)
        weights = jnp.where(value[:, None] > -jnp.inf, on_faces(point[:, :size]), jnp.nan)
        return Estimate(weights, value, best.converged & (value > -jnp.inf), point[:, size:] > 0)

    @of_batch.def_vmap
    def as_one_batch(mapped: int, _: list[bool], counts: Array) -> tuple[Estimate, Estimate]:
        """Left to itself, `vmap` would make every data set wait for the slowest."""
        found = of_batch(counts.reshape(-1, *counts.shape[2:]))
        unfolded = jax.tree.map(lambda x: x.reshape(*counts.shape[:2], *x.shape[1:]), found)
        return unfolded, jax.tree.map(lambda _: True, found)

    @jax.jit
    def fit_counts(events: ArrayLike, trials: ArrayLike) -> Estimate:
        events, trials = jnp.asarray(events), jnp.asarray(trials)
        if events.shape != cell_of_row.shape or trials.shape not in ((), events.shape):
            raise InputError(
                f"the design has {len(cell_of_row)} rows, and the counts have {events.shape} and {trials.shape}"
            )
        counts = jnp.stack(jnp.broadcast_arrays(events, trials), dtype=jnp.result_type(float, events, trials))
        return jax.tree.map(lambda x: x[0], of_batch(counts[None]))

    return fit_counts
