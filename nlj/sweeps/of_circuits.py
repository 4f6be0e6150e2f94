"""Experiments on a circuit: counts are drawn, and analysed, in one kernel."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from nlj.data.table import with_results
from nlj.kernels.backend import in_batches, over_devices
from nlj.kernels.counts import binomial, data_set_key
from nlj.kernels.gates import Chance, log_likelihood
from nlj.sweeps.analyses import Comparison, Fits
from nlj.sweeps.experiments import Columns, batch_for, shard_size
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import Truth

TRUTH = "truth"
"""The model under which the `likelihood` analysis is listed."""
_SHARD_WORK = 2**27
"""A few seconds, in cells drawn."""
_SHARD_ENTRIES, _ROW_ENTRIES = 2**24, 64
"""The numbers that a shard's table may hold, and what a data set takes in it beside its results."""
EVIDENCE = ["log_evidence", "error", "method", "support", "probability"]


class CircuitExperiment:
    """One truth and one number of trials. Its conditions are the points of the truth's grid of weights."""

    def __init__(self, spec: Spec, truth: Truth, trials: int, first_condition: int) -> None:
        self._spec = spec
        self._truth = truth
        self._trials = trials
        self._first = first_condition
        analysis, cells = spec["analysis"], truth.cells
        self._size = len(truth.grid) * spec["replicates"]
        self._comparison = Comparison(analysis, cells, trials, self._size, spec["seed"])
        self._fits = [Fits(text, analysis["level"], truth, trials, self._size) for text in analysis["fit"]]
        labels = {"truth": truth.text} | ({"causes": len(cells.causes)} if spec["causes"] else {}) | {"trials": trials}
        self.conditions = pd.DataFrame(labels, truth.grid.index).join(truth.grid.add_prefix("true_"))
        self.drawn = [f"true_{term}" for term in truth.terms]
        self.results = {text: list(EVIDENCE) for text in analysis["compare"]}
        for fits in self._fits:
            self.results.setdefault(fits.text, []).extend(fits.names)
        if analysis["likelihood"]:
            self.results[TRUTH] = ["log_likelihood"]
        self._entries = truth.entries + self._comparison.entries + sum(fits.entries for fits in self._fits)
        work = cells.size + self._comparison.work + sum(fits.work for fits in self._fits)
        columns = 2 * len(truth.terms) + sum(map(len, self.results.values()))
        self.shard_size = shard_size(min(_SHARD_WORK / work, _SHARD_ENTRIES / (_ROW_ENTRIES + columns) - 1))
        self._kernel = over_devices(self._analyse)

    def _draw(self, batch: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Weights, probabilities and events, with one column a data set."""

        def one(condition: Array, replicate: Array, on_grid: Array) -> tuple[Array, Array, Array]:
            key = data_set_key(self._spec["seed"], condition, replicate)
            weights, p = self._truth.draw(key, on_grid)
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
            return kernel(None, (*keys, self._truth.weights[point].T))

        return in_batches(of_some, len(data_sets), batch)

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns:
        found = self._in_batches(
            self._kernel, data_sets, batch_for(self._entries, batch, min(self.shard_size, self._size))
        )
        of_model = self._comparison.columns(found["compare"])
        true_weights = dict(zip(self._truth.terms, found["weights"], strict=True))
        for fits, own in zip(self._fits, found["fit"], strict=True):
            of_model.setdefault(fits.text, {}).update(fits.columns(own, true_weights))
        if "likelihood" in found:
            of_model[TRUTH] = {"log_likelihood": found["likelihood"]}
        return Columns(dict(zip(self.drawn, found["weights"], strict=True)), of_model)

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        cells = self._truth.cells
        draw = jax.jit(lambda _, batch: self._draw(batch)[2])
        events = self._in_batches(draw, data_sets, batch_for(self._truth.entries, None, len(data_sets))).T
        frame = cells.frame.iloc[np.tile(np.arange(cells.size), len(data_sets))]
        return with_results(frame.items(), {cells.effect: events.ravel(), cells.trials or "trials": self._trials})
