"""One way in to every marginal likelihood. Each data set takes the first route that is quick and accurate enough:
an exact grid, windows around its modes, a larger exact grid, or a sampler."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlj.dataset.cells import Cells
from nlj.dataset.entangled import Completions
from nlj.inference import incomplete
from nlj.inference.optimise import laplace
from nlj.inference.quadrature import adaptive, exact, linear
from nlj.inference.quadrature.elimination_order import weights_on
from nlj.inference.results import ADAPTIVE, EXACT, LEAST_ERROR, SAMPLED, Accuracy, Integrals, added, rounding
from nlj.inference.sampling.samplers import Sampling
from nlj.likelihood.gates import with_true_zeros
from nlj.model.named_priors import Component
from nlj.model.priors import Prior, densities
from nlj.model.structure import Structure
from nlj.util.costs import QUICK_WORK
from nlj.util.progress import tracked

_SLOW_RULE = 1024
"""Nodes past which making a Gauss rule takes longer than compiling a kernel."""
_LEAST_SAMPLED_ERROR = 1e-3
_FEW_TRIALS = 8
"""With no more trials than this for each node of a window, an exact grid is no larger."""
_BARRIER_STEP = 30.0
"""The factor by which each stage lowers the barrier at a polytope's faces."""
_CELLS_JUDGED = 4096
"""A sample of so many shows the widest cell."""
_MOST_BITS = 200
"""Any grid of more points than 2 to this power is as hopeless as another."""
_WINDOW_COST_BITS = 5
"""With its lattices and its search for modes, a window costs 2⁵ times its own points."""
_SMALL_GRID_BITS, _SHARED_GRID_BITS, _MANY_DATA_SETS = 14, 18, 4096
"""Thousands of tables share an exact grid's table of powers, where each would need a window of its own."""


def integrate(mixture: Sequence[Component], counts: Cells | Completions, accuracy: Accuracy) -> Integrals:
    def of_product(structure: Structure, priors: tuple[Prior, ...]) -> Integrals:
        if isinstance(counts, Completions):
            return incomplete.integrate(structure, counts, priors, accuracy)
        return _product(structure, counts, priors, accuracy)

    return added([of_product(part.structure, part.priors).times(part.log_share) for part in mixture])


def _product(structure: Structure, cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    """The marginal likelihoods under one product of priors."""
    closed, cells = exact.closed_forms(structure, cells, priors)
    if not len(cells.on):
        return Integrals.exactly(with_true_zeros(closed))
    result = _by_routes(structure, cells, priors, accuracy)
    return result._replace(log_evidence=with_true_zeros(result.log_evidence + closed))


def _by_routes(structure: Structure, cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    result = Integrals.exactly(np.full(cells.size, np.nan))

    def try_exact(which: np.ndarray, most_work: float) -> None:
        if len(places := np.flatnonzero(which)):
            chosen = cells if which.all() else cells.select(places)
            found = exact.log_evidence(structure, chosen, priors, most_work, accuracy.is_one_of_many)
            result.improve(places, Integrals.exactly(found))

    is_large = suits_windows(structure, cells, priors, accuracy)
    has_modes = laplace.can_list_modes(structure, priors)
    # A loose goal is met around the modes in milliseconds, so an exact grid that takes longer is the last resort.
    is_hasty = accuracy.is_loose and has_modes and not densities(priors).has_spikes
    try_exact(~is_large, accuracy.sampler_work if is_hasty else accuracy.work(EXACT))
    if result.error.any():
        impossible = cells.impossible(structure)
        result.log_evidence[impossible] = -np.inf
        result.error[impossible] = 0
    if not len(left := np.flatnonzero(result.error)):
        return result

    chosen, modes = cells.select(left), None
    if has_modes:
        modes = laplace.gaussians(structure, chosen.likelihood(structure), priors)
        most_work = accuracy.sampler_work if is_hasty else accuracy.work(ADAPTIVE)
        result.improve(left, adaptive.log_evidence(structure, chosen, priors, modes, accuracy, most_work))
    least_error = np.maximum(accuracy.goal(ADAPTIVE), 2 * rounding(cells))
    if not is_hasty:
        try_exact(is_large & (result.error > least_error), accuracy.work(EXACT))

    enough = max(accuracy.goal(SAMPLED), _LEAST_SAMPLED_ERROR) + 4 * rounding(chosen)
    rough = np.flatnonzero(result.error[left] > enough)
    for data_set in tracked(rough, "Sampling"):
        own = chosen.select(slice(data_set, data_set + 1))
        own_modes = modes and modes.select(modes.data_set == data_set)
        sampling = Sampling(structure, own.likelihood(structure), priors, own_modes, accuracy, len(rough))
        value, error = sampling.log_evidence(result.error[left[data_set]])
        result.improve(left[[data_set]], _sampled(value, error, own))
    if is_hasty:
        try_exact(result.error > least_error + 2 * rounding(cells), accuracy.work(EXACT))
    return result


def _sampled(value: float, error: float, cells: Cells) -> Integrals:
    return Integrals(np.array([value]), np.maximum(error, rounding(cells)), np.array([SAMPLED]))


def suits_windows(structure: Structure, cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy) -> np.ndarray:
    """For each data set, whether an exact grid would take notably longer, to judge by its widest cell."""
    window = adaptive.window_nodes(accuracy.goal(ADAPTIVE))
    if accuracy.goal(ADAPTIVE) < LEAST_ERROR or cells.trials.sum(0).max() <= _FEW_TRIALS * window or not priors:
        return np.zeros(cells.size, bool)
    nodes = exact.nodes_needed(priors, exact.degrees(structure, cells))
    most_nodes = nodes.max(1).tolist()
    if max(most_nodes) <= _SLOW_RULE and cells.size * math.prod(most_nodes) <= QUICK_WORK:
        return np.zeros(cells.size, bool)
    on = weights_on(structure, cells.on[:: 1 + len(cells.on) // _CELLS_JUDGED])
    whole, windowed = ((on @ np.log2(x)).max(0).clip(max=_MOST_BITS) for x in (nodes, np.minimum(nodes, window)))
    small_bits = _SMALL_GRID_BITS if cells.size < _MANY_DATA_SETS else _SHARED_GRID_BITS
    large = whole > np.maximum(windowed + _WINDOW_COST_BITS, small_bits)
    slow = large.sum() * 2 ** whole.max() > QUICK_WORK
    return (large & slow) | (nodes.max(0) > _SLOW_RULE)


def integrate_linear(structure: Structure, cells: Cells, accuracy: Accuracy) -> Integrals:
    if structure.ties is not None and len(structure.unknown):
        choices = linear.choices_of_polarities(structure)
        return added([integrate_linear(settled, cells, accuracy) for settled in choices]).times(-math.log(len(choices)))
    result = Integrals.exactly(linear.log_evidence(structure, cells, accuracy.work(EXACT)))
    for data_set in np.flatnonzero(result.error)[:, None]:
        result.improve(data_set, _sample_linear(structure, cells.select(data_set), accuracy))
    return result


def _sample_linear(structure: Structure, cells: Cells, accuracy: Accuracy) -> Integrals:
    """Sample one data set's integral. The normaliser is the same with no data, for each choice of polarities."""
    constant, cells = linear.without_constants(structure, cells)
    priors = (Prior(),) * len(structure.weight_names)
    parts = []
    halved = replace(accuracy, tolerance=accuracy.goal(SAMPLED) / math.sqrt(2), patient=accuracy.is_patient)

    def log_integral(settled: Structure, counts: Cells) -> tuple[float, float]:
        modes = _mode_in_polytope(settled, counts, priors)
        return Sampling(settled, counts.likelihood(settled, linear=True), priors, modes, halved).log_evidence()

    for settled in linear.choices_of_polarities(structure):
        empty = cells.with_counts(0 * cells.events, 0 * cells.trials)
        value, error = log_integral(settled, cells)
        volume, its_error = log_integral(settled, empty)
        parts.append(_sampled(value - volume, math.hypot(error, its_error), cells))
    return added(parts).times(constant - math.log(len(parts)))


def _mode_in_polytope(structure: Structure, cells: Cells, priors: tuple[Prior, ...]) -> laplace.Gaussians:
    """One more event and miss in each cell keep the mode off the polytope's faces, as logits do for the box.

    An ascent would crawl along a face that large counts press against. So, as in an interior-point method, the barrier
    starts high and is lowered by stages.
    """
    start = linear.inner_point(structure, cells.on)
    stages = int(math.log(1 + cells.trials.max(), _BARRIER_STEP))
    for extra in _BARRIER_STEP ** np.arange(max(stages, 1))[::-1]:
        barrier = cells.with_counts(cells.events + extra, cells.trials + 2 * extra).likelihood(structure, linear=True)
        modes = laplace.gaussians(structure, barrier, priors, start)
        start = modes.weights[0]
    return modes
