"""Experiments on a circuit: counts are drawn, and analysed, in one kernel."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from nlj.data.table import with_results
from nlj.kernels.counts import binomial, data_set_key
from nlj.kernels.gates import Chance, log_likelihood
from nlj.sweeps.analyses import Comparison, Fits
from nlj.sweeps.experiments import MAX_SHARD, Columns, batch_for, in_batches, over_devices
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import Truth

TRUTH = "truth"
"""The model under which the `likelihood` analysis is listed."""
_EVIDENCE = ["log_evidence", "error", "method", "support", "probability"]


class CircuitExperiment:
    """One truth and one number of trials. Its conditions are the points of the truth's grid of weights."""

    def __init__(self, spec: Spec, truth: Truth, trials: int, first_condition: int) -> None:
        self._spec, self._truth, self._trials, self._first = spec, truth, trials, first_condition
        analysis, cells = spec["analysis"], truth.cells
        self._size = len(truth.grid) * spec["replicates"]
        self._comparison = Comparison(analysis, cells, trials, self._size, spec["seed"])
        self._fits = [Fits(text, analysis["level"], cells, trials) for text in analysis["fit"]]
        labels = {"truth": truth.text} | ({"causes": len(cells.causes)} if spec["causes"] else {}) | {"trials": trials}
        self.conditions = pd.DataFrame(labels, truth.grid.index).join(truth.grid.add_prefix("true_"))
        self.drawn = [f"true_{term}" for term in truth.terms]
        self.results = {text: list(_EVIDENCE) for text in analysis["compare"]}
        for fits in self._fits:
            self.results.setdefault(fits.text, []).extend(fits.names)
        if analysis["likelihood"]:
            self.results[TRUTH] = ["log_likelihood"]
        # Rough costs of one data set, in cells drawn. Past a few coupled weights, its evidence is sampled.
        planned = [2**12 * 8 ** min(int(d.on.sum(1).max()), 6) // 64 + 64 * d.on.size for d in self._comparison.planned]
        fitted = [32 * fits.design.on.size * len(fits.terms) for fits in self._fits]
        cost = cells.size + self._comparison.entries // 16 + sum(planned) + sum(fitted)
        most = MAX_SHARD * 8 // (8 + len(truth.terms) // 4 + sum(len(names) for names in self.results.values()) // 8)
        self.shard_size = 1 << max(0, min(2**27 // cost, 2 * most - 1, MAX_SHARD).bit_length() - 1)

    def _draw(self, batch: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Weights, probabilities and events, with one row a data set."""

        def one(condition: Array, replicate: Array, on_grid: Array) -> tuple[Array, Array, Array]:
            key = data_set_key(self._spec["seed"], condition, replicate)
            weights, p = self._truth.draw(key, on_grid)
            return weights, p, binomial(key, self._trials, p, self._trials)

        return jax.vmap(one)(*batch)

    def _analyse(self, constants: Any, batch: tuple[Array, Array, Array]) -> dict[str, Any]:
        # Without the barrier XLA would draw the counts again in each of their readers.
        weights, p, events = jax.lax.optimization_barrier(self._draw(batch))
        found = {"weights": weights, "compare": self._comparison.on_device(constants, events)}
        if self._spec["analysis"]["likelihood"]:
            found["likelihood"] = log_likelihood(Chance(p, 1 - p), events, self._trials - events).sum(1)
        return found | ({"events": events} if self._fits else {})

    def _arguments(self, data_sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        point, replicate = np.divmod(data_sets, self._spec["replicates"])
        return (self._first + point).astype(np.uint32), replicate.astype(np.uint32), self._truth.weights[point]

    @cached_property
    def _kernel(self) -> Callable[[np.ndarray], dict[str, Any]]:
        kernel, constants = over_devices(self._analyse), jax.device_put(self._comparison.constants())
        return lambda data_sets: kernel(constants, self._arguments(data_sets))

    def _batch(self, wanted: int | None, entries: int) -> int:
        return batch_for(self._truth.entries + entries, wanted, min(self.shard_size, self._size))

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns:
        found = in_batches(lambda some: self._kernel(some), data_sets, self._batch(batch, self._comparison.entries))
        of_model = self._comparison.columns(found["compare"])
        for fits in self._fits:
            of_model.setdefault(fits.text, {}).update(fits.columns(found["events"]))
        if "likelihood" in found:
            of_model[TRUTH] = {"log_likelihood": found["likelihood"]}
        return Columns(dict(zip(self.drawn, found["weights"].T, strict=True)), of_model)

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        cells, draw = self._truth.cells, jax.jit(lambda batch: self._draw(batch)[2])
        events = in_batches(
            lambda some: draw(self._arguments(some)), data_sets, min(self._batch(None, 0), len(data_sets))
        )
        frame = cells.frame.iloc[np.tile(np.arange(cells.size), len(data_sets))]
        return with_results(frame.items(), {cells.effect: events.ravel(), cells.trials or "trials": self._trials})
