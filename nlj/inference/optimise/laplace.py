"""Laplace's approximation around each mode of a posterior, in the weights' logits.

In logits a mode is always inside the box, even when the data push a weight against 0 or 1 or do not identify it. Its
mass is about f(mode)·(2π)^(d/2) / √det H, for the density f of d logits and minus its log's Hessian H (MacKay 1998).
"""

from typing import NamedTuple

import numpy as np

from nlj.inference.optimise.modes import PseudoCounts, Search, posterior_derivatives
from nlj.likelihood.protocol import Curvature, Derivatives, Likelihood
from nlj.model.priors import Density, Prior, densities
from nlj.model.structure import Structure
from nlj.util.blocks import split
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_LAPLACE_WEIGHTS

MOST_POLARITIES = 8
"""Modes are listed for each choice of up to so many unknown polarities."""
NEGLIGIBLE = 30.0
"""A mode with this many nats less mass than its data set's heaviest adds nothing, however rough the approximation."""
_TOLERANCE = 1e-4
_SAME_MODE = 1 / 4
"""Modes that are closer than so many standard deviations are one."""
_RIDGE_NARROWING = 4.0
"""A weight lies across a ridge if knowing the others narrows it this many times."""


class Gaussians(NamedTuple):
    """One row a mode. They are in order of data set, then of polarities, then of mass, the heaviest first."""

    data_set: np.ndarray
    case: np.ndarray
    """Numbers each data set's choices of polarities, on through all the data sets."""
    polarities: np.ndarray
    """`[mode, unknown polarity]`: 1 for generative."""
    weights: np.ndarray
    curvature: np.ndarray
    """`[mode, weight, weight]`: minus the Hessian, in the weights, of the logits' log-density."""
    spread: np.ndarray
    """`[mode, weight]`: each logit's standard deviation."""
    on_ridge: np.ndarray
    log_mass: np.ndarray
    """The log of the integral of likelihood × prior. Where a point mass lies near the mode, it is rough."""

    def select(self, modes: np.ndarray | slice) -> "Gaussians":
        return Gaussians(*(field[modes] for field in self))

    def log_share(self, of: np.ndarray) -> np.ndarray:
        """Each mode's part in the mass of those with the same number in `of`, which is in order."""
        _, first, group = np.unique(of, return_index=True, return_inverse=True)
        return self.log_mass - np.logaddexp.reduceat(self.log_mass, first)[group]


def can_list_modes(structure: Structure, priors: tuple[Prior, ...]) -> bool:
    if len(priors) > MAX_LAPLACE_WEIGHTS:
        raise TooLargeError(
            f"there are {len(priors):,} weights; where no exact grid reaches, the limit is {MAX_LAPLACE_WEIGHTS:,}"
        )
    is_smooth = bool(priors) and not any(prior.is_boolean for prior in priors)
    return is_smooth and len(structure.unknown) <= MOST_POLARITIES


def in_logits(priors: tuple[Prior, ...]) -> PseudoCounts:
    """The priors as densities of the logits. The Jacobian is one more event and one more miss."""
    density = densities(priors)
    return PseudoCounts(density.a[:, None], density.b[:, None], density.tilt[:, None])


def approximate(weights: np.ndarray, at: Derivatives, prior: PseudoCounts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Gaussian at `weights[weight, mode]`: its log ∫, each logit's spread, and that over its conditional one."""
    unit = np.sqrt(at.information).T
    values, vectors = np.linalg.eigh(at.curvature.transpose(2, 0, 1) / (unit[:, None] * unit[..., None]))
    # No direction is much flatter than the prior alone leaves it. An ascent that stopped short can make one seem so.
    of_prior = (prior.events / weights**2 + prior.misses / (1 - weights) ** 2).T / unit**2
    values = np.maximum(values, np.einsum("mwv,mw->mv", vectors**2, of_prior) / 2)
    narrowing = np.sqrt((vectors**2 / values[:, None]).sum(2))
    scale = unit * (weights * (1 - weights)).T
    return at.value + np.log(np.sqrt(2 * np.pi / values) / scale).sum(1), narrowing / scale, narrowing


def gaussians(
    structure: Structure, likelihood: Likelihood, priors: tuple[Prior, ...], start: np.ndarray | None = None
) -> Gaussians:
    """The Gaussian at every mode that is not negligible."""
    density, size = densities(priors), len(priors)
    prior = PseudoCounts(*(x[:, None] for x in (*density.without_spikes(), density.tilt)))
    search = Search.of(structure, likelihood, prior, _TOLERANCE, MOST_POLARITIES)
    modes = (search if start is None else search.only_from(start)).run(likelihood)
    # A broad mode can be lower than a narrow one, by up to the log of the trials for each weight, and still be heavier.
    heights = modes.values.transpose(2, 1, 0)
    highest = heights.max((1, 2), keepdims=True)
    data_set, choice, mode = np.nonzero(heights >= highest - NEGLIGIBLE - size * np.log1p(abs(highest)))
    points = modes.points[:, mode, choice, data_set]
    parts = []
    for some in split(np.arange(len(mode)), likelihood.lanes(2)):
        weights, polarities = points[:size, some], points[size:, some]
        with np.errstate(all="ignore"):
            at = posterior_derivatives(likelihood, prior, weights, polarities, data_set[some], Curvature.EXACT)
        parts.append((at.curvature.transpose(2, 0, 1), *approximate(weights, at, prior)))
    curvature, log_mass, spread, narrowing = map(np.concatenate, zip(*parts, strict=True))
    log_mass += _point_masses(density, points[:size].T, spread)
    case = data_set * heights.shape[1] + choice
    on_ridge = narrowing > _RIDGE_NARROWING
    found = Gaussians(data_set, case, points[size:].T, points[:size].T, curvature, spread, on_ridge, log_mass)
    found = found.select(np.lexsort((-log_mass, case)))
    return found.select(_is_distinct(found) & (found.log_share(found.data_set) > -NEGLIGIBLE))


def _point_masses(density: Density, weights: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """What the prior's normaliser, its spikes and its point masses add to each mode's log mass."""
    ends = np.stack([weights, 1 - weights])
    logs = np.log(ends)
    shapes = np.stack([density.a, density.b])[:, None]
    log_masses = np.stack([density.log_zero, density.log_one])[:, None]
    body = density.log_scale + ((shapes - 1) * logs).sum(0)
    # Near an end the posterior is a Gamma law. Its height there is about this, over the mode's distance from it.
    at_ends = log_masses - logs - np.maximum((spread * ends[::-1]) ** -2 - 1, 0) / 2
    in_search = ((np.stack(density.without_spikes())[:, None] - 1) * logs).sum(0)
    return (np.logaddexp(body, np.logaddexp(*at_ends)) - in_search).sum(1)


def _is_distinct(found: Gaussians) -> np.ndarray:
    """Two ascents can stop a little apart on one broad mode."""
    logits = np.log(found.weights) - np.log1p(-found.weights)
    distinct = np.ones(len(found.case), bool)
    for gap in range(1, np.bincount(found.case).max()):
        close = (np.abs(logits[gap:] - logits[:-gap]) < _SAME_MODE * found.spread[:-gap]).all(1)
        distinct[gap:] &= ~(close & (found.case[gap:] == found.case[:-gap]))
    return distinct
