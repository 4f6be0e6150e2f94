"""The prior under which a theory comes closest to people's ratings, by gradient."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize

from nlj.data.cells import Cells
from nlj.integration import traced
from nlj.judgments.theories import bayesian
from nlj.judgments.transform import GAMMAS, transformed
from nlj.model.named_priors import SPARSE_STRONG, Component, Named

_SEARCHED = {SPARSE_STRONG: ((0, 30), (0, 70)), "beta": ((0.05, 50), (0.05, 50)), "logical": ((0, 0.999),)}
_STARTS = {SPARSE_STRONG: ((0.5, 0.5), (5, 20)), "beta": ((1, 1), (0.3, 0.3)), "logical": ((0.1,), (0.8,))}


def fit_priors(
    family: str,
    theory: str,
    counts: np.ndarray,
    directions: np.ndarray,
    y: np.ndarray,
    unsigned: np.ndarray,
    folds: np.ndarray,
) -> list[Named]:
    """One for each row of `folds[fit, condition]`, which marks the training conditions; the first row has them all.

    Each direction's γ is climbed together with the prior, and its line is solved for. `unsigned` marks ratings that
    give a size alone.
    """
    members, size = np.unique(directions)[:, None] == directions, len(_SEARCHED[family])

    def integrator(mixture: Sequence[Component], cells: Cells, _: np.ndarray) -> Array:
        return traced.of_priors(mixture, cells, jnp.dtype(float))

    def unexplained(point: Array, training: Array) -> Array:
        x = bayesian(theory, counts, directions, Named(family, tuple(jnp.expm1(point[:size]))), integrator)
        values = transformed(jnp.where(unsigned, abs(x), x)[None], jnp.exp(point[size:, None]))
        weights = members * training[None]
        shares = weights / jnp.maximum(weights.sum(1, keepdims=True), 1)
        dx, dy = (v - (shares * v).sum(1, keepdims=True) for v in (values, y[None]))
        slope = (shares * dx * dy).sum(1, keepdims=True) / ((shares * dx**2).sum(1, keepdims=True) + 1e-30)
        return (weights * (dy - slope * dx) ** 2).sum() / ((weights * dy**2).sum() + 1e-30)

    with_gradient = jax.jit(jax.value_and_grad(unexplained))
    bounds = [*np.log1p(_SEARCHED[family]), *[np.log(GAMMAS[[0, -1]])] * len(members)]

    def climb(start: Sequence[float], training: np.ndarray) -> tuple[float, list[float]]:
        first = np.r_[np.log1p(start), np.zeros(len(members))]
        found = minimize(
            lambda point: jax.device_get(with_gradient(point, training)), first, jac=True, bounds=bounds, tol=1e-7
        )
        return found.fun, np.expm1(found.x[:size]).tolist()

    # Every fold has the same starts: one taken from the fit to all conditions would have seen those held out.
    with jax.enable_x64(True):
        return [Named(family, tuple(min(climb(s, training) for s in _STARTS[family])[1])) for training in folds * 1.0]
