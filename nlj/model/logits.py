"""A circuit's or a network's weights as the leaf of a pytree: as they are, or as logits, which keep more precision."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from nlj.likelihood.circuits import Weights
from nlj.util.backend import Number, is_traced, namespace
from nlj.util.errors import InputError
from nlj.util.messages import listing

Model = TypeVar("Model", bound=Any)

_SURE = 1e4
"""The logit that stands for a weight of 1. Its complement underflows to 0, and unlike ∞ it makes no NaN."""


def sigmoid(logits: Number) -> Number:
    return Weights.of_logits(logits).p


def logit(weights: Number) -> Number:
    xp = namespace(weights)
    is_inside = (weights != 0) & (weights != 1)
    inside = xp.where(is_inside, weights, 0.5)
    return xp.where(is_inside, xp.log(inside) - xp.log1p(-inside), _SURE * (2 * (weights == 1) - 1))


def leaf_of(model: Any) -> Number:
    return model.weights if model.logits is None else model.logits


def with_leaf(model: Model, leaf: Any, is_logits: bool) -> Model:
    """The model, changed in place. JAX may pass any object for a leaf."""
    model.weights = leaf
    if is_logits:
        model.logits = leaf
        if isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype.kind == "f":
            model.weights = sigmoid(leaf)
    return model


def as_weights(values: Any, size: int, names: Callable[[], list[str]]) -> Number:
    """An array of floats that has a last axis of this size."""
    has_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values))
    try:
        array: Any = jnp.asarray(values) if has_jax else np.array(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the weights must be numbers: {error}") from None
    if array.shape[-1:] != (size,):
        terms = listing(names()) or "no term"
        raise InputError(f"there must be {size} weights, for {terms}, not an array of shape {array.shape}")
    return array if array.dtype.kind not in "biu" else array.astype(float)


def checked_logits(logits: Any, size: int, names: Callable[[], list[str]]) -> Number:
    array = as_weights(logits, size, names)
    if not is_traced(array) and (is_nan := np.isnan(array)).any():
        raise InputError(f"the logit of {names()[np.argwhere(is_nan)[0, -1]]} is not a number")
    return array if is_traced(array) else array.clip(-_SURE, _SURE)
