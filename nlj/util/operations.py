"""Operations that NumPy and JAX spell differently, for kernels that are written once for both."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from nlj.util.backend import Number, State, namespace, scan


def matmul(left: Number, right: Number) -> Number:
    """A matrix product in full precision, where a GPU would multiply float32 to three digits."""
    return left @ right if namespace(left, right) is np else jnp.matmul(left, right, precision="highest")


def log_gamma(values: Number) -> Number:
    """log Γ of positive numbers. NumPy's are few, and SciPy's function would cost its import."""
    if namespace(values) is jnp:
        return gammaln(values)
    return np.reshape([math.lgamma(value) for value in np.ravel(values).tolist()], np.shape(values))


def without_gradient(values: Number) -> Number:
    return values if namespace(values) is np else jax.lax.stop_gradient(values)


def segment_sum(values: Number, segment_of: Number, segments: int) -> Number:
    """The sum of each segment's values, along the first axis."""
    if namespace(values, segment_of) is jnp:
        return jax.ops.segment_sum(values, segment_of, segments)
    sums = np.zeros((segments, *values.shape[1:]), values.dtype)
    np.add.at(sums, segment_of, values)
    return sums


def for_each(function: Callable[[Any], State], items: Any) -> State:
    """As `jax.vmap(function)(items)`, which for NumPy is a loop."""
    if namespace(*jax.tree.leaves(items)) is jnp:
        return jax.vmap(function)(items)
    _, results = scan(lambda _, item: (None, function(item)), None, items)
    return results
