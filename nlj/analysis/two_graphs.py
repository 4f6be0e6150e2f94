"""The two graphs of a 2×2 table: with a link from the cause, and without. One definition serves NumPy and JAX."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from nlj.analysis.tables_2x2 import DIRECTIONS
from nlj.dataset.cells import Cells
from nlj.inference.planner import integrate
from nlj.inference.results import Accuracy
from nlj.model.graph import Graph
from nlj.model.named_priors import Choice, Component, GraphPrior, check_names, for_strength, times_weight
from nlj.model.wiring import wire_binary
from nlj.util.backend import Number, namespace

GENERATIVE, PREVENTIVE, EITHER = (DIRECTIONS[name] for name in ("generative", "preventive", "either"))

_NO_LINK, *_LINKS = (Graph.of([wire_binary(terms)]) for terms in ("1", "1 + cause", "1 - cause"))
_LINK = dict(zip((GENERATIVE, PREVENTIVE), _LINKS, strict=True))
_PRESENT_THEN_ABSENT = np.array([[True, True], [True, False]])

Integrator: TypeAlias = Callable[[Sequence[Component], Cells, np.ndarray], Number]
"""The log evidences of a mixture on some tables, which have these positions among all."""


class PlannedIntegrals:
    """An `Integrator` that keeps each table's errors and hardest method, and does no integral twice."""

    def __init__(self, accuracy: Accuracy, tables: int) -> None:
        self.accuracy = accuracy
        self.error = np.zeros(tables)
        self.method = np.zeros(tables, int)
        self._known: dict[tuple[object, ...], np.ndarray] = {}

    def __call__(self, mixture: Sequence[Component], cells: Cells, rows: np.ndarray) -> np.ndarray:
        key = (*mixture, cells.size, hash(cells.events.tobytes()), hash(cells.trials.tobytes()))
        if key not in self._known:
            self._known[key], error, method = integrate(mixture, cells, self.accuracy)
            if method.any():
                self.error[rows] += error
                self.method[rows] = np.maximum(self.method[rows], method)
        return self._known[key]


def _by_direction(directions: np.ndarray, of_rows: Callable[[int, np.ndarray], Number]) -> list[Number]:
    """Log evidences `[direction][table]`: −∞ for a direction that the table does not ask about."""
    found = []
    for direction in _LINK:
        asked = directions != PREVENTIVE + GENERATIVE - direction
        if not asked.any():
            found.append(np.broadcast_to(-np.inf, asked.shape))
            continue
        values = of_rows(direction, np.flatnonzero(asked))
        found.append(values if asked.all() else namespace(values).where(asked, values[asked.cumsum() - 1], -np.inf))
    return found


def with_link(
    counts: np.ndarray, directions: np.ndarray, choice: Choice, integrator: Integrator, moment: bool = False
) -> list[Number]:
    """The log evidence of the graph with the link, from `counts` in the order of `COUNTS`.

    With `moment`, the integrand is multiplied by the cause's weight.
    """
    check_names(choice, [_LINK[GENERATIVE]])

    def of_rows(direction: int, rows: np.ndarray) -> Number:
        mixture = GraphPrior(choice, _LINK[direction]).mixture()
        own = counts if len(rows) == len(directions) else counts[:, rows]
        cells = Cells.of(_PRESENT_THEN_ABSENT, own[0::2], own[1::2])
        return integrator(times_weight(mixture, 1) if moment else mixture, cells, rows)

    return _by_direction(directions, of_rows)


def _pooled(logs: list[Number], directions: np.ndarray) -> Number:
    """The log evidence over both directions. A table that asks about both counts each once in each graph."""
    return logs[0] if not directions.any() else namespace(*logs).logaddexp(*logs)


def link_support(counts: np.ndarray, directions: np.ndarray, choice: Choice, integrator: Integrator) -> Number:
    def without_link(direction: int, rows: np.ndarray) -> Number:
        cells = Cells.of(np.ones((1, 1), bool), *(counts[i::2].sum(0).take(rows)[None] for i in (0, 1)))
        return integrator(GraphPrior(choice, _NO_LINK, [_LINK[direction]]).mixture(), cells, rows)

    linked = with_link(counts, directions, choice, integrator)
    unlinked = _by_direction(directions, without_link)
    with np.errstate(invalid="ignore"):  # a table that neither graph can produce
        return _pooled(linked, directions) - _pooled(unlinked, directions)


def link_strength(counts: np.ndarray, directions: np.ndarray, choice: Choice, integrator: Integrator) -> Number:
    """The posterior mean of the cause's weight; where either direction is allowed, of the signed weight."""
    choice = for_strength(choice)
    total = _pooled(with_link(counts, directions, choice, integrator), directions)
    with np.errstate(invalid="ignore"):
        moments = with_link(counts, directions, choice, integrator, moment=True)
        generative, preventive = (namespace(total).exp(log - total) for log in moments)
    return generative + np.where(directions == EITHER, -1, 1) * preventive


def averaged_strength(counts: np.ndarray, directions: np.ndarray, choice: Choice, integrator: Integrator) -> Number:
    """The strength times the link's probability, both under the prior for strengths."""
    choice = for_strength(choice)
    support = link_support(counts, directions, choice, integrator)
    return link_strength(counts, directions, choice, integrator) * link_probability(support)


def link_probability(support: Number) -> Number:
    """The link's posterior probability, if the two graphs were equally probable."""
    xp = namespace(support)
    with np.errstate(invalid="ignore"):
        return xp.exp(-xp.logaddexp(0, -support))
