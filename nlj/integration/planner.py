"""One way in to every integral. The route is chosen for each data set from its cost, before anything is allocated."""

from collections.abc import Sequence

import numpy as np

from nlj.data.cells import Cells
from nlj.integration import exact, linear
from nlj.integration.approximations import Cases, sample_linear
from nlj.integration.results import ADAPTIVE, Accuracy, Integrals, added, rounding
from nlj.kernels.gates import with_true_zeros
from nlj.kernels.windows import WINDOW_NODES
from nlj.model.named_priors import Component
from nlj.model.priors import Prior
from nlj.model.wiring import Wiring

_QUICK_WORK = 2**24
"""Evaluations of a likelihood factor that take a twentieth of a second."""
_SLOW_RULE = 1024
"""Nodes past which making a Gauss rule takes longer than compiling a kernel."""


def integrate(mixture: Sequence[Component], cells: Cells, accuracy: Accuracy) -> Integrals:
    return added([_product(wiring, cells, priors, accuracy).times(log_share) for log_share, wiring, priors in mixture])


def _product(wiring: Wiring, cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy) -> Integrals:
    closed, cells = exact.closed_forms(wiring, cells, priors)
    result = Integrals.exactly(np.full(cells.size, np.nan if len(cells.on) else 0))

    def try_exact(which: np.ndarray) -> None:
        if len(places := np.flatnonzero(which)):
            chosen = cells if which.all() else cells.select(places)
            result.improve(places, Integrals.exactly(exact.log_evidence(wiring, chosen, priors)))

    if len(cells.on):
        large = suits_windows(cells, priors, accuracy)
        try_exact(~large)
        if (left := result.error > 0).any():
            impossible = cells.impossible(wiring)
            result.log_evidence[impossible], result.error[impossible] = -np.inf, 0
            cases = Cases(wiring, cells, priors, accuracy, np.flatnonzero(left & ~impossible))
            result.improve(cases.data_sets, cases.on_windows())
            try_exact(large & (result.error > np.maximum(accuracy.goal(ADAPTIVE), 2 * rounding(cells))))
            result.improve(cases.data_sets, cases.sample(result.error[cases.data_sets]))
    return result._replace(log_evidence=with_true_zeros(result.log_evidence + closed))


def suits_windows(cells: Cells, priors: tuple[Prior, ...], accuracy: Accuracy) -> np.ndarray:
    """For each data set, whether an exact grid would take notably longer, to judge by its widest cell."""
    if accuracy.goal(ADAPTIVE) < 1e-9 or cells.trials.sum(0).max() <= 8 * WINDOW_NODES:
        return np.zeros(cells.size, bool)
    nodes, on = exact.nodes_needed(priors, exact.trials_on(cells)), cells.on[:: 1 + len(cells.on) // 4096]
    whole, windowed = ((on @ np.log2(x)).max(0).clip(max=200) for x in (nodes, np.minimum(nodes, WINDOW_NODES)))
    # Thousands of tables share an exact grid's table of powers, where each would need a window of its own.
    large = whole > np.maximum(windowed + 5, 14 if cells.size < 4096 else 18)
    slow = large.sum() * 2 ** whole.max() > _QUICK_WORK
    return (large & slow) | (nodes.max(0) > _SLOW_RULE)


def integrate_linear(wiring: Wiring, cells: Cells, accuracy: Accuracy) -> Integrals:
    result = Integrals.exactly(linear.log_evidence(wiring, cells))
    for data_set in np.flatnonzero(result.error):
        result.improve(np.array([data_set]), sample_linear(wiring, cells.select(np.array([data_set])), accuracy))
    return result
