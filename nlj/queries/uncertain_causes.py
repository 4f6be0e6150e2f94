"""A circuit's probability when its causes are uncertain: that of the network in which each has a base rate."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nlj.elimination.primitives import primitives_of
from nlj.model.cases import UNKNOWN, Cases
from nlj.model.circuits import Circuit, checked_weights
from nlj.model.graph import Graph
from nlj.model.logits import leaf_of, sigmoid
from nlj.model.rowwise import in_rows
from nlj.model.structure import Structure, noisy_or
from nlj.model.variables import Indicator
from nlj.queries.traced import TracedCases, Tracing
from nlj.util.backend import compiled, namespace, run
from nlj.util.errors import InputError
from nlj.util.messages import listing


def marginal(circuit: Circuit, chances: Any) -> Any:
    """See `Circuit.marginal`."""
    structure = circuit.structure
    columns = [cause.column for cause in structure.inputs]
    if related := [str(cause) for cause in structure.inputs if columns.count(cause.column) > 1]:
        raise InputError(f"{listing(related)} test one column, so they are not independent: query a network")
    try:
        chances = checked_weights(chances, len(columns), lambda: list(circuit.causes))
    except InputError as error:
        raise InputError(str(error).replace("weight", "chance")) from None
    kernel, leaf = _kernel(structure, circuit.logits is not None), leaf_of(circuit)
    return run(kernel, False, leaf, chances)[()] if namespace(leaf, chances) is np else compiled(kernel)(leaf, chances)


@lru_cache(maxsize=16)
def _kernel(structure: Structure, is_logits: bool) -> Any:
    causes = [Indicator(f"x{place}") for place in range(len(structure.inputs))]
    literals = structure.literals()
    read = [abs(number) for own in literals for number in own]

    def of_independent_features(leaf: jax.Array, chances: jax.Array) -> jax.Array:
        """No two features share a cause, so each is on with a chance of its own."""
        by_number = jnp.concatenate([jnp.ones((1, len(chances)), chances.dtype), chances.T, 1 - chances.T[::-1]])
        width = max(map(len, literals), default=0)
        on = by_number[
            np.array([own + [0] * (width - len(own)) for own in literals], int).reshape(len(literals), width)
        ]
        return in_rows(structure, leaf, on.prod(1), is_logits=is_logits).p

    def of_row(leaf: jax.Array, chances: jax.Array) -> jax.Array:
        node = replace(structure, effect=Indicator("y"), inputs=tuple(causes))
        graph = Graph.of([node, *(noisy_or(cause, [], [()]) for cause in causes)])
        values = np.full((len(graph.indicators), 1), UNKNOWN, np.int8)
        case = Cases(values, np.zeros(values.shape, bool))
        weights = jnp.concatenate([sigmoid(leaf) if is_logits else leaf, chances])
        tracing = Tracing(primitives_of(graph), weights, always_compiles=True)
        return tracing.marginals(TracedCases(case, case), np.zeros(1, np.intp)).marginals[0, 0]

    def kernel(leaf: jax.Array, chances: jax.Array) -> jax.Array:
        batch = jnp.broadcast_shapes(leaf.shape[:-1], chances.shape[:-1])
        dtype = jnp.result_type(leaf, chances)
        leaf, chances = (
            jnp.broadcast_to(x, (*batch, x.shape[-1])).reshape(math.prod(batch), x.shape[-1]).astype(dtype)
            for x in (leaf, chances)
        )
        of_rows = of_independent_features if len(set(read)) == len(read) else jax.vmap(of_row)
        return of_rows(leaf, chances).reshape(batch)

    return kernel
