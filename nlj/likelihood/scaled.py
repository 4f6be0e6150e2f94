"""Numbers with an exponent of their own, for products of thousands of probabilities.

Logarithms would give the range too, but a weight of exactly 0 or 1 has none, and its gradient would be lost.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from nlj.likelihood.gates import log_or_minus_infinity

_LOG_2 = math.log(2)
_LEAST_EXPONENT = -(2**29)
"""A zero that has no derivatives has this exponent. Two of them still add without overflow."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scaled:
    """mantissa·2^exponent. A zero keeps an exponent, which is the scale of its derivatives."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, value: Array, exponent: ArrayLike = 0) -> "Scaled":
        shift = jnp.frexp(lax.stop_gradient(value))[1]
        return cls(value * _power_of_two(-shift, value), shift + exponent)

    @classmethod
    def exp(cls, log: Array) -> "Scaled":
        exponent = jnp.round(lax.stop_gradient(log) / _LOG_2)
        return cls(jnp.exp(log - exponent * _LOG_2), exponent.astype(jnp.int32))

    def __mul__(self, other: "Scaled | ArrayLike") -> "Scaled":
        """By another, or by a factor that is 0 or 1 and is not differentiated."""
        if isinstance(other, Scaled):
            return Scaled.of(self.mantissa * other.mantissa, self.exponent + other.exponent)
        exponent = jnp.where(other == 0, _LEAST_EXPONENT, self.exponent)
        return Scaled(*jnp.broadcast_arrays(self.mantissa * other, exponent))

    def __add__(self, other: "Scaled") -> "Scaled":
        """The sum has the larger exponent. A zero does not count beside a number, whose digits it would push out."""
        larger = jnp.maximum(self.exponent, other.exponent)
        common = jnp.where(self.mantissa == 0, other.exponent, self.exponent)
        common = jnp.where((self.mantissa == 0) == (other.mantissa == 0), larger, common)
        left, right = (x.mantissa * _power_of_two(x.exponent - common, x.mantissa) for x in (self, other))
        return Scaled.of(left + right, jnp.maximum(common, _LEAST_EXPONENT))

    def log(self) -> Array:
        return log_or_minus_infinity(self.mantissa) + self.exponent.astype(self.mantissa.dtype) * _LOG_2

    def plain(self) -> Array:
        return self.mantissa * _power_of_two(self.exponent, self.mantissa)


def _power_of_two(exponent: Array, like: Array) -> Array:
    """Built from its bits: exact, and several times quicker than `exp2`. It saturates above and is 0 below."""
    info = jnp.finfo(like.dtype)
    biased = jnp.clip(exponent + (info.maxexp - 1), 0, 2 * info.maxexp - 2).astype(f"int{info.bits}")
    return lax.bitcast_convert_type(biased << info.nmant, like.dtype)
