"""A network's log-probability as part of a caller's trace, so that JAX can compile, map and differentiate it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.elimination.junction_tree import LOGARITHMS
from nlj.elimination.primitives import Primitives
from nlj.elimination.propagation import Parameters, Propagation
from nlj.elimination.reduction import Pattern
from nlj.elimination.tree_plan import TreePlan, plan_of
from nlj.likelihood.gates import box, with_true_zeros
from nlj.model.cases import Cases
from nlj.util.backend import Number


def plan_for(net: Primitives, cases: Cases) -> TreePlan:
    """The plan for cases of a graph's indicators whose values may change, but not which of them are known."""
    pattern = Pattern.of(net.levels.with_any_state(net.lowered(cases)), asked=np.zeros(net.size, bool))
    return plan_of(net, pattern, cases.size)


def traced_log_prob(plan: TreePlan, weights: Number, cases: Cases, values: Number) -> Array:
    """`[case]`. The weights may be traced, and so may the `values` that take the place of the cases' own."""
    plan.check_feasible()
    net, used = plan.reduction.net, plan.reduction.used
    lowered = net.levels.lowered(net.padded(cases), net.padded(cases._replace(values=values)).values)
    return _differentiable(plan)(jnp.asarray(weights), jnp.asarray(lowered.values)[used], lowered.is_set[used])


@lru_cache(maxsize=16)
def _differentiable(plan: TreePlan) -> Callable[[Array, Array, np.ndarray], Array]:
    def log_prob(weights: Array, values: Array, is_set: Array) -> Array:
        propagation = Propagation(plan, Parameters(plan.reduction.net, weights), LOGARITHMS)
        return with_true_zeros(propagation.log_prob(values, is_set).log_prob)

    def with_derivative(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        """The log of 0 has no derivative, so that of a weight of 0 or 1 is taken just inside."""
        weights, values, is_set = primals
        least, most = box(weights.dtype)
        inside = weights + (weights == 0) * least - (weights == 1) * (1 - most)
        _, derivative = jax.jvp(lambda at: log_prob(at, values, is_set), (inside,), tangents[:1])
        return differentiable(*primals), derivative

    differentiable: Any = jax.custom_jvp(log_prob)
    differentiable.defjvp(with_derivative)
    return jax.jit(differentiable)
