"""Where each posterior lies: Laplace's approximation in the weights' logits, for each choice of polarities.

In logits a top is always inside the box, even when the data push a weight against 0 or 1 or do not identify it.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from nlj.data.cells import Cells
from nlj.kernels.gates import Gate, is_generative
from nlj.kernels.windows import Density
from nlj.model.priors import Prior
from nlj.model.structure import Variable, build
from nlj.model.wiring import Wiring
from nlj.optimisation.likelihoods import OnCells
from nlj.optimisation.newton import MAX_STEPS, maximise, with_pseudo_counts
from nlj.optimisation.search import STARTS, is_concave, objective_of

MAX_POLARITIES = 8
NEGLIGIBLE = 40.0
"""A top this many nats under the highest adds nothing that float64 could hold."""
_CHAIN_STARTS = 3
_SEARCH_WORK = 2**29
"""Cells × weights, over all the starts and steps of one data set."""
_THIN = 4.0
"""A weight lies across a ridge if knowing the others narrows it this many times."""


class Peaks(NamedTuple):
    """One row a **case**: a data set with a choice of polarities that is not negligible."""

    data_set: np.ndarray
    generative: np.ndarray
    """`[case, node]`"""
    weights: np.ndarray
    curvature: np.ndarray
    """`[case, weight, weight]`: minus the Hessian, in the weights, of the logits' log-density."""
    spread: np.ndarray
    """`[case, weight]`: each logit's standard deviation."""
    thin: np.ndarray
    log_share: np.ndarray
    """Roughly, the case's part in its data set's evidence."""
    alone: np.ndarray
    """Whether no second top was found."""

    def select(self, cases: np.ndarray | slice) -> "Peaks":
        return Peaks(*(field[cases] for field in self))


def unknown_polarities(wiring: Wiring) -> np.ndarray:
    return np.flatnonzero(np.array(wiring.gate) == Gate.EITHER)


def polarities(wiring: Wiring) -> np.ndarray:
    """`[choice, node]`: whether each gate is generative."""
    unknown = unknown_polarities(wiring)
    choices = np.tile(is_generative(np.array(wiring.gate)), (2 ** len(unknown), 1))
    choices[:, unknown] = list(product((True, False), repeat=len(unknown)))
    return choices


def densities(priors: tuple[Prior, ...]) -> Density:
    """With one entry a weight."""
    known = {prior: prior.density() for prior in set(priors)}
    return Density(*np.array([known[prior] for prior in priors], float).T)


def find_peaks(wiring: Wiring, cells: Cells, priors: tuple[Prior, ...]) -> Peaks:
    size, density, choices = len(wiring.features), densities(priors), polarities(wiring)
    gates = [Gate.OR if gate == Gate.EITHER else gate for gate in wiring.gate]
    likelihood = OnCells(build(Variable("effect"), [], [[]] * size, gates, wiring.parent, wiring.feature), cells)
    starts = 1 if is_concave(wiring) else _CHAIN_STARTS if wiring.is_sum else STARTS
    passes = _SEARCH_WORK // max(cells.on.size * len(choices), 1)
    starts = min(starts, max(2, passes // 64))
    data_set, generative = np.repeat(np.arange(cells.size), len(choices)), np.tile(choices, (cells.size, 1))
    # The first start is a noisy-OR's. Weak gates and strong ones lie on opposite sides of most second tops.
    others = likelihood.random_starts(np.random.default_rng(0), starts)
    others[1:2], others[2:3] = 0.3 * others[1:2], others[2:3] ** 0.4 if size <= 8 else others[2:3]
    start = np.tile(others, (len(data_set), 1))
    start[::starts] = likelihood.first_guess()[data_set].clip(1e-12, 1 - 1e-12)
    objective = objective_of(likelihood, np.repeat(generative, starts, 0), np.repeat(data_set, starts))
    objective, steps = with_pseudo_counts(objective, *density[:3]), min(max(passes // starts, 20), MAX_STEPS)
    found = maximise(objective, start, tolerance=1e-2, interior=True, max_steps=steps)

    heights = found.at.value.reshape(-1, starts)
    best = np.arange(len(heights)) * starts + heights.argmax(1)
    weights, curvature = found.weights[best], found.at.curvature[best]
    slope = weights * (1 - weights)
    precision = curvature * slope[:, None] * slope[..., None]
    unit = np.sqrt(found.at.scale[best]) * slope
    values, vectors = np.linalg.eigh(precision / (unit[:, None] * unit[..., None]))
    # No direction is flatter than the prior alone leaves it.
    floor = np.einsum("cwv,cw->cv", vectors**2, (density.a * (1 - weights) ** 2 + density.b * weights**2) / unit**2)
    values = np.maximum(values, floor / 2)
    narrowing = np.sqrt((vectors**2 / values[:, None]).sum(2))
    spread = narrowing / unit

    logits = (np.log(found.weights) - np.log1p(-found.weights)).reshape(-1, starts, size)
    apart = (np.abs(logits - logits[np.arange(len(best)), heights.argmax(1), None]) > 3 * spread[:, None]).any(2)
    rival = apart & found.converged.reshape(-1, starts) & (heights > heights.max(1, keepdims=True) - NEGLIGIBLE / 2)
    log_mass = (heights.max(1) - np.log(values).sum(1) / 2 - np.log(unit).sum(1)).reshape(cells.size, -1)
    log_share = (log_mass - log_mass.max(1, keepdims=True)).ravel()
    peaks = Peaks(data_set, generative, weights, curvature, spread, narrowing > _THIN, log_share, ~rival.any(1))
    return peaks.select(log_share > -NEGLIGIBLE)
