"""A circuit as a NumPyro distribution."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from nlj.model.circuits import Circuit


class NoisyLogical(Distribution):
    """The effect of a circuit, 0 or 1, at the states `x[..., cause]`.

    In a model: `numpyro.sample("y", NoisyLogical(circuit.with_weights(weights), x), obs=y)`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"weights": constraints.independent(constraints.unit_interval, 1)}  # type: ignore[misc]
    support = constraints.boolean
    has_enumerate_support = True
    pytree_data_fields = ("weights", "x")
    pytree_aux_fields = ("structure",)

    def __init__(self, circuit: Circuit, x: ArrayLike, *, validate_args: bool | None = None) -> None:
        self.structure, self.weights, self.x = circuit.structure, jnp.asarray(circuit.weights), jnp.asarray(x)
        super().__init__(batch_shape=self.x.shape[:-1], validate_args=validate_args)

    @property
    def circuit(self) -> Circuit:
        return Circuit(self.structure, self.weights)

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
