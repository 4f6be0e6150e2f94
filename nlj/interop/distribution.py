"""A circuit as a NumPyro distribution."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from nlj.dataset.causes import read_causes
from nlj.model.circuits import Circuit, checked_binary
from nlj.model.graph import Graph
from nlj.util.errors import InputError


class NoisyLogical(Distribution):
    """The effect of a circuit, 0 or 1, at the states `x[..., cause]`, or at a data frame's rows by column name.

    In a model: `numpyro.sample("y", NoisyLogical(circuit.with_weights(weights), x), obs=y)`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "weights": constraints.independent(constraints.unit_interval, 1),
        "x": constraints.independent(constraints.boolean, 1),
    }
    support = constraints.boolean
    has_enumerate_support = True
    pytree_data_fields = ("weights", "x")
    pytree_aux_fields = ("structure",)

    def __init__(self, circuit: Circuit, x: ArrayLike, *, validate_args: bool | None = None) -> None:
        if not isinstance(circuit, Circuit):
            raise InputError(
                f"NoisyLogical takes a Circuit, such as one of a network's circuits, not {type(circuit).__name__}"
            )
        if hasattr(x, "columns") or isinstance(x, Mapping):
            causes = read_causes(Graph.of([circuit.structure]), x)
            circuit, (x, _) = circuit.with_gap_states(causes.with_gaps), causes.of_node(0)
        circuit.check_determined("a distribution")
        weights, x = jnp.asarray(circuit.weights), jnp.asarray(checked_binary(x, "a cause"))
        # With equal ranks, the axis that `scan` or `vmap` puts in front of both is the same axis.
        rank = max(weights.ndim, x.ndim)
        self.weights, self.x = (each.reshape((1,) * (rank - each.ndim) + each.shape) for each in (weights, x))
        self.structure = circuit.structure
        super().__init__(batch_shape=self.batch_shape, validate_args=validate_args)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(self.weights.shape[:-1], self.x.shape[:-1])

    @property
    def circuit(self) -> Circuit:
        is_one = self.weights.size == self.weights.shape[-1]  # one vector serves all rows in one matrix product
        return Circuit(self.structure, self.weights.ravel() if is_one else self.weights)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.circuit.sample(key, self.x, sample_shape)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        return self.circuit.log_prob(self.x, value)

    @property
    def mean(self) -> Array:
        return self.circuit(self.x)

    @property
    def variance(self) -> Array:
        return self.mean * (1 - self.mean)

    def enumerate_support(self, expand: bool = True) -> Array:
        values = jnp.arange(2).reshape(2, *[1] * len(self.batch_shape))
        return jnp.broadcast_to(values, (2, *self.batch_shape)) if expand else values
