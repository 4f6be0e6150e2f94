"""The analyses of simulated counts. Each has a part that runs on the device, beside the simulation, and a part that
finishes its columns on the host. Fits and evidence on a quick exact grid send nothing back but their results."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.comparison.models import routes_for
from nlj.comparison.records import support_and_probability
from nlj.data.cells import Cells, Design
from nlj.data.distinct import distinct
from nlj.fitting.problem import Problem
from nlj.inference import intervals
from nlj.inference.exact import OfTracedCounts
from nlj.inference.modes import COMPILES, Search, best_case
from nlj.inference.newton import on_faces
from nlj.inference.plan import TooCostlyError
from nlj.inference.results import Accuracy, Integrals
from nlj.kernels.backend import Number, is_small, namespace
from nlj.kernels.gates import Gate, with_true_zeros
from nlj.kernels.likelihood import Likelihood
from nlj.model.lowering import likelihood_of
from nlj.model.named_priors import components, parse_prior
from nlj.model.structure import Structure, term_parts
from nlj.model.syntax import parse
from nlj.sweeps.truths import CellTable, Truth

_FEW_CELLS = 256
"""Data sets of more cells than this do not recur."""
_FUSED_CELLS = 32
_RECURRING_OUTCOMES = 2**20
"""With fewer possible data sets than this, a batch has many twins."""
_DRAW_WORK = 16
"""Drawing a cell's count takes as long as this many evaluations of its likelihood."""
_FIT_ENTRIES = 192
"""What a data set's fit holds on the device."""
_PLANNED_PASSES, _WINDOW_GROWTH, _MOST_WINDOWED = 64, 8, 6
"""The planner goes over a grid so many times. It grows with each weight in a cell, until a sampler serves."""


def _distinct_columns(events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct data sets of `events[cell, data set]`, and each one's place among them."""
    if len(events) > _FEW_CELLS:
        return events, np.arange(events.shape[1])
    places, examples = distinct(events, events.shape[1])
    return events[:, examples], places


def _in_own_cells(design: Design, events: Array) -> Array:
    """From the experiment's `events[cell, data set]`, those of the cells that a model tells apart."""
    if len(events) <= _FUSED_CELLS:  # XLA fuses these sums, and not a scatter
        return jnp.stack([events[design.cell_of_row == cell].sum(0) for cell in range(len(design.on))])
    return jax.ops.segment_sum(events.astype(int), design.cell_of_row, len(design.on))


def _planned_work(design: Design) -> int:
    """Roughly, in cells drawn."""
    widest = min(int(design.on.sum(1).max()), _MOST_WINDOWED)
    return _PLANNED_PASSES * (_WINDOW_GROWTH**widest + design.on.size)


class Comparison:
    def __init__(self, analysis: dict[str, Any], cells: CellTable, trials: int, data_sets: int, seed: int) -> None:
        self.texts = analysis["compare"]
        self._accuracy = Accuracy(analysis["tolerance"], seed)
        self._designs = [cells.design(parse(text)) for text in self.texts]
        structures = [design.structure for design in self._designs]
        choice = parse_prior(analysis["prior"])
        self._routes = routes_for(structures, choice, analysis["combine"]) if structures else []
        self._trials = [np.bincount(design.cell_of_row) * trials for design in self._designs]
        self._resident: dict[int, OfTracedCounts] = {}
        for model, design in enumerate(self._designs if analysis["combine"] != "linear" else []):
            with suppress(TooCostlyError):
                mixture = components(choice, design.structure, structures)
                self._resident[model] = OfTracedCounts(mixture, design.on, self._trials[model], data_sets)
        self.entries = sum(evidence.entries for evidence in self._resident.values())
        planned = (design for model, design in enumerate(self._designs) if model not in self._resident)
        self.work = self.entries / _DRAW_WORK + sum(map(_planned_work, planned))

    def on_device(self, events: Array) -> list[Array]:
        """From `events[cell, data set]`: for each model its log evidences, or else the events in its own cells."""
        own = (_in_own_cells(design, events) for design in self._designs)
        return [self._resident[model](x) if model in self._resident else x for model, x in enumerate(own)]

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
        events, places = _distinct_columns(found)
        trials = np.broadcast_to(self._trials[model][:, None].astype(float), events.shape)
        integrals = self._routes[model](Cells(self._designs[model].on, events.astype(float), trials), self._accuracy)
        return Integrals(*(field[places] for field in integrals))


class Fits:
    """Of one formula, as `fit` and its `summary` find them. `data_sets` is how many the experiment has."""

    def __init__(self, text: str, level: float, truth: Truth, trials: int, data_sets: int) -> None:
        self.text = text
        self._drop = intervals.drop_for(level)
        formula = parse(text)
        self._design = Problem(formula, truth.cells.read(formula)).design
        structure = self._design.structure
        self._trials = np.bincount(self._design.cell_of_row)[:, None] * trials
        fields = [f"{field}_{term}" for term in structure.weight_names for field in ("weight", "lower", "upper")]
        self._found = ["log_likelihood", *fields, *(f"unknown_{node}" for node in structure.unknown)]
        self._polarities = _polarities(structure, truth.structure)
        self._targets = _targets(structure, truth.structure)
        self.names = ["log_likelihood", *fields, *self._polarities, *self._targets]
        example = self._likelihood(self._trials / 2)
        self._search = Search.for_maximum(structure, example)
        with np.errstate(over="ignore"):
            self._outcomes = (self._trials + 1.0).prod()
            """How many data sets are possible."""
        work = self._search.work(example) + intervals.work(example)
        self._resident = not is_small(min(data_sets, self._outcomes) * work, 2 * COMPILES)
        self.work, self.entries = work / _DRAW_WORK, _FIT_ENTRIES * self._resident

    def _likelihood(self, events: Number) -> Likelihood:
        packed = np.packbits(self._design.on, axis=1).T
        return likelihood_of(self._design.structure, packed, events * 1.0, 0.0 * events + self._trials)

    def _fitted(self, events: Number, wanted: Number) -> Number:
        """`[name, data set]`. A fit that is impossible, or did not converge, has no weights."""
        xp = namespace(events)
        likelihood = self._likelihood(events)
        best = best_case(self._search.run(likelihood, wanted))
        value = xp.where(best.converged, with_true_zeros(best.values[0]), np.nan)
        best = best._replace(converged=value > -np.inf)
        identified, limits = intervals.find(likelihood, self._search, best, self._drop)
        weights = xp.where(identified, on_faces(best.points[: len(identified), 0]), np.nan)
        fields = xp.stack([weights, *limits], axis=1).reshape(3 * len(weights), len(value))
        fields = xp.concatenate([fields, 2 * best.points[len(identified) :, 0] - 1])
        return xp.concatenate([value[None], xp.where(value[None] > -np.inf, fields, np.nan)])

    def on_device(self, events: Array) -> Array:
        """From `events[cell, data set]`: the results, or for a job too small to compile the events in its own cells."""
        own = _in_own_cells(self._design, events)
        places = jnp.arange(events.shape[1])
        if not self._resident:
            return own
        if self._outcomes > _RECURRING_OUTCOMES:
            return self._fitted(own, places >= 0)
        keys = jnp.ravel_multi_index(tuple(own), tuple(self._trials[:, 0] + 1), mode="clip")
        twin = jnp.zeros(int(self._outcomes), int).at[keys].max(places)[keys]
        return self._fitted(own, twin == places)[:, twin]

    def columns(self, found: np.ndarray, true_weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self._resident:
            events, places = _distinct_columns(found)
            found = self._fitted(events, np.ones(events.shape[1], bool))[:, places]
        columns = dict(zip(self._found, found, strict=True))
        for name, source in self._polarities.items():
            columns[name] = columns[source] if isinstance(source, str) else np.full(found.shape[1], source)
        for name, terms in self._targets.items():
            first, *others = (np.zeros(found.shape[1]) if term is None else true_weights[term] for term in terms)
            columns[name] = np.where(np.equal(others, first).all(0) if others else True, first, np.nan)
        return {name: columns[name] for name in self.names}


def _targets(fitted: Structure, truth: Structure) -> dict[str, list[str | None]]:
    """A named weight estimates the true weight of its terms, if they have one. None is a term that the truth lacks."""
    true_terms = {term_parts(label): label for label in truth.labels}
    targets: dict[str, list[str | None]] = {}
    for label, tie in zip(fitted.labels, fitted.ties or (), strict=False):
        if isinstance(tie, str):
            targets.setdefault(f"target_{tie}", []).append(true_terms.get(term_parts(label)))
    return targets


def _polarities(fitted: Structure, truth: Structure) -> dict[str, str | float]:
    """The columns of terms whose polarity can differ from the truth's: each 1, −1, or the name of a fitted one."""
    signs = {Gate.OR: 1.0, Gate.AND_NOT: -1.0}
    first_nodes = replace(truth, ties=None).first_nodes
    true_gates = dict(zip(map(term_parts, truth.labels), truth.gate[first_nodes], strict=True))
    columns: dict[str, str | float] = {}
    for term, node in zip(fitted.weight_names, fitted.first_nodes, strict=True):
        gate = fitted.gate[node]
        true_gate = true_gates.get(term_parts(fitted.labels[fitted.nodes[1][node]]))
        if gate == Gate.EITHER or (gate != true_gate and {gate, true_gate} == signs.keys()):
            columns[f"polarity_{term}"] = signs.get(gate, f"unknown_{node}")
            columns[f"truth_polarity_{term}"] = signs.get(true_gate, 1.0)  # type: ignore[arg-type]
    return columns
