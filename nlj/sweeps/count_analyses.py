"""The analyses of simulated counts. Each has a part that runs on the device, beside the simulation, and a part that
finishes on the host. Fits and evidence on a quick exact grid send nothing back but their results."""

from contextlib import suppress
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.analysis.integrals import LINEAR, integrators
from nlj.analysis.maxima import check_few_weights
from nlj.dataset.cells import Design
from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.inference.optimise import intervals
from nlj.inference.optimise.modes import Search, best_case
from nlj.inference.optimise.newton import on_faces
from nlj.inference.quadrature.elimination_order import TooCostlyError
from nlj.inference.quadrature.exact import OfTracedCounts
from nlj.inference.results import Accuracy, Integrals
from nlj.likelihood.gates import with_true_zeros
from nlj.likelihood.protocol import Likelihood
from nlj.model.named_priors import parse_prior
from nlj.sweeps.of_models import Fitted
from nlj.sweeps.truths import Truth
from nlj.util.backend import Number, namespace
from nlj.util.costs import COUNT_DRAW_WORK, NEWTON_COMPILES, SWEEP_COMPILES, is_small
from nlj.util.distinct import distinct
from nlj.util.errors import InputError
from nlj.util.operations import segment_sum
from nlj.util.values import fold

_FEW_CELLS = 256
"""Data sets of more cells than this do not recur."""
_FUSED_CELLS = 32
_RECURRING_OUTCOMES = 2**20
"""With fewer possible data sets than this, a batch has many twins."""
_FIT_ENTRIES = 192
"""What a data set's fit holds on the device."""
_PLANNED_PASSES, _WINDOW_GROWTH, _MOST_WINDOWED = 64, 8, 6
"""The planner goes over a grid so many times. It grows with each weight in a cell, until a sampler serves."""


def _on_cells(text: str, truth: Truth) -> Dataset:
    model = Description.of_text(text)
    if fold(model.effects[0].column) != fold(truth.graph.indicators[0].column):
        raise InputError(
            f"there is no column {model.effects[0].column!r}: the truth's effect is {truth.graph.names[0]}"
        )
    return truth.cells.dataset(model)


def _distinct_columns(events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct data sets of `events[cell, data set]`, and each one's place among them."""
    if len(events) > _FEW_CELLS:
        return events, np.arange(events.shape[1])
    places, examples = distinct(events, events.shape[1])
    return events[:, examples], places


def _in_own_cells(design: Design, events: Number) -> Number:
    """From the experiment's `events[cell, data set]`, those of the cells that a model tells apart."""
    if namespace(events) is jnp and len(events) <= _FUSED_CELLS:  # XLA fuses these sums, and not a scatter
        return jnp.stack([events[design.cell_of_row == cell].sum(0) for cell in range(len(design.on))])
    return segment_sum(events.astype(int), design.cell_of_row, len(design.on))


def _planned_work(design: Design) -> int:
    """Roughly, in cells drawn."""
    widest = min(int(design.on.sum(1).max()), _MOST_WINDOWED)
    return _PLANNED_PASSES * (_WINDOW_GROWTH**widest + design.on.size)


class Comparison:
    def __init__(self, analysis: dict[str, Any], truth: Truth, trials: int, data_sets: int, seed: int) -> None:
        datasets = [_on_cells(text, truth) for text in analysis["compare"]]
        graphs = [dataset.graph for dataset in datasets]
        self._designs = [dataset.design() for dataset in datasets]
        how = parse_prior(analysis["prior"]), Accuracy(analysis["tolerance"], seed), analysis["combine"]
        self._integrators = integrators(graphs, *how) if graphs else []
        self._trials = [np.bincount(design.cell_of_row) * trials for design in self._designs]
        self._resident: dict[int, OfTracedCounts] = {}
        for model, design in enumerate(self._designs if analysis["combine"] != LINEAR else []):
            with suppress(TooCostlyError):
                mixture = self._integrators[model].prior.mixture()
                self._resident[model] = OfTracedCounts(mixture, design.on, self._trials[model], data_sets)
        if is_small(data_sets * sum(evidence.planned_work for evidence in self._resident.values()), SWEEP_COMPILES):
            self._resident = {}
        self.entries = sum(evidence.entries for evidence in self._resident.values())
        planned = (design for model, design in enumerate(self._designs) if model not in self._resident)
        self.work = self.entries / COUNT_DRAW_WORK + sum(map(_planned_work, planned))

    def on_device(self, events: Array) -> list[Array]:
        """Each model's log evidences of `events[cell, data set]`, or else the events in its own cells."""
        own = (_in_own_cells(design, events) for design in self._designs)
        return [self._resident[model](x) if model in self._resident else x for model, x in enumerate(own)]

    def finished(self, found: list[np.ndarray]) -> list[Integrals]:
        return [self._finished(model, values) for model, values in enumerate(found)]

    def _finished(self, model: int, found: np.ndarray) -> Integrals:
        if model in self._resident:
            return Integrals.exactly(found)
        design = self._designs[model]
        trials = np.broadcast_to(self._trials[model][:, None].astype(float), found.shape)
        return self._integrators[model].of_counts(design.structure, [0], design.cells(found.astype(float), trials))


class Fits:
    """One formula's fits, as `fit` and its `summary` find them. `data_sets` is how many the experiment has."""

    def __init__(self, text: str, level: float, truth: Truth, trials: int, data_sets: int) -> None:
        self._drop = intervals.drop_for(level)
        dataset = _on_cells(text, truth)
        check_few_weights(dataset.graph)
        self.graph = dataset.graph
        self._design = dataset.design()
        structure = self._design.structure
        self._trials = np.bincount(self._design.cell_of_row)[:, None] * trials

        example = self._likelihood(self._trials / 2)
        self._search = Search.for_maximum(structure, example)
        with np.errstate(over="ignore"):
            self._outcomes = (self._trials + 1.0).prod()
            """How many data sets are possible."""
        work = self._search.work(example) + intervals.work(example)
        self._resident = not is_small(min(data_sets, self._outcomes) * work, 2 * NEWTON_COMPILES)
        self.work, self.entries = work / COUNT_DRAW_WORK, _FIT_ENTRIES * self._resident

    def _likelihood(self, events: Number) -> Likelihood:
        return self._design.cells(events * 1.0, 0.0 * events + self._trials).likelihood(self._design.structure)

    def _fitted(self, events: Number, wanted: Number) -> Fitted:
        xp = namespace(events)
        likelihood = self._likelihood(events)
        best = best_case(self._search.run(likelihood, wanted))
        value = xp.where(best.converged, with_true_zeros(best.values[0]), np.nan)
        best = best._replace(converged=value > -np.inf)
        identified, limits = intervals.find(likelihood, self._search, best, self._drop)
        weights = xp.where(identified, on_faces(best.points[: len(identified), 0]), np.nan)
        polarities = 2 * best.points[len(identified) :, 0] - 1
        return Fitted(
            value, *(xp.where(value[None] > -np.inf, each, np.nan) for each in (weights, *limits, polarities))
        )

    def on_device(self, events: Array) -> Fitted | Array:
        """The fits of `events[cell, data set]`, or for a job too small to compile the events in its own cells."""
        own = _in_own_cells(self._design, events)
        if not self._resident:
            return own
        places = jnp.arange(events.shape[1])
        if self._outcomes > _RECURRING_OUTCOMES:
            return self._fitted(own, places >= 0)
        keys = jnp.ravel_multi_index(tuple(own), tuple(self._trials[:, 0] + 1), mode="clip")
        twin = jnp.zeros(int(self._outcomes), int).at[keys].max(places)[keys]
        return Fitted(*(field[..., twin] for field in self._fitted(own, twin == places)))

    def finished(self, found: Fitted | np.ndarray) -> Fitted:
        if isinstance(found, Fitted):
            return found
        events, places = _distinct_columns(found)
        return Fitted(*(field[..., places] for field in self._fitted(events, np.ones(events.shape[1], bool))))
