"""Other weights that fit as well as the best. A prediction that differs among them is one that the data left open."""

import numpy as np

from nlj.inference import newton
from nlj.inference.modes import COMPILES, STEPS, Modes, posterior_derivatives, reuses_curvature, same_height
from nlj.kernels.backend import Number, is_small, namespace
from nlj.kernels.gates import inside_box
from nlj.kernels.likelihood import Derivatives, Likelihood

_STARTS = 6
_TOLERANCE = 1e-14


def equally_good(likelihood: Likelihood, best: Modes, identified: np.ndarray) -> np.ndarray:
    """`[weight, alternative, data set]`: the modes as high as the best, and points of its ridge.

    An ascent from the best, with the weights that are not `identified` drawn anew, ends at a random point of the ridge.
    A prediction that is not constant on the ridge almost surely differs between two such points.
    """
    size, rng = len(identified), np.random.default_rng(0)
    drawn = rng.uniform(0.02, 0.98, (size, _STARTS, 1)) ** np.linspace(1, 3, _STARTS)[:, None]
    starts = np.where(identified[:, None], inside_box(best.points[:size, :1]), drawn)
    wanted = ~identified.all(0)
    small = is_small(_STARTS * wanted.sum() * STEPS * likelihood.work(2), COMPILES)
    climbed = likelihood.map(_climbed, small, None, (starts, best.points[size:, 0], wanted))
    has_same_polarities = (best.points[size:] == best.points[size:, :1]).all(0)
    points = np.concatenate([best.points[:size], climbed[:size]], axis=1)
    values = np.concatenate([np.where(has_same_polarities, best.values, -np.inf), climbed[size]])
    as_high = values >= values[:1] - same_height(values[:1], _TOLERANCE)
    return newton.on_faces(np.where(as_high[None], points, points[:, :1]))


def _climbed(likelihood: Likelihood, _: None, own: tuple[Number, Number, Number]) -> Number:
    starts, polarities, wanted = own
    xp, flat = namespace(starts), starts.reshape(len(starts), -1)

    def objective(weights: Number, problems: Number, second: bool) -> Derivatives:
        data_sets = problems % likelihood.size
        return posterior_derivatives(likelihood, None, weights, polarities[:, data_sets], data_sets, second)

    options = newton.Options(_TOLERANCE, reuses_curvature(likelihood), centres_idle=False)
    found = newton.maximise(objective, flat, options, likelihood.lanes(2), xp.tile(wanted, _STARTS))
    return found.reshape(-1, *starts.shape[1:])
