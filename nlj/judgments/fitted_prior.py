"""The prior under which a theory comes closest to people's ratings, by gradient."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.inference import exact
from nlj.inference.newton import least_squares
from nlj.judgments.theories import bayesian
from nlj.judgments.transform import GAMMAS, transformed
from nlj.kernels.backend import on_device
from nlj.model.named_priors import SPARSE_STRONG, Component, Named

_TOLERANCE = 1e-5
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
    members, size, starts = np.unique(directions)[:, None] == directions, len(_SEARCHED[family]), _STARTS[family]

    def integrator(mixture: Sequence[Component], cells: Cells, _: np.ndarray) -> Array:
        return exact.of_traced_priors(mixture, cells, jnp.dtype(float))

    def residuals(point: Array, problem: Array) -> Array:
        """As shares of the ratings' spread, in hundredths."""
        training = jnp.asarray(folds, float)[problem // len(starts)]
        x = bayesian(theory, counts, directions, Named(family, tuple(jnp.expm1(point[:size]))), integrator)
        values = transformed(jnp.where(unsigned, abs(x), x)[None], jnp.exp(point[size:, None]))
        weights = members * training[None]
        shares = weights / jnp.maximum(weights.sum(1, keepdims=True), 1)
        dx, dy = (v - (shares * v).sum(1, keepdims=True) for v in (values, y[None]))
        slope = (shares * dx * dy).sum(1, keepdims=True) / ((shares * dx**2).sum(1, keepdims=True) + 1e-30)
        return 100 * (weights * (dy - slope * dx)).sum(0) / jnp.sqrt((weights * dy**2).sum() + 1e-30)

    bounds = np.transpose([*np.log1p(_SEARCHED[family]), *[np.log(GAMMAS[[0, -1]])] * len(members)])
    # Every fold has the same starts: one taken from the fit to all conditions would have seen those held out.
    firsts = np.tile(np.pad(np.log1p(starts).T, ((0, len(members)), (0, 0))), len(folds))
    with_slopes = jax.jit(jax.jacfwd(lambda point, problem: (residuals(point, problem),) * 2, has_aux=True))
    with on_device():
        points, squares, _ = least_squares(with_slopes, firsts, bounds, _TOLERANCE)
    best = np.arange(len(folds)) * len(starts) + squares.reshape(len(folds), -1).argmin(1)
    return [Named(family, tuple(np.expm1(point[:size]).tolist())) for point in points.T[best]]
