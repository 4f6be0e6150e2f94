"""Other weights that fit as well as the best. A prediction that differs among them is one that the data left open."""

import numpy as np

from nlj.inference.optimise import newton
from nlj.inference.optimise.ascents import Maxima, maximise
from nlj.inference.optimise.modes import Modes, posterior_derivatives
from nlj.inference.optimise.peaks import same_height
from nlj.likelihood.gates import inside_box
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood
from nlj.util.backend import Number, namespace
from nlj.util.costs import TYPICAL_NEWTON_STEPS

_STARTS, _MOST_TURNS = 6, 8
_TOLERANCE = 1e-14


def equally_good(likelihood: Likelihood, best: Modes, identified: np.ndarray) -> np.ndarray:
    """`[weight, alternative, data set]`: the modes as high as the best, and points of its ridge.

    An ascent from the best, with the weights that are not `identified` drawn anew, ends at a random point of the ridge.
    A prediction that is not constant on the ridge almost surely differs between two such points. A ridge can also
    have branches along the box's faces, as when either of two causes may be certain. Ascents all end where those
    meet, unless they hold a weight at 0 or 1, and so the weights take turns at that.
    """
    size = len(identified)
    rng = np.random.default_rng(0)
    turns = min(size, _MOST_TURNS)
    count = _STARTS + 2 * turns
    turn = ((~identified).cumsum(0) % turns)[:, None]
    drawn = rng.uniform(0.02, 0.98, (size, count, 1)) ** np.resize(np.linspace(1, 3, _STARTS), count)[:, None]
    face, held = np.divmod(np.arange(-_STARTS, 2 * turns)[:, None], turns)
    drawn = np.where((face >= 0) & (turn == held), face, drawn)
    starts = np.where(identified[:, None], inside_box(best.points[:size, :1]), drawn)
    wanted = ~identified.all(0)
    small = likelihood.is_small(count * wanted.sum() * TYPICAL_NEWTON_STEPS * likelihood.work(2))
    climbed = likelihood.map(_climbed, small, None, (starts, best.points[size:, 0], wanted))
    has_same_polarities = (best.points[size:] == best.points[size:, :1]).all(0)
    points = np.concatenate([best.points[:size], climbed.weights], axis=1)
    values = np.concatenate([np.where(has_same_polarities, best.values, -np.inf), climbed.value])
    as_high = values >= values[:1] - same_height(values[:1], _TOLERANCE)
    return newton.on_faces(np.where(as_high[None], points, points[:, :1]))


def _climbed(likelihood: Likelihood, _: None, own: tuple[Number, Number, Number]) -> Maxima:
    starts, polarities, wanted = own
    xp = namespace(starts)
    flat = starts.reshape(len(starts), -1)

    def objective(weights: Number, problems: Number, curvature: Curvature) -> Derivatives:
        data_sets = problems % likelihood.size
        return posterior_derivatives(likelihood, None, weights, polarities[:, data_sets], data_sets, curvature)

    options = newton.Options.on(likelihood, _TOLERANCE)._replace(centres_idle=False)
    found = maximise(objective, flat, options, likelihood.lanes(2), xp.tile(wanted, starts.shape[1]))
    return found.reshaped(*starts.shape[1:])
