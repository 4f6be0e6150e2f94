"""Data sets of one formula as counts in its cells.

A large experiment is drawn and analysed in one kernel of its own. Small ones share the kernels that draw random
numbers, and the rest of their work is NumPy's.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from nlj.io.table import with_results
from nlj.likelihood.circuits import Weights, chances
from nlj.likelihood.gates import Chance, log_likelihood
from nlj.model import dense
from nlj.model.lowering import layout_of
from nlj.sweeps.count_analyses import Comparison, Fits
from nlj.sweeps.experiments import batch_for, shard_size
from nlj.sweeps.of_models import Analysed
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import Truth
from nlj.util.backend import Number, in_batches, namespace, over_devices
from nlj.util.costs import COUNT_DRAW_WORK, is_small
from nlj.util.random_counts import MOST_INVERTED, binomial, data_set_key, weights_from_priors

_WEIGHT_STREAM = 2**32 - 1
"""This is folded into a data set's key. Stored sweeps depend on it."""
_SHARD_WORK = 2**27
"""A few seconds, in cells drawn."""
_SHARD_ENTRIES, _ROW_ENTRIES = 2**24, 64
"""The numbers that a shard's table may hold, and what a data set takes in it beside its results."""


@partial(jax.jit, static_argnames="priors")
def _weights(seed: int, conditions: Array, replicates: Array, priors: tuple[tuple[float, ...], ...]) -> Array:
    """`[weight, data set]`"""

    def one(condition: Array, replicate: Array) -> Array:
        key = jax.random.fold_in(data_set_key(seed, condition, replicate), _WEIGHT_STREAM)
        return weights_from_priors(key, np.array(priors))

    return jax.vmap(one, out_axes=-1)(conditions, replicates)


@partial(jax.jit, static_argnames="most")
def _events(seed: int, conditions: Array, replicates: Array, p: Array, trials: int, most: int) -> Array:
    """`[cell, data set]`, as is `p`."""

    def one(condition: Array, replicate: Array, p: Array) -> Array:
        return binomial(data_set_key(seed, condition, replicate), trials, p, most)

    return jax.vmap(one, -1, -1)(conditions, replicates, p)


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
        is_resident = self._comparison.entries or any(fits.entries for fits in self._fits)
        self._is_small = bool(self._design) and not is_resident and is_small(self._size * cells.size * COUNT_DRAW_WORK)
        self._kernel = self._analyse if self._is_small else over_devices(self._analyse)

    def shard_size(self, columns: int) -> int:
        return shard_size(min(_SHARD_WORK / self._work, _SHARD_ENTRIES / (_ROW_ENTRIES + columns) - 1))

    def _draw(self, batch: tuple[Number, Number, Number]) -> tuple[Number, Number, Number]:
        """Free weights, probabilities and events, with one column a data set."""
        grid, structure = self._truth.weights, self._truth.graph.nodes[0]
        condition, replicate, weights = batch
        xp, keys = namespace(weights), (self._spec["seed"], condition, replicate)
        if grid.drawn.any():
            drawn = _weights(*keys, tuple(map(tuple, grid.priors.tolist())))
            weights = xp.where(grid.drawn[:, None], xp.asarray(drawn), weights)
        by_feature = structure.by_feature(weights.T).T
        if self._design is None:
            p = jax.vmap(lambda own: dense.table(structure, own).ravel(), -1, -1)(by_feature)
        else:
            on, no_polarities = xp.asarray(self._design.on.T[..., None], float), weights[:0]
            with np.errstate(divide="ignore"):
                p = chances(layout_of(structure), on, Weights.of(by_feature), no_polarities).p[self._design.cell_of_row]
        # Every bound on one side of this gives the same draws.
        most = MOST_INVERTED + (self._trials > MOST_INVERTED) if xp is np else self._trials
        return weights, p, xp.asarray(_events(*keys, p, self._trials, most))

    def _analyse(self, _: None, batch: tuple[Number, Number, Number]) -> dict[str, Any]:
        drawn = self._draw(batch)
        # Without the barrier XLA would draw the counts again in each of their readers.
        weights, p, events = drawn if self._is_small else jax.lax.optimization_barrier(drawn)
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

        def draw(_: None, batch: tuple[Number, Number, Number]) -> Number:
            return self._draw(batch)[2]

        together = batch_for(self._drawn_entries, None, len(data_sets))
        events = self._in_batches(draw if self._is_small else jax.jit(draw), data_sets, together).T
        frame = cells.frame.iloc[np.tile(np.arange(cells.size), len(data_sets))]
        return with_results(frame.items(), {effect.column: events.ravel(), effect.trials or "trials": self._trials})
