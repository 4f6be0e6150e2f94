"""Data sets of one formula as counts in its cells, which are drawn and analysed in one kernel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from nlj.io.table import with_results
from nlj.likelihood.gates import Chance, log_likelihood
from nlj.model import dense
from nlj.model.lowering import in_rows
from nlj.sweeps.count_analyses import Comparison, Fits
from nlj.sweeps.experiments import batch_for, shard_size
from nlj.sweeps.of_models import Analysed
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import Truth
from nlj.util.backend import in_batches, over_devices
from nlj.util.random_counts import binomial, data_set_key, weights_from_priors

_WEIGHT_STREAM = 2**32 - 1
"""This is folded into a data set's key. Stored sweeps depend on it."""
_SHARD_WORK = 2**27
"""A few seconds, in cells drawn."""
_SHARD_ENTRIES, _ROW_ENTRIES = 2**24, 64
"""The numbers that a shard's table may hold, and what a data set takes in it beside its results."""


class CountDraws:
    def __init__(self, spec: Spec, truth: Truth, trials: int, first_condition: int) -> None:
        self._spec = spec
        self._truth = truth
        self._trials = trials
        self._first = first_condition
        self._design = truth.dataset.design() if truth.dataset else None
        self._size = len(truth.weights.grid) * spec["replicates"]

        analysis, cells = spec["analysis"], truth.cells
        self._comparison = Comparison(analysis, truth, trials, self._size, spec["seed"])
        self._fits = [Fits(text, analysis["level"], truth, trials, self._size) for text in analysis["fit"]]
        self.fitted = [fits.graph for fits in self._fits]
        self._drawn_entries = 4 * cells.size + (4 * self._design.on.size if self._design else 0)
        self._entries = self._drawn_entries + self._comparison.entries + sum(fits.entries for fits in self._fits)
        self._work = cells.size + self._comparison.work + sum(fits.work for fits in self._fits)
        self._kernel = over_devices(self._analyse)

    def shard_size(self, columns: int) -> int:
        return shard_size(min(_SHARD_WORK / self._work, _SHARD_ENTRIES / (_ROW_ENTRIES + columns) - 1))

    def _draw(self, batch: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Free weights, probabilities and events, with one column a data set."""
        grid, structure = self._truth.weights, self._truth.graph.nodes[0]

        def one(condition: Array, replicate: Array, weights: Array) -> tuple[Array, Array, Array]:
            key = data_set_key(self._spec["seed"], condition, replicate)
            if grid.drawn.any():
                drawn = weights_from_priors(jax.random.fold_in(key, _WEIGHT_STREAM), grid.priors)
                weights = jnp.where(grid.drawn, drawn, weights)
            by_feature = structure.by_feature(weights)
            if self._design is None:
                p = dense.table(structure, by_feature).ravel()
            else:
                p = in_rows(structure, by_feature, jnp.asarray(self._design.on.T)).p[self._design.cell_of_row]
            return weights, p, binomial(key, self._trials, p, self._trials)

        return jax.vmap(one, -1, -1)(*batch)

    def _analyse(self, _: None, batch: tuple[Array, Array, Array]) -> dict[str, Any]:
        # Without the barrier XLA would draw the counts again in each of their readers.
        weights, p, events = jax.lax.optimization_barrier(self._draw(batch))
        found = {"weights": weights, "compare": self._comparison.on_device(events)}
        if self._spec["analysis"]["likelihood"]:
            found["likelihood"] = log_likelihood(Chance(p, 1 - p), events, self._trials - events).sum(0)
        return found | {"fit": [fits.on_device(events) for fits in self._fits]}

    def _in_batches(self, kernel: Any, data_sets: np.ndarray, batch: int) -> Any:
        def of_some(places: np.ndarray) -> Any:
            point, replicate = np.divmod(data_sets[places], self._spec["replicates"])
            keys = (self._first + point).astype(np.uint32), replicate.astype(np.uint32)
            return kernel(None, (*keys, self._truth.weights.values[point].T))

        return in_batches(of_some, len(data_sets), batch)

    def analyse(self, data_sets: np.ndarray, batch: int | None, most: int) -> Analysed:
        together = batch_for(self._entries, batch, min(most, self._size))
        found = self._in_batches(self._kernel, data_sets, together)
        fitted = [fits.finished(own) for fits, own in zip(self._fits, found["fit"], strict=True)]
        return Analysed(
            found["weights"].T, self._comparison.finished(found["compare"]), fitted, found.get("likelihood")
        )

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        cells, effect = self._truth.cells, self._truth.graph.nodes[0].effect
        draw = jax.jit(lambda _, batch: self._draw(batch)[2])
        events = self._in_batches(draw, data_sets, batch_for(self._drawn_entries, None, len(data_sets))).T
        frame = cells.frame.iloc[np.tile(np.arange(cells.size), len(data_sets))]
        return with_results(frame.items(), {effect.column: events.ravel(), effect.trials or "trials": self._trials})
