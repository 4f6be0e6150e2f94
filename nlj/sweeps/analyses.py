"""The analyses of simulated counts. Evidence on a quick exact grid stays on the device; the host steers the rest."""

from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.comparison.models import routes_for
from nlj.comparison.records import support_and_probability
from nlj.data.cells import Cells
from nlj.data.distinct import distinct
from nlj.errors import check_level
from nlj.fitting import profiles
from nlj.fitting.problem import Problem
from nlj.integration.limits import TooCostlyError
from nlj.integration.resident import ResidentEvidence
from nlj.integration.results import Accuracy, Integrals
from nlj.model.named_priors import components, parse_prior
from nlj.model.priors import UNIFORM
from nlj.model.syntax import parse
from nlj.optimisation.likelihoods import OnCells
from nlj.optimisation.newton import snap
from nlj.optimisation.search import search
from nlj.sweeps.truths import CellTable

_FEW_CELLS, _FUSED_CELLS = 256, 32


def _distinct_columns(events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct data sets of `events[cell, data set]`, and each one's place among them."""
    if len(events) > _FEW_CELLS:
        return events, np.arange(events.shape[1])
    places, examples = distinct(events, events.shape[1])
    return events[:, examples], places


class Comparison:
    def __init__(self, analysis: dict[str, Any], cells: CellTable, trials: int, data_sets: int, seed: int) -> None:
        self.texts, self._accuracy = analysis["compare"], Accuracy(analysis["tolerance"], seed)
        self._designs = [cells.design(parse(text)) for text in self.texts]
        wirings, choice = [design.wiring for design in self._designs], parse_prior(analysis["prior"])
        self._routes = routes_for(wirings, choice, analysis["combine"]) if wirings else []
        self._trials = [np.bincount(design.cell_of_row) * trials for design in self._designs]
        self._resident: dict[int, ResidentEvidence] = {}
        for model, design in enumerate(self._designs if analysis["combine"] != "linear" else []):
            with suppress(TooCostlyError):
                mixture = components(choice, design.wiring, wirings)
                self._resident[model] = ResidentEvidence(mixture, design.on, self._trials[model], data_sets)
        self.entries = sum(evidence.entries for evidence in self._resident.values())
        self.planned = [design for model, design in enumerate(self._designs) if model not in self._resident]

    def constants(self) -> dict[int, Any]:
        return {model: evidence.constants() for model, evidence in self._resident.items()}

    def on_device(self, constants: dict[int, Any], events: Array) -> list[Array]:
        """From `events[data set, cell]`: for each model its log evidences, or else the events in its own cells."""
        found = []
        for model, design in enumerate(self._designs):
            if events.shape[1] <= _FUSED_CELLS:  # XLA fuses these sums, and not a scatter
                own = jnp.stack([events[:, design.cell_of_row == cell].sum(1) for cell in range(len(design.on))])
            else:
                own = jax.ops.segment_sum(events.T.astype(int), design.cell_of_row, len(design.on))
            found.append(self._resident[model](constants[model], own) if model in self._resident else own.T)
        return found

    def columns(self, found: list[np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
        integrals = [self._finished(model, values) for model, values in enumerate(found)]
        values = np.array([each.log_evidence for each in integrals])
        support, probability = support_and_probability(values.T) if integrals else (values, values)
        return {
            text: {**each._asdict(), "support": support[:, model], "probability": probability[:, model]}
            for model, (text, each) in enumerate(zip(self.texts, integrals, strict=True))
        }

    def _finished(self, model: int, found: np.ndarray) -> Integrals:
        if model in self._resident:
            return Integrals.exactly(found)
        events, places = _distinct_columns(found.T)
        trials = np.broadcast_to(self._trials[model][:, None].astype(float), events.shape)
        integrals = self._routes[model](Cells(self._designs[model].on, events.astype(float), trials), self._accuracy)
        return Integrals(*(field[places] for field in integrals))


class Fits:
    """Of one formula, as `fit` and its `summary` find them."""

    def __init__(self, text: str, level: float, cells: CellTable, trials: int) -> None:
        self.text, self._level, self._trials, formula = text, check_level(level), trials, parse(text)
        self._problem = Problem(formula, cells.read(formula))
        self.design, self.terms = self._problem.design, self._problem.wiring.terms
        self.names = ["log_likelihood", *(f"{x}_{term}" for term in self.terms for x in ("weight", "lower", "upper"))]

    def columns(self, events: np.ndarray) -> dict[str, np.ndarray]:
        """From `events[data set, cell]`. A fit that is impossible, or did not converge, has no weights."""
        on, cell_of_row, wiring = self.design.on, self.design.cell_of_row, self._problem.wiring
        cells = Cells(on[cell_of_row], events.T.astype(float), np.full(events.T.shape, float(self._trials))).merged()
        own, places = _distinct_columns(cells.events.astype(int))
        cells = Cells(cells.on, own.astype(float), cells.trials[:, : own.shape[1]])
        found, possible = np.full((cells.size, len(self.names)), np.nan), ~cells.impossible(wiring)
        found[~possible, 0] = -np.inf
        if possible.any():
            likelihood = OnCells(self._problem.structure, cells.select(possible))
            best = search(likelihood, wiring, UNIFORM, 0, None)
            identified, ranges = profiles.flat_ranges(likelihood, best)
            ranges[identified] = profiles.limits(likelihood, best, identified, profiles.drop_for(self._level))
            estimates = np.dstack([np.where(identified, snap(best.weights), np.nan), ranges]).reshape(len(ranges), -1)
            found[possible] = np.where(best.converged[:, None], np.c_[best.log_likelihood, estimates], np.nan)
        return dict(zip(self.names, found[places].T, strict=True))
