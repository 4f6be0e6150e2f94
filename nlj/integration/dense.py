"""A whole grid at once, in NumPy: for small problems of which more is asked than one sum."""

from collections.abc import Iterator, Mapping

import numpy as np

from nlj.data.cells import Cells
from nlj.integration import exact
from nlj.kernels.blocks import along
from nlj.kernels.gates import Chance, evaluate, log_likelihood
from nlj.kernels.quadrature import Rule
from nlj.model.wiring import Wiring


def log_joint(wiring: Wiring, cells: Cells, rules: Mapping[int, Rule]) -> np.ndarray:
    """The log of mass × likelihood: an axis for the data sets, then one for each hidden state in `rules`."""
    rank = 1 + len(rules)
    placed = {state: Rule(*(along(axis, rank, x) for x in rule)) for axis, (state, rule) in enumerate(rules.items(), 1)}
    states = [Chance(*placed.get(state, (0, 1))[:2]) for state in range(max(rules) + 1)]
    terms = [rule.log_mass for rule in placed.values()] + [np.zeros((cells.size, *[1] * len(rules)))]
    for cell, events, trials in zip(exact.expressions_of(wiring, cells), cells.events, cells.trials, strict=True):
        chance = Chance(*map(np.asarray, evaluate(() if cell is None else cell, states)))
        terms.append(log_likelihood(chance, along(0, rank, events), along(0, rank, trials - events)))
    return sum(sorted(terms, key=np.size), np.zeros(()))


def masses_by_axis(log_masses: np.ndarray) -> Iterator[np.ndarray]:
    """The posterior `[data set, node]` on each axis of a `log_joint`."""
    masses = np.exp(log_masses - log_masses.max(tuple(range(1, log_masses.ndim)), keepdims=True))
    for size in log_masses.shape[1:]:
        masses = masses.reshape(len(masses), size, -1)
        own = masses.sum(2)
        yield own / own.sum(1, keepdims=True)
        masses = masses.sum(1)
